"""Rounding and moments, against exact arithmetic."""

import decimal
import math
from fractions import Fraction

import numpy as np
import pytest

import tabular as tb
from tabular import col


def round_exactly(x, digits, ties):
    context = decimal.Context(prec=800, rounding=ties)
    if not math.isfinite(x):
        return x
    return float(context.quantize(decimal.Decimal(x), decimal.Decimal(f"1e{-digits}")))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("digits", [1, 2, 7, 15, 22, 23, 40, 320, -1, -3, -22, -23, -38, -308])
def test_round_goes_by_the_exact_value(dtype, digits):
    rng = np.random.default_rng(0)
    wholes = rng.integers(-(2**55), 2**55, 300) >> rng.integers(0, 55, 300)
    near_ties = [float(f"{whole}5e{-digits - 1}") for whole in wholes]
    ties = [odd * 2.0 ** (-digits - 1) for odd in (1, 3, -5, 7)]
    with np.errstate(over="ignore"):
        x = np.array([*near_ties, *ties, -0.0, math.inf, math.nan, np.finfo(dtype).max]).astype(
            dtype
        )
        query = f"select round(x, {digits}) a, round_even(x, {digits}) b from t"
        found = tb.sql(query, {"t": tb.Frame({"x": x})}).collect()
        for name, mode in (("a", decimal.ROUND_HALF_UP), ("b", decimal.ROUND_HALF_EVEN)):
            exact = np.array([round_exactly(each, digits, mode) for each in x.tolist()]).astype(
                dtype
            )
            expected = np.where(np.isinf(exact), x, exact)  # what would overflow stays
            assert repr(found[name].to_list()) == repr(expected.tolist())


def test_round_of_cells_and_of_complex_numbers():
    frame = tb.Frame({"c": np.array([[2.675, 45.45]]), "z": [2.675 + 0.285j]})
    found = frame.select(col("c").round(2), col("z").round(2), d=col("c").round(1))
    assert [found[name].to_list() for name in "czd"] == [
        [[2.67, 45.45]],
        [2.67 + 0.28j],
        [[2.7, 45.5]],
    ]


def exact_covariance(x, y):
    x, y = list(map(Fraction, x)), list(map(Fraction, y))
    products = sum(a * b for a, b in zip(x, y, strict=True))
    exact = (products - sum(x) * sum(y) / len(x)) / len(x)
    return float(exact) if abs(exact) < 2**1024 else math.inf if exact > 0 else -math.inf


@pytest.mark.parametrize(
    "x",
    [
        [1e200, 3e200],
        [1e308, -1e308, 0.0],
        [1e308, 1e308],
        [1e154, *[0.0] * 20],
        [1.0, 2.0, 3e150, 4.0, -1e200, 5.0, 6.0, 8.0, 1e140, 1e136, 3.0],
    ],
)
def test_only_the_result_of_a_moment_overflows(x):
    y = [(k % 3 - k) * (1e140 if k == 5 else 1.0) for k in range(len(x))]
    tables = {"t": tb.Frame({"i": range(len(x)), "x": x, "y": y})}
    moments = "var_pop(x) {0}, covar_pop(x, y) {0}, covar_pop(-x, x) {0}"

    def expected(x, y):
        variance = exact_covariance(x, x)
        return pytest.approx((variance, exact_covariance(x, y), -variance), rel=1e-9)

    whole = tb.sql(f"select {moments.format('')} from t", tables).collect()
    assert whole.rows() == [expected(x, y)]
    # A moving window merges states.
    query = f"select {moments.format('over (order by i rows 2 preceding)')} from t"
    windows = [slice(max(k - 2, 0), k + 1) for k in range(len(x))]
    assert tb.sql(query, tables).collect().rows() == [expected(x[at], y[at]) for at in windows]


def test_the_kin_of_a_variance_that_overflows():
    query = "select stddev(x), corr(x, -x) from (values (1e200), (3e200)) t(x)"
    assert tb.sql(query).collect().rows() == [(math.inf, -1.0)]


def test_integer_cells_are_rounded_exactly():
    frame = tb.Frame({"c": [np.array([[2**60 + 15, -25]]), None]})
    assert frame.select(col("c").round(-1)).rows() == [([[2**60 + 14, -20]],), (None,)]
    assert tb.sql("select round(c, -1) from f", {"f": frame}).collect().row(0)[0][0][1] == -30
    with pytest.raises(tb.ComputeError, match="130"):
        tb.Frame({"c": np.int8([[127]])}).select(col("c").round(-1))
    assert tb.Frame({"c": np.array([[True]])}).select(col("c").round(-1)).item() == [False]


def test_fill_nan_of_a_frame_reaches_cells():
    frame = tb.Frame({"c": np.array([[1, np.nan]]), "i": np.array([[1]])})
    assert frame.fill_nan(0).rows() == [([1.0, 0.0], [1])]
