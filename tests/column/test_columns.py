import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pytest

import tabular as tb
from tabular.column import types
from tabular.column.concat import concat
from tabular.column.dictionary import DictionaryBuilder, decode, encode
from tabular.column.from_python import from_numpy, from_python
from tabular.column.layouts import nulls
from tabular.column.take import take, true_rows
from tabular.column.to_python import to_python
from tests.random_columns import ALL_TYPES, exact_values, random_column


@pytest.mark.parametrize("kind", ALL_TYPES, ids=str)
def test_columns_of_every_type(kind):
    random = np.random.default_rng(0)
    parts = [
        random_column(random, kind, length, share) for length, share in [(9, 0.3), (0, 0), (5, 0)]
    ]
    column = concat([*parts, nulls(kind, 1)])
    values = exact_values(column)
    assert values == [*(value for part in parts for value in exact_values(part)), None]
    assert exact_values(column.slice(3, 11)) == values[3:11]
    rows = random.integers(-1, len(column), 40)
    assert exact_values(take(column, rows, nullable=True)) == [values[row] for row in rows]
    assert exact_values(from_python(to_python(column), kind)) == values
    assert exact_values(pickle.loads(pickle.dumps(column))) == values
    assert types.as_type(kind.name) == kind


def test_a_row_out_of_range_is_an_error():
    for values in ([1, 2], ["a", "b"], [[1], []], [Decimal(1), Decimal(2)]):
        with pytest.raises(tb.ComputeError, match="out of range"):
            take(from_python(values), np.array([2]))


def test_true_rows_across_threads():
    mask = np.random.default_rng(0).random(300_007) < 0.4
    np.testing.assert_array_equal(true_rows(mask), np.flatnonzero(mask))


def test_a_dictionary_grows_and_keeps_its_codes():
    words = [f"{k % 3000:x}" * (k % 3000 % 7) for k in range(9000)]
    column = encode(from_python(words))
    assert to_python(decode(column)) == words
    assert to_python(column.dictionary) == list(dict.fromkeys(words))
    builder = DictionaryBuilder(tb.string)
    builder.add(from_python(["b", "a"]))
    assert builder.find(from_python(["a", "c", "b", ""])).tolist() == [1, -1, 0, -1]


@pytest.mark.parametrize(
    ("values", "name"),
    [
        ([1, None], "int64"),
        ([1, 2**63], "uint64"),
        ([-1, 2**63], "decimal(19, 0)"),
        ([1, 2.5], "float64"),
        ([np.float32(1)], "float32"),
        ([Decimal("1.25"), 30], "decimal(4, 2)"),
        ([None], "null"),
        ([dt.datetime(2020, 1, 1, tzinfo=dt.UTC)], "timestamp[us, UTC]"),
        ([np.datetime64(1, "ns")], "timestamp[ns]"),
        ([dt.time(1, 2)], "time"),
        ([[1], [2.5, None]], "list<float64>"),
        ([{"a": 1}, {"a": None}], "struct<a: int64>"),
    ],
)
def test_python_values_come_back_unchanged(values, name):
    column = from_python(values)
    assert (column.type.name, to_python(column)) == (name, values)


@pytest.mark.parametrize(
    ("values", "kind", "reason"),
    [
        ([1, "a"], None, "cannot hold the str 'a' beside 1"),
        ([True, 2], None, "mix booleans and numbers"),
        ([2**53 + 1, 0.5], None, "would be rounded"),
        ([object()], None, "cannot hold the object"),
        (["\ud800"], None, "lone surrogate"),
        ([300], tb.int8, "cannot hold the int 300"),
        ([1.5], tb.int64, "cannot hold the float 1.5"),
        ([1000.0], tb.float8_e4m3fn, "cannot hold the float 1000.0"),
        ([Decimal("1.25")], tb.Decimal(5, 1), "cannot hold"),
        ([dt.date(2020, 1, 1), dt.datetime(2020, 1, 1, 5)], None, "cannot hold the datetime"),
        ([dt.datetime(2020, 1, 1), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)], None, "cannot hold"),
        ([{"a": 1, "b": 2}], tb.Struct({"a": tb.int64}), "cannot hold the dict"),
    ],
)
def test_a_value_that_would_change_is_refused(values, kind, reason):
    with pytest.raises(tb.SchemaError, match=reason):
        from_python(values, kind)


def test_numpy_arrays():
    assert to_python(from_numpy(np.array([1, 258], ">i4"))) == [1, 258]
    assert to_python(from_numpy(np.ma.array([1, 2], mask=[False, True]))) == [1, None]
    assert to_python(from_numpy(np.array(["2020-01-02", "NaT"], "M8[D]"))) == [
        dt.date(2020, 1, 2),
        None,
    ]
    assert to_python(from_numpy(np.arange(4).reshape(2, 2).T)) == [[0, 2], [1, 3]]


@pytest.mark.parametrize(
    "text", ["int65", "list<", "decimal(99)", "timestamp[days]", "int8 x", "map<int8>"]
)
def test_a_bad_type_name_is_refused(text):
    with pytest.raises(tb.SchemaError):
        types.as_type(text)
