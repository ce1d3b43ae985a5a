"""The functions and casts of JSON, which is text. `nested.is_json` tells which text it is."""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from typing import Any

from tabular import dtypes
from tabular.column import types
from tabular.devices.stack import recursive
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_integer, is_number, item_type
from tabular.functions.scalar.cast.rows import is_row
from tabular.functions.scalar.json.decoding import RawJson
from tabular.functions.scalar.json.paths import has_wildcard
from tabular.functions.scalar.structs import fields_of
from tabular.plan import calls
from tabular.plan.lambdas import map_items
from tabular.plan.literals import constant
from tabular.plan.terms import Call, Term
from tabular.query.binder.scalar_calls import unnest
from tabular.query.functions.arguments import as_text, constant_of, convert, evaluated, is_constant
from tabular.query.functions.nested import is_json, list_value, mark_json, struct_extract_at
from tabular.query.functions.registry import scalar
from tabular.query.parser.parse import parse

_ROOT = constant("$")

# Reading


def extract(answer: str, text: Term, path: Term = _ROOT) -> Term:
    """Something about the value at a path, at a position in an array, or at each of some paths."""
    text = _as_json(text) if isinstance(text.type, types.NestedType) else text
    if isinstance(path.type, types.List):
        paths = constant_of(path, list, "a list of paths")
        if None in paths or any(isinstance(x, str) and has_wildcard(x) for x in paths):
            raise SchemaError("a path in a list can neither be NULL nor have a wildcard")
        each = list_value(*(extract(answer, text, constant(x)) for x in paths))
        result = calls.only_if(each, calls.is_not_null(text))
    else:
        if is_integer(path.type):
            path = _concat("$[", as_text(path), "]")
        spelt = evaluated(path).value if is_constant(path) else None
        matches = "all" if isinstance(spelt, str) and has_wildcard(spelt) else "one"
        options = {"answer": answer, "matches": matches, "strict": True}
        result = calls.function("json.extract", text, path, **options)
    return mark_json(result) if answer == "json" else result


def _as_json(value: Term) -> Term:
    return value if value.type is types.string else to_json(value)


def _at_path(answer: str, text: Term, path: Term) -> Term:
    return extract(answer, text, path)


scalar("json_extract", "json_extract_path")(partial(_at_path, "json"))
scalar("json_extract_string", "json_extract_path_text")(partial(_at_path, "text"))
scalar("json_value")(partial(_at_path, "scalar"))
scalar("json_exists")(partial(_at_path, "exists"))
scalar("json_type")(partial(extract, "type"))
scalar("json_keys")(partial(extract, "keys"))
scalar("json_array_length")(partial(extract, "length"))
scalar("json")(lambda x: extract("json", _as_json(x)))
scalar("json_structure")(lambda x: mark_json(calls.function("json.structure", _as_json(x))))


@scalar("json_merge_patch")
def merge_patch(target: Term, patch: Term, *others: Term) -> Term:
    """A null target is replaced by the patch, and a null patch gives a null."""
    for each in map(_as_json, (patch, *others)):
        merged = calls.function("json.merge_patch", _as_json(target), each)
        target = mark_json(calls.choose(calls.is_null(target), extract("json", each), merged))
    return target


