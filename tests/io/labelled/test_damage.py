import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import tabular as tb
from tests.io.labelled.support import save, weather


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("unlimited", [[], ["time"]])
def test_a_classic_file_cut_anywhere(format, unlimited):
    weather().to_netcdf("a.nc", format=format, engine="netcdf4", unlimited_dims=unlimited)
    whole = Path("a.nc").read_bytes()
    assert len(tb.read("a.nc")) == 72
    for size in range(len(whole) - 1, 4, -97):
        Path("b.nc").write_bytes(whole[:size])
        with pytest.raises(tb.FormatError, match=r"cut short, in the variable|header") as raised:
            tb.read("b.nc")
        assert raised.value.offset is not None


def test_records_that_a_writer_never_counted():
    weather().to_netcdf("a.nc", format="NETCDF3_CLASSIC", unlimited_dims=["time"])
    with open("a.nc", "r+b") as file:
        file.write(b"CDF\1\0\0\0\2")
    with pytest.raises(tb.FormatError, match="more than the 2 records"):
        tb.read("a.nc")


def test_netcdf4_cut_or_with_a_bad_chunk():
    path = save(weather(), "a.nc", (2, 3, 4), t2m={"zlib": True})
    with h5py.File(path) as file:
        offset = file["t2m"].id.get_chunk_info(1).byte_offset
    with open(path, "r+b") as file:
        file.seek(offset + 4)
        file.write(b"damage")
    with pytest.raises(tb.FormatError, match=r"'t2m', in the chunk that starts at time\[2\]"):
        tb.read_netcdf(path)
    os.truncate(path, os.path.getsize(path) - 10)
    with pytest.raises(tb.FormatError, match="cut short"):
        tb.read_netcdf(path)


def halve(path):
    os.truncate(path, os.path.getsize(path) // 2)


def empty(path):
    os.truncate(path, 0)


def ask_for_pickle(path):
    Path(path).write_text(
        json.dumps(json.loads(Path(path).read_text()) | {"filters": [{"id": "pickle"}]})
    )


def grow(path):
    zarr.open_array(path).resize((8, 3, 4))


@pytest.mark.parametrize(
    ("key", "damage", "message"),
    [
        ("three.zarr/t2m/c/1/0/0", halve, r"'t2m', in the chunk that starts at time\[2\]"),
        ("three.zarr/t2m/c/1/0/0", empty, "the chunk t2m/c/1/0/0 is cut short"),
        ("two.zarr/t2m/1.0.0", halve, "the chunk t2m/1.0.0 is cut short"),
        ("three.zarr/lat/c/0", os.remove, "the chunk lat/c/0 is missing"),
        ("three.zarr/zarr.json", os.remove, "metadata is missing.* no zarr.json"),
        ("three.zarr/t2m/zarr.json", os.remove, "metadata is missing.* no t2m/zarr.json"),
        ("three.zarr/t2m/zarr.json", halve, "the metadata in t2m/zarr.json"),
        ("three.zarr/t2m", grow, "along 'time'"),
        ("two.zarr/t2m/.zattrs", os.remove, "'t2m' lacks the metadata"),
        ("two.zarr/t2m", shutil.rmtree, "lists 't2m', which is missing"),
        ("two.zarr/t2m/.zarray", ask_for_pickle, "would run code"),
    ],
)
def test_a_damaged_store(key, damage, message):
    path = save(weather(), key.partition("/")[0], (2, 3, 4))
    damage(key)
    with pytest.raises(tb.FormatError, match=message):
        tb.read(path)


def test_an_absent_chunk_is_missing_values_or_else_a_warning():
    save(weather(), "two.zarr", (2, 3, 4)), save(weather(), "three.zarr", (2, 3, 4))
    os.remove("two.zarr/t2m/1.0.0"), os.remove("three.zarr/t2m/c/1/0/0")
    assert tb.read("two.zarr")["t2m"].null_count() == 25
    with pytest.warns(tb.TabularWarning, match="t2m/c/1/0/0 is absent, and is read as 280.0"):
        tb.read("three.zarr")


def test_a_shard_that_is_empty_or_absent():
    zarr.create_array("a.zarr", data=np.ones(8, bool), chunks=(2,), shards=(4,))
    empty("a.zarr/c/1")
    with pytest.raises(tb.FormatError, match="the chunk c/1 is cut short"):
        tb.read("a.zarr")
    os.remove("a.zarr/c/1")
    with pytest.warns(tb.TabularWarning, match="c/1 is absent, and is read as False"):
        assert tb.read("a.zarr")["a"].sum() == 4
