"""Range partitioning, with bounds from a sample: each partition sorts before the next."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

import numpy as np

from tabular.column import Batch, BytesColumn, Column, DictionaryColumn, types
from tabular.column.concat import concat
from tabular.column.dictionary import decode
from tabular.column.hashing import compare_bytes
from tabular.column.take import gather, take, take_all
from tabular.devices.cpu import CPU, empty
from tabular.engine.keys.normalisation import numbers
from tabular.engine.operators.sample import sample_evenly
from tabular.engine.operators.sort.order_by import sort_order, sort_words
from tabular.engine.operators.sort.radix_sort import order_text
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.jit import Array, kernel
from tabular.jit.language import grid, select
from tabular.plan.terms import SortKey, columns_of


def sample_keys(batch: Batch, keys: Sequence[SortKey], fraction: float) -> Batch:
    """The columns that the keys read, for about this fraction of the rows."""
    batch = batch.select(sorted(columns_of(key.term for key in keys)))
    return sample_evenly(batch, ceil(fraction * len(batch)))


def choose_bounds(sample: Batch, keys: Sequence[SortKey], count: int) -> Batch:
    """At most `count - 1` values of the keys, in order, that cut a sample into even partitions."""
    columns = evaluate([key.term for key in keys], sample)
    places = np.arange(1, count if len(sample) else 0) * len(sample) // count
    bounds = take_all(columns, sort_order(columns, keys)[np.unique(places)])
    return Batch({str(k): column for k, column in enumerate(bounds)})


def range_partition_ids(
    batch: Batch, keys: Sequence[SortKey], bounds: Batch, ties_apart: bool = False
) -> Array:
    """Each row's int32 partition: the number of bounds that sort before it.

    With `ties_apart` that is doubled, and the odd partitions hold the rows that tie with a bound.
    """
    pairs = zip(bounds.columns.values(), evaluate([key.term for key in keys], batch), strict=True)
    ids = empty(len(batch), np.int32)
    if len(batch):
        words = sort_words([_prepend_bounds(*pair) for pair in pairs], keys)
        CPU.launch(_search, len(batch), words, len(words), len(bounds), ties_apart, ids, cost=4)
    return ids


def _prepend_bounds(bounds: Column, column: Column) -> Column:
    """The bounds and then the rows, as values that compare across the two as they do."""
    if not types.is_text(column.type):
        return concat([bounds, column])
    known = decode(bounds)
    known = decode(take(known, order_text(known)))
    return concat([numbers(_places_among(known, x), x.valid) for x in (bounds, column)])


def _places_among(known: BytesColumn, column: Column) -> Array:
    """Twice the number of sorted strings below each row, and one more if it is among them."""
    if isinstance(column, DictionaryColumn) and len(column.dictionary) <= len(column):
        return gather(_places_among(known, column.dictionary), column.codes.numpy())
    text, places = decode(column), empty(len(column), np.int32)
    spans = [array.numpy() for x in (text, known) for array in (x.offsets, x.data)]
    CPU.launch(_search_text, len(text), *spans, places, cost=16)
    return places


@kernel
def _search_text(
    start: int,
    stop: int,
    offsets: Array,
    data: Array,
    known_offsets: Array,
    known: Array,
    places: Array,
) -> None:
    for i in grid(start, stop):
        low, high, found = 0, len(known_offsets) - 1, False
        while low < high:
            middle = (low + high) // 2
            at, size = known_offsets[middle], known_offsets[middle + 1] - known_offsets[middle]
            order = compare_bytes(known, at, size, data, offsets[i], offsets[i + 1] - offsets[i])
            low, high = select(order < 0, middle + 1, low), select(order < 0, high, middle)
            found |= order == 0
        places[i] = 2 * low + found


@kernel
def _compare(words: Array, count: int, left: int, right: int) -> int:
    length = len(words) // count
    for w in range(count):
        a, b = words[w * length + left], words[w * length + right]
        if a != b:
            return -1 if a < b else 1
    return 0


@kernel
def _search(
    start: int,
    stop: int,
    words: Array,
    count: int,
    bounds: int,
    ties_apart: bool,
    ids: Array,
) -> None:
    for i in grid(start, stop):
        # The first word nearly always decides, and is searched without a branch to mispredict.
        row, low, span = bounds + i, 0, bounds
        while span > 1:
            low += select(words[low + span // 2 - 1] < words[row], span // 2, 0)
            span -= span // 2
        low += span == 1 and words[low] < words[row]
        tied = False
        if low < bounds and words[low] == words[row]:
            high = bounds
            while low < high:
                middle = (low + high) // 2
                order = _compare(words, count, middle, row)
                low, high = select(order < 0, middle + 1, low), select(order < 0, high, middle)
                tied |= order == 0
        ids[i] = 2 * low + tied if ties_apart else low
