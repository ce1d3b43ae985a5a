"""SQL's LIKE.

A pattern is cut at each `%` into parts. The first must start the text, the last must end it, and
each of the others takes the earliest place that it can, so nothing is ever tried twice.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import null_if_any, require_text
from tabular.functions.scalar.strings.string_construction import change_case
from tabular.functions.scalar.strings.string_kernels import (
    backward,
    continues,
    find,
    forward,
    per_pattern,
    text_of,
)
from tabular.jit import Array, kernel

#: Stands for `_` in a part. No UTF-8 has this byte.
_ANY = 0xFF


class _Pattern(NamedTuple):
    data: Array
    offsets: Array  # of the parts
    is_literal: Array  # whether each part is free of `_`
    last_length: int  # in characters


def _like_type(
    *kinds: DataType, escape: str | None = None, ignore_case: bool = False, strict: bool = False
) -> DataType:
    require_text(*kinds)
    if escape and len(escape) > 1:
        raise SchemaError(f"the escape must be one character, not {escape!r}")
    return dtypes.bool_


@null_if_any("str.like", _like_type)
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
    pattern = _Pattern(
        np.frombuffer(b"".join(parts), np.uint8),
        np.array([0, *accumulate(map(len, parts))]),
        np.array([_ANY not in part for part in parts]),
        sum(byte & 0xC0 != 0x80 for byte in parts[-1]),
    )
    # A row is quickest turned down by its ends, and failing that by a search of all rows at once.
    runs = [run for part in parts for run in part.split(bytes([_ANY]))]
    clue = b"" if runs[0] or runs[-1] else max(runs, key=len)
    offsets, data, _ = text_of(text)
    flags = np.zeros(len(text), np.bool_)
    _match_rows(offsets, data, pattern, np.frombuffer(clue, np.uint8), flags)
    return FixedColumn(dtypes.bool_, flags)


@kernel
def _match_rows(offsets: Array, data: Array, pattern: _Pattern, clue: Array, flags: Array) -> None:
    row, end = 0, offsets[len(flags)]
    while row < len(flags):
        if len(clue):
            position = find(data, offsets[row], end, clue)
            if position < 0:
                break
            while offsets[row + 1] <= position:
                row += 1
        flags[row] = _matches(data, offsets[row], offsets[row + 1], pattern)
        row += 1


@kernel
def _matches(data: Array, start: int, stop: int, pattern: _Pattern) -> bool:
    bounds, last = pattern.offsets, len(pattern.is_literal) - 1
    position = _end_of(pattern.data[: bounds[1]], data, start, stop)
    if position < 0 or last == 0:
        return position == stop
    ending = backward(data, position, stop, pattern.last_length)
    if _end_of(pattern.data[bounds[last] :], data, ending, stop) != stop:
        return False
    for k in range(1, last):
        part = pattern.data[bounds[k] : bounds[k + 1]]
        position = _end_of_earliest(part, pattern.is_literal[k], data, position, ending)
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
