"""Skewness, kurtosis and approximate quantiles, beside DuckDB and at the ends of the floats."""

import duckdb
import numpy as np
import pytest

import tabular as tb
from tabular import col

MOMENTS = ("skewness", "kurtosis", "kurtosis_pop")


@pytest.mark.parametrize(
    "window", ["", "over (order by i rows between 6 preceding and 1 following)"]
)
def test_sql_agrees_with_duckdb(window):
    random = np.random.default_rng(0)
    values = [None if x < -1 else x for x in random.normal(size=80).tolist()]
    keys = random.geometric(0.3, 80).tolist() + [50] * 5 + [51]
    frame = tb.Frame({"k": keys, "x": values + [2.0] * 5 + [None]}).with_row_index("i")
    calls = ", ".join(f"{name}(x) {window} as {name}" for name in MOMENTS)
    query = f"select {calls} from t " + ("order by i" if window else "group by k order by k")
    theirs = duckdb.from_arrow(frame.to_arrow()).query("t", query).fetchall()
    ours = tb.sql(query, {"t": frame}).collect().rows()
    assert [[x is None for x in row] for row in ours] == [
        [x is None for x in row] for row in theirs
    ]
    np.testing.assert_allclose(np.array(ours, float), np.array(theirs, float), 1e-6, 1e-9)


@pytest.mark.parametrize(("scale", "shift"), [(1e200, 0), (1e-200, 0), (1, 1e12)])
def test_the_scale_and_the_mean_do_not_matter(scale, shift):
    x = np.random.default_rng(1).geometric(0.1, 200_000).astype(float)
    standard = (x - x.mean()) / x.std()
    found = tb.Frame({"x": x * scale + shift}).select(col("x").skew(), k=col("x").kurtosis())
    assert found.row(0) == pytest.approx([(standard**3).mean(), (standard**4).mean() - 3])


def test_approximate_quantiles_keep_the_type():
    frame = tb.Frame({"x": [1, 2, 4, 9, None]})
    query = "select approx_quantile(x, 0.5), approx_quantile(x, [0, 1]) from t"
    assert tb.sql(query, {"t": frame}).collect().row(0) == (3, [1, 9])
    assert tb.Series([2**62 + 1]).approx_quantile(0.5) == 2**62 + 1
    both = frame.select(col("x").approx_quantile(0.3), y=col("x").approx_quantile([0, 1]))
    assert (both.row(0), both.dtypes[0]) == ((2, [1, 9]), tb.int64)
