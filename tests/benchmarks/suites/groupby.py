"""The ten group-by questions of db-benchmark, on a table in memory."""

import polars as pl

import tabular as tb
from tests.benchmarks.answers import same_rows
from tests.benchmarks.data import groupby_table, loaded
from tests.benchmarks.harness import Case
from tests.benchmarks.peers import Peers

ALL_KEYS = "id1, id2, id3, id4, id5, id6"
# The keys; the aggregates for `tabular` or Polars as `e`; and the same in SQL.
QUESTIONS = [
    ("id1", lambda e: [e.col("v1").sum()], "sum(v1)"),
    ("id1, id2", lambda e: [e.col("v1").sum()], "sum(v1)"),
    ("id3", lambda e: [e.col("v1").sum(), e.col("v3").mean()], "sum(v1), avg(v3)"),
    ("id4", lambda e: [e.col("v1", "v2", "v3").mean()], "avg(v1), avg(v2), avg(v3)"),
    ("id6", lambda e: [e.col("v1", "v2", "v3").sum()], "sum(v1), sum(v2), sum(v3)"),
    (
        "id4, id5",
        lambda e: [e.col("v3").median(), e.col("v3").std().alias("std")],
        "median(v3), stddev(v3)",
    ),
    ("id3", lambda e: [e.col("v1").max() - e.col("v2").min()], "max(v1) - min(v2)"),
    ("id6", lambda e: [e.col("v3").drop_nulls().top_k(2)], "unnest(max(v3, 2))"),
    ("id2, id4", lambda e: [e.corr("v1", "v2") ** 2], "corr(v1, v2) ** 2"),
    (ALL_KEYS, lambda e: [e.col("v3").sum(), e.len()], "sum(v3), count(*)"),
]


def cases(settings):
    table, theirs = loaded(settings, "groupby", lambda: groupby_table(settings))
    peers = Peers({"x": theirs}, categorical=["id1", "id2", "id3"])
    for number, (keys, aggregates, sql) in enumerate(QUESTIONS, 1):
        names, explodes = keys.split(", "), "unnest" in sql

        def ask(frame, engine, names=names, aggregates=aggregates, explodes=explodes):
            groups = frame.group_by(names).agg(aggregates(engine))
            rows = groups.explode("v3") if explodes else groups
            return rows.drop_nulls("v3") if explodes and settings.nulls else rows

        yield Case(
            f"q{number}",
            lambda ask=ask: ask(table.lazy(), tb).collect(),
            peers.calls(
                lambda x, ask=ask: ask(x, pl),
                f"select {keys}, {sql} from x group by {keys}",
                categories_matter=any(name < "id4" for name in names),
            ),
            same_rows(len(names) + explodes, empty_groups=bool(settings.nulls)),
        )
