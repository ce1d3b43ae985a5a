"""A TFRecord file as one binary column, whatever its payloads are."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from tabular.column import Batch, BytesColumn, Schema, types
from tabular.column.gather import take_bytes
from tabular.formats.file import File
from tabular.formats.protocol import Piece, ReadOptions, Request, Table
from tabular.memory.workspace import Workspace
from tabular_io.tfrecord.blocks import (
    Block,
    Span,
    find_spans,
    first_blocks,
    read_block,
    visit_blocks,
)

COLUMN = "record"


class RawTable(Table):
    def __init__(self, file: File, options: ReadOptions) -> None:
        self._file = file
        self._options = options

    @property
    def schema(self) -> Schema:
        return Schema({COLUMN: types.binary})

    def pieces(self, request: Request) -> Iterator[Piece]:
        schema = self._selected(request)

        def read(span: Span, workspace: Workspace) -> Batch:
            return payloads(schema, read_block(span, self._options, workspace))

        return (partial(read, span) for span, _ in find_spans(self._file, self._options))

    def read(self, request: Request) -> tuple[Schema, Batch]:
        schema = self._selected(request)
        visits = visit_blocks([self._file], self._options, partial(payloads, schema))
        return schema, Batch.concat([Batch.empty(schema), *(visit.result for visit in visits)])

    def preview(self, rows: int) -> tuple[Batch, bool]:
        blocks = first_blocks(self._file, self._options, rows)
        batches = [payloads(self.schema, block) for block in blocks]
        return Batch.concat([Batch.empty(self.schema), *batches]), False

    def _selected(self, request: Request) -> Schema:
        return self.schema if request.columns is None else self.schema.select(request.columns)


def payloads(schema: Schema, block: Block) -> Batch:
    if not schema or not len(block):
        return Batch(Batch.empty(schema).columns, len(block))
    # Seen as a column, the buffer has a payload in every other row and a frame between.
    bounds = np.stack([block.records.starts, block.records.stops], axis=1).reshape(-1)
    striped = BytesColumn(types.binary, bounds, block.data)
    return Batch({COLUMN: take_bytes(striped, np.arange(0, len(bounds), 2))})
