"""The scalar types of the kernel language, and the names used to annotate kernels."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeAlias, TypeVar

import numpy as np

from tabular.jit.errors import KernelCompileError

T = TypeVar("T")

#: A flat, contiguous array. The kernel is specialised on its element type.
Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
#: A number, or a short vector of them, whose type is settled when the kernel is specialised.
Scalar: TypeAlias = Any
#: A parameter whose value is compiled in, so that each new value compiles the kernel again.
Const: TypeAlias = Annotated[T, "compile-time constant"]


class ScalarType:
    """A machine type. Calling it converts: integers wrap, floats truncate and saturate."""

    def __init__(self, name: str, bits: int) -> None:
        self.name = name
        self.bits = bits
        self.size = max(bits // 8, 1)
        self.is_bool = name == "bool"
        self.is_float = name.startswith("float")
        self.is_signed = name.startswith("int")
        self.is_integer = not (self.is_bool or self.is_float)
        self.min = -(1 << bits - 1) if self.is_signed else 0
        self.max = (1 << bits - self.is_signed) - 1
        self._numpy: Any = None if bits == 128 else np.dtype(name).type

    def __repr__(self) -> str:
        return self.name

    def __call__(self, value: Scalar) -> Scalar:
        if isinstance(value, np.ndarray):
            return np.array([self(lane) for lane in value], self.name)
        if not self.is_integer:
            return self._numpy(value)
        if isinstance(value, (float, np.floating)):
            value = 0 if value != value else min(max(float(value), self.min), self.max)
        wrapped = (int(value) - self.min) % (1 << self.bits) + self.min
        return WideInteger(wrapped, self) if self.bits == 128 else self._numpy(wrapped)

    def holds(self, other: ScalarType) -> bool:
        """Whether every value of `other` is also a value of this type."""
        if self.is_float:
            return other.bits <= (self.bits if other.is_float else self.bits // 2)
        return not other.is_float and self.min <= other.min and other.max <= self.max


boolean = ScalarType("bool", 1)
i8, i16, i32, i64, i128 = (ScalarType(f"int{bits}", bits) for bits in (8, 16, 32, 64, 128))
u8, u16, u32, u64, u128 = (ScalarType(f"uint{bits}", bits) for bits in (8, 16, 32, 64, 128))
f32, f64 = ScalarType("float32", 32), ScalarType("float64", 64)

_NARROWEST_FIRST = (boolean, u8, i8, u16, i16, u32, i32, u64, i64, u128, i128, f32, f64)
_BY_NAME = {kind.name: kind for kind in _NARROWEST_FIRST}


def scalar_type(dtype: np.dtype[Any] | str) -> ScalarType:
    """The kernel type of a NumPy dtype or of its name."""
    name = dtype if isinstance(dtype, str) else dtype.name if dtype.isnative else dtype.str
    if name not in _BY_NAME:
        raise KernelCompileError(f"kernels have no {name} type; view the array as plain numbers")
    return _BY_NAME[name]


@cache
def common_type(left: ScalarType, right: ScalarType) -> ScalarType | None:
    """NumPy's promotion, but None where it would turn two integers into a float."""
    if left.is_float or right.is_float:
        return f32 if f32.holds(left) and f32.holds(right) else f64
    widest = max(left.bits, right.bits, 64)
    fitting = (kind for kind in _NARROWEST_FIRST if not kind.is_float and kind.bits <= widest)
    return next((kind for kind in fitting if kind.holds(left) and kind.holds(right)), None)


def _wrapping(operation: Callable[[int, int], int], reflected: bool = False) -> Any:
    def method(self: WideInteger, other: Scalar) -> Scalar:
        left, right = (other, self) if reflected else (self, other)
        return self.type(operation(int(left), int(right)))

    return method


class WideInteger(int):
    """A 128-bit integer, for kernels that run as plain Python: NumPy has none."""

    __array_ufunc__ = None  # makes NumPy scalars leave the operation to us
    type: ScalarType

    def __new__(cls, value: int, kind: ScalarType) -> WideInteger:
        self = super().__new__(cls, value)
        self.type = kind
        return self

    __add__ = __radd__ = _wrapping(operator.add)
    __mul__ = __rmul__ = _wrapping(operator.mul)
    __and__ = __rand__ = _wrapping(operator.and_)
    __or__ = __ror__ = _wrapping(operator.or_)
    __xor__ = __rxor__ = _wrapping(operator.xor)
    __sub__ = _wrapping(operator.sub)
    __rsub__ = _wrapping(operator.sub, reflected=True)
    __lshift__ = _wrapping(operator.lshift)
    __rshift__ = _wrapping(operator.rshift)

    def __neg__(self) -> Scalar:
        return self.type(-int(self))

    def __invert__(self) -> Scalar:
        return self.type(~int(self))
