"""Lossless type coercion for `fill_null`, `replace` and `concat`."""

from __future__ import annotations

import decimal
from collections.abc import Mapping
from typing import Any

from tabular.column import types
from tabular.column.concat import concat
from tabular.dtypes import DataType, DType
from tabular.functions.supertype import common_type
from tabular.plan import calls
from tabular.plan.literals import adapt_literal, constant
from tabular.plan.terms import Const, Term

_MOST_CASES = 8


def cast_losslessly(term: Term, kind: DataType) -> Term:
    """`calls.cast`, but an integer or a decimal that a float would round is an error."""
    source = term.type
    is_wide = isinstance(source, DType) and source.is_integer and source.itemsize == 8
    cast = calls.cast(term, kind)
    if not (is_wide or isinstance(source, types.Decimal)) or not getattr(kind, "is_float", False):
        return cast
    if isinstance(term, Const) and term.weak:
        return cast
    changed = calls.negate(calls.not_distinct(calls.cast(cast, source, strict=False), term))
    return calls.refusing(
        cast, changed, f"a value would be rounded as {kind}; cast it if you mean to"
    )


def coerce_to_column(term: Term, *others: Term) -> list[Term]:
    """A column and values to put in it, in one type: the column's own wherever that holds them."""
    terms = [term, *(_in_type_of(other, term.type) for other in others)]
    kind = common_type(*dict.fromkeys(each.type for each in terms))
    return [cast_losslessly(term, kind), *(calls.cast(other, kind) for other in terms[1:])]


def _in_type_of(value: Term, kind: DataType) -> Term:
    if isinstance(value, Const) and value.weak and isinstance(value.value, float):
        exact = decimal.Decimal(repr(value.value))
        if isinstance(kind, types.Decimal) and exact.is_finite() and abs(exact.adjusted()) < 19:
            return constant(exact)
        if getattr(kind, "is_integer", False) and value.value.is_integer() and abs(exact) < 2**63:
            value = constant(int(value.value))
    return adapt_literal(value, kind, exactly=True)


def replace_values(term: Term, mapping: Mapping[Any, Any], default: Term) -> Term:
    """The mapping's value where `term` is one of its keys, and `default` elsewhere."""
    if mapping and all(calls.is_tensor_and_number(term, constant(key)) for key in mapping):
        return _replace_elements(term, mapping, default)
    default, *values = coerce_to_column(default, *map(constant, mapping.values()))
    exact = (calls.exactly_beside(constant(key), term.type) for key in mapping)
    cases = [(key, value) for key, value in zip(exact, values, strict=True) if key]
    present = [case for case in cases if case[0].type is not types.null]
    if len(present) > _MOST_CASES:
        common, *keys = calls.unify([term, *(key for key, _ in present)])
        old, new = (
            [x.column for x in terms if isinstance(x, Const)]
            for terms in (keys, (v for _, v in present))
        )
        if len(old) == len(new) == len(present):
            tables = {"keys": concat(old), "values": concat(new)}
            found = calls.function("any.is_in", common, values=tables["keys"])
            default = calls.choose(found, calls.function("any.lookup", common, **tables), default)
            cases = [case for case in cases if case[0].type is types.null]
    return calls.first_case([(calls.not_distinct(term, key), x) for key, x in cases], default)


def _replace_elements(term: Term, mapping: Mapping[Any, Any], default: Term) -> Term:
    def matches(key: Any) -> Term:
        if key != key:
            return calls.apply("isnan", term)
        return calls.compare_elements("==", term, constant(key))

    def typed(value: Any) -> Term:
        """No longer weak, so that it keeps the column's dtype beside the booleans that choose."""
        fitted = _in_type_of(constant(value), getattr(default.type, "dtype", default.type))
        return calls.cast(fitted, fitted.type)

    return calls.first_case([(matches(key), typed(new)) for key, new in mapping.items()], default)
