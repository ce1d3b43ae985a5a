"""`WorkerDataset`: a dataset whose files are opened anew for each pass, by whoever makes it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from copy import copy
from itertools import chain, islice

from tabular.column import Batch, Schema
from tabular.devices.pool import parallel_map, parallel_stream, thread_count
from tabular.formats.protocol import Format, Piece, ReadOptions, Request, Spread, Table
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.open_inputs import Opened, open_if_room
from tabular.formats.scan.workers.remote_schema import open_elsewhere
from tabular.formats.scan.workers.worker_file import distant_file
from tabular.formats.storage.file import File


class WorkerDataset(Dataset):
    """The passes run through `spread`. With None they run here, on a few files at a time."""

    def __init__(
        self, opened: Sequence[Opened], options: ReadOptions, spread: Spread | None
    ) -> None:
        self.spread = spread
        super().__init__(opened, options)

    def _open_tables(
        self, format: Format, files: list[File], options: ReadOptions
    ) -> Sequence[Table]:
        opened = {each.file: each for each in self.opened}
        own = [distant_file(opened[file]) for file in files]
        return open_elsewhere(format, own, options, self.spread or parallel_map)

    def pieces(self, request: Request) -> Iterator[Piece]:
        if request.limit is not None:
            yield from super().pieces(request)
            return

        def started(pieces: Iterator[Piece]) -> Iterator[Piece]:
            return chain(list(islice(pieces, 1)), pieces)

        # A shard is decompressed for its first piece, which other threads can do ahead.
        streams = (self.conformer.pieces(shard, request) for shard in self.shards)
        with closing(parallel_stream(started, streams, ahead=thread_count())) as ready:
            yield from chain.from_iterable(ready)

    def read(self, request: Request) -> tuple[Schema, Batch]:
        format = self.opened[0].format
        is_untyped = self.spread is None and "_all_shards" not in vars(self)
        if is_untyped and all(each.format is format for each in self.opened):
            # Unpacking all at once, if there is room, spares doing so for each pass.
            inputs = [copy(each.input) for each in self.opened]
            if opened := open_if_room(inputs, format, self.rejects):
                return Dataset(opened, self.options).read(request)
        return super().read(request)
