"""String concatenation, repetition, padding, reversal and case conversion."""

from __future__ import annotations

from enum import IntEnum
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.broadcast import joint_validity, row_count
from tabular.column.layouts import nulls
from tabular.column.vectors import TextVector, Vector
from tabular.devices.cpu import empty
from tabular.devices.steps import PADDING, Flow, StepProgram
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import (
    counts_of,
    null_if_any,
    plain,
    require_string,
    require_text,
)
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.spans import offsets_of
from tabular.functions.scalar.string_loops import (
    EntryResults,
    Strings,
    TextBuffer,
    add_joint_validity,
    add_row_strings,
    append,
    check_room,
    is_present_constant,
    lie_close,
    strings_of,
    with_constants,
)
from tabular.functions.scalar.strings.string_kernels import (
    Text,
    add_built_text,
    build_text,
    compute_column,
    continues,
    decode_point,
    forward,
    from_bytes_and_counts,
    from_text_and_counts,
    from_texts,
    lengths_of,
    next_point,
    span,
    text_of,
    used_bytes,
)
from tabular.jit import Array, Register, Scalar, i64, kernel, u8, u32
from tabular.jit.language import (
    address_of,
    array_at,
    bitmask,
    copy,
    grid,
    leading_zeros,
    load_vector,
    select,
    splat,
    store,
    trailing_zeros,
    type_of,
)


class _Part(IntEnum):
    """The words that describe a text to concatenate, so that one kernel takes any number."""

    DATA = 0
    DATA_SIZE = 1
    STARTS = 2
    STOPS = 3
    ROWS = 4
    #: 0 if no row is null.
    VALID = 5


_PART_WORDS = len(_Part)
# No character from here on has cases.
_CASED_POINTS = 0x20000
#: The first ASCII letter that changes, and the UTF-8 of what each other code point becomes. That is
#: 0 if its length changes, and until some text that is not ASCII has been met.
_CASES = {
    case: (np.uint8(ord(letter)), np.zeros(_CASED_POINTS, np.uint32))
    for case, letter in (("lower", "A"), ("upper", "a"))
}


def _concat_type(*kinds: DataType, separator: str = "", ignore_nulls: bool = False) -> DataType:
    require_string("the separator", separator)
    if not kinds:
        raise SchemaError("joining text takes at least one value")
    if all(kind is types.binary for kind in kinds):
        return types.binary
    require_text(*kinds)
    return types.string


def _add_concat(
    program: StepProgram,
    count: Register,
    *texts: Vector | Column,
    separator: str = "",
    ignore_nulls: bool = False,
) -> Vector | None:
    vectors = [text for text in texts if isinstance(text, TextVector)]
    if not vectors or len(vectors) + sum(map(is_present_constant, texts)) < len(texts):
        return None
    is_by_entry = len(vectors) == 1 and not (ignore_nulls and vectors[0].valid)
    each = EntryResults(program, count, vectors[0], np.int64, np.int64, by_row=not is_by_entry)
    table, valid = program.array(_PART_WORDS * len(texts), np.int64), None
    for k, text in enumerate(texts):
        if isinstance(text, TextVector):
            strings = each.strings if text is vectors[0] else add_row_strings(program, count, text)
            program.add(_describe_part, strings, text.valid if ignore_nulls else None, table, k)
            valid = add_joint_validity(program, count, valid, None if ignore_nulls else text.valid)
        elif isinstance(text, Column):
            program.add(_describe_part, strings_of(text), None, table, k)
    between, out = np.frombuffer(separator.encode(), np.uint8), TextBuffer.new(program)
    grow = partial(out.grow, count)
    program.add(_concatenate, each.strings.stops, table, between, out, *each.results, service=grow)
    return each.text(Strings(out.data, *each.results), valid)


