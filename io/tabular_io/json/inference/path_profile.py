"""Type inference: the statistics of each JSON path, and the type that follows from them."""

from __future__ import annotations

from collections.abc import Iterator

from tabular import dtypes
from tabular.column import types
from tabular.devices.stack import recursive
from tabular.dtypes import DataType
from tabular.text.parsing import json_tokens as lexer
from tabular_io.json.convert import value_kernels
from tabular_io.json.scanner.tape_index import PROSE

_KIND_NAMES = {
    lexer.BOOL: "booleans",
    lexer.NUMBER: "numbers",
    lexer.STRING: "strings",
    lexer.OBJECT: "objects",
    lexer.ARRAY: "arrays",
}
_VALUES = lexer.KINDS & ~lexer.NULL


class PathProfile:
    """All that inference needs to know of the values at a path, and of those inside them.

    `tags` are all their tags together. A table's profile has its columns as `fields`.
    """

    __slots__ = ("count", "fields", "item", "places", "tags", "whole_digits")

    def __init__(
        self, count: int = 0, tags: int = 0, whole_digits: int = 0, places: int = 0
    ) -> None:
        self.count = count
        self.tags = tags
        self.whole_digits = whole_digits
        self.places = places
        self.fields: dict[str, PathProfile] = {}
        self.item: PathProfile | None = None

    @recursive
    def absorb(self, other: PathProfile) -> int:
        """Take in what was seen later, and return how many new fields that brings."""
        self.count += other.count
        self.tags |= other.tags
        self.whole_digits = max(self.whole_digits, other.whole_digits)
        self.places = max(self.places, other.places)
        added = 0
        for name, field in other.fields.items():
            if name not in self.fields:
                self.fields[name] = PathProfile()
                added += 1
            added += self.fields[name].absorb(field)
        if other.item:
            self.item = self.item or PathProfile()
            added += self.item.absorb(other.item)
        return added

    @recursive
    def slots(self, rows: int) -> int:
        """How many values, nulls too, the columns inside this one hold if it has so many rows."""
        total = sum(rows + field.slots(rows) for field in self.fields.values())
        return total + (self.item.count + self.item.slots(self.item.count) if self.item else 0)


_NOTHING = PathProfile()


@recursive
def infer(profile: PathProfile, elsewhere: PathProfile | None = None) -> DataType:
    """The type that holds every value. What was seen `elsewhere` widens it, but adds no fields."""
    other = elsewhere or _NOTHING
    tags = profile.tags | other.tags
    if tags & _VALUES == lexer.OBJECT:
        fields = profile.fields.items()
        return types.Struct({name: infer(field, other.fields.get(name)) for name, field in fields})
    if tags & _VALUES == lexer.ARRAY:
        return types.List(infer(profile.item or _NOTHING, other.item))
    digits = max(profile.whole_digits, other.whole_digits), max(profile.places, other.places)
    kind = _plain_type(tags, *digits)
    return types.string if isinstance(kind, str) else kind


def doubts(profile: PathProfile, path: str) -> Iterator[tuple[str, str]]:
    """The paths that are text only because no other type would do, and why."""
    if profile.tags & _VALUES == lexer.OBJECT:
        for name, field in profile.fields.items():
            yield from doubts(field, f"{path}.{name}")
    elif profile.tags & _VALUES == lexer.ARRAY:
        yield from doubts(profile.item or _NOTHING, f"{path}[]")
    elif isinstance(why := _plain_type(profile.tags, profile.whole_digits, profile.places), str):
        yield path, why


def _plain_type(tags: int, whole_digits: int, places: int) -> DataType | str:
    """The type of values that are not all containers, or the reason why there is none."""
    kinds = tags & _VALUES
    if kinds == 0:
        return types.null
    if kinds == lexer.BOOL:
        return dtypes.bool_
    if kinds == lexer.STRING:
        return types.string if tags & PROSE else _temporal_type(tags)
    if kinds & ~lexer.NUMBER == 0:
        return _number_type(tags, whole_digits, places)
    return "it mixes " + " and ".join(name for kind, name in _KIND_NAMES.items() if kinds & kind)


def _number_type(tags: int, whole_digits: int, places: int) -> DataType | str:
    if tags & lexer.FLOAT:
        if tags & value_kernels.PAST_FLOAT_RANGE:
            return "a number in it is outside the range of float64"
        if not tags & value_kernels.PAST_FLOAT_DIGITS:
            return dtypes.float64
    elif not tags & value_kernels.PAST_INT64:
        return dtypes.int64
    elif not tags & (value_kernels.PAST_UINT64 | lexer.NEGATIVE):
        return dtypes.uint64
    if tags & lexer.SCIENTIFIC or whole_digits + places > types.DECIMAL_DIGITS:
        return "no numeric type holds all its numbers exactly"
    return types.Decimal(types.DECIMAL_DIGITS, places)


def _temporal_type(tags: int) -> DataType | str:
    if not tags & value_kernels.CLOCK:
        return types.date
    if tags & value_kernels.ZONED and tags & value_kernels.NAIVE:
        return "only some of its timestamps have a time zone"
    if tags & value_kernels.NANOSECONDS and tags & value_kernels.PAST_NANOSECOND_RANGE:
        return "its timestamps need nanoseconds, which do not reach all their years"
    unit = "ns" if tags & value_kernels.NANOSECONDS else "us"
    return types.Timestamp(unit, "UTC" if tags & value_kernels.ZONED else None)
