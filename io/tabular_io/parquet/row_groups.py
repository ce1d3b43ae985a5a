"""The row group reader: one group whole or a part at a time, or many groups as one batch."""

from __future__ import annotations

import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from itertools import accumulate, islice, product
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.column import Batch, Column, DictionaryColumn, FixedColumn, Schema, types
from tabular.column.arrow import type_to_arrow
from tabular.column.concat import concat
from tabular.column.dictionary import DictionaryBuilder
from tabular.devices.pool import parallel_map, parallel_stream, thread_count
from tabular.dtypes import DataType
from tabular.formats.limits import check_fits_memory
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.arrow.arrow_table import Converter, least_row_bytes, pooled
from tabular_io.parquet import column_chunks
from tabular_io.parquet.column_chunks import CODED, UnusualError
from tabular_io.parquet.encodings import look_up
from tabular_io.parquet.footer import ChunkDetails, Footer


class StoredColumn(NamedTuple):
    """A column's leaves go by number, since a name with a dot is ambiguous."""

    leaves: range
    physical_type: str
    is_simple: bool
    is_nullable: bool


class Owner(Protocol):
    """What a row group needs of its file."""

    file: File

    @property
    def footer(self) -> Footer: ...

    def reader(
        self, dictionaries: Sequence[int], file: File
    ) -> AbstractContextManager[pq.ParquetReader]: ...

    def decoding(self, part: str) -> AbstractContextManager[None]: ...


