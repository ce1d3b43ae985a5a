"""Hive partitioning: columns that come from `key=value` folders."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from tabular import dtypes
from tabular.column import Column, types
from tabular.dtypes import DataType

#: A partition's value of each key, as text.
Labels: TypeAlias = tuple[str | None, ...]

_NULL = "__HIVE_DEFAULT_PARTITION__"
# A parser and its inverse: text takes a type only if it can be written back the same.
_SPELLINGS: list[tuple[DataType, Callable[[str], Any], Callable[[Any], Sequence[str]]]] = [
    (dtypes.int64, int, lambda x: [str(x)] if -(2**63) <= x < 2**63 else []),
    (dtypes.float64, float, lambda x: [repr(x), repr(x).removesuffix(".0")]),
    (dtypes.bool_, lambda text: text.lower() == "true", lambda x: [str(x), str(x).lower()]),
    (types.date, dt.date.fromisoformat, lambda x: [x.isoformat()]),
]


def folder_name(key: str, text: str | None) -> str:
    """One step of a path, whatever is in the key and the value.

    >>> folder_name("site", "../a b"), folder_name("site", "NULL"), folder_name("site", None)
    ('site=..%2Fa%20b', 'site=%4EULL', 'site=__HIVE_DEFAULT_PARTITION__')
    """
    from urllib.parse import quote

    value = _NULL if text is None else quote(text, safe="")
    if text is not None and text.upper() in (_NULL, "NULL"):  # which readers take for a null
        value = f"%{ord(text[0]):X}{text[1:]}"
    # Listings pass over `.hidden` and `notes.md`, and Windows drops a last dot.
    return re.sub(r"(?i)^\.|\.(?=(md)?$)", "%2E", f"{quote(key, safe='')}={value}")


def partition_columns(
    folders: Sequence[Sequence[str]], overrides: Mapping[str, DataType]
) -> dict[str, Column]:
    """For each key, a column with a row for each file. A key in `overrides` is left as text."""
    pairs = [[folder.partition("=") for folder in path if "=" in folder[1:]] for path in folders]
    if not any(pairs):
        return {}
    from urllib.parse import unquote

    from tabular.column.from_python import from_python

    by_file = [{unquote(key): value for key, _, value in path} for path in pairs]
    columns = {}
    for key in dict.fromkeys(key for values in by_file for key in values):
        escaped = (values.get(key, _NULL) for values in by_file)
        texts = [None if value == _NULL else unquote(value) for value in escaped]
        columns[key] = from_python(*((texts, types.string) if key in overrides else _typed(texts)))
    return columns


def _typed(texts: list[str | None]) -> tuple[list[Any], DataType]:
    present = {text for text in texts if text is not None}
    for kind, parse, spellings in _SPELLINGS if present else ():
        try:
            values: dict[str | None, Any] = {text: parse(text) for text in present}
        except ValueError:
            continue
        if all(text in spellings(value) for text, value in values.items()):
            return [values.get(text) for text in texts], kind
    return texts, types.string
