"""A column from Python values or a NumPy array. No value is changed on the way."""

from __future__ import annotations

import datetime as dt
import decimal
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import chain
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import types
from tabular.column.layouts import (
    BytesColumn,
    Column,
    FixedColumn,
    ListColumn,
    StructColumn,
    nulls,
    valid_in_all,
)
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.jit import Array
from tabular.tensors.masks import fill_masks, fill_with_nan, is_masked_array
from tabular.tensors.tensor import Tensor

_EPOCH = dt.datetime(1970, 1, 1)
_MICROSECOND = dt.timedelta(microseconds=1)
_SHALLOW = 2
_NUMBERS = (int, float, complex, np.number, np.bool_)


@recursive
def from_python(values: Iterable[Any], kind: DataType | None = None) -> Column:
    """A column of these values, None being null. Without `kind`, it is the type that holds them.

    >>> from_python([1, None, 2.5]).type, from_python([{"tags": ["a"]}]).type
    (float64, struct<tags: list<string>>)
    """
    rows = _plain_values(values)
    present = [value for value in rows if value is not None]
    kind = infer_type(present) if kind is None else kind
    if isinstance(kind, types.TensorType) and any(map(is_masked_array, present)):
        rows = [None if _is_all_masked(value) else value for value in rows]
        present = [value for value in rows if value is not None]
    if not present:
        return nulls(kind, len(rows))
    validity = np.array([value is not None for value in rows]) if len(present) < len(rows) else None
    if layout := types.fixed_layout(kind):
        array = np.zeros((len(rows), *layout[1]), layout[0].numpy)
        array[slice(None) if validity is None else validity] = _fixed_values(present, kind)
        return FixedColumn(kind, array, validity)
    if types.is_text(kind):
        cells = [b"" if value is None else _encoded(value, kind) for value in rows]
        return BytesColumn(
            kind, _offsets(cells), np.frombuffer(b"".join(cells), np.uint8), validity
        )
    if isinstance(kind, types.Struct):
        return _struct_column(rows, kind).with_validity(validity)
    if isinstance(kind, types.List | types.Map):
        lists = [() if value is None else _items(value, kind) for value in rows]
        items = from_python([item for row in lists for item in row], kind.item)
        return ListColumn(kind, _offsets(lists), items, validity)
    raise _misfit(present[0], kind)


def from_numpy(array: Array) -> Column:
    """A column that takes over the array: one row for each index of its first axis."""
    if array.ndim == 0:
        raise SchemaError("a column needs an array with at least one axis")
    is_nested = array.dtype.names or (array.ndim > 1 and array.dtype.name not in dtypes.BY_NAME)
    if is_masked_array(array) and not is_nested:
        return _from_masked(np.asarray(array), np.ma.getmaskarray(array))
    if array.dtype.names is not None and array.ndim == 1:
        return StructColumn(
            {name: from_numpy(array[name]) for name in array.dtype.names}, len(array)
        )
    if array.dtype.name in dtypes.BY_NAME:
        dtype = dtypes.from_numpy_dtype(array.dtype)
        kind = types.TensorType(dtype, array.shape[1:]) if array.ndim > 1 else dtype
        return FixedColumn(kind, array)
    if array.ndim > 1:
        items = from_numpy(array.reshape(array.shape[0] * array.shape[1], *array.shape[2:]))
        return ListColumn(types.List(items.type), np.arange(len(array) + 1) * array.shape[1], items)
    if array.dtype.kind in "Mm":
        return _temporal_column(array)
    text = {"U": types.string, "T": types.string, "S": types.binary, "V": types.binary}
    return from_python(array.tolist(), text.get(array.dtype.kind))


def _from_masked(values: Array, mask: Array) -> Column:
    """A row that is masked whole is null. In a cell that is masked in part, the rest stays."""
    cell_axes = tuple(range(1, values.ndim))
    is_null = np.asarray(mask.all(cell_axes) & mask.any(cell_axes))
    if values.dtype == object:  # what a mask hides may be of any type
        return from_python(np.where(mask, None, values))  # type: ignore[call-overload]
    if cell_axes:
        values = fill_with_nan(values, mask & ~np.expand_dims(is_null, cell_axes))
    column = from_numpy(values)
    return column.with_validity(valid_in_all(column.valid, ~is_null))


