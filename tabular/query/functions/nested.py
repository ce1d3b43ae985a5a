"""The common functions of lists, structs and maps. `lists` and `json` have the others."""

from __future__ import annotations

import re

from tabular.column import types
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.arguments import item_type
from tabular.functions.scalar.cast.rows import RowField, is_row
from tabular.plan import calls
from tabular.plan.literals import constant
from tabular.plan.terms import Call, Const, Reduce, Term, Window, inputs_first
from tabular.query.functions.arguments import (
    as_integer,
    constant_of,
    convert,
    meeting,
    with_all_fields,
)
from tabular.query.functions.registry import AGGREGATES, SCALARS, scalar

SCALARS.deferred += f"{__package__}.lists", f"{__package__}.json"

_TEXTS = types.string, types.List(types.string)
_PICKS = re.compile(r"only_if|any\.choose|list\.(?!join|lookup|transform|reduce|aggregate)\w+")


def mark_json(term: Term) -> Term:
    """Text, or a list of texts, as JSON. That has no type of its own."""
    return term if is_json(term) else calls.function("json.mark", term)


def is_json(*terms: Term) -> bool:
    """Whether the terms' values come unchanged from JSON, or else from literals beside it."""
    texts = [x for x in terms if not isinstance(x, Const) and x.type in _TEXTS]
    parts = (x for term in texts for x in inputs_first(term, _passed_on))
    sources = [x for x in parts if not (isinstance(x, Const) or _passed_on(x))]
    return bool(sources) and all(type(x) is Call and x.function == "json.mark" for x in sources)


def _passed_on(term: Term) -> list[Term]:
    """The texts that a choice, a function of lists or an aggregate just picks among."""
    if term.type not in _TEXTS or not isinstance(term, Call | Reduce | Window):
        return []
    picks = not isinstance(term, Call) or _PICKS.fullmatch(term.function)
    return [x for x in term.arguments if x.type in _TEXTS] if picks else []


def _json_group(name: str, *arguments: Term) -> Term:
    from tabular.query.functions import json

    return json.group(name, *arguments)


AGGREGATES.register("json_group_array")(lambda x: _json_group("array", x))
AGGREGATES.register("json_group_object")(lambda key, x: _json_group("object", key, x))


def _look_up(name: str, items: Term, wanted: Term) -> Term:
    """A search, in which a literal text is read as the numbers that it is among."""
    among = items.type.key if isinstance(items.type, types.Map) else item_type(items.type)
    return calls.look_up(name, items, meeting([wanted, constant(None, among)])[0])


@scalar("list_value", "list_pack")
def list_value(*items: Term) -> Term:
    if not items:
        return constant([])
    return calls.function("list.pack", *calls.unify(with_all_fields(meeting(items))))


@scalar("list_extract", "array_extract", "list_element")
def list_extract(items: Term, index: Term) -> Term:
    """`items[index]`, from 1, or from the end if negative."""
    if is_json(items) and items.type is types.string:
        return SCALARS["json_extract"].build(items, index)
    if isinstance(items.type, types.Struct):
        return struct_extract(items, index)
    if isinstance(items.type, types.Map):
        return _look_up("list.lookup", items, index)
    index = as_integer(index, "an index")
    if types.is_text(items.type):
        return slice_text("substring", items, index, constant(1))
    from_zero = calls.choose(
        calls.compare(">", index, constant(0)), calls.apply("subtract", index, constant(1)), index
    )
    position = calls.only_if(from_zero, calls.compare("!=", index, constant(0)))
    return calls.function("list.get", items, position, strict=False)


@scalar("struct_pack")
def struct_pack(**fields: Term) -> Term:
    return calls.function("struct.pack", *fields.values(), names=tuple(fields))


@scalar("row")
def row(first: Term, *others: Term) -> Term:
    names = tuple(RowField(f"v{k + 1}") for k in range(1 + len(others)))
    return calls.function("struct.pack", first, *others, names=names)


@scalar("struct_extract")
def struct_extract(struct: Term, field: Term) -> Term:
    """`struct.field`, whatever its case unless one matches exactly."""
    if is_row(struct.type) and field.type is not types.string:
        return struct_extract_at(struct, field)
    name = constant_of(field, str, "the name of a field")
    if is_json(struct):
        return SCALARS["json_extract"].build(
            struct, constant('$."' + name.replace('"', r"\"") + '"')
        )
    if not isinstance(struct.type, types.Struct):
        raise SchemaError(f"{struct.type} is not a struct, so it has no field {name!r}")
    names = [each for each, _ in struct.type.fields]
    found = [name] if name in names else [each for each in names if each.lower() == name.lower()]
    if len(found) != 1:
        raise SchemaError(f"no field {name!r}{suggestion(name, names)}")
    return calls.function("struct.field", struct, field=found[0])


@scalar("struct_extract_at")
def struct_extract_at(struct: Term, position: Term) -> Term:
    fields, number = getattr(struct.type, "fields", ()), constant_of(position, int, "a position")
    if not 1 <= number <= len(fields):
        raise SchemaError(f"{struct.type} has no field number {number}")
    return calls.function("struct.field", struct, field=fields[number - 1][0])


def is_list(term: Term) -> bool:
    return isinstance(term.type, types.List | types.Map | types.TensorType)


