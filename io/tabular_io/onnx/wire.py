"""Just enough of protobuf's wire format to step over large fields, and to write round them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO, NamedTuple

VARINT = 0
LENGTH_DELIMITED = 2
_FIXED_SIZES = {1: 8, 5: 4}


class WireField(NamedTuple):
    """Its tag is at `start`, and its value runs from `body` to `stop`."""

    number: int
    wire_type: int
    start: int
    body: int
    stop: int


class WireError(ValueError):
    def __init__(self, reason: str, offset: int) -> None:
        super().__init__(reason)
        self.offset = offset


def fields(stream: IO[bytes], position: int, stop: int) -> Iterator[WireField]:
    """The fields of the message between two offsets. The caller may move the stream meanwhile."""
    while position < stop:
        stream.seek(position)
        ahead = stream.read(20)
        tag, used = _varint(ahead, 0, position)
        number, wire_type = tag >> 3, tag & 7
        if wire_type == VARINT:
            size = _varint(ahead, used, position)[1] - used
        elif wire_type == LENGTH_DELIMITED:
            size, used = _varint(ahead, used, position)
        else:
            size = _FIXED_SIZES.get(wire_type, -1)
        if size < 0 or not number:
            raise WireError("this is no protobuf field", position)
        field = WireField(number, wire_type, position, position + used, position + used + size)
        if field.stop > stop:
            raise WireError(f"a field of {size:,} bytes runs past the end", position)
        yield field
        position = field.stop


def prefix(number: int, size: int) -> bytes:
    """What goes before the `size` bytes of a length-delimited field."""
    return _varint_bytes(number << 3 | LENGTH_DELIMITED) + _varint_bytes(size)


def _varint(data: bytes, start: int, offset: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise WireError("a number has no end", offset)


def _varint_bytes(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
