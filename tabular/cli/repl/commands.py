"""The dot commands. Each takes the session and the rest of its line."""

from __future__ import annotations

import os
import re
import shlex
import sys
from collections.abc import Callable
from typing import NamedTuple

import click

from tabular.cli.layout import show_grid
from tabular.cli.options import ReaderOptions, reader_options
from tabular.cli.profiling import reports
from tabular.cli.repl.entries import language_of
from tabular.cli.repl.names import as_variable
from tabular.cli.repl.open_files import known_rows, open_source, origin_of, size_of
from tabular.cli.repl.session import Session, as_query
from tabular.cli.terminal import LAYOUTS, say, show
from tabular.devices.registry import get_device
from tabular.errors import SchemaError, suggestion
from tabular.frame.cell_text import escaped, readable
from tabular.frame.lazy import LazyFrame
from tabular.frame.plotting.plot import PICTURE_FORMATS
from tabular.plan import nodes

_INTRODUCTION = """\
SQL ends with a semicolon:  select avg(delay) from flights where fare > 99;
Anything else is Python:    flights.filter(col("delay") > 60).sort("delay")
Both see the same tables. CREATE TABLE x AS makes one; `_` is the last result.
Plots are drawn here too:   flights.plot.scatter("fare", "delay")
"""
_KEYS = """
A TABLE is a name, a query or a Python expression; left out, it is `_`.
Tab completes, Up and Ctrl-R recall, Alt-Enter adds a line, Ctrl-C cancels."""


class Command(NamedTuple):
    run: Callable[[Session, str], None]
    arguments: str
    summary: str
    choices: tuple[str, ...] = ()


def run_command(session: Session, line: str) -> None:
    word, rest = [*line.strip().removesuffix(";").split(maxsplit=1), ""][:2]
    name = ".quit" if word == ".exit" else word.lower()
    matches = [known for known in COMMANDS if known.startswith(name)]
    if len(matches) != 1:
        raise SchemaError(f"no command {word!r}{suggestion(word, matches or COMMANDS)}")
    command = COMMANDS[matches[0]]
    if command.choices and rest and rest.lower() not in command.choices:
        raise _misuse(matches[0])
    command.run(session, rest.lower() if command.choices else rest)


def _misuse(name: str) -> SchemaError:
    command = COMMANDS[name]
    return SchemaError(f"write {name} {'|'.join(command.choices) or command.arguments}")


