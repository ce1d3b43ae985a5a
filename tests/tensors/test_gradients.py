import re

import numpy as np
import pytest

import tabular as tb
from tabular import dtypes
from tabular.ops.catalog import OPS
from tabular.tensors.elementwise import apply
from tests.ops.operands import applicable, arity
from tests.tensors.checks import assert_same

RANDOM = np.random.default_rng(0)
STEP = 1e-6


def assert_matches_differences(function, *arrays):
    """Along random directions, with the function's results weighed at random."""
    fused = tb.fuse(function)
    weights = RANDOM.normal(size=fused(*arrays).shape) * (
        1 + 0.5j if fused(*arrays).dtype.is_complex else 1
    )
    loss = tb.grad(lambda *x: tb.real(function(*x) * weights).sum(), range(len(arrays)))
    for position, gradient in enumerate(loss(*arrays)):
        x = arrays[position]
        assert (gradient.shape, gradient.dtype.name) == (x.shape, x.dtype.name)
        direction = RANDOM.normal(size=x.shape) * (0.6 - 0.8j if x.dtype == complex else 1)
        ahead, behind = (
            fused(
                *arrays[:position], np.asarray(x + step * direction), *arrays[position + 1 :]
            ).numpy()
            for step in (STEP, -STEP)
        )
        slope = ((ahead - behind) * weights).real.sum() / (2 * STEP)
        assert np.vdot(gradient.numpy(), direction).real == pytest.approx(slope, rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("dtype", [dtypes.float64, dtypes.complex128], ids=str)
def test_every_ops_rule_matches_finite_differences(dtype):
    ops = [op for op in OPS.values() if applicable(op, dtype, unconverted=True)]
    if dtype.is_complex:  # the other rules are the real ones, and hold for any analytic function
        names = ["multiply", "divide", "abs", "sign", "conj", "real", "imag", "angle", "exp"]
        ops = [OPS[name] for name in names]
    ops = [op for op in ops if not op.signature(*[dtype] * arity(op))[1].is_bool]

    def every_op(*x):
        results = [apply(op, *(y + (op.name == "acosh") for y in x[: arity(op)])) for op in ops]
        return sum(result * (1 + number / 7) for number, result in enumerate(results))

    arrays = RANDOM.uniform(0.2, 0.8, (3, 6))
    assert_matches_differences(
        every_op, *(arrays + 1j * arrays[::-1] if dtype.is_complex else arrays)
    )


FUNCTIONS = {
    "broadcasts": lambda x, y: x * y[0] + y[:, :1] ** 2,
    "views": lambda x, y: x.T.reshape(2, 6)[::-1, 1::2] * tb.flip(y)[:2, :3],
    "extremes": lambda x, y: x.max(0) * y.min(0) + tb.where(x > 0, x, y),
    "moments": lambda x, y: x.std(1) * y.mean(1) + tb.vector_norm(x, 1),
    "softmax": lambda x, y: tb.softmax(x) + tb.log_softmax(y, 0) * tb.logsumexp(x),
    "matmul": lambda x, y: tb.stack([x, y]) @ y.T @ x[:, 0],
    "gathers": lambda x, y: x[[0, 0, 2], [1, 1, 3]] * tb.sort(y, 0)[:, 0],
    "joins": lambda x, y: tb.pad(tb.concat([x, y], axis=1), 1, "reflect"),
    "running": lambda x, y: tb.cumulative_sum(x, 0) + tb.cumulative_prod(y, 1),
    "fft": lambda x, y: tb.ifft(tb.fft(x, 6) * tb.rfft(y, 10)),
    "irfft": lambda x, y: tb.irfft(x + 1j * y) + tb.irfft(x - 1j * y, 7, norm="ortho")[:, 1:],
    "convolve": lambda x, y: tb.convolve(x, y[0, :3], "same"),
    "lfilter": lambda x, y: tb.lfilter(y[0], y[1] + 4, x),
    "a gradient": lambda x, y: tb.grad(lambda z: tb.tanh(z[1:] @ y.T).sum())(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_primitive_matches_finite_differences(name):
    assert_matches_differences(FUNCTIONS[name], *RANDOM.normal(size=(2, 3, 4)))


def test_products_through_zeros():
    x = np.array([[2.0, 3, 4], [2, 0, 4], [0, 3, 0]])
    assert_matches_differences(lambda x: x.prod(1, keepdims=True) + tb.cumulative_prod(x, 1), x)


def test_the_gradient_of_a_concat_frees_its_inputs_before_the_backward_pass():
    gradient = tb.grad(lambda x, w: (tb.concat([x @ w, x @ w.T]) ** 2).sum())
    text = gradient.explain(tb.ones((8, 4)), tb.eye(4))
    step, *parts = re.search(r"(\d+)\. .* = concat of (b\d+), (b\d+)", text).groups()
    for part in parts:
        assert re.search(rf"{part}: .* freed after step {step}\n", text)


def test_value_and_grad_of_nested_parameters():
    parameters = {"w": tb.tensor([1.0, 2.0], tb.bfloat16), "unused": [tb.ones(1)], "b": 3.0}
    value, found = tb.value_and_grad(lambda p, x: (p["w"] * x).sum() * p["b"])(
        parameters, tb.ones(2)
    )
    assert (value.item(), found["b"].item(), found["unused"][0].tolist()) == (9, 3, [0])
    assert_same(found["w"], np.array([3, 3], tb.bfloat16.numpy))


def test_one_tensor_passed_twice_has_two_gradients():
    both = tb.fuse(lambda x: tb.grad(lambda a, b: a * b * tb.stop_gradient(b), (0, 1))(x, x * 1))
    assert [each.item() for each in both(tb.tensor(3.0))] == [9, 9]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tb.grad(lambda x: x)(tb.ones(2)), r"shape \(\), not float64 of shape \(2,\)"),
        (lambda: tb.grad(tb.sum)(tb.arange(2)), "argument 0 holds int64"),
        (lambda: tb.grad(tb.sum, 1)(tb.ones(2)), "argnums=1"),
        (lambda: tb.grad(lambda x: 1.0)(tb.ones(2)), "not float"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(tb.SchemaError, match=message):
        call()
