import datetime as dt
import decimal
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

import tabular as tb
from tabular_io import pickles
from tests.io.tensor_tables.support import is_refused, mutations, read_batch, stream_batch
from tests.random_columns import assert_same_batch

pytestmark = pytest.mark.filterwarnings("ignore::pandas.errors.PerformanceWarning")
both_formats = pytest.mark.parametrize("format", ["fixed", "table"])
MOMENTS = pd.to_datetime(["2020-01-01 06:30", None, "2021-07-01 00:00"])
OBJECTS = {
    "day": [dt.date(2020, 1, 2), None],
    "at": [dt.datetime(2020, 1, 2, 3, 4, 5, 6), pd.NaT],
    "zoned": [pd.Timestamp("2020-01-02", tz="Asia/Tokyo"), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)],
    "stamp": [pd.Timestamp("2020-01-02 03:04"), None],
    "clock": [dt.time(1, 2, 3, 4), np.nan],
    "wait": [dt.timedelta(1, 2), pd.NA],
    "price": [decimal.Decimal("1.50"), decimal.Decimal(2)],
    "flag": [True, None],
    "count": [np.int64(1), 2],
    "raw": [b"\xff", b""],
    "tags": [["a", "b"], []],
    "vector": [np.array([1.0, 2.0]), np.array([3.0])],
    "record": [{"k": 1}, {"k": None}],
}


def plain(values):
    listed = [x.tolist() if isinstance(x, np.ndarray) else x for x in values]
    return [None if not isinstance(x, list) and pd.isna(x) else x for x in listed]


def stored(tmp_path, data, format="fixed", **options):
    data.to_hdf(path := tmp_path / "a.h5", key="k", mode="w", format=format, **options)
    assert_same_batch(stream_batch(path), read_batch(path))
    return tb.read(path)


def assert_holds(frame, expected):
    assert list(frame.to_dict().items()) == [(str(k), plain(v)) for k, v in expected.items()]


@both_formats
@pytest.mark.parametrize(
    "options", [{}, {"complib": "blosc", "complevel": 5}, {"encoding": "cp1252"}]
)
def test_columns_keep_their_order_and_types(tmp_path, format, options):
    data = {
        "z": ["é", None, "nan"],
        "f": [1.5, 2, 3],
        "b": [True, False, True],
        "t": ["", "a", "b"],
    }
    data |= {"i": np.array([1, 2, 3], "u2"), "é": [4.0, 5, 6], "c": [1j, 2, 3], "nan": [1, 2, 3]}
    frame = stored(tmp_path, pd.DataFrame(data), format, **options)
    assert_holds(frame, data)
    assert " ".join(map(str, frame.schema.values())) == (
        "string float64 bool string uint16 float64 complex128 int64"
    )


@both_formats
def test_times_in_every_unit_and_zone(tmp_path, format):
    west = dt.timezone(-dt.timedelta(hours=3, minutes=30))
    zones = {"Europe/Paris": "Europe/Paris", "UTC": "UTC", "-03:30": west}
    zones["Asia/Tokyo"] = "dateutil/Asia/Tokyo"
    data = {}
    for unit in ["s", "ms", "us", "ns"]:
        data[f"timestamp[{unit}]"] = MOMENTS.as_unit(unit)
        data[f"duration[{unit}]"] = (MOMENTS - MOMENTS[0]).as_unit(unit)
        for name, zone in zones.items():
            data[f"timestamp[{unit}, {name}]"] = MOMENTS.as_unit(unit).tz_localize(zone)
    frame = stored(tmp_path, pd.DataFrame(data), format)
    assert [kind.name for kind in frame.schema.values()] == list(data)
    assert_holds(frame, data)


@pytest.mark.parametrize("options", [{}, {"data_columns": True}, {"nan_rep": "?"}])
def test_categoricals_and_data_columns(tmp_path, options):
    data = {
        "s": pd.Categorical(["x", None, "y"]),
        "n": pd.Categorical([5, 7, 5]),
        "t": ["a", None, "b"],
    }
    data["none"] = pd.Categorical([None] * 3)
    assert_holds(stored(tmp_path, pd.DataFrame(data), "table", **options), data)


