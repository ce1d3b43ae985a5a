"""Parquet leaves whose numbers are not yet their values: INTERVAL, and Spark's hybrid calendar."""

from __future__ import annotations

import datetime as dt
import json
import re
import warnings
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow.parquet as pq

from tabular import dtypes
from tabular.column import Column, FixedColumn, StructColumn, types
from tabular.column.arrow_export import fixed_width_bytes
from tabular.column.arrow_pandas import Decoder, present_values
from tabular.dtypes import DataType
from tabular.errors import SchemaError, TabularWarning
from tabular.jit import Array

INTERVAL_PARTS = types.Struct(dict.fromkeys(("months", "days", "milliseconds"), dtypes.uint32))
_DAY = 86_400
# In days from 1970: 1582-10-15, 1800-01-01, 1900-01-01, and 0000-03-01 in the Julian calendar.
_GREGORIAN_START, _YEAR_1800, _YEAR_1900, _JULIAN_ORIGIN = -141_427, -62_091, -25_567, -719_470
# Spark recorded no version before 2.4.6, and until 3.2 it wrote with this.
_OLD_WRITER = re.compile(rb"parquet-mr( version 1\.(\d|10)\.|$)")
_OFFSET = re.compile(r"(?:GMT|UTC?)?(?:Z|([+-])([01]?\d)(?::?([0-5]\d))?)?")


def interval_decoder(as_parts: bool) -> Decoder:
    return _interval_parts if as_parts else _interval_duration


def _interval_parts(column: Column) -> StructColumn:
    parts = fixed_width_bytes(column, 12).view("<u4").T.copy()
    fields = zip(INTERVAL_PARTS.fields, parts, strict=True)
    columns = {name: FixedColumn(kind, values) for (name, kind), values in fields}
    return StructColumn(columns, len(column), column.validity)


def _interval_duration(column: Column) -> Column:
    parts = _interval_parts(column).fields.values()
    months, days, milliseconds = (present_values(x.with_validity(column.valid)) for x in parts)
    if months.any():
        raise SchemaError(
            f"it has an interval with months ({months.max():,}), which no duration can hold; "
            f"give it the type {INTERVAL_PARTS.name!r} in schema="
        )
    return FixedColumn(types.Duration("ms"), days * _DAY * 1000 + milliseconds, column.validity)


class HybridCalendar(NamedTuple):
    """Which of a file's times Spark counted in the calendar that is Julian before 1582-10-15."""

    has_dates: bool
    has_int96: bool
    #: That of the writer's session, which Spark records from version 3.2.1.
    zone: str | None

    @classmethod
    def of(cls, metadata: Mapping[bytes, bytes], writer: bytes) -> HybridCalendar | None:
        def stated(key: str) -> bytes | None:
            return metadata.get(f"org.apache.spark.{key}".encode())

        is_early = stated("sql.parquet.row.metadata") and _OLD_WRITER.match(writer)
        found = re.match(rb"(\d+)\.(\d+)", stated("version") or (b"2.4" if is_early else b""))
        version = (int(found[1]), int(found[2])) if found else (4, 0)
        has_dates = version < (3, 0) or stated("legacyDateTime") is not None
        has_int96 = version < (3, 1) or stated("legacyINT96") is not None
        zone = (stated("timeZone") or b"").decode(errors="replace") or None
        return cls(has_dates, has_int96, zone) if has_dates or has_int96 else None

    def decoder(self, leaf: pq.ColumnSchema, where: str) -> Decoder | None:
        if leaf.physical_type == "INT96":
            return partial(_rebase_timestamps, self.zone, where) if self.has_int96 else None
        if self.has_dates and leaf.logical_type.type == "DATE":
            return _rebase_dates
        if self.has_dates and leaf.logical_type.type == "TIMESTAMP":
            # Times with no zone came later, and are never hybrid.
            is_instant = json.loads(leaf.logical_type.to_json())["isAdjustedToUTC"]
            return partial(_rebase_timestamps, self.zone, where) if is_instant else None
        return None


def least_unchanged(kind: DataType) -> int:
    """The date or the timestamp from which the two calendars agree."""
    if isinstance(kind, types.Timestamp):
        return _YEAR_1900 * _DAY * types.TICKS_PER_SECOND[kind.unit]
    return _GREGORIAN_START


def _rebase_days(days: Array) -> Array:
    """The Gregorian days that have the same year, month and day as these hybrid ones.

    >>> str(_rebase_days(np.array([-719_164])).view("M8[D]")[0])
    '0001-01-01'
    """
    # The calendars drift apart by each leap day that only the Julian has: three in four centuries.
    centuries = (days - _JULIAN_ORIGIN) // 36_525
    return np.where(days < _GREGORIAN_START, days + 2 - (centuries - centuries // 4), days)


def _rebase_dates(column: Column) -> Column:
    days = _rebase_days(present_values(column))
    return FixedColumn(column.type, days.astype(np.int32), column.validity)


def _rebase_timestamps(zone: str | None, where: str, column: Column) -> Column:
    """The instants at which the writer's clock showed the same date and time."""
    assert isinstance(column.type, types.Timestamp)
    ticks, per_second = present_values(column), types.TICKS_PER_SECOND[column.type.unit]
    if not len(early := np.flatnonzero(ticks < least_unchanged(column.type))):
        return column
    seconds, clock = ticks[early] // per_second, _time_zone(zone)
    if zone is None and seconds.min() < _GREGORIAN_START * _DAY:
        message = (
            f"{where} has times before 1582 in Spark's legacy calendar, and does not say in which "
            "time zone they were written; they are rebased as in UTC"
        )
        warnings.warn(message, TabularWarning, stacklevel=2)
    # Before 1900 Java's old classes use a zone's modern standard time, and its new ones the true.
    standard = min(_utc_offset(clock, 18_262 * _DAY), _utc_offset(clock, 18_444 * _DAY))
    days, rest = np.divmod(seconds + standard, _DAY)
    shown = _rebase_days(days) * _DAY + rest
    moments, places = np.unique(np.maximum(shown, _YEAR_1800 * _DAY), return_inverse=True)
    offsets = np.array([_utc_offset(clock, moment) for moment in moments.tolist()])
    ticks = ticks.copy()
    ticks[early] += (shown - offsets[places] - seconds) * per_second
    return FixedColumn(column.type, ticks, column.validity)


def _time_zone(name: str | None) -> dt.tzinfo:
    if fixed := _OFFSET.fullmatch(name or ""):
        sign, hours, minutes = fixed.groups("0")
        offset = dt.timedelta(hours=int(hours), minutes=int(minutes))
        return dt.timezone(-offset if sign == "-" else offset)
    try:
        return ZoneInfo(name or "")
    except (LookupError, ValueError, OSError):
        reason = f"it has times in Spark's legacy calendar, from the unknown time zone {name!r}"
        raise SchemaError(reason) from None


def _utc_offset(zone: dt.tzinfo, shown_seconds: int) -> int:
    offset = zone.utcoffset(dt.datetime(1970, 1, 1) + dt.timedelta(seconds=shown_seconds))
    return int(offset.total_seconds()) if offset else 0
