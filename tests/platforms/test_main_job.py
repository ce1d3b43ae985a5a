"""Reading a CSV file, querying it and converting it, checked against plain Python."""

import csv
import gzip
import io
import math
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import tabular as tb
from tabular import col

QUERY = "select carrier, count(*) as n, sum(delay) as delay from {} where delay > 0 group by 1"


def total_delays():
    delays = defaultdict(list)
    with open("flights.csv", newline="") as file:
        for row in csv.DictReader(file):
            if row["delay"] and int(row["delay"]) > 0:
                delays[row["carrier"]].append(int(row["delay"]))
    return sorted((carrier, len(found), sum(found)) for carrier, found in delays.items())


def parse_totals(output):
    _, *rows = csv.reader(io.StringIO(output.decode()))
    return sorted((carrier, int(count), int(total)) for carrier, count, total in rows)


def test_a_csv_file_is_read_and_queried():
    late = tb.read("flights.csv").filter(col("delay") > 0)
    totals = late.group_by("carrier").agg(tb.len(), col("delay").sum()).sort("carrier")
    assert totals.rows() == total_delays()


def test_sql_takes_this_systems_paths():
    query = QUERY.format(f"'{Path('flights.csv').absolute()}'")
    assert sorted(tb.sql(query).collect().rows()) == total_delays()


@pytest.mark.parametrize("wrap", [bytes, io.BytesIO, lambda data: io.BytesIO(gzip.compress(data))])
def test_bytes_and_streams_are_read(wrap):
    assert tb.read(wrap(Path("flights.csv").read_bytes())).rows() == tb.read("flights.csv").rows()


def test_the_command_converts_and_queries(run):
    run("convert", "flights.csv", "out.parquet", "--verify")
    assert parse_totals(run("sql", QUERY.format("'out.parquet'"))) == total_delays()


def test_the_command_reads_standard_input(run):
    output = run("sql", QUERY.format("'-'"), given=Path("flights.csv").read_bytes())
    assert parse_totals(output) == total_delays()


def test_joins_windows_and_text_functions():
    left = tb.Frame({"k": [1, 2, 2, None], "s": ["é", "b", "c", "d"]})
    right = tb.Frame({"k": [2, 1], "x": [0.5, 1.5]})
    query = """select upper(s) || '!', sum(x) over (order by s), round(1.25::decimal(9, 2) * k, 1)
               from l join r using (k) order by s"""
    rows = tb.sql(query, {"l": left, "r": right}).collect().rows()
    assert [(s, x, str(d)) for s, x, d in rows] == [
        ("B!", 0.5, "2.5"),
        ("C!", 1.0, "2.5"),
        ("É!", 2.5, "1.3"),
    ]


def test_optimised_kernels_on_all_threads_and_a_sort_that_spills():
    keys = np.random.default_rng(0).integers(0, 1 << 40, 400_000)
    frame = tb.Frame({"k": keys, "g": keys % 1000})
    ordered = frame.lazy().sort("k").collect(memory_limit="2MB")
    assert np.array_equal(ordered["k"].to_numpy(), np.sort(keys))
    counts = frame.group_by("g").len().sort("g")["len"].to_numpy()
    assert np.array_equal(counts, np.bincount(keys % 1000))


def test_tensor_maths():
    values = np.linspace(0.1, 3.0, 12)
    found = tb.fuse(lambda x: tb.exp(tb.sin(x)) + tb.log(x))(tb.tensor(values)).tolist()
    assert found == pytest.approx([math.exp(math.sin(x)) + math.log(x) for x in values], rel=1e-14)
    matrix = values.reshape(3, 4)
    assert np.allclose((tb.tensor(matrix) @ tb.tensor(matrix.T)).numpy(), matrix @ matrix.T)