@both_formats
@pytest.mark.parametrize(
    "index",
    [
        pd.Index([2, 1, 0]),
        pd.RangeIndex(3, name="id"),
        pd.Index(["a", None, "é"], name="N."),
        pd.Index([0.5, 1, 2]),
        pd.Index([dt.date(2020, 1, k) for k in (1, 2, 3)]),
        pd.CategoricalIndex(["u", "v", "u"]),
        pd.date_range("2020", periods=3, tz="Europe/Paris"),
        pd.date_range("2020", periods=3, tz="UTC", unit="s"),
        pd.timedelta_range("1s", periods=3),
    ],
    ids=lambda index: str(index.dtype),
)
def test_an_index_that_is_not_the_default_comes_first(tmp_path, format, index):
    frame = stored(tmp_path, pd.DataFrame({"x": [1, 2, 3]}, index), format)
    assert_holds(frame, {index.name or "index": index, "x": [1, 2, 3]})


@both_formats
def test_multi_indexes_and_odd_labels(tmp_path, format):
    index = pd.MultiIndex.from_arrays([np.array(["b", "a"], object), [1, 2]], names=["k", None])
    frame = stored(tmp_path, pd.DataFrame({"x": [3, 4]}, index), format)
    assert_holds(frame, {"k": ["b", "a"], "level_1": [1, 2], "x": [3, 4]})
    columns = pd.MultiIndex.from_tuples([("b", "y"), ("a", "x")])
    assert stored(tmp_path, pd.DataFrame([[1, 2.5]], columns=columns), format).to_dict() == {
        "b.y": [1],
        "a.x": [2.5],
    }
    assert stored(tmp_path, pd.DataFrame(np.eye(2)), format).columns == ["0", "1"]
    assert stored(tmp_path, pd.DataFrame({"index": [1]}, [5]), format).columns == [
        "index_2",
        "index",
    ]


@both_formats
@pytest.mark.parametrize("name", [None, "n"])
def test_a_series(tmp_path, format, name):
    frame = stored(tmp_path, pd.Series(["a", "b"], [5, 6], name=name), format)
    assert_holds(frame, {"index": [5, 6], name or "values": ["a", "b"]})


def test_no_rows(tmp_path):
    data = pd.DataFrame({"i": [1], "s": ["a"], "t": MOMENTS[:1], "b": [True]}).iloc[:0]
    assert list(map(str, stored(tmp_path, data).schema.values())) == [
        *("int64", "string", "timestamp[us]", "bool")
    ]


def test_pickled_objects_of_known_classes(tmp_path):
    assert_holds(stored(tmp_path, pd.DataFrame(OBJECTS, dtype=object)), OBJECTS)


def test_what_is_ambiguous_is_warned_of(tmp_path):
    with pytest.warns(tb.TabularWarning, match="'x' is read as text"):
        assert_holds(stored(tmp_path, pd.DataFrame({"x": [1, "a"]})), {"x": ["1", "a"]})


@pytest.mark.parametrize("frequency", ["Y-JUN", "Q-DEC", "2M", "W-TUE", "D", "min"])
def test_periods_are_their_starts_by_every_road(tmp_path, frequency):
    periods = pd.period_range("1969-03-05", periods=2, freq=frequency, name="at")
    data = pd.DataFrame({"p": [periods[1], pd.NaT]}, periods)
    data.to_parquet(tmp_path / "a.parquet")
    expected = tb.read(tmp_path / "a.parquet").select("at", "p")
    assert list(map(pd.Timestamp, expected["at"])) == list(periods.start_time)
    frames = [stored(tmp_path, data, format) for format in ["fixed", "table"]]
    for frame in [*frames, tb.from_pandas(data), tb.from_pandas(data.astype("category"))]:
        assert frame.equals(expected)
        assert frame["at"].attrs == frame["p"].attrs == {"period": frequency}


