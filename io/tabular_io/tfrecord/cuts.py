"""Some records of a file, read by another process than the one that found their types."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tabular.column import Batch, Schema
from tabular.formats.file import File
from tabular.formats.protocol import Cut, Piece, ReadOptions, Request, Table
from tabular.formats.rejects import Rejects
from tabular.formats.runs import Window, extent_of, windows_in_runs
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.tfrecord.blocks import Span, find_spans, read_block
from tabular_io.tfrecord.catalog import Catalog, row_bytes
from tabular_io.tfrecord.index import Index
from tabular_io.tfrecord.raw import RawTable, payloads
from tabular_io.tfrecord.survey import Passes, Spans, Survey
from tabular_io.tfrecord.usage import Key, Usage

#: Windows whose spans are an offset and the number of the record there; None for a whole file.
Windows = Sequence[Window[tuple[int, int]]] | None
_Opener = Callable[[Windows, File, ReadOptions], Table]


def example_pieces(
    spans: Spans, catalog: Catalog, schema: Schema, options: ReadOptions
) -> Iterator[Piece]:
    """The pieces of some spans, each given with its count of records."""

    def read(span: Span, rows: slice, workspace: Workspace) -> Batch:
        block = read_block(span, options, workspace)
        return catalog.read(Index(block.select(rows)), schema)

    step = max(thresholds.tfrecord_batch_bytes // max(row_bytes(schema), 1), 1)
    for span, count in spans:
        for start in range(0, count, step):
            yield partial(read, span, slice(start, start + step))


def cuts_of_spans(opener: _Opener, spans: Spans, about_bytes: int | None) -> list[Cut]:
    whole = (Window((s.start, s.first), s.start, s.stop, count) for s, count in spans)
    return [
        Cut(partial(opener, run), *extent_of(run)) for run in windows_in_runs(whole, about_bytes)
    ]


def unsurveyed_cuts(
    opener: _Opener, file: File, passes: Passes, about_bytes: int | None
) -> list[Cut]:
    """With no type pass to say where records start, only a file that is divided takes a pass."""
    if about_bytes is None or file.size <= about_bytes:
        return [Cut(partial(opener, None), file.size)]
    return cuts_of_spans(opener, passes.spans(file), about_bytes)


def _spans(windows: Windows, file: File, options: ReadOptions) -> Iterator[tuple[Span, int]]:
    if windows is None:
        yield from find_spans(file, options)
        return
    lenient, workspace = replace(options, rejects=Rejects(skipping=True)), Workspace()

    def walk(span: Span) -> tuple[int, int]:
        if span.start >= span.stop:
            return span.start, 0
        with workspace.scope():
            block = read_block(span, lenient, workspace)
            return block.end, block.count

    for (known, number), start, stop, count in windows:
        start, passed = walk(Span(file, known, start, number))
        span = Span(file, start, stop, number + passed)
        if count := count or walk(span)[1]:
            yield span, count


class Settled(NamedTuple):
    """What the type pass has found in all the shards or, if not `is_whole`, in a sample."""

    schema: Schema
    usages: dict[Key, Usage]
    is_whole: bool


class ExampleCut(Table):
    def __init__(
        self, settled: Settled, windows: Windows, file: File, options: ReadOptions
    ) -> None:
        self._schema, self._windows = settled.schema, windows
        self._file, self._options = file, options
        summary = Survey(rows=len(settled.usages), usages=settled.usages)
        self._catalog = Catalog({file: summary}, options, settled.is_whole)

    @property
    def schema(self) -> Schema:
        return self._schema

    def pieces(self, request: Request) -> Iterator[Piece]:
        schema = self.schema if request.columns is None else self.schema.select(request.columns)
        spans = _spans(self._windows, self._file, self._options)
        return example_pieces(spans, self._catalog, schema, self._options)


class RawFile(RawTable):
    def __init__(self, file: File, passes: Passes) -> None:
        super().__init__(file, passes.options)
        self._passes = passes

    def cuts(self, request: Request, about_bytes: int | None) -> list[Cut]:
        return unsurveyed_cuts(_RawCut, self._file, self._passes, about_bytes)


class _RawCut(RawTable):
    def __init__(self, windows: Windows, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._windows = windows

    def pieces(self, request: Request) -> Iterator[Piece]:
        schema = self._selected(request)

        def read(span: Span, workspace: Workspace) -> Batch:
            return payloads(schema, read_block(span, self._options, workspace))

        return (partial(read, span) for span, _ in _spans(self._windows, self._file, self._options))
