"""Finding the next record after a damaged one."""

from __future__ import annotations

import numpy as np

from tabular.formats.storage.file import File
from tabular_io.tfrecord.scanner.checksums import FOOTER_BYTES, HEADER_BYTES, checksum, is_header
from tabular_io.tfrecord.scanner.framing import find_header

_FIRST_SEARCH_BYTES = 1 << 12
_LARGEST_SEARCH_BYTES = 1 << 22


def end_of_damage(file: File, offset: int) -> int:
    """Where to go on after the bad record at `offset`: at a sound header, or the file's end.

    A payload can hold whole records of its own, so the record is stepped over by its length
    where that can be trusted, and searched through only where it cannot.
    """
    header = file.read(offset, HEADER_BYTES)
    end = offset + HEADER_BYTES + _likely_length(header) + FOOTER_BYTES
    if end <= file.size and _ends_a_record(file, end) and _is_credible(file, header, offset, end):
        return end
    return next_header(file, offset + 1, file.size)


def next_header(file: File, start: int, stop: int) -> int:
    """The first offset from `start` up to `stop` that has a sound header, or else `stop`."""
    step = _FIRST_SEARCH_BYTES
    while start < stop:
        step = min(step, stop - start)
        window = np.frombuffer(file.read(start, step + HEADER_BYTES - 1), np.uint8)
        if (found := find_header(window, len(window))) >= 0:
            return start + found
        start, step = start + step, min(4 * step, _LARGEST_SEARCH_BYTES)
    return stop


def _likely_length(header: bytes) -> int:
    """The stated length, with one flipped bit put right if its CRC points to one."""
    stated = int.from_bytes(header[:8], "little")
    lengths = (stated, *(stated ^ 1 << bit for bit in range(64)))
    return next((length for length in lengths if _has_crc(header, length)), stated)


def _has_crc(header: bytes, length: int) -> bool:
    return checksum(length.to_bytes(8, "little")) == header[8:]


def _ends_a_record(file: File, offset: int) -> bool:
    return offset == file.size or is_header(file.read(offset, HEADER_BYTES))


def _is_credible(file: File, header: bytes, offset: int, end: int) -> bool:
    """Whether either CRC vouches for a record from `offset` to `end`."""
    length = end - offset - HEADER_BYTES - FOOTER_BYTES
    if _has_crc(header, length):
        return True
    payload = file.read(offset + HEADER_BYTES, length)
    return checksum(payload) == file.read(end - FOOTER_BYTES, FOOTER_BYTES)
