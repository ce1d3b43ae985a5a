"""The Gregorian calendar, on counts of days since 1970. The year before 1 is 0."""

from __future__ import annotations

from tabular.jit import kernel
from tabular.text.parsing.date_lexer import civil_from_days, days_from_civil


@kernel
def year(days: int) -> int:
    return civil_from_days(days)[0]


@kernel
def quarter(days: int) -> int:
    return (month(days) + 2) * 11 >> 5  # a third, without dividing


@kernel
def month(days: int) -> int:
    return civil_from_days(days)[1]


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


@kernel
def month_length(months: int) -> int:
    return first_day(months + 1) - first_day(months)


@kernel
def days_in_month(days: int) -> int:
    return month_length(months_since_1970(days))


@kernel
def weekday(days: int) -> int:
    """From 1 for Monday to 7 for Sunday."""
    return int((days % 7 + 3) % 7 + 1)


@kernel
def iso_year(days: int) -> int:
    return year(_thursday(days))


@kernel
def iso_week(days: int) -> int:
    return (day_of_year(_thursday(days)) + 6) // 7


@kernel
def _thursday(days: int) -> int:
    """The day that decides which year a day's ISO week belongs to."""
    return days - weekday(days) + 4
