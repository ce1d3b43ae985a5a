import pickle
import sys
from datetime import datetime, timedelta

import netCDF4
import numpy as np
import pytest
import xarray as xr

import tabular as tb
from tabular import col
from tabular.formats.protocol import Request, run_morsels
from tabular.formats.read import open_dataset
from tabular.formats.storage.sources import find_inputs
from tabular_io.labelled.table import LabelledTable
from tests.io.labelled.support import KINDS, PACKED, load, save, weather
from tests.thresholds import set_thresholds

DIMS = ["time", "lat", "lon"]


def read(path, *settings, **named):
    return (tb.read_zarr if "zarr" in path else tb.read_netcdf)(path, *settings, **named)


@pytest.mark.parametrize(
    ("name", "morsel_bytes"), [*zip(KINDS, [100, 100, 1 << 20, 100], strict=True)]
)
def test_dimensions_become_rows(name, morsel_bytes):
    set_thresholds(tensor_morsel_bytes=morsel_bytes)
    frame = read(path := save(weather(), name, (4, 2, 3)))
    expected = load(path).to_dataframe(DIMS).reset_index()
    assert frame.columns[:3] == DIMS and frame["t2m"].null_count() == 1
    filled = frame.with_columns(col("t2m").fill_null(np.nan))
    for column in expected:
        np.testing.assert_array_equal(filled[column].to_numpy(), expected[column])
    assert frame["t2m"].attrs == {"units": "K", "dims": DIMS} and frame.attrs["title"] == "weather"
    assert name == "four.nc" or tb.scan(path).collect().rows() == frame.rows()


@pytest.mark.parametrize("name", KINDS[1::2])
def test_other_dimensions_are_the_axes_of_cells(name):
    expected = load(path := save(weather(), name))
    frame = read(path, rows="time")
    np.testing.assert_array_equal(frame["t2m"].to_numpy(), expected.t2m)
    assert frame.attrs["lat"].tolist() == [60, 50, 40] and frame.attrs["land"].shape == (3, 4)
    xr.testing.assert_identical(frame.to_xarray("time"), expected)
    series = read(path, ["t2m"], ["lon", "lat"])
    assert series.columns == ["lon", "lat", "height", "t2m"]
    np.testing.assert_array_equal(series["t2m"].to_numpy(), expected.t2m.T.values.reshape(12, 6))
    np.testing.assert_array_equal(series.attrs["time"], expected.time)
    assert read(path, "land").shape == (12, 4)
    with pytest.raises(tb.SchemaError, match="no dimension 'tim'; did you mean 'time'"):
        read(path, rows="tim")


def test_each_file_is_decoded_by_its_own_attrs():
    for year, unit in (2001, "days"), (2002, "hours"):
        data = weather(2, f"{year}-01-01")
        data.t2m.attrs["actual_range"] = [year, 3000]
        since = {"units": f"{unit} since {year}-01-01"}
        save(data, f"{year}.nc", time=since, t2m={"add_offset": year - 1700.0})
    frame = tb.read_netcdf("*.nc", rows="time")
    assert frame["time"].to_list() == [datetime(y, 1, d) for y in (2001, 2002) for d in (1, 2)]
    np.testing.assert_allclose(frame["t2m"].to_numpy(), np.tile(weather(2).t2m, (2, 1, 1)))


