"""The array API standard's main namespace and extensions, and `tb.random`, against NumPy."""

import numpy as np
import pytest

import tabular as tb
from tests.tensors.checks import assert_same

RANDOM = np.random.default_rng(0)
SQUARE, TALL = RANDOM.normal(size=(2, 3, 3)), RANDOM.normal(size=(2, 4, 3))
COMPLEX = SQUARE + 1j * SQUARE[::-1]
HERMITIAN = COMPLEX @ COMPLEX.conj().mT
STANDARD = """
    e inf nan newaxis pi arange asarray empty empty_like eye from_dlpack full full_like linspace
    meshgrid ones ones_like tril triu zeros zeros_like astype can_cast finfo iinfo isdtype
    result_type abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_left_shift
    bitwise_invert bitwise_or bitwise_right_shift bitwise_xor ceil clip conj copysign cos cosh
    divide equal exp expm1 floor floor_divide greater greater_equal hypot imag isfinite isinf isnan
    less less_equal log log1p log2 log10 logaddexp logical_and logical_not logical_or logical_xor
    maximum minimum multiply negative nextafter not_equal positive pow real reciprocal remainder
    round sign signbit sin sinh square sqrt subtract tan tanh trunc take take_along_axis matmul
    matrix_transpose tensordot vecdot broadcast_arrays broadcast_shapes broadcast_to concat
    expand_dims flip moveaxis permute_dims repeat reshape roll squeeze stack tile unstack argmax
    argmin count_nonzero nonzero searchsorted where isin unique_all unique_counts unique_inverse
    unique_values argsort sort cumulative_prod cumulative_sum max mean min prod std sum var all any
    diff __array_namespace_info__ __array_api_version__
"""


def assert_close(found, expected):
    pairs = (
        zip(found, expected, strict=True) if isinstance(expected, tuple) else [(found, expected)]
    )
    for ours, theirs in pairs:
        assert_same(ours, theirs, 1e-10, 1e-12)
    assert getattr(found, "_fields", ()) == getattr(expected, "_fields", ())


def test_a_tensors_namespace_has_every_name_of_the_standard():
    xp = tb.zeros(1).__array_namespace__(api_version="2024.12")
    assert [name for name in STANDARD.split() if not hasattr(xp, name)] == []
    info, numpys = xp.__array_namespace_info__(), np.__array_namespace_info__()
    assert info.capabilities() == numpys.capabilities()
    assert list(info.dtypes(kind="numeric")) == list(numpys.dtypes(kind="numeric"))
    assert info.default_device() is info.devices()[0] is tb.zeros(1).to_device("cpu").device
    with pytest.raises(ValueError, match="2024"):
        tb.zeros(1).__array_namespace__(api_version="2019.1")


def test_what_is_said_of_dtypes_is_what_numpy_says():
    for name, dtype in tb.__array_namespace_info__().dtypes().items():
        for other in tb.__array_namespace_info__().dtypes():
            assert tb.can_cast(dtype, other) == np.can_cast(name, other)
        for kind in ["bool", "integral", "signed integer", ("real floating", "complex floating")]:
            assert tb.isdtype(dtype, kind) == np.isdtype(np.dtype(name), kind)
        if name != "bool":
            ours, theirs = (tb.iinfo, np.iinfo) if dtype.is_integer else (tb.finfo, np.finfo)
            for field in ours(dtype)._fields[:-1]:
                assert getattr(ours(dtype), field) == getattr(theirs(name), field)
    assert tb.finfo(tb.float8_e4m3fn).max == 448


@pytest.mark.parametrize("dtype", [tb.float64, tb.bfloat16, tb.float8_e5m2])
def test_nextafter_steps_in_the_tensors_own_dtype(dtype):
    x = np.array([0, 1, -2, np.inf, np.nan], dtype.numpy)
    assert_same(tb.nextafter(x, 1), np.nextafter(x, np.ones(1, dtype.numpy)))


@pytest.mark.parametrize("x", [[[3, 1, np.nan], [3, np.nan, 0.5]], [], 2.0])
def test_distinct_elements(x):
    found, expected = tb.unique_all(x), np.unique_all(np.array(x))
    assert_close(found, expected)
    assert_close(tb.unique_counts(x), np.unique_counts(np.array(x)))
    assert_same(tb.isin(x, [3, np.nan, 2]), np.isin(x, [3, np.nan, 2]))
    assert_same(tb.isin([3.0, 9], x, invert=True), np.isin([3.0, 9], x, invert=True))


def test_the_standards_options():
    x = np.array([3.0, 1, 2])
    assert_same(tb.diff(x, prepend=0, append=x), np.diff(x, prepend=0, append=x))
    assert tb.searchsorted(x, 2.5, sorter=tb.argsort(x)).item() == 2
    tb.from_dlpack(x, copy=True, device="cpu")[0] = 9
    assert x[0] == 3


