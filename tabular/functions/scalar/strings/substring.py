"""String lengths, substrings, and trimming."""

from __future__ import annotations

from functools import partial

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.from_python import from_python
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.functions.scalar.arguments import FARTHEST, counts_of, null_if_any, require
from tabular.functions.scalar.spans import RULES, cut
from tabular.functions.scalar.strings.like import has_affix
from tabular.functions.scalar.strings.string_kernels import (
    Text,
    append,
    backward,
    copy_spans,
    find,
    forward,
    from_text_and_counts,
    from_texts,
    is_ascii,
    lengths_of,
    span,
    text_of,
)
from tabular.jit import Array, kernel

_NEAR, _LONGEST_CHARACTER = 16, 4
#: Unicode's White_Space.
_SPACES = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


def _size_type(kind: DataType) -> DataType:
    require(kind, types.is_text(kind), "a string or binary")
    return dtypes.int64


@null_if_any("str.len_bytes", _size_type, sql=["strlen", "octet_length"])
def len_bytes(text: BytesColumn) -> Column:
    return FixedColumn(dtypes.int64, np.diff(text.offsets.numpy()))


@null_if_any("str.len_chars", from_texts(dtypes.int64))
def len_chars(text: BytesColumn) -> Column:
    return FixedColumn(dtypes.int64, lengths_of(text))


def _sliced(rule: str, text: BytesColumn, *counts: Column) -> Column:
    offsets, data, _ = text_of(text)
    numbers = [counts_of(count) for count in counts]
    if all(len(number) == 1 and 0 <= number[0] <= _NEAR for number in numbers):
        # A run near the start, wherever the row ends, is found without measuring the row.
        (first,), (last,) = cut(rule, np.array([FARTHEST]), *numbers)
        if last <= 2 * _NEAR:
            return _leading(text, int(first), int(last))
    starts, stops = cut(rule, lengths_of(text), *numbers)
    if is_ascii(text):
        return copy_spans(data, starts + offsets[:-1], stops + offsets[:-1])
    _to_positions(offsets, data, starts, stops)
    return copy_spans(data, starts, stops)


def _leading(text: BytesColumn, first: int, last: int) -> Column:
    start, stop = text.span
    offsets = empty(len(text) + 1, np.int64)
    out = empty(min(stop - start, _LONGEST_CHARACTER * (last - first) * len(text)), np.uint8)
    _copy_leading(text_of(text), first, last, offsets, out)
    return BytesColumn(types.string, offsets, out[: offsets[-1]])


for _rule in RULES:
    null_if_any(f"str.{_rule}", from_text_and_counts)(partial(_sliced, _rule))


@null_if_any("str.strip", from_texts(types.string))
def strip(
    text: BytesColumn, characters: Column | None = None, start: bool = True, end: bool = True
) -> Column:
    """Without some characters, or else white space, at its start, its end or both."""
    unwanted = from_python([_SPACES]) if characters is None else characters
    assert isinstance(unwanted, BytesColumn)
    offsets, data, _ = text_of(text)
    starts, stops = offsets[:-1].copy(), offsets[1:].copy()
    _strip(data, text_of(unwanted), start, end, starts, stops)
    return copy_spans(data, starts, stops)


@null_if_any("str.strip_affix", from_texts(types.string))
def strip_affix(text: BytesColumn, affix: BytesColumn, at_end: bool) -> Column:
    offsets, data, _ = text_of(text)
    sizes = has_affix(text, affix, at_end).values.numpy() * np.diff(affix.offsets.numpy())
    if at_end:
        return copy_spans(data, offsets[:-1], offsets[1:] - sizes)
    return copy_spans(data, offsets[:-1] + sizes, offsets[1:])


@kernel
def _copy_leading(text: Text, first: int, last: int, offsets: Array, out: Array) -> None:
    position = offsets[0] = 0
    for i in range(len(offsets) - 1):
        start, stop = span(text, i)
        start = forward(text.data, start, stop, first)
        # Bytes under a null need not be UTF-8, so a character's length is not taken on trust.
        stop = min(stop, start + _LONGEST_CHARACTER * (last - first))
        end = forward(text.data, start, stop, last - first)
        position = offsets[i + 1] = append(out, position, text.data, start, end)


@kernel
def _to_positions(offsets: Array, data: Array, starts: Array, stops: Array) -> None:
    """Turn counts of characters in each row into positions in the data."""
    for i in range(len(starts)):
        start = forward(data, offsets[i], offsets[i + 1], starts[i])
        starts[i], stops[i] = start, forward(data, start, offsets[i + 1], stops[i] - starts[i])


@kernel
def _strip(
    data: Array, unwanted: Text, at_start: bool, at_end: bool, starts: Array, stops: Array
) -> None:
    for i in range(len(starts)):
        start, stop = starts[i], stops[i]
        first, last = span(unwanted, i)
        while at_start and start < stop:
            after = forward(data, start, stop, 1)
            if find(unwanted.data, first, last, data[start:after]) < 0:
                break
            start = after
        while at_end and start < stop:
            before = backward(data, start, stop, 1)
            if find(unwanted.data, first, last, data[before:stop]) < 0:
                break
            stop = before
        starts[i], stops[i] = start, stop