def _words(text: str) -> list[str]:
    words = shlex.shlex(text, posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.escape = words.escape.replace(os.sep, "")  # on Windows a backslash parts folders
    try:
        return list(words)
    except ValueError:
        raise SchemaError("a quote is never closed") from None


def _table(session: Session, text: str) -> LazyFrame:
    """The table that a name, a query or a Python expression gives."""
    if not text and "_" not in session.tables and len(session.tables) == 1:
        (text,) = session.tables
    if not text or text.isidentifier() or text in session.tables:
        return session.table(text or "_")
    if re.fullmatch(r"'.*'|\".*\"", text):
        return session.query(f"from {text}")
    if language_of(text, session.variables) == "sql":
        return session.query(text)
    return as_query(session.evaluate(text))


@click.command(".open", add_help_option=False)
@click.argument("words", nargs=-1)
@click.option("--skip-bad", is_flag=True)
@reader_options
@click.pass_obj
def _open_words(
    session: Session, words: tuple[str, ...], skip_bad: bool, reader: ReaderOptions
) -> None:
    name = None
    if len(words) == 3 and words[1].lower() == "as":
        name, words = words[-1], words[:1]
        if name != as_variable(name):
            raise SchemaError(f"{name!r} cannot name a table; try {as_variable(name)}")
    if not words or "-" in words:
        raise _misuse(".open")
    for source in words:
        is_quiet = session.layout not in ("table", "record")
        open_source(session, os.path.expanduser(source), reader, skip_bad, name, is_quiet)


def _open(session: Session, text: str) -> None:
    parent = click.get_current_context(silent=True)
    with _open_words.make_context(".open", _words(text), parent, obj=session) as context:
        _open_words.invoke(context)


def _named_tables(session: Session) -> list[str]:
    if not (names := [name for name in session.tables if name != "_"]):
        say("There are no tables yet; .open FILE makes one.")
    return names


def _tables(session: Session, _: str) -> None:
    lines = [["table", "rows", "columns", "from"]]
    for name in _named_tables(session):
        query = session.table(name)
        rows = known_rows(query)
        place = "memory" if isinstance(query._plan, nodes.Source) else "a query"
        if origin := origin_of(session, name):
            place = escaped(" ".join(filter(None, origin)))
        sizes = "" if rows is None else f"{rows:,}", f"{len(query.schema):,}"
        lines.append([readable(name), *sizes, place])
    if len(lines) > 1:
        show_grid(lines, numbers=(1, 2))


def _schema(session: Session, text: str) -> None:
    for number, name in enumerate([text] if text else _named_tables(session)):
        query = _table(session, name)
        show(("\n" if number else "") + f"{escaped(name)}: {size_of(query)}")
        kinds = ([readable(column), escaped(kind.name)] for column, kind in query.schema.items())
        show_grid([["column", "type"], *kinds])


def _describe(session: Session, text: str) -> None:
    description = reports.describe(_table(session, text)._plan)
    reports.show_description(text if text.isidentifier() else "result", description)


def _hist(session: Session, text: str) -> None:
    found = re.fullmatch(r"""(?:(.*?)[\s.]+)??("(?:[^"]|"")*"|'[^']*'|[^\s.]+)""", text)
    if found is None:
        raise _misuse(".hist")
    table, name = found.groups()
    if name[0] == name[-1] in "'\"":
        name = name[1:-1].replace('""', '"')
    query = _table(session, table or _table_with(session, name))
    session.present(query.plot.hist(name))


def _table_with(session: Session, column: str) -> str:
    """The table that a column's name alone means: the only one with it, or else the last result."""
    columns = {name: session.table(name).columns for name in session.tables}
    holders = [name for name in columns if column in columns[name]]
    if not holders:
        known = dict.fromkeys(name for names in columns.values() for name in names)
        raise SchemaError(f"no table has a column {column!r}{suggestion(column, known)}")
    if "_" in holders or len(holders) == 1:
        return "_" if "_" in holders else holders[0]
    raise SchemaError(f"{' and '.join(holders)} have that column; write .hist TABLE COLUMN")


def _save(session: Session, text: str) -> None:
    text, is_lossy = re.subn(r"(^|\s+)--lossy\b", "", text)
    if (found := re.fullmatch(r"""\s*((?:'[^']*'|"[^"]*"|\\.|\S)+)\s*(.*)""", text)) is None:
        raise _misuse(".save")
    (path,), table = _words(found[1]), found[2]
    if path in session.tables and table:
        raise _misuse(".save")
    if os.path.splitext(path)[1][1:].lower() in PICTURE_FORMATS:
        if table or session.last_plot is None:
            raise SchemaError("a picture is of the last plot; draw one, and then write .save FILE")
        session.last_plot.save(path)
    else:
        _table(session, table).write(path, lossy=bool(is_lossy), device=session.device)
    say(f"Saved {escaped(path)}.")


def _explain(session: Session, text: str) -> None:
    text, analyze = re.subn(r"(?i)^analyze\b\s*", "", text)
    query = _table(session, text) if text else session.last_query
    if query is None:
        raise SchemaError("no query has run yet; write .explain QUERY")
    show(query.explain(analyze=bool(analyze), device=session.device))


def _device(session: Session, name: str) -> None:
    if name:
        get_device(name)
        session.device = name
    else:
        show(session.device or "cpu")


def _timer(session: Session, setting: str) -> None:
    session.is_timing = setting == "on" if setting else not session.is_timing
    if not setting:
        say(f"The timer is {'on' if session.is_timing else 'off'}.")


def _mode(session: Session, layout: str) -> None:
    if layout:
        session.layout = layout
    else:
        show(session.layout)


def _maxrows(session: Session, number: str) -> None:
    if not number.isdecimal() or not int(number):
        raise _misuse(".maxrows")
    session.max_rows = int(number)


def _help(session: Session, _: str) -> None:
    show(_INTRODUCTION)
    lines = ([f"{name} {x.arguments}".strip(), x.summary] for name, x in COMMANDS.items())
    show_grid([["command", "what it does"], *lines])
    show(_KEYS)


def _quit(session: Session, _: str) -> None:
    sys.exit(1 if session.has_failed and not sys.stdin.isatty() else 0)


COMMANDS = {
    ".open": Command(_open, "FILE [as NAME] [OPTIONS]", "makes a table of a file, glob or URL"),
    ".tables": Command(_tables, "", "lists the tables"),
    ".schema": Command(_schema, "[TABLE]", "lists the columns of one table, or of all"),
    ".describe": Command(_describe, "[TABLE]", "nulls, distinct and top values, ranges"),
    ".hist": Command(_hist, "[TABLE] COLUMN", "draws a histogram"),
    ".save": Command(_save, "FILE [TABLE] [--lossy]", "writes a table, or as .png a plot"),
    ".explain": Command(_explain, "[analyze] [TABLE]", "shows a plan; by default the last one"),
    ".device": Command(_device, "[NAME]", "shows or sets where queries run"),
    ".timer": Command(_timer, "[on|off]", "says how long each entry takes", ("on", "off")),
    ".mode": Command(_mode, "[LAYOUT]", f"prints as {', '.join(LAYOUTS)}", LAYOUTS),
    ".maxrows": Command(_maxrows, "N", "the most rows that a table shows"),
    ".help": Command(_help, "", "shows this"),
    ".quit": Command(_quit, "", "leaves, as Ctrl-D does"),
}
