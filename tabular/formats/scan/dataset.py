"""`Dataset`: all the files of a source as one table."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tabular.caching import cached_property
from tabular.column import Batch, Column, Schema
from tabular.column.take import take
from tabular.errors import FormatError, SchemaError, TabularWarning, suggestion
from tabular.formats import registry
from tabular.formats.protocol import (
    Format,
    Morsel,
    ReadOptions,
    Request,
    Statistics,
    Table,
    UnitedShards,
)
from tabular.formats.rejects import describe
from tabular.formats.scan.block_source import BlockSource
from tabular.formats.scan.constant_columns import ConstantColumns, path_column
from tabular.formats.scan.hive_partitions import partition_columns
from tabular.formats.scan.open_inputs import Opened, lists_files, options_for
from tabular.formats.scan.pruning import ZoneMap, rules_out_rows
from tabular.formats.scan.schema_merge import Conformer, Shard, merge_schemas
from tabular.formats.storage.file import AccessError, File
from tabular.jit import Array
from tabular.progress import Progress, measured


class _UnitedScan(NamedTuple):
    """The shards that the folders do not rule out, what to ask of them, and the wanted keys."""

    table: UnitedShards
    request: Request
    keys: Mapping[str, Column]


class Dataset(Table):
    """Shards matched by column name, with the caller's types and the folders' columns."""

    def __init__(self, opened: Sequence[Opened], options: ReadOptions) -> None:
        self.opened = opened
        self.options = options
        self.files = [file for each in opened for file in each.file.members]
        self.rejects = options.rejects
        more = f" and {len(self.files) - 1} more" if len(self.files) > 1 else ""
        self.name = self.files[0].name + more
        self._warned = 0
        self._keys = partition_columns([each.input.folders for each in opened], options.schema)
        if opened[0].input.stored and opened[0].input.stored.context:
            from tabular.formats.scan.lakehouse import logged_partitions

            self._keys |= logged_partitions([each.input.stored for each in opened])
        #: The column that is added to name each row's file. A table of files has its own.
        self._source = None if lists_files(opened[0].format) else options.source_column
        if self._source is not None:
            self._check_source_is_new(self._keys)
            self._keys[self._source] = path_column([each.file for each in opened])
        self._partition_types = {name: column.type for name, column in self._keys.items()}
        self._is_one_table = len(opened) == 1 and not self._keys
        _check_options(opened, options)
        has_columns = (
            options.schema or options.settings.get("raw") or opened[0].format.fits_any_file
        )
        if not (self.files[0].size or has_columns):
            message = f"{self.name}: the file is empty, so it has no rows and no columns"
            warnings.warn(f"{message}; name them with schema=", TabularWarning, stacklevel=5)
        if self.files[0].is_readable_here:
            _ = self._all_shards  # a bad setting is refused at once

    @cached_property
    def _all_shards(self) -> list[Shard]:
        """A format gets all of its files at once, to infer types across them."""
        tables: dict[int, Table] = {}
        for format in {each.format.name: each.format for each in self.opened}.values():
            files = {k: each.file for k, each in enumerate(self.opened) if each.format is format}
            with Progress(f"Opening {self.name}"):
                options = options_for(format, self.options)
                own = self._open_tables(format, list(files.values()), options)
            tables.update(zip(files, own, strict=True))
        return [
            Shard(file, tables[k], {name: key.slice(k, k + 1) for name, key in self._keys.items()})
            for k, (_, file, _) in enumerate(self.opened)
        ]

    def _open_tables(
        self, format: Format, files: list[File], options: ReadOptions
    ) -> Sequence[Table]:
        assert format.open is not None
        return format.open(files, options)

    @cached_property
    def shards(self) -> list[Shard]:
        """Those that can be read at all; when skipping, the others are rejects."""
        readable, errors = [], []
        for shard in self._all_shards:
            try:
                _ = shard.table.schema
                readable.append(shard)
            except FormatError as error:
                if not self.rejects.skipping or isinstance(error, AccessError):
                    raise
                errors.append(error)
        if not readable:
            raise errors[0]
        for fault in errors:
            self.rejects.add(fault)
        return readable

    @cached_property
    def schema(self) -> Schema:
        overrides = dict(self.options.schema)
        with Progress(f"Finding the types of {self.name}"):
            named = [(shard.file.name, shard.table.schema) for shard in self.shards]
        merged = merge_schemas(named, overrides)
        self._check_source_is_new(kinds := dict(merged))
        for name, kind in self._partition_types.items():
            kinds.setdefault(name, overrides.get(name, kind))
        self._check_overrides(list(kinds))
        self.options.limits.check("columns", len(kinds), self.name)
        return Schema(kinds, merged.attrs, merged.column_attrs)

    @property
    def names(self) -> Sequence[str]:
        return self._all_shards[0].table.names if self._is_one_table else list(self.schema)

    @property
    def path_column(self) -> str | None:
        default = "path" if lists_files(self.opened[0].format) else None
        return self.options.source_column or default

    @property
    def row_count(self) -> int | None:
        shards = self._all_shards if self._is_one_table else self.shards
        counts = [shard.table.row_count for shard in shards]
        return None if None in counts else sum(filter(None, counts))

    @property
    def notes(self) -> Mapping[str, str]:
        """The format and compression, then each format's own notes, as they are in any shard."""
        found: dict[str, dict[str, None]] = {}
        own = [
            {"format": each.format.name, "compression": each.input.compression}
            for each in self.opened
        ]
        for notes in (*own, *(shard.table.notes for shard in self.shards)):
            for name, text in notes.items():
                if text:
                    found.setdefault(name, {})[text] = None
        return {name: "; ".join(list(texts)[:5]) for name, texts in found.items()}

    @cached_property
    def _united(self) -> UnitedShards | None:
        """All the shards as one table, without the folders' columns or the caller's types."""
        tables = [shard.table for shard in self._all_shards]
        return None if self.rejects.skipping else tables[0].unite(tables)

    def _is_stored(self, name: str) -> bool:
        """Whether the united shards hold a column just as it is to be given."""
        return self._united is not None and self._united.schema.get(name) == self.schema[name]

    def _is_key(self, name: str) -> bool:
        """Whether the folders alone give a column, in its final type."""
        is_shadowed = self._united is None or name in self._united.schema
        return not is_shadowed and self._partition_types.get(name) == self.schema[name]

    def _united_scan(self, request: Request) -> _UnitedScan | None:
        """None if the shards are to be read one by one: they differ, or a column must be cast."""
        if (united := self._united) is None:
            return None
        wanted = self.select(request)
        keys = {
            name: self._keys[name]
            for name in wanted
            if not self._is_stored(name) and self._is_key(name)
        }
        columns = tuple(name for name in wanted if name not in keys)
        if not all(map(self._is_stored, columns)):
            return None
        conditions = tuple(c for c in request.conditions if self._is_stored(c.column))
        limit = request.limit if len(conditions) == len(request.conditions) else None
        is_out = np.zeros(len(self.files), np.bool_)
        for condition in request.conditions:
            if self._keys and self._is_key(condition.column):
                is_out |= rules_out_rows(self._keys[condition.column], condition)
        if is_out.any():
            if not len(left := np.flatnonzero(~is_out)):
                left, limit = np.zeros(1, np.int64), 0
            tables = [self._all_shards[k].table for k in left.tolist()]
            united = tables[0].unite(tables) or united
            keys = {name: take(key, left) for name, key in keys.items()}
        return _UnitedScan(united, Request(columns, conditions, limit), keys)

    def statistics(self, name: str) -> Statistics | None:
        if self._united is None:
            return None
        if not self._is_key(name):
            return self._united.statistics(name) if self._is_stored(name) else None
        zones, rows = ZoneMap.of_rows(self._keys[name]), self._shard_rows()
        zones = zones._replace(rows=rows, null_counts=zones.null_counts * rows)
        return zones.summary()._replace(
            distinct=len(set(zones.lowest[zones.null_counts == 0].tolist()))
        )

    def check_unchanged(self) -> None:
        for file in self.files:
            file.check_unchanged()

    def _shard_rows(self) -> Array:
        return np.array([shard.table.row_count for shard in self._all_shards], np.int64)

    def blocks(self, request: Request) -> BlockSource | None:
        if (scan := self._united_scan(request)) is None:
            return None
        if not scan.keys:
            return scan.table.blocks(scan.request)
        zones = {name: ZoneMap.of_rows(key) for name, key in scan.keys.items()}
        found = scan.table.shard_blocks(scan.request)
        return found and ConstantColumns(found[0], zones, found[1])

    def morsels(self, request: Request) -> Iterator[Morsel]:
        if (scan := self._united_scan(request)) and not scan.keys:
            yield from scan.table.morsels(scan.request)
            return
        for shard in measured(self.shards, len(self.shards)):
            yield from self.conformer.morsels(shard, request)

    @cached_property
    def conformer(self) -> Conformer:
        named = [(shard.file.name, shard.table.schema) for shard in self.shards]
        return Conformer(self.schema, self.options.schema, named)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        if request.columns is not None and len(set(request.columns)) < len(request.columns):
            raise SchemaError(f"columns= names a column twice: {list(request.columns)}")
        with Progress(f"Reading {self.name}"):
            return self._read(request)

    def _read(self, request: Request) -> tuple[Schema, Batch]:
        if not self._is_one_table:
            if united := self._read_united(request):
                return united
            tables = [shard.table for shard in self._all_shards]
            is_as_stored = not (self._partition_types or self.options.schema)
            together = tables[0].read_together(tables, request) if is_as_stored else None
            return together or super().read(request)
        [shard] = self._all_shards
        conditions = tuple(c for c in request.conditions if c.column not in self.options.schema)
        limit = request.limit if len(conditions) == len(request.conditions) else None
        found, batch = shard.table.read(Request(request.columns, conditions, limit))
        if not self.options.schema.keys() <= found.keys():
            self._check_overrides(self.names)
        schema = merge_schemas([(self.name, found)], dict(self.options.schema))
        return schema, Conformer(schema, self.options.schema, []).conformed(batch, shard, schema)

    def _read_united(self, request: Request) -> tuple[Schema, Batch] | None:
        scan = self._united_scan(request)
        if scan is None or (scan.keys and request != Request(request.columns)):
            return None
        _, batch = scan.table.read(scan.request)
        columns = dict(batch.columns)
        if scan.keys:
            shards = np.repeat(np.arange(len(self.files)), self._shard_rows())
            columns |= {name: take(key, shards) for name, key in scan.keys.items()}
        return (wanted := self.select(request)), Batch(columns, len(batch)).select(wanted)

    def preview(self, rows: int) -> tuple[Batch, bool]:
        """The first rows of the first shards. Later ones might add columns or widen types."""
        parts: list[tuple[Shard, Batch]] = []
        provisional = False
        for shard in self._all_shards:
            missing = rows - sum(len(batch) for _, batch in parts)
            if parts and not missing:
                provisional = True
                break
            batch, guessed = shard.table.preview(missing)
            self._check_source_is_new(batch.columns)
            parts.append((shard, batch))
            provisional |= guessed
        named = [(shard.file.name, batch.schema) for shard, batch in parts]
        folders = (self.name, Schema(self._partition_types))
        try:
            schema = merge_schemas([*named, folders], dict(self.options.schema))
        except SchemaError:
            return super().preview(rows)  # the guesses disagree, which the true types may not
        conformer = Conformer(schema, self.options.schema, named)
        batches = [conformer.conformed(batch, shard, schema) for shard, batch in parts]
        return Batch.concat(batches), provisional

    def warn_of_rejects(self) -> None:
        """Warn that records were skipped, unless that was already said of them all."""
        listed = self.rejects.listed()
        if len(listed) > self._warned:
            self._warned, first = len(listed), listed[0]
            count = "1 bad record:" if len(listed) == 1 else f"{len(listed):,} bad records, first"
            warnings.warn(f"skipped {count} {describe(first)}", TabularWarning, stacklevel=4)

    def _check_source_is_new(self, names: Collection[str]) -> None:
        if self._source in names:
            raise SchemaError(
                f"{self.name} has a column {self._source!r} already; "
                "give source_column= another name"
            )

    def _check_overrides(self, names: Sequence[str]) -> None:
        for name in self.options.schema.keys() - names:
            hint = suggestion(str(name), names)
            raise SchemaError(f"schema= names {name!r}, but {self.name} has no such column{hint}")


def _check_options(opened: Sequence[Opened], options: ReadOptions) -> None:
    firsts = {each.format.name: each for each in reversed(opened)}
    formats = {each.format.name: each.format for each in opened}
    known = [name for format in formats.values() for name in format.read_settings]
    registry.check_settings(options.settings, known, f"reading {' and '.join(formats)}")
    for format in formats.values():
        first = firsts[format.name].file
        if format.open is None:
            raise FormatError(first.name, f"{format.name} cannot be read as a table")
        if options.key is not None and not registry.takes_key(format):
            raise SchemaError(f"{first.name} is {format.name}, which has one table; leave out key=")