def _is_all_masked(value: Any) -> bool:
    return is_masked_array(value) and not value.dtype.names and value.size and not value.count()


def _plain_values(values: Iterable[Any]) -> list[Any]:
    """The values with arrays for tensors, and None for NumPy's `masked`."""
    rows = list(values)
    if not any(issubclass(each, (Tensor, np.ndarray)) for each in set(map(type, rows))):
        return rows
    arrays = (value.numpy() if isinstance(value, Tensor) else value for value in rows)
    return [None if _is_all_masked(x) and not x.ndim else x for x in arrays]


@recursive
def infer_type(values: Sequence[Any], depth: int = 0) -> DataType:
    """The type that holds all of these values, none of which is None."""
    if not values:
        return types.null
    first = values[0]
    if isinstance(first, np.ndarray):
        return _array_type(values, depth)
    if isinstance(first, Mapping):
        _require(values, Mapping)
        names = dict.fromkeys(name for value in values for name in value)
        _require(list(names), str)
        return types.Struct(
            {name: _type_of([row.get(name) for row in values], depth) for name in names}
        )
    if isinstance(first, list | tuple):
        _require(values, (list, tuple, np.ndarray))
        return types.List(_type_of(chain.from_iterable(values), depth))
    if isinstance(first, dt.datetime):
        zone = first.tzinfo and (getattr(first.tzinfo, "key", None) or "UTC")
        return types.Timestamp("ns" if hasattr(first, "nanosecond") else "us", zone or None)
    if isinstance(first, np.datetime64 | np.timedelta64):
        _require(values, type(first))
        return _temporal_column(np.array(values)).type
    simple: dict[Any, DataType] = {
        str: types.string,
        (bytes, bytearray): types.binary,
        dt.date: types.date,
        dt.time: types.time,
        dt.timedelta: types.Duration("ns" if hasattr(first, "nanoseconds") else "us"),
    }
    found = next((kind for classes, kind in simple.items() if isinstance(first, classes)), None)
    return found or _number_type(values)


def _type_of(values: Iterable[Any], depth: int) -> DataType:
    if depth > _SHALLOW:  # a list that holds itself twice would double at each level
        values = {id(value): value for value in values}.values()
    present = [value for value in _plain_values(values) if value is not None]
    return infer_type(present, types.check_depth(depth + 1))


def _array_type(values: Sequence[Any], depth: int) -> DataType:
    _require(values, (list, tuple, np.ndarray))
    forms = {(getattr(value, "dtype", None), getattr(value, "shape", None)) for value in values}
    if len(forms) == 1:
        return from_numpy(np.asarray(values[0])[None]).type
    return types.List(_type_of(chain.from_iterable(values), depth))


def _number_type(values: Sequence[Any]) -> DataType:
    classes = set(map(type, values))
    if any(issubclass(each, decimal.Decimal) for each in classes):
        _require(values, (decimal.Decimal, int))
        return _decimal_type([decimal.Decimal(value) for value in values])
    if all(issubclass(each, np.generic) for each in classes):
        found = {dtypes.as_dtype(each) for each in classes}
        if len(found) == 1:
            return found.pop()
    if classes <= {bool, np.bool_}:
        return dtypes.bool_
    _require(values, (*_NUMBERS, np.generic))
    if classes & {bool, np.bool_}:
        raise SchemaError("a column cannot mix booleans and numbers; convert one to the other")
    if not all(issubclass(each, int | np.integer) for each in classes):
        is_complex = any(issubclass(each, complex | np.complexfloating) for each in classes)
        if rounded := [x for x in values if isinstance(x, int | np.integer) and _rounds(int(x))]:
            raise SchemaError(f"{rounded[0]} would be rounded among floats; give the column a type")
        return dtypes.complex128 if is_complex else dtypes.float64
    low, high = min(map(int, values)), max(map(int, values))
    if low >= -(1 << 63) and high < 1 << 63:
        return dtypes.int64
    if low >= 0 and high < 1 << 64:
        return dtypes.uint64
    return _decimal_type([decimal.Decimal(low), decimal.Decimal(high)])


