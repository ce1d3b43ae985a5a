"""Sorting on disk: rows are divided by range, and each part is sorted in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from tabular import dtypes
from tabular.column import Batch
from tabular.engine.operators.sort.order_by import sort_batch
from tabular.engine.partitioning import add_row_numbers
from tabular.engine.partitioning.by_range import choose_bounds, parts_by_range, sample_keys
from tabular.engine.pipeline.morsels import changed, morsels_of, sliced
from tabular.engine.spill.buffering import gather
from tabular.engine.spill.memory_budget import Budget, Share
from tabular.engine.spill.spill_files import SpilledPartition
from tabular.formats.protocol import Morsel, run_morsels
from tabular.plan import nodes
from tabular.plan.terms import Ref, SortKey

_SAMPLE_ROWS = 1 << 14


def external_sort(share: Share, node: nodes.Sort, batches: Iterator[Batch]) -> Iterator[Morsel]:
    morsels = _on_disk(share, batches, node.keys)
    return morsels if node.limit is None else sliced(morsels, 0, node.limit)


def _on_disk(share: Share, batches: Iterator[Batch], keys: Sequence[SortKey]) -> Iterator[Morsel]:
    # The first rows stand for all. Where they mislead, a part is too large and is divided again.
    first = [next(batches := share.in_loads(batches))]
    bounds = choose_bounds(
        sample_keys(first[0], keys, _SAMPLE_ROWS / len(first[0])), keys, share.part_count
    )
    loads = chain((first.pop() for _ in range(1)), batches)
    parts = share.divided(loads, lambda x: parts_by_range(x, keys, bounds), len(bounds) + 1)
    # What made the rows has ended. With its memory, fewer parts must be divided again.
    share = share.budget.share()
    return share.while_reading(chain.from_iterable(_sorted(share, x, keys) for x in parts))


def _sorted(share: Share, part: SpilledPartition, keys: Sequence[SortKey]) -> Iterator[Morsel]:
    if part.weight <= share.morsel:
        yield from part.morsels(2 * share.morsel, partial(sort_batch, keys=keys))
    elif part.weight <= share.load:
        yield from morsels_of(sort_batch(part.read(), keys))
    else:
        fraction = _SAMPLE_ROWS / part.rows
        sample = Batch.concat([sample_keys(batch, keys, fraction) for batch in part.batches()])
        count = max(min(2 * part.weight // share.morsel, share.part_count), 2)
        bounds = choose_bounds(sample, keys, count)
        choose = partial(parts_by_range, keys=keys, bounds=bounds, ties_apart=True)
        for k, each in enumerate(share.divided(part.batches(), choose, 2 * len(bounds) + 1)):
            # Rows that tie are in order already, however many there are.
            yield from each.morsels(share.morsel) if k % 2 else _sorted(share, each, keys)


def with_positions(batches: Iterator[Batch], name: str, start: int = 0) -> Iterator[Batch]:
    """The same rows with their numbers in a new column."""
    for batch in batches:
        yield add_row_numbers(name, start, batch)
        start += len(batch)


def by_position(name: str) -> list[SortKey]:
    return [SortKey(Ref(dtypes.int64, name))]


def sorted_by_position(budget: Budget, morsels: Iterator[Morsel], name: str) -> Iterator[Morsel]:
    share, keys = budget.share(), by_position(name)
    rows = gather(run_morsels(morsels), share.load)
    if not isinstance(rows, Batch):
        return _on_disk(share, rows, keys)
    return morsels_of(sort_batch(rows, keys)) if len(rows) else iter(())


def in_first_order(budget: Budget, morsels: Iterator[Morsel], name: str) -> Iterator[Morsel]:
    """The rows in the order of a column of positions, and without it."""
    morsels = sorted_by_position(budget, morsels, name)
    return changed(morsels, lambda batch: batch.select(x for x in batch.columns if x != name))
