"""Type inference: from a column's statistics to its type, and to how its cells are spelt."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DataType, DType
from tabular_io.csv.convert.cell_loop import CellOptions
from tabular_io.csv.inference.stats import DATETIME, Seen
from tabular_io.csv.settings import Settings

_POINT, _COMMA = b".,"
_FAMILIES = (Seen.TEXT, Seen.BOOL, Seen.NUMBER, Seen.TIME, DATETIME)
_EITHER_MARK = Seen.LIKE_1_POINT_234 | Seen.LIKE_1_COMMA_234
_EITHER_ORDER = Seen.DAY_FIRST | Seen.MONTH_FIRST


class ColumnPlan(NamedTuple):
    """How to read a column. `doubt` says why one that looks like more is kept as text."""

    type: DataType
    options: CellOptions = CellOptions()
    doubt: str | None = None
    #: Whether it is of type string for want of any value: each cell is empty, `NA` or the like.
    is_void: bool = False

    def reads_like(self, other: ColumnPlan) -> bool:
        return self[:2] == other[:2] and self.is_void == other.is_void


TEXT = ColumnPlan(types.string)


class InferenceContext(NamedTuple):
    """What, besides its own cells, settles how a column is read."""

    settings: Settings
    separator: bytes
    #: `Seen.POINT` and `Seen.COMMA`, where other columns surely have such decimal marks.
    decimal_marks: int


def decimal_marks_of(seen: int) -> int:
    """What a column says about the decimal mark of its neighbours."""
    marks = seen & (Seen.POINT | Seen.COMMA)
    is_sure = _families(seen) == [Seen.NUMBER] and marks in (Seen.POINT, Seen.COMMA)
    return marks if is_sure and seen & Seen.FRACTION else 0


def asks_neighbours(seen: int, around: InferenceContext) -> bool:
    """Whether the other columns' decimal marks could change how this one is read."""
    if around.settings.decimal or seen & (Seen.TEXT | Seen.POINT | Seen.COMMA):
        return False
    return bool(seen & (Seen.LIKE_1_COMMA_234 if around.separator == b"," else _EITHER_MARK))


def is_unsettled(seen: int) -> bool:
    """Whether more cells could change how those so far are read."""
    if seen & _EITHER_MARK and not seen & (Seen.POINT | Seen.COMMA):
        return True
    return bool(seen & Seen.EITHER_FIRST and not seen & _EITHER_ORDER)


def needs_digits(seen: int) -> bool:
    """Whether the column may be a decimal with a fraction, whose digits must then be counted."""
    is_exact = seen & (Seen.ROUNDED | Seen.TEXT) == Seen.ROUNDED
    return bool(is_exact and seen & (Seen.FRACTION | _EITHER_MARK))


@lru_cache(1024)
def infer(seen: int, whole_digits: int, places: int, around: InferenceContext) -> ColumnPlan:
    """The plan for a column whose type the caller has left open."""
    families = _families(seen)
    if families == [Seen.NUMBER] or (not families and seen & Seen.NAN):
        return _infer_number(seen, whole_digits, places, around)
    if not families:
        return ColumnPlan(
            types.string, is_void=seen & (Seen.NULL_WORD | Seen.QUOTED_WORD) == Seen.NULL_WORD
        )
    if families == [DATETIME]:
        return _infer_datetime(seen, around)
    if families in ([Seen.BOOL], [Seen.TIME]):
        return ColumnPlan(dtypes.bool_ if seen & Seen.BOOL else types.time)
    return TEXT


def _families(seen: int) -> list[int]:
    return [family for family in _FAMILIES if seen & family]


def _doubt(reason: str) -> ColumnPlan:
    return ColumnPlan(types.string, doubt=reason)


