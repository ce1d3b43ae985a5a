"""What a frame does with values that do not fit their type, and with mistaken arguments."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import tabular as tb
from tabular import col

MOMENT = np.array(["2020-01-01T01:00:00.5"], "M8[ms]")
FRAME = tb.Frame(
    {"a": [1, 2], "s": ["x", "y"], "l": [[1], [2]], "v": np.eye(2), "pair": [{"k": 1}, None]}
)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.array([[1.5, 2]]), tb.TensorType(tb.int64, (2,))),
        (pa.array([[1.5, 2]]), tb.List(tb.int64)),
        (pa.array([[1.0, 1e30]]), tb.List(tb.int64)),
        (np.array([2]), tb.bool),
        (np.array([300]), tb.int8),
        (np.array([1.25]), tb.Decimal(5, 1)),
        (pa.array([Decimal("1.25")]), tb.Decimal(5, 1)),
        (MOMENT, tb.Timestamp("s")),
        (MOMENT, tb.date),
    ],
)
def test_an_array_is_not_cut_to_fit_its_type(values, kind):
    with pytest.raises(tb.SchemaError, match=r"column 'a': .* cannot hold"):
        tb.Frame({"a": values}, {"a": kind})


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (np.array([[1.0, 2]]), tb.TensorType(tb.int64, (2,)), [[1, 2]]),
        (pa.array([[1.0, None], None]), tb.List(tb.int64), [[1, None], None]),
        (pa.array([[0.1]]), tb.List(tb.float32), [[float(np.float32(0.1))]]),
        (pa.nulls(1), tb.date, [None]),
        (np.array([1.5]), tb.Decimal(5, 1), [Decimal("1.5")]),
        (MOMENT, tb.Timestamp("us"), [dt.datetime(2020, 1, 1, 1, 0, 0, 500_000)]),
    ],
)
def test_an_array_takes_a_type_that_holds_it(values, kind, expected):
    column = tb.Frame({"a": values}, {"a": kind})["a"]
    assert (column.dtype, column.to_list()) == (kind, expected)


MISTAKES = {
    "a set has no order": lambda: tb.Frame({"a": {"x", "y"}}),
    "concat takes a list": lambda: tb.concat(None),
    "one bool": lambda: FRAME.top_k(1, by="a", reverse=1),
    "a fraction from 0": lambda: FRAME.sample(fraction="0.5"),
    "rename takes": lambda: FRAME.rename(["a"]),
    "offset must be within": lambda: FRAME.with_row_index(offset=2**63 - 1),
    "separator must be a string": lambda: FRAME.unnest("pair", separator=1),
    "suffix must be a string": lambda: FRAME.join(FRAME, on="a", suffix=None),
    "or a condition": lambda: FRAME.join_where(FRAME),
    "map_batches takes a function": lambda: FRAME.map_batches(1),
    "prefix must be a string": lambda: col("a").name.prefix(1),
    "takes a function of a name": lambda: col("a").name.map("b"),
    "separator .* lone surrogate": lambda: FRAME.select(tb.concat_str("s", separator="\ud800")),
    "format .* lone surrogate": lambda: FRAME.select(col("s").str.to_date("\ud800")),
    "format cannot be": lambda: col("s").str.to_date(["%F"]),
    "cannot be negative": lambda: col("s").str.slice(0, np.int64(-1)),
    "keepdims cannot be": lambda: col("v").tensor.sum(keepdims=[0]),
    "field must be a string": lambda: FRAME.select(col("pair").struct.field({})),
    "a size must be": lambda: FRAME.select(col("l").list.to_tensor("x")),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistaken_argument_is_named(message):
    with pytest.raises(tb.SchemaError, match=message):
        MISTAKES[message]()


def test_unusual_arguments_that_are_no_mistake():
    assert tb.Frame({"a": bytearray(b"ab")}).to_dict() == {"a": [b"ab"]}
    assert FRAME.top_k(1, by="a", reverse=np.True_)["a"].to_list() == [1]
    assert FRAME.select(col("s").str.slice(None, 1))["s"].to_list() == [None, None]
    assert FRAME.nearest("v", [0.0, 1.0], k=10**30)["a"].to_list() == [2, 1]
