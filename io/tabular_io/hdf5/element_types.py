"""HDF5 datatypes: as NumPy dtypes, and as columns of strings, sequences, enums and references."""

from __future__ import annotations

from functools import partial
from typing import Any

import h5py
import numpy as np
from h5py import h5t

from tabular import dtypes
from tabular.column import BytesColumn, Column, types
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.take import take
from tabular.jit import Array
from tabular_io.hdf5.linked_files import Hdf5Object, LinkedFiles
from tabular_io.tensor_tables.arrays import (
    column_of,
    ragged_column,
    ragged_items,
    text_column,
)

# The sign's position, the exponent's position and size, the fraction's likewise, and the bias.
_SMALL_FLOATS = {
    (15, 7, 8, 0, 7, 127): "bfloat16",
    (7, 3, 4, 0, 3, 7): "float8_e4m3fn",
    (7, 2, 5, 0, 2, 15): "float8_e5m2",
}


def element_dtype(stored: Any) -> np.dtype[Any]:
    """A type that nothing holds gets a stand-in, which is refused only if it is to be read."""
    family, size = stored.get_class(), stored.get_size()
    if family == h5t.FLOAT and size <= 2:
        name = _SMALL_FLOATS.get((*stored.get_fields(), stored.get_ebias()))
        if name is not None and dtypes.BY_NAME[name].itemsize == size:
            return dtypes.BY_NAME[name].numpy
    if family == h5t.TIME and size == 4:
        return np.dtype(">i4" if stored == h5t.UNIX_D32BE else "<i4")
    try:
        dtype: np.dtype[Any] = stored.dtype
    except (TypeError, ValueError) as error:
        if family != h5t.COMPOUND:
            return np.dtype("V1", metadata={"unreadable": str(error)})
        members = range(stored.get_nmembers())
        names = [stored.get_member_name(k).decode(errors="backslashreplace") for k in members]
        return np.dtype([(names[k], element_dtype(stored.get_member_type(k))) for k in members])
    return dtype


def is_unreadable(dtype: np.dtype[Any]) -> bool:
    fields = (dtype[name] for name in dtype.names or ())
    return "unreadable" in (dtype.metadata or ()) or any(map(is_unreadable, fields))


def memory_type(dtype: np.dtype[Any], stored: Any) -> Any:
    """The HDF5 type in which to read values of type `stored` into an array of `dtype`."""
    notes = dict(dtype.metadata or {})
    if "unreadable" in notes:
        raise ValueError(f"{notes['unreadable']}; leave it out with columns=[...]")
    if stored.get_class() == h5t.TIME or dtype.name in _SMALL_FLOATS.values():
        # The stored type itself, so that no conversion touches the bits.
        kind = stored.copy()
        if dtype.itemsize == 2:
            kind.set_order(h5t.ORDER_NATIVE)
        return kind
    if stored.get_class() == h5t.BITFIELD:
        # h5py makes integers only of bitfields that use every bit; PyTables' booleans use one.
        return getattr(h5t, f"STD_B{8 * dtype.itemsize}{'BE' if dtype.str[0] == '>' else 'LE'}")
    if dtype.shape and _holds_bitfields(stored):
        return h5t.array_create(memory_type(dtype.base, stored.get_super()), dtype.shape)
    if not dtype.names:
        return h5t.py_create(dtype)
    kind = h5t.create(h5t.COMPOUND, dtype.itemsize)
    for name, (field, offset, *_) in (dtype.fields or {}).items():
        try:
            member = stored.get_member_type(stored.get_member_index(name.encode()))
            kind.insert(name.encode(), offset, memory_type(field, member))
        except ValueError as error:
            raise ValueError(f"field {name!r}: {error}") from None
    return kind


def _holds_bitfields(stored: Any) -> bool:
    return bool(stored.get_class() == h5t.ARRAY and stored.get_super().get_class() == h5t.BITFIELD)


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
    flat = ragged_items(array, np.dtype(items))
    return ragged_column(array, column_of(flat, partial(special_column, store, node)))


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
