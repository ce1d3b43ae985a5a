"""`source_column=`: a column with the path of each row's file."""

import pytest

import tabular as tb
from tabular import col
from tabular.formats.read import preview_source, read_options


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "jsonl", "parquet", "arrow", "tfrecord", "h5"])
def test_each_row_names_its_file(suffix):
    names = [f"{k}.{suffix}" for k in range(9)]
    for k, name in enumerate(names):
        tb.Frame({"x": [k, k]}).write(name)
    expected = [(k, name) for k, name in enumerate(names) for _ in range(2)]
    assert tb.read(f"*.{suffix}", source_column="path").rows() == expected
    assert tb.read(names[0], source_column="path", columns=["path"]).rows() == [(names[0],)] * 2
    query = tb.scan(f"*.{suffix}", source_column="path")
    assert query.collect().rows() == expected
    assert (
        query.filter(col("path").str.contains("7.", literal=True)).collect().rows()
        == [(7, names[7])] * 2
    )
    counts = f"select path, sum(x) from read('*.{suffix}', source_column => 'path') group by all"
    assert sorted(tb.sql(counts).collect().rows()) == [(x, 2 * k) for k, x in enumerate(names)]
    batch, _ = preview_source(names, 3, None, read_options(source_column="path"))
    assert tb.Frame._of(batch, batch.schema).rows() == expected[:3]


def test_a_filter_on_the_path_skips_files(tmp_path):
    (tmp_path / "good.txt").write_bytes(b"a\n")
    (tmp_path / "bad.txt").write_bytes("é\né\n".encode() + b"\xff")
    query = tb.scan("*.txt", format="lines", source_column="file")
    assert query.filter(col("file").str.len_chars() > 7).collect().rows() == [("a", "good.txt")]


def test_the_name_must_be_new():
    tb.Frame({"path": ["a"]}).write("a.parquet")
    with pytest.raises(tb.SchemaError, match="has a column 'path' already"):
        tb.read("a.parquet", source_column="path")
    with pytest.raises(tb.SchemaError, match="source_column= names a column"):
        tb.read("a.parquet", source_column=True)


@pytest.mark.parametrize("format", ["csv", "json", "parquet", "arrow", "tfrecord"])
def test_each_formats_own_readers_take_it(tmp_path, format):
    tb.Frame({"x": [1]}).write(path := str(tmp_path / f"a.{format}"))
    read, scan = (getattr(tb, f"{verb}_{format}") for verb in ("read", "scan"))
    assert read(path, source_column="file").rows() == [(1, path)]
    assert scan(path, source_column="file").collect().rows() == [(1, path)]
