"""Queries of ClickBench's kinds, straight over one Parquet file of 5M rows that DuckDB wrote."""

from tests.benchmarks.file_queries import polars_sql, query_cases
from tests.benchmarks.weblog import QUERIES, generate


def cases(settings):
    paths = {"hits": generate(settings)}
    return query_cases(QUERIES, paths, lambda name: {"polars": polars_sql(QUERIES[name])})
