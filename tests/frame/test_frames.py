import datetime as dt
import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import tabular as tb
from tabular.engine.physical import planner
from tests.engine.oracles import assert_same_rows

a = tb.col("a")
DATA = {"k": ["x", "y", "x", None, "x"], "a": [3, None, 3, 1, 2], "l": [[1, 2], [], None, [3], [4]]}

AS_IN_POLARS = {
    "slice": lambda f, e: f.slice(-3, 2),
    "slice past the start": lambda f, e: f.slice(-9, 5),
    "tail": lambda f, e: f.tail(2),
    "reverse": lambda f, e: f.reverse(),
    "top_k": lambda f, e: f.top_k(2, by="a").select("a"),
    "unique": lambda f, e: f.unique(["k", "a"], keep="first", maintain_order=True),
    "unique last": lambda f, e: f.unique("k", keep="last", maintain_order=True),
    "unique none": lambda f, e: f.unique("k", keep="none", maintain_order=True),
    "rename": lambda f, e: f.rename({"a": "k", "k": "a"}),
    "drop": lambda f, e: f.drop("k", "l"),
    "cast": lambda f, e: f.cast({"a": e.String if e is pl else e.string}),
    "drop_nulls": lambda f, e: f.drop_nulls(["k", "a"]),
    "fill_null": lambda f, e: f.drop("l").fill_null(0),
    "fill_null forward": lambda f, e: f.fill_null(strategy="forward"),
    "with_row_index": lambda f, e: f.with_row_index("n", 5),
    "filter by name": lambda f, e: f.filter(k="x"),
    "unnest": lambda f, e: f.select(e.struct("k", "a").alias("s"), "l").unnest("s"),
    "unpivot": lambda f, e: f.with_columns(b=e.lit(0.5)).unpivot(["a", "b"], index="k"),
    "group head": lambda f, e: f.group_by("k").head(2).sort("k", "a", nulls_last=True),
    "group tail": lambda f, e: f.group_by("k").tail(1).sort("k", nulls_last=True),
    "group max": lambda f, e: f.drop("l").group_by("k", maintain_order=True).max(),
    "sort_by": lambda f, e: (
        f.drop_nulls("a").group_by("k", maintain_order=True).agg(e.col("l").sort_by("a").first())
    ),
    "arg_min": lambda f, e: f.group_by("k", maintain_order=True).agg(e.col("a").arg_min()),
    "pct_change": lambda f, e: f.drop_nulls("a").select(e.col("a").pct_change()),
    "max": lambda f, e: f.drop("l").max(),
    "concat": lambda f, e: e.concat([f, f.select("a")], how="diagonal"),
}


@pytest.mark.parametrize("name", AS_IN_POLARS)
def test_verbs_agree_with_polars_eagerly_and_lazily(name):
    verb, frame = AS_IN_POLARS[name], tb.Frame(DATA)
    expected = verb(pl.DataFrame(DATA), pl)
    for found in (verb(frame, tb), verb(frame.lazy(), tb).collect()):
        assert found.columns == expected.columns
        assert_same_rows(found, expected.rows(), ordered=True)


def test_explode():
    frame = tb.Frame(DATA)
    assert frame.explode("l")["l"].to_list() == [1, 2, None, None, 3, 4]
    assert tb.Frame({"t": np.eye(2)}).explode("t")["t"].to_list() == [1, 0, 0, 1]
    with pytest.raises(tb.ComputeError, match="'m' has 1 items and another has 2"):
        tb.Frame({"l": [[1, 2]], "m": [[1]]}).explode("l", "m")


def test_concat_matches_names_and_widens():
    first, second = tb.Frame({"a": [1], "b": ["x"]}), tb.Frame({"b": ["y"], "a": [0.5]})
    assert tb.concat([first, second]).to_dict() == {"a": [1, 0.5], "b": ["x", "y"]}
    beside = tb.concat(
        [first, tb.Frame({"c": [1, 2, 3]}), tb.Frame({"d": [4, 5]})], how="horizontal"
    )
    assert beside.rows() == [(1, "x", 1, 4), (None, None, 2, 5), (None, None, 3, None)]
    with pytest.raises(tb.SchemaError, match="frame 2 has no column 'b'"):
        tb.concat([first, first.drop("b")])
    with pytest.raises(tb.SchemaError, match="column 'a'"):
        tb.concat([first, first.cast(tb.string)])


