"""Writing the group-by table as CSV, and Examples as TFRecord. Every file is flushed to disk."""

import os

import polars as pl

import tabular as tb
from tests.benchmarks.data import groupby_csv
from tests.benchmarks.harness import Case
from tests.benchmarks.tfrecord_cases import write_cases


def cases(settings):
    yield from csv_cases(settings)
    yield from write_cases(settings)


def csv_cases(settings):
    source = groupby_csv(settings)
    frame, table = tb.read_csv(source), pl.read_csv(source).rechunk()
    encoded = table.with_columns(pl.col(pl.String).cast(pl.Categorical))
    ours, theirs = settings.folder / "ours.csv", settings.folder / "theirs.csv"

    def write_with_polars(rows):
        with theirs.open("wb") as file:
            rows.write_csv(file)
            file.flush()
            os.fsync(file.fileno())

    def check(*_):
        for path in ours, theirs:
            assert pl.read_csv(path).equals(table)

    peers = {
        "Polars": lambda: write_with_polars(table),
        "Polars with categoricals": lambda: write_with_polars(encoded),
    }
    yield Case("csv", lambda: frame.write(ours), peers, check)
    for path in ours, theirs:
        path.unlink(missing_ok=True)
