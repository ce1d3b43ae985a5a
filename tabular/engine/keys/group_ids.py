"""Group ids (factorisation) of rows in memory, and a counting sort of rows by group."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tabular.column import FixedColumn
from tabular.column.ordinals import exact_ordinal
from tabular.devices.cpu import empty, zeros
from tabular.devices.pool import parallel_map, thread_count
from tabular.engine.keys.hash_index import KeyIndex
from tabular.engine.keys.packing import KeyRange
from tabular.jit import Array, kernel
from tabular.jit.language import prefetch

_LEAST_SHARE = 1 << 16


class Groups(NamedTuple):
    """Each row's int32 group number, from 0 up to `size`."""

    ids: Array
    size: int


def number_groups(keys: Sequence[FixedColumn], length: int) -> tuple[Groups, Array]:
    """The groups of equal keys, numbered in the order of their first rows, and those rows."""
    ids = empty(length, np.int32)
    index = KeyIndex(keys, length, [KeyRange.of(key) for key in keys], slots_of_rows=ids)
    first_rows = index.first_rows()
    index.number_slots(ids, first_rows)
    return Groups(ids, len(first_rows)), first_rows


def arrange(
    groups: Groups, wanted: Array | None = None, values: Array | None = None
) -> tuple[Array, Array]:
    """The wanted rows group by group, each group's in their order, and where each group starts.

    The result is `(starts, rows)`; with `values`, their exact ordinals stand in for the rows.
    """
    ids = groups.ids
    bounds, cursors = _count_shares(groups, wanted)
    starts = counts_to_cursors(cursors)
    arranged = empty(int(starts[-1]), np.int32 if values is None else np.uint64)

    def place(k: int) -> None:
        _scatter(bounds[k], bounds[k + 1], ids, wanted, values, cursors[k], arranged)

    parallel_map(place, range(len(cursors)))
    return starts, arranged


def group_sizes(groups: Groups, wanted: Array | None = None) -> Array:
    """The number of wanted rows in each group."""
    return np.asarray(_count_shares(groups, wanted)[1].sum(0))


def _count_shares(groups: Groups, wanted: Array | None) -> tuple[list[int], Array]:
    """Where each thread's share of the rows starts, and how many of each group it has."""
    ids, count = groups
    # Each thread needs a counter for every group.
    threads = max(min(thread_count(), len(ids) // max(count, _LEAST_SHARE)), 1)
    bounds = [len(ids) * k // threads for k in range(threads + 1)]
    counts = zeros((threads, count), np.int64)
    parallel_map(lambda k: _count(bounds[k], bounds[k + 1], ids, wanted, counts[k]), range(threads))
    return bounds, counts


def counts_to_cursors(counts: Array) -> Array:
    """Turn each share's count of each bucket into where it writes; return the buckets' starts."""
    starts = empty(counts.shape[1] + 1, np.int64)
    _accumulate(counts, len(counts), starts)
    return starts


@kernel
def _accumulate(counts: Array, shares: int, starts: Array) -> None:
    buckets, total = len(starts) - 1, 0
    for bucket in range(buckets):
        starts[bucket] = total
        for share in range(shares):
            at = share * buckets + bucket
            counts[at], total = total, total + counts[at]
    starts[buckets] = total


@kernel
def _count(start: int, stop: int, ids: Array, wanted: Array | None, counts: Array) -> None:
    for i in range(start, stop):
        if wanted is None or wanted[i]:
            counts[ids[i]] += 1


@kernel
def _scatter(
    start: int,
    stop: int,
    ids: Array,
    wanted: Array | None,
    values: Array | None,
    cursors: Array,
    out: Array,
) -> None:
    for i in range(start, stop):
        if wanted is None or wanted[i]:
            cursor = cursors[ids[i]]
            prefetch(out, cursor + 8)
            out[cursor] = i if values is None else exact_ordinal(values[i])
            cursors[ids[i]] = cursor + 1