def _infer_number(
    seen: int, whole_digits: int, places: int, around: InferenceContext
) -> ColumnPlan:
    points, commas = int(Seen.POINT), int(Seen.COMMA)
    if around.settings.thousands is not None:
        points, commas = points | Seen.LIKE_1_POINT_234, commas | Seen.LIKE_1_COMMA_234
    if seen & points and seen & commas:
        return _doubt("its numbers have both decimal points and decimal commas; pass decimal=")
    if (point := _decimal_mark(seen, around)) is None:
        example = "1,234" if seen & Seen.LIKE_1_COMMA_234 else "1.234"
        return _doubt(
            f"a number like {example} may be a fraction or thousands; pass decimal='.' or ','"
        )
    like_fraction = Seen.LIKE_1_POINT_234 if point == _POINT else Seen.LIKE_1_COMMA_234
    has_fractions = seen & (Seen.FRACTION | like_fraction)
    if not has_fractions and _is_code(seen, around):
        return TEXT
    is_declared = around.settings.thousands or around.settings.decimal
    if seen & (Seen.ADDRESS | Seen.AMOUNT) == Seen.ADDRESS and not (has_fractions or is_declared):
        return _doubt("a value like 192.168.100.200 may be an address; pass thousands='.' if not")
    is_grouped = seen & (Seen.GROUPED | _EITHER_MARK & ~like_fraction)
    options = CellOptions(point, around.settings.marks if is_grouped else 0)
    if seen & Seen.OVERFLOW:
        return _doubt("it has a number too large for float64")
    if (has_fractions or seen & Seen.NAN) and not seen & Seen.ROUNDED:
        return ColumnPlan(dtypes.float64, options)
    if not has_fractions and not seen & Seen.NAN:
        options = options if is_grouped else CellOptions()
        if not seen & Seen.PAST_INT64:
            return ColumnPlan(dtypes.int64, options)
        if not seen & (Seen.PAST_UINT64 | Seen.NEGATIVE):
            return ColumnPlan(dtypes.uint64, options)
        if whole_digits > types.DECIMAL_DIGITS:
            return TEXT
    scale = max(places, 3 if seen & like_fraction else 0)
    if seen & (Seen.NAN | Seen.INFINITY) or whole_digits + scale > types.DECIMAL_DIGITS:
        return _doubt("no number type holds all of its values exactly; pass schema= to round them")
    options = options._replace(precision=types.DECIMAL_DIGITS, scale=scale)
    return ColumnPlan(types.Decimal(types.DECIMAL_DIGITS, scale), options)


def _is_code(seen: int, around: InferenceContext) -> bool:
    """Whether a column of integers is more likely phone numbers or addresses."""
    if seen & Seen.PHONE and not seen & Seen.NEGATIVE:
        return True
    if around.settings.thousands or around.settings.decimal or around.separator == b";":
        return False
    return bool(seen & (Seen.SPACED | Seen.COMMA))  # like 555 123 456 or 192.168.100.200


def _decimal_mark(seen: int, around: InferenceContext) -> int | None:
    """The column's decimal mark; None if it matters and nothing settles it."""
    if around.settings.decimal:
        return ord(around.settings.decimal)
    if around.settings.thousands is not None:  # which is then neither a point nor a comma
        return _COMMA if seen & (Seen.COMMA | Seen.LIKE_1_COMMA_234) else _POINT
    if seen & (Seen.POINT | Seen.COMMA):
        # Shards with commas and with semicolons come from two locales; one cannot settle the other.
        in_doubt = Seen.LIKE_1_COMMA_234 if seen & Seen.POINT else _EITHER_MARK
        if seen & in_doubt and set(b",;") <= set(around.separator):
            return None
        return _POINT if seen & Seen.POINT else _COMMA
    if not asks_neighbours(seen, around):
        return _POINT
    if around.decimal_marks == Seen.POINT:
        return _POINT
    if around.decimal_marks == Seen.COMMA:
        return None if around.separator == b"," else _COMMA
    if around.decimal_marks:
        return None
    if around.separator == b";":
        return _COMMA if seen & Seen.LIKE_1_COMMA_234 else None
    return _POINT if around.separator == b"," or not seen & Seen.LIKE_1_COMMA_234 else None


