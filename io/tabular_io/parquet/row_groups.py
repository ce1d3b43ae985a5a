"""Reading a scan as batches: each column by our decoders if they can, and else by pyarrow."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from itertools import product
from math import prod

import numpy as np
import pyarrow as pa

from tabular.column import Batch, Column, Schema, types
from tabular.column.concat import concat
from tabular.devices.pool import parallel_map, thread_count
from tabular.errors import FormatError
from tabular.formats import protocol
from tabular.formats.limits import check_fits_memory
from tabular.formats.rejects import Rejects
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.progress import measured
from tabular.thresholds import thresholds
from tabular_io.arrow.arrow_table import Converter, decoding, least_row_bytes
from tabular_io.parquet.batch_reader import BatchReader
from tabular_io.parquet.block_reader import cut_into_morsels, is_repetitive
from tabular_io.parquet.cursor import Morsel
from tabular_io.parquet.scan import Chunk, Group, Scan, leaf_type

# The columns of one program take turns at each block, and should all stay in the cache.
_MOST_COLUMNS = 32
# pyarrow takes as long over a row group as over so many of its rows.
_GROUP_COST = 1 << 12


def read_scan(scan: Scan, schema: Schema) -> Batch:
    """All the rows, on all threads."""
    if not len(scan.groups):
        return Batch.empty(schema)
    reader = _ScanReader(scan, schema)
    check_fits_memory(int(reader.sizes(is_least=True).sum()), scan.files[0].name)
    morsels = cut_into_morsels(reader.scan)
    return reader.read(reader.lanes(morsels, thread_count()), morsels, 0, len(morsels))


def scan_morsels(
    scan: Scan, schema: Schema, limit: int | None, rejects: Rejects
) -> Iterator[protocol.Morsel]:
    """The rows in morsels of about one size: runs of small row groups, and parts of large ones."""
    if not len(scan.groups):
        return
    reader, nbytes = _ScanReader(scan, schema), thresholds.arrow_morsel_bytes
    rows, sizes = scan.groups[:, Group.ROWS], reader.sizes()
    is_large = sizes > thresholds.parquet_whole_group_bytes
    steps = np.where(is_large, np.maximum(rows * (nbytes / sizes), 1).astype(np.int64), rows)
    if reader.is_seekable and not rejects.skipping:
        # Several morsels are held at once, so a group of many rows is cut even if it is not large.
        halves = (rows * np.minimum(nbytes / 2 / sizes, 1)).astype(np.int64)
        steps = np.minimum(steps, np.maximum(halves, thresholds.parquet_least_part_rows))
    elif not reader.is_seekable and limit is not None:
        is_large |= (rows > limit) & (sizes > nbytes // 8)
        steps = np.minimum(steps, max(limit, thresholds.parquet_least_limited_rows))
    morsels = cut_into_morsels(reader.scan, steps if reader.is_seekable else rows)
    lanes, groups = reader.lanes(morsels, 1), morsels[:, Morsel.GROUP]
    costs = sizes[groups] * (morsels[:, Morsel.ROWS] / rows[groups])
    # Damage loses a whole morsel, so when it is skipped none has more than one row group.
    about = min(nbytes, costs.sum() / (2 * thread_count()) + nbytes // 16)
    is_alone = rejects.skipping | is_large[groups]
    passed = (np.cumsum(costs) - costs) // about
    starts = np.flatnonzero((np.diff(passed, prepend=-1) != 0) | is_alone | np.roll(is_alone, 1))

    def read(start: int, stop: int, _: object) -> Batch:
        try:
            return reader.read(lanes, morsels, start, stop, threads=1)
        except FormatError as error:
            rejects.add(error)
            return Batch.empty(schema)

    spans = zip(starts.tolist(), [*starts[1:].tolist(), len(morsels)], strict=True)
    for start, stop in measured(spans, len(starts)):
        if reader.is_seekable or not is_large[group := int(groups[start])]:
            yield partial(read, start, stop)
            continue
        try:
            parts = reader.in_order(group, int(steps[group]), fetches=limit is None)
            yield from map(protocol.given_morsel, parts)
        except FormatError as error:
            rejects.add(error)


class _Lane:
    """Native columns that are read together: flat ones, or a nested one by its own morsels."""

    def __init__(self, scan: Scan, names: Sequence[str], morsels: Array, threads: int) -> None:
        kind, self._bounds = scan.columns[names[0]].type, np.arange(len(morsels) + 1)
        if isinstance(kind, types.TensorType):
            morsels = morsels.copy()
            morsels[:, [Morsel.FIRST_ROW, Morsel.ROWS, Morsel.GROUP_ROWS]] *= prod(kind.shape)
        elif isinstance(kind, types.List):
            groups = scan.groups.copy()
            groups[:, Group.ROWS] = entries = _chunks(scan, names[0])[:, Chunk.VALUES]
            own = cut_into_morsels(scan._replace(groups=groups), None if threads > 1 else entries)
            wanted = [*morsels[:, Morsel.GROUP], len(groups)]
            morsels, self._bounds = own, np.searchsorted(own[:, Morsel.GROUP], wanted)
        self._reader = BatchReader(scan, names, morsels)

    def read(self, start: int, stop: int, threads: int) -> dict[str, Column]:
        return self._reader.read(int(self._bounds[start]), int(self._bounds[stop]), threads)


class _ScanReader:
    def __init__(self, scan: Scan, schema: Schema) -> None:
        self._schema, self._converter = schema, Converter(schema)
        cost = (scan.groups[:, Group.ROWS] + float(_GROUP_COST)).sum()
        values = scan.chunks[..., Chunk.VALUES].sum(dtype=np.float64)
        is_worth_it = max(cost, values / 8) >= thresholds.parquet_least_native_values
        self._native = [name for name in schema if is_worth_it and _is_native(scan, name)]
        self._others = self._in_file_order(scan, set(schema) - set(self._native))
        has_lists = any(isinstance(schema[name], types.List) for name in self._native)
        #: Whether reading can start at any row of a row group.
        self.is_seekable = not (self._others or has_lists)
        self.scan = scan if self.is_seekable else scan._replace(ranges=None)

    @staticmethod
    def _in_file_order(scan: Scan, names: set[str]) -> list[str]:
        return sorted(names, key=lambda name: _chunks(scan, name).item(0, Chunk.LEAF))

    def sizes(self, is_least: bool = False) -> Array:
        """About how much memory each row group takes once decoded, or how much at the least."""
        scan, total = self.scan, np.ones(len(self.scan.groups))
        plain = scan.chunks[..., Chunk.PLAIN_SIZE].clip(0).astype(np.float64)
        if not is_least:
            plain = np.maximum(plain, 4.0 * scan.chunks[..., Chunk.VALUES])
        rows = scan.groups[:, Group.ROWS].astype(np.float64)
        for name, kind in self._schema.items():
            leaves = scan.columns[name].leaves
            least = rows * least_row_bytes(kind)
            is_known = is_least and types.fixed_layout(kind)
            own = 0 if is_known else plain[:, leaves.start : leaves.stop].sum(axis=1)
            total += np.maximum(own, least)
        return total

    def lanes(self, morsels: Array, threads: int) -> list[_Lane]:
        """With too few morsels for the threads, they take columns instead."""
        nested = [n for n in self._native if leaf_type(self._schema[n]) != self._schema[n]]
        flat = [name for name in self._native if name not in nested]
        count = -(-len(flat) // _MOST_COLUMNS)
        if threads > 1 and len(morsels) < 2 * threads:
            count = max(count, min(len(flat), 2 * threads))
        if self.scan.files[0].url:
            count = min(count, 1)  # so that neighbouring columns come in one request
        shares = [flat[len(flat) * k // count : len(flat) * (k + 1) // count] for k in range(count)]
        shares += ([name] for name in nested)
        return [_Lane(self.scan, names, morsels, threads) for names in shares]

    def read(
        self, lanes: list[_Lane], morsels: Array, start: int, stop: int, threads: int | None = None
    ) -> Batch:
        """Some morsels as one batch. Unless `is_seekable`, they are whole row groups."""
        run, threads = parallel_map if threads is None else map, threads or thread_count()
        columns: dict[str, Column] = {}
        # A thread that has finished its lane would wait, and not help inside a longer one.
        run_lanes = map if stop - start >= 2 * threads else run
        for found in run_lanes(lambda lane: lane.read(start, stop, threads), lanes):
            columns |= found
        if self._others:
            groups = np.unique(morsels[start:stop, Morsel.GROUP]).tolist()
            is_apart = threads > 1 and not self.scan.files[0].url
            shares = _spread(self._others) if is_apart else [self._others]
            read = list(run(lambda task: self._read_whole(*task), product(shares, groups)))
            for k, share in enumerate(shares):
                parts = [part for own in read[k * len(groups) :][: len(groups)] for part in own]
                columns |= {name: concat([part[name] for part in parts]) for name in share}
        rows = int(morsels[start:stop, Morsel.ROWS].sum())
        return Batch({name: columns[name] for name in self._schema}, rows)

    def _read_whole(self, names: Sequence[str], group: int) -> list[Batch]:
        rows = self.scan.groups.item(group, Group.ROWS)
        leaves = [leaf for name in names for leaf in self.scan.columns[name].leaves]
        sizes = self.scan.chunks[group, leaves][:, [Chunk.PLAIN_SIZE, Chunk.VALUES]] * (1.0, 4.0)
        step = int(rows * thresholds.parquet_array_bytes / max(sizes.sum(), 1))
        file = self._fetched(names, group)
        return list(self._through_pyarrow(file, names, group, min(max(step, 1), rows)))

    def in_order(self, group: int, step: int, fetches: bool) -> Iterator[Batch]:
        """A row group by pyarrow, `step` rows at a time. Threads take columns."""
        names = self._in_file_order(self.scan, set(self._schema))
        file = self._fetched(names, group) if fetches else self.scan.file_of(group)
        with ExitStack() as running:
            readers = [
                running.enter_context(closing(self._through_pyarrow(file, share, group, step)))
                for share in _spread(names)
            ]
            for _ in range(0, self.scan.groups.item(group, Group.ROWS), step):
                found = parallel_map(next, readers)
                columns = {name: lane[name] for lane in found for name in lane.columns}
                yield Batch(columns).select(self._schema)

    def _fetched(self, names: Sequence[str], group: int) -> File:
        """The file, with these columns brought from its store at once, unless too large."""
        leaves = [leaf for name in names for leaf in self.scan.columns[name].leaves]
        extents = self.scan.chunks[group, leaves][:, [Chunk.START, Chunk.STORED_SIZE]].tolist()
        fits = sum(size for _, size in extents) <= thresholds.parquet_most_fetched_bytes
        return self.scan.file_of(group).fetched((at, at + size) for at, size in extents if fits)

    def _through_pyarrow(
        self, file: File, names: Sequence[str], group: int, step: int
    ) -> Generator[Batch]:
        scan = self.scan
        index, number, total = scan.groups[group].tolist()
        numbers = scan.chunks[group, :, Chunk.LEAF].tolist()
        leaves = [numbers[leaf] for name in names for leaf in scan.columns[name].leaves]
        alone = scan._replace(chunks=scan.chunks[group : group + 1])
        coded = (n for n in names if types.is_text(self._schema[n]) and is_repetitive(alone, n))
        dictionaries = [numbers[scan.columns[name].leaves[0]] for name in coded]
        with (
            decoding(scan.files[index], "Parquet", f"row group {number + 1}"),
            scan.open_reader(index, dictionaries, file) as reader,
        ):
            batches = reader.iter_batches(step, [number], leaves, use_threads=False)
            for start in range(0, total, step):
                rows = min(step, total - start)
                arrays = zip(names, _take_rows(batches, rows), strict=True)
                yield Batch({n: self._converter.column(n, array, rows) for n, array in arrays})


def _chunks(scan: Scan, name: str) -> Array:
    return scan.chunks[:, scan.columns[name].leaves[0]]


def _is_native(scan: Scan, name: str) -> bool:
    """Tensors are so only if the footer shows that no row and no element is null."""
    column, chunks = scan.columns[name], _chunks(scan, name)
    if not column.is_native or leaf_type(column.type) == column.type:
        return column.is_native
    entries, rows = chunks[:, Chunk.VALUES], scan.groups[:, Group.ROWS]
    optional = chunks[:, Chunk.MAX_DEFINITION] - chunks[:, Chunk.LIST_DEFINITION]
    is_usual = (optional >> 1 == 0) & (entries >= rows) & (entries < 1 << 40)
    if isinstance(column.type, types.TensorType):
        size = prod(column.type.shape)
        is_usual &= entries == rows * float(size)
        is_usual &= (chunks[:, Chunk.NULL_COUNT] == 0) | (optional == 0) & (size > 1)
    return bool(is_usual.all())


def _spread(names: Sequence[str]) -> list[Sequence[str]]:
    """Sets of columns that share a pyarrow reader, since opening one is slow in a wide file."""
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
