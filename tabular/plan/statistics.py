"""Statistics propagation: what a file's footer, or a column in memory, says of a term's values."""

from __future__ import annotations

from itertools import islice
from math import prod
from typing import Any, NamedTuple

from tabular import dtypes
from tabular.column import Column, DictionaryColumn, FixedColumn, types
from tabular.column.ordinals import spread_of
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.ops.graph import fits_integer
from tabular.plan import nodes
from tabular.plan.terms import Call, Const, Reduce, Ref, Term

_UNKNOWN_ROWS = 1 << 24
# Every node may ask, so an answer looks at only so many of the nodes below.
_REACH = 100
_SIGN = 1 << 63
_DAYS_A_YEAR = 365.2425
_PART_RANGES = {"quarter": (1, 4), "month": (1, 12), "day": (1, 31), "hour": (0, 23)}
_PART_RANGES |= {"minute": (0, 59), "second": (0, 59)}


class ValueFacts(NamedTuple):
    """What is known of the values that a term can take, before any filter; None is unknown.

    All of it is a hint, since a file's statistics may be wrong.
    """

    type: DataType
    #: The rows of the table that the values come from.
    rows: int | None = None
    #: Bounds that leave out nulls and NaN, in the units of `Statistics`.
    lowest: Any = None
    highest: Any = None
    #: An estimate of the number of distinct values, which tends to be too high.
    distinct: int | None = None
    #: The share of the table's rows that are null.
    null_share: float = 0.0
    nullable: bool = True
    #: Whether the rows come in ascending order, or at least their morsels do.
    is_clustered: bool = False
    #: The column in memory that has all the values, if they only pass through from one.
    column: Column | None = None

    @property
    def ordinal_range(self) -> tuple[int, int] | None:
        """The bounds of whole numbers as `ordinal`s. A decimal counts as its unscaled int64."""
        if self.lowest is None or not is_whole(self.type):
            return None
        low, high = (x + _ordinal_of_zero(self.type) for x in (self.lowest, self.highest))
        return (low, high) if 0 <= low <= high < 1 << 64 else None


def is_whole(kind: DataType) -> bool:
    """Whether values of this type are held as whole numbers."""
    if isinstance(kind, DType):
        return kind.is_integer or kind.is_bool
    return isinstance(kind, types.Decimal) or types.is_temporal(kind)


def value_facts(plan: nodes.Plan, term: Term, reach: int = _REACH) -> ValueFacts:
    """What is known of a term over the rows of `plan`. A column in memory is measured once."""
    is_clustered, is_padded = True, False
    while isinstance(term, Ref) and (reach := reach - 1) > 0:
        name = term.name
        match plan:
            case nodes.Project(terms=terms):
                plan, term = plan.input, terms[name]
            case nodes.Join() if name != plan.mark:
                from_left = name in plan.left.schema
                is_padded |= plan.kind == "full" or (plan.kind == "left" and not from_left)
                is_clustered &= from_left
                plan = plan.left if from_left else plan.right
            case nodes.Filter() | nodes.Slice() | nodes.Distinct() | nodes.Shared():
                plan = plan.input
            case nodes.Aggregate(keys=keys) if name in keys:
                plan, term, is_clustered = plan.input, keys[name], False
            case nodes.Aggregate(aggregates=own) if _picks_a_value(own[name]):
                plan, term = plan.input, own[name].arguments[0]
                is_clustered, is_padded = False, True
            case nodes.Sort():
                plan, is_clustered = plan.input, False
            case nodes.Windows() if name not in plan.windows:
                plan = plan.input
            case _:
                break
    found = _own_facts(plan, term, reach) if reach > 0 else ValueFacts(term.type)
    if (is_padded and not found.nullable) or (found.is_clustered and not is_clustered):
        return found._replace(
            nullable=found.nullable or is_padded, is_clustered=found.is_clustered and is_clustered
        )
    return found


def _picks_a_value(reduce: Reduce) -> bool:
    return reduce.declaration.row_picker(*reduce.argument_types) is not None


