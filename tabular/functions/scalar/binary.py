"""Functions of bytes: their slices, and reinterpreting them as tensor cells and back."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import TypeVar

import numpy as np

from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.take import take, take_bytes
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, TabularError
from tabular.functions.scalar.arguments import (
    counts_of,
    null_if_any,
    require,
    require_choice,
    require_integers,
)
from tabular.functions.scalar.spans import RULES, cut
from tabular.jit import Array

E = TypeVar("E", bound=TabularError)


def blame(error: E, value: bytes) -> E:
    """Note the value at fault, by which the engine finds its file and row."""
    vars(error)["culprit"] = value
    return error


def _slice_type(kind: DataType, *counts: DataType) -> DataType:
    require(kind, kind is types.binary, "binary")
    require_integers(*counts)
    return types.binary


def _slice(rule: str, column: BytesColumn, *counts: Column) -> Column:
    offsets = column.offsets.numpy()
    bounds = np.stack(cut(rule, np.diff(offsets), *map(counts_of, counts)), axis=1)
    # Seen so, every other row is a slice, with what is left out between.
    striped = BytesColumn(types.binary, (bounds + offsets[:-1, None]).reshape(-1), column.data)
    return take_bytes(striped, np.arange(0, 2 * len(column), 2))


for _rule in RULES:
    null_if_any(f"bin.{_rule}", _slice_type)(partial(_slice, _rule))


def _cell_type(
    kind: DataType, *, dtype: DType, shape: tuple[int, ...], endianness: str, strict: bool
) -> DataType:
    # TFRecord does not tell text from bytes, and a row of zeros is both.
    require(kind, types.is_text(kind), "binary")
    require_choice("endianness", endianness, ("little", "big"))
    return types.TensorType(dtype, shape) if shape else dtype


@null_if_any("bin.to_tensor", _cell_type, is_parallel=True)
def to_tensor(
    column: BytesColumn, *, dtype: DType, shape: tuple[int, ...], endianness: str, strict: bool
) -> Column:
    kind = types.TensorType(dtype, shape) if shape else dtype
    offsets, data = column.offsets.numpy(), column.data.numpy()
    fits = np.diff(offsets) == (size := prod(shape) * dtype.itemsize)
    if strict and len(
        bad := np.flatnonzero(~fits if column.valid is None else ~fits & column.valid)
    ):
        value = data[offsets[bad[0]] : offsets[bad[0] + 1]].tobytes()
        reason = f"{kind} takes {size:,} bytes, but a row has {len(value):,}"
        raise blame(ComputeError(f"{reason}\nWith strict=False it is null."), value)
    rows = np.flatnonzero(fits)
    whole = column if len(rows) == len(column) else take_bytes(column, rows)
    raw = whole.data.numpy()[slice(*whole.span)]
    values = raw != 0 if dtype.is_bool else _in_order(raw, dtype, endianness).view(dtype.numpy)
    cells = FixedColumn(kind, np.require(values, requirements="A").reshape(len(rows), *shape))
    return cells if whole is column else take(cells, np.where(fits, fits.cumsum() - 1, -1), True)


def _bytes_type(kind: DataType, *, endianness: str) -> DataType:
    require(kind, isinstance(kind, DType | types.TensorType), "a tensor or a number")
    require_choice("endianness", endianness, ("little", "big"))
    return types.binary


@null_if_any("bin.from_tensor", _bytes_type, is_parallel=True)
def from_tensor(cells: FixedColumn, *, endianness: str) -> Column:
    raw = cells.values.numpy().reshape(-1).view(np.uint8)
    offsets = np.arange(len(cells) + 1, dtype=np.int64) * (len(raw) // len(cells))
    return BytesColumn(types.binary, offsets, _in_order(raw, cells.values.dtype, endianness))


def _in_order(raw: Array, dtype: DType, endianness: str) -> Array:
    """Bytes in one order as bytes in the other, if that is not the machine's."""
    if endianness == "little":
        return raw
    return raw.view(f"u{dtype.itemsize >> dtype.is_complex}").byteswap().view(np.uint8)
