"""The Dask exchange: gather, broadcast and shuffle between workers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from math import ceil, isqrt
from operator import itemgetter
from typing import Any

from tabular.cluster import worker
from tabular.cluster.fragments import (
    ExchangeSource,
    Fragment,
    IpcBatch,
    Materialised,
    collect_fragment,
    make_task,
    map_fragments,
    slice_fragments,
)
from tabular.cluster.job import Future, Job, TaskCall
from tabular.column import Batch, Schema
from tabular.engine.execute import partial_aggregate
from tabular.engine.partitioning import split_partitions
from tabular.engine.partitioning.by_range import choose_bounds, range_partition_ids, sample_keys
from tabular.engine.physical.distribution import (
    ByRange,
    Exchange,
    Shuffle,
    distribute,
    make_repeatable,
)
from tabular.engine.physical.properties import promises_order
from tabular.errors import LimitError
from tabular.jit import Array
from tabular.plan import nodes
from tabular.plan.terms import SortKey, columns_of
from tabular.plan.window_terms import window

# A position is the number of the row's fragment, above this many bits of its place there.
_ROW_BITS = 36
_SAMPLE_ROWS_PER_PARTITION = 256


@dataclass(frozen=True)
class Sizes:
    """How finely work is divided, in bytes."""

    partition: int = 64 << 20
    #: Less than this is not worth a task of its own.
    least_partition: int = 4 << 20
    broadcast: int = 32 << 20
    #: A shuffle to more partitions than this goes in two rounds, which take far fewer tasks.
    partitions_in_one_round: int = 32


SIZES = Sizes()
# A file expands as it is read, and a task holds its input, its result, and that result packed.
_PARTITIONS_IN_MEMORY = 8

#: Gives the partition that each row goes to.
Partitioner = Callable[[Batch], Array]


class DaskExchange(Exchange[Sequence[Fragment], list[Fragment]]):
    """The client learns how large each result is, and plans the next step from that."""

    def __init__(self, job: Job) -> None:
        self.job = job
        most = max((job.task_memory or 1 << 62) // _PARTITIONS_IN_MEMORY, SIZES.least_partition)
        self.sizes = replace(
            SIZES, partition=min(SIZES.partition, most), broadcast=min(SIZES.broadcast, most)
        )

    def run(
        self, node: nodes.Plan, inputs: Sequence[Sequence[Fragment]], ordered: bool
    ) -> list[Fragment]:
        ordered = ordered and promises_order(node)
        node, inputs = make_repeatable(node), list(inputs)
        if len(inputs) < 2 and all(len(x) == 1 for x in inputs):
            return [node.with_inputs(*(x[0] for x in inputs))]
        plan = distribute(node, ordered)
        first = plan.shuffles[0]
        for side, join in plan.broadcasts:
            inputs[side] = held = self.materialise("rows", inputs[side])
            if size_of(held) <= self.sizes.broadcast or first.partitioning is None:
                whole = self._broadcast(held, first.need)
                return [join.with_inputs(x, whole) for x in inputs[1 - side]]
        fragments = self._follow(plan, inputs)
        if list(fragments[0].schema) == list(node.schema):
            return fragments
        return [nodes.Project(x, node.refs()) for x in fragments]

    def slice(self, rows: list[Fragment], offset: int, length: int | None) -> list[Fragment]:
        if len(rows) == 1:
            return [nodes.Slice(rows[0], offset, length)]
        if offset < 0:
            held = self.materialise("tail", [nodes.Slice(x, offset, None) for x in rows])
            offset += sum(x.rows for x in held)
        elif length is None:
            held = self.materialise("rows", rows)
        else:
            held = self._first_rows(rows, offset + length)
        stop = None if length is None else offset + length
        kept = slice_fragments(held, [x.rows for x in held], offset, stop)
        return kept or [nodes.Slice(held[0], 0, 0)]

    def _first_rows(self, fragments: Sequence[Fragment], rows: int) -> list[Materialised]:
        """At least so many rows, from growing waves of fragments, so that most never run."""
        held: list[Materialised] = []
        while (not held or rows > 0) and len(held) < len(fragments):
            size = max(len(held), self.job.threads) if held else 1
            wave = fragments[len(held) : len(held) + size]
            found = self.materialise("head", [nodes.Slice(x, 0, rows) for x in wave])
            rows -= sum(x.rows for x in found)
            held += found
        return held

    def number_rows(self, rows: Sequence[Fragment], firsts: Mapping[str, int]) -> list[Fragment]:
        """The rows with columns of these names that count them from these numbers."""
        if len(rows) == 1:
            return [_numbered(rows[0], firsts, 0)]
        held = self.materialise("rows", rows)
        starts = accumulate((x.rows for x in held[:-1]), initial=0)
        return [_numbered(x, firsts, before) for x, before in zip(held, starts, strict=True)]

    def _add_positions(self, rows: Sequence[Fragment], name: str, start: int) -> list[Fragment]:
        return [_numbered(x, {name: start}, k << _ROW_BITS) for k, x in enumerate(rows)]

    def _read(self, rows: list[Fragment]) -> list[Fragment]:
        return rows

    def _shuffle(self, shuffle: Shuffle, inputs: Sequence[Sequence[Fragment]]) -> list[Fragment]:
        if [len(x) for x in inputs] == [1]:
            return [shuffle.plan_over(inputs[0][0])]
        held, how = [self._prepare(shuffle.before, x) for x in inputs], shuffle.partitioning
        count = self.partition_count(sum(map(size_of, held)))
        if count == 1 or how is None or not any(x.rows for side in held for x in side):
            return [shuffle.plan_over(*(self._gather(x, shuffle.need) for x in held))]
        if isinstance(how, ByRange):
            partitioners = [self._sample_ranges(held[0], how.keys, count)]
        else:
            partitioners = [how.partitioner(side, count) for side in range(len(held))]
        sides = zip(held, partitioners, strict=True)
        moved = [self._move(coalesce(x, count), partitioner, count) for x, partitioner in sides]
        return [shuffle.plan_over(*partitions) for partitions in zip(*moved, strict=True)]

    def _prepare(self, before: nodes.Plan | None, rows: Sequence[Fragment]) -> list[Materialised]:
        rows = map_fragments(before, rows) if before else rows
        if not isinstance(before, nodes.Aggregate):
            return self.materialise("rows", rows)
        calls = [make_task(x, partial(_partial_states, k)) for k, x in enumerate(rows)]
        # Nothing looks at the schema of states but for their keys.
        return self._materialise_tasks("partial", calls, before.schema.select(before.keys))

    def _sample_ranges(
        self, held: Sequence[Materialised], keys: Sequence[SortKey], count: int
    ) -> Future:
        """A partitioner, which stays on the workers."""
        fraction = count * _SAMPLE_ROWS_PER_PARTITION / sum(x.rows for x in held)
        calls = [make_task(x, partial(_sample, keys, fraction)) for x in held]
        schema = held[0].schema.select(sorted(columns_of(key.term for key in keys)))
        sample = ExchangeSource((*self.job.start("sample", calls),), schema)
        return self.job.start("bounds", [make_task(sample, partial(_by_range, keys, count))])[0]

    def partition_count(self, nbytes: int) -> int:
        """How many partitions to make of so many bytes."""
        busy = min(self.job.threads, nbytes // self.sizes.least_partition)
        return max(ceil(nbytes / self.sizes.partition), busy, 1)

    def materialise(self, label: str, fragments: Sequence[Fragment]) -> list[Materialised]:
        """Compute the fragments, and leave their rows on the workers."""
        calls = [make_task(x) for x in fragments if not isinstance(x, Materialised)]
        held = iter(self._materialise_tasks(label, calls, fragments[0].schema))
        return [x if isinstance(x, Materialised) else next(held) for x in fragments]

    def _materialise_tasks(
        self, label: str, calls: Sequence[TaskCall], schema: Schema
    ) -> list[Materialised]:
        started = self.job.start(label, calls)
        sizes = self.job.run("measure", [TaskCall(_measure, [result]) for result in started])
        return [Materialised((x,), schema, *size) for x, size in zip(started, sizes, strict=True)]

    def _gather(self, held: Sequence[Materialised], purpose: str) -> Materialised:
        """All the rows as one fragment, for one worker."""
        whole = concat_results(held)
        if 0 < self.job.worker_memory < whole.nbytes:
            raise LimitError(
                f"{purpose} needs all of its {whole.nbytes / 1e9:,.2f} GB on one worker, "
                f"but a worker has {self.job.worker_memory / 1e9:,.2f} GB"
            )
        return whole

    def _broadcast(self, held: Sequence[Materialised], purpose: str) -> Materialised:
        """All the rows as one result, which each worker then fetches once."""
        whole = self._gather(held, purpose)
        if len(whole.results) == 1:
            return whole
        return replace(whole, results=(*self.job.start("broadcast", [make_task(whole)]),))

    def _move(
        self, fragments: Sequence[Fragment], partitioner: Partitioner | Future, count: int
    ) -> list[ExchangeSource]:
        """`count` partitions, each with the rows routed to it in their order."""
        if count <= self.sizes.partitions_in_one_round:
            return self._round(fragments, partitioner, count, 0, 1)
        # First to groups of `width` partitions, then within each group.
        width = isqrt(count - 1) + 1
        groups = ceil(count / width)
        halfway = [
            self._round(fragments[start : start + groups], partitioner, groups, 0, width)
            for start in range(0, len(fragments), groups)
        ]
        partitions = []
        for first, sources in zip(range(0, count, width), zip(*halfway, strict=True), strict=True):
            partitions += self._round(sources, partitioner, min(width, count - first), first, 1)
        return partitions

    def _round(
        self,
        fragments: Sequence[Fragment],
        partitioner: Partitioner | Future,
        count: int,
        first: int,
        width: int,
    ) -> list[ExchangeSource]:
        calls = []
        for fragment in fragments:
            call = make_task(fragment, collect_fragment)
            partitioning = partial(_partition_rows, call.function, count, first, width)
            if callable(partitioner):
                calls.append(TaskCall(partial(partitioning, partitioner), call.inputs))
            else:
                calls.append(TaskCall(partitioning, [partitioner, *call.inputs]))
        partitioned = self.job.start("divide", calls)
        # Dask moves whole results, so each partition becomes one. It knows this label to be quick.
        picks = [TaskCall(itemgetter(k), [each]) for k in range(count) for each in partitioned]
        partitions = self.job.start("split-shuffle", picks)
        return [
            ExchangeSource((*partitions[start : start + len(fragments)],), fragments[0].schema)
            for start in range(0, len(partitions), len(fragments))
        ]


def size_of(held: Sequence[Materialised]) -> int:
    return sum(x.nbytes for x in held)


def concat_results(held: Sequence[Materialised]) -> Materialised:
    results = tuple(result for x in held for result in x.results)
    return Materialised(results, held[0].schema, sum(x.rows for x in held), size_of(held))


def coalesce(held: Sequence[Materialised], count: int) -> list[Materialised]:
    """The same rows in at most `count` fragments, since a shuffle has a task for each pair."""
    groups: dict[int, list[Materialised]] = {}
    total, before = size_of(held), 0
    for fragment in held:
        middle = before + fragment.nbytes // 2
        groups.setdefault(middle * count // (total + 1), []).append(fragment)
        before += fragment.nbytes
    return [concat_results(group) for group in groups.values()]


def _measure(result: IpcBatch) -> tuple[int, int]:
    worker.forward_diagnostics()
    return result.rows, result.nbytes


def _partition_rows(
    rows: Callable[..., Batch],
    count: int,
    first: int,
    width: int,
    partitioner: Partitioner,
    *inputs: Any,
) -> list[IpcBatch]:
    if not len(batch := rows(*inputs)):
        return [IpcBatch.of(batch)] * count
    # A row that may go anywhere need not be given the same partition in both rounds.
    ids = (partitioner(batch) - first) // width % count
    return [IpcBatch.of(x) for x in split_partitions(batch, ids, count)]


def _numbered(fragment: Fragment, firsts: Mapping[str, int], before: int) -> Fragment:
    counters = {name: window("row_index", first=first + before) for name, first in firsts.items()}
    return nodes.Windows(fragment, counters)


def _partial_states(number: int, node: nodes.Aggregate) -> IpcBatch:
    return IpcBatch.of(partial_aggregate(node, number))


def _sample(keys: Sequence[SortKey], fraction: float, plan: nodes.Plan) -> IpcBatch:
    return IpcBatch.of(sample_keys(collect_fragment(plan), keys, fraction))


def _by_range(keys: Sequence[SortKey], count: int, sample: nodes.Plan) -> Partitioner:
    bounds = choose_bounds(collect_fragment(sample), keys, count)
    return partial(range_partition_ids, keys=keys, bounds=bounds)
