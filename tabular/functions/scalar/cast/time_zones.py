"""Time zone conversion between instants and wall-clock times, by the rules of `zoneinfo`.

Arrow's own conversions know only the changes that a zone's file lists, which end by 2037.
"""

from __future__ import annotations

import datetime as dt
from bisect import bisect_left
from functools import lru_cache

import numpy as np

from tabular.column import types
from tabular.column.to_python import time_zone
from tabular.dtypes import DataType
from tabular.jit import Array

_DAY = 86_400
# No zone changes before 1800, and each repeats its rules every 400 years after 2200.
_FIRST_SECOND, _LAST_SECOND, _CYCLE = -5_400_000_000, 20_000_000_000, 146_097 * _DAY
#: Changes are looked up for 2**25 seconds at a time, about a year.
_STRETCH_BITS = 25
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_LIMITS = np.iinfo(np.int64)


def to_wall_clock(ticks: Array, kind: types.Timestamp) -> Array:
    """The ticks of naive timestamps that read as the zone's clocks do at these instants."""
    if kind.tz is None or kind.tz == "UTC":
        return ticks
    per_second = types.TICKS_PER_SECOND[kind.unit]
    shift = utc_offsets(ticks // per_second, kind.tz) * per_second
    lowest, highest = _LIMITS.min - np.minimum(shift, 0), _LIMITS.max - np.maximum(shift, 0)
    return np.asarray(np.clip(ticks, lowest, highest) + shift)


def from_wall_clock(ticks: Array, kind: types.Timestamp) -> tuple[Array, Array]:
    """The instants at which the zone's clocks show these, and which of them are in range.

    Of a time that comes twice it is the first. A skipped time moves on by the length of the gap.
    """
    if kind.tz is None or kind.tz == "UTC":
        return ticks, np.ones(1, np.bool_)
    per_second = types.TICKS_PER_SECOND[kind.unit]
    seconds = ticks // per_second
    old, new = (utc_offsets(seconds + shift, kind.tz) for shift in (-_DAY, _DAY))
    is_new = (utc_offsets(seconds - old, kind.tz) != old) & (
        utc_offsets(seconds - new, kind.tz) == new
    )
    shift = np.where(is_new, new, old) * per_second
    return ticks - shift, (ticks - shift < ticks) == (shift > 0)


def utc_offsets(seconds: Array, zone: str) -> Array:
    """How many seconds the zone is east of UTC at each instant."""
    if not len(seconds):
        return seconds
    if seconds.min() < _FIRST_SECOND or seconds.max() >= _LAST_SECOND:
        folded = _LAST_SECOND - _CYCLE + (seconds - _LAST_SECOND) % _CYCLE
        seconds = np.maximum(np.where(seconds < _LAST_SECOND, seconds, folded), _FIRST_SECOND)
    stretches = seconds >> _STRETCH_BITS
    first = int(stretches.min())
    used = (np.flatnonzero(np.bincount(stretches - first)) + first).tolist()
    starts, offsets = np.array([change for k in used for change in _changes(zone, k)]).T
    return np.asarray(offsets[np.searchsorted(starts, seconds, side="right") - 1])


@lru_cache(maxsize=4096)
def _changes(zone: str, stretch: int) -> list[tuple[int, int]]:
    """The instant at which each offset of a stretch begins. None lasts less than a day."""
    rules = time_zone(zone)

    def offset_at(second: int) -> int:
        offset = (_EPOCH + dt.timedelta(seconds=second)).astimezone(rules).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    start, last = stretch << _STRETCH_BITS, (stretch + 1 << _STRETCH_BITS) - 1
    changes = [(start, offset_at(start))]
    for day in range(start, last, _DAY):
        end = min(day + _DAY, last)
        if (offset := offset_at(end)) != changes[-1][1]:
            into_day = bisect_left(range(day, end), True, key=lambda at: offset_at(at) == offset)
            changes.append((day + into_day, offset))
    return changes


def has_changes(kind: DataType) -> bool:
    """Whether this is a timestamp whose clocks may differ from UTC."""
    return isinstance(kind, types.Timestamp) and kind.tz not in (None, "UTC")
