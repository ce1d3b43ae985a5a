"""Runs holistic aggregates, which need all of a group's values at once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tabular import dtypes
from tabular.caching import cached_property
from tabular.column import Column
from tabular.column.layouts import valid_in_all
from tabular.column.take import gather, take, true_rows
from tabular.engine.keys.group_ids import Groups, arrange, number_groups
from tabular.engine.keys.normalisation import numbers, numeric_key
from tabular.engine.operators.sort.order_by import sort_order
from tabular.errors import ComputeError
from tabular.jit import Array
from tabular.plan.explain import show
from tabular.plan.terms import Reduce, Ref, SortKey


def reduce_holistic(
    groups: Groups, reduce: Reduce, columns: Sequence[Column], wanted: Array | None
) -> Column:
    """An aggregate of the wanted rows of its arguments' columns, for each group."""
    needed = columns[reduce.declaration.takes_nulls :]
    rows = _GroupedRows(groups, valid_in_all(wanted, *(column.valid for column in needed)))
    try:
        return reduce.declaration.reduce_rows(rows, *columns)
    except OverflowError as error:
        raise ComputeError(f"in {show(reduce)}: {error}") from None


@dataclass
class _GroupedRows:
    """The `GroupedRows` that a declaration is given."""

    groups: Groups
    wanted: Array | None = None

    def sizes(self) -> Array:
        return np.bincount(self._ids, minlength=self.groups.size)

    def arrange(self, values: Array | None = None) -> tuple[Array, Array]:
        return arrange(self.groups, self.wanted, values)

    def sort(self, column: Column, descending: bool = False) -> Array:
        keys = [SortKey(Ref(dtypes.int32, "group")), SortKey(Ref(column.type, "x"), descending)]
        return self._among_all(sort_order(self._pairs(column), keys))

    def distinct(self, column: Column) -> tuple[_GroupedRows, Array, _GroupedRows]:
        by_value, firsts = number_groups([*map(numeric_key, self._pairs(column))], len(self._ids))
        values = Groups(gather(self._ids, firsts), self.groups.size)
        return _GroupedRows(values), self._among_all(firsts), _GroupedRows(by_value)

    @cached_property
    def _rows(self) -> Array | None:
        return None if self.wanted is None else true_rows(self.wanted)

    @cached_property
    def _ids(self) -> Array:
        return self.groups.ids if self._rows is None else gather(self.groups.ids, self._rows)

    def _pairs(self, column: Column) -> list[Column]:
        """The group and the value of each wanted row."""
        return [numbers(self._ids), column if self._rows is None else take(column, self._rows)]

    def _among_all(self, positions: Array) -> Array:
        """Positions among the wanted rows as positions among all."""
        return positions if self._rows is None else gather(self._rows, positions)
