"""Rounding to whole numbers, where integers pass through, and to decimal places."""

from __future__ import annotations

from functools import cache

from tabular.jit import Scalar, kernel, language
from tabular.jit.language import copysign, fma, rint, select, type_of
from tabular.ops.definition import BOOLS, FLOATS, NUMBERS, REALS, Op, elementwise, same

#: The last power of ten that a float64 holds exactly.
MOST_EXACT_PLACES = 22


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


@cache
def round_to_places(is_fraction: bool, half_away: bool) -> Op:
    """The op that rounds a float64 to a multiple of a power of ten, or of its reciprocal.

    Scaling can land on a half that the exact value misses, so its rounding error breaks the tie.
    """

    @elementwise(same, FLOATS, cost=8)
    def round_scaled(x: Scalar, scale: Scalar) -> Scalar:
        size = abs(x)
        scaled = size * scale if is_fraction else size / scale
        whole = language.trunc(scaled)
        if is_fraction:
            past_half = scaled - whole - 0.5 + fma(size, scale, -scaled)
        else:
            past_half = fma(scaled - whole - 0.5, scale, fma(-scaled, scale, size))
        tie_goes_up = True if half_away else language.trunc(whole * 0.5) * 2 != whole
        whole = select((past_half > 0) | ((past_half == 0) & tie_goes_up), whole + 1, whole)
        rounded = whole / scale if is_fraction else whole * scale
        # From here up, the multiples lie closer together than the floats do.
        return select(scaled < 2.0**53, copysign(rounded, x), x)

    return round_scaled
