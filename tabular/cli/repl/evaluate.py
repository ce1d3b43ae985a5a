"""The REPL's evaluator. An error in an entry becomes a message, and the session goes on."""

from __future__ import annotations

import re
import sys
import time
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from tabular.cli.repl.commands import run_command
from tabular.cli.repl.entries import SQL_TEXT, Language, bare_sql, language_of, split_entries
from tabular.cli.repl.names import PROVIDED
from tabular.cli.repl.session import Session
from tabular.cli.repl.table import Table
from tabular.cli.terminal import explained, output_width, say, show, show_table
from tabular.errors import SchemaError, TabularError, TabularWarning, suggestion
from tabular.frame.display import split_to_fit
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.query.api import split_statements

_HABITS = {"exit": ".quit", "quit": ".quit", "help": ".help"}


def run_lines(session: Session, lines: Iterable[str], is_script: bool = False) -> None:
    """Run each entry in turn, until the lines end. Leaving the REPL raises `SystemExit`."""
    for text, line in split_entries(lines, session.variables):
        if text.strip() not in session.variables:
            text = _HABITS.get(text.strip().removesuffix(";"), text)
        language = language_of(text, session.variables)
        started = time.perf_counter()
        with attempt(session, language, f"line {line}: " if is_script else ""):
            _run(session, text, language)
            if session.is_timing and not text.lstrip().startswith(".tim"):
                say(f"Time: {time.perf_counter() - started:.3f} s", "dim")


def _run(session: Session, text: str, language: Language) -> None:
    if language == "command":
        run_command(session, text)
    elif language == "sql":
        run_sql(session, text)
    else:
        session.present(session.evaluate(text))


@contextmanager
def attempt(session: Session, language: Language, place: str = "") -> Iterator[None]:
    """Turn an error into a message. A warning is shown every time, not only the first."""
    warnings.simplefilter("always", TabularWarning)
    try:
        yield
        sys.stdout.flush()
    except Exception as error:
        if isinstance(error, BrokenPipeError) and not sys.stdout.isatty():
            raise
        session.has_failed = True
        sys.stdout.flush()
        say(f"error: {place}{_message(error, session, language)}", "error")
        if session.debug:
            say("".join(traceback.format_exception(error)).rstrip())


def _message(error: Exception, session: Session, language: Language) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    is_ours = isinstance(error, TabularError)
    if language == "command" and (is_ours or isinstance(error, OSError)):
        return explained(error)
    if is_ours:
        return str(error)
    if language == "sql":
        return explained(error)
    if isinstance(error, SyntaxError):
        return _syntax_message(error)
    return f"{type(error).__name__}{f': {error}' if str(error) else ''}{_advice(error, session)}"


def _syntax_message(error: SyntaxError) -> str:
    message = f"{type(error).__name__}: {error.msg}"
    if not error.text or not error.offset:
        return message
    margin = f"  {error.lineno} | "
    line = error.text.rstrip().rpartition("\n")[2]
    return f"{message}\n{margin}{line}\n{' ' * (len(margin) + error.offset - 1)}^"


def _advice(error: Exception, session: Session) -> str:
    collect = "; it is a query, and .collect() gives its rows"
    match error:
        case AttributeError(name=str(name), obj=LazyFrame()) if hasattr(Frame, name):
            return collect
        case TypeError() if "'LazyFrame'" in str(error):
            return collect
        case AttributeError(name=str(name)):
            known = [x for x in dir(error.obj) if not x.startswith("_")]
        case NameError(name=str(name)):
            if any(name in getattr(table, "columns", ()) for table in session.tables.values()):
                return f"; for the column, write col({name!r})"
            known = [x for x in session.variables if not x.startswith("__")]
        case _:
            return ""
    hint = suggestion(name, known)
    return hint if hint.endswith("?") else ""


# SQL: queries, and the statements that make and remove variables


_NAME = r'(?P<name>\w+|"(?:[^"]|"")+")'
_CREATE = re.compile(
    r"create\s+(?P<replace>or\s+replace\s+)?(?:temp(?:orary)?\s+)?(?P<kind>table|view)\s+"
    rf"(?P<unless>if\s+not\s+exists\s+)?{_NAME}\s*\bas\b\s*",
    re.IGNORECASE,
)
_DROP = re.compile(rf"drop\s+(?:table|view)\s+(?P<maybe>if\s+exists\s+)?{_NAME}\s*", re.IGNORECASE)


def run_sql(session: Session, text: str) -> None:
    if bare_sql(text):
        for statement in split_statements(text):
            _run_statement(session, statement)


def _run_statement(session: Session, statement: str) -> None:
    # Blanks in place of the comments keep every other word where it is.
    plain = SQL_TEXT.sub(lambda x: " " * len(x[0]) if x["comment"] else x[0], statement)
    word, rest = [*plain.split(maxsplit=1), ""][:2]
    match word.lower():
        case "create":
            _create(session, statement, _CREATE.match(plain))
        case "drop":
            _drop(session, _DROP.fullmatch(plain))
        case "summarize" if session.layout == "table":
            # One table would leave out its middle columns, which are the mean and the quartiles.
            summary = session.variables["_"] = session.query(statement).collect()
            for number, part in enumerate(split_to_fit(summary._batch, output_width())):
                if number:
                    show()
                show_table(part)
        case "explain":
            show("\n".join(session.query(statement).collect()["plan"]))
        case "show" if rest.lower() == "tables":
            names = sorted(session.tables.keys() - {"_"})
            session.present(Frame({"name": names}, {"name": "string"}))
        case "insert" | "update" | "delete" | "alter":
            raise SchemaError(
                f"{word.upper()} is not supported, since tables never change; "
                "make a new one with CREATE OR REPLACE TABLE name AS query"
            )
        case _:
            session.present(session.query(statement))


def _variable(session: Session, spelt: str) -> str:
    """As in a query, a name means a table whatever its case."""
    name = spelt[1:-1].replace('""', '"') if spelt.startswith('"') else spelt
    alike = (known for known in session.tables if known.lower() == name.lower())
    return name if name in session.variables else next(alike, name)


def _create(session: Session, statement: str, found: re.Match[str] | None) -> None:
    if found is None:
        raise SchemaError("write CREATE [OR REPLACE] TABLE name AS query, or VIEW for a lazy one")
    name = _variable(session, found["name"])
    if name in PROVIDED:
        raise SchemaError(f"the REPL needs the name {name!r}; choose another")
    if name in session.variables and not found["replace"]:
        if found["unless"]:
            return
        raise SchemaError(f"{name!r} exists already; write CREATE OR REPLACE to replace it")
    query = session.last_query = session.query(statement[found.end() :])
    is_view = found["kind"].lower() == "view"
    session.variables[name] = Table._of(query._plan) if is_view else session.collect(query)


def _drop(session: Session, found: re.Match[str] | None) -> None:
    if found is None:
        raise SchemaError("write DROP TABLE [IF EXISTS] name")
    name = _variable(session, found["name"])
    if name in session.variables or not found["maybe"]:
        session.table(name)
        del session.variables[name]
        session.origins.pop(name, None)
