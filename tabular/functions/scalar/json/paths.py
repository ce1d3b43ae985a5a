"""JSONPath and JSON Pointer: the values at a path in each document."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    StructColumn,
    types,
)
from tabular.column.dictionary import decode
from tabular.column.from_python import from_python
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import null_if_any, require_text, returning
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.json.tape import (
    NO_INDEX,
    Tape,
    children,
    kinds_of,
    members,
    parse,
    texts,
)
from tabular.functions.scalar.spans import offsets_of, parent_rows
from tabular.functions.scalar.strings.string_kernels import from_texts, per_pattern
from tabular.jit import Array
from tabular.text.parsing.json_tokens import ARRAY, FLOAT, INTEGER, NEGATIVE, NULL, OBJECT

_STEP = re.compile(
    r"""\."((?:[^"\\]|\\.)+)"|\['((?:[^'\\]|\\.)*)'\]|\.([^."\[*][^.\[]*)"""
    r"|\[(?:\#(?=-))?(-?[0-9]{1,18})\]|(\.\*|\[\*\]|\[\#\])",
    re.DOTALL,
)
#: By the bit of each kind, and then for an integer with no sign.
_TYPE_NAMES = ["NULL", "BOOLEAN", "BIGINT", "DOUBLE", "VARCHAR", "OBJECT", "ARRAY", "UBIGINT"]


class Step(NamedTuple):
    """Into an object by a key or an array by a position, or else to all in a `container`.

    With both kinds of container, it is to all that lies `position` or more levels down.
    """

    key: str | None = None
    position: int = NO_INDEX
    container: int = 0


def parse_path(path: str) -> list[Step]:
    """`$.a[0]` is a JSONPath and `/a/0` a pointer. Any other text is one key."""
    if not path or path.startswith("/"):
        keys = (x.replace("~1", "/").replace("~0", "~") for x in path.split("/")[1:])
        return [Step(x, int(x) if re.fullmatch("0|[1-9][0-9]{,17}", x) else NO_INDEX) for x in keys]
    if not path.startswith("$"):
        return [Step(path)]
    steps, position = [], 1
    while position < len(path):
        if descent := re.match(r"\.\*\*|\.\.\*$|\.(?=\.)", path[position:]):
            position += descent.end()
            steps.append(Step(position=int(position == len(path)), container=OBJECT | ARRAY))
            continue
        if not (found := _STEP.match(path, position)):
            raise SchemaError(
                f"the JSON path {path!r} cannot go on with {path[position:]!r};"
                ' a step is .key, ."key", ..key, .*, [n], [-n] or [*]'
            )
        quoted, bracketed, bare, index, sign = found.groups()
        if sign:
            steps.append(Step(container={".*": OBJECT, "[*]": ARRAY}.get(sign, 0)))
        elif index:
            steps.append(Step(position=int(index)))
        else:
            steps.append(Step(bare or re.sub(r"""\\(["'\\])""", r"\1", quoted or bracketed)))
        position = found.end()
    return steps


def has_wildcard(path: str) -> bool:
    return any(step.container for step in parse_path(path))


def _follow(tape: Tape, nodes: Array, steps: list[Step]) -> tuple[Array | None, Array]:
    """Each row's node; or after a wildcard, offsets into the nodes that the rows have."""
    offsets = None
    for key, position, container in steps:
        if container:
            deep = container == OBJECT | ARRAY
            inner, nodes = (
                _below(tape, nodes, position) if deep else _inside(tape, nodes, container)
            )
            offsets = inner if offsets is None else inner[offsets]
        else:
            nodes = members(tape, nodes, key, position)
    if offsets is None:
        return None, nodes
    found = np.flatnonzero(nodes)
    return np.searchsorted(found, offsets), nodes[found]


def _inside(tape: Tape, nodes: Array, container: int) -> tuple[Array, Array]:
    offsets, found = children(tape, nodes, container)
    return offsets, found + (container == OBJECT)


def _below(tape: Tape, nodes: Array, least_depth: int) -> tuple[Array, Array]:
    """The descendants of each node, breadth first."""
    levels = [(np.arange(len(nodes)), nodes)]
    while len(levels[-1][1]):
        owners, parents = levels[-1]
        parts = [_inside(tape, parents, container) for container in (OBJECT, ARRAY)]
        places = np.concatenate([parent_rows(offsets) for offsets, _ in parts])
        order = np.argsort(places, kind="stable")
        levels.append((owners[places[order]], np.concatenate([x for _, x in parts])[order]))
    owners, found = np.concatenate([levels[-1], *levels[least_depth:]], axis=1)
    order = np.argsort(owners, kind="stable")
    return offsets_of(np.bincount(owners, minlength=len(nodes))), found[order]


