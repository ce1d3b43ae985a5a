"""Schema adaptation: one shard's batches in the columns and the types of them all."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tabular.column import Batch, Column, Schema
from tabular.column.layouts import nulls
from tabular.column.take import repeat
from tabular.dtypes import DataType
from tabular.errors import ComputeError, FormatError, SchemaError
from tabular.formats.protocol import Morsel, Request, Table
from tabular.formats.scan.pruning import rules_out_value
from tabular.formats.scan.schema_merge import conflict, widened
from tabular.formats.storage.file import File
from tabular.memory.workspace import Workspace


class Shard(NamedTuple):
    file: File
    table: Table
    #: The values of its `key=value` folders, as columns of one row.
    partition: Mapping[str, Column]


class Conformer:
    """Gives a shard's rows the `schema` of all the `named` shards. It pickles, and stays small."""

    def __init__(
        self, schema: Schema, overridden: Collection[str], named: Sequence[tuple[str, Schema]]
    ) -> None:
        self.schema = schema
        self._overridden = set(overridden)
        #: For a column on which shards differ, the first file that has each of its types.
        self._firsts: dict[str, dict[DataType, str]] = {}
        for file, own in named:
            for name, kind in own.items() if len(named) > 1 else ():
                self._firsts.setdefault(name, {}).setdefault(kind, file)
        self._firsts = {name: kinds for name, kinds in self._firsts.items() if len(kinds) > 1}

    def wanted(self, request: Request) -> Schema:
        return self.schema if request.columns is None else self.schema.select(request.columns)

    def request_for(self, shard: Shard, request: Request) -> Request | None:
        """What to ask of a shard; None if its folders rule it out."""
        own = shard.table.schema
        keys = {name: value for name, value in shard.partition.items() if name not in own}
        # A condition is on the final type; a shard's statistics are in its own.
        held = {**own, **{name: value.type for name, value in keys.items()}}
        usable = [c for c in request.conditions if held.get(c.column) == self.schema[c.column]]
        if any(c.column in keys and rules_out_value(c, keys[c.column]) for c in usable):
            return None
        columns = tuple(name for name in self.wanted(request) if name in own)
        conditions = tuple(c for c in usable if c.column in own)
        # Rows are counted after all the conditions, so a shard that sees some cannot count.
        limit = request.limit if len(conditions) == len(request.conditions) else None
        return Request(columns, conditions, limit)

    def morsels(self, shard: Shard, request: Request) -> Iterator[Morsel]:
        wanted = self.wanted(request)
        if own := self.request_for(shard, request):
            for morsel in shard.table.morsels(own):
                yield partial(self._read_morsel, morsel, shard, wanted)

    def _read_morsel(self, morsel: Morsel, shard: Shard, wanted: Schema, space: Workspace) -> Batch:
        return self.conformed(morsel(space), shard, wanted)

    def conformed(self, batch: Batch, shard: Shard, wanted: Schema) -> Batch:
        columns = {}
        for name, kind in wanted.items():
            if name in batch.columns:
                columns[name] = self._as_type(batch[name], kind, name, shard)
            elif name in shard.partition:
                value = self._as_type(shard.partition[name], kind, name, shard)
                columns[name] = repeat(value, len(batch))
            else:
                columns[name] = nulls(kind, len(batch))
        return Batch(columns, len(batch))

    def _as_type(self, column: Column, kind: DataType, name: str, shard: Shard) -> Column:
        if column.type == kind:
            return column
        if name in self._overridden or name not in shard.table.names:
            from tabular.functions.scalar.cast import cast

            try:
                return cast(column, kind)
            except (ComputeError, SchemaError) as error:
                raise FormatError(shard.file.name, f"column {name!r}: {error}") from error
        try:
            return widened(column, kind)
        except ComputeError as error:
            typed = ((file, own) for own, file in self._firsts.get(name, {}).items())
            other = next((pair for pair in typed if pair[1] != column.type), ("another file", kind))
            raise conflict(name, (shard.file.name, column.type), other, f", and {error}") from error
