"""SQL's functions of time, its series and its window frames, on random rows beside DuckDB."""

import datetime as dt

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import tabular as tb
from tests.thresholds import set_thresholds


def make_rows(rows=200):
    rng = np.random.default_rng(1)

    def column(values, share=0.15):
        return pa.array(values, mask=rng.random(rows) < share)

    def times():
        days = rng.choice([20, 50, 80, 290, 420, -9000], rows) + rng.integers(0, 14, rows)
        return (
            np.datetime64("2021-01-01", "us")
            + (4 * days + rng.integers(0, 4, rows)) * 6 * 3600 * 10**6
        )

    small = {
        "k": rng.integers(0, 3, rows),
        "o": rng.integers(0, 25, rows),
        "n": rng.integers(-2, 4, rows),
    }
    return pa.table(
        {
            "id": np.arange(rows),
            "u": rng.permutation(rows) * 3,
            "a": column(times()),
            "b": column(times()),
        }
        | {name: column(values) for name, values in small.items()}
        | {"x": column(rng.integers(-99, 99, rows), 0.4)}
    )


ROWS = make_rows()


@pytest.fixture(scope="module")
def duck():
    with duckdb.connect() as connection:
        connection.execute("set timezone = 'UTC'; set threads = 1")
        connection.register("t", ROWS)
        yield connection


def assert_agree(duck, query):
    ours = pa.table(tb.sql(query, {"t": ROWS}).collect())
    theirs = pa.table(duck.sql(query))
    for name, mine, peer in zip(theirs.column_names, ours.columns, theirs.columns, strict=True):
        expected = peer.to_pylist()
        if pa.types.is_floating(peer.type):
            expected = [x if x is None else pytest.approx(x, abs=1e-8) for x in expected]
        assert mine.to_pylist() == expected, name


@pytest.mark.parametrize("exclude", ["current row", "group", "ties", "no others"])
def test_exclude(duck, exclude):
    set_thresholds(window_share_rows=32)
    for frame in (
        "order by o groups between 1 preceding and 2 following",
        "order by o desc range between 3 preceding and 1 preceding",
        "order by o range between current row and unbounded following",
        "order by u rows between 2 preceding and 3 following",
        "rows between unbounded preceding and unbounded following",
    ):
        calls = ["sum(x)", "count(*)", "min(x)", "var_pop(x)", "median(x)", "count(distinct x)"]
        if "by u" in frame:
            calls += ["first_value(x)", "last_value(x ignore nulls)", "nth_value(x, 4)", "list(x)"]
        items = ", ".join(f"{call} over w" for call in calls)
        assert_agree(
            duck,
            f"select {items} from t window w as "
            f"(partition by k {frame} exclude {exclude}) order by id",
        )


def test_a_range_of_months(duck):
    frames = [
        "order by a range interval 1 month preceding",
        "order by a::date desc range between interval '1 month 2 days' preceding "
        "and interval 1 year following",
    ]
    assert_agree(
        duck, f"select {', '.join(f'sum(x) over ({x})' for x in frames)} from t order by id"
    )


def test_offsets_that_vary_or_ignore_nulls(duck):
    calls = [
        *("lag(x, n)", "lead(x, n, u)", "lead(x, null)", "lag(x, 2 ignore nulls)"),
        *("lag(x ignore nulls)", "lead(x, n, -1 ignore nulls)", "nth_value(x, n)"),
        "nth_value(x, 3 ignore nulls)",
    ]
    items = ", ".join(f"{call} over (partition by k order by u)" for call in calls)
    assert_agree(duck, f"select {items} from t order by id")


def test_fill(duck):
    items = [
        f"fill(x::double) over (partition by {x} order by u {y})"
        for x in "ko"
        for y in ("", "desc")
    ]
    assert_agree(duck, f"select {', '.join(items)} from t order by id")
    rows = "values (0, null), (1, -10), (2, null), (3, null), (4, -15), (5, null), (null, null)"
    fills = ["x", "-x", "x::decimal(5, 1)", "timestamp '2020-01-01' + to_hours(x)"]
    items = ", ".join(f"fill({x}) over (order by o)" for x in fills)
    assert_agree(duck, f"select {items} from ({rows}) v(o, x) order by o")


