import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pytest

import tabular as tb
from tabular.jit import Kernel

a, b = tb.col("a"), tb.col("b")
NAN = math.nan


def result(expr, schema=None, **columns):
    series = tb.Frame(columns, schema).select(out=expr)["out"]
    return series.dtype.name, [None if x is None else "nan" if x != x else x for x in series]


@pytest.mark.parametrize(
    ("expr", "schema", "columns", "expected"),
    [
        (a + 1, {"a": "int8"}, {"a": [127, None]}, ("int8", [-128, None])),
        (a + 1000, {"a": "int8"}, {"a": [127]}, ("int64", [1127])),
        (a + b, {"a": "bfloat16", "b": "float16"}, {"a": [1], "b": [2]}, ("float32", [3])),
        (a * 2, {"a": "float8_e5m2"}, {"a": [3]}, ("float16", [6])),
        (a + b, None, {"a": [True], "b": [True]}, ("int64", [2])),
        (a / b, None, {"a": [1, 1], "b": [2, 0]}, ("float64", [0.5, math.inf])),
        (a // b, None, {"a": [-7, 1], "b": [2, 0]}, ("int64", [-4, None])),
        (a % b, None, {"a": [-7, 1], "b": [2, 0]}, ("int64", [1, None])),
        (a % 2, None, {"a": [Decimal("-7.5")]}, ("decimal(2, 1)", [Decimal("0.5")])),
        (a**-1, None, {"a": [2]}, ("float64", [0.5])),
        (10 - a, None, {"a": [3]}, ("int64", [7])),
        (a.exp(), {"a": "int8"}, {"a": [0]}, ("float64", [1])),
        (a.round(1), None, {"a": [0.25, 1e300, NAN]}, ("float64", [0.2, 1e300, "nan"])),
        (a.round(-1), None, {"a": [25, 36]}, ("int64", [20, 40])),
        (a == a, None, {"a": [NAN, None]}, ("bool", [True, None])),
        (a > math.inf, None, {"a": [NAN]}, ("bool", [True])),
        (a == 0.0, None, {"a": [-0.0]}, ("bool", [True])),
        (a == 0.1, {"a": "float32"}, {"a": [0.1]}, ("bool", [True])),
        (a == 257, {"a": "bfloat16"}, {"a": [256]}, ("bool", [False])),
        (a < 1e6, {"a": "float16"}, {"a": [math.inf]}, ("bool", [False])),
        (a > -1, {"a": "uint64"}, {"a": [0]}, ("bool", [True])),
        (a < 10**30, None, {"a": [5]}, ("bool", [True])),
        (a > "2024-01-01", None, {"a": [dt.date(2024, 1, 2)]}, ("bool", [True])),
        (a < "2024-01-02 00:00:01", None, {"a": [dt.date(2024, 1, 2)]}, ("bool", [True])),
        (a & b, None, {"a": [False, True], "b": [None, None]}, ("bool", [False, None])),
        (a | b, None, {"a": [False, True], "b": [None, None]}, ("bool", [None, True])),
        (a.eq_missing(b), None, {"a": [None, 1], "b": [None, None]}, ("bool", [True, False])),
        (a.cast(tb.int8), None, {"a": [-1.9, None]}, ("int8", [-1, None])),
        (
            a.cast(tb.uint8, strict=False),
            None,
            {"a": [255.9, 256, NAN]},
            ("uint8", [255, None, None]),
        ),
        (a.fill_null(b), None, {"a": ["x", None], "b": ["y", "z"]}, ("string", ["x", "z"])),
        (a.fill_null(0.5), None, {"a": [1, None]}, ("float64", [1, 0.5])),
        (a.fill_nan(None), None, {"a": [NAN, 1]}, ("float64", [None, 1])),
        (a.clip(0, 1), None, {"a": [-1, 2, NAN, None]}, ("float64", [0, 1, "nan", None])),
        (a.is_between(1, 2, "left"), None, {"a": [1, 2]}, ("bool", [True, False])),
        (a.is_in([1, None]), None, {"a": [1, 2, None]}, ("bool", [True, False, None])),
        (a.is_in(range(-500, 500, 2)), {"a": "uint8"}, {"a": [4, 5]}, ("bool", [True, False])),
        (a.is_in([]), None, {"a": [1, None]}, ("bool", [False, None])),
        (a.replace({k: -k for k in range(99)}), None, {"a": [98, 99, 7]}, ("int64", [-98, 99, -7])),
        (
            tb.when(a > 1).then(2).when(a > 0).then(1),
            None,
            {"a": [2, 1, None]},
            ("int64", [2, 1, None]),
        ),
        (tb.max_horizontal("a", "b"), None, {"a": [1, None], "b": [0, 5]}, ("int64", [1, 5])),
        (tb.sum_horizontal("a", "b"), None, {"a": [1, None], "b": [2, 5]}, ("int64", [3, 5])),
        (a.sum(), {"a": "int32"}, {"a": [None]}, ("int64", [None])),
        (a.null_count(), None, {"a": [None, 1]}, ("int64", [1])),
        (a.max(), None, {"a": [NAN, 1]}, ("float64", ["nan"])),
        (a.clip(0.0, None), None, {"a": [2**53 + 1, -1]}, ("int64", [2**53 + 1, 0])),
        (a.replace(3, 4.0), None, {"a": [2**53 + 1, 3]}, ("int64", [2**53 + 1, 4])),
        (
            a.replace({None: 0, **{k: k + 1 for k in range(2000)}}),
            None,
            {"a": [None, 5, -5]},
            ("int64", [0, 6, -5]),
        ),
        (
            a.fill_null(0.5),
            None,
            {"a": [Decimal("0.1"), None]},
            ("decimal(1, 1)", [Decimal("0.1"), Decimal("0.5")]),
        ),
        (
            a.is_in([-1, *range(20)]),
            {"a": "uint64"},
            {"a": [2**64 - 1, 3]},
            ("bool", [False, True]),
        ),
        (tb.sum_horizontal("a", "a"), {"a": "int8"}, {"a": [100]}, ("int64", [200])),
        (tb.corr("a", "a"), None, {"a": [1e9 + 1, 1e9 + 2, 1e9 + 3]}, ("float64", [1])),
        (a > np.array([1, 0]), None, {"a": np.array([[0, 1]])}, ("bool[2]", [[False, True]])),
        (
            tb.max_horizontal("a", "b"),
            None,
            {"a": np.eye(2)[:1], "b": np.eye(2)[1:]},
            ("float64[2]", [[1, 1]]),
        ),
        (
            a.fill_nan(0).cast(tb.float16),
            None,
            {"a": np.array([[NAN, 1]])},
            ("float16[2]", [[0, 1]]),
        ),
        (a.std(), None, {"a": np.array([[0, 1], [2, 1], [4, 1]])}, ("float64[2]", [[2, 0]])),
        (a + None, None, {"a": [dt.date(2024, 1, 2)]}, ("date", [None])),
        (
            a.cast("timestamp[s, Europe/Paris]").cast(tb.int64),
            None,
            {"a": ["2050-07-01 02:00"]},
            ("int64", [2540246400]),
        ),
        (a + None, None, {"a": [1]}, ("int64", [None])),
    ],
    ids=lambda value: repr(value) if isinstance(value, tb.Expr) else "",
)
def test_the_rules_of_frames(expr, schema, columns, expected):
    assert result(expr, schema, **columns) == expected


@pytest.mark.parametrize(
    ("expr", "reason"),
    [
        (tb.col("nmae"), "no column 'nmae'; did you mean 'name'"),
        (tb.col("name") * 2, "multiply does not apply to string and int64.*'name'"),
        (tb.col("name") > 2, "cannot compare string with int64"),
        (tb.col("name").mean(), "mean does not apply to string"),
        (tb.col("big") + a, "no integer dtype holds both uint64 and int64; cast"),
        (tb.col("day") > "soon", "'soon' is not a date"),
        (tb.when(a).then(1), "a condition must be bool"),
        (a.sum().sum(), "cannot take the sum of an aggregate"),
        (np.arange(3), "a bare array is ambiguous"),
        (a + np.arange(3), "an array beside a column of numbers is ambiguous"),
        ([a, a + 1], "two columns are named 'a'"),
    ],
)
def test_a_bad_query_fails_when_it_is_built(expr, reason):
    frame = tb.Frame({"name": ["x"], "a": [1], "big": [2**63], "day": [dt.date(2024, 1, 1)]})
    with pytest.raises(tb.SchemaError, match=reason):
        frame.lazy().select(expr)


def test_a_negative_power_of_an_integer_is_refused():
    assert result(a**b, a=[2, 2], b=[3, None]) == ("int64", [8, None])
    with pytest.raises(tb.ComputeError, match="cast the base to a float"):
        result(a**b, a=[2], b=[-1])


def test_reductions_take_tensors_or_column_names():
    frame = tb.Frame({"a": [1, 2], "t": np.array([[1, 5], [3, -1]])})
    assert frame.select(tb.all()).columns == ["a", "t"]
    assert frame.select(tb.sum("a")).item() == tb.sum(frame["a"].to_tensor()).item() == 3
    assert frame.select((tb.col("t") * [1, 2]).clip(0, 4))["t"].to_list() == [[1, 4], [3, 0]]


def test_a_value_that_a_float_would_round_is_not_filled_or_stacked():
    ids = tb.Frame({"a": [2**53 + 1, None]})
    with pytest.raises(tb.ComputeError, match="would be rounded as float64"):
        ids.select(a.fill_null(0.5))
    with pytest.raises(tb.ComputeError, match="would be rounded as float64"):
        tb.concat([ids, tb.Frame({"a": [0.5]})])
    assert ids.fill_null(0.0)["a"].to_list() == [2**53 + 1, 0]


def test_a_column_may_be_called_literal():
    frame = tb.Frame({"literal": [3], "a": [2]})
    assert frame.with_columns(tb.col("literal") + a).row(0) == (5, 2)


def test_long_and_much_shared_expressions():
    doubled = a
    for _ in range(40):
        doubled = doubled + doubled
    assert result(doubled, a=[1]) == ("int64", [2**40])
    assert result(sum(a + k for k in range(1500)), a=[1]) == ("int64", [1500 * 1501 // 2])


def test_long_chains_of_verbs():
    start = query = stacked = tb.Frame({"a": [1]}).lazy()
    for k in range(400):
        query = query.with_columns(a + a if k < 40 else a + 1)
        stacked = tb.concat([stacked, start])
    for _ in range(400):
        query = query.filter(a > 0)
    assert (query.collect().item(), len(stacked.collect())) == (2**40 + 360, 401)


def test_python_logic_is_refused():
    with pytest.raises(tb.SchemaError, match="no truth value"):
        assert 0 < a < 1


def test_one_expression_can_stand_for_many_columns():
    frame = tb.Frame({"x1": [1], "x2": [2.0], "y": ["z"]})
    assert frame.select((2 * tb.col("^x.$")).name.suffix("!")).to_dict() == {"x1!": [2], "x2!": [4]}
    assert frame.select(tb.col(tb.string, tb.int64)).columns == ["y", "x1"]
    assert frame.select(tb.exclude("x2")).columns == ["x1", "y"]


def test_neither_names_nor_literals_reach_a_kernel(monkeypatch):
    def ask(name, factor):
        frame = tb.Frame({name: np.arange(5.0)}).lazy()
        return (
            frame.filter(tb.col(name) > factor)
            .select((tb.col(name) * factor).sum())
            .collect()
            .item()
        )

    assert ask("a", 2.0) == 14
    monkeypatch.setattr(Kernel, "_load", None)  # so that a new kernel would be an error
    assert ask("x'); import os #\n", 3.0) == 12
