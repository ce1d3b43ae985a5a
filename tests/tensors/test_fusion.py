import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import tabular as tb
from tabular.jit import Kernel
from tabular.memory.accounting import Allocation, counting_allocations
from tests.ops import accuracy
from tests.tensors.checks import assert_same, numbers

STEPS = [
    lambda xp, x, y: x + y,
    lambda xp, x, y: x * y,
    lambda xp, x, y: x.T - y,
    lambda xp, x, y: x[::-1],
    lambda xp, x, y: x - y.sum(0),
    lambda xp, x, y: x @ y,
    lambda xp, x, y: xp.concat([x[1:], y[:1]]),
]
PICKS = st.tuples(st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 99))


@settings(max_examples=25)
@given(st.lists(PICKS, min_size=3, max_size=9))
def test_a_random_program_gives_one_answer_fused_eager_and_in_numpy(picks):
    def program(xp, *values):
        values = list(values)
        for step, first, second in picks:
            values.append(step(xp, values[first % len(values)], values[second % len(values)]))
        return values[-1], values[-3]

    arrays = numbers((4, 4)), numbers((4, 4), seed=1)
    tensors = [tb.tensor(array) for array in arrays]
    for found in (tb.fuse(lambda *x: program(tb, *x))(*tensors), program(tb, *tensors)):
        for ours, theirs in zip(found, program(np, *arrays), strict=True):
            assert_same(ours, theirs, rtol=1e-12)
    assert_same(tb.stack(tensors), arrays)


def test_a_chain_of_twenty_ops_allocates_only_its_result():
    @tb.fuse
    def chain(x):
        for step in range(5):
            x = tb.tanh(x * 1.5 + step) - x
        return x

    x = tb.ones(1000)
    with counting_allocations() as made:
        chain(x)
    assert made == [Allocation("result", 8000)]
    assert chain.explain(x).count("kernel") == 1


def test_a_chain_runs_inside_the_reduction_that_it_feeds():
    loss = tb.fuse(lambda x, y: ((x - y) ** 2).sum(1))
    x = tb.ones((50, 100))
    assert "peak: 400 bytes" in loss.explain(x, x[0])
    assert loss(x, x[0] + 2).tolist() == [400] * 50


def test_working_memory_is_reused_within_a_call_and_between_calls():
    @tb.fuse
    def layers(x, w):
        for _ in range(10):
            x = tb.maximum(x @ w, 0)
        return x.sum(1)

    x, w = tb.ones((64, 8)), tb.eye(8)
    assert f"peak: {2 * x.nbytes + 64 * 8:,} bytes" in layers.explain(x, w)
    layers(x, w)
    with counting_allocations() as made:
        found = [layers(x[:rows], w) for rows in (64, 60, 64)]
    assert [each.role for each in made] == ["result"] * 3
    assert found[0].tolist() == [8] * 64


def test_a_live_view_is_never_overwritten_by_reuse():
    def function(x):
        product = x @ x
        view = product.T[::-1]
        later = (product + 1) @ x @ x @ x
        return later + view

    x = numbers((6, 6))
    assert_same(tb.fuse(function)(x), function(x))


def test_an_input_used_only_for_its_shape_is_not_computed_or_read():
    shaped = tb.fuse(lambda x, y: tb.zeros_like(tb.exp(x) @ x) + len(x) + y)
    text = shaped.explain(tb.ones((3, 3)), tb.ones(3))
    assert "matmul" not in text
    assert "arg0" not in text


def test_new_shapes_and_numbers_compile_nothing(monkeypatch):
    scaled = tb.fuse(lambda x, rate: tb.cos(x) * rate + 0.25)
    scaled(tb.zeros((4, 5)), 0.5)
    monkeypatch.setattr(Kernel, "_load", lambda *_: pytest.fail("a new kernel was needed"))
    assert scaled(tb.zeros((7, 3, 2)), 1.75).tolist() == [[[2, 2]] * 3] * 7


