"""Expressions that change length or order, beside Polars on random rows with nulls."""

import math

import numpy as np
import polars as pl
import pytest

import tabular as tb
from tabular import col

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
LAST = "nulls_last=True"
KEPT = "maintain_order=True"


def make_data(seed, rows=60):
    random = np.random.default_rng(seed)

    def some(values):
        return [None if random.random() < 0.15 else value for value in values]

    return {
        "k": some(random.geometric(0.3, rows).tolist()),
        "x": some(random.integers(0, 9, rows).tolist()),
        "y": some(random.normal(size=rows).tolist()),
        "s": some(random.choice(["a", "bb", "ç", ""], rows).tolist()),
        "t": random.permutation(rows).tolist(),
        "l": some(some(range(size)) for size in random.integers(0, 4, rows)),
    }


def build(text, m):
    return eval(text, {"m": m, **{name: m.col(name) for name in "kxystl"}})


def assert_close(ours, theirs):
    if isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_close(*pair)
    else:
        assert ours == (pytest.approx(theirs, nan_ok=True) if isinstance(theirs, float) else theirs)


def check(query, seeds=(0, 1)):
    for seed in seeds:
        data = make_data(seed)
        frame = tb.Frame(data)
        ours = query(frame.lazy(), tb).collect() if seed else query(frame, tb)
        assert_close(ours.to_dicts(), query(pl.DataFrame(data), pl).to_dicts())


SAME_LENGTH = [
    f"x.sort({LAST})",
    "s.sort(descending=True, nulls_last=False)",
    f"l.sort_by('s', 'x', descending=[True, False], {LAST}, {KEPT})",
    "s.reverse()",
    "t.arg_sort(descending=True)",
    "x.rle_id()",
    "(t // 30).rle_id()",
    "x.is_last_distinct()",
    f"s.sort({LAST}).rle_id()",
    f"x.sort({LAST}).cum_sum() - x.reverse() + t",
    "x.gather(t.arg_sort())",
    "(t.reverse() - t.mean()).cum_max()",
    "m.int_range(m.len())",
    "m.int_range(2 * m.len(), 0, -2).alias('x')",
    "y.cut([-1, 0, 0.5])",
    "x.cut([2, 5], labels=['a', 'b', 'c'], left_closed=True, include_breaks=True)",
    "t.qcut([0.25, 0.5], allow_duplicates=True)",
]
OTHER_LENGTH = [
    "x.head(3)",
    "s.tail(2)",
    "x.slice(-4, 2)",
    "x.slice(2)",
    "x.head(m.len() // 2)",
    "t.sort().head(2)",
    f"s.unique({KEPT})",
    f"x.filter(t > 30).unique({KEPT}).sort({LAST})",
    "s.drop_nulls()",
    "x.filter(x > 4) + t.filter(x > 4)",
    "t.filter(x > 4).rank()",
    "t.filter(x > 4).cum_sum().tail(1)",
    "t.head(4).filter(t.head(4) > t.mean())",
    "t.head(3) - t.mean()",
    "x.gather([0, -1, None, 0])",
    "x.gather([1, 5], null_on_oob=True)",
    "s.gather_every(3, 1)",
    "l.explode()",
    "l.explode(empty_as_null=True, keep_nulls=False)",
    "(x > 3).arg_true()",
    "s.unique_counts()",
    "s.value_counts(normalize=True).struct.field('proportion').sort()",
    "s.value_counts(sort=True).struct.field('count')",
    "x.drop_nulls().mode().sort()",
    "x.head(5).drop_nulls().mode().sort()",
    "t.top_k(3).sort()",
    "s.top_k_by('t', 2).sort(nulls_last=True)",
    "x.hist([0.0, 2.0, 4.5, 8.0], include_breakpoint=True, include_category=True)",
    "x.hist(bin_count=4, include_breakpoint=True)",
]
ONE_VALUE = [
    "t.sort().head(3).sum()",
    "s.sort_by('t').last()",
    "s.sort_by('t').drop_nulls().first()",
    "x.filter(t > 45).unique().len()",
    "y.filter(t > 45).head(2).std()",
    "s.filter(t > 45).head(2).max()",
    "t.filter(x > 6).arg_max()",
    "t.bottom_k(2).mean()",
    "s.get(t.arg_min())",
    "x.get(3, null_on_oob=True)",
    "l.explode().max()",
    "(t.head(3) / m.len()).sum()",
    "x.drop_nulls().mode().sort().first()",
]


