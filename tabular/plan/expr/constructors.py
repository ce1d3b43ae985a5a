"""Expression constructors: `col`, `lit`, `when` and the horizontal functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import inf
from typing import Any

from tabular.column import Schema
from tabular.column.types import as_type
from tabular.dtypes import DataType, bool_, float64, int64
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_number, require, require_choice
from tabular.plan import calls, window_terms
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.expr.base import (
    Combined,
    ExprBase,
    Named,
    as_expr,
    bind_each,
    bind_named,
    column_terms,
    flattened,
    whole_number,
)
from tabular.plan.expr.expression import Expr
from tabular.plan.expr.suggestions import suggests_keywords
from tabular.plan.literals import constant
from tabular.plan.node_builder import reduce_rows
from tabular.plan.terms import Ref, Term


def col(*names: str | DataType | Sequence[str | DataType]) -> Expr:
    """One or more columns: by name, by type, all with `"*"`, or by a pattern such as `"^x.*$"`."""
    if len(names) == 1 and isinstance(names[0], str):
        return Expr(partial(column_terms, names[0]), f"col({names[0]!r})")
    wanted = list(flattened(names))
    if odd := [each for each in wanted if not isinstance(each, str | DataType)]:
        raise SchemaError(f"col takes names and types, not {odd[0]!r}")

    def matching(each: str | DataType, schema: Schema) -> list[Named]:
        if isinstance(each, str):
            return column_terms(each, schema)
        return [Named(name, Ref(kind, name)) for name, kind in schema.items() if kind == each]

    return Expr(
        lambda schema: [named for each in wanted for named in matching(each, schema)],
        f"col({', '.join(map(repr, wanted))})",
    )


def all_columns() -> Expr:
    """Every column."""
    return Expr(lambda schema: [Named(name, Ref(k, name)) for name, k in schema.items()], "all()")


def exclude(*columns: Any) -> Expr:
    """Every column but these."""
    return all_columns().exclude(*columns)


def lit(value: Any, dtype: DataType | str | None = None) -> Expr:
    """A constant. Without `dtype`, a Python number takes the type of the column beside it."""
    term = constant(value, None if dtype is None else as_type(dtype))
    return Expr(lambda schema: [Named("literal", term, is_literal=True)], f"lit({value!r:.60})")


def row_count() -> Expr:
    """The number of rows, in the frame or in each group."""
    return _fixed("len", aggregate("len"))


def row_number() -> Expr:
    """Each row's number from 1, in the frame or, with `over`, in its partition."""
    return _fixed("row_number", window_terms.window("row_number"))


def _fixed(name: str, term: Term) -> Expr:
    return Expr(lambda schema: [Named(name, term)], f"{name}()")


def _shorthand(method: str, example: object) -> Callable[..., Expr]:
    def of_columns(name: str, *more_names: str) -> Expr:
        reduced: Expr = getattr(col(name, *more_names), method)()
        return reduced

    of_columns.__name__ = of_columns.__qualname__ = method
    of_columns.__doc__ = f"""`tb.col(...).{method}()`.

    >>> import tabular as tb
    >>> tb.Frame({{"x": [4, 4, 7]}}).select(tb.{method}("x")).item()
    {example}
    """
    return of_columns


count = _shorthand("count", 3)
first = _shorthand("first", 4)
last = _shorthand("last", 7)
median = _shorthand("median", 4.0)
n_unique = _shorthand("n_unique", 2)


def corr(a: str | Expr, b: str | Expr, *, method: str = "pearson") -> Expr:
    """The correlation over the rows where both have a value; for "spearman", that of ranks."""
    require_choice("method", method, ("pearson", "spearman"))
    if method == "spearman":
        x, y = (col(each) if isinstance(each, str) else each for each in (a, b))
        a, b = (when(x.is_not_null() & y.is_not_null()).then(each).rank() for each in (x, y))
    return Expr(
        Combined(partial(reduce_rows, "corr"), [as_expr(a), as_expr(b)]), f"corr({a!r}, {b!r})"
    )


def cov(a: str | Expr, b: str | Expr, *, ddof: int = 1) -> Expr:
    """The covariance of a sample, over the rows where both have a value."""
    build = partial(reduce_rows, "cov", ddof=ddof)
    return Expr(Combined(build, [as_expr(a), as_expr(b)]), f"cov({a!r}, {b!r})")


