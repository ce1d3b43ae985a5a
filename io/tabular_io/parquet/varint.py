"""Base-128 varints, which Thrift, Snappy and Parquet's encodings all use."""

from __future__ import annotations

from tabular.jit import Array, i64, kernel


@kernel
def read_varint(data: Array, position: int) -> tuple[int, int]:
    """A number in base 128, and the position after it, which is past the data if it is cut."""
    value = 0
    for shift in range(0, 70, 7):
        if position >= len(data):
            break
        value |= i64(data[position] & 0x7F) << shift
        position += 1
        if data[position - 1] < 0x80:
            return value, position
    return 0, len(data) + 1