@pytest.mark.parametrize("text", SAME_LENGTH + OTHER_LENGTH + ONE_VALUE)
def test_in_select_and_in_groups(text):
    check(lambda f, m: f.select(build(text, m)))
    check(lambda f, m: f.group_by("k", maintain_order=True).agg(build(text, m)))


@pytest.mark.parametrize("text", SAME_LENGTH + ONE_VALUE)
def test_beside_other_columns_and_over_partitions(text):
    check(lambda f, m: f.select("k", new=build(text, m)), [0])
    check(lambda f, m: f.with_columns(new=build(text, m).over("k")), [1])
    check(lambda f, m: f.with_columns(new=build(text, m).over("k", order_by="t")), [0])


@pytest.mark.parametrize("text", [x for x in SAME_LENGTH + OTHER_LENGTH if "gather([0" not in x])
def test_no_rows_give_no_groups(text):
    empty = tb.Frame(make_data(0)).head(0)
    assert len(empty.group_by("k").agg(build(text, tb))) == 0
    if text in SAME_LENGTH:
        assert len(empty.select(build(text, tb))) == 0
        assert len(empty.select(build(text, tb).over("k"))) == 0


def test_several_in_one_select_and_in_other_verbs():
    check(lambda f, m: f.select(m.col("x", "s").head(3), m.col("t").sort().tail(3), n=m.len()))
    check(lambda f, m: f.filter(m.col("t").reverse() > 30).sort(m.col("t").reverse()))
    check(lambda f, m: f.group_by(m.col("t").qcut(3), maintain_order=True).len())


@pytest.mark.parametrize(
    "text",
    [
        "(y.filter(t < 30) - y.filter(t >= 30)).mean()",
        "(t.filter(t < 30) - t.filter(t >= 30)).first()",
        "m.corr(y.filter(t < 30), x.filter(t >= 30))",
        "t.filter(t < 30).sort_by(t.filter(t >= 30)).last()",
        "t.filter(t < 30).filter(x.filter(t >= 30) > 3).sum()",
    ],
)
def test_different_filters_go_side_by_side_by_position(text):
    check(lambda f, m: f.select(build(text, m)))


def test_dropped_nulls_and_a_lone_filter_choose_whole_rows():
    frame, x, y = tb.Frame({"x": [1, None, 3, 4], "y": [10, 20, None, 40]}), col("x"), col("y")
    assert frame.select((x.drop_nulls() * y.drop_nulls()).sum()).item() == 170
    assert frame.select((x.filter(y > 10) * y).sum()).item() == 160


X = col("x")
FRAME = tb.Frame({"k": [1, 1, 2], "x": [3, 1, 2]})


@pytest.mark.parametrize(
    ("query", "message"),
    [
        (lambda f: f.with_columns(X.head(2)), r"head\(\) gives 2 rows where the frame has 3"),
        (lambda f: f.select("k", X.head(1)), r"head\(\) gives 1 row where the frame has 3"),
        (lambda f: f.select(X.head(1).over("k")), "gives 1 row where a group has 2"),
        (lambda f: f.select(X.head(2), col("k").tail(1)), r"head\(\) and tail\(\) have different"),
        (lambda f: f.group_by("k").agg(X.head(1) + X), r"head\(\) and a whole column have"),
        (lambda f: f.select(X.filter(X > 1) + X.filter(X > 2)), "different numbers of rows"),
        (lambda f: f.select(X.gather([3])), "index 3 is outside"),
        (lambda f: f.group_by("k").agg(X.get(1)), "^index 1 is outside"),
        (lambda f: f.select(col("k").qcut(4)), "^two quantiles are both 1.0"),
    ],
)
def test_lengths_that_disagree_are_an_error(query, message):
    with pytest.raises(tb.ComputeError, match=message):
        query(FRAME)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: X.head(col("k")), "must be one value"),
        (lambda: X.head(None), "cannot be null"),
        (lambda: X.gather([0.5]), "whole number"),
        (lambda: X.gather_every(0), "from 1 up"),
        (lambda: X.explode(), "expected a list"),
        (lambda: X.cut([2, 1]), "rising order"),
        (lambda: X.cut([math.nan]), "rising order"),
        (lambda: X.cut([1], labels=["a"]), "needs 2 strings"),
        (lambda: X.qcut([2]), "between 0 and 1"),
        (lambda: X.hist([1]), "two or more edges"),
        (lambda: X.cast(tb.string).hist(), "expected numbers"),
        (lambda: X.value_counts(name="x"), "another name"),
        (lambda: tb.int_range(0, 3, 0), "cannot be 0"),
    ],
)
def test_a_bad_argument_is_refused(make, message):
    with pytest.raises(tb.SchemaError, match=message):
        FRAME.lazy().select(make())


