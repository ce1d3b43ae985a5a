"""CASE WHEN: takes each row from one of two columns, in any layout."""

from __future__ import annotations

from enum import IntEnum
from functools import partial
from math import gcd, prod

import numpy as np

from tabular.column import BytesColumn, Column, DictionaryColumn, FixedColumn, StructColumn, types
from tabular.column.broadcast import row_count, row_step
from tabular.column.concat import concat
from tabular.column.dictionary import DictionaryBuilder, decode
from tabular.column.take import repeat, take
from tabular.column.vectors import Entries, FixedVector, TextVector, Vector, new_entries
from tabular.devices.cpu import CPU, empty
from tabular.devices.stack import recursive
from tabular.devices.steps import PADDING, Flow, StepProgram
from tabular.functions.scalar.string_loops import (
    Strings,
    TextBuffer,
    add_joint_validity,
    append,
    strings_of,
)
from tabular.jit import Array, Register, i32, i64, kernel
from tabular.jit.language import grid, point, select

_ALWAYS = np.ones(1, np.bool_)


class _Merged(IntEnum):
    """The versions of the two dictionaries that were last merged, and the number of merges."""

    FIRST = 0
    SECOND = 1
    COUNT = 2


def choose(condition: Column, if_true: Column, if_false: Column) -> Column:
    """Rows of `if_true` where the condition holds, and of `if_false` where it fails or is null."""
    mask = np.zeros(len(condition), np.bool_) if condition.valid is None else condition.valid
    if isinstance(condition, FixedColumn):
        values = condition.values.numpy()
        mask = values if condition.valid is None else values & mask
    return choose_by(mask, if_true, if_false)


def choose_by(mask: Array, if_true: Column, if_false: Column) -> Column:
    """`choose` by an array of booleans."""
    length, chosen = row_count(mask, if_true, if_false), np.count_nonzero(mask)
    if chosen in (0, len(mask)):
        only = if_true if chosen else if_false
        return only if len(only) == length else repeat(only, length)
    return _mixed(mask, if_true, if_false)


def add_choice(
    program: StepProgram, count: Register, condition: Vector | Column, *sides: Vector | Column
) -> Vector | None:
    """`choose` for text. Between small dictionaries or constants, it gives a dictionary."""
    if not isinstance(condition, FixedVector) or not all(
        isinstance(x, TextVector) or (isinstance(x, Column) and types.is_text(x.type))
        for x in sides
    ):
        return None
    a, b = (_as_vector(program, count, side) for side in sides)
    mask, valid = add_joint_validity(program, count, condition.values, condition.valid), None
    if a.valid or b.valid:
        program.add(
            _choose_validity, count, mask, a.valid, b.valid, valid := program.vector(np.bool_)
        )
    codes, entries, out = program.vector(np.int32), new_entries(program), TextBuffer.new(program)
    places = program.vector(np.int64), program.vector(np.int64)
    inputs = (
        count,
        mask,
        a.codes,
        a.entries,
        b.codes,
        b.entries,
        program.record(*[0] * len(_Merged)),
    )
    grow = partial(out.grow, count)
    program.add(_choose_text, *inputs, out, *places, codes, entries, service=grow)
    return TextVector(codes, valid, entries)


def _as_vector(program: StepProgram, count: Register, text: Vector | Column) -> TextVector:
    if isinstance(text, TextVector):
        return text
    assert isinstance(text, Column)
    valid = program.vector(np.bool_) if text.null_count else None
    vector = TextVector(program.vector(np.int32), valid, new_entries(program))
    # What lies under a null may not be valid text, so it must stay out of the dictionary.
    data, starts, stops = strings_of(text)
    program.add(_repeat_text, count, Strings(data, starts, starts if valid else stops), *vector)
    return vector


@recursive
def _mixed(mask: Array, a: Column, b: Column) -> Column:
    validity = None
    if a.valid is not None or b.valid is not None:
        validity = _where(mask, *(_ALWAYS if x.valid is None else x.valid for x in (a, b)))
    if isinstance(a, FixedColumn) and isinstance(b, FixedColumn):
        return FixedColumn(a.type, _where(mask, a.values.numpy(), b.values.numpy()), validity)
    if isinstance(a, StructColumn) and isinstance(b, StructColumn):
        fields = {name: _mixed(mask, field, b.fields[name]) for name, field in a.fields.items()}
        return StructColumn(fields, len(mask), validity)
    if types.is_text(a.type):
        if encoded := _shared_codes(a, b, len(mask)):
            dictionary, a_codes, b_codes = encoded
            return DictionaryColumn(_where(mask, a_codes, b_codes), dictionary, validity)
        a, b = decode(a), decode(b)
    rows = np.arange(len(mask))
    return take(concat([a, b]), _where(mask, rows * row_step(a), len(a) + rows * row_step(b)))


