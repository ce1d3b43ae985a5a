"""Where a query runs: in this process, or on a cluster."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from tabular.column import Batch
from tabular.devices import Device
from tabular.engine import execute, whole_batches
from tabular.engine.execute import DeviceChoice
from tabular.errors import SchemaError
from tabular.plan import nodes
from tabular.progress import Progress

if TYPE_CHECKING:
    from tabular.cluster import ClusterChoice
    from tabular.cluster.job import Job


def collect(
    plan: nodes.Plan,
    optimise: bool,
    device: DeviceChoice,
    memory_limit: int | str | None,
    cluster: ClusterChoice,
) -> Batch:
    if (cluster := chosen_cluster(plan, cluster)) is None:
        return execute.collect(plan, optimise, device, memory_limit)
    from tabular.cluster.cluster_execute import collect as collect_there

    with Progress(execute.RUNNING), _job(cluster, memory_limit, device) as job:
        batch = collect_there(job, plan, optimise)
    execute.warn_of_rejects(plan)
    return batch


def collect_directly(verb: nodes.Plan) -> Batch | None:
    """An eager verb's rows, or None if it is worth optimising."""
    if not whole_batches.suits(verb):
        return None
    with Progress(execute.RUNNING), execute.locating_errors(verb):
        return whole_batches.collect(verb)


def write(
    plan: nodes.Plan,
    target: Any,
    device: DeviceChoice,
    memory_limit: int | str | None,
    cluster: ClusterChoice,
    options: Mapping[str, Any],
) -> int:
    """Write the rows, and give their number."""
    if (cluster := chosen_cluster(plan, cluster)) is None:
        return execute.write(plan, target, device, memory_limit, **options)
    if options.get("partition_by") is not None:
        raise SchemaError("a cluster cannot write partitions; write shards, or leave out cluster=")
    from tabular.cluster.cluster_execute import write as write_there
    from tabular.formats.commit.output import Output

    settings = {"format": None, "key": None, "lossy": False, "shards": None, **options}
    format, key, lossy, shards = map(settings.pop, ("format", "key", "lossy", "shards"))
    output = Output(target, format, key, lossy, settings)
    sources = [file for dataset in execute.datasets_of(plan) for file in dataset.files]
    with Progress(execute.RUNNING), _job(cluster, memory_limit, device) as job:
        rows = write_there(job, plan, output, shards=shards, sources=sources)
    execute.warn_of_rejects(plan)
    return rows


def chosen_cluster(plan: nodes.Plan, asked: ClusterChoice) -> ClusterChoice:
    """The cluster asked for, or else the one on which the plan's files were scanned."""
    if asked is not None or nodes.Scan not in plan.classes:
        return asked
    worker_maps = (getattr(dataset, "worker_map", None) for dataset in execute.datasets_of(plan))
    found = [getattr(worker_map, "cluster", None) for worker_map in worker_maps if worker_map]
    if any(cluster != found[0] for cluster in found):
        raise SchemaError("this query was scanned on several clusters; choose one with cluster=")
    return found[0] if found else None


def _job(
    cluster: ClusterChoice, memory_limit: int | str | None, device: DeviceChoice
) -> AbstractContextManager[Job]:
    from tabular.cluster.job import job_on

    # The device is the workers', and the client need not have one.
    return job_on(cluster, memory_limit, device.name if isinstance(device, Device) else device)
