"""Number theory and special functions, `number.*`: those of numbers that are no fused op."""

from __future__ import annotations

import math
from math import inf, nan, pi
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.column.broadcast import first_failure
from tabular.column.from_python import from_python
from tabular.column.take import take
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.errors import ComputeError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import (
    counts_of,
    is_integer,
    is_number,
    null_if_any,
    require,
    require_integers,
    returning,
    spread,
    values_of,
)
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.fused import Fused, Operand, run_fused
from tabular.functions.scalar.round_digits import round_floats, round_integers
from tabular.functions.scalar.strings.string_kernels import per_pattern
from tabular.jit import Array, Scalar, i32, i64, kernel, u8, u64, u128
from tabular.jit.language import copysign, count_ones, rint, select, trailing_zeros, type_of
from tabular.ops.definition import BOOLS, INTEGERS, elementwise
from tabular.ops.exponential import exp
from tabular.ops.logarithm import log
from tabular.ops.maths import power, sin

_WHOLE = types.Decimal(types.DECIMAL_DIGITS, 0)
_MOST_FACTORS = 33
_FACTORIALS = np.array([math.factorial(n) for n in range(171)], np.float64)
#: Stirling's series, which from `_LARGE` up is as exact as a float.
_STIRLING = (-691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)
_LARGE = 12.0
_ROOT_OF_TAU, _LOG_ROOT_OF_TAU = math.sqrt(math.tau), math.log(math.tau) / 2


@kernel
def _gcd(a: int, b: int) -> int:
    """Stein's binary algorithm. Like the others here, it gives a negative number on failure."""
    x, y = u64(abs(a)), u64(abs(b))
    if x == 0 or y == 0:
        return int(x | y)
    twos, x = u64(trailing_zeros(x | y)), x >> u64(trailing_zeros(x))
    while y:
        y >>= u64(trailing_zeros(y))
        x, y = min(x, y), max(x, y) - min(x, y)
    return int(x << twos)


@kernel
def _checked_product(x: Scalar, y: Scalar) -> int:
    product = u128(u64(x)) * u128(u64(y))
    return int(select(product >> 63 == 0, i64(product), -1))