@function("str.concat", _concat_type, keeps_nulls=False, add_steps=_add_concat)
def concat_texts(*texts: Column, separator: str = "", ignore_nulls: bool = False) -> BytesColumn:
    """The texts of each row end to end. A null makes the row null, unless it is ignored."""
    rows, between = row_count(*texts), np.frombuffer(separator.encode(), np.uint8)
    parts = [nulls(types.string, 1) if x.type is types.null else plain(x) for x in texts]
    columns = [part for part in parts if isinstance(part, BytesColumn)]
    strings, table = list(map(strings_of, columns)), empty(_PART_WORDS * len(columns), np.int64)
    most = len(between) * rows * len(columns)
    for k, column in enumerate(columns):
        _describe_part(strings[k], column.valid, table, k)
        most += len(used_bytes(column)) * (1 if len(column) == rows else rows)
    check_room(most)
    offsets, out = np.zeros(rows + 1, np.int64), empty(most, np.uint8)
    buffer = TextBuffer(out, np.zeros(1, np.int64))
    _concatenate(offsets[1:], table, between, buffer, offsets[:-1], offsets[1:])
    out = out[: offsets[-1]]
    return BytesColumn(
        columns[0].type, offsets, out, None if ignore_nulls else joint_validity(*texts)
    )


@null_if_any("str.repeat", from_bytes_and_counts, can_fail=True)
def repeat_text(text: BytesColumn, times: Column) -> Column:
    return _cycled(text, np.diff(text.offsets.numpy()), _wanted(text, counts_of(times)), 0)


def _pad_type(kind: DataType, length: DataType, fill: DataType, at_end: bool) -> DataType:
    require_text(fill)
    return from_text_and_counts(kind, length)


@null_if_any("str.pad", _pad_type, can_fail=True)
def pad(text: BytesColumn, length: Column, fill: BytesColumn, at_end: bool) -> Column:
    """At least `length` characters, the new ones taken from `fill` in turn; null if it has none."""
    if len(fill) == len(used_bytes(fill)) == 1:
        return _pad_with_byte(text, length, used_bytes(fill)[0], at_end, False)
    missing, period = _wanted(text, counts_of(length) - lengths_of(text)), lengths_of(fill)
    whole, rest = np.divmod(missing * (period > 0), np.maximum(period, 1))
    padding = _cycled(fill, np.diff(fill.offsets.numpy()), whole, rest)
    padding = padding.with_validity((period > 0) | (missing == 0))
    return concat_texts(text, padding) if at_end else concat_texts(padding, text)


@null_if_any("str.zfill", from_text_and_counts, can_fail=True)
def zfill(text: BytesColumn, length: Column) -> BytesColumn:
    """At least `length` characters, with zeros after any sign."""
    return _pad_with_byte(text, length, ord("0"), False, True)


def _pad_with_byte(
    text: BytesColumn, length: Column, byte: int, at_end: bool, after_sign: bool
) -> BytesColumn:
    offsets = empty(len(text) + 1, np.int64)
    check_room(
        _padded_offsets(text_of(text), text.valid, lengths_of(text), counts_of(length), offsets)
    )
    out = empty(int(offsets[-1]), np.uint8)
    _pad(text_of(text), u8(byte), at_end, after_sign, offsets, out)
    return BytesColumn(types.string, offsets, out)


@null_if_any("str.reverse", from_texts(types.string))
def reverse(text: BytesColumn) -> Column:
    offsets, data = text.offsets.numpy() - text.span[0], used_bytes(text)
    out = empty(len(data), np.uint8)
    _reverse(offsets, data, out)
    return BytesColumn(types.string, offsets, out)


def add_change_case(
    program: StepProgram, count: Register, text: TextVector, case: str
) -> TextVector:
    """In "lower" or "upper" case."""
    fallback = partial(_change_case_by_arrow, case=case)
    return add_built_text(program, count, text, fallback, _change_case, *_CASES[case])


@with_constants
def _add_change_case(
    program: StepProgram, count: Register, text: TextVector, case: str
) -> Vector | None:
    return add_change_case(program, count, text, case) if case in _CASES else None


