"""Superword-level parallelism: many terms of one shape over one row, as one term over many rows."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

from tabular.column import Batch, Column
from tabular.column.concat import concat
from tabular.column.take import repeat
from tabular.dtypes import DType
from tabular.ops.catalog import OPS
from tabular.plan.literals import stack_constants
from tabular.plan.terms import Call, Const, Ref, Term

#: Fewer terms than this do not repay being packed.
LEAST_PACKED = 16
_DEEPEST = 5


class Pack(NamedTuple):
    """Row `k` of `template` over `rows` is the value of `terms[k]`."""

    terms: list[Term]
    template: Term
    rows: Batch


def pack_like_terms(terms: Sequence[Term], row: Batch) -> Iterator[Pack]:
    alike: dict[Hashable, dict[Term, list[Term]]] = {}
    for term in terms:
        leaves: list[Term] = []
        if type(term) is Call and term.depth <= _DEEPEST and (shape := _shape(term, leaves)):
            alike.setdefault(shape, {})[term] = leaves
    for group in alike.values():
        if len(group) >= LEAST_PACKED:
            slots = enumerate(zip(*group.values(), strict=True))
            rows = Batch({str(k): _stack(slot, row) for k, slot in slots}, len(group))
            yield Pack(list(group), _template(next(iter(group)), count()), rows)


def _shape(term: Term, leaves: list[Term]) -> Hashable:
    """All but the term's leaves, which are added to a list; None unless it is plain arithmetic."""
    if not isinstance(term.type, DType):
        return None
    if not isinstance(term, Call):
        leaves.append(term)
        return isinstance(term, Const), term.type
    # An op with a simpler form for some constants might round in another way without it.
    if term.function not in OPS or OPS[term.function].simpler:
        return None
    operands = [_shape(x, leaves) for x in term.arguments]
    return None if None in operands else (term.function, term.type, *operands)


def _template(term: Term, slots: Iterator[int]) -> Term:
    if isinstance(term, Call):
        return term.map_children(lambda x: _template(x, slots))
    return Ref(term.type, str(next(slots)))


def _stack(leaves: tuple[Any, ...], row: Batch) -> Column:
    if isinstance(leaves[0], Const):
        return stack_constants(leaves)
    if len(names := {x.name for x in leaves}) == 1:
        return repeat(row[names.pop()], len(leaves))
    return concat([row[x.name] for x in leaves])
