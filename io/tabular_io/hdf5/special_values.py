"""Columns for HDF5's strings, sequences, enums and references."""

from __future__ import annotations

from functools import partial
from typing import Any

import h5py
import numpy as np

from tabular.column import BytesColumn, Column, ListColumn, types
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.take import take
from tabular.jit import Array
from tabular_io.hdf5.linked_files import Hdf5Object, LinkedFiles
from tabular_io.tensor_tables.arrays import column_of, offsets_of, text_column


def has_text(dtype: np.dtype[Any]) -> bool:
    items = h5py.check_vlen_dtype(dtype)
    inner = [items] if isinstance(items, np.dtype) else [dtype[x] for x in dtype.names or ()]
    return bool(h5py.check_string_dtype(dtype)) or any(has_text(each.base) for each in inner)


def special_column(store: LinkedFiles, node: Hdf5Object, array: Array) -> Column | None:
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
    column = column_of(_joined(cells, np.dtype(items)), partial(special_column, store, node))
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
