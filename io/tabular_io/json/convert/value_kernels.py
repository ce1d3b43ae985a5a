"""Conversion kernels: from the values at one JSON path to the arrays of a column.

Each fills `valid`, which starts as False, for the cells that it can read. It returns how many
those were, so any other cell that is not null is a value of the wrong type.
"""

from __future__ import annotations

from tabular.jit import Array, f64, i64, kernel, u8, u64
from tabular.jit.language import likely, load_vector, local_array, prefetch, select, store
from tabular.text.parsing.date_lexer import SECONDS_PER_DAY, parse_timestamp, to_ticks
from tabular.text.parsing.fast_numbers import (
    FLOAT_DIGITS,
    WORD_DIGITS,
    FloatToken,
    float_value,
    parse_digits,
)
from tabular.text.parsing.json_tokens import (
    BACKSLASH,
    BOOL,
    ESCAPED,
    EXTREME,
    INTEGER,
    LANES,
    NEGATIVE,
    NULL,
    NUMBER,
    PLACES,
    QUOTE,
    SCIENTIFIC,
    STRING,
    WHOLE_DIGITS,
    unescape,
)
from tabular.text.parsing.number_lexer import (
    parse_float64,
    parse_int64,
    parse_magnitude,
    rounds_as_float64,
)
from tabular_io.json.scanner.tape_index import OWNER, PROSE, row_of
from tabular_io.json.scanner.tape_parser import END, ENTRY, START, TAG

# What a closer look adds to a node's tags: about its numbers...
PAST_INT64, PAST_UINT64, PAST_FLOAT_DIGITS, PAST_FLOAT_RANGE = (1 << bit for bit in range(16, 20))
# ...and about its strings, if all are dates or timestamps.
CLOCK, NAIVE, ZONED, NANOSECONDS, PAST_NANOSECOND_RANGE = (1 << bit for bit in range(20, 25))

#: Every integer of so many digits is exact in a float64.
DIGITS_IN_A_FLOAT = FLOAT_DIGITS
_LONGEST_TIMESTAMP = 96
_PREFETCH_DISTANCE = 32


@kernel
def _open_cell(data: Array, cells: Array, cell: int) -> tuple[int, int, int]:
    """A cell's tag, start and end. A column's values lie far apart, so a later one is sent for."""
    prefetch(data, cells[min(cell + _PREFETCH_DISTANCE * ENTRY, len(cells) - ENTRY) + START])
    return i64(cells[cell + TAG]), i64(cells[cell + START]), i64(cells[cell + END])


@kernel
def read_integers(data: Array, cells: Array, values: Array, valid: Array) -> int:
    count = 0
    for cell in range(0, len(cells), ENTRY):
        tag, start, end = _open_cell(data, cells, cell)
        if likely(tag & INTEGER):
            digits = tag >> WHOLE_DIGITS
            if likely(digits < WORD_DIGITS):
                ok, value = True, i64(parse_digits(data, end - digits, end)[1])
                value = select(tag & NEGATIVE != 0, -value, value)
            else:
                ok, value = parse_int64(data, start, end)
            row = row_of(cells, cell, len(valid))
            values[row], valid[row] = value, ok
            count += i64(ok)
    return count


@kernel
def read_floats(data: Array, cells: Array, values: Array, valid: Array) -> int:
    """A number that would become infinite or zero is not read."""
    count = 0
    for cell in range(0, len(cells), ENTRY):
        tag, start, end = _open_cell(data, cells, cell)
        if likely(tag & NUMBER):
            whole, places = tag >> WHOLE_DIGITS & 0xFF, tag >> PLACES
            if likely((whole + places <= WORD_DIGITS) & (tag & SCIENTIFIC == 0)):
                negative = tag & NEGATIVE != 0
                token = FloatToken(negative, start + i64(negative), whole, places, end)
                ok, value = float_value(data, token, end, f64)
            else:
                ok, value = parse_float64(data, start, end)
                if tag & EXTREME:
                    ok = abs(value) != float("inf") and (value != 0 or _is_zero(data, start, end))
            row = row_of(cells, cell, len(valid))
            values[row], valid[row] = value, ok
            count += i64(ok)
    return count


@kernel
def _is_zero(data: Array, start: int, stop: int) -> bool:
    while start < stop and data[start] <= ord("0"):
        start += 1
    return start == stop or bool(data[start] > ord("9"))


@kernel
def read_booleans(data: Array, cells: Array, values: Array, valid: Array) -> int:
    count = 0
    for cell in range(0, len(cells), ENTRY):
        row, ok = row_of(cells, cell, len(valid)), cells[cell + TAG] == BOOL
        values[row], valid[row] = data[cells[cell + START]] == ord("t"), ok
        count += i64(ok)
    return count


