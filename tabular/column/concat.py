"""Concatenation of columns."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

import numpy as np

from tabular.column.dictionary import DictionaryBuilder, decode
from tabular.column.layouts import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    NullColumn,
    SpanColumn,
    StructColumn,
)
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map, parallel_ranges
from tabular.devices.stack import recursive
from tabular.jit import Array
from tabular.thresholds import thresholds

C = TypeVar("C", bound=Column)


@recursive
def concat(columns: Sequence[Column]) -> Column:
    """One or more columns of the same type as one."""
    parts = [column for column in columns if len(column)] or columns[:1]
    if len(parts) == 1:
        return parts[0]
    validity = None
    if any(part.validity is not None for part in parts):
        masks = [np.ones(len(p), np.bool_) if p.valid is None else p.valid for p in parts]
        validity = concat_arrays(masks)
    match first := parts[0]:
        case FixedColumn():
            values = concat_arrays([part.values.numpy() for part in _all(FixedColumn, parts)])
            return FixedColumn(first.type, values, validity)
        case BytesColumn() | DictionaryColumn():
            return _concat_text(parts).with_validity(validity)
        case ListColumn():
            lists = _all(ListColumn, parts)
            items = concat([part.items.slice(*part.span) for part in lists])
            return ListColumn(first.type, _concat_offsets(lists), items, validity)
        case StructColumn():
            structs = _all(StructColumn, parts)
            fields = {
                name: concat([part.fields[name] for part in structs]) for name in first.fields
            }
            return StructColumn(fields, sum(map(len, parts)), validity)
    return NullColumn(sum(map(len, parts)))


def concat_arrays(arrays: Sequence[Array]) -> Array:
    """`np.concatenate`, in parallel."""
    ends = list(accumulate(map(len, arrays)))
    result = empty((ends[-1], *arrays[0].shape[1:]), arrays[0].dtype)
    if result.nbytes < thresholds.concat_least_parallel_bytes:
        return np.concatenate(arrays, out=result)

    def place(start: int, stop: int) -> None:
        for k in range(bisect_right(ends, start), bisect_left(ends, stop) + 1):
            first = ends[k] - len(arrays[k])
            low, high = max(start, first), min(stop, ends[k])
            result[low:high] = arrays[k][low - first : high - first]

    parallel_ranges(place, len(result), max(result.nbytes // (8 * len(result) or 1), 1))
    return result


def _all(layout: type[C], parts: Sequence[Column]) -> list[C]:
    matching = [part for part in parts if isinstance(part, layout) and part.type == parts[0].type]
    if len(matching) != len(parts):
        raise TypeError(f"cannot concatenate {parts}")
    return matching


def _concat_offsets(parts: Sequence[SpanColumn]) -> Array:
    rows = [0, *accumulate(map(len, parts))]
    bases = [0, *accumulate(stop - start for start, stop in (part.span for part in parts))]
    offsets = empty(rows[-1] + 1, np.int64)
    offsets[0] = 0

    def place(k: int) -> None:
        own = parts[k].offsets.numpy()
        np.add(own[1:], bases[k] - own[0], out=offsets[rows[k] + 1 : rows[k + 1] + 1])

    is_large = offsets.nbytes >= thresholds.concat_least_parallel_bytes
    list((parallel_map if is_large else map)(place, range(len(parts))))
    return offsets


def _concat_text(parts: Sequence[Column]) -> Column:
    encoded = [part for part in parts if isinstance(part, DictionaryColumn)]
    if len(encoded) == len(parts) and all(p.dictionary is encoded[0].dictionary for p in encoded):
        codes = concat_arrays([part.codes.numpy() for part in encoded])
        return DictionaryColumn(codes, encoded[0].dictionary)
    if 4 * sum(map(len, encoded)) >= 3 * sum(map(len, parts)):
        builder = DictionaryBuilder(parts[0].type)
        codes = concat_arrays([builder.add(part) for part in parts])
        return DictionaryColumn(codes, builder.dictionary())
    plain = [decode(part) for part in parts]
    data = concat_arrays([part.data.numpy()[slice(*part.span)] for part in plain])
    return BytesColumn(parts[0].type, _concat_offsets(plain), data)
