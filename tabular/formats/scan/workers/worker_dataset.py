"""`WorkerDataset`: workers open the files and infer their types; the client plans with no bytes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from tabular.column import Batch, Schema
from tabular.devices.pool import parallel_map, parallel_stream, thread_count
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
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.open_inputs import Opened, open_if_room
from tabular.formats.scan.workers.worker_file import WorkerFile, on_files, worker_file_of
from tabular.formats.scan.workers.worker_scan import WorkerPasses
from tabular.formats.storage.file import File


class WorkerDataset(Dataset):
    """The passes run through `worker_map`. With None they run here, on a few files at a time."""

    def __init__(
        self, opened: Sequence[Opened], options: ReadOptions, worker_map: WorkerMap | None
    ) -> None:
        self.worker_map = worker_map
        super().__init__(opened, options)

    def _open_tables(
        self, format: Format, files: list[File], options: ReadOptions
    ) -> Sequence[Table]:
        opened = {each.file: each for each in self.opened}
        own = [worker_file_of(opened[file]) for file in files]
        return open_on_workers(format, own, options, self.worker_map or parallel_map)

    def morsels(self, request: Request) -> Iterator[Morsel]:
        if request.limit is not None:
            yield from super().morsels(request)
            return

        def started(morsels: Iterator[Morsel]) -> Iterator[Morsel]:
            return chain(list(islice(morsels, 1)), morsels)

        # A shard is decompressed for its first morsel, which other threads can do ahead.
        streams = (self.conformer.morsels(shard, request) for shard in self.shards)
        with closing(parallel_stream(started, streams, ahead=thread_count())) as ready:
            yield from chain.from_iterable(ready)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        format = self.opened[0].format
        is_untyped = self.worker_map is None and "_all_shards" not in vars(self)
        if is_untyped and all(each.format is format for each in self.opened):
            # Unpacking all at once, if there is room, spares doing so for each pass.
            inputs = [copy(each.input) for each in self.opened]
            if opened := open_if_room(inputs, format, self.rejects):
                return Dataset(opened, self.options).read(request)
        return super().read(request)


class _Facts(NamedTuple):
    """What a worker has told of a table that takes its types from its own file."""

    schema: Schema
    row_count: int | None
    notes: Mapping[str, str]


def open_on_workers(
    format: Format, files: Sequence[WorkerFile], options: ReadOptions, worker_map: WorkerMap
) -> list[Table]:
    """`format.open`, with all the reading for the types done through `worker_map`."""
    known: Iterable[Table | _Facts]
    if format.of_records and format.open:
        known = format.open(files, replace(options, workers=WorkerPasses(worker_map, options)))
    else:
        outcomes = on_files(worker_map, _describe, [(file, format.name) for file in files], options)
        facts = (options.rejects.attempt(partial(x.taken, options.rejects)) for x in outcomes)
        known = (Unreadable(x) if isinstance(x, FormatError) else x for x in facts)
    return [_RemoteTable(file, table, options) for file, table in zip(files, known, strict=True)]


class _RemoteTable(Table):
    """A table that is `known` without its file. That is opened only while its rows are read."""

    def __init__(self, file: WorkerFile, known: Table | _Facts, options: ReadOptions) -> None:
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
        return self.known.splits(request, about_bytes) if isinstance(self.known, Table) else None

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
    dataset: Dataset, tasks: Sequence[tuple[WorkerFile, Table, Request]], about_bytes: int
) -> Iterator[Sequence[Split]]:
    """The splits of each file's table, for the request beside it."""
    options, asked = dataset.options, {}
    for k, (file, table, request) in enumerate(tasks):
        is_large = file.is_splittable and file.size > about_bytes
        if is_large and isinstance(table, _RemoteTable) and isinstance(table.known, _Facts):
            asked[k] = file, (file, request, about_bytes)
    worker_map = (isinstance(dataset, WorkerDataset) and dataset.worker_map) or parallel_map
    outcomes = on_files(worker_map, _find_splits_on_worker, list(asked.values()), options)
    answers = dict(zip(asked, outcomes, strict=True))
    for k, task in enumerate(tasks):
        yield answers[k].taken(options.rejects) if k in answers else _own_splits(*task, about_bytes)


def _find_splits_on_worker(
    file: File, options: ReadOptions, task: tuple[WorkerFile, Request, int]
) -> Sequence[Split]:
    worker_file, request, about_bytes = task
    table = _open_whole(worker_file.format, file, options)
    return _own_splits(worker_file, table, request, about_bytes)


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
    return _Facts(table.schema, table.row_count, dict(table.notes))


def _open_whole(format: str | None, file: File, options: ReadOptions) -> Table:
    opener = format and registry.get_format(format).open
    assert opener
    return opener([file], options)[0]
