import bz2
import gzip
import io
import lzma
import os
import pickle
import zlib

import fsspec
import numpy as np
import pyarrow as pa
import pytest

import tabular as tb
from tabular.devices.pool import using_threads
from tabular.formats.commit.output import Output
from tabular.formats.commit.verify import differing_rows
from tabular.formats.commit.write_rows import write_morsels
from tabular.formats.protocol import given_morsel
from tests.random_columns import ALL_TYPES, exact_values, random_column
from tests.thresholds import set_thresholds

SCHEMA = tb.Schema({"x": "int64"})


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbers(start, stop):
    return tb.Frame({"x": np.arange(start, stop)})


def morsels(count, rows=3):
    return (given_morsel(numbers(k * rows, (k + 1) * rows)._batch) for k in range(count))


def failing(error):
    def morsel(_):
        raise error

    yield from morsels(6)
    if isinstance(error, KeyboardInterrupt):  # which only the main thread ever gets
        raise error
    yield morsel


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.csv.gz", "a.tfrecord"])
@pytest.mark.parametrize("error", [tb.ComputeError("no"), KeyboardInterrupt(), OSError(28, "full")])
def test_a_failure_leaves_the_old_file_and_nothing_else(name, error):
    numbers(7, 8).write(name)
    with pytest.raises(tb.FormatError if isinstance(error, OSError) else type(error)):
        write_morsels(failing(error), SCHEMA, name)
    assert os.listdir() == [name] and tb.read(name).to_dict() == {"x": [7]}


def test_morsels_are_written_in_order_and_only_a_few_are_ahead():
    class Watching(io.BytesIO):
        def write(self, data):
            ahead.append(len(taken) - self.getvalue().count(b"\n"))
            return super().write(data)

    ahead, taken = [], []
    with using_threads(4):
        counted = (taken.append(morsel) or morsel for morsel in morsels(100, rows=1))
        write_morsels(counted, SCHEMA, file := Watching(), format="jsonl")
    assert tb.read(file.getvalue()).to_dict() == {"x": list(range(100))}
    assert max(ahead) < 50


@pytest.mark.parametrize(
    ("suffix", "decompress"),
    [
        ("gz", lambda data: zlib.decompress(data, 31)),
        ("zlib", zlib.decompress),
        ("bz2", bz2.decompress),
        ("xz", lzma.decompress),
        ("zst", lambda data: pa.input_stream(pa.py_buffer(data), "zstd").read()),
    ],
)
def test_the_suffix_chooses_compression(tmp_path, suffix, decompress):
    set_thresholds(stream_chunk_bytes=1000)
    for name in ("a.csv", f"a.csv.{suffix}"):
        numbers(0, 2000).write(name)
    assert decompress((tmp_path / name).read_bytes()) == (tmp_path / "a.csv").read_bytes()


def test_file_objects_and_standard_output(capfd):
    numbers(0, 2).write(text := io.StringIO(), format="csv")
    numbers(0, 2).write(packed := io.BytesIO(), format="csv", compression="gzip")
    numbers(0, 2).write("-")
    assert text.getvalue() == gzip.decompress(packed.getvalue()).decode() == "x\n0\n1\n"
    assert capfd.readouterr().out == "x\n0\n1\n"
    with pytest.raises(tb.FormatError, match="binary file object"):
        numbers(0, 2).write(io.StringIO(), format="parquet")


@pytest.mark.parametrize(("format", "text"), [("tsv", "a\tb\n1\t2\n"), ("json", '[{"a":1,"b":2}]')])
def test_a_format_may_be_named_by_any_of_its_suffixes(format, text):
    tb.Frame({"a": [1], "b": [2]}).write(file := io.StringIO(), format=format)
    assert file.getvalue().replace("\n", "") == text.replace("\n", "")


def test_a_link_is_followed_and_permissions_are_kept():
    numbers(0, 1).write("real.arrow")
    os.chmod("real.arrow", 0o600)
    os.symlink("real.arrow", "link.arrow")
    numbers(5, 6).write("link.arrow")
    assert os.path.islink("link.arrow") and os.stat("real.arrow").st_mode & 0o777 == 0o600
    assert tb.read("real.arrow").to_dict() == {"x": [5]}


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        ("a.xyz", {}, "does not say which format"),
        ("missing/a.csv", {}, "folder does not exist"),
        (".", {"format": "csv"}, "is a folder"),
        ("a.parquet", {"sep": ";"}, "takes no setting 'sep'"),
        ("a.csv", {"compression": "gz"}, "no compression 'gz'"),
        ("a.csv", {"shards": 0}, "whole number"),
        ("-", {"shards": 2}, "need a path"),
        (7, {}, "cannot write to a int"),
    ],
)
def test_bad_targets_are_explained(target, settings, message):
    with pytest.raises(tb.TabularError, match=message):
        numbers(0, 1).write(target, **settings)
    assert not os.listdir()


