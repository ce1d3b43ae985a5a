"""Long library calls run in tiles, so that Ctrl-C is heard, and give what one call would."""

import numpy as np
import pytest
import scipy.signal

import tabular as tb
from tabular.tensors import tiling
from tests.thresholds import set_thresholds

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    set_thresholds(tile_work=1 << 15)
    monkeypatch.setattr(tiling, "thread_count", lambda: 1)


@pytest.fixture
def products(monkeypatch):
    """The multiply-adds of each call of `np.matmul`."""
    sizes, matmul = [], np.matmul

    def counted(left, right, out):
        sizes.append(out.size * left.shape[-1])
        return matmul(left, right, out=out)

    monkeypatch.setattr(np, "matmul", counted)
    return sizes


def whole_numbers(shape, dtype="float64"):
    return RANDOM.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["float64", "int64", "complex64"])
@pytest.mark.parametrize(
    "shapes",
    [
        [(131, 40), (40, 70)],
        [(3, 5000), (5000, 2)],
        [(40000,), (40000,)],
        [(5, 1, 20, 30), (7, 30, 21)],
        [(30, 40), (3, 40, 50)],
    ],
)
def test_a_product_is_made_of_small_ones(shapes, dtype, products):
    left, right = (whole_numbers(shape, dtype) for shape in shapes)
    np.testing.assert_array_equal((tb.tensor(left) @ tb.tensor(right)).numpy(), left @ right)
    assert len(products) > 1 and max(products) <= 1 << 15


def test_half_of_a_symmetric_product_is_computed(products):
    x = tb.tensor(values := whole_numbers((200, 30)))
    np.testing.assert_array_equal((x @ x.T).numpy(), values @ values.T)
    assert sum(products) < 0.6 * 200 * 200 * 30


@pytest.mark.parametrize(("shape", "axis"), [((999,), 0), ((3, 301), 1), ((150, 2, 5), 0)])
def test_sorts_keep_ties_in_order_and_nan_last(shape, axis):
    values = whole_numbers(shape)
    values[values == 0] = np.nan
    x = tb.tensor(values)
    np.testing.assert_array_equal(tb.sort(x, axis).numpy(), np.sort(values, axis))
    np.testing.assert_array_equal(tb.argsort(x, axis).numpy(), values.argsort(axis, kind="stable"))


def test_searches_and_transforms():
    x, ordered = whole_numbers((6, 50)), np.arange(-2.0, 3)
    np.testing.assert_array_equal(tb.searchsorted(ordered, x).numpy(), ordered.searchsorted(x))
    for axis in (0, 1):
        found = tb.rfft(x, axis=axis).numpy()
        np.testing.assert_allclose(found, np.fft.rfft(x, axis=axis), atol=1e-9)


@pytest.mark.parametrize("dtype", ["int64", "float64"])
@pytest.mark.parametrize("taps", [1, 7, 90])
def test_convolutions(dtype, taps):
    x, kernel = whole_numbers((3, 2001), dtype), whole_numbers(taps, dtype)
    expected = np.array([np.convolve(line, kernel) for line in x])
    np.testing.assert_allclose(tb.convolve(x, kernel).numpy(), expected, atol=1e-9)
    np.testing.assert_allclose(tb.convolve(x[0], kernel).numpy(), expected[0], atol=1e-9)


@pytest.mark.parametrize(
    ("b", "a"), [([1, 2], [2, -0.5, 0.1]), ([3], [2]), ([1, 2, 3], [2]), (range(300), [1])]
)
def test_a_filter_carries_its_state_from_tile_to_tile(b, a):
    x, b = whole_numbers((2, 700)), list(b)
    found = tb.lfilter(b, a, x).numpy()
    np.testing.assert_allclose(found, scipy.signal.lfilter(b, a, x), atol=1e-9)
