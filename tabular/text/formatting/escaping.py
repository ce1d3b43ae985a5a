"""Strings as JSON strings, and binary as strings."""

from __future__ import annotations

import numpy as np

from tabular.column import BytesColumn, Column, DictionaryColumn, types
from tabular.column.broadcast import first_failure
from tabular.column.dictionary import decode
from tabular.devices.cpu import CPU, empty
from tabular.errors import ComputeError
from tabular.jit import Array, Scalar, i64, kernel, u64
from tabular.jit.language import bitmask, count_ones, likely, load_vector
from tabular.text.formatting.digits import SLACK, word_of, write_bytes, write_until, write_word
from tabular.text.parsing.utf8 import first_invalid, sequence_size

_HEX = b"0123456789abcdef"
_UNICODE_ESCAPE, _BYTE_ESCAPE = word_of(b"\\u00"), word_of(b"\\x")
#: The letter that follows a backslash to stand for each byte, or 0.
_SHORT_ESCAPES = bytes(
    dict(zip(b'\b\t\n\f\r"\\', b'btnfr"\\', strict=True)).get(byte, 0) for byte in range(128)
)


def json_strings(column: Column) -> Column:
    """Strings in quotes, with JSON's escapes. A small dictionary stays one."""
    if isinstance(column, DictionaryColumn) and len(column.dictionary) <= len(column):
        entries = decode(json_strings(column.dictionary))
        return DictionaryColumn(column.codes, entries, column.validity)
    text = decode(column)
    data, (start, stop) = text.data.numpy(), text.span
    escapes = _count_escapes(data, start, stop)
    out = empty(stop - start + 5 * escapes + 2 * len(text) + SLACK, np.uint8)
    offsets = empty(len(text) + 1, np.int64)
    _quote(text.offsets.numpy(), data, out, offsets)
    return BytesColumn(types.string, offsets, out, text.validity)


def utf8_rows(column: BytesColumn) -> Array:
    """Whether each row is UTF-8."""
    flags = empty(len(column), np.bool_)
    cost = 1 + (column.span[1] - column.span[0]) // (8 * len(column) + 1)
    CPU.launch(_check, len(column), column.offsets.numpy(), column.data.numpy(), flags, cost=cost)
    return flags


def binary_text(column: Column, lossy: bool) -> BytesColumn:
    r"""Binary as strings. A byte that is not UTF-8 is an error, or if `lossy` becomes `\xNN`."""
    raw = decode(column)
    row = first_failure(utf8_rows(raw), raw.valid)
    if row is None:
        return BytesColumn(types.string, raw.offsets, raw.data, raw.validity)
    offsets, data = raw.offsets.numpy(), raw.data.numpy()
    if not lossy:
        value = data[offsets[row] : offsets[row + 1]][:60].tobytes()
        raise ComputeError(f"the binary value {value!r} is not UTF-8 text")
    out = empty(4 * (raw.span[1] - raw.span[0]) + SLACK, np.uint8)
    starts = empty(len(offsets), np.int64)
    _escape_invalid(offsets, data, out, starts)
    return BytesColumn(types.string, starts, out[: starts[-1]].copy(), raw.validity)


@kernel
def _needs_escape(byte: Scalar) -> Scalar:
    return (byte < 32) | (byte == ord('"')) | (byte == ord("\\"))


@kernel
def _hex_pair(byte: Scalar) -> Scalar:
    return u64(_HEX[byte >> 4]) | u64(_HEX[byte & 15]) << 8


@kernel
def _count_escapes(data: Array, start: int, stop: int) -> int:
    count, whole = 0, stop - (stop - start) % 64
    for position in range(start, whole, 64):
        count += count_ones(bitmask(_needs_escape(load_vector(data, position, 64))))
    while whole < stop:
        count, whole = count + i64(_needs_escape(data[whole])), whole + 1
    return count


@kernel
def _quote(offsets: Array, data: Array, out: Array, starts: Array) -> None:
    position = starts[0] = 0
    for row in range(len(offsets) - 1):
        position = write_word(out, position, ord('"'), 1)
        at, stop = offsets[row], offsets[row + 1]
        while True:
            position, at = write_until(out, position, data, at, stop, _needs_escape)
            if likely(at == stop):
                break
            position, at = _write_escape(out, position, data[at]), at + 1
        position = starts[row + 1] = write_word(out, position, ord('"'), 1)


@kernel
def _write_escape(out: Array, position: int, byte: Scalar) -> int:
    if _SHORT_ESCAPES[byte]:
        return write_word(out, position, ord("\\") | u64(_SHORT_ESCAPES[byte]) << 8, 2)
    return write_word(out, position, _UNICODE_ESCAPE | _hex_pair(byte) << 32, 6)


@kernel
def _check(start: int, stop: int, offsets: Array, data: Array, flags: Array) -> None:
    for row in range(start, stop):
        flags[row] = first_invalid(data, offsets[row], offsets[row + 1]) < 0


@kernel
def _escape_invalid(offsets: Array, data: Array, out: Array, starts: Array) -> None:
    position = starts[0] = 0
    for row in range(len(offsets) - 1):
        at, stop = offsets[row], offsets[row + 1]
        while at < stop:
            size = sequence_size(data, at, stop)
            if size:
                position = write_bytes(out, position, data, at, at + size)
            else:
                position = write_word(out, position, _BYTE_ESCAPE | _hex_pair(data[at]) << 16, 4)
            at += max(size, 1)
        starts[row + 1] = position
