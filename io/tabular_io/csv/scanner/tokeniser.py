"""The scalar tokeniser: cuts bytes into records and cells. This is the grammar of every dialect.

A cell that starts with a quote runs to the closing one. If more text follows that, the quotes
were no quoting and the cell is read as it stands; but if they held a separator or a line break
there is no telling where the cell ends, and the record is broken.
"""

from __future__ import annotations

import codecs
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tabular.jit import Array, i64, kernel, u8, u64
from tabular.jit.language import (
    bitmask,
    load,
    load_vector,
    select,
    splat,
    store,
    trailing_zeros,
    unlikely,
)
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds

LF, CR, SPACE, TAB, BACKSLASH = b"\n\r \t\\"
#: Kernels may read this far before and after the bytes of a block. Line feeds fill both margins.
MARGIN = 128
#: An empty cell that is not in the file lies just after this byte of the margin.
NOWHERE = MARGIN // 2
#: `CsvRecords.flaws` of a comment and of a repeat of the header, which are no faults; then of a
#: record with an extra cell, one that is not UTF-8, and one that is out of line with its columns.
COMMENT, REPEATED, TOO_WIDE, NOT_UTF8, MISALIGNED = range(1, 6)
_HASH_FACTOR, _HASH_BITS = 0x1E37_79B9_7F4A_7C15, 12
_LANES = np.arange(64, dtype=np.uint8)


class Dialect(NamedTuple):
    """How a file spells its cells."""

    separator: bytes = b","  # a line feed if there is none
    quote: bytes = b'"'  # empty if there is none
    aligned: bool = False  # any run of spaces and tabs is one separator
    padded: bool = False  # spaces may come before an opening quote
    backslash: bool = False  # in quotes, a backslash escapes a quote or a backslash
    comment: bytes | None = None  # what a line that is no record starts with, if the caller says
    edges: tuple[int, ...] = ()  # if the columns are lined up, the places between them
    has_phrases: bool = False  # and whether single spaces are then part of a cell

    @property
    def is_simple(self) -> bool:
        """Whether the SIMD scanner knows it."""
        return len(self.separator) == 1 and not any(self[2:5])


class _Syntax(NamedTuple):
    separator: Array
    quote: int
    aligned: bool
    padded: bool
    backslash: bool
    comment: Array


class Prefixes(NamedTuple):
    """What some lines start with. `filter` is set at the hash of each one's first bytes."""

    text: Array
    offsets: Array
    filter: Array
    mask: int


@lru_cache(64)
def prefixes_of(lines: tuple[bytes, ...], comment: bytes | None) -> Prefixes:
    """To find these whole lines, after a byte order mark too, and comments."""
    marks, ends = (b"", codecs.BOM_UTF8), (b"\n", b"\r")
    texts = [mark + line + end for line in lines for mark in marks for end in ends]
    texts += [comment] if comment else []
    size, table = min([7, *map(len, texts)]), np.zeros(1 << _HASH_BITS, np.bool_)
    for text in texts:
        table[int.from_bytes(text[:size], "little") * _HASH_FACTOR % 2**64 >> 64 - _HASH_BITS] = (
            True
        )
    offsets = np.cumsum([0, *map(len, texts)])
    return Prefixes(np.frombuffer(b"".join(texts), np.uint8), offsets, table, 256**size - 1)


@kernel
def has_prefix(data: Array, start: int, prefixes: Prefixes) -> bool:
    word = load(data, start, u64) & u64(prefixes.mask)
    if unlikely(prefixes.filter[word * u64(_HASH_FACTOR) >> u64(64 - _HASH_BITS)]):
        for k in range(len(prefixes.offsets) - 1):
            if _starts_with(
                data, start, prefixes.text[prefixes.offsets[k] : prefixes.offsets[k + 1]]
            ):
                return True
    return False


@kernel
def _starts_with(data: Array, start: int, prefix: Array) -> bool:
    matched, most = 0, min(len(prefix), len(data) - start)
    while matched < most and data[start + matched] == prefix[matched]:
        matched += 1
    return matched == len(prefix)


class CsvRecords(NamedTuple):
    """Record `r` starts at `starts[r]` and has the cells `firsts[r]` up to `firsts[r + 1]`.

    Cell `c` lies between the bytes `before[c]` and `after[c]`, which are its quotes if it has any.
    `flaws[r]` is 0, one of the codes above, or the position of the quote that broke the record.
    """

    starts: Array
    firsts: Array
    flaws: Array
    before: Array
    after: Array


