"""The pivot operator: spreads the rows of each key over the columns of one row."""

from __future__ import annotations

import numpy as np

from tabular.column import Batch, FixedColumn
from tabular.column.layouts import nulls
from tabular.column.take import take, true_rows
from tabular.engine.keys.group_ids import number_groups
from tabular.engine.keys.normalisation import numeric_key
from tabular.formats.limits import check_fits_memory
from tabular.plan import nodes


def pivot(batch: Batch, node: nodes.Pivot) -> Batch:
    if not len(batch):
        height = int(not node.keys)
        return Batch({name: nulls(kind, height) for name, kind in node.schema.items()}, height)
    rows, first_rows = number_groups([numeric_key(batch[key]) for key in node.keys], len(batch))
    width = max((slot + 1 for _, slot in node.cells.values()), default=0)
    check_fits_memory(16 * rows.size * len(node.cells), "the pivot")
    slots = batch[node.slot]
    assert isinstance(slots, FixedColumn)
    placed = np.arange(len(batch)) if slots.valid is None else true_rows(slots.valid)
    sources = np.full((width, rows.size), -1)
    if width:
        sources[slots.values.numpy()[placed], rows.ids[placed]] = placed
    cells = {name: take(batch[x], sources[slot], True) for name, (x, slot) in node.cells.items()}
    return Batch(batch.select(node.keys).take(first_rows).columns | cells, rows.size)
