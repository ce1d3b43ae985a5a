"""Tensors over host data: NumPy arrays, and Python numbers and lists."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.devices import CPU, Device, get_device
from tabular.dtypes import DType, from_numpy_dtype
from tabular.errors import ComputeError, SchemaError
from tabular.jit import Array
from tabular.memory.storage import Storage
from tabular.tensors.layout import Layout
from tabular.tensors.masks import fill_masks, is_masked_array
from tabular.tensors.tensor import Tensor, adopt


def from_numpy(array: Array, /) -> Tensor:
    """A tensor over the array's own memory, so that a write to either shows in both.

    >>> import numpy as np, tabular as tb
    >>> array = np.zeros(3)
    >>> tb.from_numpy(array)[1] = 5
    >>> array
    array([0., 5., 0.])
    """
    if not isinstance(array, np.ndarray):
        raise SchemaError(f"from_numpy takes a NumPy array, not {type(array).__name__}; use tensor")
    array = _plain(array)
    dtype = from_numpy_dtype(array.dtype)
    if not _can_borrow(array):
        raise SchemaError(
            f"an array of {array.dtype.str} with byte strides {array.strides} cannot be shared; "
            "tb.tensor(array) copies it"
        )
    if array.flags.c_contiguous:
        memory = array.reshape(-1).view(np.uint8)
        storage = Storage(CPU, memory, array.nbytes, shared=True)
        return Tensor(storage, dtype, array.shape, writable=array.flags.writeable)
    strides = tuple(stride // dtype.itemsize for stride in array.strides)
    low, count = Layout(array.shape, strides).extent
    lowest = array[tuple(slice(-1, None) if stride < 0 else slice(1) for stride in strides)]
    start, nbytes = lowest.reshape(1).view(np.uint8), count * dtype.itemsize
    storage = Storage(CPU, np.lib.stride_tricks.as_strided(start, (nbytes,), (1,)), nbytes, True)
    writable = array.flags.writeable and count >= array.size
    return Tensor(storage, dtype, array.shape, strides, -low, CPU, writable)


def borrowed(
    array: Any, device: Device[Any], dtype: DType | None = None, writable: bool = True
) -> Tensor:
    """A tensor over a device's array that someone else can write. `dtype` is what its bits mean."""
    dtype = dtype or from_numpy_dtype(array.dtype)
    if any(place % dtype.itemsize for place in array.strides):
        raise SchemaError(f"an array of {dtype} with byte strides {array.strides} cannot be shared")
    strides = tuple(stride // dtype.itemsize for stride in array.strides)
    low, count = Layout(array.shape, strides).extent
    memory = device._bytes_under(array, low * dtype.itemsize, count * dtype.itemsize)
    storage = Storage(device, memory, count * dtype.itemsize, shared=True)
    writable = writable and count >= array.size
    return Tensor(storage, dtype, array.shape, strides, -low, device, writable)


def _can_borrow(array: Array) -> bool:
    return array.dtype.isnative and not any(stride % array.itemsize for stride in array.strides)


def _has_masked(array: Array) -> bool:
    return is_masked_array(array) and not array.dtype.names and np.ma.is_masked(array)


def _plain(array: Array) -> Array:
    if _has_masked(array):
        raise SchemaError(
            "a tensor has no missing values, so a masked array cannot be shared; "
            "tb.tensor(array) copies floats with NaN in their place"
        )
    return np.asarray(array)


def is_array(value: Any) -> bool:
    """Whether this is a tensor, or any library's array. A NumPy scalar is not one."""
    return hasattr(type(value), "__array__") and not isinstance(value, np.generic)


def is_cuda_array(value: Any) -> bool:
    """Whether this is an array on a GPU that DLPack cannot share."""
    return not hasattr(value, "__dlpack__") and hasattr(value, "__cuda_array_interface__")


def as_tensor(data: Any, card: str | Device[Any] | None = None) -> Tensor:
    """`data` as a tensor, sharing its memory if it can. `card` is where a CUDA array is."""
    if isinstance(data, Tensor):
        return data
    if isinstance(data, np.ndarray) and _can_borrow(data) and not _has_masked(data):
        return from_numpy(data)
    if hasattr(data, "__dlpack__") and not isinstance(data, np.ndarray):
        from tabular.tensors.dlpack import from_dlpack

        return from_dlpack(data)
    if is_cuda_array(data):
        from tabular.tensors.dlpack import from_cuda_array

        return from_cuda_array(data, get_device("cuda" if card in (None, "cpu", CPU) else card))
    return copy_of_host_data(data)


def from_device_array(array: Any, device: Device[Any]) -> Tensor:
    """A tensor of an array that the device's namespace has just made."""
    if device is CPU:
        return adopt(array)
    dtype = from_numpy_dtype(array.dtype)
    made = Tensor(Storage.allocate(array.nbytes, device), dtype, array.shape, device=device)
    made.write(device)[...] = array
    return made


def copy_of_host_data(data: Any, intended: DType | None = None) -> Tensor:
    """A new tensor in the data's natural dtype. `intended` is what it will be converted to."""
    data = fill_masks(data, intended is not None and (intended.is_float or intended.is_complex))
    try:
        array = np.array(data, order="C")
    except ValueError as error:
        raise SchemaError(f"a tensor's rows must all have one shape: {error}") from None
    if array.dtype == object or (isinstance(data, list | tuple) and _may_be_rounded(array)):
        array = _large_numbers(np.array(data, object), intended)
    if array.dtype.kind in "OUS":
        odd = next((x for x in array.ravel().tolist() if not isinstance(x, int | float)), data)
        hint = "" if array.ndim else "; for a frame's column, use a method of tb.col(name)"
        raise SchemaError(f"a tensor holds numbers, not {type(odd).__name__}{hint}")
    return adopt(array)


def _may_be_rounded(array: Array) -> bool:
    return array.dtype == float and bool((abs(array) >= 2.0**53).any())


def _large_numbers(items: Array, intended: DType | None) -> Array:
    """NumPy turns integers into floats or objects when no one of its dtypes holds them all."""
    numbers = items.ravel().tolist()
    if not numbers or not all(
        isinstance(item, int | float | np.integer | np.floating) for item in numbers
    ):
        return items
    wants_integers = all(isinstance(item, int | np.integer) for item in numbers)
    wants_integers = intended.is_integer if intended else wants_integers
    try:
        if not wants_integers:
            return items.astype(np.float64)
        whole = [int(item) for item in numbers]
        return np.array(whole, np.int64 if max(whole) < 1 << 63 else np.uint64).reshape(items.shape)
    except (OverflowError, ValueError):
        wanted = intended or "any integer dtype; ask for dtype=tb.float64 to round them"
        raise ComputeError(
            f"numbers from {min(numbers)} to {max(numbers)} do not fit in {wanted}"
        ) from None
