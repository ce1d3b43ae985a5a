"""The reads that bypass the library give what it would have given."""

import h5py
import numpy as np
import pytest

import tabular as tb
from tabular.column.to_python import to_python
from tests.io.tensor_tables.support import is_refused, mutations, stream_batch
from tests.thresholds import set_thresholds

ROWS = 700
GZIP = {"compression": "gzip"}
STORAGE = [{}, {"chunks": 64}, {"chunks": 300, **GZIP}, {"chunks": 64, "shuffle": True, **GZIP}]


@pytest.fixture(autouse=True)
def always_direct():
    set_thresholds(
        hdf5_least_direct_bytes=1,
        hdf5_least_heap_rows=1,
        hdf5_record_block_bytes=1000,
        hdf5_least_direct_chunk_bytes=1,
        tensor_morsel_bytes=5000,
    )


def create(path, data, chunks=None, libver=None, **storage):
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("x", data=data, chunks=chunks and (chunks, *data.shape[1:]), **storage)
    return path


def assert_reads(path, name, expected):
    assert tb.read(path)[name].to_list() == to_python(stream_batch(path)[name]) == expected


@pytest.mark.parametrize("libver", [None, "latest"])
@pytest.mark.parametrize("storage", STORAGE, ids=str)
def test_numbers_and_records(tmp_path, storage, libver, monkeypatch):
    monkeypatch.setattr("tabular_io.hdf5.datasets.Hdf5Dataset._read", pytest.fail)
    grid = np.arange(ROWS * 6).reshape(ROWS, 2, 3).astype(">i4")
    assert_reads(create(tmp_path / "a.h5", grid, libver=libver, **storage), "x", grid.tolist())
    records = np.zeros(ROWS, np.dtype("?, >f8, S3", align=True))
    records["f1"] = range(ROWS)
    assert_reads(create(tmp_path / "b.h5", records, libver=libver, **storage), "f1", [*range(ROWS)])


@pytest.mark.parametrize("storage", STORAGE, ids=str)
def test_strings_written_in_any_order(tmp_path, storage):
    random = np.random.default_rng(0)
    texts = ["é" * size for size in random.integers(0, 30, ROWS)]
    path = create(tmp_path / "a.h5", np.array(texts, h5py.string_dtype()), **storage)
    with h5py.File(path, "r+") as file:
        for row in random.integers(ROWS, size=30):
            file["x"][row] = texts[row] = f"row {row}" * int(row)
    assert_reads(path, "x", texts)


def test_rows_that_were_never_written(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("n", (6,), "i4", chunks=(2,), fillvalue=7)[2:4] = 1
        file.create_dataset("s", (6,), h5py.string_dtype())[5] = "a"
        file.create_dataset("z", (6,), "i4", fillvalue=3)
    assert tb.read(path).to_dict() == {"n": [7, 7, 1, 1, 7, 7], "s": [""] * 5 + ["a"], "z": [3] * 6}


def test_a_damaged_chunk_is_refused(tmp_path):
    path = create(tmp_path / "a.h5", np.arange(ROWS), ROWS, **GZIP)
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)
    with pytest.raises(tb.FormatError, match="chunk at offset"):
        tb.read(path)


def test_a_mutated_heap_gives_a_result_or_our_error(tmp_path):
    path = create(tmp_path / "a.h5", np.array(["a", "bc", "", "d" * 9], h5py.string_dtype()))
    with h5py.File(path) as file:
        start = file["x"].id.get_offset()
    data, refused = path.read_bytes(), 0
    assert data[start + 64 :].startswith(b"GCOL")
    for mutated in mutations(data[start : start + 192], 200, seed=5):
        path.write_bytes(data[:start] + mutated.ljust(192)[:192] + data[start + 192 :])
        refused += is_refused(lambda: tb.read(path))
    assert 50 < refused < 200