def _rounds(integer: int) -> bool:
    return integer.bit_length() > 1023 or float(integer) != integer


def _decimal_type(values: Sequence[decimal.Decimal]) -> DataType:
    if special := [value for value in values if not value.is_finite()]:
        raise SchemaError(f"a decimal column cannot hold {special[0]}")
    scale = max(0, *(-int(value.as_tuple().exponent) for value in values))
    whole_digits = max(0, *(value.adjusted() + 1 for value in values))
    return types.Decimal(max(whole_digits + scale, 1), scale)


def _require(values: Sequence[Any], classes: Any) -> None:
    for value in values:
        if not isinstance(value, classes):
            beside = "" if value is values[0] else f" beside {values[0]!r:.60}"
            raise SchemaError(
                f"a column cannot hold the {type(value).__name__} {value!r:.60}{beside}"
            )


def _misfit(value: Any, kind: DataType) -> SchemaError:
    return SchemaError(f"a column of {kind} cannot hold the {type(value).__name__} {value!r:.60}")


def _offsets(cells: Sequence[Sequence[Any]]) -> Array:
    return np.array([0, *map(len, cells)], np.int64).cumsum()


def _encoded(value: Any, kind: DataType) -> bytes:
    if kind is types.binary and isinstance(value, bytes | bytearray):
        return bytes(value)
    if kind is types.string and isinstance(value, str):
        try:
            return value.encode()
        except UnicodeEncodeError:
            raise SchemaError(f"{value!r:.60} has a lone surrogate, which UTF-8 lacks") from None
    raise _misfit(value, kind)


def _items(value: Any, kind: types.List | types.Map) -> Sequence[Any]:
    if isinstance(kind, types.Map) and isinstance(value, Mapping):
        value = list(value.items())
    if not isinstance(value, list | tuple | np.ndarray):
        raise _misfit(value, kind)
    if isinstance(kind, types.List):
        return list(value)
    if not all(isinstance(p, list | tuple) and len(p) == 2 and p[0] is not None for p in value):
        raise _misfit(value, kind)
    return [{"key": key, "value": item} for key, item in value]


def _struct_column(rows: Sequence[Any], kind: types.Struct) -> Column:
    names = dict(kind.fields).keys()
    for row in rows:
        if row is not None and not (isinstance(row, Mapping) and row.keys() <= names):
            raise _misfit(row, kind)
    fields = {
        name: from_python([None if row is None else row.get(name) for row in rows], field)
        for name, field in kind.fields
    }
    return StructColumn(fields, len(rows))


def _fixed_values(values: Sequence[Any], kind: DataType) -> Array:
    if isinstance(kind, DType):
        return _numbers(values, kind)
    if isinstance(kind, types.TensorType):
        values = fill_masks(values, kind.dtype.is_float or kind.dtype.is_complex)
        cells = [x if isinstance(x, np.ndarray) else np.array(x, dtype=object) for x in values]
        if odd := [x for x, cell in zip(values, cells, strict=True) if cell.shape != kind.shape]:
            raise _misfit(odd[0], kind)
        if all(cell.dtype == kind.dtype.numpy for cell in cells):
            return np.stack(cells)
        flat = [number for cell in cells for number in cell.ravel().tolist()]
        return _numbers(flat, kind.dtype).reshape(len(cells), *kind.shape)
    if isinstance(kind, types.Decimal):
        data = b"".join(_decimal_bytes(value, kind) for value in values)
        return np.frombuffer(data, "<u8").reshape(len(values), -1)
    return np.array([_ticks(value, kind) for value in values])