def test_value_counts_describe_and_pivot():
    frame = tb.Frame(DATA)
    assert frame.value_counts("k").rows() == [("x", 3), ("y", 1), (None, 1)]
    assert frame.describe().row(1)[:8] == ("a", "int64", 4, 1, 3, "1", "3", 2.25)
    wide = frame.pivot("a", index="k", values="l", aggregate_function="len", sort_columns=True)
    assert wide.to_dicts()[0] == {"k": "x", "1": None, "2": 1, "3": 2, "null": None}
    with pytest.raises(tb.ComputeError, match="several rows"):
        frame.pivot("a", index="k")


def test_sample():
    frame = tb.Frame({"a": range(100)})
    drawn = frame.sample(fraction=0.2, seed=1)["a"].to_list()
    assert drawn == sorted(set(drawn)) == frame.sample(20, seed=1)["a"].to_list()
    assert sorted(frame.sample(100, shuffle=True)["a"]) == list(range(100))
    assert len(frame.sample(300, with_replacement=True)) == 300
    with pytest.raises(tb.ComputeError, match="101 rows from 100"):
        frame.sample(101)


def test_map_batches_checks_its_result():
    query = tb.Frame(DATA).lazy()
    mapped = query.map_batches(lambda f: f.select(b=a * 2), schema={"b": "int64"}, streamable=True)
    assert mapped.select(tb.col("b").sum()).collect().item() == 18
    with pytest.raises(tb.SchemaError, match="map_batches expected"):
        query.map_batches(lambda f: f.drop("a")).collect()


def test_a_frame_shares_nothing_that_can_be_written():
    values = np.arange(3)
    sources = [values, tb.from_numpy(values), pa.array(values)]
    frame = tb.Frame({str(k): source for k, source in enumerate(sources)}).with_columns(more=values)
    values[0] = 9
    assert frame.row(0) == (0, 0, 0, 0)
    with pytest.raises(tb.TabularError, match="read-only"):
        frame["more"].to_tensor()[0] = 1
    assert not frame["0"].to_numpy().flags.writeable


def test_ways_to_make_a_frame():
    expected = {"a": [1, 2], "b": ["x", "x"]}
    assert tb.Frame({"a": range(1, 3), "b": "x"}).to_dict() == expected
    assert tb.Frame([{"a": 1, "b": "x"}, {"b": "x", "a": 2}]).to_dict() == expected
    assert (
        tb.Frame(np.array([(1, "x"), (2, "x")], [("a", "i8"), ("b", "U1")])).to_dict() == expected
    )
    assert tb.Frame(schema={"a": "int8"}).shape == (0, 1)
    with pytest.raises(tb.SchemaError, match=r"cannot hold the float 1\.5"):
        tb.Frame({"a": np.array([1.5])}, {"a": tb.int64})
    with pytest.raises(tb.SchemaError, match="'a' has 1 and 'b' has 2"):
        tb.Frame({"a": [1], "b": [1, 2]})
    with pytest.raises(tb.SchemaError, match=r"column 'a': .* cannot hold the str"):
        tb.Frame({"a": [1, "x"]})


def test_indexing():
    frame = tb.Frame(DATA)
    assert frame[::-2]["a"].to_list() == frame[[4, -3, 0]]["a"].to_list() == [2, 3, 3]
    assert frame[1:3].shape == (2, 3) and frame[["l", "k"]].columns == ["l", "k"]
    assert (frame["a"][-1], frame.row(1)) == (2, ("y", None, []))
    with pytest.raises(IndexError, match="row 5"):
        frame[[5]]


