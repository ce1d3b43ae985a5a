"""The FROM clause: its items, and the joins between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sqlglot import exp

from tabular.column import Schema
from tabular.column.attrs_merge import join_attrs
from tabular.devices.stack import recursive
from tabular.errors import SchemaError, suggestion
from tabular.plan import calls, node_builder, nodes
from tabular.plan.literals import constant
from tabular.plan.nodes import Plan
from tabular.plan.terms import Ref, Term, contains, find, rewrite
from tabular.plan.window_terms import window
from tabular.query.binder.expressions import Binder, forbid
from tabular.query.binder.placeholders import Draw, Subquery
from tabular.query.binder.scope import (
    Binding,
    NameGenerator,
    OuterContext,
    Relation,
    Scope,
    SubqueryBoundary,
    distinct_names,
)
from tabular.query.errors import QueryError, at, unsupported
from tabular.query.functions.arguments import ONE_ROW, constant_of
from tabular.query.functions.conditional import compare
from tabular.query.parser.allowlist import CLAUSES_AROUND
from tabular.query.planner.decorrelation import Correlation
from tabular.query.planner.join_conditions import JoinKey, JoinSpec, reads_only
from tabular.query.planner.placeholder_lowering import lower_placeholders, where
from tabular.query.planner.table_refs import SERIES, plan_table

_ORDERINGS = ("<", "<=", ">", ">=")
_KINDS: dict[str, nodes.JoinKind] = {"left": "left", "full": "full", "semi": "semi", "anti": "anti"}


def plan_from(select: exp.Select, context: OuterContext) -> Relation:
    joins = select.args.get("joins") or []
    if source := select.args.get("from_"):
        return _plan_list(source.this, joins, context)
    if joins:
        raise QueryError("a join needs a FROM before it", joins[0])
    return Relation(ONE_ROW, [])


def _plan_list(first: exp.Expr, joins: Sequence[exp.Expr], context: OuterContext) -> Relation:
    """A comma binds less tightly than JOIN, though sqlglot gives them as one list."""
    chains: list[tuple[exp.Expr, list[exp.Expr]]] = [(first, [])]
    for join in joins:
        if any(value for name, value in join.args.items() if name != "this"):
            chains[-1][1].append(join)
        else:
            chains.append((join.this, []))
    relation = _plan_chain(*chains[0], context)
    for item, rest in chains[1:]:
        boundary, beside = Scope(context, relation.fields).inside()
        right = _plan_chain(item, rest, beside)
        with at(item):
            plan = _build_join(relation.plan, right.plan, "inner", [], boundary)
        relation = Relation(plan, [*relation.fields, *right.fields])
    return relation


def _plan_chain(first: exp.Expr, joins: Sequence[exp.Expr], context: OuterContext) -> Relation:
    relation = _plan_item(first, context)
    for join in joins:
        with at(join):
            relation = _plan_pivots(_plan_join(relation, join, context), join, context)
    return relation


@recursive
def _plan_item(node: exp.Expr, context: OuterContext) -> Relation:
    if joins := node.args.get("joins"):
        with _without(node, "joins"):
            return _plan_list(node, joins, context)
    if node.args.get("pivots") or node.args.get("sample"):
        with _without(node, "pivots", "sample"):
            relation = _plan_item(node, context)
        relation = _plan_pivots(relation, node, context)
        return relation._replace(plan=plan_sample(relation.plan, node, context))
    if (isinstance(node, exp.Subquery) and _is_parenthesised_join(node)) or (
        isinstance(node, exp.Lateral | exp.Table)
        and isinstance(node.this, exp.Subquery | exp.Values)
    ):
        relation = _plan_item(node.this, context)
    else:
        with at(node):
            relation = plan_table(node, context)
    if not (alias := node.args.get("alias")):
        return relation
    plan, fields = apply_alias(relation, alias)
    if isinstance(node.this, exp.Anonymous) and node.this.name.lower() in SERIES:
        fields = [fields[0]._replace(is_table=not alias.args.get("columns")), *fields[1:]]
    return Relation(plan, fields)


@contextmanager
def _without(node: exp.Expr, *clauses: str) -> Iterator[None]:
    taken = {name: node.args.pop(name) for name in clauses if name in node.args}
    try:
        yield
    finally:
        node.args.update(taken)


def _plan_pivots(relation: Relation, node: exp.Expr, context: OuterContext) -> Relation:
    for pivot in node.args.get("pivots") or ():
        from tabular.query.planner.pivot import plan_pivot

        relation = plan_pivot(relation, pivot, context)
        relation = (
            apply_alias(relation, pivot.args["alias"]) if pivot.args.get("alias") else relation
        )
    return relation


def plan_sample(plan: Plan, node: exp.Expr, context: OuterContext) -> Plan:
    """The rows that the TABLESAMPLE of a table, or the USING SAMPLE of a SELECT, leaves."""
    if not (sample := node.args.get("sample")):
        return plan

    def number(name: str, kind: type[Any]) -> Any:
        given = sample.args.get(name)
        if given and (value := constant_of(binder.term(given), kind, f"a sample's {name}")) >= 0:
            return value
        if given:
            raise SchemaError(f"a sample's {name} cannot be negative")
        return None

    with at(sample):
        binder = Binder(Scope(context))
        count, percent, seed = number("size", int), number("percent", float), number("seed", int)
        method = sample.text("method") or ("RESERVOIR" if percent is None else "SYSTEM")
        if method not in ("RESERVOIR", "BERNOULLI", "SYSTEM"):
            raise SchemaError(f"no sampling method {method}; use reservoir, bernoulli or system")
        if percent is None and method != "RESERVOIR":
            raise SchemaError(f"{method} sampling takes a percentage, not a number of rows")
        if percent is not None and not percent <= 100:
            raise SchemaError("a percentage is from 0 to 100")
    share = None if percent is None else percent / 100
    return nodes.Sample(
        plan,
        count,
        share,
        False,
        False,
        seed,
        "reservoir" if method == "RESERVOIR" else "bernoulli",
    )


def _is_parenthesised_join(node: exp.Subquery) -> bool:
    inner = node.this
    if any(map(node.args.get, CLAUSES_AROUND)):
        return False
    is_item = isinstance(inner, exp.Values) and any(
        map(inner.args.get, ("joins", "pivots", "sample"))
    )
    return is_item or isinstance(inner, exp.Subquery | exp.Table) or bool(inner.args.get("alias"))


def apply_alias(relation: Relation, alias: exp.Expr) -> Relation:
    """The relation under the name of a table, and perhaps with new names for its first columns."""
    fields = [each for each in relation.fields if not each.hidden]
    labels = [column.name for column in alias.args.get("columns") or ()]
    if len(labels) > len(fields):
        raise QueryError(f"this names {len(labels)} columns, but there are {len(fields)}", alias)
    labels += [each.name for each in fields[len(labels) :]]
    renamed = [
        Binding(name, each.term, alias.name, is_json=each.is_json)
        for name, each in zip(labels, fields, strict=True)
    ]
    return Relation(relation.plan, distinct_names(renamed))


def _plan_join(left: Relation, join: exp.Expr, context: OuterContext) -> Relation:
    method, kind = join.text("method").upper(), _kind(join)
    if method == "POSITIONAL":
        return _plan_positional_join(left, join, context)
    boundary, beside = Scope(context, left.fields).inside()
    right = _plan_item(join.this, beside)
    fields, conditions = [*left.fields, *right.fields], []
    if on := join.args.get("on"):
        conditions = calls.parts_of(Binder(Scope(context, fields)).condition(on))
        forbid(conditions, on, "ON")
        if (kind != "inner" or method == "ASOF") and find(conditions, Draw):
            raise unsupported("a random value in the ON of any join but an inner one", on)
    elif join.args.get("using") or method == "NATURAL":
        pairs = _shared_columns(left, right, join, context)
        conditions = [compare("==", a.term, b.term) for a, b in pairs]
        if method == "ASOF":
            conditions[-1] = compare(">=", pairs[-1][0].term, pairs[-1][1].term)
        fields = _merge_using_columns(fields, pairs, kind, context.statement.names)
        if kind == "right":
            right = _drop_unlike_units(right, left, [(b, a) for a, b in pairs])
        elif kind not in ("semi", "anti"):
            left = _drop_unlike_units(left, right, pairs)
    elif join.text("kind").upper() != "CROSS":
        raise SchemaError("this join needs ON or USING")
    build = _plan_asof_join if method == "ASOF" else _build_join
    plan = build(left.plan, right.plan, kind, conditions, boundary)
    return Relation(plan, left.fields if kind in ("semi", "anti") else fields)


def _plan_positional_join(left: Relation, join: exp.Expr, context: OuterContext) -> Relation:
    """Rows side by side, with nulls after the shorter table."""
    if join.args.get("on") or join.args.get("using"):
        raise SchemaError("a POSITIONAL JOIN has no condition")
    right, names = _plan_item(join.this, context), context.statement.names
    (a, row_a), (b, row_b) = (_number_rows(side.plan, names) for side in (left, right))
    plan = JoinSpec(b, [JoinKey(row_a, row_b)]).join(a, "full")
    return Relation(plan, [*left.fields, *right.fields])


def _number_rows(plan: Plan, names: NameGenerator) -> tuple[Plan, Ref]:
    """The plan with its rows' numbers, which are the same for all that read it."""
    numbered = nodes.Shared(
        nodes.Windows(plan, {(name := names.fresh("$row")): window("row_number")})
    )
    return numbered, numbered.ref(name)


