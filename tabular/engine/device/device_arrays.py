"""Columns as one device's flat arrays, and the gather (take) kernel there."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Column, DictionaryColumn, FixedColumn
from tabular.column.layouts import nulls
from tabular.devices import Device
from tabular.dtypes import DType, from_numpy_dtype
from tabular.engine.device.residency import transfer_column
from tabular.jit import Array, kernel
from tabular.jit.language import grid
from tabular.memory.storage import Storage
from tabular.ops.writer import kernel_dtype
from tabular.tensors.tensor import Tensor, adopt


def values_of(column: Column) -> Tensor:
    """The numbers of a column on a device: for text, its codes."""
    if isinstance(column, DictionaryColumn):
        return column.codes
    assert isinstance(column, FixedColumn)
    return column.values


def both(mask: Any, other: Any) -> Any:
    """Where two masks hold. None holds everywhere."""
    return other if mask is None else mask if other is None else mask & other


class Arrays:
    """Use it inside `device.active()`. Rows are int64 arrays, and masks bool arrays or None."""

    def __init__(self, device: Device[Any]) -> None:
        self.device = device
        self.xp = device.namespace

    def new(self, dtype: DType, shape: tuple[int, ...]) -> Tensor:
        """A column's tensor, to be filled through `elements`."""
        storage = Storage.allocate(prod(shape) * dtype.itemsize, self.device)
        return Tensor(storage, dtype, shape, device=self.device, writable=False)

    def elements(self, tensor: Tensor, dtype: DType | None = None) -> Any:
        """A contiguous tensor as a kernel takes it, or as a dtype that is no wider."""
        dtype = dtype or from_numpy_dtype(kernel_dtype(tensor.dtype))
        parts, memory = tensor.dtype.itemsize // dtype.itemsize, tensor._storage.read(self.device)
        shape, offset = (tensor.size * parts,), tensor._offset * parts
        return self.device.view(memory, dtype, shape, (1,), offset, True)

    def adopt_array(self, array: Any, dtype: DType, shape: tuple[int, ...] | None = None) -> Tensor:
        """A column's tensor that takes over a new flat array."""
        shape = (array.size,) if shape is None else shape
        if not array.size:
            return self.new(dtype, shape)
        storage = Storage(self.device, array.view(np.uint8), array.nbytes)
        return Tensor(storage, dtype, shape, device=self.device, writable=False)

    def upload(self, table: Array) -> Any:
        return self.elements(adopt(table))

    def valid(self, column: Column) -> Any:
        return None if column.validity is None else self.elements(column.validity)

    def with_valid(self, column: Column, mask: Any) -> Column:
        return column.with_validity(None if mask is None else self.adopt_array(mask, dtypes.bool_))

    def true_flags(self, condition: Column) -> Any:
        return both(self.elements(values_of(condition)), self.valid(condition))

    def rows(self, count: int) -> Any:
        return self.xp.arange(count, dtype=np.int64)

    def broadcast(self, column: Column, length: int) -> Column:
        """A column of this length, from one that has it already or has a single row."""
        if len(column) == length:
            return column
        return self.take(column, self.xp.zeros(length, np.int64))

    def take_rows(self, batch: Batch, rows: Any, nullable: bool = False) -> Batch:
        columns = {name: self.take(x, rows, nullable) for name, x in batch.columns.items()}
        return Batch(columns, rows.size)

    def take(self, column: Column, rows: Any, nullable: bool = False) -> Column:
        """The rows at these positions; if `nullable`, -1 gives a null."""
        if not len(column):
            return transfer_column(nulls(column.type, rows.size), self.device)
        values = self._take_tensor(values_of(column), rows)
        validity = None
        if column.validity is not None:
            validity = self._take_tensor(column.validity, rows)
        elif nullable:
            validity = self.adopt_array(rows >= 0, dtypes.bool_)
        if isinstance(column, DictionaryColumn):
            return DictionaryColumn(values, column.dictionary, validity)
        return FixedColumn(column.type, values, validity)

    def _take_tensor(self, source: Tensor, rows: Any) -> Tensor:
        target = self.new(source.dtype, (rows.size, *source.shape[1:]))
        bits = dtypes.as_dtype(f"uint{8 * min(source.dtype.itemsize, 8)}")
        words, out = self.elements(source, bits), self.elements(target, bits)
        self.device.launch(_gather, out.size, words, words.size // len(source), rows, out)
        return target


@kernel
def _gather(start: int, stop: int, words: Array, width: int, rows: Array, out: Array) -> None:
    for i in grid(start, stop):
        place = i if width == 1 else i // width
        if rows[place] < 0:
            out[i] = 0
        else:
            out[i] = words[(rows[place] - place) * width + i]
