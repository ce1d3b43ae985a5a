"""Recursive CTEs, PIVOT, SAMPLE, COLUMNS and the rarer joins and limits, beside DuckDB."""

import random

import pyarrow as pa
import pytest

import tabular as tb
from tests.query.oracle import Oracle
from tests.query.tables import TABLES

CHANCE = random.Random(0)
EDGES = pa.table({side: [CHANCE.choice([*range(12), None]) for _ in range(25)] for side in "pq"})
COUNT = "with recursive r(n) as (select 1 union all select n + 1 from r {}) "
REACH = "with recursive r(n) as (select {} union select q from r join e on p = n) "

RECURSIVE = [
    COUNT.format("where n < 5") + "from r",
    COUNT.format("where n < 4") + "from r x join r y on x.n = y.n + 1",
    COUNT.format("") + "from r limit 3",
    COUNT.format("") + "select n * 2 from r where n % 7 = 0 limit 3 offset 1",
    REACH.format("3") + "from r",
    REACH.format("a from u") + "from r",
    REACH.format("a from u where false") + "from r",
    "select a, (" + REACH.format("u.a") + "select count(*) from r) from u",
    "with recursive r(n, path) as (select 3::bigint, [3::bigint] union all select q, path || [q]"
    " from e join r on p = n where not list_contains(path, q) and len(path) < 4) from r",
    "with recursive r(n, s) as (select 1, 'a' union select (n + 1) % 3, s from r) from r",
    "with recursive r(n) as (select 1::bigint union select q from r left join e on p = n) from r",
    "with recursive r(n) as (select 1 union select sum(n + 1) from r where n < 3) from r",
    "with recursive r(n) as (select 1 union all select n + 0.6 from r where n < 3) from r",
    "with recursive u as (select a from u union select a + 1 from u where a < 3) from u",
    "with recursive r as (select 1 union all select 2) from r",
    COUNT.format("where n < (select max(a) from u)") + "from r",
    COUNT.format("where n in (select a from u)") + "from r",
    COUNT.format("anti join u on a = n + 2") + "from r",
    COUNT.format("") + "select c from r join u on a = n and c > 45 limit 1",
    "with recursive r(n) as (select 1 union (select n * 2 % 999 from r union all"
    " select n * 3 % 999 from r, range(2) union all select n + 1 from r where n < 99)) from r",
    "with recursive r(n) as (select 1 union all (with recursive s(m) as (select n + 1 from r"
    " where n < 9 union all select m + 1 from s where m % 3 > 0) select max(m) from s"
    " having count(*) > 0)) from r",
]
PIVOTS = [
    "pivot (select a, s, x from t) on s using sum(x)",
    "pivot (select a, b, id from t) on a",
    "pivot t on a, f using count(*) as n, coalesce(max(x), -1) group by b",
    "pivot t on day using min(s) group by a order by a limit 3",
    "pivot t on a in (2, null, 9 as nine) using list(id order by id) group by f",
    "pivot t on s in (select 'b' union all select 'a') using count(distinct a) group by f",
    "pivot (select a, s, x from t where false) on s using sum(x)",
    "from (select s, x from t where false) pivot (count(x) for s in ('a'))",
    "from (select a, b, f, x from t) pivot (sum(x) for (a, b) in ((2, 2), (1, 2) as one))",
    "pivot t using sum(x) group by a",
    "select c, p.* from u, (from (select s, id from t where a = u.a)"
    " pivot (count(id) for s in ('a', 'b'))) p",
    "unpivot (select id, a, b from t) on a, b",
    "unpivot (select id, a, s from t) on columns(* exclude id)::varchar into name k value v",
    "from (select id, a, b from t) unpivot include nulls (v for k in (a as first, b))",
    "from (select id, a, b from t) unpivot ((v, w) for k in ((a, b), (b, id) as z)) p(l, m, n)",
    "unpivot (from u where false) on *",
]
COLUMNS = [
    "select min(columns('^[ab]$')), max(columns(['x', 'ID'])) from t",
    "select columns(* exclude a) + 1 from u",
    "select columns(* rename (a as z)) from u",
    r"""select columns('^(.)a(.)') as "\2_\1_\0" from t where false""",
    "select columns(lambda name: name like 's%') from t",
    "select columns([name for name in * if len(name) = 2]) from t",
    "select id from t where columns('^[ab]$') > 1 order by columns(['a', 'id']) desc",
    "select coalesce(*columns('^[ab]$'), 0) as z, [unpack(columns('^[ab]$') * 2)] as y from t",
    "select struct_pack(*columns(*)) as z from u",
    "select * like 's%', * similar to '(t)iny' as \"\\1\" from t",
    "select u.* not ilike 'A' from t, u",
]
OTHERS = [
    "select id, c from t left join u on exists (from e where p = t.a and q > u.a)",
    "select id, c from t full join u on t.a = u.a and (select t.b + u.c) > 20",
    "select id, c from t right join u on u.a in (select q - t.a from e)",
    "select id from t anti join u on (select t.a + u.c) > 51",
    "select id, c from t left join (from u where false) u on (select t.a + u.c) > 1",
    "select id, c from t positional join u",
    "select id, c from u positional join (from t where a > 2)",
    "select id, k from t asof full join (select distinct a as k from u) on a > k",
    "select id, k from t asof right join (select distinct a as k from u) on a >= k",
    "select id from t asof anti join u on t.a > u.a",
    "select id from t order by id desc limit 50 percent offset 1",
    "select id from t order by id limit (select count(*) - 2 from u) offset (select min(a) from u)",
    "select id from t limit (select null)",
    "select a as k from u union select b from t order by b desc limit 2",
    "select a + 1 from u union all select c from u order by a + 1 limit 2",
    "select u, n from u, range(a) n",
    "select row(a, c) in (select (2, 20)) from u where a is not null",
    "select count(*) from t using sample 100",
    "select count(*) from t tablesample reservoir(30%), u tablesample 2 rows",
    "select count(*) from (from t where false) using sample 10% (bernoulli, 1)",
    r"select E'a\t\x41\'', '\x41'::blob",
    "select column_name from (describe table main.u)",
]


