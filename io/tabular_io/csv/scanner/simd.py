"""The SIMD tokeniser: cuts regular CSV into cells, 64 bytes at a time.

Regular means that the rows are equally wide and none is blank, that their ends are alike, and that
quotes only surround cells. Anything else is noticed, and left to the scalar tokeniser.
"""

from __future__ import annotations

from typing import NamedTuple

from tabular.jit import Array, Scalar, i64, kernel, u8, u32, u64
from tabular.jit.language import (
    bitmask,
    count_ones,
    load_vector,
    prefetch,
    splat,
    trailing_zeros,
    unlikely,
    unroll,
)
from tabular_io.csv.scanner.tokeniser import (
    BACKSLASH,
    CR,
    LF,
    MARGIN,
    Prefixes,
    has_prefix,
    unescape,
)


class Marks(NamedTuple):
    """What `find_marks` found. A kernel's result arrives as a plain tuple."""

    total: int
    line_ends: int
    any_quotes: bool
    escaped: int
    is_ascii: bool
    regular: bool
    #: Whether some line end is in quotes, and whether there is a `\N`.
    merges_lines: bool
    has_null_marks: bool


@kernel
def find_marks(
    data: Array, start: int, separator: int, quote: int, marks: Array, escaped: Array
) -> Marks:
    """List the separators, CRs and LFs outside quotes, and the cells that have doubled quotes.

    Cell `c` then lies between `marks[c]` and `marks[c + 1]`.
    """
    stop = len(data) - MARGIN + 2  # with the line end that the margin supplies
    marks[0] = start - 1
    count, line_ends, escapes, last_escaped = 1, 0, 0, -1
    all_bytes = splat(u8(0), 64)
    inside, any_quotes, strays, merged, null_marks = u64(0), u64(0), u64(0), u64(0), u64(0)
    for base in range(start, stop, 64):
        block = load_vector(data, base, 64)
        all_bytes |= block
        ends = bitmask((block == LF) | (block == CR))
        found = ends | bitmask(block == u8(separator))
        backslashes = bitmask(block == BACKSLASH)
        if unlikely(backslashes != 0):
            null_marks |= backslashes & bitmask(load_vector(data, base + 1, 64) == ord("N"))
        quotes = bitmask(block == u8(quote)) if quote >= 0 else u64(0)
        if quotes | inside:
            within = _prefix_parity(quotes) ^ inside
            inside = u64(i64(within) >> 63)
            opening, closing, edges = quotes & within, quotes & ~within, found | quotes
            previous, following = data[base - 1], data[base + 64]
            strays |= opening & ~(edges << 1 | u64(previous in (separator, quote, LF, CR)))
            strays |= closing & ~(edges >> 1 | u64(following in (separator, quote, LF, CR)) << 63)
            any_quotes |= quotes
            found &= ~within
            merged |= ends & within
            ends &= ~within
            doubled = opening & (quotes << 1 | u64(previous == quote))
            while doubled:
                passed = doubled ^ doubled - 1
                cell, later = count - 1 + count_ones(found & passed), found & ~passed
                escaped[escapes] = cell
                escapes, last_escaped = escapes + i64(cell != last_escaped), cell
                doubled &= later | -later  # those of the cells that follow
        line_ends += count_ones(ends)
        count = _append_positions(found, base, marks, count)
    is_ascii = not bitmask(all_bytes >= 0x80)
    return Marks(
        count,
        line_ends,
        any_quotes != 0,
        escapes,
        is_ascii,
        not strays,
        merged != 0,
        null_marks != 0,
    )


@kernel
def _prefix_parity(bits: Scalar) -> Scalar:
    for step in unroll(6):
        bits ^= bits << (1 << step)
    return bits


