"""The aggregates that need all of a group's values: the list, the mode and exact quantiles."""

from __future__ import annotations

from numbers import Real

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.ordinals import from_ordinal
from tabular.column.take import gather, take
from tabular.devices.cpu import CPU, empty
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError, suggestion
from tabular.functions.aggregate.definition import (
    Aggregate,
    AnyType,
    GroupedRows,
    Statistic,
    aggregate,
    is_ordered,
)
from tabular.jit import Array, Scalar, kernel, u64
from tabular.jit.language import grid, type_of

_INTERPOLATIONS = ("nearest", "linear", "lower", "higher", "midpoint")
_MICROSECONDS_A_DAY = 86_400 * 10**6


@aggregate("list", order_sensitive=True)
class Collect(AnyType):
    """A list of the values in their order, nulls included."""

    takes_nulls = True

    def result_type(self, x: DataType) -> DataType:
        return types.List(x)

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        starts, order = rows.arrange()
        return ListColumn(types.List(x.type), starts, take(x, order))


@aggregate("mode", order_sensitive=True)
class Mode(AnyType):
    """The most frequent value; of several, the one that comes first."""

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

    def __init__(self, quantile: float, interpolation: str) -> None:
        if not (isinstance(quantile, Real) and 0 <= float(quantile) <= 1):
            raise SchemaError(f"a quantile is between 0 and 1, not {quantile!r}")
        if interpolation not in (*_INTERPOLATIONS, "discrete"):
            hint = suggestion(interpolation, _INTERPOLATIONS)
            raise SchemaError(f"no interpolation {interpolation!r}{hint}")
        self.share: float = quantile
        self.interpolation: str = interpolation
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
            places = np.maximum(np.ceil(sizes * self.share).astype(np.int64) - 1, 0)
            return _take_from_groups(x, rows.sort(x), sizes, places)
        assert isinstance(x, FixedColumn)
        return _interpolate(rows, x, self.bind(x.type), self.share, self.interpolation)


def _interpolate(
    rows: GroupedRows, column: FixedColumn, kind: DataType, quantile: float, interpolation: str
) -> Column:
    values = column.values.numpy()
    if column.values.dtype.is_small_float:
        values = values.astype(np.float32)
    starts, ordinals = rows.arrange(values)
    sizes = np.diff(starts)
    exact = np.maximum(sizes - 1, 0) * quantile
    rounded = {"nearest": np.floor(exact + 0.5), "higher": np.ceil(exact)}.get(
        interpolation, np.floor(exact)
    )
    lower, higher = (empty(len(sizes), values.dtype) for _ in range(2))
    cost = 4 + 4 * len(ordinals) // max(len(sizes), 1)
    CPU.launch(
        _select, len(sizes), ordinals, starts, rounded.astype(np.int64), lower, higher, cost=cost
    )
    share = exact - rounded if interpolation in ("linear", "midpoint") else np.zeros_like(exact)
    if interpolation == "midpoint":
        share = np.where(share > 0, 0.5, 0)
    if isinstance(kind, DType):
        result = _between(lower.astype(np.float64), higher.astype(np.float64), share)
    else:
        scale = _MICROSECONDS_A_DAY if column.type is types.date else 1
        lower, higher = lower.astype(np.int64) * scale, higher.astype(np.int64) * scale
        result = lower + np.rint((higher - lower).view(np.uint64) * share).astype(np.uint64).view(
            np.int64
        )
    return FixedColumn(kind, result, None if sizes.all() else sizes > 0)


def _between(lower: Array, higher: Array, share: Array) -> Array:
    with np.errstate(all="ignore"):
        gap = higher - lower
        mixed = np.where(
            np.isfinite(gap), lower + gap * share, lower * (1 - share) + higher * share
        )
    return np.where((share == 0) | (lower == higher), lower, mixed)


@kernel
def _select(
    start: int,
    stop: int,
    ordinals: Array,
    starts: Array,
    places: Array,
    lower: Array,
    higher: Array,
) -> None:
    """The value at each group's place in order, and the one after it, by quickselect."""
    for group in grid(start, stop):
        here = after = u64(0)
        if starts[group] < starts[group + 1]:
            here, after = _nth_and_next(ordinals[starts[group] : starts[group + 1]], places[group])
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
