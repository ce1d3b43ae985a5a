"""SQL's LIKE, and tests for a prefix or a suffix.

A pattern is cut at each `%` into parts. The first must start the text, the last must end it, and
each of the others takes the earliest place that it can, so nothing is ever tried twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.column.vectors import TextVector, Vector
from tabular.devices.cpu import empty
from tabular.devices.steps import PADDING, StepProgram
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import null_if_any, require_text
from tabular.functions.scalar.string_loops import (
    Loop,
    Strings,
    add_values,
    holds_at,
    lie_close,
    strings_of,
    with_constants,
)
from tabular.functions.scalar.strings.string_construction import add_change_case, change_case
from tabular.functions.scalar.strings.string_kernels import (
    backward,
    continues,
    find,
    forward,
    from_texts,
    per_pattern,
    rarest,
)
from tabular.jit import Array, Register, i64, kernel
from tabular.jit.language import bitmask, count_ones, grid, load_vector

#: Stands for `_` in a part. No UTF-8 has this byte.
_ANY = 0xFF
_SAMPLE_BYTES, _ROWS_AT_ONCE = 4096, 32


class _Pattern(NamedTuple):
    data: Array
    offsets: Array  # of the parts
    is_literal: Array | None  # whether each part is free of `_`; None if all are
    last_length: int  # in characters


def _like_type(
    *kinds: DataType, escape: str | None = None, ignore_case: bool = False, strict: bool = False
) -> DataType:
    require_text(*kinds)
    if escape and len(escape) > 1:
        raise SchemaError(f"the escape must be one character, not {escape!r}")
    return dtypes.bool_


@with_constants
def _add_like(
    program: StepProgram,
    count: Register,
    text: TextVector,
    pattern: Column,
    escape: str | None = None,
    ignore_case: bool = False,
    strict: bool = False,
) -> Vector | None:
    if strict:
        return None
    text = add_change_case(program, count, text, "lower") if ignore_case else text
    return add_match(program, count, text, parts_of(to_python(pattern)[0], escape, ignore_case))


@null_if_any("str.like", _like_type, add_steps=_add_like)
def like(
    text: BytesColumn,
    pattern: Column,
    escape: str | None = None,
    ignore_case: bool = False,
    strict: bool = False,
) -> Column:
    def match(rows: BytesColumn, wanted: str) -> Column:
        return match_like(rows, parts_of(wanted, escape, ignore_case))

    text = change_case(text, "lower") if ignore_case else text
    return per_pattern(match, text, pattern)


@with_constants
def _add_has_affix(
    program: StepProgram, count: Register, text: TextVector, affix: Column, at_end: bool
) -> Vector:
    return add_values(program, count, text, np.bool_, _test_affix, strings_of(affix), at_end)


@null_if_any(
    "str.has_affix",
    from_texts(dtypes.bool_),
    sql=alias("starts_with", "prefix", at_end=False) | alias("ends_with", "suffix", at_end=True),
    add_steps=_add_has_affix,
)
def has_affix(text: BytesColumn, affix: BytesColumn, at_end: bool) -> FixedColumn:
    flags = empty(len(text), np.bool_)
    _test_affix(strings_of(text), strings_of(affix), at_end, flags)
    return FixedColumn(dtypes.bool_, flags)


def parts_of(pattern: str, escape: str | None, ignore_case: bool = False) -> list[bytes]:
    parts, characters = [bytearray()], iter(pattern)
    for character in characters:
        if character == escape:
            if not (character := next(characters, "")):
                raise SchemaError(f"the pattern {pattern!r} ends with its escape character")
        elif character == "%":
            parts.append(bytearray())
            continue
        elif character == "_":
            parts[-1].append(_ANY)
            continue
        parts[-1] += (character.lower()[0] if ignore_case else character).encode()
    return list(map(bytes, parts))


def match_like(text: BytesColumn, parts: Sequence[bytes]) -> Column:
    """Whether each row is these parts, with anything between them."""
    (loop, *arguments), flags = _plan_match(parts), empty(len(text), np.bool_)
    loop(strings_of(text), *arguments, flags)
    return FixedColumn(dtypes.bool_, flags)


def add_match(
    program: StepProgram, count: Register, text: TextVector, parts: Sequence[bytes]
) -> Vector:
    """`match_like` as steps."""
    return add_values(program, count, text, np.bool_, *_plan_match(parts))


def _plan_match(parts: Sequence[bytes]) -> tuple[Loop, *tuple[Any, ...]]:
    data = np.frombuffer(b"".join(parts) + bytes(PADDING), np.uint8)
    offsets = np.array([0, *accumulate(map(len, parts))])
    is_literal = [_ANY not in part for part in parts]
    if len(parts) == 2 and all(is_literal) and not all(parts):
        return _test_affix, Strings(data, offsets[:1], offsets[2:]), not parts[0]
    last_length = sum(byte & 0xC0 != 0x80 for byte in parts[-1])
    pattern = _Pattern(
        data, offsets, None if all(is_literal) else np.array(is_literal), last_length
    )
    # A row is quickest turned down by its ends, and failing that by a search of all rows at once.
    runs = [run for part in parts for run in part.split(bytes([_ANY]))]
    clues = [] if runs[0] or runs[-1] else sorted(filter(None, runs), key=len, reverse=True)
    return _match_strings, pattern, strings_of(from_python(clues, types.binary))


@kernel
def _test_affix(strings: Strings, affixes: Strings, at_end: bool, flags: Array) -> None:
    step = i64(len(affixes.stops) > 1)
    for i in range(len(strings.stops)):
        start, stop, first = strings.starts[i], strings.stops[i], affixes.starts[i * step]
        size = affixes.stops[i * step] - first
        place = stop - size if at_end else start
        flags[i] = holds_at(strings.data, place, affixes.data, first, size, size <= stop - start)


@kernel
def _match_strings(strings: Strings, pattern: _Pattern, clues: Strings, flags: Array) -> None:
    data, starts, stops = strings
    for i in grid(len(stops)):
        flags[i] = False
    row, clue = 0, data[:0]
    if len(clues.stops) and lie_close(strings):
        clue = rarest(
            clues, data[starts[0] : min(starts[0] + _SAMPLE_BYTES, stops[len(stops) - 1])]
        )
    while row < len(stops):
        if len(clue):
            position = find(data, starts[row], stops[len(stops) - 1], clue)
            if position < 0:
                break
            while row + _ROWS_AT_ONCE <= len(stops):
                passed = count_ones(bitmask(load_vector(stops, row, _ROWS_AT_ONCE) <= position))
                row += passed
                if passed < _ROWS_AT_ONCE:
                    break
            while stops[row] <= position:
                row += 1
        flags[row] = _matches(data, starts[row], stops[row], pattern)
        row += 1


@kernel
def _matches(data: Array, start: int, stop: int, pattern: _Pattern) -> bool:
    bounds, last = pattern.offsets, len(pattern.offsets) - 2
    position = _end_of(pattern.data[: bounds[1]], data, start, stop)
    if position < 0 or last == 0:
        return position == stop
    ending = backward(data, position, stop, pattern.last_length)
    if _end_of(pattern.data[bounds[last] : bounds[last + 1]], data, ending, stop) != stop:
        return False
    for k in range(1, last):
        part = pattern.data[bounds[k] : bounds[k + 1]]
        is_literal = pattern.is_literal is None or pattern.is_literal[k]
        position = _end_of_earliest(part, is_literal, data, position, ending)
        if position < 0:
            return False
    return True


@kernel
def _end_of_earliest(part: Array, is_literal: bool, data: Array, start: int, stop: int) -> int:
    if is_literal:
        found = find(data, start, stop, part)
        return found if found < 0 else found + len(part)
    for position in range(start, stop):
        if not continues(data[position]):
            end = _end_of(part, data, position, stop)
            if end >= 0:
                return end
    return -1


@kernel
def _end_of(part: Array, data: Array, position: int, stop: int) -> int:
    """Where a part that starts at a position ends, or -1 if it is not there."""
    for k in range(len(part)):
        if position >= stop:
            return -1
        if part[k] == data[position]:
            position += 1
        elif part[k] == _ANY:
            position = forward(data, position, stop, 1)
        else:
            return -1
    return position
