"""String concatenation, repetition, padding, reversal and case conversion."""

from __future__ import annotations

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.broadcast import joint_validity, row_count
from tabular.column.layouts import nulls
from tabular.devices.cpu import empty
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
from tabular.functions.scalar.strings.string_kernels import (
    Text,
    append,
    check_room,
    compute_column,
    forward,
    from_text_and_counts,
    from_texts,
    is_ascii,
    lengths_of,
    span,
    text_of,
    used_bytes,
)
from tabular.jit import Array, Scalar, i64, kernel, u8
from tabular.jit.language import copy, grid, select, type_of


def _concat_type(*kinds: DataType, separator: str = "", ignore_nulls: bool = False) -> DataType:
    require_text(*kinds)
    require_string("the separator", separator)
    if not kinds:
        raise SchemaError("joining text takes at least one value")
    return types.string


@function("str.concat", _concat_type, keeps_nulls=False)
def concat_texts(*texts: Column, separator: str = "", ignore_nulls: bool = False) -> BytesColumn:
    """The texts of each row end to end. A null makes the row null, unless it is ignored."""
    rows, between = row_count(*texts), np.frombuffer(separator.encode(), np.uint8)
    parts = [nulls(types.string, 1) if x.type is types.null else plain(x) for x in texts]
    columns = [part for part in parts if isinstance(part, BytesColumn)]
    sizes = np.zeros(rows, np.int64)
    for column in columns:
        size = np.diff(column.offsets.numpy()) + len(between)
        sizes += size if column.valid is None else size * column.valid
    offsets = offsets_of(np.maximum(sizes - len(between), 0))
    check_room(offsets[-1])
    out, ends = empty(int(offsets[-1]), np.uint8), np.full(rows, -1)
    for column in columns:
        _extend_rows(text_of(column), column.valid, between, offsets, ends, out)
    return BytesColumn(types.string, offsets, out, None if ignore_nulls else joint_validity(*texts))


@null_if_any("str.repeat", from_text_and_counts, can_fail=True, sql=["repeat"])
def repeat_text(text: BytesColumn, times: Column) -> Column:
    return _cycled(text, np.diff(text.offsets.numpy()), _wanted(text, counts_of(times)), 0)


def _pad_type(kind: DataType, length: DataType, fill: DataType, at_end: bool) -> DataType:
    require_text(fill)
    return from_text_and_counts(kind, length)


@null_if_any("str.pad", _pad_type, can_fail=True)
def pad(text: BytesColumn, length: Column, fill: BytesColumn, at_end: bool) -> Column:
    """At least `length` characters, the new ones taken from `fill` in turn; null if it has none."""
    missing, period = _wanted(text, counts_of(length) - lengths_of(text)), lengths_of(fill)
    whole, rest = np.divmod(missing * (period > 0), np.maximum(period, 1))
    padding = _cycled(fill, np.diff(fill.offsets.numpy()), whole, rest)
    padding = padding.with_validity((period > 0) | (missing == 0))
    return concat_texts(text, padding) if at_end else concat_texts(padding, text)


@null_if_any("str.zfill", from_text_and_counts, can_fail=True)
def zfill(text: BytesColumn, length: Column) -> BytesColumn:
    """At least `length` characters, with zeros after any sign."""
    missing = _wanted(text, counts_of(length) - lengths_of(text))
    check_room(missing.sum(dtype=np.float64))
    offsets = offsets_of(np.diff(text.offsets.numpy()) + missing)
    out = np.full(offsets[-1], ord("0"), np.uint8)
    _fill_zeros(text_of(text), offsets, out)
    return BytesColumn(types.string, offsets, out)


@null_if_any("str.reverse", from_texts(types.string), sql=["reverse"])
def reverse(text: BytesColumn) -> Column:
    offsets, data = text.offsets.numpy() - text.span[0], used_bytes(text)
    out = empty(len(data), np.uint8)
    _reverse(offsets, data, out)
    return BytesColumn(types.string, offsets, out)


@null_if_any(
    "str.change_case",
    from_texts(types.string),
    sql=alias("lower", "lcase", case="lower") | alias("upper", "ucase", case="upper"),
)
def change_case(text: BytesColumn, case: str) -> BytesColumn:
    """In "lower", "upper" or "title" case."""
    if case == "title" or not is_ascii(text):
        changed = compute_column(f"utf8_{case}", text)
        assert isinstance(changed, BytesColumn)
        return changed
    data = used_bytes(text)
    out = empty(len(data), np.uint8)
    _flip_case(data, np.uint8(ord("A" if case == "lower" else "a")), out)
    return BytesColumn(types.string, text.offsets.numpy() - text.span[0], out, text.validity)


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
    return BytesColumn(types.string, offsets, out)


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
def _extend_rows(
    text: Text, valid: Array | None, between: Array, offsets: Array, ends: Array, out: Array
) -> None:
    """Add to each row of `out`. Its end is -1 until it has been given something."""
    for i in range(len(ends)):
        if valid is None or valid[i * text.step]:
            position = max(ends[i], offsets[i])
            for k in range(select(ends[i] < 0, 0, len(between))):
                out[position] = between[k]
                position += 1
            start, stop = span(text, i)
            copy(out, position, text.data, start, stop - start)
            ends[i] = position + stop - start


@kernel
def _fill_zeros(text: Text, offsets: Array, out: Array) -> None:
    for i in range(len(offsets) - 1):
        start, stop = span(text, i)
        if start < stop and text.data[start] in (43, 45):  # + and -
            out[offsets[i]] = text.data[start]
            start += 1
        copy(out, offsets[i + 1] - (stop - start), text.data, start, stop - start)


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
def _flip_case(data: Array, letter_a: Scalar, out: Array) -> None:
    for i in grid(len(data)):
        out[i] = data[i] ^ select(data[i] - letter_a < 26, u8(32), u8(0))


@kernel
def _first_code_points(text: Text, points: Array) -> None:
    for i in range(len(points)):
        start, stop = span(text, i)
        size = min(forward(text.data, start, stop, 1) - start, 4)
        if size:
            point = i64(text.data[start]) & (0x7F if size == 1 else 0x7F >> size)
            for k in range(1, size):
                point = point << 6 | i64(text.data[start + k] & 0x3F)
            points[i] = type_of(points)(point)
