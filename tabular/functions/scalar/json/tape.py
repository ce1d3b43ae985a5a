"""A column of JSON documents parsed onto one tape, and moves along it for all rows at once.

Each value and each key is an entry, in the order of the text. A node is an entry's number, and
node 0 stands for a value that is not there. As in DuckDB, a comma may come before a closing
bracket, and `nan` and `inf` are numbers.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.column import BytesColumn, types
from tabular.column.broadcast import first_failure
from tabular.column.hashing import same_bytes
from tabular.devices.cpu import empty
from tabular.errors import ComputeError
from tabular.functions.scalar.cast.failures import shown
from tabular.functions.scalar.string_loops import append
from tabular.jit import Array, i64, kernel, u8, u32, u64
from tabular.jit.language import load, select
from tabular.text.formatting.digits import word_of, write_padded
from tabular.text.parsing.json_lexer import append_utf8, is_space, read_escape
from tabular.text.parsing.json_tokens import (
    ARRAY,
    BACKSLASH,
    ESCAPED,
    FLOAT,
    INTEGER,
    KINDS,
    OBJECT,
    PADDING,
    QUOTE,
    STRING,
    Fault,
    scan_scalar,
    scan_string,
    skip_space,
    unescape,
)

_LEFT_OVER = min(Fault) - 1
_REASONS: dict[int, str] = {
    _LEFT_OVER: "more text after the value",
    Fault.BAD_NUMBER: "a malformed number",
    Fault.CONTROL: "a string that is not closed, or has a control character",
    Fault.BAD_ESCAPE: "an unknown escape",
    Fault.LONE_SURROGATE: "a lone surrogate",
    Fault.NO_KEY: "no key in double quotes",
    Fault.NO_COLON: "no colon after a key",
    Fault.OBJECT_NOT_CLOSED: "neither a comma nor }",
    Fault.ARRAY_NOT_CLOSED: "neither a comma nor ]",
}
_NAN, _INF, _INFINITY, _LOWER_CASE = map(word_of, (b"nan", b"inf", b"infinity", b" " * 8))
_COMMA, _POINT, _ZERO = b",.0"
_HEX = b"0123456789ABCDEF"
#: The letter that follows the backslash in a character's short escape, or 0.
_ESCAPES = bytes(dict(zip(b'"\\\b\f\n\r\t', b'"\\bfnrt', strict=True)).get(x, 0) for x in range(93))
#: A number grows by no more bytes than this when it is written without its exponent.
_MOST_GROWTH = 24
#: Asks `members` to look into no array.
NO_INDEX = 1 << 62


class Tape(NamedTuple):
    """Entry `k` is `data[starts[k] : stops[k]]`, and the entries inside it end at `afters[k]`."""

    data: Array
    tags: Array
    starts: Array
    stops: Array
    afters: Array


def parse(text: BytesColumn, strict: bool) -> tuple[Tape, Array]:
    """The tape, and each row's node. A null has none, nor has a malformed row unless it raises."""
    (start, stop), offsets, rows = text.span, text.offsets.numpy(), len(text)
    size = stop - start + rows
    # Every entry of a document but the first takes two bytes or more.
    tape = Tape(empty(size + PADDING, np.uint8), *empty((4, size // 2 + 2), np.int64))
    roots, places = empty((2, rows), np.int64)
    used = _parse_rows(offsets, text.data.numpy(), text.valid, tape, roots, places)
    if strict and (row := first_failure(roots >= 0, text.valid)) is not None:
        found = _REASONS.get(int(roots[row]), "no value")
        raise ComputeError(f"{shown(text, row)} is not JSON: byte {places[row] + 1} has {found}")
    return Tape(tape.data, *(part[:used] for part in tape[1:])), np.maximum(roots, 0)


def kinds_of(tape: Tape, nodes: Array) -> Array:
    return np.asarray(tape.tags[nodes] & KINDS)


def children(tape: Tape, nodes: Array, container: int) -> tuple[Array, Array]:
    """Offsets into the items of each `ARRAY`, or the keys of each `OBJECT`.

    A key's value is the node after it.
    """
    offsets = empty(len(nodes) + 1, np.int64)
    found = empty(int((tape.afters[nodes] - nodes).sum()), np.int64)
    _list_children(tape, nodes, container, offsets, found)
    return offsets, found[: offsets[-1]]


def members(tape: Tape, nodes: Array, key: str | None, index: int = NO_INDEX) -> Array:
    """An object's first value for a key, or an array's item at a position from 0 or the end."""
    name = np.frombuffer((key or "").encode() + bytes(PADDING), np.uint8)
    size = -1 if key is None else len(name) - PADDING
    found, scratch = empty(len(nodes), np.int64), empty(6 * len(name), np.uint8)
    _find_members(tape, nodes, name, size, index, scratch, found)
    return found


def texts(tape: Tape, nodes: Array, unquote: bool) -> BytesColumn:
    """Each node as compact JSON. With `unquote`, one that is a string gives its own text."""
    sizes = tape.stops[nodes] - tape.starts[nodes]
    room = int(sizes.sum() + _MOST_GROWTH * (tape.afters[nodes] - nodes).sum()) + PADDING
    offsets, out = empty(len(nodes) + 1, np.int64), empty(room, np.uint8)
    _write_nodes(tape, nodes, unquote, offsets, out)
    return BytesColumn(types.string, offsets, out[: offsets[-1]].copy())


@kernel
def _parse_rows(
    offsets: Array, text: Array, valid: Array | None, tape: Tape, roots: Array, places: Array
) -> int:
    """A row's root is its node, or else a `Fault` whose byte is among the `places`."""
    position = 0
    for row in range(len(roots)):
        position = append(tape.data, position, text, offsets[row], offsets[row + 1]) + 1
        tape.data[position - 1] = 0
    tape.tags[0], tape.starts[0], tape.stops[0], tape.afters[0], used = 0, 0, 0, 0, 1
    for row in range(len(roots)):
        roots[row], start = 0, offsets[row] - offsets[0] + row
        if valid is None or valid[row]:
            after, end = _parse_document(tape, start, used)
            if after > 0 and end - start != offsets[row + 1] - offsets[row]:
                after = _LEFT_OVER
            roots[row], places[row] = select(after > 0, used, after), end - start
            used = max(after, used)
    return used


@kernel
def _parse_document(tape: Tape, position: int, used: int) -> tuple[int, int]:
    """The new length of the tape or a `Fault`, and where the parse stopped.

    While a container is open, its place in `afters` holds the container around it.
    """
    data, parent, closer, is_key = tape.data, 0, -1, False
    while True:
        position = skip_space(data, position)
        byte = i64(data[position])
        if byte == closer and not is_key:
            position, outer = position + 1, tape.afters[parent]
            tape.stops[parent], tape.afters[parent], parent = position, used, outer
            closer = select(parent > 0, i64(data[tape.starts[parent]]) + 2, -1)
        else:
            is_key = closer == ord("}") and not is_key
            if byte == QUOTE:
                tag, end = scan_string(data, position)
            elif is_key:
                tag, end = Fault.NO_KEY, position
            elif byte | 32 == ord("{"):
                tag, end = select(byte == ord("{"), OBJECT, ARRAY), position + 1
            else:
                tag, end = _scan_word_or_number(data, position)
            if tag < 0 or used == len(tape.tags):
                return select(tag < 0, tag, Fault.NO_VALUE), end
            tape.tags[used], tape.starts[used], tape.stops[used] = tag, position, end
            tape.afters[used], used, position = used + 1, used + 1, end
            if is_key:
                position = skip_space(data, position) + 1
                if data[position - 1] != ord(":"):
                    return Fault.NO_COLON, position - 1
                continue
            if tag & (OBJECT | ARRAY):
                tape.afters[used - 1], parent, closer = parent, used - 1, byte + 2
                continue
        position = skip_space(data, position)
        if parent == 0:
            return used, position
        if data[position] == _COMMA:
            position += 1
        elif data[position] != closer:
            is_object = closer == ord("}")
            return select(is_object, Fault.OBJECT_NOT_CLOSED, Fault.ARRAY_NOT_CLOSED), position


@kernel
def _scan_word_or_number(data: Array, start: int) -> tuple[int, int]:
    tag, end = scan_scalar(data, start)
    if tag != Fault.NO_VALUE:
        return tag, end
    first = start + i64(data[start] == ord("-"))
    if load(data, first, u64) | _LOWER_CASE == _INFINITY:
        return FLOAT, first + 8
    if i64(load(data, first, u32)) & 0xFF_FFFF | 0x20_2020 in (_NAN, _INF):
        return FLOAT, first + 3
    return tag, end


@kernel
def _list_children(tape: Tape, nodes: Array, container: int, offsets: Array, found: Array) -> None:
    count = offsets[0] = 0
    for i in range(len(nodes)):
        child = nodes[i] + 1
        while tape.tags[nodes[i]] == container and child < tape.afters[nodes[i]]:
            found[count], count = child, count + 1
            child = tape.afters[child + i64(container == OBJECT)]
        offsets[i + 1] = count


@kernel
def _find_members(
    tape: Tape, nodes: Array, key: Array, size: int, index: int, scratch: Array, found: Array
) -> None:
    for i in range(len(nodes)):
        child, after, tag = nodes[i] + 1, tape.afters[nodes[i]], tape.tags[nodes[i]]
        if tag == OBJECT:
            while child < after and not _is_named(tape, child, key, size, scratch):
                child = tape.afters[child + 1]
            child += 1
        elif tag == ARRAY and index != NO_INDEX:
            skipped, other = index, child
            while index < 0 and other < after:
                skipped, other = skipped + 1, tape.afters[other]
            while skipped != 0 and child < after:
                skipped, child = skipped - 1, tape.afters[child]
        else:
            child = after
        found[i] = select(child < after, child, 0)


@kernel
def _is_named(tape: Tape, node: int, key: Array, size: int, scratch: Array) -> bool:
    start, stop = tape.starts[node], tape.stops[node]
    if not tape.tags[node] & ESCAPED:
        return stop - start - 2 == size and same_bytes(tape.data, start + 1, key, 0, size)
    if stop - start + PADDING > len(scratch):
        return False
    is_as_long = unescape(tape.data, start, stop, scratch, 0) == size
    return is_as_long and same_bytes(scratch, 0, key, 0, size)


@kernel
def _write_nodes(tape: Tape, nodes: Array, unquote: bool, offsets: Array, out: Array) -> None:
    used = offsets[0] = 0
    for i in range(len(nodes)):
        start, stop, tag = tape.starts[nodes[i]], tape.stops[nodes[i]], tape.tags[nodes[i]]
        if unquote and tag & STRING:
            used = unescape(tape.data, start, stop, out, used)
        elif tag & (STRING | FLOAT | OBJECT | ARRAY):
            used = _write_compact(tape.data, start, stop, out, used)
        else:
            used = append(out, used, tape.data, start, stop)
        offsets[i + 1] = used


@kernel
def _write_compact(data: Array, position: int, stop: int, out: Array, used: int) -> int:
    """Checked JSON without its spaces, and with its strings and numbers in their usual form."""
    in_string = False
    while position < stop:
        byte = data[position]
        if byte == BACKSLASH:
            character, size = read_escape(data, position, stop)
            position, used = position + size, _write_character(character, out, used)
        elif not in_string and byte - _ZERO <= 9:
            position, used = _write_number(data, position, out, used)
        else:
            if not in_string and byte | 32 == ord("}") and out[used - 1] == _COMMA:
                used -= 1
            out[used], in_string = byte, in_string != (byte == QUOTE)
            position, used = position + 1, used + i64(in_string or not is_space(byte))
    return used


@kernel
def _write_character(character: int, out: Array, used: int) -> int:
    out[used] = BACKSLASH
    if character < len(_ESCAPES) and _ESCAPES[character]:
        out[used + 1] = _ESCAPES[character]
        return used + 2
    if character >= 32:
        return append_utf8(out, used, character)
    out[used + 1], out[used + 2], out[used + 3] = ord("u"), _ZERO, _ZERO
    out[used + 4], out[used + 5] = _HEX[character >> 4], _HEX[character & 15]
    return used + 6


@kernel
def _write_number(data: Array, start: int, out: Array, used: int) -> tuple[int, int]:
    """Write a number with no sign, and say where it and the output end.

    A float keeps all of its digits, but is laid out as in JavaScript, and with `.0` if it is whole.
    """
    tag, end = scan_scalar(data, start)
    position, dot, first, last = start, -1, -1, -1
    while position < end and data[position] | 32 != ord("e"):
        if data[position] == _POINT:
            dot = position
        elif data[position] != _ZERO:
            first, last = select(first < 0, position, first), position
        position += 1
    if tag & INTEGER or end - position > 12:
        return end, append(out, used, data, start, end)
    dot, exponent = select(dot < 0, position, dot), 0
    for k in range(position + 1, end):
        exponent = select(data[k] < _ZERO, 0, 10 * exponent + i64(data[k] - _ZERO))
    exponent = select(position < end and data[position + 1] == ord("-"), -exponent, exponent)
    # How many digits come before the point.
    point = select(first < 0, 1, dot - first + i64(first > dot) + exponent)
    is_plain = -6 < point <= 21
    before, count = select(is_plain, point, 1), 0
    if before <= 0:
        for k in range(2 - before):
            out[used + k] = u8(select(k == 1, _POINT, _ZERO))
        used += 2 - before
    for k in range(max(first, 0), last + 1):
        if k != dot:
            out[used] = _POINT
            used += i64(count == before and count > 0)
            out[used], used, count = data[k], used + 1, count + 1
    if not is_plain:
        out[used], out[used + 1] = ord("e"), ord("-")
        return end, write_padded(out, used + 1 + i64(point < 1), abs(point - 1), 1)
    if count <= before:
        for k in range(before - count + 2):
            out[used + k] = u8(select(k == before - count, _POINT, _ZERO))
        used += before - count + 2
    return end, used