def each_member(arguments: Sequence[Term]) -> dict[str, Term]:
    """The columns of the table `json_each(text[, path])`."""
    if len(arguments) not in (1, 2):
        raise SchemaError("write json_each(text[, path])")
    path = constant_of(arguments[1], str, "the path") if arguments[1:] else "$"
    if not path.startswith("$") or has_wildcard(path):
        raise SchemaError("the path of json_each must start with $, and have no wildcard")
    member = unnest([calls.function("json.each", _as_json(arguments[0]), path=path)])
    name, value, kind, index, number = (
        struct_extract_at(member, constant(k + 1)) for k in range(5)
    )
    is_word = calls.function("str.contains", name, constant(r"\A[A-Za-z][A-Za-z0-9_]*\z"))
    step = _concat(".", calls.choose(is_word, name, to_json(name)))
    step = calls.coalesce(step, _concat("[", as_text(index), "]"), constant(""))
    is_atom = calls.negate(calls.is_in(kind, [*map(constant, ("OBJECT", "ARRAY", "NULL"))]))
    return {
        "key": calls.coalesce(name, as_text(index)),
        "value": mark_json(value),
        "type": kind,
        "atom": mark_json(calls.only_if(value, is_atom)),
        "id": number,
        "parent": constant(None, dtypes.int64),
        "fullkey": _concat(path, step),
        "path": constant(path, types.string),
    }


def _transform(strict: bool, text: Term, structure: Term) -> Term:
    try:
        shape = json.loads(constant_of(structure, str, "the structure"))
    except (json.JSONDecodeError, RecursionError) as error:
        raise SchemaError(f"the structure is not JSON: {error}") from None
    return _decode(text, _type_of(shape), strict, "transform")


@recursive
def _type_of(shape: Any) -> DataType:
    if isinstance(shape, dict) and shape:
        return types.Struct({name: _type_of(field) for name, field in shape.items()})
    if isinstance(shape, list) and len(shape) == 1:
        return types.List(_type_of(shape[0]))
    if not isinstance(shape, str):
        raise SchemaError(
            f'a structure is like {{"a": "INT", "b": ["TEXT"]}}, unlike {shape!r:.60}'
        )
    if special := {"json": RawJson(), "null": types.null}.get(shape.lower()):
        return special
    try:
        cast = parse(f"select cast(null as {shape})").expressions[0].args["to"]
    except (SchemaError, KeyError):
        cast = None
    if cast is None or cast.meta["text"] != shape.strip() or "json" in shape.lower():
        raise SchemaError(f"the structure has {shape!r}, which is no type")
    kind: DataType = cast.meta["type"]
    return kind


def _decode(text: Term, kind: DataType, strict: bool, rules: str) -> Term:
    result = calls.function("json.decode", text, to=kind, strict=strict, rules=rules)
    return mark_json(result) if kind in (RawJson(), types.List(RawJson())) else result


scalar("from_json", "json_transform")(partial(_transform, False))
scalar("from_json_strict", "json_transform_strict")(partial(_transform, True))


def cast(term: Term, kind: DataType, spelling: str, strict: bool) -> Term:
    """A cast from JSON, or to a type that is spelt with JSON."""
    spelling = "".join(spelling.lower().split())
    if spelling == "json":
        if is_json(term) and term.type is types.string:
            return term
        if term.type is not types.string:
            return to_json(term)
        is_valid = calls.function("json.is_valid", term)
        if not strict:
            return mark_json(calls.only_if(term, is_valid))
        return mark_json(calls.refusing(term, calls.negate(is_valid), "this text is not JSON"))
    if spelling == "json[]":
        if term.type is types.string:
            items = _decode(term, types.List(RawJson()), strict, "cast")
            # In DuckDB a null in plain text stays JSON's own.
            return items if is_json(term) else mark_json(map_items(_or_null, items))
        if is_json(term):
            return term
        return mark_json(map_items(lambda x: cast(x, types.string, "json", strict), term))
    if "json" in spelling:
        raise SchemaError("JSON can only be a whole type or the item of a list; see from_json")
    if term.type is not types.string:
        return map_items(lambda x: cast(mark_json(x), item_type(kind), "", strict), term)
    return _concat(term) if kind is types.string else _decode(term, kind, strict, "cast")


# Writing