scalar("map_extract_value")(lambda pairs, key: _look_up("list.lookup", pairs, key))
scalar("list_first")(lambda items: list_extract(items, constant(1)))
scalar("list_last")(lambda items: list_extract(items, constant(-1)))
scalar("list_count")(
    lambda items: calls.function("list.len", calls.function("list.drop_nulls", items))
)


def slice_text(rule: str, text: Term, *counts: Term) -> Term:
    """Characters of a string, or bytes of binary."""
    return calls.function(f"{'bin' if text.type is types.binary else 'str'}.{rule}", text, *counts)


@scalar("list_slice", "array_slice")
def list_slice(items: Term, first: Term, last: Term, step: Term | None = None) -> Term:
    """`items[first:last]` of a list or of text, with both ends included."""
    bounds = as_integer(first, "a bound"), as_integer(last, "a bound")
    if types.is_text(items.type):
        if step is not None:
            raise SchemaError("a slice of text cannot have a step")
        return slice_text("between", items, *bounds)
    if step is None:
        return calls.function("list.between", items, *bounds)
    from tabular.plan.lambdas import int_range, length, pick

    step = as_integer(step, "the step")
    step = calls.refusing(step, calls.compare("==", step, constant(0)), "a step cannot be 0")
    forward, backward = (calls.function("list.between", items, *bounds[::x]) for x in (1, -1))
    is_back = calls.compare("<", step, constant(0))
    run = calls.choose(is_back, calls.function("list.reverse", backward), forward)
    return pick(run, int_range(0, length(run), calls.apply("abs", step)))


@scalar("list_contains", "array_contains", "list_has", "array_has")
def list_contains(items: Term, wanted: Term) -> Term:
    found = _look_up("list.contains", items, wanted)
    if isinstance(wanted, Const) and wanted.value is not None:
        return found
    is_empty = calls.compare("==", calls.function("list.len", items), constant(0))
    return calls.choose(is_empty, constant(False), found)  # even when looking for a null


@scalar("list_position", "list_indexof", "array_position", "array_indexof")
def list_position(items: Term, wanted: Term) -> Term:
    found = _look_up("list.find", items, wanted)
    if not isinstance(wanted, Const) or wanted.value is None:
        found = calls.choose(calls.is_null(wanted), calls.function("list.find_null", items), found)
    return calls.apply("add", found, constant(1))


@scalar("list_concat", "list_cat", "array_concat", "array_cat")
def list_concat(first: Term, *others: Term) -> Term:
    return calls.function("list.concat", first, *others, ignore_nulls=True)


@scalar("repeat")
def repeat(items: Term, times: Term) -> Term:
    """Text or a list, so many times over."""
    if not is_list(items):
        return calls.function("str.repeat", items, times)
    from tabular.plan.lambdas import int_range, map_items

    copies = map_items(lambda _: items, int_range(0, as_integer(times, "the count")))
    return calls.only_if(calls.function("list.flatten", copies), calls.is_not_null(items))


@scalar("list_distinct", "array_distinct")
def list_distinct(items: Term) -> Term:
    return calls.function("list.unique", calls.function("list.drop_nulls", items))


scalar("list_unique", "array_unique")(
    lambda items: calls.function("list.len", list_distinct(items))
)
scalar("list_append", "array_append")(lambda items, x: list_concat(items, list_value(x)))
scalar("list_prepend", "array_prepend")(lambda x, items: list_concat(list_value(x), items))


def _is_second(word: Term | None, what: str, first: str, second: str) -> bool:
    choice = first if word is None else constant_of(word, str, what).upper()
    if choice not in (first, second):
        raise SchemaError(f"{what} must be {first!r} or {second!r}, not {choice!r}")
    return choice == second


def sort_options(order: Term | None, nulls: Term | None) -> dict[str, bool]:
    descending = _is_second(order, "the order", "ASC", "DESC")
    nulls_first = _is_second(nulls, "the place of nulls", "NULLS LAST", "NULLS FIRST")
    return {"descending": descending, "nulls_last": not nulls_first}


@scalar("list_sort", "array_sort", takes_null_settings=True)
def list_sort(items: Term, order: Term | None = None, nulls: Term | None = None) -> Term:
    return calls.function("list.sort", items, **sort_options(order, nulls))


scalar("list_reverse_sort")(lambda items, nulls=None: list_sort(items, constant("DESC"), nulls))


@scalar("array_to_string")
def array_to_string(items: Term, separator: Term) -> Term:
    """NULL for a list that has nothing but nulls, and empty for an empty one."""
    texts = convert(items, types.List(types.string))
    joined = calls.function(
        "list.join", texts, separator=constant_of(separator, str, "the separator")
    )
    size, count = (
        calls.function("list.len", x) for x in (texts, calls.function("list.drop_nulls", texts))
    )
    is_empty = calls.compare("==", size, constant(0))
    return calls.only_if(joined, calls.any_of([is_empty, calls.compare(">", count, constant(0))]))


@scalar("map_contains")
def map_contains(pairs: Term, key: Term) -> Term:
    return list_contains(calls.function("list.map_side", pairs, side="key"), key)


@scalar("map_entries")
def map_entries(pairs: Term) -> Term:
    if not isinstance(pairs.type, types.Map) and pairs.type is not types.null:
        raise SchemaError(f"expected a map, not {pairs.type}")
    return calls.function("list.slice", pairs, constant(0))
