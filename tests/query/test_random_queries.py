"""Differential tests against DuckDB. For a long run, set QUERY_SEEDS to a range such as 100:150."""

import os
import random
from contextlib import contextmanager

import pytest

import tabular as tb
from tabular.devices.pool import using_threads
from tests.query import random_pipelines, random_queries
from tests.query.oracle import Oracle
from tests.query.parquet_writers import WRITERS
from tests.thresholds import SMALL, using_thresholds

SEEDS = range(*map(int, os.environ.get("QUERY_SEEDS", "1:3").split(":")))
ORIGINS = ["memory", *WRITERS]
# Threads, thresholds and the memory limit.
MODES = {
    "as shipped": (1, {}, None),
    "tiny, one thread": (1, SMALL, None),
    "tiny, three threads": (3, SMALL, None),
    "tiny, little memory": (2, SMALL, "60KB"),
}


def oracle_over(tables, origin, seed, folder):
    oracle = Oracle(**tables)
    if origin in WRITERS:
        chance = random.Random(seed)
        for name, table in tables.items():
            WRITERS[origin](table, path := folder / f"{name}.parquet", chance)
            oracle.frames[name] = tb.scan(path)
    return oracle


@contextmanager
def mode_in_turn(subtests, number, origin, **sizes):
    """Gives the memory limit. Over the four origins, a query runs in each of the four modes."""
    name = list(MODES)[(number + ORIGINS.index(origin)) % len(MODES)]
    threads, small, limit = MODES[name]
    with (
        subtests.test(query=number, mode=name),
        using_threads(threads),
        using_thresholds(**(small and small | sizes)),
    ):
        yield limit


@pytest.mark.filterwarnings("ignore:.* past the memory limit")
@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("seed", SEEDS)
def test_nested_queries_agree_with_duckdb(seed, origin, tmp_path, subtests):
    oracle = oracle_over(random_queries.random_tables(seed), origin, seed, tmp_path)
    writer = random_queries.Writer(seed)
    optimise = (True, False) if origin == "memory" else (True,)
    morsels = {"least_morsel_rows": 3, "most_morsel_rows": 3}  # so that a few rows are shared out
    for number in range(10):
        # Nearly half of all statements give no rows, and so compare no value. One may stay.
        while not oracle.expected(query := writer.statement()) and number:
            pass
        with mode_in_turn(subtests, number, origin, **morsels) as limit:
            oracle.check(query, optimise=optimise, memory_limit=limit)


@pytest.mark.parametrize("origin", ORIGINS)
@pytest.mark.parametrize("seed", SEEDS)
def test_pipelines_agree_with_duckdb(seed, origin, tmp_path, subtests):
    oracle = oracle_over(random_pipelines.random_tables(seed), origin, seed, tmp_path)
    writer = random_pipelines.Writer(seed)
    for number in range(random_pipelines.QUERIES_PER_SEED):
        query, in_order = writer.statement(number)
        if not oracle.expected(query):  # once only, so that a few empty results stay
            query, in_order = writer.statement(number)
        with mode_in_turn(subtests, number, origin) as limit:
            oracle.check(query, in_order, optimise=[True], memory_limit=limit)
