"""Protocol buffers' wire format, inside kernels. Buffers are padded, so reads may run over."""

from __future__ import annotations

from tabular.jit import Array, Scalar, i64, kernel, u32, u64
from tabular.jit.language import (
    bitmask,
    count_ones,
    leading_zeros,
    likely,
    load,
    load_vector,
    local_array,
    store,
    trailing_zeros,
)

# A tag is a field's number times 8, plus one of these.
VARINT, FIXED_64, SIZED, START_GROUP, END_GROUP, FIXED_32 = range(6)
#: The tags of the sized fields numbered 1, 2 and 3.
FIELD_1, FIELD_2, FIELD_3 = 8 + SIZED, 16 + SIZED, 24 + SIZED
MALFORMED = -1
LONGEST_MESSAGE = (1 << 31) - 1

_CONTINUATION_BITS = 0x8080_8080_8080_8080
_DEEPEST_GROUP = 100  # as in Google's parsers


@kernel
def read_varint(data: Array, position: int) -> tuple[int, int]:
    """The value, and the position after it, of a varint that is known to be sound."""
    word = load(data, position, u64)
    ends = ~word & _CONTINUATION_BITS
    bits = word & (ends ^ (ends - 1))
    bits = bits & 0x007F_007F_007F_007F | (bits & 0x7F00_7F00_7F00_7F00) >> 1
    bits = bits & 0x0000_3FFF_0000_3FFF | (bits & 0x3FFF_0000_3FFF_0000) >> 2
    bits = bits & 0x0000_0000_0FFF_FFFF | (bits & 0x0FFF_FFFF_0000_0000) >> 4
    if likely(ends != 0):
        return i64(bits), position + (trailing_zeros(ends) >> 3) + 1
    ninth = u64(data[position + 8])
    bits |= (ninth & 0x7F) << 56 | (u64(data[position + 9]) & ninth >> 7) << 63
    return i64(bits), position + 9 + i64(ninth >> 7)


@kernel
def _checked_varint(data: Array, position: int, longest: int) -> tuple[int, int]:
    """As `read_varint`, but the position is `MALFORMED` if it takes over `longest` bytes."""
    value = 0
    for k in range(longest):
        value |= i64(data[position + k] & 0x7F) << 7 * k
        if data[position + k] < 0x80:
            return value, position + k + 1
    return 0, MALFORMED


@kernel
def next_field(data: Array, position: int, end: int) -> tuple[int, int, int]:
    """The tag of the field at a position, or `MALFORMED`, and where its value starts and stops."""
    tag, low, high = i64(data[position]), i64(data[position + 1]), i64(data[position + 2])
    if likely(tag & 0x87 == SIZED and tag >= 8 and low & high < 0x80):
        is_long = low >> 7
        start = position + 2 + is_long
        stop = start + (low & 0x7F) + (high << 7) * is_long
        return (tag if stop <= end else MALFORMED), start, stop
    return _next_field_of_any_form(data, position, end)


@kernel
def _next_field_of_any_form(data: Array, position: int, end: int) -> tuple[int, int, int]:
    open_groups, depth = local_array(_DEEPEST_GROUP, u32), 0
    while position < end:
        tag, start = _checked_varint(data, position, 5)
        if start < 0 or tag < 8 or tag >> 32:
            break
        form, position = tag & 7, start
        if form in (VARINT, SIZED):
            size, position = _checked_varint(data, start, 10)
            if position < 0 or (form == SIZED and not 0 <= size <= end - position):
                break
            if form == SIZED:
                start, position = position, position + size
        elif form in (FIXED_64, FIXED_32):
            position += 8 if form == FIXED_64 else 4
        elif form == START_GROUP and depth < _DEEPEST_GROUP:
            open_groups[depth] = u32(tag >> 3)
            depth += 1
        elif form == END_GROUP and depth > 0 and open_groups[depth - 1] == tag >> 3:
            depth -= 1
        else:
            break
        if depth == 0 and position <= end:
            return tag, start, position
    return MALFORMED, end, end


@kernel
def sound_field(data: Array, position: int) -> tuple[int, int]:
    """The start and the size of the value of a sized field that `next_field` has passed."""
    if likely(load(data, position, u32) & 0x8080 == 0):
        return position + 2, i64(data[position + 1])
    size, start = read_varint(data, read_varint(data, position)[1])
    return start, size


@kernel
def count_varints(data: Array, start: int, stop: int) -> int:
    """How many varints are packed in a span, or `MALFORMED` if one is cut or over ten bytes."""
    count, earlier = stop - start, u64(0)
    if 0 < count <= 8:
        flags = load(data, start, u64) << u64(64 - 8 * count) & _CONTINUATION_BITS
        return MALFORMED if flags >> 63 else count - count_ones(flags)
    for position in range(start, stop, 32):
        inside = (u64(1) << u64(min(stop - position, 32))) - 1
        continued = bitmask(load_vector(data, position, 32) >= 0x80) & inside
        count -= count_ones(continued)
        two_in_a_row = (continued << 32 | earlier) & (continued << 32 | earlier) >> 1
        four_in_a_row = two_in_a_row & two_in_a_row >> 2
        if four_in_a_row & four_in_a_row >> 4 & two_in_a_row >> 8:
            return MALFORMED
        earlier = continued
    return MALFORMED if stop > start and data[stop - 1] >= 0x80 else count


# Writing goes backwards, so that a message's size is known by the time its header is due.
# Each of these ends what it writes at `end`, returns its start, and may spoil 8 bytes before that.


@kernel
def put_varint(out: Array, end: int, value: Scalar) -> int:
    bits = u64(value)
    word = bits & 0x0000_0000_0FFF_FFFF | (bits & 0x00FF_FFFF_F000_0000) << 4
    word = word & 0x0000_3FFF_0000_3FFF | (word & 0x0FFF_C000_0FFF_C000) << 2
    word = word & 0x007F_007F_007F_007F | (word & 0x3F80_3F80_3F80_3F80) << 1
    size = (70 - leading_zeros(bits | 1)) * 37 >> 8  # the number of bits over 7, rounded up
    if likely(size <= 8):
        store(out, end - 8, word << u64(64 - 8 * size) | _CONTINUATION_BITS >> 8)
    else:
        out[end - 1] = 1
        store(out, end - size + 1, bits >> 56 << 56)
        store(out, end - size, word | _CONTINUATION_BITS)
    return end - size


@kernel
def put_header(out: Array, start: int, stop: int, tag: int) -> int:
    """Make `out[start:stop]` the value of a sized field."""
    if stop - start < 0x80:
        store(out, start - 4, u32((stop - start) << 24 | tag << 16))
        return start - 2
    position = put_varint(out, start, stop - start)
    store(out, position - 4, u32(tag << 24))
    return position - 1
