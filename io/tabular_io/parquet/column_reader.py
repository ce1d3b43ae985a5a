"""The column reader: the steps that decode the selected rows of a block into a vector.

A block is read a piece at a time, a piece being its rows in one page. Levels and codes come down to
one list of places in the page or the dictionary, so that a single gather serves for selections,
nulls and dictionaries alike. A null row gets the value of a neighbour.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tabular.column.vectors import Entries
from tabular.devices.steps import Flow
from tabular.formats.scan.block_source import Position
from tabular.jit import Array, Const, i32, i64, kernel, u8, u32, u64
from tabular.jit.language import (
    address_of,
    array_at,
    bitmask,
    can_permute,
    copy,
    load,
    load_vector,
    permute,
    point,
    prefetch,
    select,
    splat,
    store,
    type_of,
)
from tabular.text.parsing.utf8 import first_invalid
from tabular_io.parquet.cursor import (
    At,
    Buffer,
    Morsel,
    Routine,
    bytes_at,
    call,
    room,
)
from tabular_io.parquet.levels import rank, spread_all, spread_some
from tabular_io.parquet.rle import LANES

#: The uint32s for each row of a block in the scratch vector: picks, codes twice, starts, stops.
SCRATCH_WIDTH = 7
_PICKS, _UNPACKED, _CODES, _SPANS = range(4)
_MORSEL_WORDS = len(Morsel)
# Unpacking a code by itself costs as much as unpacking so many in a vector.
_SPARSE = 16
_TOO_FEW = "it has fewer values than its header says"


@kernel
def _scratch(cursor: Array, part: int) -> int:
    return int(cursor[At.SCRATCH] + 4 * part * cursor[At.SCRATCH_ROWS])


@kernel
def _unpack(cursor: Array, stream: int, first: int, count: int, target: int) -> bool:
    cursor[At.STREAM], cursor[At.FIRST], cursor[At.COUNT] = stream, first, count
    cursor[At.TARGET] = target
    return call(cursor, Routine.UNPACK)


@kernel
def next_piece(cursor: Array) -> None:
    """Describe the piece that starts at the block's row `DONE`, and fill in its validity."""
    done, count = cursor[At.DONE], cursor[At.SELECTED] - cursor[At.DONE]
    morsel = array_at(cursor[At.MORSELS] + 8 * _MORSEL_WORDS * cursor[At.MORSEL], 2, i64)
    picks = select(cursor[At.SELECTION], cursor[At.SELECTION] + 4 * done, 0)
    selection = array_at(picks, count, u32)
    start = morsel[Morsel.FIRST_ROW] + cursor[At.BLOCK_START]
    row = cursor[At.SOUGHT] = start + (i64(selection[0]) if picks else done)
    # The streams of a page cannot go back, so a row that has been passed starts the chunk anew.
    is_ahead = (cursor[At.GROUP] == morsel[Morsel.GROUP]) & (cursor[At.UNREAD_ROW] <= row)
    if not is_ahead:
        cursor[At.GROUP], cursor[At.UNREAD_ROW] = -1, 0
    if (~is_ahead | (row >= cursor[At.NEXT_ROW])) and not call(cursor, Routine.OPEN_PAGE):
        return
    span = count = min(count, cursor[At.NEXT_ROW] - row)
    if picks:
        while start + i64(selection[count - 1]) >= cursor[At.NEXT_ROW]:
            count -= 1
        span = start + i64(selection[count - 1]) + 1 - row
    is_joined = (cursor[At.IS_CODED] == 0) | (cursor[At.ANY_PLAIN] != 0)
    if is_joined & (cursor[At.WIDTH] == 0) & (count < cursor[At.SELECTED]):
        size = cursor[At.JOINED_SIZE] + cursor[At.VALUES_SIZE] + cursor[At.DICTIONARY_SIZE]
        if not room(cursor, Buffer.JOINED, size):
            return
    cursor[At.PIECE_ROWS], cursor[At.UNREAD_ROW] = count, row + span
    # From here on the piece lies among the `span` values from the page's `first` on.
    first, skew = row - cursor[At.PAGE_ROW], select(picks, row - start, 0)
    picks = select(count == span, 0, picks)
    if cursor[At.LEVELS]:
        repetitions = cursor[At.LEVELS] + 4 * done
        definitions = repetitions + 4 * cursor[At.SCRATCH_ROWS]
        if not _unpack(cursor, At.REPETITION_RUNS, first, span, repetitions):
            return
        if cursor[At.HAS_NULLS] and not _unpack(
            cursor, At.DEFINITION_RUNS, first, span, definitions
        ):
            return
    present, row, is_dense = span, first, False
    if cursor[At.HAS_NULLS]:
        first = rank(cursor[At.BITMAP], cursor[At.RANKS], row)[0]
        present = rank(cursor[At.BITMAP], cursor[At.RANKS], row + span)[0] - first
    valid = array_at(cursor[At.VALID] + done, count + 16, u8)
    if present < span:
        assert cursor[At.VALID], "it has a null, but the footer says that there is none"
        spread = array_at(_scratch(cursor, _PICKS), count + 16, u32)
        if picks:
            spread_some(cursor, selection[:count], row - skew, first, present, spread, valid)
        else:
            spread_all(cursor, row, count, present, spread, valid)
        is_dense, picks, skew = picks == 0, address_of(spread), 0
    elif cursor[At.VALID]:
        for k in range(count):
            valid[k] = 1
    cursor[At.PICKS], cursor[At.SHIFT] = picks, first - select(picks, skew, 0)
    cursor[At.FIRST], cursor[At.COUNT] = first, present
    cursor[At.IS_LOOKUP] = cursor[At.IS_CODED] | i64(present == 0)
    if cursor[At.IS_LOOKUP]:
        _read_codes(cursor, first, present, count, is_dense)
    else:
        assert (first + present) * cursor[At.WIDTH] <= cursor[At.VALUES_SIZE], _TOO_FEW


