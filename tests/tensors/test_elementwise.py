import pickle

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays

import tabular as tb
from tabular import dtypes
from tests.tensors.checks import assert_same, numbers, strided


@settings(max_examples=60)
@given(
    st.data(),
    arrays.mutually_broadcastable_shapes(num_shapes=2, min_side=0, max_side=4, max_dims=3),
)
def test_any_strides_and_broadcasts_match_numpy(data, shapes):
    x, y = (data.draw(strided(shape)) for shape in shapes.input_shapes)
    assert_same(tb.from_numpy(x) - tb.from_numpy(y), x - y)


@pytest.mark.parametrize("dtype", dtypes.DTYPES, ids=str)
def test_every_dtype_computes_on_strided_views(dtype):
    x = numbers((4, 3)).astype(np.int8).__abs__().astype(dtype.numpy)
    computed = tb.result_type(dtype, dtype).numpy
    expected = x.T.astype(computed) * x[::-1, 0].astype(computed)
    assert_same(tb.tensor(x).T * tb.tensor(x)[::-1, 0], expected)


def test_long_rows_are_cut_into_tiles_without_a_seam():
    x, y = numbers((5, 40_001)), numbers((5, 1), seed=1)
    assert_same(tb.from_numpy(x) - y, x - y)


def test_a_transposed_operand_is_read_in_square_tiles():
    x, y = numbers((2, 70, 45)), numbers((45, 70), seed=1)
    assert_same(tb.from_numpy(x) - y.T, x - y.T)


def test_python_numbers_adapt_and_numpy_scalars_do_not():
    x = tb.ones(2, tb.int8)
    found = [x + 1, x + 1.5, x + np.int32(1), tb.ones(2, tb.bfloat16) * 0.5, x == 1000]
    assert [each.dtype.name for each in found] == ["int8", "float64", "int32", "bfloat16", "bool"]
    assert (tb.full(1, np.inf, tb.float16) > 1e5).item()
    with pytest.raises(tb.SchemaError, match="1000 does not fit in int8"):
        x + 1000


def test_a_cached_call_is_not_reused_for_a_number_that_only_compares_equal():
    x = tb.ones(1)
    assert [tb.copysign(x, zero).item() for zero in (0.0, -0.0)] == [1, -1]
    assert [(tb.ones(1, tb.bool) + one).dtype.name for one in (True, 1, 1.0)] == [
        "bool",
        "int64",
        "float64",
    ]


def test_one_huge_angle_changes_no_other_result():
    x = np.linspace(-100, 100, 1001, dtype=np.float32)
    with_huge = tb.sin(np.append(x, np.float32(1e30)))
    assert_same(with_huge[:-1], tb.sin(x).numpy())
    assert with_huge[-1].item() == pytest.approx(np.sin(float(np.float32(1e30))), rel=2e-7)


def test_where_clip_round_and_isclose():
    x = np.array([-1.25, 0.5, 2.675, np.nan, 1e300])
    assert_same(tb.where(x > 0, 1, 0), np.where(x > 0, 1, 0))
    assert_same(tb.clip(x, 0), np.clip(x, 0, None))
    assert_same(tb.clip(np.uint8([3, 200]), -5, 100), np.uint8([3, 100]))
    assert_same(tb.round(x, 1), [-1.2, 0.5, 2.7, np.nan, 1e300])
    assert tb.round(x, 2)[2].item() == np.round(2.675, 2) == 2.68
    assert_same(tb.isclose(x, x * (1 + 1e-7)), ~np.isnan(x))
    assert tb.exp(0).item() == 1


