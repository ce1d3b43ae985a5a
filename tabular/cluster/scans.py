"""Distributed scans: files are split among tasks, and frames in memory are sent."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from math import ceil

from tabular.cluster.exchange import DaskExchange
from tabular.cluster.fragments import Fragment, IpcBatch, Materialised, SplitScan
from tabular.cluster.job import Job, TaskCall
from tabular.column import Batch, Column
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.workers.split_table import split_table
from tabular.plan import nodes


def scan_fragments(exchange: DaskExchange, scan: nodes.Scan) -> list[Fragment]:
    size = stored_bytes(scan)
    about_bytes = ceil(size / exchange.partition_count(size)) or exchange.sizes.partition
    return split_scan(exchange.job, scan, about_bytes)


def stored_bytes(scan: nodes.Scan) -> int:
    return sum(file.size for file in scan.table.files) if isinstance(scan.table, Dataset) else 0


def split_scan(job: Job, scan: nodes.Scan, about_bytes: int) -> list[Fragment]:
    table, number = scan.table, None
    if isinstance(table, Dataset) and table.rejects.skipping:
        number = len(job.rejects)
        job.rejects.append(table.rejects)
    fragments = split_table(table, scan.request, about_bytes)
    return [SplitScan(x, scan.request, number) for x in fragments]


def union_all(fragments: Sequence[Fragment]) -> Fragment:
    return fragments[0] if len(fragments) == 1 else nodes.Union((*fragments,))


class FrameSender:
    """Sends each column of a plan's frames once, however many of its nodes read it."""

    def __init__(self, exchange: DaskExchange, plan: nodes.Plan) -> None:
        self._exchange = exchange
        #: For each frame, the columns that are read of it, by their identity.
        self._frames: list[dict[str, Column]] = []
        self._sent: dict[int, list[Materialised]] = {}
        for node in nodes.walk_plan(plan):
            if isinstance(node, nodes.Source):
                columns = {_name(column): column for column in node.batch.columns.values()}
                related = [frame for frame in self._frames if not columns.keys().isdisjoint(frame)]
                self._frames = [x for x in self._frames if columns.keys().isdisjoint(x)]
                self._frames.append(dict(pair for x in (*related, columns) for pair in x.items()))

    def fragments(self, source: nodes.Source) -> list[Fragment]:
        names = {name: _name(column) for name, column in source.batch.columns.items()}
        if not names:
            return [source]
        any_name = next(iter(names.values()))
        number = next(k for k, frame in enumerate(self._frames) if any_name in frame)
        if number not in self._sent:
            self._sent[number] = self._send(Batch(self._frames[number]))
        held = self._sent[number]
        terms = {name: held[0].ref(sent_as) for name, sent_as in names.items()}
        return [nodes.Project(x, terms) for x in held]

    def _send(self, batch: Batch) -> list[Materialised]:
        """The rows are part of a task, which Dask can run again. Scattered data would be lost."""
        count = min(self._exchange.partition_count(batch.nbytes), max(len(batch), 1))
        edges = pairwise(len(batch) * k // count for k in range(count + 1))
        held = []
        for start, stop in edges:
            rows = IpcBatch.of(batch.slice(start, stop))
            sent = self._exchange.job.start("frame", [TaskCall(partial(IpcBatch, *rows))])
            held.append(Materialised((*sent,), batch.schema, rows.rows, rows.nbytes))
        return held


def _name(column: Column) -> str:
    return f"{id(column):x}"
