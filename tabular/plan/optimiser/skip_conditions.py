"""Zone-map conditions: what a filter implies of single columns, by which a scan skips rows."""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tabular.column.to_python import to_python
from tabular.formats.protocol import Condition
from tabular.plan import calls
from tabular.plan.terms import Call, Const, Ref, Term

_MOST_LISTED = 1000
_DEEPEST = 16
_FIRST_SURROGATE = "\ud800"
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def skip_conditions(condition: Term) -> Iterator[Condition]:
    """Conditions that every row meets which passes this one."""
    if not isinstance(condition, Call) or condition.depth > _DEEPEST:
        return
    if found := calls.compared_with_constant(condition):
        test, term, value = found
        # A file might round an integer to compare it with a float.
        is_alike = getattr(term.type, "is_float", False) == getattr(value.type, "is_float", False)
        if (name := _column_name(term)) is not None and is_alike and value.value is not None:
            yield Condition(name, test, value.value)  # type: ignore[arg-type]
        return
    first, options = condition.arguments[0], dict(condition.options)
    name = _column_name(first)
    match condition.function, *condition.arguments[1:]:
        case "or", _:
            yield from _either(calls.parts_of(condition, "or"))
        case ("logical_not",) if isinstance(first, Call) and first.function == "is_null":
            if (name := _column_name(first.arguments[0])) is not None:
                yield Condition(name, "is_not_null")
        case _ if name is None:
            return
        case ("is_null",):
            yield Condition(name, "is_null")
        case ("any.is_in",) if len(options["values"]) <= _MOST_LISTED:
            values = to_python(options["values"])
            yield Condition(name, "in", tuple(x for x in values if x is not None))
        case "str.like", Const(value=str(pattern)) if not options.get("ignore_case"):
            special = re.escape("%_" + (options.get("escape") or ""))
            yield from _prefixed(name, re.split(f"[{special}]", pattern, maxsplit=1)[0])
        case "str.has_affix", Const(value=str(prefix)) if not options["at_end"]:
            yield from _prefixed(name, prefix)


def _column_name(term: Term) -> str | None:
    """The column whose values a term has, perhaps as wider integers."""
    if isinstance(term, Call) and term.function == "cast" and calls.is_widened(term):
        term = term.arguments[0]
    return term.name if isinstance(term, Ref) else None


def _prefixed(name: str, prefix: str) -> Iterator[Condition]:
    if prefix:
        yield Condition(name, ">=", prefix)
        if (following := chr(min(ord(prefix[-1]) + 1, 0x10FFFF))) < _FIRST_SURROGATE:
            yield Condition(name, "<", prefix[:-1] + following)


def _either(alternatives: Sequence[Term]) -> Iterator[Condition]:
    """For each column that every side of an OR limits, its values or their outermost bounds."""
    sides = [
        [found for part in calls.parts_of(side) for found in skip_conditions(part)]
        for side in alternatives
    ]
    for name in dict.fromkeys(found.column for found in sides[0]):
        own = [[found for found in side if found.column == name] for side in sides]
        if listed := _values_of_each(own, ()):
            yield Condition(name, "in", tuple(listed))
            continue
        if lows := _values_of_each(own, (">", ">=")):
            yield Condition(name, ">=", min(lows, key=_rank))
        if highs := _values_of_each(own, ("<", "<=")):
            yield Condition(name, "<=", max(highs, key=_rank))


def _values_of_each(sides: list[list[Condition]], tests: tuple[str, ...]) -> list[Any]:
    """The values of one equality or such test from each side; none unless they can be ordered."""
    values: list[Any] = []
    for side in sides:
        found = next((x for x in side if x.test in ("==", "in", *tests)), None)
        if found is None:
            return []
        values += found.value if found.test == "in" else [found.value]
    is_ordered = len(set(map(type, values))) == 1 and all(map(_is_ordered, values))
    return values if is_ordered and len(values) <= _MOST_LISTED else []


def _rank(value: Any) -> Any:
    """Python orders times of one zone by the clock, which goes back when summer time ends."""
    return value - _EPOCH if isinstance(value, dt.datetime) and value.tzinfo else value


def _is_ordered(value: Any) -> bool:
    return not isinstance(value, list | dict | complex) and value == value
