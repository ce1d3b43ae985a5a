"""The array API standard's constants, data type functions and inspection utilities."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.devices import CPU, Device, get_device
from tabular.devices.registry import installed_plugins
from tabular.dtypes import DType, as_dtype
from tabular.errors import DeviceError, SchemaError, suggestion
from tabular.ops.definition import BOOLS, FLOATS, INTEGERS, NUMBERS, real_dtype
from tabular.tensors import layout
from tabular.tensors.conversion import DeviceLike
from tabular.tensors.masks import MOST_AXES
from tabular.tensors.tensor import DTypeLike, Tensor

__array_api_version__ = "2024.12"
"""The revision of the array API standard that `tabular` follows."""
e = math.e
"""Euler's number."""
inf = math.inf
"""Positive infinity."""
nan = math.nan
"""Not a number."""
newaxis = None
"""In an index, a new axis of size 1."""
pi = math.pi
"""The ratio of a circle's circumference to its diameter."""

_KINDS = {
    "bool": BOOLS,
    "signed integer": {"signed"},
    "unsigned integer": {"unsigned"},
    "integral": INTEGERS,
    "real floating": FLOATS,
    "complex floating": {"complex"},
    "numeric": NUMBERS,
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(value: Tensor | DTypeLike) -> DType:
    return value.dtype if isinstance(value, Tensor) else as_dtype(value)


def finfo(dtype: Tensor | DTypeLike, /) -> FloatInfo:
    """The precision and range of a float dtype, or of the parts of a complex one.

    >>> import tabular as tb
    >>> tb.finfo(tb.bfloat16).eps, tb.finfo(tb.float16).max
    (0.0078125, 65504.0)
    """
    import ml_dtypes

    if not (kind := real_dtype(_dtype_of(dtype))).is_float:
        raise SchemaError(f"finfo describes floats, not {kind}; for integers, use iinfo")
    info = ml_dtypes.finfo(kind.numpy)  # type: ignore[no-untyped-call]
    eps, most, least = float(info.eps), float(info.max), float(info.smallest_normal)
    return FloatInfo(info.bits, eps, most, -most, least, kind)


def iinfo(dtype: Tensor | DTypeLike, /) -> IntegerInfo:
    """The range of an integer dtype.

    >>> import tabular as tb
    >>> tb.iinfo(tb.int8)
    IntegerInfo(bits=8, max=127, min=-128, dtype=int8)
    """
    if not (kind := _dtype_of(dtype)).is_integer:
        raise SchemaError(f"iinfo describes integers, not {kind}; for floats, use finfo")
    info = np.iinfo(kind.numpy)
    return IntegerInfo(info.bits, info.max, info.min, kind)


def can_cast(source: Tensor | DTypeLike, target: DTypeLike, /) -> bool:
    """Whether promotion takes one dtype to another.

    >>> import tabular as tb
    >>> tb.can_cast(tb.uint8, tb.int16), tb.can_cast(tb.float16, tb.bfloat16)
    (True, False)
    """
    given, wanted = _dtype_of(source), as_dtype(target)
    return given is wanted or dtypes.promote(given, wanted) is wanted


def isdtype(dtype: DTypeLike, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether a dtype is another, is of a kind, or is either for some item of a tuple.

    The kinds are "bool", "signed integer", "unsigned integer", "integral", "real floating",
    "complex floating" and "numeric".

    >>> import tabular as tb
    >>> tb.isdtype(tb.bfloat16, ("integral", "real floating"))
    True
    """
    if isinstance(kind, tuple):
        return True in [isdtype(dtype, each) for each in kind]
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in _KINDS:
        raise SchemaError(f"no kind of dtype {kind!r}{suggestion(kind, _KINDS)}")
    return as_dtype(dtype).kind in _KINDS[kind]


def broadcast_shapes(*shapes: layout.ShapeLike) -> tuple[int, ...]:
    """The shape to which all of these stretch.

    >>> import tabular as tb
    >>> tb.broadcast_shapes((3, 1), (4,))
    (3, 4)
    """
    return layout.broadcast_shapes(*map(layout.as_shape, shapes))


class NamespaceInfo:
    """What tensors can do, and their dtypes, which are the same on every device."""

    def capabilities(self) -> dict[str, Any]:
        """The standard's optional features."""
        optional = dict.fromkeys(["boolean indexing", "data-dependent shapes"], True)
        return {**optional, "max dimensions": MOST_AXES}

    def default_device(self) -> Device[Any]:
        """The CPU."""
        return CPU

    def devices(self) -> list[Device[Any]]:
        """The CPU, and the first device of each other kind that opens."""
        found: list[Device[Any]] = [CPU]
        for kind in installed_plugins():
            with suppress(DeviceError):
                found.append(get_device(kind))
        return found

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        """The dtypes of Python's numbers, and of positions."""
        inexact = {"real floating": dtypes.float64, "complex floating": dtypes.complex128}
        return {**inexact, "integral": dtypes.int64, "indexing": dtypes.int64}

    def dtypes(
        self, *, device: DeviceLike = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes by name. It has no float smaller than `float32`."""
        standard = (x for x in dtypes.DTYPES if not x.is_small_float)
        return {x.name: x for x in standard if kind is None or isdtype(x, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """The standard's inspection utilities.

    >>> import tabular as tb
    >>> list(tb.__array_namespace_info__().dtypes(kind="real floating"))
    ['float32', 'float64']
    """
    return NamespaceInfo()
