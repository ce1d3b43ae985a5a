"""Hash aggregation on a device, by atomic updates. Each group has its own totals."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, FixedColumn, types
from tabular.dtypes import DataType, DType
from tabular.engine.device.device_arrays import Arrays, both, values_of
from tabular.engine.device.device_expressions import DeviceEvaluator, can_evaluate
from tabular.engine.device.device_keys import (
    equality_words,
    number_groups,
    ordered_words,
    value_words,
)
from tabular.errors import ComputeError, LimitError
from tabular.functions.aggregate.definition import is_simple_key
from tabular.jit import Array, Kernel, Scalar, f64, i64, kernel, u64
from tabular.jit.language import atomic_add, atomic_max, atomic_min, grid, type_of
from tabular.plan import nodes
from tabular.plan.explain import show
from tabular.plan.terms import Reduce

# Threads that add to one address take turns, so few groups get this many sets of totals.
_MOST_STRIPES = 4096
# An integer is summed as two halves of 32 bits, each of which this many rows cannot overflow.
_MOST_ROWS = (1 << 31) - 1
_SCALE = 2.0**-600


def can_aggregate(node: nodes.Aggregate) -> bool:
    keys_fit = all(is_simple_key(key.type) and can_evaluate(key) for key in node.keys.values())
    return keys_fit and all(map(_has_form, node.aggregates.values()))


def _has_form(reduce: Reduce) -> bool:
    form = reduce.declaration.device_form(*reduce.argument_types)
    return form is not None and all(map(can_evaluate, reduce.children))


def aggregate(arrays: Arrays, batch: Batch, node: nodes.Aggregate) -> Batch:
    terms = DeviceEvaluator(arrays, batch)
    if keys := [terms.column(key) for key in node.keys.values()]:
        ids, first_rows = number_groups(arrays, equality_words(arrays, keys))
        keys, size = [arrays.take(key, first_rows) for key in keys], first_rows.size
    else:
        ids, size = arrays.xp.zeros(len(batch), np.int64), 1

    def reduce_groups(reduce: Reduce) -> Column:
        declared, columns = reduce.declaration, [terms.column(x) for x in reduce.arguments]
        wanted = None if reduce.where is None else arrays.true_flags(terms.column(reduce.where))
        for column in columns[declared.takes_nulls :]:
            wanted = both(wanted, arrays.valid(column))
        form = declared.device_form(*reduce.argument_types)
        assert form is not None
        try:
            return form(DeviceRows(arrays, ids, size, wanted), *columns)
        except OverflowError as error:
            raise ComputeError(f"in {show(reduce)}: {error}") from None

    columns = [*keys, *map(reduce_groups, node.aggregates.values())]
    return Batch(dict(zip(node.schema, columns, strict=True)), size)


class DeviceRows:
    """What a `device_form` is given. Each method gives a row for each group, of `wanted` rows."""

    def __init__(self, arrays: Arrays, ids: Any, size: int, wanted: Any) -> None:
        self._arrays, self._ids, self._size, self._wanted = arrays, ids, size, wanted

    def count(self) -> Column:
        return FixedColumn(dtypes.int64, self._arrays.adopt_array(self._counts(), dtypes.int64))

    def count_distinct(self, column: Column) -> Column:
        arrays, wanted = self._arrays, self._wanted
        words = [self._ids, value_words(arrays, column), *([] if wanted is None else [wanted])]
        is_first = arrays.xp.zeros(len(column), np.bool_)
        is_first[number_groups(arrays, words).first_rows] = True
        return DeviceRows(arrays, self._ids, self._size, both(is_first, wanted)).count()

    def pick(self, column: Column, by: Column | None = None, greatest: bool = False) -> Column:
        """The value in the first row where `by`, or else the position, is least or greatest."""
        if by is not None:
            ranks = ordered_words(self._arrays, by, descending=not greatest)
        else:
            ranks = self._arrays.rows(self._ids.size).astype(np.uint64) if greatest else None
        return self._arrays.take(column, self._best_rows(ranks), nullable=True)

    def _totals(self, part: Kernel[..., Any], values: Any, width: int = 1) -> Any:
        """For each group and each of `width` elements, the sum of `part(value)`."""
        xp, length = self._arrays.xp, self._ids.size
        stripes = min(max(length // (8 * self._size + 1), 1), _MOST_STRIPES)
        dtype = np.float64 if part is _as_float else np.int64
        totals = xp.zeros((stripes, self._size * width), dtype)
        layout = width, self._size, stripes
        self._arrays.device.launch(
            _add_up, length * width, part, values, self._ids, self._wanted, layout, totals
        )
        return totals.sum(axis=0)

    def _counts(self) -> Any:
        return self._totals(_one, self._ids)

    def sum(self, column: Column, kind: DataType, mean: bool = False) -> Column:
        arrays, values, counts = self._arrays, values_of(column), self._counts()
        dtype, cell = types.fixed_layout(kind) or (dtypes.float64, ())
        if values.dtype.is_small_float:
            values = values.astype(dtypes.float32)
        numbers, width = arrays.elements(values), prod(cell) * (1 + dtype.is_complex)
        if dtype.is_integer:
            totals = self._exact_totals(numbers, width, dtype)
        else:
            totals = self._totals(_as_float, numbers, width)
        if mean:
            by_group = totals.reshape(self._size, width)
            totals = (by_group / arrays.xp.maximum(counts, 1)[:, None]).ravel()
        result = FixedColumn(kind, arrays.adopt_array(totals, dtype, (self._size, *cell)))
        return arrays.with_valid(result, counts > 0)

    def _exact_totals(self, numbers: Any, width: int, dtype: DType) -> Any:
        if self._ids.size > _MOST_ROWS:
            raise LimitError(f"a device sums at most {_MOST_ROWS:,} integers; use device='cpu'")
        lower = self._totals(_lower_half, numbers, width)
        upper = self._totals(_upper_half, numbers, width) + (lower >> 32)
        if (((upper + (1 << 31) * dtype.is_signed) >> 32) != 0).any():
            raise OverflowError("the sum does not fit in 64 bits; cast to decimal or float64 first")
        return upper << 32 | lower & 0xFFFF_FFFF

    def variance(self, column: Column, ddof: int) -> Column:
        arrays, xp, counts = self._arrays, self._arrays.xp, self._counts()
        values, divisors = arrays.elements(values_of(column).astype(dtypes.float64)), counts - ddof
        found = self._squared_deviations(values, counts) / xp.maximum(divisors, 1)
        if not (is_finite := xp.isfinite(found)).all():  # the squares may have overflowed
            scaled = self._squared_deviations(values * _SCALE, counts)
            found = xp.where(is_finite, found, scaled / xp.maximum(divisors, 1) / _SCALE / _SCALE)
        variances = arrays.adopt_array(found, dtypes.float64)
        return arrays.with_valid(FixedColumn(dtypes.float64, variances), counts > ddof)

    def _squared_deviations(self, values: Any, counts: Any) -> Any:
        """Measuring from a group's first value keeps a large mean from cancelling the spread."""
        if values.size:
            values = values - values[self._best_rows(None)][self._ids]
        means = self._totals(_as_float, values) / self._arrays.xp.maximum(counts, 1)
        values = values - means[self._ids]
        return self._totals(_as_float, values * values)

    def _best_rows(self, ranks: Any) -> Any:
        """Each group's first row of the highest rank, or -1."""
        xp, launch, length = self._arrays.xp, self._arrays.device.launch, self._ids.size
        highest, rows = xp.zeros(self._size, np.uint64), xp.full(self._size, length, np.int64)
        if ranks is not None:
            launch(_find_highest, length, ranks, self._ids, self._wanted, highest)
        launch(_find_first, length, ranks, self._ids, self._wanted, highest, rows)
        return xp.where(rows < length, rows, -1)


