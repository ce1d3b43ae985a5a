"""Each format is written, read back, queried in SQL and written over."""

import io
import os
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pytest

import tabular as tb
from tabular.formats import registry

# Line ends and Ctrl-Z are what a file opened as text loses on Windows.
NUMBERS = {"n": [-(2**63), 0x0A0D1A, 0x1A << 56], "x": [0.5, -1.25, 1024.0]}
TEXT = {"s": ["é, 世界", 'a\r\n"b"\n', "\x1a"]}
RICH = {
    "day": [date(1901, 2, 3), None, date(2999, 1, 1)],
    "at": [datetime(1960, 1, 2, 3, 4, 5, 6, UTC), None, datetime(2100, 1, 1, tzinfo=UTC)],
    "price": [Decimal("1.50"), None, Decimal("-12345678901234567890.12")],
    "tags": [[1, 2], None, []],
}
CONTENTS = {
    **dict.fromkeys(["csv", "json", "jsonl", "tfrecord", "npz", "npy", "onnx"], NUMBERS | TEXT),
    **dict.fromkeys(["parquet", "arrow", "arrows", "hdf5"], NUMBERS | TEXT | RICH),
    "safetensors": NUMBERS,
}


def make_frame(format):
    return tb.Frame(CONTENTS[format]).with_columns(tb.col("x").cast(tb.float32))


def test_every_format_is_covered():
    assert {*CONTENTS} == {*registry.BUILT_IN} - {
        "excel",
        "mat",
        "pytorch",
        "gguf",
        "keras",
        "files",
        "lines",
        "webdataset",
        "netcdf",
        "netcdf4",
        "zarr",
    }


@pytest.mark.parametrize("format", CONTENTS)
def test_a_file_comes_back(format):
    make_frame(format).write(name := f"é 世界.{format}")
    frame = tb.read(name)
    assert frame.to_dict() == CONTENTS[format]
    query = tb.sql(f"select n from '{name}' where x > 0 order by n desc")
    assert query.collect()["n"].to_list() == [0x1A << 56, -(2**63)]
    # Windows cannot replace a file that the frame or the query has left open.
    frame.head(2).write(name)
    assert tb.read(name).rows() == frame.rows()[:2]
    os.remove(name)


@pytest.mark.parametrize("format", CONTENTS)
def test_a_stream_comes_back(format):
    make_frame(format).write(stream := io.BytesIO(), format=format)
    assert tb.read(io.BytesIO(stream.getvalue()), format=format).to_dict() == CONTENTS[format]


@pytest.mark.parametrize("codec", ["gz", "zst", "bz2", "xz"])
def test_compressed_shards_come_back_and_replace_earlier_ones(codec, tmp_path):
    (folder := tmp_path / "out").mkdir()
    for shards in (3, 2):
        make_frame("jsonl").write(folder / f"a.jsonl.{codec}", shards=shards)
        assert len(os.listdir(folder)) == shards
        for source in (folder, folder / "a-*"):
            assert tb.read(source).to_dict() == CONTENTS["jsonl"]


@pytest.mark.parametrize("suffix", ["safetensors", "npz", "npy", "onnx", "h5"])
def test_tensors_keep_a_last_ctrl_z(suffix):
    tb.save_tensors({"t": tb.tensor(np.array([13, 10, 26], np.uint8))}, f"t.{suffix}")
    assert tb.load_tensors(f"t.{suffix}")["t"].tolist() == [13, 10, 26]


def test_tfrecord_checksums_agree_with_a_file_made_elsewhere():
    assert len(tb.read("examples.tfrecord")) == len(tb.read("examples.arrow"))
