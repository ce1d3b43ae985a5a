"""The exchange: gather, broadcast and shuffle between workers, and restoring row order after one.

To keep an order, each row carries its position and is shuffled back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, isqrt
from operator import itemgetter
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.cluster import worker
from tabular.cluster.fragments import (
    ExchangeSource,
    Fragment,
    IpcBatch,
    Materialised,
    collect_fragment,
    make_task,
)
from tabular.cluster.job import Future, Job, TaskCall
from tabular.column import Batch, FixedColumn, Schema
from tabular.engine.partitioning import add_row_numbers, split_partitions
from tabular.errors import LimitError
from tabular.jit import Array
from tabular.plan import nodes
from tabular.plan.terms import SortKey

# A position is the number of the row's fragment, above this many bits of its place there.
_ROW_BITS = 36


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


class Exchange:
    """The client learns how large each result is, and plans the next step from that."""

    def __init__(self, job: Job) -> None:
        self.job = job
        most = max((job.task_memory or 1 << 62) // _PARTITIONS_IN_MEMORY, SIZES.least_partition)
        self.sizes = replace(
            SIZES, partition=min(SIZES.partition, most), broadcast=min(SIZES.broadcast, most)
        )

    def partition_count(self, nbytes: int) -> int:
        """How many partitions to make of so many bytes."""
        busy = min(self.job.threads, nbytes // self.sizes.least_partition)
        return max(ceil(nbytes / self.sizes.partition), busy, 1)

    def materialise(self, label: str, fragments: Sequence[Fragment]) -> list[Materialised]:
        """Compute the fragments, and leave their rows on the workers."""
        calls = [make_task(x) for x in fragments if not isinstance(x, Materialised)]
        held = iter(self.materialise_tasks(label, calls, fragments[0].schema))
        return [x if isinstance(x, Materialised) else next(held) for x in fragments]

    def materialise_tasks(
        self, label: str, calls: Sequence[TaskCall], schema: Schema
    ) -> list[Materialised]:
        started = self.job.start(label, calls)
        sizes = self.job.run("measure", [TaskCall(_measure, [result]) for result in started])
        return [Materialised((x,), schema, *size) for x, size in zip(started, sizes, strict=True)]

    def gather(self, held: Sequence[Materialised], purpose: str) -> Materialised:
        """All the rows as one fragment, for one worker."""
        whole = concat_results(held)
        if 0 < self.job.worker_memory < whole.nbytes:
            raise LimitError(
                f"{purpose} needs all of its {whole.nbytes / 1e9:,.2f} GB on one worker, "
                f"but a worker has {self.job.worker_memory / 1e9:,.2f} GB"
            )
        return whole

    def broadcast(self, held: Sequence[Materialised], purpose: str) -> Materialised:
        """All the rows as one result, which each worker then fetches once."""
        whole = self.gather(held, purpose)
        if len(whole.results) == 1:
            return whole
        return replace(whole, results=(*self.job.start("broadcast", [make_task(whole)]),))

    def shuffle(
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


def map_fragments(node: nodes.Plan, fragments: Sequence[Fragment]) -> list[Fragment]:
    """A node of one input, on each fragment alone."""
    return [node.with_inputs(x) for x in fragments]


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
    ids = (partitioner(batch) - first) // width
    return [IpcBatch.of(x) for x in split_partitions(batch, ids, count)]


def add_positions(fragments: Sequence[Fragment], name: str, first: int = 0) -> list[Fragment]:
    """The fragments, numbered from `first`, with their rows' positions as a last column."""
    return [number_rows(x, name, k << _ROW_BITS) for k, x in enumerate(fragments, first)]


def number_rows(fragment: Fragment, name: str, start: int) -> Fragment:
    """The fragment with a last column that counts up from `start`."""
    schema = Schema({**fragment.schema, name: dtypes.int64})
    number = partial(add_row_numbers, name, start)
    return nodes.MapBatches(fragment, number, schema, streamable=False)


def restore_order(
    exchange: Exchange, fragments: Sequence[Fragment], name: str, count: int
) -> list[Fragment]:
    """The rows by their positions, which `count` fragments gave them, and without that column."""
    returned = exchange.shuffle(fragments, partial(_origins, name), count)
    ordered = [nodes.Sort(x, (SortKey(x.ref(name)),)) for x in returned]
    return [nodes.Project(x, x.refs(own for own in x.schema if own != name)) for x in ordered]


def _origins(name: str, batch: Batch) -> Array:
    positions = batch[name]
    assert isinstance(positions, FixedColumn)
    return (positions.values.numpy() >> _ROW_BITS).astype(np.int32)
