"""`CsvFile`: the type pass and the conversion pass over one file, and the reading of its splits."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

import numpy as np

from tabular.caching import cached_property
from tabular.column import Batch, Column, Schema, types
from tabular.dtypes import DataType
from tabular.errors import FormatError, SchemaError, suggestion
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Morsel, ReadOptions
from tabular.formats.scan.record_scanner import Boundary, RecordSplit, Visit, scan_records
from tabular.formats.scan.record_table import RecordFile, Survey
from tabular.formats.storage.file import File, changed
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.csv.convert.column_builder import ColumnBuilder
from tabular_io.csv.convert.strings import TextForm, choose_text_forms
from tabular_io.csv.inference.column_plans import ColumnPlan, parsed_type
from tabular_io.csv.inference.prober import Prober
from tabular_io.csv.inference.stats import FileStats
from tabular_io.csv.scanner.bad_records import report_faults
from tabular_io.csv.scanner.csv_scanner import (
    CsvBlock,
    CsvScanner,
    Misread,
    check_block,
    load_block,
)
from tabular_io.csv.settings import Leader, Settings, checked_settings
from tabular_io.csv.sniffer.csv_source import CsvSource, Sniffed, open_source, reopened, sniffed
from tabular_io.text_encoding import UTF_8

R = TypeVar("R")
Plans = Mapping[int, ColumnPlan]


def settings_of(options: ReadOptions) -> Settings:
    text = tuple(name for name, kind in options.schema.items() if types.is_text(parsed_type(kind)))
    return checked_settings(options.settings)._replace(text_columns=text)


class GuessFailed(Exception):
    """A cell does not convert to its declared type, perhaps since its spelling was misjudged."""


class CsvFile(RecordFile[FileStats]):
    """Columns are known here by position. With `at_least`, only so many bytes need be read."""

    def __init__(
        self,
        file: File,
        options: ReadOptions,
        at_least: int | None = None,
        leader: Leader | None = None,
    ) -> None:
        super().__init__(file, options)
        self.settings, self._at_least = settings_of(options)._replace(leader=leader), at_least
        #: Those of the whole file, once a pass has been over it.
        self.splits: list[RecordSplit] | None = None
        self._is_sampled = False

    @cached_property
    def source(self) -> CsvSource:
        return open_source(self.file, self.settings, self.options.limits, at_least=self._at_least)

    @cached_property
    def declared(self) -> dict[int, DataType]:
        schema = self.options.schema
        named = enumerate(self.source.names)
        return {column: parsed_type(schema[name]) for column, name in named if name in schema}

    @cached_property
    def findings(self) -> FileStats:
        """What the passes so far have learnt of the whole file."""
        return FileStats(self.new_prober().facts)

    @property
    def rows(self) -> int:
        return sum(split.rows for split in self.splits or ())

    @property
    def is_splittable(self) -> bool:
        """Each part of a file in another encoding would have to transcode all of it."""
        return self.source.encoding == UTF_8

    @property
    def cache_key(self) -> Hashable:
        return super().cache_key, self.file.name, self.settings

    def export_header(self) -> Sniffed:
        if not self._is_sampled and self.splits is None and self.source.names:
            with (space := Workspace()).scope():  # most misreadings show in the first rows
                self.retrying(lambda: self.sample(space))
        return sniffed(self.source)

    def import_header(self, header: Sniffed) -> None:
        if "source" in vars(self) and self.source.encoding == header["encoding"]:
            self.source = self.source._replace(**header)
        else:
            self._correct(reopened(header, self.file))
        self._is_sampled = True

    def as_leader(self) -> Leader | None:
        try:
            source = self.source
        except FormatError:  # reading it will report this
            return None
        leader = Leader(tuple(source.names), source.shape, tuple(source.units))
        return leader if source.has_header else None

    def line_at(self, offset: int) -> int:
        return self.source.lines.line_at(offset)

    def with_attrs(self, schema: Schema) -> Schema:
        return self.source.with_attrs(schema, bool(self.findings.repeats))

    def scanner(self) -> CsvScanner:
        return CsvScanner(self.source)

    def new_prober(self) -> Prober:
        return Prober(self.source, self.declared)

    def retrying(self, action: Callable[[], R]) -> R:
        """Run a pass, starting over if it finds that the sniffing was wrong."""
        while True:
            try:
                return action()
            except Misread as misread:
                self._correct(misread.source)

    def _correct(self, source: CsvSource) -> None:
        self.source = source
        self.splits = None
        for name in ("declared", "findings"):
            vars(self).pop(name, None)

    def sample(self, space: Workspace, size: int | None = None) -> CsvBlock:
        """The first block, of a size that depends on the file alone unless it is given."""
        source = self.source
        size = size or min(
            max((source.stop - source.start) // 256, thresholds.csv_sample_bytes[0]),
            thresholds.csv_sample_bytes[1],
        )
        block = load_block(source, source.start, min(source.start + size, source.stop), space)
        check_block(source, block)
        return block

    def probe_sample(self, prober: Prober, columns: Iterable[int]) -> int:
        """Examine the sample, and return a generous guess at the number of rows in the file."""
        source = self.source
        with (space := Workspace()).scope():
            block = self.sample(space)
            prober.examine(block.cells, tuple(columns))
        if block.end >= source.stop:
            return block.cells.rows
        size = source.stop - source.start
        return min(int(1.5 * block.cells.rows * size / (block.end - block.start)), size) + 64

    def survey(self, extent: RecordSplit | None = None) -> Survey[FileStats]:
        def examine_all() -> Survey[FileStats]:
            return self.examine(range(len(self.source.names)), extent)

        survey = examine_all() if extent else self.retrying(examine_all)
        self._is_sampled = True
        return survey

    def examine(
        self, columns: Iterable[int], extent: RecordSplit | None = None, rows: int | None = None
    ) -> Survey[FileStats]:
        """The splits, or enough of them for some rows, and the facts of some columns."""
        prober, examined = self.new_prober(), tuple(columns)
        findings = FileStats(prober.facts, set(examined))

        def work(visit: Visit[CsvBlock]) -> None:
            findings.has_faults |= visit.block.bad > 0
            report_faults(self.source, visit.block, {}, self.options.rejects)
            prober.examine(visit.block.cells, examined)

        return self._scan(findings, work, extent, rows)

    def count_digits(self, extent: RecordSplit | None, names: Collection[str]) -> Survey[FileStats]:
        """The second pass, for the rare columns that may be decimals."""
        prober, columns = self.new_prober(), self.uncounted(names)
        findings = FileStats(prober.facts, counted=set(columns))
        return self._scan(findings, lambda v: prober.count_digits(v.block.cells, columns), extent)

    def uncounted(self, names: Collection[str]) -> list[int]:
        known = self.declared.keys() | self.findings.counted
        return [c for c, name in enumerate(self.source.names) if name in names and c not in known]

    def complete(self, columns: Iterable[int]) -> None:
        """Make sure that the splits are known, and the facts of these columns."""
        missing = [column for column in columns if column not in self.findings.examined]
        if missing or self.splits is None:
            survey = self.examine(missing)
            self.findings.merge(survey.stats)
            self.splits = survey.splits

    def _scan(
        self,
        findings: FileStats,
        work: Callable[[Visit[CsvBlock]], None],
        extent: RecordSplit | None = None,
        rows: int | None = None,
    ) -> Survey[FileStats]:
        def noting_repeats(visit: Visit[CsvBlock]) -> None:
            findings.repeats.update(visit.block.repeats)
            work(visit)

        survey = Survey(findings)
        with closing(scan_records([self.scanner()], noting_repeats, extent)) as scan:
            for scanned in scan:
                survey.add(scanned)
                if rows is not None and scanned.split.before + scanned.split.rows >= rows:
                    break
        return survey

    def forms(self, plans: Plans, rows: int, streaming: bool) -> dict[int, TextForm]:
        return choose_text_forms(self.sample, plans, rows, streaming)

    def convert(
        self, plans: Plans, forms: Mapping[int, TextForm], capacity: int, guessing: bool
    ) -> tuple[dict[int, Column], int, list[int]]:
        """One pass that reads columns: those that came out, the row count, and the rows to drop.

        If `guessing`, it also adds to the findings, which then show whether the plans were right.
        """
        findings, dropped = self.findings, list[int]()
        prober = Prober(self.source, self.declared, findings.facts if guessing else None)
        # A guessed capacity is generous, so only what the columns will surely need is checked.
        check_fits_memory(
            sum(map(_least_row_bytes, plans.values())) * capacity // (1 + guessing), self.file.name
        )
        assembly = ColumnBuilder(self.source, plans, forms, capacity)

        def work(visit: Visit[CsvBlock]) -> None:
            unexamined, bad_cells = assembly.fill(visit, prober.task(visit.split.before))
            if guessing:
                if bad_cells:
                    raise GuessFailed
                findings.has_faults |= visit.block.bad > 0
                prober.examine(visit.block.cells, unexamined)
            report_faults(self.source, visit.block, bad_cells, self.options.rejects)
            dropped.extend([visit.split.before + row for row in bad_cells])

        survey = self._scan(findings, work)
        if guessing:
            self.splits = survey.splits
            findings.examined.update(plans)
        rows = survey.rows
        finished = ((column, assembly.finish(column, rows)) for column in plans)
        return {column: done for column, done in finished if done is not None}, rows, dropped

    def convert_settled(self, plans: Plans) -> tuple[dict[int, Column], list[int]]:
        """Columns whose plans are known to be right, and the rows to drop."""
        rows = self.rows
        forms = self.forms(plans, rows, streaming=False)
        columns, found, dropped = self.convert(plans, forms, rows, guessing=False)
        if abandoned := {column: plan for column, plan in plans.items() if column not in columns}:
            columns |= self.convert(abandoned, forms, rows, guessing=False)[0]
        if found != rows or len(columns) < len(plans):
            raise changed(self.file.name)
        return columns, dropped

    def convert_block(
        self, block: CsvBlock, plans: Plans, forms: Mapping[int, TextForm], space: Workspace
    ) -> tuple[dict[int, Column], Mapping[int, tuple[int, ColumnPlan]]]:
        """One block's columns, and its bad cells."""
        cells, visit = (
            block.cells,
            Visit(block, RecordSplit(Boundary(block.start), block.end), space),
        )
        task = self._spare_prober.task()
        assembly = ColumnBuilder(self.source, plans, forms, cells.rows)
        bad_cells = assembly.fill(visit, task).bad_cells
        finished = ((column, assembly.finish(column, cells.rows)) for column in plans)
        columns = {column: done for column, done in finished if done is not None}
        if rest := {column: plan for column, plan in plans.items() if column not in columns}:
            if not all(column in forms for column in rest):
                raise changed(self.file.name)
            columns |= self.convert_block(block, rest, {}, space)[0]
        return columns, bad_cells

    @cached_property
    def _spare_prober(self) -> Prober:
        """Takes the facts that converting gathers, where they are no longer needed."""
        return self.new_prober()

    def read_splits(
        self,
        types: Mapping[str, ColumnPlan],
        schema: Schema,
        splits: Iterable[RecordSplit] | None,
        limit: int | None,
    ) -> Iterator[Morsel]:
        wanted, splits = self.positions(schema), list(splits or ())
        plans, rows = self.plans_by_position(types, wanted), sum(split.rows for split in splits)
        forms = self.forms(plans, min(rows, limit or rows), streaming=True)

        if limit is not None and splits and not self.options.rejects.skipping:
            splits = self._first_rows(splits, limit)

        def read(split: RecordSplit, space: Workspace) -> Batch:
            block = load_block(self.source, split.start.offset, split.stop, space)
            if block.cells.rows != split.rows:
                raise changed(self.file.name)
            columns, bad_cells = self.convert_block(block, plans, forms, space)
            report_faults(self.source, block, bad_cells, self.options.rejects)
            return self.batch(columns, wanted, split.rows, list(bad_cells))

        return (partial(read, split) for split in splits)

    def _first_rows(self, splits: list[RecordSplit], rows: int) -> list[RecordSplit]:
        """The splits, or just the start of the first if that holds so many rows."""
        first = splits[0]
        if 8 * rows < first.rows:
            stop = first.start.offset + 2 * (rows + 1) * first.nbytes // first.rows
            with (space := Workspace()).scope():
                found = load_block(self.source, first.start.offset, stop, space).cells.rows
            if found >= rows:
                return [first._replace(stop=stop, rows=found)]
        return splits

    def positions(self, names: Iterable[str]) -> list[int]:
        known = {name: column for column, name in enumerate(self.source.names)}
        for name in (listed := list(names)):
            if name not in known:
                raise SchemaError(f"no column {name!r}{suggestion(str(name), known)}")
        return [known[name] for name in listed]

    def converted_columns(self, wanted: Sequence[int]) -> list[int]:
        """Which rows are skipped must not depend on which columns are wanted."""
        checked = self.declared if self.options.rejects.skipping else ()
        return list(dict.fromkeys([*wanted, *checked]))

    def plans_by_position(self, by_name: Mapping[str, ColumnPlan], wanted: Sequence[int]) -> Plans:
        names = self.source.names
        return {column: by_name[names[column]] for column in self.converted_columns(wanted)}

    def batch(
        self, columns: Mapping[int, Column], wanted: Iterable[int], rows: int, dropped: list[int]
    ) -> Batch:
        names = self.source.names
        batch = Batch({names[column]: columns[column] for column in wanted}, rows)
        return batch.take(np.delete(np.arange(rows), dropped)) if dropped else batch


def _least_row_bytes(plan: ColumnPlan) -> int:
    layout = types.fixed_layout(plan.type)
    return layout[0].itemsize if layout else np.dtype(np.int32).itemsize  # a dictionary's code
