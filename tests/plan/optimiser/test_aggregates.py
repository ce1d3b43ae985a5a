"""The rewrites of aggregates, over files."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tabular import col
from tests.thresholds import set_thresholds


@pytest.mark.parametrize("table", ["t", "nothing"])
def test_counts_and_bounds_come_from_the_footer(files, table):
    query = f"select count(*), count(s), min(n), max(id), min(m), max(day) from {table}"
    assert files.count(query, "Scan") == 0


@pytest.mark.parametrize(
    "query",
    [
        "select min(id), sum(n), max(s), max(x) from t",
        "select count(*) from t where id > 7",
        "select count(*) filter (where id > 7) from t",
        "select min(id + 1) from t",
        "select count(*) from (from t limit 7)",
    ],
)
def test_what_the_footer_cannot_say_is_read(files, query):
    assert files.count(query, "Scan") == 1


def test_a_maximum_is_nan_though_the_footer_leaves_that_out(tmp_path):
    pq.write_table(pa.table({"x": [1.0, float("nan"), 2.0]}), path := tmp_path / "x.parquet")
    assert str(tb.scan(path).select(col("x").max()).collect().item()) == "nan"


@pytest.mark.parametrize("table", ["t", "nothing"])
@pytest.mark.parametrize(
    "query",
    [
        "select count(distinct s) from {}",
        "select g, count(distinct k) filter (where n > 0) from {} group by g",
        "select count(distinct k), sum(n), count(distinct m) from {}",
        "select g, s, count(distinct k), avg(n), count(distinct x) from {} group by g, s",
        "select g, sum(distinct k), avg(distinct k), sum(n) from {} group by g",
        "select sum(distinct m) filter (where n > 0), count(*) from {}",
        "select distinct g, s from {}",
        "select g, s from {} except select g, s from u where n > 30",
        "select g, s from u where n > 30 intersect select g, s from {}",
    ],
)
def test_distinct_values_are_groups(files, query, table):
    text = "\n".join(files.plan(query.format(table)))
    assert not any(word in text for word in ("n_unique(", "Windows", "Distinct"))


def test_distinct_values_keep_their_order(files):
    scan = files.frames["t"]
    for build in (
        lambda q: q.select("k", "s").unique(),
        lambda q: q.group_by("k", maintain_order=True).agg(col("g").n_unique()),
        lambda q: q.group_by("k", maintain_order=True).agg(col("g").n_unique(), col("n").sum()),
    ):
        assert build(scan).collect().rows() == build(scan.collect()).rows()


@pytest.mark.parametrize("table", ["t", "nothing"])
@pytest.mark.parametrize(
    "sets", ["rollup (g, s)", "cube (g, s)", "grouping sets ((g, s), s, s, ())"]
)
def test_coarser_groups_come_from_finer_ones(files, sets, table):
    query = f"""select g, s, grouping(g, s), count(*), count(n) filter (where x > 0), sum(m),
        avg(n), avg(k), min(day) from {table} group by {sets}"""
    lines = files.plan(query)
    (scan,) = [k for k, line in enumerate(lines) if line.startswith("Scan")]
    assert lines[scan - 1].startswith("Aggregate")


def test_a_rollup_of_medians_reads_the_rows(files):
    assert files.count("select g, median(n), sum(n) from t group by rollup (g)", "Scan") == 2


@pytest.mark.parametrize(
    ("query", "scans"),
    [
        ("select (select sum(n) from t where g = 1), (select avg(x) from t where g = 2)", 1),
        ("select (select count(*) from t where g = 9), (select sum(n) from t)", 1),
        ("select (select sum(n) from t), (select sum(n) from u)", 2),
        (
            """from (select count(*) a from t, d where k = key and size = 1 and n > 0),
                (select sum(n) b from t join d on k = key where size = 2 and n > 0)""",
            2,
        ),
        (
            """from (select count(*) a from t, d where k = key and size = 1),
                (select count(*) b from t, d where g = key and size = 2)""",
            4,
        ),
        ("select (select sum(id::tinyint) from t where id < 9), (select sum(n) from t)", 2),
    ],
)
def test_scalar_aggregates_of_the_same_tables_share_a_pass(files, query, scans):
    assert files.count(query, "Scan") == scans


@pytest.mark.parametrize(
    ("query", "keys"),
    [
        ("select k, k - 1, 'a', k * g, g, count(*) from t group by 1, 2, 3, 4, 5", "k, g"),
        ("select 'a', 'b', count(*) from nothing group by 1, 2", "$key_2 = 'b'"),
        ("select x, -x, count(*) from t group by 1, 2", "x, $key = negative(x)"),
    ],
)
def test_keys_that_others_settle_are_not_hashed(files, query, keys):
    (line,) = [x for x in files.plan(query) if x.startswith("Aggregate")]
    assert line.endswith(f" by {keys}")


@pytest.mark.parametrize("rest", ["", "group by g", "where id < 0"])
def test_shifted_sums_share_one(files, rest):
    query = f"select sum(n), sum(n + 1), sum(2 + n), sum(n - 3) from t {rest}"
    assert "".join(files.plan(query)).count("= sum(") == 2


def test_a_shifted_sum_that_overflows_still_raises():
    frame = tb.Frame({"a": [2**61, 2**61]}).lazy()
    with pytest.raises(tb.ComputeError):
        frame.select(b=(col("a") + 2**61).sum(), c=(col("a") + 1).sum()).collect()


@pytest.mark.parametrize(("size", "scans"), [("key = 3", 2), ("size < 3", 4)])
def test_a_join_that_is_written_twice_runs_once_if_it_is_small(files, size, scans):
    rows = f"from t, d where k = key and {size}"
    query = f"select g, sum(n) {rows} group by g having sum(n) > (select avg(n) {rows})"
    assert files.count(query, "Scan") == scans


@pytest.mark.parametrize(
    ("totals", "levels"),
    [
        ("count(*), sum(m), avg(n) filter (where x > 0), max(day)", 2),
        ("sum(id * 3)", 1),
        ("median(n)", 1),
    ],
)
def test_facts_are_grouped_before_their_dimension_is_joined(files, totals, levels):
    set_thresholds(aggregate_pushdown_least_rows=0)
    # Its keys repeat, so each group of facts joins several rows.
    names = "(select key // 2 as half, 'a' || size as a, 'b' || key % 3 as b from d)"
    query = f"select a, b, g > 0, {totals} from t, {names} where k = half group by all"
    assert files.count(query, "Aggregate") == levels


def test_a_row_index_over_a_file_is_counted_batch_by_batch(files):
    query = tb.concat([files.frames["t"].filter(col("id") % 3 > 0)] * 2).select("id")
    numbered = query.with_row_index(offset=5)
    expected = list(enumerate(query.collect()["id"].to_list(), 5))
    assert numbered.collect().rows() == expected
    assert numbered.filter(col("index") > 200).head(2).collect().rows() == expected[196:198]
    assert numbered.head(3).collect().rows() == expected[:3]
    assert query.filter(col("id") < 0).with_row_index().collect().rows() == []


@pytest.mark.parametrize(
    "condition",
    [
        "exists (from u where u.k = t.k and u.g <> t.g)",
        "not exists (from u where u.k = t.k and u.day < t.day)",
        "g = 1 or exists (from u where u.k = t.k and t.n + 1 <= u.n)",
        "not exists (from u where u.n > t.n and u.g = 1)",
        "not exists (from u where u.id < 0 and u.n <> t.n)",
    ],
)
def test_a_test_for_an_unequal_row_needs_only_the_extremes(files, condition):
    set_thresholds(aggregate_pushdown_least_rows=0)
    assert files.count(f"select id from t where {condition}", "Aggregate") == 1
