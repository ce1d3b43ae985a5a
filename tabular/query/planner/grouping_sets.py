"""GROUP BY, with GROUPING SETS, ROLLUP and CUBE, and the aggregates above it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations, product
from typing import TypeAlias

from sqlglot import exp

from tabular import dtypes
from tabular.errors import LimitError, SchemaError
from tabular.plan import calls, nodes
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.literals import constant
from tabular.plan.nodes import Plan
from tabular.plan.terms import Call, Const, Reduce, Ref, SortKey, Term, rewrite, walk
from tabular.plan.window_terms import window
from tabular.query.binder.placeholders import Refined
from tabular.query.binder.scope import NameGenerator, OuterRef
from tabular.query.planner.decorrelation import shared
from tabular.query.planner.join_conditions import JoinKey, JoinSpec
from tabular.query.planner.placeholder_lowering import lower_placeholders

KeySet: TypeAlias = tuple[Term, ...]

_MOST_SETS = 4096


class Ungrouped(SchemaError):
    """A column is used above GROUP BY that is neither a key nor inside an aggregate."""

    def __init__(self, column: Ref) -> None:
        super().__init__(column.name)
        self.column = column


def key_sets(items: Sequence[exp.Expr], bind: Callable[[exp.Expr], Term]) -> list[KeySet]:
    """The sets of keys that the items of a GROUP BY stand for."""

    def keys(node: exp.Expr) -> KeySet:
        return tuple(map(bind, node.expressions if isinstance(node, exp.Tuple) else [node]))

    def choices(node: exp.Expr) -> Iterator[KeySet]:
        if isinstance(node, exp.GroupingSets):
            return chain.from_iterable(map(choices, node.expressions))
        if not isinstance(node, exp.Rollup | exp.Cube):
            return iter([keys(node)])
        parts = list(map(keys, node.expressions))
        sizes = range(len(parts), -1, -1)
        if isinstance(node, exp.Rollup):
            return (sum(parts[:size], ()) for size in sizes)
        return (sum(chosen, ()) for size in sizes for chosen in combinations(parts, size))

    return _limit_sets(
        sum(chosen, ()) for chosen in product(*(_limit_sets(choices(item)) for item in items))
    )


def _limit_sets(sets: Iterator[KeySet]) -> list[KeySet]:
    found = [each for each, _ in zip(sets, range(_MOST_SETS + 1), strict=False)]
    if len(found) > _MOST_SETS:
        raise LimitError(f"GROUP BY can have at most {_MOST_SETS} grouping sets")
    return found


def plan_group_by(
    plan: Plan, sets: Sequence[KeySet], terms: Sequence[Term], names: NameGenerator
) -> tuple[Plan, list[Term]]:
    """A row for each group, and the terms as they read those rows."""
    keys = list(dict.fromkeys(chain(*sets)))
    reduces = [part for part in walk(*terms) if isinstance(part, Reduce)]
    plan, plain = lower_placeholders(plan, [*keys, *reduces], names)
    columns: dict[Term, Ref] = {
        term: term if type(term) is Ref else Ref(term.type, names.fresh(_stem(term)))
        for term in (*keys, *reduces)
    }
    inputs = {columns[term].name: x for term, x in zip((*keys, *reduces), plain, strict=True)}

    def above(part: Term) -> Term | None:
        if isinstance(part, Const) or (isinstance(part, OuterRef) and part not in columns):
            return part
        if isinstance(part, Ref) and part not in columns:
            raise Ungrouped(part)
        if part not in columns and (guarded := _without_guards(part)) and guarded[0] in keys:
            return calls.only_if(columns[guarded[0]], rewrite(guarded[1], above))
        return columns.get(part)

    results = [rewrite(term, above) for term in terms]
    plan = shared(plan) if len(sets) > 1 else plan
    parts = []
    for chosen in sets:
        computed = [columns[x].name for x in reduces if x.function != "grouping"]
        by = {columns[key].name: inputs[columns[key].name] for key in chosen}
        part = _plan_aggregates(plan, by, {name: inputs[name] for name in computed}, names)
        if len(sets) > 1 or len(computed) < len(reduces):
            filled = {
                column.name: column if column.name in part.schema else _absent(term, keys, chosen)
                for term, column in columns.items()
            }
            part = nodes.Project(part, filled)
        parts.append(part)
    return parts[0] if len(parts) == 1 else nodes.Union(tuple(parts)), results


def _without_guards(term: Term) -> tuple[Term, Term] | None:
    """A call that a CASE keeps from some rows: as it was written, and the condition on it."""

    def is_guard(part: Term) -> bool:
        return isinstance(part, Call) and part.function == "only_if"

    conditions = []
    first = term.children[0] if term.fails_itself else term
    while first is not term and is_guard(first):
        first, condition = first.children
        conditions.append(condition)

    def bare(part: Term) -> Term | None:
        is_ours = is_guard(part) and part.children[1] in conditions
        return rewrite(part.children[0], bare) if is_ours else None

    return (rewrite(term, bare), calls.all_of(conditions)) if conditions else None


def _stem(term: Term) -> str:
    return f"${term.function}" if isinstance(term, Reduce) else "$key"


def _absent(term: Term, keys: Sequence[Term], chosen: KeySet) -> Term:
    """A key that this set lacks, or GROUPING(), which has a bit for each key that it lacks."""
    if not isinstance(term, Reduce):
        return constant(None, term.type)
    if not 0 < len(term.arguments) < 64 or any(key not in keys for key in term.arguments):
        raise SchemaError("the arguments of GROUPING must be keys of the GROUP BY")
    bits = "".join("0" if key in chosen else "1" for key in term.arguments)
    return constant(int(bits, 2), dtypes.int64)


def _plan_aggregates(
    plan: Plan, keys: Mapping[str, Term], reduces: Mapping[str, Term], names: NameGenerator
) -> Plan:
    """Aggregates that need the rows in different orders are computed apart, and joined."""
    by_order: dict[tuple[SortKey, ...], dict[str, Reduce]] = {}
    for name, term in (
        reduces or ({} if keys else {names.fresh("$len"): aggregate("len")})
    ).items():
        assert isinstance(term, Reduce)
        by_order.setdefault(term.order_by if isinstance(term, Refined) else (), {})[name] = term
    plan = shared(plan) if len(by_order) > 1 else plan
    (order, aggregates), *others = by_order.items() or [((), {})]
    result = _plan_ordered_aggregates(plan, keys, aggregates, order, names)
    for order, aggregates in others:
        again = {names.fresh(name): term for name, term in keys.items()}
        right = _plan_ordered_aggregates(plan, again, aggregates, order, names)
        pairs = [
            JoinKey(result.ref(a), right.ref(b), True) for a, b in zip(keys, again, strict=True)
        ]
        result = JoinSpec(right, pairs).join(result, "inner")
    return result


def _plan_ordered_aggregates(
    plan: Plan,
    keys: Mapping[str, Term],
    reduces: Mapping[str, Reduce],
    order: tuple[SortKey, ...],
    names: NameGenerator,
) -> Plan:
    def plain(term: Reduce) -> Reduce:
        if not isinstance(term, Refined):
            return term
        conditions = [] if term.where is None else [term.where]
        if term.distinct:
            alike = (*keys.values(), *term.distinct, *conditions)
            number = replace(window("row_number"), partition_by=alike)
            conditions.append(calls.compare("==", number, constant(1)))
        where = calls.all_of(conditions) if conditions else None
        return Reduce(term.type, term.function, term.arguments, term.options, where)

    plan = nodes.Sort(plan, order) if order else plan
    plan, terms = lower_placeholders(plan, list(map(plain, reduces.values())), names)
    pairs = zip(reduces, terms, strict=True)
    return nodes.Aggregate(plan, keys, {name: x for name, x in pairs if isinstance(x, Reduce)})
