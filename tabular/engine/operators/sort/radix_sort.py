"""A parallel, stable radix sort of rows by a sequence of words, the most significant digit first.

Only the first word is held beside each row. The later ones are fetched for rows that tie.
"""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tabular.column import BytesColumn
from tabular.column.hashing import same_bytes, short_word
from tabular.devices.cpu import CPU, empty, zeros
from tabular.devices.pool import parallel_map, parallel_ranges, split_range, thread_count
from tabular.engine.keys.group_ids import counts_to_cursors
from tabular.engine.keys.hash_index import MOST_ROWS
from tabular.errors import LimitError
from tabular.jit import Array, Kernel, Scalar, i32, i64, kernel, u64
from tabular.jit.language import copy, grid, leading_zeros, local_array, prefetch, swap_bytes
from tabular.thresholds import thresholds

_DIGIT_BITS = 11
_INSERTION_SIZE = 24
_TEXT_BYTES = 7


class _Keys(NamedTuple):
    """`word(data, row, depth)`, and `continues(data, word, depth)`: whether there is one more."""

    word: Kernel[..., Any]
    continues: Kernel[..., Any]
    data: Any


class _Pairs(NamedTuple):
    words: Array
    rows: Array


def order_words(words: Array) -> Array:
    """The int32 rows in the order of their words, which have shape `(words, rows)`."""
    count, length = words.shape
    if length <= thresholds.sort_few_rows:
        return np.lexsort(words[::-1]).astype(np.int32)
    if count == 1 and length and all(parallel_ranges(lambda a, b: _survey(a, b, words)[2], length)):
        return np.arange(length, dtype=np.int32)
    if count == 1 and all((x[:-1] > x[1:]).all() for x in (words[0, :64], words[0])):
        return np.arange(length - 1, -1, -1, dtype=np.int32)
    return _order(_Keys(_table_word, _table_continues, (words, length)), length)


def order_text(column: BytesColumn, descending: bool = False) -> Array:
    """The int32 rows in the order of their bytes, nulls taking no special place."""
    if len(column) <= thresholds.sort_few_rows:
        rows = sorted(range(len(column)), key=_texts(column).__getitem__, reverse=descending)
        return np.array(rows, np.int32)
    data = column.offsets.numpy(), column.data.numpy(), u64(-descending)
    return _order(_Keys(_text_word, _text_continues, data), len(column))


def leading_text_words(column: BytesColumn, descending: bool) -> Array:
    """For each row a word that orders it by its first few bytes."""
    data = column.offsets.numpy(), column.data.numpy(), u64(-descending)
    pairs = _new_pairs(len(column))
    CPU.launch(_begin, len(column), _Keys(_text_word, _text_continues, data), pairs)
    return pairs.words


def rank_words(words: Array) -> Array:
    """Each row's int32 place among the distinct rows of `order_words`."""
    return _ranks(order_words(words), _same_words, (words, words.shape[1]))


def rank_text(column: BytesColumn) -> Array:
    """Each row's int32 place among the distinct strings."""
    if len(column) <= thresholds.sort_few_rows:
        texts = _texts(column)
        ranks = {text: rank for rank, text in enumerate(sorted(set(texts)))}
        return np.array([ranks[text] for text in texts], np.int32)
    return _ranks(order_text(column), _same_text, (column.offsets.numpy(), column.data.numpy()))


def _texts(column: BytesColumn) -> list[bytes]:
    data = column.data.numpy().data
    return [bytes(data[start:stop]) for start, stop in pairwise(column.offsets.numpy().tolist())]


def _ranks(order: Array, same: Kernel[..., Any], data: Any) -> Array:
    steps, ranks = empty(len(order), np.int32), empty(len(order), np.int32)
    CPU.launch(_mark_changes, len(order), order, same, data, steps, cost=4)
    CPU.launch(scatter, len(order), np.cumsum(steps, out=steps), order, ranks)
    return ranks


def _new_pairs(length: int) -> _Pairs:
    return _Pairs(empty(length, np.uint64), empty(length, np.int32))


