"""Binary-to-text encodings, `codec.*`: hexadecimal, binary, Base64, percent and regex escapes."""

from __future__ import annotations

import string
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tabular.column import BytesColumn, Column, types
from tabular.column.broadcast import first_failure
from tabular.column.nested_parts import masked
from tabular.devices.cpu import empty
from tabular.dtypes import DataType
from tabular.errors import ComputeError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import null_if_any, require, returning
from tabular.functions.scalar.cast.failures import shown
from tabular.functions.scalar.string_loops import check_room
from tabular.functions.scalar.strings.string_kernels import Text, span, text_of, used_bytes
from tabular.jit import Array, i64, kernel, u8
from tabular.jit.language import select, store
from tabular.text.formatting.escaping import utf8_rows

_ALPHANUMERIC = (string.ascii_uppercase + string.ascii_lowercase + string.digits).encode()
_BASE64 = _ALPHANUMERIC + b"+/"
_NO_DIGIT = 255
#: What each byte becomes, in at most eight.
_EXPANSIONS: dict[str, Callable[[int], bytes]] = {
    "hex": lambda x: b"%02x" % x,
    "HEX": lambda x: b"%02X" % x,
    "bits": lambda x: f"{x:08b}".encode(),
    "blob": lambda x: b"%c" % x if 32 <= x < 127 and x not in b"\\'\"" else b"\\x%02X" % x,
    "url": lambda x: b"%c" % x if x in _ALPHANUMERIC + b"-._~" else b"%%%02X" % x,
    "metacharacters": lambda x: b"\\" * (x in b"\\.+*?()|[]{}^$#&-~") + b"%c" % x,
    "punctuation": lambda x: (
        b"\\" * (x < 128 and x not in _ALPHANUMERIC + b"_") + (b"%c" % x if x else b"x00")
    ),
}
#: The bits in a digit, and the digits.
_RADIXES = {"bits": (1, b"01"), "hex": (4, b"0123456789abcdef"), "base64": (6, _BASE64)}


def from_bytes(result: DataType) -> Callable[..., DataType]:
    """The type rule of a function of a string or binary."""
    return returning(result, lambda kind: require(kind, types.is_text(kind), "a string or binary"))


@cache
def _expansion_tables(encoding: str) -> tuple[Array, Array]:
    texts = list(map(_EXPANSIONS[encoding], range(256)))
    return np.array(texts, "S8").view(np.uint64), np.array(list(map(len, texts)), np.uint8)


@cache
def _digit_values(encoding: str) -> Array:
    values, digits = np.full(256, _NO_DIGIT, np.uint8), _RADIXES[encoding][1]
    for spelling in (digits.upper(), digits) if encoding == "hex" else (digits,):
        values[list(spelling)] = np.arange(len(digits))
    return values


def _rewrite(text: BytesColumn, kind: DataType, room: int, loop: Any, *given: Any) -> BytesColumn:
    """Run `loop(text, *given, offsets, out)`, which writes the rows end to end."""
    check_room(room)
    offsets, out = np.zeros(len(text) + 1, np.int64), empty(room + 8, np.uint8)
    loop(text_of(text), *given, offsets, out)
    data = out[: offsets[-1]]
    return BytesColumn(kind, offsets, data.copy() if 2 * len(data) < room else data)


def expand_bytes(text: BytesColumn, encoding: str) -> BytesColumn:
    words, sizes = _expansion_tables(encoding)
    room = len(used_bytes(text)) * int(sizes.max())
    return _rewrite(text, types.string, room, _expand, words, sizes)


@null_if_any(
    "codec.encode",
    from_bytes(types.string),
    sql=alias("base64", "to_base64", encoding="base64")
    | alias("url_encode", encoding="url")
    | alias("regexp_escape", encoding="punctuation"),
)
def encode(text: BytesColumn, encoding: str) -> Column:
    if encoding != "base64":
        return expand_bytes(text, encoding)
    room = (len(used_bytes(text)) + 2 * len(text)) * 4 // 3
    return _rewrite(text, types.string, room, _write_base64)


