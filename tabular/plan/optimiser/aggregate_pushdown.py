"""Aggregate pushdown below joins, and removal of functionally dependent group keys."""

from __future__ import annotations

from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.ordinals import spread_of
from tabular.devices.stack import recursive
from tabular.functions.aggregate.definition import has_ordinal
from tabular.functions.scalar.arguments import is_integer
from tabular.plan import calls, nodes
from tabular.plan.aggregate_terms import as_combinable, combine_parts
from tabular.plan.literals import constant
from tabular.plan.node_builder import unused_name
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.rewrite import REACH, bottom_up, is_exact_key, project_columns, terms_of
from tabular.plan.statistics import value_facts
from tabular.plan.terms import Reduce, Ref, Term, columns_of, find, rewrite
from tabular.thresholds import thresholds

_LEAST_MATCHES = 4


def aggregate_before_joins(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Where only a join's right rows are aggregated, and many share a key, do that by key first."""

    def rewrite_node(node: Plan) -> Plan:
        if not (isinstance(node, nodes.Aggregate) and isinstance(join := node.input, nodes.Join)):
            return node
        if not _can_aggregate_first(node, join):
            return node
        rows = estimator.rows(join.right)
        if rows < thresholds.aggregate_pushdown_least_rows or estimator.rows(join) < rows / 2:
            return node
        if estimator.matches(join) < _LEAST_MATCHES:
            return node
        keys = {unused_name(f"by{k}_", join.schema): x for k, x in enumerate(join.right_keys)}
        names = {
            name: unused_name(f"part{k}_", join.schema) for k, name in enumerate(node.aggregates)
        }
        partials = nodes.Aggregate(
            join.right, keys, {names[k]: x for k, x in node.aggregates.items()}
        )
        return node.replace(
            input=join.replace(right=partials, right_keys=tuple(partials.refs(keys).values())),
            aggregates={
                k: _merge_term(x, partials.ref(names[k])) for k, x in node.aggregates.items()
            },
        )

    return bottom_up(plan, rewrite_node, nodes.Aggregate)


def compare_with_extremes(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """To find if any right row of a key is unequal to a value, test just that key's extremes."""

    def rewrite_node(join: nodes.Join) -> Plan:
        found = join.condition and calls.compared(join.condition)
        if join.kind not in ("semi", "anti", "mark") or not found or found[0] == "==":
            return join
        test, ours, theirs = found
        if not ours.columns <= join.left.schema.keys():
            test, ours, theirs = calls.MIRRORED[test], theirs, ours
        if (
            not (
                ours.columns <= join.left.schema.keys()
                and theirs.columns <= join.right.schema.keys()
            )
            or any(term.can_fail for term in terms_of(join))
            or not (theirs.reads_columns and has_ordinal(theirs.type) and is_exact_key(theirs.type))
            or estimator.rows(join.right) < thresholds.aggregate_pushdown_least_rows
            or 2 * estimator.groups(join.right, join.right_keys)
            > estimator.unfiltered_rows(join.right)
        ):
            return join
        taken = join.left.schema, join.schema
        keys = {unused_name(f"by{k}_", *taken): x for k, x in enumerate(join.right_keys)}
        ends = {"<": ["max"], ">": ["min"], "!": ["min", "max"]}[test[0]]
        extremes = {unused_name(end, *taken): Reduce(theirs.type, end, (theirs,)) for end in ends}
        right = nodes.Aggregate(join.right, keys, extremes)
        tests = (calls.compare(test, ours, x) for x in right.refs(extremes).values())
        return join.replace(
            right=right, right_keys=tuple(right.refs(keys).values()), condition=calls.any_of(tests)
        )

    return bottom_up(plan, rewrite_node, nodes.Join)


def group_before_dimensions(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Group many rows by a dimension's join key, and only those groups by its several columns."""

    def rewrite_node(node: nodes.Aggregate) -> Plan:
        if not isinstance(node.input, nodes.Join) or len(node.keys) < 2 or node.maintain_order:
            return node
        if (rows := estimator.rows(node.input)) < 4 * thresholds.aggregate_pushdown_least_rows:
            return node
        facts, deferred = _defer_dimensions(node, estimator)
        late = {name: x for name, x in node.keys.items() if not x.columns <= facts.schema.keys()}
        read = columns_of([*late.values(), *(x for join, _ in deferred for x in terms_of(join))])
        carried = facts.refs(name for name in facts.schema if name in read)
        early = {name: x for name, x in node.keys.items() if name not in late}
        # The dimension's own key is the surer count of the values that refer to it.
        referred = {
            x: y
            for join, _ in deferred
            for x, y in zip(join.left_keys, join.right_keys, strict=True)
        }
        groups = estimator.groups(
            node.input, (referred.get(x, x) for x in (*carried.values(), *early.values()))
        )
        if len(late) < 2 or groups > rows / _LEAST_MATCHES:
            return node
        if (
            estimator.groups(node.input, late.values())
            < thresholds.aggregate_pushdown_least_rows / 16
        ):
            return node  # so few are found without hashing
        return _group_twice(node, facts, deferred, carried, early) or node

    return bottom_up(plan, rewrite_node, nodes.Aggregate)


def _defer_dimensions(
    node: nodes.Aggregate, estimator: CardinalityEstimator
) -> tuple[Plan, list[tuple[nodes.Join, bool]]]:
    """The input without the joins that only bring text to group by; and those, the lowest first.

    Each comes with whether the rest of the input was its left side.
    """
    read = columns_of(node.aggregates.values())
    needed, wanted = set(read), columns_of(x for x in node.keys.values() if types.is_text(x.type))
    path: list[tuple[nodes.Join, bool, bool]] = []
    facts = node.input
    while isinstance(join := facts, nodes.Join) and not join.keeps_order and len(path) < REACH:
        sides = [side for side in join.inputs if read <= side.schema.keys()]
        if not sides or any(term.can_fail for term in terms_of(join)):
            break
        facts = max(sides, key=estimator.unfiltered_rows)
        other = (join.right if facts is join.left else join.left).schema
        waits = needed.isdisjoint(other) and not wanted.isdisjoint(other)
        (wanted if waits else needed).update(columns_of(terms_of(join)))
        path.append((join, facts is join.left, waits))
    for join, is_left, waits in reversed(path):
        facts = facts if waits else _with_side(join, is_left, facts)
    return facts, [(join, is_left) for join, is_left, waits in reversed(path) if waits]


def _with_side(join: nodes.Join, is_left: bool, side: Plan) -> Plan:
    return join.replace(left=side) if is_left else join.replace(right=side)


def _group_twice(
    node: nodes.Aggregate,
    facts: Plan,
    deferred: list[tuple[nodes.Join, bool]],
    carried: dict[str, Term],
    early: dict[str, Term],
) -> Plan | None:
    """None if the groups that the joins would have dropped could raise, or hide a value."""
    formulas = {name: as_combinable(x) for name, x in node.aggregates.items()}
    reduces = find(filter(None, formulas.values()), Reduce)
    if (
        None in formulas.values()
        or any(x.declaration.can_overflow(*x.argument_types) for x in reduces)
        or any(x.can_fail for x in (*reduces, *early.values()))
        or not all(is_exact_key(x.type) for x in carried.values())
    ):
        return None
    taken = node.input.schema, node.schema
    columns = {x: Ref(x.type, unused_name(f"part{k}_", *taken)) for k, x in enumerate(reduces)}
    keys = {name: unused_name(f"by{k}_", *taken) for k, name in enumerate(early)}
    rows: Plan = nodes.Aggregate(
        facts,
        carried | {keys[name]: x for name, x in early.items()},
        {ref.name: x for x, ref in columns.items()},
    )
    for join, is_left in deferred:
        rows = _with_side(join, is_left, rows)
    totals = nodes.Aggregate(
        rows,
        {name: rows.ref(keys[name]) if name in keys else x for name, x in node.keys.items()},
        {ref.name: combine_parts(x, ref) for x, ref in columns.items()},
    )
    known: dict[Term, Term] = {**columns}  # type: ignore[dict-item]
    values = {name: rewrite(x, known.get) for name, x in formulas.items() if x}
    return nodes.Project(totals, totals.refs(node.keys) | values, node.schema)


def _can_aggregate_first(node: nodes.Aggregate, join: nodes.Join) -> bool:
    def splits(reduce: Reduce) -> bool:
        return (
            reduce.declaration.combiner(*reduce.argument_types) is not None
            and not reduce.declaration.can_overflow(*reduce.argument_types)
            and reduce.where is None
            and (join.kind == "inner" or bool(reduce.arguments))
            and all(isinstance(x, Ref) and x.name in join.right.schema for x in reduce.arguments)
        )

    return (
        join.kind in ("inner", "left")
        and bool(node.keys and join.right_keys and not join.condition)
        and all(name in join.left.schema for key in node.keys.values() for name in key.columns)
        and all(map(splits, node.aggregates.values()))
    )


def _merge_term(reduce: Reduce, part: Term) -> Reduce:
    declared = reduce.declaration
    if declared.of_no_rows is not None:  # a left join gives a null for a key that has no rows
        part = calls.coalesce(part, constant(declared.of_no_rows))
    return combine_parts(reduce, part)


def drop_dependent_keys(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    """Text that depends on another key is taken from each group's first row, and never hashed."""

    def rewrite_node(node: Plan) -> Plan:
        if not isinstance(node, nodes.Aggregate):
            return node
        refs = {name: key for name, key in node.keys.items() if isinstance(key, Ref)}
        texts = [name for name, key in refs.items() if _is_plain_text(node.input, key)]
        for determinant in (key for key in refs.values() if texts and is_integer(key.type)):
            dependent = _dependents(node.input, {determinant.name}) - {determinant.name}
            if any(refs[name].name in dependent for name in texts):
                firsts = {
                    name: Reduce(key.type, "first", (key,))
                    for name, key in refs.items()
                    if key.name in dependent
                }
                keys = {name: key for name, key in node.keys.items() if name not in firsts}
                fewer = node.replace(keys=keys, aggregates={**node.aggregates, **firsts})
                return project_columns(fewer, node.schema)
        return node

    return bottom_up(plan, rewrite_node)


@recursive
def _dependents(plan: Plan, names: set[str]) -> set[str]:
    """The columns in which two of a plan's rows must agree if they agree in these."""
    match plan:
        case nodes.Source() if any(_is_unique(plan.batch[name]) for name in names):
            return set(plan.schema)
        case nodes.Project():
            passing = {name: x.name for name, x in plan.terms.items() if isinstance(x, Ref)}
            below = _dependents(plan.input, {passing[name] for name in names & passing.keys()})
            return names | {name for name, old in passing.items() if old in below}
        case nodes.Filter() | nodes.Shared() | nodes.Join(kind="semi" | "anti"):
            return _dependents(plan.inputs[0], names)
        case nodes.Join(kind="inner"):
            return _dependents_in_join(plan, names)
    return names


def _dependents_in_join(join: nodes.Join, names: set[str]) -> set[str]:
    equal = [
        {a.name, b.name}
        for a, b in zip(join.left_keys, join.right_keys, strict=True)
        if isinstance(a, Ref) and isinstance(b, Ref) and is_integer(a.type)
    ]
    sides = sorted(join.inputs, key=lambda side: names.isdisjoint(side.schema))
    for side in sides:
        if own := names.intersection(side.schema):
            names = names | _dependents(side, own)
        names = names.union(*(pair for pair in equal if pair & names))
    return names


def _is_plain_text(plan: Plan, key: Term) -> bool:
    return types.is_text(key.type) and isinstance(value_facts(plan, key).column, BytesColumn)


def _is_unique(column: Column) -> bool:
    """Whether a column's values are seen to differ, as they do if they only rise."""
    if not isinstance(column, FixedColumn) or not is_integer(column.type):
        return False
    spread = spread_of(column)
    return column.validity is None and spread.is_ascending and spread.runs == len(column)
