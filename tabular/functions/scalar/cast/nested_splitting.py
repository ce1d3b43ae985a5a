"""A lenient lexer that splits lists, structs and maps, written as JSON or SQL, into members.

| Form | Text |
|---|---|
| `LIST` | `[1, 'a', b c, NULL]` |
| `STRUCT` | `{'a': 1, b: 2}`, or by position `(1, 2)` |
| `MAP` | `{a=1, b=2}`, or as JSON `{"a": 1}` |

A member loses its quotes and escapes, except inside its own brackets, where it keeps its text for
the cast to its own type. A bare `null` in any case is null. In double quotes JSON's escapes hold;
any other backslash in quotes stands for the character after it.
"""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tabular.column import BytesColumn, types
from tabular.devices.cpu import empty
from tabular.functions.scalar.cast.parse_casts import strip_spaces
from tabular.jit import Array, i64, kernel, u8, u32
from tabular.jit.language import load, select
from tabular.text.formatting.digits import word_of
from tabular.text.parsing.json_lexer import (
    BAD_ESCAPE,
    LONE_SURROGATE,
    UTF8_OVERRUN,
    append_utf8,
    is_space,
    read_escape,
)

_NULL, _LOWER_CASE = word_of(b"null"), word_of(b"    ")
_QUOTE, _APOSTROPHE, _BACKSLASH, _COMMA, _COLON = b"\"'\\,:"
#: The bracket that closes each byte, or 0.
_CLOSERS = bytes(dict(zip(b"[{(", b"]})", strict=True)).get(byte, 0) for byte in range(256))


class Form(IntEnum):
    """Each is the byte that ends a key, if its members have keys."""

    LIST = 0
    STRUCT = ord(":")
    MAP = ord("=")


class Members(NamedTuple):
    """Row `i` has the members from `offsets[i]` to `offsets[i + 1]`; none unless it is `ok`."""

    ok: Array
    offsets: Array
    keys: BytesColumn
    values: BytesColumn


class _Texts(NamedTuple):
    offsets: Array
    data: Array
    valid: Array


def split_members(text: BytesColumn, form: Form) -> Members:
    """The members of each row. Those that go by position have null keys."""
    data, (start, stop) = text.data.numpy(), text.span
    most = int(np.count_nonzero(data[start:stop] == _COMMA)) + len(text)
    keys, values = (
        _Texts(
            np.zeros(most + 1, np.int64),
            empty(size + UTF8_OVERRUN, np.uint8),
            empty(most, np.bool_),
        )
        for size in ((stop - start) * bool(form), stop - start)
    )
    ok = np.ones(len(text), np.bool_) if text.valid is None else text.valid.copy()
    offsets = empty(len(text) + 1, np.int64)
    _split_rows(text.offsets.numpy(), data, int(form), keys, values, offsets, ok)
    count = int(offsets[-1])
    columns = (
        BytesColumn(types.string, each.offsets[: count + 1], each.data, each.valid[:count])
        for each in (keys, values)
    )
    return Members(ok, offsets, *columns)


@kernel
def _split_rows(
    rows: Array, data: Array, form: int, keys: _Texts, values: _Texts, offsets: Array, ok: Array
) -> None:
    offsets[0] = 0
    for row in range(len(ok)):
        count = -1
        if ok[row]:
            start, stop = strip_spaces(data, rows[row], rows[row + 1])
            count = _split_row(data, start, stop, form, keys, values, offsets[row])
        ok[row], offsets[row + 1] = count >= 0, max(count, offsets[row])


@kernel
def _split_row(
    data: Array, start: int, stop: int, form: int, keys: _Texts, values: _Texts, count: int
) -> int:
    """Add a row's members after the first `count`; return the new count, or -1 if malformed."""
    if stop - start < 2:
        return -1
    has_keys = form != Form.LIST and data[start] == ord("{")
    is_tuple = form == Form.STRUCT and data[start] == ord("(")
    is_list = form == Form.LIST and data[start] == ord("[")
    closer = i64(_CLOSERS[data[start]])
    if not (has_keys or is_tuple or is_list) or data[stop - 1] != closer:
        return -1
    position, stop = strip_spaces(data, start + 1, stop - 1)
    if position == stop:
        return count
    while position <= stop - i64(is_tuple):  # only a tuple may end in a comma
        if has_keys:
            position = _read_member(data, position, stop, form, closer, keys, count) + 1
            if position > stop or not keys.valid[count]:
                return -1
        else:
            keys.offsets[count + 1], keys.valid[count] = keys.offsets[count], False
        position = _read_member(data, position, stop, _COMMA, closer, values, count) + 1
        if position > stop + 1:
            return -1
        count += 1
    return count


@kernel
def _read_member(
    data: Array, start: int, stop: int, separator: int, closer: int, texts: _Texts, number: int
) -> int:
    """Add the text up to a separator, and return where that is: past `stop` if it is malformed."""
    while start < stop and is_space(data[start]):
        start += 1
    position, written = start, texts.offsets[number]
    kept, end = written, start  # where the output and the input end, without trailing spaces
    json_key_end = -1
    while position < stop:
        byte, first = data[position], position
        if byte == separator or (byte == _COLON and end == json_key_end):
            break
        if byte in (_QUOTE, _APOSTROPHE):
            position, written = _unquote(data, position, stop, texts.data, written)
            if first == start and byte == _QUOTE and separator == Form.MAP:
                json_key_end = position
        elif byte == closer:
            return stop + 1
        else:
            first += i64(_escapes_quote(data, position, stop))
            position = _skip_brackets(data, first, stop) if _CLOSERS[byte] else first + 1
            for at in range(first, min(position, stop)):
                texts.data[written] = data[at]
                written += 1
        if not is_space(byte):
            kept, end = written, position
    texts.offsets[number + 1] = kept
    texts.valid[number] = (
        end != start + 4 or end > stop or load(data, start, u32) | _LOWER_CASE != _NULL
    )
    return position


@kernel
def _escapes_quote(data: Array, position: int, stop: int) -> bool:
    is_escape = data[position] == _BACKSLASH and position + 1 < stop
    return is_escape and data[position + 1] in (_QUOTE, _APOSTROPHE)


@kernel
def _skip_brackets(data: Array, start: int, stop: int) -> int:
    """The position after the bracket that closes the first one; past `stop` if none does."""
    opener, position, depth, quote = data[start], start, 0, u8(0)
    while position < stop:
        byte = data[position]
        if quote:
            position += i64(byte == _BACKSLASH)
            quote = select(byte == quote, u8(0), quote)
        elif byte in (_QUOTE, _APOSTROPHE):
            quote = byte
        else:
            position += i64(_escapes_quote(data, position, stop))
            depth += i64(byte == opener) - i64(byte == _CLOSERS[opener])
            if depth == 0:
                return int(position + 1)
        position += 1
    return stop + 1


@kernel
def _unquote(data: Array, start: int, stop: int, out: Array, written: int) -> tuple[int, int]:
    """Write a quoted text; return its end, past `stop` if it is malformed, and that of `out`."""
    quote, position = data[start], start + 1
    while position < stop and data[position] != quote:
        is_escape = data[position] == _BACKSLASH and position + 1 < stop
        character, size = BAD_ESCAPE, 0
        if is_escape and quote == _QUOTE:
            character, size = read_escape(data, position, stop)
        if character == LONE_SURROGATE:
            return stop + 1, written
        if character == BAD_ESCAPE:
            out[written] = data[position + i64(is_escape)]
            position, written = position + 1 + i64(is_escape), written + 1
        else:
            position, written = position + size, append_utf8(out, written, character)
    return position + 1, written
