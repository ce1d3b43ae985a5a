"""Unit propagation: a mean, a peak or a filled column is in the units of the column it is of."""

from __future__ import annotations

from typing import Any

from tabular import dtypes
from tabular.column import Schema, types
from tabular.plan.terms import Call, Const, Reduce, Ref, Term, Window

#: The calls that give their first argument, in another type or only in some rows.
_SAME_VALUE = ("cast", "any.cast", "only_if", "any.refuse")


def attrs_of(term: Term, source: Schema) -> dict[str, Any]:
    """All the attrs of a column that passes through, and the units of one that keeps its scale."""
    if isinstance(term, Ref):
        return source.column_attrs.get(term.name, {})
    while (inner := _scale_source(term)) is not None:
        term = inner
    if not (isinstance(term, Ref) and _can_have_units(term)):
        return {}
    attrs = source.column_attrs.get(term.name, {})
    return {name: attrs[name] for name in ("units", "unit", "calendar") if name in attrs}


def _scale_source(term: Term) -> Term | None:
    """The argument whose units the result has, if any."""
    if not _can_have_units(term):
        return None
    if isinstance(term, Reduce | Window):
        declared = term.declaration or term.as_aggregate().declaration  # type: ignore[union-attr]
        return term.arguments[0] if declared.keeps_units else None
    if not isinstance(term, Call):
        return None
    if term.function == "if":  # as `fill_null(0)` is
        varying = [x for x in term.arguments[1:] if not isinstance(x, Const)]
        return varying[0] if len(varying) == 1 else None
    return term.arguments[0] if term.function in _SAME_VALUE else None


def _can_have_units(term: Term) -> bool:
    kind = term.type
    return not (kind is dtypes.bool_ or types.is_temporal(kind) or types.is_text(kind))
