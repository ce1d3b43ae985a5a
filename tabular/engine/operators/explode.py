"""The explode (UNNEST) operator: a row for each item of a list."""

from __future__ import annotations

from functools import cache, reduce

import numpy as np

from tabular.column import Batch, Column, FixedColumn, ListColumn, types
from tabular.column.take import accumulate_offsets, take
from tabular.devices.cpu import CPU, empty
from tabular.errors import ComputeError
from tabular.formats.limits import check_fits_memory
from tabular.functions.scalar.spans import parent_rows
from tabular.jit import Array, kernel
from tabular.jit.language import select
from tabular.plan import nodes
from tabular.plan.terms import Ref


def explode(batch: Batch, node: nodes.Explode) -> Batch:
    lists = {name: _as_lists(batch[name]) for name in node.columns}
    lengths = {name: _lengths(column) for name, column in lists.items()}
    longest: Array = reduce(np.maximum, lengths.values())
    for name, own in lengths.items():
        if not node.pad and own is not longest and len(shorter := np.flatnonzero(own != longest)):
            raise ComputeError(
                f"cannot explode {', '.join(map(repr, lists))} together: in one row {name!r} has "
                f"{own[shorter[0]]} items and another has {longest[shorter[0]]}"
            )
    offsets = empty(len(batch) + 1, np.int64)
    np.maximum(longest, int(node.keep_empty), out=offsets[1:])
    accumulate_offsets(offsets)
    others = batch.select(name for name in batch.columns if name not in lists)
    total = int(offsets[-1])
    check_fits_memory(total * (16 + others.nbytes // max(len(batch), 1)), "the exploded rows")
    rows = cache(lambda: parent_rows(offsets))
    columns = others.take(rows()).columns if others.columns else {}
    for name, column in lists.items():
        start, stop = column.span
        if total == stop - start == lengths[name].sum():
            columns[name] = column.items.slice(start, stop)
            continue
        items = empty(total, np.int64)
        arguments = rows(), offsets, column.offsets.numpy(), lengths[name], items
        CPU.launch(_place_items, total, *arguments)
        columns[name] = take(column.items, items, nullable=True)
    return Batch(columns, total).select(batch.columns)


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
    offsets = column.offsets.numpy()
    lengths: Array = np.subtract(offsets[1:], offsets[:-1], out=empty(len(column), np.int64))
    if column.valid is not None:
        lengths *= column.valid
    return lengths


@kernel
def _place_items(
    start: int, stop: int, rows: Array, offsets: Array, firsts: Array, lengths: Array, out: Array
) -> None:
    """The item that each new row takes from its old row's list, or -1 past the list's end."""
    for i in range(start, stop):
        within = i - offsets[rows[i]]
        out[i] = select(within < lengths[rows[i]], firsts[rows[i]] + within, -1)
