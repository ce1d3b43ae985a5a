"""Snappy decompression.

A tag's place depends on the tag before it, which holds a scalar loop to some seven cycles a tag.
Where the CPU can permute 64 bytes, sixteen tags are found at once by pointer doubling, decoded as
vectors, and then copied with no branch.
"""

from __future__ import annotations

import numpy as np

from tabular.jit import Array, Scalar, i64, kernel, u8, u32
from tabular.jit.language import (
    array_at,
    bitmask,
    can_permute,
    copy,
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

_TAGS = 16
_PLACES = np.arange(64, dtype=np.uint8)
_LANES = np.arange(_TAGS, dtype=np.uint32)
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
    while (position < stop) & (end < last):
        if can_permute(u8, 64):
            taken, end = _copy_sixteen(cursor, position, stop, first, end, last)
            position += taken
            if likely(taken):
                continue
        position, end = _copy_one(position, stop, first, end, last)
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
def _find_sixteen(data: Scalar, size: int) -> tuple[Scalar, Scalar, int]:
    """Where the first 16 tags start and stop, each four times over, and where the last stops.

    A tag that is not wholly in the first `size` bytes, or is of a rare kind, stops where it starts.
    """
    places, kinds = load_vector(_PLACES, 0, 64), data & 3
    following = places + select(kinds == 0, (data >> 2) + 2, kinds + 1)
    is_usual = (kinds != 3) & (data & 0xF3 != 0xF0) & (following <= u8(size))
    following = jumps = select(is_usual, following, places)
    starts = splat(u8(0), 64)
    for bit in (4, 8, 16, 32):
        starts = select(places & bit != 0, permute(jumps, starts), starts)
        jumps = permute(jumps, jumps)
    return starts, permute(following, starts), i64(jumps[0])


@kernel
def _as_words(vector: Scalar) -> Scalar:
    memory = local_array(64, u8)
    store(memory, 0, vector)
    return load_vector(view(memory, u32), 0, _TAGS)


@kernel
def _copy_sixteen(
    cursor: Array, position: int, stop: int, first: int, end: int, last: int
) -> tuple[int, int]:
    """Write up to 16 tags from `position` on. Give the bytes that they take, and the new end."""
    data = load_vector(bytes_at(position, 0), 0, 64)
    starts, stops, taken = _find_sixteen(data, min(stop - position, 63))
    words = _as_words(permute(data, starts + (load_vector(_PLACES, 0, 64) & 3)))
    is_tag, is_near = _as_words(starts) != _as_words(stops), words & 3 == 1
    is_match = is_tag & (words & 3 != 0)
    lengths = select(is_tag, select(is_near, (words >> 2 & 7) + 4, (words >> 2 & 63) + 1), 0)
    distances = select(is_near, words << 3 & 0x700 | words >> 8 & 255, words >> 8 & 0xFFFF)
    ends, lanes = lengths, load_vector(_LANES, 0, _TAGS)
    for step in (1, 2, 4, 8):
        ends += select(lanes >= step, permute(ends, lanes - step), 0)
    targets, total = ends - lengths, i64(ends[_TAGS - 1])
    is_outside = is_match & (distances - 1 >= targets + u32(end - first))
    assert (bitmask(is_outside) == 0) & (end + total <= last), "its Snappy data is not valid"
    literals = i64(_as_words(starts) & 63) + (position + 1)
    # Through memory, since reading a lane there is quicker than taking it from a register.
    sources = array_at(cursor[At.SCRATCH], 2 * _TAGS, i64)
    places, out = view(sources[_TAGS:], u32), bytes_at(end, total)
    store(sources, 0, select(is_match, i64(targets) - i64(distances) + end, literals))
    store(places, 0, targets)
    if likely(bitmask((lengths > 16) | is_match & (distances < lengths)) == 0):
        for k in unroll(_TAGS):
            store(out, places[k], load_vector(bytes_at(sources[k], 0), 0, 16))
    else:
        store(places, _TAGS, select(is_match, min(distances - 1, 63), 63) * 64)
        for k in range(_TAGS):
            repeats = load_vector(_REPEATS, places[_TAGS + k], 64)
            store(out, places[k], permute(load_vector(bytes_at(sources[k], 0), 0, 64), repeats))
    return taken, end + total
