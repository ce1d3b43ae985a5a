import datetime as dt
import re

import pyarrow as pa
import pytest

import tabular as tb
from tabular.column.to_python import time_zone
from tests.functions.samples import FRAME, check_against_polars, of

DATE_PARTS = "year iso_year quarter month week weekday day ordinal_day days_in_month is_leap_year"
CLOCK_PARTS = "hour minute second millisecond microsecond nanosecond"
AS_IN_POLARS = """
z.dt.date(); z.dt.time(); t.dt.second(fractional=True); d.dt.month_start(); t.dt.month_end()
t.dt.truncate("15m"); t.dt.truncate("1w"); t.dt.truncate("2w"); t.dt.truncate("3d")
t.dt.truncate("1q"); d.dt.truncate("1y"); d.dt.truncate("1w"); z.dt.truncate("1h")
z.dt.truncate("1d"); z.dt.truncate("1mo"); t.dt.round("1h"); t.dt.round("1d"); z.dt.round("1d")
t.dt.offset_by("1mo"); t.dt.offset_by("-1y2d3h"); d.dt.offset_by("1q"); z.dt.offset_by("24h")
z.dt.offset_by("1w"); t.dt.epoch("s"); z.dt.epoch("ns"); d.dt.epoch("ms"); t.dt.epoch("d")
span.dt.total_days(); span.dt.total_seconds(); span.dt.total_hours(fractional=True)
t.dt.cast_time_unit("ms"); z.dt.convert_time_zone("Asia/Kolkata"); z.dt.replace_time_zone(None)
t.dt.replace_time_zone("Europe/Paris", ambiguous="earliest", non_existent="null")
t.dt.replace_time_zone("Europe/Paris", ambiguous="latest", non_existent="null")
t.dt.replace_time_zone("Europe/Paris", ambiguous="null", non_existent="null")
z.dt.strftime("%F %T%.f %z %:z é%%"); t.dt.strftime("%a %A %b %B %e %-d %j %y %C %I %p %3f %f")
d.dt.strftime("%G-%V-%u %U %W %w %D"); clock.dt.strftime("%R%.3f"); t.dt.strftime("%s")
t - u; t + span; z - span; span + span; span * i; -span; span.abs(); span / dt.timedelta(hours=1)
d - dt.date(2000, 1, 1); d + dt.timedelta(days=3); t - d
t.dt.strftime("%d %b %Y %T%.f").str.to_datetime("%d %b %Y %T%.f")
"""


@pytest.mark.parametrize("text", re.split(r"; |\n", AS_IN_POLARS.strip()))
def test_agrees_with_polars(text):
    check_against_polars(text)


@pytest.mark.parametrize("part", [*DATE_PARTS.split(), *CLOCK_PARTS.split()])
def test_parts_agree_with_polars(part):
    for column in ("t", "z", "d" if part in DATE_PARTS.split() else "clock"):
        check_against_polars(f"{column}.dt.{part}()")


def test_parts_of_many_rows_to_a_day():
    days = [dt.date(2020, 12, 28) + dt.timedelta(k % 9) for k in range(50)]
    assert of(days, lambda x: x.dt.week()) == [day.isocalendar().week for day in days]


def test_rounding_to_months_finds_the_nearer_edge():
    days = [dt.date(2023, 2, 14), dt.date(2023, 2, 15), dt.date(1969, 12, 17)]
    found = of(days, lambda x: x.dt.round("1mo"))
    assert found == [dt.date(2023, 2, 1), dt.date(2023, 3, 1), dt.date(1970, 1, 1)]


@pytest.mark.parametrize(("day", "word"), [((10, 31), "twice"), ((3, 28), "skip")])
def test_a_time_that_is_not_one_instant_raises(day, word):
    with pytest.raises(tb.ComputeError, match=word):
        of([dt.datetime(2021, *day, 2, 30)], lambda x: x.dt.replace_time_zone("Europe/Paris"))


@pytest.mark.parametrize("zone", ["Australia/Lord_Howe", "Africa/Casablanca", "+05:30"])
def test_zones_keep_their_rules_in_any_year(zone):
    days = [dt.datetime(y, m, 1, tzinfo=dt.UTC) for y in (2, 1900, 2050, 9000) for m in (1, 7, 11)]
    moments = pa.array(days, pa.timestamp("s", zone))
    expected = [day.astimezone(time_zone(zone)).replace(tzinfo=None) for day in days]
    assert of(moments, lambda x: x.dt.replace_time_zone(None)) == expected


def test_dividing_durations():
    def ticks(build):
        return of([7, -7], lambda x: build(x).cast(tb.int64), pa.duration("us"))

    assert ticks(lambda x: x / 2) == [4, -4]
    assert ticks(lambda x: x / -3) == [-2, 2]
    assert ticks(lambda x: x // 2) == [3, -4]
    assert ticks(lambda x: x // 0) == [None, None]
    assert ticks(lambda x: x * 0.3) == [2, -2]
    assert ticks(lambda x: x // dt.timedelta(microseconds=2)) == [3, -4]


@pytest.mark.parametrize(
    ("kind", "ticks", "build"),
    [
        (pa.timestamp("ns"), 2**63 - 1, lambda x: x + dt.timedelta(1)),
        (pa.timestamp("ns"), 2**63 - 1, lambda x: x.dt.offset_by("1mo")),
        (pa.timestamp("ns"), 1 - 2**63, lambda x: x.dt.truncate("1d")),
        (pa.timestamp("s"), 2**62, lambda x: x.dt.epoch("ms")),
        (pa.duration("us"), 2**62, lambda x: x * 2),
        (pa.duration("us"), 2**62, lambda x: x * 2.5),
        (pa.duration("us"), -(2**63), lambda x: -x),
        (pa.date32(), 2**31 - 1, lambda x: x + 1),
        (pa.date32(), 0, lambda x: x + dt.timedelta(hours=1)),
    ],
)
def test_a_result_that_its_type_cannot_hold_raises_unless_it_is_null(kind, ticks, build):
    with pytest.raises(tb.ComputeError):
        of([ticks], build, kind)
    buffers = [pa.py_buffer(b"\0"), pa.array([ticks], kind).buffers()[1]]
    assert of(pa.Array.from_buffers(kind, 1, buffers), build) == [None]


@pytest.mark.parametrize(
    "build",
    [
        lambda: tb.col("t").dt.truncate("1 day"),
        lambda: tb.col("t").dt.truncate("0d"),
        lambda: tb.col("t").dt.truncate("1mo1d"),
        lambda: tb.col("d").dt.truncate("36h"),
        lambda: tb.col("t").dt.epoch("years"),
        lambda: tb.col("t").dt.cast_time_unit("h"),
        lambda: tb.col("t").dt.convert_time_zone("Paris"),
        lambda: tb.col("t").dt.replace_time_zone("UTC", ambiguous="first"),
        lambda: tb.col("t").dt.total_days(),
        lambda: tb.col("clock").dt.strftime("%Y"),
        lambda: tb.col("s").dt.year(),
        lambda: tb.col("t") - tb.col("z"),
        lambda: tb.col("t") + 1,
    ],
)
def test_a_bad_argument_is_refused_when_the_query_is_built(build):
    with pytest.raises(tb.SchemaError):
        FRAME.lazy().select(build())
