"""`format="files"`: a row for each file."""

import gzip
import io
import os
import pickle
import sys

import fsspec
import pytest

import tabular as tb
from tabular import col
from tabular.cli import tabular
from tabular.formats.protocol import Request, run_morsels
from tabular.formats.scan.workers.split_table import split_table
from tabular.formats.storage.file import File
from tests.thresholds import set_thresholds

CONTENTS = {
    "README.md": b"# pets",
    "_DSC0001.JPG": b"\xff\xd8\xff",
    "cat/a.csv.gz": gzip.compress(b"x\n1\n"),
    "cat/empty": b"",
    "dog/b.png": b"\x89PNG\r\n" * 3000,
    "dog/c.zarr/.zgroup": b"{}",
    "dog/c.zarr/zarr.json": b"{}",
}
SHOWN = {f"pets/{name}": data for name, data in CONTENTS.items() if "/." not in name}


@pytest.fixture(autouse=True, params=[1, 1 << 22])
def pets(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    set_thresholds(blob_morsel_bytes=request.param)
    for name, data in CONTENTS.items():
        (path := tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


@pytest.fixture
def reads(monkeypatch):
    names, read = set(), File._read_ends
    monkeypatch.setattr(File, "_read_ends", lambda f, checks: names.add(f.name) or read(f, checks))
    return names


def rows_of(frame):
    return {path.replace(os.sep, "/"): data for path, data in frame.rows()}


def test_every_file_that_is_not_hidden_is_a_row_as_it_is_stored():
    frame = tb.read("pets", format="files")
    assert frame.schema == {"path": tb.string, "bytes": tb.binary}
    assert list(rows_of(frame).items()) == list(SHOWN.items())
    assert rows_of(tb.scan("pets/**/*", format="files").collect()) == SHOWN
    assert rows_of(tb.sql("from read_files('pets/cat/e*')").collect()) == {"pets/cat/empty": b""}
    assert tb.read("pets", format="files", source_column="file").columns == ["file", "bytes"]


def test_bytes_are_read_only_for_the_rows_that_want_them(reads):
    files = tb.scan("pets", format="files")
    assert len(files.select("path").collect()) == len(SHOWN) and not reads
    assert tb.sql("select count(*) from files", {"files": files}).collect().item() == len(SHOWN)
    assert not reads
    wanted = files.filter(col("path").str.ends_with(".png"), col("bytes") != b"")
    assert "passes" in wanted.explain()
    assert wanted.collect()["bytes"].to_list() == [CONTENTS["dog/b.png"]]
    assert [os.path.basename(name) for name in reads] == ["b.png"]


def test_a_condition_that_fails_on_some_path_still_fails_only_there():
    query = "select count(bytes) from read_files('pets') where {} path[10:13]::int = 1"
    assert tb.sql(query.format("path like '%.JPG' and")).collect().item() == 1
    with pytest.raises(tb.ComputeError):
        tb.sql(query.format("")).collect()


def test_folders_become_columns_and_streams_are_rows(tmp_path):
    for label in "ab":
        (folder := tmp_path / "set" / f"label={label}").mkdir(parents=True)
        (folder / "x").write_text(label * 2)
    found = tb.read("set", format="files", columns=["label", "bytes"])
    assert found.rows() == [("a", b"aa"), ("b", b"bb")]
    packed = CONTENTS["cat/a.csv.gz"]
    stream = tb.scan([io.BytesIO(packed), "pets/cat/empty"], format="files").select("bytes")
    assert stream.collect().rows() == stream.collect().rows() == [(packed,), (b"",)]


def test_a_store(tmp_path):
    for name, data in SHOWN.items():
        fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/{name}", data)
    found = tb.read(f"memory://{tmp_path.name}/pets", format="files")
    assert found["bytes"].to_list() == list(SHOWN.values())


def test_parts_can_be_read_by_another_process():
    table = tb.scan("pets", format="files")._plan.table
    parts = pickle.loads(pickle.dumps(split_table(table, Request(), 10_000)))
    batches = (batch for part in parts for batch in run_morsels(part.morsels(Request())))
    assert [row for x in batches for row in tb.Frame._of(x, x.schema).rows()] == tb.read(
        "pets", format="files"
    ).rows()


def test_convert(capsys):
    with pytest.raises(SystemExit) as ending:
        tabular.main(["convert", "pets", "pets.parquet", "--from", "files"])
    assert not ending.value.code
    assert rows_of(tb.read("pets.parquet")) == SHOWN


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8():
    with open(b"pets/caf\xe9", "wb") as file:
        file.write(b"1")
    assert tb.read("pets/caf*", format="files").rows() == [("pets/caf\\xe9", b"1")]


def test_errors():
    with pytest.raises(tb.FormatError, match="there is no such file"):
        tb.read("pets/bird.png", format="files")
    with pytest.raises(tb.LimitError, match=r"b\.png: 18,000 bytes"):
        tb.read("pets", format="files", limits=tb.Limits(record_bytes=100))
    with pytest.raises(tb.FormatError, match="format='files'"):
        tb.read("pets/_DSC0001.JPG")
    files = tb.scan("pets", format="files")
    os.remove("pets/dog/b.png")
    with pytest.raises(tb.FormatError, match="has been removed"):
        files.collect()


def test_a_dangling_link_is_named(tmp_path):
    try:
        (tmp_path / "a.jpg").symlink_to("gone.jpg")
    except OSError:
        pytest.skip("links cannot be made here")
    with pytest.raises(tb.FormatError, match=r"it is a link to 'gone\.jpg'"):
        tb.read(tmp_path, format="files")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_no_file(tmp_path):
    os.mkfifo(tmp_path / "pets" / "pipe")
    assert tb.read("pets", format="files")["path"].to_list() == list(SHOWN)
