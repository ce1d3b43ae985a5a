"""EXPLAIN: terms and plans as text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial

from tabular.column import Column
from tabular.errors import ComputeError
from tabular.plan import nodes
from tabular.plan.calls import COMPARISONS
from tabular.plan.terms import Call, Const, Lambda, Reduce, Ref, SortKey, Term, Window

_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "and": "and", "or": "or"}
_INFIX |= {test: test for test in COMPARISONS}
_LONGEST_VALUE = 40
_DEEPEST_INDENT = 100


def show(term: Term, depth: int = 8) -> str:
    """A term as a formula, down to some depth."""
    if not depth and term.children:
        return "..."
    part = partial(show, depth=depth - 1)
    match term:
        case Call(function="any.refuse"):
            return part(term.arguments[0])
        case Call(function="user.call"):
            return f"{term.options[0][1]}({', '.join(map(part, term.arguments[1:]))})"
        case Ref():
            return _name(term.name)
        case Const():
            text = repr(term.value) if isinstance(term.value, str | bytes) else str(term.value)
            return text if len(text) <= _LONGEST_VALUE else f"<{term.type}>"
        case Call(function="cast" | "any.cast"):
            return f"cast({part(term.arguments[0])} as {term.type})"
        case Call() if symbol := _INFIX.get(term.function) or dict(term.options).get("test"):
            return f"({f' {symbol} '.join(map(part, term.arguments))})"
    assert isinstance(term, Call | Reduce | Window)
    options = (
        f"{name}={f'<{len(value)} values>' if isinstance(value, Column) else repr(value)}"
        for name, value in term.options
    )
    text = (
        f"{term.function.removeprefix('any.')}({', '.join([*map(part, term.arguments), *options])})"
    )
    if not isinstance(term, Call) and term.where is not None:
        text += f" where {part(term.where)}"
    return f"{text} over ({_window(term, depth - 1)})" if isinstance(term, Window) else text


def locate_error(term: Term, error: Exception) -> ComputeError:
    """The error with the formula that raised it; with only its columns, if the plan rewrote it."""
    named = sorted(name for name in term.columns if not name.startswith("$"))
    has_lambda = any(isinstance(value, Lambda) for _, value in getattr(term, "options", ()))
    if len(named) == len(term.columns) and not has_lambda:
        located = ComputeError(f"in {show(term)}: {error}")
    else:
        located = ComputeError(
            f"in an expression of {_names(named)}: {error}" if named else str(error)
        )
    if hasattr(error, "culprit"):  # its row is looked for in these columns
        vars(located).update(vars(error), columns=named)
    return located


def explain(plan: nodes.Plan, remarks: Mapping[nodes.Plan, str] | None = None) -> str:
    """A plan as an indented tree, with each node's remark after it."""
    shared: dict[nodes.Plan, int] = {}
    lines, pending = [], [(plan, 0)]
    while pending:
        node, depth = pending.pop()
        # Indenting without end would take space in the square of the depth.
        margin = "  " * min(depth, _DEEPEST_INDENT) + f"({depth}) " * (depth > _DEEPEST_INDENT)
        title = f"{type(node).__name__} {_details(node)}".rstrip()
        if node in shared:
            lines.append(f"{margin}{title} {shared[node]}, as above")
            continue
        if isinstance(node, nodes.Shared):
            title += f" {shared.setdefault(node, len(shared) + 1)}"
        remark = (remarks or {}).get(node)
        lines.append(margin + title + (f"  [{remark}]" if remark else ""))
        pending += [(child, depth + 1) for child in reversed(node.inputs)]
    return "\n".join(lines)


def _name(name: str) -> str:
    return name if name.lstrip("$").isidentifier() else repr(name)


def _names(names: Iterable[str]) -> str:
    return ", ".join(map(_name, names))


def _named(terms: Mapping[str, Term]) -> str:
    return ", ".join(
        show(term) if term == Ref(term.type, name) else f"{_name(name)} = {show(term)}"
        for name, term in terms.items()
    )


def _order(keys: Iterable[SortKey], depth: int = 8) -> str:
    return ", ".join(
        show(key.term, depth) + " desc" * key.descending + " nulls first" * (not key.nulls_last)
        for key in keys
    )


def _clauses(**clauses: object) -> str:
    present = {word: text for word, text in clauses.items() if text not in (None, "")}
    return " ".join(f"{word.replace('_', ' ').strip()} {text}" for word, text in present.items())


def _window(term: Window, depth: int) -> str:
    extent = term.extent and f"{term.extent.start} to {term.extent.end} {term.extent.unit}"
    if term.extent and term.extent.hopping:
        extent = f"windows every {term.extent.hopping.every}"
    if term.extent and term.extent.exclude:
        extent = f"{extent} without the {term.extent.exclude}"
    if term.extent and term.extent.least:
        extent = f"{extent} with at least {term.extent.least} values"
    partition = ", ".join(show(key, depth) for key in term.partition_by)
    return _clauses(partition_by=partition, order_by=_order(term.order_by, depth), from_=extent)


def _equalities(node: nodes.Binary) -> str:
    pairs = zip(node.left_keys, node.right_keys, strict=True)
    return ", ".join(f"{show(left)} == {show(right)}" for left, right in pairs)


def _details(node: nodes.Plan) -> str:
    match node:
        case nodes.Source():
            return f"{len(node.batch):,} rows: {_names(node.schema)}"
        case nodes.Scan():
            tests = (f"{_name(c.column)} {c.test} {c.value!r}" for c in node.request.conditions)
            hints = _clauses(skipping_unless=", ".join(tests), limit=node.request.limit)
            return f"{getattr(node.table, 'name', 'table')!r}: {_names(node.schema)} {hints}"
        case nodes.Project():
            return _named(node.terms)
        case nodes.Filter():
            return show(node.condition)
        case nodes.Aggregate():
            return f"{_named(node.aggregates)} {_clauses(by=_named(node.keys))}".strip()
        case nodes.Windows():
            return _named(node.windows)
        case nodes.Sort():
            return _clauses(by=_order(node.keys), limit=node.limit)
        case nodes.Slice():
            return _clauses(offset=node.offset or None, limit=node.length)
        case nodes.Distinct():
            return _clauses(on=_names(node.keys), keep=node.keep)
        case nodes.Sample():
            return _clauses(rows=node.count, fraction=node.fraction, seed=node.seed)
        case nodes.Explode():
            return _names(node.columns)
        case nodes.Join():
            condition = node.condition and show(node.condition)
            kind = f"{node.mark} = count" if node.counts else node.kind
            return f"{kind} {_clauses(on=_equalities(node), where=condition)}"
        case nodes.AsofJoin():
            on = f"{show(node.left_on)}, {show(node.right_on)}"
            return f"{node.strategy} {_clauses(on=on, by=_equalities(node))}"
    return ""
