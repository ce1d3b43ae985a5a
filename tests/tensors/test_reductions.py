import threading

import numpy as np
import pytest
import scipy.signal
import scipy.special
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import tabular as tb
from tabular.devices.pool import parallel_map, using_threads
from tests.tensors.checks import assert_same, numbers, strided


@settings(max_examples=50)
@given(
    st.data(), arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=10), st.booleans()
)
def test_sums_over_any_axes_and_strides_match_numpy(data, shape, keepdims):
    x, axes = data.draw(strided(shape)), data.draw(arrays.valid_tuple_axes(len(shape)))
    assert_same(tb.sum(x, axes, keepdims=keepdims), x.sum(axes, keepdims=keepdims))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float32", "complex128"])
def test_each_reduction_matches_numpy(dtype, axis):
    x = numbers((9, 11), dtype)
    names = ["sum", "prod", "any", "all", "mean", "std"]
    names += [] if dtype == "complex128" else ["min", "max", "argmin", "argmax"]
    found = tb.fuse(lambda x: [getattr(x, name)(axis) for name in names])(x)
    for name, each in zip(names, found, strict=True):
        assert_same(each, getattr(x, name)(axis), rtol=1e-6)


@pytest.mark.parametrize("axis", [None, 0, 1, 2, (0, 2)])
def test_long_axes_give_the_same_sum_on_any_number_of_threads(axis):
    x = np.random.default_rng(0).random((300, 3, 4200), np.float32)
    totals = []
    for threads in (1, 3):
        with using_threads(threads):
            totals.append(tb.sum(x, axis))
    assert_same(totals[0], totals[1].numpy())
    assert_same(totals[0], x.sum(axis, np.float64).astype(np.float32), rtol=4e-6)


def test_parallel_ops_inside_parallel_work_start_no_more_threads():
    x = tb.ones(1 << 19)
    with using_threads(3):
        before = threading.active_count()
        found = parallel_map(lambda n: ((x * n).sum().item(), threading.active_count()), range(12))
    assert [total for total, _ in found] == [n << 19 for n in range(12)]
    assert max(count for _, count in found) <= before + 2


@pytest.mark.parametrize("axis", [0, 1])
def test_extremes_carry_nan_of_either_sign_and_infinities(axis):
    x = np.tile([-np.inf, -1.0, 2.0], (9, 3))
    x[1, 1], x[2, 5], x[3, 3] = np.nan, -np.nan, np.inf
    for name in ("min", "max", "argmin", "argmax"):
        assert_same(getattr(tb, name)(x, axis), getattr(x, name)(axis))


def test_an_empty_axis_has_a_sum_but_no_maximum():
    x = tb.zeros((0, 2))
    assert (x.sum(0).tolist(), x.all().item(), x.max(1).shape) == ([0, 0], True, (0,))
    with pytest.raises(tb.SchemaError, match=r"\(0, 2\), so no maximum"):
        x.max(0)


def test_an_integer_sum_raises_rather_than_wrap():
    assert tb.sum([2**62, 2**62, -(2**62), -1]).item() == 2**62 - 1
    assert tb.sum([-(2**62), -(2**62)]).item() == -(2**63)
    assert tb.sum(np.uint64([2**63, 2**63 - 1])).item() == 2**64 - 1
    for x in ([2**62, 2**62], [-(2**63), -1], np.uint64([2**63, 2**63])):
        for add_up in (tb.sum, tb.cumulative_sum):
            with pytest.raises(tb.ComputeError, match="sum does not fit"):
                add_up(x)


def test_small_floats_accumulate_in_float32():
    ones = tb.ones(1000, tb.bfloat16)
    found = [ones.sum(), ones @ ones, tb.cumulative_sum(ones)[-1], ones.mean() * 1000]
    assert [(each.dtype, each.item()) for each in found] == [(tb.bfloat16, 1000)] * 4


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_softmax_family_is_stable(name, axis):
    x = np.random.default_rng(0).normal(0, 3, (9, 70)) + 1000
    x[0, 0], x[1, 1] = -np.inf, -2000
    assert_same(getattr(tb, name)(x, axis), getattr(scipy.special, name)(x, axis), 1e-12, 1e-15)


def test_logsumexp_of_infinities():
    x = [[-np.inf, -np.inf], [np.inf, 0]]
    assert tb.logsumexp(x, 1).tolist() == [-np.inf, np.inf]


