"""Dremel record shredding: a nested column as leaves, with definition and repetition levels.

Also the Parquet schema, from which the levels follow. Every field but a map's key is optional.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tabular import dtypes
from tabular.column import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    StructColumn,
    types,
)
from tabular.column.arrow_export import ticks_or_words
from tabular.column.arrow_types import type_to_arrow
from tabular.column.nested_parts import complex_as_struct
from tabular.column.take import take_bytes
from tabular.devices.stack import recursive
from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.jit import Array
from tabular_io.parquet.scan import Physical
from tabular_io.parquet.writer import thrift
from tabular_io.parquet.writer.thrift import Value, binary, boolean, int32, optional, struct

_REQUIRED, _OPTIONAL, _REPEATED = range(3)
_UNITS = {"ms": 1, "us": 2, "ns": 3}
_EMPTY = struct({})


class Leaf(NamedTuple):
    """A column of the file. `width` is the bytes in a fixed-length byte array."""

    path: tuple[str, ...]
    physical: Physical
    width: int | None
    max_definition: int
    max_repetition: int


class FileSchema:
    """The footer's schema elements, depth first, and the leaves of each field."""

    def __init__(self, stored: pa.Schema) -> None:
        self.elements = [struct({3: int32(_REQUIRED), 4: binary(b"schema"), 5: int32(len(stored))})]
        self.leaves = {field.name: self._add(field.type, (field.name,), 0, 0) for field in stored}

    @recursive
    def _add(
        self,
        stored: pa.DataType,
        path: tuple[str, ...],
        definition: int,
        repetition: int,
        presence: int = _OPTIONAL,
    ) -> list[Leaf]:
        extension = getattr(stored, "extension_name", "")
        stored = getattr(stored, "storage_type", stored)
        definition += presence == _OPTIONAL
        fields: dict[int, Value | None] = {3: int32(presence), 4: binary(path[-1].encode())}
        if not pa.types.is_nested(stored):
            physical, width, annotations = _primitive(stored)
            annotations = _EXTENSIONS.get(extension, annotations)
            typed = {1: int32(physical), 2: optional(int32, width)}
            self.elements.append(struct(typed | fields | annotations))
            return [Leaf(path, physical, width, definition, repetition)]
        if pa.types.is_struct(stored):
            children = [(field.name, field.type, _OPTIONAL) for field in stored]
        else:
            if pa.types.is_map(stored):
                group, annotations = "key_value", _annotated(1, 2)
                children = [
                    ("key", stored.key_type, _REQUIRED),
                    ("value", stored.item_type, _OPTIONAL),
                ]
            else:
                group, annotations = "list", _annotated(3, 3)
                children = [("element", stored.value_type, _OPTIONAL)]
            self.elements.append(struct(fields | {5: int32(1)} | annotations))
            fields = {3: int32(_REPEATED), 4: binary(group.encode())}
            path, definition, repetition = (*path, group), definition + 1, repetition + 1
        self.elements.append(struct(fields | {5: int32(len(children))}))
        return [
            leaf
            for name, child, presence in children
            for leaf in self._add(child, (*path, name), definition, repetition, presence)
        ]


def _annotated(
    converted: int | None, logical: int, parameters: Value = _EMPTY
) -> dict[int, Value | None]:
    """A type's number in the old `ConvertedType`, and its field in `LogicalType`."""
    return {6: optional(int32, converted), 10: struct({logical: parameters})}


