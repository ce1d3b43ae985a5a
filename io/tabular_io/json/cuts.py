"""Some rows of a JSON file, read by another process than the one that found their types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from tabular.column import Batch, Schema
from tabular.formats.file import File
from tabular.formats.protocol import Piece, ReadOptions, Request, Table
from tabular.formats.runs import Window
from tabular.memory.workspace import Workspace
from tabular_io.json.chunk import Chunk, Place, Span
from tabular_io.json.plan import Layout, Plan
from tabular_io.json.reader import Reader, Work
from tabular_io.json.shard import Shard
from tabular_io.json.vocabulary import Vocabularies


class JsonCut(Table):
    def __init__(
        self,
        layout: Layout,
        schema: Schema,
        windows: Sequence[Window[Span]],
        file: File,
        options: ReadOptions,
    ) -> None:
        self._shard = Shard(file, options, lines=False, layout=layout)
        self._schema, self._windows = schema, windows

    @property
    def schema(self) -> Schema:
        return self._schema

    def pieces(self, request: Request) -> Iterator[Piece]:
        schema = self.schema if request.columns is None else self.schema.select(request.columns)
        reader = self._shard.reader(self._shard.walked(schema))
        build = partial(self._shard.build, dict(schema), Vocabularies())
        for window in self._windows:
            yield partial(self._read_window, reader, build, schema, window)

    def _read_window(
        self,
        reader: Reader,
        build: Work[Batch],
        schema: Schema,
        window: Window[Span],
        workspace: Workspace,
    ) -> Batch:
        self._shard.check_unchanged()
        start = self._start_of(window, workspace)
        if start is None or start.offset >= window.stop:
            return Batch.empty(schema)
        return reader.again(build, Span(start, window.stop), workspace)

    def _start_of(self, window: Window[Span], workspace: Workspace) -> Place | None:
        shard, first = self._shard, window.span.start
        if window.start == first.offset:
            return first
        plan = Plan.for_columns(shard.layout, shard.options.schema, None)
        with workspace.scope():
            passed = Span(first, window.start)
            return Chunk(
                shard.source, plan, passed, shard.options.limits, True, workspace
            ).following
