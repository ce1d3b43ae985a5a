import multiprocessing
import pickle
import sys

import numpy as np
import onnx
import pytest
from onnx.parser import parse_model

import tabular as tb

DOUBLE = "(float[n, 2] x) => (float[n, 2] y) { y = Add(x, x) }"
# Each item plus the total of the row's real items, so that padding which leaked would show.
TOKENS = """(int64[n, t] ids, int64[n, t] attention, int64[n, t] shift)
=> (int64[n, t] each, int64[n] total) <int64[1] axes = {1}> {
    real = Mul(ids, attention)
    kept = ReduceSum(real, axes)
    total = Squeeze(kept, axes)
    shifted = Add(ids, shift)
    each = Add(shifted, kept)
}"""
LISTS = tb.Frame({"ids": [[1, 2, 3], None, [5], [], [7, 8]]}, {"ids": "list<uint8>"})


@pytest.fixture
def load(tmp_path):
    def build(text):
        header = '<ir_version: 10, opset_import: ["" : 21]> main '
        onnx.save(parse_model(header + text), tmp_path / "model.onnx")
        return tb.load_model(tmp_path / "model.onnx")

    return build


def test_a_model_runs_on_tensors_of_any_numeric_type(load):
    model = load(DOUBLE)
    assert (model.inputs["x"].dtype, model.inputs["x"].shape) == (tb.float32, ("n", 2))
    values = np.arange(6).reshape(3, 2)
    for given in (values, values.astype(">f4"), tb.tensor(values.T).T, values.tolist()):
        for result in (model(given), model(x=given, batch_size=2), model({"x": given})):
            assert (result.dtype, result.tolist()) == (tb.float32, (2 * values).tolist())


@pytest.mark.parametrize(
    ("element", "value"),
    [("int8", 128), ("uint8", -1), ("int64", 1.5), ("float", 1e300), ("bool", 2)],
)
def test_a_cast_changes_no_value(load, element, value):
    model = load(f"({element}[n] x) => ({element}[n] y) {{ y = Identity(x) }}")
    assert model([1.0]).tolist() == [1]
    with pytest.raises(tb.ComputeError, match=r"input 'x' is .* cannot hold"):
        model([1, value])
    with pytest.raises(tb.ComputeError, match="cannot hold"):
        tb.Frame({"x": [1, value]}).select(model("x"))


def test_a_wrong_shape_names_the_input_and_both_shapes(load):
    model = load(DOUBLE)
    with pytest.raises(tb.SchemaError, match=r"'x' must have the shape \(n, 2\), but has \(4, 3\)"):
        model(np.ones((4, 3)))
    with pytest.raises(tb.SchemaError, match=r"\(n, 2\), but has \(rows, 3\)"):
        tb.Frame({"v": np.ones((4, 3))}).lazy().select(model(tb.col("v")))
    with pytest.raises(tb.SchemaError, match=r"\(n, 2\), but has \(rows, 1\)"):
        tb.Frame({"v": [[1, 2], [3]]}).select(model("v"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"id": "ids"}, "did you mean 'ids'"),
        ({"ids": "ids"}, "also needs 'attention'"),
        ({"ids": "ids", "attention": 1, "shift": 0, "mask": "attention"}, "given twice"),
        ({"ids": "ids", "attention": 1, "shift": 0, "output": "totl"}, "did you mean 'total'"),
        ({"ids": "ids", "attention": 1, "shift": 0, "pad": -1}, "cannot be padded with -1"),
        ({"ids": "ids", "attention": 1, "shift": 0, "pool": "mean"}, "output 'total'"),
        ({"ids": tb.lit("a"), "attention": 1, "shift": 0}, "column of string cannot give"),
    ],
)
def test_a_bad_call_fails_when_it_is_built(load, options, message):
    with pytest.raises(tb.SchemaError, match=message):
        LISTS.lazy().select(load(TOKENS)(**options))


def test_a_single_number_is_told_from_an_unknown_rank(load):
    model = load("(float by, float[] x) => (float[] y) { y = Mul(x, by) }")
    assert model(2, [[1, 2]]).tolist() == [[2, 4]]
    assert tb.Frame({"x": [1, 2]}).select(model(3, "x")).to_dict() == {"x": [3, 6]}
    with pytest.raises(tb.SchemaError, match=r"'by' must have the shape \(\), but has \(2\)"):
        model([1, 2], [1, 2])


def test_a_model_streams_in_a_query_and_passes_nulls(load, tmp_path):
    model = load(DOUBLE)
    cells = tb.Frame({"v": [[1, 2], None, [3, 4], [5, 6]]}, {"v": "int16[2]"})
    cells.write(tmp_path / "in.arrow")
    query = tb.scan(tmp_path / "in.arrow").select(y=model("v", batch_size=2))
    assert query.schema == {"y": tb.TensorType(tb.float32, 2)}
    assert "model(v" in query.explain()
    query.write(tmp_path / "out.arrow")
    expected = [[2, 4], None, [6, 8], [10, 12]]
    assert tb.read(tmp_path / "out.arrow")["y"].to_list() == expected
    assert model(cells["v"]).to_list() == expected
    assert model(cells[1:2]["v"]).to_list() == [None]
    assert model(cells[:0]["v"]).dtype == tb.TensorType(tb.float32, 2)