@kernel
def _one(x: Scalar) -> Scalar:
    return i64(1)


@kernel
def _as_float(x: Scalar) -> Scalar:
    return f64(x)


@kernel
def _lower_half(x: Scalar) -> Scalar:
    return i64(x) & 0xFFFF_FFFF


@kernel
def _upper_half(x: Scalar) -> Scalar:
    return i64(x) >> 32 if type_of(x).is_signed else i64(u64(x) >> 32)


@kernel
def _add_up(
    start: int,
    stop: int,
    part: Kernel[..., Any],
    values: Array,
    ids: Array,
    wanted: Array | None,
    layout: tuple[int, int, int],
    totals: Array,
) -> None:
    width, groups, stripes = layout
    for i in grid(start, stop):
        row = i if width == 1 else i // width
        if wanted is None or wanted[row]:
            owner = row % stripes * groups + ids[row]
            atomic_add(totals, (owner - row) * width + i, part(values[i]))


@kernel
def _find_highest(
    start: int, stop: int, ranks: Array, ids: Array, wanted: Array | None, highest: Array
) -> None:
    for i in grid(start, stop):
        if (wanted is None or wanted[i]) and ranks[i] > highest[ids[i]]:
            atomic_max(highest, ids[i], ranks[i])


@kernel
def _find_first(
    start: int,
    stop: int,
    ranks: Array | None,
    ids: Array,
    wanted: Array | None,
    highest: Array,
    rows: Array,
) -> None:
    for i in grid(start, stop):
        is_best = True if ranks is None else ranks[i] == highest[ids[i]]
        if (wanted is None or wanted[i]) and is_best and i < rows[ids[i]]:
            atomic_min(rows, ids[i], i)
