"""The explode (UNNEST) operator: a row for each item of a list."""

from __future__ import annotations

import numpy as np

from tabular.column import Batch, Column, FixedColumn, ListColumn, types
from tabular.column.take import gather, take
from tabular.errors import ComputeError
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array
from tabular.plan import nodes
from tabular.plan.terms import Ref


def explode(batch: Batch, node: nodes.Explode) -> Batch:
    lists = {name: _as_lists(batch[name]) for name in node.columns}
    lengths = {name: _lengths(column) for name, column in lists.items()}
    longest: Array = np.maximum.reduce(list(lengths.values()))
    for name, own in lengths.items():
        if not node.pad and len(shorter := np.flatnonzero(own != longest)):
            raise ComputeError(
                f"cannot explode {', '.join(map(repr, lists))} together: in one row {name!r} has "
                f"{own[shorter[0]]} items and another has {longest[shorter[0]]}"
            )
    counts = np.maximum(longest, 1) if node.keep_empty else longest
    others = batch.select(name for name in batch.columns if name not in lists)
    check_fits_memory(
        int(counts.sum()) * (16 + others.nbytes // max(len(batch), 1)), "the exploded rows"
    )
    rows = np.repeat(np.arange(len(batch)), counts)
    within = np.arange(len(rows)) - gather(np.cumsum(counts) - counts, rows)
    columns = others.take(rows).columns
    for name, column in lists.items():
        items = gather(column.offsets.numpy(), rows) + within
        columns[name] = take(
            column.items, np.where(within < gather(lengths[name], rows), items, -1), True
        )
    return Batch(columns, len(rows)).select(batch.columns)


def _as_lists(column: Column) -> ListColumn:
    if isinstance(column, ListColumn):
        return column
    assert isinstance(column, FixedColumn)
    values, kind = column.values.numpy(), nodes.item_type(Ref(column.type, ""))
    items = FixedColumn(kind, values.reshape(len(values) * values.shape[1], *values.shape[2:]))
    return ListColumn(
        types.List(kind), np.arange(len(column) + 1) * values.shape[1], items, column.validity
    )


def _lengths(column: ListColumn) -> Array:
    lengths = np.diff(column.offsets.numpy())
    return lengths if column.valid is None else lengths * column.valid
