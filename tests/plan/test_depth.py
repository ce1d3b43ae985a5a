"""Plans, expressions and SQL far deeper than Python's recursion limit."""

import _thread
import copy
import pickle
import sys
import threading
import time
from functools import reduce

import numpy as np
import pytest

import tabular as tb
from tabular import col
from tabular.column import types
from tabular.devices.pool import parallel_ranges
from tabular.devices.stack import recursive
from tabular.plan import nodes, terms

FRAME = tb.Frame({"a": [0, 1, 2, 3], "x": [0, 10, 20, 30]})
KEYS = FRAME.select("a").lazy()
MORE = col("x") + 1

#: Each adds 1 to `x`, and keeps the rows.
STEPS = [
    lambda q: q.with_columns(x=MORE).filter(col("x") > 0),
    lambda q: q.with_columns(x=col("x").max().over("a") + 1),
    lambda q: q.join(KEYS, on="a", how="left").with_columns(x=MORE),
    lambda q: KEYS.join(q, on="a").with_columns(x=MORE),
    lambda q: q.join(q.select("a"), on="a", how="semi").with_columns(x=MORE),
    lambda q: q.sort("x", descending=True).with_columns(x=MORE),
    lambda q: q.unique("a").with_columns(x=MORE),
    lambda q: q.group_by("a").agg(col("x").max() + 1),
    lambda q: q.head(9).with_columns(x=MORE),
    lambda q: tb.concat([q.filter(col("a") < 2), q.filter(col("a") >= 2)]).with_columns(x=MORE),
]


def repeat(step, count, start):
    return reduce(lambda value, _: step(value), range(count), start)


def mixed_plan(query, rounds):
    return reduce(lambda query, step: step(query), STEPS * rounds, query)


def added(frame):
    """What has been added to each `x`."""
    assert sorted(a for a, _ in frame.rows()) == [0, 1, 2, 3]
    (amount,) = {x - 10 * a for a, x in frame.rows()}
    return amount


def test_a_plan_of_every_kind_of_step():
    query, limit = mixed_plan(FRAME.lazy(), 25), sys.getrecursionlimit()
    assert added(query.collect()) == 250
    assert repr(query) == repr(FRAME.lazy())
    assert query.explain().count("Distinct") == 25
    assert added(pickle.loads(pickle.dumps(query)).collect()) == 250
    assert sys.getrecursionlimit() == limit


def test_a_long_plan_over_a_file(tmp_path):
    FRAME.write(tmp_path / "in.arrow")
    query = mixed_plan(tb.scan(tmp_path / "in.arrow"), 25)
    query.write(tmp_path / "out.arrow", memory_limit="1MB")
    assert added(tb.read(tmp_path / "out.arrow")) == 250


@pytest.fixture
def small_stacks():
    before = threading.stack_size(512 << 10)
    yield
    threading.stack_size(before)


def test_a_pipeline_is_run_and_abandoned_on_a_small_stack(tmp_path, small_stacks):
    FRAME.write(tmp_path / "in.arrow")
    source = tb.concat([tb.scan(tmp_path / "in.arrow")] * 2)
    found = []

    def run():
        query = repeat(lambda q: q.with_columns(x=MORE).head(99), 1000, source)
        found.append(next(iter(query.batches(4)))["x"].tolist())

    (thread := threading.Thread(target=run)).start()
    thread.join()
    assert found == [[1000, 1010, 1020, 1030]]


@pytest.mark.parametrize("step", [STEPS[0], STEPS[-1]], ids=["filters", "unions read twice"])
def test_the_plan_that_runs_grows_no_faster_than_the_query(step):
    query = repeat(step, 100, FRAME.lazy())
    assert len(query.explain().splitlines()) < 3000
    assert added(query.collect()) == 100


def test_an_error_comes_up_from_the_bottom():
    failing = FRAME.lazy().with_columns(x=(col("x") * 100).cast("int8"))
    with pytest.raises(tb.ComputeError, match="int8"):
        repeat(lambda q: q.sort("x"), 400, failing).collect()


def test_a_sum_of_many_columns():
    wide = tb.Frame({f"c{k}": np.array([k, 1]) for k in range(2000)})
    totals = [sum(map(col, wide.columns)) for _ in range(2)]  # equal, so they are compared
    query = wide.lazy().select(s=totals[0], t=totals[1])
    assert pickle.loads(pickle.dumps(query)).collect().rows() == [(1999000,) * 2, (2000,) * 2]


def test_a_long_chain_of_functions():
    text = repeat(lambda e: e.str.to_uppercase().alias("s"), 600, col("s"))
    assert tb.Frame({"s": ["a"]}).select(text).rows() == [("A",)]


