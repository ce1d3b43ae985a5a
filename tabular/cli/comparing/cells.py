"""Cell comparison with a tolerance. Null equals null, and NaN equals NaN."""

from __future__ import annotations

from decimal import Decimal

import numpy as np

from tabular.column import Batch, Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.take import take, true_rows
from tabular.column.to_python import to_python
from tabular.dtypes import DType
from tabular.engine.keys.normalisation import cells_as_lists
from tabular.errors import SchemaError
from tabular.frame.eager import Frame
from tabular.functions.scalar.arguments import is_number
from tabular.jit import Array
from tabular.plan.expr.constructors import col
from tabular.text.formatting import to_text


def differing(left: Column, right: Column, tolerance: float) -> Array:
    """A mask of the rows that differ: by more than `tolerance`, for numbers at any depth."""
    here, there = (np.ones(len(x), np.bool_) if x.valid is None else x.valid for x in (left, right))
    mask: Array = here != there
    if len(rows := true_rows(here & there)):
        if len(rows) < len(mask):
            left, right = take(left, rows), take(right, rows)
        mask[rows] = _values_differ(left.with_validity(None), right.with_validity(None), tolerance)
    return mask


def first_difference(left: Column, right: Column, tolerance: float) -> tuple[str, Column, Column]:
    """The path into two differing columns of one row, and the innermost values that differ."""
    if left.null_count or right.null_count:
        return "", left, right
    match left, right:
        case StructColumn(), StructColumn() if left.fields.keys() == right.fields.keys():
            pairs = ((f".{k}", field, right.fields[k]) for k, field in left.fields.items())
            step, a, b = next(pair for pair in pairs if differing(*pair[1:], tolerance)[0])
        case ListColumn(), ListColumn():
            if len(a := _items(left)) != len(b := _items(right)):
                return "", left, right
            k = int(differing(a, b, tolerance).argmax())
            step, a, b = f"[{k}]", a.slice(k, k + 1), b.slice(k, k + 1)
        case FixedColumn(type=types.TensorType() as x), FixedColumn(type=types.TensorType() as y):
            if x.shape != y.shape:
                return "", left, right
            path, a, b = first_difference(cells_as_lists(left), cells_as_lists(right), tolerance)
            return str([int(k) for k in np.unravel_index(int(path[1:-1]), x.shape)]), a, b
        case _:
            return "", left, right
    path, a, b = first_difference(a, b, tolerance)
    return step + path, a, b


def _values_differ(left: Column, right: Column, tolerance: float) -> Array:
    match left, right:
        case StructColumn(), StructColumn() if left.fields.keys() == right.fields.keys():
            mask = np.zeros(len(left), np.bool_)
            for name, field in left.fields.items():
                mask |= differing(field, right.fields[name], tolerance)
            return mask
        case ListColumn(), ListColumn():
            return _lists_differ(left, right, tolerance)
        case FixedColumn(type=types.TensorType() as a), FixedColumn(type=types.TensorType() as b):
            if a.shape != b.shape:
                return np.ones(len(left), np.bool_)
            return _lists_differ(cells_as_lists(left), cells_as_lists(right), tolerance)
        case FixedColumn(type=types.TensorType(shape=(_,))), ListColumn():
            return _lists_differ(cells_as_lists(left), right, tolerance)
        case ListColumn(), FixedColumn(type=types.TensorType(shape=(_,))):
            return _lists_differ(left, cells_as_lists(right), tolerance)
    mask = _unequal(left, right)
    if tolerance and is_number(left.type) and is_number(right.type):
        rows = true_rows(mask)
        mask[rows] = ~_within(take(left, rows), take(right, rows), tolerance)
    return mask


def _lists_differ(left: ListColumn, right: ListColumn, tolerance: float) -> Array:
    lengths = np.diff(left.offsets.numpy())
    mask: Array = lengths != np.diff(right.offsets.numpy())
    rows = true_rows(~mask)
    here, there = (_items(take(x, rows) if mask.any() else x) for x in (left, right))
    changed_items = true_rows(differing(here, there, tolerance))
    mask[rows[np.searchsorted(np.cumsum(lengths[rows]), changed_items, side="right")]] = True
    return mask


def _items(lists: Column) -> Column:
    assert isinstance(lists, ListColumn)
    return lists.items.slice(*lists.span)


def _unequal(left: Column, right: Column) -> Array:
    """Types that cannot be compared, such as numbers and text, are compared as text."""
    if types.is_text(left.type) != types.is_text(right.type):
        left, right = to_text(left), to_text(right)
    pair = Batch({"left": left, "right": right})
    try:
        result = Frame._of(pair, pair.schema).select(unequal=col("left") != col("right"))
    except SchemaError:
        return _unequal(to_text(left), to_text(right))
    mask = result["unequal"].to_numpy().copy()
    if left.type != right.type and is_number(left.type) and is_number(right.type):
        # They were compared as floats, which rounds large integers. Python does not.
        for column in (left, right):
            if isinstance(column, FixedColumn) and getattr(column.type, "is_integer", False):
                rows = true_rows(~mask & (np.abs(widened(column.values.numpy())) >= 2.0**53))
                pairs = zip(to_python(take(left, rows)), to_python(take(right, rows)), strict=True)
                mask[rows] = [a != b for a, b in pairs]
    return mask


def _within(left: Column, right: Column, tolerance: float) -> Array:
    if isinstance(left.type, DType) and isinstance(right.type, DType):
        assert isinstance(left, FixedColumn) and isinstance(right, FixedColumn)
        within: Array = gaps(left.values.numpy(), right.values.numpy()) <= tolerance
        return within
    # As floats, 1.01 - 1.00 would be more than 0.01.
    if any(getattr(x.type, "is_complex", False) for x in (left, right)):
        return np.zeros(len(left), np.bool_)
    pairs = zip(to_python(left), to_python(right), strict=True)
    distances = (abs(Decimal(str(a)) - Decimal(str(b))) for a, b in pairs)
    most = Decimal(str(tolerance))
    return np.array([not x.is_nan() and x <= most for x in distances], np.bool_)


def gaps(left: Array, right: Array) -> Array:
    """`abs(left - right)` as float64. From NaN it is zero to NaN, and infinite to a number."""
    with np.errstate(invalid="ignore", over="ignore"):
        if left.dtype.kind in "iu" and right.dtype.kind in "iu":
            # Floats would round the integers before subtracting them, but not their halves.
            (a_high, a_low), (b_high, b_low) = _halves(left), _halves(right)
            exact: Array = np.abs((a_high - b_high) * 2.0**32 + (a_low - b_low))
            return exact
        a, b = widened(left), widened(right)
        distances: Array = np.abs(a - b)
        if (odd := np.isnan(distances)).any():
            a, b = a[odd], b[odd]
            distances[odd] = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.inf)
        return distances


def widened(values: Array) -> Array:
    return values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)


def _halves(integers: Array) -> tuple[Array, Array]:
    wide = integers.astype(np.int64 if integers.dtype.kind == "i" else np.uint64, copy=False)
    return (wide >> 32).astype(np.float64), (wide & 0xFFFF_FFFF).astype(np.float64)
