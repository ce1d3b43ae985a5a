import math
import re

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import tabular as tb
from tests.functions.samples import FRAME, check_against_polars, of

AS_IN_POLARS = """
ints.list.len(); ints.list.first(); words.list.last(); ints.list.get(i, null_on_oob=True)
ints.list.slice(1, 2); words.list.slice(-2); ints.list.head(2); words.list.tail(2)
ints.list.contains(2); words.list.contains("é"); words.list.join("é, "); floats.list.mean()
words.list.join("", ignore_nulls=False); ints.list.mean(); ints.list.min(); words.list.max()
floats.list.max(); prices.list.min(); words.list.reverse(); ints.list.drop_nulls()
ints.list.sort(nulls_last=True); words.list.sort(descending=True, nulls_last=False)
prices.list.sort(nulls_last=True); ints.list.unique(maintain_order=True); words.list.n_unique()
"""


@pytest.mark.parametrize("text", re.split(r"; |\n", AS_IN_POLARS.strip()))
def test_agrees_with_polars(text):
    check_against_polars(text)


def test_an_index_past_the_end_raises():
    assert of([[1], None], lambda x: x.list.get(0)) == [1, None]
    with pytest.raises(tb.ComputeError, match="index 1 is outside a list of 1"):
        of([[1]], lambda x: x.list.get(1))


def test_a_sum_is_exact_or_raises():
    assert of([[2**62, 2**62, -1], [None]], lambda x: x.list.sum()) == [2**63 - 1, None]
    with pytest.raises(tb.ComputeError, match="range"):
        of([[2**62, 2**62]], lambda x: x.list.sum())


def test_nan_is_highest_and_equals_itself():
    rows = [[math.nan, 0.0, -0.0, math.nan]]
    assert str(of(rows, lambda x: x.list.unique().list.sort())) == "[[0.0, nan]]"
    assert of(rows, lambda x: x.list.contains(math.nan)) == [True]


def test_lists_and_tensor_cells():
    cells = tb.Frame({"x": [[1.0, 2.0], [3.0, 4.0]]}).select(tb.col("x").list.to_tensor(2))
    assert np.array_equal(cells["x"].to_numpy(), [[1, 2], [3, 4]])
    assert cells.select(tb.col("x").list.last()).to_dict() == {"x": [2.0, 4.0]}


def test_maps():
    rows, kind = [[("a", 1), ("b", 2)], [], None], pa.map_(pa.string(), pa.int64())
    assert of(rows, lambda x: x.list.keys(), kind) == [["a", "b"], [], None]
    assert of(rows, lambda x: x.list.values(), kind) == [[1, 2], [], None]
    assert of(rows, lambda x: x.list.lookup("b"), kind) == [2, None, None]


def test_structs():
    rows = [{"a": 1, "b": 'é"'}, None]
    frame = tb.Frame({"x": rows})
    assert frame.select(tb.col("x").struct.field("a")).to_dict() == {"a": [1, None]}
    assert of(rows, lambda x: x.struct.rename_fields(["b", "c"])) == [{"b": 1, "c": 'é"'}, None]
    assert of(rows, lambda x: x.struct.json_encode()) == ['{"a":1,"b":"é\\""}', None]
    with pytest.raises(tb.SchemaError, match="no field 'c'"):
        frame.select(tb.col("x").struct.field("c"))
    with pytest.raises(tb.SchemaError, match="distinct"):
        frame.select(tb.col("x").struct.rename_fields(["a", "a"]))


@pytest.mark.parametrize(
    "expr",
    [
        tb.col("s").list.len(),
        tb.col("words").list.sum(),
        tb.col("ints").list.join(","),
        tb.col("ints").list.contains("a"),
        tb.col("ints").list.keys(),
        tb.col("ints").struct.unnest(),
    ],
    ids=repr,
)
def test_a_type_that_does_not_fit_is_refused(expr):
    with pytest.raises(tb.SchemaError):
        FRAME.lazy().select(expr)


LONG_AND_SHORT = """
sort(nulls_last=True); sort(descending=True, nulls_last=False); unique(); reverse(); min(); max()
mean(); drop_nulls(); contains(7).fill_null(False); slice(3, 40); get(-20, null_on_oob=True)
concat("x")
"""


@pytest.mark.parametrize("text", re.split(r"; |\n", LONG_AND_SHORT.strip()))
def test_lists_of_any_length_agree_with_polars(text):
    random = np.random.default_rng(0)
    rows = [
        [None if item < 0 else item for item in random.integers(-5, 50, size).tolist()]
        for size in random.permutation([*range(70), 0, 0, 128, 129, 300])
    ]
    table = {"x": [*rows[:9], None, *rows[9:]]}
    theirs = text.replace("unique()", "unique(maintain_order=True)")
    expected = pl.DataFrame(table).select(eval(f"pl.col('x').list.{theirs}"))["x"].to_list()
    found = tb.Frame(table).select(eval(f"tb.col('x').list.{text}"))["x"].to_list()
    assert found == (pytest.approx(expected) if text == "mean()" else expected)
