"""DLPack in both directions, and the CUDA array interface.

A device's array library makes and takes the capsules. It may know neither bfloat16 nor float8, so
those travel through it as unsigned integers, and the capsule's type code is changed on the way.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.devices import CPU, Device, get_device
from tabular.dtypes import DType
from tabular.errors import DeviceError, SchemaError
from tabular.tensors.from_host import borrowed, from_numpy
from tabular.tensors.tensor import Tensor

#: Our name for each kind of device, by DLPack's number for it. 13 is CUDA's managed memory.
DEVICE_KINDS = {2: "cuda", 13: "cuda"}

_HOST = 1
_UNSIGNED = 1
_TYPE_CODES = {dtypes.bfloat16: 4, dtypes.float8_e4m3fn: 10, dtypes.float8_e5m2: 12}
# By the capsule's name: how far into its struct the type code is.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _type_code(capsule: object) -> ctypes.c_uint8:
    name = _capsule_name(capsule)
    if name not in _CODE_OFFSETS:
        raise BufferError(f"its capsule is named {name!r}")
    return ctypes.c_uint8.from_address(_capsule_pointer(capsule, name) + _CODE_OFFSETS[name])


def device_of(x: Tensor) -> tuple[int, int]:
    place: tuple[int, int] = (_HOST, 0) if x.device is CPU else x.read(x.device).__dlpack_device__()
    return place


def export(x: Tensor, copy: bool | None, **options: Any) -> Any:
    """A capsule over the tensor's own memory, or over a copy where sharing would be unsafe."""
    # PyTorch writes into read-only memory if asked, and cannot take a negative stride.
    if copy or (copy is None and (not _can_lend(x) or min(x.strides, default=0) < 0)):
        x = x.copy()
    if not _can_lend(x) and x.device is not CPU:
        raise BufferError(f"this tensor is read-only to others, which {x.device} cannot enforce")
    array = _lend(x)
    with x.device.active():
        if x.dtype not in _TYPE_CODES:
            return array.__dlpack__(**options)
        capsule = array.view(f"u{x.dtype.itemsize}").__dlpack__(**options)
    _type_code(capsule).value = _TYPE_CODES[x.dtype]
    return capsule


def cuda_array_interface(x: Tensor) -> dict[str, Any]:
    if x.device is CPU or x.dtype in _TYPE_CODES:
        raise AttributeError(f"a {x.dtype} tensor on {x.device} has no CUDA array interface")
    with x.device.active():
        described = _lend(x).__cuda_array_interface__
    return {**described, "data": (described["data"][0], not _can_lend(x))}


def _can_lend(x: Tensor) -> bool:
    """Whether others may write it. They may on one device only, or their writes would be lost."""
    return x.writable and x._storage.shared_on in (None, x.device)


def _lend(x: Tensor) -> Any:
    if not _can_lend(x):
        return x.read(x.device)
    array = x.write(x.device)
    x._storage.shared_on = x.device
    return array


def from_cuda_array(source: Any, device: Device[Any]) -> Tensor:
    """A tensor over the memory of an array that has the CUDA array interface."""
    _, is_read_only = source.__cuda_array_interface__["data"]
    return borrowed(device._borrow(source), device, writable=not is_read_only)


class _AsUnsigned:
    """Hands on another library's capsule, in a type that NumPy knows."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.dtype: DType | None = None

    def __dlpack_device__(self) -> Any:
        return self._source.__dlpack_device__()

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        code = _type_code(capsule)
        self.dtype = next(
            (kind for kind, known in _TYPE_CODES.items() if known == code.value), None
        )
        if self.dtype:
            code.value = _UNSIGNED
        return capsule


def from_dlpack(
    source: Any, /, *, device: str | Device[Any] | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor over the memory of another library's array, such as a PyTorch tensor.

    With `copy=True` it has memory of its own.
    """
    shared = _share(source)
    if device is not None and get_device(device) is not shared.device:
        if copy is False:
            raise DeviceError(f"an array on {shared.device} cannot go to {device} without a copy")
        shared = shared.to(device)
    return shared.copy() if copy else shared


def _share(source: Any) -> Tensor:
    if isinstance(source, Tensor):
        return source
    if isinstance(source, np.ndarray):
        return from_numpy(source)
    kind = type(source).__name__
    if not hasattr(source, "__dlpack__"):
        raise SchemaError(f"a {kind} cannot share its memory; tb.tensor(data) makes a copy")
    # PyTorch marks a tensor as negated or conjugated and leaves its memory as it was.
    if getattr(source, "is_neg", bool)():
        raise SchemaError("this tensor's negation is still pending; call .resolve_neg() first")
    try:
        place, wrapped = source.__dlpack_device__(), _AsUnsigned(source)
        if place[0] in DEVICE_KINDS:
            device = get_device(f"{DEVICE_KINDS[place[0]]}:{place[1]}")
            return borrowed(device._borrow(wrapped), device, wrapped.dtype)
        if place[0] != _HOST:
            raise DeviceError(f"this {kind} is on DLPack device {place}; move it to the cpu first")
        array = np.from_dlpack(wrapped)
    except (BufferError, RuntimeError, TypeError) as error:
        raise SchemaError(f"this {kind} cannot share its memory: {error}") from error
    return from_numpy(array.view(wrapped.dtype.numpy) if wrapped.dtype else array)
