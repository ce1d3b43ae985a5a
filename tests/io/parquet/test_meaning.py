import datetime as dt
import json
import pickle
import uuid

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tabular.formats.protocol import Condition, Request, run_morsels
from tabular.formats.read import open_dataset
from tabular.formats.scan.workers.split_table import split_table

NAME, METADATA = b"ARROW:extension:name", b"ARROW:extension:metadata"
SPARK = {"org.apache.spark.version": "3.5.1", "org.apache.spark.timeZone": "UTC"}
LEGACY = {**SPARK, "org.apache.spark.legacyDateTime": "", "org.apache.spark.legacyINT96": ""}


def save(table, path, rows=None):
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=rows)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, rows)
    return path


def load(path):
    return pq.read_table(path) if path.suffix == ".parquet" else pa.ipc.open_file(path).read_all()


def on_workers(path, name, *conditions):
    request = Request((name,), conditions)
    parts = pickle.loads(pickle.dumps(split_table(open_dataset(path), request, 1)))
    batches = (batch for part in parts for batch in run_morsels(part.morsels(request)))
    return [value for batch in batches for value in batch[name].values.numpy().tolist()]


@pytest.fixture(params=["parquet", "arrow"])
def path(request, tmp_path):
    return tmp_path / f"t.{request.param}"


def test_a_named_range_index_is_a_column_on_every_road(path):
    years = list(range(2030, 2000, -3))
    frame = pd.DataFrame({"x": range(10)}, index=pd.RangeIndex(2030, 2000, -3, name="year"))
    save(table := pa.Table.from_pandas(frame), path, rows=3)
    assert tb.read(path).to_dict() == {"x": list(range(10)), "year": years}
    assert tb.from_arrow(table).to_dict() == tb.read(path).to_dict()
    assert tb.scan(path).filter(tb.col("x") == 7).collect().rows() == [(7, years[7])]
    assert tb.read([path, path], columns=["year"])["year"].to_list() == years * 2
    assert on_workers(path, "year", Condition("year", ">", 0)) == years
    with pytest.warns(tb.TabularWarning, match="range of 10 values and there are 4 rows"):
        assert tb.read(save(table.slice(6), path)).columns == ["x"]


def test_periods_are_their_first_moments(path):
    names = ["D", "2D", "W", "W-WED", "M", "Q", "Q-JAN", "Y", "Y-JUN", "h", "min", "s", "ns"]
    days = pd.to_datetime(["2024-02-29 13:14:15", None, "1961-11-03 00:00:00"])
    frame = pd.DataFrame({name: days.to_period(name) for name in names})
    found = tb.read(save(pa.Table.from_pandas(frame), path))
    for name in names:
        expected = frame[name].dt.start_time.to_numpy().astype("M8[ns]")
        np.testing.assert_array_equal(pa.array(found[name]).to_numpy(False), expected, name)
    assert found.schema["Q"] == tb.date and found["Q-JAN"].attrs == {"period": "Q-JAN"}
    assert tb.read(path, schema={"D": "int64"})["D"].to_list() == [19782, None, -2981]
    assert tb.from_arrow(pa.Table.from_pandas(frame)).schema == found.schema


def test_an_extension_that_its_own_class_cannot_read_is_a_format_error(tmp_path):
    pd.DataFrame({"bin": pd.cut([1, 2, 3], 2)}).to_feather(tmp_path / "a.arrow")
    with pytest.raises(tb.FormatError, match="damaged or unsupported"):
        tb.read(tmp_path / "a.arrow")


def test_statistics_of_periods_neither_prune_nor_answer(tmp_path):
    frame = pd.DataFrame({"m": pd.period_range("2020-01", periods=4, freq="M")})
    path = save(pa.Table.from_pandas(frame), tmp_path / "t.parquet", rows=1)
    assert open_dataset(path).statistics("m") is None
    found = tb.sql(f"select min(m), count(*) from '{path}' where m > date '2020-02-15'").collect()
    assert found.rows() == [(dt.date(2020, 3, 1), 2)]


