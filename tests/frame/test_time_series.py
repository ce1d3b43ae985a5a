"""Time windows, upsampling, ranges, smoothing and times from parts, beside Polars."""

import datetime as dt
import pickle
import random

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tabular as tb
from tabular import col
from tests.thresholds import set_thresholds

HOUR = 3600 * 10**6
ZONE = "America/New_York"
CLOSED = ["left", "right", "both", "none"]
# Each holds both of the year's clock changes. The step is what the times are multiples of.
KEYS = {
    "integer": (pl.Int64, -50, 1, 400),
    "date": (pl.Date, 18_600, 1, 400),
    "naive": (pl.Datetime("us"), 446_400 * HOUR, HOUR, 9000),
    "zoned": (pl.Datetime("us", ZONE), 446_400 * HOUR, HOUR, 9000),
}
PERIODS = {
    "integer": ["1i", "7i", "30i"],
    "date": ["1d", "5d", "2w", "1mo"],
    "naive": ["90m", "7h", "1d", "1w", "1mo", "1q"],
    "zoned": ["90m", "7h", "24h", "1d", "3d", "1w", "1mo"],
}


def make_rows(key, seed, rows=300):
    rng, (dtype, first, step, span) = np.random.default_rng(seed), KEYS[key]
    steps = rng.integers(0, span, rows)
    if span > 1000:  # crowd the days around the clock changes and a month's end
        steps[::2] = rng.choice([1330, 2400, 2740, 8110], len(steps[::2])) + steps[::2] % 130
    x = pl.Series(rng.normal(size=rows).round(2))
    return pl.DataFrame(
        {
            "t": pl.Series(np.sort(steps) * step + first).cast(dtype),
            "k": pl.Series(rng.integers(0, 4, rows)).replace(3, None),
            "x": x.scatter(np.flatnonzero(rng.random(rows) < 0.3), None),
        }
    )


def away_from_gaps(rows):
    """Without the times from which whole days lead to a skipped time, where Polars steps back."""
    zoned = getattr(rows["t"].dtype, "time_zone", None)
    return rows.filter(~pl.col("t").dt.hour().is_in([1, 2])) if zoned else rows


def assert_agree(rows, query, note=None):
    frame = tb.from_arrow(rows)
    theirs = query(rows, pl)
    if theirs.columns[0] == "k" and "t" in theirs.columns:  # windows by group
        theirs = theirs.sort("k", nulls_last=True, maintain_order=True)
    for ours in (query(frame, tb), query(frame.lazy(), tb).collect()):
        ours = pl.DataFrame(ours)
        try:
            assert_frame_equal(ours, theirs, check_dtypes=False, abs_tol=1e-6)
        except AssertionError as error:
            raise AssertionError(note) from error
        assert [x for x in ours.dtypes if x.is_temporal()] == [
            x for x in theirs.dtypes if x.is_temporal()
        ]


def summary(m):
    x = m.col("x")
    return [x, x.mean().alias("mean"), x.max().alias("max"), x.median().alias("median"), m.len()]


@pytest.fixture(autouse=True)
def _small_shares():
    set_thresholds(window_share_rows=64)


@pytest.mark.parametrize("key", KEYS)
def test_group_by_dynamic(key):
    for seed in range(12):
        choose, periods = random.Random(seed).choice, PERIODS[key]
        every = periods[seed % len(periods)]
        starts = ["window", "window", "thursday" if "w" in every else "window"]
        settings = {
            "every": every,
            "period": choose([None, choose(periods)]),
            "offset": choose([None, {"integer": "-3i", "date": "2d"}.get(key, "5h")]),
            "closed": choose(CLOSED),
            "label": choose(["left", "right", "datapoint"]),
            "group_by": choose([None, "k"]),
            "start_by": choose([*starts, "datapoint"]),
            "include_boundaries": True,
        }
        if key == "zoned" and every[-1] in "mh" and (settings["period"] or "h")[-1] not in "mh":
            settings["period"] = "11h"  # some would end at a skipped time
        assert_agree(
            away_from_gaps(make_rows(key, seed)),
            lambda rows, m: rows.group_by_dynamic("t", **settings).agg(summary(m)),  # noqa: B023
            settings,
        )


