"""What a single cell looks like. This only chooses what to try; kernels have the last word."""

from __future__ import annotations

import re
from functools import lru_cache

MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
WEEKDAYS = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"]
#: Cells that are null in a column that is otherwise not text.
NULL_WORDS = (
    b"NA", b"N/A", b"n/a", b"na", b"N.A.", b"n.a.", b"#N/A", b"#NA", b"<NA>", b"NULL", b"Null",
    b"null", b"(null)", b"None", b"nil", b"NaT", b"\\N",
)  # fmt: skip

#: Cells that differ only in their digits are of one kind, so it is worked out once.
DIGITS_AS_ONES = bytes.maketrans(b"23456789", b"1" * 8)

_DATE_WORDS = {word[:size] for word in MONTHS + WEEKDAYS for size in (3, 9)}
_DATE_WORDS |= {"sept", "t", "z", "utc", "gmt", "am", "pm", "st", "nd", "rd", "th"}
_NUMBER = re.compile(
    r"[-+\u2212]?(?:(?:[.,]?[0-9][0-9.,'_ \u00a0\u202f\u2019]*)(?:e[-+]?[0-9]+)?|nan|inf|infinity)",
    re.IGNORECASE,
)
_TWO_NUMBERS = re.compile("[0-9][^0-9]+[0-9]")
_SYMBOL = (
    "[pnuµμmcdhkMGT]?(?:m|g|s|A|K|mol|Hz|N|Pa|J|Wh?|V|Ah|Ω|S|T|[lL]|M|bar|eV|Bq|Gy|Sv|B|rad|cal)"
    "|[CFh]|ha|ft|in|mi|oz|yr|mo|wk|dy|mn|pp[mbt]v?|dB[mA]?|pH|UTC|GMT|USD|EUR|GBP|JPY|CHF|NTU|AU|TS|RN"
)
_UNIT_WORD = (
    "(?:milli|centi|kilo|micro|nano)?(?:met(?:er|re)|gram|second|sec|lit(?:er|re)|volt|watt|amp)"
    "|deg(?:ree)?s?[ _]?(?:[cfknet]|north|east|celsius|true)?|celsius|fahrenheit|kelvin|percent|pct"
    "|min(?:ute)?|hour|hr|day|week|month|year|count|dollar|euro|ton(?:ne)?|lb|pound|feet|inch(?:es)?"
    "|mile|knot|kt|mph|kph|rpm|bpm|ps[iu]|atm|torr|mmhg|ohm|a\\.u\\.|unit(?:less)?|dimensionless"
    "|[ymdhs]{2,4}(?:[-/.: ][ymdhs]{2,4})+"
)
_FACTOR = rf"(?:{_SYMBOL}|(?i:(?:{_UNIT_WORD})s?)|[°º] ?[CFKNE]?|[%‰$€£])(?:\^?-?[1-4]|[²³⁻¹]+)?"
_UNIT = rf"\[.*\]|\(\D.*\)|(?:1/)?{_FACTOR}(?:(?:[ ./*·]| per ){_FACTOR}){{0,5}}|.* since \d.*"


def is_unit(cell: str) -> bool:
    """Whether a cell is in brackets, or is made of the symbols and names of common units.

    >>> [is_unit(cell) for cell in ("kg m-2", "degree_C", "[beats]", "mg/L", "Oslo", "(1)")]
    [True, True, True, True, False, False]
    """
    return len(cell) < 60 and re.fullmatch(_UNIT, cell) is not None


def may_be_number(cell: str) -> bool:
    """True of every number, and of some things that are not."""
    return _NUMBER.fullmatch(cell) is not None


def may_be_moment(cell: str) -> bool:
    """True of every date, time and timestamp, and of some things that are not."""
    if len(cell) > 100 or not cell.isascii() or not _TWO_NUMBERS.search(cell):
        return False
    numbers, words = re.findall("[0-9]+", cell), re.findall("[a-z]+", cell.lower())
    if len(numbers) < 2 or not _DATE_WORDS.issuperset(words):
        return False
    if len(numbers[0]) not in (1, 2, 4) or len(numbers[1]) not in (1, 2, 4):
        return False
    return len(numbers) > 2 or ":" in cell or any(len(word) > 2 for word in words)


def kind_of(cell: str) -> str | None:
    """`"number"`, `"moment"`, `"bool"` or `"text"`; None if the cell could be in any column."""
    if len(cell) > 400:
        return "text"
    return _kind_of_shape(cell.encode(errors="replace").translate(DIGITS_AS_ONES))


@lru_cache(4096)
def _kind_of_shape(shape: bytes) -> str | None:
    cell = shape.decode()
    if not cell or shape in NULL_WORDS or cell.lower() == "nan":
        return None
    if cell.lower() in ("true", "false"):
        return "bool"
    if may_be_number(cell):
        return "text" if "  " in cell else "number"
    return "moment" if may_be_moment(cell) else "text"