def test_intervals_are_durations_unless_they_have_months(tmp_path):
    path = tmp_path / "t.parquet"
    rows = (
        "(interval '2 days 90 minutes', [interval 1 second], interval 14 month), (null, [], null)"
    )
    duckdb.sql(f"copy (from (values {rows}) t(a, b, c)) to '{path}'")
    expected = [(dt.timedelta(2, 5400), [dt.timedelta(0, 1)]), (None, [])]
    assert tb.read(path, columns=["a", "b"]).rows() == expected
    with pytest.raises(tb.FormatError, match="'c': it has an interval with months"):
        tb.read(path)
    parts = "struct<months: uint32, days: uint32, milliseconds: uint32>"
    found = tb.read(path, schema={"c": parts})["c"].to_list()
    assert found == [{"months": 14, "days": 0, "milliseconds": 0}, None]


def hybrid_day(year, month, day):
    """Days from 1970, by the usual formula for a Julian date's day number."""
    if (year, month, day) >= (1582, 10, 15):
        return (dt.date(year, month, day) - dt.date(1970, 1, 1)).days
    y, m = year + 4800 - (month < 3), (month + 9) % 12
    return day + (153 * m + 2) // 5 + 365 * y + y // 4 - 32083 - 2440588


def test_sparks_legacy_dates_are_rebased(tmp_path):
    labels = [(y, m, d) for y in range(100, 1700, 100) for m, d in [(2, 28), (3, 1)]]
    labels += [(1, 1, 1), (1582, 10, 4), (1582, 10, 15), (2020, 5, 1)]
    dates = [dt.date(*label) for label in labels]
    days = pa.array([hybrid_day(*label) for label in labels], pa.date32())
    table = pa.table({"d": days, "l": [[x] for x in days.cast(pa.int32()).to_pylist()]})
    table = table.cast(pa.schema({"d": pa.date32(), "l": pa.list_(pa.int32())}))
    table = table.cast(pa.schema({"d": pa.date32(), "l": pa.list_(pa.date32())}, LEGACY))
    old = save(table, tmp_path / "old.parquet", rows=1)
    assert tb.read(old).to_dict() == {"d": dates, "l": [[date] for date in dates]}
    new = save(table.slice(len(table) - 1), tmp_path / "new.parquet")
    assert open_dataset(new).statistics("d").is_exact
    query = f"select min(d), count(*) from '{tmp_path}' where d <= date '1582-10-04'"
    assert tb.sql(query).collect().rows() == [(dt.date(1, 1, 1), 32)]
    assert -719162 in on_workers(old, "d", Condition("d", "==", dt.date(1, 1, 1)))
    modern = save(table.replace_schema_metadata(SPARK), tmp_path / "modern.parquet")
    assert tb.read(modern)["d"][-3] == dt.date(1582, 10, 14)


