"""Schema merging (union by name): types widen only where no value changes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, Schema, StructColumn, types
from tabular.column.attrs_merge import stack_attrs
from tabular.column.layouts import nulls, valid_in_all
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, FormatError, SchemaError


class ShardConflictError(FormatError, SchemaError):
    """Two files hold one column in types that have no common form."""


def merge_schemas(named: Sequence[tuple[str, Schema]], settled: dict[str, DataType]) -> Schema:
    """The columns of these files in first-seen order. `settled` fixes the types of some."""
    kinds: dict[str, DataType] = {}
    for file, schema in named:
        for name, kind in schema.items():
            wider = settled.get(name) or widen(kinds.get(name, kind), kind)
            if wider is None:
                earlier = [(other, found[name]) for other, found in named if name in found]
                clashing = (pair for pair in earlier if widen(pair[1], kind) is None)
                raise conflict(name, (file, kind), next(clashing, earlier[0]))
            kinds[name] = wider
    return stack_attrs(kinds, (schema for _, schema in named), "these files")


def conflict(
    column: str, here: tuple[str, DataType], there: tuple[str, DataType], why: str = ""
) -> ShardConflictError:
    return ShardConflictError(
        here[0],
        f"column {column!r} is {here[1]} here, but {there[1]} in {there[0]}{why}",
        detail=f"Choose its type with schema={{{column!r}: ...}}.",
    )


def widen(left: DataType, right: DataType) -> DataType | None:
    """The type that holds the values of both, or None.

    Large integers may not fit float64, nor far timestamps a finer unit; `widened` checks those.

    >>> widen(dtypes.int32, dtypes.float32), widen(dtypes.uint64, dtypes.int8)
    (float64, decimal(20, 0))
    """
    if left == right or right is types.null:
        return left
    if left is types.null:
        return right
    return _widen_ordered(left, right) or _widen_ordered(right, left)


def _widen_ordered(left: DataType, right: DataType) -> DataType | None:
    match left, right:
        case DType(), DType() if not (left.is_bool or right.is_bool):
            wider = dtypes.promote(left, right)
            mixed_signs = left.is_integer and right.is_integer and not wider.is_integer
            return types.Decimal(20, 0) if mixed_signs else wider
        case types.Decimal(), DType() if right.is_integer:
            return widen(left, types.Decimal(len(str(np.iinfo(right.numpy).max)), 0))
        case types.Decimal(), types.Decimal():
            scale = max(left.scale, right.scale)
            digits = max(left.precision - left.scale, right.precision - right.scale) + scale
            return types.Decimal(digits, scale) if digits <= 76 else None
        case types.Timestamp(), types.Timestamp() if bool(left.tz) == bool(right.tz):
            return types.Timestamp(_finer(left, right), left.tz if left.tz == right.tz else "UTC")
        case types.Timestamp(tz=None), types.date:
            return left
        case types.Duration(), types.Duration():
            return types.Duration(_finer(left, right))
        case types.binary, types.string:
            return left
    return _widen_nested(left, right)


def _widen_nested(left: DataType, right: DataType) -> DataType | None:
    match left, right:
        case types.TensorType(), types.TensorType() if left.shape == right.shape:
            dtype = widen(left.dtype, right.dtype)
            return types.TensorType(dtype, left.shape) if isinstance(dtype, DType) else None
        case types.TensorType(shape=(_,)), types.TensorType() | types.List():
            return widen(types.List(left.dtype), right)
        case types.List(), types.List():
            return (item := widen(left.item, right.item)) and types.List(item)
        case types.Map(), types.Map():
            key, value = widen(left.key, right.key), widen(left.value, right.value)
            return key and value and types.Map(key, value)
        case types.Struct(), types.Struct():
            fields = dict(left.fields)
            for name, kind in right.fields:
                if (wider := widen(fields.get(name, kind), kind)) is None:
                    return None
                fields[name] = wider
            return types.Struct(fields)
    return None


def _finer(left: types.Timestamp | types.Duration, right: types.Timestamp | types.Duration) -> str:
    return max(left.unit, right.unit, key=types.TICKS_PER_SECOND.__getitem__)


def widened(column: Column, kind: DataType) -> Column:
    """The column in a type that `widen` gave. It raises `ComputeError` if a value would change."""
    if column.type == kind:
        return column
    if column.type is types.null:
        return nulls(kind, len(column))
    match column, kind:
        case StructColumn(), types.Struct():
            fields = {name: _widened_field(column, name, field) for name, field in kind.fields}
            return StructColumn(fields, len(column), column.validity)
        case ListColumn(), types.List() | types.Map():
            items = widened(column.items.slice(*column.span), kind.item)
            return ListColumn(kind, column.offsets.numpy() - column.span[0], items, column.validity)
        case FixedColumn(type=types.TensorType() as cell), types.List():
            width = cell.shape[0]
            valid = None if column.valid is None else np.repeat(column.valid, width)
            items = FixedColumn(cell.dtype, column.values.numpy().reshape(-1), valid)
            offsets = np.arange(len(column) + 1, dtype=np.int64) * width
            return ListColumn(kind, offsets, widened(items, kind.item), column.validity)
        case FixedColumn(), DType() | types.TensorType():
            return _widened_numbers(column, kind)
    from tabular.functions.scalar.cast import cast

    return cast(column, kind)


def _widened_field(column: StructColumn, name: str, kind: DataType) -> Column:
    if (field := column.fields.get(name)) is None:
        return nulls(kind, len(column))
    return widened(field.with_validity(valid_in_all(field.valid, column.valid)), kind)


def _widened_numbers(column: FixedColumn, kind: DType | types.TensorType) -> Column:
    values = column.values.numpy()
    with np.errstate(invalid="ignore"):
        wide = values.astype((kind if isinstance(kind, DType) else kind.dtype).numpy)
        if column.values.dtype.is_integer and wide.dtype.kind in "fc" and values.itemsize == 8:
            # The largest integers round up to a float that is out of their range.
            beyond = wide.real >= float(np.iinfo(values.dtype).max)
            rounded = (wide.real.astype(values.dtype) != values) | beyond
            rows = slice(None) if column.valid is None else column.valid
            if rounded[rows].any():
                raise ComputeError(f"{values[rows][rounded[rows]][0]} would be rounded")
    return FixedColumn(kind, wide, column.validity)