@kernel
def _read_codes(cursor: Array, first: int, span: int, count: int, is_dense: bool) -> None:
    """Have the piece's picks be places in the dictionary. If `is_dense`, they rise by 0 or 1."""
    picks, shift = cursor[At.PICKS], cursor[At.SHIFT]
    target = select(
        cursor[At.CODES], cursor[At.CODES] + 4 * cursor[At.DONE], _scratch(cursor, _CODES)
    )
    codes, highest = array_at(target, count + 16, u32), splat(u32(0), 16)
    cursor[At.PICKS], cursor[At.SHIFT] = target, 0
    if span == 0:
        for k in range(count):
            codes[k] = 0
        return
    if count * _SPARSE < span:
        cursor[At.STREAM], cursor[At.FIRST], cursor[At.COUNT] = At.CODE_RUNS, shift, count
        cursor[At.SOURCE], cursor[At.TARGET] = picks, target
        if not call(cursor, Routine.PICK):
            return
    else:
        unpacked = select(picks, _scratch(cursor, _UNPACKED), target)
        if not _unpack(cursor, At.CODE_RUNS, first, span, unpacked):
            return
        found, places, k = array_at(unpacked, span + 16, u32), array_at(picks, count + 16, u32), 0
        if can_permute(u32, 16) and is_dense:
            while k < count:
                near = load_vector(places, k, 16) - places[k]
                store(codes, k, permute(load_vector(found, places[k], 16), near))
                k += 16
        elif picks:
            _gather(codes, found, places[:count], shift - first, 1)
    store(codes, count, highest)
    k = 0
    while k < count:
        highest, k = max(highest, load_vector(codes, k, 16)), k + 16
    assert not bitmask(highest >= u32(cursor[At.DICTIONARY_COUNT])), (
        "a code is not in the dictionary"
    )


