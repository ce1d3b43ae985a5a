"""Snappy decompression.

A tag's place depends on the tag before it, which holds a scalar loop to some seven cycles a tag.
Where the CPU can permute 64 bytes, a batch of tags is found by pointer doubling, decoded as
vectors, and then copied with no branch.
"""

from __future__ import annotations

import numpy as np

from tabular.jit import Array, Scalar, ScalarType, i64, kernel, u8, u16, u32, u64
from tabular.jit.language import (
    array_at,
    bitmask,
    can_permute,
    copy,
    count_ones,
    likely,
    load,
    load_vector,
    local_array,
    permute,
    select,
    splat,
    store,
    unroll,
    view,
)
from tabular_io.parquet.cursor import At, bytes_at, room
from tabular_io.parquet.varint import read_varint

_LANES = 32
# The tags that are found before any is copied. A window can add 32, and stores whole vectors.
_BATCH = 512
_ROOM = _BATCH + 64
# A batch's bytes are put after the output, so that literals and matches have one base.
_OVERRUN, _STAGED_BYTES = 64, 64 * _ROOM
_PLACES = np.arange(64, dtype=np.uint8)
_NUMBERS = np.arange(_LANES, dtype=np.uint16)
# Row `d - 1` repeats the first `d` bytes of a vector.
_REPEATS = (_PLACES % np.arange(1, 65, dtype=np.uint8)[:, None]).reshape(-1)
# Three bytes can stand for 64.
_MOST_GROWTH = 22


def _meaning(tag: int) -> tuple[int, int, int]:
    """A tag's length, the high bits of its distance, and how many bytes follow it."""
    kind, rest = tag & 3, tag >> 2
    if kind == 0:  # a literal; a long one has its length in the bytes that follow
        return rest + 1, 0, max(rest - 59, 0)
    return (4 + rest % 8, rest >> 3 << 8, 1) if kind == 1 else (rest + 1, 0, 2 * kind - 2)


_LENGTHS, _HIGH_BITS, _FOLLOWING = np.array(
    [_meaning(tag) for tag in range(256)], np.int64
).T.copy()
_MASKS = (1 << 8 * _FOLLOWING) - 1
_STEPS = 1 + _FOLLOWING + _LENGTHS * (np.arange(256) % 4 == 0)