def _kind(join: exp.Expr) -> str:
    method, side, kind = (join.text(part).lower() for part in ("method", "side", "kind"))
    if method == "positional" and not (side or kind):
        return "full"
    if method in ("", "natural", "asof"):
        if side and kind in ("", "outer"):
            return side
        if kind in ("semi", "anti") and side in ("", "left"):
            return kind
        if not side and (kind in ("", "inner") or (kind == "cross" and not method)):
            return "inner"
    raise unsupported(" ".join(filter(None, (method, side, kind, "join"))).upper(), join)


def _shared_columns(
    left: Relation, right: Relation, join: exp.Expr, context: OuterContext
) -> list[tuple[Binding, Binding]]:
    scopes = Scope(context, left.fields), Scope(context, right.fields)
    names = [name.name for name in join.args.get("using") or ()]
    if not names:
        names = [x.name for x in left.fields if not x.hidden and scopes[1].column(x.name)]
        if not names:
            raise SchemaError("the two sides of this NATURAL JOIN have no column in common")

    def column(scope: Scope, side: str, name: str) -> Binding:
        if found := scope.column(name):
            return found
        hint = suggestion(name, (each.name for each in scope.fields))
        raise SchemaError(f"the {side} side of this join has no column {name!r}{hint}")

    return [
        (column(scopes[0], "left", x), column(scopes[1], "right", x)) for x in dict.fromkeys(names)
    ]


