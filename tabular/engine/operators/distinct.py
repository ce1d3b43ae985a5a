"""The distinct operator: one row for each key, found by numbering the groups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tabular.column import Batch
from tabular.column.take import true_rows
from tabular.engine.keys.group_ids import number_groups
from tabular.engine.keys.normalisation import numeric_key
from tabular.plan import nodes


def distinct(batch: Batch, node: nodes.Distinct) -> Batch:
    groups, rows = number_groups([numeric_key(batch[name]) for name in node.keys], len(batch))
    if groups.size == len(batch):
        return batch
    if node.keep == "none":
        rows = rows[np.bincount(groups.ids) == 1]
    elif node.keep == "last":
        np.maximum.at(rows, groups.ids, np.arange(len(batch)))
        rows.sort()
    return batch.take(rows)


def first_and_last(batch: Batch, keys: Sequence[str]) -> Batch:
    """The first and the last row of each key, which is all that any `distinct` has to see."""
    groups, rows = number_groups([numeric_key(batch[name]) for name in keys], len(batch))
    if groups.size == len(batch):
        return batch
    kept = np.zeros(len(batch), np.bool_)
    kept[rows] = True
    np.maximum.at(rows, groups.ids, np.arange(len(batch)))
    kept[rows] = True
    return batch.take(true_rows(kept))
