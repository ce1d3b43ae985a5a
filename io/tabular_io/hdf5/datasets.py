"""Reads the rows of one dataset, as arrays or as columns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from h5py import h5s, h5t

from tabular.column import Column
from tabular.devices.cpu import empty
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array
from tabular_io.hdf5.element_types import element_dtype, is_unreadable, memory_type
from tabular_io.hdf5.special_values import has_text, special_column
from tabular_io.hdf5.storage import check_storage
from tabular_io.hdf5.store import Node, Store
from tabular_io.tensor_tables.arrays import column_of, row_bytes
from tabular_io.tensor_tables.parts import Part, single
from tabular_io.tensor_tables.stored import Region, Stored

# Records are split into their fields while they are still in the processor's cache.
_RECORD_BLOCK_BYTES = 1 << 19
_PARALLEL_BYTES = 8 << 20


class Dataset:
    """`shape` includes the axes of an array type, and is None if there is no dataspace."""

    def __init__(self, store: Store, node: Node) -> None:
        self.store = store
        self.node = node
        self._is_checked = False
        dataset = store.get(node)
        if dataset.is_virtual:  # even its shape may come from its sources
            self._check_storage()
        self._has_side_files = bool(dataset.is_virtual or dataset.external)
        self._space: tuple[int, ...] | None = dataset.shape
        self.chunk_rows: int = (dataset.chunks or (1,))[0]
        self._element = element_dtype(dataset.id.get_type())
        self.dtype = self._element.base
        self.shape = None if self._space is None else (*self._space, *self._element.shape)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def length(self) -> int:
        """Its rows. A scalar is one."""
        return 0 if self._space is None else (*self._space, 1)[0]

    @property
    def has_rows(self) -> bool:
        return bool(self._space)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return (*(self._space or ())[1:], *self._element.shape)

    @property
    def row_bytes(self) -> int:
        return row_bytes(self.dtype, (1, *self.row_shape))

    def stored(self, mmap: bool = False) -> Stored:
        def read() -> Array:
            with self.store.opened(f"dataset {self.node.path!r}"):
                if mmap and (region := self._region()):
                    return region.mapped()
                return self.rows(0, self.length).reshape(self.shape or ())

        return Stored(self.dtype, self.shape or (), read)

    def part(self, split: bool = False) -> Part:
        """One column or, if `split` and it is a compound, one for each field."""
        guesses = has_text(self.dtype)
        if split and self.dtype.names:
            return Part(self.dtype.names, self.columns, self.row_bytes, guesses, self.chunk_rows)
        return single(self.name, self.column, self.row_bytes, guesses, self.chunk_rows)

    def column(self, start: int, stop: int) -> Column:
        with self.store.opened(f"dataset {self.node.path!r}"):
            return self.as_column(self.rows(start, stop))

    def columns(self, names: Sequence[str], start: int, stop: int) -> list[Column]:
        with self.store.opened(f"dataset {self.node.path!r}"):
            return [self.as_column(array) for array in self.fields(names, start, stop)]

    def as_column(self, array: Array) -> Column:
        return column_of(array, partial(special_column, self.store, self.node))

    def rows(self, start: int, stop: int, element: np.dtype[Any] | None = None) -> Array:
        """These rows. `element` picks some fields of a compound."""
        if not 0 <= start <= stop <= self.length:
            raise ValueError(
                f"{self.node.path!r} has {self.length:,} rows, not the {stop:,} needed"
            )
        element = self._element if element is None else element
        shape = (stop - start, *(self._space or ())[1:])
        if prod(shape) == 0:
            return np.zeros(shape, element)
        self._check_storage()
        size = row_bytes(element, (1, *shape))
        check_fits_memory(size, f"{self.node.file.name}, dataset {self.node.path!r}")
        if size >= _PARALLEL_BYTES and (region := self._region()):
            return region.rows(start, stop)
        return self._read(self._data(), start, empty(shape, element), element)

    def fields(self, names: Sequence[str], start: int, stop: int) -> list[Array]:
        """Some fields of a compound, each in an array of its own."""
        picked = np.dtype([(name, self.dtype[name]) for name in names])
        if picked.hasobject or self._element.shape or stop - start < 2:
            records = self.rows(start, stop, np.dtype((picked, self._element.shape)))
            return [records[name] for name in names]
        self._check_storage()
        # The library copies whole records much faster than it picks fields out of them.
        element = picked if self.dtype.hasobject or is_unreadable(self.dtype) else self.dtype
        cells = (self._space or ())[1:]
        arrays = [empty((stop - start, *cells), _native(picked[name])) for name in names]
        step = max(_RECORD_BLOCK_BYTES // max(self.row_bytes, 1), 1, self.chunk_rows)
        dataset, block = (
            self._data(),
            empty((min(step, stop - start), *cells), element),
        )
        for at in range(start, stop if block.size else 0, step):
            records = self._read(dataset, at, block[: stop - at], element)
            for name, array in zip(names, arrays, strict=True):
                array[at - start : at - start + len(records)] = records[name]
        return arrays

    def _check_storage(self) -> None:
        if not self._is_checked:
            check_storage(self.store, self.node)
            self._is_checked = True

    def _data(self) -> Any:
        return self.store.data(self.node, self._has_side_files)

    def _read(self, dataset: Any, start: int, into: Array, element: np.dtype[Any]) -> Array:
        source = target = h5s.ALL
        if self._space:
            count = (len(into), *self._space[1:])
            source, target = dataset.get_space(), h5s.create_simple(count)
            source.select_hyperslab((start, *[0] * (len(count) - 1)), count)
        dataset.read(target, source, into, memory_type(element, dataset.get_type()))
        return into

    def _region(self) -> Region | None:
        """Where the elements lie, if they are plain numbers that lie together in the file."""
        dataset = self.store.get(self.node)
        if self.dtype.char not in "bBhHiIlLqQefdFD" or self._has_side_files or not self.shape:
            return None
        if not dataset.id.get_storage_size() or dataset.id.get_type() != h5t.py_create(
            self._element
        ):
            return None
        offset, file = dataset.id.get_offset(), self.node.file
        if offset is None or offset + self.length * self.row_bytes > file.size:
            return None
        return Region(file, offset, self.dtype, self.shape)


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    is_plain = dtype.base.kind in "iufc" and not dtype.base.metadata
    return np.dtype((dtype.base.newbyteorder("="), dtype.shape)) if is_plain else dtype