def _merge_using_columns(
    fields: list[Binding], pairs: Sequence[tuple[Binding, Binding]], kind: str, names: NameGenerator
) -> list[Binding]:
    """The fields with one column in the place of each left one of these pairs."""
    for left, right in dict(pairs).items():
        term = right.term if kind == "right" else left.term
        term = calls.coalesce(term, right.term) if kind == "full" else term
        label, earlier = names.fresh("$using"), {left.using, right.using} - {""}
        before, fields = fields, []
        for each in before:
            if each == left:
                fields.append(Binding(each.name, term, using=label))
            if each in (left, right):
                fields += [] if each.using else [each._replace(hidden=True, using=label)]
            else:
                fields.append(each._replace(using=label) if each.using in earlier else each)
    return fields


def _drop_unlike_units(
    side: Relation, other: Relation, pairs: Sequence[tuple[Binding, Binding]]
) -> Relation:
    """The side whose keys stand for both, less any unit in which the other's keys differ."""
    plan, notes = side.plan, dict(side.plan.schema.column_attrs)
    for key, paired in pairs:
        if isinstance(key.term, Ref) and (own := notes.get(key.term.name)):
            theirs = other.plan.schema.column_attrs.get(getattr(paired.term, "name", ""), {})
            kept = join_attrs(own, theirs, f"key {key.name!r}")
            if not own.keys() <= kept.keys():
                notes[key.term.name] = {name: own[name] for name in own if name in kept}
                labels = Schema(plan.schema, plan.schema.attrs, notes)
                plan = nodes.Project(plan, {x: plan.ref(x) for x in plan.schema}, labels)
    return side._replace(plan=plan)


def _build_join(
    left: Plan, right: Plan, kind: str, conditions: list[Term], boundary: SubqueryBoundary
) -> Plan:
    names = boundary.scope.names
    if kind == "inner" and not (conditions or boundary.captured):
        return nodes.Join(left, right, (), ())
    if boundary.captured and kind in ("right", "full"):
        raise SchemaError(f"the right side of a {kind.upper()} JOIN cannot read the left side")
    if kind == "right":
        left, right, kind = right, left, "left"
    if kind != "inner" and any(
        all(_sides_read(x, left, right)) for x in find(conditions, Subquery)
    ):
        return _join_by_pairs(left, right, kind, conditions, boundary)
    if kind != "inner":
        left, right, conditions = _plan_on_subqueries(left, right, conditions, boundary)
    if boundary.captured and kind == "inner" and (plan := _inline_lateral(right, left, boundary)):
        return where(plan, calls.all_of(conditions), names) if conditions else plan
    correlation = Correlation(left, boundary.arguments, names)
    match = correlation.match(right)
    left = correlation.outer
    if kind != "inner":
        return match.narrow(left, conditions).join(left, _KINDS[kind])
    plain = [part for part in conditions if not contains(part, (Subquery, Draw))]
    match = match.narrow(left, plain)
    plan = match._replace(conditions=()).join(left, "inner")
    rest = [*match.conditions, *(part for part in conditions if part not in plain)]
    return where(plan, calls.all_of(rest), names) if rest else plan


