"""Key normalisation, hash grouping and sorting on a device, over unsigned words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import Column, DictionaryColumn
from tabular.column.ordinals import ordinal
from tabular.engine.device.device_arrays import Arrays, values_of
from tabular.engine.operators.sort.radix_sort import rank_text
from tabular.jit import Array, Scalar, i64, kernel, u64
from tabular.jit.language import atomic_min, compare_and_swap, grid
from tabular.plan.terms import SortKey

_GOLDEN = 0x9E37_79B9_7F4A_7C15


class DeviceGroups(NamedTuple):
    """Each row's group, and each group's first row. Groups are numbered in order of appearance."""

    ids: Any
    first_rows: Any


def value_words(arrays: Arrays, column: Column, entries: Array | None = None) -> Any:
    """Ordinals, with 0 under a null. Text has those of its codes, or of `entries[code]`."""
    values = values_of(column)
    numbers = arrays.elements(
        values.astype(dtypes.float32) if values.dtype.is_small_float else values
    )
    if entries is not None:
        numbers = arrays.upload(entries)[numbers]
    words = arrays.xp.empty(len(column), np.uint64)
    arrays.device.launch(_ordinals, len(column), numbers, arrays.valid(column), words)
    return words


def ordered_words(arrays: Arrays, column: Column, descending: bool) -> Any:
    ranks = rank_text(column.dictionary) if isinstance(column, DictionaryColumn) else None
    words = value_words(arrays, column, ranks)
    return ~words if descending else words


def equality_words(arrays: Arrays, columns: Sequence[Column]) -> list[Any]:
    masks = [arrays.valid(column) for column in columns if column.validity is not None]
    return [*(value_words(arrays, column) for column in columns), *masks]


def number_groups(arrays: Arrays, words: Sequence[Any]) -> DeviceGroups:
    """Rows are in one group if they agree in each of one or more arrays."""
    xp, length = arrays.xp, words[0].size
    slots = xp.full(2 << length.bit_length(), -1, np.int64)
    places = xp.empty(length, np.int64)
    arrays.device.launch(_claim_slots, length, tuple(words), slots, places)
    firsts = slots[places]
    is_first = firsts == arrays.rows(length)
    return DeviceGroups((xp.cumsum(is_first, dtype=np.int64) - 1)[firsts], xp.flatnonzero(is_first))


def sort_order(arrays: Arrays, columns: Sequence[Column], keys: Sequence[SortKey]) -> Any:
    """The rows in a stable order, by one stable sort for each word from the last to the first."""
    order = arrays.rows(len(columns[0]))
    for column, key in reversed(list(zip(columns, keys, strict=True))):
        words = [ordered_words(arrays, column, key.descending)]
        if (valid := arrays.valid(column)) is not None:
            words.append((~valid if key.nulls_last else valid).astype(np.uint8))
        for word in words:
            order = order[arrays.xp.argsort(word[order], kind="stable")]
    return order


@kernel
def _ordinals(start: int, stop: int, numbers: Array, valid: Array | None, words: Array) -> None:
    for i in grid(start, stop):
        words[i] = ordinal(numbers[i]) if valid is None or valid[i] else u64(0)


@kernel
def _hash_of(words: tuple[Array, ...], row: int) -> Scalar:
    mixed = u64(0)
    for word in words:
        mixed ^= u64(word[row])
        mixed = (mixed ^ mixed >> 32) * _GOLDEN
        mixed = (mixed ^ mixed >> 32) * _GOLDEN
    return mixed ^ mixed >> 32


@kernel
def _agree(words: tuple[Array, ...], row: int, other: int) -> bool:
    same = True
    for word in words:
        same &= word[row] == word[other]
    return same


@kernel
def _claim_slots(
    start: int, stop: int, words: tuple[Array, ...], slots: Array, places: Array
) -> None:
    """A slot ends up with the first row of its key.

    A claimed slot only ever changes to a row with the same key, so a stale read does no harm.
    """
    for i in grid(start, stop):
        place = i64(_hash_of(words, i)) & (len(slots) - 1)
        while True:
            holder = slots[place]
            if holder < 0:
                holder = compare_and_swap(slots, place, -1, i)
            if holder < 0 or _agree(words, i, holder):
                if i < holder:
                    atomic_min(slots, place, i)
                break
            place = (place + 1) & (len(slots) - 1)
        places[i] = place
