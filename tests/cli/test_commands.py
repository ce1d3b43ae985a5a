import gzip
import json
import os
import pty
import runpy
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pytest

import tabular as tb
from tabular.cli import tabular
from tests.thresholds import set_thresholds

COMMAND = [sys.executable, "-m", "tabular"]
QUERY = "select carrier, count(*) as n from 'flights.csv' where delay > 0 group by 1 order by 1"


def test_sql_prints_or_writes_its_result(run):
    rows = duckdb.sql(QUERY).fetchall()
    assert run("sql", QUERY).out == "carrier,n\n" + "".join(f"{c},{n}\n" for c, n in rows)
    lines = run("sql", QUERY, "--format", "jsonl").out.splitlines()
    assert [tuple(json.loads(line).values()) for line in lines] == rows
    assert "int64" in run("sql", QUERY, "--format", "table").out
    assert run("sql", QUERY, "-o", "out.parquet").out == ""
    assert duckdb.sql("from 'out.parquet'").fetchall() == rows


def test_a_bad_query_is_a_bad_call_and_a_bad_file_is_bad_data(run):
    assert "did you mean 'delay'" in run("sql", "select dealy from 'flights.csv'", code=2).err
    Path("bad.csv").write_text('a,b\n1,"2\n')
    assert "bad.csv, line 2" in run("sql", "select * from 'bad.csv'", code=1).err


def test_schema_gives_types_and_notes(run):
    Path("a.csv.gz").write_bytes(gzip.compress(b"zip;n\n01;1\n02;2\n"))
    lines = [line.split() for line in run("schema", "a.csv.gz").out.splitlines()]
    assert lines[:3] == [
        ["a.csv.gz:", "2", "rows,", "2", "columns"],
        ["zip", "string"],
        ["n", "int64"],
    ]
    assert ["compression", "gzip"] in lines and ["separator", "';'"] in lines


def test_schema_lists_the_tables_of_a_file_with_several(run):
    listed = run("schema", "model.onnx").out
    assert "4 tables; choose one with --key" in listed and "nodes: 3 rows" in listed
    assert "nan_count" not in run("schema", "model.onnx", "--key", "nodes").out


def test_head_prints_the_first_rows(run):
    first = Path("flights.csv").read_text().splitlines(keepends=True)[:4]
    assert run("head", "flights.parquet", "-n", "3") == ("".join(first), "")
    assert (
        run("head", "flights.csv", "-n", "1", "--columns", "dest,origin").out
        == "dest,origin\nBCN,OSL\n"
    )


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 0)[:-9]])
def test_head_never_reaches_damage_at_the_end(run, pack):
    set_thresholds(preview_bytes=1 << 21)
    Path("long.csv").write_bytes(pack(b"a,b\n" + b"1,2\n" * 2_000_000 + b'3,4,"5\n'))
    done = run("head", "long.csv", "-n", "2")
    assert done.out == "a,b\n1,2\n1,2\n" and "provisional" in done.err


def test_check_passes_the_samples(run):
    names = [name for name in os.listdir() if "." in name and not name.endswith(".py")]
    assert run("check", *names).out.count(": ok, ") == len(names)


def test_check_lists_every_fault_of_every_file(run):
    data = bytearray(Path("examples.tfrecord").read_bytes())
    data[20] ^= 1
    Path("bad.tfrecord").write_bytes(data)
    Path("bad.csv").write_text("a,b\n1,2\n1,2,3\n1,2\n1,2\n1,2,3\n")
    Path("bad.parquet").write_bytes(Path("flights.parquet").read_bytes()[:-9])
    report = run("check", "bad.*", "gone.csv", "flights.csv", code=1).out
    for expected in [
        "bad.tfrecord, record 1, offset 0: ",
        "bad.tfrecord: 1 bad record, 49 rows read",
        "bad.csv, line 3",
        "bad.csv, line 6",
        "bad.parquet: the Parquet footer is missing",
        "gone.csv: there is no such file",
        "flights.csv: ok",
    ]:
        assert expected in report


def test_version_help_and_unknown_commands(run):
    assert run("--version").out == f"tabular {tb.__version__}\n"
    assert all(name in run("--help").out for name in ("sql", "convert", "schema", "head", "check"))
    run("frobnicate", code=2)


@pytest.mark.parametrize("arguments", [["--debug", "head", "gone"], ["head", "gone", "--debug"]])
def test_debug_lets_the_error_through(arguments):
    with pytest.raises(tb.FormatError):
        tabular.main(arguments)


def test_standard_input_to_standard_output():
    packed = gzip.compress(Path("flights.parquet").read_bytes())
    done = subprocess.run([*COMMAND, "convert", "-", "-"], input=packed, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, Path("flights.csv").read_bytes(), b"")


def test_a_closed_pipe_ends_it_quietly():
    tb.Frame({"x": np.arange(200_000)}).write("long.arrow")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "convert", "long.arrow", "-"], **pipes) as process:
        assert process.stdout.readline() == b"x\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def on_a_terminal(*arguments):
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(
        [*COMMAND, *arguments], stdout=terminal, stderr=terminal, env=environment
    ):
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how a terminal says that its other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    return shown.decode()


@pytest.mark.parametrize("arguments", [["head"], ["head", "--format", "csv"], ["schema"]])
def test_a_files_text_cannot_control_a_terminal(arguments, monkeypatch):
    tb.Frame({"\x1b]0;name\x07": ["\x1b[2Jcell"]}).write("a.arrow")
    monkeypatch.setenv("NO_COLOR", "1")
    shown = on_a_terminal(*arguments, "a.arrow")
    assert "name" in shown and "\x1b" not in shown and "\x07" not in shown


def test_the_samples_are_what_their_script_makes(tmp_path):
    (fresh := tmp_path / "fresh").mkdir()
    runpy.run_path("make_samples.py")["make_samples"](fresh)
    samples = list(fresh.iterdir())
    assert samples
    for made in samples:
        assert repr(tb.read(made).to_dict()) == repr(tb.read(made.name).to_dict())


def test_a_short_query_imports_only_what_its_plan_needs(tmp_path):
    (tmp_path / "a.csv").write_text("k,v\na,1\nb,2\na,3\n")
    query = "select k, sum(v) from 'a.csv' group by k order by k"
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "sql", query]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "k,sum(v)\na,4\nb,2\n"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    heavy = ["pyarrow", "pandas", "scipy", "h5py", "rich", "fsspec", "dask", "prompt_toolkit"]
    operators = ["hash_join", "window", "asof_join", "explode", "distinct"]
    heavy += [f"tabular.engine.operators.{name}" for name in operators]
    heavy += ["tabular.tensors.executable", "tabular.functions.scalar.strings", "tabular.models"]
    assert "tabular.engine.execute" in imported and not imported & set(heavy)


def test_a_quick_exit_keeps_the_status_and_leaves_no_temporary_file(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    run = partial(subprocess.run, input=b"k\n1\nx\n", env=environment, capture_output=True)
    assert run([*COMMAND, "head", "-"]).stdout == b'k\n"1"\n"x"\n'
    assert run([*COMMAND, "head", "-", "--schema", "k=int64"]).returncode == 1
    assert not list(temporary.iterdir())
