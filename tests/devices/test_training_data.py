"""Hashes, users' functions and the loader give on any device what they give on the CPU."""

import numpy as np

import tabular as tb
from tabular import col

FRAME = tb.Frame({"id": np.arange(6), "text": ["a", "bc", "", "def", "g", "bc"]})


def test_hashes_and_functions_do_not_depend_on_the_device(device):
    terms = {
        "number": col("id").hash(seed=1),
        "text": col("text").hash(),
        "signature": col("text").str.minhash(4, ngram=2),
        "own": col("id").map_batches(lambda x: x.to_numpy() * 2, tb.int64),
    }
    assert FRAME.to(device).select(**terms).rows() == FRAME.select(**terms).rows()


def test_batches_hold_every_row_once(device):
    for rows in FRAME.to(device), FRAME.to(device).lazy().filter(col("id") >= 0):
        parts = (rows.batches(2, shuffle=True, seed=0, shard=(k, 2)) for k in range(2))
        found = [row for part in parts for x in part for row in zip(*x.values(), strict=True)]
        assert sorted(found) == FRAME.rows()
