"""A call as it was written: its name and arguments, and its DISTINCT, ORDER BY, FILTER and OVER."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from sqlglot import exp

from tabular.query.errors import unsupported

_NULLS: dict[type[exp.Expr], str] = {exp.IgnoreNulls: "IGNORE NULLS"}
_NULLS |= {exp.RespectNulls: "RESPECT NULLS"}
_AFTER_ARGUMENTS = _NULLS | {exp.Order: "ORDER BY"}
_AFTER_A_CALL = _NULLS | {exp.Window: "OVER", exp.Filter: "FILTER", exp.WithinGroup: "WITHIN GROUP"}

CALLS: tuple[type[exp.Expr], ...] = (exp.Anonymous, *_AFTER_A_CALL)
#: The functions whose second argument is a lambda, and what each does with it.
LAMBDA_FUNCTIONS = {
    prefix + name: job
    for name, job in (("apply", "transform"), ("filter", "filter"), ("reduce", "reduce"))
    for prefix in ("", "list_", "array_")
} | dict.fromkeys(("list_transform", "array_transform"), "transform")


@dataclass
class WrittenCall:
    """`clauses` are the words of all that was added to it."""

    name: str = ""
    arguments: list[exp.Expr] = field(default_factory=list)
    clauses: dict[str, exp.Expr] = field(default_factory=dict)

    def refuse_all_but(self, *allowed: str) -> None:
        for word, node in self.clauses.items():
            if word not in allowed:
                raise unsupported(f"{word} with {self.name}()", node)


def as_written(node: exp.Expr) -> WrittenCall:
    written = WrittenCall()

    def unwrapped(part: exp.Expr, words: Mapping[type[exp.Expr], str]) -> exp.Expr:
        while word := words.get(type(part)):
            if word in written.clauses or (part.this is None and word != "ORDER BY"):
                raise unsupported(f"{word} in this place", part)
            written.clauses[word] = part
            part = part.this
        return part

    function = unwrapped(node, _AFTER_A_CALL)
    if not isinstance(function, exp.Anonymous):
        raise unsupported(f"{next(reversed(written.clauses))} without a function before it", node)
    written.name, arguments = function.name.lower(), list(function.expressions)
    if arguments:
        last = unwrapped(arguments.pop(), _AFTER_ARGUMENTS)
        arguments += [last] if last else []  # `rank(ORDER BY x)` has none
    if len(arguments) == 1 and isinstance(arguments[0], exp.Distinct):
        written.clauses["DISTINCT"] = arguments[0]
        arguments = list(arguments[0].expressions)
    is_star = len(arguments) == 1 and isinstance(arguments[0], exp.Star)
    if is_star and written.name == "count" and not any(arguments[0].args.values()):
        arguments = []
    written.arguments = arguments
    return written
