"""Queries of ClickBench's kinds, straight over one Parquet file of 5M rows that DuckDB wrote."""

from tests.benchmarks.file_queries import query_cases
from tests.benchmarks.weblog import QUERIES, generate


def cases(settings):
    return query_cases(QUERIES, {"hits": generate(settings)})
