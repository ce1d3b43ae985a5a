"""String lengths, substrings, and trimming."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.from_python import from_python
from tabular.column.vectors import TextVector, Vector
from tabular.devices.cpu import empty
from tabular.devices.steps import StepProgram
from tabular.dtypes import DataType
from tabular.functions.scalar.arguments import counts_of, null_if_any, require
from tabular.functions.scalar.spans import RULES, cut
from tabular.functions.scalar.string_loops import (
    Loop,
    Strings,
    add_values,
    add_views,
    strings_of,
    with_constants,
)
from tabular.functions.scalar.strings.like import has_affix
from tabular.functions.scalar.strings.string_kernels import (
    backward,
    continues,
    copy_spans,
    count_bytes,
    count_characters,
    find,
    forward,
    from_text_and_counts,
    from_texts,
    is_ascii,
    lengths_of,
    text_of,
)
from tabular.jit import Array, Register, i64, kernel, u8, u64
from tabular.jit.language import (
    bitmask,
    leading_zeros,
    likely,
    load_vector,
    local_array,
    select,
    trailing_zeros,
)

_LANES = 64
#: Unicode's White_Space.
_SPACES = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class _Bound(NamedTuple):
    """A place in a string, so many characters from its start or from its end."""

    characters: int
    is_from_end: bool


def _size_type(kind: DataType) -> DataType:
    require(kind, types.is_text(kind), "a string or binary")
    return dtypes.int64


@with_constants
def _add_length(program: StepProgram, count: Register, text: TextVector, loop: Loop) -> Vector:
    return add_values(program, count, text, np.int64, loop)


@null_if_any(
    "str.len_bytes",
    _size_type,
    sql=["strlen", "octet_length"],
    add_steps=partial(_add_length, loop=count_bytes),
)
def len_bytes(text: BytesColumn) -> Column:
    return FixedColumn(dtypes.int64, np.diff(text.offsets.numpy()))


@null_if_any(
    "str.len_chars", from_texts(dtypes.int64), add_steps=partial(_add_length, loop=count_characters)
)
def len_chars(text: BytesColumn) -> Column:
    return FixedColumn(dtypes.int64, lengths_of(text))


def _copy_views(text: BytesColumn, loop: Loop, *arguments: Any) -> Column:
    """The column form of `add_views`."""
    strings, (starts, stops) = strings_of(text), empty((2, len(text)), np.int64)
    loop(strings, *arguments, starts, stops)
    return copy_spans(strings.data, starts, stops)


def _bounds(rule: str, *counts: Column) -> list[_Bound]:
    """Where a rule starts and stops. Each either moves with the length of the row, or does not."""
    places = (
        np.broadcast_to(x, 2).tolist() for x in RULES[rule](np.arange(2), *map(counts_of, counts))
    )
    return [_Bound(max(a if a == b else -a, 0), a != b) for a, b in places]


@with_constants
def _add_slice(
    program: StepProgram, count: Register, text: TextVector, *counts: Column, rule: str
) -> Vector:
    return add_views(program, count, text, _slice_strings, *_bounds(rule, *counts))


def _slice(rule: str, text: BytesColumn, *counts: Column) -> Column:
    if all(len(count) == 1 for count in counts):
        return _copy_views(text, _slice_strings, *_bounds(rule, *counts))
    offsets, data, _ = text_of(text)
    starts, stops = cut(rule, lengths_of(text), *map(counts_of, counts))
    if is_ascii(text):
        return copy_spans(data, starts + offsets[:-1], stops + offsets[:-1])
    _to_positions(offsets, data, starts, stops)
    return copy_spans(data, starts, stops)


for _rule in RULES:
    null_if_any(f"str.{_rule}", from_text_and_counts, add_steps=partial(_add_slice, rule=_rule))(
        partial(_slice, _rule)
    )


def _unwanted(characters: Column | None) -> Strings:
    return strings_of(from_python([_SPACES]) if characters is None else characters)


@with_constants
def _add_strip(
    program: StepProgram,
    count: Register,
    text: TextVector,
    characters: Column | None = None,
    start: bool = True,
    end: bool = True,
) -> Vector:
    return add_views(program, count, text, _strip, _unwanted(characters), start, end)


@null_if_any("str.strip", from_texts(types.string), add_steps=_add_strip)
def strip(
    text: BytesColumn, characters: Column | None = None, start: bool = True, end: bool = True
) -> Column:
    """Without some characters, or else white space, at its start, its end or both."""
    return _copy_views(text, _strip, _unwanted(characters), start, end)


@null_if_any("str.strip_affix", from_texts(types.string))
def strip_affix(text: BytesColumn, affix: BytesColumn, at_end: bool) -> Column:
    offsets, data, _ = text_of(text)
    sizes = has_affix(text, affix, at_end).values.numpy() * np.diff(affix.offsets.numpy())
    if at_end:
        return copy_spans(data, offsets[:-1], offsets[1:] - sizes)
    return copy_spans(data, offsets[:-1] + sizes, offsets[1:])


@kernel
def _slice_strings(
    strings: Strings, first: _Bound, last: _Bound, starts: Array, stops: Array
) -> None:
    for i in range(len(strings.stops)):
        start, stop = strings.starts[i], strings.stops[i]
        starts[i] = _locate(strings.data, start, stop, first)
        stops[i] = max(_locate(strings.data, start, stop, last), starts[i])


@kernel
def _locate(data: Array, start: int, stop: int, bound: _Bound) -> int:
    """A bound's position, within the string."""
    characters, is_from_end = bound
    near = select(is_from_end, stop - _LANES, start)
    if 0 < characters < _LANES and near >= 0 and near + _LANES <= len(data):
        # A bit for each character that starts nearby, of which those that are passed are cleared.
        firsts = ~bitmask(continues(load_vector(data, near, _LANES)))
        if is_from_end:
            for _ in range(characters - 1):
                firsts &= ~(u64(1 << 63) >> u64(leading_zeros(firsts)))
            position = max(stop - 1 - leading_zeros(firsts), start)
        else:
            for _ in range(characters):
                firsts &= firsts - 1
            position = min(start + trailing_zeros(firsts), stop)
        if likely(firsts != 0):
            return position
    if characters >= stop - start:
        return int(select(is_from_end, start, stop))
    if is_from_end:
        return backward(data, start, stop, characters)
    return forward(data, start, stop, characters)


