"""Arrow arrays as columns, read from their buffers, which know nothing of a slice's offset."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
import pyarrow as pa

from tabular import dtypes
from tabular.column import types
from tabular.column.arrow_types import WIDENED
from tabular.column.dictionary import DictionaryBuilder, decode
from tabular.column.layouts import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    NullColumn,
    StructColumn,
    nulls,
    valid_in_all,
)
from tabular.column.take import gather, take
from tabular.devices.cpu import empty
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.jit import Array
from tabular.ops.definition import real_dtype
from tabular.tensors.masks import fill_with_nan
from tabular.thresholds import thresholds

_DAY_MILLISECONDS = 86_400_000


class Importer:
    """Converts the arrays of one column. Those that share a dictionary go on sharing it."""

    def __init__(self, kind: DataType) -> None:
        self._type = kind
        self._last: tuple[pa.Array, _Dictionary] | None = None

    def convert(self, array: pa.Array, is_ordered: bool = False) -> Column:
        """The array as a column, once all its offsets, codes and text have been checked.

        `is_ordered` promises that its offsets never decrease, which spares a pass over them.
        """
        try:
            if isinstance(array, pa.DictionaryArray):
                array.validate()
                return self._dictionary(array.dictionary).look_up(array.indices, None)
            _validate(array, is_ordered)
            return _column(array, self._type)
        except pa.ArrowException as error:
            raise SchemaError(f"its data is not valid: {error}") from None

    def _dictionary(self, entries: pa.Array) -> _Dictionary:
        last = self._last
        if last is None or _place(last[0]) != _place(entries):
            _validate(entries)
            # Holding the array keeps another from taking its place in memory.
            last = self._last = entries, _Dictionary(_column(entries, self._type))
        return last[1]


def _validate(array: pa.Array, is_ordered: bool = False) -> None:
    if (
        isinstance(array, pa.StringArray | pa.LargeStringArray)
        and len(array) > thresholds.arrow_least_bulk_checked_rows
    ):
        # Arrow checks UTF-8 one string at a time; ASCII is seen many times faster in bulk.
        raw = array.view(pa.binary() if isinstance(array, pa.StringArray) else pa.large_binary())
        raw.validate(full=not is_ordered)
        offsets = _values(array, np.int32 if raw.type == pa.binary() else np.int64, extra=1)
        data = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
        if data.max(initial=0) < 128:
            return
    array.validate(full=True)


def _place(array: pa.Array) -> list[Any]:
    return [array.offset, len(array), *(buffer and buffer.address for buffer in array.buffers())]


class _Dictionary:
    """The entries of an Arrow dictionary, which may repeat and be null. Ours may not."""

    def __init__(self, entries: Column) -> None:
        self._entries = entries
        self._distinct: BytesColumn | None = None
        self._renumbered: Array | None = None
        if types.is_text(entries.type) and entries.null_count < len(entries):
            builder = DictionaryBuilder(entries.type)
            present = entries
            if entries.valid is not None:
                # The bytes under a null may not be UTF-8, so a real entry takes their place.
                rows = np.where(entries.valid, np.arange(len(entries)), entries.valid.argmax())
                present = take(entries, rows)
            codes = builder.add(decode(present))
            self._distinct = builder.dictionary()
            self._renumbered = codes if len(builder) < len(entries) else None

    def look_up(self, indices: pa.Array, within: Array | None) -> Column:
        valid = valid_in_all(_validity(indices), within)
        codes = _values(indices, str(indices.type))
        if not len(codes) or (valid is not None and not valid.any()):
            return nulls(self._entries.type, len(codes))
        if valid is not None:
            codes = codes * valid
        if int(codes.view(f"u{codes.itemsize}").max()) >= min(
            len(self._entries), np.iinfo(codes.dtype).max + 1
        ):
            raise SchemaError("its data is not valid: a dictionary index is out of range")
        if self._distinct is None:
            taken = take(self._entries, codes.astype(np.int64))
            return taken.with_validity(valid_in_all(taken.valid, valid))
        codes = codes.astype(np.int32, copy=False)
        if self._entries.valid is not None:
            valid = valid_in_all(valid, gather(self._entries.valid, codes))
        if self._renumbered is not None:
            codes = gather(self._renumbered, codes)
        return DictionaryColumn(codes, self._distinct, valid)


def _column(array: pa.Array, kind: DataType, within: Array | None = None) -> Column:
    """`within` is the validity of the struct that the array is a field of."""
    if not len(array):
        return nulls(kind, 0)
    if kind is types.null:
        return NullColumn(len(array))
    if isinstance(array, pa.ExtensionArray):
        if isinstance(kind, types.TensorType) and getattr(array.type, "permutation", None):
            return _permuted_tensors(array, kind, within)
        return _column(array.storage, kind, within)
    if isinstance(array, pa.DictionaryArray):
        return _Dictionary(_column(array.dictionary, kind)).look_up(array.indices, within)
    if isinstance(array, pa.RunEndEncodedArray):
        return _runs(array, kind)
    valid = valid_in_all(_validity(array), within)
    match kind:
        case DType():
            return FixedColumn(kind, _numbers(array, kind, valid), valid)
        case types.TensorType():
            return _tensors(array, kind, valid)
        case types.Decimal():
            return FixedColumn(kind, _decimal_words(array, kind), valid)
        case types.List() | types.Map():
            return _lists(array, kind, valid)
        case types.Struct():
            fields = enumerate(kind.fields)
            columns = {name: _column(array.field(k), field, valid) for k, (name, field) in fields}
            return StructColumn(columns, len(array), valid)
    if types.is_text(kind):
        return _text(array, kind, valid)
    if array.type == pa.month_day_nano_interval():
        return FixedColumn(kind, _interval_microseconds(array, valid), valid)
    return FixedColumn(kind, _ticks(array, kind, valid), valid)


def _interval_microseconds(array: pa.Array, valid: Array | None) -> Array:
    """Calendar intervals as durations, whose days are 24 hours."""
    parts = _values(array, [("months", "i4"), ("days", "i4"), ("nanoseconds", "i8")])
    days, (ticks, rest) = parts["days"].astype(np.int64), np.divmod(parts["nanoseconds"], 1000)
    is_bad = (parts["months"] != 0) | (rest != 0) | (abs(days) > 10**8)
    if (is_bad if valid is None else is_bad & valid).any():
        raise SchemaError(
            "there is no calendar interval type, and a duration cannot hold months, nanoseconds or"
            " over 100 million days"
        )
    return np.asarray(days * 86_400_000_000 + ticks)


def _values(array: pa.Array, dtype: Any, width: int = 1, extra: int = 0, buffer: int = 1) -> Array:
    """The array's part of one of its buffers, which holds `width` elements a row."""
    dtype = np.dtype(dtype)
    if not (count := len(array) * width + extra):
        return empty(0, dtype)
    start = array.offset * width * dtype.itemsize
    values = np.frombuffer(array.buffers()[buffer], dtype, count, start)
    return values if values.flags.aligned else values.copy()


