"""Short-circuit evaluation of AND and OR, on any device.

An operand that can fail sees only the rows that those before it leave undecided. Conditions that
cannot fail never come here: they are branch-free code in the fused loop.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from tabular.devices.stack import recursive
from tabular.plan import calls
from tabular.plan.terms import Call, Term
from tabular.records import frozen


@frozen()
class ShortCircuit:
    """Evaluates conditions in the arrays of the module `xp`.

    `evaluate(term, rows)` gives the values and the validity of an operand, at some positions or,
    for None, at all.
    """

    xp: Any
    evaluate: Callable[[Term, Any], tuple[Any, Any]]

    def run(self, term: Term) -> tuple[Any, Any]:
        """The values of a condition, and their validity or None."""
        true, false = self._decide(term, None, None)
        valid = true | false
        return true, None if valid.all() else valid

    @recursive
    def _decide(self, term: Term, rows: Any, wanted: bool | None) -> tuple[Any, Any]:
        """Where a condition is true, and where it is false.

        If only one of the two is `wanted`, the other may miss rows: where only truth counts, a null
        decides an AND as well as a false does.
        """
        name = term.function if isinstance(term, Call) and term.can_fail else ""
        if name == "is_true":
            true, _ = self._decide(term.children[0], rows, True)
            return true, ~true
        if name == "logical_not":
            return self._decide_negated(term.children[0], rows, wanted)
        if name == "and":
            return self._decide_all(self._decide, _operands(term, name), rows, wanted)
        if name == "or":  # by De Morgan's law
            operands = _operands(term, name)
            return self._decide_all(self._decide_negated, operands, rows, _flip(wanted))[::-1]
        values, valid = self.evaluate(term, rows)
        return (values, ~values) if valid is None else (values & valid, ~values & valid)

    def _decide_negated(self, term: Term, rows: Any, wanted: bool | None) -> tuple[Any, Any]:
        return self._decide(term, rows, _flip(wanted))[::-1]

    def _decide_all(
        self,
        decide: Callable[[Term, Any, bool | None], tuple[Any, Any]],
        operands: Iterator[Term],
        rows: Any,
        wanted: bool | None,
    ) -> tuple[Any, Any]:
        true, false = decide(next(operands), rows, wanted)
        for operand in operands:
            undecided = true if wanted else ~false
            if not undecided.any():
                break
            if operand.can_fail and not undecided.all():
                at = self.xp.flatnonzero(undecided)
                also_true, also_false = (self.xp.zeros(true.size, np.bool_) for _ in range(2))
                among = at if rows is None else rows[at]
                also_true[at], also_false[at] = decide(operand, among, wanted)
            else:
                also_true, also_false = decide(operand, rows, wanted)
            true, false = true & also_true, false | also_false
        return true, false


def _flip(wanted: bool | None) -> bool | None:
    return None if wanted is None else not wanted


def _operands(term: Term, connective: str) -> Iterator[Term]:
    """The operands in order, with each run of those that cannot fail joined for one loop."""
    join = calls.all_of if connective == "and" else calls.any_of
    for can_fail, run in groupby(calls.parts_of(term, connective), lambda part: part.can_fail):
        parts = list(run)
        yield from parts if can_fail else [join(parts)]