def _numbers(values: Sequence[Any], dtype: DType) -> Array:
    """Floats may round to a float dtype; nothing may overflow or lose a fraction."""
    plain = [value.item() if isinstance(value, np.generic) else value for value in values]
    allowed = bool if dtype.is_bool else (int, float, complex) if dtype.is_complex else (int, float)
    if odd := [value for value in plain if not isinstance(value, allowed)]:
        raise _misfit(odd[0], dtype)
    if dtype.is_integer:
        limits = np.iinfo(dtype.numpy)
        low, high = limits.min, limits.max
        if odd := [value for value in plain if not low <= value <= high or value % 1]:
            raise _misfit(odd[0], dtype)
    if dtype.is_integer or dtype.is_bool:
        return np.array(plain, dtype.numpy)
    if odd := [value for value in plain if isinstance(value, int) and value.bit_length() > 1023]:
        raise _misfit(odd[0], dtype)
    wide = np.array(plain, complex if dtype.is_complex else float)
    with np.errstate(all="ignore"):
        narrow = wide.astype(dtype.numpy)
        lost = (np.isfinite(wide) != np.isfinite(narrow)) | (np.isnan(wide) != np.isnan(narrow))
    if lost.any():
        raise _misfit(plain[int(lost.argmax())], dtype)
    return narrow


def _decimal_bytes(value: Any, kind: types.Decimal) -> bytes:
    try:
        exact = isinstance(value, decimal.Decimal | int)
        scaled = Fraction(value if exact else repr(float.__float__(value))) * 10**kind.scale
    except (TypeError, ValueError, OverflowError):
        raise _misfit(value, kind) from None
    if scaled.denominator != 1 or abs(scaled) >= 10**kind.precision:
        raise _misfit(value, kind)
    size = 16 if kind.precision <= types.DECIMAL_DIGITS else 32
    return int(scaled).to_bytes(size, "little", signed=True)


def _ticks(value: Any, kind: DataType) -> int:
    nanoseconds = _nanoseconds(value, kind)
    per_second = types.TICKS_PER_SECOND[getattr(kind, "unit", "ns")]
    ticks, finer = divmod(
        nanoseconds, 86_400 * 10**9 if kind is types.date else 10**9 // per_second
    )
    if finer or ticks.bit_length() > (31 if kind is types.date else 63):
        raise _misfit(value, kind)
    return ticks


def _nanoseconds(value: Any, kind: DataType) -> int:
    is_moment = kind is types.date or isinstance(kind, types.Timestamp)
    if isinstance(value, np.datetime64 if is_moment else np.timedelta64) and not np.isnat(value):
        column = _temporal_column(np.array([value]))
        unit = getattr(column.type, "unit", None)
        scale = 10**9 // types.TICKS_PER_SECOND[unit] if unit else 86_400 * 10**9
        return int(column.values.numpy()[0]) * scale
    match value:
        case dt.datetime() if is_moment and bool(value.tzinfo) == bool(getattr(kind, "tz", None)):
            elapsed = value - (_EPOCH.replace(tzinfo=dt.UTC) if value.tzinfo else _EPOCH)
        case dt.date() if is_moment and not isinstance(value, dt.datetime):
            elapsed = value - _EPOCH.date()
        case dt.time(tzinfo=None) if kind is types.time:
            elapsed = dt.datetime.combine(_EPOCH, value) - _EPOCH
        case dt.timedelta() if isinstance(kind, types.Duration):
            elapsed = value
        case _:
            raise _misfit(value, kind)
    # pandas' subclasses carry nanoseconds too.
    return elapsed // _MICROSECOND * 1000 + int(getattr(elapsed, "nanoseconds", 0))


def _temporal_column(array: Array) -> FixedColumn:
    unit, _ = np.datetime_data(array.dtype)
    missing = np.isnat(array)
    validity = ~missing if missing.any() else None
    is_moment = array.dtype.kind == "M"
    if unit in ("ps", "fs", "as") or (unit in ("Y", "M") and not is_moment):
        raise SchemaError(f"a column cannot hold {array.dtype} exactly; convert it to ns or s")
    if is_moment and unit in ("Y", "M", "W", "D"):
        days = np.where(missing, 0, array.astype("M8[D]").view(np.int64))
        if (days != days.astype(np.int32)).any():
            raise SchemaError("a date is more than five million years from 1970")
        return FixedColumn(types.date, days.astype(np.int32), validity)
    kept = unit if unit in types.TICKS_PER_SECOND else "s"
    ticks = array.astype(f"{array.dtype.kind}8[{kept}]").view(np.int64)
    return FixedColumn(
        types.Timestamp(kept) if is_moment else types.Duration(kept), ticks, validity
    )
