"""A CSV file as a `Table`: read at once, streamed, or previewed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tabular.caching import cached_property
from tabular.column import Batch, Column, Schema
from tabular.column.layouts import nulls
from tabular.devices.locks import ProcessLock
from tabular.devices.pool import parallel_map
from tabular.errors import FormatError, SchemaError, suggestion
from tabular.formats.file import AccessError, File
from tabular.formats.protocol import Cut, Piece, ReadOptions, Request, Table
from tabular.formats.runs import Window, extent_of, windows_in_runs
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.csv.assembly import TextForm
from tabular_io.csv.cuts import CsvCut, Settled, converted_columns
from tabular_io.csv.encoding import UTF_8
from tabular_io.csv.faults import report_faults
from tabular_io.csv.inference import kept_columns, plans_from, settle, warn_of_doubts
from tabular_io.csv.plans import Plan, describe_spellings, is_unsettled, needs_digits
from tabular_io.csv.reader import GuessFailed, Plans, Reader
from tabular_io.csv.settings import checked_settings
from tabular_io.csv.source import sniffed
from tabular_io.csv.walk import Span

# Enough for any preview but an enormous one, which then transcodes the whole file.
_PREVIEW_BYTES = 1 << 24


def open_tables(files: Sequence[File], options: ReadOptions) -> list[Table]:
    settings = checked_settings(options.settings)
    return tables_of([Reader(file, settings, options) for file in files])


def tables_of(readers: Sequence[Reader]) -> list[Table]:
    shards = _Shards(readers)
    return [CsvTable(reader, shards) for reader in shards.readers]


class _Shards:
    """The files that were opened together, whose columns of one name get one type."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self.readers = readers
        self.settled: dict[str, Plan] | None = None
        self._errors: dict[Reader, FormatError] = {}
        self._settling = ProcessLock()

    def plans(self, asking: Reader) -> dict[str, Plan]:
        """The plans by name, from a type pass over every file that can be read."""
        with self._settling:
            if self.settled is None:
                parallel_map(self._type_pass, self.readers)
                readable = [reader for reader in self.readers if reader not in self._errors]
                self.settled = settle(readable) if readable else {}
                if readable:
                    warn_of_doubts(readable, self.settled)
        if asking in self._errors:
            raise self._errors[asking]
        return self.settled

    def _type_pass(self, reader: Reader) -> None:
        try:
            reader.type_pass()
        except FormatError as error:
            if not reader.options.rejects.skipping or isinstance(error, AccessError):
                raise
            self._errors[reader] = error


class _Guess(NamedTuple):
    """The plans that a sample suggested, and what a pass made with them."""

    plans: Plans
    columns: dict[int, Column]
    rows: int
    dropped: list[int]


