"""One eager verb on 2,000 rows, where fixed costs are nearly all of the time."""

import time
from functools import partial

import numpy as np
import polars as pl

import tabular as tb
from tests.benchmarks.harness import Case, Timed

ROWS, KEYS = 2000, 50
# One call is too short to time.
CALLS = 200

VERBS = {
    "filter": lambda e, df, _: df.filter((e.col("x") > 0.5) & (e.col("k") < 40)),
    "filter by text": lambda e, df, _: df.filter(e.col("name") == "name7"),
    "expression": lambda e, df, _: df.with_columns((e.col("x") * 2 + e.col("n")).alias("y")),
    "group-by": lambda e, df, _: df.group_by("k").agg(e.col("n").sum(), e.col("x").mean()),
    "group-by text": lambda e, df, _: df.group_by("name").agg(e.col("x").sum()),
    "sort": lambda e, df, _: df.sort("x"),
    "join": lambda e, df, keys: df.join(keys, on="k"),
    "window": lambda e, df, _: df.with_columns(e.col("x").mean().over("k").alias("y")),
}


def tables(engine, seed):
    random = np.random.default_rng(seed)
    rows = {
        "k": random.integers(0, KEYS, ROWS),
        "name": [f"name{k}" for k in random.integers(0, KEYS, ROWS)],
        "n": random.integers(0, 1000, ROWS),
        "x": random.random(ROWS),
    }
    keys = {"k": random.permutation(KEYS), "weight": random.random(KEYS)}
    frame = pl.DataFrame if engine is pl else tb.Frame
    return engine, frame(rows), frame(keys)


def mean_time(verb, arguments):
    started = time.perf_counter()
    for _ in range(CALLS):
        result = verb(*arguments)
    return Timed((time.perf_counter() - started) / CALLS, result)


def check(ours, theirs):
    from polars.testing import assert_frame_equal

    assert_frame_equal(pl.DataFrame(ours.to_dict()), theirs, check_row_order=False)


def cases(settings):
    ours, theirs = (tables(engine, settings.seed) for engine in (tb, pl))
    for name, verb in VERBS.items():
        peers = {"polars": partial(mean_time, verb, theirs)}
        yield Case(name, partial(mean_time, verb, ours), peers, check)
