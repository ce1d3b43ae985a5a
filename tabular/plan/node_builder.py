"""The logical plan builder: puts terms into nodes, extracting their aggregates and windows."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Container, Iterable, Mapping, Sequence
from decimal import Decimal
from itertools import count
from typing import Any

from tabular import dtypes
from tabular.column import Schema, types
from tabular.column.attrs_merge import stack_attrs
from tabular.errors import SchemaError
from tabular.functions.supertype import common_type
from tabular.plan import calls, nodes, window_terms
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.coercion import cast_losslessly
from tabular.plan.literals import constant
from tabular.plan.nodes import Plan
from tabular.plan.terms import (
    Items,
    Reduce,
    Ref,
    SortKey,
    Term,
    Window,
    contains,
    find,
    inputs_first,
    rewrite,
)

_ANY_INTEGER = types.Decimal(20, 0)
_PLAIN_KEYS = (*dtypes.INTEGERS, types.string, types.date)


def unused_name(stem: str, *taken: Container[str]) -> str:
    """A name for a column that only the plan sees."""

    def is_free(number: int) -> bool:
        return not any(f"${stem}{number}" in group for group in taken)

    # Numbers are mostly taken from 1 up, and trying each in turn would be quadratic in a wide plan.
    free = next(filter(is_free, (1 << bits for bits in count())))
    return f"${stem}{bisect_left(range(free), True, free // 2 + 1, key=is_free)}"


def project(plan: Plan, terms: Mapping[str, Term]) -> Plan:
    """A row for each input row. An aggregate is taken over all rows and repeated."""
    plan, plain = _extract_windows(plan, terms.values())
    return nodes.Project(plan, dict(zip(terms, plain, strict=True)))


def select(plan: Plan, terms: Mapping[str, Term]) -> Plan:
    """As `project`, but aggregates and constants alone give one row, and `Items` their own."""
    if any(contains(term, Items) for term in terms.values()):
        from tabular.plan.sequence_terms import has_rows, select_items

        return (project if has_rows([*terms.values()]) else select_items)(plan, terms)
    if terms and not any(map(varies_by_row, terms.values())):
        return summarise(plan, {}, terms)
    return project(plan, terms)


def filter_rows(plan: Plan, condition: Term) -> Plan:
    source, (plain,) = _extract_windows(plan, [calls.as_condition(condition)])
    # A loop's filters share a node, until rebuilding its condition for each would be quadratic.
    if isinstance(source, nodes.Filter) and not source.condition.is_large:
        plain, source = calls.all_of([*calls.parts_of(source.condition), plain]), source.input
    return _project_schema(nodes.Filter(source, plain), plan.schema)


def sort(plan: Plan, keys: Sequence[SortKey]) -> Plan:
    source, terms = _extract_windows(plan, (key.term for key in keys))
    plain = tuple(key._replace(term=term) for key, term in zip(keys, terms, strict=True))
    return _project_schema(nodes.Sort(source, plain), plan.schema) if keys else plan


def summarise(
    plan: Plan, keys: Mapping[str, Term], terms: Mapping[str, Term], maintain_order: bool = False
) -> Plan:
    """The keys, then the terms, for each group. A term that varies by row becomes a list."""
    if repeated := keys.keys() & terms.keys():
        raise SchemaError(f"two columns are named {repeated.pop()!r}; rename one with alias()")
    reduces: dict[Reduce, str] = {}

    def extract(part: Term) -> Term | None:
        if not isinstance(part, Reduce):
            return None
        return Ref(part.type, reduces.setdefault(part, unused_name(f"agg{len(reduces)}_", keys)))

    listed = {name: as_list(x) if varies_by_row(x) else x for name, x in terms.items()}
    results = {name: rewrite(term, extract) for name, term in listed.items()}
    plan, key_terms = _extract_windows(plan, keys.values())
    # An aggregate or a window inside an aggregate works within the group.
    placed = [r.map_children(lambda child: window_terms.over(child, key_terms)) for r in reduces]
    plan, children = _extract_windows(plan, (child for r in placed for child in r.children))
    plain = dict(zip((child for r in placed for child in r.children), children, strict=True))
    aggregates = {
        name: r.map_children(plain.__getitem__)
        for r, name in zip(placed, reduces.values(), strict=True)
    }
    grouped = nodes.Aggregate(
        plan, dict(zip(keys, key_terms, strict=True)), aggregates, maintain_order
    )
    return nodes.Project(grouped, grouped.refs(keys) | results)


def as_list(term: Term) -> Term:
    """A list for each group of a term that varies by row."""
    if not contains(term, Items):
        return aggregate("list", term)
    from tabular.plan.sequence_terms import implode

    return implode(term)


def reduce_rows(name: str, *arguments: Term, **options: Any) -> Term:
    """An aggregate of what an `Expr` gives, which may be fewer or more than the frame's rows."""
    if not any(contains(x, (Items, Reduce)) for x in arguments):
        return aggregate(name, *arguments, **options)
    from tabular.plan.sequence_terms import as_sequence, reduce_items

    if not any(map(varies_by_row, arguments)):
        arguments = tuple(map(as_sequence, arguments))
    if not any(map(varies_by_row, arguments)):
        hint = "; explode() gives its items" if isinstance(arguments[0].type, types.List) else ""
        raise SchemaError(
            f"cannot take the {name} of an aggregate, which is already one value{hint}"
        )
    return reduce_items(name, arguments, options)