def across(label: str, build: Callable[[list[Term]], Term], values: Sequence[Any]) -> Expr:
    """One column from many, named after the first."""
    values = list(flattened(values))

    def bind(schema: Schema) -> list[Named]:
        if not (bound := bind_each(schema, values)):
            raise SchemaError(f"{label} needs at least one column")
        return [Named(bound[0].name, build([named.term for named in bound]))]

    return Expr(bind, f"{label}({', '.join(map(repr, values))})")


def coalesce(*values: Any) -> Expr:
    """The first of these that is not null. A string names a column."""
    return across("coalesce", lambda terms: calls.coalesce(*terms), values)


def min_horizontal(*values: Any) -> Expr:
    """The least of these in each row, skipping nulls."""
    return across("min_horizontal", partial(calls.extreme, "<"), values)


def max_horizontal(*values: Any) -> Expr:
    """The greatest of these in each row, skipping nulls."""
    return across("max_horizontal", partial(calls.extreme, ">"), values)


def sum_horizontal(*values: Any) -> Expr:
    """The sum of these in each row, skipping nulls; null if all are. Integers add in 64 bits."""

    def add(a: Term, b: Term) -> Term:
        both = calls.apply("add", a, b)
        return calls.coalesce(both, *(calls.cast(side, both.type) for side in (a, b)))

    def total(terms: list[Term]) -> Term:
        return calls.balanced(add, [*map(calls.widen_integer, terms)])

    return across("sum_horizontal", total, values)


def mean_horizontal(*values: Any, ignore_nulls: bool = True) -> Expr:
    """The mean of these in each row, as float64. Nulls are skipped, if `ignore_nulls`.

    >>> import tabular as tb
    >>> tb.Frame({"a": [1, None], "b": [2, 5]}).select(tb.mean_horizontal("a", "b")).to_dict()
    {'a': [1.5, 5.0]}
    """

    def mean(terms: list[Term]) -> Term:
        for term in terms:
            require(term.type, is_number(term.type) or term.type is bool_, "numbers to average")
        floats = [calls.cast(term, float64) for term in terms]
        add = partial(calls.balanced, partial(calls.apply, "add"))
        if not ignore_nulls:
            return calls.apply("divide", add(floats), constant(len(floats)))
        counted = add([calls.cast(calls.is_not_null(x), float64) for x in floats])
        total = add([calls.coalesce(x, constant(0)) for x in floats])
        has_some = calls.compare(">", counted, constant(0))
        return calls.only_if(calls.apply("divide", total, counted), has_some)

    return across("mean_horizontal", mean, values)


def all_horizontal(*conditions: Any) -> Expr:
    """Whether all of these are true in each row."""
    return across("all_horizontal", calls.all_of, conditions)


def any_horizontal(*conditions: Any) -> Expr:
    """Whether any of these is true in each row."""
    return across("any_horizontal", calls.any_of, conditions)


def concat_str(*values: Any, separator: str = "", ignore_nulls: bool = False) -> Expr:
    """These as text, end to end; null if one is, unless `ignore_nulls`."""

    def build(terms: list[Term]) -> Term:
        texts = (calls.cast(term, as_type(str)) for term in terms)
        return calls.function("str.concat", *texts, separator=separator, ignore_nulls=ignore_nulls)

    return across("concat_str", build, values)


def format_text(f_string: str, *values: Any) -> Expr:
    """Text with one of the values in place of each `{}`, or a column in place of `{name}`.

    It is null if a value is. `{{` and `}}` are braces.

    >>> import tabular as tb
    >>> tb.Frame({"n": [7]}).select(tb.format("run {} of {n}", tb.col("n") - 1)).item()
    'run 6 of 7'
    """
    from string import Formatter

    try:
        pieces = list(Formatter().parse(f_string))
    except (ValueError, TypeError) as error:
        raise SchemaError(f"cannot format with {f_string!r:.60}: {error}") from None
    if any(spec or conversion for _, _, spec, conversion in pieces):
        raise SchemaError("format takes no ':' or '!' in its braces; round or pad the value first")
    if (wanted := [field for _, field, _, _ in pieces].count("")) != len(values):
        raise SchemaError(
            f"{f_string!r:.60} has {wanted} of {{}}, but there are {len(values)} values"
        )
    given, parts = iter(values), []
    for text, field, _, _ in pieces:
        parts += [lit(text)] * bool(text) + ([] if field is None else [field or next(given)])
    return Expr(Combined(_join_texts, [*map(as_expr, parts or [lit("")])]), f"format({f_string!r})")


