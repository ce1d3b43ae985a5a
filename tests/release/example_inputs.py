"""The files and variables that a page's examples take for granted. Each gives its variables."""

import gzip
import io
import shutil
from pathlib import Path

import numpy as np

import tabular as tb


def _write(name, text):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())


def _flights():
    shutil.copy("samples/flights.csv", ".")
    return {"flights": tb.read("flights.csv")}


def _readme():
    from distributed import Client

    tb.Frame({"time": [2, 1], "user": [7, 7]}).write("s3://bucket/events/a.parquet")
    # Its worker is a thread of this process, and so sees the bucket.
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    return {"client": Client(processes=False, n_workers=1, set_as_default=False, **local)}


def _cli():
    _write("logs/a.jsonl.gz", '{"level": "error"}\n{"level": "info"}\n')
    _write("before.csv", "id,x\n1,0.5\n2,1.5\n")
    tb.Frame({"id": [2, 1], "x": [1.5000001, 0.5]}).write("after.parquet")
    for name in ("model.onnx", "model_quantized.onnx"):
        shutil.copy("samples/model.onnx", name)
    return _flights()


def _devices():
    frame = tb.Frame({"k": [1, 1, 2], "x": [0.5, 2.0, 3.0]})
    return {**_flights(), "frame": frame, "query": frame.lazy().filter(tb.col("x") > 1)}


def _formats():
    rows = tb.Frame({"year": [2024, 2025], "seed": [1, 2], "loss": [0.5, 0.25]})
    Path("runs").mkdir()
    rows.write("runs/a.parquet")
    rows.write("s3://bucket/events/a.parquet")
    df = rows.drop("loss")
    df.write("train-0.tfrecord.gz")
    return {"df": df, "file_object": io.BytesIO()}


def _sql():
    _write("logs/a.csv", "status\n200\n503\n")
    tb.Frame({"id": [1, 2], "embedding": np.eye(2, dtype=np.float32)}).write("items.parquet")
    return {"query": np.array([1, 0], np.float32)}


def _csv():
    _write("umsatz.txt", "tag;plz;umsatz\n01.02.2024;10115;1,5\n")
    _write("logs/a.tsv.gz", "a\tb\n1\t2\n")
    return {"frame": _flights()["flights"]}


def _hdf5():
    tb.Frame({"_index": ["a"], "n_genes": [3]}).write("cells.h5ad", key="obs")
    tb.save_tensors({"w": np.eye(2)}, "model.h5")


def _json():
    _write("events.jsonl.gz", '{"id": 1}\n')
    _write("response.json", '{"data": {"items": [{"id": 1}]}}')
    _write("places.geojson", '{"type": "FeatureCollection", "features": [{"type": "Feature"}]}')
    _write("logs/a.ndjson", '{"labels": {"app": "web"}}\n')


def _tensor_files():
    tb.save_tensors({"fc.w": np.eye(2, dtype=np.float32)}, "model.onnx")


def _tfrecord():
    records = Path("samples/examples.tfrecord").read_bytes()
    Path("train-0.tfrecord.gz").write_bytes(gzip.compress(records))
    for name in ("train.tfrecord", "events.tfrecord"):
        Path(name).write_bytes(records)


def _netcdf():
    import xarray as xr

    for year in range(2001, 2011):
        days = np.arange(f"{year}-01", f"{year + 1}-01", dtype="M8[D]").astype("M8[s]")
        values = np.full((len(days), 3, 4), 280 + (year - 2001) / 10)
        values[:, :, 0] = np.nan
        labels = {"time": days, "lat": [60.0, 30, 0], "lon": [0.0, 90, 180, 270]}
        data = xr.Dataset({"t2m": (list(labels), values, {"units": "K"})}, labels)
        packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -999}
        data.to_netcdf(f"t2m_{year}.nc", encoding={"t2m": packing})


INPUTS = {
    "README.md": _readme,
    "docs/architecture.md": _flights,
    "docs/cli.md": _cli,
    "docs/devices.md": _devices,
    "docs/formats.md": _formats,
    "docs/formats/csv.md": _csv,
    "docs/formats/hdf5.md": _hdf5,
    "docs/formats/json.md": _json,
    "docs/formats/netcdf.md": _netcdf,
    "docs/formats/tensors.md": _tensor_files,
    "docs/formats/tfrecord.md": _tfrecord,
    "docs/sql.md": _sql,
}
