"""Where one thread keeps its groups' states.

A table hands its groups over as runs: flat arrays of records, each a state and then its key.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tabular.column.hashing import hash_words
from tabular.devices.cpu import CPU, empty, zeros
from tabular.engine.operators.hash_aggregate.state_layout import merge_states
from tabular.engine.operators.hash_aggregate.update_codegen import BLOCK
from tabular.jit import Array, Const, Kernel, i64, kernel, u64
from tabular.jit.language import copy, prefetch
from tabular.thresholds import thresholds

_CACHE_BYTES = 1 << 18
# With fewer rows than this for each group, a full hash table is not worth its cache misses.
_LEAST_REDUCTION = 5


class RecordShape(NamedTuple):
    """The number of words in a state and in a key."""

    state: int
    key: int


class Placing(NamedTuple):
    """Two kernels that find the states of a block's keys.

    `prepare(rows, words, hashes, size, used)` says whether there is room for the block.
    `place(rows, words, hashes, k, used)` gives the position of a key's state, and the new `used`.
    """

    prepare: Kernel[..., Any]
    place: Kernel[..., Any]


class Table:
    """What the update loop is given: `rows` with so many records `used`, and how to place them."""

    rows: Array
    placing: Placing
    used = 0
    #: The rows that have been added since `make_room` last emptied the table.
    rows_seen = 0
    #: Whether a key may be in more than one of the records handed over.
    repeats = False

    def runs(self) -> list[Array]:
        raise NotImplementedError


class DirectTable(Table):
    """A state for every value of a key of few bits, at the position that the key spells."""

    def __init__(self, shape: RecordShape, bits: int) -> None:
        self._shape = shape
        self.rows = zeros(shape.state << bits, np.uint64)
        self.placing = first_placing(shape, bits, True, False)

    def absorb(self, other: DirectTable, merges: Any) -> None:
        state = self._shape.state
        CPU.launch(
            _merge_direct,
            len(self.rows) // state,
            self.rows,
            other.rows,
            state,
            merges,
            cost=state,
        )

    def runs(self) -> list[Array]:
        count = int(np.count_nonzero(self.rows[:: self._shape.state]))
        run = empty(count * sum(self._shape), np.uint64)
        _list_direct(self.rows, self._shape.state, run)
        return [run]


class HashTable(Table):
    """Records in an open hash table, which is emptied into a run when it outgrows the cache.

    Once that shows that few rows share a key, rows go straight to the runs instead. So they do
    from the start if the keys are expected to be `ascending`, and each morsel then has its own run.
    """

    def __init__(self, shape: RecordShape, ascending: bool = False) -> None:
        self._shape, self._stride, self.is_ascending = shape, sum(shape), ascending
        self.rows = zeros(4 * BLOCK * self._stride, np.uint64)
        self._hashing = not ascending
        self.placing = first_placing(shape, 0, False, ascending)
        self._runs: list[Array] = []
        self.repeats = ascending

    def make_room(self) -> None:
        if self._hashing and 4 * self.rows.nbytes <= thresholds.aggregate_table_bytes:
            old, self.rows = self.rows, zeros(4 * len(self.rows), np.uint64)
            _move_records(old, self.rows, *self._shape)
            return
        self.repeats = True
        worthwhile = self._hashing and self.rows_seen >= _LEAST_REDUCTION * self.used
        self.close_run()
        if not worthwhile:
            self._hashing, self.placing = False, _appended(*self._shape)
            self.rows = empty(
                max(thresholds.aggregate_run_bytes // 8, 4 * BLOCK * self._stride), np.uint64
            )

    def close_run(self) -> None:
        run = self.rows[: self.used * self._stride]
        if self._hashing:
            run = empty(len(run), np.uint64)
            _empty_into(self.rows, self._stride, run)
        else:
            self.rows = self.rows[len(run) :]
        self._runs.append(run)
        self.used = self.rows_seen = 0

    @property
    def run_bytes(self) -> int:
        return sum(run.nbytes for run in self._runs)

    @property
    def nbytes(self) -> int:
        """The memory of the groups so far."""
        return self.run_bytes + 8 * self.used * self._stride

    def runs(self) -> list[Array]:
        """The groups so far. The table is then empty."""
        self.close_run()
        runs, self._runs = self._runs, []
        return runs

    def restore(self, runs: list[Array]) -> None:
        """Take back what `runs` gave, once it has been merged."""
        self._runs += runs


def first_placing(shape: RecordShape, bits: int, is_direct: bool, ascending: bool) -> Placing:
    """The `placing` with which a new table starts."""
    if is_direct:
        return _direct(shape.state, 8 * shape.state << bits > _CACHE_BYTES)
    return (_appended if ascending else _hashed)(*shape)


@cache
def _direct(state: int, is_large: bool) -> Placing:
    @kernel
    def prepare(rows: Array, words: Array, hashes: Array, size: int, used: int) -> bool:
        return True

    @kernel
    def place(rows: Array, words: Array, hashes: Array, k: int, used: int) -> tuple[int, int]:
        if is_large:
            prefetch(rows, i64(words[min(k + 24, BLOCK - 1)]) * state)
        return i64(words[k]) * state, used

    return Placing(prepare, place)


@cache
def _hashed(state: int, key: int) -> Placing:
    stride = state + key

    @kernel
    def prepare(rows: Array, words: Array, hashes: Array, size: int, used: int) -> bool:
        slots = len(rows) // stride
        for k in range(size):
            hashes[k] = hash_words(words, k, BLOCK, key) & u64(slots - 1)
            prefetch(rows, i64(hashes[k]) * stride)
        return 2 * (used + BLOCK) <= slots

    @kernel
    def place(rows: Array, words: Array, hashes: Array, k: int, used: int) -> tuple[int, int]:
        at = i64(hashes[k]) * stride
        while rows[at]:  # a record in use has counted at least one row
            if same_key(rows, at + state, words, k, BLOCK, key):
                return at, used
            at = at + stride if at + stride < len(rows) else 0
        _write_key(rows, at + state, words, k, key)
        return at, used + 1

    return Placing(prepare, place)


@cache
def _appended(state: int, key: int) -> Placing:
    stride = state + key

    @kernel
    def prepare(rows: Array, words: Array, hashes: Array, size: int, used: int) -> bool:
        return (used + BLOCK) * stride <= len(rows)

    @kernel
    def place(rows: Array, words: Array, hashes: Array, k: int, used: int) -> tuple[int, int]:
        at = used * stride
        if used and same_key(rows, at - key, words, k, BLOCK, key):
            return at - stride, used
        for word in range(state):
            rows[at + word] = 0
        _write_key(rows, at + state, words, k, key)
        return at, used + 1

    return Placing(prepare, place)


@kernel
def same_key(rows: Array, at: int, words: Array, start: int, step: int, count: int) -> bool:
    same = True
    for w in range(count):
        same &= rows[at + w] == words[start + w * step]
    return same


@kernel
def _write_key(rows: Array, at: int, words: Array, k: int, count: int) -> None:
    for w in range(count):
        rows[at + w] = words[w * BLOCK + k]


@kernel
def _merge_direct(
    start: int, stop: int, states: Array, other: Array, state: int, merges: Const[Any]
) -> None:
    for at in range(start * state, stop * state, state):
        if other[at]:
            merge_states(states, at, other, at, merges)


@kernel
def _list_direct(states: Array, state: int, run: Array) -> None:
    end = 0
    for slot in range(len(states) // state):
        if states[slot * state]:
            copy(run, end, states, slot * state, state)
            run[end + state] = slot
            end += state + 1


@kernel
def _empty_into(rows: Array, stride: int, run: Array) -> None:
    end = 0
    for at in range(0, len(rows), stride):
        if rows[at]:
            for word in range(stride):
                run[end + word], rows[at + word] = rows[at + word], 0
            end += stride


@kernel
def _move_records(old: Array, new: Array, state: Const[int], key: Const[int]) -> None:
    stride = state + key
    mask = u64(len(new) // stride - 1)
    for start in range(0, len(old), stride):
        if old[start]:
            slot = hash_words(old, start + state, 1, key) & mask
            while new[i64(slot) * stride]:
                slot = (slot + 1) & mask
            copy(new, i64(slot) * stride, old, start, stride)
