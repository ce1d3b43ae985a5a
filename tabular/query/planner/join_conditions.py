"""Equi-join key extraction: splits a join's condition into keys and a residual predicate."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tabular.column import types
from tabular.plan import calls, node_builder, nodes
from tabular.plan.literals import constant
from tabular.plan.nodes import Plan
from tabular.plan.terms import Call, Term, columns_of


class JoinKey(NamedTuple):
    left: Term
    right: Term
    nulls_equal: bool = False


class JoinSpec(NamedTuple):
    """The rows of `right` that go with a row: those with equal keys that meet the conditions."""

    right: Plan
    keys: Sequence[JoinKey] = ()
    conditions: Sequence[Term] = ()

    def join(self, left: Plan, kind: nodes.JoinKind, mark: str = "") -> nodes.Join:
        return nodes.Join(
            left,
            self.right,
            tuple(key.left for key in self.keys),
            tuple(key.right for key in self.keys),
            kind,
            calls.all_of(self.conditions) if self.conditions else None,
            frozenset(k for k, key in enumerate(self.keys) if key.nulls_equal),
            mark,
        )

    def narrow(self, left: Plan, conditions: Iterable[Term]) -> JoinSpec:
        """The match with more conditions, as keys where they can be."""
        keys, rest = list(self.keys), list(self.conditions)
        for condition in conditions:
            if key := _as_key(condition, left, self.right):
                sides = _guard_key(key.left, left, rest), _guard_key(key.right, self.right, rest)
                keys.append(JoinKey(*sides, key.nulls_equal))
            else:
                rest.append(condition)
        return JoinSpec(self.right, keys, rest)


def reads_only(term: Term, plan: Plan) -> bool:
    """Whether the term reads some of the plan's columns, and no others."""
    read = columns_of([term])
    return bool(read) and all(name in plan.schema for name in read)


def _guard_key(key: Term, side: Plan, earlier: Sequence[Term]) -> Term:
    """A key is computed for all rows of its side, so the conditions on that side must guard it."""
    guards = [condition for condition in earlier if reads_only(condition, side)]
    if not (key.can_fail and guards):
        return key
    return calls.choose(calls.all_of(guards), key, constant(None))


def _as_key(condition: Term, left: Plan, right: Plan) -> JoinKey | None:
    nulls_equal = isinstance(condition, Call) and condition.function == "if"
    parts = calls.compared(condition.children[1] if nulls_equal else condition)
    if parts is None or parts[0] != "==" or types.null in (parts[1].type, parts[2].type):
        return None
    if nulls_equal and condition != calls.not_distinct(*parts[1:]):
        return None
    for a, b in (parts[1:], parts[:0:-1]):
        if reads_only(a, left) and reads_only(b, right):
            return JoinKey(*node_builder.join_keys(a, b), nulls_equal)
    return None
