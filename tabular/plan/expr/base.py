"""Expression binding: every expression is a function from a schema to named, typed terms."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping
from functools import partial
from math import inf
from numbers import Integral
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias

from tabular.column import Schema
from tabular.column.types import TensorType
from tabular.devices.stack import SHORT_CHAIN, Link, recursive
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.plan.expr.suggestions import Suggesting
from tabular.plan.literals import constant
from tabular.plan.terms import Const, Ref, Term, columns_of


class Named(NamedTuple):
    name: str
    term: Term
    is_literal: bool = False


Binder: TypeAlias = Callable[[Schema], list[Named]]

_ALL = slice(None)
_ADD_AS_COLUMN = "make its values a column with Frame.with_columns(name=...), and use tb.col"


class GroupedSchema(Schema):
    """A schema whose keys can be named, but are left out by `all()` and by patterns."""

    def __init__(self, schema: Schema, keys: Iterable[str]) -> None:
        super().__init__()
        self._types = schema._types
        self._keys = set(keys)

    def __iter__(self) -> Iterator[str]:
        return (name for name in super().__iter__() if name not in self._keys)

    def items(self) -> ItemsView[str, DataType]:
        return ItemsView(self)


class ExprBase(Suggesting):
    def __init__(self, bind: Binder, text: str) -> None:
        self._bind: Binder = bind if isinstance(bind, Combined) else partial(_call_binder, bind)
        self._text = text

    def __repr__(self) -> str:
        return self._text

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # it never changes

    def __bool__(self) -> NoReturn:
        raise SchemaError(
            "an expression has no truth value; use & | ~ for and, or, not, "
            "with each comparison in parentheses"
        )

    def _derive(self, label: str, build: Callable[..., Term], *others: Any) -> Self:
        """The expression whose term is `build(this term, *the others' terms)`.

        An other that is not an expression is a value. `label` names the method, for `repr`.
        """
        operands: list[ExprBase] = [self, *map(as_value, others)]
        shown = ", ".join([operand._text for operand in operands[1:]])
        text = (
            f"{self._text}.{label}({shown})"
            if label.replace(".", "_").isidentifier()
            else f"({self._text} {label} {shown})"
        )
        return type(self)(
            Combined(build, operands), text if len(text) < 500 else f"{text[:497]}..."
        )


# What most arguments are. Testing for an abstract class takes several times as long.
_SINGLE = (str, ExprBase)


@recursive
def _call_binder(bind: Binder, schema: Schema) -> list[Named]:
    return bind(schema)


class Combined:
    """Binds `build` across operands that may each stand for several columns.

    A result is named after its first operand that is more than a bare literal, among those
    that `naming` picks.
    """

    def __init__(
        self, build: Callable[..., Term], operands: list[ExprBase], naming: slice = _ALL
    ) -> None:
        self._build, self._naming = build, naming
        self._operands: list[Binder] = []
        self._depth: int = 1
        for operand in operands:
            self._operands.append(bind := operand._bind)
            if isinstance(bind, Combined) and bind._depth >= self._depth:
                self._depth = bind._depth + 1
        if self._depth > SHORT_CHAIN:
            self._link = Link(self._operands)

    def __call__(self, schema: Schema) -> list[Named]:
        # Each operand is bound once however often it is used, and with no recursion.
        bound: dict[Binder, list[Named]] = {}
        pending = [self]
        while pending:
            for bind in pending[-1]._operands:
                if bind not in bound:
                    if isinstance(bind, Combined):
                        pending.append(bind)
                        break
                    bound[bind] = bind(schema)
            else:
                done = pending.pop()
                bound[done] = done._of([bound[operand] for operand in done._operands])
        return bound[self]

    def _of(self, bound: list[list[Named]]) -> list[Named]:
        widths = set(map(len, bound)) - {1}
        if not widths and bound:
            return [self._built(tuple([named[0] for named in bound]), None)]
        if len(widths) > 1:
            raise SchemaError(f"cannot combine expressions of {sorted(widths)} columns")
        width = widths.pop() if widths else 1
        rows = zip(*(named * width if len(named) == 1 else named for named in bound), strict=True)
        naming = next((k for k, named in enumerate(bound) if len(named) > 1), None)
        return [self._built(row, naming) for row in rows]

    def _built(self, row: tuple[Named, ...], naming: int | None) -> Named:
        first = row[naming or 0]
        for named in row[self._naming] if naming is None else ():
            if not named.is_literal:
                first = named
                break
        terms = [named.term for named in row]
        try:
            return Named(first.name, self._build(*terms), first.is_literal)
        except SchemaError as error:
            involved = " and ".join(map(repr, sorted(columns_of(terms))[:4]))
            where = f" (in an expression of {involved})" if involved else ""
            raise SchemaError(f"{error}{where}") from None


def whole_number(name: str, value: Any, least: float = 0) -> int:
    """An argument that must be an integer, of Python's or NumPy's."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        bound = f" from {least} up" if least > -inf else ""
        raise SchemaError(f"{name} must be a whole number{bound}, not {value!r}")
    return int(value)