@pytest.fixture(scope="module")
def oracle():
    return Oracle(**TABLES, e=EDGES)


@pytest.mark.parametrize("query", RECURSIVE + PIVOTS + COLUMNS + OTHERS)
def test_rows(oracle, query):
    oracle.check(query, in_order=" order by " in query.rpartition(")")[2])
    if query in PIVOTS + COLUMNS:
        assert tb.sql(query, oracle.frames).columns == oracle.duckdb.sql(query).columns


@pytest.mark.parametrize("kind", ["bigint", "double"])
@pytest.mark.parametrize("union", ["union", "union all"])
def test_a_long_recursion_over_a_table(union, kind):
    links = tb.Frame({"child": list(range(1, 2001)), "parent": list(range(2000))})
    step = "select child % 1500 from r, links where parent = n"
    query = f"with recursive r(n) as (select 0::{kind} {union} {step}) from r limit 2000"
    found = tb.sql(query, {"links": links}).collect()["n"].to_list()
    assert found == [n % 1500 for n in range(1500 if union == "union" else 2000)]


def test_a_recursion_that_never_ends_stops_at_its_limits():
    limits = tb.Limits(recursion_steps=100, recursion_rows=1000)
    with pytest.raises(tb.LimitError, match=r"'r' may never end: 101 steps.*recursion_steps="):
        tb.sql(COUNT.format("") + "select max(n) from r", limits=limits).collect()
    with pytest.raises(tb.LimitError, match="recursion_rows="):
        tb.sql(COUNT.format(", range(2)") + "from r", limits=limits).collect()
    some = tb.sql(COUNT.format("") + "from r where n > 95 limit 2", limits=limits)
    assert some.collect().rows() == [(96,), (97,)]


def test_a_null_anchor_takes_the_type_of_the_step():
    query = "with recursive r(n) as (select null union all select 1 from r where n is null) from r"
    assert tb.sql(query).collect().rows() == [(None,), (1,)]


def test_too_many_columns_in_a_pivot():
    with pytest.raises(tb.LimitError, match="the pivot: 200,000 columns"):
        tb.sql("pivot range(200000) on range")
    with pytest.raises(tb.LimitError, match="the pivot: 9 columns"):
        tb.sql("pivot (from range(3) a(i), range(3) b(j)) on i, j", limits=tb.Limits(columns=8))
    frame = tb.Frame({"k": [1, 2, 3], "v": [4, 5, 6]})
    with pytest.raises(tb.LimitError, match="the pivot: 3 columns"):
        frame.pivot("k", values="v", limits=tb.Limits(columns=2))


@pytest.mark.parametrize("how", ["10% (bernoulli, {})", "reservoir(1000 rows) repeatable ({})"])
def test_a_seed_repeats_a_sample(how):
    a, b, c = (
        tb.sql(f"from range(10000) using sample {how.format(seed)}").collect()["range"].to_list()
        for seed in (1, 1, 2)
    )
    assert a == b != c and a == sorted(set(a))
    assert 900 < len(a) < 1100 and 4500 < sum(a) / len(a) < 5500


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("with recursive r as (from r union select 1) from r", "only on the right of its last"),
        (COUNT.format("limit 1") + "from r", "LIMIT in a recursive CTE"),
        ("with recursive r(n) as (select 1 union select n, n from r) from r", "equally wide"),
        ("pivot t on a using x", "needs an aggregate"),
        ("pivot t on a in (1, 1)", "listed twice"),
        ("select (pivot (from t where a = u.a) on s) from u", "needs its values listed"),
        ("unpivot t on a + b", "exactly one column"),
        ("unpivot t on a, s", "no common type"),
        ("select columns('zz') from t", "matches no column"),
        ("select columns('(') from t", "not a regular expression"),
        ("select columns('a') + columns('b') from t", "two different COLUMNS"),
        ("select *columns(*) from t", "into a call or a list"),
        ("select 1 from t group by columns('a')", "COLUMNS in this place"),
        ("from t using sample 101%", "from 0 to 100"),
        ("from t using sample bernoulli(5 rows)", "takes a percentage"),
        ("select (select count(*) from (from t where a = u.a) using sample 1) from u", "outer"),
        ("select 0x1f", "cannot be hexadecimal"),
    ],
)
def test_refusal(oracle, query, reason):
    with pytest.raises(tb.SchemaError, match=reason):
        tb.sql(query, oracle.frames)
