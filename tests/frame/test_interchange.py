import copy
import datetime as dt
import decimal
import pickle

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tabular as tb
from tabular.column import Schema
from tabular.frame import pickling
from tests.random_columns import ALL_TYPES, assert_same_batch, exact_values, random_batch

BIG = 2**53 + 1
DATA = {
    "n": [BIG, None, -1],
    "x": [0.5, None, float("inf")],
    "flag": [True, None, False],
    "text": ["é", None, ""],
    "day": [dt.date(2020, 2, 29), None, dt.date(1, 1, 1)],
    "at": [dt.datetime(2020, 1, 1, 0, 0, 0, 1), None, dt.datetime(1900, 1, 1)],
    "price": [decimal.Decimal("1.50"), None, decimal.Decimal("-0.01")],
    "items": [[1, None], None, []],
    "pair": [{"a": 1}, None, {"a": None}],
}


def random_frame(kinds, rows=12, nulls=0.25):
    batch = random_batch(np.random.default_rng(0), kinds, rows, nulls)
    return tb.Frame._of(batch, Schema(batch.schema))


@pytest.fixture(params=["frame", "query"])
def ours(request):
    frame = tb.Frame(DATA)
    return frame if request.param == "frame" else tb.concat([frame[:1].lazy(), frame[1:].lazy()])


def test_polars_takes_and_gives_frames(ours):
    theirs = pl.DataFrame(ours)
    assert theirs.to_dict(as_series=False) == DATA == tb.from_arrow(theirs).to_dict()


def test_duckdb_takes_and_gives_frames(ours):
    with duckdb.connect() as connection:
        assert connection.sql("select * from ours").fetchall() == tb.Frame(DATA).rows()
        assert connection.sql("select count(*) from ours a, ours b").fetchall() == [(9,)]
        assert tb.from_arrow(connection.sql("select * from ours")).to_dict() == DATA


def test_pandas_takes_and_gives_frames(ours):
    names = ["text", "at", "price", "flag"]
    theirs = pd.DataFrame.from_arrow(ours.select(names))
    assert tb.from_arrow(theirs).to_dict() == {name: DATA[name] for name in names}


def test_peers_see_the_values_of_types_that_arrow_lacks():
    cells = np.array([[1.5, 2]], tb.bfloat16.numpy)
    frame = tb.Frame({"small": cells[:, 0], "cell": cells})
    assert duckdb.sql("select small, cell[2] from frame").fetchall() == [(1.5, 2.0)]
    assert pl.DataFrame(frame).rows() == [(1.5, [1.5, 2.0])]


def test_a_query_streams_and_reports_its_errors():
    seen = []
    parts = [tb.Frame({"x": [text]}).lazy() for text in ["1", "2", "x"]]
    query = tb.concat(parts).map_batches(lambda frame: seen.append(1) or frame, streamable=True)
    reader = pa.RecordBatchReader.from_stream(query.select(tb.col("x").cast(tb.int8)))
    assert not seen
    assert reader.read_next_batch().to_pydict() == {"x": [1]}
    with pytest.raises(pa.ArrowException, match="ComputeError"):
        reader.read_all()
    assert tb.from_arrow(query.head(0)).schema == query.schema


def test_every_type_survives_arrow_and_pickle():
    frame = random_frame(ALL_TYPES)
    for rows in (frame, frame[:0]):
        assert_same_batch(tb.from_arrow(rows.to_arrow())._batch, rows._batch)
        assert_same_batch(pickle.loads(pickle.dumps(rows))._batch, rows._batch)
    assert pickle.loads(pickle.dumps(frame.select([]))).shape == frame.select([]).shape
    assert copy.copy(frame) is frame


def test_a_pickled_slice_leaves_its_parent_behind():
    count = 20_000
    words = pa.array(map(str, range(count)))
    columns = {"x": np.arange(count), "text": words, "coded": words.dictionary_encode()}
    frame = tb.from_arrow(pa.table({**columns, "items": [[1, 2]] * count}))
    assert len(stored := pickle.dumps(frame[500:502])) < 2000
    assert pickle.loads(stored).rows() == frame[500:502].rows()


