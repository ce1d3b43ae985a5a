"""Column types as Arrow types and back.

A type that Arrow lacks is stored as a wider plain one, which any program reads correctly. The
field's metadata names the original, and is believed only where it fits the stored type.
"""

from __future__ import annotations

import json
import re
import warnings
from collections.abc import Iterable, Mapping
from math import prod
from typing import Any, Literal, TypeAlias

import pyarrow as pa

from tabular import dtypes
from tabular.column import types
from tabular.column.arrow_attrs import decode_attrs, encode_attrs
from tabular.column.arrow_extensions import (
    describe_extensions,
    has_extension,
    unregistered,
    with_extensions,
)
from tabular.column.arrow_foreign import GEO, HUGGING_FACE, described, put_together
from tabular.column.attrs_merge import DESCRIPTIONS, EXTENSION
from tabular.column.schema import Schema
from tabular.devices.stack import recursive
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError, TabularWarning
from tabular.ops.definition import real_dtype

#: Where the data goes. In memory, offsets stay 64-bit; files get the 32-bit ones that every reader
#: knows. Parquet also has no seconds, no empty struct and no fixed-size list of size zero.
Destination: TypeAlias = Literal["memory", "ipc", "parquet"]

METADATA_KEY = b"tabular"
METADATA_VERSION = 1
# Other programs' accounts of the columns, which go stale once a column changes.
_NOT_ATTRS = (METADATA_KEY, b"pandas", b"ARROW:", b"PARQUET:", b"org.apache.spark.")
# Text under such a name is also written where other programs see it. Their own accounts of a file
# have names with a namespace, as "parquet.avro.schema", or of one letter, as R's.
_PLAIN_NAME = re.compile(rf"(?!(pandas|tabular|{GEO}|{HUGGING_FACE})$)[A-Za-z][\w -]+")
_MOST_PLAIN_CHARACTERS = 1 << 20

WIDENED = (dtypes.bfloat16, dtypes.float8_e4m3fn, dtypes.float8_e5m2)
_NATIVE = {
    dtype: pa.type_for_alias(dtype.name)
    for dtype in dtypes.DTYPES
    if dtype not in WIDENED and not dtype.is_complex
}
_BY_ID: dict[int, DataType] = {
    **{stored.id: dtype for dtype, stored in _NATIVE.items()},
    **{kind.id: types.string for kind in (pa.string(), pa.large_string(), pa.string_view())},
    **{
        kind.id: types.binary
        for kind in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1))
    },
    **{kind.id: types.date for kind in (pa.date32(), pa.date64())},
    **{kind.id: types.time for kind in (pa.time32("s"), pa.time64("ns"))},
    pa.null().id: types.null,
}


@recursive
def type_to_arrow(
    kind: DataType, to: Destination = "memory", as_lists: bool = False
) -> pa.DataType:
    """The Arrow type in which a column is stored. Tensors `as_lists` have no extension type."""
    large = to == "memory"
    match kind:
        case DType() if kind.is_complex:
            part = type_to_arrow(real_dtype(kind))
            return pa.struct([("re", part), ("im", part)])
        case DType():
            return _NATIVE.get(kind, pa.float32())
        case types.TensorType():
            item = type_to_arrow(kind.dtype)
            if to == "parquet" and 0 in kind.shape:
                return pa.list_(item)
            if as_lists:
                return pa.list_(item, prod(kind.shape))
            return pa.fixed_shape_tensor(item, kind.shape)
        case types.Timestamp():
            return pa.timestamp("ms" if (kind.unit, to) == ("s", "parquet") else kind.unit, kind.tz)
        case types.Duration():
            return pa.duration(kind.unit)
        case types.Decimal():
            decimal = pa.decimal128 if kind.precision <= types.DECIMAL_DIGITS else pa.decimal256
            return decimal(kind.precision, kind.scale)
        case types.List():
            return (pa.large_list if large else pa.list_)(type_to_arrow(kind.item, to, as_lists))
        case types.Map():
            if kind.key is types.null:
                raise SchemaError("Arrow has no maps whose keys are null")
            return pa.map_(
                type_to_arrow(kind.key, to, as_lists), type_to_arrow(kind.value, to, as_lists)
            )
        case types.Struct():
            if to == "parquet" and not kind.fields:
                return pa.bool_()
            return pa.struct(
                [(name, type_to_arrow(field, to, as_lists)) for name, field in kind.fields]
            )
    if types.is_text(kind):
        return pa.type_for_alias(f"large_{kind}" if large else kind.name)
    return {types.date: pa.date32(), types.time: pa.time64("ns"), types.null: pa.null()}[kind]  # type: ignore[index]


