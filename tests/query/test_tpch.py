import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tests.query.oracle import Oracle
from tests.query.tpch import QUERIES, generate


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return generate(0.01, tmp_path_factory.mktemp("tpch"))


@pytest.fixture(scope="module", params=["floats", "decimals", "parquet"])
def oracle(request, paths):
    tables = {name: pq.ParquetFile(path).read() for name, path in paths.items()}
    if request.param == "floats":
        tables = {name: with_floats(table) for name, table in tables.items()}
    oracle = Oracle(**tables)
    if request.param == "parquet":
        oracle.frames = {name: tb.scan(path) for name, path in paths.items()}
    return oracle


def with_floats(table):
    # By way of text, since pyarrow's direct cast misses the nearest float.
    columns = [
        column.cast(pa.string()).cast(pa.float64()) if pa.types.is_decimal(column.type) else column
        for column in table.columns
    ]
    return pa.table(columns, table.column_names)


@pytest.mark.parametrize("number", QUERIES)
def test_query_gives_duckdbs_answer(oracle, number):
    assert oracle.expected(QUERIES[number])
    oracle.check(QUERIES[number], in_order=True, optimise=[True])
