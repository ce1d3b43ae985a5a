"""Expressions inside lists, structs and JSON, beside Polars."""

import pickle
import re

import polars as pl
import pytest

import tabular as tb
from tabular import col, element
from tests.functions.nested_samples import TABLE
from tests.functions.samples import of
from tests.thresholds import set_thresholds

FRAME = tb.from_arrow(TABLE)
PEER = pl.from_arrow(TABLE.drop_columns("m"))

AS_IN_POLARS = r"""
a.list.eval(e * 2 + i); w.list.eval(e.str.len_chars()); a.list.eval(m.lit(1))
a.list.eval(e - e.mean()); a.list.eval(e.rank()); a.list.eval(e.cum_sum()); a.list.eval(e.max())
a.list.eval((e > e.min()) & (e < e.max())); a.list.eval(e.shift(1).fill_null(e.first()))
a.list.eval(m.len()); a.list.agg(e.max() - e.min()); a.list.agg((e - e.mean()).abs().max())
a.list.eval(e.filter(e > 1)); a.list.eval(e.drop_nulls().sort().head(2)); w.list.eval(e.reverse())
ll.list.eval(e.list.eval(e + 1)); ll.list.eval(e.list.len()); ls.list.eval(e.struct.field("y"))
a.list.filter(e > i); w.list.filter(e != "a"); a.list.filter(e >= e.median())
u + gaps; u * v - 1; 2 - a; a * i; a / 2; ll + i; a // 2
a.list.set_union("b").list.sort(nulls_last=True)
w.list.set_difference(["a", ""]).list.sort(nulls_last=True)
a.list.set_intersection("b").list.sort(nulls_last=True)
a.list.set_symmetric_difference("b").list.sort(nulls_last=True)
m.concat_list("a", "i", "b"); m.concat_list("i", 1); a.list.concat([1, 2]); m.int_ranges("i")
m.int_ranges("i", -2, -2); w.list.gather("a", null_on_oob=True)
a.list.gather([0, -1], null_on_oob=True)
a.list.gather_every(2, 1); a.list.shift("i"); w.list.shift(-1); a.list.diff()
a.list.diff(-2, "drop")
a.list.arg_max(); w.list.arg_min(); a.list.std(); gaps.list.var(0); a.list.median()
a.list.count_matches(2); w.list.count_matches(None); a.list.head(2).list.to_struct(["p", "q"])
a.list.eval(e > 0).list.any(); a.list.eval(e > 0).list.all(ignore_nulls=False)
a.list.head(1).list.item(allow_empty=True); ll.list.unique(maintain_order=True)
s.struct.with_fields(m.field("x") + i, z=m.field("y")); s.struct.drop(["x"])
file.str.extract_groups(r"(?P<name>[a-z]+)-?(\d+)?"); file.str.split_exact("-", 1)
file.str.splitn("-", 2)
record.str.json_decode(RECORD); record.str.json_path_match("$.s")
record.str.json_path_match("$.l[1]")
record.str.json_path_match("$.o"); record.str.json_path_match("$.l[*]")
"""


def built(text, m):
    whole, real, string = (tb.int64, tb.float64, tb.string) if m is tb else (int, float, str)
    record = m.Struct({"l": m.List(whole), "s": string, "o": m.Struct({"x": real})})
    names = {name: m.col(name) for name in TABLE.column_names}
    return eval(text, {**names, "m": m, "e": m.element(), "RECORD": record})


def rounded(value):
    if isinstance(value, list):
        return list(map(rounded, value))
    return round(value, 9) if isinstance(value, float) else value


@pytest.mark.parametrize("text", re.split(r"; |\n", AS_IN_POLARS.strip()))
def test_agrees_with_polars(text):
    expected = PEER.select(out=built(text, pl))["out"].to_list()
    found = FRAME.select(out=built(text, tb))["out"]
    assert rounded(found.to_list()) == rounded(expected)
    assert FRAME.head(0).select(out=built(text, tb))["out"].dtype == found.dtype


def test_blocks_groups_and_windows_give_the_same():
    expr = col("a").list.eval(element() * col("i") - element().max() + col("b").list.len())
    expected = FRAME.select("id", expr).rows()
    set_thresholds(python_block_rows=9, python_block_bytes=64, least_morsel_rows=16)
    assert FRAME.lazy().select("id", expr).collect().rows() == expected
    assert FRAME.group_by("id", maintain_order=True).agg(expr.first()).rows() == expected
    assert FRAME.select("id", expr.first().over("id")).rows() == expected
    collected = col("id").implode().list.eval(element() - element().min() + tb.len())
    assert FRAME.head(2).select(collected).item() == [2, 3]