class RowGroup:
    """The wanted columns of one row group, which `stored` lists in the order of the file."""

    def __init__(
        self,
        owner: Owner,
        number: int,
        rows: int,
        stored: Mapping[str, StoredColumn],
        converter: Converter,
    ) -> None:
        self.rows = rows
        self.wanted = converter.wanted
        self.names = list(stored)
        self.file_name = owner.file.name
        self.is_remote = owner.file.url is not None
        #: The text columns that are nearly all codes.
        self.repetitive: set[str] = set()
        self._owner, self._number = owner, number
        self._stored, self._converter = stored, converter
        self._decoding = partial(owner.decoding, f"row group {number + 1}")
        self._sizes: dict[str, int] = {}
        #: The memory that the decoded columns take at the least.
        self.least_bytes = 0
        for name, kind in self.wanted.items():
            leaves = [owner.footer.chunk(number, leaf) for leaf in stored[name].leaves]
            encoded = sum(max(leaf.plain_size, 4 * leaf.values) for leaf in leaves)
            self._sizes[name] = max(encoded, self.rows * least_row_bytes(kind))
            written_out = 0 if types.fixed_layout(kind) else sum(x.plain_size for x in leaves)
            self.least_bytes += max(written_out, self.rows * least_row_bytes(kind))
            is_text = types.is_text(kind) and stored[name].physical_type == "BYTE_ARRAY"
            if is_text and _is_repetitive(leaves[0]):
                self.repetitive.add(name)
        #: About how much memory the decoded columns take.
        self.nbytes = sum(self._sizes.values())

    def read(self) -> Batch:
        found = self.decode(self.names, {})
        return Batch({name: concat(found[name]) for name in self.wanted}, self.rows)

    def decode(self, names: Sequence[str], places: Mapping[str, Array]) -> dict[str, list[Column]]:
        """Each column's rows, in one or more parts. Numbers may be put in their `places`."""
        found: dict[str, list[Column]] = {}
        file = self._fetched(names)
        for name in names if self.rows >= thresholds.parquet_least_native_values else ():
            if self._stored[name].is_simple:
                with self._decoding(), suppress(UnusualError):
                    found[name] = self._decode_simple(file, name, places.get(name))
        if rest := [name for name in names if name not in found]:
            step = self._step(
                thresholds.parquet_array_bytes, max(map(self._sizes.__getitem__, rest))
            )
            parts = list(self._through_pyarrow(file, rest, step))
            found |= {name: [part[name] for part in parts] for name in rest}
        return found

    def _fetched(self, names: Sequence[str]) -> File:
        """The file, with these columns brought from its store at once, unless too large."""
        if not self.is_remote:
            return self._owner.file
        leaves = (leaf for name in names for leaf in self._stored[name].leaves)
        ranges = [self._owner.footer.chunk(self._number, leaf).bounds for leaf in leaves]
        fits = sum(stop - start for start, stop in ranges) <= thresholds.parquet_most_fetched_bytes
        return self._owner.file.fetched(ranges if fits else ())

    def _decode_simple(self, file: File, name: str, place: Array | None) -> list[Column]:
        stored, kind = self._stored[name], self.wanted[name]
        details = self._owner.footer.chunk(self._number, stored.leaves[0])
        chunk = column_chunks.ColumnChunk(file, details, self.rows, stored.is_nullable)
        if layout := types.fixed_layout(kind):
            values = pooled((self.rows,), layout[0].numpy) if place is None else place
            chunk.put_numbers(values)
            return [FixedColumn(kind, values, chunk.valid)]
        arrays = chunk.text(type_to_arrow(kind))
        return [
            self._converter.column(name, array, len(array), is_ordered=True) for array in arrays
        ]

    def parts(self, nbytes: int, limit: int | None) -> Iterator[Batch]:
        """The rows, `nbytes` or so at a time. A column decodes in order; threads take columns."""
        step = self._step(nbytes, self.nbytes)
        step = (
            step if limit is None else min(step, max(limit, thresholds.parquet_least_limited_rows))
        )
        file = self._fetched(self.names) if limit is None else self._owner.file
        with ExitStack() as running:
            readers = [
                running.enter_context(closing(self._through_pyarrow(file, names, step)))
                for names in lanes(self.names)
            ]
            for _ in range(0, self.rows, step):
                found = parallel_map(next, readers)
                columns = {name: lane[name] for lane in found for name in lane.columns}
                yield Batch(columns).select(self.wanted)

    def _step(self, nbytes: int, whole: int) -> int:
        return min(max(self.rows * nbytes // max(whole, 1), 1), self.rows)

    def _through_pyarrow(self, file: File, names: Sequence[str], step: int) -> Generator[Batch]:
        leaves = [leaf for name in names for leaf in self._stored[name].leaves]
        dictionaries = [self._stored[name].leaves[0] for name in names if name in self.repetitive]
        with self._decoding(), self._owner.reader(dictionaries, file) as reader:
            batches = reader.iter_batches(step, [self._number], leaves, use_threads=False)
            for start in range(0, self.rows, step):
                rows = min(step, self.rows - start)
                arrays = zip(names, _take_rows(batches, rows), strict=True)
                yield Batch({n: self._converter.column(n, array, rows) for n, array in arrays})


def lanes(names: Sequence[str]) -> list[Sequence[str]]:
    """Sets of columns that share a reader, since opening one takes long in a wide file."""
    count = min(len(names), 4 * thread_count())
    return [names[k::count] for k in range(count)]


def _take_rows(batches: Iterator[pa.RecordBatch], rows: int) -> list[pa.ChunkedArray]:
    """pyarrow gives the rows that were asked for in several batches if a column has chunks."""
    taken: list[pa.RecordBatch] = []
    while sum(map(len, taken)) < rows:
        if (batch := next(batches, None)) is None:
            raise ValueError("it has fewer rows than the footer says")
        taken.append(batch)
    return list(pa.Table.from_batches(taken).columns)


def _is_repetitive(chunk: ChunkDetails) -> bool:
    """Whether nearly all of a chunk is codes: a string that is written out takes over 4 bytes."""
    return bool(chunk.encodings & CODED) and chunk.plain_size < 6 * chunk.values


def read_whole(groups: Sequence[RowGroup], wanted: Schema) -> Batch:
    """All the rows. Numbers and codes go straight to their places; the rest is joined."""
    check_fits_memory(sum(group.least_bytes for group in groups), groups[0].file_name)
    bounds = list(accumulate((group.rows for group in groups), initial=0))
    names = groups[0].names
    filled = {
        name: _Filling(kind, bounds[-1])
        for name, kind in wanted.items()
        if types.fixed_layout(kind) or all(name in group.repetitive for group in groups)
    }
    joined = [name for name in names if name not in filled]
    shares = [*lanes(joined), *lanes([name for name in names if name in filled])]
    if groups[0].is_remote:
        shares = [names]  # so that neighbouring columns come in one request

    def decode(task: tuple[Sequence[str], int]) -> dict[str, list[Column]]:
        share, k = task
        places = {n: filled[n].values[bounds[k] : bounds[k + 1]] for n in share if n in filled}
        found = groups[k].decode(share, places)
        for name in places:
            filled[name].put(bounds[k], found.pop(name))
        return found

    columns: dict[str, Column] = {}
    tasks = product(shares, range(len(groups)))
    with closing(parallel_stream(decode, tasks, ahead=16 * thread_count())) as decoded:
        for share in shares:
            found = list(islice(decoded, len(groups)))
            for name in share:
                if name in filled:
                    columns[name] = filled[name].column()
                else:
                    columns[name] = concat([part for group in found for part in group.pop(name)])
    return Batch(columns, bounds[-1]).select(wanted)


class _Filling:
    """A column of values of one width, or of codes for text, whose parts threads put in place."""

    def __init__(self, kind: DataType, rows: int) -> None:
        layout = types.fixed_layout(kind)
        self.values = (
            pooled((rows, *layout[1]), layout[0].numpy) if layout else pooled((rows,), np.int32)
        )
        self._type = kind
        self._builder = None if layout else DictionaryBuilder(kind)
        self._adding = threading.Lock()
        self._validities: list[tuple[int, Array]] = []

    def put(self, row: int, parts: Sequence[Column]) -> None:
        for part in parts:
            place = self.values[row : row + len(part)]
            if isinstance(part, DictionaryColumn):
                look_up(self._codes(part.dictionary), part.codes.numpy().view(np.uint32), place)
            elif not isinstance(part, FixedColumn):
                place[:] = self._codes(part)
            elif not np.may_share_memory(place, part.values.numpy()):
                place[:] = part.values.numpy()
            if part.valid is not None:
                self._validities.append((row, part.valid))
            row += len(part)

    def _codes(self, text: Column) -> Array:
        assert self._builder is not None
        with self._adding:
            return self._builder.add(text)

    def column(self) -> Column:
        validity = None
        if self._validities:
            validity = np.ones(len(self.values), np.bool_)
            while self._validities:
                row, valid = self._validities.pop()
                validity[row : row + len(valid)] = valid
        if self._builder is None:
            return FixedColumn(self._type, self.values, validity)
        return DictionaryColumn(self.values, self._builder.dictionary(), validity)
