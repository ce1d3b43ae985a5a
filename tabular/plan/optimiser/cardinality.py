"""Cardinality estimation. Estimates choose between plans, never a result.

A filter over a file is judged by the file's statistics, and one over rows in memory is run on a
sample.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from math import ceil, prod
from typing import NamedTuple, Protocol

from tabular.column import Batch, types
from tabular.devices.stack import recursive
from tabular.dtypes import DataType
from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.rewrite import REACH
from tabular.plan.optimiser.selectivity import USUAL_SELECTIVITY, selectivity
from tabular.plan.statistics import ValueFacts, is_whole, value_facts
from tabular.plan.terms import Const, Ref, Term

_BYTES_IN_A_ROW = 100
_MOST_SHARED = 0.85

# Costs, in about nanoseconds a row.
BUILD_COST = 12
PROBE_COST = 1.5
AGGREGATE_COST = 6


class TermEvaluator(Protocol):
    """The little that the optimiser needs to have computed."""

    def constant(self, term: Term) -> Const | None:
        """The value of a term that reads no column, unless computing it fails."""

    def selectivity(self, batch: Batch, condition: Term) -> float:
        """The fraction of the rows that pass, from a sample."""

    def row_test(self, condition: Term) -> object:
        """A condition on one column, as the value of a scan's `passes`."""


class Domain(NamedTuple):
    """About which values a key takes in some plan."""

    facts: ValueFacts
    #: The distinct values and the rows of the table that the key comes from.
    values: float
    rows: float
    #: The share of those values that filters on the key itself leave.
    share: float
    #: The rows of the plan.
    kept: float
    #: The number of groups, if the plan is grouped by this key alone; else 0.
    groups: float

    @property
    def span(self) -> float | None:
        """How many whole numbers lie within the bounds."""
        kind, _, lowest, highest, *_ = self.facts
        return highest - lowest + 1 if lowest is not None and is_whole(kind) else None

    @property
    def is_serial(self) -> bool:
        """Whether the key numbers its table's rows, without gaps."""
        return self.span == self.values == self.rows


