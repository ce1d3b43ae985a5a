import datetime as dt
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tests.thresholds import set_thresholds


def skipping(lines, table):
    (line,) = [x for x in lines if x.startswith("Scan") and f"/{table}.parquet" in x]
    return line.partition("skipping unless ")[2]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("id in (3, 170)", "id in (3, 170)"),
        ("s in ('bee', 'ant', null)", "s in ('bee', 'ant')"),
        ("id between 3 and 5 or id > 90 and id < 99 or id = 120", "id >= 3, id <= 120"),
        ("id < 5 and g = 1 or id < 60 and g = 2", "id <= 60, g in (1, 2)"),
        ("id < 5 or id > 190", ""),
        ("id < 5 or g = 1", ""),
        ("s like 'an_h%'", "s >= 'an', s < 'ao'"),
        ("s like 'a!n%' escape '!'", "s >= 'a', s < 'b'"),
        ("starts_with(s, 'é')", "s >= 'é', s < 'ê'"),
        ("s like '%ee' or s ilike 'AN%'", ""),
        ("s not like 'an%'", ""),
        ("n::bigint > 40", "n > 40"),
    ],
)
def test_conditions_by_which_a_scan_skips(files, condition, expected):
    assert skipping(files.plan(f"select id from t where {condition}"), "t") == expected


def test_the_bounds_of_an_or_hold_in_the_hour_that_comes_twice(tmp_path):
    start, zone = dt.datetime(2021, 10, 31, tzinfo=dt.UTC), ZoneInfo("Europe/London")
    times = [(start + dt.timedelta(minutes=10 * k)).astimezone(zone) for k in range(12)]
    table = pa.table({"t": pa.array(times, pa.timestamp("us", zone.key)), "k": range(12)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=1)
    rows, t, early, late = tb.scan(tmp_path / "t.parquet"), tb.col("t"), times[5], times[7]
    assert early > late  # to Python, which reads the clock
    assert len(rows.filter((t >= early) | (t >= late)).collect()) == 7
    assert len(rows.filter((t <= early) | (t <= late)).collect()) == 8


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("from t, u, d where t.k = u.k and u.k = key and t.k < 3", "key < 3"),
        ("from t left join d on k = key where k in (1, 2)", "key in (1, 2)"),
        ("from t anti join d on k = key where k > 17", "key > 17"),
        ("from t full join d on k = key where k > 17 or k is null", ""),
        (
            "from t join d on k = key where "
            "size = 1 and g = 0 or g = 1 and (size = 2 and n > 0 or size = 3)",
            "size in (1, 2, 3)",
        ),
    ],
)
def test_filters_cross_a_join(files, query, expected):
    assert skipping(files.plan(f"select t.id {query}"), "d") == expected


@pytest.mark.parametrize(("second", "expected"), [("b.g = 2", "g in (0, 2)"), ("b.total > 0", "")])
def test_a_shared_query_drops_the_rows_that_no_reader_wants(files, second, expected):
    query = f"""with c as (select k, g, sum(n) total from t group by k, g)
        select a.k, a.total, b.total from c a, c b where a.k = b.k and a.g = 0 and {second}"""
    assert skipping(files.plan(query), "t") == expected


def test_a_part_of_a_union_that_a_constant_rules_out_is_not_read(files):
    query = "from (select 't' tag, id from t union all select 'u', id from u) where tag = 'u'"
    assert files.count(query, "Scan") == 1


def test_cheap_and_selective_conditions_go_first_and_guards_stay(files):
    set_thresholds(conjunct_order_least_rows=0)
    query = "select id from t where n > -45 and id < 100 and (id + 20)::tinyint > 0 and k = 3"
    (line,) = [x for x in files.plan(query) if x.startswith("Filter")]
    places = [line.index(part) for part in ("k == 3", "id < 100", "n > -45", "int8")]
    assert places == sorted(places)


@pytest.mark.parametrize(
    ("rest", "kinds"),
    [
        ("where u.id is null and t.g = 1", ["anti"]),
        ("where u.id is null and u.g is null", ["anti"]),
        ("where u.g is null", ["left"]),
        ("join d on u.k = key", ["inner", "inner"]),
        ("join d on coalesce(u.k, 1) = key", ["inner", "left"]),
        ("join d on u.k is not distinct from nullif(key, 1)", ["inner", "left"]),
    ],
)
def test_a_left_join_of_which_only_some_rows_can_pass(files, rest, kinds):
    lines = files.plan(f"select t.id, u.s from t left join u on t.id = u.id {rest}")
    assert [line.split()[1] for line in lines if line.startswith("Join")] == kinds