def _shared_codes(a: Column, b: Column, length: int) -> tuple[BytesColumn, Array, Array] | None:
    """One dictionary and both sides' codes into it, unless making it costs more than the rows."""
    if isinstance(a, DictionaryColumn) and isinstance(b, DictionaryColumn):  # noqa: SIM102
        if a.dictionary is b.dictionary:
            return a.dictionary, a.codes.numpy(), b.codes.numpy()
    entries = sum(len(x.dictionary if isinstance(x, DictionaryColumn) else x) for x in (a, b))
    if entries > length:
        return None
    builder = DictionaryBuilder(a.type)
    # What lies under a null may not be valid text, so it must stay out of the dictionary.
    a_codes, b_codes = (
        np.zeros(1, np.int32) if len(x) == 1 and x.null_count else builder.add(x) for x in (a, b)
    )
    return (builder.dictionary(), a_codes, b_codes) if len(builder) else None


def _where(mask: Array, a: Array, b: Array) -> Array:
    """`np.where` along the first axis, without its branches."""
    result = empty((len(mask), *a.shape[1:]), a.dtype)
    row_bytes = a.itemsize * prod(a.shape[1:])
    word = gcd(row_bytes, 8)
    x, y, out = (array.reshape(-1).view(f"u{word}") for array in (a, b, result))
    width = row_bytes // word
    steps = width * (len(a) != 1), width * (len(b) != 1)
    CPU.launch(_select, len(mask), mask, x, y, steps, width, out, cost=max(width, 1))
    return result


@kernel
def _repeat_text(
    count: Array, text: Strings, codes: Array, valid: Array | None, entries: Entries
) -> None:
    for k in grid(count[0]):
        codes[k] = 0
        if valid is not None:
            valid[k] = False
    point(entries.data, text.data)
    point(entries.starts, text.starts)
    point(entries.stops, text.stops)
    entries.version[0] = 1


@kernel
def _choose_validity(
    count: Array, mask: Array, a: Array | None, b: Array | None, out: Array
) -> None:
    for k in grid(count[0]):
        out[k] = select(mask[k], a is None or a[k], b is None or b[k])


@kernel
def _choose_text(
    count: Array,
    mask: Array,
    a_codes: Array,
    a: Entries,
    b_codes: Array,
    b: Entries,
    merged: Array,
    out: TextBuffer,
    starts: Array,
    stops: Array,
    codes: Array,
    entries: Entries,
) -> int:
    """Copy both dictionaries if they fit in a block and are new, or else the chosen strings."""
    rows, shift, a_version, b_version = count[0], len(a.stops), a.version[0], b.version[0]
    size = shift + len(b.stops)
    merges = rows > 0 and a_version != 0 and b_version != 0 and size <= len(stops) - PADDING
    for k in grid(rows):
        codes[k] = select(mask[k], a_codes[k], b_codes[k] + i32(shift))
    if merges and merged[_Merged.FIRST] == a_version and merged[_Merged.SECOND] == b_version:
        return Flow.NEXT
    size, position, merged[_Merged.FIRST] = select(merges, size, rows), 0, 0
    for k in range(size):
        entry = k if merges else i64(codes[k])
        side, entry = (a, entry) if entry < shift else (b, entry - shift)
        start, stop = side.starts[entry], side.stops[entry]
        if position + stop - start > len(out.data):
            out.wanted[0] = position + stop - start
            return Flow.SERVICE
        starts[k] = position
        position = stops[k] = append(out.data, position, side.data, start, stop)
    if merges:
        merged[_Merged.FIRST], merged[_Merged.SECOND] = a_version, b_version
        merged[_Merged.COUNT] += 1
    else:
        for k in grid(rows):
            codes[k] = i32(k)
    point(entries.data, out.data)
    point(entries.starts, starts[:size])
    point(entries.stops, stops[:size])
    entries.version[0] = select(merges, merged[_Merged.COUNT], 0)
    return Flow.NEXT


@kernel
def _select(
    start: int,
    stop: int,
    mask: Array,
    a: Array,
    b: Array,
    steps: tuple[int, int],
    width: int,
    out: Array,
) -> None:
    if width == 1:
        for i in grid(start, stop):
            out[i] = select(mask[i], a[i * steps[0]], b[i * steps[1]])
        return
    for i in grid(start, stop):
        for k in range(width):
            out[i * width + k] = select(mask[i], a[i * steps[0] + k], b[i * steps[1] + k])