def nest(outer, count, inner):
    return repeat(outer.format, count, inner)


@pytest.mark.parametrize(
    "query",
    [
        "with c0 as (from t)"
        + "".join(f", c{k + 1} as (select a, x + 1 x from c{k} where x >= {k})" for k in range(300))
        + " from c300",
        nest("select a, x + 1 x from ({})", 300, "from t"),
        f"select a, x + 300 from t where a in ({nest('select ({})', 100, 'select 0')}) or a > 0",
        f"select a, {nest('abs({} + 1)', 300, 'x')} from t",
        "select a, x + 300 from t " + "except select 9, 9 " * 300,
        "select t.a, t.x + 300 from t"
        + "".join(f", t t{k}" for k in range(110))
        + " where t.a = t109.a"
        + "".join(f" and t{k}.a = t{k + 1}.a" for k in range(109)),
    ],
    ids=["ctes", "tables", "subqueries", "calls", "set operations", "joins"],
)
def test_deep_sql(query):
    assert added(tb.sql(query, {"t": FRAME}).collect()) == 300


def test_the_limits(monkeypatch):
    monkeypatch.setattr(nodes, "MAX_DEPTH", 500)
    monkeypatch.setattr(terms, "MAX_DEPTH", 500)
    query = repeat(lambda q: q.head(9), 499, FRAME.lazy())
    with pytest.raises(tb.LimitError, match="more than 500 operators deep"):
        query.head(9)
    with pytest.raises(tb.LimitError, match="more than 500 operators deep"):
        tb.sql("from t", {"t": query})
    with pytest.raises(tb.LimitError, match="more than 500 operations deep"):
        FRAME.select(repeat(lambda e: -e, 500, col("x")))


def test_a_long_trace_is_cut_into_kernels():
    def steps(x):
        return repeat(lambda x: x + 1, 2000, x).sum()

    assert tb.fuse(steps)(tb.zeros(2)).item() == 4000
    assert tb.grad(steps)(tb.zeros(2)).tolist() == [1, 1]
    assert tb.fuse(steps).explain(tb.zeros(2)).count("kernel(") > 4


def test_ctrl_c_stops_every_segment():
    unwound = []

    @recursive
    def descend(levels):
        try:
            if not levels:
                _thread.interrupt_main()
                for _ in range(3000):
                    parallel_ranges(lambda *_: time.sleep(0.01), 1)
                return unwound.append("not stopped")
            return descend(levels - 1)
        finally:
            unwound.append(levels)

    with pytest.raises(KeyboardInterrupt):
        descend(2000)
    assert unwound == list(range(2001))


def test_deep_expressions_are_copied_negated_and_guarded():
    assert FRAME.select(copy.deepcopy(repeat(lambda x: x + 1, 2000, col("a")))).row(0) == (2000,)
    negated = "- " * 1000 + "1"
    assert tb.sql(f"select {negated} order by {negated}").collect().item() == 1
    cast = col("x").cast("string").cast("int64") > 10
    guarded = repeat(lambda x: (col("a") == 0) | ((col("a") != 3) & x), 200, cast)
    assert FRAME.filter(guarded)["a"].to_list() == [0, 2]


@pytest.mark.parametrize(("opening", "closing"), ["[]", ('{"a":', "}")])
def test_types_nest_up_to_a_limit(opening, closing, tmp_path):
    text = opening * types.MAX_DEPTH + "1" + closing * types.MAX_DEPTH
    (path := tmp_path / "a.jsonl").write_text(f'{{"a":{text}}}')
    frame = tb.read(path, limits=tb.Limits(nesting=1000))
    assert tb.Frame(frame.to_dict()).schema == frame.schema
    assert types.as_type(str(frame.schema["a"])) == frame.schema["a"]
    assert tb.concat([frame, frame])[[1]].select(col("a").cast("string")).item() == text
    for deeper in (
        lambda: frame.select(tb.struct("a")),
        lambda: tb.Frame({"a": [[frame.item()]]}),
        lambda: types.as_type("list<" * 9000),
        lambda: tb.sql("select null::int" + "[]" * (types.MAX_DEPTH + 1)),
    ):
        with pytest.raises(tb.LimitError, match="past 500 levels"):
            deeper()


def test_a_list_that_holds_itself_is_past_the_limit():
    itself = []
    itself += [itself, itself]
    for make in tb.tensor, tb.asarray, lambda values: tb.Frame({"a": values}):
        with pytest.raises(tb.LimitError, match="nested too deeply"):
            make(itself)
