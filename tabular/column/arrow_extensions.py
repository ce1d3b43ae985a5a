"""Arrow extension types as a column attr, so that they last from a read to a write.

A column has the extension's storage type. The attr is a tree in the shape of that type, with the
`name` and `metadata` of each extension, and what our types do not say: a fixed `size`, and the name
of a list's `item`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tabular.devices.stack import recursive

NAME, METADATA = b"ARROW:extension:name", b"ARROW:extension:metadata"
PERIOD = "pandas.period"
_TENSOR = "arrow.fixed_shape_tensor"
# Other extensions may insist on 32-bit offsets.
_ANY_OFFSETS = ("arrow.json", "geoarrow.wkb", "geoarrow.wkt")
_SMALL = {pa.large_string().id: pa.string(), pa.large_binary().id: pa.binary()}


def child_fields(stored: pa.DataType) -> list[pa.Field]:
    """The fields of a nested type, under any extension or encoding."""
    while isinstance(stored, pa.BaseExtensionType | pa.DictionaryType | pa.RunEndEncodedType):
        stored = getattr(stored, "storage_type", None) or stored.value_type
    return [stored.field(k) for k in range(stored.num_fields)]


def has_extension(field: pa.Field) -> bool:
    """Whether there is one at any depth, other than a tensor that our type tells all about."""
    pending = [field]
    while pending:
        stored, metadata = (field := pending.pop()).type, field.metadata
        if metadata and NAME in metadata:
            return True
        if type(stored) is not pa.DataType:
            inner = stored.value_type if isinstance(stored, pa.DictionaryType) else stored
            if isinstance(inner, pa.BaseExtensionType) and getattr(inner, "dim_names", True):
                return True
            pending += child_fields(stored)
    return False


def unregistered(field: pa.Field) -> pa.Field:
    """The field as storage types and metadata, as if pyarrow knew none of its extensions.

    pyarrow shows the metadata of its own extensions nowhere else than in a serialised schema.
    """
    hidden = NAME.lower()
    message = pa.schema([field]).serialize().to_pybytes().replace(NAME, hidden)
    return _renamed(pa.ipc.read_schema(pa.py_buffer(message)).field(0), hidden)


@recursive
def _renamed(field: pa.Field, hidden: bytes) -> pa.Field:
    stored = field.type.value_type if isinstance(field.type, pa.DictionaryType) else field.type
    if children := [_renamed(child, hidden) for child in child_fields(stored)]:
        stored = _nested(stored, children, getattr(stored, "list_size", -1))
    metadata = {NAME if key == hidden else key: x for key, x in (field.metadata or {}).items()}
    return field.with_type(stored).with_metadata(metadata)


def _nested(stored: pa.DataType, children: list[pa.Field], size: int) -> pa.DataType:
    if pa.types.is_struct(stored):
        return pa.struct(children)
    if pa.types.is_map(stored):
        return pa.map_(*children[0].type)
    return pa.list_(children[0], size)


@recursive
def describe_extensions(field: pa.Field, is_inside: bool = False) -> dict[str, Any]:
    """The tree for an `unregistered` field; empty if it has nothing to carry."""
    stored, metadata, node = field.type, field.metadata or {}, dict[str, Any]()
    name, text = (metadata.get(key, b"").decode("latin-1") for key in (NAME, METADATA))
    # Periods become dates, and a tensor's axes are put in their logical order.
    if name == PERIOD or (name == _TENSOR and ("dim_names" not in text or "permutation" in text)):
        return {}
    if name:
        node, is_inside = {"name": name, "metadata": text}, True
    children = child_fields(stored)
    if is_inside and pa.types.is_fixed_size_binary(stored):
        node["size"] = stored.byte_width
    elif is_inside and pa.types.is_fixed_size_list(stored):
        node["size"] = stored.list_size
    if is_inside and hasattr(stored, "value_field") and children[0].name not in ("item", "element"):
        node["item"] = children[0].name
    if any(below := [describe_extensions(child, is_inside) for child in children]):
        node["children"] = below
    return node


def with_extensions(field: pa.Field, tree: Mapping[str, Any], is_parquet: bool) -> pa.Field:
    """Our own field for a column, with the extensions of a tree; as it is if they do not fit."""
    try:
        annotated = _annotated(field, tree, is_parquet, is_inside=False)
        # Reading it gives pyarrow's own class for each extension that it knows.
        return pa.ipc.read_schema(pa.schema([annotated]).serialize()).field(0)
    except Exception:  # another package's class may raise anything
        return field


@recursive
def _annotated(
    field: pa.Field, node: Mapping[str, Any], is_parquet: bool, is_inside: bool
) -> pa.Field:
    stored, name, size = field.type, node.get("name"), node.get("size", -1)
    is_tensor, is_inside = isinstance(stored, pa.FixedShapeTensorType), is_inside or bool(name)
    if not (is_inside or node) or (is_tensor and size < 0):
        return field
    if own := child_fields(stored):
        nodes = zip(own, node.get("children") or [{}] * len(own), strict=True)
        children = [_annotated(*pair, is_parquet, is_inside) for pair in nodes]
        if "item" in node:
            children[0] = children[0].with_name(node["item"])
        if is_tensor and name != _TENSOR and not is_parquet:  # where every field is optional
            children[0] = children[0].with_nullable(False)
        is_large = pa.types.is_large_list(stored) and not is_inside
        stored = pa.large_list(children[0]) if is_large else _nested(stored, children, size)
    elif size >= 0:
        stored = pa.binary(size)
    elif name not in _ANY_OFFSETS:
        stored = _SMALL.get(stored.id, stored)
    marks = {NAME: name, METADATA: node["metadata"]} if name else {}
    metadata = {key: text.encode("latin-1") for key, text in marks.items()}
    return pa.field(field.name, stored, field.nullable, metadata or None)