def _primitive(stored: pa.DataType) -> tuple[Physical, int | None, dict[int, Value | None]]:
    if pa.types.is_integer(stored):
        bits, signed = stored.bit_width, pa.types.is_signed_integer(stored)
        converted = (11 if signed else 7) + bits.bit_length()
        annotations = _annotated(converted, 10, struct({1: thrift.int8(bits), 2: boolean(signed)}))
        physical = Physical.INT64 if bits == 64 else Physical.INT32
        return physical, None, {} if signed and bits >= 32 else annotations
    if pa.types.is_decimal(stored):
        scale, precision = int32(stored.scale), int32(stored.precision)
        logical = struct({5: struct({1: scale, 2: precision})})
        annotations = {6: int32(5), 7: scale, 8: precision, 10: logical}
        if stored.precision <= 18:
            return Physical.INT32 if stored.precision <= 9 else Physical.INT64, None, annotations
        width = (10**stored.precision).bit_length() // 8 + 1
        return Physical.FIXED_LEN_BYTE_ARRAY, width, annotations
    if pa.types.is_timestamp(stored) or pa.types.is_time(stored):
        is_utc = boolean(bool(getattr(stored, "tz", None)))
        parameters = struct({1: is_utc, 2: struct({_UNITS[stored.unit]: _EMPTY})})
        old, new = {"ms": 9, "us": 10}.get(stored.unit), 7 if pa.types.is_time(stored) else 8
        return Physical.INT64, None, _annotated(old, new, parameters)
    if pa.types.is_fixed_size_binary(stored):
        return Physical.FIXED_LEN_BYTE_ARRAY, stored.byte_width, {}
    return _PRIMITIVES[stored.id]


_EXTENSIONS = {"arrow.uuid": _annotated(None, 14), "arrow.json": _annotated(19, 12)}
_PRIMITIVES: dict[int, tuple[Physical, int | None, dict[int, Value | None]]] = {
    pa.bool_().id: (Physical.BOOLEAN, None, {}),
    pa.float16().id: (Physical.FIXED_LEN_BYTE_ARRAY, 2, _annotated(None, 15)),
    pa.float32().id: (Physical.FLOAT, None, {}),
    pa.float64().id: (Physical.DOUBLE, None, {}),
    pa.string().id: (Physical.BYTE_ARRAY, None, _annotated(0, 1)),
    pa.binary().id: (Physical.BYTE_ARRAY, None, {}),
    pa.date32().id: (Physical.INT32, None, _annotated(6, 6)),
    pa.duration("s").id: (Physical.INT64, None, {}),
    pa.null().id: (Physical.INT32, None, _annotated(None, 11)),
}


class Levels(NamedTuple):
    """A level of each kind for every slot: a value, or a null or an empty list on the way to one.

    None stands for the usual: every slot is defined up to `depth`, and is a row of its own.
    """

    slots: int
    depth: int = 0
    definitions: Array | None = None
    lists: int = 0
    repetitions: Array | None = None
    #: The first slot of each row, and then the number of slots.
    row_starts: Array | None = None

    def optional(self, valid: Array | None) -> Levels:
        """One level down, given which of the defined slots are not null."""
        if self.definitions is None:
            definitions = None if valid is None else valid.view(np.uint8) + np.uint8(self.depth)
        else:
            deeper = self.definitions == self.depth
            if valid is not None:
                deeper[np.flatnonzero(deeper)] = valid
            definitions = self.definitions + deeper
        return self._replace(depth=self.depth + 1, definitions=definitions)

    def repeated(self, sizes: Array) -> Levels:
        """One level down, given the length of the list in each defined slot."""
        if self.definitions is not None:
            defined, sizes = sizes, np.zeros(self.slots, np.int64)
            sizes[np.flatnonzero(self.definitions == self.depth)] = defined
        starts = np.zeros(self.slots + 1, np.int64)
        np.cumsum(np.maximum(sizes, 1), out=starts[1:])
        slots, definitions = int(starts[-1]), None
        repetitions = np.full(slots, self.lists + 1, np.uint8)
        repetitions[starts[:-1]] = 0 if self.repetitions is None else self.repetitions
        if len(empty := np.flatnonzero(sizes == 0)):
            definitions = np.full(slots, self.depth + 1, np.uint8)
            before = self.definitions
            definitions[starts[empty]] = self.depth if before is None else before[empty]
        row_starts = starts if self.row_starts is None else starts[self.row_starts]
        return Levels(slots, self.depth + 1, definitions, self.lists + 1, repetitions, row_starts)


