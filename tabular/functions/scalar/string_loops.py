"""Dictionary-aware evaluation: a loop over strings as steps that work once for each entry.

A loop is a kernel `loop(strings, *arguments, *results)` that gives each of some `Strings` a result.
It serves a column as it is. In a pipeline it sees a block's rows, until enough rows have used one
dictionary. Then it sees that dictionary once, and later blocks only look their results up.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np

from tabular.column import Column
from tabular.column.dictionary import decode
from tabular.column.hashing import same_bytes
from tabular.column.vectors import Entries, FixedVector, TextVector, Vector, add_both, new_entries
from tabular.devices.cpu import empty
from tabular.devices.steps import PADDING, Flow, StepProgram, ThreadState
from tabular.devices.system_memory import installed_memory
from tabular.errors import LimitError
from tabular.jit import Array, Kernel, Register, i32, i64, kernel
from tabular.jit.language import (
    bitmask,
    copy,
    grid,
    likely,
    load_vector,
    point,
    select,
    store,
    trailing_zeros,
)

Loop: TypeAlias = Kernel[..., Any]
AddSteps: TypeAlias = Callable[..., Vector | None]

# A dictionary's strings lie in order, so a loop takes several in the time of one row's.
_ENTRIES_FOR_A_ROW = 8
# Passing over this many bytes between two strings costs about as much as starting on a string.
_LONGEST_GAP = 64
_LANES = 32
_SURELY_FITS = 1 << 28


class Strings(NamedTuple):
    """String `k` is `data[starts[k] : stops[k]]`. Each part is an array or a register."""

    data: Any
    starts: Any
    stops: Any


class _Memo(IntEnum):
    """What a thread knows of the current dictionary."""

    VERSION = 0
    ROWS_SEEN = 1
    #: Whether the results are those of its entries, and not of a block's rows.
    IS_FILLED = 2
    CAPACITY = 3


def strings_of(column: Column) -> Strings:
    plain = decode(column)
    data, offsets = plain.data.numpy(), plain.offsets.numpy()
    if len(data) < 4 * _LANES:  # so that a constant can be read as a whole vector
        data = np.concatenate([data, np.zeros(_LANES, np.uint8)])
    return Strings(data, offsets[:-1], offsets[1:])


def check_room(nbytes: float) -> None:
    """Refuse to build more text than the machine could hold."""
    if nbytes > _SURELY_FITS and nbytes > installed_memory():
        raise LimitError(f"the result would be {nbytes / 1e9:.3g} GB of text, more than the memory")


class TextBuffer(NamedTuple):
    """Room for a step's bytes. With too little, the step sets `wanted[0]` and asks to `grow`."""

    data: Any
    wanted: Any

    @classmethod
    def new(cls, program: StepProgram) -> TextBuffer:
        program.starts_small = True
        return cls(program.vector(np.uint8, _LANES), program.record(0))

    def grow(self, count: Register, state: ThreadState) -> None:
        check_room(wanted := int(state[self.wanted][0]))
        state.limit_blocks(wanted, count)
        state[self.data] = empty(2 * wanted + PADDING, np.uint8)


def with_constants(add_steps: AddSteps) -> AddSteps:
    """Steps that are only for a text vector followed by constants, none of them null."""

    def checked(
        program: StepProgram, count: Register, text: Any, /, *others: Any, **options: Any
    ) -> Vector | None:
        if isinstance(text, TextVector) and all(map(is_present_constant, others)):
            return add_steps(program, count, text, *others, **options)
        return None

    return checked


def is_present_constant(argument: Vector | Column) -> TypeGuard[Column]:
    return isinstance(argument, Column) and not argument.null_count


class EntryResults:
    """The `strings` for a loop that is added next, and memory for its `results`."""

    def __init__(
        self,
        program: StepProgram,
        count: Register,
        text: TextVector,
        *dtypes: Any,
        by_row: bool = False,
    ) -> None:
        if by_row:
            text = text._replace(entries=text.entries._replace(version=program.record(0)))
        self._program, self._count, self._text = program, count, text
        self._memo = program.record(*[0] * len(_Memo))
        self.strings = Strings(*new_entries(program)[:3])
        self.results = [program.vector(dtype) for dtype in dtypes]
        gathered = program.vector(np.int64), program.vector(np.int64)
        arguments = text.codes, count, text.entries, self._memo, *gathered, self.strings
        program.add(_choose_strings, *arguments, service=self._grow)

    def _grow(self, state: ThreadState) -> None:
        capacity = state[self._memo][_Memo.CAPACITY] = len(state[self._text.entries.stops]) * 5 // 4
        for result in self.results:
            state[result] = empty(capacity + PADDING, result.dtype)

    def row_validity(self, state: ThreadState) -> Array | None:
        """For a service: which of the `strings` are not under a null, and so are surely text."""
        if self._text.valid is None or state[self._memo][_Memo.IS_FILLED]:
            return None
        return state[self._text.valid][: state[self._count][0]].copy()

    def values(self, results: Register) -> Register:
        """One of the results for each row."""
        rows, values = self._program.vector(results.dtype), self._program.register(results.dtype)
        arguments = self._text.codes, self._count, self._memo, results, rows, values
        self._program.add(_look_up_values, *arguments)
        return values

    def text(self, strings: Strings, valid: Register | None) -> TextVector:
        """The rows, given that the loop's results are these strings."""
        codes, entries = self._program.vector(np.int32), new_entries(self._program)
        arguments = self._text.codes, self._count, self._text.entries.stops, self._memo, strings
        self._program.add(_make_entries, *arguments, codes, entries)
        return TextVector(codes, valid, entries)


