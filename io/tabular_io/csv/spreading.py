"""The type pass in other processes: by file, and by ranges of the files that are large."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tabular.errors import FormatError
from tabular.formats.distant import DistantFile, Outcome, on_files
from tabular.formats.file import File
from tabular.formats.outlines import Unreadable, result_or_fault
from tabular.formats.protocol import ReadOptions, Spread, Table
from tabular.formats.runs import runs_of
from tabular.formats.seams import Course, Leg, Range, Seam, pass_over, range_bytes
from tabular.memory.workspace import Workspace
from tabular_io.csv.chunks import Misread, check_chunk, guess_chunk, load_chunk
from tabular_io.csv.encoding import UTF_8
from tabular_io.csv.facts import Facts
from tabular_io.csv.faults import report_faults
from tabular_io.csv.lines import LineCounter
from tabular_io.csv.plans import needs_digits
from tabular_io.csv.reader import Reader
from tabular_io.csv.settings import checked_settings
from tabular_io.csv.source import Sniffed, Source, reopened, sniffed
from tabular_io.csv.survey import Survey
from tabular_io.csv.table import tables_of
from tabular_io.csv.walk import Span, chunk_bytes

# A guess at where a record starts is judged by the records in this many bytes.
_TRIAL_BYTES = 1 << 16


class _Found(NamedTuple):
    """What a pass has found in a file or in a range of it."""

    facts: Facts
    spans: list[Span]
    has_faults: bool


class _Report(NamedTuple):
    """What a worker tells of a file. `found` is empty if it is left to be read by ranges."""

    sniffed: Sniffed
    #: The facts of the declared columns in the sample.
    sample: Facts
    found: list[_Found]


class _DistantReader(Reader):
    """Has all the findings of a file that it never reads."""

    def __init__(self, file: DistantFile, report: _Report, options: ReadOptions) -> None:
        super().__init__(file, checked_settings(options.settings), options)
        self.source = Source(file, file, lines=LineCounter(file), **report.sniffed)
        self.distant, self._sample = file, report.sample
        self.findings.spans = [span for found in report.found for span in found.spans]
        self.findings.examined.update(range(len(self.source.names)))
        for found in report.found:
            _absorb(self.findings.survey.facts, found.facts)
            self.findings.has_faults |= found.has_faults

    def type_pass(self) -> None:
        pass

    def survey_sample(self, survey: Survey, columns: Iterable[int]) -> int:
        _absorb(survey.facts, self._sample)
        return self.findings.rows


def open_elsewhere(
    files: Sequence[DistantFile], options: ReadOptions, spread: Spread
) -> list[Table]:
    checked_settings(options.settings)
    step = range_bytes(files)
    outcomes = _reports(files, options, spread, step)
    reports = [result_or_fault(outcome, options.rejects) for outcome in outcomes]
    readers = [
        _DistantReader(file, report, options)
        for file, report in zip(files, reports, strict=True)
        if not isinstance(report, FormatError)
    ]
    _count_digits(readers, options, spread, step)
    tables = iter(tables_of(readers))
    return [Unreadable(r) if isinstance(r, FormatError) else next(tables) for r in reports]


def _reports(
    files: Sequence[DistantFile], options: ReadOptions, spread: Spread, step: int
) -> list[Outcome[_Report]]:
    tasks = [(file, file.is_divisible and file.size > step) for file in files]
    outcomes = on_files(spread, _report, tasks, options)
    while left := {k: o.result for k, o in enumerate(outcomes) if o.result and not o.result.found}:
        courses = [Course(files[k], Seam(r.sniffed["start"]), r.sniffed) for k, r in left.items()]
        passed = pass_over(spread, _survey_range, courses, options, step)
        recoded = []
        for (k, report), (legs, error, rejects) in zip(left.items(), passed, strict=True):
            found = [leg.found for leg in legs or () if isinstance(leg.found, _Found)]
            if error:
                outcomes[k] = Outcome(None, error, rejects)
            elif not legs or not isinstance(corrected := legs[-1].found, dict):
                outcomes[k] = Outcome(report._replace(found=found), None, rejects)
            elif corrected["encoding"] == UTF_8:
                outcomes[k] = Outcome(report._replace(sniffed=corrected), None, [])
            else:
                recoded.append(k)
        whole = on_files(spread, _report, [(files[k], False) for k in recoded], options)
        for k, outcome in zip(recoded, whole, strict=True):
            outcomes[k] = outcome
    return outcomes


def _report(file: File, options: ReadOptions, is_large: bool) -> _Report:
    reader = Reader(file, checked_settings(options.settings), options)

    def sample() -> Facts:
        survey = reader.new_survey()
        if len(reader.declared) == len(reader.source.names):
            reader.survey_sample(survey, reader.declared)
        return survey.facts

    facts, found = reader.retrying(sample), []
    if not (is_large and reader.source.encoding == UTF_8 and reader.source.names):
        reader.type_pass()
        facts, findings = sample(), reader.findings
        found = [_Found(findings.survey.facts, findings.spans or [], findings.has_faults)]
    return _Report(sniffed(reader.source), facts, found)


def _reader(file: File, options: ReadOptions, known: Sniffed) -> Reader:
    reader = Reader(file, known["settings"], options)
    reader.source = reopened(known, file)
    return reader


def _survey_range(
    file: File, options: ReadOptions, extent: Range[Sniffed]
) -> Leg[_Found | Sniffed] | None:
    """A range's findings or, if it disproves the sniffing, how the file should have been read."""
    reader, space = _reader(file, options, extent.context), Workspace()
    source, survey = reader.source, reader.new_survey()
    stop, every = min(extent.stop, source.stop), tuple(range(len(source.names)))
    start = extent.start.offset if extent.start else _guess(source, extent.offset, stop, space)
    if start is None:
        return None
    position, spans, has_faults = start, [], False
    while position < stop:
        with space.scope():
            chunk = load_chunk(source, position, min(position + chunk_bytes(source), stop), space)
            try:
                check_chunk(source, chunk)
            except Misread as misread:
                return Leg(Seam(start), None, 0, sniffed(misread.source))
            report_faults(source, chunk, {}, options.rejects)
            survey.examine(chunk.cells, every)
        spans.append(Span(chunk.start, chunk.end, chunk.cells.rows))
        position, has_faults = chunk.end, has_faults or chunk.bad > 0
    following = Seam(position) if position < source.stop else None
    # Errors give lines, which are counted in the file, so records need no numbers.
    return Leg(Seam(start), following, 0, _Found(survey.facts, spans, has_faults))


