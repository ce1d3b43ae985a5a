import pyarrow.parquet as pq
import pytest

from tests.query.oracle import Oracle
from tests.query.tpch import QUERIES, generate


@pytest.fixture(scope="module", params=["float64", "decimal"])
def oracle(request, tmp_path_factory):
    paths = generate(0.01, tmp_path_factory.mktemp("tpch"), request.param)
    return Oracle(**{name: pq.ParquetFile(path).read() for name, path in paths.items()})


@pytest.mark.parametrize("number", QUERIES)
def test_query_gives_duckdbs_answer(oracle, number):
    assert oracle.expected(QUERIES[number])
    oracle.check(QUERIES[number], in_order=True, optimise=[True])
