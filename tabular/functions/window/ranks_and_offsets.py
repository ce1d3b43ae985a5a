"""The ranking window functions, which count from 1, and those that take another row's value."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn
from tabular.column.concat import concat
from tabular.column.nested_parts import masked
from tabular.column.take import expand_spans, gather, repeat, span_holding, take, true_rows
from tabular.devices.cpu import CPU, empty
from tabular.dtypes import float64, int64
from tabular.functions.scalar.arguments import counts_of, spread, values_of
from tabular.functions.scalar.spans import offsets_of
from tabular.functions.window.definition import SortedRows, window_function
from tabular.jit import Array, Const, i64, kernel
from tabular.jit.language import grid


@window_function("row_number", dtype=int64, sql=["row_number"], keeps_ties=False, numbers_rows=True)
def row_number(rows: SortedRows) -> Any:
    """The row's place in its partition."""
    return row_index(rows, 1)


@window_function("row_index", dtype=int64, keeps_ties=False, numbers_rows=True)
def row_index(rows: SortedRows, first: int) -> Any:
    """The row's place in its partition, counting from any number."""
    return expand_spans(rows.starts, np.full(len(rows.starts), first), 1)


@window_function("rank", dtype=int64, sql=["rank"])
def rank(rows: SortedRows) -> Any:
    """The row number of the first row that ties with this one."""
    return _rows_before(rows, 0, 1)


@window_function("last_rank", dtype=int64)
def last_rank(rows: SortedRows) -> Any:
    """The row number of the last row that ties with this one."""
    return _rows_before(rows, 1)


@window_function("average_rank", dtype=float64)
def average_rank(rows: SortedRows) -> Any:
    """The mean of the row numbers of the rows that tie with this one."""
    peers, starts = rows.ties
    doubled = _from_origins(rows, gather(starts[:-1] + starts[1:], peers), 2 * rows.starts - 1)
    return np.multiply(doubled, 0.5, out=empty(rows.length, np.float64))


@window_function("dense_rank", dtype=int64, sql=["dense_rank", "rank_dense"])
def dense_rank(rows: SortedRows) -> Any:
    """The number of the row's peer group."""
    peers = rows.ties[0]
    return _from_origins(rows, peers, peers[rows.starts[:-1]] - 1) if rows.length else peers


@window_function("percent_rank", dtype=float64, sql=["percent_rank"])
def percent_rank(rows: SortedRows) -> Any:
    """The share of the other rows that come before this one and its peers."""
    return _rows_before(rows, 0) / np.maximum(rows.bounds[1] - rows.bounds[0] - 1, 1)


@window_function("cume_dist", dtype=float64, sql=["cume_dist"])
def cume_dist(rows: SortedRows) -> Any:
    """The share of the rows that come before this one or tie with it."""
    return _rows_before(rows, 1) / (rows.bounds[1] - rows.bounds[0])