@recursive
def type_from_arrow(stored: pa.DataType) -> DataType:
    """The column type that holds every value of an Arrow type."""
    is_tensor = isinstance(stored, pa.FixedShapeTensorType) and stored.shape
    if is_tensor and isinstance(dtype := _BY_ID.get(stored.value_type.id), DType):
        axes = stored.permutation or range(len(stored.shape))
        return types.TensorType(dtype, [stored.shape[axis] for axis in axes])
    if isinstance(stored, pa.BaseExtensionType):
        return type_from_arrow(stored.storage_type)
    if stored.id in _BY_ID:
        return _BY_ID[stored.id]
    match stored:
        case pa.DictionaryType() | pa.RunEndEncodedType():
            return type_from_arrow(stored.value_type)
        case pa.TimestampType():
            return types.Timestamp(stored.unit, stored.tz)
        case pa.DurationType():
            return types.Duration(stored.unit)
        case pa.MapType():
            return types.Map(type_from_arrow(stored.key_type), type_from_arrow(stored.item_type))
        case pa.StructType():
            names = distinct_names(field.name for field in stored)
            return types.Struct(zip(names, (type_from_arrow(f.type) for f in stored), strict=True))
        case pa.FixedSizeListType() if not stored.value_field.nullable:
            if isinstance(dtype := _BY_ID.get(stored.value_type.id), DType):
                return types.TensorType(dtype, stored.list_size)
    if pa.types.is_decimal(stored):
        scale = max(stored.scale, 0)
        return types.Decimal(max(stored.precision - stored.scale, 0) + scale, scale)
    if hasattr(stored, "value_field"):
        return types.List(type_from_arrow(stored.value_type))
    if stored == pa.month_day_nano_interval():  # as DuckDB's are; one with months is refused later
        return types.Duration("us")
    family = "union" if pa.types.is_union(stored) else "calendar interval"
    raise SchemaError(f"there is no {family} type to hold Arrow's {stored}")


def _field_to_arrow(schema: Schema, name: str, to: Destination, as_lists: bool) -> pa.Field:
    """The Arrow field for a column, with whatever metadata restores its type and attrs."""
    kind, attrs = schema[name], schema.column_attrs.get(name, {})
    try:
        field = pa.field(name, type_to_arrow(kind, to, as_lists))
        tree = attrs and described(schema, name, EXTENSION)
        if tree and (not as_lists or field.type == type_to_arrow(kind, to)):
            field = with_extensions(field, tree, to == "parquet")
        original = {} if type_from_arrow(field.type) == kind else {"type": kind.name}
        ours = _metadata(original, {key: x for key, x in attrs.items() if key not in DESCRIPTIONS})
        return field.with_metadata({**(field.metadata or {}), **ours}) if ours else field
    except (SchemaError, UnicodeEncodeError, OverflowError, pa.ArrowException) as error:
        raise SchemaError(f"column {name!r}: {error}") from None


def field_from_arrow(field: pa.Field) -> tuple[DataType, dict[str, Any]]:
    """A column's type and attrs."""
    try:
        plain = type_from_arrow(field.type)
    except SchemaError as error:
        reason = f"column {field.name!r}: {error}; leave it out with columns=[...]"
        raise SchemaError(reason) from None
    return restore_field(field.name, plain, field)


def restore_field(name: str, plain: DataType, field: pa.Field) -> tuple[DataType, dict[str, Any]]:
    """The type and attrs of a column whose field has the type `plain`."""
    kind, attrs = plain, dict[str, Any]()
    if metadata := field.metadata:
        original, attrs = _read_metadata(metadata, f"column {name!r}")
        kind = original if original and _stands_for(plain, original) else plain
    if has_extension(field) and (tree := describe_extensions(unregistered(field))):
        attrs[EXTENSION] = {**tree, "type": kind.name}
    return kind, attrs