def _type_names(tape: Tape, nodes: Array) -> Column:
    kinds, is_negative = kinds_of(tape, nodes), tape.tags[nodes] & NEGATIVE != 0
    for k in np.flatnonzero((kinds == INTEGER) & (tape.stops[nodes] - tape.starts[nodes] >= 20)):
        digits = tape.data[tape.starts[nodes[k]] : tape.stops[nodes[k]]].tobytes()
        if len(digits) > 20 or not -(2**63) <= int(digits) < 2**64:
            kinds[k] = FLOAT
    codes = np.where((kinds == INTEGER) & ~is_negative, 7, np.log2(np.maximum(kinds, 1)))
    return DictionaryColumn(codes.astype(np.int32), decode(from_python(_TYPE_NAMES)), nodes > 0)


def _keys(tape: Tape, nodes: Array) -> Column:
    offsets, keys = children(tape, nodes, OBJECT)
    return ListColumn(types.List(types.string), offsets, texts(tape, keys, True), nodes > 0)


def _lengths(tape: Tape, nodes: Array) -> Column:
    return FixedColumn(dtypes.int64, np.diff(children(tape, nodes, ARRAY)[0]), nodes > 0)


def _text_of(unquote: bool, as_null: int) -> Callable[[Tape, Array], Column]:
    """Gives the text of the nodes, but null for those of some kinds."""
    return lambda tape, nodes: texts(tape, nodes, unquote).with_validity(
        kinds_of(tape, nodes) & ~as_null != 0
    )


#: What can be asked of the value at a path.
_ANSWERS: dict[str, tuple[DataType, Callable[[Tape, Array], Column]]] = {
    "json": (types.string, _text_of(False, 0)),
    "text": (types.string, _text_of(True, NULL)),
    "scalar": (types.string, _text_of(False, NULL | OBJECT | ARRAY)),
    "type": (types.string, _type_names),
    "keys": (types.List(types.string), _keys),
    "length": (dtypes.int64, _lengths),
    "exists": (dtypes.bool_, lambda tape, nodes: FixedColumn(dtypes.bool_, nodes > 0)),
}


def _extract_type(*kinds: DataType, answer: str, matches: str, **options: Any) -> DataType:
    require_text(*kinds)
    return types.List(_ANSWERS[answer][0]) if matches == "all" else _ANSWERS[answer][0]


@null_if_any("json.extract", _extract_type)
def extract(text: BytesColumn, path: Column, answer: str, matches: str, strict: bool) -> Column:
    """One of `_ANSWERS`. With a wildcard, `matches` is "all" for a list, or "first"; else "one"."""

    def at_path(rows: BytesColumn, spelt: str) -> Column:
        tape, roots = parse(rows, strict)
        offsets, nodes = _follow(tape, roots, parse_path(spelt))
        if offsets is not None and matches == "one":
            raise SchemaError(f"a path that varies by row cannot have a wildcard, as {spelt!r} has")
        if offsets is not None and matches == "first":
            nodes = np.append(nodes, 0)[offsets[:-1]] * (np.diff(offsets) > 0)
            offsets = None
        values = _ANSWERS[answer][1](tape, nodes)
        return values if offsets is None else ListColumn(types.List(values.type), offsets, values)

    return per_pattern(at_path, text, path)


_MEMBER = types.Struct(
    dict.fromkeys(("name", "value", "type"), types.string)
    | dict.fromkeys(("index", "id"), dtypes.int64)
)


@null_if_any("json.each", returning(types.List(_MEMBER), require_text), can_fail=True)
def each(text: BytesColumn, path: str) -> Column:
    """The members of the object or the array at a path, or else the value itself.

    The `id` of one counts the keys and the values before it in its document.
    """
    tape, roots = parse(text, strict=True)
    nodes = _follow(tape, roots, parse_path(path))[1]
    parents = kinds_of(tape, nodes)
    is_scalar = (parents & (OBJECT | ARRAY) == 0) & (nodes > 0)
    (by_key, values), (by_index, items) = (_inside(tape, nodes, x) for x in (OBJECT, ARRAY))
    offsets = by_key + by_index + offsets_of(is_scalar.astype(np.int64))
    found, rows = np.sort(np.concatenate([values, items, nodes[is_scalar]])), parent_rows(offsets)
    has_name, places = parents[rows] == OBJECT, np.arange(len(found)) - offsets[rows]
    fields = {
        "name": texts(tape, (found - 1) * has_name, True).with_validity(has_name),
        "value": texts(tape, found, False),
        "type": _type_names(tape, found),
        "index": FixedColumn(dtypes.int64, places, parents[rows] == ARRAY),
        "id": FixedColumn(dtypes.int64, found - roots[rows]),
    }
    return ListColumn(types.List(_MEMBER), offsets, StructColumn(fields, len(found)))


@null_if_any("json.is_valid", from_texts(dtypes.bool_), sql=["json_valid"])
def is_valid(text: BytesColumn) -> Column:
    return FixedColumn(dtypes.bool_, parse(text, strict=False)[1] > 0)


@function("json.mark", lambda kind: kind, propagates_nulls=True, is_cheap=True, is_parallel=True)
def mark(column: Column) -> Column:
    """The text itself. There is no type for JSON, so SQL knows JSON by this call around it."""
    return column
