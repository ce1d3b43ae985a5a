"""Statistics propagation: the source column behind a term, and the size of a plan's inputs."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

from tabular.column import Column
from tabular.plan import nodes
from tabular.plan.terms import Ref, Term

_UNKNOWN_ROWS = 1 << 24
# Every node may ask, so an answer looks at only so many of the nodes below.
_REACH = 100


class Origin(NamedTuple):
    """A column in memory that has every value which a term can take."""

    column: Column
    nullable: bool
    #: Whether the values still come in the column's order.
    in_order: bool = False


def origin(plan: nodes.Plan, term: Term | None, reach: int = _REACH) -> Origin | None:
    """Where the values of a term over `plan` come from, if they only pass through from a source."""
    if not isinstance(term, Ref) or not reach:
        return None
    match plan:
        case nodes.Source():
            column = plan.batch[term.name]
            return Origin(column, column.validity is not None, in_order=True)
        case nodes.Project():
            return origin(plan.input, plan.terms[term.name], reach - 1)
        case nodes.Aggregate():
            found = origin(plan.input, plan.keys.get(term.name), reach - 1)
            return found and found._replace(in_order=False)
        case nodes.Sort():
            found = origin(plan.input, term, reach - 1)
            return found and found._replace(in_order=False)
        case nodes.Windows() if term.name not in plan.windows:
            return origin(plan.input, term, reach - 1)
        case nodes.Filter() | nodes.Slice() | nodes.Distinct() | nodes.Shared():
            return origin(plan.input, term, reach - 1)
        case nodes.Join() if term.name != plan.mark:
            from_left = term.name in plan.left.schema
            found = origin(plan.left if from_left else plan.right, term, reach - 1)
            padded = plan.kind == "full" or (plan.kind == "left" and not from_left)
            return found and Origin(
                found.column, found.nullable or padded, found.in_order and from_left
            )
    return None


def largest_input(plan: nodes.Plan) -> int:
    """The rows of the largest source under a plan: a rough size for the tables that it fills."""
    leaves = (node for node in islice(nodes.walk_plan(plan), _REACH) if not node.inputs)
    sizes = (len(x.batch) if isinstance(x, nodes.Source) else _UNKNOWN_ROWS for x in leaves)
    return max(sizes, default=_UNKNOWN_ROWS)
