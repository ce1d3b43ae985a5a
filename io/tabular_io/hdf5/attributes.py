"""HDF5 attributes, and small datasets, as attrs: Python scalars, NumPy arrays and lists."""

from __future__ import annotations

from typing import Any

import h5py
import numpy as np
from h5py import h5t

from tabular import dtypes
from tabular.jit import Array
from tabular_io.hdf5.element_types import memory_type
from tabular_io.hdf5.linked_files import FAULTS, Hdf5Object, LinkedFiles
from tabular_io.tensor_tables import metadata

# They tie datasets to their dimension scales, and mean nothing outside the file.
PLUMBING = ("DIMENSION_LIST", "REFERENCE_LIST", metadata.KEY)


def read_attrs(store: LinkedFiles, node: Hdf5Object) -> dict[str, Any]:
    """An object's attributes. One of a type that h5py cannot read has the value None."""
    holder, attrs = store.get(node), store.attrs(node)
    found = {}
    for name in attrs:
        if name not in PLUMBING:
            try:
                value = plain(attribute_value(attrs, name), holder)
            except FAULTS:
                value = None
            found[name if isinstance(name, str) else name.decode(errors="backslashreplace")] = value
    return found


def attribute_value(attrs: Any, name: str | bytes) -> Any:
    """`attrs[name]`, also for a bitfield of any precision."""
    attribute = attrs.get_id(name)
    stored = attribute.get_type()
    if stored.get_class() != h5t.BITFIELD or attribute.shape is None:
        return attrs[name]
    value = np.empty(attribute.shape, attribute.dtype)
    attribute.read(value, mtype=memory_type(value.dtype, stored))
    return value[()]


def plain(value: Any, holder: Any) -> Any:
    """A value as h5py gives it, with text decoded and references as paths."""
    match value:
        case h5py.Empty():
            return "" if value.dtype.kind == "S" else None
        case h5py.Reference():
            return holder.file[value].name if value else None
        case str():
            return plain(value.encode(errors="surrogateescape"), holder)
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return bytes(value)
        case np.void() if value.dtype.names:
            return {name: plain(value[name], holder) for name in value.dtype.names}
        case np.generic():
            return value.item()
        case np.ndarray():
            return _plain_array(value, holder)
    return value


def _plain_array(array: Array, holder: Any) -> Any:
    if not array.ndim:
        return plain(array[()], holder)
    if array.dtype.name in dtypes.BY_NAME:
        return array.astype(dtypes.BY_NAME[array.dtype.name].numpy)
    return [plain(item, holder) for item in array]
