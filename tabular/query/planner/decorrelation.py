"""Subquery decorrelation: a plan that runs for each outer row becomes one that is joined.

Where the outer values appear only in conditions that can be lifted to the top of the subquery,
those become the join's. Otherwise the subquery is computed for each distinct outer value, its
domain, which it carries along as extra columns.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

from tabular.column import Schema
from tabular.devices.stack import recursive
from tabular.errors import SchemaError
from tabular.formats.protocol import Table
from tabular.plan import calls, nodes
from tabular.plan.literals import constant
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.rewrite import add_filter, map_terms, terms_of
from tabular.plan.terms import Reduce, Ref, SortKey, Term, columns_of, contains, find, rewrite, walk
from tabular.plan.window_terms import DRAW_PREFIX, window
from tabular.query.binder.scope import NameGenerator, OuterRef
from tabular.query.planner.join_conditions import JoinKey, JoinSpec

#: For each outer value, the column that holds it.
Carried: TypeAlias = dict[Term, Ref]


class Correlation:
    """A subquery's dependence on the rows of `outer`. `arguments` is what each outer value is."""

    def __init__(self, outer: Plan, arguments: Mapping[Term, Term], names: NameGenerator) -> None:
        self.outer = outer
        self._arguments = arguments
        self._names = names
        self._dependent: dict[Plan, bool] = {}
        self._shared: dict[Plan, tuple[Plan, Carried]] = {}
        self._working: dict[Table, tuple[Plan, Carried]] = {}

    def reads_outer(self, terms: Iterable[Term]) -> bool:
        return any(part in self._arguments for part in find(terms, OuterRef))

    @recursive
    def is_dependent(self, plan: Plan) -> bool:
        if plan not in self._dependent:
            self._dependent[plan] = bool(self._arguments) and (
                self.reads_outer(terms_of(plan)) or any(map(self.is_dependent, plan.inputs))
            )
        return self._dependent[plan]

    def outside(self, term: Term) -> Term:
        """The term as it reads once the subquery is joined to the outer rows."""
        return rewrite(term, self._arguments.get)

    def match(self, plan: Plan) -> JoinSpec:
        """The subquery's rows for each row of `outer`, which must be read again afterwards."""
        return self.direct_match(plan) or self.domain_match(plan)

    def direct_match(self, plan: Plan) -> JoinSpec | None:
        if (lifted := self._lift(plan)) is None:
            return None
        return JoinSpec(lifted[0]).narrow(self.outer, map(self.outside, lifted[1]))

    def domain_match(self, plan: Plan) -> JoinSpec:
        self.outer = shared(self.outer)
        keys = {self._names.fresh("$domain"): term for term in self._arguments.values()}
        self._domain = nodes.Shared(nodes.Aggregate(self.outer, keys, {}))
        plan, carried = self._push(plan)
        return JoinSpec(
            plan, [JoinKey(term, carried[x], True) for x, term in self._arguments.items()]
        )

    @recursive
    def _lift(self, plan: Plan) -> tuple[Plan, list[Term]] | None:
        """An independent plan, and the conditions that would make it this one."""
        if not self.is_dependent(plan):
            return plan, []
        if isinstance(plan, nodes.Filter):
            if (lifted := self._lift(plan.input)) is None:
                return None
            parts = calls.parts_of(plan.condition)
            own = [part for part in parts if not self.reads_outer([part])]
            return add_filter(lifted[0], own), lifted[1] + [x for x in parts if x not in own]
        if not isinstance(plan, nodes.Project | nodes.Join) or self.reads_outer(terms_of(plan)):
            return None
        kind = plan.kind if isinstance(plan, nodes.Join) else "inner"
        if kind == "full" or (kind != "inner" and self.is_dependent(plan.inputs[1])):
            return None
        sides = [side for side in map(self._lift, plan.inputs) if side is not None]
        if len(sides) < len(plan.inputs):
            return None
        conditions = [condition for _, lifted_out in sides for condition in lifted_out]
        plan = plan.with_inputs(*(side for side, _ in sides))
        if isinstance(plan, nodes.Project):
            needed = sorted(name for name in columns_of(conditions) if name in plan.input.schema)
            plan = replace(plan, terms={**plan.input.refs(needed), **plan.terms})
        return plan, conditions

    # The general way

    def _fresh_domain(self) -> tuple[Plan, Carried]:
        columns = map(self._domain.ref, self._domain.schema)
        return self._rename(self._domain, dict(zip(self._arguments, columns, strict=True)), ())

    def _rename(self, plan: Plan, carried: Carried, kept: Iterable[str]) -> tuple[Plan, Carried]:
        fresh = {x: Ref(x.type, self._names.fresh("$domain")) for x in carried}
        terms = {fresh[x].name: column for x, column in carried.items()}
        return nodes.Project(plan, {**plan.refs(kept), **terms}), fresh

    @recursive
    def _push(self, plan: Plan) -> tuple[Plan, Carried]:
        """The plan's rows for every value of the domain, each with that value."""
        if not self.is_dependent(plan):
            domain, carried = self._fresh_domain()
            return JoinSpec(domain).join(plan, "inner"), carried
        if isinstance(plan, nodes.Binary):
            return self._push_join(plan)
        if isinstance(plan, nodes.Union):
            return self._push_union(plan)
        if isinstance(plan, nodes.Slice):
            return self._push_slice(plan)
        if isinstance(plan, nodes.RecursiveUnion):
            return self._push_recursion(plan)
        if isinstance(plan, nodes.WorkingTable):
            return self._rename(*self._working[plan.table], plan.schema)
        if isinstance(plan, nodes.Sample):
            raise SchemaError("a sample of rows that depend on an outer query is not supported")
        assert isinstance(plan, nodes.Unary)
        if isinstance(plan, nodes.Shared):
            if plan not in self._shared:
                below, carried = self._push(plan.input)
                self._shared[plan] = nodes.Shared(below), carried
            return self._rename(*self._shared[plan], plan.schema)
        below, carried = self._push(plan.input)
        pushed = _map_terms(plan.with_inputs(below), lambda term: rewrite(term, carried.get))
        return self._per_value(pushed, carried)

    def _per_value(self, plan: Plan, carried: Carried) -> tuple[Plan, Carried]:
        """A node whose input carries the domain, made to keep each value's rows apart."""
        columns: dict[str, Term] = {column.name: column for column in carried.values()}
        match plan:
            case nodes.Project():
                plan = replace(plan, terms={**plan.terms, **columns})
            case nodes.Distinct():
                plan = replace(plan, keys=(*columns, *plan.keys))
            case nodes.Pivot():
                spread = replace(plan, keys=(*columns, *plan.keys))
                if plan.keys:
                    return spread, carried
                domain, every = self._fresh_domain()
                return JoinSpec(spread, _same_values(every, carried)).join(domain, "left"), every
            # A draw numbers all rows, or each outer value would get the same random numbers.
            case nodes.Windows() if not is_draw(plan):
                windows = {
                    name: replace(each, partition_by=(*columns.values(), *each.partition_by))
                    for name, each in plan.windows.items()
                }
                plan = replace(plan, windows=windows)
            case nodes.Aggregate():
                grouped = replace(plan, keys={**columns, **plan.keys})
                return (
                    (grouped, carried) if plan.keys else self._with_empty_groups(grouped, carried)
                )
        return plan, carried

    def _with_empty_groups(self, plan: nodes.Aggregate, carried: Carried) -> tuple[Plan, Carried]:
        domain, every = self._fresh_domain()
        joined = JoinSpec(plan, _same_values(every, carried)).join(domain, "left")
        terms = {name: or_empty(plan.ref(name), each) for name, each in plan.aggregates.items()}
        return nodes.Project(joined, terms | domain.refs()), every

    def _push_slice(self, plan: nodes.Slice) -> tuple[Plan, Carried]:
        is_sorted = isinstance(plan.input, nodes.Sort)
        below, carried = self._push(plan.input.inputs[0] if is_sorted else plan.input)
        keys = plan.input.keys if isinstance(plan.input, nodes.Sort) else ()
        order = tuple(key._replace(term=rewrite(key.term, carried.get)) for key in keys)
        numbering = replace(window("row_number"), partition_by=(*carried.values(),), order_by=order)
        name = self._names.fresh("$row")
        numbered = nodes.Windows(below, {name: numbering})
        bounds = [calls.compare(">", numbered.ref(name), constant(plan.offset))]
        if plan.length is not None:
            bounds.append(
                calls.compare("<=", numbered.ref(name), constant(plan.offset + plan.length))
            )
        kept = add_filter(numbered, bounds)
        kept = kept if plan.length == 1 else nodes.Sort(kept, (SortKey(numbered.ref(name)),))
        return nodes.Project(kept, kept.refs(below.schema)), carried

    def _push_union(self, plan: nodes.Union) -> tuple[Plan, Carried]:
        common = self._common_columns()
        return nodes.Union(self._push_inputs(plan, common)), common

    def _push_recursion(self, plan: nodes.RecursiveUnion) -> tuple[Plan, Carried]:
        """The working table carries the domain from one step to the next."""
        from tabular.query.planner.recursive_cte import WorkingRows

        common = self._common_columns()
        schema = Schema({**plan.schema, **{x.name: x.type for x in common.values()}})
        table = WorkingRows(getattr(plan.table, "name", ""), schema)
        self._working[plan.table] = nodes.WorkingTable(table), common
        self._dependent |= dict.fromkeys(plan.varying_nodes(), True)
        return plan.replace(table=table).with_inputs(*self._push_inputs(plan, common)), common

    def _common_columns(self) -> Carried:
        return {x: Ref(x.type, self._names.fresh("$domain")) for x in self._arguments}

    def _push_inputs(self, plan: Plan, common: Carried) -> tuple[Plan, ...]:
        return tuple(
            nodes.Project(
                part, part.refs(plan.schema) | {common[x].name: carried[x] for x in common}
            )
            for part, carried in map(self._push, plan.inputs)
        )

    def _push_join(self, plan: nodes.Binary) -> tuple[Plan, Carried]:
        kind = plan.kind if isinstance(plan, nodes.Join) else "asof"
        on_left = self.is_dependent(plan.left) or self.reads_outer(plan.left_keys)
        on_right = self.is_dependent(plan.right) or self.reads_outer(plan.right_keys)
        if not isinstance(plan, nodes.Join) and (on_right or self.reads_outer(terms_of(plan))):
            raise SchemaError("an ASOF JOIN that depends on an outer query is not supported")
        on_left = on_left or kind != "inner" or not on_right
        left, by_left = self._push(plan.left) if on_left else (plan.left, {})
        right, by_right = self._push(plan.right) if on_right or kind == "full" else (plan.right, {})
        carried = by_left or by_right
        if not isinstance(plan, nodes.Join):
            return plan.with_inputs(left, right), carried
        keys = [
            JoinKey(rewrite(a, by_left.get), rewrite(b, by_right.get), k in plan.nulls_equal)
            for k, (a, b) in enumerate(zip(plan.left_keys, plan.right_keys, strict=True))
        ]
        keys += _same_values(by_left, by_right) if by_left and by_right else []
        parts = calls.parts_of(rewrite(plan.condition, carried.get)) if plan.condition else ()
        joined = JoinSpec(right, keys).narrow(left, parts).join(left, plan.kind, plan.mark)
        if kind != "full":
            return joined, carried
        either = {by_left[x].name: calls.coalesce(by_left[x], by_right[x]) for x in by_left}
        return nodes.Project(joined, joined.refs(plan.schema) | either), carried