class CsvTable(Table):
    def __init__(self, reader: Reader, shards: _Shards) -> None:
        self._reader, self._shards = reader, shards

    @property
    def _is_declared(self) -> bool:
        return len(self._reader.declared) == len(self._reader.source.names)

    @cached_property
    def schema(self) -> Schema:
        reader = self._reader
        if self._is_declared:
            return Schema(zip(reader.source.names, reader.declared.values(), strict=True))
        settled = self._shards.plans(reader)
        names = reader.source.names[: len(kept_columns(reader, reader.findings.survey.facts))]
        return Schema((name, settled[name].type) for name in names)

    @property
    def names(self) -> Sequence[str]:
        source = self._reader.source
        return list(self.schema if source.unnamed else source.names)

    @property
    def row_count(self) -> int | None:
        reader = self._reader
        # Unless the rows are converted, there is no knowing which of them are bad.
        if reader.findings.spans is None or reader.findings.has_faults:
            return None
        return None if reader.declared and reader.options.rejects.skipping else reader.findings.rows

    @property
    def notes(self) -> Mapping[str, str]:
        names = list(self.schema)
        settled = self._shards.settled or {}
        own = {name: settled[name] for name in names if name in settled}
        return self._reader.source.notes() | describe_spellings(own)

    def pieces(self, request: Request) -> Iterator[Piece]:
        reader = self._reader
        wanted = self._positions(self.schema if request.columns is None else request.columns)
        reader.file.check_unchanged()
        by_name, spans = self._plans_and_spans(request)
        plans = self._by_position(by_name, wanted)
        rows = sum(span.rows for span in spans)
        forms = reader.forms(plans, min(rows, request.limit or rows), streaming=True)
        for span in spans:
            yield partial(self._read_piece, span, wanted, plans, forms)

    def cuts(self, request: Request, about_bytes: int | None) -> list[Cut]:
        by_name, spans = self._plans_and_spans(request)
        source = self._reader.source
        plans = {name: by_name[name] for name in source.names}
        settled = Settled(
            sniffed(source._replace(skipped=b"", known_doubts=[])), self.schema, plans
        )
        whole = (Window(span, span.start, span.end, span.rows) for span in spans)
        # Each cut of a file in another encoding would have to transcode all of it.
        runs = windows_in_runs(whole, about_bytes if source.encoding == UTF_8 else None)
        return [Cut(partial(CsvCut, settled, run), *extent_of(run)) for run in runs]

    def _plans_and_spans(self, request: Request) -> tuple[dict[str, Plan], list[Span]]:
        reader = self._reader
        if self._is_declared and (started := reader.retrying(lambda: self._declared(request))):
            return started
        return self._shards.plans(reader), reader.findings.spans or []

    def _declared(self, request: Request) -> tuple[dict[str, Plan], list[Span]] | None:
        """Plans and chunks with no type pass, unless the sample leaves some spelling open."""
        reader = self._reader
        reader.survey_sample(survey := reader.new_survey(), reader.declared)
        if self._shards.settled is not None or any(map(is_unsettled, survey.facts.seen.tolist())):
            return None
        by_name = plans_from([(reader, survey.facts)])
        if request.limit is None or reader.options.rejects.skipping or reader.source.all_quoted:
            reader.examine(())
        spans = reader.findings.spans or reader.find_spans(rows=request.limit)
        warn_of_doubts([reader], {})
        return by_name, spans

    def _read_piece(
        self,
        span: Span,
        wanted: Sequence[int],
        plans: Plans,
        forms: Mapping[int, TextForm],
        space: Workspace,
    ) -> Batch:
        columns, dropped = self._reader.read_span(span, plans, forms, space)
        return self._reader.batch(columns, wanted, span.rows, dropped)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        reader, batch = self._reader, None
        if self._shards.settled is None and len(self._shards.readers) == 1:
            with suppress(GuessFailed):
                batch = reader.retrying(lambda: self._read_guessing(request))
        if batch is None:
            by_name = self._shards.plans(reader)
            wanted = self._positions(self.schema if request.columns is None else request.columns)
            columns, dropped = reader.convert_settled(self._by_position(by_name, wanted))
            batch = reader.batch(columns, wanted, reader.findings.rows, dropped)
        reader.file.check_unchanged()
        return batch.schema, batch

    def read_together(
        self, tables: Sequence[Table], request: Request
    ) -> tuple[Schema, Batch] | None:
        own = [table for table in tables if isinstance(table, CsvTable)]
        # When skipping, the type pass is what finds the shards that cannot be read at all.
        if len(own) < len(tables) or self._shards.settled or self._reader.options.rejects.skipping:
            return None
        guesses = parallel_map(lambda table: table._guessed(request), own)
        names = dict.fromkeys(name for table in own for name in table._kept(request))
        if not names.keys() >= set(request.columns or ()):
            return None
        readers, wanted = self._shards.readers, _among(request.columns, list(names))
        settled = settle(readers, wanted)
        schema = Schema((name, settled[name].type) for name in wanted)

        def finished(k: int) -> Batch:
            batch = own[k]._corrected(guesses[k], settled, own[k]._kept(request))
            own[k]._reader.file.check_unchanged()
            lacking = {n: nulls(schema[n], len(batch)) for n in schema if n not in batch.columns}
            return Batch({**batch.columns, **lacking}, len(batch)).select(schema)

        batches = parallel_map(finished, range(len(own)))
        warn_of_doubts(readers, {name: settled[name] for name in schema})
        return schema, Batch.concat(batches)

    def _read_guessing(self, request: Request) -> Batch:
        """Convert as the sample suggests, then read again the columns that prove otherwise."""
        reader = self._reader
        self._positions(request.columns or ())
        guess = self._guess(request)
        settled = settle([reader], (reader.source.names[column] for column in guess.plans))
        batch = self._corrected(guess, settled, self._kept(request))
        warn_of_doubts([reader], {name: settled[name] for name in batch.columns})
        return batch

    def _guessed(self, request: Request) -> _Guess:
        return self._reader.retrying(lambda: self._guess(request))

    def _guess(self, request: Request) -> _Guess:
        """One pass that converts those of the wanted columns that this file has."""
        reader = self._reader
        names, survey = reader.source.names, reader.findings.survey
        wanted = self._positions(_among(request.columns, names))
        capacity = reader.survey_sample(survey, converted_columns(reader, wanted))
        plans = self._by_position(plans_from([(reader, survey.facts)]), wanted)
        forms = reader.forms(plans, capacity, streaming=False)
        return _Guess(plans, *reader.convert(plans, forms, capacity, guessing=True))

    def _kept(self, request: Request) -> Sequence[str]:
        """The wanted columns that this file has, once a pass has examined them."""
        reader, names = self._reader, self._reader.source.names
        if request.columns is not None:
            return _among(request.columns, names)
        return names[: len(kept_columns(reader, reader.findings.survey.facts))]

    def _corrected(self, guess: _Guess, settled: Mapping[str, Plan], names: Sequence[str]) -> Batch:
        reader, wanted, dropped = self._reader, self._positions(names), guess.dropped
        plans = self._by_position(settled, wanted)
        right = (c for c in guess.columns.keys() & plans if plans[c].reads_like(guess.plans[c]))
        columns = {column: guess.columns[column] for column in right}
        guess.columns.clear()
        if wrong := {column: plan for column, plan in plans.items() if column not in columns}:
            corrected, dropped = reader.convert_settled(wrong)
            columns |= corrected
        return reader.batch(columns, wanted, guess.rows, dropped)

    def preview(self, rows: int) -> tuple[Batch, bool]:
        own = self._reader
        reader = Reader(own.file, own.settings, own.options, at_least=_PREVIEW_BYTES)
        batch, is_whole = reader.retrying(lambda: _preview(reader, rows))
        is_cut = reader.source.file is not own.file and reader.source.file.size >= _PREVIEW_BYTES
        if is_cut and (len(batch) < rows or is_whole):
            batch, is_whole = own.retrying(lambda: _preview(own, rows))
        is_final = is_whole and len(self._shards.readers) == 1
        return batch, not (is_final or len(reader.declared) == len(reader.source.names))

    def _positions(self, names: Iterable[str]) -> list[int]:
        known = {name: column for column, name in enumerate(self._reader.source.names)}
        for name in (listed := list(names)):
            if name not in known:
                raise SchemaError(f"no column {name!r}{suggestion(str(name), known)}")
        return [known[name] for name in listed]

    def _by_position(self, by_name: Mapping[str, Plan], wanted: Sequence[int]) -> dict[int, Plan]:
        names = self._reader.source.names
        return {
            column: by_name[names[column]] for column in converted_columns(self._reader, wanted)
        }


