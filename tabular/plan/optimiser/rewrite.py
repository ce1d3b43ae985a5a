"""Plan traversal and rewriting, which the passes share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tabular.dtypes import DataType
from tabular.plan import calls, nodes, terms
from tabular.plan.nodes import Plan
from tabular.plan.terms import Term
from tabular.plan.user_calls import find_user_calls

#: How many nodes another may be moved past. With no bound, a long plan takes quadratic time.
REACH = 32


def bottom_up(plan: Plan, rule: Callable[[Any], Plan], only: type[Plan] | None = None) -> Plan:
    """Apply a rule to each node, or to each of one class, after its inputs.

    A node with two parents stays one node.
    """
    if only is not None and only not in plan.classes:
        return plan
    done: dict[Plan, Plan] = {}
    for node in inputs_first(plan, only):
        new = node.map_inputs(lambda each: done.get(each, each)) if done else node
        if (new := rule(new) if only is None or type(new) is only else new) is not node:
            done[node] = new
    return done.get(plan, plan)


def inputs_first(plan: Plan, only: type[Plan] | None = None) -> list[Plan]:
    """Each distinct node after its inputs; with `only`, just those with that in `classes`."""
    if plan.depth > nodes.SHALLOW:
        return terms.inputs_first(
            plan, lambda node: [x for x in node.inputs if only is None or only in x.classes]
        )
    ordered: dict[Plan, None] = {}
    _add_inputs_first(plan, only, ordered)
    return list(ordered)


def _add_inputs_first(node: Plan, only: type[Plan] | None, ordered: dict[Plan, None]) -> None:
    for each in node.inputs:
        if each not in ordered and (only is None or only in each.classes):
            _add_inputs_first(each, only, ordered)
    ordered[node] = None


def is_exact_key(kind: DataType) -> bool:
    """Whether equal values of a type are the same value, unlike 0.0 and -0.0."""
    return "float" not in kind.name and "complex" not in kind.name


def terms_of(node: Plan) -> Iterable[Term]:
    """All that a node computes from its inputs, or reads by name."""
    match node:
        case nodes.Project():
            return node.terms.values()
        case nodes.Aggregate():
            return (*node.keys.values(), *node.aggregates.values())
        case nodes.Windows():
            return node.windows.values()
        case nodes.Filter():
            return (node.condition,)
        case nodes.Sort():
            return (key.term for key in node.keys)
        case nodes.Join():
            return (*node.left_keys, *node.right_keys, *filter(None, [node.condition]))
        case nodes.AsofJoin():
            return (*node.left_keys, *node.right_keys, node.left_on, node.right_on)
        case nodes.Distinct(keys=names) | nodes.Explode(columns=names):
            return node.input.refs(names).values()
        case nodes.MapBatches() | nodes.Pivot() | nodes.RecursiveUnion():
            return node.inputs[0].refs().values()
    return ()


def calls_user(node: Plan) -> bool:
    """Whether a node calls a user's function or a model."""
    return bool(find_user_calls(terms_of(node)))


def map_terms(node: Plan, change: Callable[[Term], Term]) -> Plan:
    """The node with each of its row-by-row terms changed."""
    match node:
        case nodes.Project():
            return node.replace(terms={name: change(term) for name, term in node.terms.items()})
        case nodes.Filter():
            return node.replace(condition=change(node.condition))
        case nodes.Aggregate():
            keys = {name: change(term) for name, term in node.keys.items()}
            reduces = {name: term.map_children(change) for name, term in node.aggregates.items()}
            return node.replace(keys=keys, aggregates=reduces)
        case nodes.Windows():
            return node.replace(
                windows={k: x.map_children(change) for k, x in node.windows.items()}
            )
        case nodes.Sort():
            return node.replace(
                keys=tuple(key._replace(term=change(key.term)) for key in node.keys)
            )
        case nodes.Join():
            left, right = (tuple(map(change, keys)) for keys in (node.left_keys, node.right_keys))
            condition = node.condition and change(node.condition)
            return node.replace(left_keys=left, right_keys=right, condition=condition)
    return node


def add_filter(plan: Plan, conditions: Iterable[Term]) -> Plan:
    parts = list(dict.fromkeys(conditions))
    return nodes.Filter(plan, calls.all_of(parts)) if parts else plan


def project_columns(plan: Plan, names: Iterable[str]) -> Plan:
    """The plan with exactly these columns, in this order."""
    wanted = list(names)
    return plan if list(plan.schema) == wanted else nodes.Project(plan, plan.refs(wanted))
