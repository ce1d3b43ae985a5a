"""`WorkerDataset`: a dataset whose files are opened anew for each pass, by whoever makes it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import copy
from itertools import chain, islice

from tabular.column import Batch, Schema
from tabular.devices.pool import parallel_map, parallel_stream, thread_count
from tabular.formats.protocol import Format, Morsel, ReadOptions, Request, Table, WorkerMap
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.open_inputs import Opened, open_if_room
from tabular.formats.scan.workers.remote_schema import open_on_workers
from tabular.formats.scan.workers.worker_file import worker_file_of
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
