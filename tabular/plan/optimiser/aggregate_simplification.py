"""Aggregate simplification: fewer keys, shared sums, and answers from a file's statistics."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from tabular import dtypes
from tabular.column import Batch, BytesColumn, Column, FixedColumn, Schema, types
from tabular.formats.protocol import Statistics, Table
from tabular.ops.graph import fits_integer, integer_range
from tabular.plan import calls, nodes
from tabular.plan.literals import constant
from tabular.plan.node_builder import unused_name
from tabular.plan.nodes import Plan
from tabular.plan.optimiser.cardinality import CardinalityEstimator
from tabular.plan.optimiser.rewrite import bottom_up, is_exact_key
from tabular.plan.statistics import is_whole
from tabular.plan.terms import Call, Const, Reduce, Ref, Term, substitute


def simplify_aggregates(plan: Plan, estimator: CardinalityEstimator) -> Plan:
    def simplify(node: nodes.Aggregate) -> Plan:
        keys, computed = _without_derived_keys(node)
        aggregates, sums = _share_sums(node, estimator)
        computed |= sums
        if not node.keys and isinstance(node.input, nodes.Scan):
            for name, reduce in list(aggregates.items()):
                if answer := _from_statistics(node.input.table, reduce):
                    del aggregates[name]
                    computed = {x: substitute(y, {name: answer}) for x, y in computed.items()}
                    computed[name] = answer
            if not aggregates:  # nothing will be read
                node.input.table.check_unchanged()
        if not computed:
            return node
        rest: Plan = node.replace(keys=keys, aggregates=aggregates)
        rest = rest if keys or aggregates else nodes.Source(Batch({}, 1), Schema())
        terms = {name: computed.get(name) or rest.ref(name) for name in node.schema}
        return nodes.Project(rest, terms, node.schema)

    return bottom_up(plan, simplify, nodes.Aggregate)


def _without_derived_keys(node: nodes.Aggregate) -> tuple[Mapping[str, Term], dict[str, Term]]:
    """The keys that settle the others, and those others as terms of them."""
    plain: dict[str, Term] = {}
    for name, key in node.keys.items():
        if isinstance(key, Ref) and is_exact_key(key.type):
            plain.setdefault(key.name, Ref(key.type, name))
    derived = {
        name: term
        for name, key in node.keys.items()
        if key.columns <= plain.keys() and (term := substitute(key, plain)) != Ref(key.type, name)
    }
    if len(derived) == len(node.keys) > 0:  # with no key, no rows would still give a group
        derived.popitem()
    return {name: key for name, key in node.keys.items() if name not in derived}, derived


def _share_sums(
    node: nodes.Aggregate, estimator: CardinalityEstimator
) -> tuple[dict[str, Reduce], dict[str, Term]]:
    """Several sums of `x + c` as `sum(x) + c * count(x)`, where no sum can leave int64."""
    aggregates = dict(node.aggregates)
    shifts = {name: shift for name, x in aggregates.items() if (shift := _shifted_sum(x))}
    if len(shifts) < 2 or (rows := _most_rows(node.input)) is None:
        return aggregates, {}
    alike: dict[tuple[Term, Term | None], dict[str, int]] = {}
    for name, (term, step) in shifts.items():
        alike.setdefault((term, aggregates[name].where), {})[name] = step
    columns = {reduce: name for name, reduce in aggregates.items()}
    computed: dict[str, Term] = {}

    def column(function: str, term: Term, where: Term | None) -> Term:
        if (reduce := Reduce(dtypes.int64, function, (term,), (), where)) not in columns:
            columns[reduce] = unused_name(reduce.function, node.schema, aggregates)
            aggregates[columns[reduce]] = reduce
        return Ref(reduce.type, columns[reduce])

    for (term, where), steps in alike.items():
        is_plain = not isinstance(term, Call) or calls.is_widened(term)
        if len(steps) < 2 or not is_plain or term.type is not dtypes.int64:
            continue
        most = (2**63 - 1) // rows - _magnitude(node.input, term, estimator)
        if safe := {name: step for name, step in steps.items() if abs(step) <= most}:
            total, count = column("sum", term, where), column("count", term, where)
            for name, step in safe.items():
                added = Call(dtypes.int64, "multiply", (count, constant(step, dtypes.int64)))
                computed[name] = Call(dtypes.int64, "add", (total, added))
                del aggregates[name]
    return aggregates, computed


def _shifted_sum(reduce: Reduce) -> tuple[Term, int] | None:
    """The `x` and the `c` of an int64 `sum(x + c)`."""
    if reduce.function != "sum" or reduce.arguments[0].type is not dtypes.int64:
        return None
    match reduce.arguments[0]:
        case Call(function="add", arguments=(Const(value=int(step)), term)):
            pass
        case Call(function="add", arguments=(term, Const(value=int(step)))):
            pass
        case Call(function="subtract", arguments=(term, Const(value=int(step)))):
            step = -step
        case _:
            return None
    return term, step


def _most_rows(plan: Plan) -> int | None:
    while isinstance(plan, nodes.Filter | nodes.Project):
        plan = plan.input
    if isinstance(plan, nodes.Source):
        return max(len(plan.batch), 1)
    return plan.table.row_count or None if isinstance(plan, nodes.Scan) else None


def _magnitude(plan: Plan, term: Term, estimator: CardinalityEstimator) -> int:
    """A bound on the absolute values of an integer term."""
    if calls.is_widened(term):
        bounds = integer_range(dtypes.as_dtype(term.children[0].type))
    elif (facts := estimator.facts(plan, term)).lowest is not None:
        bounds = facts.lowest, facts.highest
    else:
        bounds = integer_range(dtypes.int64)
    return max(map(abs, bounds))


def _from_statistics(table: Table, reduce: Reduce) -> Const | None:
    """A count, a minimum or a maximum of all of a table's rows, if its file states it exactly."""
    declared = reduce.declaration
    if reduce.where is not None or not (declared.counts_rows or declared.is_extreme):
        return None
    if getattr(getattr(table, "rejects", None), "skipping", False):
        return None  # the rows of a damaged part would not count
    if reduce.function == "len":
        known = next(map(table.statistics, table.schema), None)
        return known and constant(known.rows, dtypes.int64)
    (column,) = reduce.arguments
    if not isinstance(column, Ref) or (known := table.statistics(column.name)) is None:
        return None
    if known.null_count is None or not 0 <= known.null_count <= known.rows:
        return None
    if reduce.function == "count":
        return constant(known.rows - known.null_count, dtypes.int64)
    if known.null_count == known.rows:
        return constant(None, reduce.type)
    if not known.is_exact or known.type != reduce.type:
        return None
    bound = _bound_as_column(known, known.lowest if reduce.function == "min" else known.highest)
    return None if bound is None else Const(reduce.type, bound)


def _bound_as_column(known: Statistics, bound: bytes | float | None) -> Column | None:
    """None for a bound that no column of the type could hold."""
    kind, layout = known.type, types.fixed_layout(known.type)
    if isinstance(bound, bytes) and types.is_text(kind):
        is_valid = kind is types.binary or bound.decode(errors="replace").encode() == bound
        data = np.frombuffer(bound, np.uint8)
        return BytesColumn(kind, np.array([0, len(bound)], np.int64), data) if is_valid else None
    if layout is None or not isinstance(bound, int | float):
        return None
    dtype, shape = layout
    if isinstance(kind, types.Decimal):
        if not (isinstance(bound, int) and abs(bound) < 10**kind.precision):
            return None
        words = np.frombuffer(bound.to_bytes(8 * shape[0], "little", signed=True), np.uint64)
        return FixedColumn(kind, words[None])
    if shape or (is_whole(kind) and not dtype.is_bool and not fits_integer(int(bound), dtype)):
        return None
    return FixedColumn(kind, np.array([bound], dtype.numpy))
