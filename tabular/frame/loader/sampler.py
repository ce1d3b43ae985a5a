"""The distributed sampler: which rows a rank gets, and in what order.

It gives rounds, each a buffer of rows with a permutation. A row's position is its round's number
and its place in that, so a pass can resume at a round without reading those before it.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import accumulate, chain, count, groupby, repeat
from typing import NamedTuple

import numpy as np

from tabular.column import Batch, BytesColumn, Column, DictionaryColumn, ListColumn, StructColumn
from tabular.column.dictionary import decode
from tabular.column.take import take
from tabular.devices.pool import parallel_map
from tabular.engine import execute
from tabular.engine.pipeline.morsels import cell_bytes
from tabular.formats.protocol import Morsel, run_morsels
from tabular.frame.loader.row_ranges import IndexedTable, RowRange, even_sizes
from tabular.frame.loader.stages import (
    POSITION,
    Stages,
    positions_of,
    with_numbers,
)
from tabular.jit import Array
from tabular.memory.workspace import WorkspacePool
from tabular.plan import nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.projection_pushdown import prune

# These decide the order that a seed gives, and so are no thresholds.
_ROUND_BITS = 32
# The default buffer holds 64 MiB. One of more rows may hold as much more.
_BUFFER_BYTES, _BUFFER_ROW_BYTES = 1 << 26, 1 << 10
# Each open range holds a morsel, and a block of rows that it has shuffled.
_MORSEL_BYTES, _BLOCKS_BYTES = 1 << 22, 1 << 26
_OPEN_LARGE_RANGES, _OPEN_SMALL_RANGES = 32, 512
# A stream's first rows tell how many fit the buffer.
_MEASURED_ROWS = 64


class Round(NamedTuple):
    """The rows of a batch, in an `order` if there is one, and the position of the first."""

    batch: Batch
    order: Array | None
    position: int


@dataclass
class Sampler:
    size: int
    shuffle: bool
    seed: int
    epoch: int
    rank: int
    world: int
    drop_last: bool
    even: bool
    buffer_rows: int
    #: The rows of all ranks together. Where they are to be balanced, it is known by the end.
    total: int = 0

    @property
    def is_balanced(self) -> bool:
        return self.world > 1 and (self.drop_last or self.even)

    def of_frame(self, batch: Batch) -> Generator[Round]:
        """All ranks shuffle alike, and deal the rows as cards are dealt."""
        self.total = length = len(batch)
        order = None
        if self.shuffle or self.world > 1:
            order = np.arange(length)
            if self.shuffle:
                seed = [self.seed, self.epoch] if self.epoch else self.seed
                np.random.default_rng(seed).shuffle(order)
            stop = length - length % self.world * self.drop_last
            order = order[self.rank : stop : self.world].copy()
        yield Round(batch, order, 0)

    def of_stream(self, plan: Plan, optimise: bool) -> Generator[Round]:
        """Every rank runs the whole plan, and keeps the rows that are dealt to it."""
        with closing(run_morsels(execute.stream(plan, optimise=optimise))) as stream:
            batches = stream if self.world == 1 else self._deal(stream)
            if not self.shuffle:
                yield from _in_order(batches, 0)
                return
            head, batches = _peek(batches)
            size = self._round_rows(max(_plain_bytes(head.columns.values()) // (len(head) or 1), 1))
            for number, batch in enumerate(rebatch(size, batches)):
                yield self._shuffled(batch, number)

    def of_tables(self, tables: list[IndexedTable], late: Stages, start: int) -> Generator[Round]:
        """A rank reads only its own ranges, from the round that has the position `start`."""
        ranges = [each for table in tables for each in table.list_ranges()]
        if self.shuffle and self.world > 1:
            # The seed has no say in a rank's share, so ranks may differ in their seeds.
            ranges = _permuted(ranges, np.random.default_rng(self.epoch))
        ranges = self._share(ranges, late)
        if self.shuffle:
            yield from self._interleave(_permuted(ranges, self._random(0)), start >> _ROUND_BITS)
            return
        skipped = start if all(table.stages.keeps_rows for table in tables) else 0
        yield from _in_order(_read_in_order(_cut(ranges, skipped, None)), skipped)

    def _deal(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in rebatch(self.size * self.world, batches):
            self.total += len(batch)
            if len(batch) == self.size * self.world or not self.drop_last:
                yield batch.take(np.arange(self.rank, len(batch), self.world))

    def _share(self, ranges: list[RowRange], late: Stages) -> list[RowRange]:
        """A run of the rows, as long as any other rank's but for one row."""
        counter = _FilterCounter(late) if self.is_balanced else None
        counts = parallel_map(counter.count, ranges) if counter else [x.rows for x in ranges]
        self.total = sum(counts)
        each, rest = divmod(self.total, self.world)
        rest *= not self.drop_last
        bounds = [rank * each + min(rank, rest) for rank in (self.rank, self.rank + 1)]
        if counter:
            bounds = [counter.source_row(ranges, counts, bound) for bound in bounds]
        return _cut(ranges, *bounds)

    def _interleave(self, ranges: list[RowRange], first: int) -> Generator[Round]:
        """Each round has rows of every range of a group, so many that all end together."""
        least = _MORSEL_BYTES * _OPEN_LARGE_RANGES // _OPEN_SMALL_RANGES
        cost = sum(min(max(x.nbytes, least), _MORSEL_BYTES) for x in ranges)
        groups = -(-cost // (_MORSEL_BYTES * _OPEN_LARGE_RANGES))
        number, workspaces = 0, WorkspacePool()

        def run(morsels: Iterator[Morsel]) -> Generator[Batch]:
            for morsel in morsels:
                with workspaces.borrow() as workspace:
                    batch = morsel(workspace)
                yield batch

        def read(each: RowRange, key: int, sizes: list[int], skipped: int) -> Iterator[Batch]:
            block = max(_BLOCKS_BYTES // len(group) // each.row_bytes, 1)
            blocks, within = divmod(sum(sizes[:skipped]), block)
            rest = each._replace(start=each.start + blocks * block).read(run)
            randoms = (self._random(2, key, k) for k in count(blocks))
            shuffled = map(_shuffle_block, rebatch(block, rest), randoms)
            parts = cut_batches([within, *sizes[skipped:]], shuffled)
            next(parts)
            for part in parts:
                yield part and each.table.stages.run(part)

        for k in range(groups):
            group = ranges[k::groups]
            rows = sum(x.rows for x in group)
            rounds = -(-rows // self._round_rows(sum(x.nbytes for x in group) // rows))
            if (skipped := max(first - number, 0)) < rounds:
                lanes = [
                    read(x, k + groups * j, _spread(x.rows, rounds, j / len(group)), skipped)
                    for j, x in enumerate(group)
                ]
                for at in range(number + skipped, number + rounds):
                    if parts := list(filter(len, parallel_map(next, lanes))):
                        parts = [Batch.concat(parts)]  # which frees them
                        yield self._shuffled(parts.pop(), at)
                for lane in lanes:  # it checks that no row is left
                    next(lane, None)
            number += rounds

    def _round_rows(self, row_bytes: int) -> int:
        most_bytes = max(_BUFFER_BYTES, _BUFFER_ROW_BYTES * self.buffer_rows)
        return max(min(self.buffer_rows, most_bytes // row_bytes), 1)

    def _shuffled(self, batch: Batch, number: int) -> Round:
        return Round(batch, self._random(1, number).permutation(len(batch)), number << _ROUND_BITS)

    def _random(self, *purpose: int) -> np.random.Generator:
        key = self.epoch, self.rank, *purpose
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=key))


class _FilterCounter:
    """Counts the rows that pass a plan's filters, reading only the columns that those test."""

    def __init__(self, late: Stages) -> None:
        self._late = late

    def count(self, each: RowRange) -> int:
        return len(self._passing(each))

    def source_row(self, ranges: list[RowRange], counts: list[int], passed: int) -> int:
        """The number, among the ranges end to end, of the row before which so many pass."""
        before = 0
        for each, own in zip(ranges, counts, strict=True):
            if passed < own:
                return before + int(self._passing(each)[passed])
            before, passed = before + each.rows, passed - own
        return before

    def _passing(self, each: RowRange) -> Sequence[int] | Array:
        plan, stages = each.table.source, [*each.table.stages.nodes, *self._late.nodes]
        if not any(isinstance(node, nodes.Filter) for node in stages):
            return range(each.rows)
        plan = nodes.empty_source(plan.schema)
        for node in stages:
            plan = node.with_inputs(plan)
        *pruned, source = nodes.walk_plan(prune(nodes.Project(plan, {}), is_final=True))
        tests, columns = Stages(pruned[::-1]), list(source.schema)
        batches = each.table.read(each.start, each.stop, run_morsels, columns)
        step = max(_MORSEL_BYTES // tests.row_bytes, 1)
        passing = [
            positions_of(tests.run(with_numbers(x.batch, POSITION, x.position)))
            for x in _in_order(rebatch(step, batches), 0)
        ]
        return np.concatenate(passing)


def _peek(batches: Iterator[Batch]) -> tuple[Batch, Iterator[Batch]]:
    """The first rows, however the stream is cut into batches, and the whole stream."""
    first = [Batch({})]
    while sum(map(len, first)) < _MEASURED_ROWS and (batch := next(batches, None)) is not None:
        first.append(batch)
    return next(rebatch(_MEASURED_ROWS, first), first[0]), chain(first, batches)


def _plain_bytes(columns: Iterable[Column]) -> int:
    """The size of the values alone. That in memory depends on how they were read."""
    total = 0
    for column in columns:
        if column.valid is not None:
            column = take(column, np.flatnonzero(column.valid))
        total += len(column) * cell_bytes(column.type)
        match decode(column) if isinstance(column, DictionaryColumn) else column:
            case BytesColumn(span=(start, stop)):
                total += stop - start
            case ListColumn(span=span, items=items):
                total += _plain_bytes([items.slice(*span)])
            case StructColumn(fields=fields):
                total += _plain_bytes(fields.values()) - len(column) * cell_bytes(column.type)
    return total


def _shuffle_block(rows: Batch, random: np.random.Generator) -> Batch:
    return rows.take(random.permutation(len(rows)))


def _permuted(ranges: list[RowRange], random: np.random.Generator) -> list[RowRange]:
    return [ranges[k] for k in random.permutation(len(ranges))]


def _spread(rows: int, rounds: int, phase: float) -> list[int]:
    """Like `even_sizes`. Ranges of fewer rows than rounds differ in `phase`, and so take turns."""
    sizes = even_sizes(rows, rounds)
    return sizes[(at := int(phase * rounds)) :] + sizes[:at]


def _cut(ranges: list[RowRange], start: int, stop: int | None) -> list[RowRange]:
    """The rows from `start` to `stop` of the ranges end to end."""
    kept = []
    for each, end in zip(ranges, accumulate(x.rows for x in ranges), strict=True):
        shift = each.stop - end
        last = each.stop if stop is None else min(each.stop, stop + shift)
        kept.append(each._replace(start=max(each.start, start + shift), stop=last))
    return [each for each in kept if each.rows > 0]


def _read_in_order(ranges: list[RowRange]) -> Iterator[Batch]:
    for table, run in groupby(ranges, lambda each: each.table):
        own = list(run)
        yield from map(table.stages.run, own[0]._replace(stop=own[-1].stop).read())


def _in_order(batches: Iterable[Batch], position: int) -> Iterator[Round]:
    for batch in batches:
        yield Round(batch, None, position)
        position += len(batch)


def rebatch(size: int, batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same rows in batches of `size`, of which the last may be short."""
    return cut_batches(repeat(size), batches)


def cut_batches(sizes: Iterable[int], batches: Iterable[Batch]) -> Iterator[Batch]:
    """The same rows in batches of these sizes, for as long as there are rows."""
    waiting, batch, start = iter(batches), Batch({}), 0
    for size in sizes:
        parts, missing = [], size
        while missing:
            if taken := min(batch.length - start, missing):
                parts.append(batch.slice(start, start + taken))
                start, missing = start + taken, missing - taken
            elif (following := next(waiting, None)) is not None:
                batch, start = following, 0
            else:
                yield from [Batch.concat(parts)] if parts else []
                return
        parts = [Batch.concat(parts) if parts else Batch({})]
        yield parts.pop()  # a waiting generator must not keep the rows alive
    next(waiting, None)
