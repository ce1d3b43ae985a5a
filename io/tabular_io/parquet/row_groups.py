"""Decoding row groups: one whole, one a part at a time, or many into a single batch."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from itertools import accumulate, islice, product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tabular.column import Batch, Column, FixedColumn, Schema, types
from tabular.column.concat import concat
from tabular.devices.pool import parallel_map, parallel_stream, thread_count
from tabular.dtypes import DataType
from tabular.jit import Array
from tabular_io.arrow.table import Converter, least_row_bytes, pooled

# Values that are copied on should still be in the cache.
_CACHED_BYTES = 1 << 22
# pyarrow cannot split a nested array whose 32-bit offsets overflow.
_MOST_ARRAY_BYTES = 1 << 28
_FEW_ROWS = 1 << 12


class RowGroup:
    """The wanted columns of one row group. `leaves` lists them in the order of the file."""

    def __init__(
        self,
        number: int,
        metadata: pq.RowGroupMetaData,
        leaves: Mapping[str, range],
        converter: Converter,
        open_reader: Callable[[Sequence[int]], AbstractContextManager[pq.ParquetReader]],
        decoding: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.rows: int = metadata.num_rows
        self.wanted = converter.wanted
        self.names = list(leaves)
        self._number = number
        self._leaves = leaves
        self._converter = converter
        self._decoding = decoding
        self._sizes: dict[str, int] = {}
        dictionaries: list[int] = []
        for name, kind in self.wanted.items():
            chunks = [metadata.column(leaf) for leaf in leaves[name]]
            encoded = sum(max(c.total_uncompressed_size, 4 * c.num_values) for c in chunks)
            self._sizes[name] = max(encoded, self.rows * least_row_bytes(kind))
            if types.is_text(kind) and _is_repetitive(chunks[0]):
                dictionaries += leaves[name]
        self._open_reader = partial(open_reader, dictionaries)
        #: About how much memory the decoded columns take.
        self.nbytes = sum(self._sizes.values())

    def read(self) -> Batch:
        parts = list(self.decode(self.names, _MOST_ARRAY_BYTES))
        return Batch.concat(parts).select(self.wanted)

    def decode(self, names: Sequence[str], nbytes: int) -> Iterator[Batch]:
        """These columns, which are in the order of the file, about `nbytes` of each at a time."""
        return self._decode(
            names, self._step(nbytes, max(map(self._sizes.__getitem__, names), default=0))
        )

    def parts(self, nbytes: int, limit: int | None) -> Iterator[Batch]:
        """The rows, `nbytes` or so at a time. A column decodes in order; threads take columns."""
        step = self._step(nbytes, self.nbytes)
        step = step if limit is None else min(step, max(limit, _FEW_ROWS))
        with ExitStack() as running:
            lanes = [
                running.enter_context(closing(self._decode(names, step)))
                for names in _lanes(self.names)
            ]
            for _ in range(0, self.rows, step):
                found = parallel_map(next, lanes)
                columns = {name: lane[name] for lane in found for name in lane.columns}
                yield Batch(columns).select(self.wanted)

    def _step(self, nbytes: int, whole: int) -> int:
        return min(max(self.rows * nbytes // max(whole, 1), 1), self.rows)

    def _decode(self, names: Sequence[str], step: int) -> Generator[Batch]:
        if not names:
            yield Batch({}, self.rows)
            return
        leaves = [leaf for name in names for leaf in self._leaves[name]]
        with self._decoding(), self._open_reader() as reader:
            batches = reader.iter_batches(step, [self._number], leaves, use_threads=False)
            for start in range(0, self.rows, step):
                rows = min(step, self.rows - start)
                arrays = zip(names, _take_rows(batches, rows), strict=True)
                yield Batch({n: self._converter.column(n, array, rows) for n, array in arrays})


def _take_rows(batches: Iterator[pa.RecordBatch], rows: int) -> list[pa.ChunkedArray]:
    """pyarrow gives the rows that were asked for in several batches if a column has chunks."""
    taken: list[pa.RecordBatch] = []
    while sum(map(len, taken)) < rows:
        if (batch := next(batches, None)) is None:
            raise ValueError("it has fewer rows than the footer says")
        taken.append(batch)
    return list(pa.Table.from_batches(taken).columns)


def _is_repetitive(chunk: pq.ColumnChunkMetaData) -> bool:
    """Whether nearly all of a chunk is codes: a string that is written out takes over 4 bytes."""
    is_encoded = any("DICTIONARY" in encoding for encoding in chunk.encodings)
    is_small = chunk.total_uncompressed_size < 6 * chunk.num_values
    return bool(is_encoded and is_small and chunk.physical_type == "BYTE_ARRAY")


def read_whole(groups: Sequence[RowGroup], wanted: Schema) -> Batch:
    """All the rows. Numbers go straight to where they end up; the rest is joined as it comes."""
    *starts, rows = accumulate((group.rows for group in groups), initial=0)
    filled = {
        name: _Filling(kind, rows) for name, kind in wanted.items() if types.fixed_layout(kind)
    }
    joined = [name for name in groups[0].names if name not in filled]
    lanes = [*_lanes(joined), *_lanes([name for name in groups[0].names if name in filled])]

    def decode(task: tuple[list[str], int]) -> list[Batch]:
        names, k = task
        if names[0] not in filled:
            return list(groups[k].decode(names, _MOST_ARRAY_BYTES))
        row = starts[k]
        for part in groups[k].decode(names, _CACHED_BYTES):
            for name in names:
                filled[name].put(row, part[name])
            row += len(part)
        return []

    columns: dict[str, Column] = {}
    tasks = product(lanes, range(len(groups)))
    with closing(parallel_stream(decode, tasks, ahead=16 * thread_count())) as decoded:
        for names in lanes:
            parts = [part for found in islice(decoded, len(groups)) for part in found]
            for name in names:
                columns[name] = (
                    filled[name].column()
                    if name in filled
                    else concat([part[name] for part in parts])
                )
    return Batch(columns, rows).select(wanted)


def _lanes(names: Sequence[str]) -> list[list[str]]:
    """Sets of columns that share a reader, since opening one takes long in a wide file."""
    count = min(len(names), 4 * thread_count())
    return [list(names[k::count]) for k in range(count)]


class _Filling:
    """A column of fixed width, whose parts threads put in place."""

    def __init__(self, kind: DataType, rows: int) -> None:
        layout = types.fixed_layout(kind)
        assert layout is not None
        self._type = kind
        self._values = pooled((rows, *layout[1]), layout[0].numpy)
        self._validities: list[tuple[int, Array]] = []

    def put(self, row: int, part: Column) -> None:
        assert isinstance(part, FixedColumn)
        self._values[row : row + len(part)] = part.values.numpy()
        if part.valid is not None:
            self._validities.append((row, part.valid))

    def column(self) -> FixedColumn:
        if not self._validities:
            return FixedColumn(self._type, self._values)
        validity = np.ones(len(self._values), np.bool_)
        for row, valid in self._validities:
            validity[row : row + len(valid)] = valid
        return FixedColumn(self._type, self._values, validity)
