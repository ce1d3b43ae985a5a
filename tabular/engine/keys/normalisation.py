"""Key normalisation: a column of any type as numbers that compare as its rows do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tabular import dtypes
from tabular.column import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    StructColumn,
    types,
)
from tabular.column.dictionary import decode, encode
from tabular.column.take import gather
from tabular.column.vector_columns import is_narrow_decimal
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.engine.keys.group_ids import number_groups
from tabular.engine.keys.packing import KeyLayout, KeyRange
from tabular.engine.operators.sort.radix_sort import rank_text, rank_words
from tabular.functions.aggregate.definition import is_simple_key
from tabular.jit import Array


def is_word_key(kind: DataType) -> bool:
    """Whether a pipeline holds a value of this type, or its code in a dictionary, in one word."""
    return is_simple_key(kind) or is_narrow_decimal(kind)


@recursive
def numeric_key(column: Column, ordered: bool = False) -> FixedColumn:
    """Real numbers with the column's nulls. Those of two separate calls cannot be compared."""
    match column:
        case FixedColumn(type=types.TensorType()):
            return numeric_key(cells_as_lists(column), ordered)
        case FixedColumn():
            parts = _parts(column)
        case DictionaryColumn() if ordered and len(column) < len(column.dictionary):
            parts = [rank_text(decode(column))]
        case DictionaryColumn() if ordered:
            parts = [gather(rank_text(column.dictionary), column.codes.numpy())]
        case BytesColumn() if ordered:
            parts = [rank_text(column)]
        case BytesColumn() | DictionaryColumn():
            parts = [encode(column).codes.numpy()]
        case ListColumn():
            return numeric_key(_lists_as_bytes(column, ordered), ordered)
        case StructColumn():
            fields = [numeric_key(field, ordered) for field in column.fields.values()]
            parts = [_combine_keys(fields, len(column), ordered)]
        case _:
            parts = [np.zeros(len(column), np.bool_)]
    if not parts:
        assert isinstance(column, FixedColumn)
        return column
    if len(parts) > 1:
        parts = [_combine_keys([numbers(part) for part in parts], len(column), ordered)]
    return numbers(parts[0], column.valid)


def word_key(key: Column) -> FixedColumn:
    """For a column that `is_word_key` but not text: numbers that compare across calls."""
    if is_narrow_decimal(key.type):
        assert isinstance(key, FixedColumn)
        return numbers(np.ascontiguousarray(key.values.numpy().view(np.int64)[:, 0]), key.valid)
    return numeric_key(key)


def numbers(values: Array, valid: Array | None = None) -> FixedColumn:
    return FixedColumn(dtypes.from_numpy_dtype(values.dtype), values, valid)


def cells_as_lists(column: FixedColumn) -> ListColumn:
    """A tensor column with each cell as the list of all its elements."""
    values = column.values.numpy()
    offsets = np.arange(len(column) + 1) * int(np.prod(values.shape[1:]))
    items = numbers(values.reshape(-1))
    return ListColumn(types.List(items.type), offsets, items, column.validity)


def _parts(column: FixedColumn) -> list[Array]:
    """Arrays of real numbers to compare in turn; none if the column itself will do."""
    values, kind = column.values.numpy(), column.type
    if isinstance(kind, types.Decimal):
        words = values.view(np.int64)
        if (words[:, 1:] == words[:, :1] >> 63).all():
            return [words[:, 0]]
        return [words[:, -1], *(values[:, k] for k in reversed(range(values.shape[1] - 1)))]
    if isinstance(kind, DType) and kind.is_complex:
        # As in a comparison, any two numbers with a NaN in them are equal.
        return [np.where(np.isnan(values), np.nan, part) for part in (values.real, values.imag)]
    return [values.astype(np.float32)] if column.values.dtype.is_small_float else []


def _combine_keys(keys: Sequence[FixedColumn], length: int, ordered: bool) -> Array:
    if ordered:
        return rank_words(KeyLayout([KeyRange.of(key) for key in keys]).encode(keys, length))
    return number_groups(keys, length)[0].ids


def _lists_as_bytes(column: ListColumn, ordered: bool) -> BytesColumn:
    """Each list as the big-endian words of its items, which compare as the lists do."""
    start, stop = column.span
    items = numeric_key(column.items.slice(start, stop), ordered)
    layout = KeyLayout([KeyRange.of(items)])
    size = 8 if layout.words > 1 else 1 << max((layout.bits - 1) // 8, 0).bit_length()
    data = np.ascontiguousarray(layout.encode([items], len(items)).T, f">u{size}")
    offsets = (column.offsets.numpy() - start) * (size * layout.words)
    return BytesColumn(types.binary, offsets, data.reshape(-1).view(np.uint8), column.validity)
