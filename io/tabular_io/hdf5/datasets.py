"""Reads the rows of one dataset, as arrays or as columns, once its data is known to be there.

Where it is not, HDF5 makes up fill values.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5s, h5t, h5z

from tabular.caching import cached_property
from tabular.column import Column
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map
from tabular.errors import FormatError
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.hdf5.direct import Direct, direct_access
from tabular_io.hdf5.element_types import (
    element_dtype,
    has_text,
    is_unreadable,
    memory_type,
    special_column,
)
from tabular_io.hdf5.heap import HANDLE, read_strings
from tabular_io.hdf5.linked_files import Hdf5Object, LinkedFiles
from tabular_io.hdf5.validation import check_type
from tabular_io.tensor_tables.arrays import column_of, row_bytes
from tabular_io.tensor_tables.parts import ColumnGroup, single
from tabular_io.tensor_tables.small_floats import WIDENED
from tabular_io.tensor_tables.stored import Region, Stored

# No filter packs real data tighter than this, so the rest was declared and never written.
_BEST_COMPRESSION = 100_000
SMALL_BYTES = 16 << 20


class Hdf5Dataset:
    """`shape` includes the axes of an array type, and is None if there is no dataspace."""

    def __init__(self, store: LinkedFiles, node: Hdf5Object) -> None:
        self.store = store
        self.node = node
        self._is_checked = False
        dataset = store.data(node, has_side_files=False)
        plan = dataset.get_create_plist()
        layout = plan.get_layout()
        self._has_side_files = layout == h5d.VIRTUAL or plan.get_external_count() > 0
        if layout == h5d.VIRTUAL:  # even its shape may come from its sources
            self._check_storage()
        self._space: tuple[int, ...] | None = dataset.shape
        self._element = element_dtype(dataset.get_type())
        self.dtype = self._element.base
        self.shape = None if self._space is None else (*self._space, *self._element.shape)
        self._is_chunked = layout == h5d.CHUNKED
        self.chunk_rows: int = plan.get_chunk()[0] if self._is_chunked else 1
        self.has_attributes = h5a.get_num_attrs(dataset) > 0
        is_plain = not self._has_side_files and not self._is_chunked
        self._is_checked |= is_plain and self.length * self.row_bytes < SMALL_BYTES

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
                if mmap and (mapped := self._mapped()) is not None:
                    return mapped
                return self.rows(0, self.length).reshape(self.shape or ())

        return Stored(self.dtype, self.shape or (), read)

    def part(self, split: bool = False) -> ColumnGroup:
        """One column or, if `split` and it is a compound, one for each field."""
        guesses = has_text(self.dtype)
        if split and self.dtype.names:
            return ColumnGroup(
                self.dtype.names, self.columns, self.row_bytes, guesses, self.chunk_rows
            )
        return single(self.name, self.column, self.row_bytes, guesses, self.chunk_rows)

    def column(self, start: int, stop: int) -> Column:
        with self.store.opened(f"dataset {self.node.path!r}"):
            is_many = stop - start >= thresholds.hdf5_least_heap_rows and stop <= self.length
            if is_many and self._is_text and self._handles:
                return read_strings(self.node.file, self._read_handles(self._handles, start, stop))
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
        if self._handles:
            self.store.check_handles(self.node.file, self._read_handles(self._handles, start, stop))
        array = empty(shape, element)
        if (
            size >= thresholds.hdf5_least_direct_bytes
            and element is self._element
            and (direct := self._verbatim)
        ):
            direct.fill(start, array)
            return array
        return self._read(self._data(), start, array, element)

    def fields(self, names: Sequence[str], start: int, stop: int) -> list[Array]:
        """Some fields of a compound, each in an array of its own."""
        picked = np.dtype([(name, self.dtype[name]) for name in names])
        is_large = (stop - start) * self.row_bytes >= thresholds.hdf5_least_direct_bytes
        if picked.hasobject or self._element.shape or not self._space or not is_large:
            records = self.rows(start, stop, np.dtype((picked, self._element.shape)))
            return [records[name] for name in names]
        self._check_storage()
        # The library copies whole records much faster than it picks fields out of them.
        element = picked if self.dtype.hasobject or is_unreadable(self.dtype) else self.dtype
        cells, direct = self._space[1:], self._verbatim
        dataset = None if direct else self._data()
        arrays = [empty((stop - start, *cells), _native(picked[name])) for name in names]

        def split(span: tuple[int, int]) -> None:
            records = empty((span[1] - span[0], *cells), element)
            if direct:
                direct.read(span[0], records)
            else:
                self._read(dataset, span[0], records, element)
            for name, array in zip(names, arrays, strict=True):
                array[span[0] - start : span[1] - start] = records[name]

        if direct:
            parallel_map(split, direct.spans(start, stop, thresholds.hdf5_record_block_bytes))
        else:
            step = max(thresholds.hdf5_record_block_bytes // self.row_bytes, self.chunk_rows)
            for at in range(start, stop, step):
                split((at, min(at + step, stop)))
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
        check_type(stored := dataset.get_type())
        dataset.read(target, source, into, memory_type(element, stored))
        return into

    @cached_property
    def _verbatim(self) -> Direct | None:
        """Direct access, if the stored bytes of an element are those of its dtype."""
        if self.dtype.hasobject or is_unreadable(self.dtype) or self.dtype.name in WIDENED:
            return None
        if (
            self._is_chunked
            and self.chunk_rows * self.row_bytes < thresholds.hdf5_least_direct_chunk_bytes
        ):
            return None
        is_same = self.store.get(self.node).id.get_type() == h5t.py_create(self._element, True)
        return self._direct(self._element.itemsize) if is_same else None

    @property
    def _is_text(self) -> bool:
        return h5py.check_vlen_dtype(self.dtype) in (str, bytes) and not self.row_shape

    @cached_property
    def _handles(self) -> Direct | None:
        """Direct access to the handles of variable-length values, in a file of the usual kind."""
        if h5py.check_vlen_dtype(self.dtype) is None or self._element.shape:
            return None
        is_usual = self.store.has_usual_addresses(self.node.file)
        return self._direct(HANDLE.itemsize) if is_usual else None

    def _read_handles(self, direct: Direct, start: int, stop: int) -> Array:
        check_fits_memory((stop - start) * direct.row_bytes, self.node.file.name)
        direct.fill(start, handles := empty((stop - start, *self.row_shape), HANDLE))
        return handles

    def _direct(self, itemsize: int) -> Direct | None:
        if self._has_side_files or not self._space or not self.length * self.row_bytes:
            return None
        self._check_storage()
        return direct_access(self.node.file, self.store.get(self.node), itemsize)

    def _mapped(self) -> Array | None:
        direct = self._verbatim if self.dtype.kind in "iufc" else None
        if direct is None or direct.is_deflated or len(direct.places) > 1:
            return None
        return Region(self.node.file, direct.places[0][0], self.dtype, self.shape or ()).mapped()


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    is_plain = dtype.base.kind in "iufc" and not dtype.base.metadata
    return np.dtype((dtype.base.newbyteorder("="), dtype.shape)) if is_plain else dtype


def check_storage(
    store: LinkedFiles, node: Hdf5Object, within: tuple[Hdf5Object, ...] = ()
) -> None:
    """`within` are the virtual datasets that led here."""
    dataset = store.get(node)
    plan, where = dataset.id.get_create_plist(), f"{node.file.name}, dataset {node.path!r}"
    _load_filters(plan, node)
    if plan.get_layout() == h5d.VIRTUAL and plan.get_virtual_count():
        _check_sources(store, node, plan, within)
        return
    itemsize = dataset.id.get_type().get_size()
    size = prod(dataset.shape or ()) * itemsize
    if plan.get_external_count() and within:
        reason = f"the source {node.path!r} of a virtual dataset has external storage"
        raise FormatError(node.file.name, f"{reason}, which cannot be kept to its folder")
    if plan.get_external_count():
        _check_external(store, node, plan, size)
    elif size >= SMALL_BYTES and size > _BEST_COMPRESSION * dataset.id.get_storage_size():
        check_fits_memory(size, f"{where}, which declares far more than the file holds")
    if plan.get_layout() == h5d.CHUNKED and size:
        check_fits_memory(prod(plan.get_chunk()) * itemsize, f"{where}, one chunk")


def _load_filters(plan: Any, node: Hdf5Object) -> None:
    for index in range(plan.get_nfilters()):
        number, _, _, name = plan.get_filter(index)
        if not h5z.filter_avail(number):
            import hdf5plugin  # noqa: F401  (registers its filters)
        if not h5z.filter_avail(number):
            label = f"{number} ({name.decode(errors='replace') or 'unnamed'})"
            reason = f"dataset {node.path!r} needs the HDF5 filter {label}, which is not installed"
            raise FormatError(node.file.name, reason)


def _check_external(store: LinkedFiles, node: Hdf5Object, plan: Any, size: int) -> None:
    what = f"dataset {node.path!r} has external storage in"
    for index in range(plan.get_external_count()):
        location, offset, length = plan.get_external(index)
        side = store.side_file(node.file, location, what)
        if (used := min(length, size)) and offset + used > side.size:
            raise FormatError(node.file.name, f"{what} {side.name}, which is cut short")
        size -= used


def _check_sources(
    store: LinkedFiles, node: Hdf5Object, plan: Any, within: tuple[Hdf5Object, ...]
) -> None:
    what = f"virtual dataset {node.path!r} has a source"
    if any(node.identity == outer.identity for outer in within) or len(within) > 16:
        raise FormatError(node.file.name, f"{what} that leads back to it, or is nested too deeply")
    checked: dict[tuple[str, str], tuple[int, ...]] = {}
    for index in range(plan.get_virtual_count()):
        location, path = place = plan.get_virtual_filename(index), plan.get_virtual_dsetname(index)
        if "%" in location + path:
            raise FormatError(node.file.name, f"{what} named by a pattern, which cannot be checked")
        if place not in checked:
            is_here = location == "."
            file = node.file if is_here else store.side_file(node.file, location, f"{what} in")
            source = store.find(store.root(file), path)
            if source is None or not source.is_dataset:
                raise FormatError(
                    node.file.name, f"{what} {path!r} in {file.name}, which is missing"
                )
            check_storage(store, source, (*within, node))
            checked[place] = store.get(source).shape or ()
        if not _covers(checked[place], plan, index):
            raise FormatError(node.file.name, f"{what} {path!r} in {location!r} that is too small")


def _covers(shape: tuple[int, ...], plan: Any, index: int) -> bool:
    """Whether a source of this shape has all that one mapping takes from it."""
    taken, filled = plan.get_virtual_srcspace(index), plan.get_virtual_vspace(index)
    if _is_unlimited(taken) or _is_unlimited(filled):
        return True
    if taken.get_select_type() == h5s.SEL_ALL:
        return bool(prod(shape) == filled.get_select_npoints())
    bounds = taken.get_select_bounds()
    return bounds is None or (
        len(bounds[1]) == len(shape) and all(map(int.__lt__, bounds[1], shape))
    )


def _is_unlimited(space: Any) -> bool:
    if space.get_select_type() != h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return False
    _, _, count, block = space.get_regular_hyperslab()
    return h5s.UNLIMITED in (*count, *block)