@window_function("ntile", dtype=int64, sql=["ntile"], count="buckets")
def ntile(rows: SortedRows, buckets: int) -> Any:
    """The row's bucket. The first buckets hold one row more, where rows do not divide evenly."""
    start, end = rows.bounds
    before = rows.places - start
    small, extra = np.divmod(end - start, min(buckets, max(rows.length, 1)))
    in_large = before < extra * (small + 1)
    return np.where(in_large, before // (small + 1), (before - extra) // np.maximum(small, 1)) + 1


def _rows_before(rows: SortedRows, step: int, extra: int = 0) -> Array:
    """The rows of the partition before each row's peer group, or before the one `step` later."""
    peers, starts = rows.ties
    return _from_origins(rows, gather(starts[step:], peers), rows.starts - extra)


def _from_origins(rows: SortedRows, values: Array, origins: Array) -> Array:
    """Each place's value less its partition's origin."""
    out = empty(rows.length, np.int64)
    CPU.launch(_subtract_origins, rows.length, rows.starts, values, origins, out)
    return out


@kernel
def _subtract_origins(
    start: int, stop: int, starts: Array, values: Array, origins: Array, out: Array
) -> None:
    partition = span_holding(starts, start)
    while start < stop:
        for place in range(start, min(starts[partition + 1], stop)):
            out[place] = values[place] - origins[partition]
        start, partition = starts[partition + 1], partition + 1


@window_function("shift", keeps_units=True)
def shift(rows: SortedRows, x: Column, fill: Column, by: int) -> Column:
    """`x` from `by` rows earlier, or later if negative; else `fill`, which has the same type."""
    x, by = spread(x, rows.length), min(max(by, -rows.length), rows.length)
    if rows.partition_count == len(fill) == 1:
        kept, gap = x.slice(max(-by, 0), len(x) - max(by, 0)), repeat(fill, abs(by))
        return concat([gap, kept] if by > 0 else [kept, gap])
    sources, (start, end) = rows.places - by, rows.bounds
    inside = (start <= sources) & (sources < end)
    if fill.null_count == len(fill):
        return take(x, np.where(inside, sources, -1), nullable=True)
    fills = len(x) + (rows.places if len(fill) > 1 else 0)
    return take(concat([x, fill]), np.where(inside, sources, fills))


@window_function("difference")
def difference(rows: SortedRows, x: Column, by: int) -> Column:
    """`x` less its `shift`, in one pass, for signed integers, float32 and float64."""
    values, by = values_of(x := spread(x, rows.length)), min(max(by, -rows.length), rows.length)
    out, valid = empty(rows.length, values.dtype), empty(rows.length, np.bool_)
    CPU.launch(_subtract_earlier, rows.length, rows.starts, values, x.valid, by, out, valid)
    return FixedColumn(x.type, out, valid)


@kernel
def _subtract_earlier(
    start: int,
    stop: int,
    starts: Array,
    values: Array,
    present: Array | None,
    by: int,
    out: Array,
    valid: Array,
) -> None:
    partition = span_holding(starts, start)
    while start < stop:
        first, last = starts[partition], starts[partition + 1]
        end = min(last, stop)
        low = min(max(start, first + by), end)
        high = max(min(end, last + by), low)
        for edge, beyond in ((start, low), (high, end)):
            for i in range(edge, beyond):
                out[i], valid[i] = 0, False
        for i in grid(low, high):
            out[i] = values[i] - values[i - by]
            valid[i] = True if present is None else present[i] & present[i - by]
        start, partition = last, partition + 1


@window_function("fill", keeps_units=True)
def fill_nulls(rows: SortedRows, x: Column, backward: bool, limit: int | None) -> Column:
    """For a null, the nearest value before it, or after it, that is at most `limit` rows away."""
    x, reach = spread(x, rows.length), rows.length if limit is None else min(limit, rows.length)
    if x.valid is None:
        return x
    sources, valid = empty(rows.length, np.int32), empty(rows.length, np.bool_)
    CPU.launch(_find_sources, rows.length, rows.starts, x.valid, backward, reach, sources, valid)
    return take(x.with_validity(None), sources).with_validity(valid)


@kernel
def _find_sources(
    start: int,
    stop: int,
    starts: Array,
    present: Array,
    backward: Const[bool],
    reach: int,
    sources: Array,
    valid: Array,
) -> None:
    partition, step = span_holding(starts, start), -1 if backward else 1
    while start < stop:
        first, last = starts[partition], starts[partition + 1]
        end = min(last, stop)
        source = begin = end - 1 if backward else start
        while first <= source - step < last and not present[source]:
            source -= step
        has_one = start < end and present[source]
        for k in range(end - start):
            i = begin + step * k
            source ^= (source ^ i) & -i64(present[i])  # a choice here would become a branch
            has_one |= present[i]
            sources[i], valid[i] = source, has_one & (step * (i - source) <= reach)
        start, partition = last, partition + 1


@window_function("nth_value", uses_frame=True, keeps_units=True)
def nth_value(
    rows: SortedRows, x: Column, n: Column, ignore_nulls: bool, frame: Sequence[tuple[Array, Array]]
) -> Column:
    """`x` in the `n`-th row of the frame, from 1, or in the `n`-th that has a value."""
    x, skipped = spread(x, rows.length), counts_of(n) - 1
    before, counted = _counted_places(x, ignore_nulls)
    sources = np.full(rows.length, -1)
    for low, high in frame:
        first, last = gather(before, low), gather(before, high)
        sources = np.where((skipped >= 0) & (first + skipped < last), first + skipped, sources)
        skipped = skipped - (last - first)
    return masked(take(x, counted[sources], True), spread(n, rows.length).valid)


@window_function("lead", keeps_units=True)
def lead(rows: SortedRows, x: Column, by: Column, fill: Column, ignore_nulls: bool) -> Column:
    """As `shift` the other way, by a number that may vary by row, or that counts only values."""
    x, steps = spread(x, rows.length), counts_of(by)
    before, counted = _counted_places(x, ignore_nulls)
    wanted = np.where(steps > 0, before[1:] - 1, before[:-1]) + steps
    first, last = (gather(before, side) for side in rows.bounds)
    inside = (first <= wanted) & (wanted < last)
    fills = len(x) + (rows.places if len(fill) > 1 else 0)
    sources = np.where(inside, counted[np.where(inside, wanted, -1)], fills)
    sources = np.where(steps == 0, rows.places, sources)
    return masked(take(concat([x, fill]), sources), spread(by, rows.length).valid)


def _counted_places(x: Column, ignore_nulls: bool) -> tuple[Array, Array]:
    """How many rows that count come before each place; and their places, then -1."""
    counts = x.valid if ignore_nulls and x.valid is not None else np.ones(len(x), np.bool_)
    return offsets_of(counts), np.append(true_rows(counts), -1)
