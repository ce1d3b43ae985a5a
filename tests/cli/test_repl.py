"""The REPL's language and commands, run as piped scripts, and its completions."""

import io
from pathlib import Path

import h5py
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

import tabular as tb
from tabular.cli.repl import session as sessions
from tabular.cli.repl.completer import ReplCompleter
from tabular.cli.repl.entries import is_complete, language_of
from tabular.cli.repl.evaluate import run_lines
from tabular.cli.repl.prompt import open_history
from tests.thresholds import set_thresholds


@pytest.fixture
def script(run, monkeypatch):
    def script(text, *arguments, code=0):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        return run(*arguments, code=code)

    return script


@pytest.mark.parametrize(
    ("text", "language", "complete"),
    [
        ("select", "sql", False),
        ("select (1);", "sql", True),
        ("SELECT ';", "sql", False),
        ("select 1 -- done;", "sql", False),
        ("select 1; -- it's done", "sql", True),
        ("select $$;$$", "sql", False),
        ("select .5;", "sql", True),
        ("(select 1) union (select 2);", "sql", True),
        ("with t as (", "sql", False),
        ("from flights", "sql", False),
        ("-- a remark", "sql", True),
        ("from os import (", "python", False),
        ("with open('x') as f:", "python", False),
        ("values = [1];", "python", True),
        ("copy.copy(1)", "python", True),
        ("set([1])", "python", True),
        ("x = 1 +;", "python", True),
        ("x = '''", "python", False),
        (".5 + 1", "python", True),
        (".tables", "command", True),
    ],
)
def test_each_entry_finds_its_language_and_its_end(text, language, complete):
    assert (language_of(text), is_complete(text)) == (language, complete)


def test_sql_and_python_share_one_namespace(script):
    text = """
        small = tb.Frame({"n": [1, 2, 3]})
        create table /* a; remark */ Big as
            select n * 10 as n from small;
        Big.filter(col("n") > 10)
        select sum(n) as total from _; create view "a b" as from big;
        _.item() + 1
        values = 5
        values
        select max(n) as m from "a b"
    """
    assert script(text).out.split() == ["n", "20", "30", "total", "50", "51", "5", "m", "30"]


def test_python_blocks_keep_their_blank_lines(script):
    text = "import functools\n@functools.cache\ndef f(x):\n  y = x\n\n  return y\n"
    text += "if f(0):\n  a = 1\nelse:\n  a = 2\na\n"
    assert script(text).out == "2\n"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("select dealy from flights;", "did you mean 'delay'"),
        ("flihgts", "did you mean 'flights'"),
        ("delay", "write col('delay')"),
        ("tb.scan('flights.csv').shape", ".collect()"),
        ("flights.shpae", "did you mean 'shape'"),
        ("flights['dealy']", "did you mean 'delay'"),
        (".save a.png", "last plot"),
        (".mode wide", "record|markdown"),
        ("1 / 0", "ZeroDivisionError"),
        ("1 +* 2", "SyntaxError"),
        ("create table kept as select 1;", "CREATE OR REPLACE"),
        ("create or replace table kept as select nothing;", "nothing"),
        ("create table col as select 1;", "needs the name"),
        ("create table t (a int);", "AS query"),
        ("drop table kept;", "expected a table"),
        ("insert into flights values (1);", "tables never change"),
        (".tabels", "did you mean '.tables'"),
        (".open missing.csv", "no such file"),
        (".open 'flights.csv", "never closed"),
        (".open flights.csv as order", "try order_"),
        (".open flights.csv --nothing", "--nothing"),
        (".describe fligts", "did you mean 'flights'"),
        (".hist flights dealy", "did you mean 'delay'"),
        (".hist", "write .hist"),
        (".save", "write .save"),
        (".save flights.parquet flights", "flights.parquet"),
        (".save x.safetensors flights", "--lossy"),
        (".timer maybe", "on|off"),
        (".maxrows 0", "write .maxrows"),
        (".device abacus", "no device 'abacus'"),
        (".explain", "no query"),
    ],
)
def test_a_mistake_is_one_message_and_loses_nothing(script, mistake, message):
    printed = script(f"kept = 7\n{mistake}\nkept\n", "flights.parquet", code=1)
    assert printed.out == "7\n"
    assert printed.err.startswith("error: line 2: ") and printed.err.count("error: ") == 1
    assert message in printed.err


def test_leaving_a_script_early_keeps_its_verdict(script):
    assert script("1\n.quit\n2\n").out == "1\n"
    assert script("1 / 0\n.quit\n2\n", code=1).out == ""
    assert script("import sys\nsys.exit(3)\n", code=3).out == ""


def test_a_file_that_cannot_be_opened_leaves_the_others(script):
    printed = script("len(flights.collect())", "missing.csv", "flights.parquet", code=1)
    assert printed.out == "400\n" and "missing.csv" in printed.err


