"""Splitting rows of JSON arrays or objects into their members.

A member that is a string loses its quotes and escapes, and `null` is null. Any other keeps its
text, for the cast to its own type to check.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.column import BytesColumn, types
from tabular.devices.cpu import empty
from tabular.functions.cast.parsing import is_space, stripped
from tabular.functions.formatting.digits import word_of
from tabular.jit import Array, i64, kernel, u8, u32
from tabular.jit.language import copy, load, select

_NULL = word_of(b"null")
_QUOTE, _BACKSLASH, _COMMA = b'"\\,'
#: The byte that each letter stands for after a backslash, or 0.
_UNESCAPED = bytes(
    dict(zip(b'btnfr"\\/', b'\b\t\n\f\r"\\/', strict=True)).get(byte, 0) for byte in range(256)
)


class Members(NamedTuple):
    """Row `i` has the members from `offsets[i]` to `offsets[i + 1]`; none unless it is `ok`."""

    ok: Array
    offsets: Array
    keys: BytesColumn
    values: BytesColumn


class _Texts(NamedTuple):
    offsets: Array
    data: Array


def split_members(text: BytesColumn, objects: bool) -> Members:
    """The members of each row's object, or of its array. Those of an array have empty keys."""
    data, (start, stop) = text.data.numpy(), text.span
    most = int(np.count_nonzero(data[start:stop] == _COMMA)) + len(text)
    keys, values = (
        _Texts(np.zeros(most + 1, np.int64), empty(size, np.uint8))
        for size in ((stop - start) * objects, stop - start)
    )
    ok = np.ones(len(text), np.bool_) if text.valid is None else text.valid.copy()
    offsets, present = empty(len(text) + 1, np.int64), empty(most, np.bool_)
    _split_rows(text.offsets.numpy(), data, objects, keys, values, present, offsets, ok)
    count = int(offsets[-1])
    return Members(
        ok,
        offsets,
        BytesColumn(types.string, keys.offsets[: count + 1], keys.data),
        BytesColumn(types.string, values.offsets[: count + 1], values.data, present[:count]),
    )


@kernel
def _split_rows(
    rows: Array,
    data: Array,
    objects: bool,
    keys: _Texts,
    values: _Texts,
    present: Array,
    offsets: Array,
    ok: Array,
) -> None:
    offsets[0] = 0
    for row in range(len(ok)):
        count = -1
        if ok[row]:
            start, stop = stripped(data, rows[row], rows[row + 1])
            count = _split_row(data, start, stop, objects, keys, values, present, offsets[row])
        ok[row], offsets[row + 1] = count >= 0, max(count, offsets[row])


@kernel
def _split_row(
    data: Array,
    start: int,
    stop: int,
    objects: bool,
    keys: _Texts,
    values: _Texts,
    present: Array,
    count: int,
) -> int:
    """Add a row's members after the first `count`; return the new count, or -1 if malformed."""
    opener = select(objects, ord("{"), ord("["))
    if stop - start < 2 or data[start] != opener or data[stop - 1] != opener + 2:
        return -1
    position, stop = stripped(data, start + 1, stop - 1)
    while position < stop:
        if objects:
            position = _skip_spaces(data, _read_string(data, position, stop, keys, count), stop)
            if position >= stop or data[position] != ord(":"):
                return -1
            position = _skip_spaces(data, position + 1, stop)
        if position < stop and data[position] == _QUOTE:
            end, present[count] = _read_string(data, position, stop, values, count), True
        else:
            end = _read_bare(data, position, stop, values, count)
            present[count] = end != position + 4 or end > stop or load(data, position, u32) != _NULL
        count, end = count + 1, _skip_spaces(data, end, stop)
        if end == stop:
            return count
        position = _skip_spaces(data, end + 1, stop)
        if position >= stop or data[end] != _COMMA:
            return -1
    return count


@kernel
def _skip_spaces(data: Array, position: int, stop: int) -> int:
    while position < stop and is_space(data[position]):
        position += 1
    return position


# Each of these adds a text and returns where it ended, which is past `stop` if it was malformed.


@kernel
def _read_bare(data: Array, start: int, stop: int, texts: _Texts, number: int) -> int:
    end, depth, in_string = start, 0, False
    while end < stop and depth >= 0 and (in_string or depth > 0 or data[end] != _COMMA):
        byte = data[end]
        if in_string:
            end += i64(byte == _BACKSLASH)
        else:
            depth += i64(byte | 32 == ord("{")) - i64(byte | 32 == ord("}"))
        in_string ^= byte == _QUOTE
        end += 1
    if in_string or depth != 0 or end == start:
        return stop + 1
    _, end = stripped(data, start, end)
    copy(texts.data, texts.offsets[number], data, start, end - start)
    texts.offsets[number + 1] = texts.offsets[number] + end - start
    return end


@kernel
def _read_string(data: Array, start: int, stop: int, texts: _Texts, number: int) -> int:
    if data[start] != _QUOTE:
        return stop + 1
    position, written = start + 1, texts.offsets[number]
    while position < stop and data[position] != _QUOTE:
        if data[position] != _BACKSLASH:
            texts.data[written] = data[position]
            position, written = position + 1, written + 1
        elif position + 1 < stop and _UNESCAPED[data[position + 1]]:
            texts.data[written] = _UNESCAPED[data[position + 1]]
            position, written = position + 2, written + 1
        else:
            code, position = _read_code_point(data, position, stop)
            if code < 0:
                return stop + 1
            written = _write_utf8(texts.data, written, code)
    texts.offsets[number + 1] = written
    return position + 1


@kernel
def _read_code_point(data: Array, position: int, stop: int) -> tuple[int, int]:
    r"""The character in one `\uXXXX` or a surrogate pair of them, or -1; and where it ends."""
    code = _code_unit(data, position, stop)
    if code >> 11 != 0x1B:
        return code, position + 6
    low = _code_unit(data, position + 6, stop)
    is_pair = (code >> 10 == 0x36) & (low >> 10 == 0x37)
    return select(is_pair, 0x10000 + ((code & 1023) << 10 | low & 1023), -1), position + 12


@kernel
def _code_unit(data: Array, position: int, stop: int) -> int:
    if position + 6 > stop or data[position] != _BACKSLASH or data[position + 1] != ord("u"):
        return -1
    code = 0
    for at in range(position + 2, position + 6):
        digit, letter = data[at] - 48, (data[at] | 32) - 97
        if digit > 9 and letter > 5:
            return -1
        code = code << 4 | i64(select(digit > 9, letter + 10, digit))
    return code


@kernel
def _write_utf8(out: Array, position: int, code: int) -> int:
    extra = i64(code >= 0x80) + i64(code >= 0x800) + i64(code >= 0x10000)
    out[position] = u8(select(extra, 0xFF80 >> extra, 0) | code >> 6 * extra)
    for k in range(extra):
        out[position + extra - k] = u8(0x80 | code >> 6 * k & 63)
    return int(position + extra + 1)
