"""An element of a tensor cannot be null: it becomes NaN or an error, and spares its cell."""

import numpy as np
import pyarrow as pa
import pytest

import tabular as tb
from tabular import col, when

NAN = float("nan")
RAW = np.array([[1, -9, 3], [4, 5, 6]])
FILLED = [[1, NAN, 3], [4, 5, 6]]
A = col("a")


def assert_rows(series, expected):
    np.testing.assert_equal(series.to_list(), expected)


@pytest.mark.parametrize("dtype", [tb.float32, tb.bfloat16, tb.complex128])
@pytest.mark.parametrize(
    "choice",
    [
        when(A == -9).then(None).otherwise(A),
        when(A != -9).then(A),
        when(A == 1).then(A).when(A == -9).then(None).otherwise(A),
        A.replace(-9, None),
        A.replace({-9: NAN}).fill_nan(None),
        "case when a = -9 then null else a end",
        "case a when -9 then null else a end",
        "if(a <> -9, a, null)",
        "nullif(a, -9)",
        "nullif(a, -9.0)",
    ],
    ids=str,
)
def test_a_null_branch_gives_nan(choice, dtype):
    frame = tb.Frame({"a": RAW.astype(dtype.numpy)})
    if isinstance(choice, str):
        found = tb.sql(f"select {choice} as a from f", {"f": frame}).collect()
    else:
        found = frame.select(a=choice)
    assert found.schema == frame.schema
    assert_rows(found["a"], np.array(FILLED, complex if dtype.is_complex else float).tolist())


def test_a_null_branch_among_integers_is_refused():
    frame = tb.Frame({"a": RAW})
    for choice in (when(A > 0).then(A), when(A < 0).then(None).otherwise(1), A.replace(-9, None)):
        with pytest.raises(tb.SchemaError, match="no NaN"):
            frame.select(choice)
    assert_rows(
        frame.select(a=when(A < 0).then(0.5).when(A < 5).then(1))["a"], [[1, 0.5, 1], [1, NAN, NAN]]
    )
    assert frame.select(A.replace(-9, 0))["a"].to_list() == [[1, 0, 3], [4, 5, 6]]


def test_a_decimal_literal_beside_a_tensor_is_a_float():
    query = "select case when a > 1.5 then 0.5 end as a from f"
    found = tb.sql(query, {"f": tb.Frame({"a": RAW})}).collect()
    assert_rows(found["a"], [[NAN, NAN, 0.5], [0.5] * 3])


def test_a_branch_that_is_null_in_some_rows():
    cells = [np.array(x) for x in ([1, 2], [1, -2], [-1, -2], [1, -2])]
    frame = tb.Frame({"a": [*cells, None], "b": [None, None, None, 7, 7]})
    choice = when(A > 0).then(A).otherwise("b")
    floats = frame.with_columns(col("b").cast(tb.float64))
    assert_rows(floats.select(choice)["a"], [[1, 2], [1, NAN], None, [1, 7], None])
    assert frame[[0, 2, 3, 4]].select(choice)["a"].to_list() == [[1, 2], None, [1, 7], None]
    with pytest.raises(tb.ComputeError, match="int64 has no NaN"):
        frame.select(choice)


WAYS_IN = {
    "array": lambda x: tb.Frame({"a": x})["a"].to_list(),
    "list": lambda x: tb.Frame({"a": list(x)})["a"].to_list(),
    "rows": lambda x: tb.Frame([{"a": cell} for cell in x])["a"].to_list(),
    "with_columns": lambda x: tb.Frame({"id": [1, 2]}).with_columns(a=x)["a"].to_list(),
    "lit": lambda x: tb.Frame({"id": [1]}).select(a=tb.lit(x))["a"][0],
    "tensor": lambda x: tb.tensor(x).tolist(),
    "tensor of a list": lambda x: tb.tensor([x[0], x[1].data]).tolist(),
    "tensor of lists": lambda x: tb.tensor([list(x)]).tolist()[0],
    "operand": lambda x: (tb.zeros((2, 3)) + x).tolist(),
}


@pytest.mark.parametrize("way", WAYS_IN)
def test_a_masked_element_spares_its_cell(way):
    masked = np.ma.masked_equal(RAW.astype(np.float32), -9)
    np.testing.assert_equal(WAYS_IN[way](masked), FILLED)
    assert masked.data[0, 1] == -9
    with pytest.raises(tb.SchemaError, match="int64 has no NaN"):
        WAYS_IN[way](np.ma.masked_equal(RAW, -9))


def test_what_a_mask_hides_is_not_saved(tmp_path):
    tb.save_tensors({"w": np.ma.masked_equal(RAW * 1.0, -9)}, tmp_path / "w.npz")
    np.testing.assert_equal(tb.load_tensors(tmp_path / "w.npz")["w"].tolist(), FILLED)


def test_a_type_that_holds_a_gap_takes_masked_integers():
    masked = np.ma.masked_equal(RAW, -9)
    assert_rows(tb.Frame({"a": masked}, {"a": "float32[3]"})["a"], FILLED)
    assert_rows(tb.Frame({"a": masked}, {"a": "list<int64>"})["a"], [[1, None, 3], [4, 5, 6]])
    np.testing.assert_equal(tb.tensor(masked, tb.float32).tolist(), FILLED)


def test_masks_that_nulls_can_stand_for():
    whole = np.ma.masked_less(RAW, 4)
    text = np.ma.masked_equal(np.array([["a", "b"], ["b", "b"]]), "b")
    records = np.ma.array([(1, 2.0), (3, 4.0)], [("i", int), ("x", float)], mask=[(0, 1), (0, 0)])
    times = np.ma.array(np.array(["NaT", "2020-01-01"], "M8[D]"), mask=[0, 1])
    gappy = np.ma.masked_equal([1, -9], -9)
    columns = {"whole": whole, "cells": list(whole), "text": text, "records": records}
    columns |= {"times": times, "scalars": list(gappy), "ragged": [gappy, gappy[:1]]}
    assert tb.Frame(columns).to_dict() == {
        "whole": [None, [4, 5, 6]],
        "cells": [None, [4, 5, 6]],
        "text": [["a", None], [None, None]],
        "records": [{"i": 1, "x": None}, {"i": 3, "x": 4.0}],
        "times": [None, None],
        "scalars": [1, None],
        "ragged": [[1, None], [1]],
    }


def test_a_null_element_in_arrow():
    def table(item):
        storage = pa.array([[1, None, 3], None, [4, 5, 6]], pa.list_(item, 3))
        tensors = pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(item, [3]), storage)
        return pa.table({"tensor": tensors, "list": storage})

    frame = tb.from_arrow(table(pa.float32()))
    assert_rows(frame["tensor"], [FILLED[0], None, FILLED[1]])
    assert frame["list"].to_list() == [[1, None, 3], None, [4, 5, 6]]
    with pytest.raises(tb.SchemaError, match=r"column 'tensor'.*int32 has no NaN"):
        tb.from_arrow(table(pa.int32()))
