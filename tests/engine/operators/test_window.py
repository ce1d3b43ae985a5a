import numpy as np
import polars as pl
import pytest

import tabular as tb
from tests.engine.oracles import ask_duckdb, assert_same_rows, seeded
from tests.thresholds import set_thresholds

x, s = tb.col("x"), tb.col("s")


@pytest.fixture(scope="module")
def frame():
    random = seeded(0)
    columns = {
        name: random.integers(most, size=400) for name, most in [("k", 5), ("x", 30), ("at", 60)]
    }
    columns["s"] = random.choice(list("abcdef"), 400)
    return tb.Frame(
        {name: np.ma.array(v, mask=random.random(400) < 0.15) for name, v in columns.items()}
    )


AS_IN_POLARS = {
    "shift": lambda e: e.col("s").shift(2),
    "shift back, filled": lambda e: e.col("x").shift(-1, fill_value=0),
    "diff": lambda e: e.col("x").diff(),
    "diff back": lambda e: (e.col("x") / 2).diff(-70),
    "rank": lambda e: e.col("x").rank(),
    **{
        f"rank {m}": lambda e, m=m: e.col("s").rank(m, descending=True)
        for m in ("min", "max", "dense", "ordinal")
    },
    "cum_sum": lambda e: e.col("x").cum_sum(),
    "cum_max reversed": lambda e: e.col("x").cum_max(reverse=True),
    "cum_count": lambda e: e.col("x").cum_count(),
    "rolling_sum": lambda e: e.col("x").rolling_sum(3),
    "rolling_mean centred": lambda e: e.col("x").rolling_mean(4, min_samples=1, center=True),
    "rolling_min": lambda e: e.col("x").rolling_min(5, min_samples=2),
    "rolling_std": lambda e: e.col("x").rolling_std(6, min_samples=3),
    "rolling_median": lambda e: e.col("x").rolling_median(5, min_samples=1),
    "forward": lambda e: e.col("s").fill_null(strategy="forward"),
    "backward, limited": lambda e: e.col("x").fill_null(strategy="backward", limit=1),
    "forward, limited": lambda e: e.when(e.col("x") > 24).then(e.col("at")).forward_fill(3),
    "backward": lambda e: e.when(e.col("x") > 28).then(e.col("s")).backward_fill(),
    "centred": lambda e: e.col("x") - e.col("x").mean(),
    "last": lambda e: e.col("s").last(),
    "is_duplicated": lambda e: e.col("at").is_duplicated(),
    "is_first_distinct": lambda e: e.col("at").is_first_distinct(),
    "nested": lambda e: e.col("x").diff().cum_sum().max(),
}


@pytest.mark.parametrize("name", AS_IN_POLARS)
def test_windows_agree_with_polars(name, frame, small_steps):
    def ask(table, engine):
        expr = AS_IN_POLARS[name](engine)
        return table.with_columns(a=expr, b=expr.over("k")).select("a", "b").rows()

    assert_same_rows(ask(frame, tb), ask(pl.DataFrame(frame), pl), ordered=True)
    assert ask(frame.head(0), tb) == []


def test_an_order_within_partitions_agrees_with_duckdb(frame, small_steps):
    frame = frame.with_row_index()
    exprs = [tb.row_number(), x.shift(), x.rolling_max(3, min_samples=1), s.first()]
    found = frame.select(
        [e.over("k", order_by="at", descending=True).alias(str(n)) for n, e in enumerate(exprs)]
    )
    expected = ask_duckdb(
        "select row_number() over w, lag(x) over w, max(x) over (w rows 2 preceding), "
        "first(s) over w from t "
        'window w as (partition by k order by "at" desc, index) order by index',
        t=frame,
    )
    assert_same_rows(found, expected, ordered=True)


def test_a_rolling_sum_forgets_what_has_left_its_window():
    values = [1e30, float("nan"), 1.0, 2.0, 3.0]
    assert tb.Frame({"x": values}).select(x.rolling_sum(2))["x"].to_list()[3:] == [3.0, 5.0]


FRAMES = [
    "order by index rows between 7 preceding and 2 following",
    "partition by k order by index rows unbounded preceding",
    "partition by k order by index rows between 2 following and unbounded following",
    "partition by k order by index rows between 9 preceding and 3 preceding",
    'order by "at"',
    'partition by k order by "at" range between 5 preceding and 3 following',
    'order by "at" groups between 1 following and unbounded following',
]


@pytest.mark.parametrize("share_rows", [23, 1 << 15])
@pytest.mark.parametrize("window", FRAMES)
def test_moving_aggregates_agree_with_duckdb(window, share_rows, frame):
    set_thresholds(window_share_rows=share_rows)
    calls = [
        "sum(x)",
        "median(x)",
        "quantile_cont(x, 0.9) filter (where k > 1)",
        "quantile_disc(s, 0.3)",
        "count(distinct s)",
    ]
    listed = ", ".join(f"{call} over w as c{n}" for n, call in enumerate(calls))
    query = f"select {listed} from t window w as ({window}) order by index"
    table = frame.with_row_index()
    assert_same_rows(tb.sql(query, {"t": table}).collect(), ask_duckdb(query, t=table), True)


@pytest.mark.parametrize("size", [2, 300, 9000])
def test_a_rolling_median_finds_values_that_are_far_apart_in_order(size):
    """Small and large values alternate before those between them come, over three bitset levels."""
    values = seeded(1).normal(size=9000)
    values[:3000] += np.resize([-100, 100], 3000)
    found = tb.Frame({"x": values}).select(x.rolling_median(size, min_samples=1))["x"].to_numpy()
    np.testing.assert_allclose(found, pl.Series(values).rolling_median(size, min_samples=1))


def test_a_moving_sum_that_overflows_is_named():
    table = tb.Frame({"x": [2**62] * 3})
    with pytest.raises(tb.ComputeError, match=r"in sum\(x\).*64 bits"):
        table.select(a=x.cum_sum(), b=x.cum_max())
