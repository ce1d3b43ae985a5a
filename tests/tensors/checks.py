"""Comparing tensors with NumPy's answers, and strategies for layouts."""

import numpy as np
from hypothesis import strategies as st

import tabular as tb


def assert_same(found, expected, rtol=0.0, atol=0.0):
    expected = np.asarray(expected)
    assert isinstance(found, tb.Tensor)
    assert (found.shape, found.dtype.name) == (expected.shape, expected.dtype.name)
    if rtol or atol or found.dtype.is_small_float:
        pair = found.numpy().astype(complex), expected.astype(complex)
        np.testing.assert_allclose(*pair, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(found.numpy(), expected)


def numbers(shape, dtype="float64", seed=0):
    """Small whole numbers, with which every dtype computes exactly."""
    dtype = tb.result_type(dtype) if dtype != "float8_e4m3fn" else tb.float8_e4m3fn
    parts = np.random.default_rng(seed).integers(0 if dtype.is_unsigned else -4, 5, (2, *shape))
    values = parts[0] + 1j * parts[1] if dtype.is_complex else parts[0]
    return np.asarray(values).astype(dtype.numpy)


@st.composite
def strided(draw, shape, dtype="float64"):
    """An array of this shape whose axes are permuted, stepped and reversed in memory."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    base = numbers(
        [shape[axis] * abs(steps[axis]) for axis in order], dtype, draw(st.integers(0, 9))
    )
    return base.transpose(np.argsort(order))[(*[slice(None, None, step) for step in steps], ...)]
