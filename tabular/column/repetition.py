"""Cardinality estimation for text: whether it repeats enough to be dictionary-encoded.

Readers and the planner share one rule: by a sample, each value comes four times or more.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable
from math import isqrt
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tabular.column import types
from tabular.column.concat import concat
from tabular.column.dictionary import UNKNOWN, DictionaryBuilder, encode
from tabular.column.layouts import BytesColumn, Column, DictionaryColumn
from tabular.column.spans import Spans, row_spans
from tabular.devices.pool import parallel_map, thread_count
from tabular.dtypes import DataType
from tabular.jit import Array
from tabular.thresholds import thresholds

_LEAST_REPEATS = 4
_MOST_ENTRIES = 1 << 22
# What the dictionaries of a stream may hold together. Their tables take several times as much.
_STREAM_ENTRIES, _STREAM_BYTES = 1 << 19, 1 << 24

_encodings: WeakKeyDictionary[BytesColumn, Column | None] = WeakKeyDictionary()


def dictionary_if_repetitive(
    kind: DataType, sample: Spans, rows: int, streamed_columns: int = 0
) -> DictionaryBuilder | None:
    """A dictionary of a sample from about so many rows, or None if too many would be distinct.

    It is abandoned if the sample has misled. In a stream, so many columns share one budget.
    """
    entries, nbytes = min(rows // _LEAST_REPEATS, _MOST_ENTRIES), sys.maxsize
    if streamed_columns:
        entries = min(entries, _STREAM_ENTRIES // streamed_columns)
        nbytes = _STREAM_BYTES // streamed_columns
    builder = DictionaryBuilder(kind, (entries, nbytes))
    builder.add_unknown(sample, codes := np.full(len(sample.stops), UNKNOWN, np.int32))
    return None if builder.abandoned or estimate_distinct(codes) > entries else builder


def estimate_distinct(codes: Array) -> float:
    """Chao's estimate for the whole column, from the values that a sample has once and twice."""
    counts = np.bincount(codes)
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    if twice < 3 and once > len(codes) // 8:
        return float("inf")
    return np.count_nonzero(counts) + once * (once - 1) / (2 * (twice + 1))


def encoded_if_repetitive(column: BytesColumn) -> Column:
    """The same rows, as codes if few are distinct. The answer is kept while the column lives."""
    if column not in _encodings:
        # If each value comes four times, a sample of this size has about 32 pairs.
        size = min(4 * isqrt(len(column)), len(column))
        rows = np.random.default_rng(0).choice(len(column), size, replace=False, shuffle=False)
        sample = row_spans(column).take(rows if column.valid is None else rows[column.valid[rows]])
        encoded = None
        if len(sample.stops) and dictionary_if_repetitive(column.type, sample, len(column)):
            step = -(-len(column) // thread_count())
            shares = [column.slice(start, start + step) for start in range(0, len(column), step)]
            encoded = concat(parallel_map(encode, shares)).with_validity(column.validity)
        _encodings[column] = encoded
    return _encodings[column] or column


class TextEncoder:
    """A dictionary for each repetitive string column of a read, shared by all splits and threads.

    `nbytes` is the size of the input. The first split with enough strings is a column's sample.
    """

    def __init__(self, nbytes: int, streamed_columns: int = 0) -> None:
        self._nbytes, self._streamed_columns = nbytes, streamed_columns
        self._builders: dict[Hashable, DictionaryBuilder | None] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return TextEncoder, (self._nbytes, self._streamed_columns)

    def may_encode(self, key: Hashable, count: int, split_bytes: int) -> bool:
        """Whether to try a column that has `count` strings in a split of this size."""
        if key in self._builders:
            return (builder := self._builders[key]) is not None and not builder.abandoned
        is_large = count * self._nbytes >= thresholds.read_least_encoded_rows * split_bytes
        return is_large and count >= thresholds.read_least_sample_rows

    def encode(self, key: Hashable, text: BytesColumn, split_bytes: int) -> Column | None:
        """A split's column as codes, or None if it is better left plain."""
        if not self.may_encode(key, len(text) - text.null_count, split_bytes):
            return None
        if key not in self._builders:
            sample = row_spans(text)
            if text.valid is not None:
                sample = sample.take(np.flatnonzero(text.valid))
            rows = len(sample.stops) * self._nbytes // split_bytes
            made = dictionary_if_repetitive(types.string, sample, rows, self._streamed_columns)
            self._builders.setdefault(key, made)  # of threads that get here at once, one wins
        if (builder := self._builders[key]) is None:
            return None
        codes = builder.add(text)
        if builder.abandoned:
            return None
        return DictionaryColumn(codes, builder.dictionary(), text.validity)

    def refresh(self, key: Hashable, column: Column) -> Column:
        """A column from `encode` with the latest dictionary, so that splits join by their codes."""
        builder = self._builders.get(key)
        if builder is None or not isinstance(column, DictionaryColumn):
            return column
        return DictionaryColumn(column.codes, builder.dictionary(), column.validity)
