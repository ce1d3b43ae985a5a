"""What every expression is underneath: a recipe that turns a schema into named terms."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, NoReturn, Self

from tabular.column import Schema
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.plan.constants import constant
from tabular.plan.terms import Ref, Term, columns_of


class Named(NamedTuple):
    name: str
    term: Term


class GroupedSchema(Schema):
    """A schema whose keys can be named, but are left out by `all()` and by patterns."""

    def __init__(self, schema: Schema, keys: Iterable[str]) -> None:
        super().__init__(schema)
        self._keys = set(keys)

    def __iter__(self) -> Iterator[str]:
        return (name for name in super().__iter__() if name not in self._keys)

    def items(self) -> ItemsView[str, DataType]:
        return ItemsView(self)


class ExprBase:
    def __init__(self, bind: Callable[[Schema], list[Named]], text: str) -> None:
        self._bind = bind
        self._text = text

    def __repr__(self) -> str:
        return self._text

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
        shown = ", ".join(operand._text for operand in operands[1:])
        text = (
            f"{self._text}.{label}({shown})"
            if label.replace(".", "_").isidentifier()
            else f"({self._text} {label} {shown})"
        )
        return type(self)(
            combined(build, operands), text if len(text) < 500 else f"{text[:497]}..."
        )


def combined(
    build: Callable[..., Term], operands: list[ExprBase]
) -> Callable[[Schema], list[Named]]:
    """Applies `build` across operands that may each stand for several columns.

    A result is named after its first operand that is more than a bare literal.
    """

    def bind(schema: Schema) -> list[Named]:
        bound = []
        for operand in operands:  # not a comprehension, which would double the depth of the stack
            bound.append(operand._bind(schema))
        widths = set(map(len, bound)) - {1}
        if len(widths) > 1:
            raise SchemaError(f"cannot combine expressions of {sorted(widths)} columns")
        width = widths.pop() if widths else 1
        rows = zip(*(named * width if len(named) == 1 else named for named in bound), strict=True)
        naming = next((k for k, named in enumerate(bound) if len(named) > 1), None)
        return [_built(build, row, naming) for row in rows]

    return bind


def _built(build: Callable[..., Term], row: tuple[Named, ...], naming: int | None) -> Named:
    names = (named.name for named in row if named.name != "literal")
    name = next(names, "literal") if naming is None else row[naming].name
    terms = [named.term for named in row]
    try:
        return Named(name, build(*terms))
    except SchemaError as error:
        involved = " and ".join(map(repr, sorted(columns_of(terms))[:4]))
        raise SchemaError(
            f"{error} (in an expression of {involved})" if involved else str(error)
        ) from None


def as_value(value: Any) -> ExprBase:
    """An expression as it is; anything else, a string too, as a constant."""
    if isinstance(value, ExprBase):
        return value
    term = constant(value)
    return ExprBase(lambda schema: [Named("literal", term)], f"{value!r:.60}")


def as_expr(value: Any) -> ExprBase:
    """As `as_value`, but a string names a column."""
    if not isinstance(value, str):
        return as_value(value)
    return ExprBase(lambda schema: column_terms(value, schema), f"col({value!r})")


def column_terms(name: str, schema: Schema) -> list[Named]:
    """The column of this name; failing that, all of them for `*`, or those matching `^...$`."""
    names = [name]
    if name == "*" and name not in schema:
        names = list(schema)
    elif name.startswith("^") and name.endswith("$") and name not in schema:
        import re

        try:
            names = [each for each in schema if re.search(name, each)]
        except re.error as error:
            raise SchemaError(f"{name!r} is not a regular expression: {error}") from None
    return [Named(each, Ref(schema.type_of(each), each)) for each in names]


def flattened(values: Iterable[Any]) -> Iterator[Any]:
    """Arguments that may be given one by one, or as one list."""
    for value in values:
        yield from value if isinstance(value, list | tuple | Iterator) else (value,)


def bind_each(schema: Schema, values: Iterable[Any]) -> list[Named]:
    """The terms of expressions and column names, in order."""
    return [named for value in flattened(values) for named in as_expr(value)._bind(schema)]


def bind_named(schema: Schema, values: Iterable[Any], named: Mapping[str, Any]) -> dict[str, Term]:
    """The terms of a verb's positional and keyword arguments, by their distinct names."""
    renamed = (
        Named(name, bound.term)
        for name, value in named.items()
        for bound in as_expr(value)._bind(schema)
    )
    terms: dict[str, Term] = {}
    for name, term in (*bind_each(schema, values), *renamed):
        if name in terms:
            raise SchemaError(f"two columns are named {name!r}; rename one with alias()")
        terms[name] = term
    return terms
