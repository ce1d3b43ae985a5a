"""The REPL as a person uses it, through a pseudo-terminal."""

import re
import stat
from pathlib import Path

import pytest

import tabular as tb
from tests.cli.terminal import Terminal

UP, CTRL_C, CTRL_D, CTRL_R = "\x1b[A", "\x03", "\x04", "\x12"
COLOUR = re.compile(rb"\x1b\[(\d+;)*(3[0-8]|9[0-7])(;\d+)*m")
# Speaks once the process has done a second's work, by when the query is well under way.
WATCHER = """
import threading, time

def tell(start):
    while time.process_time() < start + 1:
        time.sleep(0.01)
    print("BUSY")

threading.Thread(target=tell, args=[time.process_time()]).start()
"""


def started(*files, **environment):
    terminal = Terminal(*files, **{"TABULAR_HISTORY": "state/history", **environment})
    terminal.wait_for(r"tb>\Z")
    return terminal


def test_completion_highlighting_and_several_lines():
    with started("flights.parquet", "model.onnx") as terminal:
        assert "├─ nodes    model_nodes: 3 rows, 7 columns" in terminal.text
        terminal.type("sel\t count(*) from fli\t", r"tb> select count\(\*\) from flights\Z")
        terminal.type("\r", r"end with ;\n\.\.\.\Z")
        terminal.type("where d\t", r"distance +int64\n +delay +int64")
        terminal.type("ista\t", r"where distance\Z")
        terminal.enter("> 0;", r"400\n1 row, 1 column")
        assert COLOUR.search(terminal.raw)

        terminal.type("def twice(x):\r", r"twice\(x\):\n\.\.\.\Z")
        terminal.type("return 2 * x\r", r"\.\.\.     return 2 \* x\n\.\.\.\Z")
        terminal.enter("", r"return 2 \* x")
        terminal.enter("twice(_.item())", "800")

        terminal.type(".op\t signals.h\t", r"\.open signals\.h5\Z")
        terminal.enter("", "signals: 16 rows, 2 columns, from signals.h5")
        terminal.enter("\x1b[200~n = 20\nselect 1 a;\nn + 1\x1b[201~", r"1 row, 1 column\n21")
        terminal.process.send(CTRL_D)
        assert terminal.exit_code() == 0


def test_history_is_private_and_outlives_the_session():
    with started() as terminal:
        terminal.enter("6 * 7", "42")
        terminal.enter("select 'two'\r|| 'lines' as x;", r"twolines\n1 row, 1 column")
        terminal.process.send("exit\r")
        assert terminal.exit_code() == 0
    assert stat.S_IMODE(Path("state/history").stat().st_mode) == 0o600
    assert stat.S_IMODE(Path("state").stat().st_mode) == 0o700
    with started(NO_COLOR="1") as terminal:
        # The saved entries load in the background, before the first key is drawn.
        terminal.type("x", r"tb> x\Z")
        terminal.type("\x7f" + UP, r"tb> exit\Z")
        terminal.type(UP, r"tb> select 'two'\n\.\.\. \|\| 'lines' as x;\Z")
        terminal.enter("", r"twolines\n1 row, 1 column")
        terminal.type(CTRL_R + "6 *", r"6 \* 7")
        terminal.enter("\r", "42")
        terminal.enter("nothing", "error: NameError.*")
        assert not COLOUR.search(terminal.raw)


@pytest.mark.parametrize(
    "query",
    [
        "select sum(range % 7) from range(100000000000000)",
        # Here one batch keeps a thread busy for minutes.
        "select count(*) from range(400000) a, range(400000) b where a.range + b.range < -a.range",
    ],
)
def test_ctrl_c_cancels_a_query_and_keeps_the_variables(query):
    with started(TABULAR_THREADS="2") as terminal:
        terminal.enter("kept = 42", "42")
        terminal.type("half a line", "half a line")
        terminal.type(CTRL_C, r"half a line\ntb>\Z")
        Path("watcher.py").write_text(WATCHER)
        terminal.enter(f'q = tb.sql("{query}"); 1 + 1', "2")
        terminal.type("import watcher; q\r", "BUSY")
        terminal.type(CTRL_C, r"Cancelled\.\ntb>\Z")
        terminal.enter("kept + 1", "43")
        terminal.enter("select 5 + 5 as ten;", r"10\n1 row, 1 column")


def test_names_and_data_cannot_control_the_terminal():
    tb.Frame({"x\x1b]0;title\x07\u202e": ["\x1b]0;title\x07"] * 2}).write("\x1b]0;title\x07.arrow")
    with started("\x1b]0;title\x07.arrow") as terminal:
        terminal.type('from t_0_title select "x\t', r'select "x\^\[\]0;title.*"\Z')
        terminal.enter(";", "2 rows, 1 column")
        terminal.enter(".describe", r"\(2\)")
        terminal.enter(".tables", r"\.arrow")
        assert terminal.screen.title == "" and "\u202e".encode() not in terminal.raw
