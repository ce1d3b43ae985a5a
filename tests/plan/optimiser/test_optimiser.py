import numpy as np
import pytest

import tabular as tb
from tests.engine.oracles import assert_same_rows, seeded
from tests.thresholds import set_thresholds

a, b, k = tb.col("a"), tb.col("b"), tb.col("k")


def table(rows, **values):
    random = seeded(rows)
    return tb.Frame(
        {name: random.integers(most, size=rows) for name, most in values.items()}
    ).lazy()


def operators(query):
    """The optimised plan's lines, once its rows are known to be those of the plan as written."""
    assert_same_rows(query.collect(), query.collect(optimize=False))
    return [line.strip() for line in query.explain().partition("\nPipelines")[0].splitlines()]


def test_a_scan_gets_its_columns_conditions_and_limit(tmp_path):
    table(50, a=9, b=9, k=9).write(path := tmp_path / "t.parquet")
    query = tb.scan(path).rename({"a": "x"}).filter(tb.col("x") > tb.lit(1) + 2).select("b")
    assert operators(query)[-1].endswith("a, b skipping unless a > 3")
    assert operators(tb.scan(path).select(a + 1).head(3))[-1].endswith("a limit 3")


def test_a_filter_and_its_aggregate_become_neighbours():
    query = table(50, a=9, b=9, k=3).with_columns(c=a * b).filter(tb.col("c") > 4)
    lines = operators(query.group_by("k").agg(tb.col("c").sum()))
    assert [line.split()[0] for line in lines] == ["Project", "Aggregate", "Filter", "Source"]


def test_a_limit_makes_a_sort_partial():
    query = table(50, a=1000).sort("a").select(a * 2).head(3)
    assert "Sort by a limit 3" in operators(query)


def test_filtered_cross_joins_get_keys_and_an_order():
    facts, small, tiny = table(3000, a=40, b=5), table(40, k=40), table(5, j=5)
    query = small.join(tiny, how="cross").join(facts, how="cross")
    lines = operators(query.filter(a == k, b == tb.col("j"), k < 9))
    assert [" on " in line for line in lines if line.startswith("Join")] == [True, True]
    assert next(line for line in lines if line.startswith("Source")).startswith("Source 3,000")


def test_a_left_join_becomes_inner_only_when_its_nulls_cannot_pass():
    joined = table(30, k=20).join(table(9, k=20, a=5), on="k", how="left")
    assert any(line.startswith("Join inner") for line in operators(joined.filter(a > 1)))
    assert any(
        line.startswith("Join left") for line in operators(joined.filter(a.is_null() | (a > 1)))
    )


def test_a_small_side_thins_out_a_large_aggregate():
    totals = table(100_000, k=50_000, a=9).group_by("k").agg(a.sum())
    lines = operators(table(5, k=50_000).join(totals, on="k", how="left"))
    kinds = [" ".join(line.split()[:2]) if "Join" in line else line.split()[0] for line in lines]
    assert kinds.index("Join semi") > kinds.index("Aggregate")


def test_a_plan_used_twice_runs_once():
    calls = []
    mapped = table(20, k=20).map_batches(lambda frame: calls.append(1) or frame)
    tb.concat([mapped.filter(k > 3), mapped]).collect()
    assert len(calls) == 1


def test_a_function_in_a_filter_and_above_it_is_computed_once():
    number = a.cast(tb.int64)
    query = tb.Frame({"a": ["1", "5"]}).lazy().filter(number > 2).select(number + 1)
    assert "".join(operators(query)).count("cast(") == 1


@pytest.mark.parametrize(
    "barrier",
    [
        lambda q: q.head(10),
        lambda q: q.with_columns(b=a.cum_sum()),
        lambda q: q.unique("b"),
        lambda q: q.sample(10, seed=1),
    ],
)
def test_a_filter_stays_above_what_it_would_change(barrier):
    lines = operators(barrier(table(40, a=9, b=5)).filter(a > 4))
    assert not lines[-2].startswith("Filter")


def test_a_cast_is_not_moved_onto_rows_that_a_join_drops():
    texts = tb.Frame({"k": [1, 2], "a": ["7", "seven"]}).lazy()
    query = texts.join(tb.Frame({"k": [1]}), on="k").filter(a.cast(tb.int8) > 0)
    assert query.collect().rows() == [(1, "7")]


def test_a_column_of_small_floats_is_rounded_whatever_the_plan():
    frame = tb.Frame({"a": np.full(3, 256.0)}, {"a": tb.bfloat16}).lazy()
    assert len(frame.with_columns(b=a + 1).filter(b == a).collect()) == 3


def test_analyze_shows_rows_and_time():
    text = table(1000, a=10).filter(a >= 0).group_by("a").len().explain(analyze=True)
    assert "Filter (a >= 0)  [1,000 rows, " in text and "[10 rows, " in text and " ms]" in text


@pytest.mark.parametrize("how", ["inner", "left"])
def test_many_right_rows_to_a_key_are_aggregated_before_the_join(how):
    set_thresholds(aggregate_pushdown_least_rows=0)
    right = table(400, k=15, a=9).with_columns(a=tb.when(a > 0).then(a))
    right = right.collect().lazy()
    joined = table(500, k=20, b=30).join(right, on="k", how=how)
    lines = operators(joined.group_by("b").agg(a.count(), top=a.max()))
    assert sum(line.startswith("Aggregate") for line in lines) == 2


@pytest.mark.parametrize(("ids", "keys"), [([1, 2, 5], "k"), ([1, 2, 2], "k, name")])
def test_text_that_a_unique_key_settles_is_no_key(ids, keys):
    people = tb.Frame({"k": ids, "name": ["x", None, "y"]}).lazy()
    lines = operators(table(50, k=6, a=9).join(people, on="k").group_by("k", "name").agg(a.sum()))
    assert next(line for line in lines if line.startswith("Aggregate")).endswith(f" by {keys}")
