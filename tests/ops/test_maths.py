import sys

import numpy as np
import pytest

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.ops.catalog import OPS
from tabular.ops.graph import Input
from tests.ops import accuracy
from tests.ops.accuracy import evaluate

COMPLEX_FUNCTIONS = [name for name in accuracy.UNARY if OPS[name].complex]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_function_is_within_two_ulp_and_right_at_the_edges(dtype):
    if dtype is np.float64 and not accuracy.HAS_EXTENDED:
        pytest.skip("this platform has no float wider than float64 to judge by")
    errors = accuracy.measure(dtype, 3000)
    assert {name: found for name, found in errors.items() if found[0] > 2} == {}


def test_exact_answers_are_exact():
    n = np.arange(23.0)
    tens = np.array([float(10**k) for k in range(23)])
    found = evaluate(
        lambda n, tens: [
            OPS["log10"](tens),
            OPS["pow"](10.0, n),
            OPS["log2"](OPS["exp2"](n)),
            OPS["cbrt"](n * n * n),
        ],
        n,
        tens,
    )
    np.testing.assert_array_equal(found, [n, tens, n, n])


def test_powers_with_large_results_stay_accurate():
    if not accuracy.HAS_EXTENDED:
        pytest.skip("this platform has no float wider than float64 to judge by")
    random = np.random.default_rng(0)
    x = random.uniform(0.5, 2, 20_000)
    y = random.uniform(-700, 700, 20_000) / np.log(x)
    assert dict(accuracy.worst_errors(accuracy.BINARY, x, y))["pow"][0] < 1.5


def test_integer_powers_wrap_and_refuse_a_negative_constant():
    x, y = (grid.ravel() for grid in np.mgrid[-9:10, 0:70])
    np.testing.assert_array_equal(evaluate(lambda x, y: [OPS["pow"](x, y)], x, y)[0], x**y)
    with pytest.raises(SchemaError, match="negative power -1"):
        OPS["pow"](Input(dtypes.int64, 0), -1)


def test_logaddexp_does_not_overflow():
    x, y = accuracy.pairs(np.float64, 200)
    with np.errstate(all="ignore"):
        expected = np.logaddexp(x, y)
    (found,) = evaluate(lambda x, y: [OPS["logaddexp"](x, y)], x, y)
    np.testing.assert_allclose(found, expected, rtol=1e-15, atol=3e-16)


def test_complex_functions_match_numpy_on_both_sides_of_each_cut():
    parts = [0.0, 1e-9, 0.3, 0.9, 1.5, 7.0, 40.0]
    parts += [-part for part in parts]
    z = np.array([complex(a, b) for a in parts for b in parts if a or b])
    results = evaluate(lambda z: [OPS[name](z) for name in COMPLEX_FUNCTIONS], z)
    for name, found in zip(COMPLEX_FUNCTIONS, results, strict=True):
        if name == "sigmoid":
            expected = 1 / (1 + np.exp(-z))
        else:  # NumPy's log1p is careless near zero
            expected = np.where(
                (name == "log1p") & (abs(z) < 1e-8), z - z * z / 2, getattr(np, name)(z)
            )
        np.testing.assert_allclose(found, expected, rtol=2e-14, err_msg=name)


def assert_same_special_values(found, expected, label):
    """Each part on its own: NaN, infinities and the signs of zeros must be the same."""
    tolerance = 100 * np.finfo(found.dtype).eps
    for part in (np.real, np.imag):
        ours, theirs = part(found), part(expected)
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=label)
        zeros = (ours == 0) & (theirs == 0)
        assert (np.signbit(ours) == np.signbit(theirs))[zeros].all(), label


def complex_grid(sizes, dtype):
    parts = [*map(float, sizes), *(-float(size) for size in sizes), np.nan]
    return np.array([complex(a, b) for a in parts for b in parts], dtype)


@pytest.mark.skipif(sys.platform != "linux", reason="NumPy takes these from the C library")
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@np.errstate(all="ignore")
def test_complex_functions_match_numpy_at_special_values(dtype):
    names = [*COMPLEX_FUNCTIONS, "sign", "reciprocal", "square", "abs", "angle"]
    names = [name for name in dict.fromkeys(names) if name != "sigmoid"]
    limits = np.finfo(dtype)
    special = complex_grid([0, 0.5, 1, 2, np.inf], dtype)
    extreme = [0, limits.smallest_subnormal, 1, np.log(limits.max) + 0.3, limits.max]
    z = np.concatenate([special, complex_grid(extreme, dtype)])
    results = evaluate(lambda z: [OPS[name](z) for name in names], z)
    for name, found in zip(names, results, strict=True):
        # NumPy's own formulas for these overflow, or lose digits, at the extremes.
        count = len(special if name in ("sign", "square", "exp2", "expm1", "log1p") else z)
        assert_same_special_values(found[:count], getattr(np, name)(z[:count]), name)
    z, w = (x.ravel() for x in np.meshgrid(*[complex_grid([0, 0.5, 1, 2, 3, np.inf], dtype)] * 2))
    names = ["multiply", "divide", "pow"]
    results = evaluate(lambda z, w: [OPS[name](z, w) for name in names], z, w)
    for name, found in zip(names, results, strict=True):
        expected = getattr(np, name)(z, w)
        # A part that cancels is only as exact as the modulus.
        scale = np.where(np.isfinite(abs(expected)), abs(expected), 1).clip(1)
        for x in (found, expected):
            x.real, x.imag = x.real / scale, x.imag / scale
        assert_same_special_values(found, expected, name)


def test_complex_powers():
    z = np.array([1j, 0, 0, 2 + 1j, -8, 1 - 2j])
    w = np.array([2, 0, 2.5, -3, 1 / 3, 0.5 + 1j])
    (found,) = evaluate(lambda z, w: [OPS["pow"](z, w)], z, w)
    np.testing.assert_allclose(found, z**w, rtol=1e-14)
    assert found[0] == -1
