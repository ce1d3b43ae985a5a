"""Morsels, the units of parallel work: splitting a batch into them, mapping, numbering, LIMIT."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial
from math import prod

from tabular import dtypes
from tabular.column import Batch, FixedColumn, types
from tabular.column.take import row_numbers
from tabular.devices.pool import parallel_map, thread_count
from tabular.engine.spill.buffering import footprint
from tabular.formats.protocol import Morsel, given_morsel, run_morsels
from tabular.progress import measured
from tabular.thresholds import thresholds

_USUAL_CELL_BYTES = 16


def morsels_of(batch: Batch, whole: bool = False) -> Iterator[Morsel]:
    if whole or len(batch) <= thresholds.least_morsel_rows:
        return iter([given_morsel(batch)])
    size = min(
        max(len(batch) // (4 * thread_count()), thresholds.least_morsel_rows),
        thresholds.most_morsel_rows,
    )
    starts = range(0, len(batch), size)
    return (given_morsel(batch.slice(at, at + size)) for at in measured(starts, len(starts)))


def map_morsels(morsels: Iterator[Morsel], change: Callable[[Batch], Batch]) -> Iterator[Morsel]:
    """Morsels that also change their batch, on the thread that runs them."""

    def then(morsel: Morsel) -> Morsel:
        return lambda workspace: change(morsel(workspace))

    return map(then, morsels)


def split_morsels(morsels: Iterator[Morsel], rows: int) -> Iterator[Morsel]:
    """The same rows, in morsels of at most so many."""
    with closing(run_morsels(morsels, ahead=thread_count())) as batches:
        for batch in batches:
            yield from (
                given_morsel(batch.slice(at, at + rows)) for at in range(0, len(batch), rows)
            )


def cell_bytes(kind: dtypes.DataType) -> int:
    """The size of a value, as far as its type tells."""
    if isinstance(kind, types.Struct):
        return max(sum(cell_bytes(field) for _, field in kind.fields), 1)
    layout = types.fixed_layout(kind)
    return max(layout[0].itemsize * prod(layout[1]), 1) if layout else _USUAL_CELL_BYTES


def rows_for_python(batch: Batch) -> int:
    """How many of these rows to give to a user's function at a time."""
    fitting = thresholds.python_block_bytes * len(batch) // max(footprint(batch), 1)
    return max(min(fitting, thresholds.python_block_rows), 1)


def call_in_batches(function: Callable[[Batch], Batch], batch: Batch) -> Batch:
    """A user's function of each part of a morsel, which may be of any size."""
    size = rows_for_python(batch)
    parts = [batch.slice(at, at + size) for at in range(0, len(batch), size)]
    return Batch.concat(parallel_map(function, parts or [batch]))


def number_rows(morsels: Iterator[Morsel], firsts: Mapping[str, int]) -> Iterator[Morsel]:
    """The same rows, with columns of these names that count them from these numbers."""

    def numbered(batch: Batch, before: int, _: object) -> Batch:
        numbers = {
            name: FixedColumn(dtypes.int64, row_numbers(len(batch), first + before))
            for name, first in firsts.items()
        }
        return Batch(batch.columns | numbers, len(batch))

    before = 0
    # Whatever takes these morsels reads ahead too.
    with closing(run_morsels(morsels, ahead=thread_count())) as batches:
        for batch in batches:
            yield partial(numbered, batch, before)
            before += len(batch)


def slice_morsels(morsels: Iterator[Morsel], start: int, length: int | None) -> Iterator[Morsel]:
    """So many rows, or all, from `start`. The morsels after them never run."""
    stop = start + (1 << 62 if length is None else length)
    if start == stop:
        return
    with closing(run_morsels(morsels)) as batches:
        for batch in batches:
            if start < len(batch):
                yield given_morsel(batch.slice(start, stop))
            start, stop = max(start - len(batch), 0), stop - len(batch)
            if stop <= 0:
                return
