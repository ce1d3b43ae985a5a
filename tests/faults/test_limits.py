"""Small files that ask for a great deal, read in a child that has little memory and time."""

import json
import struct
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tabular.formats import limits
from tabular.formats.storage import compression
from tabular.memory import workspace
from tests.faults.children import in_child, needs_linux, resident_bytes

pytestmark = needs_linux
MEMORY = 150 << 20
MEGABYTE = 1 << 20


def capped(action):
    def as_in_a_container():
        workspace.CHECKED = False  # or every page of a buffer is touched when it is given back
        ceiling = resident_bytes() + MEMORY
        limits.free_memory = lambda: ceiling - resident_bytes()
        return action()

    return in_child(as_in_a_container, seconds=60, memory=MEMORY)


def refusal(read, name, **settings):
    error = capped(lambda: len(read(name, **settings)))
    assert isinstance(error, tb.LimitError | tb.FormatError) and name in str(error), error
    return error


def scanned(name, **settings):
    return tb.scan(name, **settings).collect()


def loaded(name, **settings):
    return list(tb.load_tensors(name, **settings).values())


def bomb(name, start, filler, megabytes, end=b""):
    """A compressed file made of many copies of one member."""
    codec = compression.compression_by_suffix(name)
    first, middle, last = (
        b"".join(compression.compress([part], codec))
        for part in (start, filler * (MEGABYTE // len(filler)), end)
    )
    Path(name).write_bytes(first + middle * megabytes + last)
    return name


def nested(depth):
    value = 1
    for _ in range(depth):
        value = {"a": value}
    return value


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "csv", "jsonl", "tfrecord", "h5", "npz"])
def test_the_limit_on_columns(suffix):
    tb.Frame({name: [1] for name in "abcde"}).write(name := f"a.{suffix}")
    assert tb.read(name, limits=tb.Limits(columns=5)).shape == (1, 5)
    for read in (tb.read, scanned):
        with pytest.raises(tb.LimitError, match=r"limit is 4; raise it with limits="):
            read(name, limits=tb.Limits(columns=4), on_error="skip")


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "jsonl", "h5"])
def test_the_limit_on_nesting(suffix):
    tb.Frame({"x": [nested(8)]}).write(name := f"a.{suffix}")
    assert tb.read(name, limits=tb.Limits(nesting=10)).to_dict() == {"x": [nested(8)]}
    with pytest.raises(tb.LimitError, match=r"limit is 6; raise it with limits="):
        tb.read(name, limits=tb.Limits(nesting=6))


@pytest.mark.parametrize(
    ("name", "text", "limit"),
    [
        ("wide.csv", lambda: "x," * 2_000_000 + "\n", "columns"),
        ("wide.jsonl", lambda: json.dumps(dict.fromkeys(range(150_000), 1)), "columns"),
        ("deep.json", lambda: "[" * 2_000_000, "nesting"),
        ("deep.jsonl", lambda: '{"a":' * 500_000, "nesting"),
    ],
)
def test_text_past_a_default_limit(name, text, limit):
    Path(name).write_text(text())
    assert f"tb.Limits({limit}=" in str(refusal(tb.read, name))


def test_a_parquet_schema_past_the_default_nesting():
    pq.write_table(pa.table({"x": [nested(270)]}), "a.parquet", store_schema=False)
    assert "tb.Limits(nesting=" in str(refusal(tb.read, "a.parquet"))


