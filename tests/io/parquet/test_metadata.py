"""Footers, statistics, page indexes and Bloom filters, and shards that are read as one table."""

import datetime as dt
import decimal
import math
import operator
import os
import struct
from itertools import product

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tabular.column.ordinals import ordinal
from tabular.formats.protocol import Condition, Request
from tabular.formats.read import open_dataset
from tabular_io.parquet.footer import Field, Footer
from tests.io.parquet.selected_rows import read_selected
from tests.thresholds import set_thresholds

D = decimal.Decimal
UNKNOWN = 0, 2**64 - 1


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.parquet"


def write(path, values, kind=None, **settings):
    pq.write_table(pa.table({"x": pa.array(values, kind)}), path, **settings)
    return path


def statistics(path, name="x", **options):
    return open_dataset(path, **options).statistics(name)


def rows_scanned(path, *conditions, limit=None):
    """The numbers of the rows that pruning leaves, in one file."""
    request = Request(("x",), tuple(Condition(*each) for each in conditions), limit)
    shards = open_dataset(path)._united
    scan, left = shards.scan(request)
    starts = (np.cumsum(shards._rows) - shards._rows)[left]
    whole = [(k, 0, rows) for k, rows in enumerate(scan.groups[:, 2])]
    ranges = whole if scan.ranges is None else scan.ranges
    return [starts[k] + row for k, first, stop in ranges for row in range(first, stop)]


@pytest.mark.parametrize(
    ("kind", "values", "lowest", "highest"),
    [
        ("bool", [True, False], 0, 1),
        ("int8", [5, -128], -128, 5),
        ("uint32", [2**32 - 1, 7], 7, 2**32 - 1),
        ("uint64", [2**64 - 1, 7], 7, 2**64 - 1),
        ("decimal(9, 2)", [D("1.5"), D("-0.01")], -1, 150),
        ("decimal(38, 0)", [D(10**37), D(-1)], -1, 10**37),
        ("date", [dt.date(1970, 1, 3), dt.date(1969, 12, 31)], -1, 2),
        ("timestamp[s]", [dt.datetime(1970, 1, 2), dt.datetime(1969, 12, 31)], -86_400, 86_400),
        ("string", ["é", "z"], b"z", "é".encode()),
        ("binary", [b"a\0", b""], b"", b"a\0"),
    ],
)
def test_bounds_are_in_the_columns_own_units(path, kind, values, lowest, highest):
    frame = tb.Frame({"x": [*values, None, None, None]}, schema={"x": kind})
    frame.write(path, row_group_size=1)
    known = statistics(path)
    assert known[:6] == (frame.schema["x"], 5, 3, lowest, highest, True)
    assert known.distinct == 2 and not known.is_clustered


def test_times_are_in_nanoseconds_and_unordered_columns_have_only_rows(path):
    known = statistics(write(path, [dt.time(0, 0, 1), dt.time(0, 1)], pa.time32("ms")))
    assert (known.lowest, known.highest) == (10**9, 60 * 10**9)
    assert statistics(write(path, [[1], None]))[1:6] == (2, None, None, None, False)
    write(path, [dt.datetime(2020, 1, 1)], use_deprecated_int96_timestamps=True)
    assert statistics(path).lowest is None


def test_what_is_not_exact_says_so(path):
    assert not statistics(write(path, [1.0, math.nan, 2.0])).is_exact
    assert not statistics(write(path, [1, 2], write_statistics=False)).is_exact
    duckdb.sql(f"copy (select repeat('ab', 5000) || range as x from range(3)) to '{path}'")
    assert not statistics(path).is_exact
    assert statistics(write(path, [1, 2]), schema={"x": "int8"}) is None
    assert statistics(path, on_error="skip") is None
    assert statistics(path).is_exact


def test_the_old_cpp_writers_decimals_are_not_believed(path):
    write(path, [D("-1.0"), D("2.0")])
    data = path.read_bytes()
    path.write_bytes(data.replace(b"parquet-cpp-arrow v", b"parquet-cpp version"))
    assert path.read_bytes() != data
    assert statistics(path).lowest is None
    assert rows_scanned(path, ("x", ">", 5)) == [0, 1]