def test_files_get_names_that_need_no_quotes(script):
    for name in ("2024 sales.csv", "order.csv", "col.csv", "it's.csv"):
        Path(name).write_text("a\n1\n")
    files = ["2024 sales.csv", "order.csv", "col.csv", "it's.csv", "flights.csv", "flights.parquet"]
    names = script(".open flights.csv\nshow tables;", *files).out.split()[1:]
    assert names == ["col_", "flights", "flights_parquet", "it_s", "order_", "t_2024_sales"]


def test_a_file_with_several_tables_shows_its_tree(script):
    with h5py.File("lab.h5", "w") as file:
        file["runs/a/x"], file["runs/b/x"] = [1, 2], [3, 4, 5]
    printed = script(".open lab.h5\nselect sum(x) from lab_runs_b;", "--format", "table").out
    assert "└─ runs\n   ├─ a  lab_runs_a: 2 rows, 1 column\n   └─ b  lab_runs_b: 3 rows" in printed
    assert " 12\n" in printed


def test_open_takes_a_name_and_reading_options(script):
    Path("a b.txt").write_text("1|2\n3|4\n")
    printed = script(".open 'a b.txt' as t --no-header --schema column_1=string\n.schema t")
    assert "t: 2 rows, 2 columns" in printed.out and "column_1  string" in printed.out


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (".tables", "flights   400        9  flights.parquet"),
        (".schema", "cancelled  bool"),
        (".describe", "EK (95), CV (83)"),
        (".desc select fare from flights limit 7", "result: 7 rows, 1 column"),
        (".describe flights.head(3)", "result: 3 rows, 9 columns"),
        ("summarize flights;", "carrier,string,AX,EK,5,,,,,,400,0.00"),
        (".hist carrier", "EK  95┤█"),
        (".hist flights.delay", "not drawn: 18 rows"),
        (".explain from flights where fare > 9", "Filter (fare > 9"),
        ("from flights limit 1;\n.explain analyze", " ms]"),
        ("explain from flights;", "Scan 'flights.parquet'"),
        (".device cpu\n.device", "cpu\n"),
        (".mode jsonl\nselect 1 as a;", '{"a":1}'),
        (".mode table\n.maxrows 2\nflights.select('dest')", "BCN\n…\nVIE\n400 rows"),
        (".help", ".hist [TABLE] COLUMN"),
    ],
)
def test_commands(script, command, expected):
    assert expected in script(command, "flights.parquet").out


def test_the_timer_speaks_only_while_it_is_on(script):
    assert script("1\n.timer on\n2\n.timer off\n3").err.count("Time: ") == 1


def test_save_writes_the_last_result_or_a_table(script):
    script("select 1 as a;\n.save 'o ne.parquet'\n.save two.csv flights.head(2)", "flights.parquet")
    assert tb.read("o ne.parquet").to_dict() == {"a": [1]} and len(tb.read("two.csv")) == 2


def test_a_result_too_large_to_keep_stays_a_query(script):
    set_thresholds(repl_result_bytes=1000)
    printed = script("from range(1000000000000);\ntype(_).__name__", "--format", "table")
    assert " 19\n" in printed.out and "'LazyFrame'" in printed.out and "or more" in printed.err


def test_a_misspelt_command_is_not_taken_for_a_file(run):
    assert "did you mean 'schema'" in run("shcema", "flights.csv", code=2).err


def test_history_that_others_could_read_is_made_private(monkeypatch):
    (path := Path("history")).touch(0o644)
    monkeypatch.setenv("TABULAR_HISTORY", "history")
    open_history().store_string("secret")
    assert path.stat().st_mode & 0o777 == 0o600 and "secret" in path.read_text()


def test_history_that_cannot_be_saved_is_a_warning(monkeypatch, capsys):
    monkeypatch.setenv("TABULAR_HISTORY", "flights.csv/history")
    open_history().store_string("1")
    assert "will not be saved" in capsys.readouterr().err


@pytest.fixture
def session():
    session = sessions.Session("table")
    session.variables["runs"] = tb.Frame({"loss": [1], "order": [2], 'say "x"\n': [3]})
    session.variables["other"] = tb.Frame({"lost": [1]})
    Path("it's here.csv").write_text("a\n4\n")
    Path("folder").mkdir()
    return session


