"""Parquet, Arrow, HDF5 and ONNX weights into memory. Each file is written by its usual library."""

import h5py
import numpy as np
import onnx
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from onnx import helper, numpy_helper

import tabular as tb
from tabular.devices.pool import thread_count
from tests.benchmarks.data import cached, groupby_table
from tests.benchmarks.harness import Case

TEXT = ["id1", "id2", "id3"]


def cases(settings):
    pa.set_cpu_count(thread_count())
    yield from parquet_cases(settings)
    yield arrow_case(settings)
    yield hdf5_case(settings)
    yield onnx_case(settings)


def arrow_table(settings):
    table = groupby_table(settings).to_arrow()
    fields = [(f.name, pa.string() if f.name in TEXT else f.type) for f in table.schema]
    return table.cast(pa.schema(fields))


def same_table(ours, theirs):
    ours, theirs = pa.table(ours), pa.table(theirs)
    assert ours.column_names == theirs.column_names
    for mine, other in zip(ours.columns, theirs.columns, strict=True):
        assert mine.equals(other.cast(mine.type))


def parquet_cases(settings):
    path = cached(settings, "pyarrow.parquet", lambda to: pq.write_table(arrow_table(settings), to))
    peers = {
        "pyarrow": lambda: pq.read_table(path),
        "pyarrow dictionaries": lambda: pq.read_table(path, read_dictionary=TEXT[:2]),
    }
    yield Case("Parquet", lambda: tb.read_parquet(path), peers, same_table)
    polars = {"Polars": lambda: pl.read_parquet(path)}
    yield Case(
        "Parquet, beside Polars", lambda: tb.read_parquet(path), polars, same_table, counts=False
    )


def arrow_case(settings):
    def write(path):
        table = arrow_table(settings)
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=1 << 16)

    def read():
        # Not a memory map, which reads nothing until the values are used.
        with pa.OSFile(str(path)) as file:
            return pa.ipc.open_file(file).read_all()

    path = cached(settings, "pyarrow.arrow", write)
    return Case("Arrow", lambda: tb.read_arrow(path), {"pyarrow": read}, same_table)


def same_arrays(ours, theirs):
    assert sorted(ours) == sorted(theirs)
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)


def hdf5_case(settings):
    def write(path):
        random, rows = np.random.default_rng(settings.seed), int(4_000_000 * settings.scale)
        with h5py.File(path, "w") as file:
            for k in range(4):
                file[f"count{k}"] = random.integers(0, settings.keys, rows)
                file[f"value{k}"] = random.random(rows)
            file["embedding"] = random.random((rows, 16), np.float32)

    def read():
        with h5py.File(path) as file:
            return {name: dataset[()] for name, dataset in file.items()}

    def check(ours, theirs):
        same_arrays({name: ours[name].to_numpy() for name in ours.columns}, theirs)

    path = cached(settings, "columns.h5", write)
    return Case("HDF5", lambda: tb.read_hdf5(path), {"h5py": read}, check)


def onnx_case(settings):
    def write(path):
        random = np.random.default_rng(settings.seed)
        weights = [
            numpy_helper.from_array(random.random(shape, np.float32), f"layer{k}.{name}")
            for k in range(max(int(100 * settings.scale), 1))
            for name, shape in (("weight", (1024, 1024)), ("bias", 1024))
        ]
        onnx.save(helper.make_model(helper.make_graph([], "weights", [], [], weights)), path)

    def ours():
        return {name: tensor.numpy() for name, tensor in tb.load_tensors(path).items()}

    def read():
        return {w.name: numpy_helper.to_array(w) for w in onnx.load(path).graph.initializer}

    path = cached(settings, "weights.onnx", write)
    return Case("ONNX weights", ours, {"onnx": read}, same_arrays)
