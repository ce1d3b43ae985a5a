"""A table-driven parser for Thrift's compact protocol, in which Parquet writes its metadata.

It fills a table of integers, and makes no Python object for a field.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TypeAlias

import numpy as np

from tabular.jit import Array, i64, kernel
from tabular.jit.language import local_array
from tabular_io.parquet.varint import read_varint

#: The field ids that lead to a value. Lists on the way do not count.
FieldPath: TypeAlias = tuple[int, ...]

#: What a table holds for a field that is not there.
ABSENT = -(2**62)
_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 7, 8, 9, 10, 12
_DEEPEST = 12
_MALFORMED, _NO_ROOM = -1, -2
# An action holds a column plus one, this flag, and the start of the actions for a struct's fields.
_COLUMN, _STARTS_ROWS, _STATE_SHIFT = 0xFF, 0x100, 16
_FIELDS = 32
_ROOT = _FIELDS << _STATE_SHIFT


class StructParser:
    """Puts each wanted field of a struct in its column of a table.

    The struct is row 0, and each item of the lists at `row_lists` starts a row. Bytes, a struct and
    a list of structs are noted as a place; a list of small numbers is noted as a set of bits.
    """

    def __init__(
        self, columns: Mapping[FieldPath, int], row_lists: Collection[FieldPath] = ()
    ) -> None:
        self._width = max(columns.values()) + 1
        parents = dict.fromkeys(path[:k] for path in columns for k in range(len(path)))
        # The first actions are for the structs of which nothing is wanted.
        states = {path: _FIELDS * k for k, path in enumerate(parents, 1)}
        self._actions = np.zeros(_FIELDS * (len(states) + 1), np.int64)
        for path in {*columns, *states} - {()}:
            self._actions[states[path[:-1]] + path[-1]] = (
                columns.get(path, -1) + 1
                | _STARTS_ROWS * (path in row_lists)
                | states.get(path, 0) << _STATE_SHIFT
            )

    def parse(self, data: bytes, rows: int = 1) -> Array:
        """The table of the struct that starts the data. `rows` is a guess at its length."""
        while True:
            table = np.empty((rows, self._width), np.int64)
            filled = _parse(np.frombuffer(data, np.uint8), self._actions, table, self._width)
            if filled == _MALFORMED:
                raise ValueError("its Thrift encoding is malformed")
            if filled != _NO_ROOM:
                return table[:filled]
            rows *= 4


def bytes_at(data: bytes, place: int) -> bytes:
    """What is at a place, which is a position times 2**32 plus a length; nothing if negative."""
    return data[place >> 32 : (place >> 32) + (place & 0xFFFFFFFF)] if place >= 0 else b""


@kernel
def _parse(data: Array, actions: Array, table: Array, width: int) -> int:
    """The number of rows that were filled."""
    stack = local_array(5 * _DEEPEST, i64)
    # In a list, `items` is their kind and `count` how many remain; in a struct, 0 and a field's id.
    action, items, count, row, start = _ROOT, 0, 0, 0, 0
    position = depth = 0
    used = width
    for k in range(width):
        table[k] = ABSENT
    while position < len(data):
        kind, own, own_row = items, action, row
        if items:
            count -= 1
            if count < 0:
                kind = 0
            elif action & _STARTS_ROWS:
                own_row, used = used, used + width
                if used > len(table):
                    return _NO_ROOM
                for k in range(own_row, used):
                    table[k] = ABSENT
        else:
            step, kind = i64(data[position] >> 4), i64(data[position] & 15)
            position += 1
            count += step
            if kind and not step:
                number, position = read_varint(data, position)
                count = number >> 1
            own = actions[(action >> _STATE_SHIFT) + min(max(count, 0), _FIELDS - 1)]
        if kind == 0:
            if depth == 0:
                return used // width
            if action & _COLUMN and items in (0, _STRUCT):
                table[row + (action & _COLUMN) - 1] = start << 32 | position - start
            depth -= 5
            action, items, count = stack[depth], stack[depth + 1], stack[depth + 2]
            row, start = stack[depth + 3], stack[depth + 4]
        elif kind in (_LIST, _SET, _STRUCT):
            if depth == len(stack) or position >= len(data):
                break
            stack[depth], stack[depth + 1], stack[depth + 2] = action, items, count
            stack[depth + 3], stack[depth + 4] = row, start
            depth += 5
            action, items, count, row, start = own, 0, 0, own_row, position
            if kind != _STRUCT:
                count, items, position = _list_header(data, position)
        else:
            value, position = _scalar(data, position, kind, items != 0)
            if own & _COLUMN:
                cell = own_row + (own & _COLUMN) - 1
                is_member = items != 0 and own_row == row
                table[cell] = max(table[cell], 0) | 1 << (value & 31) if is_member else value
    return _MALFORMED


@kernel
def _list_header(data: Array, position: int) -> tuple[int, int, int]:
    count, kind = i64(data[position] >> 4), i64(data[position] & 15)
    position += 1
    if count == 15:
        count, position = read_varint(data, position)
    return max(count, 0), max(kind, _TRUE), position


@kernel
def _scalar(data: Array, position: int, kind: int, in_list: bool) -> tuple[int, int]:
    """A value and the position after it, which is past the data if it is cut or unknown."""
    if kind in (_TRUE, _FALSE):
        return i64((i64(data[position]) if in_list else kind) == _TRUE), position + i64(in_list)
    if kind in (_BYTE, _DOUBLE):
        return 0, position + (1 if kind == _BYTE else 8)
    number, position = read_varint(data, position)
    if kind < _DOUBLE:
        return (number >> 1) ^ -(number & 1), position
    if kind == _BINARY and 0 <= number <= len(data):
        return position << 32 | number, position + number
    return 0, len(data) + 1
