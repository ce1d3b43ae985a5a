"""`Batch`: a record batch (DuckDB's data chunk), which is named columns of one length."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from tabular.column.concat import concat
from tabular.column.layouts import Column, nulls
from tabular.column.schema import Schema
from tabular.column.take import take_all
from tabular.devices.pool import parallel_map
from tabular.jit import Array


class Batch:
    """Named columns of one length. It has a length even when it has no columns."""

    __slots__ = ("columns", "length")

    def __init__(self, columns: Mapping[str, Column], length: int | None = None) -> None:
        self.columns = dict(columns)
        self.length = len(next(iter(columns.values()), ())) if length is None else length

    @classmethod
    def empty(cls, schema: Schema) -> Batch:
        return cls({name: nulls(kind, 0) for name, kind in schema.items()}, 0)

    @classmethod
    def concat(cls, batches: Sequence[Batch]) -> Batch:
        """One or more batches of the same schema, end to end."""
        if len(batches) == 1:
            return batches[0]
        names = list(batches[0].columns)
        columns = parallel_map(lambda name: concat([batch[name] for batch in batches]), names)
        return cls(dict(zip(names, columns, strict=True)), sum(map(len, batches)))

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def __repr__(self) -> str:
        return f"<Batch of {self.length} rows: {self.schema}>"

    @property
    def schema(self) -> Schema:
        return Schema.unchecked({name: x.type for name, x in self.columns.items()}, {}, {})

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def select(self, names: Iterable[str]) -> Batch:
        return Batch({name: self.columns[name] for name in names}, self.length)

    def slice(self, start: int, stop: int) -> Batch:
        """Rows `start` up to `stop`, with no copy. `stop` may be past the end."""
        columns = {name: column.slice(start, stop) for name, column in self.columns.items()}
        return Batch(columns, max(min(stop, self.length) - start, 0))

    def take(self, rows: Array, nullable: bool = False) -> Batch:
        """The rows at these positions; if `nullable`, -1 gives a row of nulls."""
        columns = take_all(list(self.columns.values()), rows, nullable)
        return Batch(dict(zip(self.columns, columns, strict=True)), len(rows))
