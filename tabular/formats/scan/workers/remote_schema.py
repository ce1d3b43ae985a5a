"""Remote schemas: workers infer a table's types, and the client plans with no bytes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from tabular.column import Schema
from tabular.errors import FormatError
from tabular.formats import registry
from tabular.formats.protocol import (
    Format,
    Morsel,
    ReadOptions,
    Request,
    Split,
    Table,
    Unreadable,
    WorkerMap,
)
from tabular.formats.scan.workers.worker_file import WorkerFile, on_files
from tabular.formats.scan.workers.worker_scan import WorkerPasses
from tabular.formats.storage.file import File

_Facts = tuple[Schema, int | None, Mapping[str, str]]


def open_on_workers(
    format: Format, files: Sequence[WorkerFile], options: ReadOptions, worker_map: WorkerMap
) -> list[Table]:
    """`format.open`, with all the reading for the types done through `worker_map`."""
    if format.of_records and format.open:
        tables = format.open(files, replace(options, workers=WorkerPasses(worker_map, options)))
        return [
            _RemoteTable(file, table, options) for file, table in zip(files, tables, strict=True)
        ]
    outcomes = on_files(worker_map, _describe, [(file, format.name) for file in files], options)
    described = (options.rejects.attempt(partial(x.taken, options.rejects)) for x in outcomes)
    known = (
        Unreadable(x) if isinstance(x, FormatError) else _Described(x, worker_map)
        for x in described
    )
    return [_RemoteTable(file, table, options) for file, table in zip(files, known, strict=True)]


class _Described(Table):
    """What a worker has told of a table that takes its types from its own file."""

    def __init__(self, facts: _Facts, worker_map: WorkerMap) -> None:
        self._facts, self.worker_map = facts, worker_map

    @property
    def schema(self) -> Schema:
        return self._facts[0]

    @property
    def row_count(self) -> int | None:
        return self._facts[1]

    @property
    def notes(self) -> Mapping[str, str]:
        return self._facts[2]

    def morsels(self, request: Request) -> Iterator[Morsel]:
        raise AssertionError("a remote table reads its rows through splits")


class _RemoteTable(Table):
    """A table that is `known` without its file. That is opened only while its rows are read."""

    def __init__(self, file: WorkerFile, known: Table, options: ReadOptions) -> None:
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

    def splits(self, request: Request, about_bytes: int | None) -> Sequence[Split] | None:
        return self.known.splits(request, about_bytes)

    def morsels(self, request: Request) -> Iterator[Morsel]:
        for split in _own_splits(self._file, self, request, None):
            if table := open_split(self._file, split, self._options):
                yield from table.morsels(request)


def open_split(file: WorkerFile, split: Split, options: ReadOptions) -> Table | None:
    """The table of a split, in this process; None if its whole file is skipped."""
    try:
        return split.open(file.open(options.rejects), file.own(options))
    except FormatError as error:
        options.rejects.add(error)
        return None


def find_splits(
    tasks: Sequence[tuple[WorkerFile, Table, Request]], about_bytes: int, options: ReadOptions
) -> Iterator[Sequence[Split]]:
    """The splits of each file's table, for the request beside it."""
    asked, worker_map = {}, None
    for k, (file, table, request) in enumerate(tasks):
        is_large = file.is_splittable and file.size > about_bytes
        if is_large and isinstance(table, _RemoteTable) and isinstance(table.known, _Described):
            asked[k], worker_map = (file, (file, request, about_bytes)), table.known.worker_map
    outcomes = (
        on_files(worker_map, _find_splits_on_worker, list(asked.values()), options)
        if worker_map
        else []
    )
    answers = dict(zip(asked, outcomes, strict=True))
    for k, task in enumerate(tasks):
        yield answers[k].taken(options.rejects) if k in answers else _own_splits(*task, about_bytes)


def _find_splits_on_worker(
    file: File, options: ReadOptions, task: tuple[WorkerFile, Request, int]
) -> Sequence[Split]:
    worker_file, request, about_bytes = task
    return _own_splits(
        worker_file, _open_whole(worker_file.format, file, options), request, about_bytes
    )


def _own_splits(
    file: WorkerFile, table: Table, request: Request, about_bytes: int | None
) -> Sequence[Split]:
    splits = table.splits(request, about_bytes if file.is_splittable else None)
    if splits is None:
        splits = [Split(partial(_open_whole, file.format), file.size, table.row_count)]
    if file.is_splittable:
        return splits
    return [
        split._replace(nbytes=file.size if file.is_sized else about_bytes or 0) for split in splits
    ]


def _describe(file: File, options: ReadOptions, format: str) -> _Facts:
    table = _open_whole(format, file, options)
    return table.schema, table.row_count, dict(table.notes)


def _open_whole(format: str | None, file: File, options: ReadOptions) -> Table:
    opener = format and registry.get_format(format).open
    assert opener
    return opener([file], options)[0]
