"""The op graph: typed nodes that each stand for one number per element.

A graph knows nothing of shapes or nulls. Frames carry validity through it as boolean nodes.
Nodes compare by identity, so a node that is used twice is computed once.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from math import inf, nextafter
from typing import TYPE_CHECKING, TypeAlias

from tabular import dtypes
from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.jit import Scalar, kernel

if TYPE_CHECKING:
    from tabular.ops.definition import Op

Operand: TypeAlias = "Node | complex"

#: The dtype of wide decimals. No op's rule knows it, so it goes only to `cast` and `invoke`.
INT128 = DType("int128", "signed", 16)

# The least size that rounds to more than a narrow float can hold.
_OVERFLOWS_AT = {
    dtypes.float8_e4m3fn: nextafter(464, inf),
    dtypes.float8_e5m2: 2.0**16 - 2.0**12,
    dtypes.float16: 2.0**16 - 2.0**4,
    dtypes.bfloat16: 2.0**128 - 2.0**119,
    dtypes.float32: 2.0**128 - 2.0**103,
    dtypes.complex64: 2.0**128 - 2.0**103,
}


def _operator(name: str, swapped: bool = False) -> Callable[[Node, Operand], Node]:
    return lambda x, y: _op(name)(y, x) if swapped else _op(name)(x, y)


class Node:
    """One number per element. Arithmetic on nodes builds more nodes. None is ever changed."""

    dtype: DType
    operands: tuple[Node, ...] = ()

    __add__ = _operator("add")
    __radd__ = _operator("add", swapped=True)
    __sub__ = _operator("subtract")
    __rsub__ = _operator("subtract", swapped=True)
    __mul__ = _operator("multiply")
    __rmul__ = _operator("multiply", swapped=True)
    __truediv__ = _operator("divide")
    __rtruediv__ = _operator("divide", swapped=True)
    __lt__ = _operator("less")
    __le__ = _operator("less_equal")
    __gt__ = _operator("less", swapped=True)
    __ge__ = _operator("less_equal", swapped=True)
    __and__ = _operator("bitwise_and")
    __or__ = _operator("bitwise_or")

    def __neg__(self) -> Node:
        return _op("negative")(self)

    def __invert__(self) -> Node:
        return _op("bitwise_invert")(self)


class Input(Node):
    """The elements of the input array numbered `slot`; if `constant`, its only element.

    `stride` counts the elements from one row to the next.
    """

    def __init__(self, dtype: DType, slot: int, constant: bool = False, stride: int = 1) -> None:
        self.dtype, self.slot, self.constant, self.stride = dtype, slot, constant, stride


class Literal(Node):
    """A number. It reaches the kernel as an argument, so that changing it compiles nothing."""

    def __init__(self, dtype: DType, value: complex) -> None:
        self.dtype, self.value = dtype, value


class Lookup(Node):
    """`inputs[slot][index]`, for an index that is known to be in range."""

    def __init__(self, dtype: DType, slot: int, index: Node) -> None:
        self.dtype, self.slot, self.index, self.operands = dtype, slot, index, (index,)


class Cast(Node):
    """An unchecked conversion: integers wrap, and floats truncate and saturate.

    Small floats are computed in float32. Only a cast that `rounds`, or storing, narrows them.
    """

    def __init__(self, dtype: DType, operand: Node, rounds: bool = True) -> None:
        self.dtype, self.operand, self.rounds, self.operands = dtype, operand, rounds, (operand,)


class Apply(Node):
    """An op on operands that already have the dtypes that its rule asks for."""

    def __init__(self, dtype: DType, op: Op, arguments: tuple[Node, ...]) -> None:
        self.dtype, self.op = dtype, op
        self.arguments = self.operands = arguments


class Invoke(Node):
    """A kernel's result. Arguments other than nodes are compiled in: integers, kernels or types."""

    def __init__(self, dtype: DType, function: object, arguments: tuple[object, ...]) -> None:
        self.dtype, self.function, self.arguments = dtype, function, arguments
        self.operands = tuple([argument for argument in arguments if isinstance(argument, Node)])


def invoke(function: object, dtype: DType, *arguments: object) -> Node:
    return Invoke(dtype, function, arguments)


def invoke_for_pair(function: object, dtype: DType, *arguments: object) -> tuple[Node, Node]:
    """The two results of a kernel that returns a number and a boolean."""
    pair = invoke(function, dtype, *arguments)
    return invoke(_item, dtype, pair, 0), invoke(_item, dtypes.bool_, pair, 1)


@kernel
def _item(items: tuple[Scalar, ...], position: int) -> Scalar:
    return items[position]


def cast(node: Node, dtype: DType) -> Node:
    """The node converted to `dtype`, unchecked; `tabular.ops.casts.fits` is the check."""
    return node if node.dtype is dtype and not dtype.is_small_float else Cast(dtype, node)


def literal(value: complex, dtype: DType | None = None) -> Literal:
    """A Python number as a node: of `dtype`, which must hold it, or else of its natural dtype."""
    dtype = dtype or natural_dtype(value)
    if not fits_number(value, dtype):
        raise SchemaError(f"{value} does not fit in {dtype}; cast to a wider dtype first")
    return Literal(dtype, value)


def natural_dtype(value: complex) -> DType:
    """The dtype of a Python number that meets no other."""
    if isinstance(value, int) and not isinstance(value, bool) and value >= 1 << 63:
        return dtypes.uint64
    return dtypes.promote_scalar(dtypes.bool_, value)


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer dtype."""
    bits = 8 * dtype.itemsize
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.is_signed else (0, (1 << bits) - 1)


def fits_integer(value: complex, dtype: DType) -> bool:
    """Whether a Python number is an integer within the dtype's range."""
    low, high = integer_range(dtype)
    return isinstance(value, int) and low <= value <= high


def fits_number(value: complex, dtype: DType) -> bool:
    """Whether a Python number is within the dtype's range. Rounding to a float does not count."""
    if dtype.is_integer:
        return fits_integer(value, dtype)
    limit = _OVERFLOWS_AT.get(dtype, 2**1024 - 2**970)
    return not (limit <= abs(value.real) < inf or limit <= abs(value.imag) < inf)


@cache
def _op(name: str) -> Callable[..., Node]:
    from tabular.ops.catalog import OPS

    return OPS[name]
