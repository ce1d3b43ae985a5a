"""The functions that only work with OVER."""

from __future__ import annotations

from collections.abc import Callable

from tabular.plan import calls
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.literals import constant
from tabular.plan.terms import Term, Window
from tabular.plan.window_terms import window
from tabular.query.functions.arguments import constant_of, convert
from tabular.query.functions.registry import WINDOWS

entry = WINDOWS.register


def _ranking(name: str) -> Callable[[], Term]:
    return lambda: window(name)


for _name in ("row_number", "rank", "dense_rank", "percent_rank", "cume_dist"):
    entry(_name)(_ranking(_name))
entry("rank_dense")(_ranking("dense_rank"))
entry("ntile")(lambda buckets: window("ntile", buckets=constant_of(buckets, int, "the count")))
entry("nth_value")(lambda x, n: window("nth_value", x, n=constant_of(n, int, "the position")))
entry("first_value")(lambda x: _end("first", x))
entry("last_value")(lambda x: _end("last", x))
entry("lag")(lambda x, offset=None, default=None: _shifted(x, offset, default, 1))
entry("lead")(lambda x, offset=None, default=None: _shifted(x, offset, default, -1))


def _end(name: str, x: Term) -> Term:
    return Window(aggregate(name, x).type, name, (x,))


def _shifted(x: Term, offset: Term | None, default: Term | None, direction: int) -> Term:
    rows = 1 if offset is None else constant_of(offset, int, "the offset")
    x, fill = calls.unify([x, convert(default or constant(None), x.type)])
    return window("shift", x, fill, by=direction * rows)