def to_json(value: Term) -> Term:
    """Text is quoted, unless it is JSON already."""
    if is_json(value) and value.type is types.string:
        return extract("json", value)
    if is_row(value.type):
        picked = (calls.function("struct.field", value, field=x) for x in fields_of(value.type))
        fields = value.children if _is_packed(value) else picked
        return mark_json(calls.only_if(json_array(*fields), calls.is_not_null(value)))
    if is_json(value) or (isinstance(value.type, types.List) and is_row(value.type.item)):
        items = map_items(lambda x: _member(mark_json(x) if is_json(value) else x), value)
        return mark_json(_concat("[", calls.function("list.join", items, separator=","), "]"))
    if isinstance(value, Call) and _is_packed(value) and _holds_json(value):
        if isinstance(value.type, types.Struct):
            names = (constant(name) for name, _ in value.type.fields)
            return json_object(
                *(x for pair in zip(names, value.arguments, strict=True) for x in pair)
            )
        return json_array(*value.arguments)
    kind = _written_type(value.type)
    text = calls.function("struct.to_json", value if kind == value.type else convert(value, kind))
    return extract("json", text) if _has_fractions(value.type) else mark_json(text)


scalar("to_json", "json_quote", "array_to_json", "row_to_json")(to_json)


def _is_packed(term: Term) -> bool:
    return isinstance(term, Call) and term.function.endswith(".pack")


def _holds_json(term: Term) -> bool:
    """Whether a term is JSON or a row, or is written as a list or a struct with one in it."""
    is_own = is_json(term) or is_row(term.type)
    return is_own or (_is_packed(term) and any(map(_holds_json, term.children)))


@recursive
def _written_type(kind: DataType) -> DataType:
    """DuckDB writes a timestamp as its cast to text, and a float32 as a float64."""
    if isinstance(kind, types.Struct):
        return types.Struct({name: _written_type(field) for name, field in kind.fields})
    if isinstance(kind, types.Map):
        return types.Map(_written_type(kind.key), _written_type(kind.value))
    if isinstance(kind, types.List):
        return types.List(_written_type(kind.item))
    if isinstance(kind, types.Timestamp):
        return types.string
    return dtypes.float64 if kind is dtypes.float32 else kind


@recursive
def _has_fractions(kind: DataType) -> bool:
    if isinstance(kind, types.Struct):
        return any(_has_fractions(field) for _, field in kind.fields)
    if isinstance(kind, types.List | types.Map | types.TensorType):
        return _has_fractions(item_type(kind))
    return is_number(kind) and not is_integer(kind)


def _member(value: Term) -> Term:
    return _or_null(to_json(value))


def _or_null(text: Term) -> Term:
    return calls.coalesce(text, constant("null"))


def _concat(*parts: Term | str) -> Term:
    return calls.function("str.concat", *(constant(x) if isinstance(x, str) else x for x in parts))


def _enclosed(members: Sequence[Term], brackets: str) -> Term:
    separated = [part for member in members for part in (",", member)][1:]
    return mark_json(_concat(brackets[0], *separated, brackets[1]))


def entry(key: Term, value: Term) -> Term:
    """The text `"key":value`."""
    name = calls.function("struct.to_json", as_text(key))
    name = calls.refusing(calls.coalesce(name, constant("")), calls.is_null(key), "a key is NULL")
    return _concat(name, ":", _member(value))


@scalar("json_array")
def json_array(*values: Term) -> Term:
    return _enclosed([*map(_member, values)], "[]")


@scalar("json_object")
def json_object(*pairs: Term) -> Term:
    if len(pairs) % 2 or any(key.type is not types.string for key in pairs[::2]):
        raise SchemaError("json_object takes a key that is text before each value")
    return _enclosed([*map(entry, pairs[::2], pairs[1::2])], "{}")


def group(name: str, *arguments: Term) -> Term:
    """`json_group_array` of a value, or `json_group_object` of a key and a value."""
    from tabular.plan.aggregate_terms import aggregate

    member, ends = (_member, "[]") if name == "array" else (entry, "{}")
    return mark_json(
        _concat(ends[0], aggregate("join", member(*arguments), separator=","), ends[1])
    )
