"""Star-schema queries in the style of TPC-DS, straight over `tpcgen-cli`'s files, beside DuckDB."""

from tests.benchmarks.file_queries import query_cases
from tests.benchmarks.star import QUERIES, generate


def cases(settings):
    return query_cases(QUERIES, generate(settings), with_polars=False)
