"""The 17 tensor dtypes and how they promote."""

from __future__ import annotations

from functools import cache, reduce
from typing import Any, Literal

import numpy as np

from tabular.caching import cached_property
from tabular.errors import SchemaError, suggestion

Kind = Literal["bool", "signed", "unsigned", "float", "complex"]


class DataType:
    """The type of a column. A tensor's `DType` is one; `tabular.column.types` has the others."""

    @property
    def name(self) -> str:
        """The type as text, in the form that `schema=` accepts."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.name


class DType(DataType):
    """The type of a tensor's elements. There is one object for each, so compare with `is`."""

    def __init__(self, name: str, kind: Kind, itemsize: int) -> None:
        self._name = name
        self.kind = kind
        self.itemsize = itemsize
        self.is_bool = kind == "bool"
        self.is_signed = kind == "signed"
        self.is_unsigned = kind == "unsigned"
        self.is_integer = self.is_signed or self.is_unsigned
        self.is_float = kind == "float"
        self.is_complex = kind == "complex"
        self.is_small_float = self.is_float and itemsize < 4

    @property
    def name(self) -> str:
        return self._name

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        """The same dtype in NumPy, or in ml_dtypes where NumPy lacks it."""
        if self.name.startswith(("bfloat", "float8")):
            import ml_dtypes

            extension: np.dtype[Any] = np.dtype(getattr(ml_dtypes, self.name))
            return extension
        return np.dtype(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


bool_ = DType("bool", "bool", 1)
int8 = DType("int8", "signed", 1)
int16 = DType("int16", "signed", 2)
int32 = DType("int32", "signed", 4)
int64 = DType("int64", "signed", 8)
uint8 = DType("uint8", "unsigned", 1)
uint16 = DType("uint16", "unsigned", 2)
uint32 = DType("uint32", "unsigned", 4)
uint64 = DType("uint64", "unsigned", 8)
float8_e4m3fn = DType("float8_e4m3fn", "float", 1)
float8_e5m2 = DType("float8_e5m2", "float", 1)
float16 = DType("float16", "float", 2)
bfloat16 = DType("bfloat16", "float", 2)
float32 = DType("float32", "float", 4)
float64 = DType("float64", "float", 8)
complex64 = DType("complex64", "complex", 8)
complex128 = DType("complex128", "complex", 16)

INTEGERS = (int8, int16, int32, int64, uint8, uint16, uint32, uint64)
FLOATS = (float8_e4m3fn, float8_e5m2, float16, bfloat16, float32, float64)
DTYPES = (bool_, *INTEGERS, *FLOATS, complex64, complex128)
BY_NAME = {dtype.name: dtype for dtype in DTYPES}


def as_dtype(value: Any) -> DType:
    """The dtype meant by a `DType`, its name, a NumPy dtype or a Python number type."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str):
        if value in BY_NAME:
            return BY_NAME[value]
        raise SchemaError(f"no dtype {value!r}{suggestion(value, BY_NAME)}")
    if isinstance(value, np.dtype | type):
        return from_numpy_dtype(np.dtype(value))
    raise SchemaError(f"{value!r} is not a tensor dtype; use one of {', '.join(BY_NAME)}")


@cache
def from_numpy_dtype(dtype: np.dtype[Any]) -> DType:
    """Our dtype for one of NumPy's, whatever its byte order."""
    if dtype.name not in BY_NAME:
        raise SchemaError(f"a tensor cannot hold {dtype}; its dtypes are {', '.join(BY_NAME)}")
    return BY_NAME[dtype.name]


def promote(*dtypes: DType) -> DType:
    """The dtype in which these meet: NumPy 2's table, extended to bfloat16 and float8.

    >>> promote(int8, uint8), promote(bfloat16, float16), promote(float8_e5m2, int8)
    (int16, float32, float16)
    """
    return reduce(_promote_pair, dtypes, dtypes[0])


@cache
def _promote_pair(left: DType, right: DType) -> DType:
    pair = {float16 if dtype.is_float and dtype.itemsize == 1 else dtype for dtype in (left, right)}
    if bfloat16 in pair:
        # Its 8 bits of precision hold any one-byte integer, but not a float16.
        if all(dtype is bfloat16 or dtype.itemsize == 1 for dtype in pair):
            return bfloat16
        pair = pair - {bfloat16} | {float32}
    return from_numpy_dtype(np.result_type(*(dtype.numpy for dtype in pair)))


def promote_scalar(dtype: DType, scalar: complex) -> DType:
    """The dtype in which `dtype` meets a Python number, which adapts where its kind allows."""
    if isinstance(scalar, bool):
        return promote(dtype)
    if isinstance(scalar, int):
        return int64 if dtype.is_bool else promote(dtype)
    inexact = promote(dtype) if dtype.is_float or dtype.is_complex else float64
    return inexact if isinstance(scalar, float) else promote(inexact, complex64)
