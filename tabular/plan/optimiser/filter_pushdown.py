"""Filter pushdown (predicate pushdown), which also turns equalities into join keys.

A condition that can fail is never moved onto rows that it would not have met.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from tabular.devices.stack import recursive
from tabular.formats.protocol import Condition, Request
from tabular.ops.catalog import OPS
from tabular.plan import calls, nodes
from tabular.plan.literals import constant
from tabular.plan.node_builder import join_keys
from tabular.plan.nodes import Plan
from tabular.plan.optimiser import rewrite
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.projection_pushdown import can_inline
from tabular.plan.optimiser.rewrite import REACH, add_filter, is_exact_key
from tabular.plan.optimiser.skip_conditions import skip_conditions
from tabular.plan.terms import Call, Const, Ref, Term, columns_of, inputs_first, substitute

# A condition is rewritten, and may grow, at each node that it passes. To keep the pass linear in a
# long plan, that work is paid for, in levels of terms, from a budget to which each node adds.
_INITIAL_BUDGET = 10_000
_BUDGET_PER_NODE = 10
_DEEPEST_DERIVED = 16


def push_down_filters(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    if plan.classes.isdisjoint((nodes.Filter, nodes.Join)):
        return plan
    pushdown = _FilterPushdown(estimator)
    return pushdown.push_into_shared(plan, pushdown.push(plan, []))


class _FilterPushdown:
    def __init__(self, estimator: CardinalityEstimator) -> None:
        self._evaluator = estimator.evaluator
        self._barriers: dict[Plan, Plan] = {}
        #: For each shared node, the conditions of each of its readers.
        self._readers: dict[Plan, list[list[Term]]] = {}
        self._budget = _INITIAL_BUDGET

    def push_into_shared(self, original: Plan, pushed: Plan) -> Plan:
        """Once all of a shared node's readers are known, it drops the rows that none wants."""
        if not self._readers:
            return pushed
        bodies: dict[Plan, Plan] = {}
        for node in reversed(rewrite.inputs_first(original, nodes.Shared)):
            if node in self._readers:
                bodies[node] = self.push(node.inputs[0], _wanted_by_any(self._readers[node]))
        done: dict[Plan, Plan] = {}
        for node in inputs_first(pushed, lambda x: (bodies[x],) if x in bodies else x.inputs):
            is_shared = node in bodies
            done[node] = (
                node.with_inputs(done[bodies[node]])
                if is_shared
                else node.map_inputs(done.__getitem__)
            )
        return done[pushed]

    @recursive
    def push(self, plan: Plan, conditions: list[Term]) -> Plan:
        """The rows of `plan` that pass the conditions, which are tried in order."""
        self._budget += _BUDGET_PER_NODE
        if not all(condition.reads_columns for condition in conditions):
            # As when each part of a union has its own constant in a column.
            known = {x: self._truth(x) for x in conditions if not x.reads_columns}
            if False in known.values():
                return nodes.empty_source(plan.schema)
            conditions = [x for x in conditions if not known.get(x)]
        if conditions and plan.inputs and not isinstance(plan, nodes.Filter | nodes.Join):
            if (cost := sum(condition.depth for condition in conditions)) > self._budget:
                return add_filter(self.push(plan, []), conditions)
            self._budget -= cost
        match plan:
            case nodes.Filter():
                return self.push(plan.input, [*_factor_conjuncts(plan.condition), *conditions])
            case nodes.Project():
                read = {name: plan.terms[name] for name in columns_of(conditions)}
                passing = {name: term for name, term in read.items() if can_inline(term)}
                return self._through(plan, conditions, passing)
            case nodes.Sort(limit=None):
                return self._through(plan, conditions, plan.refs(columns_of(conditions)))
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
                hints = tuple(
                    hint for x in dict.fromkeys(conditions) for hint in skip_conditions(x)
                )
                if path := plan.table.path_column:
                    own = (x for x in conditions if x.columns == {path})
                    hints = tuple(hint for hint in hints if hint.column != path)
                    hints += tuple(
                        Condition(path, "passes", self._evaluator.row_test(x)) for x in own
                    )
                request = Request(plan.request.columns, hints, plan.request.limit)
                return add_filter(plan.replace(request=request), conditions)
            case nodes.Shared():
                self._readers.setdefault(plan, []).append(conditions)
                return add_filter(plan, conditions)
        if plan not in self._barriers:
            self._barriers[plan] = plan.map_inputs(lambda each: self.push(each, []))
        return add_filter(self._barriers[plan], conditions)

    def _truth(self, condition: Term) -> bool | None:
        value = condition if isinstance(condition, Const) else self._evaluator.constant(condition)
        return None if value is None else bool(value.value)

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
        return add_filter(plan if pushed is plan.input else plan.with_inputs(pushed), above)

    def _join(self, join: nodes.Join, conditions: list[Term]) -> Plan:
        on_left, on_right = _reads_only(join.left.schema), _reads_only(join.right.schema)
        if join.kind == "left" and any(_rejects_nulls(x, join.right.schema) for x in conditions):
            join = join.replace(kind="inner", was_left=True)
        elif join.kind == "left" and (test := _unmatched_test(join, conditions)):
            anti = join.replace(kind="anti")
            padding = {name: constant(None, kind) for name, kind in join.right.schema.items()}
            padded = nodes.Project(anti, anti.refs() | padding, join.schema)
            return self.push(padded, [x for x in conditions if x != test])
        own = _factor_conjuncts(join.condition) if join.condition else []
        left: list[Term] = []
        right: list[Term] = []
        if join.kind == "inner":
            own, conditions = own + conditions, []
            own += _carry_over(
                own, [*zip(join.left_keys, join.right_keys, strict=True), *_ties(own)]
            )
        elif join.kind != "full":
            left, conditions = _split(conditions, on_left, drops_rows=True)
            own += _carry_over(left, zip(join.left_keys, join.right_keys, strict=True), on_right)
        if join.kind in ("inner", "semi"):
            more, own = _split(own, on_left, drops_rows=True)
            left += more + [x for condition in own for x in _derive_side_filter(condition, on_left)]
        if join.kind != "full":
            right, own = _split(own, on_right, drops_rows=True)
            right += [x for condition in own for x in _derive_side_filter(condition, on_right)]
        keyed = {x: pair for x in own if (pair := _key_pair(x, on_left, on_right))}
        own = [condition for condition in own if condition not in keyed]
        left_keys = (*join.left_keys, *(a for a, _ in keyed.values()))
        right_keys = (*join.right_keys, *(b for _, b in keyed.values()))
        sides = join.left, join.right
        if join.kind in ("inner", "semi") and not join.nulls_equal:
            sides = _without_padding(join.left, left_keys), _without_padding(join.right, right_keys)
        joined = join.replace(
            left=self.push(sides[0], left),
            right=self.push(sides[1], right),
            left_keys=left_keys,
            right_keys=right_keys,
            condition=calls.all_of(own) if own else None,
        )
        return add_filter(joined, conditions)


