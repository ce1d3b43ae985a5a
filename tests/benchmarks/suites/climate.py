"""A monthly climatology and a region's daily anomalies, from ten packed yearly netCDF files."""

from functools import partial

import numpy as np
import xarray as xr

import tabular as tb
from tabular import col
from tabular.devices.pool import thread_count
from tests.benchmarks.data import cached
from tests.benchmarks.harness import Case

SOUTH, NORTH, WEST, EAST = 35, 70, 0, 60


def write_years(settings, is_deflated, folder):
    """Daily temperatures on a grid of 2 degrees. Each year has its own scale, and some gaps."""
    folder.mkdir()
    random, side = np.random.default_rng(settings.seed), settings.scale**0.5
    lat, lon = np.linspace(89, -89, int(90 * side)), np.linspace(0, 358, int(180 * side))
    for year in range(2001, 2011):
        days = np.arange(f"{year}-01", f"{year + 1}-01", dtype="M8[D]")
        season = np.cos(np.arange(len(days)) * 2 * np.pi / 365)[:, None, None]
        values = 300 - abs(lat[:, None]) / 2 - season * lat[:, None] / 6
        values = values + random.standard_normal((len(days), len(lat), len(lon)), np.float32)
        values[random.random(values.shape, np.float32) < 0.02] = np.nan
        packing = {"dtype": "int16", "_FillValue": -32767, "add_offset": year - 1730.0}
        packing["scale_factor"] = year / 1e6
        if is_deflated:
            packing |= {"zlib": True, "complevel": 1, "chunksizes": (1, len(lat), len(lon))}
        labels = {"time": days.astype("M8[s]"), "lat": lat, "lon": lon}
        data = xr.Dataset({"t2m": (list(labels), values, {"units": "K"})}, labels)
        data.to_netcdf(folder / f"{year}.nc", encoding={"t2m": packing})


def in_cells(folder):
    days = tb.read_netcdf(folder, rows="time").with_columns(month=col("time").dt.month())
    normal = days.group_by("month").agg(normal=col("t2m").mean(skip_nan=True))
    lat, lon = days.attrs["lat"][:, None], days.attrs["lon"]
    region = (lat >= SOUTH) & (lat <= NORTH) & (lon >= WEST) & (lon <= EAST)
    weights = np.cos(np.radians(lat)) * region
    anomaly = (col("t2m") - col("normal")).tensor.mean(skip_nan=True, weights=weights)
    return normal.sort("month"), days.lazy().join(normal.lazy(), on="month").select(
        "time", anomaly
    ).sort("time").collect()


def in_rows(folder):
    points = tb.scan_netcdf(folder).with_columns(month=col("time").dt.month())
    keys = ["month", "lat", "lon"]
    normal = points.group_by(keys).agg(normal=col("t2m").mean()).collect()
    region = points.filter(col("lat").is_between(SOUTH, NORTH), col("lon").is_between(WEST, EAST))
    anomaly = (col("t2m") - col("normal")).mean(weights=(col("lat") * (np.pi / 180)).cos())
    anomalies = region.join(normal.lazy(), on=keys).group_by("time").agg(anomaly).sort("time")
    return normal.sort(keys, descending=[False, True, False]), anomalies.collect()


def with_xarray(folder, uses_dask):
    paths = sorted(folder.iterdir())
    if uses_dask:
        with xr.open_mfdataset(paths, combine="nested", concat_dim="time", chunks=-1) as data:
            days = data.t2m.compute(num_workers=thread_count())
    else:
        days = xr.concat([xr.load_dataarray(path) for path in paths], "time", join="override")
    normal = days.groupby("time.month").mean()
    box = {"lat": slice(NORTH, SOUTH), "lon": slice(WEST, EAST)}
    anomalies = days.sel(box).groupby("time.month") - normal.sel(box)
    return normal, anomalies.weighted(np.cos(np.radians(anomalies.lat))).mean(["lat", "lon"])


def agree(ours, theirs):
    np.testing.assert_allclose(ours[0]["normal"].to_numpy().ravel(), theirs[0].values.ravel())
    np.testing.assert_allclose(ours[1]["t2m"].to_numpy(), theirs[1], atol=1e-9)


def cases(settings):
    for storage, is_deflated in ("plain", False), ("deflated", True):
        folder = cached(settings, f"climate-{storage}", partial(write_years, settings, is_deflated))
        peers = {
            "xarray": partial(with_xarray, folder, False),
            "xarray with Dask": partial(with_xarray, folder, True),
        }
        yield Case(f"{storage}, a row a day", partial(in_cells, folder), peers, agree)
        # The same answer with no tensor cells, which costs a hash of three keys for each value.
        yield Case(
            f"{storage}, a row a point", partial(in_rows, folder), peers, agree, counts=False
        )