def test_a_function_is_traced_once_for_each_signature(capsys):
    @tb.fuse
    def double(x):
        print(x.shape)
        return x * 2

    for size in (2, 2, 3, 2):
        double(tb.ones(size))
    assert capsys.readouterr().out == "(2,)\n(3,)\n"


def test_changes_to_what_a_function_reaches_are_never_missed():
    class Model:
        rate = 1.0

        @tb.fuse
        def scale(self, x):
            return x * self.rate

    model, weights, settings = Model(), tb.ones(1), {"shift": 0}
    function = tb.fuse(lambda x: model.scale(x) + tb.abs(weights) + settings["shift"])
    x = tb.ones(1)
    assert function(x).item() == 2
    weights += 1
    assert function(x).item() == 3
    weights = tb.full(1, 10.0)
    assert function(x).item() == 11
    settings["shift"] = 100
    assert function(x).item() == 111
    model.rate = 2.0
    assert (function(x).item(), model.scale(x).item()) == (112, 2)


def test_replacing_a_frame_that_a_function_reaches_traces_it_again():
    frame = tb.Frame({"w": [1.0]})
    scaled = tb.fuse(lambda x: x * frame["w"].to_tensor())
    assert scaled(tb.ones(1)).item() == 1
    frame = tb.Frame({"w": [2.0]})
    assert scaled(tb.ones(1)).item() == 2


def test_arguments_and_results_may_be_nested_and_results_are_new_memory():
    x = tb.ones(2)
    found = tb.fuse(lambda p, *, by: {"sum": p["a"] + p["b"][0] * by, "same": [p["a"], 7]})(
        {"a": x, "b": (np.ones(2),)}, by=3
    )
    assert (found["sum"].tolist(), found["same"][1]) == ([4, 4], 7)
    found["same"][0][0] = 5
    assert x.tolist() == [1, 1]


def test_small_floats_are_rounded_once():
    def function(x):
        return x + 2.0**-9 + 2.0**-9 + 2.0**-9

    x = tb.ones(1, tb.bfloat16)
    assert (function(x).item(), tb.fuse(function)(x).item()) == (1, 1 + 2.0**-7)


def test_a_tensor_that_the_function_made_may_be_updated_in_place():
    @tb.fuse
    def total(x):
        running = alias = x.sum(0)
        running += 1
        return alias

    assert total(tb.ones((3, 2))).tolist() == [4, 4]


def write_by_index(x):
    x[0] = 1


def update_a_viewed_tensor(x):
    made = x * 2
    view = made[1:]
    made += 1
    return view


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot branch .* tb.where"),
        (lambda x: x[x > 0], "not known"),
        (lambda x: np.exp(x), "not known"),
        (lambda x: x.__iadd__(1), "cannot write into its arguments"),
        (write_by_index, "cannot write"),
        (update_a_viewed_tensor, "cannot write"),
        (lambda x: (x * 300).astype(tb.int8) + 1, "does not fit in int8"),
        (lambda x: x[tb.arange(4)], "index 3 is out of range"),
    ],
)
def test_what_a_fused_function_cannot_do_is_explained(function, message):
    with pytest.raises(tb.ComputeError, match=message):
        tb.fuse(function)(tb.ones(3))


def test_a_stand_in_that_is_kept_cannot_be_used():
    kept = []
    tb.fuse(lambda x: kept.append(x + 1))(tb.ones(1))
    for use in (lambda x: x + 1, lambda x: x[0], tb.Tensor.numpy):
        with pytest.raises(tb.ComputeError, match="no values outside"):
            use(kept[0])


@pytest.mark.parametrize(("dtype", "bound"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_fast_maths_keeps_its_stated_bounds(dtype, bound):
    x = accuracy.samples(dtype, 2000)
    exp, sigmoid, tanh = tb.fuse(lambda x: (tb.exp(x), tb.sigmoid(x), tb.tanh(x)), fast=True)(x)
    tiny = float(np.finfo(dtype).tiny)
    assert_same(exp, tb.exp(x).numpy(), bound, tiny)
    assert_same(sigmoid, tb.sigmoid(x).numpy(), bound, tiny)
    assert_same(tanh, tb.tanh(x).numpy(), atol=bound)
