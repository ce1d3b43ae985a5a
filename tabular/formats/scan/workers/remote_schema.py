"""What a process knows of tables whose files other processes open."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tabular.column import Schema
from tabular.errors import FormatError
from tabular.formats import registry
from tabular.formats.protocol import (
    Cut,
    Format,
    Piece,
    ReadOptions,
    Request,
    Spread,
    Table,
    Unreadable,
)
from tabular.formats.scan.workers.worker_file import DistantFile, on_files
from tabular.formats.scan.workers.worker_scan import WorkerPasses
from tabular.formats.storage.file import File

_Facts = tuple[Schema, int | None, Mapping[str, str]]


def open_elsewhere(
    format: Format, files: Sequence[DistantFile], options: ReadOptions, spread: Spread
) -> list[Table]:
    """`format.open`, with all the reading that it takes to know the types done through `spread`."""
    if format.of_records and format.open:
        tables = format.open(files, replace(options, workers=WorkerPasses(spread, options)))
        return [_Outline(file, table, options) for file, table in zip(files, tables, strict=True)]
    outcomes = on_files(spread, _describe, [(file, format.name) for file in files], options)
    described = (options.rejects.attempt(partial(x.taken, options.rejects)) for x in outcomes)
    known = (
        Unreadable(x) if isinstance(x, FormatError) else _Described(x, spread) for x in described
    )
    return [_Outline(file, table, options) for file, table in zip(files, known, strict=True)]


class _Described(Table):
    """What a worker has told of a table that takes its types from its own file."""

    def __init__(self, facts: _Facts, spread: Spread) -> None:
        self._facts, self.spread = facts, spread

    @property
    def schema(self) -> Schema:
        return self._facts[0]

    @property
    def row_count(self) -> int | None:
        return self._facts[1]

    @property
    def notes(self) -> Mapping[str, str]:
        return self._facts[2]

    def pieces(self, request: Request) -> Iterator[Piece]:
        raise AssertionError("an outline reads its rows through cuts")


class _Outline(Table):
    """A table that is `known` without its file. That is opened only while its rows are read."""

    def __init__(self, file: DistantFile, known: Table, options: ReadOptions) -> None:
        self.known, self._file, self._options = known, file, options

    @property
    def schema(self) -> Schema:
        return self.known.schema

    @property
    def row_count(self) -> int | None:
        return self.known.row_count

    @property
    def notes(self) -> Mapping[str, str]:
        return self.known.notes

    def cuts(self, request: Request, about_bytes: int | None) -> Sequence[Cut] | None:
        return self.known.cuts(request, about_bytes)

    def pieces(self, request: Request) -> Iterator[Piece]:
        for cut in _own_cuts(self._file, self, request, None):
            if table := open_cut(self._file, cut, self._options):
                yield from table.pieces(request)


def open_cut(file: DistantFile, cut: Cut, options: ReadOptions) -> Table | None:
    """The table of a cut, in this process; None if its whole file is skipped."""
    try:
        return cut.open(file.open(options.rejects), file.own(options))
    except FormatError as error:
        options.rejects.add(error)
        return None


def cuts_of(
    tasks: Sequence[tuple[DistantFile, Table, Request]], about_bytes: int, options: ReadOptions
) -> Iterator[Sequence[Cut]]:
    """The cuts of each file's table, for the request beside it."""
    asked, spread = {}, None
    for k, (file, table, request) in enumerate(tasks):
        is_large = file.is_divisible and file.size > about_bytes
        if is_large and isinstance(table, _Outline) and isinstance(table.known, _Described):
            asked[k], spread = (file, (file, request, about_bytes)), table.known.spread
    outcomes = on_files(spread, _cuts_there, list(asked.values()), options) if spread else []
    answers = dict(zip(asked, outcomes, strict=True))
    for k, task in enumerate(tasks):
        yield answers[k].taken(options.rejects) if k in answers else _own_cuts(*task, about_bytes)


def _cuts_there(
    file: File, options: ReadOptions, task: tuple[DistantFile, Request, int]
) -> Sequence[Cut]:
    distant, request, about_bytes = task
    return _own_cuts(distant, _open_whole(distant.format, file, options), request, about_bytes)


def _own_cuts(
    file: DistantFile, table: Table, request: Request, about_bytes: int | None
) -> Sequence[Cut]:
    cuts = table.cuts(request, about_bytes if file.is_divisible else None)
    if cuts is None:
        cuts = [Cut(partial(_open_whole, file.format), file.size, table.row_count)]
    if file.is_divisible:
        return cuts
    return [cut._replace(nbytes=file.size if file.is_sized else about_bytes or 0) for cut in cuts]


def _describe(file: File, options: ReadOptions, format: str) -> _Facts:
    table = _open_whole(format, file, options)
    return table.schema, table.row_count, dict(table.notes)


def _open_whole(format: str | None, file: File, options: ReadOptions) -> Table:
    opener = format and registry.get_format(format).open
    assert opener
    return opener([file], options)[0]
