"""String primitives: UTF-8 stepping, substring search and copying, which text functions share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tabular.column import BytesColumn, Column, types
from tabular.column.broadcast import row_step
from tabular.column.concat import concat
from tabular.column.take import take
from tabular.column.to_python import to_python
from tabular.column.vectors import TextVector
from tabular.devices.cpu import empty
from tabular.devices.steps import Flow, StepProgram, ThreadState
from tabular.dtypes import DataType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.scalar.arguments import require_integers, require_text, returning
from tabular.functions.scalar.spans import offsets_of
from tabular.functions.scalar.string_loops import (
    EntryResults,
    Loop,
    Strings,
    TextBuffer,
    append,
    check_room,
    lie_close,
    strings_of,
)
from tabular.jit import Array, Register, Scalar, i64, kernel, u8, u64
from tabular.jit.language import bitmask, count_ones, grid, likely, load_vector, trailing_zeros

_LANES = 64
# So many strings stay in the cache between a look at all their bytes and a pass over each.
_RUN = 256


class Text(NamedTuple):
    """A column's rows. `step` is 0 if one row stands for all, else 1."""

    offsets: Array
    data: Array
    step: int


def text_of(column: BytesColumn) -> Text:
    return Text(column.offsets.numpy(), column.data.numpy(), row_step(column))


def from_texts(result: DataType) -> Callable[..., DataType]:
    """The type rule of a function whose arguments are all strings."""
    return returning(result, require_text)


def from_text_and_counts(kind: DataType, *counts: DataType, **options: Any) -> DataType:
    require_text(kind)
    require_integers(*counts)
    return types.string


def from_bytes_and_counts(kind: DataType, *counts: DataType) -> DataType:
    """As `from_text_and_counts`, but binary gives binary."""
    require_integers(*counts)
    return kind if kind is types.binary else from_text_and_counts(kind)


def used_bytes(column: BytesColumn) -> Array:
    return column.data.numpy()[slice(*column.span)]


def is_ascii(column: BytesColumn) -> bool:
    return bool(used_bytes(column).max(initial=0) < 128)


def characters_in(data: Array, starts: Array, stops: Array) -> Array:
    """How many characters each span has."""
    counts = empty(len(starts), np.int64)
    count_characters(Strings(data, starts, stops), counts)
    return counts


def lengths_of(column: BytesColumn) -> Array:
    """How many characters each row has."""
    offsets, data, _ = text_of(column)
    return characters_in(data, offsets[:-1], offsets[1:])


def copy_spans(data: Array, starts: Array, stops: Array) -> BytesColumn:
    """A string for each span of the data."""
    offsets = offsets_of(stops - starts)
    out = empty(int(offsets[-1]), np.uint8)
    _copy_pieces(data, np.ascontiguousarray(starts), offsets, out)
    return BytesColumn(types.string, offsets, out)


def current_column(each: EntryResults, state: ThreadState) -> BytesColumn:
    """For a service, a copy of the strings that its loop was given."""
    column = copy_spans(*(state[part] for part in each.strings))
    return column.with_validity(each.row_validity(state))


def build_text(text: BytesColumn, room: int, loop: Loop, *arguments: Any) -> BytesColumn | None:
    """Run a loop that writes strings end to end in a `TextBuffer`; None if it gives up."""
    offsets, wanted = np.zeros(len(text) + 1, np.int64), np.zeros(1, np.int64)
    while True:
        out = TextBuffer(empty(room, np.uint8), wanted)
        if loop(strings_of(text), *arguments, out, offsets[:-1], offsets[1:]) == Flow.NEXT:
            data = out.data[: offsets[-1]]
            return BytesColumn(
                types.string, offsets, data.copy() if 3 * len(data) < 2 * room else data
            )
        if wanted[0] <= room:
            return None
        check_room(room := int(wanted[0]))


def add_built_text(
    program: StepProgram,
    count: Register,
    text: TextVector,
    fallback: Callable[[BytesColumn], Column],
    loop: Loop,
    *arguments: Any,
) -> TextVector:
    """`build_text` as steps. The strings on which the loop gives up go to `fallback`."""
    each, out = EntryResults(program, count, text, np.int64, np.int64), TextBuffer.new(program)

    def serve(state: ThreadState) -> Flow | None:
        if state[out.wanted][0] > len(state[out.data]):
            return out.grow(count, state)
        data, *places = strings_of(fallback(current_column(each, state)))
        state[out.data] = data.copy()
        for result, positions in zip(each.results, places, strict=True):
            state[result][: len(positions)] = positions
        return Flow.NEXT

    program.add(loop, each.strings, *arguments, out, *each.results, service=serve)
    return each.text(Strings(out.data, *each.results), text.valid)


def per_pattern(apply: Callable[..., Column], text: Column, *settings: Column) -> Column:
    """`apply(rows, *values)` for each distinct choice of some arguments, such as a pattern.

    Some row of `text` must not be null, and it must be null wherever a setting is.
    """
    try:
        if all(len(setting) == 1 for setting in settings):
            return apply(text, *(to_python(setting)[0] for setting in settings))
        values = [to_python(each) * (len(text) if len(each) == 1 else 1) for each in settings]
        groups: dict[tuple[Any, ...], list[int]] = {}
        for row, choice in enumerate(zip(*values, strict=True)):
            if text.valid is None or text.valid[row]:
                groups.setdefault(choice, []).append(row)
        parts = [apply(take(text, np.array(rows)), *choice) for choice, rows in groups.items()]
    except SchemaError as error:  # the setting was a row's, and not known beforehand
        raise ComputeError(str(error)) from None
    order, places = np.concatenate(list(groups.values())), np.full(len(text), -1)
    places[order] = np.arange(len(order))
    return take(concat(parts), places, nullable=True)


