"""Tab completion of commands, tables, columns, functions, attributes and paths.

Nothing that was typed is run to find them, and every name is quoted as its language needs.
"""

from __future__ import annotations

import builtins
import inspect
import keyword
import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from tabular.cli.repl.commands import COMMANDS
from tabular.cli.repl.entries import PYTHON_TEXT, SQL_TEXT, language_of
from tabular.cli.repl.names import in_sql, quoted
from tabular.cli.repl.session import Session
from tabular.frame.cell_text import escaped
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.plan.expr.expression import Expr
from tabular.query.api import function_names, keywords
from tabular.query.planner.table_refs import TABLE_FUNCTIONS

_MOST = 300
#: Names, each with a remark on what it is.
_Named = Iterable[tuple[str, str]]


class ReplCompleter(Completer):
    def __init__(self, session: Session) -> None:
        self._session = session

    def get_completions(
        self, document: Document, complete_event: CompleteEvent
    ) -> Iterator[Completion]:
        before, whole = document.text_before_cursor, document.text
        if language_of(whole) == "command":
            offers = self._in_command(before.lstrip(), whole)
        else:
            offers = self._in_code(before, whole, whole)
        seen: set[str] = set()
        for offer in islice(offers, _MOST):
            if offer.text not in seen:
                seen.add(offer.text)
                yield offer

    def _in_code(self, before: str, whole: str, entry: str) -> Iterator[Completion]:
        is_sql = language_of(entry, self._session.variables) == "sql"
        return self._in_sql(before, whole) if is_sql else self._in_python(before, whole)

    def _in_command(self, before: str, whole: str) -> Iterator[Completion]:
        name, space, rest = before.partition(" ")
        word = re.search(r"""(?:'[^']*'?|"[^"]*"?|\\.|\S)*$""", rest)
        typed = word[0] if word else ""
        if not space:
            yield from _offers(name, ((k, command.summary) for k, command in COMMANDS.items()))
        elif name == ".open" or (name == ".save" and typed == rest.lstrip()):
            yield from _paths(typed, _unquote(typed), _in_shell)
        elif name in COMMANDS and COMMANDS[name].choices:
            yield from _offers(typed, ((choice, "") for choice in COMMANDS[name].choices))
        elif name == ".device":
            yield from _offers(typed, [("cpu", ""), ("cuda", "")])
        elif name == ".hist":
            yield from _offers(typed, self._columns(whole), in_sql, typed.lstrip('"'))
            yield from _offers(typed, self._tables() if typed == rest.lstrip() else ())
        elif name == ".save" or re.fullmatch(r"\s*\w*", rest):
            yield from _offers(typed, self._tables())
        else:
            yield from self._in_code(rest, whole, rest)

    def _in_sql(self, before: str, whole: str) -> Iterator[Completion]:
        if typed := _open_text(SQL_TEXT, before):
            if typed[0] == "'":
                yield from _paths(typed, typed[1:], _in_sql_text)
            elif typed[0] == '"':
                names = [*self._columns(whole), *self._tables()]
                yield from _offers(typed, names, lambda x: quoted(x, '"'), typed[1:])
            return
        typed = _last(r"\w*", before)
        lead = before[: len(before) - len(typed)]
        if re.search(r"(?i)\b(from|join|table|view|describe|summarize)\s+$", lead):
            yield from _offers(typed, self._tables(), in_sql)
            if typed:
                yield from _offers(typed, ((x, "function") for x in TABLE_FUNCTIONS), _called)
            return
        if owner := _last(r"\w+\.", lead)[:-1]:
            aliased = re.search(rf"(?i)(\w+)\s+(?:as\s+)?{owner}\b(?!\.)", whole)
            scope = owner if owner in self._session.tables or not aliased else aliased[1]
            yield from _offers(typed, self._columns(scope), in_sql)
            return
        yield from _offers(typed, self._columns(whole), in_sql)
        yield from _offers(typed, self._tables(), in_sql)
        if typed:
            yield from _keywords(typed)
            functions = ((name, "function") for name in function_names())
            yield from _offers(typed, functions, _called)

    def _in_python(self, before: str, whole: str) -> Iterator[Completion]:
        if typed := _open_text(PYTHON_TEXT, before):
            quote = _in_python_text(typed[0])
            lead = before[: -len(typed)]
            if not re.search(r"\b(read|scan|load|write|open|export)\w*\(\s*$", lead):
                yield from _offers(typed, self._columns(whole), quote, typed[1:])
            else:
                yield from _paths(
                    typed, typed[1:], lambda x: quote(x)[: -1 if x[-1] == "/" else None]
                )
            return
        typed = _last(r"\w*", before)
        lead = before[: len(before) - len(typed)]
        if lead.endswith("."):
            owner = self._owner(lead[:-1])
            names = (x for x in dir(owner) if typed.startswith("_") or not x.startswith("_"))
            yield from _offers(typed, ((name, "") for name in names if owner is not None))
            return
        yield from _offers(typed, (x for x in self._tables() if x[0].isidentifier()))
        if typed and not lead.strip():
            starts = ("select", "from", "with", "create", "describe", "explain", "copy", "drop")
            yield from _keywords(typed, starts)
        known = [*self._session.variables, *keyword.kwlist, *dir(builtins)]
        plain = (x for x in known if x.isidentifier() and x.startswith(typed) and x[0] != "_")
        yield from _offers(typed, ((name, "") for name in plain if typed))

    def _owner(self, code: str) -> Any:
        """What stands before a dot: the object that names lead to, or else a likely class."""
        code = PYTHON_TEXT.sub("", code)
        while (flat := re.sub(r"\([^()]*\)", "§", code)) != code:
            code = flat
        root, *steps = _last(r"[\w.§]*", code).split(".")
        if root == "col§" or (root == "tb" and steps[:1] in (["col§"], ["lit§"])):
            namespace = steps[-1] if steps else ""
            is_namespace = isinstance(getattr(Expr, namespace, None), property)
            return (
                getattr(self._session.variables["tb"].col(""), namespace) if is_namespace else Expr
            )
        owner = self._session.variables.get(root)
        for step in steps:
            if step.endswith("§"):
                is_frame = inspect.isclass(owner) and issubclass(owner, Frame | LazyFrame)
                kind = type(owner) if isinstance(owner, Frame | LazyFrame) else None
                owner = Frame if step == "collect§" else owner if is_frame else kind
            elif step == "plot" and inspect.getattr_static(owner, step, None):
                owner = Frame().plot
            else:
                found = inspect.getattr_static(owner, step, None)
                owner = None if isinstance(found, property) else found
        return owner

    def _tables(self) -> _Named:
        return [(name, "table") for name in self._session.tables if name != "_"]

    def _columns(self, text: str) -> _Named:
        """Those of the tables that the text names or, if it names none, of all."""
        words, tables = set(re.findall(r"\w+", text.lower())), self._session.tables
        for table in [x for name, x in tables.items() if name.lower() in words] or tables.values():
            if isinstance(table, Frame | LazyFrame):
                yield from ((name, kind.name) for name, kind in table.schema.items())


