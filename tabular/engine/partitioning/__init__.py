"""Hash and range partitioning of rows, for spilling and for the cluster's shuffle."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from tabular.column import Batch
from tabular.engine.keys.group_ids import Groups, arrange
from tabular.engine.keys.normalisation import numbers
from tabular.jit import Array


def split_partitions(batch: Batch, ids: Array, count: int) -> list[Batch]:
    """The rows of each of `count` partitions, in their order."""
    arranged, spans = sort_by_partition(batch, ids, count)
    return [arranged.slice(*span) for span in spans]


def sort_by_partition(batch: Batch, ids: Array, count: int) -> tuple[Batch, list[tuple[int, int]]]:
    """The rows in the order of their partitions, and where each starts and stops."""
    starts, rows = arrange(Groups(ids, count))
    spans = list(pairwise(starts.tolist()))
    return batch if (0, len(batch)) in spans else batch.take(rows), spans


def add_row_numbers(name: str, start: int, batch: Batch) -> Batch:
    """The rows with a last column that counts from `start`, by which their order is restored."""
    positions = numbers(np.arange(start, start + len(batch), dtype=np.int64))
    return Batch({**batch.columns, name: positions}, len(batch))