@kernel
def _lcm(a: int, b: int) -> int:
    return _checked_product(u64(abs(a)) // u64(_gcd(a, b)), abs(b))


@kernel
def _binom(n: int, k: int) -> int:
    ways, j = -1 if min(n, k) < 0 else i64(k <= n), 0
    while ways > 0 and j < min(k, n - k):
        shared = _gcd(ways, j + 1)
        ways, j = _checked_product(ways // shared, (n - j) // ((j + 1) // shared)), j + 1
    return ways


@kernel
def _combine(function: Any, left: Array, right: Array, out: Array) -> None:
    for i in range(len(out)):
        out[i] = function(left[i], right[i])


@null_if_any(
    "number.of_integers",
    returning(dtypes.int64, require_integers),
    can_fail=True,
    sql=alias("gcd", "greatest_common_divisor", which="gcd")
    | alias("lcm", "least_common_multiple", which="lcm")
    | alias("binom", which="binom"),
)
def of_integers(x: Column, y: Column, which: str) -> Column:
    left, right = (values_of(spread(cast(each, dtypes.int64), len(x))) for each in (x, y))
    out = empty(len(x), np.int64)
    _combine({"gcd": _gcd, "lcm": _lcm, "binom": _binom}[which], left, right, out)
    if (row := first_failure(out >= 0, x.valid)) is not None:
        raise ComputeError(f"{which}({left[row]}, {right[row]}) has no value that fits in int64")
    return FixedColumn(dtypes.int64, out)


@null_if_any(
    "number.factorial", returning(_WHOLE, require_integers), can_fail=True, sql=["factorial"]
)
def factorial(n: Column) -> Column:
    counts = counts_of(n)
    if (row := first_failure((counts >= 0) & (counts <= _MOST_FACTORS), n.valid)) is not None:
        raise ComputeError(f"factorial takes 0 to {_MOST_FACTORS}, not {values_of(n)[row]}")
    table = from_python([math.factorial(k) for k in range(_MOST_FACTORS + 1)], _WHOLE)
    return take(table, counts.clip(0, _MOST_FACTORS))


def _count_type(kind: DataType) -> DataType:
    require(kind, is_integer(kind) or kind is dtypes.bool_, "a whole number")
    return dtypes.int32


@elementwise(lambda x: ([x], dtypes.int32), BOOLS | INTEGERS)
def _population_count(x: Scalar) -> Scalar:
    return i32(count_ones(u8(x) if type_of(x).bits <= 8 else x))


def _lower_count(x: Operand) -> Fused:
    return Fused(_population_count(x.node))


@null_if_any("number.count_ones", _count_type, is_parallel=True)
def count_set_bits(x: Column) -> Column:
    return run_fused(_lower_count, dtypes.int32, [x])[0]


def _require_numbers(*kinds: DataType) -> None:
    for kind in kinds:
        require(kind, is_number(kind) and not getattr(kind, "is_complex", False), "a real number")


@null_if_any(
    "number.gamma",
    returning(dtypes.float64, _require_numbers),
    sql=alias("gamma", is_log=False) | alias("lgamma", is_log=True),
)
def gamma(x: Column, is_log: bool) -> Column:
    """The gamma function, or the logarithm of its size."""
    _gammas(values_of(cast(x, dtypes.float64)), is_log, out := empty(len(x), np.float64))
    return FixedColumn(dtypes.float64, out)


@kernel
def _gammas(values: Array, is_log: bool, out: Array) -> None:
    for i in range(len(values)):
        x = values[i]
        whole = rint(x)
        if x == whole and (x <= len(_FACTORIALS) or x == inf):
            pole = copysign(inf, x) if x >= 0 else nan
            exact = _FACTORIALS[i64(x) - 1] if 0 < x < inf else pole
            out[i] = (log(exact) if 0 < x < inf else inf) if is_log else exact
            continue
        # Gamma(|x|) is Gamma(z) / steps, and a negative x is reflected.
        z, steps, series = abs(x), 1.0, 0.0
        while z < _LARGE:
            z, steps = z + 1, steps * z
        for coefficient in _STIRLING:
            series = series / (z * z) + coefficient
        wave = sin(pi * (x - whole)) * (1 - 2 * (i64(whole) & 1)) if x < 0 else 1.0
        if is_log:
            size = (z - 0.5) * (log(z) - 1) - 0.5 + _LOG_ROOT_OF_TAU + series / z - log(steps)
            out[i] = log(pi / abs(wave)) - log(-x) - size if x < 0 else size
        else:
            z = min(z, 200.0) if z == z else z  # which overflows as any larger one does
            root = power(z, z / 2 - 0.25)  # whose square alone could overflow
            rest = root * exp(-z) * exp(series / z) * _ROOT_OF_TAU
            out[i] = pi / wave * (steps / -x) / rest / root if x < 0 else rest * root / steps


def _next_type(x: DataType, toward: DataType) -> DataType:
    _require_numbers(x, toward)
    return x if x is dtypes.float32 and toward is not dtypes.float64 else dtypes.float64


@null_if_any("number.nextafter", _next_type, sql=["nextafter"])
def next_after(x: Column, toward: Column) -> Column:
    kind = _next_type(x.type, toward.type)
    with np.errstate(all="ignore"):
        return FixedColumn(kind, np.nextafter(*(values_of(cast(v, kind)) for v in (x, toward))))


@null_if_any("number.round", lambda x, digits, half_away: x, can_fail=True)
def round_by_row(x: Column, digits: Column, half_away: bool) -> Column:
    """Floats or integers, each to its own number of places."""

    def to_places(rows: Column, places: int) -> Column:
        if not is_integer(x.type):
            return round_floats(rows, places, half_away)
        return round_integers(rows, places, half_away) if places < 0 else rows

    return per_pattern(to_places, x, digits)
