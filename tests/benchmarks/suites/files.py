"""Everyday reads and writes, beside Polars and DuckDB. Every file written is flushed to disk."""

import os
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import tabular as tb
from tests.benchmarks import file_data
from tests.benchmarks.answers import by_position
from tests.benchmarks.data import connect
from tests.benchmarks.harness import Case
from tests.benchmarks.peers import duckdb_calls, polars_calls

SCAN_PARQUET = {"": pl.scan_parquet}
SCAN_CSV = {
    "": partial(pl.scan_csv, try_parse_dates=True),
    ", told of the dates": partial(pl.scan_csv, schema_overrides={"day": pl.Date}),
}
# Each kind of file that is written: its suffix, and the options that every engine gets.
WRITES = {
    "zstd Parquet": ("parquet", {"compression": "zstd"}),
    "snappy Parquet": ("parquet", {"compression": "snappy"}),
    "JSONL": ("jsonl", {}),
    "CSV": ("csv", {}),
}


def cases(settings):
    yield from read_cases(settings)
    yield from write_cases(settings)


def read_cases(settings):
    connection = connect()

    def case(name, path, scans, narrow=lambda rows, engine: rows, clause=""):
        peers = duckdb_calls(f"from '{path}' {clause}", connection)
        for form, scan in scans.items():
            calls = polars_calls(lambda scan=scan: narrow(scan(path), pl))
            peers |= {who + form: call for who, call in calls.items()}
        ours = (lambda: narrow(tb.scan(path), tb).collect()) if clause else partial(tb.read, path)
        return Case(name, ours, peers, same_values)

    yield case("Parquet with text", file_data.text_parquet(settings), SCAN_PARQUET)
    yield case("Parquet with lists", file_data.lists_parquet(settings), SCAN_PARQUET)
    yield case("Parquet with embeddings", file_data.embeddings_parquet(settings), SCAN_PARQUET)
    yield case("small Parquet files", file_data.small_files(settings, "parquet"), SCAN_PARQUET)
    yield case("small CSVs", file_data.small_files(settings, "csv"), SCAN_CSV)
    yield case("gzipped CSV", file_data.gzipped_csv(settings), SCAN_CSV)
    path = file_data.orders_csv(settings)
    first = case("limit 5 of a new CSV", path, SCAN_CSV, lambda rows, _: rows.head(5), "limit 5")

    def unseen(call):
        return lambda: os.utime(path) or call()  # whatever was kept of the file is now stale

    peers = {who: unseen(call) for who, call in first.peers.items()}
    yield Case(first.name, unseen(first.ours), peers, first.check)
    key = int(1_234_567 * settings.scale)
    yield case(
        "one row of sorted Parquet",
        file_data.sorted_parquet(settings),
        SCAN_PARQUET,
        lambda rows, engine: rows.filter(engine.col("id") == key),
        f"where id = {key}",
    )


def write_cases(settings):
    source, connection = file_data.sorted_parquet(settings), connect()
    frame, table = tb.read(source), pl.read_parquet(source)
    connection.read_parquet(str(source)).create("orders")

    def ours(path, options):
        frame.write(path, **options)
        return path

    def flushed(write, path):
        write(path)
        with path.open("r+b") as file:
            os.fsync(file.fileno())
        return path

    def check(*paths):
        for path in paths:
            read = {".parquet": pl.read_parquet, ".csv": pl.read_csv, ".jsonl": pl.read_ndjson}
            assert read[path.suffix](path, schema=table.schema).equals(table)

    with tempfile.TemporaryDirectory(dir=settings.folder) as folder:
        for name, (suffix, options) in WRITES.items():
            method = suffix.replace("jsonl", "ndjson")
            clause = "".join(f"({key} {value})" for key, value in options.items())
            writers = {
                "polars": partial(getattr(table, f"write_{method}"), **options),
                "duckdb": lambda path, c=clause: connection.execute(f"copy orders to '{path}' {c}"),
            }
            peers = {
                who: partial(flushed, write, Path(folder, f"{who}.{suffix}"))
                for who, write in writers.items()
            }
            target = Path(folder, f"ours.{suffix}")
            yield Case(f"write {name}", partial(ours, target, options), peers, check)


def same_values(ours, theirs):
    """Exact, though the engines may choose other types, such as a list for an embedding."""
    theirs = by_position(theirs)
    assert_frame_equal(by_position(ours).cast(theirs.schema), theirs, check_exact=True)