@pytest.mark.parametrize("order", [0, 1, 2, 3, np.inf, -np.inf])
def test_norms(order):
    x = numbers((4, 5))
    x[0] = 0
    expected = np.linalg.vector_norm(x, axis=1, ord=order) * (1e300 if order else 1)
    assert_same(tb.vector_norm(x * 1e300, 1, ord=order), expected, rtol=1e-15)


def test_running_totals():
    x = numbers((3, 4), "int8")
    assert_same(tb.cumulative_prod(x, 0), np.cumprod(x, 0))
    expected = np.cumulative_sum(x, axis=1, include_initial=True)
    assert_same(tb.cumulative_sum(x, 1, include_initial=True), expected)


def test_sorting_is_stable_in_both_directions_and_puts_nan_highest():
    x = tb.tensor([2, np.nan, 1, 2, -np.inf], tb.bfloat16)
    assert tb.argsort(x).tolist() == [4, 2, 0, 3, 1]
    assert tb.argsort(x, descending=True).tolist() == [1, 0, 3, 2, 4]
    assert_same(tb.sort(x), x.numpy()[[4, 2, 0, 3, 1]])
    assert tb.unique_values([[3, 1], [3, 2]]).tolist() == [1, 2, 3]
    assert tb.searchsorted([1, 2, 2, 4], [2, 5], "right").tolist() == [3, 4]


@pytest.mark.parametrize(
    "shapes",
    [
        [(3,), (3,)],
        [(2, 3), (3,)],
        [(3,), (4, 3, 2)],
        [(5, 2, 3), (3, 4)],
        [(5, 1, 2, 3), (4, 3, 2)],
        [(2, 0), (0, 3)],
    ],
)
def test_matmul_follows_numpys_shapes(shapes):
    x, y = numbers(shapes[0]), numbers(shapes[1], seed=1)
    assert_same(tb.matmul(x, y), x @ y)


def test_other_products():
    x, y = numbers((2, 3, 4), "complex128"), numbers((3, 4), "complex128", 1)
    assert_same(tb.vecdot(x, y), np.vecdot(x, y))
    assert_same(tb.tensordot(x, y), np.tensordot(x, y))
    assert_same(tb.tensordot(x, y, ([1], [0])), np.tensordot(x, y, ([1], [0])))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("n", [None, 5, 12])
def test_fourier_transforms_match_numpy(name, n):
    x = numbers((8, 3), "float32" if name == "rfft" else "complex64")
    assert_same(
        getattr(tb, name)(x, n, 0, "ortho"), getattr(np.fft, name)(x, n, 0, "ortho"), atol=1e-5
    )


@pytest.mark.parametrize("name", ["convolve", "correlate"])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
@pytest.mark.parametrize("lengths", [(7, 4), (4, 7), (4, 4), (3, 6), (90, 50)])
def test_convolution_matches_numpy(name, mode, lengths):
    x, y = numbers((lengths[0], 2), "complex128"), numbers(lengths[1:], "complex128", 1)
    expected = np.stack([getattr(np, name)(line, y, mode) for line in x.T], 1)
    assert_same(getattr(tb, name)(x, y, mode, axis=0), expected, atol=1e-11)


def test_a_long_convolution_keeps_nan_local_and_integers_exact():
    x = np.ones(500)
    x[0] = np.nan
    assert_same(tb.convolve(x, np.ones(100)), np.convolve(x, np.ones(100)))
    whole = np.arange(100) + 2**53
    assert_same(tb.convolve(whole, np.ones(100, int)), np.convolve(whole, np.ones(100, int)))


def test_lfilter():
    x = numbers((20, 2))
    assert_same(tb.lfilter([1, 2], [2, -1], x, 0), scipy.signal.lfilter([1, 2], [2, -1], x, 0))
    with pytest.raises(tb.ComputeError, match=r"a\[0\]"):
        tb.lfilter([1], [0, 1], x)


def test_ddof_is_another_name_for_correction():
    x = tb.tensor([1.0, 3.0, 5.0])
    assert (x.var(ddof=1).item(), x.std(ddof=1).item()) == (4, 2)
    with pytest.raises(tb.SchemaError, match="only one"):
        x.var(ddof=1, correction=1)
