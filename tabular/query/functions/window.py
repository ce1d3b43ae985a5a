"""The window functions of SQL that rewrite their arguments."""

from __future__ import annotations

import decimal
from dataclasses import replace

from tabular import dtypes
from tabular.column import types
from tabular.errors import SchemaError
from tabular.functions.scalar.arguments import is_integer
from tabular.plan import calls
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.literals import constant
from tabular.plan.terms import Term, Window, as_options
from tabular.plan.window_terms import window
from tabular.query.functions.arguments import as_integer, convert, evaluated, is_constant
from tabular.query.functions.registry import WINDOWS

entry = WINDOWS.register

entry("first_value")(lambda x: _end("first", x))
entry("last_value")(lambda x: _end("last", x))
entry("lag")(lambda x, offset=None, default=None: _shifted(x, offset, default, 1))
entry("lead")(lambda x, offset=None, default=None: _shifted(x, offset, default, -1))
entry("nth_value")(lambda x, n: window("nth_value", x, as_integer(n, "n"), ignore_nulls=False))


def _end(name: str, x: Term) -> Term:
    return Window(aggregate(name, x).type, name, (x,))


def _shifted(x: Term, offset: Term | None, default: Term | None, direction: int) -> Term:
    rows = as_integer(offset or constant(1), "the offset")
    x, fill = calls.unify([x, convert(default or constant(None), x.type)])
    if is_constant(rows) and (count := evaluated(rows).value) is not None:
        return window("shift", x, fill, by=direction * count)
    ahead = calls.apply("multiply", rows, constant(-direction))
    return window("lead", x, ahead, fill, ignore_nulls=False)


def ignoring_nulls(term: Window) -> Window | None:
    """The function with IGNORE NULLS, if it can have that."""
    options = dict(term.options)
    if term.declaration is None:
        return replace(term, where=calls.is_not_null(term.arguments[0]))
    if "by" in options:
        (x, fill), ahead = term.arguments, constant(-max(options["by"], 1 - 2**63), dtypes.int64)
        return window("lead", x, ahead, fill, ignore_nulls=True)
    if "ignore_nulls" not in options:
        return None
    return replace(term, options=as_options(options | {"ignore_nulls": True}))


@entry("fill")
def fill(x: Term, order_key: Term) -> Term:
    """Linear interpolation and extrapolation, in the type of `x`. The binder adds the key."""
    from tabular.plan.time_terms import position

    def filled(values: Term) -> Term:
        truncate = not types.is_temporal(kind)
        return window(
            "series.interpolate", values, position(order_key), extend=True, truncate=truncate
        )

    if isinstance(kind := x.type, types.Decimal):
        whole = convert(filled(unscale_decimal(x, kind)), types.Decimal(19, 0))
        unit = constant(decimal.Decimal((0, (1,), -kind.scale)))
        return convert(calls.apply("multiply", whole, unit), kind, strict=False)
    is_exact = is_integer(kind) or types.is_temporal(kind)
    if not (is_exact or getattr(kind, "is_float", False)):
        raise SchemaError(f"fill needs numbers or times, not {kind}")
    values = calls.cast(x, dtypes.int64 if is_exact else dtypes.float64)
    return calls.cast(filled(values), kind, strict=False)


def unscale_decimal(term: Term, kind: types.Decimal) -> Term:
    return convert(calls.apply("multiply", term, constant(10**kind.scale)), dtypes.int64)
