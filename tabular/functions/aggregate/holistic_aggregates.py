"""The aggregates that need all of a group's values: the list, the mode and exact quantiles."""

from __future__ import annotations

from enum import IntEnum
from math import inf, isqrt
from numbers import Real

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.concat import concat_arrays
from tabular.column.ordinals import exact_ordinal, from_ordinal
from tabular.column.take import gather, take, true_rows
from tabular.devices.cpu import CPU, empty
from tabular.devices.pool import parallel_ranges
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError, suggestion
from tabular.functions.aggregate.definition import (
    Aggregate,
    AnyType,
    FramedRows,
    GroupedRows,
    Statistic,
    aggregate,
    is_ordered,
)
from tabular.jit import Array, Scalar, f64, i64, kernel, u8, u64
from tabular.jit.language import (
    bitmask,
    ceil,
    floor,
    grid,
    load_vector,
    local_array,
    rint,
    select,
    trailing_zeros,
    type_of,
)
from tabular.thresholds import thresholds

_INTERPOLATIONS = ("nearest", "linear", "lower", "higher", "midpoint")
_MICROSECONDS_A_DAY = 86_400 * 10**6


class _Method(IntEnum):
    NEAREST = 0
    LINEAR = 1
    LOWER = 2
    HIGHER = 3
    MIDPOINT = 4
    DISCRETE = 5


@aggregate("list", order_sensitive=True)
class Collect(AnyType):
    """A list of the values in their order, nulls included."""

    takes_nulls = True
    lists_values = True

    def result_type(self, x: DataType) -> DataType:
        return types.List(x)

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        if rows.group_count == 1:
            kept = x if rows.wanted is None else take(x, true_rows(rows.wanted))
            return ListColumn(types.List(x.type), np.array([0, len(kept)]), kept)
        starts, order = rows.arrange()
        return ListColumn(types.List(x.type), starts, take(x, order))


@aggregate("mode", order_sensitive=True)
class Mode(AnyType):
    """The most frequent value; of several, the one that comes first."""

    keeps_units = True

    def result_type(self, x: DataType) -> DataType:
        return x

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        values, first_rows, by_value = rows.distinct(x)
        order = values.sort(FixedColumn(dtypes.int64, by_value.sizes()), descending=True)
        return _take_from_groups(x, gather(first_rows, order), values.sizes(), 0)


def _take_from_groups(column: Column, order: Array, sizes: Array, places: Array | int) -> Column:
    """Each group's value at its place, given the rows group by group; null for an empty group."""
    rows, present = np.full(len(sizes), -1), sizes > 0
    rows[present] = order[(np.cumsum(sizes) - sizes + places)[present]]
    return take(column, rows, nullable=True)


