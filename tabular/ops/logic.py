"""Boolean and bitwise ops, and `where`."""

from __future__ import annotations

from tabular.jit import Scalar, kernel
from tabular.jit.language import select
from tabular.ops.definition import BOOLS, INTEGERS, NUMBERS, choice, elementwise, logical, same
from tabular.ops.graph import Node


@kernel
def _where_complex(condition: Scalar, x: Scalar, y: Scalar) -> Scalar:
    return select(condition, x[0], y[0]), select(condition, x[1], y[1])


def _to_the_chosen(grad: Node, out: Node, test: Node, *sides: Node) -> tuple[None, Node, Node]:
    return None, where(test, grad, 0), where(test, 0, grad)


@elementwise(
    choice,
    BOOLS | NUMBERS,
    complex=_where_complex,
    gradient=_to_the_chosen,
    onnx="Where",
)
def where(condition: Scalar, x: Scalar, y: Scalar) -> Scalar:
    """`x` where the condition holds, else `y`."""
    return select(condition, x, y)


@elementwise(logical, BOOLS, onnx="And")
def logical_and(x: Scalar, y: Scalar) -> Scalar:
    """Whether both are true."""
    return x & y


@elementwise(logical, BOOLS, onnx="Or")
def logical_or(x: Scalar, y: Scalar) -> Scalar:
    """Whether either is true."""
    return x | y


@elementwise(logical, BOOLS, onnx="Xor")
def logical_xor(x: Scalar, y: Scalar) -> Scalar:
    """Whether exactly one is true."""
    return x ^ y


@elementwise(logical, BOOLS, onnx="Not")
def logical_not(x: Scalar) -> Scalar:
    """Whether `x` is false."""
    return ~x


@elementwise(same, BOOLS | INTEGERS, onnx="BitwiseAnd")
def bitwise_and(x: Scalar, y: Scalar) -> Scalar:
    """The bits set in both."""
    return x & y


@elementwise(same, BOOLS | INTEGERS, onnx="BitwiseOr")
def bitwise_or(x: Scalar, y: Scalar) -> Scalar:
    """The bits set in either."""
    return x | y


@elementwise(same, BOOLS | INTEGERS, sql=("xor",), onnx="BitwiseXor")
def bitwise_xor(x: Scalar, y: Scalar) -> Scalar:
    """The bits set in exactly one."""
    return x ^ y


@elementwise(same, BOOLS | INTEGERS, onnx="BitwiseNot")
def bitwise_invert(x: Scalar) -> Scalar:
    """Every bit flipped."""
    return ~x


@elementwise(same, INTEGERS)
def bitwise_left_shift(x: Scalar, count: Scalar) -> Scalar:
    """`x` shifted up; 0 once the count reaches the dtype's width."""
    return x << count


@elementwise(same, INTEGERS)
def bitwise_right_shift(x: Scalar, count: Scalar) -> Scalar:
    """`x` shifted down, keeping its sign."""
    return x >> count