def concat_levels(parts: Sequence[Levels]) -> Levels:
    """The levels of one leaf in consecutive rows."""
    if len(parts) == 1:
        return parts[0]
    joined = parts[0]._replace(slots=sum(part.slots for part in parts))
    if any(part.definitions is not None for part in parts):
        filled = [
            np.full(p.slots, p.depth, np.uint8) if p.definitions is None else p.definitions
            for p in parts
        ]
        joined = joined._replace(definitions=np.concatenate(filled))
    if joined.lists:
        repetitions = np.concatenate([p.repetitions for p in parts if p.repetitions is not None])
        row_starts = np.append(np.flatnonzero(repetitions == 0), joined.slots)
        joined = joined._replace(repetitions=repetitions, row_starts=row_starts)
    return joined


def shred(column: Column) -> list[tuple[Levels, Column]]:
    """Each leaf's levels, and its values without the nulls."""
    return _shred(column, None, Levels(len(column)), is_optional=True)


@recursive
def _shred(
    column: Column, live: Array | None, levels: Levels, is_optional: bool
) -> list[tuple[Levels, Column]]:
    """`live` lists the rows that lie under no null, unless all do: those of the defined slots."""
    valid = column.valid if column.valid is None or live is None else column.valid[live]
    if valid is not None and valid.all():
        valid = None
    if is_optional:
        levels = levels.optional(valid)
    elif valid is not None:
        raise SchemaError("a map has a null key, which Parquet does not allow")
    if valid is not None:
        live = np.flatnonzero(valid) if live is None else live[valid]
    match column := _as_stored(column):
        case StructColumn():
            fields = column.fields.values()
            return [leaf for field in fields for leaf in _shred(field, live, levels, True)]
        case ListColumn():
            sizes, items = np.diff(column.offsets.numpy()), column.items.slice(*column.span)
            if live is not None:
                every, sizes, shown = sizes, sizes[live], np.zeros(len(sizes), np.bool_)
                shown[live] = True
                live = np.flatnonzero(shown.repeat(every)) if sizes.sum() < len(items) else None
            levels = levels.repeated(sizes)
            if isinstance(column.type, types.Map) and isinstance(items, StructColumn):
                keys, values = items.fields.values()
                return _shred(keys, live, levels, False) + _shred(values, live, levels, True)
            return _shred(items, live, levels, True)
    return [(levels, _leaf_values(column, live))]


def _as_stored(column: Column) -> Column:
    """A column of a type that Parquet lacks, in the shape that stands for it."""
    kind: Any = column.type
    if isinstance(column, FixedColumn) and isinstance(kind, types.TensorType):
        items = FixedColumn(kind.dtype, column.values.numpy().reshape(-1))
        offsets = np.arange(len(column) + 1) * prod(kind.shape)
        return ListColumn(types.List(kind.dtype), offsets, items)
    if isinstance(column, FixedColumn) and isinstance(kind, DType) and kind.is_complex:
        return complex_as_struct(column)
    if isinstance(column, StructColumn) and not column.fields:
        return FixedColumn(dtypes.bool_, np.ones(len(column), np.bool_))
    return column


def _leaf_values(column: Column, live: Array | None) -> Column:
    def kept(values: Array) -> Array:
        return values if live is None else values.take(live, axis=0)

    match column:
        case FixedColumn():
            column = FixedColumn(column.type, kept(column.values.numpy()))
            if isinstance(column.type, types.Timestamp) and column.type.unit == "s":
                stored = type_to_arrow(column.type, "parquet")
                return FixedColumn(dtypes.int64, ticks_or_words(column, stored))
            return column
        case DictionaryColumn():
            return DictionaryColumn(kept(column.codes.numpy()), column.dictionary)
        case BytesColumn() if live is not None:
            offsets = column.offsets.numpy()
            starts, stops = kept(offsets), kept(offsets[1:])
            if not np.array_equal(starts[1:], stops[:-1]):
                return take_bytes(column, live)
            offsets = np.append(starts, stops[-1] if len(stops) else 0)
            return BytesColumn(column.type, offsets, column.data)
        case BytesColumn():
            return column.with_validity(None)
    return FixedColumn(dtypes.int32, np.zeros(0, np.int32))
