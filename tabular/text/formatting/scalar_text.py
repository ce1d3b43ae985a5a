"""Columns of numbers, booleans, decimals, dates and times as columns of text."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tabular.column import BytesColumn, Column, DictionaryColumn, FixedColumn, types
from tabular.column.concat import concat
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_map
from tabular.dtypes import DataType, DType
from tabular.jit import Array, Kernel, kernel
from tabular.text.formatting.date_text import (
    write_date,
    write_duration,
    write_time,
    write_timestamp,
)
from tabular.text.formatting.decimal_text import write_decimal
from tabular.text.formatting.digits import SLACK, write_bool, write_integer
from tabular.text.formatting.float_text import powers_of_ten, write_float

_ROWS_PER_CALL = 1 << 18


class _Style(NamedTuple):
    """`write(out, position, value, *settings)` needs at most `widest` bytes."""

    write: Kernel[..., int]
    widest: int
    settings: tuple[Any, ...] = ()


def scalar_text(column: FixedColumn, json: bool = False, separator: str = "T") -> BytesColumn:
    """Each row's text, for any type that has one real number in a row."""
    style, values = _style(column.type, json, separator), column.values.numpy()
    if column.values.dtype.is_small_float:
        # Fewer digits would name the same small float, but another number to any other reader.
        values = values.astype(np.float32)
    starts = range(0, max(len(values), 1), _ROWS_PER_CALL)
    parts = parallel_map(lambda at: _written(values[at : at + _ROWS_PER_CALL], style), starts)
    text = concat(parts).with_validity(column.validity)
    assert isinstance(text, BytesColumn)
    return text


def date_text(column: FixedColumn) -> Column:
    """`scalar_text` of dates. If they span few days, it is a dictionary of every one of those."""
    days = column.values.numpy()
    first, last = (int(days.min()), int(days.max())) if len(days) else (0, 0)
    if 2 * (last - first + 1) > len(days):
        return scalar_text(column)
    calendar = FixedColumn(types.date, np.arange(first, last + 1).astype(np.int32))
    return DictionaryColumn(days - first, scalar_text(calendar), column.validity)


def _style(kind: DataType, json: bool, separator: str) -> _Style:
    match kind:
        case DType(is_bool=True):
            return _Style(write_bool, 5)
        case DType(is_integer=True):
            return _Style(write_integer, min(3 * kind.itemsize + 1, 20))
        case DType():
            return _Style(write_float, 24, (powers_of_ten(), json))
        case types.Decimal():
            widest = 42 if kind.precision <= types.DECIMAL_DIGITS else 80
            return _Style(write_decimal, widest, (kind.scale,))
        case types.Timestamp():
            per_second = types.TICKS_PER_SECOND[kind.unit]
            return _Style(write_timestamp, 40, (per_second, ord(separator), bool(kind.tz)))
        case types.Duration():
            return _Style(write_duration, 32, (types.TICKS_PER_SECOND[kind.unit],))
    return _Style(write_date, 14) if kind is types.date else _Style(write_time, 18)


def _written(values: Array, style: _Style) -> BytesColumn:
    offsets = empty(len(values) + 1, np.int64)
    data = empty(len(values) * style.widest + SLACK, np.uint8)
    width = values.shape[1] if values.ndim > 1 else None
    _write_rows(style.write, values, width, style.settings, data, offsets)
    return BytesColumn(types.string, offsets, data[: offsets[-1] + SLACK])


@kernel
def _write_rows(
    write: Any, values: Array, width: int | None, settings: Any, out: Array, offsets: Array
) -> None:
    position = offsets[0] = 0
    for i in range(len(offsets) - 1):
        value = values[i] if width is None else values[i * width : (i + 1) * width]
        position = offsets[i + 1] = write(out, position, value, *settings)