@recursive
def _own_facts(plan: nodes.Plan, term: Term, reach: int) -> ValueFacts:
    match term, plan:
        case Ref(name=name), nodes.Source(batch=batch):
            return _column_facts(batch[name])
        case Ref(name=name), nodes.Scan(table=table):
            if (known := table.statistics(name)) is None:
                return ValueFacts(term.type, table.row_count)
            nulls = (known.null_count or 0) / max(known.rows, 1)
            low, high, nullable = known.lowest, known.highest, known.null_count != 0
            # As many rows as whole numbers between the bounds are all but surely a serial key.
            is_serial = type(low) is type(high) is int and high - low + 1 == known.rows
            values = low, high, known.rows if is_serial else known.distinct
            return _tighten(
                ValueFacts(term.type, known.rows, *values, nulls, nullable, known.is_clustered)
            )
        case Ref(), nodes.Union(parts=parts) if len(parts) < reach:
            return _union_facts([value_facts(x, term, reach // len(parts)) for x in parts])
        case Const(), _:
            value = stored_value(term)
            is_null = term.value is None
            return ValueFacts(term.type, None, value, value, 1, float(is_null), is_null)
        case Call(arguments=arguments), _ if term.reads_columns:
            varying = [x for x in arguments if x.reads_columns]
            facts = [value_facts(plan, x, reach // len(varying)) for x in varying]
            return _tighten(_call_facts(term, facts))
    return ValueFacts(term.type)


def stored_value(term: Const) -> Any:
    """A constant in the units of `Statistics`; None for a null or a nested value."""
    if term.value is None:
        return None
    if types.is_text(term.type):
        return term.value.encode() if isinstance(term.value, str) else term.value
    if isinstance(term.type, types.Decimal):
        numerator, denominator = term.value.as_integer_ratio()
        return numerator * 10**term.type.scale // denominator
    if types.is_temporal(term.type) and isinstance(term.column, FixedColumn):
        return int(term.column.values.numpy()[0])
    return term.value if isinstance(term.value, int | float) else None


def _ordinal_of_zero(kind: DataType) -> int:
    return 0 if isinstance(kind, DType) and not kind.is_signed else _SIGN


def _column_facts(column: Column) -> ValueFacts:
    facts = ValueFacts(
        column.type, len(column), nullable=column.validity is not None, column=column
    )
    if isinstance(column, DictionaryColumn):
        return _tighten(facts._replace(distinct=len(column.dictionary)))
    if not (isinstance(column, FixedColumn) and is_whole(column.type) and column.values.ndim == 1):
        return facts
    spread, zero = spread_of(column), _ordinal_of_zero(column.type)
    bounds = spread.low - zero, spread.high - zero
    return _tighten(
        ValueFacts(*facts[:2], *bounds, spread.runs, *facts[5:7], spread.is_ascending, column)
    )


def _tighten(facts: ValueFacts) -> ValueFacts:
    """With both bounds or neither, and no more distinct values than they and the rows allow."""
    low, high, distinct = facts.lowest, facts.highest, facts.distinct
    if low is None or high is None or not low <= high:
        low = high = None
    elif is_whole(facts.type):
        span = high - low + 1
        distinct = span if distinct is None else min(distinct, span)
    if distinct is not None:
        distinct = max(min(distinct, distinct if facts.rows is None else facts.rows), 1)
    return ValueFacts(facts.type, facts.rows, low, high, distinct, *facts[5:])


def _union_facts(parts: list[ValueFacts]) -> ValueFacts:
    kind, rows = parts[0].type, sum(x.rows or 0 for x in parts)
    present = [x for x in parts if x.null_share < 1] or parts
    low = high = None
    if all(x.lowest is not None for x in present):
        low, high = min(x.lowest for x in present), max(x.highest for x in present)
    counts = [x.distinct for x in present if x.distinct is not None]
    distinct = sum(counts) if len(counts) == len(present) else None
    nulls = sum(x.null_share * (x.rows or 0) for x in parts) / max(rows, 1)
    nullable = any(x.nullable for x in parts)
    return _tighten(ValueFacts(kind, rows or None, low, high, distinct, nulls, nullable))


def _call_facts(call: Call, arguments: list[ValueFacts]) -> ValueFacts:
    """From the facts of the arguments that read columns."""
    rows = max((x.rows for x in arguments if x.rows is not None), default=None)
    counts = [x.distinct for x in arguments if x.distinct is not None]
    distinct = prod(counts) if len(counts) == len(arguments) else None
    if call.type is dtypes.bool_:
        return ValueFacts(call.type, rows, 0, 1)
    first, *others = call.arguments
    operands = [stored_value(x) if isinstance(x, Const) else None for x in others]
    if not first.reads_columns or None in operands:
        return ValueFacts(call.type, rows, distinct=distinct)
    source = arguments[0]
    if (bounds := _call_bounds(call, source, operands)) is None:
        return ValueFacts(call.type, rows, distinct=distinct)
    rises = call.function in ("cast", "add", "subtract") and source.is_clustered
    return ValueFacts(call.type, rows, *bounds, distinct, source.null_share, source.nullable, rises)


def _call_bounds(call: Call, source: ValueFacts, operands: list[Any]) -> tuple[int, int] | None:
    """The range of an integer function of one term and constants, which is null where that is."""
    if not (isinstance(call.type, DType) and call.type.is_integer):
        return None
    part = dict(call.options).get("part") if call.function == "dt.part" else None
    if part in _PART_RANGES and not isinstance(source.type, types.Duration):
        return _PART_RANGES[part]
    low, high = source.lowest, source.highest
    if low is None:
        return None
    if part == "year" and (source.type is types.date or isinstance(source.type, types.Timestamp)):
        unit = getattr(source.type, "unit", None)
        ticks = _DAYS_A_YEAR * (86_400 * types.TICKS_PER_SECOND[unit] if unit else 1)
        # The margin covers leap days and time zones.
        return int(1970 + (low / ticks - 0.01) // 1), int(1970 + (high / ticks + 0.01) // 1)
    if not getattr(source.type, "is_integer", False):
        return None
    match call.function, *operands:
        case ("cast",):
            pass
        case "add", int(step):
            low, high = low + step, high + step
        case "subtract", int(step):
            low, high = low - step, high - step
        case "multiply", int(factor):
            low, high = sorted((low * factor, high * factor))
        case "floor_divide" | "truncated_divide", int(divisor) if divisor > 0 and low >= 0:
            low, high = low // divisor, high // divisor
        case "remainder" | "truncated_remainder", int(divisor) if divisor > 0 and low >= 0:
            low, high = 0, min(high, divisor - 1)
        case _:
            return None
    return (low, high) if fits_integer(low, call.type) and fits_integer(high, call.type) else None


def largest_input(plan: nodes.Plan) -> int:
    """The rows of the largest source under a plan: a rough size for the tables that it fills."""
    leaves = (node for node in islice(nodes.walk_plan(plan), _REACH) if not node.inputs)
    sizes = (len(x.batch) if isinstance(x, nodes.Source) else _UNKNOWN_ROWS for x in leaves)
    return max(sizes, default=_UNKNOWN_ROWS)
