"""The 22 TPC-H queries straight over `tpchgen-cli`'s Parquet files, with money as decimals."""

from tests.benchmarks.file_queries import polars_sql, query_cases
from tests.query.tpch import QUERIES, generate


def cases(settings):
    queries = {f"q{number}": sql for number, sql in QUERIES.items()}
    paths = generate(settings.scale, settings.folder)
    return query_cases(queries, paths, lambda name: {"polars": polars_sql(queries[name])})