def test_shards_hold_equal_runs_in_order():
    write_morsels(morsels(5, rows=2), SCHEMA, "train.v1.jsonl.gz", shards=4)
    names = [f"train.v1-0000{k}-of-00004.jsonl.gz" for k in range(4)]
    assert sorted(os.listdir()) == names
    assert [len(tb.read(name)) for name in names] == [3, 3, 2, 2]
    assert tb.read("train*").to_dict() == {"x": list(range(10))}


def test_shards_replace_the_earlier_shards_of_their_name_and_nothing_else():
    for name, shards in [("a.arrow", 4), ("a.arrow", None), ("a.csv", 1), ("ab.arrow", 1)]:
        numbers(0, 4).write(name, shards=shards)
    with pytest.raises(tb.FormatError, match="would overwrite the input a-00000-of-00004"):
        tb.scan("a-*.arrow").write("a.arrow", shards=2)
    numbers(7, 9).write("a.arrow", shards=2)
    assert tb.read("a-*.arrow").to_dict() == {"x": [7, 8]} and len(os.listdir()) == 5
    numbers(0, 1).write("a-00000-of-00002.arrow")
    assert tb.read("a-*.arrow").to_dict() == {"x": [0, 8]}


@pytest.mark.parametrize("folder", ["out/", "memory://staged/"])
def test_attempts_at_a_shard_never_double_or_tear_it(folder):
    names = [f"part-0000{k}-of-00002.csv" for k in range(2)]
    output = Output(folder, "csv", None, False, {"compression": "gzip"})
    with output.shared_staging(names) as staging:
        staging = pickle.loads(pickle.dumps(staging))
        with staging.attempt(names[0]) as slow, staging.attempt(names[0]) as quick:
            slow.write_text("x\n1\n")
            quick.write_text("x\n1\n")
        with staging.attempt(names[1]) as path:
            path.write_text("x\n2\n")
        with pytest.raises(KeyError), staging.attempt(names[1]) as path:
            path.write_text("x\n")
            raise KeyError
        with pytest.raises(tb.FormatError, match=r"no data files|no such file"):
            tb.read(folder)
    missing = pytest.raises(tb.FormatError, match=r"part-00001-of-00002\.csv did not arrive")
    with missing, output.shared_staging(names) as staging, staging.attempt(names[0]) as path:
        path.write_text("x\n9\n")
    assert tb.read(folder).to_dict() == {"x": [1, 2]}
    system, path = fsspec.url_to_fs(folder)
    assert len(system.find(path)) == 2
    system.rm(path, recursive=True)


def test_shards_may_outnumber_rows_and_fill_a_folder():
    numbers(0, 1).write("out/", format="parquet", shards=3)
    assert len(os.listdir("out")) == 3 and tb.read("out").to_dict() == {"x": [0]}


@pytest.mark.parametrize("failing_rename", [2, 5, 8, 10])
def test_shards_appear_whole_or_not_at_all(monkeypatch, failing_rename):
    numbers(0, 3).write("a.arrow", shards=3)
    rename, calls = os.replace, []

    def unreliable(*paths):
        calls.append(paths)
        if len(calls) == failing_rename:
            raise OSError(5, "failed")
        rename(*paths)

    monkeypatch.setattr(os, "replace", unreliable)
    with pytest.raises(tb.FormatError):
        numbers(10, 13).write("a.arrow", shards=3)
    assert len(os.listdir()) == 3 and tb.read("*").to_dict() == {"x": [0, 1, 2]}


@pytest.mark.parametrize("kind", ALL_TYPES, ids=str)
def test_verification_finds_exactly_the_rows_that_differ(kind):
    random = np.random.default_rng(6)
    left, right = (random_column(random, kind, 60) for _ in range(2))
    expected = [a != b for a, b in zip(exact_values(left), exact_values(right), strict=True)]
    assert differing_rows(left, right).tolist() == expected
    assert not differing_rows(left, left).any()


@pytest.mark.parametrize("suffix", [".jsonl", ".tfrecord"])
def test_no_rows_make_an_empty_file_that_reads_back(tmp_path, suffix):
    frame = tb.Frame({"x": [1]})
    frame.head(0).write(empty := tmp_path / f"a{suffix}")
    frame.write(tmp_path / f"b{suffix}")
    with pytest.warns(tb.TabularWarning, match="is empty"):
        assert tb.read(empty).shape == (0, 0)
    assert tb.read(tmp_path).to_dict() == {"x": [1]}