def test_a_result_past_the_memory_is_refused():
    for expr in (tb.int_range(10**15), X.hist(bin_count=10**15)):
        with pytest.raises(tb.LimitError):
            FRAME.select(expr)


def test_filter_and_sort_by_choose_whole_rows_for_an_aggregate():
    assert FRAME.select((X.filter(X > 1) * col("k")).sum()).item() == 7
    assert FRAME.select(X.sort_by("x").filter(col("k") == 1).last()).item() == 3
    text = tb.Frame({"s": ["1", "no"]}).select(col("s").filter(col("s") != "no").cast(tb.int64))
    assert text.rows() == [(1,)]


def test_each_sort_by_keeps_its_own_order():
    assert FRAME.select((X.sort_by("x") * 10 + X.sort_by("k")).first()).item() == 13


def test_top_k_and_mode_alone_are_one_value():
    assert FRAME.select(X.top_k(2), col("k").mode()).rows() == [([3, 2], 1)]
    assert FRAME.select(X.top_k(2).explode()).rows() == [(3,), (2,)]


def test_one_expression_of_a_whole_column_runs_as_the_frame_s_verbs():
    plan = FRAME.lazy().select(X.filter(X > 1).sort().head(2)).explain()
    assert "limit 2" in plan and "Aggregate" not in plan


def test_a_window_repeats_no_list_in_each_row():
    frame = tb.Frame({"x": np.arange(300_000)})
    assert frame.with_columns(X.get(5), y=X.reverse().head(2).sum()).row(-1) == (5, 599_997)


def test_bins_leave_out_nan():
    frame = tb.Frame({"x": [1.0, math.nan, 3.0, math.inf, -math.inf]})
    assert frame["x"].cut([2], labels=["a", "b"]).to_list() == ["a", None, "b", "b", "a"]
    assert frame["x"].qcut(2, labels=["a", "b"]).to_list() == ["a", None, "b", "b", "a"]
    assert frame.select(X.hist(bin_count=2))["x"].to_list() == [1, 1]
    assert frame.select(X.hist([-math.inf, 2, math.inf]))["x"].to_list() == [2, 2]


def test_groups_on_disk():
    frame = tb.Frame({"k": np.arange(9000) % 3000, "x": np.arange(9000) * 7 % 101})
    query = frame.lazy().group_by("k").agg(X.sort().head(2).sum(), y=X.unique()).sort("k")
    assert query.collect(memory_limit="60KB").equals(query.collect())


def test_series():
    series = tb.Series("x", [3, 1, None, 1])
    assert series.arg_sort().to_list() == [1, 3, 0, 2]
    assert series.gather(tb.Series([1, 0])).to_list() == [1, 3]
    assert series.gather(np.array([0])).to_list() == [3]
    assert (series.get(0), series.rle_id().to_list()) == (3, [0, 1, 2, 3])
    assert series.hist(bin_count=2).rows() == [(2.0, "[1.0, 2.0]", 2), (3.0, "(2.0, 3.0]", 1)]
    assert series.value_counts(normalize=True).row(0, named=True) == {"x": 1, "proportion": 0.5}


@pytest.mark.parametrize(
    "text",
    [
        "y.skew()",
        "x.skew(bias=False)",
        "y.kurtosis(fisher=False)",
        "x.kurtosis(bias=False)",
        "m.mean_horizontal('x', 'y')",
        "m.mean_horizontal(x, y, ignore_nulls=False)",
        "m.arctan2('y', x)",
        "m.format('{{{}}} of {}', x, 's').alias('x')",
        "s.replace_strict({'a': 1, 'bb': 2, 'ç': 3, '': 4})",
    ],
)
def test_moments_and_functions_across_columns(text):
    check(lambda f, m: f.select(build(text, m)))
    check(lambda f, m: f.group_by("k", maintain_order=True).agg(build(text, m)), [1])


@pytest.mark.parametrize(
    "make",
    [
        lambda x, e: x.eval(e.sort(descending=True, nulls_last=True).head(2)),
        lambda x, e: x.eval(e.drop_nulls().reverse().cum_sum()),
        lambda x, e: x.agg(e.unique().tail(2).len()),
        lambda x, e: x.filter(e.reverse() > 0),
    ],
)
def test_inside_lists(make):
    check(lambda f, m: f.select(make(m.col("l").list, m.element())))
