"""SQL in the REPL: queries, and the statements that make and remove variables."""

from __future__ import annotations

import re

from tabular.cli.profiling import reports
from tabular.cli.repl.entries import SQL_TEXT, bare_sql
from tabular.cli.repl.names import PROVIDED
from tabular.cli.repl.session import Session
from tabular.cli.terminal import show
from tabular.errors import SchemaError
from tabular.frame.eager import Frame
from tabular.query.api import split_statements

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
            _run(session, statement)


def _run(session: Session, statement: str) -> None:
    # Blanks in place of the comments keep every other word where it is.
    plain = SQL_TEXT.sub(lambda x: " " * len(x[0]) if x["comment"] else x[0], statement)
    word, rest = [*plain.split(maxsplit=1), ""][:2]
    match word.lower():
        case "create":
            _create(session, statement, _CREATE.match(plain))
        case "drop":
            _drop(session, _DROP.fullmatch(plain))
        case "summarize":
            query = session.query(f"from {rest}" if re.fullmatch(rf"{_NAME}|'.*'", rest) else rest)
            reports.show_description("result", reports.describe(query._plan))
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
    session.variables[name] = query if found["kind"].lower() == "view" else session.collect(query)


def _drop(session: Session, found: re.Match[str] | None) -> None:
    if found is None:
        raise SchemaError("write DROP TABLE [IF EXISTS] name")
    name = _variable(session, found["name"])
    if name in session.variables or not found["maybe"]:
        session.table(name)
        del session.variables[name]
        session.origins.pop(name, None)
