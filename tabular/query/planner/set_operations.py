"""Set operations (UNION, INTERSECT and EXCEPT), and VALUES."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from sqlglot import exp

from tabular import dtypes
from tabular.column import Batch, types
from tabular.column.attrs_merge import stack_attrs
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_number
from tabular.functions.supertype import common_type
from tabular.plan import calls, nodes
from tabular.plan.literals import constant, stack_constants
from tabular.plan.nodes import Plan
from tabular.plan.terms import Const, Term
from tabular.plan.window_terms import window
from tabular.query.binder.expressions import Binder, forbid
from tabular.query.binder.scope import Binding, NameGenerator, OuterContext, Relation, Scope
from tabular.query.errors import QueryError, at, unsupported
from tabular.query.functions.arguments import ONE_ROW, meeting, name_rows, with_all_fields
from tabular.query.functions.nested import is_json
from tabular.query.parser.allowlist import CLAUSES_AROUND
from tabular.query.planner.join_conditions import JoinKey, JoinSpec
from tabular.query.planner.placeholder_lowering import lower_placeholders


def plan_values(node: exp.Values, context: OuterContext) -> Relation:
    binder, names = Binder(Scope(context)), context.statement.names
    rows = []
    for row in node.expressions:
        rows.append([binder.term(item) for item in row.expressions])
        forbid(rows[-1], row, "VALUES")
        if len(rows[-1]) != len(rows[0]) or not rows[0]:
            raise QueryError(
                "each row of VALUES needs the same number of values, at least one", row
            )
    with at(node):
        columns = {
            names.fresh(f"col{k}"): calls.unify(with_all_fields(meeting(column)))
            for k, column in enumerate(zip(*rows, strict=True))
        }
    plan = _of_constants(columns) or _of_terms(columns, names)
    return _stacked(plan, [f"col{k}" for k in range(len(columns))], [*columns], rows)


def _stacked(plan: Plan, labels: list[str], names: list[str], rows: list[list[Term]]) -> Relation:
    """The columns of a plan in which these rows of terms lie one above another."""
    parts = zip(labels, names, zip(*rows, strict=True), strict=True)
    fields = [
        Binding(label, plan.ref(name), is_json=is_json(*terms)) for label, name, terms in parts
    ]
    return Relation(plan, fields)


def _of_constants(columns: dict[str, list[Term]]) -> Plan | None:
    if not all(isinstance(term, Const) for terms in columns.values() for term in terms):
        return None
    batch = Batch(
        {
            name: stack_constants([x for x in terms if isinstance(x, Const)])
            for name, terms in columns.items()
        }
    )
    return nodes.Source(batch, batch.schema)


def _of_terms(columns: dict[str, list[Term]], names: NameGenerator) -> Plan:
    rows = (lower_placeholders(ONE_ROW, row, names) for row in zip(*columns.values(), strict=True))
    parts = [nodes.Project(plan, dict(zip(columns, row, strict=True))) for plan, row in rows]
    return nodes.Union(tuple(parts)) if len(parts) > 1 else parts[0]


def plan_set_operation(node: exp.SetOperation, context: OuterContext) -> Relation:
    names, is_distinct = context.statement.names, node.args.get("distinct")
    if node.args.get("by_name") and not isinstance(node, exp.Union):
        raise unsupported(f"{node.key.upper()} BY NAME", node)
    sides = [context.statement.plan_query(side, context) for side in _operands(node)]
    with at(node.expression):
        labels, uncast = _by_name(sides) if node.args.get("by_name") else _by_position(sides, node)
        rows = _in_common_types(labels, uncast)
    columns = [names.fresh(label) for label in labels]
    plan: Plan
    if isinstance(node, exp.Union):
        pairs = zip(sides, rows, strict=True)
        parts = tuple(_project_side(side, columns, row) for side, row in pairs)
        schemas = (
            _project_side(x, columns, row).schema for x, row in zip(sides, uncast, strict=True)
        )
        shown = dict(zip(columns, labels, strict=True))
        plan = nodes.Union(parts, stack_attrs(parts[0].schema, schemas, "this UNION", shown))
    else:
        others = [names.fresh(label) for label in labels]
        left, right = map(_project_side, sides, (columns, others), rows)
        if not is_distinct:
            left, right = _number_duplicates(left, names), _number_duplicates(right, names)
        keys = [
            JoinKey(a, b, True)
            for a, b in zip(left.refs().values(), right.refs().values(), strict=True)
        ]
        plan = JoinSpec(right, keys).join(left, "anti" if isinstance(node, exp.Except) else "semi")
    plan = nodes.Distinct(plan, tuple(columns)) if is_distinct else plan
    return _stacked(plan, labels, columns, uncast)


def _operands(node: exp.SetOperation) -> list[exp.Expr]:
    """Its two sides, or all those of a run of the same UNION, however long that is."""

    def form(part: exp.Expr) -> tuple[object, ...]:
        return type(part), bool(part.args.get("distinct")), bool(part.args.get("by_name"))

    first, rest = node.this, [node.expression]
    while isinstance(node, exp.Union) and form(first) == form(node):
        if any(map(first.args.get, CLAUSES_AROUND)):
            break
        rest.append(first.expression)
        first = first.this
    operands = [first, *reversed(rest)]
    for side in operands:
        if isinstance(side, exp.Select) and any(map(side.args.get, CLAUSES_AROUND)):
            raise QueryError("with its own WITH, ORDER BY or LIMIT, this needs parentheses", side)
    return operands


def _by_position(sides: Sequence[Relation], node: exp.Expr) -> tuple[list[str], list[list[Term]]]:
    if len(widths := dict.fromkeys(str(len(side.fields)) for side in sides)) > 1:
        found = " and ".join(widths)
        raise SchemaError(
            f"the sides of {node.key.upper()} must be equally wide, not {found} columns"
        )
    return [each.name for each in sides[0].fields], [[x.value for x in y.fields] for y in sides]


def _by_name(sides: Sequence[Relation]) -> tuple[list[str], list[list[Term]]]:
    labels: dict[str, str] = {}
    rows = []
    for side in sides:
        rows.append({each.name.lower(): each.value for each in side.fields})
        if len(rows[-1]) < len(side.fields):
            raise SchemaError("UNION BY NAME needs each column of a side to have a name of its own")
        for each in side.fields:
            labels.setdefault(each.name.lower(), each.name)
    return list(labels.values()), [[row.get(x) or constant(None) for x in labels] for row in rows]


def _in_common_types(labels: Sequence[str], rows: list[list[Term]]) -> list[list[Term]]:
    kinds, columns = [], [with_all_fields(name_rows(x)) for x in zip(*rows, strict=True)]
    for label, column in zip(labels, columns, strict=True):
        try:
            kinds.append(_stacked_type([term.type for term in column]))
        except SchemaError as error:
            raise SchemaError(f"column {label!r}: {error}") from None
    return [list(map(calls.cast, row, kinds)) for row in zip(*columns, strict=True)]


def _stacked_type(kinds: Sequence[DataType]) -> DataType:
    """Numbers and dates become text under text, as in a report with a last row of 'total'."""
    plain = (types.string, types.null, types.date, dtypes.bool_)
    is_text = types.string in kinds and all(x in plain or is_number(x) for x in kinds)
    return types.string if is_text else common_type(*kinds)


def _project_side(side: Relation, columns: Sequence[str], row: Sequence[Term]) -> Plan:
    return nodes.Project(side.plan, dict(zip(columns, row, strict=True)))


def _number_duplicates(plan: Plan, names: NameGenerator) -> Plan:
    """Tells equal rows apart, so that each can match at most one of the other side's."""
    number = replace(window("row_number"), partition_by=tuple(plan.refs().values()))
    return nodes.Windows(plan, {names.fresh("$copy"): number})
