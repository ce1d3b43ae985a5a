import os
import subprocess
import sys
from decimal import Decimal

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tabular as tb
from tabular.cli.comparing.cells import differing
from tabular.cli.comparing.models import errors_of
from tabular.cli.comparing.quantised import Dequantised
from tabular.column.from_python import from_python
from tabular.column.take import take
from tests.random_columns import ALL_TYPES, random_column

NAN, INF = float("nan"), float("inf")


@pytest.fixture
def diff(run):
    def diff(a, b, *options, code=1):
        tb.Frame(a).write("a.arrow")
        tb.Frame(b).write("b.arrow")
        printed = run("diff", "a.arrow", "b.arrow", *options, code=code)
        return "\n".join(" ".join(x.split()) for x in (printed.out + printed.err).splitlines())

    return diff


def test_one_table_in_two_formats_has_no_differences(run):
    assert run("diff", "flights.csv", "flights.parquet").out.endswith("No differences.\n")
    assert run("diff", "signals.h5", "signals.npz").out.endswith("No differences.\n")


def test_rows_by_key(diff):
    a = {"*": [1, 2, 3, None], "x": [0.5, NAN, 2.0, 1.0], "s": ["a", None, "c", "d"]}
    b = {"*": [None, 4, 2, 1], "x": [1.0, 9.0, NAN, 0.75], "s": ["d", "new", "null", "a"]}
    printed = diff(a, b, "--on", "*")
    assert "Changed: x (1), s (1)" in printed and '1 x 0.5 0.75\n2 s null "null"' in printed
    assert "3 2.0 c" in printed.partition("Only in A")[2].partition("Only in B")[0]
    assert printed.endswith("Rows by key: 1 the same, 2 changed, 1 only in A, 1 only in B.")


def test_rows_by_position_are_limited_but_all_counted(diff):
    printed = diff({"n": range(30)}, {"n": range(1, 33)}, "--max-rows", "2")
    assert "1 n 0 1\n2 n 1 2\n" in printed and "3 n 2 3" not in printed
    assert "0 the same, 30 changed, 0 only in A, 2 only in B" in printed


def test_a_change_deep_in_a_cell_is_shown_in_full(diff):
    cells = np.ones((1, 2, 3))
    a = {"t": cells.copy(), "s": [{"n": 1, "v": [1.0, 2.0]}], "l": [[1]]}
    cells[0, 1, 2] = 1.000001
    printed = diff(a, {"t": cells, "s": [{"n": 1, "v": [1.0, None]}], "l": [[1, 2]]})
    assert "1 t[1, 2] 1.0 1.000001\n1 s.v[1] 2.0 null\n1 l [1] [1, 2]" in printed


@pytest.mark.parametrize(("other", "code"), [("model.onnx", 0), ("weights.safetensors", 1)])
def test_a_closed_pipe_does_not_change_the_verdict(other, code):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "tabular", "diff", "model.onnx", other]
    ended = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (code, b"")


def test_columns(diff):
    printed = diff({"a": [1], "b": [2], "c": [3]}, {"c": ["3"], "b": [2.0], "d": [True]})
    assert "- a: int64, only in A\n+ d: bool, only in B\n~ b: int64 in A, float64 in B" in printed
    assert "another order" in printed and "1 the same, 0 changed" in printed


def test_tolerance_decides_the_exit_code(diff):
    assert "beyond 0.01" in diff({"x": [1.0]}, {"x": [1.005]}, "--tolerance", "0.01", code=0)
    assert "1 changed" in diff({"x": [1.0]}, {"x": [1.02]}, "--tolerance", "0.01")
    assert "finite" in diff({"x": [1]}, {"x": [1]}, "--tolerance", "nan", code=2)


def test_bad_keys(diff):
    assert "b.arrow has 2 rows with the key 7" in diff({"id": [7]}, {"id": [7, 7]}, "--on", "id")
    assert "did you mean 'key'" in diff({"key": [1]}, {"key": [1]}, "--on", "kye")
    assert "int64 in a.arrow but string in" in diff({"id": [1]}, {"id": ["1"]}, "--on", "id")


@pytest.mark.parametrize(
    ("a", "b", "tolerance", "expected"),
    [
        ([NAN, NAN, INF, INF, None], [NAN, 1.0, INF, -INF, 0.0], 9, [0, 1, 0, 1, 1]),
        ([2**62, 2**62, -(2**63)], [2**62 + 1, 2**62 + 2, 2**63 - 1], 1, [0, 1, 1]),
        ([2**53 + 1, 2**53], [2.0**53, 2.0**53], 0, [1, 0]),
        ([Decimal("1.00"), Decimal("1.00")], [Decimal("1.01"), Decimal("1.02")], 0.01, [0, 1]),
        ([[1.0], [], [1.0, 2.0], [3.0]], [[1.0, 2.0], [], [1.0, 2.5], [3.1]], 0.2, [1, 0, 1, 0]),
        ([{"v": [1.0]}, {"v": None}, None], [{"v": [1.1]}, {"v": []}, None], 0.2, [0, 1, 0]),
    ],
)
def test_cells(a, b, tolerance, expected):
    assert differing(from_python(a), from_python(b), tolerance).tolist() == expected


