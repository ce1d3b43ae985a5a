"""The operators and the maths of `Expr`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from math import inf, pi
from typing import Any, Self, TypeVar, cast

from tabular import dtypes
from tabular.column import types
from tabular.plan import calls
from tabular.plan.expr.base import ExprBase, as_expr, as_value, whole_number
from tabular.plan.terms import Term

F = TypeVar("F", bound=Callable[..., Any])


def _logic(bitwise: str, left: Term, right: Term) -> Term:
    if {left.type, right.type} <= {dtypes.bool_, types.null}:
        return (calls.all_of if bitwise == "bitwise_and" else calls.any_of)([left, right])
    return calls.apply(bitwise, left, right)


def _apply(name: str, *terms: Term) -> Term:
    """An op, which for lists is of their items."""
    if types.List not in [type(term.type) for term in terms]:
        return calls.apply(name, *terms)
    from tabular.plan.lambdas import apply_to_items

    return apply_to_items(name, *terms)


def _reflect(method: F) -> F:
    """The form of an operator for an expression on its right."""
    return cast(F, lambda self, other: method(self._reflected(other), self))


class ArithmeticMethods(ExprBase):
    def _op(self, name: str, *others: Any, label: str | None = None) -> Self:
        return self._derive(label or name, partial(_apply, name), *others)

    def _reflected(self, other: Any) -> Self:
        value = as_value(other)
        return type(self)(value._bind, value._text)

    # NumPy would otherwise apply `array * expr` to each of its elements.
    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __add__(self, other: Any) -> Self:
        """`self + other`."""
        return self._op("add", other, label="+")

    def __sub__(self, other: Any) -> Self:
        """`self - other`."""
        return self._op("subtract", other, label="-")

    def __mul__(self, other: Any) -> Self:
        """`self * other`."""
        return self._op("multiply", other, label="*")

    def __truediv__(self, other: Any) -> Self:
        """`self / other`."""
        return self._op("divide", other, label="/")

    def __floordiv__(self, other: Any) -> Self:
        """`self // other`."""
        return self._op("floor_divide", other, label="//")

    def __mod__(self, other: Any) -> Self:
        """`self % other`."""
        return self._op("remainder", other, label="%")

    def __pow__(self, other: Any) -> Self:
        if type(other) is int and other == 2:
            return self._op("square")
        # A negative power of an integer is a fraction.
        return self._op(
            "pow", float(other) if type(other) is int and other < 0 else other, label="**"
        )

    def __matmul__(self, other: Any) -> Self:
        return self._derive("@", partial(calls.function, "tensor.matmul"), other)

    def __neg__(self) -> Self:
        """`-self`."""
        return self._op("negative")

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        return self.abs()

    def __and__(self, other: Any) -> Self:
        return self._derive("&", partial(_logic, "bitwise_and"), other)

    def __or__(self, other: Any) -> Self:
        return self._derive("|", partial(_logic, "bitwise_or"), other)

    def __xor__(self, other: Any) -> Self:
        """`self ^ other`."""
        return self._op("bitwise_xor", other, label="^")

    __radd__ = _reflect(__add__)
    __rsub__ = _reflect(__sub__)
    __rmul__ = _reflect(__mul__)
    __rtruediv__ = _reflect(__truediv__)
    __rfloordiv__ = _reflect(__floordiv__)
    __rmod__ = _reflect(__mod__)
    __rpow__ = _reflect(__pow__)
    __rmatmul__ = _reflect(__matmul__)
    __rand__ = _reflect(__and__)
    __ror__ = _reflect(__or__)
    __rxor__ = _reflect(__xor__)

    def __invert__(self) -> Self:
        return self._op("bitwise_invert", label="not_")

    def not_(self) -> Self:
        """`~self`."""
        return ~self

    def _compare(self, test: str, other: Any) -> Self:
        return self._derive(test, partial(calls.compare_elements, test), other)

    def __eq__(self, other: object) -> Self:  # type: ignore[override]
        """`self == other`."""
        return self._compare("==", other)

    def __ne__(self, other: object) -> Self:  # type: ignore[override]
        """`self != other`."""
        return self._compare("!=", other)

    def __lt__(self, other: Any) -> Self:
        """`self < other`."""
        return self._compare("<", other)

    def __le__(self, other: Any) -> Self:
        """`self <= other`."""
        return self._compare("<=", other)

    def __gt__(self, other: Any) -> Self:
        """`self > other`."""
        return self._compare(">", other)

    def __ge__(self, other: Any) -> Self:
        """`self >= other`."""
        return self._compare(">=", other)

    # The operators as methods, to keep a chain going.
    add, sub, mul, truediv = __add__, __sub__, __mul__, __truediv__
    floordiv, mod, neg, xor = __floordiv__, __mod__, __neg__, __xor__
    eq, ne, lt, le, gt, ge = __eq__, __ne__, __lt__, __le__, __gt__, __ge__

    def and_(self, *others: Any) -> Self:
        """`self & other` for each of the others."""
        return reduce(type(self).__and__, others, self)

    def or_(self, *others: Any) -> Self:
        """`self | other` for each of the others."""
        return reduce(type(self).__or__, others, self)

    def eq_missing(self, other: Any) -> Self:
        """Equality in which null equals null, so that the answer is never null."""
        return self._derive("eq_missing", calls.not_distinct, other)

    def ne_missing(self, other: Any) -> Self:
        """The opposite of `eq_missing`."""
        return ~self.eq_missing(other)

    def pow(self, exponent: Any) -> Self:
        """`self ** exponent`."""
        return self.__pow__(exponent)

    def round(self, decimals: int = 0) -> Self:
        """Round to some decimal places, with halves going to the even digit.

        >>> import tabular as tb
        >>> tb.Frame({"x": [0.5, 1.5, 2.5]}).select(tb.col("x").round()).to_dict()
        {'x': [0.0, 2.0, 2.0]}
        """
        digits = whole_number("decimals", decimals, -inf)
        return self._derive("round", lambda x: calls.round_to(x, digits, half_away=False))

    def log(self, base: float | ExprBase | None = None) -> Self:
        """The logarithm: natural, or to `base`."""
        if base is None:
            return self._op("log")
        if not isinstance(base, ExprBase) and base in (2, 10):
            return self._op(f"log{base:.0f}")
        return self._op("log")._op("divide", self._reflected(base)._op("log"), label="/")

    def abs(self) -> Self:
        """The distance from zero."""
        return self._op("abs")

    def sign(self) -> Self:
        """-1, 0 or 1."""
        return self._op("sign")

    def floor(self) -> Self:
        """The nearest whole number that is not above."""
        return self._op("floor")

    def ceil(self) -> Self:
        """The nearest whole number that is not below."""
        return self._op("ceil")

    def sqrt(self) -> Self:
        """The square root."""
        return self._op("sqrt")

    def cbrt(self) -> Self:
        """The cube root."""
        return self._op("cbrt")

    def exp(self) -> Self:
        """e to this power."""
        return self._op("exp")

    def expm1(self) -> Self:
        """`exp() - 1`, accurate near zero."""
        return self._op("expm1")

    def log2(self) -> Self:
        """The logarithm to base 2."""
        return self._op("log2")

    def log10(self) -> Self:
        """The logarithm to base 10."""
        return self._op("log10")

    def log1p(self) -> Self:
        """The natural logarithm of 1 plus this, accurate near zero."""
        return self._op("log1p")

    def sin(self) -> Self:
        """The sine, of radians."""
        return self._op("sin")

    def cos(self) -> Self:
        """The cosine, of radians."""
        return self._op("cos")

    def tan(self) -> Self:
        """The tangent, of radians."""
        return self._op("tan")

    def arcsin(self) -> Self:
        """The inverse sine."""
        return self._op("asin")

    def arccos(self) -> Self:
        """The inverse cosine."""
        return self._op("acos")

    def arctan(self) -> Self:
        """The inverse tangent."""
        return self._op("atan")

    def atan2(self, x: Any) -> Self:
        """The angle of the point (x, this), in radians."""
        return self._op("atan2", as_expr(x))

    def arcsinh(self) -> Self:
        """The inverse hyperbolic sine."""
        return self._op("asinh")

    def arccosh(self) -> Self:
        """The inverse hyperbolic cosine."""
        return self._op("acosh")

    def arctanh(self) -> Self:
        """The inverse hyperbolic tangent."""
        return self._op("atanh")

    def degrees(self) -> Self:
        """Radians as degrees."""
        return self * (180 / pi)

    def radians(self) -> Self:
        """Degrees as radians."""
        return self * (pi / 180)

    def sinh(self) -> Self:
        """The hyperbolic sine."""
        return self._op("sinh")

    def cosh(self) -> Self:
        """The hyperbolic cosine."""
        return self._op("cosh")

    def tanh(self) -> Self:
        """The hyperbolic tangent."""
        return self._op("tanh")

    def erf(self) -> Self:
        """The error function."""
        return self._op("erf")

    def sigmoid(self) -> Self:
        """`1 / (1 + exp(-x))`."""
        return self._op("sigmoid")

    def real(self) -> Self:
        """The real part."""
        return self._op("real")

    def imag(self) -> Self:
        """The imaginary part."""
        return self._op("imag")

    def conj(self) -> Self:
        """The complex conjugate."""
        return self._op("conj")

    def angle(self) -> Self:
        """The argument of a complex number, in radians."""
        return self._op("angle")

    def is_nan(self) -> Self:
        """Whether this is NaN; null for a null."""
        return self._op("isnan")

    def is_finite(self) -> Self:
        """Whether this is neither infinite nor NaN."""
        return self._op("isfinite")

    def is_infinite(self) -> Self:
        """Whether this is infinite."""
        return self._op("isinf")
