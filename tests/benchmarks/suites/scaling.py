"""How our own time changes with ten times the rows and a second thread, and the GIL's share.

The file suites follow, case by case. `--only` sees their names as in "star: missing keys".
"""

import math
import re
import statistics
from dataclasses import replace
from functools import cache

import numpy as np

import tabular as tb
from tabular.devices.pool import using_threads
from tests.benchmarks.data import cached, groupby_csv, groupby_table
from tests.benchmarks.file_data import small_files
from tests.benchmarks.gil import share_held
from tests.benchmarks.harness import milliseconds, print_header, print_row, suite_module, timed
from tests.benchmarks.tfrecord_cases import arrow_table, example_columns
from tests.query.tpch import QUERIES, generate


@cache
def table(settings):
    return tb.read_csv(groupby_csv(settings))


def reading(name, write):
    def prepare(settings):
        path = cached(settings, name, lambda path: write(settings, path))
        return lambda: tb.read(path)

    return prepare


def reading_small_files(settings):
    paths = small_files(settings, "parquet")
    return lambda: tb.read(paths)


def write_jsonl(settings, path):
    groupby_table(settings, 2_000_000).write_ndjson(path)


def write_examples(settings, path):
    tb.from_arrow(arrow_table(example_columns(settings))).write(path)


def querying(query):
    return lambda settings: lambda: query(table(settings).lazy()).collect()


def joining(settings):
    left = table(settings).select("id6", "v3").with_row_index("key")
    right = left.select("key", other="v3").sample(fraction=0.9, shuffle=True, seed=settings.seed)
    return lambda: left.join(right, on="key")


def fusing(settings):
    values = np.random.default_rng(settings.seed).random(int(2e7 * settings.scale), np.float32)
    x, formula = tb.tensor(values), tb.fuse(lambda x: x * tb.sigmoid(x) + x * x)
    return lambda: formula(x)


def tpch(settings):
    paths = generate(settings.scale, settings.folder)
    tables = {name: tb.read_parquet(path) for name, path in paths.items()}
    return lambda: [tb.sql(sql, tables).collect() for sql in QUERIES.values()]


V1, V3 = tb.col("v1").sum(), tb.col("v3").mean()
# For each piece of work, how to get it ready, and the most that ten times the rows may cost.
WORK = {
    "read CSV": (reading("groupby.csv", lambda s, path: groupby_table(s).write_csv(path)), 12),
    "read JSONL": (reading("groupby.jsonl", write_jsonl), 12),
    "read TFRecord": (reading("our-examples.tfrecord", write_examples), 12),
    "read Parquet": (reading("our.parquet", lambda s, path: table(s).write(path)), 12),
    "read small files": (reading_small_files, 12),
    "filter": (querying(lambda x: x.filter(tb.col("v3") < 50)), 12),
    "small group-by": (querying(lambda x: x.group_by("id1", "id2").agg(V1, V3)), 12),
    "large group-by": (querying(lambda x: x.group_by("id3", "id6").agg(V1, V3)), 15),
    "join": (joining, 15),
    "sort": (querying(lambda x: x.select("id6", "v3").sort("v3")), 15),
    "fused": (fusing, 12),
    "tpch, all 22": (tpch, 15),
}
FILE_SUITES = ("tpch-files", "weblog", "star", "files")


def report(settings):
    report_growth(settings)
    for suite in FILE_SUITES:
        report_threads(suite, settings)


def report_growth(settings):
    times = "a tenth, ms", "all, ms", "growth", "its limit", "one thread, ms"
    print_header("scaling", "case", *times, "gain from two", "GIL held")
    for name, (prepare, limit) in WORK.items():
        if not re.search(settings.only, name):
            continue
        tenth, whole = prepare(replace(settings, scale=settings.scale / 10)), prepare(settings)
        with using_threads(2):
            small, two = (median_seconds(call, settings.repeats) for call in (tenth, whole))
        with using_threads(1):
            one, held = median_seconds(whole, settings.repeats), share_held(whole)
        growth = milliseconds(small), milliseconds(two), f"{two / small:.1f}", str(limit)
        print_row(name, *growth, milliseconds(one), f"{one / two:.2f}", f"{held:.1%}")


def report_threads(suite, settings):
    rows = []
    for case in suite_module(suite).cases(settings):
        if not re.search(settings.only, f"{suite}: {case.name}"):
            continue
        if not rows:
            times = "one thread, ms", "two, ms"
            print_header(f"scaling, {suite}", "case", *times, "gain from two", "GIL held")
        with using_threads(1):
            one = median_seconds(case.ours, settings.repeats)
        with using_threads(2):
            two = median_seconds(case.ours, settings.repeats)
        held = share_held(case.ours, math.ceil(2 * one))
        print_row(case.name, *map(milliseconds, (one, two)), f"{one / two:.2f}", f"{held:.1%}")
        rows.append((one, one / two, held))
    if rows:
        seconds, gains, shares = zip(*rows, strict=True)
        gain, held = statistics.geometric_mean(gains), statistics.fmean(shares, seconds)
        print(f"\n{suite}: two threads gain {gain:.2f}; the GIL is held {held:.1%} of the time")


def median_seconds(call, repeats):
    call()
    return statistics.median(timed(call).seconds for _ in range(repeats))
