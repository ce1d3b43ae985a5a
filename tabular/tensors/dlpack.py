"""DLPack in both directions.

NumPy makes and takes the capsules. It knows neither bfloat16 nor float8, so those travel through
it as unsigned integers, and the type code in the capsule is changed on the way.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.devices import CPU
from tabular.dtypes import DType
from tabular.errors import DeviceError, SchemaError
from tabular.tensors.hosting import from_numpy
from tabular.tensors.tensor import Tensor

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
    if copy or (copy is None and (not x.writable or min(x.strides, default=0) < 0)):
        x = x.copy()
    array = x.write(x.device) if x.writable else x.read(x.device)
    x.storage.shared |= x.writable and x.device is CPU
    if x.dtype not in _TYPE_CODES:
        return array.__dlpack__(**options)
    capsule = array.view(f"u{x.dtype.itemsize}").__dlpack__(**options)
    _type_code(capsule).value = _TYPE_CODES[x.dtype]
    return capsule


class _AsUnsigned:
    """Hands NumPy another library's capsule, in a type that NumPy knows."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.dtype: DType | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        code = _type_code(capsule)
        self.dtype = next(
            (kind for kind, known in _TYPE_CODES.items() if known == code.value), None
        )
        if self.dtype:
            code.value = _UNSIGNED
        return capsule


def from_dlpack(source: Any, /) -> Tensor:
    """A tensor over the memory of another library's array, such as a PyTorch tensor."""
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
        if (place := source.__dlpack_device__())[0] != _HOST:
            raise DeviceError(
                f"this {kind} is on DLPack device {place}, not the cpu; move it first"
            )
        array = np.from_dlpack(wrapped := _AsUnsigned(source))
    except (BufferError, RuntimeError, TypeError) as error:
        raise SchemaError(f"this {kind} cannot share its memory: {error}") from error
    return from_numpy(array.view(wrapped.dtype.numpy) if wrapped.dtype else array)
