"""Transcoding: routines that turn a page's `VALUES` into plain ones, in the layout of a vector.

Each is given the stored width in `SOURCE_SIZE`, which is 0 for text, and in `COUNT` the most values
that there can be.
"""

from __future__ import annotations

from tabular.jit import Array, i8, i16, i32, i64, i128, kernel, u8, u32, u64
from tabular.jit.language import (
    address_of,
    array_at,
    bitmask,
    copy,
    grid,
    load,
    load_vector,
    select,
    splat,
    store,
    swap_bytes,
)
from tabular_io.parquet.cursor import At, Buffer, bytes_at, room
from tabular_io.parquet.page_reader import Encoding
from tabular_io.parquet.rle import LANES
from tabular_io.parquet.varint import read_varint

_TOO_LARGE = "a value does not fit the column's type"
_MALFORMED = "its delta encoding is malformed"


@kernel
def _result(cursor: Array, buffer: int, size: int) -> int:
    """Make room for the new `VALUES`, and give their address, or 0."""
    address = room(cursor, buffer, size)
    if address:
        cursor[At.VALUES], cursor[At.VALUES_SIZE] = address, size
    return address


@kernel
def from_int32(cursor: Array) -> None:
    """To integers of one, two or eight bytes."""
    values, width = array_at(cursor[At.VALUES], cursor[At.COUNT], i32), cursor[At.WIDTH]
    address = _result(cursor, Buffer.CONVERTED, len(values) * width)
    if not address:
        return
    out, k = bytes_at(address, len(values) * width), 0
    lowest = highest = splat(i32(0), 16)
    while k < len(values):
        vector = load_vector(array_at(address_of(values), len(values) + 16, i32), k, 16)
        vector = select(load_vector(LANES, 0, 16) < u32(len(values) - k), vector, 0)
        lowest, highest = min(lowest, vector), max(highest, vector)
        if width == 8:
            store(out, 8 * k, i64(vector))
        elif width == 2:
            store(out, 2 * k, i16(vector))
        else:
            store(out, k, i8(vector))
        k += 16
    is_outside = (i64(lowest) < cursor[At.LOWEST]) | (i64(highest) > cursor[At.HIGHEST])
    assert not bitmask(is_outside), _TOO_LARGE


@kernel
def check_int64(cursor: Array) -> None:
    values, lowest, highest = array_at(cursor[At.VALUES], cursor[At.COUNT], i64), 0, 0
    for k in range(len(values)):
        lowest, highest = min(lowest, values[k]), max(highest, values[k])
    assert (lowest >= cursor[At.LOWEST]) & (highest <= cursor[At.HIGHEST]), _TOO_LARGE


@kernel
def to_decimal(cursor: Array) -> None:
    """To one word or two, from integers that are big-endian if `FIRST` is set."""
    stored, width, count = cursor[At.SOURCE_SIZE], cursor[At.WIDTH], cursor[At.COUNT]
    data, is_big_endian = bytes_at(cursor[At.VALUES], count * stored), cursor[At.FIRST] != 0
    address = _result(cursor, Buffer.CONVERTED, count * width)
    if not address:
        return
    out, fits, k = bytes_at(address, count * width), True, 0
    lowest, highest = load(cursor, At.LOWEST, i128), load(cursor, At.HIGHEST, i128)
    spare = 128 - 8 * stored
    while k < count:
        value = load(data, k * stored, i128)
        value = select(is_big_endian, swap_bytes(value), value << spare) >> spare
        fits &= (lowest <= value) & (value <= highest)
        store(out, k * width, value)  # the next overwrites the upper word, if that is not wanted
        k += 1
    assert fits, _TOO_LARGE


@kernel
def join_streams(cursor: Array) -> None:
    """From `BYTE_STREAM_SPLIT`, which has the first byte of every value, then the second..."""
    width, size = cursor[At.SOURCE_SIZE], cursor[At.VALUES_SIZE]
    data, count = array_at(cursor[At.VALUES], size, u8), size // width
    assert count * width == size, "its values are cut short"
    address = _result(cursor, Buffer.TRANSCODED, size)
    if not (address and count):
        return
    out = array_at(address, size, u8)
    for stream in range(0, width & -4, 4):
        first = stream * count
        if width == 4:
            _join_four(data, first, count, out, 4)
        else:
            _join_four(data, first, count, out[stream:], width)
    for stream in range(width & -4, width):
        for k in range(count):
            out[k * width + stream] = data[stream * count + k]


