"""JSON text as a column of a given type. Containers follow the tape, and the rest is cast."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, ListColumn, StructColumn, types
from tabular.column.nested_parts import masked
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError
from tabular.functions.scalar.arguments import null_if_any, require_text
from tabular.functions.scalar.case_when import choose_by
from tabular.functions.scalar.cast import check_cast, convert
from tabular.functions.scalar.cast.failures import CastMode, shown
from tabular.functions.scalar.cast.nested_casts import assembled_list
from tabular.functions.scalar.json.tape import Tape, children, kinds_of, members, parse, texts
from tabular.jit import Array
from tabular.text.parsing.json_tokens import ARRAY, BOOL, FLOAT, KINDS, NULL, NUMBER, OBJECT, STRING


@dataclass(frozen=True, repr=False)
class RawJson(DataType):
    """In the type to decode, a part that is left as the text of its JSON."""

    @property
    def name(self) -> str:
        return "json"


@recursive
def _stored_type(kind: DataType) -> DataType:
    if isinstance(kind, types.List):
        return types.List(_stored_type(kind.item))
    if isinstance(kind, types.Struct):
        return types.Struct({name: _stored_type(field) for name, field in kind.fields})
    return types.string if isinstance(kind, RawJson) else kind


def _decoded_type(kind: DataType, to: DataType, **options: Any) -> DataType:
    require_text(kind)
    check_cast(types.string, _stored_type(to))
    return _stored_type(to)


@null_if_any("json.decode", _decoded_type, can_fail=True)
def decode_json(text: BytesColumn, to: DataType, strict: bool, rules: str) -> Column:
    """A value that does not fit its type raises, or is null unless `strict`.

    | `rules` | A value | An object's keys |
    |---|---|---|
    | "python" | must be of the kind that its type is | any |
    | "transform" | is cast as in SQL; malformed text always raises | if strict, all the fields |
    | "cast" | the same | if strict, just the fields |
    """
    tape, roots = parse(text, strict or rules != "python")
    return _Decoder(tape, CastMode(strict, rules != "python"), rules).column(roots, to)


class _Decoder(NamedTuple):
    tape: Tape
    mode: CastMode
    rules: str

    @recursive
    def column(self, nodes: Array, kind: DataType) -> Column:
        if isinstance(kind, types.Struct):
            return self._struct(nodes, kind)
        if not isinstance(kind, types.List | types.Map):
            return self._scalar(nodes, kind)
        container = ARRAY if isinstance(kind, types.List) else OBJECT
        valid = self._require(nodes, container, kind)
        offsets, inner = children(self.tape, nodes, container)
        if isinstance(kind, types.List):
            items = self.column(inner, kind.item)
            return ListColumn(types.List(items.type), offsets, items, valid)
        keys = convert(texts(self.tape, inner, True), kind.key, self.mode)
        pairs = StructColumn({"key": keys, "value": self.column(inner + 1, kind.value)}, len(keys))
        return assembled_list(
            ListColumn(kind, offsets, pairs, valid), kind, offsets, pairs, self.mode
        )

    def _struct(self, nodes: Array, kind: types.Struct) -> Column:
        is_object = self._require(nodes, OBJECT, kind)
        found = {name: members(self.tape, nodes, name) for name, _ in kind.fields}
        if self.mode.strict and self.rules != "python":
            for name, values in found.items():
                self._refuse(nodes, is_object & (values == 0), f"has no key {name!r}")
            sizes = np.diff(children(self.tape, nodes, OBJECT)[0]) * (self.rules == "cast")
            self._refuse(nodes, sizes > len(found), f"has a key that {kind} would lose")
        fields = {name: self.column(found[name], field) for name, field in kind.fields}
        # DuckDB gives a struct of nulls for what is no object.
        valid = is_object if self.rules == "python" else kinds_of(self.tape, nodes) > NULL
        return StructColumn(fields, len(nodes), valid)

    def _scalar(self, nodes: Array, kind: DataType) -> Column:
        valid = self._require(nodes, _sources(kind) if self.rules == "python" else KINDS, kind)
        text = texts(self.tape, nodes, not isinstance(kind, RawJson)).with_validity(valid)
        if self.rules == "python" or not isinstance(kind, DType | types.Decimal):
            return convert(text, _stored_type(kind), self.mode)
        # A boolean is cast as one, and so is a number, which rounds otherwise than its text does.
        kinds, is_whole = kinds_of(self.tape, nodes), getattr(kind, "is_integer", False)
        inexact = NUMBER if kind is dtypes.bool_ else FLOAT * is_whole
        result = convert(masked(text, kinds & (BOOL | inexact) == 0), kind, self.mode)
        for source, between in (BOOL, dtypes.bool_), (inexact, dtypes.float64):
            if (rows := kinds & source != 0).any():
                values = convert(masked(text, rows), between, self.mode)
                result = choose_by(rows, convert(values, kind, self.mode), result)
        return result

    def _require(self, nodes: Array, wanted: int, kind: DataType) -> Array:
        """Which nodes are of the wanted kinds, and not null."""
        kinds = kinds_of(self.tape, nodes) & ~NULL
        if self.mode.strict:
            self._refuse(nodes, kinds & ~wanted != 0, f"cannot be a {kind}")
        return np.asarray(kinds & wanted != 0)

    def _refuse(self, nodes: Array, bad: Array, reason: str) -> None:
        if bad.any():
            raise ComputeError(
                f"the JSON {shown(texts(self.tape, nodes[bad][:1], False), 0)} {reason}"
            )


def _sources(kind: DataType) -> int:
    """The kinds of JSON value that a type is made from with no guess at their meaning."""
    if isinstance(kind, DType) and not kind.is_complex:
        return BOOL if kind.is_bool else NUMBER
    if isinstance(kind, types.Decimal):
        return NUMBER | STRING
    return STRING if types.is_temporal(kind) else KINDS
