"""SQL's implicit conversions, and arguments that must be constant."""

from __future__ import annotations

import decimal
from collections.abc import Sequence
from typing import Any, TypeGuard, TypeVar

from tabular import dtypes
from tabular.column import Batch, Schema, types
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_integer, is_number
from tabular.functions.scalar.cast.rows import is_row, name_row_fields
from tabular.plan import calls, nodes
from tabular.plan.literals import constant
from tabular.plan.terms import Call, Const, Term, walk

T = TypeVar("T")

#: What a SELECT without FROM reads.
ONE_ROW = nodes.Source(Batch({}, 1), Schema())

_DESCRIPTIONS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}


class NullSettingError(SchemaError):
    """An argument that must be constant is NULL; see `SqlFunction.takes_null_settings`."""


def is_constant(term: Term) -> bool:
    """Whether the term is the same in every row."""
    return all(isinstance(part, Const | Call) for part in walk(term))


def is_literal(term: Term, kind: DataType) -> TypeGuard[Const]:
    """Whether the term is a literal or a parameter of this type, which no cast has fixed."""
    return isinstance(term, Const) and term.weak and term.type is kind


def evaluated(term: Term, what: str = "this") -> Const:
    """The one value of a constant term, computed now."""
    if isinstance(term, Const):
        return term
    if not is_constant(term):
        raise SchemaError(f"{what} must be a constant")
    from tabular.engine.execute import collect

    return Const(term.type, collect(nodes.Project(ONE_ROW, {"value": term}), False)["value"])


def constant_of(term: Term, kind: type[T], what: str) -> T:
    """The Python value of a constant argument: an `int`, `float`, `str`, `bool` or `list`."""
    value: Any = evaluated(term, what).value
    if kind is float and type(value) in (int, decimal.Decimal):
        value = float(value)
    if type(value) is not kind:
        shown = "NULL" if value is None else repr(value) if isinstance(value, str) else value
        error = NullSettingError if value is None else SchemaError
        raise error(f"{what} must be {_DESCRIPTIONS.get(kind, 'a list')}, not {shown}")
    return value


def convert(term: Term, kind: DataType, strict: bool = True) -> Term:
    """SQL's CAST."""
    return calls.cast(_name_like(term, kind), kind, strict, rounding=True)


def _name_like(term: Term, other: DataType) -> Term:
    kind = name_row_fields(term.type, other)
    return term if kind == term.type else calls.function("struct.relabel", term, to=kind)


def as_text(term: Term) -> Term:
    """Any value as text, as `||` takes it."""
    return convert(term, types.string)


def as_integer(term: Term, what: str = "this") -> Term:
    """An integer of any width, or NULL, as int64."""
    if term.type is not types.null and not is_integer(term.type):
        raise SchemaError(f"{what} must be a whole number, not {term.type}")
    return convert(term, dtypes.int64)


def as_truth(term: Term) -> Term:
    """A condition. A number is true unless it is zero."""
    if is_number(term.type):
        return calls.compare("!=", term, constant(0))
    if is_literal(term, types.string):
        return convert(term, dtypes.bool_)
    return calls.as_condition(term)


def name_rows(terms: Sequence[Term]) -> Sequence[Term]:
    """The terms, with each `row(...)` taking the field names of a struct that it meets."""
    structs = (x.type for x in terms if isinstance(x.type, types.Struct) and not is_row(x.type))
    named = next(structs, None)
    return terms if named is None else [_name_like(x, named) for x in terms]


def with_all_fields(terms: Sequence[Term]) -> Sequence[Term]:
    """Structs about to be listed or stacked, each with a null for the fields of the others."""
    fields: dict[str, str] = {}
    structs = dict.fromkeys(x.type for x in terms if isinstance(x.type, types.Struct))
    if len(structs) < 2 or any(map(is_row, structs)):
        return terms
    for name, _ in (field for kind in structs for field in kind.fields):
        fields.setdefault(name.lower(), name)

    def widened(term: Term) -> Term:
        if not isinstance(term.type, types.Struct):
            return term
        own = {name.lower(): kind for name, kind in term.type.fields}
        if len(own) < len(term.type.fields):  # names that differ only in case must match exactly
            return term
        return calls.cast(
            term, types.Struct((x, own.get(k, types.null)) for k, x in fields.items())
        )

    return [*map(widened, terms)]


def meeting(terms: Sequence[Term]) -> list[Term]:
    """Terms about to be compared or chosen between, with text literals read as the others' type."""
    terms = name_rows(terms)
    others = (x.type for x in terms if x.type is not types.null and x.type is not types.string)
    kind = next(others, None)
    if not isinstance(kind, DType | types.Decimal):
        return list(terms)
    return [convert(x, kind) if is_literal(x, types.string) else x for x in terms]
