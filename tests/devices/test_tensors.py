"""Conformance of tensors: on any device, each operation gives NumPy's answer."""

import numpy as np
import pytest
import scipy.signal

import tabular as tb
from tabular import dtypes

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(7, 300))
Y = RANDOM.normal(size=(7, 300))
ROWS = [5, -1, 0, 5]


def assert_on(device, found, expected, tolerance=1e-12):
    assert found.device is device
    assert found.shape == np.shape(expected)
    np.testing.assert_allclose(found.numpy(), expected, tolerance, tolerance)


CASES = {
    "chain": lambda xp, x, y: y * xp.tanh(x) + xp.exp(x) * x,
    "huge sine": lambda xp, x, y: xp.sin(x * 2.0**70),
    "rare maths": lambda xp, x, y: xp.atan2(x, y) + xp.asinh(x) + xp.abs(x) ** y,
    "strided": lambda xp, x, y: x.T[::-2] + y[0, ::2, None],
    "sum": lambda xp, x, y: xp.sum(x),
    "sum of columns": lambda xp, x, y: xp.sum(x, axis=0),
    "max of rows": lambda xp, x, y: xp.max(x, axis=1),
    "argmax": lambda xp, x, y: xp.argmax(x, axis=1),
    "cumulative sum": lambda xp, x, y: xp.cumulative_sum(x, axis=1),
    "matmul": lambda xp, x, y: x @ y.T,
    "sort": lambda xp, x, y: xp.sort(x, axis=0),
    "argsort": lambda xp, x, y: xp.argsort(x),
    "searchsorted": lambda xp, x, y: xp.searchsorted(xp.sort(x[0]), y),
    "concat": lambda xp, x, y: xp.concat([x, y[:2]]),
    "gather": lambda xp, x, y: x[ROWS],
    "mask": lambda xp, x, y: x[y > 1],
    "empty": lambda xp, x, y: x[:0] + y[:0],
}


@pytest.mark.parametrize("name", CASES)
def test_operation(device, name):
    x, y = (tb.tensor(data, device=device) for data in (X, Y))
    assert_on(device, CASES[name](tb, x, y), CASES[name](np, X, Y))


def test_signals(device):
    x = tb.tensor(X[0], device=device)
    assert_on(device, tb.fft(x), np.fft.fft(X[0]))
    assert_on(device, tb.irfft(tb.rfft(x)), X[0])
    for taps in (3, 40):
        assert_on(device, tb.convolve(x, x[:taps]), np.convolve(X[0], X[0, :taps]))
    b, a = (tb.tensor(part, device=device) for part in ([0.5, 0.5], [1.0, 0.25]))
    assert_on(device, tb.lfilter(b, a, x), scipy.signal.lfilter([0.5, 0.5], [1, 0.25], X[0]))


def test_a_fused_function_and_its_gradient(device):
    x = tb.tensor(X, device=device)
    swish = tb.fuse(lambda x: x * tb.sigmoid(x))
    assert_on(device, swish(x), X / (1 + np.exp(-X)))
    expected = np.zeros_like(X)
    np.add.at(expected, ROWS, 2 * X[ROWS])
    assert_on(device, tb.grad(lambda x: tb.sum(x[ROWS] ** 2))(x), expected)


@pytest.mark.parametrize("dtype", dtypes.DTYPES, ids=str)
def test_every_dtype(device, dtype):
    values = np.array([1, 0, 3, 2]).astype(dtype.numpy)
    x = tb.tensor(values, device=device)
    moved = tb.concat([x[[3, 0]], x[1:3]])
    assert moved.dtype is dtype
    assert moved.tolist() == values[[3, 0, 1, 2]].tolist()
    assert (x * x).tolist() == [value * value for value in values.tolist()]


def test_small_floats_sort_and_multiply(device):
    x = tb.tensor([2.0, float("nan"), -1.5, 0.25], tb.bfloat16, device=device)
    np.testing.assert_array_equal(tb.sort(x).tolist(), [-1.5, 0.25, 2, np.nan])
    assert (x[2:] @ x[2:]).item() == 2.3125
    assert tb.cumulative_sum(x[2:]).tolist() == [-1.5, -1.25]


def test_writes(device):
    x = tb.zeros(6, device=device)
    x[1:3] += 1
    x[[4, 0, 4, -2]] = [7, 5, 8, 9]  # of several values for one element, the last stays
    assert_on(device, x, [5, 1, 1, 0, 9, 0])


def test_bad_values_raise(device):
    x = tb.tensor([1.0, 300.0], device=device)
    with pytest.raises(IndexError, match="index 2 is out of range"):
        x[[0, 2]]
    with pytest.raises(IndexError, match="index -3 is out of range"):
        x[[-3]] = 0
    with pytest.raises(tb.ComputeError, match="does not fit in uint8"):
        x.astype(tb.uint8)
    assert x.tolist() == [1, 300]