class CardinalityEstimator:
    def __init__(self, evaluator: TermEvaluator) -> None:
        self.evaluator = evaluator
        self._rows: dict[Plan, float] = {}
        self._unfiltered: dict[Plan, float] = {}
        self._facts: dict[tuple[Plan, Term], ValueFacts] = {}
        self._shares: dict[tuple[object, ...], float] = {}

    def rows(self, plan: Plan) -> float:
        if (rows := self._rows.get(plan)) is None:
            rows = self._rows[plan] = min(max(self._estimate(plan), 1.0), 1e30)
        return rows

    def note_rows(self, plan: Plan, rows: float) -> None:
        """Keep an estimate that was made with more knowledge than the node alone gives."""
        self._rows[plan] = rows

    def facts(self, plan: Plan, term: Term) -> ValueFacts:
        if (facts := self._facts.get((plan, term))) is None:
            facts = self._facts[plan, term] = value_facts(plan, term)
        return facts

    def domain(self, plan: Plan, key: Term) -> Domain:
        facts = self.facts(plan, key)
        rows = facts.rows or self.unfiltered_rows(plan)
        share, groups = 1.0, 0.0
        node, term = plan, key
        for _ in range(REACH):
            if not isinstance(term, Ref):
                break
            if isinstance(node, nodes.Project):
                term = node.terms[term.name]
            elif isinstance(node, nodes.Filter):
                if term.name in node.condition.columns:
                    parts = calls.parts_of(node.condition)
                    share *= self.selectivity(
                        node.input, [x for x in parts if x.columns == term.columns]
                    )
            elif isinstance(node, nodes.Aggregate) and term.name in node.keys:
                groups = groups or self.rows(node) * (len(node.keys) == 1)
                rows, term = min(rows, self.rows(node)), node.keys[term.name]
            elif not isinstance(node, nodes.Shared | nodes.Join | nodes.Union):
                break
            if (below := next((x for x in node.inputs if _reads(term, x)), None)) is None:
                break
            node = below
        return Domain(
            facts, facts.distinct or facts.rows or rows, rows, share, self.rows(plan), groups
        )

    def selectivity(self, plan: Plan, conjuncts: Sequence[Term]) -> float:
        """The share of a plan's rows that pass all of these conditions."""
        asked = plan.table if isinstance(plan, nodes.Scan) else plan, *conjuncts
        if (share := self._shares.get(asked)) is None:
            share = 1.0
            if isinstance(plan, nodes.Source) and (
                safe := [x for x in conjuncts if not x.can_fail]
            ):
                share = self.evaluator.selectivity(plan.batch, calls.all_of(safe))
                conjuncts = [x for x in conjuncts if x.can_fail]
            share *= selectivity(conjuncts, partial(self._facts_after_filters, plan))
            self._shares[asked] = share
        return share

    def _facts_after_filters(self, plan: Plan, term: Term) -> ValueFacts:
        facts = self.facts(plan, term)
        if nodes.Filter not in plan.classes or facts.distinct is None:
            return facts
        return facts._replace(distinct=ceil(facts.distinct * self.domain(plan, term).share) or 1)

    def matches(self, join: nodes.Join) -> float:
        """How many right rows have the keys of a left row."""
        return self.rows(join.right) / self._key_values(join)[0]

    def matched_shares(self, join: nodes.Join) -> tuple[float, float]:
        """The shares of the left rows and of the right rows whose keys the other side has."""
        values, left, right = self._key_values(join)
        return min(self.rows(join.right), right) / values, min(self.rows(join.left), left) / values

    def _key_values(self, join: nodes.Join) -> tuple[float, float, float]:
        """How many values the keys take in all, on the left, and on the right."""
        pairs = [
            (self.domain(join.left, a), self.domain(join.right, b))
            for a, b in zip(join.left_keys, join.right_keys, strict=True)
        ]
        values = [max(values_of_equal_keys(pair)) for pair in pairs]
        total = joint_values(values, pairs)
        # A count of distinct values can be far too low, so the bounds say how many may match.
        left, right = (
            prod(
                min((x[k].span or x[k].values) * x[k].share, most)
                for x, most in zip(pairs, values, strict=True)
            )
            for k in (0, 1)
        )
        return total, min(left, total), min(right, total)

    @recursive
    def unfiltered_rows(self, plan: Plan) -> float:
        if not isinstance(plan, nodes.Filter | nodes.Project | nodes.Shared | nodes.Join):
            return self.rows(plan)
        if plan not in self._unfiltered:
            self._unfiltered[plan] = max(map(self.unfiltered_rows, plan.inputs))
        return self._unfiltered[plan]

    @recursive
    def _estimate(self, plan: Plan) -> float:
        match plan:
            case nodes.Scan():
                if (count := plan.table.row_count) is not None:
                    return count
                return sum(x.size for x in getattr(plan.table, "files", ())) / _BYTES_IN_A_ROW
            case nodes.Filter():
                return self.rows(plan.input) * self.selectivity(
                    plan.input, calls.parts_of(plan.condition)
                )
            case nodes.Source():
                return len(plan.batch)
            case nodes.Join():
                return self._join_rows(plan)
            case nodes.Aggregate():
                return self.groups(plan.input, plan.keys.values())
            case nodes.Slice(length=int() as most) | nodes.Sort(limit=int() as most):
                return min(most, self.rows(plan.input))
            case nodes.Union():
                return sum(map(self.rows, plan.parts))
            case nodes.RecursiveUnion():  # beside a small table it streams, so LIMIT can stop it
                return 1000 * self.rows(plan.anchor)
        return self.rows(plan.inputs[0])

    def groups(self, plan: Plan, keys: Iterable[Term]) -> float:
        """How many distinct values these keys take together."""
        by_table: dict[float, float] = {}
        for domain in (self.domain(plan, key) for key in keys):
            values = by_table.get(domain.rows, 1) * max(domain.values * domain.share, 1)
            by_table[domain.rows] = min(values, domain.rows)
        return min(prod(by_table.values()), self.rows(plan)) if by_table else 1

    def _join_rows(self, join: nodes.Join) -> float:
        left = self.rows(join.left)
        if join.kind == "mark":
            return left
        passing = 1 if join.condition is None else USUAL_SELECTIVITY
        if join.kind in ("semi", "anti"):
            matched = min(self.matched_shares(join)[0], 1) * passing**0.5
            return left * (matched if join.kind == "semi" else max(1 - matched, USUAL_SELECTIVITY))
        matches = self.matches(join) * passing
        return left * (matches if join.kind == "inner" else max(matches, 1))


def _reads(term: Term, plan: Plan) -> bool:
    return isinstance(term, Ref) and term.name in plan.schema


def values_of_equal_keys(domains: Sequence[Domain]) -> list[float]:
    """How many values each of some joined keys takes. Two rows match one time in the greater."""
    return [max(_values_among(x, domains) * x.share, x.groups, 1) for x in domains]


def _values_among(own: Domain, domains: Sequence[Domain]) -> float:
    if own.is_serial:
        # A dimension such as a calendar spans far more than the facts do. A filter that leaves
        # about as few rows as they span is taken to have chosen from among those.
        used = min(other.span or own.values for other in domains)
        return min(max(used, own.kept), own.values) if own.kept <= 2 * used else own.values
    # A sparse key has fewer values than its bounds allow, and no more than the key it refers to.
    if own.span:
        return min(x.values for x in domains if _covers(x, own))
    is_guess = own.values > own.rows / 2
    return min(x.values for x in domains if x is own or (is_guess and x.facts.rows))


def _covers(outer: Domain, inner: Domain) -> bool:
    a, b = outer.facts, inner.facts
    return outer.span is not None and bool(a.lowest <= b.lowest and b.highest <= a.highest)


def joint_values(values: Sequence[float], pairs: Sequence[tuple[Domain, Domain]]) -> float:
    """How many values several pairs of keys take together, given how many each pair takes.

    They seldom vary freely: together they are a key of the smaller table, or, if that lacks some
    of the other's values, of the larger.
    """
    if len(values) < 2:
        return prod(values)
    small, large = sorted(zip(*pairs, strict=True), key=lambda side: max(x.rows for x in side))
    lacks_some = any(x.values < _MOST_SHARED * y.values for x, y in zip(small, large, strict=True))
    return max(min(prod(values), max(x.rows for x in (large if lacks_some else small))), *values)


def copy_cost(kind: DataType) -> float:
    """What it costs to load one value of a column, or to keep it in a join's build side."""
    return 12 if types.fixed_layout(kind) is None else 3
