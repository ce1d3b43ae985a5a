"""A CSV file as a `Table`: read at once, streamed, or previewed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from tabular.caching import cached_property
from tabular.column import Batch, Column, Schema
from tabular.column.attrs_merge import stack_attrs
from tabular.column.layouts import nulls
from tabular.devices.locks import ProcessLock
from tabular.devices.pool import parallel_map
from tabular.formats.protocol import ReadOptions, Request, Table
from tabular.formats.scan.record_scanner import RecordSplit
from tabular.formats.scan.record_table import RecordShards, RecordTable
from tabular.formats.storage.file import File
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.csv.inference.column_plans import (
    ColumnPlan,
    describe_spellings,
    is_unsettled,
    needs_digits,
)
from tabular_io.csv.inference.prober import Prober
from tabular_io.csv.inference.resolve import kept_columns, plans_from, settle, warn_of_doubts
from tabular_io.csv.inference.stats import FileStats
from tabular_io.csv.reader import CsvFile, GuessFailed, Plans
from tabular_io.csv.scanner.bad_records import report_faults

# Enough for any preview but an enormous one, which then transcodes the whole file.
_PREVIEW_BYTES = 1 << 24


def open_tables(files: Sequence[File], options: ReadOptions) -> list[Table]:
    return _CsvShards(files, options).tables(CsvTable)


class _CsvShards(RecordShards[CsvFile]):
    """Columns of one name get one type."""

    def __init__(self, files: Sequence[File], options: ReadOptions) -> None:
        super().__init__(CsvFile, files, options)
        settings = self.readers[0].settings
        if len(files) > 1 and settings.header is None and not settings.names:
            leader = self.call(CsvFile.as_leader, self.readers[0])
            self.open_file = partial(CsvFile, leader=leader)
            self.readers[1:] = [self.open_file(file, options) for file in files[1:]]
        self.settled: dict[str, ColumnPlan] | None = None
        self._settling = ProcessLock()

    def plans(self, asking: CsvFile) -> dict[str, ColumnPlan]:
        """The plans by name, from a type pass over every file that can be read."""
        with self._settling:
            if self.settled is None:
                for reader, survey in self.surveys.items():
                    reader.findings, reader.splits = survey.stats, survey.splits
                readable = list(self.surveys)
                self.settled = settle(self, readable) if readable else {}
                if readable:
                    warn_of_doubts(self, readable, self.settled)
        self.survey_of(asking)
        return self.settled


class _Guess(NamedTuple):
    """The plans that a sample suggested, and what a pass made with them."""

    plans: Plans
    columns: dict[int, Column]
    rows: int
    dropped: list[int]


class CsvTable(RecordTable[CsvFile, _CsvShards]):
    @property
    def _is_declared(self) -> bool:
        return len(self._reader.declared) == len(self._reader.source.names)

    @cached_property
    def schema(self) -> Schema:
        reader = self._reader
        if self._is_declared:
            kinds = zip(reader.source.names, reader.declared.values(), strict=True)
            return reader.with_attrs(Schema(kinds))
        settled = self._shards.plans(reader)
        names = reader.source.names[: len(kept_columns(reader, reader.findings.facts))]
        return reader.with_attrs(Schema((name, settled[name].type) for name in names))

    @property
    def names(self) -> Sequence[str]:
        source = self._reader.source
        return list(self.schema if source.unnamed else source.names)

    @property
    def row_count(self) -> int | None:
        reader = self._reader
        if self._shards.on_workers:
            self._shards.plans(reader)
        # Unless the rows are converted, there is no knowing which of them are bad.
        if reader.splits is None or reader.findings.has_faults:
            return None
        return None if reader.declared and reader.options.rejects.skipping else reader.rows

    @property
    def notes(self) -> Mapping[str, str]:
        names = list(self.schema)
        settled = self._shards.settled or {}
        own = {name: settled[name] for name in names if name in settled}
        return self._reader.source.notes() | describe_spellings(own)

    def bind(
        self, request: Request, about_bytes: int | None = None
    ) -> tuple[dict[str, ColumnPlan], list[RecordSplit]]:
        reader, shards = self._reader, self._shards
        may_skip_pass = self._is_declared and not shards.on_workers
        if may_skip_pass and (bound := reader.retrying(lambda: self._bind_declared(request))):
            return bound
        settled = shards.plans(reader)
        return {name: settled[name] for name in reader.source.names}, reader.splits or []

    def _bind_declared(
        self, request: Request
    ) -> tuple[dict[str, ColumnPlan], list[RecordSplit]] | None:
        """Plans and splits with no type pass, unless the sample leaves some spelling open."""
        reader = self._reader
        reader.probe_sample(prober := reader.new_prober(), reader.declared)
        if self._shards.settled is not None or any(map(is_unsettled, prober.facts.seen.tolist())):
            return None
        by_name = plans_from([(reader, prober.facts)])
        if request.limit is None or reader.options.rejects.skipping or reader.source.all_quoted:
            reader.complete(())
        if not (splits := reader.splits):
            start = reader.examine((), rows=request.limit)
            splits, reader.findings.repeats = start.splits, start.stats.repeats
        warn_of_doubts(self._shards, [reader], {})
        return by_name, splits

    def read(self, request: Request) -> tuple[Schema, Batch]:
        reader, batch = self._reader, None
        if self._shards.settled is None and len(self._shards.readers) == 1:
            with suppress(GuessFailed):
                batch = reader.retrying(lambda: self._read_guessing(request))
        if batch is None:
            by_name = self._shards.plans(reader)
            wanted = reader.positions(self.select(request))
            columns, dropped = reader.convert_settled(reader.plans_by_position(by_name, wanted))
            batch = reader.batch(columns, wanted, reader.rows, dropped)
        reader.file.check_unchanged()
        return reader.with_attrs(batch.schema), batch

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
        settled = settle(self._shards, readers, wanted)
        schema = Schema((name, settled[name].type) for name in wanted)

        def finished(k: int) -> Batch:
            batch = own[k]._corrected(guesses[k], settled, own[k]._kept(request))
            own[k]._reader.file.check_unchanged()
            lacking = {n: nulls(schema[n], len(batch)) for n in schema if n not in batch.columns}
            return Batch({**batch.columns, **lacking}, len(batch)).select(schema)

        batches = parallel_map(finished, range(len(own)))
        warn_of_doubts(self._shards, readers, {name: settled[name] for name in schema})
        if any(r.source.asides or r.findings.repeats for r in readers):
            parts = (r.with_attrs(schema.select(_among(wanted, r.source.names))) for r in readers)
            schema = stack_attrs(schema, parts, "these files")
        return schema, Batch.concat(batches)

    def _read_guessing(self, request: Request) -> Batch:
        """Convert as the sample suggests, then read again the columns that prove otherwise."""
        reader = self._reader
        reader.positions(request.columns or ())
        guess = self._guess(request)
        settled = settle(
            self._shards, [reader], (reader.source.names[column] for column in guess.plans)
        )
        batch = self._corrected(guess, settled, self._kept(request))
        warn_of_doubts(self._shards, [reader], {name: settled[name] for name in batch.columns})
        return batch

    def _guessed(self, request: Request) -> _Guess:
        return self._reader.retrying(lambda: self._guess(request))

    def _guess(self, request: Request) -> _Guess:
        """One pass that converts those of the wanted columns that this file has."""
        reader = self._reader
        names, facts = reader.source.names, reader.findings.facts
        wanted = reader.positions(_among(request.columns, names))
        capacity = reader.probe_sample(
            Prober(reader.source, reader.declared, facts), reader.converted_columns(wanted)
        )
        plans = reader.plans_by_position(plans_from([(reader, facts)]), wanted)
        forms = reader.forms(plans, capacity, streaming=False)
        return _Guess(plans, *reader.convert(plans, forms, capacity, guessing=True))

    def _kept(self, request: Request) -> Sequence[str]:
        """The wanted columns that this file has, once a pass has examined them."""
        reader, names = self._reader, self._reader.source.names
        if request.columns is not None:
            return _among(request.columns, names)
        return names[: len(kept_columns(reader, reader.findings.facts))]

    def _corrected(
        self, guess: _Guess, settled: Mapping[str, ColumnPlan], names: Sequence[str]
    ) -> Batch:
        reader, wanted, dropped = self._reader, self._reader.positions(names), guess.dropped
        plans = reader.plans_by_position(settled, wanted)
        right = (c for c in guess.columns.keys() & plans if plans[c].reads_like(guess.plans[c]))
        columns = {column: guess.columns[column] for column in right}
        guess.columns.clear()
        if wrong := {column: plan for column, plan in plans.items() if column not in columns}:
            corrected, dropped = reader.convert_settled(wrong)
            columns |= corrected
        return reader.batch(columns, wanted, guess.rows, dropped)

    def preview(self, rows: int) -> tuple[Batch, bool]:
        own = self._reader
        reader = CsvFile(own.file, own.options, _PREVIEW_BYTES, own.settings.leader)
        batch, is_whole = reader.retrying(lambda: _preview(self._shards, reader, rows))
        is_cut = reader.source.file is not own.file and reader.source.file.size >= _PREVIEW_BYTES
        if is_cut and (len(batch) < rows or is_whole):
            batch, is_whole = own.retrying(lambda: _preview(self._shards, own, rows))
        is_final = is_whole and len(self._shards.readers) == 1
        return batch, not (is_final or len(reader.declared) == len(reader.source.names))


def _among(wanted: Sequence[str] | None, names: Sequence[str]) -> Sequence[str]:
    return names if wanted is None else list(filter(set(names).__contains__, wanted))


def _preview(shards: _CsvShards, reader: CsvFile, rows: int) -> tuple[Batch, bool]:
    """The first rows in the types of a sample, and whether that was the whole file."""
    source, size = reader.source, thresholds.csv_sample_bytes[0]
    every = tuple(range(len(source.names)))
    while True:
        with (space := Workspace()).scope():
            block, prober = reader.sample(space, size), reader.new_prober()
            cells, is_whole = block.cells, block.end >= source.stop
            repeats = set(block.repeats)
            prober.examine(cells, every)
            exact = [c for c in every if needs_digits(int(prober.facts.seen[c]))]
            prober.count_digits(cells, exact)
            by_name = plans_from([(reader, prober.facts)])
            plans = dict(enumerate(by_name.values()))
            columns, bad_cells = reader.convert_block(block, plans, {}, space)
            if cells.rows - len(bad_cells) >= rows or is_whole:
                report_faults(source, block, bad_cells, reader.options.rejects, rows)
                break
        size *= 4
    reader.findings.merge(FileStats(prober.facts, repeats=repeats))
    # Provisional types may not be in doubt once the rest is read, but the layout is settled.
    warn_of_doubts(shards, [reader], by_name if is_whole else {})
    batch = reader.batch(columns, kept_columns(reader, prober.facts), cells.rows, list(bad_cells))
    return batch.slice(0, rows), is_whole