def _flags(array: pa.Array, buffer: int) -> Array:
    first, skipped = divmod(array.offset, 8)
    packed = np.frombuffer(array.buffers()[buffer], np.uint8)[first:]
    flags = np.unpackbits(packed[: (skipped + len(array) + 7) // 8], bitorder="little")
    return flags[skipped : skipped + len(array)].view(np.bool_)


def _validity(array: pa.Array) -> Array | None:
    return _flags(array, 0) if array.null_count else None


def _require(holds: Array, valid: Array | None, kind: DataType) -> None:
    """Another program may have changed the values and kept the metadata that names our type."""
    if not (holds if valid is None else holds | ~valid).all():
        raise SchemaError(f"it is marked as {kind}, which cannot hold all of its values")


def _numbers(array: pa.Array, dtype: DType, valid: Array | None) -> Array:
    if dtype.is_bool:
        return _flags(array, 1)
    if dtype.is_complex:
        values = empty(len(array), dtype.numpy)
        for k, target in enumerate((values.real, values.imag)):
            target[:] = _part(array.field(k), dtype, valid)
        return values
    if dtype not in WIDENED:
        return _values(array, dtype.numpy)
    wide = _values(array, np.float32)
    if dtype is dtypes.bfloat16:
        bits = wide.view(np.uint32)
        if not (bits & 0xFFFF).any():
            return (bits >> 16).astype(np.uint16).view(dtype.numpy)
    with np.errstate(all="ignore"):
        narrow = wide.astype(dtype.numpy)
        _require((narrow.astype(np.float32) == wide) | np.isnan(wide), valid, dtype)
    return narrow


def _part(array: pa.Array, dtype: DType, needed: Array | None) -> Array:
    """The real or the imaginary parts of complex numbers, which cannot be null by themselves."""
    column = _column(array, real_dtype(dtype), needed)
    assert isinstance(column, FixedColumn)
    if column.valid is not None:
        _require(column.valid, needed, dtype)
    return column.values.numpy()


def _elements(items: Column, needed: Array | None) -> Array:
    """The elements of tensors, with NaN for a null among those that are `needed`."""
    assert isinstance(items, FixedColumn)
    if items.valid is None:
        return items.values.numpy()
    return fill_with_nan(items.values.numpy(), ~items.valid & (True if needed is None else needed))


def _tensors(array: pa.Array, kind: types.TensorType, valid: Array | None) -> FixedColumn:
    width, shape = prod(kind.shape), (len(array), *kind.shape)
    if isinstance(array, pa.FixedSizeListArray):
        _require(np.asarray(array.type.list_size == width), None, kind)
        flat = array.values.slice(array.offset * width, len(array) * width)
        needed = None if valid is None else np.repeat(valid, width)
        items = _column(flat, kind.dtype, needed)
        return FixedColumn(kind, _elements(items, needed).reshape(shape), valid)
    lists = _lists(array, types.List(kind.dtype), valid)
    offsets = lists.offsets.numpy()
    _require(np.diff(offsets) == width, valid, kind)
    rows = np.arange(len(array)) if valid is None else np.flatnonzero(valid)
    items = take(lists.items, (offsets[rows, None] + np.arange(width)).reshape(-1))
    values = np.zeros(shape, kind.dtype.numpy)
    values[rows] = _elements(items, None).reshape(len(rows), *kind.shape)
    return FixedColumn(kind, values, valid)


def _permuted_tensors(array: pa.Array, kind: types.TensorType, within: Array | None) -> Column:
    valid = valid_in_all(_validity(array.storage), within)
    laid_out = _tensors(array.storage, types.TensorType(kind.dtype, array.type.shape), valid)
    axes = (0, *(axis + 1 for axis in array.type.permutation))
    return FixedColumn(kind, laid_out.values.numpy().transpose(axes), valid)


def _decimal_words(array: pa.Array, kind: types.Decimal) -> Array:
    words = 2 if kind.precision <= types.DECIMAL_DIGITS else 4
    if array.type.scale != kind.scale:
        wide = array.cast(pa.decimal256(array.type.precision, array.type.scale))
        array = wide.cast(pa.decimal256(kind.precision, kind.scale))
    size = array.type.byte_width
    parts = _values(array, np.int64 if size > 4 else np.int32, max(size // 8, 1))
    parts = parts.reshape(len(array), -1)
    if parts.shape[1] >= words:
        return parts[:, :words].view(np.uint64)
    extended = empty((len(array), words), np.int64)
    extended[:, : parts.shape[1]] = parts
    extended[:, parts.shape[1] :] = parts[:, -1:] >> (8 * parts.itemsize - 1)
    return extended.view(np.uint64)


def _ticks(array: pa.Array, kind: DataType, valid: Array | None) -> Array:
    stored = array.type
    ticks = _values(array, f"i{stored.byte_width}")
    if pa.types.is_date64(stored):
        days: Array = ticks // _DAY_MILLISECONDS
        _require(days == days.astype(np.int32), valid, kind)
        return days.astype(np.int32)
    if kind is types.time and stored.unit != "ns":
        return ticks * np.int64(10**9 // types.TICKS_PER_SECOND[stored.unit])
    if isinstance(kind, types.Timestamp) and kind.unit != stored.unit:
        _require(ticks % 1000 == 0, valid, kind)
        return ticks // 1000
    return ticks


def _offsets(array: pa.Array, extra: int = 1, buffer: int = 1) -> Array:
    large = pa.LargeStringArray, pa.LargeBinaryArray, pa.LargeListArray, pa.LargeListViewArray
    dtype = np.int64 if isinstance(array, large) else np.int32
    return _values(array, dtype, 1, extra, buffer).astype(np.int64, copy=False)


def _text(array: pa.Array, kind: DataType, valid: Array | None) -> BytesColumn:
    if isinstance(array, pa.FixedSizeBinaryArray):
        width = array.type.byte_width
        offsets = np.arange(len(array) + 1, dtype=np.int64) * width
        return BytesColumn(kind, offsets, _values(array, np.uint8, width), valid)
    if isinstance(array, pa.StringViewArray | pa.BinaryViewArray):
        array = array.view(pa.binary_view()).cast(pa.large_binary())
    data = np.frombuffer(array.buffers()[2] or b"", np.uint8)
    return BytesColumn(kind, _offsets(array), data, valid)


def _lists(array: pa.Array, kind: types.List | types.Map, valid: Array | None) -> ListColumn:
    if isinstance(array, pa.ListViewArray | pa.LargeListViewArray):
        starts, sizes = _offsets(array, 0), _offsets(array, 0, buffer=2)
        sizes = sizes if valid is None else sizes * valid
        offsets = np.concatenate([[0], np.cumsum(sizes)])
        rows = np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
        return ListColumn(kind, offsets, take(_column(array.values, kind.item), rows), valid)
    if isinstance(array, pa.FixedSizeListArray):
        offsets = (np.arange(len(array) + 1, dtype=np.int64) + array.offset) * array.type.list_size
    else:
        offsets = _offsets(array)
    start, stop = int(offsets[0]), int(offsets[-1])
    items = _column(array.values.slice(start, stop - start), kind.item)
    return ListColumn(kind, offsets - start if start else offsets, items, valid)


def _runs(array: pa.Array, kind: DataType) -> Column:
    first, count = array.find_physical_offset(), array.find_physical_length()
    ends = array.run_ends.slice(first, count)
    stops = np.minimum(_values(ends, str(ends.type)).astype(np.int64) - array.offset, len(array))
    rows = np.repeat(np.arange(count), np.diff(stops, prepend=0))
    return take(_column(array.values.slice(first, count), kind), rows)
