"""External sort. It is a distribution sort, not a merge of runs: each range is sorted in memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from tabular.column import Batch
from tabular.engine.operators.sort.order_by import sort_batch
from tabular.engine.partitioning.by_range import choose_bounds, range_partition_ids, sample_keys
from tabular.engine.pipeline.morsels import morsels_of
from tabular.engine.spill.memory_budget import Quota
from tabular.engine.spill.spill_files import SpilledPartition
from tabular.formats.protocol import Morsel
from tabular.plan.terms import SortKey

_SAMPLE_ROWS = 1 << 14


def external_sort(
    quota: Quota, batches: Iterator[Batch], keys: Sequence[SortKey]
) -> Iterator[Morsel]:
    # The first rows stand for all. Where they mislead, a partition is too large and is split again.
    first = [next(batches := quota.rebuffer(batches))]
    sample = sample_keys(first[0], keys, _SAMPLE_ROWS / len(first[0]))
    bounds = choose_bounds(sample, keys, quota.partition_count)
    del sample  # it may be the whole of the first buffer
    buffers = chain((first.pop() for _ in range(1)), batches)
    choose = partial(range_partition_ids, keys=keys, bounds=bounds)
    partitions = quota.spill_partitions(buffers, choose, len(bounds) + 1)
    # What made the rows has ended. With its memory, fewer partitions must be split again.
    quota = quota.budget.quota()
    morsels = chain.from_iterable(_sort_partition(quota, x, keys) for x in partitions)
    return quota.reserve_for_reading(morsels)


def _sort_partition(
    quota: Quota, partition: SpilledPartition, keys: Sequence[SortKey]
) -> Iterator[Morsel]:
    if partition.footprint <= quota.morsel_bytes:
        yield from partition.morsels(2 * quota.morsel_bytes, partial(sort_batch, keys=keys))
    elif partition.footprint <= quota.buffer_bytes:
        yield from morsels_of(sort_batch(partition.read(), keys))
    else:
        fraction = _SAMPLE_ROWS / partition.rows
        sample = Batch.concat([sample_keys(batch, keys, fraction) for batch in partition.batches()])
        count = max(min(2 * partition.footprint // quota.morsel_bytes, quota.partition_count), 2)
        bounds = choose_bounds(sample, keys, count)
        choose = partial(range_partition_ids, keys=keys, bounds=bounds, ties_apart=True)
        smaller = quota.spill_partitions(partition.batches(), choose, 2 * len(bounds) + 1)
        for k, x in enumerate(smaller):
            # Rows that tie are in order already, however many there are.
            yield from x.morsels(quota.morsel_bytes) if k % 2 else _sort_partition(quota, x, keys)