@kernel
def decompress(cursor: Array) -> None:
    """Point `BODY` at the `AMOUNT` plain bytes of `SOURCE`, in the buffer `WHICH` if need be."""
    source, size = cursor[At.SOURCE], cursor[At.AMOUNT]
    stop = source + cursor[At.SOURCE_SIZE]
    stated, position = read_varint(array_at(source, stop - source, u8), 0)
    position += source
    assert (stated == size) & (position < stop) & (size <= _MOST_GROWTH * (stop - source)), (
        "its Snappy data has the wrong size"
    )
    tag, number = _read_tag(position)
    is_literal = (tag & 3 == 0) & (select(_FOLLOWING[tag], number + 1, _LENGTHS[tag]) == size)
    if is_literal & (position + 1 + _FOLLOWING[tag] + size == stop):
        cursor[At.BODY] = stop - size
        return
    first = end = cursor[At.BODY] = room(cursor, cursor[At.WHICH], size + _STAGED_BYTES)
    if not first:
        return
    last = first + size
    singly = 0
    while (position < stop) & (end < last):
        if can_permute(u8, 64) and singly <= 0:
            planes = local_array(3 * _ROOM, u8)
            count, position = _find_tags(position, stop, planes, array_at(last, _STAGED_BYTES, u8))
            end = first + _copy_tags(planes, count, first, end - first, size)
            # What ended the batch is a rare tag. Where those abound, batches do not pay.
            singly = select(count < _LANES // 2, _LANES, i64(count < _BATCH))
        else:
            position, end = _copy_one(position, stop, first, end, last)
            singly -= 1
    assert (position == stop) & (end == last), "its Snappy data has the wrong size"


@kernel
def _read_tag(position: int) -> tuple[int, int]:
    """The tag at an address, and the number that follows it."""
    data = bytes_at(position, 0)
    return i64(data[0]), i64(load(data, 1, u32)) & _MASKS[data[0]]


@kernel
def _copy_one(position: int, stop: int, first: int, end: int, last: int) -> tuple[int, int]:
    """Write the tag at `position` to `end`, and give both addresses anew. It may pass the stops."""
    tag, number = _read_tag(position)
    length, is_literal, distance = _LENGTHS[tag], tag & 3 == 0, number + _HIGH_BITS[tag]
    source, out = select(is_literal, position + 1, end - distance), bytes_at(end, last - end)
    position += _STEPS[tag]
    if likely((length <= 32) & (is_literal | (length <= distance) & (source >= first))):
        store(out, 0, load_vector(bytes_at(source, 0), 0, 32))
    elif is_literal:
        source += _FOLLOWING[tag]
        length = select(_FOLLOWING[tag] > 0, number + 1, length)
        position = source + length
        assert (position <= stop) & (end + length <= last), "its Snappy data has the wrong size"
        copy(out, 0, array_at(source, length, u8), 0, length)
    else:
        assert (source >= first) & (distance > 0), "its Snappy data is not valid"
        done = 0
        while done < length:  # what has been repeated so far can be repeated in turn
            store(out, done, load_vector(bytes_at(source, 0), 0, 64))
            done += distance + done
    return position, end + length


@kernel
def _find_tags(position: int, stop: int, planes: Array, staged: Array) -> tuple[int, int]:
    """List the tags from an address on, up to the first rare one. Give their number and their end.

    The planes get each tag, and the two bytes after it or else where a literal is `staged`. In each
    64 bytes, where a tag would lead from every place does not depend on the bytes before.
    """
    places, entry, count, base = load_vector(_PLACES, 0, 64), splat(u8(0), 64), 0, 0
    while True:
        window, size = bytes_at(position + base, 0), u8(min(stop - position - base, 127))
        data = load_vector(window, 0, 64)
        following = places + select(data & 3 == 0, (data >> 2) + 2, (data & 3) + 1)
        is_usual = (data & 3 != 3) & (data & 0xF3 != 0xF0) & (following <= size)
        jumps, starts = select(is_usual & (following < 64), following, places), entry
        for bit in (1, 2, 4, 8, 16):
            starts = select(places & bit != 0, permute(jumps, starts), starts)
            jumps = permute(jumps, jumps)
        final = permute(jumps, entry)
        entry = permute(select(is_usual, following, places), final)
        low = select(data & 3 == 0, places + u8(base), load_vector(window, 1, 64))
        high = select(data & 3 == 0, u8(base >> 8), load_vector(window, 2, 64))
        for plane, values in enumerate((data, low, high)):
            store(planes, plane * _ROOM + count, permute(values, starts))
        store(staged, _OVERRUN + base, data)
        count += count_ones(u32(bitmask(starts != final))) + i64(entry[0] >= 64)
        if (entry[0] < 64) | (count >= _BATCH):
            store(staged, _OVERRUN + base + 64, load_vector(window, 64, 64))
            return count, position + base + i64(entry[0])
        base, entry = base + 64, entry - 64


@kernel
def _recast(vector: Scalar, kind: ScalarType) -> Scalar:
    """The same 64 bytes as lanes of another type."""
    memory = local_array(64, u8)
    store(memory, 0, vector)
    return load_vector(view(memory, kind), 0, 64 // kind.size)


@kernel
def _pick(vector: Scalar, lanes: Scalar) -> Scalar:
    """`permute` for uint16s."""
    return _recast(permute(_recast(vector, u8), _recast(lanes * 0x0202 + 0x0100, u8)), u16)


@kernel
def _copy_tags(planes: Array, count: int, first: int, end: int, size: int) -> int:
    """Write the tags that `_find_tags` listed, `end` bytes into the output. Give its new end."""
    sources, targets = local_array(_ROOM, u32), local_array(_ROOM, u16)
    periods, long_ones = local_array(_ROOM, u16), local_array(_ROOM // 16, u16)
    lanes, total, outside, k = load_vector(_NUMBERS, 0, _LANES), splat(u16(0), _LANES), u64(0), 0
    while k < count:
        tags, low = u16(load_vector(planes, k, _LANES)), u16(load_vector(planes, _ROOM + k, _LANES))
        high, is_near = u16(load_vector(planes, 2 * _ROOM + k, _LANES)), tags & 3 == 1
        is_tag = lanes < u16(count - k)
        is_match = is_tag & (tags & 3 != 0)
        lengths = select(is_tag, select(is_near, (tags >> 2 & 7) + 4, (tags >> 2) + 1), 0)
        distances = select(is_tag, select(is_near, tags >> 5, high) << 8 | low, 0)
        ends = _recast(_recast(lengths, u64) * 0x0001_0001_0001_0001, u16)
        for step in (4, 8, 16):
            ends += select(lanes & step != 0, _pick(ends, (lanes & 32 - step) - 1), 0)
        places = total + ends - lengths
        total += _pick(ends, splat(u16(_LANES - 1), _LANES))
        reach = places + min(~places, u16(min(end, 0xFFFF)))
        outside |= bitmask(is_match & (distances - 1 >= reach))
        overlaps = is_match & (distances < lengths)
        store(long_ones, k >> 4, u32(bitmask(overlaps | (lengths > 16))))
        store(periods, k, select(overlaps, distances - 1, 63) * 64)
        distances = _skip_chains(is_match & ~overlaps, places, lengths, distances)
        matched = u32(places) + u32(end) - u32(distances)
        store(sources, k, select(is_match, matched, u32(distances) + u32(size + _OVERRUN + 1)))
        store(targets, k, places)
        k += _LANES
    assert (outside == 0) & (end + i64(total[0]) <= size), "its Snappy data is not valid"
    data, out, k = bytes_at(first, size + _STAGED_BYTES), bytes_at(first + end, size - end), 0
    while k < count:
        if likely(long_ones[k >> 4] == 0):
            for j in unroll(16):
                store(out, targets[k + j], load_vector(data, sources[k + j], 16))
            k += 16
            continue
        while True:
            for j in unroll(4):
                repeats = load_vector(_REPEATS, periods[k + j], 64)
                store(out, targets[k + j], permute(load_vector(data, sources[k + j], 64), repeats))
            k += 4
            if k % 16 == 0:
                break
    return end + int(total[0])


@kernel
def _skip_chains(is_match: Scalar, places: Scalar, lengths: Scalar, distances: Scalar) -> Scalar:
    """Have a match of what the last tag but one matched go to that one's source.

    Sorted integers make chains of those, and reading what was just written stalls the CPU.
    """
    lanes = load_vector(_NUMBERS, 0, _LANES)
    is_link = is_match & (lanes >= 2) & (distances == places - _pick(places, lanes - 2))
    if likely(count_ones(bitmask(is_link)) < 8):
        return distances
    is_link &= lengths <= _pick(select(is_match & (distances < 1 << 15), lengths, 0), lanes - 2)
    roots = select(is_link, lanes - 2, lanes)
    for _ in unroll(4):
        roots = _pick(roots, roots)
    return places - _pick(places - distances, roots)