def add_values(
    program: StepProgram, count: Register, text: TextVector, dtype: Any, loop: Loop, *arguments: Any
) -> FixedVector:
    """Add a loop whose result is one number for each string."""
    each = EntryResults(program, count, text, dtype)
    program.add(loop, each.strings, *arguments, *each.results)
    return FixedVector(each.values(*each.results), text.valid)


def add_views(
    program: StepProgram, count: Register, text: TextVector, loop: Loop, *arguments: Any
) -> TextVector:
    """Add a loop whose results are the start and the stop of a part of each string."""
    each = EntryResults(program, count, text, np.int64, np.int64)
    program.add(loop, each.strings, *arguments, *each.results)
    return each.text(Strings(each.strings.data, *each.results), text.valid)


def add_row_strings(program: StepProgram, count: Register, text: TextVector) -> Strings:
    """The string of each row, for a loop that reads other vectors too."""
    return EntryResults(program, count, text, by_row=True).strings


def add_joint_validity(
    program: StepProgram, count: Register, left: Register | None, right: Register | None
) -> Register | None:
    if left is None or right is None:
        return left or right
    return add_both(program, count, left, right)


@kernel
def lie_close(strings: Strings) -> bool:
    """Whether there are strings, in order in their buffer and with little between them."""
    gaps = signs = 0
    for i in range(1, len(strings.stops)):
        gap = strings.starts[i] - strings.stops[i - 1]
        gaps, signs = gaps + gap, signs | gap
    return signs >= 0 and gaps < _LONGEST_GAP * len(strings.stops)


@kernel
def holds_at(data: Array, position: int, needle: Array, start: int, size: int, fits: bool) -> bool:
    """Whether a span of the needle `fits` at a position and is there; if short, with no branch."""
    has_room = (position >= 0) & (position + _LANES <= len(data)) & (start + _LANES <= len(needle))
    if likely(has_room & (size <= _LANES)):
        ours, theirs = load_vector(data, position, _LANES), load_vector(needle, start, _LANES)
        return fits & (trailing_zeros(bitmask(ours != theirs)) >= size)
    return fits and same_bytes(data, position, needle, start, size)


@kernel
def append(out: Array, position: int, data: Array, start: int, stop: int) -> int:
    """Copy a span to a position, and say where it ends. Bytes after that may be overwritten."""
    if stop - start <= _LANES and start + _LANES <= len(data) and position + _LANES <= len(out):
        store(out, position, load_vector(data, start, _LANES))
    else:
        copy(out, position, data, start, stop - start)
    return position + stop - start


@kernel
def _choose_strings(
    codes: Array,
    count: Array,
    entries: Entries,
    memo: Array,
    starts: Array,
    stops: Array,
    chosen: Strings,
) -> int:
    rows, size, version = count[0], len(entries.stops), entries.version[0]
    if version != memo[_Memo.VERSION]:
        memo[_Memo.VERSION], memo[_Memo.ROWS_SEEN], memo[_Memo.IS_FILLED] = version, 0, 0
    memo[_Memo.ROWS_SEEN] += rows
    point(chosen.data, entries.data)
    first = 0
    if memo[_Memo.IS_FILLED] or not rows:
        size = 0
    elif version and memo[_Memo.ROWS_SEEN] * _ENTRIES_FOR_A_ROW >= size:
        if size > max(memo[_Memo.CAPACITY], len(stops) - PADDING):
            return Flow.SERVICE
        memo[_Memo.IS_FILLED] = 1
    else:
        first, size, strays = i64(codes[0]), rows, i32(0)
        for k in range(rows):
            strays |= codes[k] ^ i32(first + k)
        if strays:
            for k in range(rows):
                starts[k], stops[k] = entries.starts[codes[k]], entries.stops[codes[k]]
            point(chosen.starts, starts[:rows])
            point(chosen.stops, stops[:rows])
            return Flow.NEXT
    point(chosen.starts, entries.starts[first : first + size])
    point(chosen.stops, entries.stops[first : first + size])
    return Flow.NEXT


@kernel
def _look_up_values(
    codes: Array, count: Array, memo: Array, results: Array, rows: Array, values: Array
) -> None:
    if memo[_Memo.IS_FILLED]:
        for k in range(count[0]):
            rows[k] = results[codes[k]]
        point(values, rows)
    else:
        point(values, results)


@kernel
def _make_entries(
    codes: Array,
    count: Array,
    old_stops: Array,
    memo: Array,
    strings: Strings,
    new_codes: Array,
    entries: Entries,
) -> None:
    is_filled = memo[_Memo.IS_FILLED] != 0
    for k in grid(count[0]):
        new_codes[k] = select(is_filled, codes[k], i32(k))
    size = select(is_filled, len(old_stops), count[0])
    point(entries.data, strings.data)
    point(entries.starts, strings.starts[:size])
    point(entries.stops, strings.stops[:size])
    entries.version[0] = select(is_filled, memo[_Memo.VERSION], 0)
