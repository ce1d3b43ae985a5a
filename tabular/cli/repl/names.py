"""Identifiers that mean the same in SQL as in Python, and quoting for those that do not."""

from __future__ import annotations

import keyword
import re
import unicodedata
from functools import lru_cache
from pathlib import PurePath

from sqlglot import exp

from tabular.errors import SchemaError
from tabular.query.parser.parse import parse

#: The variables that a session starts with.
PROVIDED = ("tb", "col", "_")


@lru_cache(maxsize=4096)
def is_bare_in_sql(name: str) -> bool:
    """Whether SQL takes the word for a table's or a column's name without quotes."""
    if not name.isidentifier() or name.lower() in ("order", "group"):  # reserved only before BY
        return False
    try:
        tree = parse(f"select {name}, 1 from {name} where {name} > 1")
    except SchemaError:
        return False
    return [column.name for column in tree.find_all(exp.Column)] == [name, name]


def in_sql(name: str) -> str:
    """A name as SQL must spell it.

    >>> print(*map(in_sql, ["delay", "order", 'a "b"']))
    delay "order" "a ""b\"""
    """
    return name if is_bare_in_sql(name) else quoted(name, '"')


def quoted(text: str, quote: str) -> str:
    return quote + text.replace(quote, 2 * quote) + quote


def as_variable(text: str) -> str:
    """The nearest name that needs no quotes in either language.

    >>> [as_variable(x) for x in ("sales 2024", "2024", "order", "class")]
    ['sales_2024', 't_2024', 'order_', 'class_']
    """
    letters = (x if f"_{x}".isidentifier() else " " for x in unicodedata.normalize("NFKC", text))
    name = "_".join("".join(letters).split()) or "data"
    if not name.isidentifier():
        name = f"t_{name}"
    is_taken = keyword.iskeyword(name) or name in PROVIDED or not is_bare_in_sql(name)
    return f"{name}_" if is_taken else name


def named_after(source: str) -> tuple[str, str]:
    """A name for a path, a glob or a URL, and its first suffix.

    >>> [named_after(x)[0] for x in ("a/runs.csv.gz", "train-*.tfrecord", "logs/**/*.json")]
    ['runs', 'train', 'logs']
    """
    path = source.partition("?")[0] if "://" in source else source
    name, _, suffixes = PurePath(path).name.lstrip(".").partition(".")
    parents = reversed(PurePath(path).parts[:-1])
    stems = (re.split(r"[*?\[]", part)[0].strip("-_. /") for part in (name, *parents))
    return as_variable(next(filter(None, stems), "")), suffixes.partition(".")[0]
