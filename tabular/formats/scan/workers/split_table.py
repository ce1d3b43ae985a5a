"""A table as parts that other processes can read."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tabular.column import Column, Schema
from tabular.column.take import take
from tabular.errors import SchemaError
from tabular.formats.protocol import Cut, Piece, ReadOptions, Request, Table
from tabular.formats.rejects import Reject
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.runs import runs_of
from tabular.formats.scan.shards import Conformer, Shard
from tabular.formats.scan.workers.remote_schema import cuts_of, open_cut
from tabular.formats.scan.workers.worker_file import DistantFile, detached, distant_file


class _Portion(NamedTuple):
    file: DistantFile
    cut: Cut
    partition: Mapping[str, Column]


class Part(Table):
    """Some consecutive rows of a dataset, in its final types. `nbytes` is their size as stored."""

    def __init__(
        self, portions: Sequence[_Portion], conformer: Conformer, options: ReadOptions
    ) -> None:
        self._portions, self._conformer = portions, conformer
        self._options = detached(options)
        self.rejects = self._options.rejects
        self.nbytes = sum(portion.cut.nbytes for portion in portions)
        self.name = portions[0].file.name if portions else "no file"

    def __reduce__(self) -> tuple[Any, ...]:
        return Part, (self._portions, self._conformer, detached(self._options))

    @property
    def schema(self) -> Schema:
        return self._conformer.schema

    @property
    def row_count(self) -> int | None:
        counts = [portion.cut.rows for portion in self._portions]
        return None if None in counts or self.rejects.skipping else sum(filter(None, counts))

    def pieces(self, request: Request) -> Iterator[Piece]:
        for file, cut, partition in self._portions:
            if table := open_cut(file, cut, self._options):
                yield from self._conformer.pieces(Shard(file, table, partition), request)


def split_table(table: Table, request: Request, about_bytes: int) -> list[Table]:
    """One or more picklable tables that together give, in order, the rows for a request.

    Each covers `about_bytes` or so of the files, where the format can be divided. Shards and row
    groups that the request rules out are in none of them. A table that has no file is one part.
    """
    if about_bytes < 1:
        raise SchemaError(f"a part must have at least one byte, not {about_bytes}")
    if not isinstance(table, Dataset):
        return [table]
    runs = runs_of(_portions(table, request, about_bytes), lambda p: p.cut.nbytes, about_bytes)
    return [Part(run, table.conformer, table.options) for run in list(runs) or [[]]]


def rejects_of_part(part: Table) -> list[Reject]:
    """The records that reading this copy of a part has skipped, for `Dataset.rejects.extend`."""
    return part.rejects.listed() if isinstance(part, Part) else []


def _portions(dataset: Dataset, request: Request, about_bytes: int) -> Iterator[_Portion]:
    asked = [(shard, dataset.conformer.request_for(shard, request)) for shard in dataset.shards]
    wanted = [(shard, own) for shard, own in asked if own]
    opened = {each.file: each for each in dataset.opened}
    files = [distant_file(opened[shard.file]) for shard, _ in wanted]
    tasks = [(file, shard.table, own) for file, (shard, own) in zip(files, wanted, strict=True)]
    is_counted = not (request.conditions or dataset.rejects.skipping)
    missing = request.limit if is_counted else None
    found = cuts_of(tasks, about_bytes, dataset.options)
    for file, (shard, _), cuts in zip(files, wanted, found, strict=True):
        # A slice of a column would be pickled with the values of every other file.
        keys = {name: take(key, np.zeros(1, np.int64)) for name, key in shard.partition.items()}
        for cut in cuts:
            yield _Portion(file, cut, keys)
            if missing is not None and (missing := missing - (cut.rows or 0)) <= 0:
                return
