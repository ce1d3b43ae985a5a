"""Files that the workers read and write."""

import io
import os
import signal
from pathlib import Path

import numpy as np
import pytest

import tabular as tb
from tabular.cli import tabular
from tabular.cluster.job import Job, TaskCall
from tabular.formats.storage.file import File


def run(*arguments):
    with pytest.raises(SystemExit) as ending:
        tabular.main([str(argument) for argument in arguments], prog_name="tabular")
    return ending.value.code


def dying_once(marker, function):
    """The task, run twice over. The first time of all, it tears its file and its worker dies."""

    def task(*inputs):
        from tabular.cluster import shard_writer

        def torn(morsels, schema, path, *_):
            path.write_bytes(b"PAR1 and no more")
            os.kill(os.getpid(), signal.SIGKILL)

        if not marker.exists():
            marker.touch()
            shard_writer.write_file = torn
        function(*inputs)
        return function(*inputs)

    return task


def test_tfrecord_shards_become_parquet_shards(client, sizes, tmp_path, monkeypatch, capfd):
    random = np.random.default_rng(0)
    rows = {"id": np.arange(1000), "emb": random.random((1000, 4), np.float32)}
    tb.Frame(rows).write(tmp_path / "in.tfrecord", shards=3)
    monkeypatch.chdir(tmp_path)
    for folder in "here", "there":
        os.mkdir(folder)
    assert run("convert", "in-*", "here/part.parquet", "--shards", 4) == 0
    start = Job.start

    def with_a_death(job, label, calls, *rest):
        if label == "write":
            calls = [TaskCall(dying_once(tmp_path / "died", calls[0].function)), *calls[1:]]
        return start(job, label, calls, *rest)

    sizes()
    with monkeypatch.context() as patch:
        patch.setattr(Job, "start", with_a_death)
        patch.setattr(File, "read_each", lambda *_: pytest.fail("the client read a file"))
        on_cluster = "--cluster", client.scheduler.address
        code = run("convert", "in-*", "there/part.parquet", "--shards", 4, "--verify", *on_cluster)
    assert code == 0 and Path("died").exists()
    assert capfd.readouterr().err.endswith("1,000 rows, 2 columns, 4 shards, verified\n")
    assert sorted(os.listdir("there")) == sorted(os.listdir("here"))
    for name in os.listdir("here"):
        assert tb.read(f"there/{name}").rows() == tb.read(f"here/{name}").rows()


def test_queries_of_files(client, sizes, watch, tmp_path, monkeypatch, capfd, subtests):
    monkeypatch.chdir(tmp_path)
    lines = [f"{k},{k % 7}" for k in range(999)]
    Path("in.csv").write_text("\n".join(["id,x", *lines, "999,0.5", ""]))
    Path("bad.csv").write_text("\n".join(["id,x", *lines[:900], "1,2,3", *lines[900:], ""]))
    sizes()
    scan = tb.scan("in.csv", cluster=client)
    query, expected = (x.filter(tb.col("x") > 0).sort("x") for x in (scan, tb.read("in.csv")))

    with subtests.test("types come from the workers"):
        assert scan.schema == {"id": tb.int64, "x": tb.float64} and watch.tasks["types"]

    with subtests.test("shards of computed rows"):
        query.write("out.jsonl.gz", shards=3)
        assert [len(tb.read(name)) for name in sorted(Path().glob("out-*"))] == [286, 286, 285]
        assert tb.read("out-*").rows() == expected.rows()

    with subtests.test("more shards than rows"):
        scan.head(1).write("few.parquet", shards=2)
        assert [len(tb.read(name)) for name in sorted(Path().glob("few-*"))] == [1, 0]

    with subtests.test("one file"):
        query.write("one.parquet")
        assert tb.read("one.parquet").rows() == expected.rows() and not watch.rows_received

    with subtests.test("a file object"):
        query.write(stream := io.BytesIO(), format="csv")
        assert tb.read(stream.getvalue()).rows() == expected.rows()

    with subtests.test("an input is not replaced"), pytest.raises(tb.FormatError, match="input"):
        scan.write("in.csv")

    with subtests.test("COPY counts on the workers"):
        watch.tasks.clear()
        copy = tb.sql("copy (from 'in.csv' where x > 0) to 'copy.parquet'", cluster=client)
        assert copy.collect().rows() == [(857,)] and watch.tasks["write"] and watch.tasks["types"]

    with subtests.test("the sql command"):
        options = "--cluster", client.scheduler.address, "--memory-limit", "200MB"
        assert run("sql", "select sum(x) as total from 'in.csv'", *options) == 0
        assert capfd.readouterr() == ("total\n2992.5\n", "")

    with subtests.test("a bad record"):
        with pytest.raises(tb.FormatError) as caught:
            tb.scan("bad.csv", cluster=client).collect()
        assert (caught.value.path, caught.value.line) == ("bad.csv", 902)

    with subtests.test("a skipped record is listed once"):
        with pytest.warns(tb.TabularWarning, match="skipped 1 bad record") as warned:
            types = {"id": "int64", "x": "int64"}
            twice = [tb.scan("bad.csv", on_error="skip", schema=types, cluster=client)] * 2
            found = tb.concat(twice).group_by("x").len().collect()
        assert found["len"].sum() == 2 * 999 and len(warned) == 1
        assert found.rejects.select("file", "line", "data").rows() == [("bad.csv", 902, b"1,2,3")]

    assert not list(Path().glob(".*"))
