"""One file: its layout, and the pass that finds its types."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field
from typing import Any

from tabular.column import Batch
from tabular.dtypes import DataType
from tabular.errors import FormatError, TabularWarning
from tabular.formats.file import File
from tabular.formats.protocol import ReadOptions
from tabular.memory.workspace import Workspace
from tabular_io.json.chunk import Chunk, Span, check_columns
from tabular_io.json.columns import Builder
from tabular_io.json.layout import find_layout
from tabular_io.json.plan import Layout, Plan
from tabular_io.json.profile import Profile
from tabular_io.json.reader import Outcome, Reader
from tabular_io.json.source import Source
from tabular_io.json.vocabulary import Vocabularies

_MOST_REMEMBERED = 4096


@dataclass
class Survey:
    """What the chunks so far have shown. `spans` has each one's true start, and its rows."""

    profile: Profile = field(default_factory=Profile)
    spans: list[tuple[Span, int]] = field(default_factory=list)
    rejected: list[tuple[FormatError, bytes]] = field(default_factory=list)
    repeated: tuple[str, int] | None = None
    columns: int = 0
    is_whole: bool = False


# By a file's identity and the options that bear on its types.
_surveys: dict[Hashable, Survey] = {}
_layouts: dict[Hashable, Layout] = {}


class Shard:
    """Opening one reads nothing."""

    def __init__(
        self, file: File, options: ReadOptions, lines: bool, layout: Layout | None = None
    ) -> None:
        self.name, self.options = file.name, options
        self._file, self._lines = file, lines
        settings = options.key, tuple(options.schema.items()), options.limits
        self._key = file.cache_key, file.name, lines, options.rejects.skipping, settings
        self._source: Source | None = None
        self._layout = layout or _layouts.get(self._key)
        self._has_warned = False

    # Before Python 3.12, `cached_property` would let only one shard at a time compute these.
    @property
    def source(self) -> Source:
        self._source = self._source or Source(self._file)
        return self._source

    @property
    def layout(self) -> Layout:
        if self._layout is None:
            self._layout = find_layout(self.source, self.options, self._lines)
            _remember(_layouts, self._key, self._layout)
        return self._layout

    @property
    def encoding(self) -> str:
        return self.source.encoding

    @property
    def is_blank(self) -> bool:
        """Whether it has no value, though it should: JSON Lines with no rows has no bytes."""
        return self.source.start == self.source.size and not (self._lines and not self._file.size)

    def where(self, offset: int) -> str:
        return self.source.where(offset)

    def first_keys(self, size: int) -> list[str]:
        """The keys of the rows in so many bytes at the start."""
        return list(self.survey_start(size, 1).profile.fields)

    def reader(
        self,
        wanted: Collection[str] | None,
        reject: Callable[[FormatError, bytes], None] | None = None,
    ) -> Reader:
        """A reader of the wanted columns, or of all."""
        options, size = self.options, self.layout.record_size
        plan = Plan.for_columns(self.layout, options.schema, wanted)
        reject = reject or options.rejects.add
        return Reader(self.source, plan, options.limits, options.rejects.skipping, reject, size)

    def walked(self, wanted: Collection[str]) -> list[str]:
        """The columns to look at. A declared one can cost a row its place, wanted or not."""
        deciding = self.options.schema if self.options.rejects.skipping else {}
        return list(dict.fromkeys([*wanted, *deciding]))

    def build(
        self,
        kinds: dict[str, DataType],
        vocabularies: Vocabularies,
        chunk: Chunk,
        workspace: Workspace,
    ) -> Batch:
        table, declared = self.layout.table(chunk.found.rows), self.options.schema
        walked = {name: kinds.get(name) or declared[name] for name in self.walked(kinds)}
        batch = Builder(chunk, vocabularies, self.options, workspace).batch(table, walked)
        return batch.select(kinds)

    def profile(self, chunk: Chunk, _: Workspace) -> Profile:
        return self.layout.table(chunk.found.rows)

    def extend(self, survey: Survey, outcome: Outcome[Any], profile: Profile) -> None:
        """Add the next chunk to a survey."""
        survey.columns += survey.profile.absorb(profile)
        check_columns(self.options.limits, survey.columns, self.name)
        survey.spans.append((outcome.span, profile.count))
        survey.repeated = survey.repeated or outcome.repeated
        survey.is_whole = outcome.following is None

    @property
    def remembered_survey(self) -> Survey | None:
        return _surveys.get(self._key)

    def survey(self) -> Survey:
        """One pass over the whole file, unless that has been made before."""
        if survey := self.remembered_survey:
            for rejected in survey.rejected:
                self.options.rejects.add(*rejected)
            return survey
        fresh = Survey()

        def reject(error: FormatError, data: bytes) -> None:
            self.options.rejects.add(error, data)
            fresh.rejected.append((error, data))

        for outcome in self.reader(None, reject).in_parallel(self.profile):
            self.extend(fresh, outcome, outcome.result)
        _remember(_surveys, self._key, fresh)
        return fresh

    def survey_start(self, size: int, rows: int) -> Survey:
        """A survey of as many chunks, of this size, as hold so many rows; at least one."""
        survey = Survey()
        for outcome in self.reader(None).in_turn(self.profile, size):
            self.extend(survey, outcome, outcome.result)
            if survey.profile.count >= rows:
                break
        return survey

    def check_unchanged(self) -> None:
        """Raise unless what a survey found still holds."""
        self._file.check_unchanged()

    def warn_of_repeat(self, repeated: tuple[str, int] | None) -> None:
        if repeated and not self._has_warned:
            self._has_warned, (key, offset) = True, repeated
            warn(
                f"{self.where(offset)}: an object has the duplicate key {key!r}; wherever "
                "a key repeats, its last value is kept. To keep all, declare the object as a "
                "tb.Map or a string in schema=."
            )


def warn(message: str) -> None:
    warnings.warn(message, TabularWarning, stacklevel=2)


def _remember(memory: dict[Hashable, Any], key: Hashable, value: object) -> None:
    for oldest in list(memory)[:1] if len(memory) >= _MOST_REMEMBERED else ():
        memory.pop(oldest, None)
    memory[key] = value