def fill_margins(data: Array, line_end: bytes = b"\n") -> None:
    """Make a buffer ready for the kernels, ending its last line as the others end."""
    data[:MARGIN] = data[-MARGIN:] = LF
    data[-MARGIN] = line_end[0]


def split_records(
    data: Array, start: int, limit: int, at_end: bool, dialect: Dialect, space: Workspace, most: int
) -> tuple[CsvRecords, bool]:
    """Up to `most` records that start before `limit`, and whether the last of those was whole.

    Escaped quotes are undone in `data` itself. `at_end` says that the file ends where it does.
    """
    cells = len(data) - start
    if cells > thresholds.csv_long_buffer_bytes:  # it holds a long cell, and so few cells
        cells = _count_cell_ends(data[start:], dialect.separator[0], dialect.aligned)
    room = CsvRecords(
        *(space.working(n, np.uint32) for n in (most + 1, most + 1, most, cells, cells))
    )
    quote = dialect.quote[0] if dialect.quote else -1
    separator, comment = (np.frombuffer(x or b"", np.uint8) for x in (dialect[0], dialect.comment))
    syntax = _Syntax(separator, quote, dialect.aligned, dialect.padded, dialect.backslash, comment)
    count, whole = _split(data, start, limit, at_end, syntax, room)
    starts, firsts = room.starts[: count + 1], room.firsts[: count + 1]
    records = CsvRecords(starts, firsts, room.flaws[:count], room.before, room.after)
    if dialect.edges:
        from tabular_io.csv.scanner.fixed_width import place_cells

        records = place_cells(data, records, dialect, space)
    return records, whole


@kernel
def _count_cell_ends(data: Array, separator: int, aligned: bool) -> int:
    """How many bytes could end a cell."""
    count = 0
    for position in range(len(data)):
        byte = data[position]
        count += i64((byte == separator) | (byte == LF) | (byte == CR))
        count += i64(aligned & ((byte == SPACE) | (byte == TAB)))
    return count


@kernel
def _split(
    data: Array, position: int, limit: int, at_end: bool, syntax: _Syntax, out: CsvRecords
) -> tuple[int, bool]:
    stop = len(data) - MARGIN
    count = cell = 0
    while True:
        out.starts[count], out.firsts[count] = min(position, stop), cell
        if position >= limit or count == len(out.flaws):
            return count, True
        out.flaws[count] = 0
        while syntax.aligned and _is_blank(data[position]):
            position += 1
        if len(syntax.comment) and _starts_with(data, position, syntax.comment):
            out.flaws[count] = COMMENT
            while data[position] not in (LF, CR):
                position += 1
        while True:
            before, after, position, broken, reach = _read_cell(data, position, stop, syntax)
            # One byte more is needed to tell a CR from a CR LF.
            if reach >= stop - 1 and not at_end:
                return count, False
            out.before[cell], out.after[cell] = before, after
            cell += 1
            if broken:
                out.flaws[count] = before
            if data[position] in (LF, CR):
                break
            position += len(syntax.separator)
        position += 1 + i64(data[position] == CR and data[position + 1] == LF)
        count += 1


@kernel
def _read_cell(
    data: Array, start: int, stop: int, syntax: _Syntax
) -> tuple[int, int, int, bool, int]:
    """`(before, after, end, broken, furthest position looked at)` of the cell at `start`."""
    opening = reach = start
    while syntax.padded and data[opening] == SPACE:
        opening += 1
    if data[opening] == syntax.quote:
        closing, escapes = _closing_quote(data, opening + 1, stop, syntax)
        reach = _past_blanks(data, closing + 1, syntax)
        ends = data[reach] in (LF, CR) or _is_separator(data, reach, syntax)
        if closing < stop and ends:
            if escapes:
                closing = unescape(data, opening + 1, closing, syntax.backslash)
            return opening, closing, reach, False, reach
    after = _cell_end(data, opening, syntax)
    if after < reach and data[opening] == syntax.quote:
        while data[after] not in (LF, CR):
            after += 1
        return opening, after, after, True, max(reach, after)
    end = _past_blanks(data, after, syntax)
    return start - 1, after, end, False, end


@kernel
def _is_blank(byte: int) -> bool:
    return byte in (SPACE, TAB)


@kernel
def _past_blanks(data: Array, start: int, syntax: _Syntax) -> int:
    """Where the separator or line end should be, after a cell that ends at `start`."""
    position = start
    while _is_blank(data[position]) and (syntax.aligned or data[position] != syntax.separator[0]):
        position += 1
    # Of a run that separates cells, the last blank stands for all.
    return position - int(syntax.aligned and position > start and data[position] not in (LF, CR))


