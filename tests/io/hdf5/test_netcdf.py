from contextlib import nullcontext

import h5py
import netCDF4
import numpy as np
import pytest

import tabular as tb
from tests.cli.conftest import run  # noqa: F401
from tests.thresholds import set_thresholds

NAN = float("nan")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, **variables):
    """Each variable is its dimensions, its stored values and its attrs."""
    with netCDF4.Dataset(path, "w") as file:
        for name, (dims, values, attrs) in variables.items():
            values, attrs = np.asarray(values), dict(attrs)
            for dim, size in zip(dims.split(), values.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, None if dim == "time" else size)
            fill = attrs.pop("_FillValue", None)
            variable = file.createVariable(name, values.dtype, dims.split(), fill_value=fill)
            variable.set_auto_maskandscale(False)
            variable.setncatts(attrs)
            variable[...] = values
    return path


PACKED = {"scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -32767, "units": "K"}
STATIONS = {
    "station": ("station", np.int32([11, 12, 13]), {}),
    "t2m": ("station", np.int16([6, -32767, 40]), PACKED),
}
GRID = {
    "time": ("time", np.int32([0, 1]), {"units": "days since 2001-01-01"}),
    "lat": ("lat", np.int16([10, 20]), {"scale_factor": 0.5}),
    "t2m": ("time lat", np.int16([[6, -32767], [40, 0]]), PACKED),
}


@pytest.mark.parametrize(
    ("stored", "attrs", "values"),
    [
        (np.int16([6, -32767]), PACKED, [281.5, None]),
        (np.int16([1, 2, 3]), {"missing_value": np.int16([1, 3])}, [None, 2, None]),
        (np.int16([5, -32767]), {}, [5, None]),
        (np.int16([-1, -32767]), {"_FillValue": -1}, [None, -32767]),
        (np.int8([5, -127]), {}, [5, -127]),
        (np.float32([1, 9.969209968386869e36]), {}, [1, None]),
        (np.float32([1, NAN]), {"_FillValue": NAN}, [1, None]),
        (np.float32([1, -999.9]), {"missing_value": -999.9}, [1, None]),
        (np.float32([1, -99]), {"missing_value": "-99"}, [1, None]),
        (np.float32([1, 101, -1]), {"valid_range": np.float32([0, 100])}, [1, None, None]),
        (np.int16([1, -5]), {"valid_min": np.int16(0), "missing_value": "none"}, [1, None]),
        (np.int8([-56, -1]), {"_Unsigned": "true", "_FillValue": -1}, [200, None]),
        (np.int8([-56, 3]), {"valid_range": np.int16([0, 255])}, [200, 3]),
        (
            np.int16([-10, -5, 4]),
            {"_Unsigned": "true", "scale_factor": 0.5, "valid_range": np.int16([0, -6])},
            [32763, None, 2],
        ),
        (
            np.int16([-40, 400]),
            {**PACKED, "valid_range": np.float32([150, 350])},
            [270, None],
        ),
        (np.int16([-2, -9]), {"scale_factor": -0.5, "valid_max": 2.0}, [1, None]),
    ],
)
def test_packed_and_missing_values(stored, attrs, values):
    path = write("a.nc", x=("n", stored, attrs))
    is_outside = None in values and any(name.startswith("valid") for name in attrs)
    for key in None, "x":
        with (
            pytest.warns(tb.TabularWarning, match="'x' has values outside")
            if is_outside
            else nullcontext()
        ):
            assert tb.read(path, key=key)["x"].to_list() == values
    np.testing.assert_array_equal(tb.read_hdf5(path)["x"].to_numpy(), stored)


def test_a_program_that_unpacks_by_hand_stays_right():
    packed = {"scale_factor": 0.5, "add_offset": -1.0, "_FillValue": 0}
    packed["valid_range"] = np.uint8([1, 250])
    column = tb.read(write("a.nc", x=("n", np.uint8([2, 250]), packed)))["x"]
    values, attrs = column.to_numpy(), column.attrs
    low, high = attrs["valid_range"]
    assert ((values != attrs["_FillValue"]) & (low <= values) & (values <= high)).all()
    assert (values * attrs["scale_factor"][0] + attrs["add_offset"][0]).tolist() == [0, 124]


def test_naming_hdf5_keeps_the_stored_values(run):  # noqa: F811
    path, stored = write("stations", **STATIONS), [6, -32767, 40]
    assert tb.scan(path).collect()["t2m"].to_list() == [281.5, None, 290]
    assert tb.scan_hdf5(path).collect()["t2m"].to_list() == stored
    assert tb.read(path, format="h5")["t2m"].attrs["scale_factor"] == 0.25
    assert tb.sql("select t2m from read_hdf5('stations')").collect()["t2m"].to_list() == stored
    assert tb.load_tensors(path)["t2m"].tolist() == stored
    assert "-32767" in run("head", path, "--from", "hdf5").out
    assert "281.5" in run("head", path).out


def test_plain_hdf5_has_no_conventions():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=[6]).attrs["scale_factor"] = 0.25
    assert tb.read("a.h5")["x"].to_list() == [6]


