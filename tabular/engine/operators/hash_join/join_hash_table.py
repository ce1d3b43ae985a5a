"""The join hash table: finds the first build row that has a probe row's key.

Duplicates lie together in an array, not in a chain. Sparse keys are replaced by their ranks in a
bitmap, and if the keys only rise, that rank is the row and no table is built.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from tabular.caching import cached_property
from tabular.column import Column, FixedColumn, types
from tabular.column.concat import concat
from tabular.column.dictionary import DictionaryBuilder
from tabular.column.dictionary_steps import SharedDictionary
from tabular.column.ordinals import ordinal_range, spread_of
from tabular.column.vectors import FixedVector, TextVector, Vector
from tabular.devices.steps import StepProgram
from tabular.engine.keys.group_ids import Groups, arrange
from tabular.engine.keys.hash_index import KeyIndex
from tabular.engine.keys.normalisation import is_word_key, numbers, numeric_key, word_key
from tabular.engine.keys.packing import KeyRange
from tabular.engine.operators.hash_join.runtime_filter import RuntimeFilter, fits_bitmap
from tabular.jit import Array, Register
from tabular.thresholds import thresholds

_MOST_RANKED_DENSITY = 0.3


class JoinHashTable:
    """An index of the right rows by keys for which `is_word_key`."""

    def __init__(
        self, keys: Sequence[Column], length: int, nulls_equal: Collection[int], probe_rows: int
    ) -> None:
        self._length, self._nulls_equal, self._probe_rows = length, nulls_equal, probe_rows
        self._texts = {
            k: DictionaryBuilder(key.type) for k, key in enumerate(keys) if types.is_text(key.type)
        }
        self.keys = [
            numbers(self._texts[k].add(key), key.valid) if k in self._texts else word_key(key)
            for k, key in enumerate(keys)
        ]
        self._filters: dict[int, RuntimeFilter] = {}

    def runtime_filter(self, k: int) -> RuntimeFilter:
        if k not in self._filters:
            self._filters[k] = RuntimeFilter(self.keys[k])
        return self._filters[k]

    @cached_property
    def is_unique(self) -> bool:
        if len(self.keys) == 1 and (known := self._filters.get(0)) and known.is_exact:
            return known.count == self._length - self.keys[0].null_count
        return self._ranks_are_rows or self._index.is_unique

    @cached_property
    def _ranks_are_rows(self) -> bool:
        if len(self.keys) != 1 or self._length < thresholds.join_least_ranked_rows:
            return False
        (key,) = self.keys
        if self._nulls_equal or key.valid is not None or not key.values.dtype.is_integer:
            return False
        spread = spread_of(key)
        return spread.is_ascending and spread.runs == self._length and fits_bitmap(key)

    @cached_property
    def _ranked(self) -> dict[int, RuntimeFilter]:
        """The keys that are looked up by rank, which suits a small array."""
        if self._length < thresholds.join_least_ranked_rows:
            return {}
        return {
            k: self.runtime_filter(k)
            for k, key in enumerate(self.keys)
            if k not in self._nulls_equal and (self._ranks_are_rows or self._is_sparse(k, key))
        }

    def _is_sparse(self, k: int, key: FixedColumn) -> bool:
        low, high = ordinal_range(key)
        known = self._filters.get(k)
        is_sparse = (known.count if known else len(key)) <= _MOST_RANKED_DENSITY * (high - low)
        return is_sparse and fits_bitmap(key)

    def _with_ranks(self, keys: Sequence[FixedColumn]) -> list[FixedColumn]:
        return [self._ranked[k].ranks(x) if k in self._ranked else x for k, x in enumerate(keys)]

    @cached_property
    def _dense_keys(self) -> list[FixedColumn]:
        return self._with_ranks(self.keys)

    @cached_property
    def _index(self) -> KeyIndex:
        bounds = [
            KeyRange(*ordinal_range(key), k in self._nulls_equal)
            for k, key in enumerate(self._dense_keys)
        ]
        return KeyIndex(self._dense_keys, self._length, bounds, self._probe_rows)

    def probe(self, keys: Sequence[Column], length: int) -> Array:
        """For each left row, the first right row with its key, or -1."""
        words = [
            numbers(self._texts[k].find(key), key.valid) if k in self._texts else word_key(key)
            for k, key in enumerate(keys)
        ]
        return self._index.find(self._with_ranks(words), length)

    def add_probe(self, program: StepProgram, count: Register, keys: Sequence[Vector]) -> Register:
        """`probe`, as steps."""
        words = []
        for k, key in enumerate(keys):
            values = key[0]
            if isinstance(key, TextVector):
                shared = SharedDictionary(self._texts[k])
                values = shared.add_encoding(program, count, key, adding=False)
            if k in self._ranked:
                key = FixedVector(
                    self._ranked[k].add_ranks(program, count, values, key.valid), None
                )
                values = key.values
            words.append(FixedVector(values, key.valid))
        return (
            words[0].values if self._ranks_are_rows else self._index.add_find(program, count, words)
        )

    @cached_property
    def rows_by_key(self) -> tuple[Array, Array]:
        """`(starts, rows)`: a first row `r` has the key of `rows[starts[r] : starts[r + 1]]`."""
        if self.is_unique:
            return np.arange(self._length + 1), np.arange(self._length, dtype=np.int32)
        firsts = self.first_rows()
        return arrange(Groups(firsts, self._length), firsts >= 0)

    def first_rows(self) -> Array:
        """For each right row, the first with its key; -1 if that key matches nothing."""
        return self._index.find(self._dense_keys, self._length)


def comparable_keys(
    left: Sequence[Column], right: Sequence[Column]
) -> tuple[list[Column], list[Column]]:
    """Whole key columns in types that a `JoinHashTable` takes."""
    pairs = [
        (a, b) if is_word_key(a.type) else _normalise_pair(a, b)
        for a, b in zip(left, right, strict=True)
    ]
    return [a for a, _ in pairs], [b for _, b in pairs]


def _normalise_pair(left: Column, right: Column) -> tuple[FixedColumn, FixedColumn]:
    """Keys of any one type as numbers that are equal across the two where the keys are."""
    both = numeric_key(concat([left, right]))
    return both.slice(0, len(left)), both.slice(len(left), len(both))
