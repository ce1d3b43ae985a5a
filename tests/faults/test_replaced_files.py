"""A file that is replaced is noticed, even if its size and its time of modification are kept."""

import os
import pickle
import time
from pathlib import Path

import pytest

import tabular as tb
from tabular.formats.storage import file
from tests.thresholds import set_thresholds, small

OLD, NEW = (tb.Frame({"code": ["100"] * 200, last: [1] * 200}) for last in "bc")


def put(path, frame, in_place=False):
    frame.write(f"new-{path}")
    if in_place:
        time.sleep(0.02)  # the file system's clock must tick
        Path(path).write_bytes(Path(f"new-{path}").read_bytes())
    else:
        os.replace(f"new-{path}", path)
    os.utime(path, (1_700_000_000, 1_700_000_000))


@pytest.mark.usefixtures("aged_files")
@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("suffix", ["csv", "jsonl", "tfrecord", "parquet", "arrow", "h5", "npz"])
def test_an_old_scan_fails_and_a_new_one_reads_the_new_file(suffix, in_place):
    set_thresholds(**small("csv_sample"))
    put(path := f"a.{suffix}", OLD)
    size, old = os.path.getsize(path), tb.scan(path)
    assert "b" in old.collect().columns
    put(path, NEW, in_place)
    assert os.path.getsize(path) == size
    with pytest.raises(tb.FormatError, match="changed since it was opened"):
        old.collect()
    assert tb.scan(path).collect().equals(tb.read(path))
    assert "c" in tb.scan(path).schema


def test_types_are_not_remembered_of_a_file_that_could_change_unseen(monkeypatch):
    put("a.jsonl", OLD)
    stopped_clock = os.stat("a.jsonl")
    monkeypatch.setattr(time, "time_ns", lambda: stopped_clock.st_ctime_ns)
    monkeypatch.setattr(file.Stamp, "of", lambda _: file.Stamp(1, stopped_clock.st_ctime_ns, ()))
    assert "b" in tb.scan("a.jsonl").schema
    put("a.jsonl", NEW)
    assert "c" in tb.scan("a.jsonl").schema


@pytest.mark.parametrize("rows", [100, 50_000])
def test_new_permissions_or_links_are_no_change(rows):
    put("a.arrow", frame := tb.Frame({"n": range(rows)}))
    query = tb.scan("a.arrow")
    changes = [lambda: os.chmod("a.arrow", 0o400), lambda: os.link("a.arrow", "b")]
    if rows == 100:
        changes += [changes[0], lambda: (os.rename("a.arrow", "c"), os.rename("c", "a.arrow"))]
    for change in changes:
        time.sleep(0.02)
        change()
        assert query.collect().equals(frame)


@pytest.mark.parametrize(("row", "mode"), [(0, 0o600), (-1, 0o600), (50_000, None)])
def test_a_large_file_that_is_overwritten_in_place(row, mode):
    codes = ["100"] * 100_000
    put("a.csv", tb.Frame({"code": codes}))
    query = tb.scan("a.csv")
    query.collect()
    codes[row] = "200"
    put("a.csv", tb.Frame({"code": codes}), in_place=True)
    if mode:
        os.chmod("a.csv", mode)
    with pytest.raises(tb.FormatError, match="changed since it was opened"):
        query.collect()


def test_another_host_may_have_a_copy_of_its_own(monkeypatch):
    put("a.csv", OLD)
    sent = pickle.dumps(file.File("a.csv"))
    put("a.csv", OLD)
    with pytest.raises(tb.FormatError, match="changed"):
        pickle.loads(sent).check_unchanged()
    monkeypatch.setattr(file, "host_name", lambda: "worker")
    assert pickle.loads(sent).read(0, 6) == b"code,b"
