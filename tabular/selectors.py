"""Column selectors: sets of columns by name, type or position, as in `polars.selectors`.

A selector is an expression, and goes wherever column names do. Between two selectors, `|`, `&`,
`-` and `^` are set operations, and `~` is the complement; their columns are in the frame's order.

>>> import tabular as tb, tabular.selectors as cs
>>> runs = tb.Frame({"id": [7], "model": ["mlp"], "loss": [0.5], "val_loss": [0.75]})
>>> runs.select(cs.numeric() - cs.by_name("id")).columns
['loss', 'val_loss']
>>> runs.with_columns(cs.ends_with("loss") * 100).drop(cs.string()).rows()
[(7, 50.0, 75.0)]
"""

from __future__ import annotations

import builtins
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tabular import dtypes
from tabular.column import Schema, types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_integer, is_number, require_string
from tabular.plan.expr.base import Binder, Named, bind_each, flattened, whole_number
from tabular.plan.expr.constructors import col
from tabular.plan.expr.expression import Expr
from tabular.plan.terms import Ref


class Selector(Expr):
    """Some columns of whatever frame it meets. Any method of it gives an ordinary `Expr`."""

    def __new__(cls, bind: Binder, text: str) -> Any:
        return Expr(bind, text)

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)  # for the keys of `cast`

    def as_expr(self) -> Expr:
        """The same columns, for which `|`, `&`, `-`, `^` and `~` work on the values."""
        return Expr(self._bind, self._text)

    def exclude(self, *columns: Any) -> Selector:
        """These columns, less some that are given by name, type or selector."""
        kept: Selector = self & exclude(*columns)
        return kept

    def __or__(self, other: Any) -> Any:
        return self._combine(operator.or_, "|", other)

    def __and__(self, other: Any) -> Any:
        return self._combine(operator.and_, "&", other)

    def __sub__(self, other: Any) -> Any:
        return self._combine(operator.sub, "-", other)

    def __xor__(self, other: Any) -> Any:
        return self._combine(operator.xor, "^", other)

    def __invert__(self) -> Any:
        return all()._combine(operator.sub, "-", self)

    def _combine(self, operation: Callable[[Any, Any], Any], symbol: str, other: Any) -> Any:
        if not isinstance(other, Selector):
            return operation(self.as_expr(), other)

        def choose(schema: Schema) -> Iterable[str]:
            chosen = operation(*({x.name for x in side._bind(schema)} for side in (self, other)))
            return (name for name in schema if name in chosen)

        return _selector(choose, f"({self!r} {symbol} {other!r})")


def _selector(choose: Callable[[Schema], Iterable[str]], text: str) -> Selector:
    def bind(schema: Schema) -> builtins.list[Named]:
        return [Named(x, Ref(schema.type_of(x), x)) for x in dict.fromkeys(choose(schema))]

    made = object.__new__(Selector)
    Expr.__init__(made, bind, text)
    return made


def _where_name(test: Callable[[str], Any], text: str) -> Selector:
    return _selector(lambda schema: filter(test, schema), text)


def _where_type(test: Callable[[Any], Any], text: str) -> Selector:
    return _selector(lambda schema: (name for name, kind in schema.items() if test(kind)), text)


def _texts(values: Iterable[Any]) -> tuple[str, ...]:
    for value in (values := tuple(flattened(values))):
        require_string("part of a name", value)
    return values


def expand_selector(target: Any, selector: Expr) -> tuple[str, ...]:
    """The names that a selector picks from a frame or a schema."""
    schema = Schema(target) if isinstance(target, Mapping) else target.schema
    return tuple(named.name for named in selector._bind(schema))


def all() -> Selector:
    """Every column."""
    return _selector(iter, "all()")


def exclude(*columns: Any) -> Selector:
    """Every column but these names, types and selectors. A name need not be there."""

    def choose(schema: Schema) -> Iterable[str]:
        given = (x for x in flattened(columns) if not isinstance(x, str) or _is_there(x, schema))
        chosen = bind_each(schema, (col(x) if isinstance(x, DataType) else x for x in given))
        excluded = {named.name for named in chosen}
        return (name for name in schema if name not in excluded)

    return _selector(choose, f"exclude{columns!r}")


def _is_there(name: str, schema: Schema) -> bool:
    return name in schema or name.startswith("^")