def _infer_datetime(seen: int, around: InferenceContext) -> ColumnPlan:
    order = _date_order(seen, around)
    if seen & _EITHER_ORDER == _EITHER_ORDER:
        return _doubt("some of its dates have the day first and some the month")
    if seen & _EITHER_ORDER & ~order:
        return _doubt(f"some of its dates do not fit dayfirst={around.settings.dayfirst}")
    if seen & Seen.SHORT_YEAR and around.settings.dayfirst is None:
        return _doubt(
            "its years have two digits; pass dayfirst=True or False to read them as 1969 to 2068"
        )
    if seen & Seen.EITHER_FIRST and not order:
        return _doubt("its dates may have the day or the month first; pass dayfirst=True or False")
    if seen & DATETIME == Seen.DATE:
        return ColumnPlan(types.date, CellOptions(order=order))
    if seen & Seen.ZONED and seen & DATETIME != Seen.ZONED:
        return _doubt("only some of its times have an offset; pass schema= to take the rest as UTC")
    if seen & Seen.NANOSECONDS and seen & Seen.FAR:
        return _doubt("it has nanoseconds, and years outside the 1678 to 2261 that they can count")
    unit = "ns" if seen & Seen.NANOSECONDS else "us"
    kind = types.Timestamp(unit, "UTC" if seen & Seen.ZONED else None)
    return ColumnPlan(kind, CellOptions(order=order, ticks=types.TICKS_PER_SECOND[unit]))


def _date_order(seen: int, around: InferenceContext) -> int:
    if around.settings.dayfirst is not None:
        return Seen.DAY_FIRST if around.settings.dayfirst else Seen.MONTH_FIRST
    if seen & _EITHER_ORDER:
        return 0 if seen & _EITHER_ORDER == _EITHER_ORDER else seen & _EITHER_ORDER
    # Dates with dots in a file with semicolons are continental.
    is_dotted = seen & (Seen.EITHER_FIRST | Seen.SLASHED) == Seen.EITHER_FIRST
    return Seen.DAY_FIRST if is_dotted and around.separator == b";" else 0


def parsed_type(declared: DataType) -> DataType:
    """The type to parse a column to. Where it is not the declared one, a cast follows."""
    if isinstance(declared, DType) and (declared.is_small_float or declared.is_complex):
        return dtypes.float64 if declared.is_float else types.string
    if isinstance(declared, types.Decimal) and declared.precision > types.DECIMAL_DIGITS:
        return types.string
    if isinstance(declared, types.Timestamp):
        return declared if declared.tz in (None, "UTC") else types.string
    is_direct = declared in (types.binary, types.date, types.time)
    return declared if is_direct or isinstance(declared, DType | types.Decimal) else types.string


@lru_cache(1024)
def declare(kind: DataType, seen: int, around: InferenceContext) -> ColumnPlan:
    """The plan for a column of a parsed type. What is ambiguous in it will not convert."""
    point = _decimal_mark(seen, around)
    if not seen & (_EITHER_MARK | Seen.POINT | Seen.COMMA) and around.decimal_marks == Seen.COMMA:
        point = ord(around.settings.decimal or ",")
    is_grouped = around.settings.thousands or (point and seen & (Seen.GROUPED | _EITHER_MARK))
    options = CellOptions(
        point=point or _POINT,
        marks=around.settings.marks if is_grouped else 0,
        order=_date_order(seen, around),
        ticks=types.TICKS_PER_SECOND[kind.unit] if isinstance(kind, types.Timestamp) else 0,
        precision=kind.precision if isinstance(kind, types.Decimal) else 0,
        scale=kind.scale if isinstance(kind, types.Decimal) else 0,
        declared=1,
    )
    return ColumnPlan(kind, options)


def describe_spellings(plans: Mapping[str, ColumnPlan]) -> dict[str, str]:
    """Notes that list the columns whose numbers or dates are not spelt the plain way."""
    columns: dict[str, list[str]] = {}
    for name, plan in plans.items():
        options, is_datetime = plan.options, types.is_temporal(plan.type)
        spellings = {
            "decimal comma": options.point == _COMMA and not is_datetime,
            "thousands marks": options.marks != 0 and not is_datetime,
            "day first": options.order == Seen.DAY_FIRST and is_datetime,
            "month first": options.order == Seen.MONTH_FIRST and is_datetime,
        }
        for spelling in filter(spellings.get, spellings):
            columns.setdefault(spelling, []).append(repr(name))
    return {
        spelling: ", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else "")
        for spelling, names in columns.items()
    }
