"""Operator-at-a-time execution gives what the pipelines give."""

import math
import random

import pytest

import tabular as tb
from tabular.engine import execute
from tests.thresholds import using_thresholds

col = tb.col
VALUES = {
    "k": ("int64", [None, -(2**63), 2**63 - 1, 0, 1, 2]),
    "n": ("int64", [None, *range(9)]),
    "x": ("float64", [None, math.nan, -0.0, 0.0, 1.5, math.inf]),
    "s": ("string", [None, "", "a", "é", "long " * 9]),
    "void": ("string", [None]),
}
SCHEMA = {name: kind for name, (kind, _) in VALUES.items()}


def rows(length):
    choices = random.Random(length).choices
    return tb.Frame({name: choices(x, k=length) for name, (_, x) in VALUES.items()}, SCHEMA)


def grouped(*keys):
    return lambda df: df.group_by(*keys).agg(col("n").sum().alias("sum"), col("x").max(), tb.len())


def joined(key, how, **options):
    def verb(df):
        values = VALUES[key][1]
        distinct = [value for value in values[:-1] if str(value) != "-0.0"]
        right = tb.Frame({key: distinct, "w": range(len(distinct))}, {key: SCHEMA[key]})
        return df.join(right, on=key, how=how, **options)

    return verb


VERBS = {
    "filter": lambda df: df.filter((col("x") > 0) | (col("s") == "a")),
    "filter by a constant": lambda df: df.filter(tb.lit(True)),
    "filter by null": lambda df: df.filter(tb.lit(None)),
    "filter by a window": lambda df: df.filter(col("n") > col("n").mean().over("s")),
    "sort": lambda df: df.sort("s", col("n") * 2),
    "total": lambda df: df.select(col("n").sum(), tb.len()),
    **{f"group by {keys}": grouped(*keys) for keys in (["k"], ["s"], ["void"], ["s", "n", "k"])},
    **{f"{how} join": joined("k", how) for how in ("inner", "left", "semi", "anti")},
    **{f"join on {key}": joined(key, "left") for key in ("x", "s")},
    "join nulls": joined("s", "inner", nulls_equal=True),
}


def listed(name, frame):
    found = list(map(repr, zip(*frame.to_dict().values(), strict=True)))
    return frame.schema, sorted(found) if name.startswith("group") else found


@pytest.mark.parametrize("name", VERBS)
def test_a_verb_needs_no_pipeline(name, monkeypatch):
    for length in (0, 1, 200):
        expected = listed(name, VERBS[name](rows(length).lazy()).collect())
        with using_thresholds(eager_least_optimised_rows=1000), monkeypatch.context() as patch:
            if length:
                patch.delattr(execute, "Executor")
            assert listed(name, VERBS[name](rows(length))) == expected


def test_one_pass_over_many_rows_needs_no_pipeline(monkeypatch):
    monkeypatch.delattr(execute, "Executor")
    with using_thresholds(eager_least_optimised_rows=0, least_task_work=16):
        numbered = tb.Frame({"n": range(500, 0, -1)}).rename({"n": "m"}).with_row_index()
        totals = numbered.select(col("index").sum(), col("m").last(), first=col("m").first())
    assert totals.to_dict() == {"index": [499 * 250], "m": [1], "first": [500]}


def test_a_cheap_condition_keeps_rows_from_one_that_fails():
    texts = tb.Frame({"s": ["1", "no"], "n": [1, 0]})
    assert len(texts.filter(col("s").cast("int64") > 0, col("n") > 0)) == 1


def test_a_join_with_repeated_keys_computes_them_once():
    calls = []
    left, right = tb.Frame({"k": [1, 2]}), tb.Frame({"k": [1, 1]})
    lazy = right.lazy().map_batches(lambda frame: calls.append(frame) or frame)
    assert len(left.join(right, on="k")) == len(left.join(lazy, on="k")) == 2
    assert len(calls) == 1