def test_cells_have_nan_and_times_stay_stored():
    counts = ("time lat", np.int16([[1, -1], [2, 3]]), {"_FillValue": -1})
    frame = tb.read(write("a.nc", **GRID, counts=counts))
    assert frame["time"].to_list() == [0, 1] and frame.attrs["lat"].tolist() == [5, 10]
    np.testing.assert_array_equal(frame["t2m"].to_numpy(), [[281.5, NAN], [290, 280]])
    np.testing.assert_array_equal(frame["counts"].to_numpy(), np.float32([[1, NAN], [2, 3]]))


def test_each_file_is_unpacked_by_its_own_attrs():
    write("a.nc", **STATIONS)
    write(
        "b.nc", **{**STATIONS, "t2m": ("station", np.int16([1, 2, 3]), PACKED | {"add_offset": 0})}
    )
    assert tb.read("*.nc")["t2m"].to_list() == [281.5, None, 290, 0.25, 0.5, 0.75]


def test_variables_are_paired_by_dimension():
    path = write("a.nc", **STATIONS, depth=("level", [5.0, 6, 7], {}))
    with pytest.warns(tb.TabularWarning, match="'depth' left out .* along 'station'"):
        frame = tb.read(path)
    assert frame.columns == ["station", "t2m"] and frame.attrs["depth"].tolist() == [5, 6, 7]


def test_records_that_were_never_written_are_null():
    path = write("a.nc", x=("time", np.int8([1]), {}), time=("time", [0.0, 1, 2], {}))
    set_thresholds(tensor_morsel_bytes=16)
    assert tb.scan(path).collect().to_dict() == {"time": [0, 1, 2], "x": [1, None, None]}


def test_what_cannot_be_unpacked_is_refused():
    with pytest.raises(tb.FormatError, match="'x': its scale_factor is"):
        tb.read(write("a.nc", x=("n", [1], {"scale_factor": [1.0, 2.0]})))
    with pytest.raises(tb.FormatError, match="would round"):
        tb.read(write("b.nc", x=("n k", [[2**53 + 1, -1]], {"_FillValue": -1})))


@pytest.mark.parametrize("suffix", ["parquet", "h5", "npz"])
def test_conversion_gives_the_values(run, suffix):  # noqa: F811
    assert "verified" in run("convert", write("a.nc", **GRID), f"b.{suffix}", "--verify").err
    found = tb.read(f"b.{suffix}", key=None if suffix == "parquet" else "t2m")["t2m"]
    np.testing.assert_array_equal(found.to_numpy(), [[281.5, NAN], [290, 280]])


def test_verify_does_not_pass_over_a_variable(run, monkeypatch):  # noqa: F811
    path = write("a.nc", **GRID)
    assert "lack 'lat' of a.nc" in run("convert", path, "b.csv", "--verify", code=1).err
    assert "'lat' left out" in run("convert", path, "b.csv").err
    assert "verified" in run("convert", path, "b.csv", "--columns", "time", "--verify").err
    assert "verified" not in run("convert", path, "b.csv", "--lossy", "--verify").err
    monkeypatch.setattr("tabular_io.hdf5.groups.MOST_ATTR_BYTES", 1)
    assert "lack 'lat'" in run("convert", path, "b.parquet", "--verify", code=1).err


def test_verify_does_not_pass_over_another_group(run):  # noqa: F811
    with h5py.File("a.h5", "w") as file:
        file.update({"x": [1, 2], "setup/gain": 2.5})
    assert "lack 'setup/gain'" in run("convert", "a.h5", "b.parquet", "--verify", code=1).err
    assert "verified" in run("convert", "a.h5", "b.parquet", "--key", "/", "--verify").err


def test_variable_length_vectors_are_unpacked():
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("cast", 3)
        variable = file.createVariable("t", file.createVLType("i2", "profile"), "cast")
        variable.set_auto_maskandscale(False)
        variable.setncatts({"scale_factor": 0.5, "missing_value": np.int16(-9)})
        for row, stored in enumerate([[1, -9], [], [3]]):
            variable[row] = np.int16(stored)
    for scan in tb.scan, tb.scan_netcdf:
        assert scan("a.nc").collect()["t"].to_list() == [[0.5, None], [], [1.5]]
        assert scan("a.nc").head(1).collect()["t"].to_list() == [[0.5, None]]
    assert tb.read_hdf5("a.nc")["t"].to_list() == [[1, -9], [], [3]]


def test_the_rows_are_the_dimensions_that_have_the_most_values():
    levels = ("profile level", np.ones((2, 5)), {})
    path = write(
        "a.nc", pres=levels, temp=levels, gain=("profile run probe", np.ones((2, 2, 3)), {})
    )
    with pytest.warns(tb.TabularWarning, match="'gain' left out"):
        assert tb.read_netcdf(path).columns == ["profile", "level", "pres", "temp"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_matrix_along_one_dimension_twice():
    path = write("a.nc", cov=("n n", [[1.0, 2], [3, 4]], {}))
    assert tb.read_netcdf(path).row(1) == (0, 1, 2.0)
    assert tb.read_netcdf(path, rows="n")["cov"].to_list() == [[1, 2], [3, 4]]
