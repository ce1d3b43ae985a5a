"""Definition levels as a bitmap of the rows that have a value, with a rank for each of its words.

So a row finds its value in constant time, whichever rows were read before it.
"""

from __future__ import annotations

from tabular.jit import Array, Scalar, i64, kernel, u8, u16, u32, u64
from tabular.jit.language import (
    array_at,
    count_ones,
    load,
    load_vector,
    splat,
    store,
)
from tabular_io.parquet.cursor import At, Buffer, Run, bytes_at, room
from tabular_io.parquet.rle import LANES, read_run


@kernel
def index_levels(cursor: Array) -> None:
    """Make `BITMAP` and `RANKS` for a page of `COUNT` rows. The stream of levels does not move."""
    rows, runs, highest = cursor[At.COUNT], cursor[At.DEFINITION_RUNS :], cursor[At.MAX_DEFINITION]
    words = (rows >> 6) + 1
    address = room(cursor, Buffer.LEVELS, 16 * words + 64)
    if not address:
        return
    bitmap, ranks = bytes_at(address, 8 * words), array_at(address + 8 * words + 64, words, i64)
    following, end, width = runs[Run.NEXT], runs[Run.END], runs[Run.WIDTH]
    # `last` has the bits so far of the byte that `row` is in.
    count, data, row, last = runs[Run.STOP], runs[Run.DATA], 0, u64(0)
    while row < rows:
        if count == 0:
            count, data, following = read_run(following, end, width)
        assert ~data <= highest, "a level is out of range"
        # With no branch on the kind of run, which nulls here and there would make hard to predict.
        is_repeated, step = data >> 63, min(count, 56)
        word = load(bytes_at(data & ~is_repeated | address & is_repeated, 0), 0, u64)
        if (width > 1) & (data >= 0):
            step, word = min(count, 24), _match_pairs(word, highest)
        word = word & u64(~is_repeated) | u64(-i64(~data == highest))
        word = last | (word & (u64(1) << u64(step)) - 1) << u64(row & 7)
        store(bitmap, row >> 3, word)
        last = word >> u64((row & 7) + step & 56)
        row, count, data = row + step, count - step, data + (step * width >> 3 & ~is_repeated)
    store(bitmap, row >> 3, last)
    total = word_number = 0
    while word_number < words:
        ranks[word_number] = total
        total += count_ones(load(bitmap, 8 * word_number, u64))
        word_number += 1
    cursor[At.BITMAP], cursor[At.RANKS] = address, address + 8 * words + 64


@kernel
def _match_pairs(word: Scalar, level: int) -> Scalar:
    """A bit for each of the 32 levels of two bits in a word, set if it is this one."""
    same = ~(word ^ u64(level) * 0x5555_5555_5555_5555)
    same = same & same >> 1 & 0x5555_5555_5555_5555
    same = (same | same >> 1) & 0x3333_3333_3333_3333
    same = (same | same >> 2) & 0x0F0F_0F0F_0F0F_0F0F
    same = (same | same >> 4) & 0x00FF_00FF_00FF_00FF
    same = (same | same >> 8) & 0x0000_FFFF_0000_FFFF
    return (same | same >> 16) & 0xFFFF_FFFF


@kernel
def rank(bitmap: int, ranks: int, row: int) -> tuple[int, bool]:
    """How many values come before a row of the page, and whether it has one."""
    word = array_at(bitmap + 8 * (row >> 6), 1, u64)[0]
    before = count_ones(word & (u64(1) << u64(row & 63)) - 1)
    return array_at(ranks + 8 * (row >> 6), 1, i64)[0] + before, word >> u64(row & 63) & 1 != 0


@kernel
def spread_all(
    cursor: Array, first: int, rows: int, present: int, picks: Array, valid: Array
) -> None:
    """For the rows from `first` on, their validity and which of their `present` values each has."""
    lanes, last, number, k = load_vector(LANES, 0, 16), u32(max(present - 1, 0)), u32(0), 0
    bitmap = cursor[At.BITMAP]
    while k < rows:
        flags = u16(load(bytes_at(bitmap + (first + k >> 3), 0), 0, u32) >> u32(first + k & 7))
        each = splat(u32(flags), 16)
        store(picks, k, min(number + u32(count_ones(each & (u32(1) << lanes) - 1)), last))
        store(valid, k, u8(each >> lanes & 1))
        number, k = number + u32(count_ones(flags)), k + 16


@kernel
def spread_some(
    cursor: Array, rows: Array, shift: int, first: int, present: int, picks: Array, valid: Array
) -> None:
    """The same for the rows `shift + rows[k]`, with values counted from the page's `first`."""
    bitmap, ranks, last, k = cursor[At.BITMAP], cursor[At.RANKS], max(present - 1, 0), 0
    while k < len(rows):
        before, has_value = rank(bitmap, ranks, shift + i64(rows[k]))
        picks[k], valid[k], k = u32(min(before - first, last)), u8(has_value), k + 1
