"""Less common aggregates, `stats.*`: bitwise folds, compensated sums, histograms, entropy, MAD."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.from_python import from_python
from tabular.column.take import gather, take
from tabular.column.to_python import to_python
from tabular.dtypes import DataType, DType
from tabular.functions.aggregate.definition import (
    Accumulator,
    Aggregate,
    GroupedRows,
    Statistic,
    aggregate,
    has_ordinal,
    is_ordered,
    is_real,
)
from tabular.functions.aggregate.holistic_aggregates import Quantile
from tabular.functions.scalar.arguments import values_of
from tabular.functions.scalar.spans import offsets_of, parent_rows
from tabular.jit import Array, Scalar, f64, kernel, u64
from tabular.jit.language import load, select, store, type_of


@aggregate("stats.bit_or", order_sensitive=False)
class BitOr(Aggregate):
    """The bits that some integer has."""

    duplicate_sensitive = False

    def result_type(self, x: DataType) -> DataType | None:
        return x if isinstance(x, DType) and (x.is_integer or x.is_bool) else None

    def accumulator(self, x: DataType) -> Accumulator:
        return Accumulator(1, _add_ones, _merge_or, _finish_bits)

    def combiner(self, x: DataType) -> str:
        return self.name


@aggregate("stats.bit_and", order_sensitive=False)
class BitAnd(BitOr):
    """The bits that every integer has. The state has those that some integer lacks."""

    def accumulator(self, x: DataType) -> Accumulator:
        return Accumulator(1, _add_zeros, _merge_or, _finish_bits, 1)


@aggregate("stats.bit_xor", order_sensitive=False)
class BitXor(BitOr):
    """The bits that an odd number of the integers have."""

    duplicate_sensitive = True

    def accumulator(self, x: DataType) -> Accumulator:
        return Accumulator(1, _flip, _merge_xor, _finish_bits)


@aggregate("stats.fsum", order_sensitive=False)
class CompensatedSum(Statistic):
    """The sum as float64, with the rounding errors added up beside it (Kahan and Neumaier)."""

    def accumulator(self, x: DataType) -> Accumulator:
        return Accumulator(2, _add_exactly, _merge_exactly, _finish_exactly)


@aggregate("stats.entropy", order_sensitive=False)
class Entropy(Aggregate):
    """Shannon's entropy of the values' frequencies, in bits."""

    of_no_rows = 0

    def result_type(self, x: DataType) -> DataType:
        return dtypes.float64

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        values, _, by_value = rows.distinct(x)
        starts, order = values.arrange()
        groups = parent_rows(starts)
        shares = gather(by_value.sizes(), order) / gather(rows.sizes(), groups)
        bits = np.bincount(groups, -shares * np.log2(shares), rows.group_count)
        return FixedColumn(dtypes.float64, bits.astype(np.float64))


@aggregate("stats.histogram", order_sensitive=False)
class Histogram(Aggregate):
    """A map from each value, in order, to its count; null for no values."""

    def result_type(self, x: DataType) -> DataType | None:
        return types.Map(x, dtypes.int64) if is_ordered(x) else None

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        values, first_rows, by_value = rows.distinct(x)
        order = values.sort(keys := take(x, first_rows))
        counts = gather(by_value.sizes(), order)
        return _as_maps(rows, values.sizes(), take(keys, order), counts)


@aggregate("stats.binned_histogram", order_sensitive=False)
class BinnedHistogram(Histogram):
    """A map from each of the rising `bounds` to the count of values up to it, or `exact`ly at it.

    Any other values are counted under the key `rest`.
    """

    def __init__(self, bounds: tuple[Any, ...] = (), rest: Any = None, exact: bool = False) -> None:
        self.bounds, self.rest, self.exact = bounds, rest, exact

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        starts, order = rows.arrange()
        keys, width = from_python([*self.bounds, self.rest], x.type), len(self.bounds) + 1
        edges, values = (
            values_of(each) if has_ordinal(x.type) else np.array(to_python(each), object)
            for each in (keys, take(x, order))
        )
        bins = np.searchsorted(edges[:-1], values)
        bins = np.where(edges[bins] == values, bins, width - 1) if self.exact else bins
        counts = np.bincount(
            parent_rows(starts) * np.int64(width) + bins, None, rows.group_count * width
        )
        shown = (counts.reshape(-1, width) > 0) | (np.arange(width) < width - 1)
        kept = np.flatnonzero(shown)
        return _as_maps(rows, shown.sum(axis=1), take(keys, kept % width), counts[kept])


def _as_maps(rows: GroupedRows, sizes: Array, keys: Column, counts: Array) -> Column:
    values = FixedColumn(dtypes.int64, counts.astype(np.int64))
    entries = StructColumn({"key": keys, "value": values}, len(keys))
    kind = types.Map(keys.type, dtypes.int64)
    return ListColumn(kind, offsets_of(sizes), entries, rows.sizes() > 0)


@aggregate("stats.mad", order_sensitive=False)
class MedianAbsoluteDeviation(Statistic):
    """The median distance from the median: a float64, or for times a duration."""

    def argument_type(self, kind: DataType) -> DataType:
        kind = super().argument_type(kind)
        return (
            types.Timestamp() if kind is types.date else dtypes.float64 if is_real(kind) else kind
        )

    def result_type(self, x: DataType) -> DataType | None:
        if types.is_temporal(x):
            return types.Duration(getattr(x, "unit", "ns"))
        return super().result_type(x)

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        median, values = Quantile(0.5, "linear"), values_of(x)
        centres = values_of(median.reduce_rows(rows, x))
        if len(centres) != 1:
            (starts, order), own = rows.arrange(), np.zeros_like(values)
            own[order] = np.repeat(centres, np.diff(starts))
            centres = own
        with np.errstate(all="ignore"):
            distances = values - centres
        return median.reduce_rows(rows, FixedColumn(self.bind(x.type), np.abs(distances)))


@kernel
def _add_ones(rows: Array, at: int, position: int, x: Scalar) -> None:
    rows[at] |= u64(x)


@kernel
def _add_zeros(rows: Array, at: int, position: int, x: Scalar) -> None:
    rows[at] |= ~u64(x)


@kernel
def _flip(rows: Array, at: int, position: int, x: Scalar) -> None:
    rows[at] ^= u64(x)


@kernel
def _merge_or(rows: Array, at: int, other: Array, start: int) -> None:
    rows[at] |= other[start]


@kernel
def _merge_xor(rows: Array, at: int, other: Array, start: int) -> None:
    rows[at] ^= other[start]


@kernel
def _finish_bits(rows: Array, at: int, count: int, out: Array, i: int, inverts: int) -> bool:
    out[i] = type_of(out)(select(inverts != 0, ~rows[at], rows[at]))
    return count > 0


@kernel
def _add_exactly(rows: Array, at: int, position: int, x: Scalar) -> None:
    before = load(rows, at, f64)
    total = before + f64(x)
    added = total - before
    store(rows, at, total)
    store(rows, at + 1, load(rows, at + 1, f64) + (before - (total - added) + (f64(x) - added)))


@kernel
def _merge_exactly(rows: Array, at: int, other: Array, start: int) -> None:
    _add_exactly(rows, at, 0, load(other, start, f64))
    store(rows, at + 1, load(rows, at + 1, f64) + load(other, start + 1, f64))


@kernel
def _finish_exactly(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
    total, lost = load(rows, at, f64), load(rows, at + 1, f64)
    out[i] = select(lost == lost, total + lost, total)  # an infinity leaves NaN as its error
    return count > 0
