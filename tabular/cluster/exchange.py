"""Moving rows between workers: to one of them, to all of them, or to the one that a key picks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, isqrt
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import numpy as np

from tabular import dtypes
from tabular.cluster import worker
from tabular.cluster.fragments import (
    Fragment,
    HeldRows,
    Packed,
    Received,
    batch_of,
    call_on,
    packed,
)
from tabular.cluster.job import Future, Job, TaskCall
from tabular.column import Batch, FixedColumn, Schema
from tabular.engine.partitioning import add_row_numbers, divide
from tabular.engine.partitioning.by_hash import parts_by_hash
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.errors import LimitError
from tabular.jit import Array
from tabular.plan import nodes
from tabular.plan.terms import SortKey, Term

# A position is the number of the row's part, above this many bits of its place in the part.
_ROW_BITS = 36


@dataclass(frozen=True)
class Sizes:
    """How finely work is divided, in bytes."""

    part: int = 64 << 20
    #: Less than this is not worth a task of its own.
    least_part: int = 4 << 20
    broadcast: int = 32 << 20
    #: A shuffle to more parts than this goes in two rounds, which take far fewer tasks.
    parts_in_one_round: int = 32


SIZES = Sizes()
# A file expands as it is read, and a task holds its input, its result, and that result packed.
_PARTS_IN_MEMORY = 8


class ShuffleRoute(Protocol):
    def __call__(self, batch: Batch, /) -> Array:
        """The part that each row goes to."""


class ByHash(NamedTuple):
    keys: Sequence[Term]
    parts: int

    def __call__(self, batch: Batch) -> Array:
        return parts_by_hash(evaluate(self.keys, batch), self.parts)


class Exchange:
    """The client learns how large each result is, and plans the next step from that."""

    def __init__(self, job: Job) -> None:
        self.job = job
        most = max((job.task_memory or 1 << 62) // _PARTS_IN_MEMORY, SIZES.least_part)
        self.sizes = replace(
            SIZES, part=min(SIZES.part, most), broadcast=min(SIZES.broadcast, most)
        )

    def count_for(self, nbytes: int) -> int:
        """How many parts to make of so much."""
        busy = min(self.job.threads, nbytes // self.sizes.least_part)
        return max(ceil(nbytes / self.sizes.part), busy, 1)

    def hold(self, label: str, parts: Sequence[Fragment]) -> list[HeldRows]:
        """Compute the parts, and leave their rows on the workers."""
        new = [part for part in parts if not isinstance(part, HeldRows)]
        held = iter(self.hold_results(label, [call_on(x, packed) for x in new], parts[0].schema))
        return [part if isinstance(part, HeldRows) else next(held) for part in parts]

    def hold_results(self, label: str, calls: Sequence[TaskCall], schema: Schema) -> list[HeldRows]:
        started = self.job.start(label, calls)
        sizes = self.job.run("measure", [TaskCall(_measure, [result]) for result in started])
        return [HeldRows((x,), schema, *size) for x, size in zip(started, sizes, strict=True)]

    def gathered(self, held: Sequence[HeldRows], purpose: str) -> HeldRows:
        """All the rows as one part, for one worker."""
        whole = joined(held)
        if 0 < self.job.worker_memory < whole.nbytes:
            raise LimitError(
                f"{purpose} needs all of its {whole.nbytes / 1e9:,.2f} GB on one worker, "
                f"but a worker has {self.job.worker_memory / 1e9:,.2f} GB"
            )
        return whole

    def broadcast(self, held: Sequence[HeldRows], purpose: str) -> HeldRows:
        """All the rows as one result, which each worker then fetches once."""
        whole = self.gathered(held, purpose)
        if len(whole.results) == 1:
            return whole
        return replace(whole, results=(*self.job.start("broadcast", [call_on(whole, packed)]),))

    def shuffle(
        self, parts: Sequence[Fragment], route: ShuffleRoute | Future, count: int
    ) -> list[Received]:
        """`count` parts, each with the rows routed to it in their order."""
        if count <= self.sizes.parts_in_one_round:
            return self._round(parts, route, count, 0, 1)
        # First to groups of `width` parts, then within each group.
        width = isqrt(count - 1) + 1
        groups = ceil(count / width)
        halfway = [
            self._round(parts[start : start + groups], route, groups, 0, width)
            for start in range(0, len(parts), groups)
        ]
        return [
            part
            for first, sources in zip(
                range(0, count, width), zip(*halfway, strict=True), strict=True
            )
            for part in self._round(sources, route, min(width, count - first), first, 1)
        ]

    def _round(
        self,
        parts: Sequence[Fragment],
        route: ShuffleRoute | Future,
        count: int,
        first: int,
        width: int,
    ) -> list[Received]:
        calls = []
        for part in parts:
            call = call_on(part, batch_of)
            dividing = partial(_divided, call.function, count, first, width)
            if callable(route):
                calls.append(TaskCall(partial(dividing, route), call.inputs))
            else:
                calls.append(TaskCall(dividing, [route, *call.inputs]))
        divided = self.job.start("divide", calls)
        # Dask moves whole results, so each share becomes one. It knows this label to be quick.
        picks = [TaskCall(itemgetter(k), [each]) for k in range(count) for each in divided]
        shares = self.job.start("split-shuffle", picks)
        return [
            Received((*shares[start : start + len(parts)],), parts[0].schema)
            for start in range(0, len(shares), len(parts))
        ]


def size_of(held: Sequence[HeldRows]) -> int:
    return sum(part.nbytes for part in held)


def joined(held: Sequence[HeldRows]) -> HeldRows:
    results = tuple(result for part in held for result in part.results)
    return HeldRows(results, held[0].schema, sum(part.rows for part in held), size_of(held))


def coalesced(held: Sequence[HeldRows], count: int) -> list[HeldRows]:
    """The same rows in at most `count` parts, since a shuffle has a task for each pair of parts."""
    groups: dict[int, list[HeldRows]] = {}
    total, before = size_of(held), 0
    for part in held:
        groups.setdefault((before + part.nbytes // 2) * count // (total + 1), []).append(part)
        before += part.nbytes
    return [joined(group) for group in groups.values()]


def each(node: nodes.Plan, parts: Sequence[Fragment]) -> list[Fragment]:
    """A node of one input, on each part alone."""
    return [node.with_inputs(part) for part in parts]


def _measure(result: Packed) -> tuple[int, int]:
    worker.repeat_remarks()
    return result.rows, result.nbytes


def _divided(
    rows: Callable[..., Batch],
    count: int,
    first: int,
    width: int,
    route: ShuffleRoute,
    *inputs: Any,
) -> list[Packed]:
    if not len(batch := rows(*inputs)):
        return [Packed.of(batch)] * count
    return [Packed.of(share) for share in divide(batch, (route(batch) - first) // width, count)]


def with_positions(parts: Sequence[Fragment], name: str, first: int = 0) -> list[Fragment]:
    """The parts, numbered from `first`, with their rows' positions as a last column."""
    return [counting(part, name, k << _ROW_BITS) for k, part in enumerate(parts, first)]


def counting(part: Fragment, name: str, start: int) -> Fragment:
    """The part with a last column that counts up from `start`."""
    schema = Schema({**part.schema, name: dtypes.int64})
    return nodes.MapBatches(part, partial(add_row_numbers, name, start), schema, streamable=False)


def in_order(
    exchange: Exchange, parts: Sequence[Fragment], name: str, count: int
) -> list[Fragment]:
    """The rows by their positions, which `count` parts gave them, and without that column."""
    home = exchange.shuffle(parts, partial(_origins, name), count)
    ordered = [nodes.Sort(part, (SortKey(part.ref(name)),)) for part in home]
    return [nodes.Project(x, x.refs(own for own in x.schema if own != name)) for x in ordered]


def _origins(name: str, batch: Batch) -> Array:
    positions = batch[name]
    assert isinstance(positions, FixedColumn)
    return (positions.values.numpy() >> _ROW_BITS).astype(np.int32)
