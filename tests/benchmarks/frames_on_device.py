"""Queries on frames that are on a device, beside the same queries on the CPU."""

from functools import partial

import numpy as np
import pyarrow as pa

import tabular as tb
from tabular import col
from tests.benchmarks.harness import Case

TOTALS = col("v").sum(), col("x").mean(), tb.len()
# The first column of each result tells its rows apart.
QUERIES = {
    "filter": lambda facts, _: facts.filter((col("x") < 0.5) & (col("v") > 1)),
    "group-by, 100 texts": lambda facts, _: facts.group_by("tag").agg(*TOTALS),
    "group-by, many keys": lambda facts, _: facts.group_by("key").agg(*TOTALS),
    "inner join": lambda facts, keys: facts.join(keys, on="key"),
    "left join": lambda facts, keys: facts.join(keys, on="key", how="left"),
    "sort": lambda facts, _: facts.sort("x"),
}


def frame_cases(device, rows, seed=0):
    random, distinct = np.random.default_rng(seed), max(rows // 20, 10)
    facts = tb.Frame(
        {
            "row": np.arange(rows),
            "key": random.integers(0, distinct, rows),
            "tag": np.char.add("tag", np.arange(100).astype(str))[random.integers(0, 100, rows)],
            "v": random.integers(1, 6, rows),
            "x": random.random(rows),
        }
    )
    matched = random.permutation(distinct)[: distinct * 9 // 10]
    here = facts, tb.Frame({"key": matched, "weight": random.random(len(matched))})
    there = [frame.to(device) for frame in here]

    def run(query, frames):
        return query(*(frame.lazy() for frame in frames)).collect()

    for name, query in QUERIES.items():
        peers = {"our CPU engine": partial(run, query, here)}
        check = partial(_agree, in_order=name in ("filter", "sort"))
        yield Case(name, partial(run, query, there), peers, check, counts=False)


def _agree(found, expected, in_order):
    assert found.device is not expected.device
    found = found.to("cpu")
    assert found.schema == expected.schema and len(expected)
    if not in_order:
        found, expected = (frame.sort(frame.columns[0]) for frame in (found, expected))
    for name, kind in expected.schema.items():
        ours, theirs = (np.asarray(pa.table(frame)[name]) for frame in (found, expected))
        if kind is tb.float64:
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, err_msg=name)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=name)