@pytest.mark.parametrize("writer", ["pyarrow", "small dictionary", "duckdb", "polars"])
def test_distinct_values_are_estimated(path, writer):
    random, rows = np.random.default_rng(0), 60_000
    data = {
        "runs": np.arange(rows) // 20 * 100,
        "even": random.integers(0, 900, rows) * 1000,
        "text": [f"value {k}" for k in random.integers(0, 40, rows)],
    }
    table = pa.table(data)
    if writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(path), row_group_size=20_480)
    elif writer == "polars":
        pl.from_arrow(table).write_parquet(path, row_group_size=20_000)
        data = {"text": data["text"]}
    else:
        limit = {"dictionary_pagesize_limit": 5000} if writer != "pyarrow" else {}
        pq.write_table(table, path, row_group_size=20_000, **limit)
    for name, values in data.items():
        known = statistics(path, name)
        assert 0.6 < known.distinct / len(set(values)) < 1.4, name
        assert known.is_clustered == (name == "runs")


@pytest.mark.parametrize("kind", ["int16", "uint64", "float32", "float64"])
def test_bounds_are_ordinals_that_allow_for_nan(path, kind):
    values = np.array([0, 3, 4, 100] if kind == "uint64" else [-7, -0.0, 4, 100], kind)
    shards = open_dataset(write(path, values, row_group_size=2))._united
    lowest, highest = shards._bounds(np.arange(2), "x")
    expected = [int(ordinal.as_python(value)) for value in values]
    assert lowest.tolist() == expected[::2]
    assert highest.tolist() == ([UNKNOWN[1]] * 2 if "float" in kind else expected[1::2])
    shards = open_dataset(write(path, values, write_statistics=False))._united
    assert tuple(bound.item() for bound in shards._bounds(np.arange(1), "x")) == UNKNOWN


TESTS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda value, listed: value in listed,
}
FORMS = {
    "int": (int, lambda k: k + 0.5),
    "text": (lambda k: f"{k + 500:04}\0", lambda k: f"{k + 500:04}"),
    "decimal": (lambda k: D(k) / 4, lambda k: D(k) / 4 + D("0.001")),
    "date": (lambda k: dt.date(1970, 1, 1) + dt.timedelta(k),) * 2,
}


