"""Join orders, as `(probe build)`. A semi, an anti and a left join are marked.

`again` is a subplan that is computed once and has been shown already.
"""

from pathlib import Path

import numpy as np
import pytest

import tabular as tb
from tabular.engine.physical.planner import optimise
from tabular.plan import nodes
from tests.query.tpch import QUERIES, generate
from tests.thresholds import set_thresholds


def shape(node, seen):
    if isinstance(node, nodes.Scan):
        return Path(node.table.name).stem
    if node in seen:
        return "again"
    seen.add(node)
    if isinstance(node, nodes.Join):
        kind = "" if node.kind == "inner" else f"{node.kind} "
        return f"({shape(node.left, seen)} {kind}{shape(node.right, seen)})"
    return shape(node.input, seen)


def order_of(query, tables):
    return shape(optimise(tb.sql(query, tables)._plan), set())


TPCH = {
    1: "lineitem",
    2: "((partsupp part) (supplier (nation region)))",
    3: "(lineitem (orders customer))",
    4: "(orders semi (lineitem semi again))",
    5: "((lineitem (orders (customer (nation region)))) supplier)",
    6: "lineitem",
    7: "((lineitem (orders (customer (nation nation)))) supplier)",
    8: "((((customer (orders (lineitem part))) (nation region)) supplier) nation)",
    9: "((lineitem ((partsupp part) (supplier nation))) orders)",
    10: "((customer (lineitem orders)) nation)",
    11: "((partsupp (supplier nation)) again)",
    12: "(orders lineitem)",
    13: "(customer left orders)",
    14: "(part lineitem)",
    15: "(supplier (lineitem again))",
    16: "(((partsupp part) anti supplier) anti supplier)",
    17: "(lineitem (lineitem part))",
    18: "(lineitem ((orders semi lineitem) customer))",
    19: "(lineitem part)",
    20: "((supplier nation) semi (lineitem (partsupp semi part)))",
    21: "(((orders (lineitem (supplier nation)))"
    " semi (lineitem semi again)) anti (lineitem semi again))",
    22: "((customer customer) anti (orders semi again))",
}


@pytest.fixture(scope="module")
def tpch(tmp_path_factory):
    paths = generate(0.05, tmp_path_factory.mktemp("tpch"))
    return {name: tb.scan(path) for name, path in paths.items()}


@pytest.mark.parametrize("number", TPCH)
def test_tpch_from_files(tpch, number):
    set_thresholds(semi_join_least_rows=2500, aggregate_pushdown_least_rows=2500)  # scaled down too
    assert order_of(QUERIES[number], tpch) == TPCH[number]


def scans(folder, **tables):
    for name, columns in tables.items():
        tb.Frame(columns).write(folder / f"{name}.parquet")
    return {name: tb.scan(folder / f"{name}.parquet") for name in tables}


def test_a_wide_star_probes_its_most_selective_dimension_first(tmp_path):
    keys = np.arange(100)
    dimensions = {f"d{k}": {f"id{k}": keys, f"x{k}": keys} for k in range(8)}
    facts = {f"k{k}": np.arange(5000) * (2 * k + 1) % 100 for k in range(8)}
    shares = [90, 20, 70, 5, 50, 80, 30, 60]
    tests = " and ".join(f"k{k} = id{k} and x{k} < {shares[k]}" for k in range(8))
    query = f"select count(*) from {', '.join(dimensions)}, f where {tests}"
    order = order_of(query, scans(tmp_path, f=facts, **dimensions))
    assert order == "((((((((f d3) d1) d6) d4) d7) d2) d5) d0)"


def test_days_of_the_same_week_are_not_taken_for_a_filter(tmp_path):
    days, rows = np.arange(20_000), np.arange(60_000)
    tables = scans(
        tmp_path,
        calendar={"day": days, "week": days // 7, "year": days // 365},
        stock={"counted": 7000 + rows // 100, "item": rows % 100},
        sales={"sold": 7000 + rows[:3000] // 5, "item": rows[:3000] * 7 % 100},
    )
    query = """select count(*) from stock, sales, calendar a, calendar b where a.week = b.week
        and a.day = counted and b.day = sold and stock.item = sales.item and b.year = 20"""
    assert "(stock (calendar calendar))" not in order_of(query, tables)


@pytest.mark.parametrize(
    "query",
    [
        # A condition that can fail waits for every join, and does not fix their order.
        "select t.id from d, u, t where t.id = u.id and u.k = key and (t.id + size)::tinyint > 0 "
        "and t.id < 100",
        "select t.id, u.s from t left join u on t.id = u.id join d on t.k = key where size = 1",
        "select t.id, u.s from t left join u on t.id = u.id join d on coalesce(u.k, 1) = key",
        "select t.id from t, u, d where t.k + u.k = key and t.g = u.g and t.id < 20 and size = 1",
        "select count(*) from t, u, d, nothing where t.id < u.id",
        "select count(*) from d a, d b, d c, d e, d f, d g, t where a.key = b.size and c.key < 2 "
        "and e.key = f.key and f.size = g.key and g.key = t.g and b.key < c.key + 5",
    ],
)
def test_reordered_joins_give_the_same_rows(files, query):
    set_thresholds(semi_join_least_rows=0)
    files.check(query, optimise=[True])  # as written, some are vast cross joins