def as_value(value: Any) -> ExprBase:
    """An expression as it is; anything else, a string too, as a constant."""
    if isinstance(value, ExprBase):
        return value
    if hasattr(value, "__arrow_c_array__"):
        raise SchemaError(f"an expression cannot hold a {type(value).__name__}; {_ADD_AS_COLUMN}")
    term = constant(value)
    if isinstance(term.type, TensorType):
        term = Const(term.type, term.column, weak=True)  # it is one cell only beside other cells
    return ExprBase(lambda schema: [Named("literal", term, is_literal=True)], f"{value!r:.60}")


def as_expr(value: Any) -> ExprBase:
    """As `as_value`, but a string names a column."""
    if not isinstance(value, str):
        return as_value(value)
    return ExprBase(lambda schema: column_terms(value, schema), f"col({value!r})")


def column_terms(name: str, schema: Schema) -> list[Named]:
    """The column of this name; failing that, all of them for `*`, or those matching `^...$`."""
    if name in schema:
        return [Named(name, Ref(schema[name], name))]
    names = [name]
    if name == "*":
        names = list(schema)
    elif name.startswith("^") and name.endswith("$"):
        import re

        try:
            names = [each for each in schema if re.search(name, each)]
        except re.error as error:
            raise SchemaError(f"{name!r} is not a regular expression: {error}") from None
    return [Named(each, Ref(schema.type_of(each), each)) for each in names]


def flattened(values: Iterable[Any]) -> Iterator[Any]:
    """Arguments that may be given one by one, or as one list."""
    for value in values:
        if isinstance(value, _SINGLE) or not isinstance(value, list | tuple | Iterator):
            yield value
        else:
            yield from value


def bind_each(schema: Schema, values: Iterable[Any]) -> list[Named]:
    """The terms of expressions and column names, in order."""
    return [named for value in flattened(values) for named in _bound(schema, value)]


def _bound(schema: Schema, value: Any) -> list[Named]:
    if not isinstance(value, _SINGLE) and isinstance(value, Mapping):
        raise SchemaError("pass expressions, not a dict: write name=tb.col(...).sum() and so on")
    if isinstance(value, str):
        return column_terms(value, schema)
    bound = as_value(value)._bind(schema)
    for _, term, _ in bound:
        if isinstance(term, Const) and term.weak and isinstance(term.type, TensorType):
            raise SchemaError(
                f"a bare array is ambiguous: for one cell use tb.lit; else {_ADD_AS_COLUMN}"
            )
    return bound


def bind_named(schema: Schema, values: Iterable[Any], named: Mapping[str, Any]) -> dict[str, Term]:
    """The terms of a verb's positional and keyword arguments, by their distinct names."""
    renamed = (
        Named(name, bound.term) for name, value in named.items() for bound in _bound(schema, value)
    )
    terms: dict[str, Term] = {}
    for name, term, _ in (*bind_each(schema, values), *renamed):
        if name in terms:
            raise SchemaError(f"two columns are named {name!r}; rename one with alias()")
        terms[name] = term
    return terms
