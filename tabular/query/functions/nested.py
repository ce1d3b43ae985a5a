"""Functions of lists, structs and maps."""

from __future__ import annotations

from tabular.column import types
from tabular.errors import SchemaError, suggestion
from tabular.plan import calls
from tabular.plan.constants import constant
from tabular.plan.terms import Term
from tabular.query.functions.arguments import as_integer, constant_of, meeting
from tabular.query.functions.table import scalar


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
    index = as_integer(index, "an index")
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
    return struct_pack(**{f"v{k}": value for k, value in enumerate((first, *others), 1)})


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
