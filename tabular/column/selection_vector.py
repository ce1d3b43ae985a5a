"""Selection vectors and late materialisation: a batch whose rows are selected but not gathered.

Between a filter and a join, or two joins, most rows are often dropped again. Passing on only their
numbers gathers each column once, for the rows that are left at the end.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tabular.column.batch import Batch
from tabular.column.layouts import Column
from tabular.column.take import take_all
from tabular.column.take_kernels import FusedGather
from tabular.jit import Array


class _Selection(NamedTuple):
    """These rows of a column, or with None all of them."""

    column: Column
    rows: Array | None


class SelectedBatch(Batch):
    """A batch that gathers a column when it is first asked for."""

    __slots__ = ("_selections",)

    def __init__(self, selections: Mapping[str, _Selection], length: int) -> None:
        self._selections, self.length = dict(selections), length

    @classmethod
    def of(cls, batch: Batch) -> SelectedBatch:
        if isinstance(batch, SelectedBatch):
            return batch
        return cls({name: _Selection(x, None) for name, x in batch.columns.items()}, len(batch))

    @property
    def columns(self) -> dict[str, Column]:  # type: ignore[override]
        self._gather(self._selections)
        return {name: selection.column for name, selection in self._selections.items()}

    @property
    def names(self) -> Iterable[str]:
        return self._selections.keys()

    def __getitem__(self, name: str) -> Column:
        self._gather([name])
        return self._selections[name].column

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.columns, self.length)

    def select(self, names: Iterable[str]) -> SelectedBatch:
        return SelectedBatch({name: self._selections[name] for name in names}, self.length)

    def take(self, rows: Array, nullable: bool = False) -> Batch:
        return super().take(rows, nullable) if nullable else self.select_rows(rows).materialise()

    def select_rows(self, rows: Array) -> SelectedBatch:
        """As `take`, but nothing is gathered yet."""
        selections, gathering = self._selections.copy(), FusedGather(rows)
        earlier = {id(selection.rows): selection.rows for selection in selections.values()}
        now = {key: rows if x is None else gathering.of(x) for key, x in earlier.items()}
        gathering.run()
        picked = {name: _Selection(x.column, now[id(x.rows)]) for name, x in selections.items()}
        return SelectedBatch(picked, len(rows))

    def hstack(self, other: Batch) -> SelectedBatch:
        """The columns of both, which have the same length."""
        return SelectedBatch(self._selections | SelectedBatch.of(other)._selections, self.length)

    def materialise(self) -> Batch:
        return Batch(self.columns, self.length)

    def _gather(self, names: Iterable[str]) -> None:
        # Threads share a join's right side, so each part is read once and replaced whole.
        alike: dict[int, tuple[Array, dict[str, Column]]] = {}
        for name in names:
            column, rows = self._selections[name]
            if rows is not None:
                alike.setdefault(id(rows), (rows, {}))[1][name] = column
        for rows, columns in alike.values():
            for name, column in zip(columns, take_all(list(columns.values()), rows), strict=True):
                self._selections[name] = _Selection(column, None)