def schema_to_arrow(
    schema: Schema, to: Destination = "memory", rows: int | None = None, as_lists: bool = False
) -> pa.Schema:
    """The Arrow schema of so many rows, if that is known, with the attrs in its metadata."""
    fields = [_field_to_arrow(schema, name, to, as_lists) for name in schema]
    attrs, documents = put_together(schema, rows)
    return pa.schema(fields, {**_metadata({}, attrs), **documents} or None)


def schema_from_arrow(stored: pa.Schema) -> Schema:
    """Our schema, attrs included. A repeated name gets `_2`, `_3` and so on."""
    fields = dict(zip(distinct_names(stored.names), map(field_from_arrow, stored), strict=True))
    return Schema(
        {name: kind for name, (kind, _) in fields.items()},
        _read_metadata(stored.metadata, "the table")[1],
        {name: attrs for name, (_, attrs) in fields.items() if attrs},
    )


def distinct_names(names: Iterable[str]) -> list[str]:
    """The names, with repeats numbered.

    >>> distinct_names(["a", "a", "a_2"])
    ['a', 'a_3', 'a_2']
    """
    listed = list(names)
    taken, counts = set(listed), dict.fromkeys(listed, 0)
    for position, name in enumerate(listed):
        counts[name] += 1
        if counts[name] > 1:
            while f"{name}_{counts[name]}" in taken:
                counts[name] += 1
            listed[position] = f"{name}_{counts[name]}"
            taken.add(listed[position])
    return listed


def _metadata(entries: dict[str, Any], attrs: Mapping[str, Any]) -> dict[str, str]:
    if encoded := encode_attrs(attrs):
        entries = {**entries, "attrs": encoded}
    if not entries:
        return {}
    shown = {name: x for name, x in encoded.items() if _is_shown(name, x)}
    return {METADATA_KEY.decode(): json.dumps({"version": METADATA_VERSION, **entries}), **shown}


def _is_shown(name: str, value: Any) -> bool:
    if not isinstance(value, str) or len(value) > _MOST_PLAIN_CHARACTERS:
        return False
    return bool(_PLAIN_NAME.fullmatch(name)) and not re.search("[\ud800-\udfff]", value)


def _read_metadata(
    metadata: Mapping[bytes, bytes] | None, owner: str
) -> tuple[DataType | None, dict[str, Any]]:
    """The original type and the attrs. The values are right without them, so damage only warns.

    A newer version is refused, since it may give the stored values another meaning.
    """
    metadata = metadata or {}
    attrs = {
        key.decode(errors="backslashreplace"): _text_or_bytes(value)
        for key, value in metadata.items()
        if not key.startswith(_NOT_ATTRS)
    }
    if METADATA_KEY not in metadata:
        return None, attrs
    try:
        entries = json.loads(metadata[METADATA_KEY])
        if (version := entries["version"]) == METADATA_VERSION:
            original = types.as_type(entries["type"]) if "type" in entries else None
            ours = decode_attrs(entries.get("attrs", {}))
            # Another program may have changed the text that it was shown.
            return original, ours | {
                key: x for key, x in attrs.items() if key not in ours or _is_shown(key, ours[key])
            }
    except (ValueError, TypeError, KeyError, RecursionError, SchemaError) as error:
        message = f"tabular's metadata on {owner} is ignored: {error}"
        warnings.warn(message, TabularWarning, stacklevel=2)
        return None, attrs
    raise SchemaError(
        f"tabular's metadata on {owner} is of version {version!r:.20}, and this release reads up "
        f"to {METADATA_VERSION}; upgrade tabular to read it"
    )


def _text_or_bytes(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


def _stands_for(plain: DataType, original: DataType) -> bool:
    """Whether `plain` is a form in which `original` is stored."""
    match plain, original:
        case types.TensorType(), types.TensorType():
            return plain.shape == original.shape and _stands_for(plain.dtype, original.dtype)
        case types.List(), types.TensorType():
            return _stands_for(plain.item, original.dtype)
        case (types.List(), types.List()) | (types.Map(), types.Map()):
            return _stands_for(plain.item, original.item)  # type: ignore[attr-defined]
        case types.Struct(), types.Struct():
            return len(plain.fields) == len(original.fields) and all(
                ours[0] == theirs[0] and _stands_for(ours[1], theirs[1])
                for ours, theirs in zip(plain.fields, original.fields, strict=True)
            )
    return plain in (original, type_from_arrow(type_to_arrow(original, "parquet")))
