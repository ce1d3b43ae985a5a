"""`Dataset`: all the files of a source as one table."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from copy import copy
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from tabular.caching import cached_property
from tabular.column import Batch, Schema, types
from tabular.devices.pool import parallel_map, parallel_stream, thread_count
from tabular.errors import FormatError, SchemaError, TabularWarning, suggestion
from tabular.formats import registry
from tabular.formats.distant import DistantFile, distant_file, open_if_room, open_shards
from tabular.formats.file import AccessError, File
from tabular.formats.limits import Limits
from tabular.formats.opening import RECORD_FORMATS, Opened, open_inputs, options_for
from tabular.formats.outlines import open_elsewhere
from tabular.formats.partitions import partition_columns
from tabular.formats.protocol import Format, Piece, ReadOptions, Request, Spread, Table
from tabular.formats.rejects import Rejects, describe
from tabular.formats.shards import Conformer, Shard
from tabular.formats.sources import Source, find_inputs
from tabular.formats.stores import StorageOptions
from tabular.formats.widening import merge_schemas
from tabular.thresholds import thresholds


def open_dataset(
    source: Source,
    *,
    format: str | None = None,
    key: str | None = None,
    schema: Mapping[str, Any] | None = None,
    on_error: str = "raise",
    limits: Limits | None = None,
    storage_options: StorageOptions = None,
    spread: Spread | None = None,
    **settings: Any,
) -> Dataset:
    """The table that a source holds. A setting of None is left to the format.

    With `spread`, this process only lists the files. All that it takes to find their formats and
    types is done through that, by file or by range of bytes.
    """
    options = read_options(key=key, schema=schema, on_error=on_error, limits=limits, **settings)
    asked = None if format is None else registry.get_format(format)
    opened = open_shards(find_inputs(source, storage_options), asked, options.rejects, spread)
    return Dataset(opened, options, spread)


def preview_source(
    source: Source,
    rows: int,
    format: str | None,
    options: ReadOptions,
    storage_options: StorageOptions = None,
) -> tuple[Batch, bool]:
    """The first rows and whether their types are provisional, from as little input as will do."""
    inputs = find_inputs(source, storage_options)
    asked = None if format is None else registry.get_format(format)
    with suppress(FormatError, SchemaError):  # the rest of the input may set these right
        start = open_inputs(inputs[:1], asked, Rejects(), at_least=thresholds.preview_bytes)
        is_whole = start[0].input.is_complete
        can_be_cut = start[0].format.name in RECORD_FORMATS
        if (len(inputs) > 1 and is_whole) or (can_be_cut and not is_whole):
            # A row beyond those wanted shows that the last of them was not cut.
            batch, _ = Dataset(start, replace(options, rejects=Rejects())).preview(rows + 1)
            if len(batch) > rows:
                return batch.slice(0, rows), True
    dataset = Dataset(open_shards(inputs, asked, options.rejects), options)
    preview = dataset.preview(rows)
    dataset.warn_of_rejects()
    return preview


def read_options(
    *,
    key: str | None = None,
    schema: Mapping[str, Any] | None = None,
    on_error: str = "raise",
    limits: Limits | None = None,
    **settings: Any,
) -> ReadOptions:
    """A caller's arguments, checked."""
    if on_error not in ("raise", "skip"):
        raise SchemaError(f"on_error must be 'raise' or 'skip', not {on_error!r}")
    if not isinstance(schema, Mapping | None):
        raise SchemaError("schema= maps column names to types, as in {'zip': 'string'}")
    if not isinstance(limits, Limits | None):
        raise SchemaError("limits= takes a tb.Limits(...)")
    kinds = {name: types.as_type(kind) for name, kind in (schema or {}).items()}
    given = {name: value for name, value in settings.items() if value is not None}
    return ReadOptions(key, kinds, limits or Limits(), Rejects(on_error == "skip"), given)


