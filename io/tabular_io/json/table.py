"""JSON files as tables, whose types come from all of them together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias, cast

from tabular.caching import cached_property
from tabular.column import Batch, Schema
from tabular.column.repetition import TextEncoder
from tabular.column.slabs import SlabAllocator
from tabular.devices.pool import parallel_map, thread_count
from tabular.dtypes import DataType
from tabular.errors import FormatError, LimitError
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Morsel, ReadOptions, Request, Table, given_morsel
from tabular.formats.scan.record_scanner import RecordSplit
from tabular.formats.scan.record_table import RecordShards, RecordTable, Survey
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular_io.json.convert.column_builder import Builder, conform_all, stream_encoder
from tabular_io.json.inference.path_profile import PathProfile, doubts, infer
from tabular_io.json.reader import TOO_DEEP, JsonFile, Stats, warn, within_recursion
from tabular_io.json.scanner.found_values import Found
from tabular_io.json.scanner.json_block import KEYS_AS_DATA, JsonBlock, check_columns
from tabular_io.json.scanner.json_scanner import JsonScanner
from tabular_io.json.scanner.walk_plan import RowShape

# What a block holds, the keys that were passed over, and its rows unless it is mostly nulls.
_Guess: TypeAlias = tuple[Stats, list[str], Batch | None]

_PREVIEW_BYTES = 1 << 16
_BYTES_PER_SLOT = 9
# A block whose columns have more slots than this is mostly nulls: its keys are probably data.
_MOST_SLOTS_ON_A_GUESS = 1 << 24
_MOST_DOUBTS_SHOWN = 5


class _GuessedSplit(NamedTuple):
    """A block, and its rows in the types that were guessed for it."""

    reader: JsonFile
    scanner: JsonScanner
    split: RecordSplit
    batch: Batch | None


def open_tables(files: Sequence[File], options: ReadOptions, lines: bool) -> list[Table]:
    return _JsonShards(files, options, lines).tables(JsonTable)


class _JsonShards(RecordShards[JsonFile]):
    """The shards have one schema."""

    def __init__(self, files: Sequence[File], options: ReadOptions, lines: bool) -> None:
        super().__init__(partial(JsonFile, lines=lines), files, options)
        self.name = files[0].name + (" and other files" if files[1:] else "")
        self._has_warned = False
        self._is_schema_assumed = False

    @cached_property
    def declared_schema(self) -> Schema | None:
        """The caller's schema, in the files' order, if it seems to be complete."""
        if not (declared := self.options.schema):
            return None
        seen: dict[str, object] = {}
        for shard in self.readers:
            seen |= dict.fromkeys(shard.first_keys)
            if not seen.keys() <= declared.keys():
                return None
        return Schema({name: declared[name] for name in {**seen, **declared}})

    @cached_property
    def schema(self) -> Schema:
        if self.declared_schema is not None:
            self._is_schema_assumed = True
            return self.declared_schema
        total, count = PathProfile(), 0
        for shard, survey in self.surveys.items():
            count += total.absorb(survey.stats.profile)
            check_columns(self.options.limits, count, shard.name)
            shard.warn_of_repeat(survey.stats)
        return self.schema_of(total)

    def schema_of(self, table: PathProfile) -> Schema:
        """The final types, with a warning of any that are text for want of another."""
        if not table.count and all(
            shard.is_blank for shard in self.readers if shard not in self.errors
        ):
            raise FormatError(self.name, "the file is empty: it holds no JSON value")
        declared = self.options.schema
        inferred = {name: field for name, field in table.fields.items() if name not in declared}
        found = [doubt for name, field in inferred.items() for doubt in doubts(field, name)]
        if found and not self._has_warned:
            self._has_warned = True
            shown = [
                f"{path!r} is read as text because {why}"
                for path, why in found[:_MOST_DOUBTS_SHOWN]
            ]
            more = f"; and {len(found) - len(shown):,} more" if len(found) > len(shown) else ""
            warn(f"{self.name}: column {'; '.join(shown)}{more}. Choose a type with schema=.")
        return Schema(self.types_of(table))

    def warn_of_undeclared(self, shard: JsonFile, keys: Sequence[str]) -> None:
        """Warn if a schema that was given out unchecked turns out to lack one of these keys."""
        missed = [key for key in keys if key not in self.options.schema]
        if missed and self._is_schema_assumed and not self._has_warned:
            self._has_warned = True
            warn(
                f"{shard.name}: the key {missed[0]!r} is left out, because schema= names every "
                "key at the start of the file and was taken to be complete; add it there"
            )

    def types_of(
        self, table: PathProfile, elsewhere: PathProfile | None = None
    ) -> dict[str, DataType]:
        declared, others = self.options.schema, elsewhere.fields if elsewhere else {}
        fields = table.fields.items()
        try:
            return {name: declared.get(name) or infer(x, others.get(name)) for name, x in fields}
        except LimitError:  # on the depth of a type
            raise LimitError(TOO_DEEP) from None


class JsonTable(RecordTable[JsonFile, _JsonShards]):
    @property
    @within_recursion
    def schema(self) -> Schema:
        if not self._is_declared:
            self._shards.survey_of(self._reader)
        return self._shards.schema

    @property
    def row_count(self) -> int | None:
        if self._options.schema and (self._options.rejects.skipping or self._is_declared):
            return None
        stats: Stats = self._shards.survey_of(self._reader).stats
        return stats.profile.count

    @property
    def notes(self) -> Mapping[str, str]:
        return {"layout": self._reader.layout.shape.value, "encoding": self._reader.encoding}

    @property
    def _is_declared(self) -> bool:
        return self._shards.declared_schema is not None

    def morsels(self, request: Request) -> Iterator[Morsel]:
        return self._unsurveyed_morsels(request) if self._is_declared else super().morsels(request)

    def bind(
        self, request: Request, about_bytes: int | None = None
    ) -> tuple[None, list[RecordSplit]]:
        """Even a complete `schema=` takes a pass here, to find where records start."""
        reader, schema = self._reader, self.select(request)
        survey = self._shards.survey_of(reader)
        profile, layout = survey.stats.profile, reader.layout
        reader.warn_of_repeat(survey.stats)
        self._shards.warn_of_undeclared(reader, list(profile.fields))
        rows = layout.length if layout.shape is RowShape.COLUMNS else 1
        splits = [x._replace(rows=x.rows * rows) for x in survey.splits if x.rows * rows]
        largest = max((split.rows for split in splits), default=0)
        self._check_memory(profile, schema, min(largest / max(profile.count, 1), 1))
        return None, splits

    def _unsurveyed_morsels(self, request: Request) -> Iterator[Morsel]:
        """With no pass to say where blocks start, each is read before it is handed out."""
        reader, kinds = self._reader, dict(self.select(request))
        reader.file.check_unchanged()
        encoder = stream_encoder(reader.source.size, kinds)

        def work(block: JsonBlock, workspace: Workspace) -> tuple[Batch, Stats, list[str]]:
            batch = reader.build(kinds, encoder, block, workspace)
            return batch, reader.examine(block), block.found.ignored

        for _, _, (batch, stats, ignored) in reader.scanner(reader.walked(kinds)).scan(work):
            reader.warn_of_repeat(stats)
            self._shards.warn_of_undeclared(reader, ignored)
            yield given_morsel(batch)

    @within_recursion
    def read(self, request: Request) -> tuple[Schema, Batch]:
        if len(self._shards.readers) > 1:
            return super().read(request)
        return self._read_guessing([self], request.columns)

    @within_recursion
    def read_together(
        self, tables: Sequence[Table], request: Request
    ) -> tuple[Schema, Batch] | None:
        own = [table for table in tables if isinstance(table, JsonTable)]
        is_one_group = len(own) == len(tables) == len(self._shards.readers)
        return self._read_guessing(own, request.columns) if is_one_group else None

    def _read_guessing(
        self, tables: Sequence[JsonTable], wanted: Sequence[str] | None
    ) -> tuple[Schema, Batch]:
        """One pass over each of the group's shards, and another over the blocks that misled."""
        size, total, count = sum(table._reader.source.size for table in tables), PathProfile(), 0
        encoder, allocate = TextEncoder(size), SlabAllocator(size).empty
        guesses = parallel_map(lambda table: table._guess(wanted, encoder, allocate), tables)
        for table, (stats, _) in zip(tables, guesses, strict=True):
            count += total.absorb(stats.profile)
            check_columns(self._options.limits, count, table._reader.name)
            table._reader.warn_of_repeat(stats)
        schema = self._final_schema(total, wanted)
        self._check_memory(total, schema)
        parts = [part for _, own in guesses for part in own]
        return schema, _joined(parts, dict(schema), encoder)

    def _guess(
        self,
        wanted: Sequence[str] | None,
        encoder: TextEncoder,
        allocate: Callable[..., Array],
    ) -> tuple[Stats, list[_GuessedSplit]]:
        reader, survey = self._reader, Survey(Stats())
        reader.file.check_unchanged()
        known = (reader.cached_survey() or survey).stats.profile
        # Long blocks spend less of their time under the GIL, and short ones stay in the cache.
        scale = 2 if thread_count() <= 4 else 4
        scanner = reader.scanner(None if wanted is None else reader.walked(wanted), scale)

        def build_on_a_guess(block: JsonBlock, workspace: Workspace) -> _Guess:
            stats, ignored = reader.examine(block), block.found.ignored
            if (table := stats.profile).slots(table.count) > _MOST_SLOTS_ON_A_GUESS:
                return stats, ignored, None
            kinds = self._shards.types_of(table, known)
            builder = Builder(block, encoder, self._options, workspace, allocate)
            return stats, ignored, builder.batch(cast(Found, table), kinds)

        parts = []
        for scanned in scanner.scan(build_on_a_guess):
            stats, ignored, batch = scanned.result
            reader.extend(survey, scanned, stats)
            self._shards.warn_of_undeclared(reader, ignored)
            parts.append(_GuessedSplit(reader, scanner, scanned.split, batch))
        return survey.stats, parts

    def _final_schema(self, table: PathProfile, wanted: Sequence[str] | None) -> Schema:
        declared = self._shards.declared_schema or Schema()
        if declared and not table.fields:
            schema = Schema(declared)
        else:
            schema = Schema({**declared, **self._shards.schema_of(table)})
        if wanted is None:
            return schema
        # Only the whole schema can suggest a name for one that is missing.
        return (schema if schema.keys() >= set(wanted) else self.schema).select(wanted)

    @within_recursion
    def preview(self, rows: int) -> tuple[Batch, bool]:
        reader, shards = self._reader, self._shards
        survey = reader.survey_start(_PREVIEW_BYTES, max(rows, 1))
        reader.warn_of_repeat(survey.stats)
        is_alone, profile = len(shards.readers) == 1, survey.stats.profile
        kinds = dict((shards.schema_of if is_alone else shards.types_of)(profile))
        self._check_memory(profile, kinds)
        scanner, build = reader.scanner(), partial(reader.build, kinds, TextEncoder(0))
        batch = Batch.concat([scanner.read(build, split) for split in survey.splits])
        return batch.slice(0, rows), not (survey.following is None and is_alone)

    def _check_memory(
        self, table: PathProfile, wanted: Collection[str], share: float = 1.0
    ) -> None:
        fields = (field for name, field in table.fields.items() if name in wanted)
        slots = sum(table.count + field.slots(table.count) for field in fields)
        try:
            check_fits_memory(int(_BYTES_PER_SLOT * slots * share), self._reader.name)
        except LimitError as error:
            raise LimitError(f"{error}\n{KEYS_AS_DATA}") from None


def _joined(parts: list[_GuessedSplit], kinds: dict[str, DataType], encoder: TextEncoder) -> Batch:
    """One batch of the final types, reading again the blocks whose guess was wrong."""

    def conformed(batch: Batch | None) -> Batch | None:
        if batch is None:
            return None
        columns = conform_all(batch.columns, len(batch), kinds, encoder)
        return None if columns is None else Batch(columns, len(batch))

    def again(k: int) -> Batch:
        reader, scanner, split, _ = parts[k]
        return scanner.read(partial(reader.build, kinds, encoder), split)

    batches = {k: conformed(part.batch) for k, part in enumerate(parts)}
    if wrong := [k for k, batch in batches.items() if batch is None]:
        batches.update(zip(wrong, parallel_map(again, wrong), strict=True))
        batches = {k: conformed(batch) for k, batch in batches.items()}
    return Batch.concat([batch for batch in batches.values() if batch is not None])
