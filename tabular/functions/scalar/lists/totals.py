"""Sums and means of the items of a list, which skip nulls, and distances between two lists."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.column.broadcast import first_failure
from tabular.devices.cpu import empty
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import (
    item_type,
    null_if_any,
    require,
    values_of,
)
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.int128 import has_digits, load_decimal, store_decimal
from tabular.functions.scalar.lists.layout import (
    align_lists,
    is_real,
    unpack_lists,
)
from tabular.jit import Array, f64, i128, kernel
from tabular.jit.language import (
    select,
    type_of,
)

_DIGITS = types.DECIMAL_DIGITS


def _sum_type(kind: DataType, strict: bool = True) -> DataType:
    item = item_type(kind)
    require(item, is_real(item) or isinstance(item, types.Duration), "a list of numbers")
    if isinstance(item, types.Decimal):
        return types.Decimal(_DIGITS, item.scale)
    if isinstance(item, DType):
        return dtypes.float64 if item.is_float else item if item is dtypes.uint64 else dtypes.int64
    return dtypes.int64 if item is types.null else item


@null_if_any("list.sum", _sum_type, sql=alias("list_sum", strict=True))
def total(lists: Column, strict: bool = True) -> Column:
    """Null for a list with nothing to add."""
    kind = _sum_type(lists.type)
    sums, counts, fits = _add_up(lists, kind)
    if strict and first_failure(fits, lists.valid) is not None:
        raise ComputeError(f"the sum of a list is out of the range of {kind}")
    return FixedColumn(kind, sums, fits & (counts > 0))


def _add_up(lists: Column, kind: DataType) -> tuple[Array, Array, Array]:
    """Each list's sum in a type, its number of values, and whether the sum is in range."""
    offsets, items = unpack_lists(lists)
    values, rows = values_of(cast(items, kind)), len(lists)
    sums = empty((rows, *values.shape[1:]), values.dtype)
    counts, fits = empty(rows, np.int64), np.ones(rows, bool)
    add = _add_decimals if isinstance(kind, types.Decimal) else _add_numbers
    add(offsets, values.reshape(-1), items.valid, sums.reshape(-1), counts, fits)
    return sums, counts, fits


def _mean_type(kind: DataType) -> DataType:
    require(item_type(kind), is_real(item_type(kind)), "a list of numbers")
    return dtypes.float64


@null_if_any("list.mean", _mean_type, sql=["list_avg"])
def mean(lists: Column) -> Column:
    sums, counts, _ = _add_up(lists, dtypes.float64)
    return FixedColumn(dtypes.float64, np.divide(sums, np.maximum(counts, 1), out=sums), counts > 0)


def _distance_type(*kinds: DataType, measure: str) -> DataType:
    for kind in kinds:
        _mean_type(kind)
    is_narrow = {item_type(kind) for kind in kinds} <= {dtypes.float32, types.null}
    return dtypes.float32 if is_narrow else dtypes.float64


def _in_both_families(suffixes: str, measure: str) -> dict[str, Any]:
    names = (f"{family}_{x}" for family in ("list", "array") for x in suffixes.split())
    return alias(*names, measure=measure)


@null_if_any(
    "list.distance",
    _distance_type,
    can_fail=True,
    sql=_in_both_families("distance", "euclidean")
    | _in_both_families("cosine_distance", "cosine distance")
    | _in_both_families("negative_inner_product negative_dot_product", "negative dot")
    | alias("list_cosine_similarity", measure="cosine")
    | alias("list_inner_product", "list_dot_product", measure="dot"),
)
def distance(left: Column, right: Column, measure: str) -> Column:
    """A measure of two vectors of one length. The cosine of empty ones is null."""
    offsets, sides = align_lists([left, right], len(left), left.valid)
    if any(side.null_count for side in sides):
        raise ComputeError("a vector cannot have a null item")
    kind = _distance_type(left.type, right.type, measure=measure)
    dots, lefts, rights, gaps = sums = tuple(empty((4, len(left)), np.float64))
    a, b = (values_of(cast(side, kind)) for side in sides)
    _add_products(offsets, a, b, sums)
    if "cosine" not in measure:
        values = np.sqrt(gaps) if measure == "euclidean" else dots if measure == "dot" else -dots
        return cast(FixedColumn(dtypes.float64, values), kind)
    with np.errstate(all="ignore"):
        cosines = np.clip(dots / np.sqrt(lefts * rights), -1, 1)
    values = cosines if measure == "cosine" else 1 - cosines
    return cast(FixedColumn(dtypes.float64, values, np.diff(offsets) > 0), kind)


@kernel
def _add_numbers(
    offsets: Array, values: Array, valid: Array | None, out: Array, counts: Array, fits: Array
) -> None:
    kind = type_of(values)
    for i in range(len(fits)):
        total, count = kind(0) if kind.is_float else i128(0), 0
        for k in range(offsets[i], offsets[i + 1]):
            value = values[k] if valid is None else select(valid[k], values[k], kind(0))
            total += value if kind.is_float else i128(value)
            count += valid is None or valid[k]
        out[i], counts[i] = kind(total), count
        if not kind.is_float:
            fits[i] = i128(out[i]) == total


@kernel
def _add_decimals(
    offsets: Array, words: Array, valid: Array | None, out: Array, counts: Array, fits: Array
) -> None:
    for i in range(len(fits)):
        total, counts[i] = i128(0), 0
        for k in range(offsets[i], offsets[i + 1]):
            if valid is None or valid[k]:
                total += load_decimal(words, k)
                fits[i] &= has_digits(total, _DIGITS)
                counts[i] += 1
        store_decimal(out, i, total)


@kernel
def _add_products(offsets: Array, left: Array, right: Array, sums: tuple[Array, ...]) -> None:
    dots, lefts, rights, gaps = sums
    for i in range(len(dots)):
        dot, aa, bb, gap = 0.0, 0.0, 0.0, 0.0
        for k in range(offsets[i], offsets[i + 1]):
            a, b = f64(left[k]), f64(right[k])
            dot, aa, bb, gap = dot + a * b, aa + a * a, bb + b * b, gap + (a - b) * (a - b)
        dots[i], lefts[i], rights[i], gaps[i] = dot, aa, bb, gap