@pytest.mark.parametrize("form", FORMS)
def test_pruning_by_groups_and_pages_keeps_every_row_that_passes(path, form):
    set_thresholds(parquet_least_indexed_rows=0)
    exact = FORMS[form][0]
    values = [None if 40 <= k < 70 else exact(k // 2) for k in range(-100, 200)]
    write(path, values, row_group_size=100, write_page_index=True, max_rows_per_page=10)
    for (test, passes), k, spelt in product(TESTS.items(), (-60, -50, -1, 4, 30, 99), FORMS[form]):
        value = (spelt(k), None, spelt(k + 40)) if test == "in" else spelt(k)
        passing = {row for row, x in enumerate(values) if x is not None and passes(x, value)}
        left = rows_scanned(path, ("x", test, value))
        assert passing <= set(left), (test, value)
        # Where few pages are ruled out, the index is given up on.
        assert len(left) <= len(passing) + (50 if test == "in" or len(passing) > 100 else 20), (
            test,
            value,
        )
    assert rows_scanned(path, ("x", "is_null")) == list(range(140, 170))
    assert rows_scanned(path, ("x", "in", ())) == []
    both = ("x", ">=", exact(5)), ("x", "<", exact(10))
    assert rows_scanned(path, *both) == list(range(110, 120))


def test_pages_of_two_columns_are_intersected(path):
    set_thresholds(parquet_least_indexed_rows=0)
    table = pa.table({"x": range(100), "y": [k % 50 for k in range(100)]})
    pq.write_table(table, path, write_page_index=True, max_rows_per_page=10)
    assert rows_scanned(path, ("x", ">", 12), ("y", "<", 20)) == [*range(10, 20), *range(50, 70)]
    query = tb.scan(path).filter(tb.col("x") > 17, tb.col("y").is_in([3, 18]))
    assert query.collect().rows() == [(18, 18), (53, 3), (68, 18)]


def test_a_limit_reads_only_its_rows(path):
    write(path, range(100), row_group_size=30)
    assert rows_scanned(path, limit=35) == list(range(35))
    assert rows_scanned(path, limit=0) == []
    assert rows_scanned(path, ("x", ">", 70), limit=1) == list(range(60, 100))


@pytest.mark.parametrize(
    ("sql", "spelt"),
    [
        ("k", int),
        ("k::int", int),
        ("k::decimal(12, 2)", D),
        ("repeat('x', 45) || k", lambda k: f"{'x' * 45}{k}"),
        ("'name ' || k", lambda k: f"name {k}"),
    ],
)
def test_bloom_filters_rule_out_row_groups(path, sql, spelt):
    keys = "select range % 20 * 4 + range // 2048 + 100 as k from range(4 * 2048)"
    duckdb.sql(f"copy (select {sql} as x from ({keys})) to '{path}' (row_group_size 2048)")
    assert rows_scanned(path, ("x", "==", spelt(141))) == list(range(2048, 4096))
    assert rows_scanned(path, ("x", "in", (spelt(141), spelt(122)))) == list(range(2048, 6144))
    for k in range(100, 180):
        assert k % 4 * 2048 in rows_scanned(path, ("x", "==", spelt(k)))[::2048]


def test_no_damage_to_the_metadata_crashes(path):
    set_thresholds(parquet_least_indexed_rows=0)
    table = pa.table({"x": range(40), "s": [f"{k:02}" for k in range(40)]})
    settings = {"write_page_index": True, "max_rows_per_page": 10, "store_schema": False}
    pq.write_table(table, path, bloom_filter_options={"x": {"ndv": 8}}, **settings)
    data, outcomes = path.read_bytes(), set()
    start = open_dataset(path)._united._chunks[0, 0, Field.BLOOM_OFFSET]
    conditions = Condition("x", "==", 15), Condition("s", ">", "12")
    for position in range(start, len(data) - 4, 3):
        flipped = data[position] ^ (0x80, 0x01, 0x10, 0xFF)[position % 4]
        path.write_bytes(data[:position] + bytes([flipped]) + data[position + 1 :])
        try:
            dataset = open_dataset(path)
            assert all(dataset.statistics(name).rows >= 0 for name in dataset.schema)
            usable = tuple(c for c in conditions if c.column in dataset.schema)
            outcomes.add(15 in dataset.read(Request(None, usable))[1].columns["x"].values.numpy())
        except (tb.TabularError, KeyError, AttributeError) as error:
            assert isinstance(error, tb.TabularError) or dataset.schema.get("x") != tb.int64
            outcomes.add("refused")
    assert outcomes >= {True, "refused"}


@pytest.mark.parametrize("lie", [(5, 6), (-(2**63), 2**63 - 1), (9, 0)])
def test_lying_bounds_are_only_hints(path, lie):
    values = [77_000, 1234, 5000, 1234]
    data = write(path, values).read_bytes()
    footer = len(data) - pq.read_metadata(path).serialized_size - 8
    ending = data[footer:]
    for true, false in zip((1234, 77_000), lie, strict=True):
        ending = ending.replace(struct.pack("<q", true), struct.pack("<q", false))
    path.write_bytes(data[:footer] + ending)
    known = statistics(path)
    assert (known.lowest, known.highest) == (lie if lie[0] < lie[1] else (None, None))
    counts = tb.sql(f"select x, count(*) from '{path}' group by x order by x").collect()
    assert counts.rows() == [(1234, 2), (5000, 1), (77_000, 1)]


@pytest.fixture
def lake(tmp_path):
    """Shards of three rows, in folders that give two more columns."""
    folders = product(("1", "2", "__HIVE_DEFAULT_PARTITION__"), ("a", "é"))
    for k, (year, tag) in enumerate(folders):
        (folder := tmp_path / f"year={year}" / f"tag={tag}").mkdir(parents=True)
        write(folder / "part.parquet", range(3 * k, 3 * k + 3))
    return tmp_path


def test_shards_share_a_schema_and_have_statistics_together(lake):
    dataset = open_dataset(lake)
    assert len({id(shard.table.schema) for shard in dataset.shards}) == 1
    assert dataset.statistics("x")[1:] == (18, 0, 0, 17, True, 18, True)
    assert dataset.statistics("year")[1:] == (18, 6, 1, 2, True, 2, True)
    assert dataset.statistics("tag")[1:] == (18, 0, b"a", "é".encode(), True, 2, False)


def test_partition_columns_are_read_filtered_and_grouped(lake):
    expected = [(x, (1, 2, None)[x // 6], "aé"[x // 3 % 2]) for x in range(18)]
    assert tb.read(lake).rows() == tb.scan(lake).collect().rows() == expected
    assert tb.read(lake, columns=["tag"]).rows() == [row[2:] for row in expected]
    for condition in ("year = 2", "year is null and tag > 'b'", "year in (5, 6)", "x % 2 = 0"):
        query = f"select year, tag, sum(x) from {{}} where {condition} group by all order by all"
        oracle = tb.sql(query.format("t"), {"t": tb.read(lake)})
        assert tb.sql(query.format(f"'{lake}'")).collect().rows() == oracle.collect().rows()


def test_partition_columns_are_vectors_with_bounds(lake):
    dataset = open_dataset(lake)
    source = dataset.blocks(Request(conditions=(Condition("tag", "in", ("é", "z")),)))
    found, _ = read_selected(source, dataset.schema, None)
    assert found["x"] == [3, 4, 5, 9, 10, 11, 15, 16, 17]
    assert (found["year"], found["tag"]) == ([1] * 3 + [2] * 3 + [None] * 3, ["é"] * 9)
    assert (source.bounds("year")[0][:2] - 2**63).tolist() == [1, 2]
    assert (source.bounds("x")[1] - 2**63).tolist() == [5, 11, 17]
    assert source.is_repetitive("tag")


def test_shards_that_differ_are_read_one_by_one(tmp_path):
    write(tmp_path / "a.parquet", [1], pa.int8())
    write(tmp_path / "b.parquet", [300], pa.int64())
    dataset = open_dataset(tmp_path)
    assert dataset.blocks(Request()) is None and dataset.statistics("x") is None
    assert tb.scan(tmp_path).filter(tb.col("x") > 0).collect().rows() == [(1,), (300,)]


def test_shards_that_differ_in_attrs_are_united(tmp_path):
    for k in range(3):
        table = pa.table({"x": [k]}, metadata={"same": "yes", "part": str(k)})
        pq.write_table(table, tmp_path / f"{k}.parquet")
    assert statistics(tmp_path).highest == 2
    frame = tb.read(tmp_path)
    assert (frame.rows(), frame.attrs) == ([(0,), (1,), (2,)], {"same": "yes"})


def test_a_file_named_twice_in_a_query_is_opened_once(path, monkeypatch):
    opened, construct = [], Footer.__init__
    monkeypatch.setattr(Footer, "__init__", lambda *given: opened.append(construct(*given)))
    write(path, [1, 2])
    for table in f"'{path}'", f"read_parquet('{path}')":
        query = tb.sql(f"select x from {table} where x = (select max(x) from {table})")
        assert query.collect().rows() == [(2,)]
    assert len(opened) == 2


def test_a_damaged_shard_is_named_or_skipped(lake):
    bad = lake / "year=2" / "tag=a" / "part.parquet"
    bad.write_bytes(bad.read_bytes()[:-8] + b"\xff\xff\xff\x0fPAR1")
    with pytest.raises(tb.FormatError, match=r"year=2.tag=a.part.parquet.*footer"):
        tb.read(lake)
    with pytest.warns(tb.TabularWarning, match="skipped 1"):
        assert len(tb.read(lake, on_error="skip")) == 15


def test_a_footer_gives_no_answer_once_its_file_is_replaced(path):
    query = tb.scan(write(path, [1, 2]))
    os.replace(write(path.with_name("new"), [50, 60, 70]), path)
    x = tb.col("x")
    for asked in (query.filter(x > 40), query.select(x.max()), query.select(tb.len())):
        with pytest.raises(tb.FormatError, match="has changed"):
            asked.collect()