def _reads_only(columns: Mapping[str, object]) -> Callable[[Term], bool]:
    names = columns.keys()
    return lambda term: term.columns <= names


def _unmatched_test(join: nodes.Join, conditions: list[Term]) -> Term | None:
    """A condition that keeps just the rows of a left join that found no match."""
    keys = [key for k, key in enumerate(join.right_keys) if k not in join.nulls_equal]
    tests = (x for x in conditions if isinstance(x, Call) and x.function == "is_null")
    return next((x for x in tests if type(x.arguments[0]) is Ref and x.arguments[0] in keys), None)


def _without_padding(plan: Plan, keys: Sequence[Term], reach: int = REACH) -> Plan:
    """Left joins made inner where their padded rows would have a null key, and so match nothing."""
    if not (isinstance(plan, nodes.Join) and plan.kind in ("inner", "left") and keys and reach):
        return plan
    if plan.kind == "left" and any(_rejects_nulls(key, plan.right.schema) for key in keys):
        plan = plan.replace(kind="inner", was_left=True)
    left = _without_padding(plan.left, keys, reach - 1)
    return plan if left is plan.left else plan.with_inputs(left, plan.right)


def _ties(conditions: Iterable[Term]) -> Iterator[tuple[Term, Term]]:
    for condition in conditions:
        if (
            len(condition.columns) == 2
            and (found := calls.compared(condition))
            and found[0] == "=="
        ):
            yield found[1:]


