"""The Gregorian calendar, on counts of days since 1970. The year before 1 is 0."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tabular.devices.cpu import empty
from tabular.jit import Array, i64, kernel
from tabular.jit.language import grid
from tabular.text.parsing.date_lexer import civil_from_days, days_from_civil


def each(rule: Callable[[int], int], numbers: Array) -> Array:
    """One of the kernels below, of each number, as int64."""
    out = empty(len(numbers), np.int64)
    _each(rule, numbers, out)
    return out


@kernel
def _each(rule: Callable[[int], int], numbers: Array, out: Array) -> None:
    for i in grid(len(out)):
        out[i] = rule(i64(numbers[i]))


@kernel
def year(days: int) -> int:
    return civil_from_days(days)[0]


@kernel
def day_of_month(days: int) -> int:
    return civil_from_days(days)[2]


@kernel
def day_of_year(days: int) -> int:
    return days - days_from_civil(year(days), 1, 1) + 1


@kernel
def months_since_1970(days: int) -> int:
    year, month, _ = civil_from_days(days)
    return 12 * (year - 1970) + month - 1


@kernel
def first_day(months: int) -> int:
    """The day that starts a month, given as `months_since_1970`."""
    return days_from_civil(1970 + months // 12, months % 12 + 1, 1)


def weekday(days: Array) -> Array:
    """From 1 for Monday to 7 for Sunday."""
    return (days.astype(np.int64) + 3) % 7 + 1


def thursday(days: Array) -> Array:
    """The day that decides which year each day's ISO week belongs to."""
    return np.asarray(days - weekday(days) + 4)


def month_length(months: Array) -> Array:
    return np.asarray(each(first_day, months + 1) - each(first_day, months))
