"""Queries over 3 GB of rows with a limit of 300 MB, beside the same queries in memory.

Each run is a process of its own that reads Arrow files and writes one. The ratio is the time in
memory over the time with the limit, and the process's whole resident peak follows the table.
"""

import json
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import tabular as tb
from tabular import col
from tests.benchmarks.harness import Case, Timed, status_kilobytes

LIMIT = 300_000_000
ROW_BYTES = 48
SHARDS = 32


def both(folder):
    return tb.scan(folder / "*.arrow")


def joined(how, folder):
    return tb.scan(folder / "left-*").join(tb.scan(folder / "right-*"), on="id", how=how)


QUERIES = {
    "sort by an integer": lambda folder: both(folder).sort("id"),
    "sort by text": lambda folder: both(folder).sort("name"),
    "group by an integer": lambda folder: (
        both(folder)
        .group_by("id")
        .agg(col("n").max(), col("x").sum(), col("name").str.len_bytes().sum())
    ),
    "group by text": lambda folder: (
        both(folder).group_by("name").agg(col("n").max(), col("x").sum(), col("id").min())
    ),
    "inner join": partial(joined, "inner"),
    "left join": partial(joined, "left"),
}


def cases(settings):
    rows = int(10 * LIMIT * settings.scale) // ROW_BYTES // SHARDS * SHARDS
    folder = settings.folder / f"spill-{rows}-{settings.seed}"
    if not (folder / "ready").exists():
        write_tables(folder, rows, settings.seed)
    peaks = {}

    def run(name, limit):
        command = [sys.executable, "-m", __name__, name, str(folder), str(limit)]
        seconds, peak = json.loads(subprocess.check_output(command))
        peaks[name, limit] = max(peak, peaks.get((name, limit), 0))
        return Timed(seconds, folder / f"result-{limit}.ipc")

    limit = int(LIMIT * settings.scale)
    for name in QUERIES:
        in_memory = {"in memory": partial(run, name, 1 << 40)}
        check = partial(agree, name.startswith(("sort", "left")))
        yield Case(name, partial(run, name, limit), in_memory, check, elsewhere=True)
    for result in folder.glob("result-*"):
        result.unlink()
    print("\n| case | limit, MB | resident peak of the process, MB |\n|---|---|---|")
    for (name, given), peak in peaks.items():
        print(f"| {name} | {given // 10**6 if given == limit else 'none'} | {peak:.0f} |")


def write_tables(folder, rows, seed):
    """Two halves. Each key is once in the right one, and the left one draws from them."""
    folder.mkdir(exist_ok=True)
    random = np.random.default_rng(seed)
    sides = {"left": random.integers(rows * 10 // 18, size=rows // 2)}
    sides["right"] = random.permutation(rows // 2)
    for side, keys in sides.items():
        for k, some in enumerate(np.split(keys * 1_000_003, SHARDS // 2)):
            numbers = {"n": random.integers(1 << 40, size=len(some))}
            numbers["x"] = random.integers(1 << 20, size=len(some)) / 64  # so that sums are exact
            name = (col("id") * 7919 % 10**16).cast(tb.string).str.zfill(16)
            frame = tb.Frame({"id": some, **numbers}).with_columns(name=name)
            frame.write(folder / f"{side}-{k:02}.arrow")
    (folder / "ready").touch()


def agree(in_order, ours, theirs):
    assert fingerprint(ours, in_order) == fingerprint(theirs, in_order)


def fingerprint(path, in_order):
    """The number of rows, and a sum of their hashes; `in_order`, each weighted by its place."""
    import polars as pl

    hashes = pl.scan_ipc(path).select(pl.struct(pl.all()).hash()).collect(engine="streaming")
    words = hashes.to_series().to_numpy()
    weights = 2 * np.arange(len(words), dtype=np.uint64) + 1 if in_order else np.uint64(1)
    return len(words), int((words * weights).sum())


if __name__ == "__main__":
    name, folder, limit = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    (result := folder / f"result-{limit}.ipc").unlink(missing_ok=True)
    started = time.perf_counter()
    QUERIES[name](folder).write(result, format="arrow", memory_limit=limit)
    print(json.dumps([time.perf_counter() - started, status_kilobytes("VmHWM") * 1024 / 1e6]))