def _carry_over(
    conditions: Sequence[Term],
    pairs: Iterable[tuple[Term, Term]],
    is_wanted: Callable[[Term], bool] = lambda _: True,
) -> list[Term]:
    """Transitive predicates: a simple test of one column, for each column that equals it."""
    equal: dict[str, list[Ref]] = {}
    for a, b in pairs:
        if isinstance(a, Ref) and isinstance(b, Ref) and a.type == b.type and is_exact_key(a.type):
            equal.setdefault(a.name, []).append(b)
            equal.setdefault(b.name, []).append(a)
    known = list(conditions)
    seen = set(known)
    for condition in known:
        if len(condition.columns) == 1 and not condition.can_fail:
            (name,) = condition.columns
            for other in equal[name] if name in equal and any(skip_conditions(condition)) else ():
                if (carried := substitute(condition, {name: other})) not in seen:
                    seen.add(carried)
                    known.append(carried)
    return list(filter(is_wanted, known[len(conditions) :]))


def _wanted_by_any(readers: list[list[Term]]) -> list[Term]:
    """For each set of columns that all the readers test, the OR of their tests."""
    tests: list[dict[frozenset[str], list[Term]]] = [{} for _ in readers]
    for own, conditions in zip(tests, readers, strict=True):
        for condition in conditions:
            if not condition.can_fail:
                own.setdefault(condition.columns, []).append(condition)
    return [
        part
        for columns in tests[0]
        if all(columns in own for own in tests)
        for part in _factor_conjuncts(
            calls.any_of(dict.fromkeys(calls.all_of(own[columns]) for own in tests))
        )
    ]


def _split(
    conditions: Sequence[Term], can_go: Callable[[Term], bool], drops_rows: bool
) -> tuple[list[Term], list[Term]]:
    """Those that go and those that stay. One that can fail must meet no rows but its own."""
    going: list[Term] = []
    staying: list[Term] = []
    for condition in conditions:
        goes = can_go(condition) and not ((staying or drops_rows) and condition.can_fail)
        (going if goes else staying).append(condition)
    return going, staying


def _exact_keys(keys: Mapping[str, Term]) -> dict[str, Term]:
    return {name: x for name, x in keys.items() if is_exact_key(x.type) and can_inline(x)}


def _factor_conjuncts(condition: Term) -> list[Term]:
    """The parts of an AND, with what all the sides of an OR share as parts of their own."""
    parts = []
    for part in calls.parts_of(condition):
        is_either = isinstance(part, Call) and part.function == "or" and not part.can_fail
        sides = [calls.parts_of(side) for side in calls.parts_of(part, "or")] if is_either else []
        common = [x for x in sides[0] if all(x in side for side in sides[1:])] if sides else []
        if not common:
            parts.append(part)
        else:
            rests = [[x for x in side if x not in common] for side in sides]
            parts += common + ([calls.any_of(map(calls.all_of, rests))] if all(rests) else [])
    return parts


def _derive_side_filter(condition: Term, on_side: Callable[[Term], bool]) -> Iterator[Term]:
    """For an OR over both inputs of a join, what it asks of one of them, if anything."""
    if len(sides := calls.parts_of(condition, "or")) == 1 or condition.can_fail:
        return
    own: list[list[Term]] = []
    for side in sides:
        own.append([])
        for part in calls.parts_of(side):
            if on_side(part):
                own[-1] += [part] if part.reads_columns else []
            elif part.depth <= _DEEPEST_DERIVED:
                own[-1] += _derive_side_filter(part, on_side)
    if all(own):
        yield from _factor_conjuncts(calls.any_of(dict.fromkeys(map(calls.all_of, own))))


def _key_pair(
    condition: Term, on_left: Callable[[Term], bool], on_right: Callable[[Term], bool]
) -> tuple[Term, Term] | None:
    test, a, b = calls.compared(condition) or ("", condition, condition)
    if test != "==" or not (a.reads_columns and b.reads_columns) or condition.can_fail:
        return None
    for left, right in ((a, b), (b, a)):
        if on_left(left) and on_right(right):
            return (left, right) if left.type == right.type else join_keys(left, right)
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