def _sides_read(term: Term, *sides: Plan) -> list[bool]:
    return [any(name in side.schema for name in term.columns) for side in sides]


def _join_by_pairs(
    left: Plan, right: Plan, kind: str, conditions: list[Term], boundary: SubqueryBoundary
) -> Plan:
    """Any join as an inner one, whose pairs are then matched with the rows by their numbers."""
    names = boundary.scope.names
    left, left_row = _number_rows(left, names)
    right, right_row = _number_rows(right, names) if kind == "full" else (right, None)
    inner = _build_join(left, right, "inner", conditions, boundary)
    pairs = nodes.Project(inner, {(key := names.fresh("$row")): left_row, **right.refs()})
    match = JoinSpec(pairs, [JoinKey(left_row, pairs.ref(key))])
    if right_row is None:
        return match.join(left, _KINDS[kind])
    return _add_unmatched(match.join(left, "left"), left, right, right_row, "full", names)


def _add_unmatched(
    joined: Plan, left: Plan, right: Plan, right_row: Ref, kind: str, names: NameGenerator
) -> Plan:
    """A right or a full join, from the left join of the same sides."""
    rows = nodes.Project(joined, left.refs() | {(key := names.fresh("$row")): right_row})
    if kind == "full":
        return JoinSpec(right, [JoinKey(rows.ref(key), right_row)]).join(rows, "full")
    return JoinSpec(rows, [JoinKey(right_row, rows.ref(key))]).join(right, "left")


def _inline_lateral(right: Plan, left: Plan, boundary: SubqueryBoundary) -> Plan | None:
    """A lateral item that reads no table, such as UNNEST, computed on the left rows themselves."""
    if right is ONE_ROW:
        return left
    if not isinstance(right, nodes.Project | nodes.Explode):
        return None
    if (below := _inline_lateral(right.input, left, boundary)) is None:
        return None
    if isinstance(right, nodes.Explode):
        return replace(right, input=below)
    terms = {name: rewrite(term, boundary.arguments.get) for name, term in right.terms.items()}
    return nodes.Project(below, left.refs() | terms)


def _plan_on_subqueries(
    left: Plan, right: Plan, conditions: list[Term], boundary: SubqueryBoundary
) -> tuple[Plan, Plan, list[Term]]:
    """The sides of an outer join, each with columns for the subqueries of ON that read it."""
    sides = [left, right]
    while found := find(conditions, Subquery):
        if all(read := _sides_read(found[0], *sides)):
            raise SchemaError("in an ASOF JOIN, a subquery that reads both sides is not supported")
        k = int(read[1])
        sides[k], values = lower_placeholders(sides[k], found[:1], boundary.scope.names)
        columns: dict[Term, Term] = {found[0]: values[0]}
        conditions = [rewrite(condition, columns.get) for condition in conditions]
    return sides[0], sides[1], conditions


def _plan_asof_join(
    left: Plan, right: Plan, kind: str, conditions: list[Term], boundary: SubqueryBoundary
) -> Plan:
    if boundary.captured:
        raise SchemaError("an ASOF JOIN cannot be lateral")
    if kind in ("right", "full"):
        right, row = _number_rows(right, boundary.scope.names)
        joined: Plan = _plan_asof_join(left, right, "left", conditions, boundary)
        return _add_unmatched(joined, left, right, row, kind, boundary.scope.names)
    left, right, conditions = _plan_on_subqueries(left, right, conditions, boundary)
    match = JoinSpec(right).narrow(left, conditions)
    parts = calls.compared(match.conditions[0]) if len(match.conditions) == 1 else None
    if parts and parts[0] in _ORDERINGS and reads_only(parts[1], right):
        parts = calls.MIRRORED[parts[0]], parts[2], parts[1]
    is_ordered = parts and parts[0] in _ORDERINGS and not any(key.nulls_equal for key in match.keys)
    if not (parts and is_ordered and reads_only(parts[1], left) and reads_only(parts[2], right)):
        raise SchemaError(
            "an ASOF JOIN needs one of <, <=, > or >= between its sides, and else only ="
        )
    test, left_on, right_on = parts
    found = Ref(constant(True).type, boundary.scope.names.fresh("$found"))
    marked = nodes.Project(right, {**right.refs(), found.name: constant(True)})
    joined = nodes.AsofJoin(
        left,
        right if kind == "left" else marked,
        tuple(key.left for key in match.keys),
        tuple(key.right for key in match.keys),
        *node_builder.asof_keys(left_on, right_on),
        strategy="backward" if test[0] == ">" else "forward",
        allow_equal=test.endswith("="),
    )
    if kind == "left":
        return joined
    return nodes.Filter(joined, calls.is_null(found) if kind == "anti" else found)
