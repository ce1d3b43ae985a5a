import pytest

from tests.query.random_queries import QUERIES_PER_SEED, check_seed


@pytest.mark.parametrize("seed", range(1, 3))
def test_random_queries_agree_with_duckdb(seed):
    assert sum(rows > 0 for rows in check_seed(seed)) >= QUERIES_PER_SEED - 1