def test_the_days_of_a_zone_keep_their_clock_time_and_every_row():
    hours = tb.datetime_range(
        dt.date(2018, 11, 3), dt.date(2018, 11, 6), "1h", closed="left",
        time_zone="America/Sao_Paulo", eager=True,
    ).to_frame()  # fmt: skip
    days = hours.slice(24).group_by_dynamic("literal", every=dt.timedelta(days=1)).len()
    assert [(t.hour, count) for t, count in days.rows()] == [(1, 23), (0, 24)]  # no midnight
    ends = tb.Frame({"t": [dt.date(2021, 1, 31), dt.date(2021, 3, 30), dt.date(2021, 3, 31)]})
    months = ends.group_by_dynamic("t", every="1mo", offset="-1d").len()
    assert [(str(t), n) for t, n in months.rows()] == [
        ("2021-01-31", 1), ("2021-02-28", 1), ("2021-03-31", 1),
    ]  # fmt: skip


@pytest.mark.parametrize("key", KEYS)
def test_rolling(key):
    for seed, period in enumerate(PERIODS[key]):
        choose = random.Random(seed).choice
        settings = {
            "period": period,
            "offset": choose([None, {"integer": "-3i", "date": "2d"}.get(key, "-1h")]),
            "closed": choose(CLOSED),
            "group_by": choose([None, "k"]),
        }
        if period in ("1mo", "1q") and key != "date":
            continue  # Polars never moves an edge back; see the next test
        settings["offset"] = None if key == "zoned" and period[-1] in "dw" else settings["offset"]
        assert_agree(
            away_from_gaps(make_rows(key, seed)),
            lambda rows, m: rows.rolling("t", **settings).agg(summary(m)),  # noqa: B023
            settings,
        )


@pytest.mark.parametrize("period, offset", [("1mo", None), ("1d", None), ("1mo", "0d")])
def test_a_calendar_can_move_a_window_back(period, offset):
    frame, x = tb.from_arrow(make_rows("zoned", 3)), col("x")
    t = col("t").dt
    edges = (t.offset_by(f"-{period}"), col("t")) if offset is None else ("t", t.offset_by(period))
    ticks = frame.select(t.epoch())["t"].to_numpy()
    low, high = (frame.select(edge)["t"].dt.epoch().to_numpy() for edge in edges)
    assert (np.diff(low) < 0).any() or (np.diff(high) < 0).any() or period == "1d"
    values = np.array(frame["x"].to_list(), float)
    inside = [
        values[(a < ticks) & (ticks <= b) & ~np.isnan(values)]
        for a, b in zip(low, high, strict=True)
    ]
    found = frame.rolling("t", period=period, offset=offset).agg(
        mean=x.mean(), median=x.median(), distinct=x.n_unique()
    )
    for name, rule in ("mean", np.mean), ("median", np.median):
        assert found[name].to_list() == pytest.approx([rule(v) if len(v) else None for v in inside])
    assert found["distinct"].to_list() == [len(set(v)) for v in inside]


@pytest.mark.parametrize("verb", ["rolling", "group_by_dynamic"])
def test_windows_inside_an_aggregate_work_within_each_window(verb):
    settings = {"closed": "left"} if verb == "rolling" else {"every": "4i"}

    def query(rows, m):
        x = m.col("x")
        return getattr(rows, verb)("t", period="9i", group_by="k", **settings).agg(
            m.len(),
            spread=(x - x.mean()).max(),
            steps=x.diff(),
            high=x.filter(x > 0).min(),
            two=x.drop_nulls().sort().head(2),
            rises=x.diff().tail(1),
        )

    assert_agree(make_rows("integer", 1), query)


@pytest.mark.parametrize("key", ["integer", "zoned"])
def test_rolling_by_a_key_in_any_order(key):
    rows = away_from_gaps(make_rows(key, 5)).sample(fraction=1, shuffle=True, seed=1)
    for closed, size in zip(CLOSED, PERIODS[key][1:] * 2, strict=False):

        def query(rows, m, closed=closed, size=size):
            x, given = m.col("x"), {"closed": closed, "min_samples": 2}
            names = ["sum", "mean", "min", "max", "std", "var", "median"]
            found = {n: getattr(x, f"rolling_{n}_by")("t", size, **given) for n in names}
            found["quantile"] = x.rolling_quantile_by(
                "t", size, quantile=0.3, interpolation="linear", **given
            )
            return rows.select(**found, over=found["mean"].over("k"))

        assert_agree(rows.with_columns(pl.col("x").fill_null(1)), query, (closed, size))


