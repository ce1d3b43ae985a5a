"""`JsonFile`: one file's layout, and the pass that finds its types."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, NamedTuple, ParamSpec, TypeVar

from tabular.caching import cached_property
from tabular.column import Batch, Schema
from tabular.column.repetition import TextEncoder
from tabular.dtypes import DataType
from tabular.errors import LimitError, TabularWarning
from tabular.formats.protocol import Morsel, ReadOptions
from tabular.formats.scan.record_scanner import RecordSplit, Scanned
from tabular.formats.scan.record_table import RecordFile, Survey
from tabular.formats.storage.file import File
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.json.convert.column_builder import Builder, stream_encoder
from tabular_io.json.inference.path_profile import PathProfile
from tabular_io.json.scanner.json_block import JsonBlock, check_columns
from tabular_io.json.scanner.json_scanner import JsonScanner
from tabular_io.json.scanner.walk_plan import JsonLayout, RowShape, WalkPlan
from tabular_io.json.sniffer.find_layout import find_layout
from tabular_io.json.sniffer.json_source import JsonSource
from tabular_io.text_encoding import UTF_8, check_encoding

P = ParamSpec("P")
R = TypeVar("R")

TOO_DEEP = "this JSON's nesting is too deep for a type; declare the column as a string in schema="


@dataclass
class Stats:
    """What some blocks hold. `repeated` is a key that an object had twice, and its offset."""

    profile: PathProfile = field(default_factory=PathProfile)
    repeated: tuple[str, int] | None = None
    #: The place of that key in words, once it is known to be the first.
    repeated_at: str = ""
    columns: int = 0

    def merge(self, later: Stats, shift: int = 0) -> None:
        self.columns += self.profile.absorb(later.profile)
        if not self.repeated:
            self.repeated, self.repeated_at = later.repeated, later.repeated_at


class _Header(NamedTuple):
    layout: JsonLayout
    encoding: str
    is_blank: bool
    first_keys: list[str]


def within_recursion(function: Callable[P, R]) -> Callable[P, R]:
    """Types are built by recursion, which a raised limit on nesting can exhaust."""

    @wraps(function)
    def guarded(*arguments: P.args, **named: P.kwargs) -> R:
        try:
            return function(*arguments, **named)
        except RecursionError:
            raise LimitError(TOO_DEEP) from None

    return guarded


class JsonFile(RecordFile[Stats]):
    def __init__(self, file: File, options: ReadOptions, lines: bool) -> None:
        super().__init__(file, options)
        self.name, self._lines = file.name, lines
        self._has_warned = False
        asked = options.settings.get("encoding")
        self._asked_encoding = None if asked is None else check_encoding(asked)

    @cached_property
    def source(self) -> JsonSource:
        return JsonSource(self.file, self._asked_encoding)

    @cached_property
    def layout(self) -> JsonLayout:
        return find_layout(self.source, self.options, self._lines)

    @cached_property
    def encoding(self) -> str:
        return self.source.encoding

    @cached_property
    def is_blank(self) -> bool:
        """Whether it has no value, though it should: JSON Lines with no rows has no bytes."""
        return self.source.start == self.source.size and not (self._lines and not self.file.size)

    @cached_property
    def first_keys(self) -> list[str]:
        """The keys of the first rows, by which `schema=` is judged to be complete."""
        if not self.options.schema:
            return []
        return list(self.survey_start(thresholds.json_sample_bytes, 1).stats.profile.fields)

    @property
    def is_splittable(self) -> bool:
        """Each part of a file in another encoding would have to transcode all of it."""
        return self.encoding == UTF_8 and self.layout.shape is not RowShape.COLUMNS

    @property
    def cache_key(self) -> Hashable:
        return super().cache_key, self.name, self._lines, self._asked_encoding

    @within_recursion
    def export_header(self) -> _Header:
        return _Header(self.layout, self.encoding, self.is_blank, self.first_keys)

    def import_header(self, header: _Header) -> None:
        self.layout, self.encoding, self.is_blank, self.first_keys = header

    def scanner(self, wanted: Collection[str] | None = None, scale: int = 1) -> JsonScanner:
        """A scanner of the wanted columns, or of all."""
        options, size = self.options, self.layout.record_size
        plan = WalkPlan.for_columns(self.layout, options.schema, wanted)
        skipping, reject = options.rejects.skipping, options.rejects.add
        return JsonScanner(self.source, plan, options.limits, skipping, reject, size, scale)

    def walked(self, wanted: Collection[str]) -> list[str]:
        """The columns to look at. A declared one can cost a row its place, wanted or not."""
        deciding = self.options.schema if self.options.rejects.skipping else {}
        return list(dict.fromkeys([*wanted, *deciding]))

    def build(
        self,
        kinds: dict[str, DataType],
        encoder: TextEncoder,
        block: JsonBlock,
        workspace: Workspace,
    ) -> Batch:
        table, declared = self.layout.table(block.found.rows), self.options.schema
        walked = {name: kinds.get(name) or declared[name] for name in self.walked(kinds)}
        batch = Builder(block, encoder, self.options, workspace).batch(table, walked)
        return batch.select(kinds)

    def examine(self, block: JsonBlock, _: Workspace | None = None) -> Stats:
        repeated = block.found.repeated
        table = self.layout.table(block.found.rows)
        return Stats(table, repeated and (repeated[0], block.base + repeated[1]))

    def extend(self, survey: Survey[Stats], scanned: Scanned[Any], stats: Stats) -> None:
        """Add the next block to a survey."""
        survey.add(scanned)
        (total := survey.stats).merge(stats)
        check_columns(self.options.limits, total.columns, self.name)
        if total.repeated and not total.repeated_at:
            total.repeated_at = self.source.where(total.repeated[1])

    @within_recursion
    def survey(self, extent: RecordSplit | None = None) -> Survey[Stats]:
        survey = Survey(Stats())
        for scanned in self.scanner().scan(self.examine, extent):
            self.extend(survey, scanned, scanned.result)
        return survey

    def survey_start(self, size: int, rows: int) -> Survey[Stats]:
        """A survey of as many blocks, of this size, as hold so many rows; at least one."""
        survey = Survey(Stats())
        for scanned in self.scanner().scan_start(self.examine, size):
            self.extend(survey, scanned, scanned.result)
            if survey.stats.profile.count >= rows:
                break
        return survey

    def read_splits(
        self, types: None, schema: Schema, splits: Iterable[RecordSplit] | None, limit: int | None
    ) -> Iterator[Morsel]:
        scanner = self.scanner(self.walked(schema))
        splits = list(splits or ())
        encoder = stream_encoder(sum(split.nbytes for split in splits), schema)
        build = partial(self.build, dict(schema), encoder)
        return (partial(scanner.read, build, split) for split in splits)

    def warn_of_repeat(self, stats: Stats) -> None:
        if stats.repeated and not self._has_warned:
            self._has_warned, (key, offset) = True, stats.repeated
            warn(
                f"{stats.repeated_at or self.source.where(offset)}: an object has the duplicate "
                f"key {key!r}; wherever a key repeats, its last value is kept. To keep all, "
                "declare the object as a tb.Map or a string in schema=."
            )


def warn(message: str) -> None:
    warnings.warn(message, TabularWarning, stacklevel=2)