@pytest.mark.parametrize("kind", ALL_TYPES, ids=str)
def test_every_type_equals_its_copy(kind):
    column = random_column(np.random.default_rng(2), kind, 20)
    assert not differing(column, take(column, np.arange(20)), 0.5).any()


def test_error_figures_are_those_of_numpy():
    a, b = np.random.default_rng(0).normal(size=(2, 300_000))
    gap, norm = abs(a - b), np.linalg.norm
    expected = (gap > 1).sum(), gap.max(), np.sqrt((gap**2).mean()), norm(gap) / norm(a)
    assert errors_of(a, b, 1) == pytest.approx((*expected, a @ b / norm(a) / norm(b)))
    assert errors_of(np.array([NAN, 1]), np.array([NAN, NAN]), 0)[:2] == (1, INF)
    assert errors_of(np.zeros(0), np.zeros(0), 0).changed == 0


def test_models_tensor_by_tensor(run):
    ones = np.ones(4, np.float32)
    tb.save_tensors({"same": ones, "w": ones, "grown": ones, "old": ones}, "a.safetensors")
    tb.save_tensors({"same": ones, "w": ones * 1.5, "grown": np.ones(5), "new": ones}, "b.npz")
    printed = " ".join(run("diff", "a.safetensors", "b.npz", code=1).out.split())
    assert "w 4 0.5 0.5 0.5 1.000000" in printed and "float32[4] in A, float64[5] in B" in printed
    assert "Only in A: old Only in B: new Tensors: 1 the same, 2 changed" in printed
    assert "No differences" in run("diff", "model.onnx", "model.onnx").out


def test_arrays_of_text_are_compared_too(run):
    for name in "ab":
        np.savez(name, w=np.ones(3), labels=np.array([name]))
    assert "labels: differs" in run("diff", "a.npz", "b.npz", code=1).out


def test_another_graph_over_the_same_weights_is_a_difference(run):
    model = onnx.load("model.onnx")
    model.graph.node[1].op_type = "Tanh"
    onnx.save(model, "tanh.onnx")
    assert "The graphs differ" in run("diff", "model.onnx", "tanh.onnx", code=1).out
    del model.graph.node[:]
    onnx.save(model, "bare.onnx")
    assert "The graphs differ" in run("diff", "model.onnx", "bare.onnx", code=1).out


def save_model(path, nodes, **weights):
    stored = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [], [], stored)), path)


@pytest.mark.parametrize(
    ("settings", "scale_shape", "spread"),
    [
        (None, (), lambda scale: scale),
        (None, (4,), lambda scale: scale),
        ({"axis": 0}, (4,), lambda scale: scale[:, None]),
        ({"axis": 1, "block_size": 3}, (4, 2), lambda scale: scale[:, [0, 0, 0, 1]]),
    ],
)
def test_quantised_weights_meet_their_originals(run, settings, scale_shape, spread):
    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (4, 4), np.uint8)
    scale = np.array(random.random(scale_shape), np.float32)
    zero = np.array(random.integers(0, 256, scale_shape), np.uint8)
    parts = {"w_quantized": codes, "w_scale": scale, "w_zero_point": zero}
    node = helper.make_node("DequantizeLinear", list(parts), ["y"], **settings or {})
    save_model("q.onnx", [node] if settings else [], **parts)
    tb.save_tensors({"w": (codes - np.float32(spread(zero))) * spread(scale)}, "w.safetensors")
    assert "1 only in A, 3 only in B" in run("diff", "w.safetensors", "q.onnx", code=1).out
    assert "1 dequantized\nNo diff" in run("diff", "w.safetensors", "q.onnx", "--dequantize").out


def test_checkpoints_scale_rows_and_odd_scales_are_refused():
    codes = tb.tensor(np.ones((2, 2), np.int8))
    floats = Dequantised({"w": codes, "w_scale": tb.tensor([2.0, 3.0])}, [])
    assert list(floats) == ["w"] and floats["w"].numpy().tolist() == [[2, 2], [3, 3]]
    with pytest.raises(tb.SchemaError, match=r"'w_scale' has the shape \(3,\)"):
        Dequantised({"w": codes, "w_scale": tb.tensor([1.0, 2.0, 3.0])}, [])["w"]


@pytest.mark.parametrize("odd", [NAN, INF, -INF])
def test_no_statistic_hides_a_weight_that_is_not_finite(run, odd):
    good, bad = np.array([1.0, 2, 3]), np.array([1.0, odd, 3])
    for pair in ((good, bad), (bad, good), (np.zeros(3), bad)):
        errors = errors_of(*pair, tolerance=0.5)
        assert errors[:4] == (1 if pair[0].any() else 3, INF, INF, INF)
        assert np.isnan(errors.cosine)
    np.savez("a.npz", w=good, v=np.ones((2, 2)))
    np.savez("b.npz", w=bad, v=np.ones((2, 2)))
    assert "w 1 inf inf inf nan" in " ".join(run("diff", "a.npz", "b.npz", code=1).out.split())


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_statistics_hold_at_any_scale_beside_a_shared_nan(scale):
    errors = errors_of(np.array([3, 4, NAN]) * scale, np.array([4, 3, NAN]) * scale, 0)
    expected = [2, scale, (2 / 3) ** 0.5 * scale, 2**0.5 / 5, 24 / 25]
    np.testing.assert_allclose(errors, expected, 1e-12)