def used_outers(plan: Plan, arguments: Mapping[Term, Term]) -> Mapping[Term, Term]:
    """Without the columns that were only read for an aggregate of the outer query."""
    if not any(contains(term, Reduce) for term in arguments.values()):
        return arguments
    read = {part for node in nodes.walk_plan(plan) for part in walk(*terms_of(node))}
    return {outer: term for outer, term in arguments.items() if outer in read}


def is_draw(plan: Plan) -> bool:
    return isinstance(plan, nodes.Windows) and any(x.startswith(DRAW_PREFIX) for x in plan.windows)


def shared(plan: Plan) -> Plan:
    return plan if isinstance(plan, nodes.Shared | nodes.Source) else nodes.Shared(plan)


def or_empty(column: Term, aggregate: Reduce) -> Term:
    """An aggregate's column after a left join, in which a missing group is an empty one."""
    empty = aggregate.declaration.of_no_rows
    return column if empty is None else calls.coalesce(column, constant(empty))


def _same_values(left: Carried, right: Carried) -> list[JoinKey]:
    return [JoinKey(left[outer], right[outer], True) for outer in left]


def _map_terms(plan: Plan, change: Callable[[Term], Term]) -> Plan:
    """A node of one input with its terms changed."""
    match plan:
        case nodes.Windows():
            return replace(
                plan, windows={n: x.map_children(change) for n, x in plan.windows.items()}
            )
        case nodes.Sort():
            return replace(plan, keys=tuple(k._replace(term=change(k.term)) for k in plan.keys))
    return map_terms(plan, change)