@null_if_any(
    "str.change_case",
    from_texts(types.string),
    sql=alias("lower", "lcase", case="lower") | alias("upper", "ucase", case="upper"),
    add_steps=_add_change_case,
)
def change_case(text: BytesColumn, case: str) -> BytesColumn:
    """In "lower", "upper" or "title" case."""
    room = len(used_bytes(text)) + PADDING
    changed = build_text(text, room, _change_case, *_CASES[case]) if case in _CASES else None
    if changed is None:
        return _change_case_by_arrow(text, case)
    return changed.with_validity(text.valid)


def _change_case_by_arrow(text: BytesColumn, case: str) -> BytesColumn:
    """Arrow has Unicode's tables. The first call copies them into `_CASES`."""
    if case in _CASES and not (table := _CASES[case][1])[-1]:
        points = np.r_[0x80:0xD800, 0xE000:_CASED_POINTS].astype("<u4")
        data = np.frombuffer(points.tobytes().decode("utf-32-le").encode(), np.uint8)
        offsets = np.flatnonzero(np.append(data & 0xC0 != 0x80, True))
        cased = strings_of(compute_column(f"utf8_{case}", BytesColumn(types.string, offsets, data)))
        words = sliding_window_view(np.append(cased.data, data[:3]), 4)[cased.starts].view("<u4")
        table[points] = words[:, 0] * (cased.stops - cased.starts == np.diff(offsets))
    changed = compute_column(f"utf8_{case}", text)
    assert isinstance(changed, BytesColumn)
    return changed


@null_if_any(
    "str.code_point",
    from_texts(dtypes.int32),
    sql=alias("ascii", if_empty=0) | alias("unicode", "ord", if_empty=-1),
)
def code_point(text: BytesColumn, if_empty: int) -> Column:
    """The number of the first character."""
    points = np.full(len(text), if_empty, np.int32)
    _first_code_points(text_of(text), points)
    return FixedColumn(dtypes.int32, points)


def _wanted(text: Column, counts: Array) -> Array:
    """A count for each row, of none under a null and where it is negative."""
    return np.maximum(counts, 0) * (np.ones(len(text), bool) if text.valid is None else text.valid)


def _cycled(text: BytesColumn, sizes: Array, times: Array, extra: Array | int) -> BytesColumn:
    """Each row some times over, and then its first `extra` characters."""
    check_room((sizes * times.astype(np.float64)).sum())
    totals = sizes * times
    if np.any(extra):
        _add_prefix_sizes(text_of(text), np.asarray(extra), totals)
    offsets = offsets_of(totals)
    out = empty(int(offsets[-1]), np.uint8)
    _cycle(text_of(text), offsets, out)
    return BytesColumn(text.type, offsets, out)


@kernel
def _add_prefix_sizes(text: Text, characters: Array, totals: Array) -> None:
    for i in range(len(totals)):
        start, stop = span(text, i)
        totals[i] += forward(text.data, start, stop, characters[i]) - start


@kernel
def _cycle(text: Text, offsets: Array, out: Array) -> None:
    for i in range(len(offsets) - 1):
        start, stop = span(text, i)
        position, end = offsets[i], offsets[i + 1]
        while position < end:
            position = append(out, position, text.data, start, min(stop, start + end - position))


@kernel
def _describe_part(strings: Strings, valid: Array | None, table: Array, number: int) -> None:
    part = table[_PART_WORDS * number :]
    part[_Part.DATA], part[_Part.DATA_SIZE] = address_of(strings.data), len(strings.data)
    part[_Part.STARTS], part[_Part.STOPS] = address_of(strings.starts), address_of(strings.stops)
    part[_Part.ROWS] = len(strings.stops)
    part[_Part.VALID] = 0 if valid is None else address_of(valid)