@null_if_any(
    "codec.decode",
    from_bytes(types.binary),
    sql=alias("from_base64", encoding="base64", strict=True, pads=False)
    | alias("unhex", "from_hex", encoding="hex", strict=True, pads=True)
    | alias("unbin", "from_binary", encoding="bits", strict=True, pads=True),
)
def decode(text: BytesColumn, encoding: str, strict: bool, pads: bool = False) -> Column:
    """The bytes that digits stand for. If it `pads`, zeros in front make up a whole byte."""
    ok, radix = empty(len(text), np.bool_), (_RADIXES[encoding][0], _digit_values(encoding))
    decoded = _rewrite(text, types.binary, len(used_bytes(text)), _read_digits, *radix, pads, ok)
    if strict and (row := first_failure(ok, text.valid)) is not None:
        raise ComputeError(f"{shown(text, row)} is not valid {encoding}")
    return decoded if strict else masked(decoded, ok)


@null_if_any("codec.url_decode", from_bytes(types.string), can_fail=True, sql=["url_decode"])
def url_decode(text: BytesColumn) -> Column:
    """With each `%XX` as its byte. Any other `%`, and a `+`, stay."""
    decoded = _unescaped(text, types.string, b"%")
    if (row := first_failure(utf8_rows(decoded), text.valid)) is not None:
        raise ComputeError(f"the escapes in {shown(text, row)} are not those of UTF-8 text")
    return decoded


@null_if_any("codec.unescape", from_bytes(types.binary))
def unescape(text: BytesColumn) -> Column:
    r"""SQL's cast to BLOB: each `\xFF` is one byte."""
    return _unescaped(text, types.binary, b"\\x")


def _unescaped(text: BytesColumn, kind: DataType, mark: bytes) -> BytesColumn:
    given = mark[0], mark[-1], len(mark), _digit_values("hex")
    return _rewrite(text, kind, len(used_bytes(text)), _unquote, *given)


@kernel
def _expand(text: Text, words: Array, sizes: Array, offsets: Array, out: Array) -> None:
    position = 0
    for i in range(len(offsets) - 1):
        start, stop = span(text, i)
        for at in range(start, stop):
            byte = text.data[at]
            store(out, position, words[byte])
            position += sizes[byte]
        offsets[i + 1] = position


@kernel
def _write_base64(text: Text, offsets: Array, out: Array) -> None:
    position = 0
    for i in range(len(offsets) - 1):
        start, stop = span(text, i)
        for at in range(start, stop, 3):
            group = 0
            for j in range(3):
                group = group << 8 | (i64(text.data[at + j]) if at + j < stop else 0)
            for k in range(4):
                out[position + k] = select(at + k <= stop, _BASE64[group >> 18 - 6 * k & 63], 61)
            position += 4
        offsets[i + 1] = position


@kernel
def _read_digits(
    text: Text, bits: int, values: Array, pads: bool, ok: Array, offsets: Array, out: Array
) -> None:
    position = 0
    for i in range(len(ok)):
        start, stop = span(text, i)
        held = -(stop - start) * bits & 7 if pads else 0
        good, number = (held + (stop - start) * bits) % (24 if bits == 6 else 8) == 0, 0
        for _ in range(2 if bits == 6 else 0):
            stop -= i64(stop > start and text.data[stop - 1] == ord("="))
        for at in range(start, stop):
            digit = values[text.data[at]]
            good &= digit != _NO_DIGIT
            number, held = number << bits | i64(digit), held + bits
            out[position] = u8(number >> (held & 7))
            position, held = position + (held >> 3), held & 7
        ok[i], offsets[i + 1] = good, position


@kernel
def _unquote(
    text: Text, first: int, last: int, size: int, values: Array, offsets: Array, out: Array
) -> None:
    """An escape is a mark of one or two bytes, and two hexadecimal digits."""
    position = 0
    for i in range(len(offsets) - 1):
        at, stop = span(text, i)
        while at < stop:
            byte = text.data[at]
            if byte == first and at + size + 1 < stop and text.data[at + size - 1] == last:
                high, low = values[text.data[at + size]], values[text.data[at + size + 1]]
                if high | low != _NO_DIGIT:
                    byte, at = high << 4 | low, at + size + 1
            out[position] = byte
            position, at = position + 1, at + 1
        offsets[i + 1] = position
