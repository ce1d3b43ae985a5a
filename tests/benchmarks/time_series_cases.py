"""The time-series cases of the `verbs` suite. `logged` is sorted, with about a row a second."""

import datetime as dt
from functools import partial

import polars as pl

import tabular as tb
from tests.benchmarks.answers import same_in_order
from tests.benchmarks.harness import Case


def time_series(c, m):
    x, y, logged, k = c("x"), c("y"), c("logged"), c("k")
    return {
        "rolling_mean_by": x.rolling_mean_by("logged", "5m"),
        "rolling_max_by over": x.rolling_max_by("logged", "1h").over("k"),
        "rolling_std_by": x.rolling_std_by("logged", "5m"),
        "rolling_median_by": x.rolling_median_by("logged", "2m"),
        "rolling_quantile": x.rolling_quantile(0.9, "linear", 100),
        "ewm_mean": y.ewm_mean(span=20),
        "ewm_std": x.ewm_std(span=20),
        "ewm_mean_by": y.ewm_mean_by("logged", half_life="1m"),
        "interpolate": y.interpolate(),
        "interpolate, nearest": y.interpolate("nearest"),
        "interpolate_by": y.interpolate_by("tick"),
        "from_epoch": m.from_epoch("tick"),
        "datetime from parts": m.datetime(k + 1950, k % 12 + 1, k % 28 + 1, k % 24),
        "duration from parts": m.duration(hours=k, seconds="id"),
        "dt.replace": logged.dt.replace(day=1, minute=0),
        "dt.add_business_days": logged.dt.add_business_days(k, roll="forward"),
        "date_ranges": m.date_ranges(logged.dt.date(), (logged + m.duration(days=k % 4)).dt.date()),
    }


def summary(m):
    return m.col("y").mean(), m.col("x").max(), m.len()


def zoned(table, m):
    there = m.col("logged").dt.convert_time_zone("Europe/Paris")
    return table.select(there, "x", "y")


def second_by_second(table, m):
    start = dt.datetime(2020, 1, 1)
    return m.datetime_range(start, start + dt.timedelta(0, len(table)), "1s", eager=True).to_frame()


VERBS = {
    "group_by_dynamic": lambda t, m: t.group_by_dynamic("logged", every="1m").agg(summary(m)),
    "group_by_dynamic, hopping": lambda t, m: t.group_by_dynamic(
        "logged", every="5m", period="1h"
    ).agg(summary(m)),
    "group_by_dynamic by key": lambda t, m: t.group_by_dynamic(
        "logged", every="1h", group_by="k"
    ).agg(summary(m)),
    "group_by_dynamic, zoned days": lambda t, m: (
        zoned(t, m).group_by_dynamic("logged", every="1d").agg(summary(m))
    ),
    "group_by_dynamic median": lambda t, m: t.group_by_dynamic("logged", every="10m").agg(
        m.col("y").median()
    ),
    "rolling": lambda t, m: t.rolling("logged", period="5m").agg(summary(m)),
    "rolling by key": lambda t, m: t.rolling("logged", period="1h", group_by="k").agg(summary(m)),
    "upsample": lambda t, m: t.select("tick", "y").upsample("tick", every="2i"),
    "datetime_range": second_by_second,
}


def cases(table):
    logged = (pl.col("tick") * 200_000 + 16 * 10**14).cast(pl.Datetime("us"))
    theirs = table.select("k", "id", "x", "y", "tick", logged=logged)
    ours = tb.from_arrow(theirs.to_arrow())
    pairs = zip(time_series(tb.col, tb).items(), time_series(pl.col, pl).values(), strict=True)
    for (name, mine), peer in pairs:
        polars = {"polars": partial(theirs.select, peer)}
        yield Case(name, partial(ours.select, mine), polars, same_in_order)
    for name, verb in VERBS.items():
        polars = {"polars": partial(verb, theirs, pl)}
        yield Case(name, partial(verb, ours, tb), polars, same_in_order)