@kernel
def _gather(out: Array, values: Array, picks: Array, shift: int, parts: int) -> None:
    """Written out, since LLVM would choose gather instructions, which are slower."""
    k = 0
    while k + 8 <= len(picks):
        for j in (0, 2, 4, 6):
            pair = load(picks, k + j, u64)
            for half, pick in enumerate((pair & 0xFFFF_FFFF, pair >> 32)):
                value = load_vector(values, (shift + i64(pick)) * parts, parts)
                store(out, (k + j + half) * parts, value)
        k += 8
    for j in range(k, min(k + 7, len(picks))):
        store(out, j * parts, load_vector(values, (shift + i64(picks[j])) * parts, parts))


@kernel
def _look_up_few(out: Array, dictionary: int, picks: int, count: int, words: int) -> None:
    """`_gather` from a dictionary that fits in two registers, with values of so many uint32s."""
    table, codes = array_at(dictionary, 32, u32), array_at(picks, count + 16, u32)
    low, high, lanes = (
        load_vector(table, 0, 16),
        load_vector(table, 16, 16),
        load_vector(LANES, 0, 16),
    )
    k = 0
    while k < count:
        places = load_vector(codes, k, 16)
        if words == 2:
            places = 2 * permute(places, lanes >> 1) + (lanes & 1)
        store(out, k, select(places < 16, permute(low, places), permute(high, places)))
        k += 16 // words


class Block(NamedTuple):
    """The registers that the step of any column takes. One that is empty stands for none."""

    cursor: Any
    position: Any
    selection: Any
    size: Any
    scratch: Any
    valid: Any
    #: For a nested column, the repetition levels of a block and then its definition levels.
    levels: Any


@kernel
def _start_block(block: Block) -> tuple[Array, Array]:
    cursor, position, selection, count, scratch, valid, levels = block
    cursor[At.SELF], cursor[At.SELECTED] = address_of(cursor), count[0]
    cursor[At.MORSEL], cursor[At.BLOCK_START] = position[Position.MORSEL], position[Position.START]
    cursor[At.SELECTION] = select(len(selection), address_of(selection), 0)
    cursor[At.VALID] = select(len(valid), address_of(valid), 0)
    cursor[At.LEVELS] = select(len(levels), address_of(levels), 0)
    cursor[At.SCRATCH], cursor[At.SCRATCH_ROWS] = address_of(scratch), len(scratch) // SCRATCH_WIDTH
    return cursor, count


