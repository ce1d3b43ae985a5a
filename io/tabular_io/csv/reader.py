"""`Reader`: the passes over one file."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import numpy as np

from tabular.caching import cached_property
from tabular.column import Batch, Column, types
from tabular.dtypes import DataType
from tabular.formats.file import File, changed
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import ReadOptions
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.csv import findings as remembered
from tabular_io.csv.assembly import Assembly, TextForm
from tabular_io.csv.chunks import Chunk, Misread, check_chunk, load_chunk
from tabular_io.csv.faults import report_faults
from tabular_io.csv.findings import Findings
from tabular_io.csv.plans import Plan, parsed_type
from tabular_io.csv.settings import Settings
from tabular_io.csv.source import Source, open_source
from tabular_io.csv.survey import Survey
from tabular_io.csv.text_forms import text_forms
from tabular_io.csv.walk import Span, Visit, lone_visit, walk

R = TypeVar("R")
Plans = Mapping[int, Plan]


class GuessFailed(Exception):
    """A cell does not convert to its declared type, perhaps since its spelling was misjudged."""


class Reader:
    """Columns are known here by position. With `at_least`, only so many bytes need be read."""

    def __init__(
        self, file: File, settings: Settings, options: ReadOptions, at_least: int | None = None
    ) -> None:
        self.file, self.settings, self.options = file, settings, options
        self._at_least = at_least

    @cached_property
    def source(self) -> Source:
        return open_source(self.file, self.settings, self.options.limits, at_least=self._at_least)

    @cached_property
    def declared(self) -> dict[int, DataType]:
        schema = self.options.schema
        named = enumerate(self.source.names)
        return {column: parsed_type(schema[name]) for column, name in named if name in schema}

    @cached_property
    def findings(self) -> Findings:
        """What the passes so far have learnt of the whole file."""
        return Findings(self.new_survey())

    def new_survey(self) -> Survey:
        return Survey(self.source, self.declared)

    def retrying(self, action: Callable[[], R]) -> R:
        """Run a pass, starting over if it finds that the sniffing was wrong."""
        while True:
            try:
                return action()
            except Misread as misread:
                self._correct(misread.source)

    def _correct(self, source: Source) -> None:
        self.source = source
        for name in ("declared", "findings"):
            vars(self).pop(name, None)

    def sample(self, space: Workspace, size: int | None = None) -> Chunk:
        """The first chunk, of a size that depends on the file alone unless it is given."""
        source = self.source
        size = size or min(
            max((source.stop - source.start) // 256, thresholds.csv_sample_bytes[0]),
            thresholds.csv_sample_bytes[1],
        )
        chunk = load_chunk(source, source.start, min(source.start + size, source.stop), space)
        check_chunk(source, chunk)
        return chunk

    def survey_sample(self, survey: Survey, columns: Iterable[int]) -> int:
        """Examine the sample, and return a generous guess at the number of rows in the file."""
        source = self.source
        with (space := Workspace()).scope():
            chunk = self.sample(space)
            survey.examine(chunk.cells, tuple(columns))
        if chunk.end >= source.stop:
            return chunk.cells.rows
        size = source.stop - source.start
        return min(int(1.5 * chunk.cells.rows * size / (chunk.end - chunk.start)), size) + 64

    def type_pass(self) -> None:
        """Learn the facts of every column, unless they are remembered from before."""
        key = remembered.key_of(self.file, self.settings, self.options)
        if known := remembered.recall(key):
            encoding, all_quoted, findings = known
            if encoding != self.source.encoding:
                self._correct(open_source(self.file, self.settings, self.options.limits, encoding))
            self.source, self.findings = self.source._replace(all_quoted=all_quoted), findings
        self.retrying(lambda: self.examine(range(len(self.source.names))))
        if self.file.size > thresholds.csv_sample_bytes[0]:
            remembered.keep(key, (self.source.encoding, self.source.all_quoted, self.findings))

    def examine(self, columns: Iterable[int]) -> None:
        """Make sure that the findings have the file's chunks, and the facts of these columns."""
        findings = self.findings
        missing = tuple(column for column in columns if column not in findings.examined)
        if missing or findings.spans is None:
            findings.spans = self.find_spans(missing)
            findings.examined.update(missing)

    def find_spans(self, columns: tuple[int, ...] = (), rows: int | None = None) -> list[Span]:
        """The file's chunks, or enough of them for some rows, examining some columns on the way."""
        findings = self.findings

        def visitor(visit: Visit) -> None:
            findings.has_faults |= visit.chunk.bad > 0
            report_faults(self.source, visit.chunk, {}, self.options.rejects)
            findings.survey.examine(visit.chunk.cells, columns)

        return walk(self.source, visitor, rows)

    def count_digits(self, columns: Iterable[int]) -> None:
        findings = self.findings
        if missing := [column for column in columns if column not in findings.counted]:

            def visitor(visit: Visit) -> None:
                findings.survey.count_digits(visit.chunk.cells, missing)

            walk(self.source, visitor)
            findings.counted.update(missing)

    def forms(self, plans: Plans, rows: int, streaming: bool) -> dict[int, TextForm]:
        return text_forms(self.source, self.sample, plans, rows, streaming)

    def convert(
        self, plans: Plans, forms: Mapping[int, TextForm], capacity: int, guessing: bool
    ) -> tuple[dict[int, Column], int, list[int]]:
        """One pass that reads columns: those that came out, the row count, and the rows to drop.

        If `guessing`, it also adds to the findings, which then show whether the plans were right.
        """
        findings, dropped = self.findings, list[int]()
        survey = findings.survey if guessing else self.new_survey()
        # A guessed capacity is generous, so only what the columns will surely need is checked.
        check_fits_memory(
            sum(map(_least_row_bytes, plans.values())) * capacity // (1 + guessing), self.file.name
        )
        assembly = Assembly(self.source, plans, forms, capacity)

        def visitor(visit: Visit) -> None:
            unexamined, bad_cells = assembly.fill(visit, survey.task(visit.first_row))
            if guessing:
                if bad_cells:
                    raise GuessFailed
                findings.has_faults |= visit.chunk.bad > 0
                survey.examine(visit.chunk.cells, unexamined)
            report_faults(self.source, visit.chunk, bad_cells, self.options.rejects)
            dropped.extend([visit.first_row + row for row in bad_cells])

        spans = walk(self.source, visitor)
        if guessing:
            findings.spans = spans
            findings.examined.update(plans)
        rows = sum(span.rows for span in spans)
        finished = ((column, assembly.finish(column, rows)) for column in plans)
        return {column: done for column, done in finished if done is not None}, rows, dropped

    def convert_settled(self, plans: Plans) -> tuple[dict[int, Column], list[int]]:
        """Columns whose plans are known to be right, and the rows to drop."""
        rows = self.findings.rows
        forms = self.forms(plans, rows, streaming=False)
        columns, found, dropped = self.convert(plans, forms, rows, guessing=False)
        if abandoned := {column: plan for column, plan in plans.items() if column not in columns}:
            columns |= self.convert(abandoned, forms, rows, guessing=False)[0]
        if found != rows or len(columns) < len(plans):
            raise changed(self.file.name)
        return columns, dropped

    def convert_chunk(
        self, chunk: Chunk, plans: Plans, forms: Mapping[int, TextForm]
    ) -> tuple[dict[int, Column], Mapping[int, tuple[int, Plan]]]:
        """One chunk's columns, and its bad cells."""
        cells, visit = chunk.cells, lone_visit(chunk)
        task = self._spare_survey.task()
        assembly = Assembly(self.source, plans, forms, cells.rows)
        bad_cells = assembly.fill(visit, task).bad_cells
        finished = ((column, assembly.finish(column, cells.rows)) for column in plans)
        columns = {column: done for column, done in finished if done is not None}
        if rest := {column: plan for column, plan in plans.items() if column not in columns}:
            if not all(column in forms for column in rest):
                raise changed(self.file.name)
            columns |= self.convert_chunk(chunk, rest, {})[0]
        return columns, bad_cells

    @cached_property
    def _spare_survey(self) -> Survey:
        """Takes the facts that converting gathers, where they are no longer needed."""
        return self.new_survey()

    def read_span(
        self, span: Span, plans: Plans, forms: Mapping[int, TextForm], space: Workspace
    ) -> tuple[dict[int, Column], list[int]]:
        chunk = load_chunk(self.source, span.start, span.end, space)
        if (chunk.end, chunk.cells.rows) != (span.end, span.rows):
            raise changed(self.file.name)
        columns, bad_cells = self.convert_chunk(chunk, plans, forms)
        report_faults(self.source, chunk, bad_cells, self.options.rejects)
        return columns, list(bad_cells)

    def batch(
        self, columns: Mapping[int, Column], wanted: Iterable[int], rows: int, dropped: list[int]
    ) -> Batch:
        names = self.source.names
        batch = Batch({names[column]: columns[column] for column in wanted}, rows)
        return batch.take(np.delete(np.arange(rows), dropped)) if dropped else batch


def _least_row_bytes(plan: Plan) -> int:
    layout = types.fixed_layout(plan.type)
    return layout[0].itemsize if layout else np.dtype(np.int32).itemsize  # a dictionary's code
