import datetime as dt

import numpy as np
import pytest

import tabular as tb
from tabular.column import types
from tests.engine.oracles import ask_duckdb, assert_same_rows, random_frame, ranks, seeded
from tests.random_columns import exact_values

KEYS = [tb.bool, tb.int8, tb.uint64, tb.float32, tb.bfloat16, tb.complex64, tb.string, tb.date]
KEYS += [tb.Decimal(38, 10), tb.TensorType(tb.int8, 1), types.as_type("list<struct<a: string>>")]


def sides(seed, left_rows, right_rows, **kinds):
    """Two frames that draw their keys from the same values, with row numbers `l` and `r`."""
    both = random_frame(seeded(seed), left_rows + right_rows, distinct=25, **kinds)
    return both.head(left_rows).with_row_index("l"), both.slice(left_rows).with_row_index("r")


@pytest.mark.parametrize("kind", KEYS, ids=str)
@pytest.mark.parametrize("nulls_equal", [False, True])
def test_keys_of_any_type_match_as_equality_does(kind, nulls_equal):
    left, right = sides(kind, 60, 20, k=kind)
    present = [nulls_equal or value is not None for value in left["k"]]
    expected = []
    for row, key in enumerate(ranks(left, "k")):
        matches = [r for r, other in enumerate(ranks(right, "k")) if other == key and present[row]]
        expected += [(row, match) for match in matches or [None]]
    joined = left.join(right, on="k", how="left", nulls_equal=nulls_equal)
    assert joined.select("l", "r").rows() == expected


@pytest.mark.parametrize("how", ["inner", "left", "right", "full", "semi", "anti"])
@pytest.mark.parametrize("keys", [["k"], ["k", "s", "j"], []], ids=str)
def test_each_kind_of_join_agrees_with_duckdb(how, keys, small_steps):
    for sizes in [(300, 40), (30, 200), (0, 5), (5, 0)]:
        left, right = sides(sizes, *sizes, k=tb.int64, s=tb.string, j=tb.bool)
        for unique in (False, True):
            right = right.unique(keys or "r") if unique else right
            for extra in (None, "l % 3 < r % 4")[not keys :]:
                condition = extra and tb.col("l") % 3 < tb.col("r") % 4
                joined = left.join(right, on=keys or None, how=how, condition=condition)
                on = " and ".join([*(f"a.{key} = b.{key}" for key in keys), extra or "true"])
                columns = ["l"] if how in ("semi", "anti") else ["l", "r"]
                sql = f"select {', '.join(columns)} from a {how} join b on {on}"
                assert_same_rows(joined.select(columns), ask_duckdb(sql, a=left, b=right))


@pytest.mark.parametrize("how", ["inner", "semi"])
@pytest.mark.parametrize("keys", [["k"], ["k", "j"]], ids=str)
def test_sparse_keys_are_sifted_first(how, keys, small_steps):
    def table(rows, number):
        random = seeded(rows)
        keys = np.ma.array(random.integers(-500, 500, rows), mask=random.random(rows) < 0.1)
        return tb.Frame({"k": keys, "j": random.integers(2, size=rows)}).with_row_index(number)

    left, right = table(3000, "l"), table(60, "r").filter(tb.col("k").abs() < 400)
    joined = left.lazy().filter(tb.col("l") % 3 > 0).join(right, on=keys, how=how).select("l")
    sql = f"select l from a {how} join b using ({', '.join(keys)}) where l % 3 > 0"
    assert_same_rows(joined.collect(), ask_duckdb(sql, a=left, b=right))


def test_any_payload_comes_along():
    nested = types.as_type("map<string, list<float32[2]>>")
    right = random_frame(seeded(0), 9, t=tb.TensorType(tb.bfloat16, 3), n=nested).with_row_index(
        "k"
    )
    joined = tb.Frame({"k": [8, 99, 0]}).join(right, on="k", how="left")
    for name in ("t", "n"):
        values = exact_values(right._batch[name])
        assert exact_values(joined._batch[name]) == [values[8], None, values[0]]


def test_keys_of_different_types_compare_exactly():
    left = tb.Frame({"k": np.array([2**64 - 1, 2**53 + 1, 7], np.uint64)})
    right = tb.Frame({"k": [-1, 2**53, 7], "v": ["a", "b", "c"]})
    assert left.join(right, on="k").rows() == [(7, "c")]
    with pytest.raises(tb.SchemaError, match=r"cannot join k \(uint64\) with v \(string\)"):
        left.join(right, left_on="k", right_on="v")


def test_key_columns_merge_and_others_get_a_suffix():
    left, right = tb.Frame({"k": [1, 2], "v": [1, 2]}), tb.Frame({"k": [2, 3], "v": [20, 30]})
    assert left.join(right, on="k").to_dicts() == [{"k": 2, "v": 2, "v_right": 20}]
    assert left.join(right, on="k", how="full").columns == ["k", "v", "k_right", "v_right"]
    assert left.join(right, on="k", how="full", coalesce=True)["k"].to_list() == [1, 2, 3]
    assert left.join(right, on="k", how="right")["k"].to_list() == [2, 3]
    assert len(left.join(right, how="cross")) == 4
    assert len(left.join_where(right, tb.col("k") < tb.col("k_right"))) == 3


def test_a_result_too_large_for_memory_is_refused():
    many = tb.Frame({"k": np.zeros(2_000_000, np.int64)})
    with pytest.raises(tb.LimitError, match="4,000,000,000,000 rows"):
        many.join(many, on="k")


@pytest.mark.parametrize(("strategy", "test"), [("backward", ">"), ("forward", "<")])
@pytest.mark.parametrize("exact", [True, False])
def test_asof_joins_agree_with_duckdb(strategy, test, exact, small_steps):
    left, right = sides(0, 300, 80, at=tb.float32, by=tb.string)
    right = right.unique(["at", "by"])
    joined = left.join_asof(right, on="at", by="by", strategy=strategy, allow_exact_matches=exact)
    on = f'a.by = b.by and a."at" {test}{"=" * exact} b."at"'
    expected = ask_duckdb(
        f"select l, r from a asof left join b on {on} order by l", a=left, b=right
    )
    assert_same_rows(joined.select("l", "r"), expected, ordered=True)


def test_the_nearest_time_within_a_tolerance():
    def at(*minutes):
        return [dt.datetime(2024, 1, 1, 0, minute) for minute in minutes]

    left, right = tb.Frame({"at": at(9, 15, 17, 40)}), tb.Frame({"at": at(20, 10), "v": [20, 10]})
    joined = left.join_asof(right, on="at", strategy="nearest", tolerance=dt.timedelta(minutes=5))
    assert joined["v"].to_list() == [10, 10, 20, None]


@pytest.mark.parametrize("how", ["inner", "left", "full", "semi", "anti"])
def test_one_right_row_and_no_keys(how):
    a = tb.Frame({"x": [1, None, 7, 4]})
    rows = tb.Frame({"y": [3, None], "s": ["three", None], "l": [[1], None]})
    for b in rows.head(1), rows.tail(1):
        for on in ("true", "x > y"):
            sql = f"from a {how} join b on {on}"
            assert_same_rows(tb.sql(sql, {"a": a, "b": b}).collect(), ask_duckdb(sql, a=a, b=b))
