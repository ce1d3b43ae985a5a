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
from tabular.plan.aggregate_terms import aggregate, as_combinable, combine_parts
from tabular.plan.literals import constant
from tabular.plan.nodes import Plan
from tabular.plan.terms import Call, Const, Reduce, Ref, SortKey, Term, find, rewrite
from tabular.plan.window_terms import window
from tabular.query.binder.placeholders import Refined
from tabular.query.binder.scope import NameGenerator, OuterRef
from tabular.query.planner.decorrelation import or_empty, shared
from tabular.query.planner.join_conditions import JoinKey, JoinSpec
from tabular.query.planner.placeholder_lowering import lower_placeholders

KeySet: TypeAlias = tuple[Term, ...]

_MOST_SETS = 4096
_MOST_SETS_COMBINED = 256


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
    reduces = find(terms, Reduce)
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
    computed = {
        columns[x].name: inputs[columns[x].name] for x in reduces if x.function != "grouping"
    }
    by = [{columns[key].name: inputs[columns[key].name] for key in chosen} for chosen in sets]
    values: dict[str, Term] = {}
    if len(sets) == 1:
        grouped = [_plan_aggregates(plan, by[0], computed, names)]
    else:
        grouped, values = _plan_sets(plan, by, computed, names)
    if len(sets) == 1 and len(computed) == len(reduces):
        return grouped[0], results
    parts = [
        nodes.Project(
            part,
            {
                column.name: values.get(column.name)
                or (column if column.name in part.schema else _absent(term, keys, chosen))
                for term, column in columns.items()
            },
        )
        for part, chosen in zip(grouped, sets, strict=True)
    ]
    return parts[0] if len(parts) == 1 else nodes.Union(tuple(parts)), results


def _plan_sets(
    plan: Plan,
    sets: Sequence[Mapping[str, Term]],
    reduces: Mapping[str, Term],
    names: NameGenerator,
) -> tuple[list[Plan], dict[str, Term]]:
    """The groups of each set of keys, and the aggregates that are formulas of their columns.

    Where aggregates can be combined, a set is computed from the groups of the next finer one.
    """
    parts: dict[str, Reduce] = {}

    def column(part: Term) -> Term | None:
        if not isinstance(part, Reduce):
            return None
        parts[name := names.fresh(_stem(part))] = part
        return Ref(part.type, name)

    formulas = {name: as_combinable(x) for name, x in reduces.items()}
    if len(sets) > _MOST_SETS_COMBINED or None in formulas.values():
        plan = shared(plan)
        return [_plan_aggregates(plan, keys, reduces, names) for keys in sets], {}
    values = {name: rewrite(x, column) for name, x in formulas.items() if x}
    parts = parts or {names.fresh("$len"): Reduce(dtypes.int64, "len", ())}
    totals = {name: combine_parts(x, Ref(x.type, name)) for name, x in parts.items()}
    plan = shared(plan)  # the optimiser drops it again if only one set reads it
    done: dict[frozenset[str], Plan] = {}
    for keys in sorted(sets, key=len, reverse=True):
        finer = next((done[x] for x in reversed(done) if x > keys.keys()), None)
        if frozenset(keys) not in done:
            done[frozenset(keys)] = nodes.Shared(
                nodes.Aggregate(finer, finer.refs(keys), totals)
                if finer
                else nodes.Aggregate(plan, keys, parts)
            )
    # Over no rows, the set without keys still has its group.
    filled: dict[Term, Term] = {
        (ref := Ref(x.type, name)): or_empty(ref, x) for name, x in parts.items()
    }
    values = {name: rewrite(value, filled.get) for name, value in values.items()}
    return [done[frozenset(keys)] for keys in sets], values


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
    """Aggregates that need other rows, or another order of them, are computed apart and joined."""
    apart: dict[tuple[tuple[SortKey, ...], tuple[Term, ...]], dict[str, Reduce]] = {}
    for name, term in (
        reduces or ({} if keys else {names.fresh("$len"): aggregate("len")})
    ).items():
        assert isinstance(term, Reduce)
        order = term.order_by if isinstance(term, Refined) else ()
        apart.setdefault((order, _distinct_values(term)), {})[name] = term
    plan = shared(plan) if len(apart) > 1 else plan
    result: Plan | None = None
    for (order, distinct), aggregates in apart.items() or [(((), ()), {})]:
        own = keys if result is None else {names.fresh(name): x for name, x in keys.items()}
        right = (
            _plan_distinct_aggregates(plan, own, aggregates, distinct, names)
            if distinct
            else _plan_ordered_aggregates(plan, own, aggregates, order, names)
        )
        if result is not None:
            pairs = zip(result.refs(keys).values(), right.refs(own).values(), strict=True)
            right = JoinSpec(right, [JoinKey(a, b, True) for a, b in pairs]).join(result, "inner")
        result = right
    assert result is not None
    return result


def _distinct_values(term: Reduce) -> tuple[Term, ...]:
    """For a DISTINCT aggregate that sees no order, the terms of which it needs each value once."""
    if not isinstance(term, Refined) or term.declaration.order_sensitive:
        return ()
    values = (*term.distinct, *filter(None, [term.where]))
    known = dict.fromkeys(values, constant(None))
    others = (rewrite(x, known.get) for x in term.arguments)
    return () if any(x.reads_columns for x in others) else values


def _plan_distinct_aggregates(
    plan: Plan,
    keys: Mapping[str, Term],
    reduces: Mapping[str, Reduce],
    distinct: tuple[Term, ...],
    names: NameGenerator,
) -> Plan:
    """Two levels: the rows are grouped by the values too, and those groups are aggregated."""
    columns: dict[Term, Ref] = {x: Ref(x.type, names.fresh("$distinct")) for x in distinct}
    groups = nodes.Aggregate(plan, {**keys, **{ref.name: x for x, ref in columns.items()}}, {})
    aggregates = {
        name: Reduce(x.type, x.function, x.arguments, x.options, x.where).map_children(
            lambda child: rewrite(child, columns.get)
        )
        for name, x in reduces.items()
    }
    return nodes.Aggregate(groups, groups.refs(keys), aggregates)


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
