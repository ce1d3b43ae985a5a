import numpy as np
import pytest
import scipy.signal
import scipy.special

import tabular as tb
from tabular.column import FixedColumn
from tabular.functions.scalar.definition import FUNCTIONS

RANDOM = np.random.default_rng(0)
M, V, S = RANDOM.normal(size=(5, 3, 4)), RANDOM.normal(size=(5, 4)), RANDOM.normal(size=5)
W = RANDOM.normal(size=(4, 2))
m, v, s = tb.col("m"), tb.col("v"), tb.col("s")


def cosine(x, y):
    return x @ y / np.linalg.norm(x, axis=-1) / np.linalg.norm(y)


CASES = {
    "broadcast": (m * v + s - W[:, 0], lambda m, v, s: m * v + s - W[:, 0]),
    "maths": (v.tensor.fft().abs() ** 2, lambda m, v, s: abs(np.fft.fft(v)) ** 2),
    "comparison": (v > 0, lambda m, v, s: v > 0),
    "element": (m.tensor[1, -1], lambda m, v, s: m[1, -1]),
    "slice": (m.tensor[::-1, None, 1:3], lambda m, v, s: m[::-1, None, 1:3]),
    "take": (m.tensor.take([3, 0], 1), lambda m, v, s: m[:, [3, 0]]),
    "reshape": (m.tensor.transpose().tensor.reshape(2, -1), lambda m, v, s: m.T.reshape(2, -1)),
    "sum": (m.tensor.sum(), lambda m, v, s: m.sum()),
    "mean": (m.tensor.mean(0, keepdims=True), lambda m, v, s: m.mean(0, keepdims=True)),
    "argmax": (m.tensor.argmax(), lambda m, v, s: m.argmax()),
    "norm": (m.tensor.norm(-1), lambda m, v, s: np.linalg.norm(m, axis=-1)),
    "softmax": (v.tensor.softmax(), lambda m, v, s: scipy.special.softmax(v)),
    "sort": (m.tensor.sort(0), lambda m, v, s: np.sort(m, 0)),
    "rfft": (m.tensor.rfft(6, axis=0), lambda m, v, s: np.fft.rfft(m, 6, axis=0)),
    "convolve": (
        m.tensor.convolve([1, 2], "same", axis=0),
        lambda m, v, s: np.stack([np.convolve(line, [1, 2], "same") for line in m.T], 1),
    ),
    "correlate": (v.tensor.correlate(v, "full"), lambda m, v, s: np.correlate(v, v, "full")),
    "lfilter": (
        v.tensor.lfilter([1], [1, -0.5]),
        lambda m, v, s: scipy.signal.lfilter([1], [1, -0.5], v),
    ),
    "dot": (m.tensor.dot("v"), lambda m, v, s: m @ v),
    "cosine": (m.tensor.cosine(tb.tensor(W[:, 0])), lambda m, v, s: cosine(m, W[:, 0])),
    "times a matrix": (v @ W, lambda m, v, s: v @ W),
    "times a tensor": (m @ tb.tensor(W), lambda m, v, s: m @ W),
    "a matrix times": (tb.tensor(W.T) @ v, lambda m, v, s: W.T @ v),
    "an array times": (W.T @ v, lambda m, v, s: W.T @ v),
    "cell times cell": (m @ v, lambda m, v, s: m @ v),
}


@pytest.mark.parametrize("name", CASES)
def test_a_function_does_to_each_cell_what_numpy_does(name):
    expression, on_cell = CASES[name]
    frame = tb.Frame({"m": M, "v": V, "s": S})
    expected = np.array([on_cell(*row) for row in zip(M, V, S, strict=True)])
    found = frame.select(out=expression)
    assert found.schema == frame.head(0).select(out=expression).schema
    assert found["out"].to_numpy().dtype == expected.dtype
    np.testing.assert_allclose(found["out"].to_numpy(), expected, atol=1e-12, strict=True)


def test_a_null_in_any_argument_gives_a_null():
    frame = tb.Frame(
        {"v": [[1, 2], None, [3, 4]], "s": [1, 2, None]}, schema={"v": tb.TensorType(tb.int64, 2)}
    )
    found = frame.select(scaled=v * s, total=v.tensor.sum(), nothing=v + None).to_dict()
    assert found["scaled"] == [[1, 2], None, None]
    assert (found["total"], found["nothing"]) == ([3, None, 7], [None] * 3)


def test_what_lies_under_a_null_cannot_fail_a_check():
    values = np.array([[1, 2], [2**62, 2**62]])
    cells = FixedColumn(tb.TensorType(tb.int64, 2), values, np.array([True, False]))
    total = FUNCTIONS["tensor.sum"].apply
    assert total(cells, axis=None).values[0].item() == 3
    with pytest.raises(tb.ComputeError, match="sum does not fit"):
        total(cells.with_validity(None), axis=None)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (v + np.ones(3), r"\(4,\) and \(3,\)"),
        (v @ W.T, r"\(4,\) and \(2, 4\)"),
        (m.tensor.sum(2), r"axis 2 .* \(3, 4\)"),
        (m.tensor[3], "index 3 .* size 3"),
        (v.tensor.take([4]), "index 4 .* size 4"),
        (v.tensor.reshape(3), r"\(4,\) .* \(3,\)"),
        (s.tensor.norm(), "needs a tensor column, not float64"),
        (v + "text", "string"),
    ],
)
def test_a_mistake_is_refused_when_the_query_is_built(expression, message):
    with pytest.raises(tb.SchemaError, match=message):
        tb.Frame({"m": M, "v": V, "s": S}).lazy().select(expression)