@kernel
def _concatenate(
    rows: Array, table: Array, between: Array, out: TextBuffer, starts: Array, stops: Array
) -> int:
    """Make as many strings as `rows` is long, each from the parts that are not null there."""
    position = 0
    for i in range(len(rows)):
        starts[i], gap = position, 0
        for at in range(0, len(table), _PART_WORDS):
            part = table[at:]
            size = part[_Part.ROWS]
            k = min(i, size - 1)
            if part[_Part.VALID] and not array_at(part[_Part.VALID], size, u8)[k]:
                continue
            start = array_at(part[_Part.STARTS], size, i64)[k]
            stop = array_at(part[_Part.STOPS], size, i64)[k]
            if position + gap + stop - start > len(out.data):
                out.wanted[0] = position + gap + stop - start
                return Flow.SERVICE
            while gap:
                out.data[position] = between[len(between) - gap]
                position, gap = position + 1, gap - 1
            data = array_at(part[_Part.DATA], part[_Part.DATA_SIZE], u8)
            position, gap = append(out.data, position, data, start, stop), len(between)
        stops[i] = position
    return Flow.NEXT


@kernel
def _padded_offsets(
    text: Text, valid: Array | None, characters: Array, lengths: Array, offsets: Array
) -> float:
    """Also gives the total as a float, which cannot overflow."""
    total, offsets[0] = 0.0, 0
    for i in range(len(characters)):
        start, stop = span(text, i)
        missing = max(lengths[i if len(lengths) > 1 else 0] - characters[i], 0)
        size = stop - start + select(valid is None or valid[i], missing, 0)
        total, offsets[i + 1] = total + size, offsets[i] + size
    return total


@kernel
def _pad(
    text: Text, byte: Scalar, at_end: bool, after_sign: bool, offsets: Array, out: Array
) -> None:
    for i in range(len(offsets) - 1):
        (start, stop), position = span(text, i), offsets[i]
        missing = offsets[i + 1] - position - (stop - start)
        has_sign = after_sign and start < stop and text.data[start] in (43, 45)  # + and -
        cut = stop if at_end else start + has_sign
        position = append(out, position, text.data, start, cut)
        if missing <= 32 and position + 32 <= len(out):
            store(out, position, splat(byte, 32))
        else:
            for k in range(missing):
                out[position + k] = byte
        append(out, position + missing, text.data, cut, stop)


@kernel
def _reverse(offsets: Array, data: Array, out: Array) -> None:
    for i in range(len(offsets) - 1):
        position, stop = offsets[i], offsets[i + 1]
        while position < stop:
            after = forward(data, position, stop, 1)
            for k in range(after - position):
                out[offsets[i] + stop - after + k] = data[position + k]
            position = after


@kernel
def _change_case(
    strings: Strings, letter_a: Scalar, table: Array, out: TextBuffer, starts: Array, stops: Array
) -> int:
    """Copy the strings, and change them in place. It gives up on a code point that is not known."""
    rows, size = len(strings.stops), 0
    for i in range(rows):
        starts[i] = size
        size = stops[i] = size + strings.stops[i] - strings.starts[i]
    out.wanted[0] = size + PADDING
    if rows and size + PADDING > len(out.data):
        return Flow.SERVICE
    packed = out.data[:size]
    if lie_close(strings) and strings.stops[rows - 1] - strings.starts[0] == size:
        copy(packed, 0, strings.data, strings.starts[0], size)
    else:
        for i in range(rows):
            append(packed, starts[i], strings.data, strings.starts[i], strings.stops[i])
    bits = u8(0)
    for k in grid(size):
        bits |= packed[k]
        packed[k] ^= select(packed[k] - letter_a < 26, u8(32), u8(0))
    for base in range(0, select(bits < 128, 0, size), PADDING):
        leads = bitmask(load_vector(out.data, base, PADDING) >= 0xC0)
        while leads and base + trailing_zeros(leads) < size:
            position, leads = base + trailing_zeros(leads), leads & leads - 1
            length = min(leading_zeros(~packed[position]), size - position, 4)
            point = decode_point(packed, position, length)
            if point < len(table):
                for k in range(length):
                    # Under a null, a character may be cut short by the next string.
                    if not table[point] or (k and not continues(packed[position + k])):
                        return Flow.SERVICE
                    packed[position + k] = u8(table[point] >> u32(8 * k))
    return Flow.NEXT


@kernel
def _first_code_points(text: Text, points: Array) -> None:
    for i in range(len(points)):
        start, stop = span(text, i)
        if start < stop:
            points[i] = type_of(points)(next_point(text.data, start, stop)[0])
