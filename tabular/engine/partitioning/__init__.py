"""Dividing rows into parts that can be worked on apart: on disk, or on other machines."""

from __future__ import annotations

from itertools import pairwise

from tabular.column import Batch
from tabular.engine.keys.group_ids import Groups, arrange
from tabular.jit import Array


def divide(batch: Batch, parts: Array, count: int) -> list[Batch]:
    """The rows of each of `count` parts, in their order."""
    arranged, spans = in_order_of_parts(batch, parts, count)
    return [arranged.slice(*span) for span in spans]


def in_order_of_parts(
    batch: Batch, parts: Array, count: int
) -> tuple[Batch, list[tuple[int, int]]]:
    """The rows part by part, and where each part starts and stops."""
    starts, rows = arrange(Groups(parts, count))
    spans = list(pairwise(starts.tolist()))
    return batch if (0, len(batch)) in spans else batch.take(rows), spans
