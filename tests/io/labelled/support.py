"""Datasets for the tests of netCDF and Zarr."""

import numpy as np
import xarray as xr

PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32767}
KINDS = ["classic.nc", "four.nc", "two.zarr", "three.zarr"]


def weather(days=6, first="2001-01-30"):
    values = np.random.default_rng(0).normal(280, 5, (days, 3, 4)).round(2)
    values[1, 2, 3] = np.nan
    return xr.Dataset(
        {
            "t2m": (("time", "lat", "lon"), values, {"units": "K"}),
            "land": (("lat", "lon"), np.arange(12, dtype="i4").reshape(3, 4)),
        },
        {
            "time": np.datetime64(first, "ns") + np.arange(days) * np.timedelta64(1, "D"),
            "lat": ("lat", [60.0, 50, 40], {"units": "degrees_north"}),
            "lon": np.float32([0.1, 0.2, 0.3, 0.4]),
            "height": 2.0,
        },
        {"title": "weather"},
    )


def save(dataset, path, chunks=None, **encoding):
    """As the kind of file that the name says. `chunks` and the packing are those of t2m."""
    path = str(path)
    if "t2m" in dataset:
        layout = "chunks" if path.endswith(".zarr") else "chunksizes"
        is_chunked = chunks and "classic" not in path
        encoding["t2m"] = (
            PACKED | encoding.get("t2m", {}) | ({layout: chunks} if is_chunked else {})
        )
    if path.endswith(".zarr"):
        version = 2 if "two" in path else 3
        dataset.to_zarr(path, encoding=encoding, zarr_format=version, consolidated=version == 2)
    else:
        kind = "NETCDF3_64BIT" if "classic" in path else "NETCDF4"
        dataset.to_netcdf(path, format=kind, encoding=encoding)
    return path


def load(path):
    if not str(path).endswith(".zarr"):
        return xr.load_dataset(path, engine="netcdf4")
    return xr.load_dataset(path, engine="zarr", consolidated="three" not in str(path))
