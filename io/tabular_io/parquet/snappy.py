"""Snappy decompression.

A tag's place depends on the tag before it, which holds a scalar loop to some seven cycles a tag.
Where the CPU can permute 64 bytes, a batch of tags is found by pointer doubling, decoded as
vectors, and then copied with no branch.
"""

from __future__ import annotations

import numpy as np

from tabular.jit import Array, Scalar, i32, i64, kernel, u8, u32, u64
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
)
from tabular_io.parquet.cursor import At, bytes_at, room
from tabular_io.parquet.varint import read_varint

_LANES = 16
# The tags that are found before any is copied. A window can add 32, and stores whole vectors.
_BATCH = 256
_ROOM = _BATCH + 64
_PLACES = np.arange(64, dtype=np.uint8)
_NUMBERS = np.arange(_LANES, dtype=np.uint32)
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
    first = end = cursor[At.BODY] = room(cursor, cursor[At.WHICH], size)
    if not first:
        return
    last = first + size
    singly = 0
    while (position < stop) & (end < last):
        if can_permute(u8, 64) and singly <= 0:
            planes = local_array(3 * _ROOM, u8)
            count = _find_tags(position, stop, planes)
            position, end = _copy_tags(planes, count, position, first, end, last)
            # What ended the batch is a rare tag. Where those abound, batches do not pay.
            singly = select(count < _LANES, 2 * _LANES, i64(count < _BATCH))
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
def _find_tags(base: int, stop: int, planes: Array) -> int:
    """List the first three bytes of the tags from an address on, up to the first rare one.

    In each 64 bytes, where a tag would lead from every place does not depend on the bytes before.
    """
    places, entry, count = load_vector(_PLACES, 0, 64), splat(u8(0), 64), 0
    while count < _BATCH:
        window = bytes_at(base, 0)
        data = load_vector(window, 0, 64)
        following = places + select(data & 3 == 0, (data >> 2) + 2, (data & 3) + 1)
        is_usual = (
            (data & 3 != 3) & (data & 0xF3 != 0xF0) & (following <= u8(min(stop - base, 127)))
        )
        jumps, starts = select(is_usual & (following < 64), following, places), entry
        for bit in (1, 2, 4, 8, 16):
            starts = select(places & bit != 0, permute(jumps, starts), starts)
            jumps = permute(jumps, jumps)
        final = permute(jumps, entry)
        entry = permute(select(is_usual, following, places), final) - 64
        for plane in unroll(3):
            store(planes, plane * _ROOM + count, permute(load_vector(window, plane, 64), starts))
        count += count_ones(u32(bitmask(starts != final)))
        if entry[0] >= 64:
            break
        base, count = base + 64, count + 1
    return count


@kernel
def _copy_tags(
    planes: Array, count: int, position: int, first: int, end: int, last: int
) -> tuple[int, int]:
    """As `_copy_one`, for the tags that `_find_tags` listed."""
    sources, targets = local_array(_ROOM, i64), local_array(_ROOM, u32)
    periods, is_short = local_array(_ROOM, u32), local_array(_ROOM, u8)
    lanes, total, outside, k = load_vector(_NUMBERS, 0, _LANES), 0, u64(0), 0
    while k < count:
        tags, low = u32(load_vector(planes, k, _LANES)), u32(load_vector(planes, _ROOM + k, _LANES))
        high, kinds = u32(load_vector(planes, 2 * _ROOM + k, _LANES)), tags & 3
        is_tag = lanes < u32(count - k)
        is_match = is_tag & (kinds != 0)
        lengths = select(kinds == 1, (tags >> 2 & 7) + 4, (tags >> 2) + 1)
        distances = select(kinds == 1, tags >> 5, high) << 8 | low
        # The bytes that each gives and takes, as the halves of a word, are summed together.
        sums = sizes = select(is_tag, lengths | select(is_match, kinds, lengths) + 1 << 16, 0)
        for step in (1, 2, 4, 8):
            sums += select(lanes >= step, permute(sums, lanes - step), 0)
        places, literals = (sums - sizes & 0xFFFF) + u32(total), (sums - sizes >> 16) + 1
        outside |= bitmask(is_match & (distances - 1 >= places + u32(end - first)))
        overlaps = is_match & (distances < lengths)
        is_short[k] = u8(bitmask(overlaps | (sizes & 0xFFFF > 16)) == 0)
        store(periods, k, select(overlaps, distances - 1, 63) * 64)
        distances = _skip_chains(is_match & ~overlaps, places, lengths, distances)
        store(
            sources,
            k,
            select(is_match, i64(i32(places - distances)) + end, i64(literals) + position),
        )
        store(targets, k, places)
        total, position = total + i64(sums[15] & 0xFFFF), position + i64(sums[15] >> 16)
        k += _LANES
    assert (outside == 0) & (end + total <= last), "its Snappy data is not valid"
    out, k = bytes_at(end, total), 0
    while k < count:
        if likely(is_short[k]):
            for j in unroll(_LANES):
                store(out, targets[k + j], load_vector(bytes_at(sources[k + j], 0), 0, 16))
            k += _LANES
            continue
        while True:
            for j in unroll(4):
                data = load_vector(bytes_at(sources[k + j], 0), 0, 64)
                store(out, targets[k + j], permute(data, load_vector(_REPEATS, periods[k + j], 64)))
            k += 4
            if k % _LANES == 0:
                break
    return position, end + total


@kernel
def _skip_chains(is_match: Scalar, places: Scalar, lengths: Scalar, distances: Scalar) -> Scalar:
    """Have a match of what the last tag but one matched go to that one's source.

    Sorted integers make chains of those, and reading what was just written stalls the CPU.
    """
    lanes = load_vector(_NUMBERS, 0, _LANES)
    is_link = is_match & (lanes >= 2) & (places - distances == permute(places, lanes - 2))
    if likely(count_ones(bitmask(is_link)) < 4):
        return distances
    is_link &= lengths <= permute(select(is_match, lengths, 0), lanes - 2)
    roots = select(is_link, lanes - 2, lanes)
    for _ in unroll(3):
        roots = permute(roots, roots)
    return places - permute(places - distances, roots)
