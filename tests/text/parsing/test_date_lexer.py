import datetime as dt
import random

import numpy as np
import pytest

from tabular.text.parsing import date_lexer
from tests.text.parsing.test_number_lexer import span

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def test_the_calendar_agrees_with_numpy():
    for days in [*range(-800, 1600), *range(-3_000_000, 3_000_000, 997)]:
        year, month, day = map(int, str(np.datetime64(days, "D")).rsplit("-", 2))
        assert date_lexer.civil_from_days(days) == (year, month, day)
        assert date_lexer.days_from_civil(year, month, day) == days


@pytest.mark.parametrize("year", [1900, 2000, 2023, 2024])
def test_only_real_dates_are_read(year):
    for text in (f"{year}-{month:02}-{day:02}" for month in range(14) for day in range(33)):
        try:
            expected = (dt.date.fromisoformat(text) - EPOCH.date()).days
        except ValueError:
            expected = None
        ok, days = date_lexer.parse_date(*span(text))
        assert (days if ok else None) == expected


def test_timestamps_agree_with_python():
    rng = random.Random(0)
    for _ in range(2000):
        moment = EPOCH + dt.timedelta(microseconds=rng.randrange(-(6 * 10**16), 2 * 10**17))
        detail = rng.choice(["minutes", "seconds", "milliseconds", "microseconds"])
        zone = rng.choice(["", "Z", "+05:30", "-0800", "+01"])
        text = moment.replace(tzinfo=None).isoformat(rng.choice("T "), detail) + zone
        expected = dt.datetime.fromisoformat(text + ("" if zone else "Z")) - EPOCH
        ok, seconds, nanoseconds, zoned = date_lexer.parse_timestamp(*span(text))
        assert ok and zoned == bool(zone)
        assert dt.timedelta(seconds=seconds, microseconds=nanoseconds // 1000) == expected


@pytest.mark.parametrize(
    "tail",
    ["T", "T10", "T24:00", "T10:60", "T10:00:60", "T10:00:0", "x10:00", "T10:00+25", "T10:00 ",
     "T10:00:00.", "T10:00:00.0000000001", "T1a:00"],
)  # fmt: skip
def test_other_text_is_no_timestamp(tail):
    assert not date_lexer.parse_timestamp(*span("2024-01-01" + tail))[0]


def test_times_and_ticks():
    assert date_lexer.parse_time(*span("00:01:01.000000001000")) == (True, 61 * 10**9 + 1)
    assert not date_lexer.parse_time(*span("10:00Z"))[0]
    assert date_lexer.to_ticks(-1, 500_000_000, 1000) == (True, -500)
    assert not date_lexer.to_ticks(0, 1, 10**6)[0]
    assert not date_lexer.to_ticks(10**10, 0, 10**9)[0]
