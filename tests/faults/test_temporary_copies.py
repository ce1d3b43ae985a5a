"""Temporary copies take bounded room, and do not outlive their process for long."""

import errno
import gzip
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tabular as tb
from tabular.devices.pool import using_threads
from tabular.formats.commit import output
from tabular.formats.storage import spool, temporary
from tabular.formats.storage.spool import plain_name
from tests.faults.children import KILLED, die, in_child, needs_linux
from tests.thresholds import set_thresholds

pytestmark = needs_linux

SHARD = b"n\n" + b"1\n" * 20_000


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def used_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def as_a_new_process(function):
    return in_child(lambda: (temporary._swept.clear(), function())[1])


def write_input(name):
    if name.endswith(".npz"):
        np.savez_compressed(name, n=np.ones(20_000, np.int64))
    elif name.endswith(".gz"):
        Path(name).write_bytes(gzip.compress(SHARD))
    else:
        text = SHARD.decode() if name.endswith(".csv") else '{"n": 1}\n' * 20_000
        Path(name).write_text(text, "utf-16")


@pytest.mark.parametrize("name", ["a.csv.gz", "utf16.csv", "utf16.jsonl", "a.npz"])
def test_the_next_process_removes_the_copies_of_a_killed_one(folder, name):
    write_input(name)
    set_thresholds(tensor_morsel_bytes=10_000)

    def killed():
        for _ in tb.scan(name).batches(100):
            die()

    assert as_a_new_process(killed) == KILLED
    assert used_bytes(folder) > 20_000
    assert as_a_new_process(lambda: len(tb.read(SHARD))) == 20_000
    assert used_bytes(folder) < 100 and len(os.listdir(folder)) <= 1


def test_the_copies_of_a_living_process_and_other_folders_stay(folder):
    (folder / "tabular-notes").mkdir()
    (folder / "tabular-far").mkdir()
    (folder / "tabular-far" / ".owner").write_text("host 'another'")
    query = tb.scan(gzip.compress(SHARD))
    assert as_a_new_process(lambda: len(tb.read(SHARD))) == 20_000
    assert len(query.collect()) == 20_000
    assert {"tabular-notes", "tabular-far"} < set(os.listdir(folder))


def test_a_cleaner_of_the_folder_does_not_stop_later_reads(folder):
    held = tb.scan(SHARD)
    shutil.rmtree(next(folder.iterdir()))
    assert len(tb.read(SHARD)) == 20_000
    del held


def test_the_next_write_removes_a_half_written_file():
    def killed():
        output.finished_files = lambda *_: die()
        tb.Frame({"n": [1]}).write("a.csv")

    assert as_a_new_process(killed) == KILLED
    assert len(os.listdir()) == 1
    as_a_new_process(lambda: tb.Frame({"n": [1]}).write("b.csv"))
    assert os.listdir() == ["b.csv"]


@pytest.mark.parametrize("suffix", [".csv.gz", ".csv"])
@pytest.mark.parametrize("is_told", [True, False])
@pytest.mark.parametrize("read", [tb.read, lambda path: tb.scan(path).collect()])
def test_compressible_shards_fit_in_a_small_folder(folder, monkeypatch, suffix, is_told, read):
    """A quota does not show in the free space, so then only a failed write tells."""
    room, copy = 12 * len(SHARD), spool.Spool._next_chunk

    def next_chunk(self):
        if sum(file.size for file in live) > room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return copy(self)

    live, create = weakref.WeakSet(), spool.SpooledFile.__init__
    monkeypatch.setattr(spool.SpooledFile, "__init__", lambda *x: (create(*x), live.add(x[0]))[0])
    monkeypatch.setattr(spool.Spool, "_next_chunk", next_chunk)
    free = SimpleNamespace(free=room if is_told else 1 << 40)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: free)
    os.mkdir("logs")
    for k in range(30):
        Path(f"logs/{k}{suffix}").write_bytes(gzip.compress(SHARD))
    with using_threads(1):
        assert read("logs")["n"].sum() == 30 * 20_000


@pytest.mark.parametrize(
    ("name", "plain"),
    [
        ("<stdin>", "_stdin_"),
        ("https://host/a b.csv.gz", "a b.csv"),
        ("12:30 *.json", "12_30 _.json"),
        ("NUL.csv", "_NUL.csv"),
        ("null.csv", "null.csv"),
        ("dots..", "dots._"),
        ("..", "data"),
        ("é" * 200, "data"),
    ],
)
def test_a_copy_has_a_name_that_every_system_takes(name, plain):
    assert plain_name(name) == plain
