"""HDF5's types as NumPy dtypes and back, including those that h5py widens or refuses."""

from __future__ import annotations

from typing import Any

import numpy as np
from h5py import h5t

from tabular import dtypes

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
