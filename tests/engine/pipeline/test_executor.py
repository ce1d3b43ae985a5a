import gc
import re
import signal
import threading
import weakref

import numpy as np
import pytest

import tabular as tb
from tabular import col
from tabular.devices import pool
from tabular.devices.steps import StepProgram, ThreadState
from tabular.engine import execute
from tabular.formats.protocol import run_morsels
from tests.engine.parquet_files import scan_of
from tests.thresholds import set_thresholds, small

k, v = col("k"), col("v")


def test_a_column_is_decoded_only_for_the_rows_that_pass(tmp_path, decoded):
    rows = np.arange(1000)
    scan = scan_of(tmp_path / "t.parquet", k=rows, v=rows, s=rows.astype(str))
    found = scan.filter(k % 10 == 0, v % 4 == 0).select("s").collect()
    assert found["s"].to_list() == [str(row) for row in range(0, 1000, 20)]
    assert [decoded(name) for name in "kvs"] == [1000, 100, 50]


@pytest.mark.parametrize("payload", ["number", "text", "list"])
def test_rows_come_in_order_over_many_rounds(payload, tmp_path):
    set_thresholds(**small("spill_", "least_morsel", "most_morsel", "block_", "python_block_"))
    set_thresholds(parquet_least_native_values=0)
    make = {"number": int, "text": lambda row: "x" * (row % 90), "list": lambda row: [row]}[payload]
    columns = {"k": list(range(5000)), "v": list(map(make, range(5000)))}
    expected = [(row, make(row)) for row in range(5000) if row % 7]
    for rows in (tb.Frame(columns).lazy(), scan_of(tmp_path / "t.parquet", 130, **columns)):
        with pool.using_threads(3):
            plan = rows.filter(k % 7 != 0)._plan
            batches = list(run_morsels(execute.stream(plan, memory_limit="60KB")))
        assert len(batches) > 5
        assert [row for x in batches for row in tb.Frame._of(x, x.schema).rows()] == expected


def test_a_pipeline_pauses_while_the_one_below_it_runs(small_steps):
    set_thresholds(**small("spill_"))
    part = tb.Frame({"k": np.arange(2000)}).lazy().filter(k % 2 == 0)
    query = tb.concat([part, part]).slice(10).filter(k % 3 == 0)
    expected = [row for row in [*range(0, 2000, 2)] * 2 if row % 3 == 0][4:]
    assert query.collect(memory_limit="60KB")["k"].to_list() == expected


@pytest.mark.parametrize("how", ["inner", "left", "semi", "anti"])
def test_the_pairs_of_one_row_may_fill_many_blocks(how, small_steps):
    left = tb.Frame({"k": [1, 9, 2, 1, 2], "v": [60, 0, 0, 99, 31]}).lazy()
    right = tb.Frame({"k": [1] * 70 + [2] * 7, "r": [*range(70), *range(7)]})
    found = left.join(right, on="k", how=how, condition=col("r") >= v).collect(optimize=False)
    matches = [(1, 60, r) for r in range(60, 70)], [(2, 0, r) for r in range(7)]
    expected = {
        "inner": [*matches[0], *matches[1]],
        "left": [*matches[0], (9, 0, None), *matches[1], (1, 99, None), (2, 31, None)],
        "semi": [(1, 60), (2, 0)],
        "anti": [(9, 0), (1, 99), (2, 31)],
    }
    assert found.rows() == expected[how]


def test_python_steps_run_between_compiled_ones(small_steps):
    frame = tb.Frame({"k": np.arange(300), "v": [f"{row},{row % 5}" for row in range(300)]}).lazy()
    parts = v.str.split(",")
    query = frame.filter(k % 2 == 0).with_columns(v=parts).filter(v.list.get(1) == "3")
    right = tb.Frame({"k": [8, 8, 28], "r": [[1], None, []]})
    found = query.join(right, on="k", how="left").head(4).collect(optimize=False)
    assert found.rows() == [
        (8, ["8", "3"], [1]),
        (8, ["8", "3"], None),
        (18, ["18", "3"], None),
        (28, ["28", "3"], []),
    ]


def test_an_error_names_the_first_bad_row(small_steps):
    texts = [f"bad {row}" if row >= 700 and row % 20 == 0 else "1" for row in range(2000)]
    query = tb.Frame({"v": texts}).lazy().filter(v.cast(tb.int64) > 0)
    for ending in (query, query.select(tb.len())):
        with pytest.raises(tb.ComputeError, match="'bad 700'"):
            ending.collect()