@aggregate("quantile", order_sensitive=False)
class Quantile(Statistic):
    """The value below which a share of the values lies.

    SQL's "discrete" takes any ordered type: the first value with that share at or below it.
    """

    keeps_units = True

    def __init__(self, quantile: float, interpolation: str) -> None:
        if not (isinstance(quantile, Real) and 0 <= float(quantile) <= 1):
            raise SchemaError(f"a quantile is between 0 and 1, not {quantile!r}")
        if interpolation not in (*_INTERPOLATIONS, "discrete"):
            hint = suggestion(interpolation, _INTERPOLATIONS)
            raise SchemaError(f"no interpolation {interpolation!r}{hint}")
        self.rule: tuple[float, int] = float(quantile), int(_Method[interpolation.upper()])
        self.is_discrete: bool = interpolation == "discrete"

    def argument_type(self, kind: DataType) -> DataType:
        return (Aggregate if self.is_discrete else Statistic).argument_type(self, kind)

    def result_type(self, x: DataType) -> DataType | None:
        if self.is_discrete:
            return x if is_ordered(x) else None
        if types.is_temporal(x):
            return types.Timestamp() if x is types.date else x
        return super().result_type(x)

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        if self.is_discrete:
            sizes = rows.sizes()
            places = np.maximum(np.ceil(sizes * self.rule[0]).astype(np.int64) - 1, 0)
            return _take_from_groups(x, rows.sort(x), sizes, places)
        values = _widened(x)
        if rows.group_count == 1 and (found := _select_by_sample(values, rows.wanted, self.rule)):
            return self._interpolate(x.type, *found)
        starts, ordinals = rows.arrange(values)
        lower, higher = (empty(len(starts) - 1, values.dtype) for _ in range(2))
        cost = 4 + 4 * len(ordinals) // max(len(lower), 1)
        CPU.launch(_select, len(lower), ordinals, starts, self.rule, lower, higher, cost=cost)
        return self._interpolate(x.type, lower, higher, np.diff(starts))

    def reduce_frames(self, rows: FramedRows, x: Column) -> Column:
        lower, higher, sizes = rows.select(x, _place_of, self.rule)
        if self.is_discrete:
            return take(x, np.where(sizes > 0, lower, -1), nullable=True)
        values = _widened(x)
        return self._interpolate(x.type, gather(values, lower), gather(values, higher), sizes)

    def _interpolate(self, source: DataType, lower: Array, higher: Array, sizes: Array) -> Column:
        kind = self.bind(source)
        out = empty(len(sizes), np.float64 if isinstance(kind, DType) else np.int64)
        scale = _MICROSECONDS_A_DAY if source is types.date else 1
        CPU.launch(_interpolate, len(out), lower, higher, sizes, self.rule, scale, out, cost=2)
        return FixedColumn(kind, out, None if sizes.all() else sizes > 0)


def _select_by_sample(
    values: Array, wanted: Array | None, rule: tuple[float, int]
) -> tuple[Array, Array, Array] | None:
    """Floyd and Rivest's selection: only the values between two bounds from a sample are kept.

    It gives the value, the next and the count, or None if the bounds were wrong.
    """
    if len(values) < thresholds.quantile_least_sampled_rows:
        return None
    places = np.random.default_rng(0).integers(len(values), size=8 * isqrt(len(values)))
    sample = values[places if wanted is None else places[wanted[places]]]
    words = empty(len(sample), np.uint64)
    _keep_between(0, len(sample), sample, None, u64(0), ~u64(0), words)
    words.sort()
    middle, margin = int(len(words) * rule[0]), 2 * isqrt(len(words)) + 1
    low = words[middle - margin] if middle >= margin else u64(0)
    high = words[middle + margin] if middle + margin < len(words) else ~u64(0)

    def keep(start: int, stop: int) -> tuple[int, int, Array]:
        out = empty(stop - start, np.uint64)
        size, below, kept = _keep_between(start, stop, values, wanted, low, high, out)
        return size, below, out[:kept].copy()

    sizes, belows, parts = zip(*parallel_ranges(keep, len(values)), strict=True)
    size, between = sum(sizes), concat_arrays(parts)
    place = _place_of(size, rule) - sum(belows)
    if not (0 <= place < len(between) and (place + 1 < len(between) or high == ~u64(0))):
        return None
    lower, higher = empty((2, 1), values.dtype)
    _select_one(between, place, lower, higher)
    return lower, higher, np.array([size])


@kernel
def _keep_between(
    start: int,
    stop: int,
    values: Array,
    wanted: Array | None,
    low: Scalar,
    high: Scalar,
    out: Array,
) -> tuple[int, int, int]:
    """Copy the ordinals within bounds. Count the wanted values, those below, and those copied."""
    words, inside = local_array(64, u64), local_array(64, u8)
    size = below = kept = 0
    for base in range(start, stop, 64):
        count = min(stop - base, 64)
        for k in range(count):
            word, counts = exact_ordinal(values[base + k]), wanted is None or wanted[base + k]
            size, below = size + counts, below + (counts & (word < low))
            words[k], inside[k] = word, u8(counts & (low <= word) & (word <= high))
        bits = bitmask(load_vector(inside, 0, 64) != 0) & ~u64(0) >> u64(64 - count)
        while bits:
            out[kept], kept, bits = words[trailing_zeros(bits)], kept + 1, bits & bits - 1
    return size, below, kept