@pytest.mark.parametrize("options", [{"pad": 99}, {"pad": 99, "batch_size": 1}, {}])
def test_lists_are_padded_masked_and_trimmed(load, options):
    result = load(TOKENS)(LISTS["ids"], shift=100, mask="attention", **options)
    assert result.dtype == tb.Struct({"each": tb.List(tb.int64), "total": tb.int64})
    assert result.to_list() == [
        {"each": [107, 108, 109], "total": 6},
        None,
        {"each": [110], "total": 5},
        {"each": [], "total": 0},
        {"each": [122, 123], "total": 15},
    ]


def test_pooling_sees_only_real_items(load):
    model, options = load(TOKENS), {"shift": 0, "pad": 99, "mask": "attention", "output": "each"}
    assert model(LISTS["ids"], pool="mean", **options).to_list() == [8, None, 10, None, 22.5]
    assert model(LISTS["ids"], pool="first", **options).to_list() == [7, None, 10, None, 22]


def test_lists_that_do_not_line_up_are_refused(load):
    model = load(TOKENS)
    with pytest.raises(tb.SchemaError, match="equally long"):
        tb.Frame({"a": [[1], [1, 2]], "b": [[1, 2], [1]]}).select(model("a", "b", 0, pad=0))
    with pytest.raises(tb.ComputeError, match="a null in it"):
        tb.Frame({"a": [[1, None]]}).select(model("a", 1, 0))


def test_a_model_of_fixed_sizes_takes_any_column(load):
    model = load("(float[2, 3] x) => (float[2, 3] y) { y = Neg(x) }")
    result = model(LISTS.drop_nulls().head(3)["ids"], pad=9)
    assert result.to_list() == [[-1, -2, -3], [-5, -9, -9], [-9, -9, -9]]


def test_shapes_that_are_not_declared_are_found(load):
    model = load("""(float[n, t] x) => (float[] wide, float[] same, float[] whole) {
        ends = Shape<start = 0, end = 1>(x)
        rest = Constant<value = int64[1] {-1}>()
        shape = Concat<axis = 0>(ends, rest)
        same = Reshape(x, shape)
        wide = Concat<axis = 1>(same, same)
        whole = Reshape(x, rest)
    }""")
    cells = tb.Frame({"x": np.ones((1, 3))})
    assert cells.lazy().select(model("x", output="wide")).schema["x"].shape == (6,)
    assert model(LISTS["ids"], output="same", pad=0).to_list() == LISTS["ids"].to_list()
    with pytest.raises(tb.SchemaError, match="output 'whole'"):
        cells.select(model("x"))


def test_text_goes_in_and_comes_out(load):
    model = load("(string[n, 1] x) => (string[n, 1] y) { y = StringConcat(x, x) }")
    assert tb.Frame({"x": ["é", None]}).select(model("x")).to_dict() == {"x": ["éé", None]}
    assert model([["a"]]).tolist() == [["aa"]]


def test_a_file_that_is_no_model_is_named(tmp_path):
    (tmp_path / "junk.onnx").write_bytes(b"junk")
    (tmp_path / "empty.onnx").touch()
    for name in ("junk.onnx", "empty.onnx", "absent.onnx", ""):
        with pytest.raises(tb.FormatError) as caught:
            tb.load_model(tmp_path / name)
        assert caught.value.path == str(tmp_path / name)


def test_weights_outside_the_folder_are_refused(tmp_path):
    (tmp_path / "weights").write_bytes(bytes(8))
    (folder := tmp_path / "inner").mkdir()
    model = parse_model(
        '<ir_version: 10, opset_import: ["" : 21]> main (float[2] x) => (float[2] y) '
        '<float[2] w = ["location": "../weights"]> { y = Add(x, w) }'
    )
    (folder / "m.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(tb.FormatError, match="weights"):
        tb.load_model(folder / "m.onnx")


def test_a_missing_runtime_names_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(tb.TabularError, match=r"pip install '\.\[models\]'"):
        tb.load_model("model.onnx")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_model_survives_a_fork_and_a_pickle(load):
    model, values = load(DOUBLE), np.ones((100_000, 2), np.float32)

    def check(model):
        assert (model(values).numpy() == 2).all()

    check(pickle.loads(pickle.dumps(model)))
    check(model)
    child = multiprocessing.get_context("fork").Process(target=check, args=[model], daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_the_name_of_a_size_cannot_act_on_a_terminal(load, tmp_path):
    load(DOUBLE)
    stored = onnx.load(tmp_path / "model.onnx")
    stored.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "\x1b[2J"
    onnx.save(stored, tmp_path / "odd.onnx")
    assert "float32[\\x1b[2J, 2]" in repr(tb.load_model(tmp_path / "odd.onnx"))


def test_an_output_or_a_dynamic_input_is_chosen_by_name(load, tmp_path):
    with pytest.raises(tb.SchemaError, match="output cannot be 0; there are 'y'"):
        load(DOUBLE)(np.ones((1, 2)), output=0)
    with pytest.raises(tb.SchemaError, match="dynamic cannot be 1; there are 'x'"):
        tb.export_onnx(lambda x: x + 1, np.ones(2), tmp_path / "out.onnx", dynamic=1)
