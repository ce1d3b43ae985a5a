"""A serialiser for Thrift's compact protocol.

A value is its type's number and its bytes. A struct's fields are given by id, and None is left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import TypeAlias, TypeVar

T = TypeVar("T")
Value: TypeAlias = tuple[int, bytes]

_TRUE, _FALSE, _BYTE, _I32, _I64, _BINARY, _LIST, _STRUCT = 1, 2, 3, 5, 6, 8, 9, 12
_BYTES = [bytes([number]) for number in range(256)]


def varint(number: int) -> bytes:
    encoded = b""
    while number > 127:
        encoded += _BYTES[number & 127 | 128]
        number >>= 7
    return encoded + _BYTES[number]


def boolean(flag: bool) -> Value:
    return _TRUE if flag else _FALSE, b""


def int8(number: int) -> Value:
    return _BYTE, _BYTES[number]


@lru_cache(256)
def int32(number: int) -> Value:
    return _I32, varint(number << 1 ^ number >> 31)


def int64(number: int) -> Value:
    return _I64, varint(number << 1 ^ number >> 63)


def binary(data: bytes) -> Value:
    return _BINARY, varint(len(data)) + data


def optional(encode: Callable[[T], Value], value: T | None) -> Value | None:
    return None if value is None else encode(value)


def listed(values: Iterable[Value]) -> Value:
    """A list of values of one type. An empty one is a list of structs."""
    items = list(values)
    kind = items[0][0] if items else _STRUCT
    header = _BYTES[min(len(items), 15) << 4 | (_TRUE if kind == _FALSE else kind)]
    count = varint(len(items)) if len(items) >= 15 else b""
    return _LIST, b"".join([header, count, *(data or _BYTES[kind] for kind, data in items)])


def struct(fields: Mapping[int, Value | None]) -> Value:
    """The ids must rise, in steps of at most 15."""
    parts, last = list[bytes](), 0
    for number, value in fields.items():
        if value:
            parts += _BYTES[number - last << 4 | value[0]], value[1]
            last = number
    return _STRUCT, b"".join(parts) + b"\0"
