"""Reading Arrow IPC. Every array is validated in full, since pyarrow trusts a file's offsets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from tabular.caching import cached_property
from tabular.column import Batch, Column, Schema
from tabular.column.arrow import naming_column
from tabular.devices.pool import parallel_map
from tabular.errors import FormatError
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import Morsel, ReadOptions, Request, Split, gather_morsels, runs_of
from tabular.formats.storage.file import File, changed
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.arrow import FILE_MAGIC
from tabular_io.arrow.arrow_table import ArrowTable, Converter, arrow_source, sliced_morsels
from tabular_io.arrow.derived_table import DerivedTable
from tabular_io.arrow.messages import BatchMessage, IpcLayout, file_layout, stream_layout
from tabular_io.arrow.ranges import (
    ArrayIndex,
    RowRange,
    decompressed,
    dictionaries_of,
    is_plain,
    plain_sizes,
    read_rows,
)

# However well it is compressed, a batch of this size fits in memory.
_NEVER_TOO_LARGE_BYTES = 1 << 10

#: The number of a batch, and the start and the stop of some of its rows.
Rows: TypeAlias = tuple[int, int, int]


class _BatchBody(NamedTuple):
    """The file that holds a batch's plain buffers, and the batch's dictionaries by column."""

    file: File
    dictionaries: Mapping[int, pa.Array]


def open_table(file: File, options: ReadOptions) -> DerivedTable:
    return DerivedTable(IpcTable(file, options))


class IpcTable(ArrowTable):
    label = "Arrow"

    def __init__(
        self, file: File, options: ReadOptions, only: Sequence[Rows] | None = None
    ) -> None:
        """`only` has the rows that make up the table, if not all do."""
        super().__init__(file, options)
        self._only = only
        self._is_stream = file.read(0, 6) != FILE_MAGIC[:6]

    @cached_property
    def _layout(self) -> IpcLayout:
        layout = (stream_layout if self._is_stream else file_layout)(self.file)
        if layout.damage and not layout.damage.offset:
            raise FormatError(self.file.name, "it does not start as Arrow data does")
        if layout.damage:
            self.options.rejects.add(layout.damage)
        return layout

    def _read_stored_schema(self) -> pa.Schema:
        _ = self._layout  # its account of damage is the clearer one
        with self._reader(()) as reader:
            return reader.schema

    @property
    def row_count(self) -> int:
        return sum(span.length for span in self._spans)

    @property
    def file_rows(self) -> int:
        return sum(block.rows for block in self._layout.blocks)

    @property
    def first_row(self) -> int:
        number, start, _ = self._only[0] if self._only else (0, 0, 0)
        return start + sum(block.rows for block in self._layout.blocks[:number])

    @cached_property
    def _spans(self) -> list[RowRange]:
        blocks = self._layout.blocks
        if self._only is None:
            return [RowRange(block, 0, block.rows) for block in blocks]
        if any(k >= len(blocks) or stop > blocks[k].rows for k, _, stop in self._only):
            raise changed(self.file.name)
        return [RowRange(blocks[number], start, stop) for number, start, stop in self._only]

    @property
    def notes(self) -> Mapping[str, str]:
        return {"record batches": f"{len(self._layout.blocks):,}", **super().notes}

    def morsels(self, request: Request) -> Iterator[Morsel]:
        converter = Converter(self.select(request))
        if not (self._is_ranged(converter.wanted) or self._has_huge_batch(converter.wanted)):
            yield from self._decoded_morsels(converter)
            return
        dictionaries = lru_cache(1)(partial(dictionaries_of, self.file, self.stored))
        for block, start, stop in self._spans:
            try:
                with self.decoding(*_part(block)):
                    body, plain = self._body(block, converter.wanted, dictionaries)
            except FormatError as error:
                self.options.rejects.add(error)
                continue
            for span in _cut(RowRange(plain, start, stop), thresholds.arrow_morsel_bytes):
                yield partial(self._read_span, converter, body, span)

    def _has_huge_batch(self, wanted: Schema) -> bool:
        """Whether some batch is too large to decode whole, and need not be."""
        blocks, most = (span.block for span in self._spans), thresholds.arrow_whole_batch_bytes
        likely = [b for b in blocks if max(4 * b.body_size, 256 * b.rows) > most]
        if not likely or self._places is None:
            return False
        buffers = self._buffers(wanted)
        with self.decoding(), suppress(ValueError):  # decoding it will tell which batch is damaged
            return any(sum(plain_sizes(self.file, b, buffers)) > most for b in likely)
        return False

    def _body(
        self,
        block: BatchMessage,
        wanted: Schema,
        dictionaries: Callable[[Any], dict[int, pa.Array]],
    ) -> tuple[_BatchBody, BatchMessage]:
        """What the wanted columns of a batch are read from, and how the batch lies in that."""
        body, kinds = _BatchBody(self.file, {}), self.stored.types
        if any(pa.types.is_dictionary(kinds[self.positions[name]]) for name in wanted):
            others = self._layout.others
            known = tuple(m for m in others if m[0] < block.offset or not self._is_stream)
            body = body._replace(dictionaries=dictionaries(known))
        if block.codec and wanted:
            file, block = decompressed(self.file, block, self._buffers(wanted))
            body = body._replace(file=file)
        return body, block

    def splits(self, request: Request, about_bytes: int | None) -> list[Split]:
        self.select(request)
        spans = self._spans
        if self._is_stream and not self._is_all_ranged:
            about_bytes = None  # pyarrow reads a stream only from its start
        elif about_bytes and self._is_all_ranged and not self.options.rejects.skipping:
            spans = [span for whole in spans for span in _cut(whole, about_bytes)]
        return [
            Split(
                partial(
                    IpcTable, only=[(span.block.number, span.start, span.stop) for span in run]
                ),
                sum(map(_stored_size, run)),
                sum(span.length for span in run),
            )
            for run in runs_of(spans, _stored_size, about_bytes)
        ]

    def read(self, request: Request) -> tuple[Schema, Batch]:
        wanted = self.select(request)
        if self._is_ranged(wanted) and len(wanted) and request.limit is None:
            spans = [
                span for whole in self._spans for span in _cut(whole, thresholds.arrow_morsel_bytes)
            ]
            check_fits_memory(self._stored_bytes(wanted), self.file.name)
            try:
                with self.decoding():
                    return wanted, self._read_spans(
                        Converter(wanted), _BatchBody(self.file, {}), spans
                    )
            except FormatError:
                pass  # reading morsel by morsel tells which batch is damaged
        if self._is_ranged(wanted) or request.limit is not None:
            return super().read(request)
        self.check_fits(request)
        return wanted, gather_morsels(self._decoded_morsels(Converter(wanted)), wanted, self.name)

    @cached_property
    def _places(self) -> list[ArrayIndex] | None:
        """Each column's place in a batch, and the end, if all batches can be read by ranges."""
        kinds, layout = list(map(_in_batch, self.stored.types)), self._layout
        if not (layout.is_little_endian and all(map(is_plain, kinds))):
            return None
        if kinds != self.stored.types and not layout.others:
            return None
        places = list(accumulate(kinds, ArrayIndex.after, initial=ArrayIndex()))
        for block in layout.blocks:
            if places[-1] != (len(block.nodes), len(block.buffers)):
                return None
            if any(block.nodes[place.node][0] != block.rows for place in places[:-1]):
                return None
        return places

    @cached_property
    def _is_all_ranged(self) -> bool:
        """Whether ranges are the fastest way to read, too."""
        kinds, blocks = self.stored.types, self._layout.blocks
        if any(map(pa.types.is_dictionary, kinds)) or any(block.codec for block in blocks):
            return False
        mean_size = sum(block.body_size for block in blocks) / max(len(blocks) * len(kinds), 1)
        return mean_size >= thresholds.arrow_least_ranged_bytes and self._places is not None

    def _is_ranged(self, wanted: Schema) -> bool:
        return not wanted or self._is_all_ranged

    def _buffers(self, names: Iterable[str]) -> list[int]:
        places = self._places or []
        columns = (places[k : k + 2] for k in map(self.positions.__getitem__, names))
        return [k for first, following in columns for k in range(first.buffer, following.buffer)]

    def _stored_bytes(self, wanted: Schema) -> int:
        buffers, blocks = self._buffers(wanted), self._layout.blocks
        return sum(min(block.buffers[k][1], block.body_size) for block in blocks for k in buffers)

    def _read_span(
        self, converter: Converter, body: _BatchBody, span: RowRange, _: Workspace
    ) -> Batch:
        try:
            with self.decoding(*_part(span.block)):
                return self._read_spans(converter, body, [span])
        except FormatError as error:
            return self.rejected(error, converter.wanted)

    def _read_spans(
        self, converter: Converter, body: _BatchBody, spans: Sequence[RowRange]
    ) -> Batch:
        rows = sum(span.length for span in spans)

        def read_column(name: str) -> Column:
            assert self._places is not None
            position = self.positions[name]
            with naming_column(name):
                stored = self.stored.field(position).type
                array = read_rows(body.file, _in_batch(stored), self._places[position], spans)
                if pa.types.is_dictionary(stored):
                    entries = body.dictionaries[position]
                    array = pa.DictionaryArray.from_arrays(array, entries, safe=False)
            return converter.column(name, array, rows, is_ordered=True)

        columns = (parallel_map if len(spans) > 1 else map)(read_column, converter.wanted)
        return Batch(dict(zip(converter.wanted, columns, strict=True)), rows)

    @contextmanager
    def _reader(self, names: Sequence[str]) -> Iterator[pa.RecordBatchReader]:
        positions = [self.positions[name] for name in names]
        if not self._layout.is_little_endian:
            positions = []  # pyarrow swaps the bytes of the wrong columns if some are left out
        # Arrow's threads must not hold Python's buffers when the interpreter exits.
        options = pa.ipc.IpcReadOptions(included_fields=positions, use_threads=not self.file.url)
        opener = pa.ipc.open_stream if self._is_stream else pa.ipc.open_file
        with arrow_source(self.file) as source:
            yield opener(source, options=options)

    def _decoded_morsels(self, converter: Converter) -> Iterator[Morsel]:
        """pyarrow reads the batches in turn. Small ones share a morsel; a large one is several."""
        held: list[tuple[BatchMessage, pa.RecordBatch]] = []
        size = 0
        for block, batch in self._decoded(self.in_file_order(converter.wanted)):
            held.append((block, batch))
            size += batch.get_total_buffer_size() + 256 * batch.num_columns
            if size > 2 * thresholds.arrow_morsel_bytes:
                yield from sliced_morsels(self._converted(converter, held))
            elif size > thresholds.arrow_morsel_bytes // 4:
                yield partial(self._converted, converter, held)
            else:
                continue
            held, size = [], 0
        if held:
            yield partial(self._converted, converter, held)

    def _decoded(self, names: Sequence[str]) -> Iterator[tuple[BatchMessage, pa.RecordBatch]]:
        with self.decoding(), self._reader(names) as reader:
            for block, _, _ in self._spans:
                try:
                    with self.decoding(*_part(block)):
                        self._check_plain_size(block, names)
                        batch = (
                            reader.read_next_batch()
                            if self._is_stream
                            else reader.get_batch(block.number)
                        )
                except FormatError as error:
                    self.options.rejects.add(error)
                    continue
                if batch.num_columns > len(names):
                    batch = batch.select([self.positions[name] for name in names])
                yield block, batch

    def _check_plain_size(self, block: BatchMessage, names: Sequence[str]) -> None:
        if block.codec and block.body_size > _NEVER_TOO_LARGE_BYTES:
            is_known = self._places is not None
            buffers = self._buffers(names) if is_known else range(len(block.buffers))
            with suppress(ValueError):  # pyarrow must see the batch, to keep its place in a stream
                check_fits_memory(sum(plain_sizes(self.file, block, buffers)), self.file.name)

    def _converted(
        self,
        converter: Converter,
        held: Sequence[tuple[BatchMessage, pa.RecordBatch]],
        _: Workspace | None = None,
    ) -> Batch:
        names, batches = self.in_file_order(converter.wanted), []
        for block, batch in held:
            try:
                with self.decoding(*_part(block)):
                    batch.validate()
                    batches.append(converter.batch(names, batch.columns, block.rows))
            except FormatError as error:
                batches.append(self.rejected(error, converter.wanted))
        return Batch.concat(batches)


def _in_batch(stored: pa.DataType) -> pa.DataType:
    return stored.index_type if pa.types.is_dictionary(stored) else stored


def _part(block: BatchMessage) -> tuple[str, int]:
    return f"record batch {block.number + 1}", block.offset


def _stored_size(span: RowRange) -> int:
    return span.block.body_size * span.length // max(span.block.rows, 1)


def _cut(whole: RowRange, nbytes: int) -> Iterator[RowRange]:
    """Some rows as spans of equal length, each of about so many bytes."""
    count = max(
        round(_stored_size(whole) / nbytes), -(-whole.length // thresholds.arrow_morsel_rows), 1
    )
    step = max(-(-whole.length // count), 1)
    starts = range(whole.start, whole.stop, step)
    return (RowRange(whole.block, row, min(row + step, whole.stop)) for row in starts)
