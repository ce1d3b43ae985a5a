"""Refuses names that no file can hold: a Python string may have lone surrogates."""

from __future__ import annotations

from tabular.column import Schema
from tabular.errors import SchemaError


def check_name(name: str) -> None:
    _check_utf8(name, f"the name {name!r:.80}")


def check_names(schema: Schema) -> None:
    """The names of the columns, and of the fields inside them."""
    for name, kind in schema.items():
        check_name(name)
        _check_utf8(kind.name, f"the name of a field of column {name!r:.80}")


def _check_utf8(text: str, what: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise SchemaError(f"{what} is not text that UTF-8 can hold; rename it") from None
