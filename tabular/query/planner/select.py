"""Planning a SELECT: its clauses are all bound first, then become nodes in the order they run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from sqlglot import exp

from tabular.plan import calls, nodes
from tabular.plan.nodes import Plan
from tabular.plan.terms import Reduce, Ref, SortKey, Term, Window, contains, find, walk
from tabular.query.binder.expressions import Binder, forbid, position
from tabular.query.binder.placeholders import Unnest
from tabular.query.binder.scope import Binding, NameGenerator, OuterContext, Relation, Scope
from tabular.query.binder.select_list import Outputs, bind_outputs, expand_columns
from tabular.query.errors import QueryError
from tabular.query.functions.nested import is_json
from tabular.query.planner.from_clause import plan_from, plan_sample
from tabular.query.planner.grouping_sets import KeySet, Ungrouped, key_sets, plan_group_by
from tabular.query.planner.order_limit import key_terms, plan_limit, sort_keys
from tabular.query.planner.placeholder_lowering import lower_placeholders, lower_windows, where


@dataclass
class _Clauses:
    """The terms that are computed after GROUP BY. `having` and `qualify` have one or none."""

    outputs: list[Term]
    having: list[Term]
    qualify: list[Term]
    order: list[Term]
    distinct_on: list[Term]

    @property
    def terms(self) -> list[Term]:
        return [term for clause in vars(self).values() for term in clause]

    def lower(self, step: Callable[[Sequence[Term]], tuple[Plan, list[Term]]]) -> Plan:
        """Take a step that adds nodes to the plan and rewrites the terms to read them."""
        plan, terms = step(self.terms)
        rest = iter(terms)
        for clause in vars(self).values():
            clause[:] = islice(rest, len(clause))
        return plan


def plan_select(select: exp.Select, context: OuterContext) -> Relation:
    names = context.statement.names
    plan, fields = plan_from(select, context)
    plan = plan_sample(plan, select, context)
    scope = Scope(context, fields, windows=_named_windows(select))
    outputs = bind_outputs(select, scope)
    scope = replace(scope, aliases=outputs.aliases)
    for condition in _condition(select, "where", Binder(scope)):
        plan = where(plan, condition, names)

    sets = _key_sets(select, outputs, Binder(scope))
    clauses, order = _bind_clauses(select, outputs, scope, sets)
    if sets is not None or clauses.having or find(clauses.terms, Reduce):
        try:
            plan = clauses.lower(lambda terms: plan_group_by(plan, sets or [()], terms, names))
        except Ungrouped as error:
            raise _not_a_key(error.column, select, fields) from None
    if clauses.having:
        plan = where(plan, clauses.having.pop(), names)
    plan = clauses.lower(lambda terms: lower_windows(plan, terms, names))
    if clauses.qualify:
        plan = where(plan, clauses.qualify.pop(), names)
    plan = clauses.lower(lambda terms: lower_placeholders(plan, terms, names))

    order = [key._replace(term=term) for key, term in zip(order, clauses.order, strict=True)]
    labels = [each.name for each in outputs.fields]
    if select.args.get("distinct"):
        plan, order = _distinct(plan, clauses, order, labels, names)
    plan = plan_limit(nodes.Sort(plan, tuple(order)) if order else plan, select, context)
    plan, columns = _as_columns(plan, clauses.outputs, labels, names)
    pairs = zip(outputs.fields, columns, strict=True)
    return Relation(plan, [Binding(x.name, term, is_json=is_json(x.term)) for x, term in pairs])


def _named_windows(select: exp.Select) -> list[exp.Window]:
    windows: dict[str, exp.Window] = {}
    for window in select.args.get("windows") or ():
        if windows.setdefault(window.name.lower(), window) is not window:
            raise QueryError(f"two windows are named {window.name!r}", window)
    return list(windows.values())


def _condition(select: exp.Select, clause: str, binder: Binder) -> list[Term]:
    if not (node := select.args.get(clause)):
        return []
    parts = expand_columns(node.this, binder) if clause == "where" else [node.this]
    terms = [binder.condition(part.unalias() if part is not node.this else part) for part in parts]
    terms = [calls.all_of(terms)] if len(terms) > 1 else terms
    refused = {"where": (), "having": (Window, Unnest), "qualify": (Unnest,)}[clause]
    forbid(terms, node, clause.upper(), *refused)
    return terms


def _key_sets(select: exp.Select, outputs: Outputs, binder: Binder) -> list[KeySet] | None:
    if not (group := select.args.get("group")):
        return None
    is_all = group.args.get("all") and not group.expressions
    if is_all or group.expressions == [exp.Star()]:
        terms = (each.term for each in outputs.fields)
        sets = [tuple(x for x in terms if contains(x, Ref) and not contains(x, (Reduce, Window)))]
        if not sets[0]:
            return None
    elif group.args.get("all") is not None or not group.expressions:
        raise QueryError("GROUP BY needs ALL or some keys, and nothing else", group, "GROUP")
    else:

        def key(node: exp.Expr) -> Term:
            bare = node.unnest() if isinstance(node, exp.Paren) else node
            if isinstance(bare, exp.Literal) and bare.is_int:
                return outputs.fields[position(bare, len(outputs.fields))].term
            return binder.term(node)

        sets = key_sets(group.expressions, key)
    forbid([key for keys in sets for key in keys], group, "GROUP BY", Reduce, Window)
    return sets


def _bind_clauses(
    select: exp.Select, outputs: Outputs, scope: Scope, sets: list[KeySet] | None
) -> tuple[_Clauses, list[SortKey]]:
    terms = [each.term for each in outputs.fields]
    if sets or select.args.get("having") or find(terms, Reduce):
        # A column that is not a key is out of reach here, so an alias of its name is what is meant.
        keys = {key for keys in sets or () for key in keys}
        free = [x for x in outputs.aliases if not any(y.term in keys for y in scope.alike(x.name))]
        scope = replace(scope, preferred=[x for x in free if scope.alike(x.name)], keys=keys)
    binder = Binder(scope)
    order = sort_keys(select, outputs, binder)
    on = select.args.get("distinct") and select.args["distinct"].args.get("on")
    distinct_on = [
        term for node in (on.expressions if on else ()) for term in key_terms(node, outputs, binder)
    ]
    having, qualify = (_condition(select, clause, binder) for clause in ("having", "qualify"))
    return _Clauses(terms, having, qualify, [key.term for key in order], distinct_on), order


def _not_a_key(column: Ref, select: exp.Select, fields: Sequence[Binding]) -> QueryError:
    name = next((each.name for each in fields if column in walk(each.term)), column.name)
    clauses = [*select.expressions, *map(select.args.get, ("having", "qualify", "order"))]
    uses = [
        use
        for clause in filter(None, clauses)
        for use in clause.find_all(exp.Column)
        if use.name.lower() == name.lower()
    ]
    uses.sort(key=lambda use: use.find_ancestor(exp.Anonymous) is not None)
    reason = (
        f"column {name!r} must be in GROUP BY or inside an aggregate, such as any_value({name})"
    )
    return QueryError(reason, uses[0] if uses else select.expressions[0])


def _distinct(
    plan: Plan, clauses: _Clauses, order: list[SortKey], labels: Sequence[str], names: NameGenerator
) -> tuple[Plan, list[SortKey]]:
    """Keeps the first row of each key, in the order of the ORDER BY."""
    stems = [*labels, *["$key"] * (len(clauses.terms) - len(labels))]
    plan = clauses.lower(lambda terms: _as_columns(plan, terms, stems, names))
    order = [key._replace(term=term) for key, term in zip(order, clauses.order, strict=True)]
    keys = clauses.distinct_on or clauses.outputs
    if order and not {*clauses.outputs, *clauses.order} <= set(keys):
        plan = nodes.Sort(plan, tuple(order))
    columns = dict.fromkeys(key.name for key in keys if isinstance(key, Ref))
    return nodes.Distinct(plan, tuple(columns)), order


def _as_columns(
    plan: Plan, terms: Sequence[Term], stems: Sequence[str], names: NameGenerator
) -> tuple[Plan, list[Term]]:
    columns: dict[Term, str] = {}
    for term, stem in zip(terms, stems, strict=True):
        if term not in columns:
            columns[term] = term.name if type(term) is Ref else names.fresh(stem)
    projected = nodes.Project(plan, {name: term for term, name in columns.items()})
    return projected, [Ref(term.type, columns[term]) for term in terms]
