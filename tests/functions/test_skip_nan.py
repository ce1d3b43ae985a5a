"""Reductions that skip NaN or take weights, inside a cell and down the rows."""

import numpy as np
import pytest

import tabular as tb
from tabular import col

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CELLS = np.random.default_rng(1).normal(size=(6, 3, 4))
CELLS[CELLS > 0.8] = CELLS[5] = CELLS[:, 0, 0] = np.nan
DAYS = np.arange(1.0, 7)
FRAME = tb.Frame({"x": CELLS, "days": DAYS, "key": [0, 1] * 3})
STATISTICS = ["sum", "mean", "min", "max", "var", "std"]


def average(values, weights, axis):
    return np.nansum(values * weights, axis) / np.sum((values == values) * weights, axis)


@pytest.mark.parametrize("name", STATISTICS)
def test_inside_a_cell(name):
    found = FRAME.select(getattr(col("x").tensor, name)(1, skip_nan=True))["x"]
    np.testing.assert_allclose(found.to_numpy(), getattr(np, f"nan{name}")(CELLS, 2))


def test_weights_inside_a_cell():
    weights, cells = np.array([1.0, 2, 4]), FRAME["x"].tensor
    mean = average(CELLS, weights[:, None], (1, 2))
    for given in weights, weights[:, None]:
        np.testing.assert_allclose(cells.mean(skip_nan=True, weights=given).to_numpy(), mean)
    variance = average((CELLS - mean[:, None, None]) ** 2, weights[:, None], (1, 2))
    np.testing.assert_allclose(cells.var(skip_nan=True, weights=weights).to_numpy(), variance)
    plain = np.average(CELLS, 1, weights)
    np.testing.assert_allclose(cells.mean(0, weights=weights).to_numpy(), plain)
    query = "select tensor_mean(x, skip_nan := true, weights := abs(x)) as m from t"
    found = tb.sql(query, {"t": FRAME}).collect()["m"].to_numpy()
    np.testing.assert_allclose(found, average(CELLS, np.nan_to_num(abs(CELLS)), (1, 2)))


def test_the_dtype_stays_and_integers_have_no_nan():
    frame = tb.Frame({"x": np.float32([[1, np.nan]]), "n": np.int8([[100, 100]])})
    found = frame.select(col("x").tensor.mean(skip_nan=True), col("n").tensor.sum(skip_nan=True))
    assert (found.schema, found.rows()) == ({"x": tb.float32, "n": tb.int64}, [(1, 200)])


def test_weights_that_are_ambiguous_or_do_not_fit():
    square = tb.Frame({"x": np.ones((1, 2, 2))})["x"].tensor
    with pytest.raises(tb.SchemaError, match="fit 2 of the reduced axes"):
        square.mean(weights=[1, 2])
    with pytest.raises(tb.SchemaError, match=r"\(3, 1\) do not fit a cell of shape \(2, 2\)"):
        square.mean(weights=np.ones((3, 1)))


@pytest.mark.parametrize("name", STATISTICS)
def test_down_the_rows(name):
    options = {"ddof": 1} if name in ("var", "std") else {}
    expected = [getattr(np, f"nan{name}")(CELLS[k::2], 0, **options) for k in (0, 1)]
    one = col("x").tensor[1, 1].alias("one")
    reduced = (getattr(x, name)(skip_nan=True) for x in (col("x"), one))
    found = FRAME.group_by("key").agg(*reduced).sort("key")
    np.testing.assert_allclose(found["x"].to_numpy(), expected)
    np.testing.assert_allclose(
        found["one"].fill_null(np.nan).to_numpy(), np.array(expected)[:, 1, 1]
    )


def test_weights_down_the_rows():
    mean = FRAME.select(col("x").mean(skip_nan=True, weights="days"))["x"].to_numpy()[0]
    np.testing.assert_allclose(mean, average(CELLS, DAYS[:, None, None], 0))
    numbers = tb.Frame({"x": [1, None, 4, np.nan], "w": [2, 9, 1, 9]})
    assert numbers.select(col("x").mean(skip_nan=True, weights="w")).item() == 2
    assert numbers.head(3).select(col("x").sum(weights="w")).item() == 6
    assert np.isnan(numbers.select(col("x").mean(weights="w")).item())
    query = "select nanmean(x), nanmax(x), nanmean(x, w) from t"
    assert tb.sql(query, {"t": numbers}).collect().rows() == [(2.5, 4, 2)]