def test_parquet_works_with_a_pyarrow_that_has_no_setting_for_depth(monkeypatch):
    class Older(pq.ParquetReader):
        def open(self, source, **settings):
            if "schema_depth_limit" in settings:
                raise TypeError("open() got an unexpected keyword argument 'schema_depth_limit'")
            super().open(source, **settings)

    monkeypatch.setattr(pq, "ParquetReader", Older)
    tb.Frame({"x": [nested(8)]}).write("a.parquet")
    assert tb.read("a.parquet").to_dict() == {"x": [nested(8)]}
    with pytest.raises(tb.LimitError):
        tb.read("a.parquet", limits=tb.Limits(nesting=6))


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [("a.csv.zst", b'x,y\n1,2\n3,"', b'"\n'), ("a.jsonl.gz", b'{"x":"', b'"}\n')],
)
def test_a_bomb_of_one_record(name, start, end):
    bomb(name, start, b"a", 170, end)
    small = tb.Limits(record_bytes=MEGABYTE)
    assert "tb.Limits(record_bytes=" in str(refusal(tb.read, name, limits=small))
    assert "memory" in str(refusal(tb.read, name))


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2", "xz"])
def test_a_bomb_is_decompressed_in_small_steps(suffix):
    codec = compression.compression_by_suffix(f".{suffix}")
    packed = b"".join(compression.compress([bytes(12 * MEGABYTE)], codec))
    sizes = [len(chunk) for chunk in compression.decompress(iter([packed]), codec)]
    assert sum(sizes) == 12 * MEGABYTE and max(sizes) <= 4 * MEGABYTE


def test_a_parquet_bomb_is_refused_whole_but_can_be_streamed():
    group = pa.table({"x": np.ones(1 << 20, np.int64)})
    with pq.ParquetWriter("a.parquet", group.schema, write_statistics=False) as writer:
        for _ in range(24):
            writer.write_table(group)
    assert "stream it with scan()" in str(refusal(tb.read, "a.parquet"))
    assert (
        capped(lambda: tb.scan("a.parquet").select(tb.col("x").sum()).collect().item()) == 24 << 20
    )


def test_a_parquet_bomb_of_text():
    group = pa.table({"x": [b"a" * MEGABYTE] * 4})
    with pq.ParquetWriter(
        "a.parquet", group.schema, use_dictionary=False, compression="zstd"
    ) as to:
        for _ in range(50):
            to.write_table(group)
    assert "memory" in str(refusal(tb.read, "a.parquet"))


def test_an_arrow_bomb():
    table = pa.table({"x": pa.array([b"a" * MEGABYTE] * 4)})
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_file("a.arrow", table.schema, options=options) as writer:
        for _ in range(50):
            writer.write_table(table)
    assert "memory" in str(refusal(tb.read, "a.arrow"))
    data = (
        Path("a.arrow").read_bytes().replace(struct.pack("<q", 4 << 20), struct.pack("<q", 1 << 44))
    )
    Path("a.arrow").write_bytes(data)
    refusal(scanned, "a.arrow")


def npy_header(count):
    header = repr({"descr": "<i8", "fortran_order": False, "shape": (count,)}).encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header


def test_an_npz_bomb():
    archive = zipfile.ZipFile("a.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1)
    with archive, archive.open("x.npy", "w") as member:
        member.write(npy_header(160 * MEGABYTE // 8))
        member.writelines([bytes(MEGABYTE)] * 160)
    for read in (tb.read, loaded):
        assert "memory" in str(refusal(read, "a.npz"))


def declare_npy(path):
    path.write_bytes(npy_header(1 << 40) + bytes(8))


def declare_safetensors(path):
    header = json.dumps({"x": {"dtype": "I64", "shape": [1 << 40], "data_offsets": [0, 8 << 40]}})
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode())


def declare_h5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (1 << 40,), "i8", chunks=(1024,))


def declare_onnx(path):
    from onnx import TensorProto, helper

    weights = TensorProto(name="x", dims=[1 << 40], data_type=TensorProto.INT64, raw_data=bytes(8))
    model = helper.make_model(helper.make_graph([], "g", [], [], [weights]))
    path.write_bytes(model.SerializeToString())


@pytest.mark.parametrize("declare", [declare_npy, declare_safetensors, declare_h5, declare_onnx])
def test_a_size_that_is_only_declared(declare):
    declare(Path(name := declare.__name__.replace("_", ".")))
    refusal(loaded, name)
    if declare is not declare_onnx:
        refusal(tb.read, name)


def test_the_limit_on_a_tfrecord():
    tb.Frame({"x": [b"a" * 5000]}).write("a.tfrecord")
    assert "record_bytes" in str(
        refusal(tb.read, "a.tfrecord", limits=tb.Limits(record_bytes=4000))
    )