@pytest.mark.parametrize("is_int96", [False, True])
def test_sparks_legacy_timestamps_keep_the_writers_clock(tmp_path, is_int96):
    noons = [hybrid_day(*x) * 86400 + 20 * 3600 for x in [(1000, 1, 1), (1850, 1, 1), (1950, 1, 1)]]
    table = pa.table({"t": pa.array([x * 10**6 for x in noons], pa.timestamp("us", "UTC"))})
    metadata = {**LEGACY, "org.apache.spark.timeZone": "America/Los_Angeles"}
    with pq.ParquetWriter(
        path := tmp_path / "t.parquet",
        table.schema,
        use_deprecated_int96_timestamps=is_int96,
        store_schema=False,
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(metadata)
    found = [x.replace(tzinfo=None) for x in tb.read(path)["t"].to_list()]
    # Los Angeles was 7:52:58 behind until 1883.
    early = [dt.datetime(year, 1, 1, 19, 52, 58) for year in (1000, 1850)]
    assert found == [*early, dt.datetime(1950, 1, 1, 20)]


def marked(name, kind, extension, metadata=""):
    field = pa.field(name, kind, metadata={NAME: extension, METADATA: metadata})
    return pa.ipc.read_schema(pa.schema([field]).serialize()).field(0)


def extension_table():
    cell = pa.struct({"data": pa.list_(pa.float32()), "shape": pa.list_(pa.int32(), 2)})
    point = pa.list_(pa.field("xy", pa.float64(), nullable=False), 2)
    key = uuid.UUID(int=7).bytes
    columns = {
        pa.field("id", pa.uuid()): [key, None],
        pa.field("doc", pa.json_()): ["{}", None],
        marked("image", cell, "arrow.variable_shape_tensor", '{"dim_names":["h","w"]}'): [
            {"data": [1, 2], "shape": [1, 2]},
            None,
        ],
        marked("at", point, "geoarrow.point", '{"crs": "EPSG:2056"}'): [[1, 2], [3, 4]],
        pa.field("grid", pa.fixed_shape_tensor(pa.int8(), [1, 1], ["y", "x"])): [[1], [2]],
    }
    arrays = [
        pa.array(x, getattr(f.type, "storage_type", f.type)).cast(f.type)
        for f, x in columns.items()
    ]
    ids = pa.ListArray.from_arrays([0, 2, 2], arrays[0])
    return pa.table([*arrays, ids], pa.schema([*columns, ("ids", ids.type)], {"source": "lab"}))


def test_extension_types_last_through_a_read_and_a_write(path):
    table = extension_table()
    frame = tb.read(save(table, path.with_name("in.arrow")))
    frame.write(path)
    for found in load(path), pa.table(frame):
        assert found.to_pylist() == table.to_pylist()
        assert all(found[x].type == table[x].type for x in ("id", "image", "grid"))
        assert found["ids"].type.value_type == pa.uuid()
        assert found["doc"].type.extension_name == "arrow.json"
        assert found.schema.field("at").metadata[METADATA] == b'{"crs": "EPSG:2056"}'
        assert found.schema.metadata[b"source"] == b"lab"
    assert tb.read(path).schema == frame.schema


def test_duckdbs_uuids_stay_uuids(tmp_path):
    source, target = tmp_path / "a.parquet", tmp_path / "b.parquet"
    duckdb.sql(f"copy (select md5((range % 9)::text)::uuid u from range(3000)) to '{source}'")
    tb.scan(source).rename({"u": "v"}).write(target)
    query = "select * from '{}'".format
    assert duckdb.sql(query(target)).fetchall() == duckdb.sql(query(source)).fetchall()


def test_an_extension_is_dropped_once_it_is_untrue():
    frame = tb.from_arrow(extension_table())
    stacked = tb.concat([frame.select("id"), tb.Frame({"id": [b"short"]})])
    assert pa.table(stacked)["id"].type == pa.large_binary()
    assert pa.table(frame.select(doc=tb.col("doc").str.slice(1)))["doc"].type == pa.large_string()
    assert pa.table(frame.select("ids").explode("ids"))["ids"].to_pylist()[1:] == [None, None]


def geo_file(path, crs="EPSG:2056", bbox=(0, 0, 1, 1)):
    entry = {"encoding": "WKB", "crs": crs, "geometry_types": ["Point"], "bbox": bbox}
    document = {"version": "1.0.0", "primary_column": "g", "columns": {"g": entry}}
    table = pa.table({"n": [1, 2], "g": [b"a", b"b"]}, metadata={"geo": json.dumps(document)})
    return save(table, path)


def test_geoparquets_metadata_follows_the_verbs(tmp_path):
    def written(frame):
        frame.write(tmp_path / "out.parquet")
        return json.loads(pq.read_metadata(tmp_path / "out.parquet").metadata.get(b"geo", "null"))

    frame = tb.read(first := geo_file(tmp_path / "a.parquet"))
    assert written(frame) == json.loads(frame.attrs["geo"])
    lasting = {"encoding": "WKB", "crs": "EPSG:2056", "geometry_types": []}
    found = written(frame.head(1).rename({"g": "h"}))
    assert found == {"version": "1.0.0", "primary_column": "h", "columns": {"h": lasting}}
    assert written(frame.drop("g")) is None is written(frame.with_columns(g=tb.lit(b"c")))
    elsewhere = geo_file(tmp_path / "b.parquet", bbox=(5, 5, 6, 6))
    assert written(tb.read([first, elsewhere]))["columns"] == {"g": lasting}
    with pytest.warns(tb.TabularWarning, match="geoparquet.column"):
        assert written(tb.read([first, geo_file(elsewhere, crs="EPSG:4326")])) is None


def test_hugging_face_features_follow_the_verbs(path):
    label, text = {"names": ["cat", "dog"], "_type": "ClassLabel"}, {"dtype": "string"}
    features = {"label": label, "text": {**text, "_type": "Value"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    frame = tb.read(save(pa.table({"label": [1], "text": ["a"]}, metadata=metadata), path))

    def written(frame):
        frame.write(target := path.with_stem("out"))
        return json.loads(load(target).schema.metadata[b"huggingface"])["info"]["features"]

    assert written(frame) == features
    assert written(frame.select(tb.col("label").alias("y"), text=1)) == {"y": label}
    assert list(written(frame.with_columns(label=tb.col("label") + 1))) == ["text"]