@kernel
def mark_kind(cells: Array, kind: int, valid: Array) -> int:
    count = 0
    for cell in range(0, len(cells), ENTRY):
        ok = cells[cell + TAG] & kind != 0
        valid[row_of(cells, cell, len(valid))] = ok
        count += i64(ok)
    return count


@kernel
def list_offsets(items: Array, offsets: Array) -> None:
    """Fill in offsets from the cells of the lists' items."""
    for row in range(len(offsets)):
        offsets[row] = 0
    for cell in range(0, len(items), ENTRY):
        offsets[items[cell + OWNER] + 1] = cell // ENTRY + 1
    end = 0
    for row in range(len(offsets)):
        end = offsets[row] = max(end, offsets[row])


@kernel
def read_text(data: Array, cells: Array, offsets: Array, text: Array, valid: Array) -> int:
    """Strings as themselves, other values as JSON. `text` is `LANES` longer than all the cells."""
    count, used, filled = 0, 0, 0
    for cell in range(0, len(cells), ENTRY):
        tag, start, end = _open_cell(data, cells, cell)
        if tag == NULL:
            continue
        row = row_of(cells, cell, len(valid))
        while filled < row:
            offsets[filled] = used
            filled += 1
        offsets[row], valid[row] = used, True
        count, filled = count + 1, row + 1
        if likely((tag == STRING) & (end - start - 2 <= LANES)):
            store(text, used, load_vector(data, start + 1, LANES))
            used += end - start - 2
        elif tag & STRING:
            used = unescape(data, start, end, text, used)
        else:
            used = _append_compact(data, start, end, text, used)
    for row in range(filled, len(offsets)):
        offsets[row] = used
    return count


@kernel
def _append_compact(data: Array, start: int, stop: int, text: Array, used: int) -> int:
    """Append JSON without the spaces between its tokens."""
    quoted, escaped = False, False
    for position in range(start, stop):
        byte = text[used] = data[position]
        used += i64(quoted | (byte > 32))
        quoted ^= (byte == QUOTE) & (not escaped)
        escaped = (byte == BACKSLASH) & (not escaped)
    return used


@kernel
def _parse_datetime(data: Array, cell: Array, scratch: Array) -> tuple[bool, int, int, bool, bool]:
    """`parse_timestamp` of a cell, and whether it is more than a date."""
    text, start, stop = data, i64(cell[START]) + 1, i64(cell[END]) - 1
    if cell[TAG] & ESCAPED and stop - start < _LONGEST_TIMESTAMP:  # some writers escape a plus
        text, start, stop = scratch, 0, unescape(data, start - 1, stop + 1, scratch, 0)
    ok, seconds, nanoseconds, zoned = parse_timestamp(text, start, stop)
    return ok, seconds, nanoseconds, zoned, stop - start > 10


@kernel
def read_moments(
    data: Array, cells: Array, ticks_per_second: int, unwanted: int, values: Array, valid: Array
) -> tuple[int, int]:
    """Read timestamps, or days if there are no ticks, but none with an `unwanted` tag.

    The second result is the tags of all the strings.
    """
    scratch = local_array(_LONGEST_TIMESTAMP + 2 * LANES, u8)
    count, tags = 0, 0
    for cell in range(0, len(cells), ENTRY):
        if cells[cell + TAG] & STRING:
            ok, seconds, nanoseconds, zoned, clock = _parse_datetime(
                data, cells[cell : cell + ENTRY], scratch
            )
            tag = select(zoned, ZONED, NAIVE) | select(clock, CLOCK, 0)
            tag |= select(nanoseconds % 1000 != 0, NANOSECONDS, 0)
            tag |= select(to_ticks(seconds, nanoseconds, 10**9)[0], 0, PAST_NANOSECOND_RANGE)
            tags |= select(ok, tag, PROSE)
            fits, value = True, seconds // SECONDS_PER_DAY
            if ticks_per_second:
                fits, value = to_ticks(seconds, nanoseconds, ticks_per_second)
            row = row_of(cells, cell, len(valid))
            values[row], valid[row] = value, ok & fits & (tag & unwanted == 0)
            count += i64(valid[row])
    return count, tags


@kernel
def inspect_integers(data: Array, cells: Array) -> int:
    """The tags that say which types cannot hold all the integers."""
    tags = 0
    for cell in range(0, len(cells), ENTRY):
        if cells[cell + TAG] & INTEGER:
            ok, negative, size = parse_magnitude(
                data, i64(cells[cell + START]), i64(cells[cell + END])
            )
            if not ok:
                return PAST_INT64 | PAST_UINT64 | PAST_FLOAT_DIGITS
            tags |= select(size > u64(i64.max) + u64(negative), PAST_INT64, 0)
            tags |= select(rounds_as_float64(size), PAST_FLOAT_DIGITS, 0)
    return tags
