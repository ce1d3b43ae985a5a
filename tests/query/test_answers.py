"""The statements of answers.sql give DuckDB's rows, with the optimiser on and off."""

from pathlib import Path

import pytest

from tabular.devices.pool import using_threads
from tests.query.oracle import Oracle
from tests.query.tables import TABLES
from tests.thresholds import using_thresholds

LINES = (Path(__file__).parent / "answers.sql").read_text().splitlines()
QUERIES = {number: line for number, line in enumerate(LINES, 1) if line and line[:2] != "--"}


@pytest.fixture(scope="module")
def oracle():
    return Oracle(**TABLES)


@pytest.mark.parametrize("line", QUERIES)
def test_answer(oracle, line):
    query = QUERIES[line]
    oracle.check(query, in_order=query.endswith("-- in order"))
    with using_threads(3), using_thresholds(least_morsel_rows=3, most_morsel_rows=3):
        oracle.check(query, in_order=query.endswith("-- in order"), optimise=[True])
