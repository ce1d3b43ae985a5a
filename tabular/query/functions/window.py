"""The window functions of SQL that rewrite their arguments."""

from __future__ import annotations

from tabular.plan import calls
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.literals import constant
from tabular.plan.terms import Term, Window
from tabular.plan.window_terms import window
from tabular.query.functions.arguments import constant_of, convert
from tabular.query.functions.registry import WINDOWS

entry = WINDOWS.register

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