class Dataset(Table):
    """Shards matched by column name, with the caller's types and the folders' columns."""

    def __init__(
        self, opened: Sequence[Opened], options: ReadOptions, spread: Spread | None = None
    ) -> None:
        self.opened = opened
        self.options = options
        self.files = [each.file for each in opened]
        self.rejects = options.rejects
        more = f" and {len(opened) - 1} more" if len(opened) > 1 else ""
        self.name = self.files[0].name + more
        self._warned = 0
        self._by_file = {each.file: each for each in opened}
        self._keys = partition_columns([each.input.folders for each in opened], options.schema)
        self._partition_types = {name: column.type for name, column in self._keys.items()}
        self._is_one_table = len(opened) == 1 and not self._keys
        _check_options(opened, options)
        if not (self.files[0].size or options.schema or options.settings.get("raw")):
            message = f"{self.name}: the file is empty, so it has no rows and no columns"
            warnings.warn(f"{message}; name them with schema=", TabularWarning, stacklevel=4)
        self._spread, self._prefers_elsewhere = spread, False
        is_distant = spread is not None or isinstance(self.files[0], DistantFile)
        self._shards_here = None if is_distant else self._open_shards(self._open_here)

    @property
    def spread(self) -> Spread | None:
        """Where the passes that are still to be made will run; None for this process."""
        return self._spread

    @spread.setter
    def spread(self, spread: Spread | None) -> None:
        # Rows that have been counted have been passed over, so their seams are known too.
        is_surveyed = "shards" in vars(self) and self.row_count is not None
        self._spread, self._prefers_elsewhere = spread, spread is not None and not is_surveyed
        vars(self).pop("shards", None)

    @property
    def _all_shards(self) -> list[Shard]:
        if self._shards_here is None or self._prefers_elsewhere:
            return self._shards_elsewhere
        return vars(self).get("_shards_elsewhere", self._shards_here)  # type: ignore[no-any-return]

    @cached_property
    def _shards_elsewhere(self) -> list[Shard]:
        return self._open_shards(self._open_elsewhere)

    def _open_shards(
        self, opener: Callable[[Format, list[File], ReadOptions], Sequence[Table]]
    ) -> list[Shard]:
        """A format gets all of its files at once, to infer types across them."""
        tables: dict[int, Table] = {}
        for format in {each.format.name: each.format for each in self.opened}.values():
            files = {k: each.file for k, each in enumerate(self.opened) if each.format is format}
            listed = opener(format, list(files.values()), options_for(format, self.options))
            tables.update(zip(files, listed, strict=True))
        return [
            Shard(file, tables[k], {name: key.slice(k, k + 1) for name, key in self._keys.items()})
            for k, file in enumerate(self.files)
        ]

    def _open_here(
        self, format: Format, files: list[File], options: ReadOptions
    ) -> Sequence[Table]:
        assert format.open is not None
        return format.open(files, options)

    def _open_elsewhere(
        self, format: Format, files: list[File], options: ReadOptions
    ) -> Sequence[Table]:
        def spread(function: Callable[[Any], Any], items: list[Any]) -> list[Any]:
            return (self._spread or parallel_map)(function, items)

        return open_elsewhere(format, list(map(self.distant, files)), options, spread)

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

    def pieces(self, request: Request) -> Iterator[Piece]:
        streams = (self.conformer.pieces(shard, request) for shard in self.shards)
        if self._all_shards is self._shards_here or request.limit is not None:
            yield from chain.from_iterable(streams)
            return

        def started(pieces: Iterator[Piece]) -> Iterator[Piece]:
            return chain(list(islice(pieces, 1)), pieces)

        # A shard is decompressed for its first piece, which other threads can do ahead.
        with closing(parallel_stream(started, streams, ahead=thread_count())) as ready:
            yield from chain.from_iterable(ready)

    @cached_property
    def conformer(self) -> Conformer:
        named = [(shard.file.name, shard.table.schema) for shard in self.shards]
        return Conformer(self.schema, self.options.schema, named)

    def distant(self, file: File) -> DistantFile:
        """What another process needs to open one of the `files`."""
        return distant_file(self._by_file[file])

    def read(self, request: Request) -> tuple[Schema, Batch]:
        if request.columns is not None and len(set(request.columns)) < len(request.columns):
            raise SchemaError(f"columns= names a column twice: {list(request.columns)}")
        if self._shards_here is None and not (self._spread or "_shards_elsewhere" in vars(self)):
            formats = [each.format for each in self.opened]
            if all(format is formats[0] for format in formats):
                # Unpacking all at once, if there is room, spares doing so for each pass.
                inputs = [copy(each.input) for each in self.opened]
                if opened := open_if_room(inputs, formats[0], self.rejects):
                    return Dataset(opened, self.options).read(request)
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
