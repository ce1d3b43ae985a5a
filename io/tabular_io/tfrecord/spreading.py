"""The passes over the shards, in other processes and by ranges of the files that are large."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from tabular.errors import FormatError
from tabular.formats.distant import DistantFile, on_files
from tabular.formats.file import File
from tabular.formats.outlines import result_or_fault
from tabular.formats.protocol import ReadOptions, Spread
from tabular.formats.seams import Course, Leg, Range, Seam, pass_over, range_bytes
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.tfrecord.blocks import Span, read_block
from tabular_io.tfrecord.index import Index
from tabular_io.tfrecord.salvage import next_header
from tabular_io.tfrecord.survey import Passes, Spans, Summary, Survey, summarise, survey_start


class DistantPasses(Passes):
    def __init__(self, files: Sequence[DistantFile], options: ReadOptions, spread: Spread) -> None:
        super().__init__(files, options)
        self._distant, self._spread = list(files), spread
        self._framed: dict[File, Survey] = {}

    def is_remembered(self) -> bool:
        return False

    def sample(self, file: File, rows: int) -> Survey:
        tasks = [(cast(DistantFile, file), rows)]
        [outcome] = on_files(self._spread, survey_start, tasks, self.options)
        found = result_or_fault(outcome, self.options.rejects)
        return Survey() if isinstance(found, FormatError) else found

    def surveys(self) -> Mapping[File, Survey]:
        return self._pass(self._distant, is_typed=True)

    def spans(self, file: File) -> Spans:
        """One call also passes over the other large files, whose turn is likely to come."""
        if file not in self._framed:
            large = (f for f in self._distant if f.is_divisible and f.size >= file.size // 2)
            self._framed |= self._pass([f for f in large if f not in self._framed], is_typed=False)
        return self._framed[file].spans(file)

    def _pass(self, files: Sequence[DistantFile], is_typed: bool) -> dict[File, Survey]:
        courses = [Course(file, Seam(0), is_typed) for file in files]
        passed = pass_over(self._spread, _survey_range, courses, self.options, range_bytes(files))
        surveys: dict[File, Survey] = {}
        for file, outcome in zip(files, passed, strict=True):
            survey = surveys[file] = Survey()
            if isinstance(legs := result_or_fault(outcome, self.options.rejects), FormatError):
                self.options.rejects.add(legs)
                continue
            for leg in legs:
                survey.extend(leg.found)
        return surveys


def _survey_range(file: File, options: ReadOptions, extent: Range[bool]) -> Leg[Survey] | None:
    stop = min(extent.stop, file.size)
    start = extent.start.offset if extent.start else next_header(file, extent.offset, stop)
    if start >= stop and not extent.start:
        return None
    survey, workspace = Survey(), Workspace()
    position, number = start, extent.before + 1
    while position < stop:
        span = Span(file, position, min(position + thresholds.tfrecord_split_bytes, stop), number)
        with workspace.scope():
            block = read_block(span, options, workspace)
            survey.add(block, summarise(Index(block)) if extent.context else Summary(0, 0, {}, {}))
        options.limits.check("columns", len(survey.usages), file.name)
        position, number = block.end, number + block.count
    following = Seam(position) if position < file.size else None
    return Leg(Seam(start), following, number - extent.before - 1, survey)