def dated(path, counts, **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", len(counts))
        file.createVariable("time", np.asarray(counts).dtype, "time").setncatts(attrs)
        file["time"][:] = counts
    return tb.read_netcdf(path)


@pytest.mark.parametrize(
    ("counts", "units", "calendar", "last", "kept"),
    [
        ([0, 59], "days since 2000-01-01", "gregorian", datetime(2000, 2, 29), None),
        ([0.0, 0.5], "days since 2300-01-01", "standard", datetime(2300, 1, 1, 12), None),
        ([17067072.0] * 2, "hours since 1-1-1 00:00:0.0", "standard", datetime(1948, 1, 1), None),
        ([0, 1], "days since 1000-01-01", "standard", datetime(1000, 1, 2), "standard"),
        ([0, 59], "days since 2000-01-01", "noleap", datetime(2000, 3, 1), "noleap"),
        ([0, 59], "days since 2000-01-01", "360_day", "2000-02-30T00:00:00", "360_day"),
    ],
)
def test_calendars(counts, units, calendar, last, kept):
    frame = dated("a.nc", counts, units=units, calendar=calendar)
    assert (frame["time"][1], frame["time"].attrs.get("calendar")) == (last, kept)
    frame.write("b.nc")
    assert tb.read("b.nc").rows() == frame.rows()
    coder = xr.coders.CFDatetimeCoder(use_cftime=True)
    before, after = (xr.load_dataset(x, decode_times=coder) for x in ("a.nc", "b.nc"))
    assert [*map(str, before.time.values)] == [*map(str, after.time.values)]
    assert tb.from_xarray(before).rows() == frame.rows()
    assert kept is None or frame.to_xarray("time").time.equals(before.time)


def test_times_that_are_no_dates_stay_numbers():
    with pytest.warns(tb.TabularWarning, match="'time' stays as numbers"):
        frame = dated("a.nc", [0.5], units="months since 1960-01-01")
    assert frame["time"].to_list() == [0.5] and "months" in frame["time"].attrs["units"]


@pytest.mark.parametrize("name", KINDS)
def test_text_flags_spans_and_gaps(name):
    data = xr.Dataset(
        {
            "name": ("site", ["Oslo", "Łódź"]),
            "wet": ("site", [True, False]),
            "lead": ("site", np.array([3600, "NaT"], "m8[s]")),
            "seen": ("site", np.array(["NaT", "2001-01-02"], "M8[s]")),
            "n": ("site", [5, np.nan]),
        }
    )
    gaps = {"dtype": "int32", "_FillValue": -1}
    assert read(save(data, name, n=gaps, lead=gaps, seen=gaps)).to_dict() == {
        "site": [0, 1],
        "name": ["Oslo", "Łódź"],
        "wet": [True, False],
        "lead": [timedelta(hours=1), None],
        "seen": [None, datetime(2001, 1, 2)],
        "n": [5, None],
    }


def test_bounds_add_no_rows_and_other_grids_are_named():
    data = weather(2)
    data["time_bnds"] = (
        ("time", "bnds"),
        np.stack([data.time, data.time + np.timedelta64(1, "D")], 1),
    )
    data.time.attrs["bounds"] = "time_bnds"
    since = {"units": "days since 2001-01-01"}
    frame = tb.read(save(data, "classic.nc", time=since))
    assert len(frame) == 24 and frame["time_bnds"][0] == [datetime(2001, 1, d) for d in (30, 31)]
    frame.write("b.nc")
    xr.testing.assert_equal(load("b.nc"), load("classic.nc"))
    save(data.assign(depth=("level", [1.0, 2])), "c.nc", time=since)
    with pytest.warns(tb.TabularWarning, match="'depth' left out"):
        assert len(tb.read_netcdf("c.nc")) == 24
    with pytest.raises(tb.SchemaError, match="'depth' lies along"):
        tb.read_netcdf("c.nc", ["t2m", "depth"])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_a_group_has_the_coordinates_above_it(name):
    groups = {f"/{x}": xr.Dataset({x: ("site", [1, 2])}) for x in ("rain", "wind")}
    tree = xr.DataTree.from_dict({"/": xr.Dataset(coords={"site": [7, 8]}), **groups})
    tree.to_zarr(name) if "zarr" in name else tree.to_netcdf(name)
    assert read(name, key="wind").to_dict() == {"site": [7, 8], "wind": [1, 2]}
    with pytest.raises(tb.SchemaError, match="choose one with key=: 'rain', 'wind'"):
        read(name)
    with pytest.raises(tb.SchemaError, match="no group 'wnd'; did you mean 'wind'"):
        read(name, key="wnd")


@pytest.fixture
def chunks_read(monkeypatch):
    """The first corner of each chunk of t2m, as often as a read touches it."""
    seen, original = [], LabelledTable._read

    def recording(table, name, runs):
        if name == "t2m":
            sizes = table._chunks(name).values()
            along = [
                [{k // n for k in range(x.start, x.stop)} for x in xs]
                for xs, n in zip(runs, sizes, strict=True)
            ]
            seen.extend(
                np.stack(np.meshgrid(*([k for x in xs for k in x] for xs in along)), -1)
                .reshape(-1, 3)
                .tolist()
            )
        return original(table, name, runs)

    monkeypatch.setattr(LabelledTable, "_read", recording)
    return seen


@pytest.mark.parametrize("name", ["four.nc", "three.zarr"])
def test_a_filter_reads_only_its_chunks(chunks_read, name):
    whole = read(path := save(weather(12), name, (2, 1, 2)))
    query = (tb.scan_zarr if "zarr" in name else tb.scan_netcdf)(path)
    for condition, chunks in [
        (col("time") >= datetime(2001, 2, 8), 2 * 6),
        (col("time").is_in([datetime(2001, 1, 30), datetime(2001, 2, 9)]), 2 * 6),
        ((col("lat") == 50) & col("lon").is_between(0.1, 0.2), 6),
        ((col("time") < datetime(2001, 2, 1)) & (col("t2m") > 280), 6),
        (col("height") > 5, 0),
    ]:
        chunks_read.clear()
        assert query.filter(condition).collect().rows() == whole.filter(condition).rows()
        assert len(chunks_read) == chunks, condition


def test_a_scan_streams_and_inflates_a_chunk_once(chunks_read):
    set_thresholds(tensor_morsel_bytes=200)
    dataset = open_dataset(save(weather(12), "a.zarr", (4, 3, 2)))
    sizes = [batch.nbytes for batch in run_morsels(dataset.morsels(Request()))]
    assert max(sizes) <= 210 and len(chunks_read) == 6
    chunks_read.clear()
    assert len(tb.scan("a.zarr").head(2).collect()) == 2 and len(chunks_read) == 1


def test_stores_in_a_glob_or_a_folder(tmp_path):
    for year in 2001, 2002:
        save(weather(2, f"{year}-01-01"), f"all/year={year}/three.zarr")
    (tmp_path / "all/year=2002/three.zarr").rename("all/year=2002/plain")
    assert tb.read("all", rows="time")["year"].to_list() == [2001, 2001, 2002, 2002]
    assert len(tb.read("all/*/*")) == 48 and len(tb.read_zarr("all/year=2002/plain/")) == 24
    assert pickle.loads(pickle.dumps(find_inputs("all")))[0].stored.subfolders("")


def test_sql_and_the_commands(run):
    save(weather(), "classic.nc"), save(weather(), "four.nc"), save(weather(), "two.zarr")
    for table in (
        "'classic.nc'",
        "read_netcdf('four.nc')",
        "read_zarr('two.zarr', variables => ['t2m'])",
    ):
        query = f"select count(t2m) from {table} where time >= '2001-01-31' and lat < 55"
        assert tb.sql(query).collect().item() == 39
    assert "float64[3, 4]" in run("schema", "two.zarr", "--row-dims", "time").out
    assert "2001-01-30" in run("head", "four.nc", "--variables", "t2m").out
    assert "ok, 72 rows" in run("check", "two.zarr").out
    assert "verified" in run("convert", "two.zarr", "a.parquet", "--verify").err
    assert tb.read("a.parquet")["t2m"].attrs["units"] == "K"


def test_from_xarray_copies_and_to_xarray_returns():
    data = weather()
    frame = tb.from_xarray(data)
    xr.testing.assert_identical(frame.to_xarray(DIMS), data)
    cells = tb.from_xarray(data.t2m, rows=["time"])
    data.t2m[:] = 0
    assert frame["t2m"].min() > 250 and cells["t2m"].to_numpy()[0, 0, 0] > 250
    stacked = tb.from_xarray(weather().t2m.stack(point=["lat", "lon"]))
    assert stacked.select("lat", "lon", "t2m").rows() == frame.select("lat", "lon", "t2m").rows()
    raw = xr.Dataset({"x": ("n", np.int16([100, -32767]), PACKED)})
    assert tb.from_xarray(raw)["x"].to_list() == [281, None]


def test_a_missing_library_gives_the_command(monkeypatch):
    path = save(weather(), "classic.nc")
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(tb.TabularError, match=r"pip install '\.\[xarray\]'"):
        tb.read(path)
