"""`write(partition_by=...)` gives folders that we, DuckDB and Polars read back, or nothing."""

import datetime as dt

import duckdb
import polars as pl
import pytest
from click.testing import CliRunner

import tabular as tb
from tabular.cli.convert import command as convert

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
TEXTS = ["a/b", "../up", "..", "", None, "NULL", HIVE_NULL, "007", "x.md"]
TEXTS += ["é =%2F\\\n", "a.", "a/b"]
ROWS = tb.Frame({"year": [2020, 2021, None, 2020], "n": [0, 1, 2, 3]})


def files(folder):
    return sorted(x.relative_to(folder).as_posix() for x in folder.rglob("*") if x.is_file())


@pytest.mark.parametrize(
    "keys",
    [TEXTS, [3, None, -1, 3], [dt.date(2020, 1, 2), None], [dt.datetime(2020, 1, 2, 3, 4), None]],
)
def test_every_reader_gets_the_values_back(tmp_path, keys):
    frame = tb.Frame({"k": keys, "n": list(range(len(keys)))})
    frame.write(folder := tmp_path / "out", partition_by="k")
    assert len(files(tmp_path)) == len(set(keys))
    assert all(name.startswith("out/k=") and name.count("/") == 2 for name in files(tmp_path))
    back = tb.read(folder).sort("n")
    assert back.schema == frame.schema and back.rows() == frame.rows()
    is_hive = not isinstance(keys[0], dt.datetime)  # DuckDB takes such a folder's name as text
    query = f"select k, n from read_parquet(?, hive_partitioning = {is_hive}) order by n"
    assert duckdb.execute(query, [f"{folder}/**/*.parquet"]).fetchall() == frame.rows()
    in_polars = [(None if k == HIVE_NULL else k, n) for k, n in frame.rows()]
    assert pl.read_parquet(folder).sort("n").rows() == in_polars


def test_rows_past_the_memory_limit_keep_their_order(tmp_path):
    rows = tb.sql("select range % 3 as a, range % 2 = 0 as b, range as n from range(400000)")
    rows.write(tmp_path, partition_by=["a", "b"], memory_limit="4MB")
    assert len(files(tmp_path)) == 6
    part = tb.read(tmp_path / "a=1" / "b=true" / "data_0.parquet")
    assert part["n"].to_list() == list(range(4, 400000, 6))


def test_copy_leaves_out_the_keys_that_folders_give_back(tmp_path):
    frame = tb.Frame({"text": TEXTS, "digits": ["1"] * len(TEXTS), "n": list(range(len(TEXTS)))})
    copy = f"copy t to '{tmp_path}' (format parquet, partition_by (TEXT, digits))"
    assert tb.sql(copy, {"t": frame}).collect().rows() == [(len(TEXTS),)]
    assert tb.read(tmp_path / files(tmp_path)[0]).columns == ["digits", "n"]
    assert tb.read(tmp_path).select(frame.columns).sort("n").rows() == frame.rows()


def test_convert(tmp_path):
    ROWS.write(source := tmp_path / "in.csv")
    flags = ["--partition-by", "year", "--to", "csv", "--compression", "gzip", "--verify"]
    result = CliRunner().invoke(convert, [str(source), str(tmp_path / "out"), *flags])
    assert result.exit_code == 0, result.exception
    assert files(tmp_path / "out")[0] == "year=2020/data_0.csv.gz"
    assert tb.read(tmp_path / "out").sort("n").rows() == ROWS.rows()


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_only_overwrite_replaces_partitions(tmp_path, scheme):
    ROWS.write(folder := f"{scheme}{tmp_path.as_posix()}/out", partition_by="year")
    with pytest.raises(tb.FormatError, match="overwrite=True"):
        ROWS.head(1).write(folder, partition_by="year")
    with pytest.raises(tb.FormatError, match="would overwrite the input"):
        tb.scan(folder).write(folder, partition_by="n", overwrite=True)
    assert tb.read(folder).sort("n").rows() == ROWS.rows()
    ROWS.head(0).write(folder, partition_by="n", overwrite=True)
    assert tb.read(folder).schema == ROWS.schema and not len(tb.read(folder))


def test_a_failure_leaves_the_old_partitions(tmp_path):
    ROWS.write(folder := tmp_path / "out", partition_by="year")
    before = files(tmp_path)
    with pytest.raises(tb.LimitError, match=r"4 partitions.*partitions="):
        ROWS.write(folder, partition_by="n", overwrite=True, limits=tb.Limits(partitions=3))
    with pytest.raises(tb.FormatError, match="past 255 characters"):
        tb.Frame({"k": ["a", "b" * 300]}).write(folder, partition_by="k", overwrite=True)
    with pytest.raises(tb.FormatError, match="'out' is there, which is no partition"):
        ROWS.write(tmp_path, partition_by="n", overwrite=True)
    with pytest.raises(tb.SchemaError, match="did you mean 'year'"):
        ROWS.write(folder, partition_by="yaer")
    assert files(tmp_path) == before and [x.name for x in tmp_path.iterdir()] == ["out"]
