"""Functions of lists, structs and maps."""

from __future__ import annotations

from tabular.column import types
from tabular.errors import SchemaError, suggestion
from tabular.functions.scalar.cast.rows import RowField
from tabular.plan import calls
from tabular.plan.expr.namespaces.list_namespace import look
from tabular.plan.literals import constant
from tabular.plan.terms import Const, Term
from tabular.query.functions.arguments import as_integer, constant_of, convert, meeting
from tabular.query.functions.registry import scalar


@scalar("list_value", "list_pack")
def list_value(*items: Term) -> Term:
    if not items:
        return constant([])
    return calls.function("list.pack", *calls.unify(meeting(items)))


@scalar("list_extract", "array_extract", "list_element")
def list_extract(items: Term, index: Term) -> Term:
    """`items[index]`, from 1, or from the end if negative."""
    if isinstance(items.type, types.Struct):
        return struct_extract(items, index)
    if isinstance(items.type, types.Map):
        return look("list.lookup", items, index)
    index = as_integer(index, "an index")
    if items.type is types.string:
        return calls.function("str.substring", items, index, constant(1))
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
    name = constant_of(field, str, "the name of a field")
    if not isinstance(struct.type, types.Struct):
        raise SchemaError(f"{struct.type} is not a struct, so it has no field {name!r}")
    names = [each for each, _ in struct.type.fields]
    found = [name] if name in names else [each for each in names if each.lower() == name.lower()]
    if len(found) != 1:
        raise SchemaError(f"no field {name!r}{suggestion(name, names)}")
    return calls.function("struct.field", struct, field=found[0])


def is_list(term: Term) -> bool:
    return isinstance(term.type, types.List | types.Map | types.TensorType)


scalar("map_extract_value")(lambda pairs, key: look("list.lookup", pairs, key))
scalar("list_first")(lambda items: list_extract(items, constant(1)))
scalar("list_last")(lambda items: list_extract(items, constant(-1)))
scalar("list_count")(
    lambda items: calls.function("list.len", calls.function("list.drop_nulls", items))
)


@scalar("list_slice", "array_slice")
def list_slice(items: Term, first: Term, last: Term, step: Term | None = None) -> Term:
    """`items[first:last]` of a list or of text, with both ends included."""
    bounds = as_integer(first, "a bound"), as_integer(last, "a bound")
    if items.type is types.string and step is None:
        return calls.function("str.between", items, *bounds)
    stride = 1 if step is None else constant_of(step, int, "the step")
    return calls.function("list.between", items, *bounds, step=stride)


@scalar("list_contains", "array_contains", "list_has", "array_has")
def list_contains(items: Term, wanted: Term) -> Term:
    found = look("list.contains", items, wanted)
    if isinstance(wanted, Const) and wanted.value is not None:
        return found
    is_empty = calls.compare("==", calls.function("list.len", items), constant(0))
    return calls.choose(is_empty, constant(False), found)  # even when looking for a null


@scalar("list_position", "list_indexof", "array_position", "array_indexof")
def list_position(items: Term, wanted: Term) -> Term:
    found = look("list.find", items, wanted)
    if not isinstance(wanted, Const) or wanted.value is None:
        found = calls.choose(calls.is_null(wanted), calls.function("list.find_null", items), found)
    return calls.apply("add", found, constant(1))


@scalar("list_concat", "list_cat", "array_concat", "array_cat")
def list_concat(first: Term, *others: Term) -> Term:
    return calls.function("list.concat", first, *others, ignore_nulls=True)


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


@scalar("list_sort", "array_sort")
def list_sort(items: Term, order: Term | None = None, nulls: Term | None = None) -> Term:
    descending = _is_second(order, "the order", "ASC", "DESC")
    nulls_first = _is_second(nulls, "the place of nulls", "NULLS LAST", "NULLS FIRST")
    return calls.function("list.sort", items, descending=descending, nulls_last=not nulls_first)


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
    if not isinstance(pairs.type, types.Map):
        raise SchemaError(f"expected a map, not {pairs.type}")
    return calls.function("list.slice", pairs, constant(0))