def _order(keys: _Keys, length: int) -> Array:
    if length > MOST_ROWS:
        raise LimitError(f"cannot sort {length:,} rows in memory; the limit is {MOST_ROWS:,}")
    pairs = _new_pairs(length)
    CPU.launch(_begin, length, keys, pairs)
    return _sort(
        keys,
        pairs,
        _new_pairs(length),
        0,
        max(length // (4 * thread_count()), thresholds.sort_least_parallel_rows),
    )


def _sort(keys: _Keys, pairs: _Pairs, spare: _Pairs, depth: int, task_size: int) -> Array:
    """Sort pairs whose words are those at `depth`. The rows end up in `pairs` or in `spare`."""
    length = len(pairs.rows)
    if length <= task_size:
        _sort_buckets_now(keys, pairs, spare, np.array([0, length]), depth)
        return pairs.rows
    while True:
        lows, highs, _ = zip(
            *parallel_ranges(lambda a, b: _survey(a, b, pairs.words), length), strict=True
        )
        low, high = min(lows), max(highs)
        if low < high or not keys.continues(keys.data, u64(low), depth):
            break
        depth += 1
        CPU.launch(_fetch, length, keys, pairs, depth)
    if low == high:
        return pairs.rows
    starts = _partition(pairs, spare, low, max((high - low).bit_length() - _DIGIT_BITS, 0))
    sizes = np.diff(starts)
    for bucket in np.flatnonzero(sizes > task_size):
        part = slice(starts[bucket], starts[bucket + 1])
        inner, outer = (_Pairs(each.words[part], each.rows[part]) for each in (spare, pairs))
        if (rows := _sort(keys, inner, outer, depth, task_size)) is not inner.rows:
            inner.rows[:] = rows
    cuts = np.unique(
        [
            *np.searchsorted(starts, range(0, length, thresholds.sort_least_parallel_rows)),
            len(sizes),
        ]
    )

    def sort_some(buckets: tuple[int, int]) -> None:
        _sort_buckets_now(keys, spare, pairs, starts[buckets[0] : buckets[1] + 1], depth, task_size)

    parallel_map(sort_some, pairwise(cuts))
    return spare.rows


def _partition(pairs: _Pairs, target: _Pairs, low: int, shift: int) -> Array:
    shares = split_range(len(pairs.rows))
    cursors = zeros((len(shares), 1 << _DIGIT_BITS), np.int64)
    numbers = range(len(shares))
    parallel_map(
        lambda k: _count_digits(*shares[k], pairs.words, u64(low), shift, cursors[k]), numbers
    )
    starts = counts_to_cursors(cursors)
    parallel_map(
        lambda k: _move(*shares[k], pairs, target, u64(low), shift, cursors[k], 0), numbers
    )
    return starts


def _sort_buckets_now(
    keys: _Keys, pairs: _Pairs, spare: _Pairs, starts: Array, depth: int, most: int = MOST_ROWS
) -> None:
    """Sort each bucket of at most `most` rows in place."""
    sizes = np.diff(starts)
    largest = int(sizes[sizes <= most].max(initial=0))
    # The ranges that wait never overlap, and each has at least two rows.
    stack = empty(3 * (largest // 2 + 1), np.int32)
    scratch = _Pairs(spare.words[starts[0] :], spare.rows[starts[0] :])
    _sort_buckets(keys, pairs, scratch, starts, depth, most, stack)


@kernel
def _table_word(data: Scalar, row: int, depth: int) -> Scalar:
    words, length = data
    return words[depth * length + row]


@kernel
def _table_continues(data: Scalar, word: Scalar, depth: int) -> bool:
    words, length = data
    return bool((depth + 1) * length < len(words))


@kernel
def _same_words(data: Scalar, a: int, b: int) -> bool:
    words, length = data
    same = True
    for start in range(0, len(words), length):
        same &= words[start + a] == words[start + b]
    return same


@kernel
def _text_word(data: Scalar, row: int, depth: int) -> Scalar:
    """Seven bytes, then how many are left, up to eight; all flipped for a descending order."""
    offsets, text, flip = data
    start = offsets[row] + _TEXT_BYTES * depth
    left = offsets[row + 1] - start
    return (swap_bytes(short_word(text, start, min(left, _TEXT_BYTES))) | u64(min(left, 8))) ^ flip


@kernel
def _text_continues(data: Scalar, word: Scalar, depth: int) -> bool:
    return bool((word ^ data[2]) & 0xFF > _TEXT_BYTES)


@kernel
def _same_text(data: Scalar, a: int, b: int) -> bool:
    offsets, text = data
    size = offsets[a + 1] - offsets[a]
    return size == offsets[b + 1] - offsets[b] and same_bytes(
        text, offsets[a], text, offsets[b], size
    )


@kernel
def _mark_changes(
    start: int, stop: int, order: Array, same: Scalar, data: Scalar, steps: Array
) -> None:
    for i in grid(start, stop):
        steps[i] = i > 0 and not same(data, i64(order[i - 1]), i64(order[i]))


@kernel
def scatter(start: int, stop: int, values: Array, positions: Array, out: Array) -> None:
    for i in grid(start, stop):
        out[positions[i]] = values[i]


@kernel
def _begin(start: int, stop: int, keys: _Keys, pairs: _Pairs) -> None:
    for i in grid(start, stop):
        pairs.words[i], pairs.rows[i] = keys.word(keys.data, i, 0), i


@kernel
def _fetch(start: int, stop: int, keys: _Keys, pairs: _Pairs, depth: int) -> None:
    for i in range(start, stop):
        pairs.words[i] = keys.word(keys.data, i64(pairs.rows[i]), depth)


@kernel
def _survey(start: int, stop: int, words: Array) -> tuple[int, int, bool]:
    """The least and the greatest word, and whether none is below the one before it."""
    low, high, ordered = words[start], words[start], start == 0 or words[start - 1] <= words[start]
    for i in range(start + 1, stop):
        low, high = min(low, words[i]), max(high, words[i])
        ordered &= words[i - 1] <= words[i]
    return low, high, ordered


@kernel
def _count_digits(
    start: int, stop: int, words: Array, low: Scalar, shift: int, counts: Array
) -> None:
    for i in range(start, stop):
        counts[(words[i] - low) >> (shift & 63)] += 1


@kernel
def _move(
    start: int,
    stop: int,
    pairs: _Pairs,
    target: _Pairs,
    low: Scalar,
    shift: int,
    cursors: Array,
    base: int,
) -> None:
    for i in range(start, stop):
        word = pairs.words[i]
        digit = (word - low) >> (shift & 63)
        cursor = cursors[digit]
        prefetch(target.words, cursor - base + 8)
        target.words[cursor - base], target.rows[cursor - base] = word, pairs.rows[i]
        cursors[digit] = cursor + 1


@kernel
def _insertion_sort(start: int, stop: int, pairs: _Pairs) -> None:
    for i in range(start + 1, stop):
        word, row, j = pairs.words[i], pairs.rows[i], i
        while j > start and pairs.words[j - 1] > word:
            pairs.words[j], pairs.rows[j] = pairs.words[j - 1], pairs.rows[j - 1]
            j -= 1
        pairs.words[j], pairs.rows[j] = word, row


@kernel
def _push(stack: Array, top: int, start: int, stop: int, depth: int) -> int:
    stack[top], stack[top + 1], stack[top + 2] = start, stop, depth
    return top + 3


@kernel
def _push_ties(
    start: int, stop: int, keys: _Keys, pairs: _Pairs, depth: int, stack: Array, top: int
) -> int:
    """Queue each run of equal words, among sorted ones, to be sorted by its next words."""
    first = start
    for i in range(start + 1, stop + 1):
        if i == stop or pairs.words[i] != pairs.words[first]:
            if i - first > 1 and keys.continues(keys.data, pairs.words[first], depth):
                _fetch(first, i, keys, pairs, depth + 1)
                top = _push(stack, top, first, i, depth + 1)
            first = i
    return top


@kernel
def _sort_buckets(
    keys: _Keys,
    pairs: _Pairs,
    scratch: _Pairs,
    starts: Array,
    first_depth: int,
    most: int,
    stack: Array,
) -> None:
    ends = local_array(1 << _DIGIT_BITS, i32)
    for bucket in range(len(starts) - 1):
        top = 0
        if 1 < starts[bucket + 1] - starts[bucket] <= most:
            top = _push(stack, top, starts[bucket], starts[bucket + 1], first_depth)
        while top:
            top -= 3
            start, stop, depth = i64(stack[top]), i64(stack[top + 1]), i64(stack[top + 2])
            low, high, ordered = _survey(0, stop - start, pairs.words[start:stop])
            digits, ends[0] = 1, stop
            if not ordered and stop - start > _INSERTION_SIZE:
                bits = min(_DIGIT_BITS, 64 - leading_zeros(stop - start))
                shift = max(64 - leading_zeros(high - low) - bits, 0)
                digits = i64((high - low) >> shift) + 1
                _split(start, stop, pairs, scratch, low, shift, ends[:digits])
                ordered = shift == 0
            # Small parts next to each other are finished in one go; large ones wait their turn.
            unfinished = part = start
            for digit in range(digits + 1):
                end = i64(ends[digit]) if digit < digits else stop
                if digit == digits or (not ordered and end - part > _INSERTION_SIZE):
                    if not ordered:
                        _insertion_sort(unfinished, part, pairs)
                    top = _push_ties(unfinished, part, keys, pairs, depth, stack, top)
                    if end > part:
                        top = _push(stack, top, part, end, depth)
                    unfinished = end
                part = end


@kernel
def _split(
    start: int, stop: int, pairs: _Pairs, scratch: _Pairs, low: Scalar, shift: int, ends: Array
) -> None:
    """Put a range in the order of one digit, and note where each digit's part ends."""
    for digit in range(len(ends)):
        ends[digit] = 0
    _count_digits(start, stop, pairs.words, low, shift, ends)
    total = start
    for digit in range(len(ends)):
        ends[digit], total = total, total + ends[digit]
    _move(start, stop, pairs, scratch, low, shift, ends, start)
    copy(pairs.words, start, scratch.words, 0, stop - start)
    copy(pairs.rows, start, scratch.rows, 0, stop - start)