@kernel
def _select_one(words: Array, place: int, lower: Array, higher: Array) -> None:
    here, after = _nth_and_next(words, place)
    lower[0], higher[0] = from_ordinal(here, type_of(lower)), from_ordinal(after, type_of(lower))


def _widened(column: Column) -> Array:
    assert isinstance(column, FixedColumn)
    values = column.values.numpy()
    return values.astype(np.float32) if column.values.dtype.is_small_float else values


@kernel
def _place_of(size: int, rule: tuple[float, int]) -> int:
    """Which of so many values in order is the quantile, or the one before it."""
    share, method = rule
    exact = (size - 1) * share
    if method == _Method.DISCRETE:
        return max(int(ceil(size * share)) - 1, 0)
    if method == _Method.HIGHER:
        return int(ceil(exact))
    return int(exact + 0.5 if method == _Method.NEAREST else exact)


@kernel
def _interpolate(
    start: int,
    stop: int,
    lower: Array,
    higher: Array,
    sizes: Array,
    rule: tuple[float, int],
    scale: int,
    out: Array,
) -> None:
    for i in grid(start, stop):
        exact = max(sizes[i] - 1, 0) * rule[0]
        share = exact - floor(exact)
        if rule[1] != _Method.LINEAR:
            share = select((rule[1] == _Method.MIDPOINT) & (share > 0), 0.5, 0.0)
        if type_of(out).is_float:
            low, high = f64(lower[i]), f64(higher[i])
            gap = high - low
            mixed = select(abs(gap) < inf, low + gap * share, low * (1 - share) + high * share)
            out[i] = select((share == 0) | (low == high), low, mixed)
        else:
            first, last = i64(lower[i]) * scale, i64(higher[i]) * scale
            out[i] = first + i64(u64(rint(f64(u64(last - first)) * share)))


@kernel
def _select(
    start: int,
    stop: int,
    ordinals: Array,
    starts: Array,
    rule: tuple[float, int],
    lower: Array,
    higher: Array,
) -> None:
    """The value at each group's place in order, and the one after it, by quickselect."""
    for group in grid(start, stop):
        here = after = u64(0)
        words = ordinals[starts[group] : starts[group + 1]]
        if len(words):
            here, after = _nth_and_next(words, _place_of(len(words), rule))
        lower[group] = from_ordinal(here, type_of(lower))
        higher[group] = from_ordinal(after, type_of(lower))


@kernel
def _nth_and_next(words: Array, n: int) -> tuple[Scalar, Scalar]:
    low, high, noise = 0, len(words), u64(len(words))
    while high - low > 1:
        # Pivots from shifting places keep any order of the input from being a bad one.
        noise = noise * 6364136223846793005 + 1442695040888963407
        size = u64(high - low)
        a, b = (
            words[low + int((noise >> 43) * size >> 21)],
            words[low + int((noise >> 22 & 0x1FFFFF) * size >> 21)],
        )
        c = words[(low + high) // 2]
        pivot = max(min(a, b), min(max(a, b), c))
        below = _move_below(words, low, high, pivot)
        if n < below:
            high = below
        elif below > low:
            low = below
        else:
            low = high if pivot == ~u64(0) else _move_below(words, low, high, pivot + 1)
            if n < low:
                break
    after = words[min(n + 1, len(words) - 1)]
    for i in range(n + 1, len(words)):
        after = min(after, words[i])
    return words[n], after


@kernel
def _move_below(words: Array, start: int, stop: int, pivot: Scalar) -> int:
    """Move the words below the pivot to the front, without a branch; return where they end."""
    end = start
    for i in range(start, stop):
        word = words[i]
        words[i], words[end] = words[end], word
        end += word < pivot
    return end
