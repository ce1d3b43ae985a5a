"""The caller's settings for reading, checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import Any, NamedTuple

from tabular.errors import SchemaError
from tabular_io.table_finder import Shape
from tabular_io.text_encoding import check_encoding

#: The value of `sep` for columns that are lined up with spaces or tabs.
SPACES = r"\s+"


class Mark(IntEnum):
    """Bits for the thousands marks that a column may have."""

    COMMA = 1
    POINT = 2
    SPACE = 4
    HARD_SPACE = 8
    APOSTROPHE = 16
    UNDERSCORE = 32
    INDIAN = 64  # commas may set off pairs of digits, as in 12,34,567


_INFERRED_MARKS = Mark.COMMA | Mark.POINT | Mark.SPACE | Mark.HARD_SPACE | Mark.APOSTROPHE
_MARKS = {"": 0, ",": Mark.COMMA | Mark.INDIAN, ".": Mark.POINT, "_": Mark.UNDERSCORE}
_MARKS |= dict.fromkeys(" \u00a0\u202f", Mark.SPACE | Mark.HARD_SPACE)
_MARKS |= dict.fromkeys("'\u2019", Mark.APOSTROPHE)


class Leader(NamedTuple):
    """The header of the first shard, for later ones that have none."""

    names: tuple[str, ...]
    shape: Shape
    units: tuple[tuple[int, str], ...]


class Settings(NamedTuple):
    """What the caller has settled. None leaves a thing to be inferred."""

    sep: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None
    quote: str | None = None
    decimal: str | None = None
    thousands: str | None = None
    null_values: tuple[str, ...] | None = None
    dayfirst: bool | None = None
    skip_rows_after_header: int | None = None
    skip_footer: int | None = None
    comment: str | None = None
    names: tuple[str, ...] | None = None
    #: The rest are not the caller's own: they follow from `schema=`, other shards and late rows.
    text_columns: tuple[str, ...] = ()
    leader: Leader | None = None
    stray_quote_line: int = 0

    @property
    def marks(self) -> int:
        """The thousands marks that are allowed, as `Mark` bits."""
        return int(_INFERRED_MARKS if self.thousands is None else _MARKS[self.thousands])


def checked_settings(given: Mapping[str, Any]) -> Settings:
    """`given` in one spelling, with the decimal mark that its thousands mark implies."""
    values = {name: value for name, value in given.items() if value is not None}
    encoding = check_encoding(values.pop("encoding")) if "encoding" in values else None
    for name, value in values.items():
        is_right, expected = _RULES[name]
        if not is_right(value):
            raise SchemaError(f"{name}= must be {expected}, not {value!r}")
    if values.get("sep") == r"\t":
        values["sep"] = "\t"
    if (words := values.get("null_values")) is not None:
        values["null_values"] = (words,) if isinstance(words, str) else tuple(words)
    if "names" in values:
        values["names"] = tuple(values["names"])
    if values.get("thousands") in (",", "."):
        values.setdefault("decimal", "," if values["thousands"] == "." else ".")
    settings = Settings(**values, encoding=encoding)
    if settings.decimal and settings.decimal == settings.thousands:
        raise SchemaError(f"decimal= and thousands= are both {settings.decimal!r}")
    if settings.quote and settings.quote in (settings.sep or ""):
        raise SchemaError(f"sep= and quote= are both {settings.quote!r}")
    if settings.comment and settings.comment[0] in (settings.quote, settings.sep):
        raise SchemaError(f"comment= cannot start with {settings.comment[0]!r}, which parts cells")
    return settings


def _is_separator(value: Any) -> bool:
    if not isinstance(value, str) or "\n" in value or "\r" in value:
        return False
    return 0 < len(value) <= 8 and all(mark.isascii() or mark.isprintable() for mark in value)


def _is_quote(value: Any) -> bool:
    return isinstance(value, str) and (value == "" or (len(value) == 1 and "!" <= value <= "~"))


def _are_words(value: Any) -> bool:
    words = value if isinstance(value, list | tuple | set | frozenset) else [value]
    return all(isinstance(word, str) for word in words)


def _are_names(value: Any) -> bool:
    is_listed = isinstance(value, list | tuple) and _are_words(value)
    return is_listed and 0 < len(value) == len(set(value))


_LINE_COUNT = (lambda value: type(value) is int and value >= 0, "a number of lines")
_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    "sep": (_is_separator, f"one to eight characters with no line break, or '{SPACES}'"),
    "header": (lambda value: isinstance(value, bool), "True or False"),
    **dict.fromkeys(("skip_rows", "skip_rows_after_header", "skip_footer"), _LINE_COUNT),
    "comment": (lambda value: value == "" or _is_separator(value), "up to eight characters"),
    "names": (_are_names, "a list of distinct names"),
    "quote": (_is_quote, "one ASCII character, or '' for no quoting"),
    "decimal": (lambda value: value in (".", ","), "'.' or ','"),
    "thousands": (lambda value: value in tuple(_MARKS), "one of , . ' _, a space, or ''"),
    "null_values": (_are_words, "a string or a list of strings"),
    "dayfirst": (lambda value: isinstance(value, bool), "True or False"),
}
