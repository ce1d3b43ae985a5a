"""Morsels, the units of parallel work: splitting a batch into them, mapping, numbering, LIMIT."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from functools import partial

from tabular import dtypes
from tabular.column import Batch, FixedColumn
from tabular.column.take import row_numbers
from tabular.devices.pool import thread_count
from tabular.formats.protocol import Morsel, given_morsel, run_morsels
from tabular.progress import measured
from tabular.thresholds import thresholds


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
