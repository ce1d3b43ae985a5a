"""Reads a column type back from its name."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from typing import TypeVar

from tabular import dtypes
from tabular.column import types
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError, suggestion

T = TypeVar("T")

_SIMPLE: dict[str, DataType] = {
    **dtypes.BY_NAME,
    **{
        kind.name: kind for kind in (types.string, types.binary, types.date, types.time, types.null)
    },
    "int": dtypes.int64,
    "float": dtypes.float64,
    "str": types.string,
}
_COMPOUND = ("timestamp", "duration", "decimal", "list", "struct", "map")


def parse_type(text: str) -> DataType:
    """The type that is written so.

    >>> parse_type("list<struct<at: timestamp[ms, UTC], box: float32[2, 2]>>").item.fields
    (('at', timestamp[ms, UTC]), ('box', float32[2, 2]))
    """
    reader = _Reader(text)
    kind = reader.type()
    reader.expect(r"$", "the end")
    return kind


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._position = self._depth = 0

    def accept(self, pattern: str) -> str | None:
        found = re.compile(rf"\s*({pattern})").match(self._text, self._position)
        if found is None:
            return None
        self._position = found.end()
        return found[1]

    def expect(self, pattern: str, what: str | None = None) -> str:
        found = self.accept(pattern)
        if found is None:
            what = what or repr(pattern[-1])
            raise SchemaError(
                f"cannot read the type {self._text!r}: expected {what} "
                f"at character {self._position + 1}"
            )
        return found

    def listed(self, item: Callable[[], T], closing: str) -> list[T]:
        items: list[T] = []
        while not self.accept(closing):
            if items:
                self.expect(",", f"',' or {closing[-1]!r}")
            items.append(item())
        return items

    @recursive
    def type(self) -> DataType:
        word = self.expect(r"\w+", "a type").lower()
        if word in _COMPOUND:
            types.check_depth(self._depth)  # before the rest of a long name is read
            self._depth += 1
            nested = self._compound(word)
            self._depth -= 1
            return nested
        if word not in _SIMPLE:
            raise SchemaError(f"no type {word!r}{suggestion(word, [*_SIMPLE, *_COMPOUND])}")
        kind = _SIMPLE[word]
        if isinstance(kind, DType) and self.accept(r"\["):
            return types.TensorType(kind, self.listed(self._number, r"\]"))
        return kind

    def _compound(self, word: str) -> DataType:
        try:
            if word == "decimal":
                return types.Decimal(
                    *self.listed(self._number, r"\)") if self.accept(r"\(") else ()
                )
            if word in ("timestamp", "duration"):
                settings = self.listed(self._setting, r"\]") if self.accept(r"\[") else ()
                return (types.Timestamp if word == "timestamp" else types.Duration)(*settings)
            self.expect("<")
            if word == "struct":
                return types.Struct(self.listed(self._field, ">"))
            return (types.List if word == "list" else types.Map)(*self.listed(self.type, ">"))
        except TypeError:
            raise SchemaError(f"{self._text!r} gives {word} the wrong number of parts") from None

    def _number(self) -> int:
        return int(self.expect(r"[0-9]{1,18}", "a number"))

    def _setting(self) -> str:
        return self.expect(r"[^,\]]+", "a unit or a time zone").strip()

    def _field(self) -> tuple[str, DataType]:
        quoted = self.accept(r'"(?:[^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"')
        name = json.loads(quoted, strict=False) if quoted else self.expect(r"\w+", "a field name")
        self.expect(":")
        return name, self.type()
