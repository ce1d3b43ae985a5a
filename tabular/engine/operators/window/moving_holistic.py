"""Holistic aggregates over moving frames: order statistics and distinct counts, incrementally.

Any other such aggregate sees a copy of each frame as a group.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tabular.column import Column
from tabular.column.concat import concat
from tabular.column.layouts import valid_in_all
from tabular.column.take import expand_spans, gather, take_all
from tabular.devices.cpu import empty, zeros
from tabular.devices.pool import parallel_map
from tabular.engine.keys.group_ids import Groups, number_groups
from tabular.engine.keys.normalisation import numeric_key
from tabular.engine.keys.packing import KeyLayout, KeyRange
from tabular.engine.operators.hash_aggregate.materialised import reduce_holistic
from tabular.engine.operators.sort.radix_sort import order_words
from tabular.engine.operators.window.window_frames import Frames
from tabular.functions.scalar.spans import offsets_of
from tabular.jit import Array, Const, Kernel, i64, kernel, u64
from tabular.jit.language import leading_zeros, likely, local_array, trailing_zeros
from tabular.plan.terms import Reduce

_ROWS_COPIED_AT_ONCE = 1 << 22
# Copying each row so often costs less than ranking the rows.
_FEW_COPIES = 2
# Enough levels of 64 for any int32 rank.
_MOST_LEVELS = 6


def reduce_frames(
    pieces: Sequence[Frames], reduce: Reduce, columns: Sequence[Column], wanted: Array | None
) -> Column:
    """An aggregate that has no accumulator, of the wanted rows of each frame."""
    frames, needed = pieces[0], columns[reduce.declaration.takes_nulls :]
    low, high = frames.edges
    if len(pieces) == 1 and (high - low).sum() > _FEW_COPIES * len(columns[0]):
        rows = _FramedRows(frames, valid_in_all(wanted, *(column.valid for column in needed)))
        if (moved := reduce.declaration.reduce_frames(rows, *columns)) is not None:
            return moved
    low, high = (np.column_stack([piece.edges[side] for piece in pieces]) for side in (0, 1))
    return _reduce_copies(low, high, reduce, columns, wanted)


def _reduce_copies(
    low: Array, high: Array, reduce: Reduce, columns: Sequence[Column], wanted: Array | None
) -> Column:
    """`low` and `high` have a row for each frame, and a column for each of its pieces."""
    sizes = (high - low).sum(axis=1)
    cuts = np.searchsorted(np.cumsum(sizes), range(0, int(sizes.sum()), _ROWS_COPIED_AT_ONCE))
    parts = []
    for start, stop in pairwise([0, *np.unique(cuts[cuts > 0]), len(low)]):
        ids = np.repeat(np.arange(stop - start, dtype=np.int32), sizes[start:stop])
        firsts, lasts = low[start:stop].ravel(), high[start:stop].ravel()
        if len(firsts) and (firsts[1:] == lasts[:-1]).all():  # they tile their rows
            copies = [column.slice(int(firsts[0]), int(lasts[-1])) for column in columns]
            taken = None if wanted is None else wanted[firsts[0] : lasts[-1]]
        else:
            rows = expand_spans(offsets_of(lasts - firsts), firsts, 1)
            copies, taken = (
                take_all(columns, rows),
                None if wanted is None else gather(wanted, rows),
            )
        groups, offsets = Groups(ids, int(stop - start)), offsets_of(sizes[start:stop])
        parts.append(reduce_holistic(groups, reduce, copies, taken, offsets))
    return concat(parts)


@dataclass
class _FramedRows:
    """The `FramedRows` that a declaration is given."""

    frames: Frames
    wanted: Array | None

    def count_distinct(self, column: Column) -> Array:
        (ids, size), _ = number_groups([numeric_key(column)], len(column))
        out = empty(self.frames.length, np.int64)
        _count_distinct(*self.frames.edges, ids, self.wanted, zeros(size, np.int32), out)
        return out

    def select(
        self, column: Column, place_of: Kernel[..., int], option: tuple[float, int]
    ) -> tuple[Array, Array, Array]:
        key = numeric_key(column, ordered=True).with_validity(None)
        words = KeyLayout([KeyRange.of(key)]).encode([key], len(key))
        low, high = self.frames.edges
        lower, higher, sizes = empty((3, len(low)), np.int32)

        def select_share(share: tuple[int, int]) -> None:
            first, last = int(low[slice(*share)].min()), int(high[slice(*share)].max())
            order = order_words(words[:, first:last])
            # The ranks start at 1, between two that are always present and so end every search.
            ranks, bits = empty(last - first, np.int32), zeros((last - first) // 63 + 16, np.uint64)
            inputs = low, high, self.wanted, first, order, ranks, bits, place_of, option
            _select(share[0], share[1], *inputs, lower, higher, sizes)

        parallel_map(select_share, self.frames.shares())
        return lower, higher, sizes


@kernel
def _count_distinct(
    low: Array, high: Array, ids: Array, wanted: Array | None, counts: Array, out: Array
) -> None:
    begin = end = distinct = 0
    for place in range(len(out)):
        for first, last in ((end, high[place]), (low[place], begin)):
            for row in range(first, last):
                if wanted is None or wanted[row]:
                    distinct += counts[ids[row]] == 0
                    counts[ids[row]] += 1
        for first, last in ((begin, low[place]), (high[place], end)):
            for row in range(first, last):
                if wanted is None or wanted[row]:
                    counts[ids[row]] -= 1
                    distinct -= counts[ids[row]] == 0
        begin, end = low[place], high[place]
        out[place] = distinct


@kernel
def _select(
    start: int,
    stop: int,
    low: Array,
    high: Array,
    wanted: Array | None,
    first: int,
    order: Array,
    ranks: Array,
    bits: Array,
    place_of: Kernel[..., int],
    option: tuple[float, int],
    lower: Array,
    higher: Array,
    sizes: Array,
) -> None:
    """The frame is a set of ranks, in which a cursor moves by one for each row that comes or goes.

    `below` of its ranks are less than the cursor.
    """
    levels = local_array(_MOST_LEVELS, i64)
    depth = _lay_out_levels(len(order) + 2, levels)
    for rank in range(len(order)):
        ranks[order[rank]] = rank + 1
    for rank in (0, len(order) + 1):
        _insert(bits, levels, depth, rank)
    begin = end = first
    cursor, below, size = 1, 0, 0
    for place in range(start, stop):
        while end < high[place] or begin > low[place]:
            row = end if end < high[place] else begin - 1
            if wanted is None or wanted[row]:
                rank = i64(ranks[row - first])
                _insert(bits, levels, depth, rank)
                size, below = size + 1, below + (rank < cursor)
            begin, end = min(begin, row), max(end, row + 1)
        while begin < low[place] or end > high[place]:
            row = begin if begin < low[place] else end - 1
            if wanted is None or wanted[row]:
                rank = i64(ranks[row - first])
                _remove(bits, levels, depth, rank)
                size, below = size - 1, below - (rank < cursor)
            begin, end = (row + 1, end) if begin < low[place] else (begin, row)
        sizes[place] = size
        lower[place] = higher[place] = 0
        if size:
            target = place_of(size, option)
            while below > target:
                cursor, below = _nearest(bits, levels, cursor - 1, False), below - 1
            after, below = cursor - 1, below - 2
            while below < target:
                cursor, after = after, _nearest(bits, levels, after + 1, True)
                below += 1
            lower[place] = first + order[cursor - 1]
            higher[place] = first + order[(after if target + 1 < size else cursor) - 1]


# A hierarchical bitset: a bit of each level says whether a word of the one below has any.


@kernel
def _lay_out_levels(count: int, levels: Array) -> int:
    """Note the word at which each level starts, and return their number."""
    depth = start = 0
    while count > 1:
        count = (count + 63) >> 6
        levels[depth] = start
        depth, start = depth + 1, start + count
    return depth


@kernel
def _insert(bits: Array, levels: Array, depth: int, member: int) -> None:
    level = 0
    while level < depth:
        bits[levels[level] + (member >> 6)] |= u64(1) << u64(member & 63)
        level, member = level + 1, member >> 6


@kernel
def _remove(bits: Array, levels: Array, depth: int, member: int) -> None:
    level, goes = 0, True
    while level < depth:
        at = levels[level] + (member >> 6)
        bits[at] &= ~(u64(goes) << u64(member & 63))
        level, member, goes = level + 1, member >> 6, bits[at] == 0


@kernel
def _nearest(bits: Array, levels: Array, member: int, upward: Const[bool]) -> int:
    """The first member from this number up, or down. There must be one."""
    level = 0
    while True:
        word, bit = bits[levels[level] + (member >> 6)], u64(member & 63)
        word = word >> bit if upward else word << (63 - bit)
        if likely(word != 0):
            member += trailing_zeros(word) if upward else -leading_zeros(word)
            break
        level, member = level + 1, (member >> 6) + (1 if upward else -1)
    while level:
        level -= 1
        word = bits[levels[level] + member]
        member = member << 6 | (trailing_zeros(word) if upward else 63 - leading_zeros(word))
    return member
