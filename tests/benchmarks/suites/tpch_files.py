"""The 22 TPC-H queries straight over `tpchgen-cli`'s Parquet files, with money as decimals."""

from tests.benchmarks.file_queries import query_cases
from tests.query.tpch import QUERIES, generate


def cases(settings):
    queries = {f"q{number}": sql for number, sql in QUERIES.items()}
    return query_cases(queries, generate(settings.scale, settings.folder))
