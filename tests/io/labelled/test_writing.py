import os
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import tabular as tb
from tabular import col
from tests.formats.storage.test_object_stores import bucket, server  # noqa: F401
from tests.io.labelled.support import load, save, weather
from tests.thresholds import set_thresholds

DIMS = ["time", "lat", "lon"]
TARGETS = [
    ("b.nc", {}),
    ("b.nc", {"compression": "gzip"}),
    ("b.zarr", {}),
    ("b.zarr", {"zarr_format": 2}),
]


@pytest.mark.parametrize(("target", "rows"), [*zip(TARGETS, [None, "time"] * 2, strict=True)])
def test_xarray_reads_what_was_read_from_it(target, rows):
    name, settings = target
    set_thresholds(labelled_chunk_bytes=200, labelled_slab_bytes=5000, tensor_morsel_bytes=500)
    tb.scan_netcdf(save(weather(), "a.nc"), rows=rows).write(name, **settings)
    xr.testing.assert_identical(load(name), load("a.nc"))


@pytest.mark.parametrize(("name", "settings"), TARGETS[::2] + TARGETS[3:])
def test_a_plain_table_comes_back(name, settings):
    frame = tb.Frame(
        {
            "n": [2**62 + 1, None, -(2**63) + 2],
            "x": [np.nan, None, 0.5],
            "byte": tb.Frame({"b": [255, None, 254]})["b"].cast(tb.uint8),
            "half": np.float16([1, 2, 0.5]),
            "wet": [True, None, False],
            "text": ["", None, "Łódź"],
            "day": [date(1500, 3, 1), None, date(2999, 1, 1)],
            "at": [datetime(1960, 1, 2, 3, 4, 5, 6, UTC), None, datetime(2100, 1, 1, tzinfo=UTC)],
            "clock": [time(1, 2, 3), None, time()],
            "span": [timedelta(days=1), None, timedelta(0)],
            "cell": np.ma.masked_equal(np.int16([[1, 2], [0, 0], [3, 4]]), 0),
        }
    ).with_attrs({"run": 7, "setup": {"gain": 2}})
    frame.write(name, **settings)
    found = tb.read(name)
    assert (found.schema, found.attrs) == (frame.schema, frame.attrs)
    assert repr(found.to_dict()) == repr(frame.to_dict())
    frame.drop("day").write(name, **settings)
    seen = load(name)
    assert all(seen[x].isnull().values[1].all() for x in frame.drop("half", "day").columns)
    assert seen["at"].values[0] == np.datetime64("1960-01-02T03:04:05.000006") and seen.run == 7
    frame.head(0).write(name, **settings)
    assert tb.read(name).schema == frame.schema and not len(tb.read(name))


def test_rows_in_any_order_and_with_holes():
    set_thresholds(labelled_chunk_bytes=100, labelled_slab_bytes=1)
    data = weather()
    frame = tb.from_xarray(data).drop_nulls().sort("t2m")
    xr.testing.assert_identical(frame.to_xarray(DIMS), data.sortby("lat"))
    frame.write("a.nc", dims=DIMS)
    xr.testing.assert_identical(load("a.nc"), data.sortby("lat"))
    frame.write("b.nc")
    assert load("b.nc").t2m.dims == ("index",) and tb.read("b.nc").rows() == frame.rows()


def test_the_axes_of_cells_can_be_named():
    frame = tb.from_xarray(weather(), "time").select("time", twice=2 * col("t2m"))
    twice = frame.to_xarray(DIMS).twice
    assert twice.dims == tuple(DIMS) and twice.lat.units == "degrees_north"
    assert frame.to_xarray("time").twice.dims[1] == "twice_axis_0"


@pytest.mark.parametrize(
    ("columns", "dims", "message"),
    [
        ({"a": [1, 1], "b": [2, 2], "v": [3, 4]}, ["a", "b"], "several rows have a=1, b=2"),
        ({"a": [1, 1], "v": [3, 4]}, "a", "several rows have a=1"),
        ({"a": [1, None], "v": [3, 4]}, "a", "'a' has a null"),
        ({"a": [1]}, ["b"], "no column 'b'"),
        ({"a": [[1], [2, 3]]}, None, "cast it to a tensor type"),
        ({"a": [["x"], ["y", "z"]]}, None, "differ in length"),
        ({"a": [Decimal("1.5")]}, None, "cannot hold"),
        ({"a/b": [1]}, None, "cannot be the name"),
        ({"a": ["x\0y"]}, None, "has a NUL"),
    ],
)
def test_what_no_grid_holds_is_refused(columns, dims, message):
    with pytest.raises(tb.SchemaError, match=message):
        tb.Frame(columns).write("a.nc", dims=dims)
    assert os.listdir() == []


