"""Kernels that find, check and make the frames of records."""

from __future__ import annotations

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tabular.jit import Array, Scalar, i64, kernel, u32, u64
from tabular.jit.language import CRC32C_POLYNOMIAL, crc32c, load, store
from tabular_io.tfrecord.scanner.checksums import FOOTER_BYTES, HEADER_BYTES, MASK_DELTA

#: Kernels load whole words and vectors, so a buffer needs this many bytes after its contents.
PADDING = 256


def _state_before_zeros(count: int) -> int:
    """The CRC state that `count` zero bytes turn into the usual start, all ones."""
    state = 0xFFFF_FFFF
    for _ in range(8 * count):
        state = (state ^ CRC32C_POLYNOMIAL) << 1 | 1 if state >> 31 else state << 1
    return state


_STATES_BEFORE_ZEROS = np.array([_state_before_zeros(count) for count in range(9)], np.uint32)


class Halt(IntEnum):
    """Why `find_records` stopped."""

    DONE = 0
    NEEDS_MORE = 1
    BAD_LENGTH = 2
    BAD_PAYLOAD = 3
    TOO_LONG = 4


class Frames(NamedTuple):
    """Where each payload starts and stops in a buffer, and its record's number in the block."""

    starts: Array
    stops: Array
    numbers: Array


@kernel
def _masked(crc: Scalar) -> Scalar:
    return u32((crc >> 15 | crc << 17) + u32(MASK_DELTA))


@kernel
def _length_crc(length: Scalar) -> Scalar:
    return _masked(~crc32c(u32(0xFFFF_FFFF), u64(length)))


@kernel
def _payload_crc(data: Array, start: int, stop: int) -> Scalar:
    # Zeros in front make the odd bytes a whole word, which saves an unpredictable loop.
    odd = (stop - start) & 7
    first_word = load(data, start, u64) << u64(56 - 8 * odd) << 8
    crc = crc32c(_STATES_BEFORE_ZEROS[8 - odd], first_word)
    for position in range(start + odd, stop, 8):
        crc = crc32c(crc, load(data, position, u64))
    return _masked(~crc)


@kernel
def _has_header(data: Array, position: int) -> bool:
    return bool(_length_crc(load(data, position, u64)) == load(data, position + 8, u32))


@kernel
def find_header(data: Array, size: int) -> int:
    """The first position in `data[:size]` that holds a length and its CRC, or -1."""
    for position in range(size - HEADER_BYTES + 1):
        if _has_header(data, position):
            return position
    return -1


@kernel
def find_records(
    data: Array,
    size: int,
    position: int,
    stop: int,
    longest: int,
    found: Frames,
    count: int,
    skipped: int,
) -> tuple[int, int, int]:
    """Add the records that start from `position` up to `stop`, while both their CRCs hold.

    Returns a `Halt`, the position at which it applies, and the new `count`.
    """
    while position < stop:
        start = position + HEADER_BYTES
        if start > size:
            return Halt.NEEDS_MORE, position, count
        if not _has_header(data, position):
            return Halt.BAD_LENGTH, position, count
        length = load(data, position, u64)
        if length > size - start - FOOTER_BYTES:
            return Halt.NEEDS_MORE, position, count
        if length > longest:
            return Halt.TOO_LONG, position, count
        end = start + i64(length)
        if _payload_crc(data, start, end) != load(data, end, u32):
            return Halt.BAD_PAYLOAD, position, count
        found.starts[count] = start
        found.stops[count] = end
        found.numbers[count] = count + skipped
        count += 1
        position = end + FOOTER_BYTES
    return Halt.DONE, position, count


@kernel
def put_frame(out: Array, start: int, stop: int) -> int:
    """Write the header before and the footer after a payload; return where the record starts."""
    store(out, stop, _payload_crc(out, start, stop))
    store(out, start - HEADER_BYTES, u64(stop - start))
    store(out, start - 4, _length_crc(stop - start))
    return start - HEADER_BYTES
