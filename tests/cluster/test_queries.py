"""Queries give the same rows on a cluster as here."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tabular as tb
from tests.engine.oracles import assert_same_rows
from tests.functions import example_aggregate
from tests.query.oracle import rows_of, same_rows
from tests.query.tpch import QUERIES, generate
from tests.random_columns import ALL_TYPES, assert_same_batch, random_batch

k, v, t, s = map(tb.col, "kvts")


def test_tpch(client, sizes, watch, tmp_path, subtests):
    paths = generate(0.01, tmp_path)
    for path in paths.values():
        table = pq.ParquetFile(path).read()
        pq.write_table(table, path, row_group_size=len(table) // 2 + 1)
    tables = {name: tb.scan(path, cluster=client) for name, path in paths.items()}
    local = {name: tb.scan(path) for name, path in paths.items()}
    # Between them, these have each kind of join, aggregate and sort that the twenty-two have.
    for number in 7, 9, 11, 13, 16, 17, 20, 21:
        query = QUERIES[number]
        # At this scale the small tables are broadcast, and the others shuffled.
        sizes(broadcast=8_000)
        watch.rows_received, watch.kill_after = 0, "split-shuffle" if number == 9 else None
        with subtests.test(query=number):
            found, expected = (tb.sql(query, each).collect() for each in (tables, local))
            assert same_rows(rows_of(pa.table(found)), rows_of(pa.table(expected)), in_order=True)
            assert watch.rows_received == len(found) > 0
    assert watch.killed
    assert all(watch.tasks[label] > 2 for label in ("partial", "broadcast", "divide", "sample"))


def frames():
    random = np.random.default_rng(0)

    def frame(length, low):
        keys = random.integers(low, low + 60, length).tolist()
        columns = {"k": [key if key % 11 else None for key in keys], "v": np.arange(length)}
        words = [f"w{word}" for word in random.integers(9, size=length)]
        return tb.Frame({**columns, "t": random.integers(50, size=length), "s": words}).lazy()

    return frame(400, 0), frame(100, 30)


def test_joins(client, sizes, watch, subtests):
    a, b = frames()
    close = (v - tb.col("v_right")) < 200
    in_order = {how: a.join(b, "k", how) for how in ("left", "right", "full", "semi", "anti")}
    in_order |= {
        "condition": a.join(b, "k", "left", condition=close, nulls_equal=True),
        "as-of": a.join_asof(b, on="t", by="k"),
        "beside": tb.concat([b.select(x=v), a.select(y=v), b.select(z=t)], how="horizontal"),
        "not in": tb.sql("from a where k not in (select k from b where k > 0)", {"a": a, "b": b}),
        "in, with nulls": tb.sql("select k in (select k from b) from a", {"a": a, "b": b}),
    }
    in_any_order = {
        "inner": a.join(b, ["k", "s"]),
        "no keys": a.join(b.head(3), how="full", condition=v < tb.col("v_right")),
        "nothing on the right": a.join(b.filter(v < 0), "k", "full"),
    }
    for broadcast in 1 << 20, 0:
        sizes(broadcast=broadcast)
        for name, query in (in_order | in_any_order).items():
            with subtests.test(name, broadcast=broadcast):
                watch.tasks.clear()
                assert_same_rows(query.collect(cluster=client), query.collect(), name in in_order)
                if name == "left":
                    assert bool(watch.tasks["divide"]) == (not broadcast)
    sizes(broadcast=4_000)
    watch.tasks.clear()
    small_first = b.select("k").join(a, "k")
    assert_same_rows(small_first.collect(cluster=client, optimize=False), small_first.collect())
    assert not watch.tasks["divide"]


def test_other_operators(client, sizes, watch, subtests):
    a, b = frames()
    totals = a.group_by("k").agg(v.sum())
    queries = {
        "stable sort": a.sort("s", "k", descending=[True, False]),
        "top": a.sort("t").head(150),
        "first groups": a.group_by("k", maintain_order=True).agg(v.first(), t.last(), s.max()),
        "whole groups": a.group_by("s", maintain_order=True).agg(v, t.median()),
        "no keys": a.select(v.last(), k.mean()),
        "no keys or partials": a.select(t.median(), s.n_unique()),
        "no rows": a.filter(v < 0).group_by("k").agg(v.sum()).sort("k"),
        "unique": a.unique("k", keep="last"),
        "no twins": a.unique(["k", "s"], keep="none"),
        "windows": a.with_columns(x=v.cum_sum().over("k"), y=v.shift().over("s")),
        "totals": a.with_row_index().with_columns(x=v - v.max()),
        "running": a.select(v.cum_sum()),
        "slice": a.filter(t > 5).slice(150, 100),
        "tail": a.slice(-250, 100),
        "past the end": a.slice(500),
        "before the start": a.slice(-450, 100),
        "shared": tb.concat([totals, totals.filter(v > 1000)]).sort("k"),
        "sample": b.sample(10, seed=1),
        "function": a.map_batches(lambda frame: frame.reverse()),
        "one row": tb.sql("select 1 + 1, count(*) from range(1000)"),
    }
    sizes()
    for name, query in queries.items():
        with subtests.test(name):
            watch.rows_received, expected = 0, query.collect()
            found = query.collect(cluster=client)
            assert found.schema == expected.schema and watch.rows_received == len(found)
            assert_same_rows(found, expected, ordered=True)

    with subtests.test("a shuffle in two rounds"):
        sizes(partition=2_400, partitions_in_one_round=2)
        query = queries["stable sort"]
        assert_same_rows(query.collect(cluster=client), query.collect(), ordered=True)
        sizes(partition=3_000, partitions_in_one_round=2, broadcast=0)
        query = a.join(b, "k", "full")  # whose null keys go anywhere
        assert_same_rows(query.collect(cluster=client), query.collect(), ordered=True)

    with subtests.test("head leaves most parts alone"):
        watch.tasks.clear()
        assert a.filter(t >= 0).head(3).collect(cluster=client)["v"].to_list() == [0, 1, 2]
        assert watch.tasks["head"] == 1

    with subtests.test("a frame is sent once, and outlives a worker"):
        sizes(broadcast=0)
        watch.tasks.clear()
        watch.kill_after = "divide"
        query = a.select("k", "v").join(a.select("v", "s"), "v", "left")
        assert_same_rows(query.collect(cluster=client), query.collect(), ordered=True)
        assert watch.killed and watch.tasks["frame"] == 2

    with subtests.test("every type"):
        batch = random_batch(np.random.default_rng(0), ALL_TYPES, 20)
        frame = tb.Frame._of(batch, batch.schema)
        assert_same_batch(frame.lazy().collect(cluster=client)._batch, batch)


def test_a_new_aggregate_needs_only_its_declaration(client, sizes, watch):
    client.run(example_aggregate.load_declarations)
    sizes()
    for name, merges_states in (("mean_square", True), ("longest_step", False)):
        watch.tasks.clear()
        query = tb.sql(f"select k, {name}(t) from a group by k", {"a": frames()[0]})
        assert_same_rows(query.collect(cluster=client), query.collect())
        assert bool(watch.tasks["partial"]) == merges_states
