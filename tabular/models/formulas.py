"""Decompositions of elementwise ops into ONNX operators.

An op goes out as its own operator, `Op.onnx`, unless it is listed here. Those here have none, or
one that onnxruntime lacks for the dtype, or one that differs, as its integer division does at zero.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from tabular import dtypes
from tabular.models.graph_builder import OnnxValue, refusal, where
from tabular.ops.definition import Op

Formula = Callable[..., OnnxValue]

_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def apply(op: Op, *operands: OnnxValue) -> OnnxValue:
    if op.name in _COMPARISONS:
        return _compare(op.onnx, *operands)
    dtype = operands[-1].dtype
    tables = {
        "bool": (_OF_BOOLS, _OF_WHOLE_NUMBERS),
        "float": (_OF_DOUBLES if dtype is dtypes.float64 else {}, _OF_FLOATS),
    }.get(dtype.kind, (_OF_INTEGERS, _OF_WHOLE_NUMBERS))
    for table in (*tables, _OF_ANY):
        if op.name in table:
            return table[op.name](*operands)
    if op.onnx is None:
        raise refusal(f"{op.name} of {dtype}")
    return operands[0].op(op.onnx, *operands[1:])


def _compare(name: str | None, x: OnnxValue, y: OnnxValue) -> OnnxValue:
    if name is None:
        return ~_compare("Equal", x, y)
    if x.dtype is y.dtype and not x.dtype.is_bool:
        return x.op(name, y)
    if dtypes.uint64 not in (x.dtype, y.dtype):
        return x.cast(dtypes.int64).op(name, y.cast(dtypes.int64))
    # Floats rank any negative number against a uint64, and uint64 ranks the rest.
    roughly, exactly = (x.cast(to).op(name, y.cast(to)) for to in (dtypes.float64, dtypes.uint64))
    return where((x < 0) | (y < 0), roughly, exactly)


def _same(x: OnnxValue) -> OnnxValue:
    return x


def _never(x: OnnxValue) -> OnnxValue:
    return ~x.equals(x)


def _refused(what: str, advice: str) -> Formula:
    def refuse(*operands: OnnxValue) -> OnnxValue:
        raise refusal(what, advice)

    return refuse


# Integers


def _truncated_divide(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    """Dividing by 0 traps, and so does dividing the least integer by -1."""
    negates = y.equals(-1) if y.dtype.is_signed else _never(y)
    return where(y.equals(0), 0, where(negates, -x, x / where(y.equals(0) | negates, 1, y)))


def _truncated_remainder(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return where(y.equals(0), 0, x - _truncated_divide(x, y) * y)


def _falls_short(rest: OnnxValue, y: OnnxValue) -> OnnxValue:
    """Whether truncated division, which left `rest`, went up where flooring goes down."""
    return ~rest.equals(0) & ((rest < 0) ^ (y < 0))


def _floored(rest: OnnxValue, y: OnnxValue) -> OnnxValue:
    return where(_falls_short(rest, y), rest + y, rest)


def _floor_divide(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return _truncated_divide(x, y) - _falls_short(_truncated_remainder(x, y), y).cast(x.dtype)


def _shift(x: OnnxValue, count: OnnxValue, direction: str) -> OnnxValue:
    steps = count.cast(dtypes.uint64)
    shifted = x.cast(dtypes.uint64).op("BitShift", steps & 63, direction=direction)
    return where(steps < 8 * x.dtype.itemsize, shifted.cast(x.dtype), 0)


def _shift_right(x: OnnxValue, count: OnnxValue) -> OnnxValue:
    """ONNX shifts only unsigned integers, so a negative one is inverted before and after."""
    ones = -(x < 0).cast(x.dtype)
    return _shift(x ^ ones, count, "RIGHT") ^ ones


def integer_power(x: OnnxValue, exponent: int) -> OnnxValue:
    """By squaring, since onnxruntime's `Pow` goes through floats."""
    if exponent < 2:
        return x if exponent else x * 0 + 1
    half = integer_power(x * x, exponent // 2)
    return half * x if exponent % 2 else half


def _maximum(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return x.op("Max", y) if x.dtype.is_float else where(x > y, x, y)


def _minimum(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return x.op("Min", y) if x.dtype.is_float else where(x < y, x, y)


# Floats


def _is_negative(x: OnnxValue) -> OnnxValue:
    return (x < 0) | (x.like(1) / x < 0)


def _copysign(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return abs(x) * where(_is_negative(y), y.like(-1), 1)


def _trunc(x: OnnxValue) -> OnnxValue:
    return _copysign(abs(x).op("Floor"), x)


def _round_half_away(x: OnnxValue) -> OnnxValue:
    whole = _trunc(x)
    return where(abs(x - whole) < 0.5, whole, whole + x.op("Sign"))


def _float_floor_divide(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    rest = x.op("Mod", y, fmod=1)
    quotient = (x - rest) / y - _falls_short(rest, y).cast(x.dtype)
    return where(y.equals(0), x / y, quotient.op("Round"))


def _in_float64(formula: Formula) -> Formula:
    """For a formula that loses a few bits on the way, which float32 cannot spare."""
    return lambda *xs: formula(*(x.cast(dtypes.float64) for x in xs)).cast(xs[0].dtype)


def _log1p(x: OnnxValue) -> OnnxValue:
    # The quotient undoes the rounding of 1 + x.
    whole = x + 1
    return where(whole.equals(1) | whole.equals(math.inf), x, whole.op("Log") * (x / (whole - 1)))


def _expm1(x: OnnxValue) -> OnnxValue:
    power = x.op("Exp")
    near = where(power.equals(1), x, (power - 1) * (x / power.op("Log")))
    return where(abs(x) < 1, near, power - 1)


def _cbrt(x: OnnxValue) -> OnnxValue:
    root = abs(x).op("Pow", 1 / 3)
    refined = root - (root - abs(x) / (root * root)) / 3
    return _copysign(where(refined.op("IsNaN"), root, refined), x)


def _hypot(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    large, small = _maximum(abs(x), abs(y)), _minimum(abs(x), abs(y))
    ratio = small / large
    length = where(large.equals(0), 0, large * (ratio * ratio + 1).op("Sqrt"))
    return where(x.op("IsInf") | y.op("IsInf"), math.inf, length)


def _logaddexp(x: OnnxValue, y: OnnxValue) -> OnnxValue:
    return _maximum(x, y) + _log1p((-abs(where(x.equals(y), 0, x - y))).op("Exp"))


def _atan(x: OnnxValue) -> OnnxValue:
    """The float32 arctangent, with one step of Newton's method to make it float64's."""
    x = _minimum(_maximum(x, x.like(-1e30)), x.like(1e30))
    rough = x.cast(dtypes.float32).op("Atan").cast(x.dtype)
    sine, cosine = rough.op("Sin"), rough.op("Cos")
    return rough + (x * cosine - sine) / (cosine + x * sine)


def _atan2(y: OnnxValue, x: OnnxValue) -> OnnxValue:
    are_alike = abs(y).equals(abs(x))
    angle = _atan(where(are_alike, (abs(y) > 0).cast(y.dtype), abs(y / x)))
    return _copysign(where(_is_negative(x), -angle + math.pi, angle), y)


def _other_side(x: OnnxValue) -> OnnxValue:
    return ((-x + 1) * (x + 1)).op("Sqrt")


def _half_exp(x: OnnxValue) -> OnnxValue:
    """`exp(|x|) / 2`, also where `exp` alone would overflow."""
    root = (abs(x) * 0.5).op("Exp")
    return root * 0.5 * root


def _sinh(x: OnnxValue) -> OnnxValue:
    return where(abs(x) < 40, (_expm1(x) - _expm1(-x)) * 0.5, _copysign(_half_exp(x), x))


def _asinh(x: OnnxValue) -> OnnxValue:
    size = abs(x)
    near = _log1p(size + x * x / ((x * x + 1).op("Sqrt") + 1))
    return _copysign(where(size < 1e9, near, size.op("Log") + math.log(2)), x)


def _acosh(x: OnnxValue) -> OnnxValue:
    near = _log1p(x - 1 + (x - 1).op("Sqrt") * (x + 1).op("Sqrt"))
    return where(x < 1e9, near, x.op("Log") + math.log(2))


_OF_ANY: dict[str, Formula] = {
    **dict.fromkeys(("conj", "positive", "real"), _same),
    "imag": lambda x: (x.equals(0) & x.equals(1)).cast(x.dtype),
    "where": where,
    "negative": operator.neg,
    "square": lambda x: x * x,
    "maximum": _maximum,
    "minimum": _minimum,
    "clip": lambda x, low, high: _minimum(_maximum(x, low), high),
}
_OF_WHOLE_NUMBERS: dict[str, Formula] = {
    **dict.fromkeys(("floor", "ceil", "trunc", "round", "round_half_away"), _same),
    **dict.fromkeys(("isnan", "isinf"), _never),
    "isfinite": lambda x: x.equals(x),
}
_OF_BOOLS: dict[str, Formula] = {
    **dict.fromkeys(("add", "maximum", "bitwise_or"), operator.or_),
    **dict.fromkeys(("multiply", "minimum", "bitwise_and"), operator.and_),
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
    "abs": _same,
    "signbit": _never,
    "clip": lambda x, low, high: (x | low) & high,
}
_OF_INTEGERS: dict[str, Formula] = {
    "sign": lambda x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype),
    "signbit": lambda x: x < 0,
    "truncated_divide": _truncated_divide,
    "truncated_remainder": _truncated_remainder,
    "floor_divide": _floor_divide,
    "remainder": lambda x, y: _floored(_truncated_remainder(x, y), y),
    "bitwise_left_shift": lambda x, count: _shift(x, count, "LEFT"),
    "bitwise_right_shift": _shift_right,
    "pow": _refused("pow of integers", "give the exponent as a number, or cast to a float"),
}
_OF_FLOATS: dict[str, Formula] = {
    "sign": lambda x: where(x.op("IsNaN"), x, x.op("Sign")),
    "signbit": _is_negative,
    "copysign": _copysign,
    "isfinite": lambda x: abs(x) < math.inf,
    "trunc": _trunc,
    "round_half_away": _round_half_away,
    "truncated_divide": lambda x, y: _trunc(x / y),
    "truncated_remainder": lambda x, y: x.op("Mod", y, fmod=1),
    "floor_divide": _float_floor_divide,
    "remainder": lambda x, y: _floored(x.op("Mod", y, fmod=1), y),
    # onnxruntime's Sigmoid is 0 from about -18 down, where its logarithm is still of use.
    "sigmoid": lambda x: _minimum(x, x.like(0)).op("Exp") / ((-abs(x)).op("Exp") + 1),
    "exp2": lambda x: x.like(2).op("Pow", x),
    "expm1": _in_float64(_expm1),
    "log1p": _in_float64(_log1p),
    "log2": _in_float64(lambda x: x.op("Log") / math.log(2)),
    "log10": _in_float64(lambda x: x.op("Log") / math.log(10)),
    "cbrt": _in_float64(_cbrt),
    "hypot": _in_float64(_hypot),
    "logaddexp": _in_float64(_logaddexp),
    "atan2": _in_float64(_atan2),
    "angle": lambda x: where(x.op("IsNaN"), x, _is_negative(x).cast(x.dtype) * math.pi),
}
#: onnxruntime has the operators of these for float32 only.
_OF_DOUBLES: dict[str, Formula] = {
    "tan": lambda x: x.op("Sin") / x.op("Cos"),
    "atan": _atan,
    "asin": lambda x: _atan(x / _other_side(x)),
    "acos": lambda x: _atan2(_other_side(x), x),
    "sinh": _sinh,
    "cosh": lambda x: _half_exp(x) + (-abs(x)).op("Exp") * 0.5,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: (_log1p(x) - _log1p(-x)) * 0.5,
    "erf": _refused("erf of float64", "cast to float32 first"),
}
