"""The engine's entry points: collect, stream, write or explain a plan, on the CPU or a device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, TypeAlias

from tabular.column import Batch
from tabular.devices import CPU, Device, get_device
from tabular.engine.device.residency import batch_device, common_device
from tabular.engine.physical import planner
from tabular.engine.physical.pipelines import describe_pipelines
from tabular.engine.pipeline.executor import Executor, Size as Size
from tabular.engine.pipeline.scheduler import Profile
from tabular.errors import ComputeError, LimitError
from tabular.formats.protocol import Morsel
from tabular.formats.rejects import Reject
from tabular.memory.workspace import Workspace
from tabular.plan import nodes
from tabular.plan.explain import explain as plan_text
from tabular.progress import Progress

DeviceChoice: TypeAlias = "str | Device[Any] | None"

RUNNING = "Running the query"

# Leaves each of 131,072 splits room for 32,768 morsels.
_SPLIT_BITS = 15


class locating_errors:  # a class, which is entered sooner than a generator
    """Adds the file and the row to an error that a function has blamed on one value."""

    def __init__(self, plan: nodes.Plan) -> None:
        self._plan = plan

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, ComputeError | LimitError):
            from tabular.engine.error_location import add_location

            add_location(error, self._plan)

    def around(self, morsels: Iterator[Morsel]) -> Iterator[Morsel]:
        def run(morsel: Morsel, workspace: Workspace) -> Batch:
            with self:
                return morsel(workspace)

        with self:
            yield from map(partial(partial, run), morsels)


def collect(
    plan: nodes.Plan, optimise: bool = True, device: DeviceChoice = None, memory_limit: Size = None
) -> Batch:
    with Progress(RUNNING), locating_errors(plan):
        if chosen := _device_for(plan, device):
            from tabular.engine.device import device_executor

            batch = device_executor.collect(plan, chosen, optimise, memory_limit)
        else:
            chosen_plan = planner.optimise(plan) if optimise else plan
            with closing(Executor(chosen_plan, memory_limit)) as executor:
                batch = executor.collect(chosen_plan)
    warn_of_rejects(plan)
    return batch


def stream(
    plan: nodes.Plan, device: DeviceChoice = None, memory_limit: Size = None, optimise: bool = True
) -> Iterator[Morsel]:
    """The rows in order, on the host. What they spill goes with the last of the morsels."""
    with Progress(RUNNING), locating_errors(plan):
        executor, plan = _prepare(plan, device, memory_limit, optimise)
        return locating_errors(plan).around(executor.stream(plan))


def _prepare(
    plan: nodes.Plan, device: DeviceChoice, memory_limit: Size, optimise: bool
) -> tuple[Executor, nodes.Plan]:
    """The plan that the CPU has to run, once any device has done its part, and its executor."""
    if chosen := _device_for(plan, device):
        from tabular.engine.device import device_executor

        plan = device_executor.run_device_nodes(plan, chosen, memory_limit)
    elif optimise:
        plan = planner.optimise(plan)
    return Executor(plan, memory_limit), plan


def write(
    plan: nodes.Plan,
    target: Any,
    device: DeviceChoice = None,
    memory_limit: Size = None,
    **options: Any,
) -> int:
    """Write the rows, and say how many there were."""
    from tabular.formats.commit.write_rows import write_morsels

    sources = [file for dataset in datasets_of(plan) for file in dataset.files]
    sink: Callable[..., int] = partial(write_morsels, target=target, sources=sources, **options)
    if options.get("partition_by") is not None:
        from tabular.engine.partitioned_write import write_partitions
        from tabular.formats.commit.partitioned_output import PartitionedOutput

        format, key, lossy = (options.pop(name, None) for name in ("format", "key", "lossy"))
        output = PartitionedOutput(target, format, key, bool(lossy), options)
        sink = partial(write_partitions, output=output, sources=sources, memory_limit=memory_limit)
    with Progress(RUNNING), locating_errors(plan):
        executor, on_host = _prepare(plan, device, memory_limit, optimise=True)
        with closing(executor):
            rows = sink(executor.stream(on_host), plan.schema)
    warn_of_rejects(plan)
    return rows


def partial_aggregate(node: nodes.Aggregate, number: int) -> Batch:
    """The partial states of the node's input, which is the split with this place among all."""
    return Executor(node, limited=False).partial_states(node, number << _SPLIT_BITS)


def explain(plan: nodes.Plan, analyze: bool, optimise: bool, device: DeviceChoice = None) -> str:
    if chosen := _device_for(plan, device):
        from tabular.engine.device import device_executor

        return device_executor.explain(plan, chosen, analyze, optimise)
    plan = planner.optimise(plan) if optimise else plan
    profile = Profile()
    if analyze:
        with Progress(RUNNING), closing(Executor(plan, None, profile)) as executor:
            executor.collect(plan)
    remarks = {node: f"{1000 * seconds:.1f} ms" for node, seconds in profile.seconds.items()}
    remarks |= {node: f"{rows:,} rows, {remarks[node]}" for node, rows in profile.rows.items()}
    return plan_text(plan, remarks) + (describe_pipelines(plan) if optimise else "")


def _device_for(plan: nodes.Plan, asked: DeviceChoice) -> Device[Any] | None:
    """The device asked for, or else that of the plan's frames; None if all is on the CPU."""
    # An empty source may be the planner's own, and can join a frame on any device.
    devices = [
        device
        for node in nodes.walk_plan(plan)
        if isinstance(node, nodes.Source)
        if (device := batch_device(node.batch)) is not CPU or node.batch.length
    ]
    if asked is None and devices.count(CPU) == len(devices):
        return None
    device = (common_device(*devices) or CPU) if asked is None else get_device(asked)
    return None if {device, *devices} <= {CPU, None} else device


def rejects_of(plan: nodes.Plan) -> list[Reject]:
    """The records that the plan's scans have skipped."""
    return [reject for dataset in datasets_of(plan) for reject in dataset.rejects.listed()]


def warn_of_rejects(plan: nodes.Plan) -> None:
    for dataset in datasets_of(plan):
        dataset.warn_of_rejects()


def datasets_of(plan: nodes.Plan) -> list[Any]:
    if nodes.Scan not in plan.classes:
        return []
    tables = {node.table: None for node in nodes.walk_plan(plan) if isinstance(node, nodes.Scan)}
    return [table for table in tables if hasattr(table, "warn_of_rejects")]