def test_rolling_expressions_with_nulls():
    def query(rows, m):
        x = m.col("x")
        return rows.select(
            by=x.rolling_mean_by("t", "9i"),
            rolling=(x.max() - x.min()).rolling("t", period="9i", offset="-2i"),
            skew=x.rolling_skew(20, min_samples=5),
            kurtosis=x.rolling_kurtosis(20, min_samples=5, fisher=False),
            lists=x.rolling("t", period="2i"),
            quantile=x.rolling_quantile(0.25, "linear", 7, min_samples=2, center=True),
        )

    assert_agree(make_rows("integer", 2), query)
    gaps = tb.Frame({"t": [1, None, 2], "x": [1, 2, 4]})
    assert gaps.select(col("x").rolling_sum_by("t", "2i"))["x"].to_list() == [1, None, 5]


@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize("ignore_nulls", [True, False])
def test_exponential_weights(adjust, ignore_nulls):
    def query(rows, m):
        x, given = m.col("x"), {"adjust": adjust, "ignore_nulls": ignore_nulls}
        return rows.select(
            com=x.ewm_mean(com=2.5, min_samples=3, **given),
            span=x.ewm_var(span=4, **given),
            half_life=x.ewm_std(half_life=3, bias=True, **given),
            over=x.ewm_mean(alpha=0.3, **given).over("k"),
            last=x.ewm_mean(alpha=1, **given),
        )

    assert_agree(make_rows("integer", 4), query)


@pytest.mark.parametrize("key", ["integer", "date", "zoned"])
def test_interpolation_and_weights_along_a_key(key):
    rows = (
        make_rows(key, 6).unique("t", maintain_order=True).sample(fraction=1, shuffle=True, seed=2)
    )

    def query(rows, m):
        x = m.col("x")
        return rows.select(
            linear=x.interpolate(),
            nearest=x.interpolate("nearest").over("k"),
            by=x.interpolate_by("t"),
            by_over=x.interpolate_by("t").over("k"),
            whole=m.col("k").interpolate(),
            ewm=x.ewm_mean_by("t", half_life=PERIODS[key][1]).over("k"),
        )

    assert_agree(rows, query)
    assert_agree(rows, lambda rows, m: rows.group_by("k", maintain_order=True).agg(
        m.col("x").interpolate(), ewm=m.col("x").ewm_mean(span=3).last()
    ))  # fmt: skip


def test_interpolation_keeps_times_exact_and_works_on_a_series():
    far = 2**62
    times = tb.Frame({"t": [far, None, None, far + 3], "s": ["a", None, None, "b"]})
    filled = times.cast({"t": tb.Timestamp("ns")}).interpolate()
    assert filled.cast({"t": tb.int64}).rows() == [
        (far, "a"),
        (far + 1, None),
        (far + 2, None),
        (far + 3, "b"),
    ]
    assert times["s"].interpolate("nearest").to_list() == ["a", "a", "b", "b"]
    with pytest.raises(tb.ComputeError, match="would be rounded"):
        times["t"].interpolate()
    log = tb.Frame({"t": [0.0, 1.0, 4.0], "x": [0.0, None, 8.0]})
    assert log["x"].interpolate_by(by=log["t"]).to_list() == [0, 2, 8]


@pytest.mark.parametrize("key", KEYS)
def test_upsample(key):
    rows = away_from_gaps(make_rows(key, 7, 60)).select("x", "k", "t")
    for every, groups in zip(PERIODS[key][1:4], [None, "k", "k"], strict=False):
        ours = pl.DataFrame(
            tb.from_arrow(rows).lazy().upsample("t", every=every, group_by=groups).collect()
        )
        theirs = rows.upsample("t", every=every, group_by=groups, maintain_order=True)
        assert_frame_equal(ours, theirs)


@pytest.mark.parametrize("key", ["date", "naive", "zoned"])
def test_ranges(key):
    rows = away_from_gaps(make_rows(key, 8, 40))
    rows = rows.with_columns(end=pl.col("t").shuffle(1).shift(1))
    name = "date_range" if key == "date" else "datetime_range"
    for closed, step in zip(CLOSED * 2, [*PERIODS[key][1:], "1mo3d"], strict=False):
        assert_agree(
            rows,
            lambda rows, m: rows.select(getattr(m, f"{name}s")("t", "end", step, closed=closed)),  # noqa: B023
            (step, closed),
        )


def test_a_range_as_rows():
    def query(rows, m):
        t = m.col("t")
        return rows.select(m.datetime_range(t.min(), t.max(), "1w"))

    assert_agree(away_from_gaps(make_rows("zoned", 8)), query)
    assert_agree(make_rows("date", 8), lambda rows, m: rows.group_by("k", maintain_order=True).agg(
        days=m.date_range(m.col("t").min(), m.col("t").max(), "1mo")
    ))  # fmt: skip


