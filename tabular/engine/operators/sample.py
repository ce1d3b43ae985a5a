"""The sample operator: random rows, with or without replacement."""

from __future__ import annotations

import numpy as np

from tabular.column import Batch
from tabular.errors import ComputeError
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array
from tabular.plan import nodes


def sample(batch: Batch, node: nodes.Sample) -> Batch:
    return batch.take(choose_sample_rows(len(batch), node, batch.nbytes // max(len(batch), 1)))


def choose_sample_rows(length: int, node: nodes.Sample, row_bytes: int) -> Array:
    chance = np.random.default_rng(node.seed)
    wanted = length * node.fraction if node.fraction is not None else node.count or 0
    if node.method == "bernoulli":
        count = int(chance.binomial(length, node.fraction or 0))
    else:
        count = min(int(wanted + 0.5), length) if node.method == "reservoir" else int(wanted)
    if count > length and not (node.with_replacement and length):
        raise ComputeError(f"cannot sample {count:,} rows from {length:,} without replacement")
    check_fits_memory(count * (8 + row_bytes), "the sample")
    rows = chance.choice(length, count, replace=node.with_replacement)
    return rows if node.shuffle else np.sort(rows)


def sample_evenly(batch: Batch, count: int) -> Batch:
    """At most `count` rows, in no order, and the same ones every time."""
    if count >= len(batch):
        return batch
    # Steps of the golden ratio spread evenly, and fall in with no period of the data.
    steps = np.arange(count) * 0.6180339887498949
    return batch.take(((steps - np.floor(steps)) * len(batch)).astype(np.int64))