def _last(pattern: str, text: str) -> str:
    found = re.search(rf"{pattern}\Z", text[-500:])
    return found[0] if found else ""


def _open_text(pattern: re.Pattern[str], before: str) -> str:
    """The quoted text that the cursor is in, from its opening quote."""
    return next((found["open"] for found in pattern.finditer(before) if found["open"]), "")


def _offers(
    typed: str, names: _Named, spell: Callable[[str], str] = str, start: str | None = None
) -> Iterator[Completion]:
    """The names that begin with `start`, in any case, each to go in the place of `typed`."""
    start = (typed if start is None else start).lower()
    for name, remark in names:
        if name.lower().startswith(start):
            yield Completion(spell(name), -len(typed), escaped(name), escaped(remark))


def _keywords(typed: str, words: Iterable[str] = ()) -> Iterator[Completion]:
    spell = str.upper if typed.isupper() else str.lower
    return _offers(typed, ((spell(word), "keyword") for word in words or keywords()))


def _paths(typed: str, path: str, spell: Callable[[str], str]) -> Iterator[Completion]:
    folder, start = os.path.split(os.path.expanduser(path))
    try:
        with os.scandir(folder or ".") as entries:
            names = sorted(x.name + "/" * x.is_dir() for x in entries if x.name.startswith(start))
    except (OSError, ValueError):
        return
    for name in names:
        if start or not name.startswith("."):
            yield Completion(spell(os.path.join(folder, name)), -len(typed), escaped(name))


def _called(function: str) -> str:
    return f"{function}("


def _in_sql_text(path: str) -> str:
    """A folder's quote is left open, for the rest of the path."""
    return quoted(path, "'")[: -1 if path.endswith("/") else None]


def _unquote(word: str) -> str:
    """On Windows a backslash parts folders, and escapes nothing."""
    if os.sep == "\\":
        return re.sub("['\"]", "", word)
    return re.sub(r"""\\(.)|['"]""", r"\1", word)


def _in_shell(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def _in_python_text(quote: str) -> Callable[[str], str]:
    return lambda x: quote + escaped(x.replace("\\", "\\\\").replace(quote, f"\\{quote}")) + quote