def test_convert_and_copy(run):
    save(weather(), "four.nc")
    for source, target in ("four.nc", "a.zarr"), ("a.zarr", "b.nc"), ("b.nc", "c.parquet"):
        assert "72 rows, 6 columns, verified" in run("convert", source, target, "--verify").err
    assert "verified" in run("convert", "b.nc", "c.nc", "--row-dims", "time", "--verify").err
    tb.sql("copy (from 'c.parquet' order by all) to 'd.zarr' (dims ['time', 'lat', 'lon'])")
    xr.testing.assert_identical(load("b.nc"), load("four.nc"))
    xr.testing.assert_identical(load("d.zarr"), load("four.nc").sortby("lat"))


def test_the_plain_reading_converts_onward():
    tb.read(save(weather().drop_vars("land"), "four.nc")).write("a.nc")
    xr.testing.assert_equal(load("a.nc").t2m, load("four.nc").t2m.drop_vars("height"))


def test_stored_numbers_keep_their_meaning():
    tb.read_hdf5(save(weather().drop_vars("land"), "four.nc")).write("a.nc")
    np.testing.assert_array_equal(tb.read("a.nc")["t2m"].to_numpy(), load("four.nc").t2m)


def test_a_store_is_replaced_whole_and_nothing_else_is():
    tb.Frame({"old": [1]}).write("a.zarr")
    query = tb.scan("a.zarr")
    with pytest.raises(tb.FormatError, match="would overwrite the input"):
        query.write("a.zarr")
    with pytest.raises(tb.ComputeError):
        tb.Frame({"x": ["a"]}).lazy().select(col("x").cast(tb.int8)).write("a.zarr")
    assert query.collect().columns == ["old"]
    tb.Frame({"new": [2]}).write("a.zarr")
    assert tb.read("a.zarr").columns == ["new"] and os.listdir() == ["a.zarr"]
    with pytest.raises(tb.FormatError, match="has changed"):
        query.collect()
    Path("b.zarr").mkdir(), Path("b.zarr/thesis.txt").touch()
    with pytest.raises(tb.FormatError, match="not a whole Zarr store"):
        tb.Frame({"x": [1]}).write("b.zarr")


def test_in_an_object_store(server, bucket):  # noqa: F811
    set_thresholds(labelled_chunk_bytes=8 * 24)
    frame = tb.from_xarray(weather().t2m.drop_vars("height"))
    tb.Frame({"old": [1]}).write(url := f"{bucket}/in/a.zarr")
    frame.write(url)
    assert not [key for key in server.system.find(bucket) if "old" in key or ".tabular" in key]
    server.log.clear()
    late = col("time") >= datetime(2001, 2, 3)
    assert tb.scan_zarr(url).filter(late).collect().rows() == frame.filter(late).rows()
    assert [
        x.path.rpartition("t2m/")[2] for x in server.log if "t2m/c" in x.path and x.bytes_sent
    ] == ["c/2/0/0"]
    server.system.put(
        save(weather(2).t2m.to_dataset(), "two.zarr"), f"{bucket}/plain", recursive=True
    )
    assert len(tb.read(f"{bucket}/plain")) == 24
    frame.write(f"{bucket}/a.nc")
    assert tb.read_netcdf(f"{bucket}/a.nc").rows() == frame.rows()
    server.system.rm_file(f"{url}/t2m/c/1/0/0")
    with pytest.raises(tb.FormatError, match="the chunk t2m/c/1/0/0 is missing"):
        tb.read(f"{bucket}/in/*.zarr")


def test_a_store_is_replaced_where_folders_are_real(tmp_path):
    for name in "old", "new":
        tb.Frame({name: [1]}).write(url := f"memory://{tmp_path.name}/a.zarr")
    assert tb.read(url).to_dict() == {"new": [1]}


def test_a_format_picks_its_own_from_a_folder():
    for number, name in enumerate(["a.nc", "b.zarr"]):
        tb.Frame({"x": [number]}).write(name)
    assert (tb.read_netcdf(".").item(), tb.read_zarr(".").item()) == (0, 1)
