"""Cardinality and selectivity estimation. Estimates choose between plans, never a result.

There are no histograms: a filter over rows in memory is run on a sample.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, Protocol

from tabular.column import Batch, DictionaryColumn, FixedColumn, types
from tabular.column.ordinals import spread_of
from tabular.devices.stack import recursive
from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.statistics import origin
from tabular.plan.terms import Call, Const, Term

_BYTES_IN_A_ROW = 100
_SELECTIVITY = {"==": 0.05, "or": 0.4}
_USUAL_SELECTIVITY = 0.3


class TermEvaluator(Protocol):
    """The little that the optimiser needs to have computed."""

    def constant(self, term: Term) -> Const | None:
        """The value of a term that reads no column, unless computing it fails."""

    def selectivity(self, batch: Batch, condition: Term) -> float:
        """The fraction of the rows that pass, from a sample."""


class Domain(NamedTuple):
    """About how many values a key can take, and the rows of the table that it comes from."""

    values: float
    rows: float


class CardinalityEstimator:
    def __init__(self, evaluator: TermEvaluator) -> None:
        self.evaluator = evaluator
        self._rows: dict[Plan, float] = {}
        self._unfiltered: dict[Plan, float] = {}
        self._sampled: dict[tuple[Plan, Term], float] = {}

    @recursive
    def rows(self, plan: Plan) -> float:
        if plan not in self._rows:
            self._rows[plan] = max(self._estimate(plan), 1.0)
        return self._rows[plan]

    def domain(self, plan: Plan, key: Term) -> Domain:
        known = origin(plan, key)
        if known is None:
            rows = self._unfiltered_rows(plan)
            return Domain(rows, rows)
        column = known.column
        values = rows = max(len(column), 1)
        if isinstance(column, DictionaryColumn):
            values = len(column.dictionary)
        elif isinstance(column, FixedColumn) and (
            getattr(key.type, "is_integer", False) or types.is_temporal(key.type)
        ):
            spread = spread_of(column)
            values = min(spread.high - spread.low + 1, spread.runs)
        return Domain(max(min(values, rows), 1), rows)

    def matches(self, join: nodes.Join) -> float:
        """How many right rows have the keys of a left row."""
        pairs = zip(join.left_keys, join.right_keys, strict=True)
        domains = [min(self.domain(join.left, a), self.domain(join.right, b)) for a, b in pairs]
        rows = max((domain.rows for domain in domains), default=1)
        values = joint_values(domains, rows)
        if _is_grouped(join.right):  # each group is one value, however many a range suggests
            values = max(values, self._unfiltered_rows(join.right))
        return self.rows(join.right) / values

    @recursive
    def _unfiltered_rows(self, plan: Plan) -> float:
        if not isinstance(plan, nodes.Filter | nodes.Project | nodes.Shared | nodes.Join):
            return self.rows(plan)
        if plan not in self._unfiltered:
            self._unfiltered[plan] = max(map(self._unfiltered_rows, plan.inputs))
        return self._unfiltered[plan]

    def _estimate(self, plan: Plan) -> float:
        match plan:
            case nodes.Source():
                return len(plan.batch)
            case nodes.Scan():
                size = sum(file.size for file in getattr(plan.table, "files", ()))
                return (
                    size / _BYTES_IN_A_ROW if plan.table.row_count is None else plan.table.row_count
                )
            case nodes.Filter():
                return self.rows(plan.input) * self._selectivity(plan)
            case nodes.Aggregate():
                groups = prod(self.domain(plan.input, key).values for key in plan.keys.values())
                return min(groups, self.rows(plan.input))
            case nodes.Slice(length=int() as most) | nodes.Sort(limit=int() as most):
                return min(most, self.rows(plan.input))
            case nodes.Union():
                return sum(map(self.rows, plan.parts))
            case nodes.Join():
                return self._join_rows(plan)
        return self.rows(plan.inputs[0])

    def _selectivity(self, plan: nodes.Filter) -> float:
        parts = calls.parts_of(plan.condition)
        if isinstance(plan.input, nodes.Source) and not calls.can_fail(plan.condition):
            asked = plan.input, plan.condition
            if asked not in self._sampled:
                self._sampled[asked] = self.evaluator.selectivity(plan.input.batch, plan.condition)
            return self._sampled[asked]
        tests = (
            dict(x.options).get("test", x.function) if isinstance(x, Call) else "" for x in parts
        )
        return prod(_SELECTIVITY.get(test, _USUAL_SELECTIVITY) for test in tests)

    def _join_rows(self, join: nodes.Join) -> float:
        left = self.rows(join.left)
        matches = self.matches(join)
        if join.condition is not None:
            matches *= _USUAL_SELECTIVITY
        if join.kind == "inner":
            return left * matches
        if join.kind == "semi":
            return left * min(matches, 1)
        if join.kind == "anti":
            return left * max(1 - matches, _USUAL_SELECTIVITY)
        return left if join.kind == "mark" else left * max(matches, 1)


def _is_grouped(plan: Plan) -> bool:
    while isinstance(plan, nodes.Filter | nodes.Project):
        plan = plan.input
    return isinstance(plan, nodes.Aggregate)


def joint_values(domains: Sequence[Domain], rows: float) -> float:
    """How many values several keys take together. They seldom vary freely: `rows` bounds them."""
    values = [domain.values for domain in domains]
    return max(min(prod(values), rows), *values) if values else 1
