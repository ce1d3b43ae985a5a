import itertools

import numpy as np
import onnx
import pytest

import tabular as tb
from tabular.ops.catalog import OPS
from tabular.tensors.elementwise import apply
from tests.thresholds import set_thresholds

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(5, 4)).astype(np.float32)
W = tb.tensor(RANDOM.normal(size=(4, 3)), tb.float32)


@pytest.fixture
def reloaded(tmp_path):
    def reload(function, *examples, **options):
        tb.export_onnx(function, examples, tmp_path / "f.onnx", **options)
        onnx.checker.check_model(tmp_path / "f.onnx", full_check=True)
        return tb.load_model(tmp_path / "f.onnx")

    return reload


def assert_same(found, expected, label=""):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), label
    if not found.dtype.is_float:
        np.testing.assert_array_equal(found.numpy(), expected.numpy(), label)
        return
    rtol, atol = {8: (1e-13, 1e-300), 4: (1e-5, 1e-30)}.get(found.dtype.itemsize, (1e-2, 1e-6))
    pair = (each.numpy().astype(np.float64) for each in (found, expected))
    np.testing.assert_allclose(*pair, rtol, atol, err_msg=label)


def awkward(dtype):
    if dtype.is_bool:
        return [False, True]
    if dtype.is_float:
        sizes = [0.0, 1e-20, 0.1, 0.5, 1.0, 2.5, 7.0, 30.0, 1e10, np.inf]
        return [*sizes, *(-size for size in sizes), np.nan]
    limits = np.iinfo(dtype.numpy)
    values = [0, 1, 2, 7, 8, 64, -1, -7, limits.min, limits.max, limits.max - 1]
    return [value for value in values if value >= limits.min]


def check_ops(reloaded, names, *dtypes):
    rows = list(itertools.product(*map(awkward, dtypes)))
    x, y = (tb.tensor([row[at] for row in rows], dtype) for at, dtype in enumerate(dtypes))

    def results(x, y):
        operands = {"where": (x > y, x, y), "clip": (x, y, tb.flip(y))}
        return {
            name: apply(OPS[name], *operands.get(name, (x, y)[: arity(name)])) for name in names
        }

    found = reloaded(results, x, y)(x, y)
    for name, expected in results(x, y).items():
        assert_same(found[name], expected, name)


def arity(name):
    return OPS[name].scalar.source.function.__code__.co_argcount


def applies(name, dtype):
    try:
        return OPS[name].signature(*[dtype] * arity(name))[0][-1] is dtype
    except tb.SchemaError:
        return False


@pytest.mark.parametrize("dtype", [tb.float32, tb.float64, tb.int64, tb.uint16, tb.bool])
def test_every_op_gives_our_numbers(reloaded, dtype):
    refused = "pow" if dtype.is_integer else "erf" if dtype is tb.float64 else ""
    check_ops(reloaded, [n for n in OPS if n != refused and applies(n, dtype)], dtype, dtype)


@pytest.mark.parametrize("dtypes", [(tb.uint64, tb.int8), (tb.int64, tb.uint8)])
def test_integers_compare_across_signs(reloaded, dtypes):
    check_ops(reloaded, ["less", "not_equal", "greater_equal"], *dtypes)


def test_a_network_keeps_its_weights_and_names(reloaded, tmp_path):
    @tb.fuse
    def network(features):
        return {"p": tb.softmax(tb.tanh(features @ W) + 1), "best": tb.argmax(features @ W, axis=1)}

    model = reloaded(network, X)
    assert (
        repr(model)
        == "Model({'features': float32[5, 4]} -> {'p': float32[5, 3], 'best': int64[5]})"
    )
    for name, expected in network(X * 2).items():
        assert_same(model(X * 2)[name], expected)
    saved = onnx.load(tmp_path / "f.onnx")
    assert (saved.ir_version, saved.opset_import[0].version) == (10, 21)


STEPS = {
    "slices": lambda x: tb.concat([x[::-1, 1], x[1:4:2, -1], x[3:0:-2, 0], x[2:2, 0]]),
    "layout": lambda x: tb.broadcast_to(x.T.reshape((2, 10))[:, None], (2, 3, 10)),
    "gather": lambda x: x[tb.tensor([4, -5])] + x[tb.tensor([[0], [1]]), tb.tensor([3, 2, -1, 0])],
    "totals": lambda x: tb.var(x, axis=0) + tb.prod(x, axis=0) + tb.cumulative_sum(x[0]),
    "nan": lambda x: tb.max(tb.log(x + 1), axis=1) + tb.min(x),
    "made": lambda x: x[:4] @ tb.eye(4, dtype=tb.float32) + tb.arange(4) + tb.all(x > -9),
    "gradient": tb.grad(lambda x: tb.sum(tb.tanh(x[1::2] @ W))),
    "rounded": lambda x: x.astype(tb.float16).astype(tb.float32) - x.astype(tb.bfloat16),
    "unchanged": lambda x: x,
}


@pytest.mark.parametrize("name", STEPS)
def test_steps_give_our_numbers(reloaded, name):
    assert_same(reloaded(STEPS[name], X)(X), STEPS[name](tb.tensor(X)))


@pytest.mark.parametrize("dtype", [tb.int64, tb.uint64])
def test_large_integers_are_exact(reloaded, dtype):
    top = np.iinfo(dtype.numpy).max
    x = tb.tensor([[2**60 + 1, 2**60 + 3, 2**31, 1] * 2, [top - 9, 2**32, 3, 0] * 2], dtype)

    def results(x):
        return tb.sum(x[0]), tb.max(x, axis=1), tb.min(x[:, :2]), x @ x.T, x**5

    found = reloaded(results, x)(x).values()
    for pair in zip(found, results(x), strict=True):
        assert_same(*pair)