@pytest.mark.parametrize(
    "items",
    [
        "make_timestamp(2000 + o, k + 1, o + 1, k, o, u / 16), make_time(k, o, u / 16), "
        "make_date(x::int)",
        "make_timestamp(x), make_timestamp_ms(x), make_timestamptz(x), "
        "make_date({'year': 2000, 'month': k + 1, 'day': 3})",
        "make_timestamptz(2021, 3 + 7 * (k % 2), 28 + 3 * (k % 2), o // 5, 30, 0, 'Europe/Paris')",
        "year(age(a, b)), date_part('month', age(a, b)), day(age(a, b)), hour(age(a, b)), "
        "b + age(a, b)",
        "year(age(a::timestamptz, b::timestamptz)), day(age(a::timestamptz, b::timestamptz))",
        "epoch(age(a, a - to_days(o))), quarter(age(a::date, b::date))",
        "date_sub('month', a, b), date_sub('year', a::date, b::date), datesub('week', a, b), "
        "date_sub('hour', a::time, b::time)",
        "julian(a), julian(a::date), nanosecond(a), timezone(a), timezone_hour(a), "
        "days_in_month(a), date_part(['year', 'dow'], a)",
        "time_bucket(interval 5 hour, a, b), "
        "time_bucket(interval 3 day, a::date, date '2020-05-05'), "
        "time_bucket(interval 5 hour, a::date, interval 2 hour)",
        "time_bucket(interval 2 month, a, timestamp '2000-02-15'), "
        "time_bucket(interval 1 year, a, interval 3 month), "
        "time_bucket('1 day', a, interval 7 hour)",
        "time_bucket(interval 1 day, a::timestamptz, 'Europe/Paris'), "
        "time_bucket(interval 5 hour, a::timestamptz, 'Europe/Paris'), "
        "time_bucket(interval 1 month, a::timestamptz, 'Asia/Tokyo')",
        "strptime(if(k = 0, '2020-03-04', '05/06/2021'), ['%Y-%m-%d', '%d/%m/%Y'])",
        "range(a, b, interval 1 month), generate_series(a::date, b::date, to_days(n * 200)), "
        "generate_series(a, b, interval '-1 year -2 days')",
    ],
)
def test_functions_of_time(duck, items):
    assert_agree(duck, f"select {items} from t order by id")


@pytest.mark.parametrize(
    "source",
    [
        "generate_series(date '2021-01-31', date '2021-06-28', interval 1 month)",
        "range(timestamp '2021-01-02', timestamp '2021-01-01', interval '-6 hours')",
        "range(timestamptz '2021-01-01', timestamptz '2021-01-01', interval 1 day)",
        "(select a from t where id < 4), generate_series(a, a + interval 1 day, interval 9 hour)",
    ],
)
def test_series_as_tables(duck, source):
    assert_agree(duck, f"select * from {source} order by all")


def test_the_clock():
    query = (
        "select now(), ago(interval 1 day), current_localtimestamp(), year(age(date '1970-01-01'))"
    )
    now, earlier, local, years = tb.sql(query).collect().row(0)
    assert (now - earlier, now.replace(tzinfo=None), years) == (
        dt.timedelta(1),
        local,
        now.year - 1970,
    )


@pytest.mark.parametrize(
    "item, message",
    [
        ("age(a, b)", "the age has months"),
        ("make_time(24, 0, 0)", "hour of a time"),
        ("make_time(1, 0, 75)", "second of a time"),
        ("fill(x) over ()", "one ORDER BY key"),
        ("fill('a') over (order by u)", "numbers or times"),
        ("time_bucket(interval 0 day, a, b)", "must be positive"),
        ("range(a, b, interval '1 month -1 day')", "both positive and negative"),
        ("range(a, b)", "a start, a stop and an interval"),
    ],
)
def test_what_cannot_be_right_is_refused(item, message):
    with pytest.raises(tb.TabularError, match=message):
        tb.sql(f"select {item} from t", {"t": ROWS}).collect()
