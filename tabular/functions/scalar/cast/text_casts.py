"""Casts to and from strings and binary."""

from __future__ import annotations

import numpy as np

from tabular.column import BytesColumn, Column, DictionaryColumn, NullColumn, types
from tabular.column.dictionary import decode
from tabular.column.nested_parts import masked
from tabular.column.take import take
from tabular.dtypes import DataType
from tabular.functions.scalar.cast.failures import CastMode, settled
from tabular.text.formatting import to_text
from tabular.text.formatting.column_text import is_scalar
from tabular.text.formatting.escaping import utf8_rows


def to_string(column: Column, kind: DataType, mode: CastMode) -> Column:
    return _retyped(to_text(column, separator=" "), kind)


def between_texts(column: Column, kind: DataType, mode: CastMode) -> Column:
    entries = column.dictionary if isinstance(column, DictionaryColumn) else decode(column)
    if kind is types.binary or utf8_rows(entries).all():
        return _retyped(column, kind)
    raw = decode(column)
    return settled(raw, _retyped(raw, kind), utf8_rows(raw), mode, "it is not UTF-8")


def to_null(column: Column, kind: DataType, mode: CastMode) -> Column:
    converted = np.zeros(len(column), np.bool_)
    return settled(column, NullColumn(len(column)), converted, mode, "it is not null")


def from_text(column: Column, kind: DataType, mode: CastMode) -> Column:
    if isinstance(column, DictionaryColumn) and len(column.dictionary) < len(column):
        codes, used = column.codes.numpy(), np.zeros(len(column.dictionary), np.bool_)
        used[codes if column.valid is None else codes[column.valid]] = True
        entries = from_text(column.dictionary.with_validity(used), kind, mode)
        if entries.null_count == len(used) - np.count_nonzero(used):
            return take(entries.with_validity(None), codes).with_validity(column.validity)
        return masked(take(entries, codes), column.valid)
    if is_scalar(kind):
        from tabular.functions.scalar.cast.parse_casts import parse_scalars

        return parse_scalars(decode(column), kind, mode)
    from tabular.functions.scalar.cast.nested_text import parse_nested

    strings = between_texts(column, types.string, mode) if column.type is types.binary else column
    return parse_nested(decode(strings), kind, mode)


def _retyped(column: Column, kind: DataType) -> Column:
    if isinstance(column, DictionaryColumn):
        entries = decode(_retyped(column.dictionary, kind))
        return DictionaryColumn(column.codes, entries, column.validity)
    text = decode(column)
    return BytesColumn(kind, text.offsets, text.data, text.validity)
