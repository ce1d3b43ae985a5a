"""Kernels for Parquet's commonest encodings: plain values, and codes into a dictionary.

Each takes a table with a row for each page, and returns False if the pages are not as they claim.
"""

from __future__ import annotations

from enum import IntEnum

from tabular.column.hashing import short_word
from tabular.jit import Array, i64, kernel, u8, u32, u64
from tabular.jit.language import array_at, copy, load, load_vector, store, type_of, unroll, view
from tabular_io.parquet.varint import read_varint


class PageField(IntEnum):
    ROWS = 0
    IS_CODES = 1
    LEVELS = 2
    LEVELS_SIZE = 3
    VALUES = 4
    VALUES_SIZE = 5
    PRESENT = 6


SLOTS = len(PageField)
#: As the size of a page's levels: they lead its values, after their length.
LEADING = -1


@kernel
def _unpack(data: Array, width: int, out: Array) -> None:
    mask = (u64(1) << u64(width)) - u64(1)
    # Eight numbers take `width` bytes. The last few groups have no room for whole words.
    groups = min(len(out) >> 3, max(len(data) - 8, 0) // max(width, 1))
    for group in range(groups):
        for k in unroll(8):
            word = load(data, group * width + (k * width >> 3), u64)
            out[8 * group + k] = type_of(out)(word >> u64(k * width & 7) & mask)
    for i in range(8 * groups, len(out)):
        word = short_word(data, i * width >> 3, min(len(data) - (i * width >> 3), 7))
        out[i] = type_of(out)(word >> u64(i * width & 7) & mask)


@kernel
def _unpack_runs(data: Array, position: int, width: int, out: Array) -> bool:
    """Fill `out` from runs of numbers of `width` bits, each run repeated or packed."""
    done = 0
    while done < len(out):
        header, position = read_varint(data, position)
        if not 1 < header < 1 << 32:
            return False
        is_packed = header & 1 == 1
        count = min(header >> 1 << 3 if is_packed else header >> 1, len(out) - done)
        size = (count * width + 7) >> 3 if is_packed else (width + 7) >> 3
        if position + size > len(data):
            return False
        run = out[done : done + count]
        if not is_packed:
            value = short_word(data, position, size)
            if value >> u64(width):
                return False
            for i in range(count):
                run[i] = type_of(out)(value)
        else:
            _unpack(data[position:], width, run)
        done, position = done + count, position + size
    return True


@kernel
def _part_levels(page: Array) -> bool:
    if page[PageField.VALUES_SIZE] < 4:
        return False
    size = i64(load(array_at(page[PageField.VALUES], 4, u8), 0, u32))
    page[PageField.LEVELS], page[PageField.LEVELS_SIZE] = page[PageField.VALUES] + 4, size
    page[PageField.VALUES] += 4 + size
    page[PageField.VALUES_SIZE] -= 4 + size
    return bool(page[PageField.VALUES_SIZE] >= 0)


@kernel
def decode_levels(pages: Array, valid: Array) -> bool:
    """Fill in `valid`, as bytes, and the number of values that each page holds."""
    row = 0
    for k in range(0, len(pages), SLOTS):
        if pages[k + PageField.LEVELS_SIZE] == LEADING and not _part_levels(pages[k : k + SLOTS]):
            return False
        flags = valid[row : row + pages[k + PageField.ROWS]]
        levels = array_at(pages[k + PageField.LEVELS], pages[k + PageField.LEVELS_SIZE], u8)
        if not _unpack_runs(levels, 0, 1, flags):
            return False
        present = u32(0)
        for i in range(len(flags)):
            present += u32(flags[i])
        pages[k + PageField.PRESENT] = i64(present)
        row += len(flags)
    return True


@kernel
def decode_words(pages: Array, dictionary: Array, codes: Array, out: Array, width: int) -> bool:
    """Put the values, of `width` bytes each, at the start of `out`. `codes` is room for a page."""
    done = 0
    for k in range(0, len(pages), SLOTS):
        data = array_at(pages[k + PageField.VALUES], pages[k + PageField.VALUES_SIZE], u8)
        count = pages[k + PageField.PRESENT]
        if not pages[k + PageField.IS_CODES]:
            if count * width > len(data):
                return False
            copy(view(out, u8), done * width, data, 0, count * width)
        elif count:
            if (
                not len(data)
                or data[0] > 32
                or not _unpack_runs(data, 1, i64(data[0]), codes[:count])
            ):
                return False
            if not look_up(dictionary, codes[:count], out[done : done + count]):
                return False
        done += count
    return True


@kernel
def look_up(dictionary: Array, codes: Array, out: Array) -> bool:
    """`out[:] = dictionary[codes]`, for uint32 codes."""
    highest = u32(0)
    for i in range(len(codes)):
        highest = max(highest, codes[i])
    if highest >= len(dictionary):
        return False
    for i in range(len(codes)):
        out[i] = dictionary[codes[i]]
    return True


@kernel
def decode_text(pages: Array, valid: Array | None, offsets: Array, out: Array) -> bool:
    """Take apart strings that each follow their length. `out` has 32 bytes more than the pages."""
    row = end = offsets[0] = 0
    for k in range(0, len(pages), SLOTS):
        data = array_at(pages[k + PageField.VALUES], pages[k + PageField.VALUES_SIZE], u8)
        position = 0
        for _ in range(pages[k + PageField.ROWS]):
            if valid is None or valid[row]:
                if position + 4 > len(data):
                    return False
                size = i64(load(data, position, u32))
                position += 4
                if size <= 32 and position + 32 <= len(data):
                    store(out, end, load_vector(data, position, 32))
                elif position + size <= len(data):
                    copy(out, end, data, position, size)
                else:
                    return False
                position, end = position + size, end + size
            row += 1
            offsets[row] = end
    return True


@kernel
def spread(values: Array, valid: Array, present: int) -> None:
    """Move the first `present` values out to the valid rows, and put zeros in the others."""
    for row in range(len(valid) - 1, -1, -1):
        present -= i64(valid[row])
        values[row] = values[present] * type_of(values)(valid[row])
