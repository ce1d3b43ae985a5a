"""The statements of answers.sql give DuckDB's rows, with the optimiser on and off."""

from pathlib import Path

import pytest

from tests.query.oracle import Oracle
from tests.query.tables import TABLES

LINES = (Path(__file__).parent / "answers.sql").read_text().splitlines()
QUERIES = {number: line for number, line in enumerate(LINES, 1) if line and line[:2] != "--"}


@pytest.fixture(scope="module")
def oracle():
    return Oracle(**TABLES)


@pytest.mark.parametrize("line", QUERIES)
def test_answer(oracle, line):
    oracle.check(QUERIES[line], in_order=QUERIES[line].endswith("-- in order"))