def _join_texts(*terms: Term) -> Term:
    return calls.function("str.concat", *(calls.cast(term, as_type(str)) for term in terms))


def arctan2(y: Any, x: Any) -> Expr:
    """The angle of the point (x, y), in radians. A string names a column.

    >>> import tabular as tb
    >>> tb.Frame({"y": [1], "x": [-1]}).select(tb.arctan2("y", "x").degrees()).item()
    135.0
    """
    operands = [as_expr(y), as_expr(x)]
    return Expr(Combined(partial(calls.apply, "atan2"), operands), f"arctan2({y!r}, {x!r})")


@suggests_keywords
def int_range(start: Any = 0, end: Any = None, step: int = 1, *, dtype: Any = int64) -> Expr:
    """A row for each whole number from `start` up to `end`, or from 0 up to a lone argument.

    >>> import tabular as tb
    >>> tb.Frame({"k": ["a", "b", "a"]}).select(tb.int_range(tb.len()).over("k")).to_dict()
    {'literal': [0, 0, 1]}
    """
    from tabular.plan import sequence_terms

    if not (step := whole_number("step", step, -inf)):
        raise SchemaError("the step of int_range cannot be 0")
    bounds = [as_expr(x) for x in ((0, start) if end is None else (start, end))]

    def build(*terms: Term) -> Term:
        return calls.cast(sequence_terms.int_range(terms[0], terms[1], step), as_type(dtype))

    return Expr(Combined(build, bounds, slice(1)), f"int_range({start!r}, {end!r})")


def struct(*values: Any, **named: Any) -> Expr:
    """A struct with a field for each of these."""

    def bind(schema: Schema) -> list[Named]:
        if not (fields := bind_named(schema, values, named)):
            raise SchemaError("struct needs at least one field")
        packed = calls.function("struct.pack", *fields.values(), names=tuple(fields))
        return [Named(next(iter(fields)), packed)]

    return Expr(bind, f"struct({', '.join([*map(repr, values), *named])})")


def when(*conditions: Any) -> When:
    """Begin a choice: `when(a).then(x).when(b).then(y).otherwise(z)`.

    A string names a column, so write text as `tb.lit("...")`. A null condition counts as false.

    >>> import tabular as tb
    >>> size = tb.when(tb.col("x") > 9).then(tb.lit("big")).otherwise(tb.lit("small"))
    >>> tb.Frame({"x": [1, 10, None]}).select(size=size).to_dict()
    {'size': ['small', 'big', 'small']}
    """
    return When([], conditions)


class When:
    """A condition that waits for its value."""

    def __init__(self, earlier: list[ExprBase], conditions: Sequence[Any]) -> None:
        self._earlier = earlier
        self._condition = (
            as_expr(conditions[0]) if len(conditions) == 1 else all_horizontal(*conditions)
        )

    def then(self, value: Any) -> Then:
        """The value where the condition is true and no earlier one is."""
        return Then._of([*self._earlier, as_expr(value), self._condition])


class Then(Expr):
    """A choice that is null where no condition is true, until it is continued."""

    _values_and_conditions: list[ExprBase]

    @classmethod
    def _of(cls, values_and_conditions: list[ExprBase]) -> Then:
        choice = _choice(values_and_conditions, None)
        self = cls(choice._bind, choice._text)
        self._values_and_conditions = values_and_conditions
        return self

    def when(self, *conditions: Any) -> When:
        """Another condition, for the rows that are left."""
        return When(self._values_and_conditions, conditions)

    def otherwise(self, value: Any) -> Expr:
        """The value for the rows that are left."""
        return _choice(self._values_and_conditions, value)


def _choice(values_and_conditions: list[ExprBase], otherwise: Any) -> Expr:
    def build(*terms: Term) -> Term:
        return calls.first_case(list(zip(terms[1::2], terms[:-1:2], strict=True)), terms[-1])

    pairs = zip(values_and_conditions[1::2], values_and_conditions[::2], strict=True)
    text = ".".join(f"when({condition!r}).then({value!r})" for condition, value in pairs)
    operands = [*values_and_conditions, as_expr(otherwise)]
    return Expr(Combined(build, operands, slice(None, None, 2)), f"{text}.otherwise({otherwise!r})")
