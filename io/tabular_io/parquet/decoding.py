"""Kernels for Parquet's commonest encodings: plain values, and codes into a dictionary.

Each takes a table with a row for each page, and returns False if the pages are not as they claim.
"""

from __future__ import annotations

from enum import IntEnum

from tabular.column.hashing import short_word
from tabular.jit import Array, i64, kernel, u8, u32, u64
from tabular.jit.language import array_at, copy, load, load_vector, store, type_of, view
from tabular_io.parquet.pages import read_varint


class Slot(IntEnum):
    ROWS = 0
    IS_CODES = 1
    LEVELS = 2
    LEVELS_SIZE = 3
    VALUES = 4
    VALUES_SIZE = 5
    PRESENT = 6


SLOTS = len(Slot)


@kernel
def _unpack_runs(data: Array, position: int, width: int, out: Array) -> bool:
    """Fill `out` from runs of numbers of `width` bits, each run repeated or packed."""
    done, mask = 0, (u64(1) << u64(width)) - u64(1)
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
            if value > mask:
                return False
            for i in range(count):
                run[i] = type_of(out)(value)
        elif position + size + 8 <= len(data):
            for i in range(count):
                word = load(data, position + (i * width >> 3), u64)
                run[i] = type_of(out)(word >> u64(i * width & 7) & mask)
        else:
            for i in range(count):
                at = position + (i * width >> 3)
                word = short_word(data, at, min(len(data) - at, 7))
                run[i] = type_of(out)(word >> u64(i * width & 7) & mask)
        done, position = done + count, position + size
    return True


@kernel
def decode_levels(pages: Array, valid: Array) -> bool:
    """Fill in `valid`, as bytes, and the number of values that each page holds."""
    row = 0
    for k in range(0, len(pages), SLOTS):
        flags = valid[row : row + pages[k + Slot.ROWS]]
        if not _unpack_runs(
            array_at(pages[k + Slot.LEVELS], pages[k + Slot.LEVELS_SIZE], u8), 0, 1, flags
        ):
            return False
        present = u32(0)
        for i in range(len(flags)):
            present += u32(flags[i])
        pages[k + Slot.PRESENT] = i64(present)
        row += len(flags)
    return True


@kernel
def decode_words(pages: Array, dictionary: Array, codes: Array, out: Array, width: int) -> bool:
    """Put the values, of `width` bytes each, at the start of `out`. `codes` is room for a page."""
    done = 0
    for k in range(0, len(pages), SLOTS):
        data = array_at(pages[k + Slot.VALUES], pages[k + Slot.VALUES_SIZE], u8)
        count = pages[k + Slot.PRESENT]
        if not pages[k + Slot.IS_CODES]:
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
            if not _look_up(dictionary, codes[:count], out[done : done + count]):
                return False
        done += count
    return True


@kernel
def _look_up(dictionary: Array, codes: Array, out: Array) -> bool:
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
        data = array_at(pages[k + Slot.VALUES], pages[k + Slot.VALUES_SIZE], u8)
        position = 0
        for _ in range(pages[k + Slot.ROWS]):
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
