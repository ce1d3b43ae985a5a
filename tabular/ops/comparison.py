"""Comparisons by IEEE's rules, and tests for special floats."""

from __future__ import annotations

from math import inf

from tabular.jit import Scalar, boolean, kernel
from tabular.jit.language import select, type_of
from tabular.ops.definition import BOOLS, NUMBERS, REALS, comparison, elementwise, same
from tabular.ops.graph import Node
from tabular.ops.logic import where


@kernel
def _equal_complex(x: Scalar, y: Scalar) -> Scalar:
    return (x[0] == y[0]) & (x[1] == y[1])


@elementwise(comparison, BOOLS | NUMBERS, complex=_equal_complex, onnx="Equal")
def equal(x: Scalar, y: Scalar) -> Scalar:
    """Whether `x == y`."""
    return x == y


@kernel
def _not_equal_complex(x: Scalar, y: Scalar) -> Scalar:
    return ~_equal_complex(x, y)


@elementwise(comparison, BOOLS | NUMBERS, complex=_not_equal_complex)
def not_equal(x: Scalar, y: Scalar) -> Scalar:
    """Whether `x != y`."""
    return x != y


@elementwise(comparison, BOOLS | REALS, onnx="Less")
def less(x: Scalar, y: Scalar) -> Scalar:
    """Whether `x < y`."""
    return x < y


@elementwise(comparison, BOOLS | REALS, onnx="LessOrEqual")
def less_equal(x: Scalar, y: Scalar) -> Scalar:
    """Whether `x <= y`."""
    return x <= y


@elementwise(comparison, BOOLS | REALS, onnx="Greater")
def greater(x: Scalar, y: Scalar) -> Scalar:
    """Whether `x > y`."""
    return x > y


@elementwise(comparison, BOOLS | REALS, onnx="GreaterOrEqual")
def greater_equal(x: Scalar, y: Scalar) -> Scalar:
    """Whether `x >= y`."""
    return x >= y


@kernel
def _isnan_complex(x: Scalar) -> Scalar:
    return (x[0] != x[0]) | (x[1] != x[1])


@elementwise(comparison, BOOLS | NUMBERS, complex=_isnan_complex, sql=("isnan",), onnx="IsNaN")
def isnan(x: Scalar) -> Scalar:
    """Whether `x`, or either part of it, is NaN."""
    return x != x


@kernel
def _isinf_complex(x: Scalar) -> Scalar:
    return (abs(x[0]) == inf) | (abs(x[1]) == inf)


@elementwise(comparison, BOOLS | NUMBERS, complex=_isinf_complex, sql=("isinf",), onnx="IsInf")
def isinf(x: Scalar) -> Scalar:
    """Whether `x`, or either part of it, is infinite."""
    return abs(x) == inf if type_of(x).is_float else boolean(False)


@kernel
def _isfinite_complex(x: Scalar) -> Scalar:
    return (abs(x[0]) < inf) & (abs(x[1]) < inf)


@elementwise(comparison, BOOLS | NUMBERS, complex=_isfinite_complex, sql=("isfinite",))
def isfinite(x: Scalar) -> Scalar:
    """Whether `x` is neither infinite nor NaN."""
    return abs(x) < inf if type_of(x).is_float else boolean(True)


def _to_the_winner(grad: Node, out: Node, x: Node, y: Node) -> tuple[Node, Node]:
    share = where(equal(x, y), grad / 2, grad)
    return where(equal(x, out), share, 0), where(equal(y, out), share, 0)


@elementwise(same, BOOLS | REALS, gradient=_to_the_winner, onnx="Max")
def maximum(x: Scalar, y: Scalar) -> Scalar:
    """The greater of the two, or NaN if either is."""
    return select((x > y) | (x != x), x, y)


@elementwise(same, BOOLS | REALS, gradient=_to_the_winner, onnx="Min")
def minimum(x: Scalar, y: Scalar) -> Scalar:
    """The lesser of the two, or NaN if either is."""
    return select((x < y) | (x != x), x, y)