def by_name(*names: str | Iterable[str], require_all: bool = True) -> Selector:
    """These columns, in this order. One that is missing is an error, if `require_all`."""
    wanted = _texts(names)
    return _selector(
        lambda schema: (x for x in wanted if require_all or x in schema), f"by_name{wanted!r}"
    )


def by_index(*indices: int | range | Iterable[int]) -> Selector:
    """The columns at these positions, which count from the end if they are negative."""
    given = flattened(tuple(x) if isinstance(x, range) else x for x in indices)
    wanted = [whole_number("an index", x, -builtins.float("inf")) for x in given]

    def choose(schema: Schema) -> Iterable[str]:
        names = [*schema]
        if outside := [k for k in wanted if not -len(names) <= k < len(names)]:
            raise SchemaError(f"column {outside[0]} is outside a frame of {len(names)} columns")
        return (names[k] for k in wanted)

    return _selector(choose, f"by_index({wanted})")


def first() -> Selector:
    """The first column."""
    return by_index(0)


def last() -> Selector:
    """The last column."""
    return by_index(-1)


def starts_with(*prefixes: str) -> Selector:
    """The columns whose names start with one of these."""
    wanted = _texts(prefixes)
    return _where_name(lambda name: name.startswith(wanted), f"starts_with{wanted!r}")


def ends_with(*suffixes: str) -> Selector:
    """The columns whose names end with one of these."""
    wanted = _texts(suffixes)
    return _where_name(lambda name: name.endswith(wanted), f"ends_with{wanted!r}")


def contains(*parts: str) -> Selector:
    """The columns whose names contain one of these."""
    wanted = _texts(parts)
    return _where_name(lambda name: any(x in name for x in wanted), f"contains{wanted!r}")


def matches(pattern: str) -> Selector:
    """The columns in whose names a regular expression finds a match."""
    try:
        return _where_name(re.compile(_texts([pattern])[0]).search, f"matches({pattern!r})")
    except re.error as error:
        raise SchemaError(f"{pattern!r} is not a regular expression: {error}") from None


def by_dtype(*kinds: Any) -> Selector:
    """The columns of these types. A class, such as `tb.Timestamp`, stands for all of its types."""
    given = [*flattened(kinds)]
    classes = tuple(x for x in given if isinstance(x, type) and issubclass(x, DataType))
    exact = [types.as_type(x) for x in given if x not in classes]
    return _where_type(lambda x: isinstance(x, classes) or x in exact, f"by_dtype({given})")


def numeric() -> Selector:
    """The columns of integers, floats, complex numbers and decimals."""
    return _where_type(is_number, "numeric()")


def integer() -> Selector:
    """The columns of integers."""
    return _where_type(is_integer, "integer()")


def signed_integer() -> Selector:
    """The columns of integers that may be negative."""
    return _where_type(lambda x: is_integer(x) and not x.is_unsigned, "signed_integer()")


def unsigned_integer() -> Selector:
    """The columns of integers that may not be negative."""
    return _where_type(lambda x: is_integer(x) and x.is_unsigned, "unsigned_integer()")


def float() -> Selector:
    """The columns of floats."""
    return _where_type(lambda x: getattr(x, "is_float", False), "float()")


def decimal() -> Selector:
    """The columns of decimals."""
    return by_dtype(types.Decimal)


def boolean() -> Selector:
    """The columns of booleans."""
    return by_dtype(dtypes.bool_)


def string() -> Selector:
    """The columns of text."""
    return by_dtype(types.string)


def binary() -> Selector:
    """The columns of bytes."""
    return by_dtype(types.binary)


def temporal() -> Selector:
    """The columns of dates, times, timestamps and durations."""
    return _where_type(types.is_temporal, "temporal()")


def date() -> Selector:
    """The columns of dates."""
    return by_dtype(types.date)


def time() -> Selector:
    """The columns of times of day."""
    return by_dtype(types.time)


def datetime() -> Selector:
    """The columns of timestamps, in any unit and zone."""
    return by_dtype(types.Timestamp)


def duration() -> Selector:
    """The columns of durations, in any unit."""
    return by_dtype(types.Duration)


def list() -> Selector:
    """The columns of lists."""
    return by_dtype(types.List)


def struct() -> Selector:
    """The columns of structs."""
    return by_dtype(types.Struct)


def array() -> Selector:
    """The columns of tensors."""
    return by_dtype(types.TensorType)


def nested() -> Selector:
    """The columns of lists, maps, structs and tensors."""
    return by_dtype(types.NestedType, types.TensorType)