def test_several_stores_are_listed_without_their_insides(tmp_path):
    data = pd.DataFrame({"c": pd.Categorical(["a"])})
    for key in ["one", "deep/two"]:
        data.to_hdf(tmp_path / "a.h5", key=key, format="table", data_columns=True)
    with pytest.raises(tb.SchemaError, match="key=: 'deep/two', 'one'\n"):
        tb.read(tmp_path / "a.h5")


class Touches:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")


def test_nothing_in_a_pickle_is_run(tmp_path):
    marker, path = tmp_path / "ran", tmp_path / "a.h5"
    pd.DataFrame({"x": [1], "odd": [Touches(marker)]}).to_hdf(path, key="k")
    with h5py.File(path, "r+") as file:
        file.attrs["hook"] = file["k"].attrs["hook"] = np.bytes_(pickle.dumps(Touches(marker), 0))
    with pytest.raises(tb.FormatError, match=r"'odd'.*pickled .*open"):
        tb.read(path)
    assert tb.read(path, columns=["x"]).rows() == [(1,)]
    assert not marker.exists()


def with_pickle(path, data):
    with h5py.File(path, "r+") as file:
        file["k/block0_values"][0] = np.frombuffer(data, np.uint8)
    return path


def test_a_pickle_that_has_lost_its_mark_is_refused(tmp_path):
    pd.DataFrame({"x": [[1]]}).to_hdf(path := tmp_path / "a.h5", key="k")
    with h5py.File(path, "r+") as file:
        del file["k/block0_values"].attrs["PSEUDOATOM"]
    for read in (read_batch, stream_batch):
        with pytest.raises(tb.FormatError, match="not marked as a pickle"):
            read(path)


def test_a_pickle_that_unfolds_without_end_is_refused(tmp_path):
    pd.DataFrame({"x": [[1]]}).to_hdf(path := tmp_path / "a.h5", key="k")
    doubled, circular = [], []
    circular.append(circular)
    for _ in range(50):
        doubled = [doubled, doubled]
    for value in (doubled, circular):
        cells = np.empty(1, object)
        cells[0] = value
        with pytest.raises(tb.FormatError, match="unfolds"):
            tb.read(with_pickle(path, pickle.dumps(cells)))


@pytest.mark.parametrize("protocol", range(6))
def test_plain_data_decodes_in_every_protocol(protocol):
    value = {"a": [1, -(1 << 70), 1.5, None, True, "é\n", b"\xff"], 2: ((), (1,), (1, 2, 3, 4))}
    assert pickles.decode(pickle.dumps(value, protocol)) == value


def test_python_2_strings_decode():
    assert pickles.decode(b"(lp0\nS'caf\\xc3\\xa9'\np1\naU\x01\xffa.") == ["café".encode(), b"\xff"]


@pytest.mark.parametrize("protocol", [2, 5])
def test_mutated_pickles_give_a_result_or_our_error(tmp_path, protocol):
    data = pd.DataFrame(OBJECTS, dtype=object)
    data.to_hdf(path := tmp_path / "a.h5", key="k")
    original = pickle.dumps(data.to_numpy(), protocol)
    assert_holds(tb.read(with_pickle(path, original)), OBJECTS)
    changed = mutations(original, 80, seed=protocol)
    refused = sum(is_refused(lambda x=x: tb.read(with_pickle(path, x))) for x in changed)
    assert 30 < refused < 80


def test_mutated_attributes_give_a_result_or_our_error(tmp_path):
    data = pd.DataFrame(
        {"s": ["a"] * 3, "t": MOMENTS.tz_localize("UTC")}, MOMENTS.tz_localize("CET")
    )
    data.to_hdf(path := tmp_path / "a.h5", key="k", format="table")
    refused = 0
    for name in ["info", "non_index_axes", "values_cols", "index_cols"]:
        with h5py.File(path, "r") as file:
            original = bytes(file["k"].attrs[name])
        for text in [*mutations(original, 50, seed=4), original]:
            with h5py.File(path, "r+") as file:
                file["k"].attrs[name] = np.bytes_(text)
            refused += is_refused(lambda: tb.read(path))
    assert 80 < refused < 200
