"""Random access to a plan's tables by ranges of rows.

Where a text file is split depends on the number of threads. Rows are therefore addressed by their
numbers, and cut into ranges by the files' sizes and row counts alone, so that all ranks agree.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import NamedTuple, TypeAlias

from tabular.column import Batch
from tabular.devices.pool import parallel_map
from tabular.errors import FormatError
from tabular.formats.protocol import Morsel, Request, Split, given_morsel, run_morsels
from tabular.formats.scan.dataset import Dataset
from tabular.formats.scan.open_inputs import Opened, lists_files, options_for
from tabular.formats.scan.schema_merge import Shard
from tabular.frame.loader.stages import Stages, is_row_by_row, row_bytes, with_numbers
from tabular.plan import nodes
from tabular.plan.nodes import Plan

Runner: TypeAlias = Callable[[Iterator[Morsel]], Generator[Batch]]

# These decide the order that a seed gives, and so are no thresholds.
# A range of records starts and ends inside a split, so it should span a few.
_RECORD_RANGE_BYTES = 1 << 24
_SPLIT_BYTES = 1 << 22
_RANGES_OF_A_FRAME = 256
_USUAL_COMPRESSION = 4


class _Piece(NamedTuple):
    """Rows that can be read only from their start."""

    morsels: Callable[[Request], Iterator[Morsel]]
    rows: int


class RowRange(NamedTuple):
    table: IndexedTable
    start: int
    stop: int
    #: About the size of a row in memory.
    row_bytes: int

    @property
    def rows(self) -> int:
        return self.stop - self.start

    @property
    def nbytes(self) -> int:
        return self.rows * self.row_bytes

    def read(self, run: Runner = run_morsels) -> Generator[Batch]:
        return self.table.read(self.start, self.stop, run)


class IndexedTable:
    """A scan or a frame, and the `stages` that its rows go through before they meet any others."""

    def __init__(self, source: Plan, stages: Sequence[Plan]) -> None:
        self.source, self.stages = source, Stages(stages)
        self._counters = source.row_counters if isinstance(source, nodes.Windows) else {}
        self._leaf = source.inputs[0] if self._counters else source
        self._pieces: list[_Piece] = []
        self._starts = [0]

    def list_ranges(self) -> list[RowRange]:
        """All the rows that the scan's conditions do not rule out, in order."""
        leaf = self._leaf
        if isinstance(leaf, nodes.Source):
            length = len(leaf.batch)
            self._pieces = [_Piece(lambda _: iter([given_morsel(leaf.batch)]), length)]
            sizes = [(rows, 0) for rows in even_sizes(length, _RANGES_OF_A_FRAME)]
        else:
            assert isinstance(leaf, nodes.Scan) and isinstance(leaf.table, Dataset)
            dataset = leaf.table
            opened = {each.file: each for each in dataset.opened}
            # A format's shards share their passes, so only the counting is for many threads.
            calls = [_index(dataset, opened[x.file], x, leaf.request) for x in dataset.shards]
            found = parallel_map(lambda finish: finish(), calls)
            self._pieces = [piece for pieces, _ in found for piece in pieces]
            sizes = [size for _, sizes in found for size in sizes]
        self._starts = [0, *accumulate(piece.rows for piece in self._pieces)]
        least, stops = (
            max(row_bytes(leaf.schema), self.stages.row_bytes),
            accumulate(x for x, _ in sizes),
        )
        return [
            RowRange(self, stop - rows, stop, max(nbytes // rows, least))
            for stop, (rows, nbytes) in zip(stops, sizes, strict=True)
            if rows
        ]

    def read(
        self, start: int, stop: int, run: Runner, columns: Sequence[str] | None = None
    ) -> Generator[Batch]:
        """These rows of the source, with none of the stages."""
        if start == stop:
            return
        wanted = self._leaf.schema if columns is None else columns
        request = Request(tuple(name for name in wanted if name not in self._counters))
        first, last = bisect_right(self._starts, start) - 1, bisect_left(self._starts, stop)
        at, end = self._starts[first], self._starts[last]
        morsels = chain.from_iterable(x.morsels(request) for x in self._pieces[first:last])
        with closing(run(morsels)) as batches:
            for batch in batches:
                if len(batch) and at + len(batch) > start:
                    part = batch.slice(max(start - at, 0), max(stop - at, 0))
                    for name, number in self._counters.items():
                        part = with_numbers(part, name, number + max(start, at))
                    yield part
                if stop <= (at := at + len(batch)) and stop < end:
                    return
        if at != end:
            name = self._leaf.table.name  # type: ignore[attr-defined]
            raise FormatError(name, "its rows are not as many as were counted; has it changed?")


def index_tables(plan: Plan, above: Sequence[Plan] = ()) -> list[IndexedTable] | None:
    """The tables whose rows, end to end, are the plan's; None if it does more than row by row."""
    stages = []
    while is_row_by_row(plan):
        stages.append(plan)
        plan = plan.inputs[0]
    stages = [*stages[::-1], *above]
    if isinstance(plan, nodes.Union):
        if plan.depth > nodes.SHALLOW:
            return None
        parts = [index_tables(part, stages) for part in plan.parts]
        return None if None in parts else [table for part in parts for table in part or ()]
    leaf = plan.input if isinstance(plan, nodes.Windows) and plan.only_counts_rows else plan
    if isinstance(leaf, nodes.Scan):
        has_gaps = leaf.request.limit is not None or (leaf is not plan and leaf.request.conditions)
        is_indexed = isinstance(leaf.table, Dataset) and not has_gaps
    else:
        is_indexed = isinstance(leaf, nodes.Source)
    return [IndexedTable(plan, stages)] if is_indexed else None


def even_sizes(total: int, count: int) -> list[int]:
    return [b - a for a, b in pairwise(total * k // count for k in range(count + 1))]


def _index(
    dataset: Dataset, opened: Opened, shard: Shard, request: Request
) -> Callable[[], tuple[list[_Piece], list[tuple[int, int]]]]:
    """A call that gives a shard's pieces, and the rows and bytes of each of its ranges."""
    conformer, (found, file, format) = dataset.conformer, opened
    if (own := conformer.request_for(shard, request)) is None:
        return lambda: ([], [])
    size = (found.stored or file).size * (_USUAL_COMPRESSION if found.compression else 1)
    is_skipping = dataset.rejects.skipping
    can_split = getattr(file, "is_splittable", True) and not (is_skipping or found.compression)
    splits = shard.table.splits(own, _SPLIT_BYTES) if can_split else None
    # Other formats may or may not heed a condition, and their rows must be those counted.
    conditions = request.conditions if lists_files(format) else ()

    def read(split: Split | None, request: Request) -> Iterator[Morsel]:
        table = shard.table
        if split:
            table = split.open(file.open(dataset.rejects), options_for(format, dataset.options))
        return conformer.morsels(shard._replace(table=table), Request(request.columns, conditions))

    def make_piece(split: Split | None) -> _Piece:
        rows = split.rows if split else shard.table.row_count
        if rows is None or is_skipping or conditions:
            # Which records are skipped depends on the columns that are read.
            asked = Request(request.columns if is_skipping else ())
            rows = sum(map(len, run_morsels(read(split, asked))))
        return _Piece(partial(read, split), rows)

    def finish() -> tuple[list[_Piece], list[tuple[int, int]]]:
        if splits is None:
            return [whole := make_piece(None)], [(whole.rows, size)]
        pieces = parallel_map(make_piece, splits)
        if not format.of_records:
            return pieces, [(x.rows, split.nbytes) for x, split in zip(pieces, splits, strict=True)]
        count = size // _RECORD_RANGE_BYTES or 1
        return pieces, [(x, size // count) for x in even_sizes(sum(x.rows for x in pieces), count)]

    return finish
