"""The 22 TPC-H queries as SQL, on tables in memory with money as decimals. Planning is timed."""

import polars as pl

import tabular as tb
from tests.benchmarks.answers import same_in_order
from tests.benchmarks.harness import Case
from tests.benchmarks.peers import Peers
from tests.query.tpch import QUERIES, generate

REPETITIVE = ["l_returnflag", "l_linestatus", "l_shipinstruct", "l_shipmode", "o_orderstatus"]
REPETITIVE += ["o_orderpriority", "c_mktsegment", "p_brand", "p_container"]


def cases(settings):
    paths = generate(settings.scale, settings.folder)
    tables = {name: tb.read_parquet(path) for name, path in paths.items()}
    peers = Peers({name: pl.read_parquet(path) for name, path in paths.items()}, REPETITIVE)
    for number, sql in QUERIES.items():
        yield Case(
            f"q{number}",
            lambda sql=sql: tb.sql(sql, tables).collect(),
            peers.calls(
                lambda sql=sql, **frames: pl.SQLContext(frames).execute(sql),
                sql,
                categories_matter=any(name in sql for name in REPETITIVE),
            ),
            same_in_order,
        )