@kernel
def _append_positions(bits: Scalar, base: int, positions: Array, count: int) -> int:
    # Writing eight at a time, needed or not, spares most of the mispredicted branches.
    total = count + count_ones(bits)
    while True:
        for k in unroll(8):
            positions[count + k] = u32(base) + u32(trailing_zeros(bits))
            bits &= bits - 1
        count += 8
        if count >= total:
            return total


@kernel
def count_rows(
    data: Array,
    marks: Array,
    line_ends: int,
    limit: int,
    width: int,
    least_bytes: int,
    others: Prefixes,
) -> tuple[int, int]:
    """`(rows, marks in a row)` for the rows that start before `limit`; no rows unless regular.

    A CR LF counts as two marks, so that a row has an empty cell more, as with a last separator.
    A line that starts as one of the `others` is not regular.
    """
    stride = 1
    while stride < len(marks) - 1 and data[marks[stride]] not in (LF, CR):
        stride += 1
    if stride >= len(marks) or stride < width:
        return 0, 0
    ending = data[marks[stride]]
    pair = i64(ending == CR and data[marks[stride] + 1] == LF)
    stride += pair
    rows = first = 0
    while marks[first] + 1 < limit:
        if first + stride >= len(marks):
            return 0, 0
        last_cell_end, end = i64(marks[first + width]), i64(marks[first + stride])
        regular = (data[end - pair] == ending) & (end - last_cell_end == stride - width)
        regular &= last_cell_end - i64(marks[first]) >= least_bytes
        if ending == CR:
            regular &= (data[end - pair + 1] == LF) == bool(pair)
        if not regular or has_prefix(data, i64(marks[first]) + 1, others):
            return 0, 0
        rows, first = rows + 1, first + stride
    for mark in range(first + 1, len(marks)):
        line_ends -= i64(data[marks[mark]] in (LF, CR))
    return rows * i64(line_ends == rows * (1 + pair)), stride


@kernel
def strip_quotes(data: Array, marks: Array, quote: int, escaped: Array, after: Array) -> int:
    """Move each cell's bounds inside its quotes, and count the cells that had them.

    The marks turn into the bounds before the cells.
    """
    count = 0
    for cell in range(len(after)):
        quoted = u32(data[marks[cell] + 1] == u8(quote))
        after[cell] = marks[cell + 1] - quoted
        marks[cell] += quoted
        count += i64(quoted)
    # In order, each cell's load would wait for the store of the one before, which overlaps it.
    for turn in range((len(escaped) + 15) & -16):
        k = turn & -16 | (turn & 3) << 2 | (turn >> 2) & 3
        ahead = i64(marks[escaped[min(turn + 64, len(escaped) - 1)]])
        prefetch(data, ahead)
        prefetch(data, ahead + 64)
        if k < len(escaped) and escaped[k] < len(after):
            cell = i64(escaped[k])
            after[cell] = unescape(data, i64(marks[cell]) + 1, i64(after[cell]), False)
    return count


@kernel
def guess_record_start(data: Array, start: int, limit: int, quote: int) -> int:
    """The first position from `start` that seems to follow a line end outside quotes."""
    inside = quote >= 0 and _seems_quoted(data, start - 1, min(limit, start + (1 << 16)), quote)
    for position in range(start - 1, limit):
        inside ^= data[position] == quote
        if data[position] in (LF, CR) and not inside:
            return position + 1 + int(data[position] == CR and data[position + 1] == LF)
    return limit


@kernel
def _seems_quoted(data: Array, start: int, stop: int, quote: int) -> bool:
    """Whether `start` is inside quotes, by the first quote that touches a word on one side."""
    odd = False
    for position in range(start, stop):
        if data[position] == quote:
            closes, opens = _is_in_word(data[position - 1]), _is_in_word(data[position + 1])
            if closes != opens and position > start:
                return closes != odd
            odd = not odd
    return False


@kernel
def _is_in_word(byte: Scalar) -> bool:
    return bool((byte | 32) - 97 < 26 or byte - 48 < 10 or byte >= 0x80)
