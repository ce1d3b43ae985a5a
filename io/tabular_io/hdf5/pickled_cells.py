"""The cells that pandas pickles, rebuilt from their classes' names and arguments."""

from __future__ import annotations

import datetime as dt
import decimal
import math
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from tabular.column import Column, types
from tabular.column.from_python import from_python
from tabular.column.to_python import time_zone
from tabular.errors import SchemaError, TabularWarning
from tabular_io.pickles import (
    NUMPY_BUILDERS,
    PickledCall,
    as_text,
    class_of,
    object_array,
    rebuild,
    short_name,
    text_atom,
)

_MOST_NESTING = 64
# pandas' numbers for NumPy's time units.
_UNITS: dict[int, Any] = {7: "s", 8: "ms", 9: "us", 10: "ns"}


def object_column(cells: list[Any], name: str, budget: int) -> Column:
    """A column of these cells. None, NaN and pandas' NA and NaT are null.

    A pickle can name one list many times over; `budget` bounds the values and bytes it unfolds to.
    """
    rebuilt = _Rebuilder(budget).value
    values = [None if _is_nan(value := rebuilt(cell)) else value for cell in cells]
    present = [value for value in values if value is not None]
    if present and all(isinstance(value, bytes) for value in present):
        with suppress(UnicodeDecodeError):  # Python 2 pickled its text as bytes
            return from_python([x if x is None else x.decode() for x in values], types.string)
    try:
        return from_python(values, None if present else types.string)
    except SchemaError as error:
        message = f"column {name!r} is read as text, because its values differ in type: {error}"
        warnings.warn(message, TabularWarning, stacklevel=2)
        return from_python([x if x is None else as_text(x) for x in values], types.string)


def label(pickled: Any) -> str:
    """A column's name. The levels of a tuple are joined with dots."""
    value = _Rebuilder(1 << 20).value(pickled)
    return (
        ".".join(filter(None, map(as_text, value))) if isinstance(value, list) else as_text(value)
    )


def zone_name(zone: Any) -> str:
    """A time zone as text. An unknown one becomes UTC, in which the instants are stored."""
    name = _spelled_zone(zone)
    try:
        time_zone(name)
    except SchemaError:
        message = f"the time zone {name!r:.60} is unknown, so the same instants are given in UTC"
        warnings.warn(message, TabularWarning, stacklevel=2)
        return "UTC"
    return name


def _spelled_zone(zone: Any) -> str:
    match zone:
        case str() | bytes():
            return re.sub(r"^dateutil/|^UTC(?=[+-])", "", as_text(zone).rpartition("zoneinfo/")[2])
        case PickledCall(name="pytz._UTC" | "pytz.UTC" | "dateutil.tz.tz.tzutc"):
            return "UTC"
        case PickledCall(
            name="datetime.timezone",
            arguments=(PickledCall(arguments=(int(days), int(rest), _)), *_),
        ):
            return _offset(days * 86_400 + rest)
        case PickledCall(name="pytz.FixedOffset", arguments=(int(minutes),)):
            return _offset(minutes * 60)
        case PickledCall(state={"_offset": PickledCall(arguments=(int(days), int(rest), _))}):
            return _offset(days * 86_400 + rest)
        case PickledCall(arguments=(PickledCall(name="dateutil.tz.tz.tzutc"), *_)):
            return "UTC"
        case (
            PickledCall(arguments=(str(name) | bytes(name), *_))
            | PickledCall(state={"_filename": str(name)})
        ):
            return _spelled_zone(name)
    return class_of(zone)


def _offset(seconds: int) -> str:
    hours, rest = divmod(abs(seconds), 3600)
    spelled = f"{'-' if seconds < 0 else '+'}{hours:02}:{rest // 60:02}"
    return f"{seconds} seconds" if rest % 60 else spelled if seconds else "UTC"


def _is_nan(value: Any) -> bool:
    return isinstance(value, float | np.floating) and math.isnan(value)


class _Rebuilder:
    def __init__(self, budget: int) -> None:
        self._budget = budget

    def value(self, cell: Any, depth: int = 0) -> Any:
        self._budget -= len(cell) + 1 if isinstance(cell, str | bytes | bytearray) else 256
        if self._budget < 0 or depth > _MOST_NESTING:
            raise ValueError("a pickle unfolds to far more than it stores, or holds itself")
        if isinstance(cell, list | tuple):
            return [self.value(item, depth + 1) for item in cell]
        if isinstance(cell, dict):
            return {as_text(self.value(key)): self.value(x, depth + 1) for key, x in cell.items()}
        if not isinstance(cell, PickledCall):
            return cell
        if cell.name.endswith("._reconstruct") and isinstance(cell.state[-1], list):
            return self.value(object_array(cell).tolist(), depth + 1)
        if (builder := _BUILDERS.get(short_name(cell.name))) is None:
            raise ValueError(
                f"it holds a pickled {class_of(cell)}, and unpickling runs code; "
                "leave it out with columns=[...]"
            )
        value = rebuild(cell, builder)
        self._budget -= getattr(value, "nbytes", 0)
        return value


def _packed(kind: Callable[..., Any]) -> Callable[..., Any]:
    """A date, a time or both, from the bytes in which `datetime` pickles its fields."""

    def build(fields: bytes, zone: Any = None) -> Any:
        if not isinstance(fields, bytes):
            raise TypeError(f"expected bytes, found {class_of(fields)}")
        day = () if kind is dt.time else (fields[0] << 8 | fields[1], fields[2] & 127, fields[3])
        if kind is dt.date:
            return dt.date(*day)
        hour, minute, second, *fraction = fields[-6:]
        fold = (hour if kind is dt.time else fields[2]) >> 7
        clock = hour & 127, minute, second, int.from_bytes(fraction)
        return kind(*day, *clock, zone and time_zone(zone_name(zone)), fold=fold)

    return build


def _timestamp(ticks: int, _: Any, zone: Any, unit: int = 10) -> Any:
    if zone is None:
        return np.datetime64(int.__index__(ticks), _UNITS[int.__index__(unit)])
    per_second = types.TICKS_PER_SECOND[_UNITS[int.__index__(unit)]]
    microseconds, finer = divmod(int.__index__(ticks) * 10**6, per_second)
    if finer:
        raise ValueError("a pickled timestamp has both a time zone and nanoseconds")
    moment = dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(microseconds=microseconds)
    return moment.astimezone(time_zone(zone_name(zone)))


def _timedelta(ticks: int, unit: int = 10) -> Any:
    return np.timedelta64(int.__index__(ticks), _UNITS[int.__index__(unit)])


def _decimal(text: Any) -> decimal.Decimal | None:
    value = decimal.Decimal(as_text(text_atom(text)))
    return None if value.is_nan() else value


_BUILDERS: dict[str, Callable[..., Any]] = {
    "builtins.complex": complex,
    "__builtin__.complex": complex,
    "datetime.date": _packed(dt.date),
    "datetime.datetime": _packed(dt.datetime),
    "datetime.time": _packed(dt.time),
    "datetime.timedelta": dt.timedelta,
    "decimal.Decimal": _decimal,
    **NUMPY_BUILDERS,
    "pandas.NA": lambda: None,
    "pandas._nat_unpickle": lambda _: None,
    "pandas.__nat_unpickle": lambda _: None,
    "pandas._unpickle_timestamp": _timestamp,
    "pandas._timedelta_unpickle": _timedelta,
}
