"""JSON files as tables, whose types come from all of them together."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial, wraps
from typing import NamedTuple, ParamSpec, TypeAlias, TypeVar

from tabular.caching import cached_property
from tabular.column import Batch, Schema
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map, thread_count
from tabular.dtypes import DataType
from tabular.errors import FormatError, LimitError
from tabular.formats.file import File
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Cut, Piece, ReadOptions, Request, Table
from tabular.formats.runs import Window, extent_of, windows_in_runs
from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.json.chunk import KEYS_AS_DATA, Chunk, Span, check_columns
from tabular_io.json.columns import Builder, conform_all
from tabular_io.json.cuts import JsonCut
from tabular_io.json.plan import Shape
from tabular_io.json.profile import Profile, doubts, infer
from tabular_io.json.reader import Reader, Work
from tabular_io.json.shard import Shard, Survey, warn
from tabular_io.json.slabs import Slabs
from tabular_io.json.vocabulary import Vocabularies

P = ParamSpec("P")
R = TypeVar("R")
# A chunk's profile, the keys that were passed over, and its rows unless it is mostly nulls.
_Guess: TypeAlias = tuple[Profile, list[str], Batch | None]

_PREVIEW_BYTES = 1 << 16
_BYTES_PER_SLOT = 9
# A chunk whose columns have more slots than this is mostly nulls: its keys are probably data.
_MOST_SLOTS_ON_A_GUESS = 1 << 24
_MOST_DOUBTS_SHOWN = 5


class _Part(NamedTuple):
    """A chunk, and its rows in the types that were guessed for it."""

    shard: Shard
    reader: Reader
    span: Span
    batch: Batch | None


def open_tables(files: Sequence[File], options: ReadOptions, lines: bool) -> list[Table]:
    return tables_of([Shard(file, options, lines) for file in files], options)


def tables_of(shards: list[Shard], options: ReadOptions) -> list[Table]:
    group = _Group(shards, options)
    return [JsonTable(shard, group) for shard in group.shards]


def within_recursion(function: Callable[P, R]) -> Callable[P, R]:
    """Types are built by recursion, which a raised limit on nesting can exhaust."""

    @wraps(function)
    def guarded(*arguments: P.args, **named: P.kwargs) -> R:
        try:
            return function(*arguments, **named)
        except RecursionError:
            advice = "declare the column as a string in schema="
            raise LimitError(f"this JSON's nesting is too deep for a type; {advice}") from None

    return guarded


class _Group:
    """The shards that were opened together, and their one schema."""

    def __init__(self, shards: list[Shard], options: ReadOptions) -> None:
        self.shards, self.options = shards, options
        self.name = shards[0].name + (" and other files" if shards[1:] else "")
        self._has_warned = False
        self._is_schema_assumed = False

    @cached_property
    def declared_schema(self) -> Schema | None:
        """The caller's schema, in the files' order, if it seems to be complete."""
        if not (declared := self.options.schema):
            return None
        seen: dict[str, object] = {}
        for shard in self.shards:
            seen |= dict.fromkeys(shard.first_keys(thresholds.json_sample_bytes))
            if not seen.keys() <= declared.keys():
                return None
        return Schema({name: declared[name] for name in {**seen, **declared}})

    @cached_property
    def surveys(self) -> dict[Shard, Survey]:
        surveys = parallel_map(lambda shard: shard.survey(), self.shards)
        return dict(zip(self.shards, surveys, strict=True))

    @cached_property
    def schema(self) -> Schema:
        if self.declared_schema is not None:
            self._is_schema_assumed = True
            return self.declared_schema
        total, count = Profile(), 0
        for shard, survey in self.surveys.items():
            count += total.absorb(survey.profile)
            check_columns(self.options.limits, count, shard.name)
            shard.warn_of_repeat(survey.repeated)
        return self.schema_of(total)

    def schema_of(self, table: Profile) -> Schema:
        """The final types, with a warning of any that are text for want of another."""
        if not table.count and all(shard.is_blank for shard in self.shards):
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

    def warn_of_undeclared(self, shard: Shard, keys: Sequence[str]) -> None:
        """Warn if a schema that was given out unchecked turns out to lack one of these keys."""
        missed = [key for key in keys if key not in self.options.schema]
        if missed and self._is_schema_assumed and not self._has_warned:
            self._has_warned = True
            warn(
                f"{shard.name}: the key {missed[0]!r} is left out, because schema= names every "
                "key at the start of the file and was taken to be complete; add it there"
            )

    def types_of(self, table: Profile, elsewhere: Profile | None = None) -> dict[str, DataType]:
        declared, others = self.options.schema, elsewhere.fields if elsewhere else {}
        fields = table.fields.items()
        return {
            name: declared.get(name) or infer(field, others.get(name)) for name, field in fields
        }


class JsonTable(Table):
    def __init__(self, shard: Shard, group: _Group) -> None:
        self._shard, self._group, self._options = shard, group, group.options

    @property
    @within_recursion
    def schema(self) -> Schema:
        return self._group.schema

    @property
    def row_count(self) -> int | None:
        if self._options.schema and (self._options.rejects.skipping or self._is_declared):
            return None
        return self._group.surveys[self._shard].profile.count

    @property
    def notes(self) -> Mapping[str, str]:
        return {"layout": self._shard.layout.shape.value, "encoding": self._shard.encoding}

    @property
    def _is_declared(self) -> bool:
        return self._group.declared_schema is not None

    def pieces(self, request: Request) -> Iterator[Piece]:
        schema = self.schema if request.columns is None else self.schema.select(request.columns)
        reader = self._shard.reader(self._shard.walked(schema))
        build = partial(self._shard.build, dict(schema), Vocabularies())
        if self._is_declared:
            self._shard.check_unchanged()
            yield from self._unsurveyed_pieces(reader, build)
            return
        for span, _ in self._surveyed_spans(schema):
            yield partial(self._read_span, reader, build, span)

    def _surveyed_spans(self, wanted: Collection[str]) -> list[tuple[Span, int]]:
        survey = self._group.surveys[self._shard]
        largest = max((rows for _, rows in survey.spans), default=0)
        self._check_memory(survey.profile, wanted, largest / max(survey.profile.count, 1))
        return [(span, rows) for span, rows in survey.spans if rows]

    def cuts(self, request: Request, about_bytes: int | None) -> list[Cut]:
        """Even a complete `schema=` takes a pass here, to find where records start."""
        shard, schema = self._shard, self.schema
        spans = self._surveyed_spans(schema if request.columns is None else request.columns)
        survey = self._group.surveys[shard]
        shard.warn_of_repeat(survey.repeated)
        self._group.warn_of_undeclared(shard, list(survey.profile.fields))
        whole = (Window(span, span.start.offset, span.stop, rows) for span, rows in spans)
        # Each cut of a file in another encoding would have to transcode all of it.
        is_divisible = shard.encoding == "utf-8" and shard.layout.shape is not Shape.COLUMNS
        runs = windows_in_runs(whole, about_bytes if is_divisible else None)
        return [Cut(partial(JsonCut, shard.layout, schema, run), *extent_of(run)) for run in runs]

    def _read_span(
        self,
        reader: Reader,
        build: Work[Batch],
        span: Span,
        workspace: Workspace,
    ) -> Batch:
        self._shard.check_unchanged()
        return reader.again(build, span, workspace)

    def _unsurveyed_pieces(self, reader: Reader, build: Work[Batch]) -> Iterator[Piece]:
        """With no pass to say where chunks start, each is read before it is handed out."""

        def work(chunk: Chunk, workspace: Workspace) -> tuple[Batch, list[str]]:
            return build(chunk, workspace), chunk.found.ignored

        for outcome in reader.in_parallel(work):
            batch, ignored = outcome.result
            self._shard.warn_of_repeat(outcome.repeated)
            self._group.warn_of_undeclared(self._shard, ignored)
            yield partial(_ready, batch)

    @within_recursion
    def read(self, request: Request) -> tuple[Schema, Batch]:
        if len(self._group.shards) > 1:
            return super().read(request)
        return self._read_guessing([self], request.columns)

    @within_recursion
    def read_together(
        self, tables: Sequence[Table], request: Request
    ) -> tuple[Schema, Batch] | None:
        own = [table for table in tables if isinstance(table, JsonTable)]
        is_one_group = len(own) == len(tables) == len(self._group.shards)
        return self._read_guessing(own, request.columns) if is_one_group else None

    def _read_guessing(
        self, tables: Sequence[JsonTable], wanted: Sequence[str] | None
    ) -> tuple[Schema, Batch]:
        """One pass over each of the group's shards, and another over the chunks that misled."""
        vocabularies, total, count = Vocabularies(), Profile(), 0
        is_large = (
            sum(table._shard.source.size for table in tables)
            > thresholds.json_least_slab_file_bytes
        )
        allocate = Slabs().empty if is_large else empty
        guesses = parallel_map(lambda table: table._guess(wanted, vocabularies, allocate), tables)
        for table, (survey, _) in zip(tables, guesses, strict=True):
            count += total.absorb(survey.profile)
            check_columns(self._options.limits, count, table._shard.name)
            table._shard.warn_of_repeat(survey.repeated)
        schema = self._final_schema(total, wanted)
        self._check_memory(total, schema)
        parts = [part for _, own in guesses for part in own]
        return schema, _joined(parts, dict(schema), vocabularies)

    def _guess(
        self,
        wanted: Sequence[str] | None,
        vocabularies: Vocabularies,
        allocate: Callable[..., Array],
    ) -> tuple[Survey, list[_Part]]:
        shard, survey = self._shard, Survey()
        shard.check_unchanged()
        known = (shard.remembered_survey or survey).profile
        reader = shard.reader(None if wanted is None else shard.walked(wanted))

        def build_on_a_guess(chunk: Chunk, workspace: Workspace) -> _Guess:
            table, ignored = shard.layout.table(chunk.found.rows), chunk.found.ignored
            if table.slots(table.count) > _MOST_SLOTS_ON_A_GUESS:
                return table, ignored, None
            kinds = self._group.types_of(table, known)
            builder = Builder(chunk, vocabularies, self._options, workspace, allocate)
            return table, ignored, builder.batch(table, kinds)

        # Long chunks spend less of their time under the GIL, and short ones stay in the cache.
        parts, scale = [], 2 if thread_count() <= 4 else 4
        for outcome in reader.in_parallel(build_on_a_guess, scale):
            table, ignored, batch = outcome.result
            shard.extend(survey, outcome, table)
            self._group.warn_of_undeclared(shard, ignored)
            parts.append(_Part(shard, reader, outcome.span, batch))
        return survey, parts

    def _final_schema(self, table: Profile, wanted: Sequence[str] | None) -> Schema:
        declared = self._group.declared_schema or Schema()
        if declared and not table.fields:
            schema = Schema(declared)
        else:
            schema = Schema({**declared, **self._group.schema_of(table)})
        if wanted is None:
            return schema
        # Only the whole schema can suggest a name for one that is missing.
        return (schema if schema.keys() >= set(wanted) else self.schema).select(wanted)

    @within_recursion
    def preview(self, rows: int) -> tuple[Batch, bool]:
        survey = self._shard.survey_start(_PREVIEW_BYTES, max(rows, 1))
        self._shard.warn_of_repeat(survey.repeated)
        is_alone = len(self._group.shards) == 1
        kinds = dict((self._group.schema_of if is_alone else self._group.types_of)(survey.profile))
        self._check_memory(survey.profile, kinds)
        reader = self._shard.reader(None)
        build = partial(self._shard.build, kinds, Vocabularies())
        batch = Batch.concat([reader.again(build, span) for span, _ in survey.spans])
        return batch.slice(0, rows), not (survey.is_whole and is_alone)

    def _check_memory(self, table: Profile, wanted: Collection[str], share: float = 1.0) -> None:
        fields = (field for name, field in table.fields.items() if name in wanted)
        slots = sum(table.count + field.slots(table.count) for field in fields)
        try:
            check_fits_memory(int(_BYTES_PER_SLOT * slots * share), self._shard.name)
        except LimitError as error:
            raise LimitError(f"{error}\n{KEYS_AS_DATA}") from None


def _joined(parts: list[_Part], kinds: dict[str, DataType], vocabularies: Vocabularies) -> Batch:
    """One batch of the final types, reading again the chunks whose guess was wrong."""

    def conformed(batch: Batch | None) -> Batch | None:
        if batch is None:
            return None
        columns = conform_all(batch.columns, len(batch), kinds, vocabularies)
        return None if columns is None else Batch(columns, len(batch))

    def again(k: int) -> Batch:
        shard, reader, span, _ = parts[k]
        return reader.again(partial(shard.build, kinds, vocabularies), span)

    batches = {k: conformed(part.batch) for k, part in enumerate(parts)}
    if wrong := [k for k, batch in batches.items() if batch is None]:
        batches.update(zip(wrong, parallel_map(again, wrong), strict=True))
        batches = {k: conformed(batch) for k, batch in batches.items()}
    return Batch.concat([batch for batch in batches.values() if batch is not None])


def _ready(batch: Batch, _: Workspace) -> Batch:
    return batch