@kernel
def _is_separator(data: Array, position: int, syntax: _Syntax) -> bool:
    if syntax.aligned:
        return _is_blank(data[position])
    return _starts_with(data, position, syntax.separator)


@kernel
def _cell_end(data: Array, position: int, syntax: _Syntax) -> int:
    first = syntax.separator[0]
    other = u8(TAB) if syntax.aligned else first
    while True:
        block = load_vector(data, position, 32)
        found = bitmask((block == first) | (block == other) | (block == LF) | (block == CR))
        if not found:
            position += 32
            continue
        position += trailing_zeros(found)
        if len(syntax.separator) == 1 or data[position] in (LF, CR):
            return position
        if _is_separator(data, position, syntax):
            return position
        position += 1


@kernel
def _closing_quote(data: Array, position: int, stop: int, syntax: _Syntax) -> tuple[int, bool]:
    """Where a quoted cell is closed, or `stop`; and whether it has escapes."""
    quote = u8(syntax.quote)
    escape, escapes = u8(BACKSLASH) if syntax.backslash else quote, False
    while position < stop:
        block = load_vector(data, position, 32)
        found = bitmask((block == quote) | (block == escape))
        if not found:
            position += 32
            continue
        position += trailing_zeros(found)
        is_pair = data[position + 1] in (quote, data[position])
        if data[position] == quote and not is_pair:
            return position, escapes
        escapes |= is_pair
        position += 1 + i64(is_pair)
    return stop, escapes


@kernel
def unescape(data: Array, start: int, closing: int, backslash: bool) -> int:
    """Drop the escapes of a quoted cell in place, and return where it now ends.

    64 bytes are closed up in a register: after each escape, the lanes come from one byte later.
    """
    quote, end, is_escaped = data[closing], start, u64(0)
    escape, lanes = u8(BACKSLASH) if backslash else quote, load_vector(_LANES, 0, 64)
    for base in range(start, closing, 64):
        size, dropped = min(closing - base, 64), 0
        kept = load_vector(data, base, 64)
        found = (
            bitmask((kept == quote) | (kept == escape)) & ~is_escaped & ~u64(0) >> u64(64 - size)
        )
        is_escaped = u64(0)
        while found:
            at = trailing_zeros(found)
            found &= found - 1
            if not backslash or data[base + at + 1] in (quote, data[base + at]):
                later = load_vector(data, base + dropped + 1, 64)
                kept = select(lanes < u8(at - dropped), kept, later)
                found, is_escaped, dropped = found & found - 1, u64(at == 63), dropped + 1
        # What is left behind must not be half of a character.
        kept = select(lanes < u8(size - dropped), kept, splat(quote, 64))
        store(
            data, end, select(lanes < u8(min(closing - end, 64)), kept, load_vector(data, end, 64))
        )
        end += size - dropped
    position = end
    while position < closing and closing - start > 64:
        data[position] = quote
        position += 1
    return end


@kernel
def arrange(
    data: Array,
    records: CsvRecords,
    width: int,
    quote: int,
    all_quoted: bool,
    repeats: Prefixes,
    drops_repeats: bool,
    grid: tuple[Array, Array],
) -> tuple[int, int, bool]:
    """Copy the good records to a grid: `(rows, bad records, whether any cell is unquoted)`.

    Blank rows are left out, short ones are padded, and empty cells past `width` are dropped.
    """
    before, after = grid
    rows, bad, any_bare = 0, 0, False
    for record in range(len(records.flaws)):
        first, last = i64(records.firsts[record]), i64(records.firsts[record + 1])
        if not records.flaws[record] and has_prefix(data, i64(records.starts[record]), repeats):
            records.flaws[record] = REPEATED
        filled = bare = False
        cell = first
        while cell < last:
            left, right = i64(records.before[cell]), i64(records.after[cell])
            quoted = data[left] == quote
            if cell - first < width:
                before[rows * width + cell - first] = left
                after[rows * width + cell - first] = right
                bare |= not quoted
            if cell - first >= width or last - first == 1:
                while right > left + 1 and _is_blank(data[right - 1]):
                    right -= 1
            if right > left + 1 and cell - first >= width and not records.flaws[record]:
                records.flaws[record] = TOO_WIDE
            filled |= right > left + 1 or (quoted and not all_quoted)
            cell += 1
        flaw = records.flaws[record]
        if flaw and (flaw != REPEATED or drops_repeats):
            bad += i64(flaw > REPEATED)
        elif filled or width == 1:
            while cell - first < width:
                before[rows * width + cell - first] = NOWHERE
                after[rows * width + cell - first] = NOWHERE + 1
                cell += 1
            rows += 1
            any_bare |= bare
    return rows, bad, any_bare
