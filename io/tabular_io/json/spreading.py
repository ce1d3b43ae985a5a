"""The type pass in other processes: by file, and by ranges of the files that are large."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tabular.errors import FormatError
from tabular.formats.distant import DistantFile, Outcome, on_files
from tabular.formats.file import File
from tabular.formats.outlines import Unreadable, result_or_fault
from tabular.formats.protocol import ReadOptions, Spread, Table
from tabular.formats.seams import Course, Leg, Range, Seam, pass_over, range_bytes
from tabular.thresholds import thresholds
from tabular_io.json import reader, seams, table
from tabular_io.json.chunk import Place, Span, WrongGuess, check_columns
from tabular_io.json.plan import Layout, Plan, Shape
from tabular_io.json.profile import Profile
from tabular_io.json.shard import Shard, Survey


class _Found(NamedTuple):
    """The survey of a file or of a range, and the place in words of its repeated key."""

    survey: Survey
    repeated_at: str


class _Report(NamedTuple):
    """What a worker tells of a file. `found` is empty if it is left to be read by ranges."""

    layout: Layout
    encoding: str
    start: int
    is_blank: bool
    first_keys: list[str]
    found: list[_Found]


class _DistantShard(Shard):
    """Has the survey of a file that it never reads."""

    def __init__(self, file: File, report: _Report, options: ReadOptions, lines: bool) -> None:
        super().__init__(file, options, lines, report.layout)
        self._report, self._survey, self._repeated_at = report, Survey(is_whole=True), ""
        total = self._survey
        for survey, repeated_at in report.found:
            total.columns += total.profile.absorb(survey.profile)
            check_columns(options.limits, total.columns, self.name)
            total.spans += survey.spans
            total.repeated = total.repeated or survey.repeated
            self._repeated_at = self._repeated_at or repeated_at

    @property
    def encoding(self) -> str:
        return self._report.encoding

    @property
    def is_blank(self) -> bool:
        return self._report.is_blank

    def first_keys(self, size: int) -> list[str]:
        return self._report.first_keys

    def survey(self) -> Survey:
        return self._survey

    def where(self, offset: int) -> str:
        return self._repeated_at


def open_elsewhere(
    files: Sequence[DistantFile], options: ReadOptions, spread: Spread, lines: bool
) -> list[Table]:
    step = range_bytes(files)
    tasks = [(file, file.is_divisible and file.size > step) for file in files]
    outcomes = on_files(spread, partial(_report, lines=lines), tasks, options)
    left = {k: o.result for k, o in enumerate(outcomes) if o.result and not o.result.found}
    courses = [Course(files[k], Seam(report.start), report.layout) for k, report in left.items()]
    passed = pass_over(spread, _survey_range, courses, options, step)
    for (k, report), (legs, error, rejects) in zip(left.items(), passed, strict=True):
        outcomes[k] = Outcome(
            report._replace(found=[leg.found for leg in legs or ()]), error, rejects
        )
    reports = [result_or_fault(outcome, options.rejects) for outcome in outcomes]
    shards: list[Shard] = [
        _DistantShard(file, report, options, lines)
        for file, report in zip(files, reports, strict=True)
        if not isinstance(report, FormatError)
    ]
    tables = iter(table.tables_of(shards, options) if shards else ())
    return [Unreadable(r) if isinstance(r, FormatError) else next(tables) for r in reports]


@table.within_recursion
def _report(file: File, options: ReadOptions, is_large: bool, lines: bool) -> _Report:
    shard = Shard(file, options, lines)
    keys = shard.first_keys(thresholds.json_sample_bytes) if options.schema else []
    is_divisible = shard.encoding == "utf-8" and shard.layout.shape is not Shape.COLUMNS
    found = [] if is_large and is_divisible else [_found(shard, shard.survey())]
    return _Report(shard.layout, shard.encoding, shard.source.start, shard.is_blank, keys, found)


def _found(shard: Shard, survey: Survey) -> _Found:
    repeated_at = shard.where(survey.repeated[1]) if survey.repeated else ""
    return _Found(replace(survey, rejected=[]), repeated_at)


class _RangeReader(reader.Reader):
    def __init__(self, shard: Shard, records_before: int) -> None:
        options = shard.options
        plan = Plan.for_columns(shard.layout, options.schema, None)
        super().__init__(
            shard.source, plan, options.limits, options.rejects.skipping, options.rejects.add
        )
        self._shard, self._records = shard, records_before

    def guess(self, offset: int) -> Place | None:
        source, in_array = self._source, self._plan.in_array
        if offset >= source.size:
            return None
        if in_array:
            found = seams.guess_item(source, offset, self._shard.layout.record_size)
        else:
            found = seams.guess_value(source, offset)
        return Place(found, in_array) if found else None

    def profiles(
        self, start: Place, stop: int, is_guess: bool
    ) -> Iterator[reader.Outcome[Profile]]:
        place: Place | None = start
        while place and place.offset < stop:
            span = Span(place, min(place.offset + thresholds.json_split_bytes, stop))
            outcome = self._report(self._run(self._shard.profile, span, is_guess))
            yield outcome
            place = outcome.following


@table.within_recursion
def _survey_range(file: File, options: ReadOptions, extent: Range[Layout]) -> Leg[_Found] | None:
    shard = Shard(file, options, lines=False, layout=extent.context)
    walker, survey, records = _RangeReader(shard, extent.before), Survey(), 0
    start = Place(*extent.start) if extent.start else walker.guess(extent.offset)
    if start is None:
        return None
    # A guess need not be the very next record, so this range stops where the next will start.
    stop = (walker.guess(extent.stop) or Place(min(extent.stop, shard.source.size + 1))).offset
    following: Place | None = start
    try:
        for outcome in walker.profiles(start, stop, is_guess=extent.start is None):
            shard.extend(survey, outcome, outcome.result)
            following, records = outcome.following, records + outcome.rows + len(outcome.damaged)
    except WrongGuess:
        return None
    return Leg(
        Seam(*start), Seam(*following) if following else None, records, _found(shard, survey)
    )
