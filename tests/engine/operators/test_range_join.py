import datetime as dt

import numpy as np
import pytest

import tabular as tb
from tabular import col
from tabular.engine.operators.hash_join import hash_join
from tests.engine.oracles import ask_duckdb, assert_same_rows, random_frame, seeded
from tests.thresholds import set_thresholds

CONDITIONS = [
    "a.x < b.x",
    "a.x between b.x and b.y",
    "b.x between a.x and a.y",
    "a.x <= b.y and b.x < a.y",
    "a.k = b.k and a.x > b.x and a.y > b.y and a.y <= b.x",
    "a.k = b.k and a.x >= b.x and (l + r) % 7 = 0",
]


def sides(kind, other=None, rows=(90, 150)):
    random = seeded(kind, other)
    both = random_frame(random, sum(rows), distinct=30, x=kind, k=tb.bool)
    both = both.with_columns(y=both["x"].to_frame().sample(fraction=1, seed=1)["x"])
    right = both.slice(rows[0])
    right = right.with_columns(col("x", "y").cast(other, strict=False)) if other else right
    return both.head(rows[0]).with_row_index("l"), right.with_row_index("r")


def by_range_and_by_pairs(monkeypatch, sql, **frames):
    found = tb.sql(sql, frames).collect()
    with monkeypatch.context() as patch:
        patch.setattr(hash_join, "inequalities_of", lambda _: [])
        return found, tb.sql(sql, frames).collect()


@pytest.mark.parametrize("on", CONDITIONS)
def test_each_kind_of_join_agrees_with_duckdb(on, small_steps, request):
    a, b = sides(tb.int64)
    queries = [
        *(f"select l, r from a {how} join b on {on}" for how in ("inner", "left", "right", "full")),
        *(f"select l from a {how} join b on {on}" for how in ("semi", "anti")),
        f"select l, exists (select 1 from b where {on}) as e from a",
        f"select l, (select count(*) from b where {on}) as n from a",
        f"select count(*) as n, count(a.y) as m from a join b on {on}",
        f"select a.k, count(*) as n, count(b.x) as m from a left join b on {on} group by 1",
        f"select l, count(b.k) as n from a left join b on {on} group by 1",
        f"select r, count(*) as n from a join b on {on} group by 1",
    ]
    # The two sizes of steps share a condition's queries, and swap them for the next condition.
    turn = CONDITIONS.index(on) + (request.node.callspec.params["small_steps"] == "whole")
    for sql in queries[turn % 2 :: 2]:
        assert_same_rows(tb.sql(sql, {"a": a, "b": b}).collect(), ask_duckdb(sql, a=a, b=b))


@pytest.mark.parametrize(
    ("kind", "other"),
    [
        *((x, None) for x in (tb.float64, tb.bfloat16, tb.bool, tb.date, tb.string)),
        (tb.Decimal(9, 2), tb.Decimal(12, 1)),
        (tb.Decimal(38, 10), None),
        (tb.int64, tb.float64),
        (tb.uint64, tb.int64),
    ],
    ids=str,
)
def test_any_ordered_type_gives_the_rows_of_a_nested_loop_in_their_order(kind, other, monkeypatch):
    set_thresholds(join_least_range_rows=0)
    a, b = sides(kind, other)
    for on in ("a.x > b.x", "a.x >= b.x and a.x < b.y and a.y <= b.y"):
        sql = f"select l, r from a left join b on {on}"
        found, expected = by_range_and_by_pairs(monkeypatch, sql, a=a, b=b)
        assert found.rows() == expected.rows()


@pytest.mark.parametrize(
    "values",
    [
        [*range(-40, 40), -(2**63), 2**63 - 1, 2**62, -(2**62), None],
        [*(np.arange(-40, 40) / 10).tolist(), np.nan, np.inf, -np.inf, 1e17, 1e-17, None],
    ],
    ids=["int", "float"],
)
@pytest.mark.parametrize("on", ["abs(a.x - b.x) <= 3", "b.x - a.x > 0.3", "-2 >= a.x - b.x"])
def test_a_bound_on_a_difference_keeps_pairs_that_round_or_wrap(values, on, monkeypatch):
    frame = tb.Frame({"x": values}).with_row_index("i")
    sql = f"select a.i, b.i as j from t a left join t b on {on}"
    assert "by range" in tb.sql(sql, {"t": frame}).explain()
    found, expected = by_range_and_by_pairs(monkeypatch, sql, t=frame)
    assert found.rows() == expected.rows()


def test_a_bound_fails_only_if_a_pair_needs_it():
    set_thresholds(join_least_range_rows=0)
    texts, numbers = tb.Frame({"k": [1, 1, 2], "s": ["1", "5", "no"]}), {"k": [1, 1], "n": [3, 4]}
    frames = {"t": texts, "u": tb.Frame(numbers)}
    for sides_, rows in [("t left join u", 2), ("u left join t", 2)]:
        sql = f"select count(n + length(s)) from {sides_} on t.k = u.k and cast(s as int) < n"
        assert tb.sql(sql, frames).collect().rows() == [(rows,)]
        with pytest.raises(tb.ComputeError, match="no"):
            tb.sql(sql.replace("t.k = u.k and", ""), frames).collect()


def test_a_trillion_pairs_are_not_tried():
    rows = 1_000_000
    start = dt.datetime(2020, 1, 1)
    times = np.datetime64(start, "us") + np.arange(rows) * np.timedelta64(1, "s")
    frames = {"t": tb.Frame({"x": np.arange(rows), "k": np.zeros(rows, np.int64), "at": times})}
    second = "interval 1 second"
    for sql, expected in [
        ("t a join t b on a.x < b.x", rows * (rows - 1) // 2),
        ("t a join t b on a.k = b.k and a.x between b.x and b.x + 1", 2 * rows - 1),
        (f'''t a join t b on b."at" between a."at" - {second} and a."at"''', 2 * rows - 1),
        ("t a anti join t b on a.x < b.x", 1),
    ]:
        assert tb.sql(f"select count(*) from {sql}", frames).collect().rows() == [(expected,)]


def test_many_matches_come_in_the_order_of_their_rows():
    values, bounds = seeded(0).permutation(70_000), np.arange(70) * 100
    right = tb.Frame({"y": values}).with_row_index("r")
    joined = tb.Frame({"x": bounds}).join(right, how="left", condition=col("y") <= col("x"))
    expected = np.concatenate([np.flatnonzero(values <= bound) for bound in bounds])
    assert np.array_equal(joined["r"].to_numpy(), expected)