def test_a_lambda_sees_only_the_items_that_are_asked_for():
    frame = tb.Frame({"x": [["1"], ["no"], []], "ok": [True, False, True], "s": ["2", "3", "no"]})
    parsed = col("x").list.eval(element().cast(tb.int64) + col("s").cast(tb.int64))
    assert frame.select(tb.when("ok").then(parsed))["x"].to_list() == [[3], None, []]
    assert frame.lazy().filter("ok").select(parsed).collect().rows() == [([3],), ([],)]
    with pytest.raises(tb.ComputeError, match="'no'"):
        frame.select(parsed)


def test_a_lambda_is_a_value_of_its_plan():
    first, second = (col("a").list.eval(element() + col("i"))._bind(FRAME.schema) for _ in "12")
    assert first == second == pickle.loads(pickle.dumps(first))
    assert first[0].term.columns == {"a", "i"}


def test_sets_keep_their_order_and_take_nested_items():
    assert of([[2, None, 1, 2]], lambda x: x.list.set_union([3, 1])) == [[2, None, 1, 3]]
    assert of([[[1], [], [1, None]]], lambda x: x.list.set_difference([[1]])) == [[[], [1, None]]]


def test_json_that_does_not_fit_is_null_unless_strict():
    rows = ["[1, 2]", '[1.5, "2", 300]', "[1", "{}", None]
    found = of(rows, lambda x: x.str.json_decode("list<int8>", strict=False))
    assert found == [[1, 2], [None, None, None], None, None, None]


def test_a_series_infers_the_type_of_its_json():
    assert FRAME["record"].str.json_decode().struct.field("l").dtype == tb.List(tb.int64)
    texts = tb.Frame({"x": ["[1,\n 2]", "[0.5]", None, "["]})["x"]
    assert texts.str.json_decode(strict=False).to_list() == [[1.0, 2.0], [0.5], None, None]
    assert texts.tail(2).str.json_decode(strict=False).to_list() == [None, None]


@pytest.mark.parametrize(
    ("rows", "build", "message"),
    [
        ([[1, 2]], lambda x: x + x.list.head(1), "one length, not 2 and 1"),
        ([[1]], lambda x: x.list.gather([0, 3]), "index 3 is outside a list of 1"),
        ([[1, 2]], lambda x: x.list.to_struct(["a"]), "more items than the 1 fields"),
        ([[1, 2]], lambda x: x.list.item(), "just one item"),
        ([[1]], lambda x: x.list.gather_every(0), "n must be from 1 up"),
        ([[{"k": 1, "v": 1}] * 2], lambda x: x.list.to_map(), "the key 1 twice"),
        (['{"a": 1 "b"}'], lambda x: x.str.json_decode("string"), "byte 9 has neither a comma"),
        (["1 2"], lambda x: x.str.json_decode("int64"), "more text after the value"),
        (['["1"]'], lambda x: x.str.json_decode("list<int64>"), "cannot be a int64"),
        (["1.5"], lambda x: x.str.json_decode("int64"), "'1.5' to int64"),
    ],
)
def test_a_bad_value_is_named(rows, build, message):
    with pytest.raises(tb.ComputeError, match=message):
        of(rows, build)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (element, "only has a meaning in list.eval"),
        (lambda: tb.field("x"), "only has a meaning in struct.with_fields"),
        (lambda: col("a").list.eval(lambda x: x), "takes an expression of tb.element"),
        (lambda: col("i").list.eval(element()), "expected a list, not int64"),
        (lambda: col("a").list.filter(element()), "a condition must be bool"),
        (lambda: col("s").struct.with_fields(tb.field("z")), "no field 'z'"),
        (lambda: col("doc").str.json_path_match("$[?(@.a)]"), "cannot go on with"),
        (lambda: col("file").str.extract_groups("a"), "1 to 9 groups"),
    ],
)
def test_a_mistake_is_found_when_the_query_is_built(build, message):
    with pytest.raises(tb.SchemaError, match=message):
        FRAME.lazy().select(build())


def test_a_range_too_large_for_memory_is_refused():
    with pytest.raises(tb.LimitError, match="more than the memory"):
        of([2**62], tb.int_ranges)
