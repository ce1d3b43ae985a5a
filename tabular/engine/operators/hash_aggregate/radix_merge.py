"""Merges runs of records into one record for each key, a cache-sized partition at a time."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from tabular.column.hashing import hash_words
from tabular.devices.cpu import empty, zeros
from tabular.devices.pool import parallel_map
from tabular.engine.keys.group_ids import counts_to_cursors
from tabular.engine.operators.hash_aggregate.hash_table import RecordShape, same_key
from tabular.engine.operators.hash_aggregate.state_layout import merge_states
from tabular.jit import Array, Const, i64, kernel
from tabular.jit.language import copy, leading_zeros, prefetch
from tabular.thresholds import thresholds

_MOST_PARTITION_BITS = 11


def merge_runs(runs: Sequence[Array], shape: RecordShape, merges: Any) -> list[Array]:
    """Runs in which each key appears once."""
    stride, total = sum(shape), sum(run.nbytes for run in runs)
    bits = min((total // thresholds.aggregate_partition_bytes).bit_length(), _MOST_PARTITION_BITS)
    step = thresholds.aggregate_merge_task_bytes // 8 // stride * stride
    chunks = [run[start : start + step] for run in runs for start in range(0, len(run), step)]
    cursors = zeros((len(chunks), 1 << bits), np.int64)
    numbers = range(len(chunks))
    parallel_map(lambda k: _spread(chunks[k], *shape, bits, cursors[k], None), numbers)
    starts = counts_to_cursors(cursors)
    records = empty(total // 8, np.uint64)
    parallel_map(lambda k: _spread(chunks[k], *shape, bits, cursors[k], records), numbers)

    def merge(partitions: tuple[int, int]) -> Array:
        bounds = starts[partitions[0] : partitions[1] + 1]
        slots = empty(4 * int(np.diff(bounds).max()) + 4, np.int32)
        end = _merge_partitions(records, bounds, slots, *shape, merges)
        return records[bounds[0] * stride : end * stride]

    tasks = min(
        max(
            total // thresholds.aggregate_merge_task_bytes,
            total // thresholds.aggregate_partition_bytes and 4,
            1,
        ),
        1 << bits,
    )
    return parallel_map(merge, pairwise(k * (1 << bits) // tasks for k in range(tasks + 1)))


def merge_seams(runs: Sequence[Array], shape: RecordShape, merges: Any) -> list[Array]:
    """As `merge_runs`, but quick if keys of one word rise through runs that only touch."""
    stride, key = sum(shape), shape.state
    ordered = sorted(filter(len, runs), key=lambda run: (run[key], run[-1]))
    only_touch = all(before[-1] <= after[key] for before, after in pairwise(ordered))
    if not (only_touch and all(parallel_map(lambda run: _rises(run, stride), ordered))):
        return merge_runs(runs, shape, merges)
    merged = ordered[:1] or list(runs)
    for run in ordered[1:]:
        last = merged[-1]
        if last[-1] == run[key]:
            merge_states(last, len(last) - stride, run, 0, merges)
            run = run[stride:]
        merged += [run] if len(run) else []
    return merged


@kernel
def _rises(run: Array, stride: int) -> bool:
    rises = True
    for at in range(2 * stride - 1, len(run), stride):
        rises &= run[at - stride] < run[at]
    return rises


@kernel
def _spread(
    run: Array, state: Const[int], key: Const[int], bits: int, cursors: Array, records: Array | None
) -> None:
    """Copy each record to its partition's cursor, or with no `records` only count it there."""
    stride = state + key
    for start in range(0, len(run), stride):
        partition = hash_words(run, start + state, 1, key) >> 1 >> ((63 - bits) & 63)
        if records is not None:
            prefetch(records, cursors[partition] * stride + 16)
            copy(records, cursors[partition] * stride, run, start, stride)
        cursors[partition] += 1


@kernel
def _merge_partitions(
    records: Array,
    bounds: Array,
    slots: Array,
    state: Const[int],
    key: Const[int],
    merges: Const[Any],
) -> int:
    """Merge in place, packing the results from the first bound on; return where they end."""
    stride, end = state + key, bounds[0]
    for partition in range(len(bounds) - 1):
        first, size = end, bounds[partition + 1] - bounds[partition]
        mask = (2 << 64 - leading_zeros(size)) - 1
        for slot in range(mask + 1):
            slots[slot] = -1
        for start in range(bounds[partition] * stride, bounds[partition + 1] * stride, stride):
            slot = i64(hash_words(records, start + state, 1, key)) & mask
            while slots[slot] >= 0 and not same_key(
                records, (first + slots[slot]) * stride + state, records, start + state, 1, key
            ):
                slot = (slot + 1) & mask
            if slots[slot] >= 0:
                merge_states(records, (first + slots[slot]) * stride, records, start, merges)
            else:
                copy(records, end * stride, records, start, stride)
                slots[slot] = end - first
                end += 1
    return int(end)
