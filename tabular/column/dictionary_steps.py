"""Dictionary encoding inside a pipeline: text vectors as the codes of one shared dictionary.

Text that is coded already is looked up once for each of its entries that a row uses. Threads look
strings up without a lock, and take a spin lock to add those that are new.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from tabular.column.dictionary import (
    TABLE_WORDS,
    UNKNOWN,
    DictionaryBuilder,
    add_unknown,
    find_codes,
    table_at,
)
from tabular.column.spans import Spans
from tabular.column.vectors import Entries, TextVector
from tabular.devices.cpu import empty
from tabular.devices.steps import Flow, StepProgram, ThreadState
from tabular.jit import Array, Register, i32, i64, kernel
from tabular.jit.language import (
    address_of,
    array_at,
    atomic_add,
    compare_and_swap,
    grid,
    point,
    select,
)

_LOCK, _TABLE, _EPOCH = range(3)
_UNSEEN = -2
_SPINS = 1 << 12


class SharedDictionary:
    """A `DictionaryBuilder` for steps to use, which nothing else may while they run."""

    def __init__(self, builder: DictionaryBuilder) -> None:
        self._control = np.zeros(3, np.int64)
        self.restart(builder)

    def restart(self, builder: DictionaryBuilder) -> None:
        """Go on with another dictionary. No thread may be between two of these steps."""
        self.builder = builder
        # A thread may still be reading a table that has been replaced.
        self._tables: list[tuple[object, Array]] = []
        self._control[_EPOCH] += 1
        self._control[_TABLE] = self._locate()

    def _locate(self) -> int:
        table, words = self.builder.locate_table()
        self._tables.append((table, np.array([*words, address_of(self.builder.count)], np.int64)))
        return address_of(self._tables[-1][1])

    def add_encoding(
        self,
        program: StepProgram,
        count: Register,
        text: TextVector,
        adding: bool,
        on_growth: Callable[[], object] = bool,
    ) -> Register:
        """Add the steps that give int32 codes. A new string is added, or else is `UNKNOWN`."""
        memo, out = program.register(np.int32), program.register(np.int32)
        listed, found, known = (program.vector(np.int32) for _ in range(3))
        spans = Spans(text.entries.data, program.vector(np.int64), program.vector(np.int64), 1, 0)  # type: ignore[arg-type]
        pending, needed = program.record(0), program.record(0, 0)
        coded = text.codes, text.entries, count, memo, known, listed, pending

        def grow_memo(state: ThreadState) -> None:
            state[memo] = empty(2 * len(state[text.entries.stops]), np.int32)

        def grow_table(state: ThreadState) -> None:
            self._grow(*state[needed].tolist())
            on_growth()

        seen = program.record(0, 0)
        program.kept.append(self)  # the steps know its table only by address
        program.add(_list_unseen, *coded, text.valid, self._control, seen, spans, service=grow_memo)
        program.add(_find, self._control, spans, pending, found)
        if adding:
            program.add(_add, self._control, spans, pending, found, needed, service=grow_table)
        program.add(_remember, *coded, found, out)
        return out

    def _grow(self, full_table: int, nbytes: int) -> None:
        """Replace a table that is full, or with none just wait for the thread that has the lock."""
        if not full_table or not _try_lock(self._control):
            time.sleep(0)
            return
        address = int(self._control[_TABLE])
        try:
            if address == full_table:
                self.builder.grow(nbytes)
                address = self._locate()
        finally:
            _unlock(self._control, address)


@kernel
def _try_lock(control: Array) -> bool:
    for _ in range(_SPINS):
        if not atomic_add(control, _LOCK, 0) and not compare_and_swap(control, _LOCK, 0, 1):
            return True
    return False


@kernel
def _unlock(control: Array, table: int) -> None:
    # Swapping, where a store would do, orders these after what was written under the lock.
    compare_and_swap(control, _TABLE, control[_TABLE], table)
    compare_and_swap(control, _LOCK, 1, 0)


@kernel
def _list_unseen(
    codes: Array,
    entries: Entries,
    count: Array,
    memo: Array,
    known: Array,
    listed: Array,
    pending: Array,
    valid: Array | None,
    control: Array,
    seen: Array,
    spans: Spans,
) -> int:
    size, total = count[0], 0
    if not entries.version[0]:
        for k in range(size):
            spans.starts[k], spans.stops[k] = entries.starts[codes[k]], entries.stops[codes[k]]
            if valid is not None:  # the bytes under a null may not be text
                spans.stops[k] = select(valid[k], spans.stops[k], spans.starts[k])
        pending[0] = size
        return Flow.NEXT
    if seen[0] != entries.version[0] or seen[1] != control[_EPOCH]:
        if len(memo) < len(entries.stops):
            return Flow.SERVICE
        for entry in range(len(entries.stops)):
            memo[entry] = _UNSEEN
        seen[0], seen[1] = entries.version[0], control[_EPOCH]
    if _recall(codes[:size], memo, known) == _UNSEEN:
        for k in range(size):
            code = codes[k]
            if memo[code] == _UNSEEN:
                memo[code], listed[total] = UNKNOWN, code
                spans.starts[total], spans.stops[total] = entries.starts[code], entries.stops[code]
                total += 1
    pending[0] = total
    return Flow.NEXT


@kernel
def _recall(codes: Array, memo: Array, known: Array) -> int:
    lowest = i32(0)
    for k in grid(len(codes)):
        known[k] = code = memo[codes[k]]
        lowest = min(lowest, code)
    return int(lowest)


@kernel
def _find(control: Array, spans: Spans, pending: Array, found: Array) -> None:
    table = table_at(array_at(control[_TABLE], TABLE_WORDS, i64))
    find_codes(table, spans, found[: pending[0]])


@kernel
def _add(control: Array, spans: Spans, pending: Array, found: Array, needed: Array) -> int:
    codes, lowest = found[: pending[0]], i32(0)
    for k in range(len(codes)):
        lowest = min(lowest, codes[k])
    if lowest != UNKNOWN:
        return Flow.NEXT
    needed[0] = 0
    if not _try_lock(control):
        return Flow.SERVICE
    address = control[_TABLE]
    words = array_at(address, TABLE_WORDS + 1, i64)
    entries = array_at(words[TABLE_WORDS], 1, i64)
    row, needed[1] = add_unknown(table_at(words), spans, codes, 0, entries)
    needed[0] = address
    _unlock(control, address)
    return Flow.SERVICE if row < len(codes) else Flow.NEXT


@kernel
def _remember(
    codes: Array,
    entries: Entries,
    count: Array,
    memo: Array,
    known: Array,
    listed: Array,
    pending: Array,
    found: Array,
    out: Array,
) -> None:
    if not entries.version[0]:
        point(out, found)
        return
    if pending[0]:
        for k in range(pending[0]):
            memo[listed[k]] = found[k]
        _recall(codes[: count[0]], memo, known)
    point(out, known)
