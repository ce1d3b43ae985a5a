"""`Dataset`: all the files of a source as one table."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence

from tabular.caching import cached_property
from tabular.column import Batch, Schema
from tabular.errors import FormatError, SchemaError, TabularWarning, suggestion
from tabular.formats import registry
from tabular.formats.protocol import Format, Morsel, ReadOptions, Request, Table
from tabular.formats.rejects import describe
from tabular.formats.scan.hive_partitions import partition_columns
from tabular.formats.scan.open_inputs import Opened, options_for
from tabular.formats.scan.schema_merge import Conformer, Shard, merge_schemas
from tabular.formats.storage.file import AccessError, File


class Dataset(Table):
    """Shards matched by column name, with the caller's types and the folders' columns."""

    def __init__(self, opened: Sequence[Opened], options: ReadOptions) -> None:
        self.opened = opened
        self.options = options
        self.files = [each.file for each in opened]
        self.rejects = options.rejects
        more = f" and {len(opened) - 1} more" if len(opened) > 1 else ""
        self.name = self.files[0].name + more
        self._warned = 0
        self._keys = partition_columns([each.input.folders for each in opened], options.schema)
        self._partition_types = {name: column.type for name, column in self._keys.items()}
        self._is_one_table = len(opened) == 1 and not self._keys
        _check_options(opened, options)
        if not (self.files[0].size or options.schema or options.settings.get("raw")):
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
            own = self._open_tables(format, list(files.values()), options_for(format, self.options))
            tables.update(zip(files, own, strict=True))
        return [
            Shard(file, tables[k], {name: key.slice(k, k + 1) for name, key in self._keys.items()})
            for k, file in enumerate(self.files)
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
        named = [(shard.file.name, shard.table.schema) for shard in self.shards]
        merged = merge_schemas(named, overrides)
        kinds = dict(merged)
        for name, kind in self._partition_types.items():
            kinds.setdefault(name, overrides.get(name, kind))
        self._check_overrides(list(kinds))
        self.options.limits.check("columns", len(kinds), self.name)
        return Schema(kinds, merged.attrs, merged.column_attrs)

    @property
    def names(self) -> Sequence[str]:
        return self._all_shards[0].table.names if self._is_one_table else list(self.schema)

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

    def morsels(self, request: Request) -> Iterator[Morsel]:
        for shard in self.shards:
            yield from self.conformer.morsels(shard, request)

    @cached_property
    def conformer(self) -> Conformer:
        named = [(shard.file.name, shard.table.schema) for shard in self.shards]
        return Conformer(self.schema, self.options.schema, named)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        if request.columns is not None and len(set(request.columns)) < len(request.columns):
            raise SchemaError(f"columns= names a column twice: {list(request.columns)}")
        if not self._is_one_table:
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