@kernel
def _join_four(data: Array, first: int, count: int, out: Array, width: int) -> None:
    for k in grid(count):
        low = u32(data[first + k]) | u32(data[first + count + k]) << 8
        high = u32(data[first + 2 * count + k]) | u32(data[first + 3 * count + k]) << 8
        store(out, k * width, low | high << 16)


@kernel
def _signed_varint(data: Array, position: int) -> tuple[int, int]:
    number, position = read_varint(data, position)
    return i64(u64(number) >> 1) ^ -(number & 1), position


@kernel
def _read_deltas(data: Array, position: int, most: int, out: Array, width: int) -> tuple[int, int]:
    """Write `DELTA_BINARY_PACKED` integers of `width` bytes. Give their number and their end."""
    block, position = read_varint(data, position)
    parts, position = read_varint(data, position)
    count, position = read_varint(data, position)
    value, position = _signed_varint(data, position)
    is_sound = (0 < parts <= block < 1 << 31) & (block % (8 * parts) == 0) & (0 <= count <= most)
    assert is_sound & (position <= len(data)), _MALFORMED
    store(out, 0, value)
    packed, done, part_size = bytes_at(address_of(data), len(data)), 1, block // parts
    while done < count:
        least, widths = _signed_varint(data, position)
        position, part = widths + parts, 0
        assert position <= len(data), _MALFORMED
        while (part < parts) & (done < count):
            bits, stop = i64(data[widths + part]), min(done + part_size, count)
            assert (bits <= 64) & (position + ((stop - done) * bits + 7 >> 3) <= len(data)), (
                _MALFORMED
            )
            mask, bit = ~(~u64(0) << u64(bits)), 8 * position
            while done < stop:
                word = load(packed, bit >> 3, u64) >> u64(bit & 7)
                if bits > 56:
                    word |= u64(packed[(bit >> 3) + 8]) << u64(64 - (bit & 7))
                value += least + i64(word & mask)
                store(out, done * width, value)
                done, bit = done + 1, bit + bits
            position, part = position + (part_size * bits >> 3), part + 1
    return count, position


@kernel
def delta_integers(cursor: Array) -> None:
    data = array_at(cursor[At.VALUES], cursor[At.VALUES_SIZE], u8)
    width, most = cursor[At.SOURCE_SIZE], cursor[At.COUNT]
    if len(data):  # a page of nulls may have nothing
        address = _result(cursor, Buffer.TRANSCODED, most * width)
        if address:
            count, _ = _read_deltas(data, 0, most, bytes_at(address, most * width), width)
            cursor[At.VALUES_SIZE] = count * width


@kernel
def delta_text(cursor: Array) -> None:
    """From the encoding `FIRST`: lengths and then bytes, after shared prefixes' lengths or not."""
    data, most = array_at(cursor[At.VALUES], cursor[At.VALUES_SIZE], u8), cursor[At.COUNT]
    width, has_prefixes = cursor[At.SOURCE_SIZE], cursor[At.FIRST] == Encoding.DELTA_BYTE_ARRAY
    address = room(cursor, Buffer.LENGTHS, 8 * most + 8)
    if (address == 0) | (len(data) == 0):
        return
    # Each list has room for the upper half of its last store.
    lengths, position, count, kind = (
        array_at(address, 2 * most + 2, u32),
        0,
        most,
        i64(has_prefixes),
    )
    while kind >= 0:
        out = bytes_at(address + 4 * (most + 1) * kind, 4 * most)
        found, position = _read_deltas(data, position, count, out, 4)
        assert (found == count) | (kind == i64(has_prefixes)), _MALFORMED
        count, kind = found, kind - 1
    head, stored, size, length = select(width, 0, 4), 0, 0, 0
    for k in range(count):
        shared = i64(lengths[most + 1 + k]) if has_prefixes else 0
        assert shared <= length, _MALFORMED
        length = shared + i64(lengths[k])
        stored, size = stored + i64(lengths[k]), size + head + length
        assert (position + stored <= len(data)) & (width in (0, length)), _MALFORMED
    address = _result(cursor, Buffer.TRANSCODED, size)
    if not address:
        return
    out, end, previous = bytes_at(address, size), 0, 0
    for k in range(count):
        shared, rest = i64(lengths[most + 1 + k]) if has_prefixes else 0, i64(lengths[k])
        store(out, end, u32(shared + rest))
        end += head
        if shared:
            copy(out, end, out, previous, shared)
        copy(out, end + shared, data, position, rest)
        previous, end, position = end, end + shared + rest, position + rest