def varies_by_row(term: Term) -> bool:
    if not contains(term, Reduce):
        return contains(term, (Ref, Window, Items))
    outside = inputs_first(term, lambda part: () if isinstance(part, Reduce) else part.children)
    return any(isinstance(part, Ref | Window | Items) for part in outside)


def union(plans: Sequence[Plan], names: Sequence[str]) -> Plan:
    """The plans end to end, matched by column name; one that lacks a column gives nulls."""
    kinds = {}
    for name in names:
        try:
            kinds[name] = common_type(*(plan.schema[name] for plan in plans if name in plan.schema))
        except SchemaError as error:
            raise SchemaError(f"column {name!r}: {error}") from None

    def parts(plan: Plan) -> Sequence[Plan]:
        if plan.schema == kinds:
            return plan.parts if isinstance(plan, nodes.Union) else [plan]
        terms = {name: plan.ref(name) if name in plan.schema else constant(None) for name in names}
        return [
            nodes.Project(plan, {name: cast_losslessly(terms[name], kinds[name]) for name in names})
        ]

    # An empty frame, such as a loop starts from, has no rows to be mislabelled.
    filled = [plan for plan in plans if not isinstance(plan, nodes.Source) or len(plan.batch)]
    labels = stack_attrs(kinds, (plan.schema for plan in filled or plans), "these frames")
    return nodes.Union(tuple(part for plan in plans for part in parts(plan)), labels)


def join_keys(left: Term, right: Term) -> tuple[Term, Term]:
    """A pair of keys in the one type in which a join compares them as `==` does."""
    left, right = row_by_row(left, "a join's key"), row_by_row(right, "a join's key")
    if isinstance(left, Ref) and isinstance(right, Ref) and left.type is right.type in _PLAIN_KEYS:
        return left, right
    try:
        equality = calls.compare("==", left, right)
        sides = equality.children or (left, right)
        if all(getattr(side.type, "is_integer", False) for side in sides):
            kinds = [dtypes.as_dtype(side.type) for side in sides]
            if dtypes.promote(*kinds).is_float:  # uint64 beside a signed key
                sides = tuple(calls.cast(side, _ANY_INTEGER) for side in sides)
        elif _rounds(*sides):
            sides = tuple(map(_as_whole_number, sides))
        left, right = calls.unify(sides)
    except SchemaError:
        from tabular.plan.explain import show

        described = " with ".join(f"{show(key)} ({key.type})" for key in (left, right))
        raise SchemaError(f"cannot join {described}; cast one of them") from None
    return left, right


def _rounds(left: Term, right: Term) -> bool:
    return calls.rounds_beside(left.type, right.type) or calls.rounds_beside(right.type, left.type)


def _as_whole_number(key: Term) -> Term:
    """A number as a decimal. Those that equal no 64-bit integer become one beyond them all."""
    if getattr(key.type, "is_integer", False):
        return calls.cast(key, _ANY_INTEGER)
    cases: list[tuple[Term, Term]] = [(calls.is_null(key), constant(None))]
    for dtype in (dtypes.int64, dtypes.uint64):
        whole = calls.cast(key, dtype, strict=False)
        cases.append((calls.compare("==", whole, key), calls.cast(whole, _ANY_INTEGER)))
    return calls.first_case(cases, constant(Decimal(10**20 - 1), _ANY_INTEGER))


def _project_schema(plan: Plan, schema: Schema) -> Plan:
    return plan if len(plan.schema) == len(schema) else nodes.Project(plan, plan.refs(schema))


def _extract_windows(plan: Plan, terms: Iterable[Term]) -> tuple[Plan, list[Term]]:
    """The plan with a column for each window and aggregate, and the terms that read those."""
    plain = list(terms)
    if not any(contains(term, (Reduce, Window, Items)) for term in plain):
        return plan, plain
    plain = [window_terms.within(window_terms.without_items(term)) for term in plain]
    while innermost := list(filter(_is_innermost_window, find(plain, Window))):
        named: dict[str, Window] = {}
        for part in innermost:
            assert isinstance(part, Window)
            named[unused_name("window", plan.schema, named)] = part
        plan = nodes.Windows(plan, named)
        refs: dict[Term, Term] = {part: plan.ref(name) for name, part in named.items()}
        plain = [rewrite(term, refs.get) for term in plain]
    return plan, plain


def _is_innermost_window(term: Term) -> bool:
    return not any(contains(x, Window) for x in term.children)


def asof_keys(left: Term, right: Term) -> tuple[Term, Term]:
    """The positions of an as-of join, as numbers or times of one type."""
    if _rounds(left, right):
        kind = common_type(left.type, right.type)
        left, right = cast_losslessly(left, kind), cast_losslessly(right, kind)
    left, right = join_keys(left, right)
    if not calls.is_scalar(left.type) or getattr(left.type, "is_complex", False):
        raise SchemaError(f"an as-of join needs integers, floats or times, not {left.type}")
    return left, right


def row_by_row(term: Term, place: str) -> Term:
    """The term itself, unless it has an aggregate or a window."""
    if contains(term, (Reduce, Window, Items)):
        raise SchemaError(f"{place} cannot have an aggregate or a window; make that a column first")
    return term
