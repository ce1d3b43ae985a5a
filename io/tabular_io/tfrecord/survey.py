"""The type pass: what each file holds, remembered for as long as the file is unchanged."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tabular.formats.file import File
from tabular.formats.protocol import ReadOptions
from tabular_io.tfrecord.blocks import Block, Span, Visit, find_spans, first_blocks, visit_blocks
from tabular_io.tfrecord.index import Index
from tabular_io.tfrecord.usage import Key, Usage, Usages, merge_usages

_MOST_REMEMBERED = 1 << 14

#: The spans of some blocks, each with its count of records.
Spans = Iterable[tuple[Span, int]]


class Summary(NamedTuple):
    """What one block holds. `firsts` has each kind's first record, counted in it, and offset."""

    rows: int
    foreign: int
    usages: Usages
    firsts: Mapping[tuple[Key, int], tuple[int, int]]


def summarise(index: Index) -> Summary:
    block, rows = index.block, index.first_rows()
    places = {row: block.place(row) for row in set(rows.values())}
    firsts = {at: (places[row][0] - block.span.first, places[row][1]) for at, row in rows.items()}
    return Summary(len(index), index.foreign, index.usages, firsts)


@dataclass
class Survey:
    """What one file holds. Each of `blocks` is a span's three numbers and its count of records."""

    rows: int = 0
    foreign: int = 0
    usages: dict[Key, Usage] = field(default_factory=dict)
    firsts: dict[tuple[Key, int], tuple[int, int]] = field(default_factory=dict)
    blocks: list[tuple[int, int, int, int]] = field(default_factory=list)

    def add(self, block: Block | Visit[Any], summary: Summary) -> None:
        _, start, stop, first = block.span
        self.blocks.append((start, stop, first, block.count))
        self.rows += summary.rows
        self.foreign += summary.foreign
        merge_usages(self.usages, summary.usages)
        for at, (number, offset) in summary.firsts.items():
            self.firsts.setdefault(at, (first + number, offset))

    def extend(self, later: Survey) -> None:
        """Add the survey of the next records, whatever number it gave to the first of them."""
        if not later.blocks:
            return
        shift = (sum(self.blocks[-1][2:]) if self.blocks else 1) - later.blocks[0][2]
        self.blocks += [(start, stop, first + shift, n) for start, stop, first, n in later.blocks]
        self.rows += later.rows
        self.foreign += later.foreign
        merge_usages(self.usages, later.usages)
        for at, (number, offset) in later.firsts.items():
            self.firsts.setdefault(at, (number + shift, offset))

    def spans(self, file: File) -> list[tuple[Span, int]]:
        """Each block's span, with its count of records."""
        return [(Span(file, *extent), count) for *extent, count in self.blocks]


_remembered: dict[Hashable, Survey] = {}


def recall(file: File, options: ReadOptions) -> Survey | None:
    return _remembered.get((file.cache_key, options.limits))


def remember(file: File, options: ReadOptions, survey: Survey) -> None:
    # A damaged file is passed over afresh, since the next caller may not be skipping.
    if survey.rows == sum(count for *_, count in survey.blocks):
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[file.cache_key, options.limits] = survey


def survey_files(files: Sequence[File], options: ReadOptions) -> dict[File, Survey]:
    known = {file: recall(file, options) for file in files}
    fresh = {file: Survey() for file, survey in known.items() if survey is None}
    for visit in visit_blocks(list(fresh), options, lambda block: summarise(Index(block))):
        options.limits.check("columns", len(fresh[visit.span.file].usages), visit.span.file.name)
        fresh[visit.span.file].add(visit, visit.result)
    for file, survey in fresh.items():
        remember(file, options, survey)
    return {file: survey or fresh[file] for file, survey in known.items()}


def survey_start(file: File, options: ReadOptions, rows: int) -> Survey:
    survey = Survey()
    for block in first_blocks(file, options, rows):
        survey.add(block, summarise(Index(block)))
    return survey


class Passes:
    """The passes that find out about some files before their rows are read."""

    def __init__(self, files: Sequence[File], options: ReadOptions) -> None:
        self.files = list(dict.fromkeys(files))
        self.options = options

    def is_remembered(self) -> bool:
        return all(recall(file, self.options) for file in self.files)

    def sample(self, file: File, rows: int) -> Survey:
        return survey_start(file, self.options, rows)

    def surveys(self) -> Mapping[File, Survey]:
        return survey_files(self.files, self.options)

    def spans(self, file: File) -> Spans:
        """A file's blocks, by a pass that looks only at the frames of its records."""
        return find_spans(file, self.options)