@kernel
def read_fixed(block: Block, out: Array, values: Array, parts: Const[int]) -> int:
    """Point `values` at the rows, which are in `out` unless they lie just so in the page."""
    cursor, count = _start_block(block)
    kind = type_of(out)
    point(values, out)
    while cursor[At.DONE] < count[0]:
        if not call(cursor, Routine.NEXT_PIECE):
            return Flow.SERVICE
        done, rows, shift = cursor[At.DONE], cursor[At.PIECE_ROWS], cursor[At.SHIFT]
        source = array_at(cursor[At.VALUES], cursor[At.VALUES_SIZE] // kind.size, kind)
        if cursor[At.IS_LOOKUP]:
            size = max(cursor[At.DICTIONARY_COUNT], 1) * parts
            source = array_at(cursor[At.DICTIONARY], size, kind)
        is_few = (cursor[At.IS_LOOKUP] != 0) & (len(source) * kind.size <= 128)
        if can_permute(u32, 16) and parts == 1 and kind.size >= 4 and is_few:
            _look_up_few(out[done:], address_of(source), cursor[At.PICKS], rows, kind.size // 4)
        elif cursor[At.PICKS]:
            _gather(
                out[done * parts :], source, array_at(cursor[At.PICKS], rows, u32), shift, parts
            )
        elif rows == count[0]:
            point(values, source[shift * parts : (shift + rows) * parts])
        else:
            copy(out, done * parts, source, shift * parts, rows * parts)
        cursor[At.DONE] = done + rows
    cursor[At.DONE] = 0
    return Flow.NEXT


@kernel
def read_text(block: Block, codes: Array, spans: Array, entries: Entries) -> int:
    """`spans` has two int64s for each row of a block."""
    cursor, count = _start_block(block)
    cursor[At.CODES], cursor[At.SPANS] = address_of(codes), address_of(spans)
    while cursor[At.DONE] < count[0]:
        if not call(cursor, Routine.NEXT_PIECE):
            return Flow.SERVICE
        cursor[At.ANY_CODED] |= cursor[At.IS_LOOKUP]
        is_last = cursor[At.DONE] + cursor[At.PIECE_ROWS] == count[0]
        is_plain = (cursor[At.IS_LOOKUP] == 0) | is_last & (cursor[At.ANY_PLAIN] != 0)
        if is_plain and not call(cursor, Routine.PLAIN_TEXT):
            return Flow.SERVICE
        cursor[At.DONE] += cursor[At.PIECE_ROWS]
    size, first, second = count[0], address_of(spans), cursor[At.SCRATCH_ROWS]
    data, version = bytes_at(cursor[At.TARGET], cursor[At.TARGET_SIZE]), 0
    if not cursor[At.ANY_PLAIN]:
        first, second = cursor[At.DICTIONARY_SPANS], max(cursor[At.DICTIONARY_COUNT], 1)
        data = bytes_at(cursor[At.DICTIONARY], cursor[At.DICTIONARY_SIZE])
        size, version = second, cursor[At.GROUP] + 1
    point(entries.data, data)
    point(entries.starts, array_at(first, size, i64))
    point(entries.stops, array_at(first + 8 * second, size, i64))
    entries.version[0] = version
    cursor[At.DONE] = cursor[At.ANY_CODED] = cursor[At.ANY_PLAIN] = cursor[At.JOINED_SIZE] = 0
    return Flow.NEXT


@kernel
def plain_text(cursor: Array) -> None:
    """Note where a piece's strings are. After a block's last, `TARGET` is where they count from."""
    done, rows, count = cursor[At.DONE], cursor[At.PIECE_ROWS], cursor[At.SELECTED]
    most, picks, first = cursor[At.SCRATCH_ROWS], cursor[At.PICKS], cursor[At.FIRST]
    spans, codes = array_at(cursor[At.SPANS], 2 * most, i64), array_at(cursor[At.CODES], most, i32)
    joined = array_at(
        cursor[At.BUFFERS + 2 * Buffer.JOINED], cursor[At.BUFFERS + 2 * Buffer.JOINED + 1], u8
    )
    used, k = cursor[At.JOINED_SIZE], done
    if not cursor[At.IS_LOOKUP]:
        target = select(picks, _scratch(cursor, _SPANS), address_of(spans) + 8 * done)
        cursor[At.TARGET], cursor[At.TARGET_SIZE] = target, most
        if not call(cursor, Routine.SPLIT_TEXT):
            return
        # Strings that are not selected are checked too, unless that is far more work.
        is_sparse = rows * _SPARSE < cursor[At.COUNT]
        if cursor[At.IS_UNCHECKED] and not is_sparse and not call(cursor, Routine.CHECK_UTF8):
            return
        found, shift = array_at(target, 2 * most, i64), cursor[At.SHIFT] - first
        while (picks != 0) & (k < done + rows):
            place = shift + i64(array_at(picks, rows, u32)[k - done])
            is_valid = not cursor[At.VALID] or array_at(cursor[At.VALID], count, u8)[k] == 1
            spans[k], spans[most + k] = found[place], found[select(is_valid, most, 0) + place]
            k += 1
        cursor[At.TARGET], cursor[At.COUNT] = address_of(spans) + 8 * done, rows
        if cursor[At.IS_UNCHECKED] and is_sparse and not call(cursor, Routine.CHECK_UTF8):
            return
        cursor[At.TARGET], cursor[At.TARGET_SIZE] = cursor[At.VALUES], cursor[At.VALUES_SIZE]
        cursor[At.ANY_PLAIN] = 1
        if rows < count:
            start, stop = spans[done], cursor[At.STRINGS_SIZE]
            copy(joined, used, array_at(cursor[At.VALUES], stop, u8), start, stop - start)
            k = done
            while k < done + rows:
                for at in (k, most + k):
                    store(spans, at, load_vector(spans, at, 8) + (used - start))
                store(codes, k, splat(i32(-1), 8))
                k += 8
            used = cursor[At.JOINED_SIZE] = used + stop - start
    if done + rows < count:
        return
    if cursor[At.ANY_CODED]:
        size, entries = cursor[At.DICTIONARY_SIZE], max(cursor[At.DICTIONARY_COUNT], 1)
        copy(joined, used, array_at(cursor[At.DICTIONARY], size, u8), 0, size)
        found, k = array_at(cursor[At.DICTIONARY_SPANS], 2 * entries, i64), 0
        while k < count:
            if codes[k] >= 0:
                spans[k], spans[most + k] = used + found[codes[k]], used + found[entries + codes[k]]
            k += 1
        used += size
    if rows < count:
        cursor[At.TARGET], cursor[At.TARGET_SIZE] = address_of(joined), used
    k = 0
    while k < count:
        store(codes, k, load_vector(LANES, 0, 16) + u32(k))
        k += 16


@kernel
def split_text(cursor: Array) -> None:
    """Find `COUNT` plain strings of `VALUES`, from number `FIRST` on.

    Their starts go to `TARGET`, and their stops `TARGET_SIZE` words further. `IS_UNCHECKED` is
    set unless they are binary or ASCII.
    """
    count, second, size = cursor[At.COUNT], cursor[At.TARGET_SIZE], cursor[At.VALUES_SIZE]
    data, spans = (
        bytes_at(cursor[At.VALUES], size),
        array_at(cursor[At.TARGET], second + count, i64),
    )
    position, k = cursor[At.STRINGS_SIZE], cursor[At.STRINGS_READ] - cursor[At.FIRST]
    while (k < 0) & (position <= size):
        position, k = position + 4 + i64(load(data, position, u32)), k + 1
    start = position
    while (k < count) & (position <= size):
        prefetch(data, position + 1024)
        spans[k] = position + 4
        position = spans[second + k] = position + 4 + i64(load(data, position, u32))
        k += 1
    assert position <= size, _TOO_FEW
    cursor[At.STRINGS_READ], cursor[At.STRINGS_SIZE] = cursor[At.FIRST] + count, position
    # This looks at the lengths too, which only costs a closer look.
    bits, is_string = splat(u8(0), 64), cursor[At.IS_STRING] != 0
    while (start + 64 < position) & is_string:
        bits, start = bits | load_vector(data, start, 64), start + 64
    last = bitmask(load_vector(data, start, 64) >= 0x80) & ~(~u64(0) << u64(position - start))
    cursor[At.IS_UNCHECKED] = i64(is_string & (bitmask(bits >= 0x80) | last != 0))


@kernel
def check_utf8(cursor: Array) -> None:
    """Check `COUNT` strings that are listed as `split_text` lists them.

    Neighbours are checked in one go, with zeros in place of the lengths between them.
    """
    count, second = cursor[At.COUNT], cursor[At.TARGET_SIZE]
    data = array_at(cursor[At.VALUES], cursor[At.VALUES_SIZE], u8)
    spans, k = array_at(cursor[At.TARGET], second + count, i64), 0
    while k < count:
        first, k = k, k + 1
        while k < count and spans[k] == spans[second + k - 1] + 4:
            if load(data, spans[k] - 4, u32) != spans[second + k] - spans[k]:
                break  # a null
            store(data, spans[k] - 4, u32(0))
            k += 1
        is_valid = first_invalid(data, spans[first], spans[second + k - 1]) < 0
        assert is_valid, "its text is not UTF-8"
        while first + 1 < k:
            first += 1
            store(data, spans[first] - 4, u32(spans[second + first] - spans[first]))
