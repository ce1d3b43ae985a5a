"""Placeholder terms for subqueries, UNNEST and ordered aggregates, which the planner lowers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from tabular.plan.nodes import Plan
from tabular.plan.terms import Reduce, SortKey, Term
from tabular.records import frozen


@frozen(eq=False)
class Subquery(Term):
    """A query as a value: its one row, whether it has any, or whether any passes a `test`.

    `values` are its columns, which the test compares with `operands`. In its plan, each of
    `outers` stands for the matching one of `arguments`.
    """

    kind: Literal["scalar", "exists", "any"]
    plan: Plan
    values: tuple[Term, ...]
    outers: tuple[Term, ...]
    arguments: tuple[Term, ...]
    operands: tuple[Term, ...] = ()
    test: str = "=="

    @property
    def children(self) -> tuple[Term, ...]:
        return (*self.operands, *self.arguments)

    def map_children(self, change: Callable[[Term], Term]) -> Term:
        operands, arguments = (tuple(map(change, x)) for x in (self.operands, self.arguments))
        return replace(self, operands=operands, arguments=arguments)


@frozen(eq=False)
class Unnest(Term):
    """Each item of a list, in a row of its own. Those of one `level` go side by side.

    A recursive UNNEST counts its levels down to 0 at the innermost lists.
    """

    items: Term
    level: int = 0

    @property
    def children(self) -> tuple[Term, ...]:
        return (self.items,)

    def map_children(self, change: Callable[[Term], Term]) -> Term:
        return replace(self, items=change(self.items))


@frozen(eq=False)
class Draw(Term):
    """A number for each row, of which one call of `random` or `uuid` is a pure function.

    It becomes a column of this name, so the optimiser may move or repeat the function freely.
    """

    name: str


@frozen(eq=False)
class Refined(Reduce):
    """An aggregate that sees the rows in an order, or only one row for each `distinct` value."""

    distinct: tuple[Term, ...] = ()
    order_by: tuple[SortKey, ...] = ()

    @property
    def children(self) -> tuple[Term, ...]:
        return (*super().children, *self.distinct, *(key.term for key in self.order_by))

    def map_children(self, change: Callable[[Term], Term]) -> Reduce:
        changed = super().map_children(change)
        assert isinstance(changed, Refined)
        order = tuple(key._replace(term=change(key.term)) for key in self.order_by)
        return replace(changed, distinct=tuple(map(change, self.distinct)), order_by=order)
