"""Rounding to whole numbers. Integers pass through."""

from __future__ import annotations

from tabular.jit import Scalar, kernel, language
from tabular.jit.language import copysign, rint, select, type_of
from tabular.ops.definition import BOOLS, NUMBERS, REALS, elementwise, same


@elementwise(same, BOOLS | REALS, sql=("floor",), onnx="Floor")
def floor(x: Scalar) -> Scalar:
    """The nearest whole number that is not above `x`."""
    return language.floor(x) if type_of(x).is_float else x


@elementwise(same, BOOLS | REALS, sql=("ceil", "ceiling"), onnx="Ceil")
def ceil(x: Scalar) -> Scalar:
    """The nearest whole number that is not below `x`."""
    return language.ceil(x) if type_of(x).is_float else x


@elementwise(same, BOOLS | REALS, sql=("trunc",))
def trunc(x: Scalar) -> Scalar:
    """The nearest whole number toward zero."""
    return language.trunc(x) if type_of(x).is_float else x


@kernel
def _round_complex(x: Scalar) -> Scalar:
    return rint(x[0]), rint(x[1])


@elementwise(same, BOOLS | NUMBERS, name="round", complex=_round_complex, onnx="Round")
def round_half_even(x: Scalar) -> Scalar:
    """The nearest whole number, with halves going to the even one."""
    return rint(x) if type_of(x).is_float else x


@elementwise(same, BOOLS | REALS)
def round_half_away(x: Scalar) -> Scalar:
    """The nearest whole number, with halves going away from zero, as in SQL."""
    if not type_of(x).is_float:
        return x
    whole = language.trunc(x)
    return select(abs(x - whole) >= 0.5, whole + copysign(1, x), whole)
