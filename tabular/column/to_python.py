"""A column's rows as Python values."""

from __future__ import annotations

import datetime as dt
import decimal
import re
from itertools import pairwise
from typing import Any

import numpy as np

from tabular.column import types
from tabular.column.layouts import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    StructColumn,
)
from tabular.devices.stack import recursive
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.jit import Array


@recursive
def to_python(column: Column) -> list[Any]:
    """The rows as a list, with None for a null, lists for tensor cells and dicts for structs.

    A map is a list of pairs. A date or time that `datetime` cannot hold exactly, such as one with
    nanoseconds, is a NumPy `datetime64` (in UTC) or `timedelta64`.
    """
    values = _values(column)
    if column.valid is None:
        return values
    return [x if valid else None for x, valid in zip(values, column.valid.tolist(), strict=True)]


def time_zone(name: str) -> dt.tzinfo:
    """The zone with an IANA name, or an offset such as `+05:30`."""
    if name == "UTC":
        return dt.UTC
    if offset := re.fullmatch(r"([+-])([01]\d|2[0-3]):?([0-5]\d)", name):
        shift = dt.timedelta(hours=int(offset[2]), minutes=int(offset[3]))
        return dt.timezone(-shift if offset[1] == "-" else shift)
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise SchemaError(f"no time zone {name!r}; use a name such as 'Europe/Paris'") from None


def _values(column: Column) -> list[Any]:
    match column:
        case FixedColumn():
            return _fixed_values(column.values.numpy(), column.type)
        case DictionaryColumn():
            codes = column.codes.numpy().tolist()
            entries = {
                code: _values(column.dictionary.slice(code, code + 1))[0] for code in {*codes}
            }
            return [entries[code] for code in codes]
        case BytesColumn():
            data = column.data.numpy()[slice(*column.span)].tobytes()
            cells = _split(data, column.offsets.numpy())
            # Only the arbitrary bytes under a null can need replacing.
            return (
                [x.decode(errors="replace") for x in cells]
                if column.type is types.string
                else cells
            )
        case ListColumn():
            items = to_python(column.items.slice(*column.span))
            if isinstance(column.type, types.Map):
                items = [pair and (pair["key"], pair["value"]) for pair in items]
            return _split(items, column.offsets.numpy())
        case StructColumn():
            fields = {name: to_python(field) for name, field in column.fields.items()}
            return [{name: fields[name][row] for name in fields} for row in range(len(column))]
    return [None] * len(column)


def _split(items: Any, offsets: Array) -> list[Any]:
    return [items[start:stop] for start, stop in pairwise((offsets - offsets[0]).tolist())]


def _fixed_values(values: Array, kind: DataType) -> list[Any]:
    if isinstance(kind, types.Decimal):
        whole = (int.from_bytes(row.tobytes(), "little", signed=True) for row in values)
        return [decimal.Decimal(f"{number}e-{kind.scale}") for number in whole]
    plain: list[Any] = values.tolist()
    return [_temporal(ticks, kind) for ticks in plain] if types.is_temporal(kind) else plain


def _temporal(ticks: int, kind: DataType) -> Any:
    unit: Any = "D" if kind is types.date else getattr(kind, "unit", "ns")
    try:
        if kind is types.date:
            return dt.date(1970, 1, 1) + dt.timedelta(ticks)
        microseconds, finer = divmod(ticks * 10**6, types.TICKS_PER_SECOND[unit])
        if not finer:
            return _after(dt.timedelta(microseconds=microseconds), kind)
    except OverflowError:
        pass
    is_moment = kind is types.date or isinstance(kind, types.Timestamp)
    return np.datetime64(ticks, unit) if is_moment else np.timedelta64(ticks, unit)


def _after(elapsed: dt.timedelta, kind: DataType) -> Any:
    if isinstance(kind, types.Duration):
        return elapsed
    moment = dt.datetime(1970, 1, 1) + elapsed
    if not isinstance(kind, types.Timestamp):
        if elapsed.days:
            raise OverflowError
        return moment.time()
    return moment.replace(tzinfo=dt.UTC).astimezone(time_zone(kind.tz)) if kind.tz else moment
