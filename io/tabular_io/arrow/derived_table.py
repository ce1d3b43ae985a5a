"""`DerivedTable`: a projection over a file's stored columns, which gives them their meaning.

It applies decoders, pandas' range index, and what a Delta log says of the file. A column that it
leaves as it is keeps its statistics and its place in the block scan; a derived one has neither.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np

from tabular import dtypes
from tabular.caching import cached_property
from tabular.column import Batch, Column, Schema
from tabular.column.arrow import naming_column
from tabular.column.arrow_foreign import share_out
from tabular.column.arrow_pandas import Decoder, RangeIndex, range_index
from tabular.column.layouts import nulls
from tabular.column.take import repeat
from tabular.errors import FormatError
from tabular.formats.protocol import (
    Condition,
    Morsel,
    ReadOptions,
    Request,
    Split,
    Table,
    UnitedShards,
    given_morsel,
    run_morsels,
)
from tabular.formats.scan.lakehouse import DeltaFile, has_zones
from tabular.formats.scan.pruning import ZoneMap
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular_io.arrow.arrow_table import ArrowTable


class Derived(NamedTuple):
    """A column that `steps` make of a stored one, of a constant of one row, or of an index."""

    source: str | Column | RangeIndex
    steps: tuple[Decoder, ...] = ()


class _Projection(NamedTuple):
    schema: Schema
    derived: Mapping[str, Derived]
    #: The numbers in the file of the rows that are left out, in order.
    deleted: Array | None = None


def open_derived(
    open_stored: Callable[[File, ReadOptions], ArrowTable], file: File, options: ReadOptions
) -> DerivedTable:
    return DerivedTable(open_stored(file, options))


class DerivedTable(Table):
    def __init__(self, stored: ArrowTable) -> None:
        self.stored, self.name = stored, stored.name

    @cached_property
    def _projection(self) -> _Projection:
        table = self.stored
        schema, metadata, rows = table.schema, table.metadata, table.file_rows
        derived = {name: Derived(name, (decode,)) for name, decode in table.decoders.items()}
        if derived:
            kinds = {name: x(nulls(schema[name], 0)).type for name, x in table.decoders.items()}
            schema = Schema({**schema, **kinds}, schema.attrs, schema.column_attrs)
        schema = share_out(schema, metadata, rows)
        if isinstance(logged := table.file.context, DeltaFile):
            from tabular_io.parquet.delta_columns import project_onto_log

            return _Projection(*project_onto_log(logged, schema, derived), logged.deleted)
        if index := range_index(schema, metadata, rows, self.name):
            schema = Schema({**schema, index.name: dtypes.int64}, schema.attrs, schema.column_attrs)
            derived[index.name] = Derived(index)
        return _Projection(schema, derived)

    @property
    def schema(self) -> Schema:
        return self._projection.schema

    @property
    def row_count(self) -> int | None:
        rows, deleted = self.stored.row_count, self._projection.deleted
        if deleted is None or rows is None:
            return rows
        return rows - len(_between(deleted, self.stored.first_row, rows))

    @property
    def notes(self) -> Mapping[str, str]:
        logged = self.stored.file.context
        own = {"Delta Lake version": str(logged.version)} if isinstance(logged, DeltaFile) else {}
        return {**own, **self.stored.notes}

    def unite(self, tables: Sequence[Table]) -> UnitedShards | None:
        own = [table for table in tables if isinstance(table, DerivedTable)]
        if len(own) < len(tables) or any(x._projection.deleted is not None for x in own):
            return None
        hidden = {name for table in own for name in table._projection.derived}
        return self.stored.unite_without([table.stored for table in own], hidden)

    def _is_as_stored(self, request: Request) -> bool:
        schema, derived, deleted = self._projection
        if request.columns is None:
            return schema is self.stored.schema
        named = (*request.columns, *(condition.column for condition in request.conditions))
        return deleted is None and all(name in schema and name not in derived for name in named)

    def _counts_rows(self, wanted: Schema) -> bool:
        """Whether each row's place in the file matters, so that none may be passed over."""
        _, derived, deleted = self._projection
        sources = (derived[name].source for name in wanted if name in derived)
        return deleted is not None or any(isinstance(x, RangeIndex) for x in sources)

    def _stored_request(self, request: Request, counts_rows: bool) -> Request | None:
        """None if a constant rules out the whole file."""
        derived, conditions = self._projection.derived, []
        for condition in request.conditions:
            source, steps = derived.get(condition.column) or Derived(condition.column)
            if isinstance(source, str) and not (steps or counts_rows):
                conditions.append(condition._replace(column=source))
            elif isinstance(source, Column) and _is_ruled_out(source, condition):
                return None
        sources = (derived[x].source if x in derived else x for x in self.select(request))
        columns = tuple(dict.fromkeys(x for x in sources if isinstance(x, str)))
        is_counted = len(conditions) == len(request.conditions) and self._projection.deleted is None
        return Request(columns, tuple(conditions), request.limit if is_counted else None)

    def morsels(self, request: Request) -> Iterator[Morsel]:
        if self._is_as_stored(request):
            return self.stored.morsels(request)
        counts_rows = self._counts_rows(wanted := self.select(request))
        if (stored := self._stored_request(request, counts_rows)) is None:
            return iter(())
        morsels = self.stored.morsels(stored)
        if counts_rows:
            return self._in_order(morsels, wanted)
        return (partial(self._read_morsel, morsel, wanted) for morsel in morsels)

    def _read_morsel(self, morsel: Morsel, wanted: Schema, workspace: Workspace) -> Batch:
        return self._project(morsel(workspace), wanted, 0)

    def _in_order(self, morsels: Iterator[Morsel], wanted: Schema) -> Iterator[Morsel]:
        first = self.stored.first_row
        with closing(run_morsels(morsels)) as batches:
            for batch in batches:
                if self.stored.options.rejects.has(self.name):
                    reason = "its pandas index or deletion vector goes by the places of the rows"
                    raise FormatError(self.name, f"no part of it can be skipped: {reason}")
                yield given_morsel(self._project(batch, wanted, first))
                first += len(batch)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        wanted = self.select(request)
        if self._is_as_stored(request):
            return wanted, self.stored.read(request)[1]
        stored = self._stored_request(request, counts_rows := self._counts_rows(wanted))
        if stored is None or (counts_rows and self.stored.options.rejects.skipping):
            return super().read(request)
        return wanted, self._project(self.stored.read(stored)[1], wanted, self.stored.first_row)

    def _project(self, batch: Batch, wanted: Schema, first: int) -> Batch:
        """The wanted columns of stored rows, the first of which has this number in the file."""
        _, derived, deleted = self._projection
        rows = np.arange(len(batch) if self._counts_rows(wanted) else 0)
        if deleted is not None and len(gone := _between(deleted, first, len(batch))):
            batch = batch.take(rows := np.delete(rows, gone - first))
        columns = {}
        for name in wanted:
            source, steps = derived.get(name) or Derived(name)
            if isinstance(source, RangeIndex):
                column = source.at(first + rows)
            else:
                column = batch[source] if isinstance(source, str) else repeat(source, len(batch))
            for step in steps:
                with self.stored.decoding(), naming_column(name):
                    column = step(column)
            columns[name] = column
        return Batch(columns, len(batch))

    def splits(self, request: Request, about_bytes: int | None) -> Sequence[Split] | None:
        # With no condition, each split is one run of the file's rows.
        if (stored := self._stored_request(request, self._counts_rows(self.schema))) is None:
            return []
        is_counted = self._projection.deleted is None
        return [
            Split(partial(open_derived, open_stored), nbytes, rows if is_counted else None)  # type: ignore[arg-type]
            for open_stored, nbytes, rows in self.stored.splits(stored, about_bytes) or ()
        ]


def _between(numbers: Array, first: int, count: int) -> Array:
    return numbers[slice(*np.searchsorted(numbers, [first, first + count]))]


def _is_ruled_out(constant: Column, condition: Condition) -> bool:
    if constant.null_count:
        return condition.test != "is_null"
    return has_zones(constant.type) and bool(ZoneMap.of_rows(constant).rules_out(condition)[0])
