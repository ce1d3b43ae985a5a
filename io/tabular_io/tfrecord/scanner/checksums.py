"""The frame round a record: its length as a uint64, that length's CRC, the payload, and its CRC."""

from __future__ import annotations

HEADER_BYTES = 12
FOOTER_BYTES = 4
#: A stored CRC is the CRC-32C rotated right by 15 bits, plus this.
MASK_DELTA = 0xA282_EAD8


def checksum(data: bytes) -> bytes:
    """The four bytes that follow `data` in a file.

    >>> checksum(bytes(8)).hex()
    '29039807'
    """
    import google_crc32c

    crc: int = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + MASK_DELTA) & 0xFFFF_FFFF).to_bytes(4, "little")


def is_header(head: bytes) -> bool:
    """Whether these bytes start with a length and its CRC."""
    return len(head) >= HEADER_BYTES and checksum(head[:8]) == head[8:HEADER_BYTES]
