"""The type pass and the `Table` of any format of records, on threads or on a cluster's workers.

A format subclasses `RecordFile` for one file, `RecordShards` for the types of all its files, and
`RecordTable`. None of those asks where the bytes are read.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, Protocol, Self, TypeAlias, TypeVar

from tabular.caching import cached_property
from tabular.column import Schema
from tabular.devices.pool import parallel_map
from tabular.errors import FormatError
from tabular.formats.protocol import Morsel, ReadOptions, Request, Split, Table, Unreadable, runs_of
from tabular.formats.scan.record_scanner import Boundary, RecordScanner, RecordSplit, Scanned
from tabular.formats.storage.file import File
from tabular.progress import Progress, measured

_MOST_CACHED_FILES = 4096


class Mergeable(Protocol):
    def merge(self, later: Self, shift: int) -> None:
        """Add what the next records hold. They were numbered too low by `shift`."""


S = TypeVar("S", bound=Mergeable)
F = TypeVar("F", bound="RecordFile[Any]")
G = TypeVar("G", bound="RecordShards[Any]")
R = TypeVar("R")


@dataclass
class Survey(Generic[S]):
    """What a pass found in some consecutive splits. `following` is the record after them."""

    stats: S
    splits: list[RecordSplit] = field(default_factory=list)
    following: Boundary | None = None

    @property
    def rows(self) -> int:
        return sum(split.rows for split in self.splits)

    def add(self, scanned: Scanned[Any]) -> None:
        self.splits.append(scanned.split)
        self.following = scanned.following

    def extend(self, later: Survey[S], shift: int) -> None:
        self.stats.merge(later.stats, shift)
        self.splits += [split._replace(before=split.before + shift) for split in later.splits]
        self.following = later.following


#: A pass over an extent of a file, or with None over all of it. It pickles.
Pass: TypeAlias = Callable[[F, RecordSplit | None], Survey[Any]]

# The header and the survey of each file, with the most recently used last.
_cache: dict[Hashable, tuple[Any, Survey[Any]]] = {}


class RecordFile(ABC, Generic[S]):
    """One file of records. Making one reads nothing."""

    #: Whether the start of the file must be read before anything can be said of its table.
    has_header = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options = file, options

    @property
    def is_splittable(self) -> bool:
        """Whether a part of it can be read at the cost of that part."""
        return True

    def export_header(self) -> Any:
        """What the start of the file shows, for a process that will not read that. It pickles."""

    def import_header(self, header: Any) -> None:
        """Take what `export_header` gave."""

    @abstractmethod
    def scanner(self) -> RecordScanner[Any]: ...

    @abstractmethod
    def survey(self, extent: RecordSplit | None = None) -> Survey[S]:
        """The type pass."""

    @abstractmethod
    def read_splits(
        self, types: Any, schema: Schema, splits: Iterable[RecordSplit] | None, limit: int | None
    ) -> Iterator[Morsel]:
        """Some columns of some splits, given what `RecordTable.bind` gave."""

    @property
    def cache_key(self) -> Hashable:
        """Differs whenever the type pass might find something else."""
        file, options = self.file, self.options
        declared = tuple(options.schema.items())
        return type(self), file.identity, options.key, declared, options.limits

    def cached_survey(self) -> Survey[S] | None:
        return known[1] if (known := _cache.get(self.cache_key)) else None

    def cache_survey(self, survey: Survey[S]) -> None:
        # A damaged file is passed over afresh, so that its bad records are reported again.
        if not (self.file.is_recent or self.options.rejects.has(self.file.name)):
            _cache[self.cache_key] = self.export_header(), survey
            while len(_cache) > _MOST_CACHED_FILES:
                _cache.pop(list(_cache)[0], None)  # noqa: RUF015 (other threads change it)


def _type_pass(reader: RecordFile[S], extent: RecordSplit | None) -> Survey[S]:
    if extent is not None:
        return reader.survey(extent)
    if known := _cache.pop(reader.cache_key, None):
        _cache[reader.cache_key] = known
        reader.import_header(known[0])
        return known[1]
    reader.cache_survey(survey := reader.survey())
    return survey


class RecordShards(Generic[F]):
    """The files that were opened together. `open_file` pickles."""

    def __init__(
        self,
        open_file: Callable[[File, ReadOptions], F],
        files: Sequence[File],
        options: ReadOptions,
    ) -> None:
        self.open_file, self.options = open_file, options
        self.readers = [open_file(file, options) for file in files]
        self.on_workers = options.workers is not None
        #: When skipping, the files that cannot be read at all.
        self.errors: dict[F, FormatError] = {}

    def tables(self, make: Callable[[F, Self], Table]) -> list[Table]:
        readers = self.readers
        if self.on_workers and readers[0].has_header:
            # A compressed file is unpacked for each pass, so one brings its header and its types.
            self.readers = list(self.surveys)
        return [Unreadable(self.errors[r]) if r in self.errors else make(r, self) for r in readers]

    @cached_property
    def surveys(self) -> dict[F, Survey[Any]]:
        """What the type pass found in each file that can be read."""
        return self.run_pass(_type_pass, self.readers, is_first=True)

    def survey_of(self, reader: F) -> Survey[Any]:
        if (survey := self.surveys.get(reader)) is None:
            raise self.errors[reader]
        return survey

    def run_pass(
        self, work: Pass[F], readers: Sequence[F], is_first: bool = False
    ) -> dict[F, Survey[Any]]:
        """Pass over files all at once. Only the first pass may leave one out, as bad."""
        if workers := self.options.workers:
            outcomes = workers.run_pass(self.open_file, work, readers, is_first)
        else:
            with Progress(total=len(readers)) as files:
                attempt = files.counting(self.options.rejects.attempt)
                outcomes = parallel_map(attempt, [partial(work, r, None) for r in readers])
        surveys = {}
        for reader, outcome in zip(readers, outcomes, strict=True):
            if isinstance(outcome, Survey):
                surveys[reader] = outcome
            elif is_first:
                self.errors[reader] = outcome
            else:
                raise outcome
        return surveys

    def call(self, work: Callable[[F], R], reader: F) -> R:
        """Run work that pickles on one file, wherever that is read."""
        workers = self.options.workers
        return workers.call(self.open_file, work, reader) if workers else work(reader)


class RecordTable(Table, Generic[F, G]):
    """The rows of one file, in the types of all the shards."""

    def __init__(self, reader: F, shards: G) -> None:
        self._reader, self._shards, self._options = reader, shards, shards.options

    @abstractmethod
    def bind(
        self, request: Request, about_bytes: int | None = None
    ) -> tuple[Any, Iterable[RecordSplit] | None]:
        """What `read_splits` needs to know of the types, which pickles, and the splits.

        The splits may be left for it to find, unless the file is larger than `about_bytes`.
        """

    def morsels(self, request: Request) -> Iterator[Morsel]:
        schema = self.select(request)
        self._reader.file.check_unchanged()
        types, splits = self.bind(request)
        morsels = self._reader.read_splits(types, schema, splits, request.limit)
        yield from measured(morsels, len(splits) if isinstance(splits, list) else 0)

    def splits(self, request: Request, about_bytes: int | None) -> list[Split]:
        reader, (types, splits) = self._reader, self.bind(request, about_bytes)
        header = reader.export_header()
        opener = partial(_SplitsTable, self._shards.open_file, header, types, self.schema)
        if splits is None:
            return [Split(partial(opener, None), reader.file.size)]
        size = about_bytes if reader.is_splittable else None
        return [
            Split(partial(opener, run), sum(x.nbytes for x in run), sum(x.rows for x in run))
            for run in runs_of(splits, lambda split: split.nbytes, size)
        ]


class _SplitsTable(Table):
    """Some splits of a file, in another process than the one that settled their types."""

    def __init__(
        self,
        open_file: Callable[[File, ReadOptions], RecordFile[Any]],
        header: Any,
        types: Any,
        schema: Schema,
        splits: Sequence[RecordSplit] | None,
        file: File,
        options: ReadOptions,
    ) -> None:
        self._reader = open_file(file, options)
        self._reader.import_header(header)
        self._types, self._schema, self._splits = types, schema, splits

    @property
    def schema(self) -> Schema:
        return self._schema

    def morsels(self, request: Request) -> Iterator[Morsel]:
        schema = self.select(request)
        return self._reader.read_splits(self._types, schema, self._splits, request.limit)
