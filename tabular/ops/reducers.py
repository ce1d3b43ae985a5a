"""Reduction steps, in the forms that a compiler can vectorise."""

from __future__ import annotations

from math import inf, nan
from typing import Any, NamedTuple

from tabular.dtypes import DType
from tabular.jit import Kernel, Scalar, ScalarType, f32, f64, i32, i64, kernel
from tabular.jit.language import add_in_any_order, bitcast, copysign, select, type_of
from tabular.ops.definition import Op


class Steps(NamedTuple):
    """A reduction is `leave` of the `combine` of every element's `enter`."""

    enter: Kernel[..., Any]
    combine: Kernel[..., Any]
    leave: Kernel[..., Any]


def steps_for(op: Op, dtype: DType) -> Steps:
    """How to reduce by `add`, `multiply`, `maximum` or `minimum`."""
    if op.name == "add" and not dtype.is_bool:
        return Steps(_unchanged, _add_complex if dtype.is_complex else _add, _unchanged)
    if op.name != "multiply" and dtype.is_float:
        return Steps(
            _rank_nan_last if op.name == "maximum" else _rank_nan_first, op.scalar, _unrank
        )
    return Steps(
        _unchanged, op.complex if op.complex and dtype.is_complex else op.scalar, _unchanged
    )


@kernel
def identity(name: str, kind: ScalarType) -> Scalar:
    """The total of no elements."""
    if name == "maximum":
        return kind(-inf if kind.is_float else kind.min)
    if name == "minimum":
        return kind(inf if kind.is_float else kind.max)
    return kind(name == "multiply")


@kernel
def _unchanged(x: Scalar) -> Scalar:
    return x


@kernel
def _add(total: Scalar, x: Scalar) -> Scalar:
    return add_in_any_order(total, x)


@kernel
def _add_complex(total: Scalar, x: Scalar) -> Scalar:
    return add_in_any_order(total[0], x[0]), add_in_any_order(total[1], x[1])


@kernel
def _flip_negative(bits: Scalar) -> Scalar:
    """Turns a float's bits into an integer of the same rank, and back."""
    return select(bits < 0, bits ^ type_of(bits).max, bits)


@kernel
def _rank(x: Scalar, nan_sign: float) -> Scalar:
    """The greatest of floats does not vectorise, because of NaN; that of integers does."""
    ranked = select(x != x, copysign(type_of(x)(nan), nan_sign), x)
    return _flip_negative(bitcast(ranked, i32 if type_of(x) is f32 else i64))


@kernel
def _rank_nan_last(x: Scalar) -> Scalar:
    return _rank(x, 1.0)


@kernel
def _rank_nan_first(x: Scalar) -> Scalar:
    return _rank(x, -1.0)


@kernel
def _unrank(rank: Scalar) -> Scalar:
    return bitcast(_flip_negative(rank), f32 if type_of(rank) is i32 else f64)