def test_a_series_computes_and_filters():
    frame = tb.Frame(DATA)
    values = frame["a"]
    assert (values.sum(), values.n_unique(), frame["k"].str.len_chars().max()) == (9, 3, 1)
    assert (10 - values * values + np.arange(5)).to_list() == [1, None, 3, 12, 10]
    assert values.unique().sort().to_list() == [1, 2, 3, None] and values[1:3].to_list() == [
        None,
        3,
    ]
    for threes in (
        frame.filter(values == 3),
        frame[values == 3],
        frame.filter([True, False, True, False, None]),
    ):
        assert threes.equals(frame[[0, 2]])
    with pytest.raises(tb.SchemaError, match="no truth value"):
        assert values == 3
    with pytest.raises(tb.SchemaError, match="must be an expression"):
        frame.lazy().filter([True] * 5)


def test_a_choice_is_never_named_after_its_condition():
    frame = tb.Frame({"a": [1, 2], "b": [5, 6]})
    assert frame.with_columns(tb.when(a > 1).then(1).otherwise(0)).columns == ["a", "b", "literal"]
    assert frame.with_columns(tb.when(a > 1).then(1).otherwise("b")).rows() == [(1, 5), (2, 1)]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda f: f.filter(a is None),
        lambda f: f.group_by("k").agg({"a": "sum"}),
        lambda f: f.rename({"a": 1}),
        lambda f: f.select(a.forward_fill(-1)),
        lambda f: f.select(a.is_in(5)),
        lambda f: f.sort("k", "a", descending="no"),
        lambda f: f.slice("a"),
    ],
)
def test_a_mistaken_call_is_refused(mistake):
    with pytest.raises(tb.SchemaError):
        mistake(tb.Frame(DATA))


def test_another_library_s_spelling_gets_ours():
    with pytest.raises(AttributeError, match=r"use write\(path\)"):
        tb.Frame(DATA).to_csv("x.csv")
    with pytest.raises(AttributeError, match="did you mean 'cum_sum'"):
        a.cumsum()


def test_partition_by():
    assert [part["a"].to_list() for part in tb.Frame(DATA).partition_by("k")] == [
        [3, 3, 2],
        [None],
        [1],
    ]


def test_filling_a_frame_changes_no_type():
    frame = tb.Frame({"i": [1, None], "f": [0.5, None], "b": [True, None]})
    assert frame.fill_null(0.5).row(1) == (None, 0.5, None)
    assert frame.fill_null(False).row(1) == (None, None, False)
    with pytest.raises(tb.SchemaError, match="no column can be filled with 'x'"):
        frame.fill_null("x")


def test_nulls_never_become_nan():
    with pytest.raises(tb.ComputeError, match="column 'a' has 1 null"):
        tb.Frame(DATA)["a"].to_numpy()
    days = tb.Frame({"d": [dt.date(2024, 1, 2), None]})["d"].to_numpy()
    assert days.astype(str).tolist() == ["2024-01-02", "NaT"]


def test_attrs_survive_selects_filters_and_joins():
    frame = tb.Frame(DATA, attrs={"run": 7}).with_attrs({"unit": "V"}, column="a")
    joined = frame.filter(a > 1).join(tb.Frame({"k": ["x"]}), on="k").sort("a")
    kept = joined.select(b="a", c=a + 1)
    assert (kept.attrs, kept["b"].attrs, kept["c"].attrs) == ({"run": 7}, {"unit": "V"}, {})


def test_equality_and_pickling():
    frame = tb.Frame({**DATA, "f": [float("nan")] * 5})
    assert pickle.loads(pickle.dumps(frame)).equals(frame)
    assert pickle.loads(pickle.dumps(frame["a"])).to_list() == DATA["a"]
    assert not frame.equals(frame.fill_null(0))


def test_every_public_name_exists():
    assert all(hasattr(tb, name) for name in tb.__all__)


def test_a_verb_on_few_rows_skips_the_optimiser_unless_a_join_has_a_condition(monkeypatch):
    plans, optimise = [], planner.optimise
    monkeypatch.setattr(planner, "optimise", lambda plan: plans.append(plan) or optimise(plan))
    left, right = tb.Frame({"k": [1, 2, 3]}), tb.Frame({"j": [2, 3, 4]})
    expected = {"k": [2, 3], "j": [2, 3]}
    assert left.join(right, left_on="k", right_on="j", coalesce=False).to_dict() == expected
    assert not plans
    assert left.join_where(right, tb.col("k") == tb.col("j")).sort("k").to_dict() == expected
    assert len(plans) == 1