@pytest.mark.parametrize("dtype", [tb.float16, tb.bfloat16, tb.float8_e4m3fn, tb.float8_e5m2])
def test_small_floats_go_in_and_come_out(reloaded, dtype):
    x, weights = tb.tensor(X, dtype), tb.tensor(X[0], dtype)
    function = tb.fuse(lambda x: (x * weights + 0.3).astype(dtype))
    assert reloaded(function, x)(x).numpy().tobytes() == function(x).numpy().tobytes()


def test_a_checked_cast_stays_checked(reloaded):
    model = reloaded(lambda x: x.astype(tb.uint8), np.zeros(2))
    assert model([1.9, 255]).tolist() == [1, 255]
    with pytest.raises(tb.ComputeError, match="does not fit in uint8"):
        model([1.0, 300.0])


def test_dynamic_frees_the_rows(reloaded):
    def function(x, bias):
        centred = (x - tb.mean(x, axis=0)).reshape((-1, 2, 2))[:, ::-1].reshape((-1, 4))
        return tb.softmax(centred @ W + bias)

    bias = np.ones(3, np.float32)
    model = reloaded(function, X, bias, dynamic=["x"])
    assert model.outputs["output"].shape == ("rows", 3)
    for x in (X[:1], np.tile(X, (3, 1))):
        assert_same(model(x, bias), function(tb.tensor(x), bias))


@pytest.mark.parametrize(
    ("axes", "shape", "other"),
    [
        ([1], (2, "axis_1", 4), (2, 7, 4)),
        (-2, (2, "axis_1", 4), (2, 1, 4)),
        ((0, 1), ("rows", "axis_1", 4), (3, 9, 4)),
        ({0: "batch", 1: "length"}, ("batch", "length", 4), (6, 2, 4)),
        (False, (2, 5, 4), (2, 5, 4)),
    ],
)
def test_dynamic_frees_any_axes(reloaded, axes, shape, other):
    def function(x):
        scores = tb.softmax(x @ tb.permute_dims(x, (0, 2, 1)))
        flat = (scores @ x - tb.mean(scores)).reshape((-1, 4)) @ W
        return flat.reshape((*x.shape[:2], 3))

    model = reloaded(function, np.stack([X, X]), dynamic={"x": axes})
    assert (model.inputs["x"].shape, model.outputs["output"].shape) == (shape, (*shape[:2], 3))
    x = RANDOM.normal(size=other).astype(np.float32)
    np.testing.assert_allclose(model(x).numpy(), function(tb.tensor(x)).numpy(), atol=1e-5)


def test_dynamic_axes_of_two_inputs(reloaded):
    model = reloaded(lambda x, y: x @ y.T, X, X[:3], dynamic={"x": {0: "n"}, "y": {0: "m"}})
    assert model.outputs["output"].shape == ("n", "m")
    assert model(X[:2], X).shape == (2, 5)
    with pytest.raises(tb.SchemaError, match="5 in 'x', 3 in 'y'"):
        reloaded(lambda x, y: x @ y.T, X, X[:3], dynamic=True)
    with pytest.raises(tb.SchemaError, match="any size of 'n' and size of 'm'"):
        reloaded(lambda x, y: x + y, X, X, dynamic={"x": {0: "n"}, "y": {0: "m"}})


@pytest.mark.parametrize(("axes", "message"), [([1], "size of 'axis_1'"), ([2], "axis 2 cannot")])
def test_an_axis_that_cannot_be_dynamic_is_refused_by_name(reloaded, axes, message):
    with pytest.raises(tb.SchemaError, match=message):
        reloaded(lambda x: x @ W, X, dynamic={"x": axes})


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tb.mean(x[:4]),
        lambda x: x + X,
        lambda x: x[-1],
        lambda x: x[:200_000],
        lambda x: x[-(10**9) :],
        lambda x: x * 2 if x.size > 10**7 else x,
        lambda x: x[:, 0] + np.arange(len(x)),
    ],
)
def test_dynamic_refuses_what_depends_on_the_rows(reloaded, function):
    with pytest.raises(tb.SchemaError, match="any number of rows"):
        reloaded(function, X, dynamic=True)


def test_a_result_may_grow_as_a_power_of_a_dynamic_size(reloaded):
    def triples(x):
        return tb.mean(x[:, None, None] * x[:, None] * x) / len(x) ** 3 * 100

    model = reloaded(triples, X[:, 0], dynamic=True)
    assert_same(model(X[0]), triples(tb.tensor(X[0])))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (tb.sort, "sort cannot be exported"),
        (lambda x, y: x, "missing a required argument: 'y'"),
        (tb.fft, "fft cannot be exported"),
        (lambda x: tb.erf(x.astype(tb.float64)), "erf of float64"),
        (lambda x: {"x": x}, "named 'x'"),
        (lambda x: None, "must return a tensor"),
    ],
)
def test_a_refusal_says_why_and_leaves_the_old_file(tmp_path, function, message):
    (path := tmp_path / "f.onnx").write_text("old")
    with pytest.raises(tb.SchemaError, match=message):
        tb.export_onnx(function, X, path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_large_weights_go_in_a_side_file(tmp_path):
    set_thresholds(onnx_export_inline_bytes=100)
    weights = tb.tensor(np.arange(4000.0))
    tb.export_onnx(lambda *, by: weights * by, {"by": np.float64(1)}, tmp_path / "f.onnx")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["f.onnx", "f.onnx.data"]
    assert_same(tb.load_model(tmp_path / "f.onnx")(by=2), weights * 2.0)
