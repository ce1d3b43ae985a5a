"""Cases that run SQL straight over Parquet files, which every side opens afresh at each repeat."""

import re
from functools import partial

import polars as pl

import tabular as tb
from tests.benchmarks.answers import same_in_order
from tests.benchmarks.data import connect
from tests.benchmarks.harness import Case
from tests.benchmarks.peers import duckdb_calls, polars_calls


def query_cases(queries, paths, with_polars=True):
    connection = connect()
    for table, path in paths.items():
        connection.read_parquet(str(path)).create_view(table)
    for name, sql in queries.items():
        used = {table: path for table, path in paths.items() if re.search(rf"\b{table}\b", sql)}
        peers = duckdb_calls(sql, connection)
        if with_polars:
            peers |= polars_calls(partial(_in_polars, sql, used))
        yield Case(name, partial(_ours, sql, used), peers, same_in_order)


def _ours(sql, paths):
    return tb.sql(sql, {table: tb.scan(path) for table, path in paths.items()}).collect()


def _in_polars(sql, paths):
    tables = {table: pl.scan_parquet(path) for table, path in paths.items()}
    return pl.SQLContext(tables).execute(sql)
