"""AT TIME ZONE: shows an instant in another zone, or reads a wall-clock time in one."""

from __future__ import annotations

import datetime as dt
from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn
from tabular.column.nested_parts import masked
from tabular.column.to_python import time_zone
from tabular.column.types import TICKS_PER_SECOND, Duration, Timestamp
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import null_if_any, require, require_choice
from tabular.functions.scalar.cast.time_zones import from_wall_clock, to_wall_clock
from tabular.functions.scalar.temporal.ticks import (
    DAY,
    checked,
    tick_of,
    ticks_of,
    wall_ticks,
    zone_of,
)

# The seconds since 1970 that a `datetime` can show in any zone.
_DATETIME_SECONDS = -62_135_000_000, 253_402_000_000


def check_zone(zone: str | None) -> None:
    if zone is not None:
        if not isinstance(zone, str):
            raise SchemaError(f"a time zone is given by its name, not as {zone!r}")
        time_zone(zone)


def _zoned_type(
    kind: DataType,
    zone: str | None,
    ambiguous: str = "raise",
    non_existent: str = "raise",
    **options: Any,
) -> Timestamp:
    require(kind, isinstance(kind, Timestamp), "a timestamp")
    check_zone(zone)
    require_choice("ambiguous", ambiguous, ("raise", "earliest", "latest", "null"))
    require_choice("non_existent", non_existent, ("raise", "null", "shift"))
    return Timestamp(getattr(kind, "unit", "us"), zone)


@null_if_any("dt.convert_zone", _zoned_type, is_parallel=True)  # nothing is copied
def convert_zone(moment: Column, zone: str) -> Column:
    """The same instants. A timestamp without a zone is taken to be in UTC."""
    return FixedColumn(_zoned_type(moment.type, zone), ticks_of(moment))


def _offset_type(kind: DataType) -> DataType:
    require(kind, zone_of(kind) is not None, "a timestamp with a time zone")
    return Duration("ms")


@null_if_any("dt.dst_offset", _offset_type)
def dst_offset(moment: Column) -> Column:
    """How far daylight saving has moved the clocks. It is looked up once a day for each offset."""
    kind = moment.type
    assert isinstance(kind, Timestamp)
    rules, per_second, ticks = (
        time_zone(str(kind.tz)),
        TICKS_PER_SECOND[kind.unit],
        ticks_of(moment),
    )
    seconds = np.clip(ticks // per_second, *_DATETIME_SECONDS)
    keys = (seconds // 86_400 << 18) + (wall_ticks(moment) - ticks) // per_second
    _, rows, alike = np.unique(keys, return_index=True, return_inverse=True)
    epoch = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
    shifts = [(epoch + dt.timedelta(0, x)).astimezone(rules).dst() for x in seconds[rows].tolist()]
    milliseconds = np.array([x // dt.timedelta(milliseconds=1) if x else 0 for x in shifts])
    return FixedColumn(Duration("ms"), milliseconds[alike])


@null_if_any("dt.replace_zone", _zoned_type)
def replace_zone(
    moment: Column,
    zone: str | None,
    ambiguous: str = "raise",
    non_existent: str = "raise",
    strict: bool = True,
) -> Column:
    """The instants at which the zone's clocks show what the column's own did."""
    kind, wall = _zoned_type(moment.type, zone), wall_ticks(moment)
    if zone in (None, "UTC") or kind == moment.type:
        return FixedColumn(kind, ticks_of(moment) if kind == moment.type else wall)
    earliest, fits = from_wall_clock(wall, kind)
    next_day = earliest + DAY // tick_of(kind)
    latest = wall - (to_wall_clock(next_day, kind) - next_day)
    is_twice = (latest > earliest) & (to_wall_clock(latest, kind) == wall)
    ticks = np.where(is_twice, latest, earliest) if ambiguous == "latest" else earliest
    result = checked(moment, kind, ticks, fits, strict)
    for choice, fine, reason in (
        (ambiguous, ~is_twice, "show this time twice; pass ambiguous='earliest' or 'latest'"),
        (non_existent, to_wall_clock(earliest, kind) == wall, "skip this time; see non_existent"),
    ):
        if choice in ("raise", "null"):
            told = f"the clocks of {zone} {reason}"
            result = masked(
                result, checked(moment, kind, ticks, fine, choice == "raise", told).valid
            )
    return result
