"""Functions of dates and times. Intervals, and adding them, are in `intervals`."""

from __future__ import annotations

from tabular.plan import calls
from tabular.plan.terms import Term
from tabular.query.functions.arguments import constant_of
from tabular.query.functions.table import scalar


@scalar("date_part", "datepart")
def date_part(part: Term, moment: Term) -> Term:
    return calls.function("dt.part", moment, part=constant_of(part, str, "the part").lower())