def _among(wanted: Sequence[str] | None, names: Sequence[str]) -> Sequence[str]:
    return names if wanted is None else list(filter(set(names).__contains__, wanted))


def _preview(reader: Reader, rows: int) -> tuple[Batch, bool]:
    """The first rows in the types of a sample, and whether that was the whole file."""
    source, size = reader.source, thresholds.csv_sample_bytes[0]
    every = tuple(range(len(source.names)))
    while True:
        with (space := Workspace()).scope():
            chunk, survey = reader.sample(space, size), reader.new_survey()
            cells, is_whole = chunk.cells, chunk.end >= source.stop
            survey.examine(cells, every)
            exact = [c for c in every if needs_digits(int(survey.facts.seen[c]))]
            survey.count_digits(cells, exact)
            by_name = plans_from([(reader, survey.facts)])
            plans = dict(enumerate(by_name.values()))
            columns, bad_cells = reader.convert_chunk(chunk, plans, {})
            if cells.rows - len(bad_cells) >= rows or is_whole:
                report_faults(source, chunk, bad_cells, reader.options.rejects, rows)
                break
        size *= 4
    if is_whole:
        warn_of_doubts([reader], by_name)
    batch = reader.batch(columns, kept_columns(reader, survey.facts), cells.rows, list(bad_cells))
    return batch.slice(0, rows), is_whole
