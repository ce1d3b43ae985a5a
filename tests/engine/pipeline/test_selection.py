import pytest

import tabular as tb
from tabular import dtypes
from tabular.column import types
from tests.engine.oracles import ask_duckdb, assert_same_rows, random_frame, rank, seeded

a, b = tb.col("a"), tb.col("b")
ORDERED = [*dtypes.DTYPES[:-2], tb.string, tb.binary, tb.date, tb.Timestamp("ms"), tb.Decimal(9, 2)]
CONDITIONS = {
    "a < b": a < b,
    "a = b or b is null": (a == b) | b.is_null(),
    "not (a >= b and b != a)": ~((a >= b) & (b != a)),
}


@pytest.mark.parametrize("kind", ORDERED, ids=str)
def test_filters_agree_with_duckdb(kind, small_steps):
    for length in (0, 300):
        frame = random_frame(seeded(kind), length, distinct=12, a=kind)
        frame = frame.with_columns(b=a.shift(1)).with_row_index()
        for sql, condition in CONDITIONS.items():
            expected = ask_duckdb(f"select index from t where {sql} order by index", t=frame)
            assert frame.filter(condition)["index"].to_list() == expected["index"].to_list(), sql


@pytest.mark.parametrize("kind", [tb.complex64, types.as_type("list<struct<x: float32>>")], ids=str)
def test_equality_of_types_without_an_order(kind):
    frame = random_frame(seeded(kind), 200, distinct=6, a=kind).with_columns(b=a.shift(1))
    expected = [row for row in frame.rows() if row[0] is not None and rank(row[0]) == rank(row[1])]
    assert expected
    assert_same_rows(frame.filter(a == b), expected, ordered=True)


@pytest.mark.parametrize(
    "pair", ["uint64 int64", "int8 uint32", "int16 float32", "bfloat16 float16"]
)
def test_comparisons_across_dtypes_agree_with_duckdb(pair):
    first, second = map(dtypes.as_dtype, pair.split())
    frame = random_frame(seeded(pair), 300, a=first, b=second)
    expected = ask_duckdb("select a < b, a = b, a >= b from t", t=frame)
    assert_same_rows(frame.select(x=a < b, y=a == b, z=a >= b), expected, ordered=True)


def test_a_condition_that_can_fail_sees_only_the_rows_left(small_steps):
    frame = tb.Frame({"a": ["1", "x", "30", None] * 50}).lazy()
    number = a.cast(tb.int64)
    assert len(frame.filter(a != "x").filter(number > 5).collect()) == 50
    assert frame.select(tb.when(a != "x").then(number).sum()).collect().item() == 31 * 50
    assert frame.select(number.filter(a != "x").sum()).collect().item() == 31 * 50
    with pytest.raises(tb.ComputeError, match=r"cast\(a as int64\).*'x'"):
        frame.filter(number > 5).collect()
