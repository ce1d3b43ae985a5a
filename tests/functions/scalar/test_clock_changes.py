"""Truncating, rounding and shifting around changes of the clocks, against `zoneinfo` and Polars."""

from bisect import bisect_right
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import tabular as tb

CHANGES = [
    ("America/New_York", "2022-11-06T06:00"),
    ("America/New_York", "2022-03-13T07:00"),
    ("Australia/Lord_Howe", "2022-04-02T15:00"),  # by half an hour
    ("Australia/Lord_Howe", "2022-10-01T15:30"),
    ("America/St_Johns", "2022-11-06T04:30"),
    ("Pacific/Chatham", "2022-09-24T14:00"),  # from 2:45 to 3:45
    ("America/Havana", "2020-11-01T05:00"),  # midnight twice, on the first of a month
    ("America/Asuncion", "2017-10-01T04:00"),  # no midnight, on the first of a month
    ("America/Sao_Paulo", "2018-02-18T02:00"),  # from midnight back into the day before
    ("Pacific/Apia", "2011-12-30T10:00"),  # a whole day is skipped
]
MINUTE, EPOCH = timedelta(minutes=1), datetime(1970, 1, 1)
T = tb.col("t").dt


@pytest.fixture(params=CHANGES, ids=" ".join)
def change(request):
    return ZoneInfo(request.param[0]), datetime.fromisoformat(request.param[1] + "Z")


def around(instant):
    return [
        instant + k * 5 * MINUTE + timedelta(seconds=s) for k in range(-60, 60) for s in (-0.3, 0)
    ]


def on_clock(instant, zone):
    return instant.astimezone(zone).replace(tzinfo=None)


def computed(instants, zone, expr):
    frame = tb.Frame({"t": instants}).select(T.convert_time_zone(zone.key))
    frame = (
        tb.sql(f"select {expr} as t from f", {"f": frame}).collect()
        if type(expr) is str
        else frame.select(expr)
    )
    return [x.astimezone(UTC) for x in frame["t"]]


@pytest.mark.parametrize("minutes", [1, 20, 45, 60, 120])
def test_short_periods_start_where_the_clocks_show_or_skip_a_multiple(change, minutes):
    zone, instant = change
    period, moments = minutes * MINUTE, around(instant)
    walls = {x: on_clock(x, zone) - EPOCH for k in range(-500, 500) for x in [instant + k * MINUTE]}
    starts = [
        b
        for a, b in pairwise(walls)
        if not walls[b] % period or walls[b] // period > walls[a] // period
    ]
    sides = [starts[bisect_right(starts, x) - 1 :][:2] for x in moments]
    nearest = [b if b - x <= x - a else a for x, (a, b) in zip(moments, sides, strict=True)]
    assert computed(moments, zone, T.round(f"{minutes}m")) == nearest
    floors = computed(moments, zone, T.truncate(f"{minutes}m"))
    assert floors == [a for a, _ in sides]
    assert floors == computed(moments, zone, f"time_bucket(interval {minutes} minute, t)")


@pytest.mark.parametrize(("every", "unit"), [("1d", "day"), ("1mo", "month")])
def test_a_day_and_a_month_start_once(change, every, unit):
    zone, instant = change
    moments = around(instant)
    quarters = [instant + k * 15 * MINUTE for k in range(-3100, 100)]

    def label(x):
        return on_clock(x, zone).timetuple()[: 3 if unit == "day" else 2]

    firsts = {label(x): x for x in reversed(quarters)}
    expected = [firsts[label(x)] for x in moments]
    assert computed(moments, zone, T.truncate(every)) == expected
    assert computed(moments, zone, f"date_trunc('{unit}', t)") == expected


@pytest.mark.parametrize("days", [-1, 1, 7])
def test_offset_by_keeps_the_time_on_the_clock(change, days):
    zone, instant = change
    moments = around(instant - timedelta(days))
    found = computed(moments, zone, T.offset_by(f"{days}d"))
    for moment, result in zip(moments, found, strict=True):
        wall = (on_clock(moment, zone) + timedelta(days)).replace(tzinfo=zone)
        first, second = (wall.replace(fold=fold).astimezone(UTC) for fold in (0, 1))
        same_offset = moment + timedelta(days)
        assert result == (second if first < second == same_offset else first)


@pytest.mark.parametrize("every", ["1s", "15m", "1h", "1d"])
@pytest.mark.parametrize("method", ["truncate", "round"])
def test_agrees_with_polars_in_new_york(every, method):
    zone = ZoneInfo("America/New_York")
    moments = [x for _, at in CHANGES[:2] for x in around(datetime.fromisoformat(at + "Z"))]
    theirs = getattr(pl.Series(moments).dt.convert_time_zone(zone.key).dt, method)(every)
    expected = theirs.dt.convert_time_zone("UTC").to_list()
    assert computed(moments, zone, getattr(T, method)(every)) == expected
