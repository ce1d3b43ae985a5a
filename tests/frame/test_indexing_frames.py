"""`frame[rows, columns]`, against Polars."""

from itertools import product

import numpy as np
import polars as pl
import pytest

import tabular as tb

DATA = {"x": [10, 20, 30], "y": [1, None, 3], "z": ["a", "b", "c"]}
ROWS = [0, -1, slice(None), slice(1, None), slice(None, None, -2), [2, 0], (0, 1)]
COLUMNS = [1, -1, "x", slice(None), slice(1, 3), slice("x", "y"), slice("y", None), [2, 0]]
COLUMNS += [["z", "x"], ("z", "x"), [True, False, True], np.array([1]), range(2)]


def plain(result):
    if isinstance(result, tb.Frame | pl.DataFrame):
        return result.columns, result.rows()
    return (result.name, result.to_list()) if hasattr(result, "to_list") else result


def test_rows_and_columns():
    ours, theirs = tb.Frame(DATA), pl.DataFrame(DATA)
    for key in [*product(ROWS, COLUMNS), ("z", "x"), slice("y", "z")]:
        assert plain(ours[key]) == plain(theirs[key]), key
    assert ours[np.int64(2), np.int64(0)] == 30


def test_other_tuples_are_still_rows():
    frame = tb.Frame(DATA)
    assert frame[2, 1, 0]["x"].to_list() == [30, 20, 10]
    assert frame["x"][0, 2].to_list() == [10, 30]
    assert frame[frame["x"] > 10, "z"].to_list() == ["b", "c"]


def test_attrs_and_odd_names_stay():
    frame = tb.Frame({"*": [1], "b": [2]}, attrs={"a": 1}).with_attrs({"units": "m"}, column="*")
    part = frame[:, ["*"]]
    assert (part.columns, part.attrs, part["*"].attrs) == (["*"], {"a": 1}, {"units": "m"})


@pytest.mark.parametrize(
    ("key", "error", "message"),
    [
        ((3, 0), IndexError, "row 3"),
        ((0, 3), IndexError, "column 3"),
        ((0, "w"), tb.SchemaError, "no column 'w'"),
        ((True, 0), tb.SchemaError, "go by number"),
        (("x", 0), tb.SchemaError, "rows come first"),
        (np.ma.masked_equal([0, 1], 1), tb.SchemaError, "cannot be masked"),
        ((0, 1.5), tb.SchemaError, "name or its position"),
        ((0, True), tb.SchemaError, "name or its position"),
        ((0, [True]), tb.SchemaError, "3 columns, but 1 flags"),
        ((0, [0, 0]), tb.SchemaError, "two columns"),
    ],
)
def test_bad_keys(key, error, message):
    with pytest.raises(error, match=message):
        tb.Frame(DATA)[key]
