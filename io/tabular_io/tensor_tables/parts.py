"""`PartsTable`: a table with random access to the rows of each group of columns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from tabular.caching import cached_property
from tabular.column import Batch, Column, Schema, types
from tabular.dtypes import DataType
from tabular.errors import SchemaError, suggestion
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Morsel, Request, Table
from tabular.thresholds import thresholds
from tabular_io.tensor_tables.arrays import holds_string, relabel, text_union


@dataclass(frozen=True)
class ColumnGroup:
    """Columns that are stored together. `read(names, start, stop)` gives some, in that order.

    With `guesses_text`, bytes come as string if those rows are all UTF-8, and else as binary.
    Reading is cheapest in whole multiples of `chunk_rows`.
    """

    names: Sequence[str]
    read: Callable[[Sequence[str], int, int], Sequence[Column]]
    row_bytes: int
    guesses_text: bool = False
    chunk_rows: int = 1


@dataclass(eq=False)
class PartsTable(Table):
    """`length` rows of the columns of `parts`. Every read happens inside `opened()`."""

    where: str
    length: int
    parts: list[ColumnGroup]
    attrs: dict[str, Any] = field(default_factory=dict)
    column_attrs: dict[str, dict[str, Any]] = field(default_factory=dict)
    order: Sequence[str] | None = None
    remarks: dict[str, str] = field(default_factory=dict)
    opened: Callable[[], AbstractContextManager[Any]] = nullcontext

    @cached_property
    def _part_of(self) -> dict[str, int]:
        return {name: index for index, part in enumerate(self.parts) for name in part.names}

    @cached_property
    def _settled(self) -> dict[str, DataType]:
        return {}

    @property
    def names(self) -> Sequence[str]:
        return list(self._part_of) if self.order is None else self.order

    @property
    def row_count(self) -> int:
        return self.length

    @property
    def notes(self) -> Mapping[str, str]:
        return self.remarks

    def note(self, heading: str, name: str) -> None:
        """Add a name to the list under one of the `notes`."""
        self.remarks[heading] = ", ".join(filter(None, [self.remarks.get(heading), repr(name)]))

    @cached_property
    def schema(self) -> Schema:
        return Schema(self._types(self.names), self.attrs, self.column_attrs)

    def morsels(self, request: Request) -> Iterator[Morsel]:
        names = self._wanted(request)
        kinds = self._types(names)

        def morsel(start: int, stop: int) -> Morsel:
            return lambda _: self._typed_rows(kinds, start, stop)

        return (morsel(*span) for span in self._spans(names, self._length_for(request)))

    def read(self, request: Request) -> tuple[Schema, Batch]:
        names, length = self._wanted(request), self._length_for(request)
        if length < self.length:  # the rows that are left out have a say in the types
            batch = self._typed_rows(self._types(names), 0, length)
        else:
            batch = self._rows(names, 0, length)
        return Schema(batch.schema, self.attrs, self.column_attrs), batch

    def preview(self, rows: int) -> tuple[Batch, bool]:
        batch = self._rows(self.names, 0, min(rows, self.length))
        return batch, rows < self.length and bool(self._guessed(batch.schema))

    def _wanted(self, request: Request) -> Sequence[str]:
        for name in request.columns or ():
            if name not in self._part_of:
                raise SchemaError(f"no column {name!r}{suggestion(name, self.names)}")
        return self.names if request.columns is None else request.columns

    def _length_for(self, request: Request) -> int:
        return self.length if request.limit is None else min(request.limit, self.length)

    def _by_part(self, names: Sequence[str]) -> list[tuple[ColumnGroup, list[str]]]:
        grouped: dict[int, list[str]] = {}
        for name in names:
            grouped.setdefault(self._part_of[name], []).append(name)
        return [(self.parts[index], wanted) for index, wanted in grouped.items()]

    def _row_bytes(self, names: Sequence[str]) -> int:
        grouped = self._by_part(names)
        return sum(part.row_bytes * len(wanted) // len(part.names) for part, wanted in grouped)

    def _spans(self, names: Sequence[str], length: int) -> Iterator[tuple[int, int]]:
        step = max(thresholds.tensor_morsel_bytes // max(self._row_bytes(names), 1), 1)
        chunk = max((part.chunk_rows for part, _ in self._by_part(names)), default=1)
        # A compressed chunk is inflated whole, so a morsel may grow somewhat to take all of one.
        if chunk <= 4 * step:
            step = max(step - step % chunk, chunk)
        if not names:
            step = max(step, length >> 10)
        return ((start, min(start + step, length)) for start in range(0, length, step))

    def _rows(self, names: Sequence[str], start: int, stop: int) -> Batch:
        check_fits_memory((stop - start) * self._row_bytes(names), self.where)
        columns: dict[str, Column] = {}
        with self.opened():
            for part, wanted in self._by_part(names):
                columns.update(zip(wanted, part.read(wanted, start, stop), strict=True))
        return Batch({name: columns[name] for name in names}, stop - start)

    def _typed_rows(self, kinds: Mapping[str, DataType], start: int, stop: int) -> Batch:
        found = self._rows(list(kinds), start, stop)
        return Batch({name: relabel(found[name], kind) for name, kind in kinds.items()}, len(found))

    def _guessed(self, kinds: Mapping[str, DataType]) -> list[str]:
        guessing = (name for name in kinds if self.parts[self._part_of[name]].guesses_text)
        return [name for name in guessing if holds_string(kinds[name])]

    def _types(self, names: Sequence[str]) -> dict[str, DataType]:
        """The final types, which for bytes that may be text takes a pass over them."""
        kinds = dict(self._rows([name for name in names if name not in self._settled], 0, 0).schema)
        if guessed := self._guessed(kinds):
            for span in self._spans(guessed, self.length):
                for name, kind in self._rows(guessed, *span).schema.items():
                    kinds[name] = text_union(kinds[name], kind)
                if all(kinds[name] is types.binary for name in guessed):
                    break
        self._settled.update(kinds)
        return {name: self._settled[name] for name in names}


def single(
    name: str,
    read: Callable[[int, int], Column],
    row_bytes: int,
    guesses_text: bool = False,
    chunk_rows: int = 1,
) -> ColumnGroup:
    """A column that is stored alone."""
    return ColumnGroup(
        [name], lambda _, start, stop: [read(start, stop)], row_bytes, guesses_text, chunk_rows
    )


def in_memory(columns: Mapping[str, Column]) -> ColumnGroup:
    """Columns that have been read already."""
    return ColumnGroup(
        list(columns), lambda names, *span: [columns[name].slice(*span) for name in names], 8
    )


def unique_name(name: str, taken: set[str]) -> str:
    """`name`, or else `name_2`, `name_3` and so on, which joins `taken`."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    taken.add(candidate)
    return candidate
