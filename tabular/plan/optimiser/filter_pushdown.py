"""Filter pushdown (predicate pushdown), which also turns equalities into join keys.

A condition that can fail is never moved onto rows that it would not have met.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

from tabular.devices.stack import recursive
from tabular.formats.protocol import Condition
from tabular.ops.catalog import OPS
from tabular.plan import calls, nodes
from tabular.plan.node_builder import join_keys
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.projection_pushdown import can_inline
from tabular.plan.optimiser.rewrite import add_filter
from tabular.plan.terms import Call, Const, Ref, Term, columns_of, inputs_first, substitute

# A condition is rewritten, and may grow, at each node that it passes. To keep the pass linear in a
# long plan, that work is paid for, in levels of terms, from a budget to which each node adds.
_INITIAL_BUDGET = 10_000
_BUDGET_PER_NODE = 10


def push_down_filters(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    return _FilterPushdown().push(plan, [])


class _FilterPushdown:
    def __init__(self) -> None:
        self._shared: dict[Plan, Plan] = {}
        self._budget = _INITIAL_BUDGET

    @recursive
    def push(self, plan: Plan, conditions: list[Term]) -> Plan:
        """The rows of `plan` that pass the conditions, which are tried in order."""
        self._budget += _BUDGET_PER_NODE
        if conditions and plan.inputs and not isinstance(plan, nodes.Filter | nodes.Join):
            if (cost := sum(condition.depth for condition in conditions)) > self._budget:
                return add_filter(self.push(plan, []), conditions)
            self._budget -= cost
        match plan:
            case nodes.Filter():
                return self.push(plan.input, [*_factor_conjuncts(plan.condition), *conditions])
            case nodes.Project():
                return self._through(
                    plan, conditions, {k: x for k, x in plan.terms.items() if can_inline(x)}
                )
            case nodes.Sort(limit=None):
                return self._through(plan, conditions, plan.refs())
            case nodes.Aggregate() if plan.keys:
                return self._through(plan, conditions, _exact_keys(plan.keys))
            case nodes.Distinct():
                return self._through(plan, conditions, _exact_keys(plan.refs(plan.keys)))
            case nodes.Windows():
                by = [set(window.partition_by) for window in plan.windows.values()]
                keys = {key.name: key for key in set.intersection(*by) if isinstance(key, Ref)}
                return self._through(plan, conditions, _exact_keys(keys))
            case nodes.Explode():
                kept = plan.refs(name for name in plan.schema if name not in plan.columns)
                return self._through(plan, conditions, kept, drops_rows=True)
            case nodes.Union():
                return plan.map_inputs(lambda part: self.push(part, conditions))
            case nodes.Join():
                return self._join(plan, conditions)
            case nodes.Scan():
                hints = tuple(hint for x in conditions for hint in _pruning_conditions(x))
                request = replace(plan.request, conditions=hints)
                return add_filter(plan.replace(request=request), conditions)
        if plan not in self._shared:
            self._shared[plan] = plan.map_inputs(lambda each: self.push(each, []))
        return add_filter(self._shared[plan], conditions)

    def _through(
        self,
        plan: nodes.Unary,
        conditions: list[Term],
        passing: Mapping[str, Term],
        drops_rows: bool = False,
    ) -> Plan:
        """Push the conditions that read only columns which are these terms of the input."""
        below, above = _split(conditions, _reads_only(passing), drops_rows)
        pushed = self.push(plan.input, [substitute(condition, passing) for condition in below])
        return add_filter(plan.with_inputs(pushed), above)

    def _join(self, join: nodes.Join, conditions: list[Term]) -> Plan:
        on_left, on_right = _reads_only(join.left.schema), _reads_only(join.right.schema)
        if join.kind == "left" and any(_rejects_nulls(x, join.right.schema) for x in conditions):
            join = join.replace(kind="inner", was_left=True)
        own = _factor_conjuncts(join.condition) if join.condition else []
        left: list[Term] = []
        right: list[Term] = []
        if join.kind == "inner":
            own, conditions = own + conditions, []
        elif join.kind != "full":
            left, conditions = _split(conditions, on_left, drops_rows=True)
        if join.kind in ("inner", "semi"):
            more, own = _split(own, on_left, drops_rows=True)
            left += more + [x for condition in own for x in _derive_side_filter(condition, on_left)]
        if join.kind != "full":
            right, own = _split(own, on_right, drops_rows=True)
            right += [x for condition in own for x in _derive_side_filter(condition, on_right)]
        keyed = {x: pair for x in own if (pair := _key_pair(x, on_left, on_right))}
        own = [condition for condition in own if condition not in keyed]
        joined = join.replace(
            left=self.push(join.left, left),
            right=self.push(join.right, right),
            left_keys=(*join.left_keys, *(a for a, _ in keyed.values())),
            right_keys=(*join.right_keys, *(b for _, b in keyed.values())),
            condition=calls.all_of(own) if own else None,
        )
        return add_filter(joined, conditions)


def _reads_only(names: Collection[str]) -> Callable[[Term], bool]:
    return lambda term: all(name in names for name in term.columns)


def _split(
    conditions: Sequence[Term], can_go: Callable[[Term], bool], drops_rows: bool
) -> tuple[list[Term], list[Term]]:
    """Those that go and those that stay. One that can fail must meet no rows but its own."""
    going: list[Term] = []
    staying: list[Term] = []
    for condition in conditions:
        goes = can_go(condition) and not ((staying or drops_rows) and calls.can_fail(condition))
        (going if goes else staying).append(condition)
    return going, staying


def _exact_keys(keys: Mapping[str, Term]) -> dict[str, Term]:
    """The keys whose equal values are the same value, unlike 0.0 and -0.0."""
    return {
        name: key
        for name, key in keys.items()
        if can_inline(key) and "float" not in key.type.name and "complex" not in key.type.name
    }


def _factor_conjuncts(condition: Term) -> list[Term]:
    """The parts of an AND, with what all the sides of an OR share as parts of their own."""
    parts = []
    for part in calls.parts_of(condition):
        sides = [calls.parts_of(side) for side in calls.parts_of(part, "or")]
        common = [x for x in sides[0] if all(x in side for side in sides[1:])]
        if len(sides) == 1 or not common or calls.can_fail(part):
            parts.append(part)
        else:
            rests = [[x for x in side if x not in common] for side in sides]
            parts += common + ([calls.any_of(map(calls.all_of, rests))] if all(rests) else [])
    return parts


def _derive_side_filter(condition: Term, on_side: Callable[[Term], bool]) -> Iterator[Term]:
    """For an OR over both inputs of a join, what it asks of one of them, if anything."""
    sides = calls.parts_of(condition, "or")
    own = [[x for x in calls.parts_of(side) if x.reads_columns and on_side(x)] for side in sides]
    if len(sides) > 1 and all(own) and not calls.can_fail(condition):
        yield calls.any_of(map(calls.all_of, own))


def _key_pair(
    condition: Term, on_left: Callable[[Term], bool], on_right: Callable[[Term], bool]
) -> tuple[Term, Term] | None:
    test, a, b = calls.compared(condition) or ("", condition, condition)
    if test != "==" or not (a.reads_columns and b.reads_columns) or calls.can_fail(condition):
        return None
    for left, right in ((a, b), (b, a)):
        if on_left(left) and on_right(right):
            return join_keys(left, right)
    return None


def _rejects_nulls(term: Term, names: Collection[str]) -> bool:
    """Whether a term is null whenever all of these columns are."""

    def operands_that_keep_nulls(part: Term) -> tuple[Term, ...]:
        keeps_nulls = isinstance(part, Call) and (
            (part.function in OPS and part.function != "where")
            or part.function == "cast"
            or (part.declaration is not None and part.declaration.propagates_nulls)
            or calls.compared(part) is not None
        )
        return part.children if keeps_nulls else ()

    parts = inputs_first(term, operands_that_keep_nulls)
    return any(isinstance(part, Ref) and part.name in names for part in parts)


def _pruning_conditions(condition: Term) -> Iterator[Condition]:
    """The condition in the form by which a file can skip rows, if it has one."""
    test, a, b = calls.compared(condition) or ("", condition, condition)
    if isinstance(a, Const) and test:
        test, a, b = calls.MIRRORED[test], b, a
    if isinstance(a, Ref) and isinstance(b, Const) and b.value is not None:
        # A file might round an integer to compare it with a float.
        if getattr(a.type, "is_float", False) == getattr(b.type, "is_float", False):
            yield Condition(a.name, test, b.value)  # type: ignore[arg-type]
    elif len(names := columns_of([condition])) == 1:
        (name,) = names
        match condition:
            case Call(function="is_null", arguments=(Ref(),)):
                yield Condition(name, "is_null")
            case Call(
                function="logical_not", arguments=(Call(function="is_null", arguments=(Ref(),)),)
            ):
                yield Condition(name, "is_not_null")