@kernel
def span(text: Text, row: int) -> tuple[int, int]:
    return text.offsets[row * text.step], text.offsets[row * text.step + 1]


@kernel
def continues(byte: Scalar) -> Scalar:
    """Whether a byte is not the first of its character."""
    return byte & 0xC0 == 0x80


@kernel
def forward(data: Array, position: int, stop: int, characters: int) -> int:
    """The position some characters on, or `stop`."""
    while characters > 0 and position < stop:
        position += 1
        while position < stop and continues(data[position]):
            position += 1
        characters -= 1
    return position


@kernel
def backward(data: Array, start: int, position: int, characters: int) -> int:
    """The position some characters back, or `start`."""
    while characters > 0 and position > start:
        position -= 1
        characters -= i64(not continues(data[position]))
    return position


@kernel
def decode_point(data: Array, start: int, size: int) -> int:
    """The code point of a character of one to four bytes."""
    point = i64(data[start]) & (0x7F if size == 1 else 0x7F >> size)
    for k in range(1, size):
        point = point << 6 | i64(data[start + k] & 0x3F)
    return int(point)


@kernel
def next_point(data: Array, start: int, stop: int) -> tuple[int, int]:
    """The code point at a position before `stop`, and where the next one is."""
    if likely(data[start] < 0x80):
        return int(data[start]), start + 1
    after = forward(data, start, stop, 1)
    return decode_point(data, start, min(after - start, 4)), after


@kernel
def _candidates(data: Array, start: int, needle: Array, fold: Scalar = 0) -> Scalar:
    """A bit for each of the next places at which a needle's first, middle and last bytes fit."""
    half, last = len(needle) >> 1, len(needle) - 1
    return bitmask(
        (load_vector(data, start, _LANES) | fold == needle[0] | fold)
        & (load_vector(data, start + half, _LANES) | fold == needle[half] | fold)
        & (load_vector(data, start + last, _LANES) | fold == needle[last] | fold)
    )


@kernel
def rarest(needles: Strings, sample: Array) -> Array:
    """Which of some needles, none of them empty, a search of the sample would stop for least."""
    best, least = 0, len(sample)
    for k in range(len(needles.stops)):
        needle, count = needles.data[needles.starts[k] : needles.stops[k]], 0
        for start in range(0, len(sample) - len(needle) - _LANES, _LANES):
            count += count_ones(_candidates(sample, start, needle))
        if count < least:
            best, least = k, count
    chosen: Array = needles.data[needles.starts[best] : needles.stops[best]]
    return chosen


@kernel
def find(data: Array, start: int, stop: int, needle: Array, fold: Scalar = 0) -> int:
    """Where the needle first is within a span, or -1. The bits of `fold` are not compared."""
    size = len(needle)
    if size == 0:
        return start
    latest = stop - size
    while start <= latest:
        hits, stride = u64(1), 1  # near the end of the data, one place is tried at a time
        if likely(start + size + _LANES <= len(data)):
            hits, stride = _candidates(data, start, needle, fold), _LANES
        if hits:
            hits &= ~u64(0) >> u64(max(start + _LANES - 1 - latest, 0))
        while hits:
            position, k = start + trailing_zeros(hits), 0
            while k < size and data[position + k] | fold == needle[k] | fold:
                k += 1
            if k == size:
                return position
            hits &= hits - 1
        start += stride
    return -1


@kernel
def _copy_pieces(data: Array, starts: Array, offsets: Array, out: Array) -> None:
    for i in range(len(starts)):
        append(out, offsets[i], data, starts[i], starts[i] + offsets[i + 1] - offsets[i])


@kernel
def count_bytes(strings: Strings, counts: Array) -> None:
    for i in grid(len(strings.stops)):
        counts[i] = strings.stops[i] - strings.starts[i]


@kernel
def count_characters(strings: Strings, counts: Array) -> None:
    data, starts, stops = strings
    count_bytes(strings, counts)
    for base in range(0, len(stops), _RUN):
        end = min(base + _RUN, len(stops))
        if lie_close(Strings(data, starts[base:end], stops[base:end])):
            bits = u8(0)
            for position in range(starts[base], stops[end - 1]):
                bits |= data[position]
            if bits < 128:
                continue
        for i in range(base, end):
            counts[i] -= _count_continuations(data, starts[i], stops[i])


@kernel
def _count_continuations(data: Array, start: int, stop: int) -> int:
    count = 0
    while start < stop and start + _LANES <= len(data):
        inside = ~u64(0) >> u64(max(start + _LANES - stop, 0))
        count += count_ones(bitmask(continues(load_vector(data, start, _LANES))) & inside)
        start += _LANES
    while start < stop:
        count, start = count + i64(continues(data[start])), start + 1
    return count


def compute(name: str, text: Column, **options: Any) -> Any:
    """One of `pyarrow.compute`, which has Unicode's tables and RE2, as an Arrow array."""
    import pyarrow.compute as pc

    from tabular.column.arrow import to_arrow

    return getattr(pc, name)(to_arrow(text), **options)


def compute_column(name: str, text: Column, **options: Any) -> Column:
    """One of `pyarrow.compute`, as a column."""
    from tabular.column.arrow import from_arrow

    return from_arrow(compute(name, text, **options))