def test_an_array_on_the_left_gives_a_tensor_and_numpy_functions_take_one():
    x = tb.arange(3.0)
    assert_same(np.ones(3) - x, [1.0, 0.0, -1.0])
    assert (np.mean(x), np.concatenate([x, x]).tolist()) == (1, [0, 1, 2] * 2)
    assert (x == None) is False  # noqa: E711


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: tb.ones((2, 3)) + tb.ones(4), tb.SchemaError, r"\(2, 3\) and \(4,\)"),
        (lambda: tb.ones(2) & tb.ones(2), tb.SchemaError, "bitwise_and .* float64"),
        (lambda: tb.arange(3) ** tb.tensor(-1), tb.ComputeError, "negative power"),
        (lambda: tb.zeros(2, tb.float16) * 1e5, tb.SchemaError, "does not fit in float16"),
        (lambda: tb.ones(2) + 10**400, tb.SchemaError, "does not fit in float64"),
        (lambda: tb.exp("name"), tb.SchemaError, r"tb.col\(name\)"),
        (lambda: bool(tb.ones(2)), tb.SchemaError, "not one number"),
        (lambda: tb.tensor([1, 300], tb.int8), tb.ComputeError, r"300 at index \(1,\) .* int8"),
        (lambda: tb.tensor([np.nan]).astype(int), tb.ComputeError, "nan"),
        (lambda: tb.full(2, 1000.0, tb.float8_e4m3fn), tb.ComputeError, "1000"),
        (lambda: tb.tensor([1j]).astype(float), tb.ComputeError, "1j"),
        (lambda: tb.tensor([[1], [1, 2]]), tb.SchemaError, "one shape"),
        (lambda: tb.tensor(["1"]), tb.SchemaError, "not str"),
        (lambda: tb.tensor([1, None]), tb.SchemaError, "not NoneType"),
        (lambda: tb.tensor([-1, 2**63]), tb.ComputeError, "any integer dtype"),
        (lambda: tb.tensor(np.ma.masked_equal([1, 2], 1)), tb.SchemaError, "missing values"),
        (lambda: tb.zeros((2, -1)), tb.SchemaError, "negative size"),
        (lambda: tb.zeros(2**55), tb.LimitError, "out of memory"),
        (lambda: tb.zeros((2**40, 2**40)), tb.LimitError, "too large"),
        (lambda: tb.arange(0, 1, 0), tb.SchemaError, "step"),
    ],
)
def test_mistakes_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_creation_matches_numpy():
    x = numbers((3, 4))
    assert_same(tb.arange(7, -3, -4), np.arange(7, -3, -4))
    assert_same(tb.arange(0, 1, 0.25, dtype=tb.float32), np.arange(0, 1, 0.25, dtype=np.float32))
    assert_same(tb.linspace(0.1, 0.7, 7), np.linspace(0.1, 0.7, 7))
    assert_same(tb.linspace(0, 1, 4, endpoint=False), np.linspace(0, 1, 4, endpoint=False))
    assert_same(tb.linspace(-1e308, 1e308, 3), [-1e308, 0, 1e308])
    assert_same(tb.eye(3, 4, k=1), np.eye(3, 4, 1))
    assert_same(tb.tril(x, -1), np.tril(x, -1))
    assert_same(tb.triu(x), np.triu(x))
    assert_same(tb.full((2, 0), True), np.full((2, 0), True))
    assert_same(tb.ones_like(x, tb.complex64), np.ones_like(x, np.complex64))
    assert_same(tb.stack(tb.meshgrid([1, 2], [3, 4, 5])), np.meshgrid([1, 2], [3, 4, 5]))
    assert_same(tb.tensor([1, 2**63 + 1]), np.array([1, 2**63 + 1], np.uint64))
    assert_same(tb.tensor([tb.tensor(1.5), tb.tensor(2.0)]), [1.5, 2.0])


@pytest.mark.parametrize("dtype", ["float8_e5m2", "int32"])
def test_a_pickled_view_carries_only_its_own_elements(dtype):
    x = tb.tensor(np.ones((100, 100), dtypes.as_dtype(dtype).numpy))[:2, :3].T
    data = pickle.dumps(x)
    assert len(data) < 300
    assert_same(pickle.loads(data), x.numpy())


@pytest.mark.parametrize("dtype", ["int16", "float64", "complex64"])
def test_a_repeated_op_reads_each_view_from_its_own_place(dtype):
    array = np.arange(40).astype(dtype).reshape(5, 8)
    x = tb.tensor(array)
    results = [x[k, 6::-2] + x[4 - k, :4] for k in range(5)]
    for k, result in enumerate(results):
        assert result.numpy().tolist() == (array[k, 6::-2] + array[4 - k, :4]).tolist()
