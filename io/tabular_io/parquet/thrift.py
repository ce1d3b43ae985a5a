"""A parser for Thrift's compact protocol, in which Parquet writes its headers.

pyarrow does not show page headers, and this kernel makes no Python object for a field.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from tabular.jit import Array, i64, kernel
from tabular.jit.language import local_array
from tabular_io.parquet.varint import read_varint

#: What a table should hold at first, to show which fields were not there.
ABSENT = -(2**62)
_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 7, 8, 9, 10, 12
_DEEPEST = 12


def path_of(*ids: int) -> int:
    """One number for the field ids that lead to a value. Lists on the way do not count."""
    return reduce(lambda path, field: 32 * path + field, ids, 0)


def wanted_paths(columns: Iterable[Sequence[Sequence[int]]]) -> Array:
    """Pairs of a path and its column, given the paths that may fill each column of a table."""
    return np.array([(path_of(*ids), k) for k, paths in enumerate(columns) for ids in paths])


@kernel
def pick(
    data: Array, position: int, wanted: Array, row_path: int, table: Array, width: int
) -> tuple[int, int]:
    """Walk a struct, and give where it ends, or -1, and how many rows it filled.

    Each struct at `row_path` starts a row of the table. Bytes are noted as their position times
    2**32 plus their length, and a list of small numbers as a set of bits.
    """
    # For each open struct, its last field; for each open list, its items' kind and how many remain.
    paths = local_array(_DEEPEST, i64)
    counts = local_array(_DEEPEST, i64)
    kinds = local_array(_DEEPEST, i64)
    depth = paths[0] = counts[0] = kinds[0] = 0
    rows = i64(row_path == 0)
    while depth >= 0:
        kind, path = kinds[depth], paths[depth]
        in_list = kind != 0
        if position >= len(data):
            return -1, 0
        if in_list:
            counts[depth] -= 1
            kind = 0 if counts[depth] < 0 else kind
        else:
            step, kind = i64(data[position] >> 4), i64(data[position] & 15)
            position += 1
            counts[depth] += step
            if kind and not step:
                number, position = read_varint(data, position)
                counts[depth] = number >> 1
            path = 32 * path + min(max(counts[depth], 0), 31)
        if kind == 0:
            depth -= 1
        elif kind in (_LIST, _SET, _STRUCT):
            depth += 1
            if depth == _DEEPEST or position >= len(data):
                return -1, 0
            paths[depth], counts[depth], kinds[depth] = path, 0, 0
            if kind != _STRUCT:
                counts[depth], kinds[depth], position = _list_header(data, position)
            rows += i64(kind == _STRUCT and path == row_path)
        else:
            value, position = _scalar(data, position, kind, in_list)
            if rows * width > len(table):
                return -1, 0
            if rows:
                _note(wanted, path, value, in_list, table[(rows - 1) * width : rows * width])
    return position, rows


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
        return i64(kind == _TRUE), position + i64(in_list)
    if kind in (_BYTE, _DOUBLE):
        return 0, position + (1 if kind == _BYTE else 8)
    number, position = read_varint(data, position)
    if kind < _DOUBLE:
        return (number >> 1) ^ -(number & 1), position
    if kind == _BINARY and 0 <= number <= len(data):
        return position << 32 | number, position + number
    return 0, len(data) + 1


@kernel
def _note(wanted: Array, path: int, value: int, in_list: bool, row: Array) -> None:
    for k in range(0, len(wanted), 2):
        if wanted[k] == path:
            column = wanted[k + 1]
            row[column] = max(row[column], 0) | 1 << (value & 31) if in_list else value
