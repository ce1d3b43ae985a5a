"""Some rows of a CSV file, read by another process than the one that found their types."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from tabular.column import Batch, Schema
from tabular.formats.file import File
from tabular.formats.protocol import Piece, ReadOptions, Request, Table
from tabular.formats.runs import Window
from tabular.memory.workspace import Workspace
from tabular_io.csv.assembly import TextForm
from tabular_io.csv.chunks import load_chunk
from tabular_io.csv.faults import report_faults
from tabular_io.csv.plans import Plan
from tabular_io.csv.reader import Plans, Reader
from tabular_io.csv.source import Sniffed, reopened
from tabular_io.csv.walk import Span


class Settled(NamedTuple):
    """All that the passes over the shards have decided about one of them."""

    sniffed: Sniffed
    schema: Schema
    plans: Mapping[str, Plan]


class CsvCut(Table):
    def __init__(
        self, settled: Settled, windows: Sequence[Window[Span]], file: File, options: ReadOptions
    ) -> None:
        self._settled, self._windows = settled, windows
        source = reopened(settled.sniffed, file)
        self._reader = Reader(file, source.settings, options)
        self._reader.source = source

    @property
    def schema(self) -> Schema:
        return self._settled.schema

    def pieces(self, request: Request) -> Iterator[Piece]:
        reader, names = self._reader, self._reader.source.names
        positions = {name: column for column, name in enumerate(names)}
        asked = self.schema if request.columns is None else request.columns
        wanted = [positions[name] for name in asked]
        plans = {c: self._settled.plans[names[c]] for c in converted_columns(reader, wanted)}
        rows = sum(w.span.rows * w.nbytes // (w.span.end - w.span.start) for w in self._windows)
        forms = reader.forms(plans, min(rows, request.limit or rows), streaming=True)
        for window in self._windows:
            yield partial(self._read_window, window, wanted, plans, forms)

    def _read_window(
        self,
        window: Window[Span],
        wanted: Sequence[int],
        plans: Plans,
        forms: Mapping[int, TextForm],
        space: Workspace,
    ) -> Batch:
        reader, source, start = self._reader, self._reader.source, window.start
        if window.rows is not None:
            columns, dropped = reader.read_span(window.span, plans, forms, space)
            return reader.batch(columns, wanted, window.rows, dropped)
        if start > window.span.start:
            with space.scope():
                start = load_chunk(source, window.span.start, start, space).end
        if start >= window.stop:
            return Batch.empty(self.schema.select(source.names[column] for column in wanted))
        chunk = load_chunk(source, start, window.stop, space)
        columns, bad_cells = reader.convert_chunk(chunk, plans, forms)
        report_faults(source, chunk, bad_cells, reader.options.rejects)
        return reader.batch(columns, wanted, chunk.cells.rows, list(bad_cells))


def converted_columns(reader: Reader, wanted: Sequence[int]) -> list[int]:
    """Which rows are skipped must not depend on which columns are wanted."""
    checked = reader.declared if reader.options.rejects.skipping else ()
    return list(dict.fromkeys([*wanted, *checked]))