def test_eager_ranges():
    ends = dt.date(2021, 3, 13), dt.datetime(2021, 3, 18, 12)
    for settings in {"time_zone": ZONE}, {"time_unit": "ms", "closed": "none"}:
        ours, theirs = (m.datetime_range(*ends, "1d12h", eager=True, **settings) for m in (tb, pl))
        assert_frame_equal(pl.DataFrame(ours.to_frame()), theirs.to_frame())
    assert len(tb.date_range(ends[1], ends[0], eager=True)) == 0
    assert (
        tb.time_range(interval="5h", eager=True).to_list()
        == pl.time_range(interval="5h", eager=True).to_list()
    )
    with pytest.raises(tb.LimitError, match="more than the memory"):
        tb.datetime_range(dt.date(1800, 1, 1), dt.date(2200, 1, 1), "1us", eager=True)


def test_times_from_parts():
    rng = np.random.default_rng(0)
    limits = {"y": (1900, 2100), "mo": (1, 13), "d": (1, 29), "h": (3, 24), "s": (0, 60)}
    parts = pl.DataFrame({name: rng.integers(*x, 50) for name, x in limits.items()})
    rows = parts.hstack(make_rows("zoned", 0, 50).with_columns(pl.col("t").dt.round("1d")))
    holidays = [dt.date(2021, 3, 15), dt.date(2021, 11, 8)]

    def query(rows, m):
        t, k = m.col("t").dt, m.col("k")
        return rows.select(
            date=m.date("y", "mo", k + 1),
            time=m.time("h", 7, "s", k),
            zoned=m.datetime(2021, "mo", "d", "h", second="s", time_zone=ZONE),
            fine=m.datetime("y", "mo", "d", microsecond="s", time_unit="ns"),
            duration=m.duration(weeks=k, hours=m.col("s") / 8, milliseconds="y"),
            nanoseconds=m.duration(nanoseconds="y"),
            seconds=m.from_epoch("y"),
            fraction=m.from_epoch(k / 4, "ms"),
            days=m.from_epoch("y", "d"),
            replaced=t.replace(year=2020, day=k + 1, hour="h", microsecond=5),
            combined=t.combine(dt.time(4, 5, 6, 7)),
            century=m.date("y", 1, 1).dt.century(),
            millennium=m.date("y", 1, 1).dt.millennium(),
            dst=t.dst_offset(),
            base=t.base_utc_offset(),
            open=t.is_business_day(holidays=holidays),
            due=t.add_business_days(k - 1, holidays=holidays, roll="backward"),
            next=t.date().dt.add_business_days("d", roll="forward"),
            count=m.business_day_count(t.date(), dt.date(2021, 7, 1), holidays=holidays),
        )

    assert_agree(rows, query)
    assert pickle.loads(pickle.dumps(tb.date)) is tb.date


def test_a_period_as_an_asof_tolerance():
    rows = make_rows("zoned", 9)
    for tolerance in "90m", "1d2h":
        assert_agree(rows, lambda rows, m: rows.select("t").join_asof(
            rows.filter(m.col("k") == 0), on="t", tolerance=tolerance  # noqa: B023
        ))  # fmt: skip


def test_no_rows():
    empty, x = tb.from_arrow(make_rows("zoned", 0, 0)), col("x")
    for groups in None, "k":
        assert len(empty.group_by_dynamic("t", every="1d", group_by=groups).agg(summary(tb))) == 0
        assert len(empty.rolling("t", period="1mo", group_by=groups).agg(summary(tb))) == 0
        assert len(empty.upsample("t", every="1h", group_by=groups)) == 0
    smoothed = x.ewm_mean(span=2).interpolate_by("t").rolling_max_by("t", "1d").over("k")
    assert len(empty.select(smoothed)) == 0
    between = tb.Frame({"t": [5], "x": [1.0]}).group_by_dynamic("t", every="9i", period="2i")
    assert len(between.agg(summary(tb))) == 0


def test_sparse_times_cost_only_their_own_windows():
    frame = tb.Frame({"t": [0, 1, 10**17]})
    assert frame.group_by_dynamic("t", every=1).len().rows() == [(0, 1), (1, 1), (10**17, 1)]
    with pytest.raises(tb.LimitError, match="the time windows"):
        frame.group_by_dynamic("t", every=1, period=10**15).len()


