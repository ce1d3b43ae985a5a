"""The progress bar, on a pseudo-terminal. The child's work waits until the test has seen it."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

import tabular as tb

SCRIPT = """
import os, sys, threading
import tabular as tb
from tabular import progress
from tabular.cli import tabular
from tabular.engine.pipeline.scheduler import Pipeline
from tabular.formats.scan import record_scanner
from tabular.thresholds import thresholds

thresholds.progress_delay_seconds = 0
os.environ["TABULAR_THREADS"] = "1"

def hold(owner, name):
    def held(*arguments, real=getattr(owner, name)):
        sys.stdin.read()
        return real(*arguments)
    setattr(owner, name, held)

try:
    exec(compile(sys.argv[1], "test", "exec"))
except KeyboardInterrupt:
    print("interrupted")
print("threads", *(x.name for x in threading.enumerate() if "progress" in x.name), file=sys.stdout)
"""
NAME = "a\x1b[2J漢.csv"


def run(code, folder, until="", interrupts=False, **environment):
    """All that the terminal is sent. The work is released, or interrupted, once `until` shows."""
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, code],
        stdin=subprocess.PIPE,
        stdout=terminal,
        stderr=terminal,
        cwd=folder,
        env={**os.environ, "TERM": "xterm", "PYTHONUTF8": "1", **environment},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        os.close(terminal)
        shown = b""
        while until.encode() not in shown:
            shown += os.read(screen, 4096)
            assert shown.count(b"\r") < 600, shown
        child.send_signal(signal.SIGINT) if interrupts else child.stdin.close()
        with suppress(OSError):  # how a terminal says that its other end has closed
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    assert child.returncode == 0, shown
    return shown.decode()


def left_on_screen(sent):
    lines = []
    for line in sent.split("\n"):
        lines.append("")
        for part in line.replace("漢", "##").split("\r"):
            lines[-1] = part + lines[-1][len(part) :]
    return [line.rstrip() for line in lines if line.strip() and not line.startswith("threads")]


@pytest.fixture
def folder(tmp_path):
    tb.Frame({"n": range(2000)}).write(tmp_path / "plain.csv")
    (tmp_path / "plain.csv").rename(tmp_path / NAME)
    return tmp_path


def test_a_read_shows_its_file_as_text_and_leaves_no_trace(folder):
    code = f"hold(record_scanner, '_run_task'); print(len(tb.read({NAME!r})))"
    sent = run(code, folder, until="Reading a\\x1b[2J漢.csv")
    assert "\x1b" not in sent
    assert left_on_screen(sent) == ["2000"]


@pytest.mark.parametrize("interrupts", [False, True])
def test_a_query_shows_its_share_until_it_ends_or_is_interrupted(folder, interrupts):
    code = """
thresholds.least_morsel_rows = 16
hold(Pipeline, '_run')
t = tb.Frame({'n': range(999)})
print(tb.sql('select sum(n) from t where n > 2', {'t': t}).collect().rows())
"""
    sent = run(code, folder, "Running the query  [--------------------]   0%", interrupts)
    assert left_on_screen(sent) == ["interrupted" if interrupts else "[(498498,)]"]


def test_a_command_counts_its_rows(folder):
    code = f"""
from tabular.formats.commit import write_rows
hold(write_rows, 'write_file')
tabular(['convert', {NAME!r}, 'out.arrow'], standalone_mode=False)
"""
    sent = run(code, folder, until="Writing out.arrow  [--------------------]   0%  0 rows")
    assert left_on_screen(sent) == ["out.arrow: 2,000 rows, 1 column"]


@pytest.mark.parametrize("setting", [{"TABULAR_PROGRESS": "0"}, {"TERM": "dumb"}, {}], ids=str)
def test_it_can_be_turned_off_and_needs_a_terminal(folder, setting):
    code = "" if setting else "sys.stderr = open(os.devnull, 'w')\n"
    code += "with progress.Progress('Waiting'): print(progress._line.wait)"
    assert run(code, folder, **setting).split() == ["None", "threads"]