def completed(session, text):
    """What the text becomes with each offer. The cursor is at `|`, or else at the end."""
    before, _, after = text.partition("|")
    offers = ReplCompleter(session).get_completions(
        Document(before + after, len(before)), CompleteEvent()
    )
    return [before[: len(before) + x.start_position] + x.text + after for x in offers]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("select los| from runs", ["select loss from runs"]),
        ("select los", ["select loss", "select lost"]),
        ("from runs r, other o where o.l", ["from runs r, other o where o.lost"]),
        ("from runs select orde", ['from runs select "order"', "from runs select order by"]),
        ("select 1 from ru", ["select 1 from runs"]),
        ("SELECT 1 WHE", ["SELECT 1 WHEN", "SELECT 1 WHERE"]),
        ("select medi", ["select median("]),
        ("from 'fol", ["from 'folder/"]),
        ("runs.drop_n", ["runs.drop_nulls"]),
        ("runs.sort('loss').hea", ["runs.sort('loss').head"]),
        ("runs.select(col('loss').fill_nu", ["runs.select(col('loss').fill_null"]),
        ("runs.head().plot.sca", ["runs.head().plot.scatter"]),
        ("tb.read_pa", ["tb.read_parquet"]),
        (".he", [".help"]),
        (".schema ru", [".schema runs"]),
        (".hist runs lo", [".hist runs loss"]),
        (".timer of", [".timer off"]),
    ],
)
def test_completions(session, text, expected):
    assert completed(session, text) == expected


@pytest.mark.parametrize(
    ("text", "ending", "value"),
    [
        ("from runs select say", ";", 3),
        ('from runs select "sa', ";", 3),
        ('runs.select("sa', ")", 3),
        ("from 'it", ";", 4),
        ("tb.read('it", ")", 4),
        (".open it", "\nit_s_here", 4),
    ],
)
def test_completions_of_awkward_names_run(session, text, ending, value):
    [line] = completed(session, text)
    run_lines(session, (line + ending).split("\n"))
    assert session.variables["_"].item() == value


@pytest.mark.parametrize(
    "code",
    [
        "t.shape, len(t), t.height, t.width, 'fare' in t, t.is_empty(), t.row(-1), t.row(3)",
        "t['delay'].mean(), t[2, 'fare'], t[-2, 'fare'], t[1:3, ['dest']].rows(), t[3].rows()",
        "t[['dest', 'fare']].rows(), t['dest', 'fare'].shape, t[:2, 1].to_list(), t[398:].rows()",
        "t.describe().rows(), t.null_count().rows(), t.glimpse(), t.head(2).to_dicts()",
        "t.filter(col('fare') > 99).shape, t.filter(t['fare'] > 99)['fare'].min()",
        "t.with_columns(twice=t['fare'] * 2)['twice'][0], t.select('fare').to_numpy().shape",
    ],
)
def test_a_file_answers_as_its_frame_does(script, code):
    set_thresholds(summary_most_held_bytes=1000)
    lazy = script(f"t = flights\n{code}", "flights.parquet").out
    assert lazy == script(f"t = flights.collect()\n{code}", "flights.parquet").out


def test_a_view_reads_no_further_than_it_must(script):
    text = "create view v as from range(1000000000000);\nv[3, 'range'], v.row(1), v.is_empty()"
    assert script(text).out == "(3, (1,), False)\n"


def test_a_plot_leaves_the_last_result_and_can_be_saved(script):
    printed = script("select 7 as a;\n_.plot.bar()\n.save a.svg\n_.item()").out
    assert "7  1┤█" in printed and printed.endswith("\n7\n") and "<svg" in Path("a.svg").read_text()


def test_records_and_markdown(script, run):
    query = "select 'a|b *c* <d>\x1b' as _k_k, repeat('x', 600) as long, null::int as n;"
    record = script(f".mode record\n{query}").out
    assert record.splitlines()[1:4] == [
        '_k_k  "a|b *c* <d>\\x1b"',
        f"long  {'x' * 600}",
        "n     null",
    ]
    markdown = script(f".mode markdown\n{query}").out
    head, rule, row = (
        [x.strip() for x in line[1:-1].split(" | ")] for line in markdown.splitlines()
    )
    assert head == [r"\_k_k", "long", "n"] and rule[0].endswith("-|-----:")
    assert row == [r'"a\|b \*c\* &lt;d>\\x1b"', "x" * 600, "null"]
    for layout, printed in (("record", record), ("markdown", markdown)):
        assert run("sql", query, "--format", layout).out == printed
    assert len(run("head", "flights.parquet", "--format", "markdown").out.splitlines()) == 12
    assert len(script(".mode markdown\nflights", "flights.parquet").out.splitlines()) == 402


def test_a_summary_shows_all_its_figures_on_a_narrow_terminal(script, monkeypatch):
    monkeypatch.setattr("tabular.cli.repl.evaluate.output_width", lambda: 60)
    printed = script(".mode table\nsummarize select fare from flights;", "flights.parquet").out
    assert {"avg", "q25", "q50", "q75"} <= {*printed.split()}
    assert max(map(len, printed.splitlines())) <= 60


def test_a_column_is_no_attribute(script):
    assert "write ['fare']" in script("flights.fare", "flights.parquet", code=1).err