def test_keys_keep_their_types_and_may_be_expressions():
    frame = tb.Frame({"t": [0, 1, 70], "k": ["b", "a", "b"], "x": [1, 2, 4]})
    for kind, every in (tb.uint8, "60i"), (tb.Duration("s"), "1m"), (tb.Timestamp("s"), "1m"):
        typed = frame.cast({"t": kind})
        upper = col("k").str.to_uppercase()
        found = typed.group_by_dynamic("t", every=every, group_by=upper).sum()
        assert found.schema["t"] == kind == typed.upsample("t", every=every).schema["t"]
        assert found.cast({"t": tb.int64}).rows() == [("A", 0, 2), ("B", 0, 1), ("B", 60, 4)]
        assert typed.rolling("t", period=every).agg(col("k").max())["k"].to_list() == ["b"] * 3
    windows = frame.lazy().group_by_dynamic("t", every=60, group_by="k").agg(col("x").sum())
    assert windows.filter(col("t") > 0, k="b").select("x").collect().rows() == [(4,)]
    assert windows.select(tb.len()).collect().item() == 3
    assert "windows every" in windows.explain()


def test_an_edge_that_its_type_cannot_hold_raises_only_if_it_is_shown():
    clock = tb.Frame({"t": [dt.time(1), dt.time(23)]})
    halves = clock.group_by_dynamic("t", every="12h").len()
    assert halves.rows() == [(dt.time(0), 1), (dt.time(12), 1)]
    with pytest.raises(tb.ComputeError, match="out of the range of time"):
        clock.group_by_dynamic("t", every="12h", label="right").len()


def test_groups_spill():
    set_thresholds(spill_least_buffer_bytes=16_000, least_morsel_rows=300, most_morsel_rows=300)
    frame = tb.Frame({"t": np.arange(6000), "k": np.arange(6000) * 7 % 50}).lazy()
    windows = frame.group_by_dynamic("t", every="400i", period="900i", group_by="k").agg(tb.len())
    assert windows.collect(memory_limit="100KB").rows() == windows.collect().rows()


@pytest.mark.parametrize(
    "verb",
    [
        lambda rows, **by: rows.group_by_dynamic("t", every="2i", **by).len(),
        lambda rows, **by: rows.rolling("t", period="2i", **by).len(),
        lambda rows, **by: rows.upsample("t", every="2i", **by),
    ],
)
def test_an_unsorted_key_is_refused(verb):
    frame = tb.Frame({"t": [1, 5, 3, 4], "k": [0, 0, 1, 1], "j": [0, 1, 0, 1]})
    assert len(verb(frame, group_by="k")) >= 3
    with pytest.raises(tb.ComputeError, match="key t must be sorted, but 3 comes after 5"):
        verb(frame)
    with pytest.raises(tb.ComputeError, match="sorted within each group, but 4 comes after 5"):
        verb(frame, group_by="j")
    with pytest.raises(tb.ComputeError, match="key t has a null"):
        verb(tb.Frame({"t": [1, None]}))


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda f: f.group_by_dynamic("day", every="0d"), "every must be positive"),
        (lambda f: f.group_by_dynamic("day", every="1mo1d"), "months, days or shorter units alone"),
        (
            lambda f: f.group_by_dynamic("day", every="36h"),
            "not a whole number of the ticks of date",
        ),
        (lambda f: f.group_by_dynamic("n", every="1d"), "a count like '10i'"),
        (lambda f: f.group_by_dynamic("x", every="1i"), "a time key must be"),
        (lambda f: f.group_by_dynamic("n", every=1, closed="lft"), "did you mean 'left'"),
        (lambda f: f.rolling("n", period=1).agg(col("n").sum()), "'n'"),
        (lambda f: f.select(col("x").ewm_mean(span=2, com=1)), "exactly one of"),
        (lambda f: f.select(col("x").ewm_mean(alpha=1.5)), "at most 1"),
        (
            lambda f: f.select(col("x").ewm_mean_by("day", half_life="1mo")),
            "months differ in length",
        ),
        (lambda f: f.select(col("x").diff().sum().rolling("n", period=2)), "use Frame.rolling"),
        (lambda f: f.select(tb.time("n")), "hour of a time must be from 0 to 23"),
        (lambda f: f.select(tb.date(2021, 2, "n")), "no such month and day"),
        (lambda f: f.select(col("day").dt.replace(hour=1)), "a date has no hour"),
        (lambda f: f.select(col("day").dt.add_business_days(1)), "not a business day"),
        (lambda f: f.join_asof(f, on="day", tolerance="1mo"), "months differ in length"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(tb.TabularError, match=message):
        call(tb.Frame({"day": [dt.date(2021, 1, 2)], "n": [30], "x": [0.5]}))
