"""The aggregates that need all of a group's values at once."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.layouts import valid_in_all
from tabular.column.take import gather, take, true_rows
from tabular.engine.keys.group_ids import Groups, arrange, number_groups
from tabular.engine.keys.normalisation import numbers, numeric_key
from tabular.engine.operators.hash_aggregate.quantiles import quantile
from tabular.engine.operators.hash_aggregate.tensor_cells import reduce_cells
from tabular.engine.operators.sort.order_by import sort_order
from tabular.jit import Array
from tabular.plan.terms import Reduce, SortKey


def reduce_holistic(groups: Groups, reduce: Reduce, column: Column, wanted: Array | None) -> Column:
    """An aggregate of the wanted rows of a column, for each group."""
    name = reduce.function
    options: dict[str, Any] = dict(reduce.options)
    if name == "list":
        starts, rows = arrange(groups, wanted)
        return ListColumn(types.List(column.type), starts, take(column, rows))
    wanted = valid_in_all(wanted, column.valid)
    if name == "quantile" and options["interpolation"] != "discrete":
        assert isinstance(column, FixedColumn)
        return quantile(groups, column, wanted, reduce.type, **options)
    if name in ("sum", "mean", "min", "max"):
        assert isinstance(column, FixedColumn)
        return reduce_cells(groups, reduce, column, wanted)
    if wanted is not None:
        rows = true_rows(wanted)
        groups, column = Groups(gather(groups.ids, rows), groups.size), take(column, rows)
    if name == "n_unique":
        _, first_rows = number_groups([numbers(groups.ids), numeric_key(column)], len(column))
        return FixedColumn(
            dtypes.int64, _sizes(Groups(gather(groups.ids, first_rows), groups.size))
        )
    if name == "mode":
        return _mode(groups, reduce, column)
    order = _in_order(groups, reduce, column, options.get("descending", False))
    sizes = _sizes(groups)
    starts = np.cumsum(sizes) - sizes
    if name == "quantile":
        # SQL's discrete quantile is the first value with at least that share at or below it.
        place = np.maximum(np.ceil(sizes * options["quantile"]).astype(np.int64) - 1, 0)
        return _at(column, order, starts + place, sizes > 0)
    kept = np.minimum(sizes, options["k"])
    offsets = np.concatenate([[0], np.cumsum(kept)])
    places = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], kept)
    return ListColumn(types.List(column.type), offsets, take(column, gather(order, places)))


def _sizes(groups: Groups) -> Array:
    return np.bincount(groups.ids, minlength=groups.size)


def _in_order(groups: Groups, reduce: Reduce, column: Column, descending: bool) -> Array:
    """The rows by group, and within it by value."""
    return sort_order([numbers(groups.ids), column], [SortKey(reduce), SortKey(reduce, descending)])


def _at(column: Column, order: Array, places: Array, present: Array) -> Column:
    rows = np.full(len(places), -1)
    rows[present] = order[places[present]]
    return take(column, rows, nullable=True)


def _mode(groups: Groups, reduce: Reduce, column: Column) -> Column:
    pairs, first_rows = number_groups([numbers(groups.ids), numeric_key(column)], len(column))
    owners = Groups(gather(groups.ids, first_rows), groups.size)
    order = _in_order(owners, reduce, numbers(_sizes(pairs)), descending=True)
    sizes = _sizes(owners)
    return _at(column, gather(first_rows, order), np.cumsum(sizes) - sizes, sizes > 0)
