"""Encodes plain text that turns out to be repetitive, once for as long as its column lives."""

from __future__ import annotations

from math import isqrt
from weakref import WeakKeyDictionary

import numpy as np

from tabular.column.concat import concat
from tabular.column.dictionary import encode
from tabular.column.layouts import BytesColumn, Column
from tabular.column.take import take
from tabular.devices.pool import parallel_map, thread_count

# A sample of 4 * sqrt(n) rows has about this many repeats if each value comes eight times.
_LEAST_REPEATS = 64

_encodings: WeakKeyDictionary[BytesColumn, Column | None] = WeakKeyDictionary()


def encoded_if_repetitive(column: BytesColumn) -> Column:
    """The same rows, as codes if few are distinct. The codes take four bytes a row."""
    if column not in _encodings:
        _encodings[column] = _encoded(column) if _is_repetitive(column) else None
    return _encodings[column] or column


def _is_repetitive(column: BytesColumn) -> bool:
    size = min(4 * isqrt(len(column)), len(column))
    rows = np.random.default_rng(0).choice(len(column), size, replace=False, shuffle=False)
    sample = take(column, rows if column.valid is None else rows[column.valid[rows]])
    return len(sample) - len(encode(sample).dictionary) >= _LEAST_REPEATS


def _encoded(column: BytesColumn) -> Column:
    step = -(-len(column) // thread_count())
    shares = [column.slice(start, start + step) for start in range(0, len(column), step)]
    return concat(parallel_map(encode, shares)).with_validity(column.validity)
