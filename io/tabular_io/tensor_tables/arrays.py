"""Columns from the NumPy arrays that files hold, with no trailing NULs in fixed-width text."""

from __future__ import annotations

from collections.abc import Callable
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.from_python import from_numpy
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map, split_range
from tabular.dtypes import DataType
from tabular.jit import Array, i64, kernel, u64
from tabular.jit.language import copy, leading_zeros, load, select, store


def column_of(array: Array, special: Callable[[Array], Column | None] | None = None) -> Column:
    """A row for each index of the first axis. Raises `ValueError` for values that none can hold.

    `special` gets first refusal of each flat array, for the types that one format has.
    """
    is_number = array.dtype.name in dtypes.BY_NAME and "enum" not in (array.dtype.metadata or ())
    if is_number or array.dtype.kind in "bfc":
        return from_numpy(numbers(array))
    if array.ndim > 1:
        return nest(column_of(array.reshape(-1), special), array.shape)
    if array.dtype.names is not None:
        fields = {name: column_of(array[name], special) for name in array.dtype.names}
        return StructColumn(fields, len(array))
    if special and (column := special(array)) is not None:
        return column
    match array.dtype.kind:
        case "S":
            return text_column(*unpadded(array))
        case "U":
            return text_column(*unpadded(_as_utf8(array)))
        case "V":
            data = (
                np.ascontiguousarray(array).view(np.uint8) if array.itemsize else np.zeros(0, "u1")
            )
            return BytesColumn(types.binary, np.arange(len(array) + 1) * array.itemsize, data)
    return from_numpy(array.astype(array.dtype.newbyteorder("="), copy=False))


def nest(items: Column, shape: tuple[int, ...]) -> Column:
    """The elements of an array of this shape, as a level of lists for each axis after the first."""
    for axis in range(len(shape) - 1, 0, -1):
        offsets = np.arange(prod(shape[:axis]) + 1) * shape[axis]
        items = ListColumn(types.List(items.type), offsets, items)
    return items


def ragged_dtype(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """If the elements are variable-length vectors, the dtype of those, as h5py marks it."""
    inner = dict(dtype.metadata or {}).get("vlen")
    return inner if isinstance(inner, np.dtype) else None


def ragged_items(array: Array, dtype: np.dtype[Any]) -> Array:
    """All the variable-length vectors of an array, end to end."""
    cells = array.ravel().tolist()
    if dtype.hasobject:
        joined = np.empty(sum(map(len, cells)), dtype)
        return np.concatenate(cells, out=joined) if len(joined) else joined
    # By their bytes: h5py gives the cells of a big-endian sequence a native dtype, unswapped.
    return np.frombuffer(b"".join(cell.tobytes() for cell in cells), dtype)


def ragged_column(array: Array, items: Column) -> Column:
    """An array of variable-length vectors as lists, given the column of its `ragged_items`."""
    offsets = offsets_of(np.fromiter(map(len, array.flat), np.int64, array.size))
    return nest(ListColumn(types.List(items.type), offsets, items), array.shape)


def numbers(array: Array) -> Array:
    """The same numbers in one of our dtypes, with each true as the byte 1."""
    if array.dtype.kind == "b":
        flags = array.view(np.uint8)
        return array if flags.max(initial=0) <= 1 else np.asarray(flags != 0)
    if array.dtype.name in dtypes.BY_NAME:
        return array if array.flags.aligned else array.copy()
    with np.errstate(all="ignore"):
        narrow = array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)
    if not np.array_equal(narrow, array, equal_nan=True):
        raise ValueError(f"its {array.dtype.name} values would be rounded as {narrow.dtype.name}")
    return narrow


def text_column(offsets: Array, data: Array) -> BytesColumn:
    """These spans of bytes: string if each is UTF-8, else binary."""
    return BytesColumn(types.string if is_utf8(offsets, data) else types.binary, offsets, data)


def joined_text(cells: list[bytes]) -> BytesColumn:
    """`text_column` of these values."""
    sizes = np.fromiter(map(len, cells), np.int64, len(cells))
    return text_column(offsets_of(sizes), np.frombuffer(b"".join(cells), np.uint8))


def is_utf8(offsets: Array, data: Array) -> bool:
    if data.max(initial=0) < 0x80:
        return True
    try:
        str(data.data, "utf-8")
    except UnicodeDecodeError:
        return False
    # The whole is UTF-8, so each span is unless it starts inside a character.
    return not (data[offsets[offsets < len(data)]] & 0xC0 == 0x80).any()


