"""Exact integer arithmetic in op graphs, with a range analysis that picks int64 or int128.

Each value has a bound on its size, from its type. A check is written only where the bounds do not
prove it needless.
"""

from __future__ import annotations

from typing import NamedTuple

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DType
from tabular.functions.scalar import int128
from tabular.functions.scalar.fused import Fused, Operand, all_hold
from tabular.functions.scalar.int128 import MOST_DIGITS, Rounding
from tabular.jit import Scalar, i128, kernel
from tabular.ops import arithmetic, comparison
from tabular.ops.graph import INT128, Literal, Node, cast, integer_range, invoke, invoke_for_pair


class Bounded(NamedTuple):
    """An int64 or int128 node that is at most `bound` in size wherever it `fits`."""

    node: Node
    bound: int
    fits: Node | None = None

    @classmethod
    def of(cls, operand: Operand) -> Bounded:
        """The integer that stands for a decimal, a boolean, a temporal value or an integer."""
        node, dtype = operand.node, operand.node.dtype
        if isinstance(node, Literal):
            return constant(int(node.value.real))
        bound = 1 if dtype.is_bool else max(map(abs, integer_range(dtype)))
        if isinstance(operand.type, types.Decimal):
            bound = min(bound, 10**operand.type.precision - 1)
        is_word = dtype.is_signed and bound <= 2**63
        return cls(cast(node, dtypes.int64 if is_word else _holding(bound)), bound)

    def plus(self, other: Bounded, sign: int = 1) -> Bounded:
        """The sum, or with a `sign` of -1 the difference."""
        operation = arithmetic.add if sign > 0 else arithmetic.subtract
        return self._combine(operation, other, self.bound + other.bound)

    def times(self, other: Bounded | int) -> Bounded:
        """The product. One that may have more than 38 digits is checked."""
        if isinstance(other, int):
            if isinstance(self.node, Literal) and self.bound * abs(other) < 10**MOST_DIGITS:
                return constant(int(self.node.value.real) * other)._replace(fits=self.fits)
            return self if other == 1 else self.times(constant(other))
        if (bound := self.bound * other.bound) < 10**MOST_DIGITS:
            return self._combine(arithmetic.multiply, other, bound)
        factors = (cast(x.node, INT128) for x in (self, other))
        product, fits = invoke_for_pair(int128.multiply, INT128, *factors)
        return Bounded(product, 10**MOST_DIGITS - 1, all_hold(self.fits, other.fits, fits))

    def over(self, divisor: int, rounding: int = Rounding.DOWN) -> Bounded:
        """The rounded quotient by a positive number."""
        if divisor == 1:
            return self
        bound = self.bound // divisor + (rounding != Rounding.TOWARD_ZERO)
        # Compiled in, a divisor becomes a multiplication.
        by = divisor if divisor < 2**63 else constant(divisor).node
        if rounding == Rounding.DOWN and self.node.dtype is _holding(divisor) is dtypes.int64:
            quotient = invoke(arithmetic.floor_divide, dtypes.int64, self.node, by)
        else:
            quotient = invoke(int128.rounded_quotient, INT128, self.node, by, rounding)
        return Bounded(cast(quotient, _holding(bound)), bound, self.fits)

    def modulo(self, divisor: int) -> Bounded:
        """What is left of an int64 after floor division by a positive number."""
        if divisor == 1:
            return constant(0).requiring(self.fits)
        rest = invoke(arithmetic.remainder, dtypes.int64, self.node, divisor)
        return Bounded(rest, divisor - 1, self.fits)

    def absolute(self) -> Bounded:
        dtype = _holding(self.bound)
        return self._replace(node=invoke(arithmetic.absolute, dtype, cast(self.node, dtype)))

    def clipped(self, limit: int) -> Bounded:
        """The nearest number that is at most `limit` in size, which must fit an int64."""
        if self.bound <= limit:
            return self
        return Bounded(invoke(_clipped, dtypes.int64, self.node, limit), limit, self.fits)

    def requiring(self, condition: Node | None) -> Bounded:
        return self._replace(fits=all_hold(self.fits, condition))

    def with_digits(self, digits: int) -> Bounded:
        """Checked to have at most so many digits."""
        if self.bound < 10**digits:
            return self
        fits = invoke(_is_within, dtypes.bool_, self.node, constant(10**digits).node)
        node = cast(self.node, _holding(10**digits))
        return Bounded(node, 10**digits - 1, all_hold(self.fits, fits))

    def result(self, dtype: DType | None = None) -> Fused:
        """As a function's value: a decimal, or else checked to fit in `dtype`."""
        if dtype is None or dtype is self.node.dtype:
            return Fused(self.node, self.fits)
        value = cast(self.node, dtype)
        if dtype.is_signed and self.bound <= integer_range(dtype)[1]:
            return Fused(value, self.fits)
        return Fused(value, all_hold(self.fits, invoke(_is_same, dtypes.bool_, value, self.node)))

    def _combine(self, operation: object, other: Bounded, bound: int) -> Bounded:
        dtype = _holding(bound)
        node = invoke(operation, dtype, cast(self.node, dtype), cast(other.node, dtype))
        return Bounded(node, bound, all_hold(self.fits, other.fits))


def constant(number: int) -> Bounded:
    return Bounded(Literal(_holding(max(number, ~number)), number), abs(number))


def compare(test: str, left: Bounded, right: Bounded) -> Node:
    """One of the six comparisons, in int64 if both sides are."""
    return invoke(_TESTS[test], dtypes.bool_, left.node, right.node)


_TESTS = {
    "==": comparison.equal,
    "!=": comparison.not_equal,
    "<": comparison.less,
    "<=": comparison.less_equal,
    ">": comparison.greater,
    ">=": comparison.greater_equal,
}


def _holding(bound: int) -> DType:
    return dtypes.int64 if bound < 2**63 else INT128


@kernel
def _is_within(value: Scalar, limit: Scalar) -> Scalar:
    return (value < limit) & (value > -limit)


@kernel
def _is_same(value: Scalar, wider: Scalar) -> Scalar:
    return i128(value) == wider


@kernel
def _clipped(value: Scalar, limit: int) -> int:
    return int(max(min(value, limit), -limit))
