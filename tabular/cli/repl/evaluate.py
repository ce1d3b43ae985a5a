"""Running entries. Whatever goes wrong in one becomes a message, and the session goes on."""

from __future__ import annotations

import sys
import time
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import click

from tabular.cli.repl.commands import run_command
from tabular.cli.repl.entries import Language, language_of, split_entries
from tabular.cli.repl.session import Session
from tabular.cli.repl.statements import run_sql
from tabular.cli.reporting import explained
from tabular.cli.terminal import say
from tabular.errors import TabularError, TabularWarning, suggestion
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame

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
