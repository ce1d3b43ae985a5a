"""Each fault is one clear error, and leaves nothing behind."""

import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import numpy as np
import pytest

import tabular as tb
from tabular.cluster import connection
from tabular.devices.pool import thread_count

ROWS = tb.Frame({"x": np.arange(50_000)}).lazy()


def test_dask_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(tb.TabularError, match=r"needs Dask.*\[cluster\]"):
        ROWS.collect(cluster="tcp://127.0.0.1:1")


@pytest.mark.parametrize("cluster", [4, "local", "nonsense://127.0.0.1:1"])
def test_what_is_no_cluster(cluster):
    with pytest.raises(tb.SchemaError, match="address"):
        ROWS.collect(cluster=cluster)


def test_sql_text_cannot_choose_a_cluster():
    with pytest.raises(tb.SchemaError, match="cluster cannot be set from SQL"):
        tb.sql("from read_csv('samples/flights.csv', cluster => 'elsewhere')")


@pytest.mark.parametrize("listens", [False, True])
def test_no_scheduler_answers(listens, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(tb.TabularError, match=f"cannot reach a Dask scheduler at {address}"):
            ROWS.collect(cluster=address)


def test_no_workers(monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr(connection, "STARTING_SECONDS", 0.1)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **loopback) as empty:  # noqa: SIM117
        with pytest.raises(tb.TabularError, match="has no workers"):
            ROWS.collect(cluster=empty)


def test_faults_on_workers(client, sizes, tmp_path, monkeypatch, subtests):
    monkeypatch.chdir(tmp_path)
    sizes()

    def mapped(function):
        return ROWS.map_batches(function, streamable=True)

    with subtests.test("another version"):

        def install(version):
            sys.modules["tabular"].__version__ = version

        ROWS.head(1).collect(cluster=client)
        one = list(client.nthreads())[:1]
        client.run(install, "0.0.1", workers=one)
        try:
            with pytest.raises(tb.TabularError, match=r"has tabular 0\.0\.1, but this is"):
                ROWS.collect(cluster=client)
        finally:
            client.run(install, tb.__version__, workers=one)

    with subtests.test("a file that only the client has seen"):
        ROWS.write("gone.parquet")
        query = tb.scan("gone.parquet", cluster=client)
        os.remove("gone.parquet")
        with pytest.raises(tb.FormatError, match=r"gone\.parquet: a worker cannot see it"):
            query.collect()

    with subtests.test("a full disk"):
        ROWS.head(2).write("old.csv", shards=2)
        before = {path: path.read_bytes() for path in Path().iterdir()}
        ROWS.write("in.arrow")
        soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        client.run(resource.setrlimit, resource.RLIMIT_FSIZE, (100_000, hard))
        try:
            for query in ROWS, tb.scan("in.arrow"):
                with pytest.raises(tb.FormatError, match=r"^old\.csv: .*cannot write it: File too"):
                    query.write("old.csv", shards=2, cluster=client)
        finally:
            client.run(resource.setrlimit, resource.RLIMIT_FSIZE, (soft, hard))
        os.remove("in.arrow")
        assert {path: path.read_bytes() for path in Path().iterdir()} == before

    with subtests.test("a function's own error"), pytest.raises(ZeroDivisionError):
        mapped(lambda frame: 1 / 0).collect(cluster=client)

    with subtests.test("a function that does not pickle"):
        lock = threading.Lock()
        with pytest.raises(tb.SchemaError, match="must pickle"):
            mapped(lambda frame: lock and frame).collect(cluster=client)

    with subtests.test("a task has one thread, and its warnings reach the client"):

        def tell(frame):
            warnings.warn(f"{thread_count()} thread", tb.TabularWarning, stacklevel=1)
            return frame

        with pytest.warns(tb.TabularWarning) as warned:
            mapped(tell).sort("x").head(1).collect(cluster=client)
        assert [str(each.message) for each in warned] == ["1 thread"]

    with subtests.test("nothing stays on the workers"):
        deadline = time.monotonic() + 30
        while any(client.has_what().values()) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not any(client.has_what().values())


def test_ctrl_c_on_a_local_cluster(tmp_path):
    command = [sys.executable, "-m", "tabular", "sql", "from range(1000000000000)"]
    command += ["-o", "endless.csv", "--cluster", "local"]
    environment = {**os.environ, "TABULAR_THREADS": "1"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        try:
            while process.poll() is None and not list(tmp_path.rglob("endless.csv")):
                time.sleep(0.02)
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            # The pipe ends only once the workers, which share it, have gone too.
            assert process.communicate(timeout=120)[1] == b"interrupted\n"
        finally:
            process.kill()
    assert process.returncode == 130 and not list(tmp_path.iterdir())
