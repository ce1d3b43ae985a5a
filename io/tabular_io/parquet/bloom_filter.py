"""Parquet's split-block Bloom filters, which show that a column chunk lacks a value."""

from __future__ import annotations

import re
import struct
from collections.abc import Sequence

from tabular.formats.storage.file import File

# The size of the bits as a varint, then the one algorithm, hash and compression that there are.
_HEADER = re.compile(rb"\x15([\x80-\xff]{0,4}[\0-\x7f])(?:\x1c\x1c\0\0){3}\0")
_HEADER_BYTES = 19
_BLOCK = struct.Struct("<8I")
_SALTS = (
    *(0x47B6137B, 0x44974D91, 0x8824AD5B, 0xA2B7289D),
    *(0x705495C7, 0x2DF1424B, 0x9EFC4947, 0x5C6BFB31),
)
_P1, _P2, _P3 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9
_P4, _P5 = 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
_WORD = (1 << 64) - 1


def lack_all(file: File, offsets: Sequence[int], hashes: Sequence[int]) -> list[bool]:
    """Whether the filter at each offset has none of these hashes. A damaged one may have any."""
    heads = {at: bytearray(_HEADER_BYTES) for at in offsets if 0 < at < file.size - _HEADER_BYTES}
    file.read_each(heads.items())
    blocks: dict[int, list[tuple[int, bytearray]]] = {}
    for offset, head in heads.items():
        if found := _HEADER.match(head):
            size = sum((byte & 0x7F) << 7 * k for k, byte in enumerate(found[1])) >> 1
            start, count = offset + found.end(), size // _BLOCK.size
            if count and not size % _BLOCK.size and start + size <= file.size:
                places = (start + _BLOCK.size * ((each >> 32) * count >> 32) for each in hashes)
                blocks[offset] = [(place, bytearray(_BLOCK.size)) for place in places]
    file.read_each(part for parts in blocks.values() for part in parts)
    masks = [
        int.from_bytes(_BLOCK.pack(*(1 << (each * salt >> 27 & 31) for salt in _SALTS)))
        for each in hashes
    ]
    return [
        offset in blocks
        and all(
            mask & ~int.from_bytes(block)
            for mask, (_, block) in zip(masks, blocks[offset], strict=True)
        )
        for offset in offsets
    ]


def xxh64(data: bytes) -> int:
    """XXH64 with a seed of 0. It is for a query's few literals, so it is not a kernel.

    >>> hex(xxh64(b"")), hex(xxh64(b"abc"))
    ('0xef46db3751d8e999', '0x44bc2cf5ad770999')
    """
    words = struct.unpack_from(f"<{len(data) // 8}Q", data)
    striped, state = len(words) - len(words) % 4, _P5
    if striped:
        lanes = [_P1 + _P2, _P2, 0, -_P1]
        for k in range(striped):
            lanes[k % 4] = _mix(lanes[k % 4], words[k])
        state = sum(map(_rotate, lanes, (1, 7, 12, 18)))
        for lane in lanes:
            state = (state ^ _mix(0, lane)) * _P1 + _P4
    state += len(data)
    for word in words[striped:]:
        state = _rotate(state ^ _mix(0, word), 27) * _P1 + _P4
    rest = data[8 * len(words) :]
    if len(rest) >= 4:
        state = _rotate(state ^ int.from_bytes(rest[:4], "little") * _P1, 23) * _P2 + _P3
        rest = rest[4:]
    for byte in rest:
        state = _rotate(state ^ byte * _P5, 11) * _P1
    state &= _WORD
    state = (state ^ state >> 33) * _P2 & _WORD
    state = (state ^ state >> 29) * _P3 & _WORD
    return state ^ state >> 32


def _mix(state: int, word: int) -> int:
    return _rotate(state + word * _P2, 31) * _P1 & _WORD


def _rotate(word: int, bits: int) -> int:
    word &= _WORD
    return (word << bits | word >> 64 - bits) & _WORD
