"""bfloat16 and float8 as float32, for formats that lack them, and back with the same bits."""

from __future__ import annotations

from functools import cache

import numpy as np

from tabular import dtypes
from tabular.dtypes import DType
from tabular.jit import Array

_FRACTION_BITS = {dtypes.bfloat16: 7, dtypes.float8_e4m3fn: 3, dtypes.float8_e5m2: 2}
WIDENED = {dtype.name: dtype for dtype in _FRACTION_BITS}


def widen(array: Array) -> Array:
    """float32 for one of these dtypes, keeping NaN payloads too; any other array as it is."""
    if array.dtype.name not in WIDENED:
        return array
    return np.asarray(_as_float32(WIDENED[array.dtype.name])[array.view(f"u{array.itemsize}")])


def widened_dtype(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    return np.dtype(np.float32) if dtype.name in WIDENED else dtype


def narrow(array: Array, dtype: DType) -> Array:
    """Undo `widen`. Raises `ValueError` if another program has since stored finer values."""
    if array.dtype.name != "float32":
        raise ValueError(f"it is stored as {array.dtype}, but the metadata says {dtype}")
    wide = np.asarray(array, np.float32, order="C").reshape(-1)
    with np.errstate(all="ignore"):
        result: Array = wide.astype(dtype.numpy)
        nans = np.isnan(wide)
    bits, width = wide[nans].view(np.uint32), 8 * dtype.itemsize
    kept = bits >> 31 << (width - 1) | bits >> (23 - _FRACTION_BITS[dtype]) & (1 << width - 1) - 1
    result.view(f"u{dtype.itemsize}")[nans] = kept
    if (widen(result).view(np.uint32) != wide.view(np.uint32)).any():
        raise ValueError(f"the metadata says {dtype}, which cannot hold the values now stored")
    return result.reshape(array.shape)


@cache
def _as_float32(dtype: DType) -> Array:
    """The value of each bit pattern."""
    width, fraction = 8 * dtype.itemsize, _FRACTION_BITS[dtype]
    patterns = np.arange(1 << width, dtype=np.uint32)
    with np.errstate(all="ignore"):
        table: Array = patterns.astype(f"u{dtype.itemsize}").view(dtype.numpy).astype(np.float32)
        nans = np.isnan(table)
    payloads = (patterns & (1 << fraction) - 1) << (23 - fraction)
    table.view(np.uint32)[nans] = (patterns >> (width - 1) << 31 | 0x7F800000 | payloads)[nans]
    return table
