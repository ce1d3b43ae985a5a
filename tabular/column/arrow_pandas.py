"""What pandas keeps in Arrow's metadata: periods, and an index that is only a range.

Also `Decoder`, by which a column's stored numbers become what they stand for, at any depth.
"""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from tabular import dtypes
from tabular.column import types
from tabular.column.arrow_extensions import (
    METADATA,
    NAME,
    PERIOD,
    child_fields,
    has_extension,
    unregistered,
)
from tabular.column.arrow_types import distinct_names
from tabular.column.layouts import Column, FixedColumn, ListColumn, StructColumn
from tabular.column.nested_parts import list_items, struct_fields
from tabular.column.pandas_periods import period_starts
from tabular.column.schema import Schema
from tabular.devices.stack import recursive
from tabular.errors import TabularWarning
from tabular.jit import Array

#: It raises `SchemaError` for a value that it cannot decode, but never for an empty column.
Decoder: TypeAlias = Callable[[Column], Column]

_UNNAMED_RANGE = re.compile(rb'"kind": "range", "name": null')


@recursive
def find_decoder(field: pa.Field, of_leaf: Callable[[pa.Field], Decoder | None]) -> Decoder | None:
    """The decoder of a whole column, if any of its leaves has one. They are asked in order."""
    if not (children := child_fields(field.type)):
        return of_leaf(field)
    found = [find_decoder(child, of_leaf) for child in children]
    return partial(_decode_children, found) if any(found) else None


@recursive
def _decode_children(decoders: Sequence[Decoder | None], column: Column) -> Column:
    if isinstance(column, StructColumn):
        pairs = zip(struct_fields(column).items(), decoders, strict=True)
        fields = {name: decode(x) if decode else x for (name, x), decode in pairs}
        return StructColumn(fields, len(column), column.validity)
    assert isinstance(column, ListColumn) and decoders[0]
    offsets, items = list_items(column)
    return with_items(column, offsets, decoders[0](items))


def with_items(column: ListColumn, offsets: Array, items: Column) -> ListColumn:
    """The same lists or maps, of other items."""
    kind: types.List | types.Map = types.List(items.type)
    if isinstance(column.type, types.Map) and isinstance(items.type, types.Struct):
        kind = types.Map(*(part for _, part in items.type.fields))
    return ListColumn(kind, offsets, items, column.validity)


def present_values(column: Column) -> Array:
    """A column of one integer a row as int64, with zero for each null."""
    assert isinstance(column, FixedColumn)
    values = column.values.numpy().astype(np.int64, copy=False)
    return values if column.valid is None else values * column.valid


class Periods(NamedTuple):
    decode: Decoder
    #: For the column, which would otherwise not show how long a period is.
    attrs: dict[str, str]


def read_periods(field: pa.Field) -> Periods | None:
    """How to read a column that has pandas' periods."""
    if not has_extension(field):
        return None
    decode = find_decoder(field := unregistered(field), _period_decoder)
    frequency = _period_frequency(field)
    return decode and Periods(decode, {"period": frequency} if frequency else {})


def _period_frequency(field: pa.Field) -> str | None:
    """The frequency of an `unregistered` field of periods, such as "Q-DEC"."""
    metadata = field.metadata or {}
    if metadata.get(NAME) != PERIOD.encode() or field.type != pa.int64():
        return None
    found = re.search(rb'"freq":\s*"([^"]*)"', metadata.get(METADATA, b""))
    return found[1].decode(errors="replace") if found else ""


def _period_decoder(field: pa.Field) -> Decoder | None:
    frequency = _period_frequency(field)
    return None if frequency is None else partial(period_starts, frequency)


class RangeIndex(NamedTuple):
    """An index of evenly spaced integers, of which pandas stores only the first and the step."""

    name: str
    start: int
    step: int

    def at(self, rows: Array) -> Column:
        return FixedColumn(dtypes.int64, self.start + self.step * rows)


def range_index(
    schema: Schema, metadata: Mapping[bytes, bytes] | None, rows: int, owner: str
) -> RangeIndex | None:
    """The named range index of a table of so many rows, under a name that no column has."""
    text = (metadata or {}).get(b"pandas", b"")
    if b'"range"' not in text or _UNNAMED_RANGE.search(text):
        return None
    try:
        [index] = json.loads(text)["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
        np.array([values.start, values.step, *values[-1:]], np.int64)
        count = len(values)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        return None
    if name is None:
        return None
    if count != rows:
        message = (
            f"{owner}: the pandas index {name!r} is left out, since it is a range of {count:,} "
            f"values and there are {rows:,} rows"
        )
        warnings.warn(message, TabularWarning, stacklevel=2)
        return None
    return RangeIndex(distinct_names([*schema, str(name)])[-1], values.start, values.step)