def _guess(source: Source, offset: int, stop: int, space: Workspace) -> int | None:
    """Where a record seems to start: after the next line end, unless that seems to be in quotes."""
    if offset >= stop:
        return None
    limit = min(offset + _TRIAL_BYTES + int(4 * source.row_bytes), stop)
    with space.scope():
        trials = [guess_chunk(source, offset, limit, minds, space) for minds in (True, False)]
    best = min(filter(None, trials), key=lambda chunk: chunk.bad, default=None)
    return best.start if best else None


def _count_digits(
    readers: Sequence[_DistantReader], options: ReadOptions, spread: Spread, step: int
) -> None:
    """The second pass, for the rare columns that may be decimals."""
    seen: dict[str, int] = {}
    for reader in readers:
        for name, bits in zip(reader.source.names, reader.findings.survey.facts.seen, strict=True):
            seen[name] = seen.get(name, 0) | int(bits)
    owners, tasks = [], []
    for reader in readers:
        source, findings = reader.source, reader.findings
        exact = [c for c, name in enumerate(source.names) if needs_digits(seen[name])]
        if columns := [column for column in exact if column not in reader.declared]:
            findings.counted.update(columns)
            size = step if reader.distant.is_divisible and source.encoding == UTF_8 else None
            for spans in runs_of(findings.spans or (), lambda span: span.end - span.start, size):
                owners.append(findings.survey.facts)
                tasks.append((reader.distant, (sniffed(source), spans, columns)))
    for facts, outcome in zip(owners, on_files(spread, _digits_in, tasks, options), strict=True):
        _absorb(facts, outcome.taken(options.rejects))


def _digits_in(
    file: File, options: ReadOptions, task: tuple[Sniffed, list[Span], list[int]]
) -> Facts:
    known, spans, columns = task
    reader, space = _reader(file, options, known), Workspace()
    survey = reader.new_survey()
    for span in spans:
        with space.scope():
            survey.count_digits(load_chunk(reader.source, *span[:2], space).cells, columns)
    return survey.facts


def _absorb(total: Facts, more: Facts) -> None:
    np.bitwise_or(total.seen, more.seen, out=total.seen)
    np.maximum(total.whole_digits, more.whole_digits, out=total.whole_digits)
    np.maximum(total.places, more.places, out=total.places)