@pytest.mark.parametrize(
    ("name", "arguments", "options"),
    [
        *[(name, [SQUARE], {}) for name in ["det", "slogdet", "inv", "eigvalsh", "matrix_rank"]],
        *[(name, [COMPLEX], {}) for name in ["eig", "eigvals", "slogdet", "pinv", "svdvals"]],
        ("cholesky", [HERMITIAN], {}),
        ("cholesky", [np.triu(HERMITIAN)], {"upper": True}),
        ("eigh", [HERMITIAN], {}),
        ("qr", [TALL], {}),
        ("qr", [TALL], {"mode": "complete"}),
        ("svd", [TALL], {}),
        ("svd", [TALL.mT], {"full_matrices": False}),
        ("pinv", [TALL], {"rtol": 0.5}),
        ("matrix_rank", [np.ones((3, 3))], {}),
        ("solve", [SQUARE, SQUARE[0, 0]], {}),
        ("solve", [SQUARE[0], TALL.mT], {}),
        ("det", [np.zeros((0, 0))], {}),
        ("inv", [np.array([[1, 2], [3, 4]])], {}),
        *[("matrix_power", [SQUARE, n], {}) for n in (0, 1, 5, -2)],
        *[("matrix_norm", [TALL], {"ord": x}) for x in ("fro", "nuc", 1, -2, np.inf)],
        *[("diagonal", [TALL], {"offset": k}) for k in (0, -2, 9)],
        ("trace", [TALL], {"offset": 1}),
        ("outer", [SQUARE[0, 0], TALL[0, :, 0]], {}),
        ("cross", [SQUARE, SQUARE[:1, ::-1]], {"axis": -2}),
    ],
)
def test_linalg_agrees_with_numpy(name, arguments, options):
    found = getattr(tb.linalg, name)(*arguments, **options)
    assert_close(found, getattr(np.linalg, name)(*arguments, **options))


def test_linalg_keeps_a_small_float_and_has_gradients():
    assert tb.linalg.svd(tb.eye(2, dtype=tb.bfloat16)).S.dtype is tb.bfloat16

    def loss(x, xp=tb):
        return (xp.linalg.solve(x, x.mT) + xp.linalg.inv(x)).sum() + xp.linalg.det(x).sum()

    step = 1e-6 * SQUARE[::-1]
    slope = (loss(SQUARE + step, np) - loss(SQUARE - step, np)) / 2
    assert np.sum(tb.grad(loss)(SQUARE).numpy() * step) == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tb.linalg.inv(np.ones((2, 2))), tb.ComputeError, "Singular"),
        (lambda: tb.linalg.cholesky(np.zeros((2, 2))), tb.ComputeError, "positive definite"),
        (lambda: tb.linalg.svd(np.full((3, 3), np.inf)), tb.ComputeError, "finite"),
        (lambda: tb.linalg.det(TALL), tb.SchemaError, "square"),
        (lambda: tb.linalg.solve(SQUARE, TALL), tb.SchemaError, "right side"),
        (lambda: tb.fft.fftn(SQUARE, (2,), (0, 1)), tb.SchemaError, "one size for each"),
        (lambda: tb.fft.fftfreq(4, 0), tb.SchemaError, "spacing"),
        (lambda: tb.finfo(tb.int8), tb.SchemaError, "iinfo"),
        (lambda: tb.random.integers(2, high=300, dtype=tb.uint8), tb.SchemaError, "uint8"),
        (lambda: tb.random.uniform(2, low=1, high=1), tb.SchemaError, "no float64"),
        (lambda: tb.random.normal(0, 1, 5), TypeError, "positional"),
        (lambda: tb.random.choice(2, 3, replace=False), tb.SchemaError, "larger sample"),
        (lambda: tb.random.normal(1 << 50), tb.LimitError, "memory"),
        (lambda: tb.fuse(lambda x: x + tb.random.normal())(TALL), tb.ComputeError, "draw once"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn", "hfft", "ihfft"])
def test_transforms_agree_with_numpy(name):
    x = TALL if name in ("rfftn", "ihfft") else COMPLEX
    chosen = {"s": (5, 2), "axes": (2, 0)} if name.endswith("n") else {"n": 5, "axis": 1}
    for options in [{}, {**chosen, "norm": "forward"}]:
        assert_close(getattr(tb.fft, name)(x, **options), getattr(np.fft, name)(x, **options))


def test_frequencies_and_shifts_agree_with_numpy():
    for name in ["fftfreq", "rfftfreq"]:
        for n in (1, 4, 5):
            assert_close(getattr(tb.fft, name)(n, d=0.1), getattr(np.fft, name)(n, d=0.1))
    assert_same(tb.fft.fftshift(TALL), np.fft.fftshift(TALL))
    assert_same(tb.fft.ifftshift(TALL, axes=-1), np.fft.ifftshift(TALL, axes=-1))


def test_a_seed_gives_numpys_numbers():
    def numpys():
        return np.random.default_rng(7)

    assert_same(tb.random.normal((2, 3), mean=1, std=2, seed=7), numpys().normal(1, 2, (2, 3)))
    assert_same(tb.random.uniform(low=-1, high=2, seed=7), numpys().uniform(-1, 2))
    assert_same(tb.random.integers(5, high=9, seed=7), numpys().integers(9, size=5))
    assert_same(tb.random.permutation(TALL, 1, seed=7), numpys().permutation(TALL, 1))
    assert_same(tb.random.choice(2, 9, p=[0.2, 0.8], seed=7), numpys().choice(2, 9, p=[0.2, 0.8]))
    assert tb.random.normal(4).tolist() != tb.random.normal(4).tolist()


def test_rounding_never_reaches_the_upper_bound():
    assert tb.random.uniform(5000, seed=0, dtype=tb.bfloat16).numpy().max() == 1 - 2**-8