def offsets_of(sizes: Array) -> Array:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def row_bytes(dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> int:
    """About how much one row takes in memory; a Python object is taken for a short text."""
    return prod(shape[1:]) * (dtype.itemsize + 64 * dtype.hasobject)


def blank_under_nulls(values: Array, valid: Array | None) -> Array:
    """What other programs see at a null: NaN where the dtype has it, and else zero."""
    if valid is None or valid.all():
        return values
    dtype, blanked = dtypes.from_numpy_dtype(values.dtype), values.copy()
    blanked[~valid] = np.nan if dtype.is_float or dtype.is_complex else 0
    return blanked


def approximate(words: Array, kind: types.Decimal) -> Array:
    """Decimals as the nearest float64."""
    low = words[:, 0].view(np.int64)
    is_short = (words[:, 1:].view(np.int64) == (low >> 63)[:, None]).all(axis=1)
    # One division of two exact floats is correctly rounded; Python's integers do the rest.
    is_exact = is_short & (low > -(1 << 53)) & (low < 1 << 53) & (kind.scale <= 22)
    result: Array = low / float(10**kind.scale)
    for row in np.flatnonzero(~is_exact):
        result[row] = int.from_bytes(words[row].tobytes(), "little", signed=True) / 10**kind.scale
    return result


def holds_string(kind: DataType) -> bool:
    if isinstance(kind, types.Struct):
        return any(holds_string(field) for _, field in kind.fields)
    return holds_string(kind.item) if isinstance(kind, types.List) else kind is types.string


def text_union(left: DataType, right: DataType) -> DataType:
    """Of two types that differ only as string and binary do, the one that holds both."""
    if isinstance(left, types.Struct) and isinstance(right, types.Struct):
        others = dict(right.fields)
        return types.Struct({name: text_union(kind, others[name]) for name, kind in left.fields})
    if isinstance(left, types.List) and isinstance(right, types.List):
        return types.List(text_union(left.item, right.item))
    return left if left == right else types.binary


def relabel(column: Column, kind: DataType) -> Column:
    """The same storage under another type. Raises `ValueError` if it does not fit that type."""
    if column.type == kind:
        return column
    match column:
        case BytesColumn() if kind is types.binary:
            return BytesColumn(kind, column.offsets, column.data, column.validity)
        case FixedColumn() if types.fixed_layout(kind) == types.fixed_layout(column.type):
            return FixedColumn(kind, column.values, column.validity)
        case ListColumn() if isinstance(kind, types.List):
            items = relabel(column.items, kind.item)
            return ListColumn(kind, column.offsets, items, column.validity)
        case StructColumn() if isinstance(kind, types.Struct):
            fields = {name: relabel(column.fields[name], field) for name, field in kind.fields}
            return StructColumn(fields, len(column), column.validity)
    raise ValueError(f"it is stored as {column.type}, but the metadata says {kind}")


def _as_utf8(array: Array) -> Array:
    if not array.size or not array.itemsize:
        return np.zeros(len(array), "S1")
    points = np.ascontiguousarray(array, array.dtype.newbyteorder("=")).view(np.uint32)
    if (highest := int(points.max())) < 0x80:
        return points.astype(np.uint8).view(f"S{array.itemsize // 4}")
    if highest > 0x10FFFF:
        raise ValueError(f"its text has the code point {highest:#x}, which Unicode lacks")
    return np.array([text.encode() for text in array.tolist()], "S")


def unpadded(array: Array) -> tuple[Array, Array]:
    """The offsets and the bytes of a flat array of byte strings.

    >>> offsets, data = unpadded(np.array([b"a", b"", b"b\\0c"]))
    >>> offsets.tolist(), data.tobytes()
    ([0, 1, 1, 4], b'ab\\x00c')
    """
    rows, width = len(array), array.itemsize
    if not rows * width:
        return np.zeros(rows + 1, np.int64), np.zeros(0, np.uint8)
    cells, offsets = np.ascontiguousarray(array).view(np.uint8), empty(rows + 1, np.int64)
    offsets[0] = 0
    shares = [
        (cells[a * width : b * width], offsets[a + 1 : b + 1]) for a, b in split_range(rows, width)
    ]
    starts = list(accumulate(parallel_map(lambda x: _measure(*x, width), shares), initial=0))
    is_full = starts[-1] == len(cells)
    data = cells if is_full else empty(starts[-1], np.uint8)

    def pack(k: int) -> None:
        _pack(*shares[k], width, starts[k], None if is_full else data[: starts[k + 1]])

    parallel_map(pack, range(len(shares)))
    return offsets, data


@kernel
def _measure(cells: Array, sizes: Array, width: int) -> int:
    """Find each cell's size, and their sum."""
    total, in_words = 0, width & ~7
    for row in range(len(sizes)):
        size = 0
        for k in range(0, in_words, 8):
            word = load(cells, row * width + k, u64)
            size = select(word != 0, k + 8 - (i64(leading_zeros(word)) >> 3), size)
        for k in range(in_words, width):
            size = select(cells[row * width + k] != 0, k + 1, size)
        sizes[row] = size
        total += size
    return total


@kernel
def _pack(cells: Array, sizes: Array, width: int, end: int, data: Array | None) -> None:
    """Copy the cells to `data[end:]`, and turn each size into the place where its cell ends."""
    for row in range(len(sizes)):
        size = sizes[row]
        if data is not None:
            # Copying a constant size is quicker, and the next cell overwrites what is too much.
            if size <= 16 and end + 16 <= len(data) and row * width + 16 <= len(cells):
                store(data, end, load(cells, row * width, u64))
                store(data, end + 8, load(cells, row * width + 8, u64))
            else:
                copy(data, end, cells, row * width, size)
        end += size
        sizes[row] = end
