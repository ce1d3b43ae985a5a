"""Moving each row to its part."""

from __future__ import annotations

from itertools import pairwise

from tabular.column import Batch
from tabular.engine.keys.groups import Groups, arrange
from tabular.jit import Array


def divide(batch: Batch, parts: Array, count: int) -> list[Batch]:
    """The rows of each of `count` parts, in their order."""
    starts, rows = arrange(Groups(parts, count))
    arranged = batch.take(rows)
    return [arranged.slice(start, stop) for start, stop in pairwise(starts.tolist())]
