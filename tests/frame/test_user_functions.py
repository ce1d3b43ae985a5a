import pickle
import threading

import numpy as np
import onnx
import pytest
from onnx.parser import parse_model

import tabular as tb
from tabular import col
from tabular.devices.pool import using_threads
from tabular.models.session import RuntimeSession
from tests.thresholds import set_thresholds, small

ROWS = 200
FRAME = tb.Frame({"x": np.arange(ROWS), "k": np.arange(ROWS) % 4})


class Doubler:
    def __init__(self):
        self.batches = []

    def __call__(self, values):
        self.batches.append(values.to_list())
        return values.to_numpy() * 2

    @property
    def seen(self):
        return sorted(x for batch in self.batches for x in batch)


@pytest.fixture(params=["frame", "scan"])
def rows(request, tmp_path):
    if request.param == "frame":
        return FRAME.lazy()
    FRAME.write(tmp_path / "rows.arrow", shards=3)
    return tb.scan(tmp_path / "*.arrow")


def test_batches_are_bounded_and_run_on_several_threads():
    double = Doubler()
    assert FRAME["x"].map_batches(double, tb.int64, 64).to_list() == list(range(0, 2 * ROWS, 2))
    assert sorted(map(len, double.batches)) == [8, 64, 64, 64]
    both = threading.Barrier(2, timeout=60)
    with using_threads(2):
        FRAME.select(col("x").map_batches(lambda x: (both.wait(), x)[1], tb.int64, ROWS // 2))


def test_large_values_make_smaller_batches():
    set_thresholds(python_block_bytes=4000)
    sizes = []
    cells = col("x").map_batches(
        lambda x: sizes.append(len(x)) or np.ones((len(x), 50)), "float64[50]"
    )
    assert FRAME.select(cells)["x"].to_tensor().shape == (ROWS, 50)
    assert set(sizes) == {10}


def test_nulls_are_skipped_by_elements_and_seen_by_batches():
    x = tb.Series("x", ["a", None, "bc"])
    assert x.map_elements(len, int).to_list() == [1, None, 2]
    assert x.map_elements(repr, str, skip_nulls=False).to_list() == ["'a'", "None", "'bc'"]
    assert x.map_batches(lambda s: [v or "?" for v in s], str).to_list() == ["a", "?", "bc"]
    assert x.map_elements(lambda _: None, tb.int8).to_list() == [None] * 3
    assert x.head(0).map_batches(lambda _: 1 / 0, tb.int8).dtype == tb.int8


def test_structs_go_in_and_come_out():
    pair, kind = tb.struct("x", "k"), "struct<a: int64, b: string>"
    result = FRAME.slice(5, 1).select(
        total=pair.map_elements(lambda row: row["x"] + row["k"], int),
        field=pair.map_batches(lambda s: s.struct.field("k"), tb.int8),
        by_dict=col("x").map_batches(lambda s: {"a": s, "b": ["t"]}, kind),
        by_frame=col("x").map_batches(lambda s: tb.Frame({"a": s, "b": "t"}), kind),
        constant=tb.lit(3).map_elements(str, str),
    )
    assert result.row(0) == (6, 1, {"a": 5, "b": "t"}, {"a": 5, "b": "t"}, "3")


@pytest.mark.parametrize(
    ("expr", "message"),
    [
        (col("x").map_batches(lambda x: x[1:], int, 50), "49 values for the batch of rows 0 to 49"),
        (col("x").map_batches(lambda x: 3, int), "a collection of values"),
        (col("x").map_batches(lambda x: x.to_numpy() / 2, int), "cannot hold the float 0.5"),
        (col("x").map_elements(lambda x: x, tb.int8), "row 128, the value 128: a column of int8"),
        (col("x").map_elements(str, int), "str did not give its return_dtype for row 0"),
        (col("x").map_elements(lambda x: next(iter(())), int), "raised StopIteration"),
    ],
)
def test_a_wrong_result_is_an_error(expr, message):
    with pytest.raises(tb.ComputeError, match=message):
        FRAME.select(expr)


def test_a_bad_argument_fails_at_once():
    with pytest.raises(tb.SchemaError, match="map_elements takes a function"):
        col("x").map_elements("len", int)
    with pytest.raises(tb.SchemaError, match="batch_size"):
        col("x").map_batches(len, int, 0)


def test_the_users_exception_tells_the_frames_row_or_the_value(rows):
    def invert(x):
        return 1 / (x - 1005)

    query = rows.filter(col("k") == 1).select((col("x") + 1000).map_elements(invert, float))
    with pytest.raises(ZeroDivisionError) as caught:
        query.collect()
    row = "row 5, " * ("in memory" in rows.explain())
    assert caught.value.__notes__ == [f"invert raised this for {row}the value 1005"]


ALL, ODD = range(ROWS), range(1, ROWS, 2)
is_odd = col("x") % 2 == 1
MANY = tb.Frame({"k": [0, 1, 2, 3] * 3}).lazy()
QUERIES = {
    "twice": (lambda t, f: t.select(a=f("x"), b=f("x") + 1), ALL),
    "chain": (lambda t, f: t.with_columns(a=f("x")).with_columns(b=f("x") + col("a")), ALL),
    "filter": (lambda t, f: t.filter(f("x") > 9, f("x") < 99).select(f("x")), ALL),
    "renamed": (lambda t, f: t.filter(f("x") > 9).rename({"x": "y"}).select(f("y")), ALL),
    "replaced": (lambda t, f: t.head(1).select(f("x") + 1).select(f("x")), [0, 1]),
    "earlier": (lambda t, f: t.filter(is_odd).filter(f("x") > 9).select(f("x")), ODD),
    "later": (lambda t, f: t.with_columns(a=f("x")).filter(col("a") > 9, is_odd), ODD),
    "limit": (lambda t, f: t.head(7).select(f("x")), range(7)),
    "late limit": (lambda t, f: t.select(f("x")).head(7), range(7)),
    "unused": (lambda t, f: t.with_columns(a=f("x")).select("k"), []),
    "sort": (lambda t, f: t.sort(f("x"), descending=True).select(f("x")), ALL),
    "groups": (lambda t, f: t.group_by("k").agg(f("x").sum(), n=f("x").n_unique()).sort("k"), ALL),
    "window": (lambda t, f: t.select(f("x") - f("x").max().over("k")), ALL),
    "branch": (lambda t, f: t.select(tb.when(is_odd).then(f("x"))), ODD),
    "branch too": (lambda t, f: t.select(a=tb.when(is_odd).then(f("x")), b=f("x")), ALL),
    "join": (lambda t, f: t.with_columns(a=f("x")).join(MANY, on="k").sort("x"), ALL),
    "union": (lambda t, f: tb.concat([(q := t.select(f("x"))), q.filter(col("x") > 9)]), ALL),
    "unique": (lambda t, f: t.unique("k").select(f("x")), range(4)),
}


@pytest.mark.parametrize("name", QUERIES)
def test_a_function_runs_once_and_only_for_the_rows_that_need_it(rows, name):
    (build, seen), double = QUERIES[name], Doubler()
    query = build(rows, lambda x: col(x).map_batches(double, tb.int64))
    assert query.collect().rows() == build(FRAME, lambda x: col(x) * 2).rows()
    assert double.seen == list(seen)


def test_a_call_in_a_list_and_in_a_call():
    frame = tb.Frame({"x": [[1, 2], None, [3]]})
    twice = tb.element().map_elements(abs, int).map_elements(str, str)
    assert frame.select(col("x").list.eval(twice))["x"].to_list() == [["1", "2"], None, ["3"]]


def test_a_function_runs_once_when_the_query_spills():
    set_thresholds(**small("spill", "least_morsel", "most_morsel"))
    double, frame = Doubler(), tb.Frame({"x": np.arange(5000)})
    doubled = col("x").map_batches(double, tb.int64)
    query = frame.lazy().sort(doubled, descending=True).select(doubled)
    assert query.collect(memory_limit="60KB")["x"].to_list() == list(range(9998, -1, -2))
    assert double.seen == list(range(5000))


@pytest.mark.parametrize("verb", [lambda t: t, lambda t: t.unique("x"), lambda t: t.sort("k")])
def test_a_streamable_function_of_frames_gets_bounded_batches(rows, verb):
    set_thresholds(python_block_rows=30)
    sizes = []
    query = verb(rows).map_batches(lambda frame: sizes.append(len(frame)) or frame, streamable=True)
    assert query.collect().rows() == verb(FRAME).rows()
    assert (max(sizes), sum(sizes)) == (30, ROWS)


def test_a_model_runs_once_for_all_its_outputs(tmp_path, monkeypatch):
    text = """<ir_version: 10, opset_import: ["" : 21]> main (int64[n] x)
    => (int64[n] label, int64[n] score, int64[n] same)
    { label = Neg(x) score = Add(x, x) same = Abs(x) }"""
    onnx.save(parse_model(text), tmp_path / "model.onnx")
    model, runs, run = tb.load_model(tmp_path / "model.onnx"), [], RuntimeSession.run
    monkeypatch.setattr(RuntimeSession, "run", lambda *given: runs.append(given[2]) or run(*given))
    frame = tb.Frame({"x": [1, None, 3]})
    fields = frame.select(model("x").struct.field("label"), model("x").struct.field("score"))
    assert (fields.rows(), len(runs)) == ([(-1, 2), (None, None), (-3, 6)], 1)
    outputs = frame.select(a=model("x", output="same"), b=model("x", output=["score", "label"]))
    assert (outputs.rows()[:2], len(runs)) == ([(1, {"score": 2, "label": -1}), (None, None)], 2)
    query = frame.lazy().filter(model("x", output="score") > 2).select(model("x", output="label"))
    assert query.collect().rows() == [(-3,)]
    assert [sorted(names) for names in runs[2:]] == [["label", "score"]]
    assert "model(x)" in query.explain()
    assert tb.LazyFrame._of(pickle.loads(pickle.dumps(query._plan))).collect().rows() == [(-3,)]
