"""pandas' periods, which are ordinals of a frequency, as the dates or times at which they start."""

from __future__ import annotations

import re

import numpy as np

from tabular import dtypes
from tabular.column import types
from tabular.column.layouts import Column, FixedColumn
from tabular.errors import SchemaError
from tabular.jit import Array

_FREQUENCY = re.compile(r"\d*([A-Za-z]+)(?:-([A-Z]{3}))?")
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_MONTHS_IN = {"Y": 12, "A": 12, "YE": 12, "Q": 3, "QE": 3, "M": 1, "ME": 1}
# pandas 2.2 renamed the capitals.
_TICKS_IN = {
    **dict.fromkeys(("h", "H"), ("s", 3600)),
    **dict.fromkeys(("min", "T"), ("s", 60)),
    **{unit: (unit, 1) for unit in types.TICKS_PER_SECOND},
    **{old: (unit, 1) for old, unit in zip("SLUN", types.TICKS_PER_SECOND, strict=True)},
}


def period_starts(frequency: str, column: Column) -> Column:
    """Each period as its first day or, if shorter than a day, its first moment."""
    assert isinstance(column, FixedColumn)
    ordinals, found = column.values.numpy(), _FREQUENCY.fullmatch(frequency)
    ordinals = ordinals if column.valid is None else ordinals * column.valid
    base, anchor = found.groups() if found else ("", None)
    unit, ticks = _TICKS_IN.get(base, (None, 1))
    most = (2**63 - 1) // ticks if unit else 2**31 // (366 if base in _MONTHS_IN else 8)
    if not -most <= ordinals.min(initial=0) <= ordinals.max(initial=0) <= most:
        raise SchemaError(f"one of its pandas periods ({frequency}) is too far from 1970")
    if unit:
        return FixedColumn(types.Timestamp(unit), ordinals * ticks, column.validity)
    if base in _MONTHS_IN and anchor in (None, *_MONTHS):
        # A fiscal year is numbered for the calendar year in which it ends.
        months = ordinals * _MONTHS_IN[base] + _MONTHS.index(anchor or "DEC") - 11
        days = months.view("M8[M]").astype("M8[D]").view(np.int64)
    elif base == "W" and anchor in (None, *_WEEKDAYS):
        days = ordinals * 7 + _WEEKDAYS.index(anchor or "SUN") - 10
    elif base == "B":
        days = (ordinals + 3) // 5 * 7 + (ordinals + 3) % 5 - 3
    elif base == "D" or not len(column):
        days = ordinals
    else:
        raise SchemaError(
            f"its pandas periods have the unknown frequency {frequency!r}; "
            "schema= with the type int64 gives their ordinals"
        )
    return FixedColumn(types.date, days.astype(np.int32), column.validity)


def read_ordinals(frequency: str, ordinals: Array) -> Column:
    """Periods as pandas holds them in memory, where the least int64 is a null."""
    valid = ordinals != np.iinfo(np.int64).min
    column = FixedColumn(dtypes.int64, ordinals.copy(), None if valid.all() else valid)
    return period_starts(frequency, column)


def frequency_of(dtype: str) -> str | None:
    """The frequency in the name of a dtype such as "period[Q-DEC]"."""
    return dtype[7:-1] if dtype.startswith("period[") else None


def anchored_frequency(base: str, anchor: int) -> str:
    """A frequency of years, quarters or weeks, from pandas' number for the last month or day."""
    return (
        f"W-{_WEEKDAYS[(anchor + 1) % 7]}" if base == "W" else f"{base}-{_MONTHS[anchor % 12 - 1]}"
    )