@kernel
def _to_positions(offsets: Array, data: Array, starts: Array, stops: Array) -> None:
    """Turn counts of characters in each row into positions in the data."""
    for i in range(len(starts)):
        start = forward(data, offsets[i], offsets[i + 1], starts[i])
        starts[i], stops[i] = start, forward(data, start, offsets[i + 1], stops[i] - starts[i])


@kernel
def _strip(
    strings: Strings, unwanted: Strings, at_start: bool, at_end: bool, starts: Array, stops: Array
) -> None:
    data, step = strings.data, i64(len(unwanted.stops) > 1)
    # Most strings have nothing to lose, which their first and last bytes show.
    may_be_unwanted = local_array(256, u8)
    for byte in range(256):
        may_be_unwanted[byte] = u8(step)
    for position in range(unwanted.starts[0], unwanted.stops[0]):
        may_be_unwanted[unwanted.data[position]] = 1
    for i in range(len(strings.stops)):
        start, stop = strings.starts[i], strings.stops[i]
        first, last = unwanted.starts[i * step], unwanted.stops[i * step]
        while at_start and start < stop and may_be_unwanted[data[start]]:
            after = forward(data, start, stop, 1)
            if find(unwanted.data, first, last, data[start:after]) < 0:
                break
            start = after
        while at_end and start < stop and may_be_unwanted[data[stop - 1]]:
            before = backward(data, start, stop, 1)
            if find(unwanted.data, first, last, data[before:stop]) < 0:
                break
            stop = before
        starts[i], stops[i] = start, stop
