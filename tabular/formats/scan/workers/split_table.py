"""Split planning: a dataset as groups of splits, one for each task of a cluster."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tabular.column import Column, Schema
from tabular.column.take import take
from tabular.errors import SchemaError
from tabular.formats.protocol import Morsel, ReadOptions, Request, Split, Table, runs_of
from tabular.formats.rejects import Reject
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.schema_merge import Conformer, Shard
from tabular.formats.scan.workers.worker_dataset import find_splits, open_split
from tabular.formats.scan.workers.worker_file import WorkerFile, detached, worker_file_of


class _FileSplit(NamedTuple):
    file: WorkerFile
    split: Split
    partition: Mapping[str, Column]


class SplitGroup(Table):
    """Some consecutive rows of a dataset, in its final types. `nbytes` is their size as stored."""

    def __init__(
        self, file_splits: Sequence[_FileSplit], conformer: Conformer, options: ReadOptions
    ) -> None:
        self._file_splits, self._conformer = file_splits, conformer
        self._options = detached(options)
        self.rejects = self._options.rejects
        self.nbytes = sum(file_split.split.nbytes for file_split in file_splits)
        self.name = file_splits[0].file.name if file_splits else "no file"

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitGroup, (self._file_splits, self._conformer, detached(self._options))

    @property
    def schema(self) -> Schema:
        return self._conformer.schema

    @property
    def row_count(self) -> int | None:
        counts = [file_split.split.rows for file_split in self._file_splits]
        return None if None in counts or self.rejects.skipping else sum(filter(None, counts))

    def morsels(self, request: Request) -> Iterator[Morsel]:
        for file, split, partition in self._file_splits:
            if table := open_split(file, split, self._options):
                yield from self._conformer.morsels(Shard(file, table, partition), request)


def split_table(table: Table, request: Request, about_bytes: int) -> list[Table]:
    """One or more picklable tables that together give, in order, the rows for a request.

    Each covers `about_bytes` or so of the files, where the format can be divided. Shards and row
    groups that the request rules out are in none of them. A table that has no file is one part.
    """
    if about_bytes < 1:
        raise SchemaError(f"a part must have at least one byte, not {about_bytes}")
    if not isinstance(table, Dataset):
        return [table]
    runs = runs_of(_list_splits(table, request, about_bytes), lambda p: p.split.nbytes, about_bytes)
    return [SplitGroup(run, table.conformer, table.options) for run in list(runs) or [[]]]


def rejects_of_part(part: Table) -> list[Reject]:
    """The records that reading this copy of a part has skipped, for `Dataset.rejects.extend`."""
    return part.rejects.listed() if isinstance(part, SplitGroup) else []


def _list_splits(dataset: Dataset, request: Request, about_bytes: int) -> Iterator[_FileSplit]:
    asked = [(shard, dataset.conformer.request_for(shard, request)) for shard in dataset.shards]
    wanted = [(shard, own) for shard, own in asked if own]
    opened = {each.file: each for each in dataset.opened}
    files = [worker_file_of(opened[shard.file]) for shard, _ in wanted]
    tasks = [(file, shard.table, own) for file, (shard, own) in zip(files, wanted, strict=True)]
    is_counted = not (request.conditions or dataset.rejects.skipping)
    missing = request.limit if is_counted else None
    found = find_splits(dataset, tasks, about_bytes)
    for file, (shard, _), splits in zip(files, wanted, found, strict=True):
        # A slice of a column would be pickled with the values of every other file.
        keys = {name: take(key, np.zeros(1, np.int64)) for name, key in shard.partition.items()}
        for split in splits:
            yield _FileSplit(file, split, keys)
            if missing is not None and (missing := missing - (split.rows or 0)) <= 0:
                return
