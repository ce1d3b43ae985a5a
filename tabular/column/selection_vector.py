"""Rows that have been picked but not yet gathered.

Between a filter and a join, or two joins, most rows are often dropped again. Passing on only their
numbers gathers each column once, for the rows that are left at the end.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tabular.column.batch import Batch
from tabular.column.layouts import Column
from tabular.column.take import take_all
from tabular.column.take_kernels import Gathering
from tabular.jit import Array


class _Selection(NamedTuple):
    """These rows of a column, or with None all of them."""

    column: Column
    rows: Array | None


class SelectedBatch(Batch):
    """A batch that gathers a column when it is first asked for."""

    __slots__ = ("_parts",)

    def __init__(self, parts: Mapping[str, _Selection], length: int) -> None:
        self._parts, self.length = dict(parts), length

    @classmethod
    def of(cls, batch: Batch) -> SelectedBatch:
        if isinstance(batch, SelectedBatch):
            return batch
        return cls({name: _Selection(x, None) for name, x in batch.columns.items()}, len(batch))

    @property
    def columns(self) -> dict[str, Column]:  # type: ignore[override]
        self._gather(self._parts)
        return {name: part.column for name, part in self._parts.items()}

    @property
    def names(self) -> Iterable[str]:
        return self._parts.keys()

    def __getitem__(self, name: str) -> Column:
        self._gather([name])
        return self._parts[name].column

    def __reduce__(self) -> tuple[Any, ...]:
        return Batch, (self.columns, self.length)

    def select(self, names: Iterable[str]) -> SelectedBatch:
        return SelectedBatch({name: self._parts[name] for name in names}, self.length)

    def take(self, rows: Array, nullable: bool = False) -> Batch:
        return super().take(rows, nullable) if nullable else self.pick(rows).gathered()

    def pick(self, rows: Array) -> SelectedBatch:
        """As `take`, but nothing is gathered yet."""
        parts, gathering = self._parts.copy(), Gathering(rows)
        earlier = {id(part.rows): part.rows for part in parts.values()}
        now = {key: rows if x is None else gathering.of(x) for key, x in earlier.items()}
        gathering.run()
        picked = {name: _Selection(x.column, now[id(x.rows)]) for name, x in parts.items()}
        return SelectedBatch(picked, len(rows))

    def beside(self, other: Batch) -> SelectedBatch:
        """The columns of both, which have the same length."""
        return SelectedBatch(self._parts | SelectedBatch.of(other)._parts, self.length)

    def gathered(self) -> Batch:
        return Batch(self.columns, self.length)

    def _gather(self, names: Iterable[str]) -> None:
        # Threads share a join's right side, so each part is read once and replaced whole.
        alike: dict[int, tuple[Array, dict[str, Column]]] = {}
        for name in names:
            column, rows = self._parts[name]
            if rows is not None:
                alike.setdefault(id(rows), (rows, {}))[1][name] = column
        for rows, columns in alike.values():
            for name, column in zip(columns, take_all(list(columns.values()), rows), strict=True):
                self._parts[name] = _Selection(column, None)
