"""Functions of whole JSON documents: structure, containment, merge patch (RFC 7386) and layout.

These are rare, and walk each document in Python once the tape has checked and compacted it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from typing import Any

from tabular import dtypes
from tabular.column import BytesColumn, Column, types
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.dtypes import DataType
from tabular.errors import ComputeError
from tabular.functions.scalar.arguments import null_if_any
from tabular.functions.scalar.json.tape import parse, texts
from tabular.functions.scalar.strings.string_kernels import from_texts

_INTEGER = re.compile(r"-?\d{1,20}")


class Number(str):
    """A number as it is written, so that it keeps its digits."""

    @property
    def kind(self) -> str:
        if not (_INTEGER.fullmatch(self) and -(2**63) <= int(self) < 2**64):
            return "DOUBLE"
        return "BIGINT" if self.startswith("-") else "UBIGINT"


class Members(tuple[tuple[str, Any], ...]):
    """An object, in which a key may be repeated."""

    def by_key(self) -> dict[str, Any]:
        """The first value of each key."""
        return dict(self) | dict(reversed(self))


_decode = json.JSONDecoder(
    object_pairs_hook=Members, parse_float=Number, parse_int=Number, parse_constant=Number
).decode


def _map_documents(apply: Callable[..., Any], kind: DataType, *columns: BytesColumn) -> Column:
    rows = len(columns[0])
    compact = (to_python(texts(*parse(x, strict=True), unquote=False)) for x in columns)
    spread = (x if len(x) == rows else x * rows for x in compact)
    try:
        values = [apply(*map(_decode, x)) if all(x) else None for x in zip(*spread, strict=True)]
    except RecursionError:
        raise ComputeError("this JSON is nested too deeply") from None
    return from_python(values, kind)


def _encode(value: Any, indent: str = "") -> str:
    """Compact JSON, or with an `indent` that starts with a newline, a line for each member."""
    if not isinstance(value, Members | list):
        return value if isinstance(value, Number) else json.dumps(value, ensure_ascii=False)
    inner, colon = (indent + "    ", ": ") if indent else ("", ":")
    if isinstance(value, list):
        parts, ends = [inner + _encode(x, inner) for x in value], "[]"
    else:
        parts, ends = [inner + _encode(k) + colon + _encode(x, inner) for k, x in value], "{}"
    return ends[0] + ",".join(parts) + indent * bool(parts) + ends[1]


def _structure(values: list[Any]) -> Any:
    """The names of the types that hold all of these."""
    values = [x for x in values if x is not None]
    if len(classes := set(map(type, values))) != 1:
        return "JSON" if classes else "NULL"
    if list in classes:
        return [_structure([item for x in values for item in x])]
    if Members in classes:
        fields: dict[str, list[Any]] = {}
        for key, value in (pair for x in values for pair in x):
            fields.setdefault(key, []).append(value)
        return Members((key, _structure(x)) for key, x in fields.items()) or "JSON"
    if Number not in classes:
        return "BOOLEAN" if bool in classes else "VARCHAR"
    kinds = {x.kind for x in values}
    return "DOUBLE" if "DOUBLE" in kinds else kinds.pop() if len(kinds) == 1 else "HUGEINT"


def _descendants(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, Members | list):
        for member in value:
            yield from _descendants(member if isinstance(value, list) else member[1])


def _covers(whole: Any, part: Any) -> bool:
    """Equality, except that an array or an object may have more members than `part`."""
    if type(whole) is not type(part):
        return False
    if isinstance(part, list):
        return all(any(_covers(x, wanted) for x in whole) for wanted in part)
    if isinstance(part, Members):
        fields = whole.by_key()
        return all(key in fields and _covers(fields[key], wanted) for key, wanted in part)
    if isinstance(part, Number) and part.kind == whole.kind == "DOUBLE":
        return float(whole) == float(part)
    return bool(whole == part)


def _patched(target: Any, patch: Any) -> Any:
    if not isinstance(patch, Members):
        return patch
    old, new = target.by_key() if isinstance(target, Members) else {}, patch.by_key()
    kept = [(key, x) for key, x in old.items() if key not in new]
    return Members(kept + [(k, _patched(old.get(k), x)) for k, x in new.items() if x is not None])


@null_if_any("json.pretty", from_texts(types.string), can_fail=True, sql=["json_pretty"])
def pretty(text: BytesColumn) -> Column:
    return _map_documents(lambda x: _encode(x, "\n"), types.string, text)


@null_if_any("json.structure", from_texts(types.string), can_fail=True)
def structure(text: BytesColumn) -> Column:
    return _map_documents(lambda x: _encode(_structure([x])), types.string, text)


@null_if_any("json.contains", from_texts(dtypes.bool_), can_fail=True, sql=["json_contains"])
def contains(text: BytesColumn, part: BytesColumn) -> Column:
    """Whether the document, or a value at any depth in it, has all that `part` has."""

    def search(whole: Any, wanted: Any) -> bool:
        return any(_covers(x, wanted) for x in _descendants(whole))

    return _map_documents(search, dtypes.bool_, text, part)


@null_if_any("json.merge_patch", from_texts(types.string), can_fail=True)
def merge_patch(text: BytesColumn, patch: BytesColumn) -> Column:
    """As in DuckDB, a document that is no object is replaced by the patch, nulls and all."""

    def merge(target: Any, change: Any) -> str:
        return _encode(_patched(target, change) if isinstance(target, Members) else change)

    return _map_documents(merge, types.string, text, patch)
