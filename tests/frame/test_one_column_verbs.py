"""The short roads of a filter of one column, and of `is_in` an imploded column."""

import numpy as np
import polars as pl
import pytest

import tabular as tb


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 1])
def test_a_filter_of_one_long_column_keeps_its_rows_and_nulls(share):
    random = np.random.default_rng(0)
    x, i = random.random(70_003), np.ma.masked_equal(random.integers(0, 9, 70_003), 4)
    frame, test = tb.Frame({"x": x, "i": i}), tb.col("x") < share
    assert frame.select(tb.col("i").filter(test))["i"].to_list() == i[x < share].tolist()
    assert frame.select("x").filter(test)["x"].to_list() == x[x < share].tolist()


@pytest.mark.parametrize("kind", [int, str])
@pytest.mark.parametrize("rows", [0, 60])
def test_is_in_an_imploded_column_agrees_with_polars(kind, rows):
    random = np.random.default_rng(1)
    data = {
        k: [kind(x) if x else None for x in random.integers(0, 25, rows).tolist()] for k in "xy"
    }
    theirs = pl.DataFrame({**data, "g": np.arange(rows) % 4}, {"x": kind, "y": kind, "g": int})
    ours = tb.from_arrow(theirs)

    def queries(t, c):
        found, some = c("x").is_in(c("y").implode()), c("y").filter(c("g") > 1).unique().implode()
        yield t.select(found, some=c("x").is_in(some), own=found.over("g"))
        yield t.filter(found)
        yield t.group_by("g").agg(found, n=found.sum()).sort("g")

    for mine, peer in zip(queries(ours, tb.col), queries(theirs, pl.col), strict=True):
        assert mine.rows() == peer.rows()


def test_is_in_an_imploded_column_takes_linear_memory():
    frame = tb.Frame({"x": np.arange(300_000), "y": 3.0 * np.arange(300_000)})
    assert frame.select(tb.col("x").is_in(tb.col("y").implode()).sum()).item() == 100_000
