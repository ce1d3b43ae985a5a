"""Functions of text."""

from __future__ import annotations

from tabular.plan import calls
from tabular.plan.terms import Term
from tabular.query.functions.arguments import as_integer, as_text, constant_of
from tabular.query.functions.table import scalar


@scalar("||")
def joined(left: Term, right: Term) -> Term:
    return calls.function("str.concat", as_text(left), as_text(right))


def _like(text: Term, pattern: Term, escape: Term | None, ignore_case: bool) -> Term:
    mark = None if escape is None else constant_of(escape, str, "the escape character")
    return calls.function("str.like", text, pattern, escape=mark, ignore_case=ignore_case)


scalar("like_escape")(lambda text, pattern, escape=None: _like(text, pattern, escape, False))
scalar("ilike_escape")(lambda text, pattern, escape=None: _like(text, pattern, escape, True))


@scalar("substring", "substr")
def substring(text: Term, start: Term, length: Term | None = None) -> Term:
    bounds = [as_integer(start, "the start")]
    if length is not None:
        bounds.append(as_integer(length, "the length"))
    return calls.function("str.substring", text, *bounds)
