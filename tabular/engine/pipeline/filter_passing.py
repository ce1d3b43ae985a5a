"""Sideways information passing: runtime filters on their way from a join down to the scans."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from tabular.plan import nodes
from tabular.plan.terms import Ref, Term

if TYPE_CHECKING:
    from tabular.engine.operators.hash_join.runtime_filter import PushedFilter

#: Filters on a node's columns. The rows that fail one will be dropped further up in any case.
Filters: TypeAlias = "Sequence[PushedFilter]"


def filters_below(node: nodes.Plan, filters: Filters) -> Filters:
    """Those that also hold for a node's first input."""
    if not filters:
        return ()
    match node:
        case nodes.Filter() | nodes.Union() | nodes.Sort(limit=None):
            return filters
        case nodes.Project(terms=terms) | nodes.Aggregate(keys=terms):
            return list(_renamed(filters, terms))
        case nodes.Distinct():
            return [x for x in filters if x.column in node.keys]
        case nodes.Join() if node.kind != "full":
            own = [x for x in filters if x.column in node.left.schema]
            if node.kind != "inner":
                return own
            return [*own, *_renamed(filters, _equal_keys(node, node.right_keys, node.left_keys))]
    return ()


def filters_for_build(node: nodes.Join, filters: Filters) -> Filters:
    """Those that hold for a join's right input, directly or through an equal key."""
    if not filters or node.kind == "full":
        return ()
    own = [x for x in filters if node.kind == "inner" and x.column in node.right.schema]
    return [*own, *_renamed(filters, _equal_keys(node, node.left_keys, node.right_keys))]


def column_below(node: nodes.Plan, name: str) -> str | None:
    """The column of a stage's first input that one of its own is, if there is one."""
    if isinstance(node, nodes.Project):
        return term.name if isinstance(term := node.terms[name], Ref) else None
    return name if name in node.inputs[0].schema else None


def _equal_keys(node: nodes.Join, these: Sequence[Term], those: Sequence[Term]) -> dict[str, Term]:
    pairs = zip(these, those, strict=True)
    return {a.name: b for a, b in pairs if isinstance(a, Ref) and a.type == b.type}


def _renamed(filters: Filters, terms: Mapping[str, Term]) -> Iterator[PushedFilter]:
    for each in filters:
        if isinstance(term := terms.get(each.column), Ref):
            yield each._replace(column=term.name)
