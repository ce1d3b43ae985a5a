"""Expressions for nested values: `element`, `field`, `concat_list` and `int_ranges`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tabular.column import Schema, types
from tabular.errors import SchemaError
from tabular.functions.scalar.structs import fields_of
from tabular.plan import calls, lambdas
from tabular.plan.expr.base import Combined, Named, as_expr, flattened
from tabular.plan.expr.constructors import across
from tabular.plan.expr.expression import Expr
from tabular.plan.literals import constant
from tabular.plan.terms import Term


class NestedSchema(Schema):
    """A frame's columns as they are seen from inside a list or a struct."""

    def __init__(self, outer: Schema, element: Term | None = None, struct: Term | None = None):
        super().__init__({name: outer[name] for name in outer.keys()})  # noqa: SIM118 - also keys
        self.element: Term | None = element or getattr(outer, "element", None)
        self.struct: Term | None = struct or getattr(outer, "struct", None)


def element() -> Expr:
    """Each item of the list, in `list.eval`, `list.filter` and `list.agg`.

    >>> import tabular as tb
    >>> centred = tb.col("x").list.eval(tb.element() - tb.element().mean())
    >>> tb.Frame({"x": [[1, 3], [10, None, 20]]}).select(centred).to_dict()
    {'x': [[-1.0, 1.0], [-5.0, None, 5.0]]}
    """

    def bind(schema: Schema) -> list[Named]:
        if (item := getattr(schema, "element", None)) is None:
            raise SchemaError("element() only has a meaning in list.eval, list.filter or list.agg")
        return [Named("", item)]

    return Expr(bind, "element()")


def field(name: str | Sequence[str]) -> Expr:
    """One or more fields of the struct, in `struct.with_fields`.

    >>> import tabular as tb
    >>> moved = tb.col("at").struct.with_fields(tb.field("x") + 10)
    >>> tb.Frame({"at": [{"x": 1, "y": 2}]}).select(moved).to_dict()
    {'at': [{'x': 11, 'y': 2}]}
    """

    def bind(schema: Schema) -> list[Named]:
        if (struct := getattr(schema, "struct", None)) is None:
            raise SchemaError("field() only has a meaning in struct.with_fields")
        return named_fields(struct, list(flattened([name])))

    return Expr(bind, f"field({name!r})")


def named_fields(struct: Term, names: Sequence[str] | None = None) -> list[Named]:
    """Some fields of a struct; all of them for None or for `["*"]`."""
    fields = fields_of(struct.type)
    is_all = names is None or (names == ["*"] and "*" not in fields)
    chosen = fields if is_all else names or ()
    return [Named(name, calls.function("struct.field", struct, field=name)) for name in chosen]


def concat_list(*values: Any) -> Expr:
    """One list of these lists and single values, end to end; null if one of the lists is.

    >>> import tabular as tb
    >>> tb.Frame({"a": [[1, 2], []], "b": [3, None]}).select(tb.concat_list("a", "b", 0)).to_dict()
    {'a': [[1, 2, 3, 0], [None, 0]]}
    """
    return across("concat_list", concat_items, values)


def concat_items(terms: Sequence[Term]) -> Term:
    if not (lists := [x for x in terms if isinstance(x.type, types.List)]):
        return calls.function("list.pack", *calls.unify(terms))
    item = lambdas.each_item(lists[0])
    parts = (
        x if x in lists else calls.function("list.pack", calls.unify([x, item])[0]) for x in terms
    )
    return calls.function("list.concat", *parts)


def int_ranges(start: Any = 0, end: Any = None, step: Any = 1) -> Expr:
    """A list in each row of the whole numbers from `start` up to `end`, as by Python's `range`.

    >>> import tabular as tb
    >>> tb.Frame({"n": [3, 0, None]}).select(tb.int_ranges("n")).to_dict()
    {'n': [[0, 1, 2], [], None]}
    """

    def build(first: Term, stop: Term, by: Term) -> Term:
        by = calls.refusing(by, calls.compare("==", by, constant(0)), "a step cannot be 0")
        return lambdas.int_range(first, stop, by)

    bounds = (0, start, step) if end is None else (start, end, step)
    return Expr(Combined(build, [*map(as_expr, bounds)]), f"int_ranges{bounds!r}")
