"""Plan fragments, each of which one task runs, and the batches that pass between tasks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from tabular.cluster import worker
from tabular.cluster.job import Future, TaskCall
from tabular.column import Batch, Schema
from tabular.devices.stack import recursive
from tabular.engine import execute
from tabular.engine.partitioning.ipc import from_ipc, to_ipc
from tabular.errors import ComputeError
from tabular.formats.protocol import Morsel, run_morsels
from tabular.formats.scan.workers.split_table import rejects_of_part
from tabular.plan import nodes
from tabular.records import frozen

#: Consecutive rows for one task: a plan whose leaves are `SplitScan` or `ExchangeSource`.
Fragment: TypeAlias = nodes.Plan

_ALIGNMENT = 16


class IpcBatch(NamedTuple):
    """A batch as Arrow IPC. A pickled slice would carry the whole of its buffers."""

    stream: pa.Buffer
    rows: int

    @classmethod
    def of(cls, batch: Batch) -> IpcBatch:
        return cls(to_ipc(batch), len(batch))

    @property
    def nbytes(self) -> int:
        return int(self.stream.size)

    def batch(self) -> Batch:
        # Dask receives several buffers as one, end to end.
        is_aligned = self.stream.address % _ALIGNMENT == 0
        return from_ipc(self.stream if is_aligned else self.stream.to_pybytes())


@frozen(eq=False)
class SplitScan(nodes.Scan):
    """A scan of part of a table. `number` is the table's place in `Job.rejects`, if it skips."""

    number: int | None = None


@frozen(eq=False)
class ExchangeSource(nodes.Plan):
    """The results of other tasks, end to end. On a worker, `results` are places in its inputs."""

    results: tuple[Future, ...]
    described: Schema

    def _schema(self) -> Schema:
        return self.described


@frozen(eq=False)
class Materialised(ExchangeSource):
    """Results that have been computed and measured."""

    rows: int
    nbytes: int


def map_fragments(node: nodes.Plan, fragments: Sequence[Fragment]) -> list[Fragment]:
    """A node of one input, on each fragment alone."""
    return [node.with_inputs(x) for x in fragments]


def slice_fragments(
    fragments: Sequence[Fragment], counts: Sequence[int], start: int, stop: int | None
) -> list[Fragment]:
    """The rows from `start` up to `stop`, of fragments with so many rows each."""
    kept, before = [], 0
    for fragment, count in zip(fragments, counts, strict=True):
        low, high = max(start - before, 0), count if stop is None else min(stop - before, count)
        if low < high:
            kept.append(fragment if high - low == count else nodes.Slice(fragment, low, high - low))
        before += count
    return kept


def stream_fragment(plan: nodes.Plan) -> Iterator[Morsel]:
    """Run a plan on this worker, as it is."""
    settings = worker.settings()
    morsels = execute.stream(plan, settings.device, settings.memory_limit, optimise=False)
    return worker.until_cancelled(morsels)


def collect_fragment(plan: nodes.Plan) -> Batch:
    if isinstance(plan, nodes.Source):
        return plan.batch
    return Batch.concat(list(run_morsels(stream_fragment(plan))) or [Batch.empty(plan.schema)])


def collect_as_ipc(plan: nodes.Plan) -> IpcBatch:
    return IpcBatch.of(collect_fragment(plan))


def make_task(fragment: Fragment, function: Callable[..., Any] = collect_as_ipc) -> TaskCall:
    """A task that gives `function(plan)`, for a runnable plan of the fragment's rows."""
    inputs: dict[Future, int] = {}

    @recursive
    def number_inputs(node: nodes.Plan) -> nodes.Plan:
        if not isinstance(node, ExchangeSource):
            return node.map_inputs(number_inputs)
        return replace(node, results=tuple(inputs.setdefault(x, len(inputs)) for x in node.results))

    return TaskCall(partial(_run, number_inputs(fragment), function), list(inputs))


def _run(fragment: Fragment, function: Callable[..., Any], *inputs: IpcBatch) -> Any:
    @recursive
    def fill_inputs(node: nodes.Plan) -> nodes.Plan:
        if not isinstance(node, ExchangeSource):
            return node.map_inputs(fill_inputs)
        batch = Batch.concat([inputs[place].batch() for place in node.results])
        if isinstance(node, Materialised):
            check_same_count(len(batch), node.rows)
        return nodes.Source(batch, batch.schema)

    result = function(fill_inputs(fragment))
    for node in nodes.walk_plan(fragment):
        if isinstance(node, SplitScan) and node.number is not None:
            worker.diagnostics().rejects.append((node.number, rejects_of_part(node.table)))
    return result


def check_same_count(found: int, counted: int) -> None:
    if found != counted:
        raise ComputeError(
            f"a part of the query had {counted:,} rows, and {found:,} when it was computed again; "
            "did a file change, or does a function for map_batches vary from call to call?"
        )
