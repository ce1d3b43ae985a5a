"""Reads the rows of one dataset, as arrays or as columns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5s, h5t

from tabular import dtypes
from tabular.column import BytesColumn, Column, ListColumn, types
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.gather import take
from tabular.devices.cpu import empty
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array
from tabular_io.hdf5.storage import check_storage
from tabular_io.hdf5.store import Node, Store
from tabular_io.tensor_tables.arrays import column_of, offsets_of, row_bytes, text_column
from tabular_io.tensor_tables.parts import Part, single
from tabular_io.tensor_tables.stored import Region, Stored

# The sign's position, the exponent's position and size, the fraction's likewise, and the bias.
_SMALL_FLOATS = {
    (15, 7, 8, 0, 7, 127): dtypes.bfloat16,
    (7, 3, 4, 0, 3, 7): dtypes.float8_e4m3fn,
    (7, 2, 5, 0, 2, 15): dtypes.float8_e5m2,
}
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
        self._space: tuple[int, ...] | None = dataset.shape
        self.chunk_rows: int = (dataset.chunks or (1,))[0]
        self._element, self._is_raw = _element_dtype(dataset.id.get_type())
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
        guesses = _has_text(self.dtype)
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
        return column_of(array, partial(_special, self.store, self.node))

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
        return self._read(self.store.get(self.node), start, empty(shape, element), element)

    def fields(self, names: Sequence[str], start: int, stop: int) -> list[Array]:
        """Some fields of a compound, each in an array of its own."""
        picked = np.dtype([(name, self.dtype[name]) for name in names])
        if picked.hasobject or self._element.shape or stop - start < 2:
            records = self.rows(start, stop, np.dtype((picked, self._element.shape)))
            return [records[name] for name in names]
        self._check_storage()
        # The library copies whole records much faster than it picks fields out of them.
        element = picked if self.dtype.hasobject else self.dtype
        cells = (self._space or ())[1:]
        arrays = [empty((stop - start, *cells), _native(picked[name])) for name in names]
        step = max(_RECORD_BLOCK_BYTES // max(self.row_bytes, 1), 1, self.chunk_rows)
        dataset, block = (
            self.store.get(self.node),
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

    def _read(self, dataset: Any, start: int, into: Array, element: np.dtype[Any]) -> Array:
        source = target = h5s.ALL
        if self._space:
            count = (len(into), *self._space[1:])
            source, target = dataset.id.get_space(), h5s.create_simple(count)
            source.select_hyperslab((start, *[0] * (len(count) - 1)), count)
        if not self._is_raw:
            dataset.id.read(target, source, into, _memory_type(element))
            return into
        stored = dataset.id.get_type()
        dataset.id.read(target, source, into.view(f"u{into.itemsize}"), stored)
        is_swapped = stored.get_class() == h5t.FLOAT and stored.get_order() == h5t.ORDER_BE
        return into.view(f"u{into.itemsize}").byteswap().view(into.dtype) if is_swapped else into

    def _region(self) -> Region | None:
        """Where the elements lie, if they are plain numbers that lie together in the file."""
        dataset = self.store.get(self.node)
        if self.dtype.kind not in "iufc" or self._is_raw or not self.shape:
            return None
        if not dataset.id.get_storage_size() or dataset.id.get_type() != _memory_type(
            self._element
        ):
            return None
        offset, file = dataset.id.get_offset(), self.node.file
        if offset is None or offset + self.length * self.row_bytes > file.size:
            return None
        return Region(file, offset, self.dtype, self.shape)


def _element_dtype(stored: Any) -> tuple[np.dtype[Any], bool]:
    """The dtype of an element, and whether its bits must be read with no conversion."""
    if stored.get_class() == h5t.FLOAT and stored.get_size() <= 2:
        small = _SMALL_FLOATS.get((*stored.get_fields(), stored.get_ebias()))
        if small is not None and small.itemsize == stored.get_size():
            return small.numpy, True
    if stored.get_class() == h5t.TIME and stored.get_size() == 4:
        return np.dtype(np.int32), True
    try:
        return stored.dtype, False
    except (TypeError, ValueError) as error:
        # It is listed all the same, and refused only if its values are asked for.
        return np.dtype("V1", metadata={"unreadable": str(error)}), False


def _memory_type(element: np.dtype[Any]) -> Any:
    if reason := (element.metadata or {}).get("unreadable"):
        raise ValueError(f"{reason}; leave it out with columns=[...]")
    return h5t.py_create(element)


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    is_plain = dtype.base.kind in "iufc" and not dtype.base.metadata
    return np.dtype((dtype.base.newbyteorder("="), dtype.shape)) if is_plain else dtype


def _has_text(dtype: np.dtype[Any]) -> bool:
    items = h5py.check_vlen_dtype(dtype)
    inner = [items] if isinstance(items, np.dtype) else [dtype[x] for x in dtype.names or ()]
    return bool(h5py.check_string_dtype(dtype)) or any(_has_text(each.base) for each in inner)


def _special(store: Store, node: Node, array: Array) -> Column | None:
    """A column for the types that h5py marks in a dtype's metadata."""
    if (members := h5py.check_enum_dtype(array.dtype)) is not None:
        return _enum_names(array, members)
    if array.dtype.kind != "O":
        return None
    if h5py.check_ref_dtype(array.dtype) is not None:
        root = store.get(store.root(node.file))
        return from_python([root[x].name if x else None for x in array], types.string)
    items = h5py.check_vlen_dtype(array.dtype)
    if items is str or items is bytes:
        return _terminated_text(array.tolist())
    cells = array.tolist()
    offsets = offsets_of(np.fromiter(map(len, cells), np.int64, len(cells)))
    column = column_of(_joined(cells, np.dtype(items)), partial(_special, store, node))
    return ListColumn(types.List(column.type), offsets, column)


def _joined(cells: list[Array], items: np.dtype[Any]) -> Array:
    if items.hasobject:
        joined = np.empty(sum(map(len, cells)), items)
        return np.concatenate(cells, out=joined) if len(joined) else joined
    # By their bytes: h5py gives the cells of a big-endian sequence a native dtype, unswapped.
    return np.frombuffer(b"".join(cell.tobytes() for cell in cells), items)


def _terminated_text(cells: list[bytes]) -> BytesColumn:
    """Variable-length strings hold no NUL, so one can mark where each ends."""
    marked = np.frombuffer(b"\0".join([*cells, b""]), np.uint8)
    is_text = marked != 0
    offsets = np.zeros(len(cells) + 1, np.int64)
    np.subtract(np.flatnonzero(~is_text), np.arange(len(cells)), out=offsets[1:])
    return text_column(offsets, marked[is_text])


def _enum_names(array: Array, members: dict[Any, int]) -> Column:
    """A number that the enum does not name stays, as text."""
    numbers, codes = np.unique(array, return_inverse=True)
    names = {number: name for name, number in members.items()}
    labels = [names.get(number, str(number)) for number in numbers.tolist()]
    texts = [x.decode(errors="backslashreplace") if isinstance(x, bytes) else x for x in labels]
    return take(encode(from_python(texts, types.string)), codes)
