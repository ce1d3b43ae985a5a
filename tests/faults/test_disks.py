"""A disk that fills up under a writer, and a file that shrinks under a reader."""

import gc
import gzip
import os
import re
import resource
import tempfile

import numpy as np
import pytest

import tabular as tb
from tabular.formats.storage.file import File
from tests.faults.children import in_child, needs_linux

pytestmark = needs_linux
TABLES = ["parquet", "arrow", "arrows", "csv", "json", "jsonl", "tfrecord", "h5", "npz"]
TENSORS = ["safetensors", "npy", "npz", "h5"]
VALUES = np.random.default_rng(9).integers(1 << 40, size=10_000)


def write_table(values, name, **settings):
    tb.Frame({"x": values}).write(name, **settings)


def write_tensors(values, name):
    tb.save_tensors({"x": values}, name)


def write_model(values, name):
    weights = tb.tensor(values)
    tb.export_onnx(lambda x: x + weights, [weights], name)


def write_shards(values, name):
    write_table(values, name, shards=1)


def contents():
    return {name: File(name).read(0, 1 << 30) for name in os.listdir()}


def with_room_for(nbytes, action):
    """The error of an action during which no file can grow past this size."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, limits[1]))
    try:
        action()
    except tb.FormatError as error:
        return str(error)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    ("write", "suffix"),
    [
        *((write_table, suffix) for suffix in [*TABLES, "safetensors", "arrow.gz"]),
        *((write_tensors, suffix) for suffix in TENSORS),
        (write_model, "onnx"),
        (write_shards, "parquet"),
    ],
)
def test_a_full_disk_is_one_clear_error_and_keeps_the_old_file(write, suffix):
    write(VALUES, name := f"a.{suffix}")
    [whole] = map(len, contents().values())
    write(VALUES[:3], name)
    before = contents()

    def attempts():
        rooms = (0, 3000, whole // 2, whole - 1)
        errors = [with_room_for(room, lambda: write(VALUES, name)) for room in rooms]
        gc.collect(1)  # a half-closed file must not crash the process later
        return errors

    for error in in_child(attempts):
        assert error.startswith(f"{name}: cannot write") and "File too large" in error
    assert contents() == before


def test_a_failure_that_only_flushing_reveals_keeps_the_old_file(monkeypatch):
    def full(_):
        raise OSError(28, "full")

    write_table([1], "a.csv")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(tb.FormatError, match="No space left"):
        write_table([2], "a.csv")
    assert contents() == {"a.csv": b"x\n1\n"}


def test_no_room_to_decompress_is_explained_even_when_skipping(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    sources = [b"x\n1\n", gzip.compress(b"x\n" + b"1\n" * 50_000)]
    error = in_child(lambda: with_room_for(9000, lambda: tb.read(sources, on_error="skip")))
    assert "File too large" in error and "Set TMPDIR" in error


def table_of(name, on_error):
    return tb.scan(name, on_error=on_error).collect()["x"].to_numpy()


def eager_table_of(name, on_error):
    return tb.read(name, on_error=on_error)["x"].to_numpy()


def tensor_of(name, _):
    return max((tensor.numpy() for tensor in tb.load_tensors(name).values()), key=np.size)


@pytest.mark.parametrize(
    ("write", "read", "suffix"),
    [
        *((write_table, table_of, suffix) for suffix in [*TABLES, "csv.gz"]),
        *((write_table, eager_table_of, suffix) for suffix in ["parquet", "csv", "tfrecord"]),
        *((write_tensors, tensor_of, suffix) for suffix in TENSORS),
        (write_model, tensor_of, "onnx"),
    ],
)
def test_a_file_that_shrinks_at_any_moment_never_gives_fewer_rows(monkeypatch, write, read, suffix):
    """It is cut just after each check that it is unchanged, when it is least expected."""
    write(VALUES, name := f"a.{suffix}")
    [whole] = contents().values()
    check, countdown = File.check_opened, [0]

    def cutting(file, opened):
        check(file, opened)
        countdown[0] -= 1
        if countdown[0] == 0:
            os.truncate(name, len(whole) // 2)

    monkeypatch.setattr(File, "check_opened", cutting)
    assert (read(name, "raise") == VALUES).all()
    noticed = 0
    for moment in range(1, 1 - countdown[0]):
        with open(name, "wb") as file:
            file.write(whole)
        countdown[0] = moment
        try:
            assert np.array_equal(read(name, "skip"), VALUES)
        except tb.FormatError as error:
            assert error.path == name and re.search("has changed|cut short", error.reason), moment
            noticed += 1
    assert noticed or moment == 1  # the only check may come after the only read
