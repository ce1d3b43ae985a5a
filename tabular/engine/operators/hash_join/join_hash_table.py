"""The join hash table: build from the right keys, probe with the left, and list the matches.

A slot holds only a key's first row. Duplicates lie together in an array, not in a chain.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from tabular.caching import cached_property
from tabular.column import Column, DictionaryColumn, FixedColumn, types
from tabular.column.concat import concat
from tabular.column.dictionary import DictionaryBuilder
from tabular.column.take import accumulate_offsets, gather, true_rows
from tabular.devices.cpu import CPU, empty
from tabular.engine.keys.group_ids import Groups, arrange
from tabular.engine.keys.hash_index import KeyIndex
from tabular.engine.keys.normalisation import numbers, numeric_key
from tabular.engine.keys.packing import KeyRange
from tabular.engine.operators.hash_join.runtime_filter import RuntimeFilter, key_density
from tabular.jit import Array, kernel
from tabular.jit.language import grid, select
from tabular.thresholds import thresholds

_MOST_FILTER_DENSITY = 0.3


class JoinHashTable:
    """An index of the right rows by keys that are real numbers or text."""

    def __init__(
        self, keys: Sequence[Column], length: int, nulls_equal: Collection[int], probe_rows: int
    ) -> None:
        self._length = length
        self._texts = {
            k: DictionaryBuilder(key.type) for k, key in enumerate(keys) if types.is_text(key.type)
        }
        self._dictionaries: dict[int, Column] = {}
        self._keys = [self._build_key(k, key) for k, key in enumerate(keys)]
        self._nulls_equal, self._probe_rows = nulls_equal, probe_rows
        self._runtime_filter: tuple[int, RuntimeFilter] | None = None

    def add_runtime_filter(self) -> bool:
        """Make `apply_runtime_filter` work, if some key takes few of the values in its range."""
        strict = [k for k in range(len(self._keys)) if k not in self._nulls_equal]
        density, k = min(((key_density(self._keys[k]), k) for k in strict), default=(1, 0))
        if density <= _MOST_FILTER_DENSITY:
            self._runtime_filter = k, RuntimeFilter(self._keys[k])
            self._probe_rows = int(self._probe_rows * density)
        return self._runtime_filter is not None

    def apply_runtime_filter(self, keys: Sequence[Column]) -> Array:
        """The left rows that match in the key of the runtime filter."""
        assert self._runtime_filter is not None
        k, bitmap = self._runtime_filter
        return bitmap.select_rows(self._probe_key(k, keys[k]))

    @cached_property
    def _index(self) -> KeyIndex:
        bounds = [
            KeyRange.of(key)._replace(nullable=k in self._nulls_equal)
            for k, key in enumerate(self._dense_keys)
        ]
        return KeyIndex(self._dense_keys, self._length, bounds, self._probe_rows)

    @cached_property
    def _dense_keys(self) -> list[FixedColumn]:
        return self._rank_filter_key(self._keys)

    def _rank_filter_key(self, keys: Sequence[FixedColumn]) -> list[FixedColumn]:
        """The keys, with the runtime filter's replaced by its rank, which suits a small array."""
        dense = list(keys)
        if self._runtime_filter is not None and self._length >= thresholds.join_least_ranked_rows:
            k, bitmap = self._runtime_filter
            dense[k] = bitmap.ranks(keys[k])
        return dense

    @property
    def is_unique(self) -> bool:
        return self._index.is_unique

    def _build_key(self, k: int, key: Column) -> FixedColumn:
        if k not in self._texts:
            return numeric_key(key)
        if isinstance(key, DictionaryColumn):
            self._dictionaries[k] = key.dictionary  # an empty builder numbers it in its own order
        return numbers(self._texts[k].add(key), key.valid)

    def probe(self, keys: Sequence[Column], length: int) -> Array:
        """For each left row, the first right row with its key, or -1."""
        numeric = [self._probe_key(k, key) for k, key in enumerate(keys)]
        return self._index.find(self._rank_filter_key(numeric), length)

    def _probe_key(self, k: int, key: Column) -> FixedColumn:
        if k not in self._texts:
            return numeric_key(key)
        if isinstance(key, DictionaryColumn) and key.dictionary is self._dictionaries.get(k):
            return numbers(key.codes.numpy(), key.valid)
        return numbers(self._texts[k].find(key), key.valid)

    @cached_property
    def rows_by_key(self) -> tuple[Array, Array]:
        """`(starts, rows)`: a first row `r` has the key of `rows[starts[r] : starts[r + 1]]`."""
        firsts = self._index.find(self._dense_keys, self._length)
        return arrange(Groups(firsts, self._length), firsts >= 0)

    def pair_offsets(self, firsts: Array) -> Array:
        """Where each left row's pairs start among all the pairs, and at the end their number."""
        offsets = empty(len(firsts) + 1, np.int64)
        CPU.launch(_count_pairs, len(firsts), firsts, self.rows_by_key[0], offsets)
        accumulate_offsets(offsets)
        return offsets

    def pairs(self, firsts: Array, most: int) -> Iterator[tuple[Array, Array]]:
        """The left and the right row of every match, in the left rows' order, `most` at a time."""
        if self.is_unique:
            left = true_rows(firsts >= 0)
            yield left, firsts if len(left) == len(firsts) else gather(firsts, left)
            return
        offsets = self.pair_offsets(firsts)
        for start in range(0, max(int(offsets[-1]), 1), most):
            size = min(most, int(offsets[-1]) - start)
            left, right = empty(size, np.int64), empty(size, np.int32)
            CPU.launch(_list_pairs, size, start, firsts, offsets, *self.rows_by_key, left, right)
            yield left, right


def normalise_key_pair(left: Column, right: Column) -> tuple[FixedColumn, FixedColumn]:
    """Keys of any one type as numbers that are equal across the two where the keys are."""
    both = numeric_key(concat([left, right]))
    return both.slice(0, len(left)), both.slice(len(left), len(both))


@kernel
def _count_pairs(start: int, stop: int, firsts: Array, starts: Array, counts: Array) -> None:
    for i in grid(start, stop):
        first = max(firsts[i], 0)
        counts[i + 1] = select(firsts[i] < 0, 0, starts[first + 1] - starts[first])


@kernel
def _list_pairs(
    start: int,
    stop: int,
    skipped: int,
    firsts: Array,
    offsets: Array,
    starts: Array,
    rows: Array,
    left: Array,
    right: Array,
) -> None:
    row, beyond = 0, len(firsts)
    while beyond - row > 1:
        middle = (row + beyond) // 2
        row, beyond = (middle, beyond) if offsets[middle] <= skipped + start else (row, middle)
    for k in range(start, stop):
        while offsets[row + 1] <= skipped + k:
            row += 1
        left[k], right[k] = row, rows[starts[firsts[row]] + skipped + k - offsets[row]]
