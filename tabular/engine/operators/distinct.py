"""The operators that only pick or repeat rows: distinct, sample and explode."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tabular.column import Batch, Column, FixedColumn, ListColumn, types
from tabular.column.take import gather, take, true_rows
from tabular.engine.keys.group_ids import number_groups
from tabular.engine.keys.normalisation import numeric_key
from tabular.errors import ComputeError
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array
from tabular.plan import nodes
from tabular.plan.terms import Ref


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


def sample(batch: Batch, node: nodes.Sample) -> Batch:
    return batch.take(sampled_rows(len(batch), node, batch.nbytes // max(len(batch), 1)))


def sampled_rows(length: int, node: nodes.Sample, row_bytes: int) -> Array:
    count = int(length * node.fraction) if node.fraction is not None else node.count or 0
    if count > length and not (node.with_replacement and length):
        raise ComputeError(f"cannot sample {count:,} rows from {length:,} without replacement")
    check_fits_memory(count * (8 + row_bytes), "the sample")
    rows = np.random.default_rng(node.seed).choice(length, count, replace=node.with_replacement)
    return rows if node.shuffle else np.sort(rows)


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