def test_ctrl_c_stops_every_thread_of_an_endless_pipeline():
    rows = tb.Frame({"k": np.arange(5_000_000)}).lazy()
    total = (k * col("k_right") % 7).sum()
    few = rows.head(3).collect().lazy()
    assert few.join(few, how="cross").select(total).collect().item() == 9
    with pool.using_threads(3), pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        rows.join(rows, how="cross").select(total).collect()
    assert few.join(few, how="cross").select(total).collect().item() == 9


def test_a_limit_stops_a_cross_join():
    tables = {"t": tb.Frame({"k": np.arange(600_000)})}
    found = tb.sql("select p.k, q.k j from t p, t q limit 3 offset 2", tables).collect()
    assert len(set(found.rows())) == 3


@pytest.mark.parametrize(
    "text", [col("s") + k.cast(tb.string), tb.when(k > 0).then("s").otherwise(k.cast(tb.string))]
)
def test_blocks_of_long_text_stay_small(text, monkeypatch):
    set_thresholds(block_rows=8, python_block_rows=4096, python_block_bytes=10_000)
    sizes, point = [], ThreadState.__setitem__

    def noted(state, register, array):
        sizes.append(array.nbytes)
        point(state, register, array)

    monkeypatch.setattr(ThreadState, "__setitem__", noted)
    long = tb.Frame({"g": [0], "s": ["x" * 20_000]})
    rows = tb.Frame({"k": np.arange(1000), "g": 0}).lazy().join(long, on="g")
    total = rows.filter(k.cast(tb.string) != "").select(text.str.len_bytes().sum()).collect()
    assert total.item() > 19_000_000
    assert max(sizes) < 1_000_000


def test_repeated_text_is_written_out_a_few_rows_at_a_time(tmp_path):
    set_thresholds(**small("spill_", "block_", "python_block_", "parquet_least_native"))
    scan = scan_of(tmp_path / "t.parquet", 1000, k=np.arange(1000), s=["x" * 1000] * 1000)
    plan = scan.select(col("s") + k.cast(tb.string))._plan
    sizes = list(map(len, run_morsels(execute.stream(plan, memory_limit="60KB"))))
    assert sum(sizes) == 1000
    assert max(sizes) < 100


def test_explain_lists_pipelines_and_counts_their_rows(tmp_path):
    scan = scan_of(tmp_path / "t.parquet", k=np.arange(1000) % 10, v=np.arange(1000))
    right = tb.Frame({"k": [1, 1, 2], "r": [0, 1, 2]})
    query = scan.filter(v % 2 == 1).join(right, on="k", how="left").group_by("r").len()
    plan, pipelines = query.explain(analyze=True).split("\nPipelines\n")
    counts = dict(re.findall(r"(\w+) .*\[([\d,]+) rows, [\d.]+ ms", plan))
    expected = {"Aggregate": "3", "Join": "600", "Filter": "500", "Scan": "1,000"}
    assert counts.items() >= expected.items()
    assert "[1,000 rows" in scan.join(right, on="k", how="full").explain(analyze=True)
    assert re.sub(r"'.*'", "t", pipelines).splitlines() == [
        "  1. 3 in memory -> project -> build",
        "  2. scan t -> filter -> probe 1 -> hash aggregate",
        "  3. output of 2 -> project -> result",
    ]


QUERIES = {
    "filter": lambda x: x.filter(k > 3),
    "python step": lambda x: x.filter(col("s").str.split(" ").list.len() == k),
    "join": lambda x: x.join(x, on="s", how="left"),
    "full join": lambda x: x.join(x, on="k", how="full"),
    "limit": lambda x: x.join(x, how="cross").head(3),
    "groups": lambda x: x.group_by("s").agg(z=col("s").max()),
    "top-N": lambda x: x.filter(k > 3).sort("s").head(3),
    "unread part": lambda x: tb.concat([x, x.join(x, on="k", how="semi")]).head(1),
}


@pytest.mark.parametrize("name", QUERIES)
def test_a_query_frees_its_pipelines_without_the_cycle_collector(name, tmp_path, monkeypatch):
    set_thresholds(parquet_least_native_values=0)
    scan = scan_of(tmp_path / "t.parquet", k=np.arange(200), s=[f"a {row}" for row in range(200)])
    alive = weakref.WeakSet()

    def watch(kind):
        def start(self, *arguments, begin=kind.__init__):
            alive.add(self)
            begin(self, *arguments)

        monkeypatch.setattr(kind, "__init__", start)

    watch(StepProgram)
    watch(ThreadState)
    QUERIES[name](scan).collect()  # compiling makes cycles of its own
    alive.clear()
    gc.disable()
    try:
        QUERIES[name](scan).collect()
        assert not list(alive)
    finally:
        gc.enable()
