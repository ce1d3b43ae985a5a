"""Files as variables. Each is a query that scans the file, so opening one loads no rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count

from tabular.cli.layout import tree_lines
from tabular.cli.options import ReaderOptions, keys_of
from tabular.cli.repl.names import as_variable, named_after
from tabular.cli.repl.session import Session
from tabular.cli.repl.table import Table
from tabular.cli.terminal import show, table_size
from tabular.errors import TabularError
from tabular.formats.protocol import ReadOptions
from tabular.formats.read import dataset_of
from tabular.formats.scan.open_inputs import Opened
from tabular.frame.cell_text import escaped
from tabular.frame.lazy import LazyFrame
from tabular.plan import nodes

_MOST_TABLES = 50


def open_source(
    session: Session,
    source: str,
    reader: ReaderOptions,
    skip_bad: bool = False,
    name: str | None = None,
    quietly: bool = False,
) -> None:
    """Make a variable of each table in a source, and say what they are called."""
    options = reader.options(on_error="skip" if skip_bad else "raise")
    opened = reader.open_shards(source, options)
    if len(keys := keys_of(opened[0], options)) > 1:
        lines = _open_all(session, source, opened, options, keys, name)
    else:
        query = _scan(opened, options)
        name = name or _free_name(session, source, options.key, named_after(source)[0])
        _bind(session, name, source, options.key, query)
        lines = [f"{name}: {size_of(query)}, from {escaped(source)}"]
    if not quietly:
        show("\n".join(lines))


def _open_all(
    session: Session,
    source: str,
    opened: Sequence[Opened],
    options: ReadOptions,
    keys: Sequence[str],
    stem: str | None,
) -> list[str]:
    stem, remarks = stem or named_after(source)[0], {}
    for key in keys[:_MOST_TABLES]:
        try:
            query = _scan(opened, replace(options, key=key))
        except TabularError as error:
            remarks[escaped(key)] = f"cannot be read: {escaped(str(error))}"
            continue
        # A model's own name goes to the table of its tensors.
        name = _free_name(session, source, None if key == "tensors" else key, stem)
        _bind(session, name, source, None if key == "tensors" else key, query)
        remarks[escaped(key)] = f"{name}: {size_of(query)}"
    lines = [escaped(source), *tree_lines(remarks)]
    if rest := len(keys[_MOST_TABLES:]):
        lines.append(
            f"{rest:,} more: `tabular schema` lists them, and `.open FILE --key KEY` opens one"
        )
    return lines


def _scan(opened: Sequence[Opened], options: ReadOptions) -> LazyFrame:
    query = Table._of(nodes.Scan(dataset_of(opened, options)))
    _ = query.schema  # so that a bad file fails now, and completion never waits for one
    return query


def _free_name(session: Session, source: str, key: str | None, stem: str) -> str:
    """A name that replaces no variable, unless that is this very table, opened before."""
    wanted = as_variable(f"{stem} {key}") if key else stem
    by_format = as_variable(f"{wanted} {named_after(source)[1]}")
    taken = {name.lower() for name in session.variables}
    return next(
        name
        for name in chain([wanted, by_format], (f"{wanted}_{k}" for k in count(2)))
        if name.lower() not in taken or origin_of(session, name) == (source, key)
    )


def _bind(session: Session, name: str, source: str, key: str | None, query: LazyFrame) -> None:
    session.variables[name], session.origins[name] = query, (source, key, query)


def origin_of(session: Session, name: str) -> tuple[str, str | None] | None:
    """The source and key of a variable that still is the table that was opened."""
    origin = session.origins.get(name)
    return origin[:2] if origin and origin[2] is session.variables.get(name) else None


def known_rows(query: LazyFrame) -> int | None:
    """The number of rows, where that needs no reading."""
    match plan := query._plan:
        case nodes.Source():
            return len(plan.batch)
        case nodes.Scan():
            return plan.table.row_count
    return None


def size_of(query: LazyFrame) -> str:
    return table_size(known_rows(query), len(query.schema))
