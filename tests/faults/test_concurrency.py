"""Threads, forks and processes that share a table, a pool or the kernel cache."""

import gc
import os
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import tabular as tb
import tabular_io
from tabular.devices import host_memory
from tabular.formats.storage.file import File
from tabular.jit import backend, kernel_from_source
from tests.faults.children import in_child, needs_linux, resident_bytes

pytestmark = needs_linux
SUFFIXES = ["parquet", "arrow", "csv", "jsonl", "tfrecord", "h5", "npz"]


def write_table(suffix, rows=3000):
    numbers = np.arange(rows)
    frame = tb.Frame({"k": np.array(["a", "b", "c"])[numbers % 3], "x": numbers})
    frame.write(name := f"t.{suffix}")
    return name


def totals(lazy, least=0):
    kept = lazy.filter(tb.col("x") >= least)
    return kept.group_by("k").agg(tb.col("x").sum()).sort("k").collect().to_dict()["x"]


def expected_totals(least=0, rows=3000):
    return [sum(range(least + (k - least) % 3, rows, 3)) for k in range(3)]


def test_many_threads_query_the_same_scans_at_once():
    names = list(map(write_table, SUFFIXES))
    shared, start = list(map(tb.scan, names)), threading.Barrier(8)

    def work(least):
        start.wait()
        found = [totals(lazy, least) for lazy in (*shared, *map(tb.scan, names))]
        shared[least % len(shared)].write(copy := f"{least}.parquet")
        query = f"select sum(x) from '{copy}' where x >= ? group by k order by k"
        return [*found, *tb.sql(query, params=[least]).collect().to_dict().values()]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as threads:
            for least, found in enumerate(threads.map(work, range(8))):
                assert found == [expected_totals(least)] * 15
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_child_that_is_forked_during_a_query_can_query(monkeypatch, suffix):
    """Another thread is held at each of its reads, with whatever locks it has there."""
    name, parent = write_table(suffix), os.getpid()
    assert totals(tb.scan(name)) == expected_totals()
    os.utime(name, (0, 0))  # so that its types are not remembered
    check, held, resumed = File.check_opened, threading.Semaphore(0), threading.Semaphore(0)
    lazies, is_over = [], threading.Event()

    def holding(file, opened):
        if os.getpid() == parent and not is_over.is_set():
            held.release()
            resumed.acquire()
        check(file, opened)

    def query():
        try:
            lazies.append(tb.scan(name))
            return totals(lazies[0])
        finally:
            is_over.set()
            held.release()

    monkeypatch.setattr(File, "check_opened", holding)
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(query)
        try:
            while held.acquire() and not is_over.is_set():
                found = in_child(lambda: list(map(totals, [tb.scan(name), *lazies])), seconds=10)
                assert found == [expected_totals()] * (1 + len(lazies))
                resumed.release()
        finally:
            is_over.set()
            resumed.release(100)
        assert running.result() == expected_totals()


def test_no_module_uses_the_cached_property_that_a_fork_leaves_locked():
    sources = [p for top in (tb, tabular_io) for p in Path(top.__file__).parent.rglob("*.py")]
    locking = re.compile(r"from functools import .*cached_property")
    assert [str(path) for path in sources if locking.search(path.read_text())] == []


def fresh_kernel():
    return kernel_from_source("def doubled(x):\n    return 2 * x\n", {})


def test_processes_share_a_cache_while_its_entries_are_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("TABULAR_CACHE_DIR", str(tmp_path))

    def use():
        for k in range(4):
            assert fresh_kernel()(k) == 2 * k
            for entry in tmp_path.iterdir():
                if not entry.suffix:
                    os.truncate(entry, 100)
        return fresh_kernel()(21)

    with ThreadPoolExecutor(3) as threads:
        assert list(threads.map(in_child, [use] * 3)) == [42] * 3
    assert fresh_kernel()(1) == 2 and len(os.listdir()) == 1


def test_a_read_only_cache_is_used_and_left_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("TABULAR_CACHE_DIR", str(tmp_path))
    assert fresh_kernel()(1) == 2
    entries = os.listdir()

    def refuse(*_):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr(Path, "write_bytes", refuse)
    assert fresh_kernel()(0.5) == 1.0 and os.listdir() == entries
    monkeypatch.setattr(backend, "_parsed", None)
    assert fresh_kernel()(2) == 4


def test_a_thousand_queries_do_not_grow_the_process():
    names = [write_table(suffix, 300) for suffix in ("parquet", "csv", "jsonl", "csv.gz")]
    frame = tb.read(names[0])

    def held_after(queries):
        for k in queries:
            if k % 10 == 0:
                totals(tb.scan(names[k // 10 % 4]), k % 300)
            elif k % 10 == 1:
                tb.sql(f"select x + {k} as y{k} from t", tables={"t": frame}).collect()
            elif k % 10 == 2:
                frame.filter(tb.col("k") == str(k))
            else:
                frame.select((tb.col("x") * k).alias(f"y{k}"))
        gc.collect()
        host_memory.release()
        handles = len(os.listdir("/proc/self/fd")) + threading.active_count()
        return np.array(
            [sys.getallocatedblocks(), pa.total_allocated_bytes(), resident_bytes(), handles]
        )

    warm = held_after(range(80))
    objects, in_arrow, resident, handles = held_after(range(80, 1080)) - warm
    assert objects < 1000 and in_arrow <= 0 and resident < 8 << 20 and handles <= 0