def test_a_pickle_of_version_1_stays_readable_and_a_newer_one_is_refused():
    table, sink = pa.record_batch({"x": [1]}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_batch(table)
    restore = pickle.loads(b"ctabular.frame.pickling\nrestore\n.")
    frame = restore(1, sink.getvalue().to_pybytes(), {"a": 1}, {"x": {"unit": "m"}})
    assert (frame.rows(), frame.attrs, frame["x"].attrs) == ([(1,)], {"a": 1}, {"unit": "m"})
    with pytest.raises(tb.FormatError, match="upgrade tabular"):
        restore(pickling.VERSION + 1, b"")
    with pytest.raises(tb.FormatError, match="damaged"):
        restore(1, b"junk", {}, {})


@pytest.mark.parametrize("way", ["parquet", "arrow", "arrows", "h5", "pickle", "stream"])
def test_attrs_are_kept(way, tmp_path):
    attrs = {"rate": 2.5, "site": "é", "runs": [1, 2], "more": {"on": dt.date(2020, 1, 1)}}
    frame = tb.Frame({"x": [1]}, attrs=attrs).with_attrs({"unit": "m"}, column="x")
    if way == "pickle":
        back = pickle.loads(pickle.dumps(frame))
    elif way == "stream":
        back = tb.from_arrow(frame.lazy().filter(tb.col("x") > 0))
    else:
        frame.write(tmp_path / f"t.{way}")
        back = tb.read(tmp_path / f"t.{way}")
    assert (back.attrs, back["x"].attrs) == (attrs, {"unit": "m"})


@pytest.mark.parametrize("nulls", [0, 0.25])
def test_every_value_survives_pandas(nulls):
    kinds = [kind for kind in ALL_TYPES if not any(odd in kind.name for odd in ("<", "[2, 0]"))]
    frame = random_frame([*kinds, tb.List(tb.int64), tb.Map(tb.string, tb.int8)], nulls=nulls)
    back = tb.from_pandas(frame.to_pandas())
    assert back.columns == frame.columns
    for name, kind in frame.schema.items():
        assert exact_values(back._batch[name]) == exact_values(frame._batch[name]), kind
        assert back.schema[name] == kind or kind.name.startswith(("bfloat", "float8", "complex"))


def test_to_pandas_picks_dtypes_that_lose_nothing():
    data = {"plain": [1, 2], "n": [BIG, None], "x": [float("nan"), None], "flag": [True, None]}
    frame = tb.Frame(data, attrs={"a": 1})
    table = frame.to_pandas()
    assert list(map(str, table.dtypes)) == ["int64", "Int64", "double[pyarrow]", "boolean"]
    assert (table["n"][0], table["x"].isna().tolist()) == (BIG, [False, True])
    assert table.attrs == tb.from_pandas(table).attrs == {"a": 1}
    table.loc[0, ["plain", "n"]] = 0
    assert frame.row(0)[:2] == (1, BIG)


def test_from_pandas_copies_and_keeps_values():
    table = pd.DataFrame(
        {
            "n": pd.array([BIG, None], "Int64"),
            "x": [np.nan, 1.0],
            "kind": pd.Categorical(["a", None]),
            "text": pd.Series(["a", np.nan], dtype=object),
            "objects": pd.Series([BIG, pd.NA], dtype=object),
            "at": pd.Series([pd.Timestamp(1), pd.NaT], dtype=object),
            7: [True, False],
        }
    )
    frame = tb.from_pandas(table)
    table.loc[1, "x"] = table.loc[0, "n"] = 5
    assert frame.row(1) == (None, 1.0, None, None, None, None, False)
    assert frame.drop("x").row(0) == (BIG, "a", "a", BIG, np.datetime64(1, "ns"), True)
    assert np.isnan(frame["x"][0]) and frame.columns[-1] == "7"
    assert tb.from_pandas(table, nan_to_null=True)["x"][0] is None


def test_an_index_that_says_something_becomes_columns():
    table = pd.DataFrame({"k": ["a", "b"], "v": [1, 2]})
    assert tb.from_pandas(table).columns == ["k", "v"]
    assert tb.from_pandas(table[1:]).to_dict() == {"index": [1], "k": ["b"], "v": [2]}
    assert tb.from_pandas(table.set_index("v")).columns == ["v", "k"]
    assert tb.from_pandas(table.set_index("v", append=True)).columns == ["level_0", "v", "k"]
    assert tb.from_pandas(table.set_index("k", drop=False)).columns == ["k_2", "k", "v"]


@pytest.mark.parametrize(
    "values",
    [
        pd.Series([1, "a"]),
        pd.Series([BIG, 0.5], dtype=object),
        pd.cut([1, 2], 2),
        pd.arrays.SparseArray([1, 0]),
    ],
)
def test_from_pandas_names_a_column_that_it_cannot_keep(values):
    with pytest.raises(tb.SchemaError, match="column 'x'"):
        tb.from_pandas(pd.DataFrame({"x": values}))


def test_to_numpy_never_rounds():
    frame = tb.Frame({"n": [BIG], "x": [0.5], "text": ["a"], "cell": np.ones((1, 2), np.int8)})
    assert frame.select("n").to_numpy().tolist() == [[BIG]]
    assert np.asarray(tb.Frame({"a": [1, 2], "b": [3, 4]})).tolist() == [[1, 3], [2, 4]]
    with pytest.raises(tb.ComputeError, match="would round"):
        frame.select("n", "x").to_numpy()
    with pytest.raises(tb.SchemaError, match="structured=True"):
        frame.to_numpy()
    with pytest.raises(tb.ComputeError, match="1 null"):
        tb.Frame({"x": [1, None]}).to_numpy()
    records = frame.to_numpy(structured=True)
    assert tb.Frame(records).schema == frame.schema
    assert (records["n"][0], records["cell"].tolist()) == (BIG, [[1, 1]])
