"""Corners of DuckDB's dialect: parts that vary by row, ordered windows, JSON documents, BLOBs."""

import datetime as dt

import pyarrow as pa
import pytest

import tabular as tb
from tests.query.oracle import Oracle

DOCUMENTS = [
    r'{"a":1,"b c":[1,-2],"n":null,"":2,"a\"b":"é\n","a1":{"q":0.5}}',
    *('[1,[2],{"a":3}]', "3", None, "{}", "null", '{"a":[5,6.5]}', '[{"a":1},{"b":[]}]'),
]
ORACLE = Oracle(
    t=pa.table(
        {
            "i": range(8),
            "x": [3, None, 1, 3, 3, None, 0, 1],
            "s": list("ab7ab7cc"),
            "d": [dt.date(2019, 12, 30) + dt.timedelta(123 * k) for k in range(8)],
            "part": ["year", "Mons", "dow", "isoyear", None, "epoch", "week", "hour"],
            "j": DOCUMENTS,
        }
    )
)
ORACLE.duckdb.sql("set timezone = 'UTC'")
MOVING = "over (order by i rows between 2 preceding and 1 following)"

EXPRESSIONS = [
    "yearweek(d - 800000), date_trunc('isoyear', d), date_trunc('doy', d), date_part(null, d)",
    "date_part(part, d), date_diff(part, date '2019-01-03', d), strftime(d, null)",
    "d + interval '1 dec 2 mseconds ago', '90'::interval, year(d::timestamp - timestamp 'epoch')",
    "json_pretty(j), json_array(json_structure(j)), json_contains(j, '2'), json_contains('[3]', j)",
    """json_merge_patch(j, '{"a":null,"z":{"y":null}}'), json_merge_patch('{"a":{"z":1}}', j)""",
    "to_json({t: d::timestamp, f: [0.1::float]}), to_json([(i, s), null]), to_json((i, j::json))",
    f"sum(distinct x) {MOVING}, string_agg(s, '' order by x, i desc) {MOVING}",
    f"last_value(x order by s, i ignore nulls) {MOVING}, nth_value(x, 2 order by -i) {MOVING}",
    "rank(order by x) over (partition by s), lag(x order by -i) over ()",
    r"try(s::int), (s || '\xFF')::blob, (s || '\xFF')::blob::varchar, [i] + [x]",
    "[{a: i}, {b: s, A: x}, null], map_concat(map {}, null)",
]


@pytest.mark.parametrize(
    "query",
    [
        *(f"select i, {x} from t" for x in EXPRESSIONS),
        "select i, e.*, json_array(e.value) from t, json_each(j) e",
        "select i, e.* from t, json_each(j, '$.a') e",
        "select {a: i} from t union all select {b: 'x'}",
        "select x, d from t union all select 'total', 'any day'",
    ],
)
def test_answers_are_duckdbs(query):
    ORACLE.check(query, optimise=(True,))


@pytest.mark.parametrize(
    ("lists", "count"),
    [
        ("[random() for y in [1, 1, 1]]", 24),
        ("flatten([[random() for y in [1, 1]] for y in [i, i]])", 32),
    ],
)
def test_each_item_has_its_own_random_number(lists, count):
    query = f"select count(distinct r) from (select unnest({lists}) r from t)"
    assert ORACLE.found(query) == [(count,)]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("date_part(s, d)", "no part of a date"),
        ("try(coalesce(s::int, 1))", "TRY takes only"),
        ("try(ln(x))", "TRY takes only"),
        (f"rank(order by x) {MOVING}", "whole partition"),
        ("json_structure(repeat('[', 100000) || repeat(']', 100000))", "too deeply"),
        ("json_pretty(s)", "is not JSON"),
    ],
)
def test_refusals(expression, reason):
    with pytest.raises(tb.TabularError, match=reason):
        ORACLE.found(f"select {expression} from t")


def test_duckdbs_intervals_come_through_arrow_unless_they_have_months():
    spans = ORACLE.duckdb.sql("values (interval '2 days -1 us'), (null)").to_arrow_table()
    assert tb.from_arrow(spans).rows() == [(dt.timedelta(2, microseconds=-1),), (None,)]
    with pytest.raises(tb.SchemaError, match="cannot hold months"):
        tb.from_arrow(ORACLE.duckdb.sql("select interval 1 month").to_arrow_table())
