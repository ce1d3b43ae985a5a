"""What depends on the operating system or on the CPU."""

import os
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tabular as tb
from tabular.formats import limits
from tabular.formats.storage.folders import LocalFolder
from tabular.jit import kernel, u8, u32, u64
from tabular.jit.language import crc32c

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="only Windows does this")


@kernel
def checksum(word):
    return crc32c(crc32c(crc32c(u32(1), u64(word)), u32(word)), u8(word))


def test_checksums_use_the_cpus_instruction():
    assert checksum(0x0123456789ABCDEF) == checksum.as_python(0x0123456789ABCDEF)
    assert ("crc32cx" if platform.machine() == "aarch64" else "crc32q") in checksum.assembly(1)


def test_a_declared_size_past_the_free_memory_is_refused():
    assert 1 << 27 < limits.free_memory() < 1 << 45
    with pytest.raises(tb.LimitError, match="GB is free"):
        limits.check_fits_memory(1 << 45, "a.npy")


def test_text_past_the_memory_is_refused():
    with pytest.raises(tb.LimitError, match="more than the memory"):
        tb.sql("select repeat('ab', 100000000000000)").collect()


def test_shards_are_replaced_where_there_are_no_hard_links(monkeypatch):
    def refuse(*_):
        raise OSError("no hard links")

    monkeypatch.setattr(os, "link", refuse)
    for rows in ([1, 2], [3, 4]):
        tb.Frame({"n": rows}).write("a.csv", shards=2)
    assert tb.read("a-*.csv")["n"].to_list() == [3, 4]


def test_holders_of_a_lock_take_turns(tmp_path):
    inside = threading.Lock()

    def hold(_):
        with LocalFolder(tmp_path).locked("a.lock"):
            if is_alone := inside.acquire(blocking=False):
                threading.Event().wait(0.01)
                inside.release()
            return is_alone

    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(hold, range(20)))
    assert not os.path.exists("a.lock")


def test_a_file_is_replaced_once_its_reader_lets_go():
    reader = open("flights.csv", "rb")  # noqa: SIM115
    threading.Timer(0.5, reader.close).start()
    tb.Frame({"n": [1]}).write("flights.csv")
    assert Path("flights.csv").read_bytes() == b"n\n1\n"


def test_a_changed_file_is_noticed_and_an_unchanged_one_is_not():
    tb.Frame({"n": [1]}).write("a.csv")
    query = tb.scan("a.csv")
    assert query.collect().rows() == query.collect().rows() == [(1,)]
    tb.Frame({"n": [22]}).write("a.csv")
    with pytest.raises(tb.FormatError, match="has changed"):
        query.collect()


@on_windows
def test_a_file_that_stays_open_is_kept_and_the_cause_is_named():
    before = sorted(os.listdir()), Path("flights.csv").read_bytes()
    with open("flights.csv"), pytest.raises(tb.FormatError, match="open in a program"):
        tb.Frame({"n": [1]}).write("flights.csv")
    assert (sorted(os.listdir()), Path("flights.csv").read_bytes()) == before


@on_windows
@pytest.mark.parametrize("name", ["at 10:00.csv", "why?.csv", 'a"b.csv', "memory://10:00.csv"])
def test_a_name_that_windows_forbids_is_refused(name):
    before = os.listdir()
    with pytest.raises(tb.FormatError, match="on Windows the name of a file cannot hold"):
        tb.Frame({"n": [1]}).write(name)
    assert os.listdir() == before


def test_a_stored_file_is_read_whatever_its_name():
    import fsspec

    tb.Frame({"n": [1]}).write("a.csv.gz")
    fsspec.filesystem("memory").pipe_file("/<10:00>|.csv.gz", Path("a.csv.gz").read_bytes())
    assert tb.read("memory://<10:00>|.csv.gz").rows() == [(1,)]


def test_arguments_reach_sql_as_typed_and_a_pipe_gets_utf8(run):
    output = run("sql", 'select 1 as "100%% $$ $PATH 世界"', "--format", "table")
    assert "100%% $$ $PATH 世界" in output.decode() and "─" in output.decode()


def test_the_shell_opens_this_systems_paths(run):
    script = f".open {Path('flights.csv').absolute()} as t\r\nselect count(*) from t;\r\n"
    assert run(given=script.encode()).split()[-1] == b"400"


def test_binary_data_passes_through_standard_input_and_output(run):
    data = tb.Frame({"n": np.array([0x1A, 0x0D, 0x0A])})
    data.write("a.arrows")
    output = run("convert", "-", "-", "--to", "arrows", given=Path("a.arrows").read_bytes())
    assert tb.read(output).rows() == data.rows()


def test_a_reader_that_closes_its_pipe_is_no_error():
    tb.Frame({"n": np.arange(100_000)}).write("a.arrow")
    command = [sys.executable, "-m", "tabular", "sql", "from 'a.arrow'"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as child:
        assert child.stdout.readline() == b"n\n"
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)
