"""CF time coordinates: counts of a unit since a date, in one of several calendars."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

import numpy as np

from tabular.jit import Array
from tabular_io.labelled import library

GREGORIAN = ("standard", "gregorian", "proleptic_gregorian")
# Every date of these is a Gregorian date too. The others have such days as 30 February.
_FITTING = (*GREGORIAN, "noleap", "365_day")
_REFORM = np.datetime64("1582-10-15")
UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def is_since(units: Any) -> bool:
    return isinstance(units, str) and re.match(r"\s*\w+\s+since\s+\S", units) is not None


def decode(numbers: Array, units: str, calendar: str) -> Array:
    """A vector of counts as datetime64 or, where that cannot be, as cftime's objects."""
    xarray = library("xarray")
    units = re.sub(r"(?<=since )\d{1,3}(?=-)", lambda year: year[0].zfill(4), units)  # as in 1-1-1
    variable = xarray.Variable("n", numbers, {"units": units, "calendar": calendar})
    if calendar in GREGORIAN:
        with suppress(ValueError, OverflowError):
            unit = "ns" if numbers.dtype.kind == "f" else "us"
            coder = xarray.coders.CFDatetimeCoder(use_cftime=False, time_unit=unit)
            dates = np.asarray(coder.decode(variable).values)
            # The standard calendar is the Julian one before the reform.
            if calendar == "proleptic_gregorian" or dates.min().astype("M8[D]") >= _REFORM:
                return dates
    library("cftime")
    return np.asarray(xarray.coders.CFDatetimeCoder(use_cftime=True).decode(variable).values)


def choose_dtype(sample: Array, units: str, calendar: str) -> tuple[np.dtype[Any], str | None]:
    """The dtype for dates like these, and their calendar if a timestamp does not imply it."""
    if calendar in _FITTING:
        with suppress(ValueError):
            moments = sample if sample.dtype.kind == "M" else as_dtype(sample, np.dtype("M8[us]"))
            is_fine = (
                units.strip().startswith("nano") or (moments.astype("M8[us]") != moments).any()
            )
            is_julian = (
                calendar != "proleptic_gregorian" and (moments.astype("M8[D]") < _REFORM).any()
            )
            is_implied = calendar in GREGORIAN and not is_julian
            return np.dtype("M8[ns]" if is_fine else "M8[us]"), None if is_implied else calendar
    return np.dtype(object), calendar


def as_dtype(dates: Array, dtype: np.dtype[Any]) -> Array:
    """Dates as datetime64 with the same year, month and day, or as ISO text."""
    if dates.dtype.kind != "M":
        return np.array([date.isoformat() for date in dates], dtype)
    if dtype.kind != "M":
        return np.array([date.isoformat() for date in dates.astype("M8[us]").tolist()], dtype)
    if dates.dtype == "M8[ns]" and dtype == "M8[us]":
        dates = dates + np.timedelta64(500, "ns")  # a float's last bits are noise, so round
    return dates.astype(dtype)


def in_calendar(labels: Array, calendar: str) -> Array:
    """Timestamps or ISO text as cftime's objects. A date that it lacks raises `ValueError`."""
    cftime = library("cftime")
    texts = np.datetime_as_string(labels, "us") if labels.dtype.kind == "M" else labels
    # xarray knows a calendar by the class of its dates.
    kind = type(cftime.num2date(0, "days since 2000-01-01", calendar))
    pattern = re.compile(r"(-?\d+)-(\d\d)-(\d\d)T(\d\d):(\d\d):(\d\d)(?:\.(\d{6}))?")
    dates = np.empty(len(texts), object)
    for k, text in enumerate(texts):
        if (fields := pattern.fullmatch(text)) is None:
            raise ValueError(f"{text!r:.40} is not a date such as '2001-02-30T00:00:00'")
        dates[k] = kind(*map(int, fields.groups("0")))
    return dates
