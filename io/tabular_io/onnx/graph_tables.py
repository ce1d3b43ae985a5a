"""The `nodes`, `inputs` and `outputs` tables of a model."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, helper

from tabular.column import Column, Schema
from tabular.column.from_python import from_python
from tabular_io.onnx.model import scopes, text
from tabular_io.onnx.values import declared_dtype

_NODES = Schema(
    {
        "name": "string",
        "op_type": "string",
        "domain": "string",
        "inputs": "list<string>",
        "outputs": "list<string>",
        "attributes": "map<string, string>",
        "graph": "string",
    }
)
_VALUES = Schema(
    {"name": "string", "dtype": "string", "shape": "list<int64>", "dim_names": "list<string>"}
)


def nodes(proto: onnx.ModelProto) -> dict[str, Column]:
    rows = [
        (
            label,
            text(node.op_type),
            text(node.domain),
            [*map(text, node.input)],
            [*map(text, node.output)],
            [(text(attribute.name), _attribute(attribute)) for attribute in node.attribute],
            scope.path or None,
        )
        for scope in scopes(proto)
        for label, node in scope.nodes()
    ]
    return _columns(_NODES, rows)


def inputs(proto: onnx.ModelProto) -> dict[str, Column]:
    """What a caller must supply: older models list their weights as inputs too."""
    weights = {tensor.name for tensor in proto.graph.initializer}
    return _values(value for value in proto.graph.input if value.name not in weights)


def outputs(proto: onnx.ModelProto) -> dict[str, Column]:
    return _values(proto.graph.output)


def _columns(schema: Schema, rows: Sequence[Sequence[Any]]) -> dict[str, Column]:
    return {
        name: from_python([row[index] for row in rows], kind)
        for index, (name, kind) in enumerate(schema.items())
    }


def _values(values: Iterable[onnx.ValueInfoProto]) -> dict[str, Column]:
    rows = []
    for value in values:
        tensor = value.type.tensor_type
        sizes = [x.dim_value if x.HasField("dim_value") else None for x in tensor.shape.dim]
        names = [text(x.dim_param) or None for x in tensor.shape.dim]
        dims = (sizes, names) if tensor.HasField("shape") else (None, None)
        rows.append((text(value.name), _type_name(value.type), *dims))
    return _columns(_VALUES, rows)


def _type_name(kind: onnx.TypeProto) -> str | None:
    match which := kind.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type":
            return _dtype_name(getattr(kind, which).elem_type)
        case "sequence_type" | "optional_type":
            return f"{which.removesuffix('_type')}<{_type_name(getattr(kind, which).elem_type)}>"
        case "map_type":
            key, value = kind.map_type.key_type, kind.map_type.value_type
            return f"map<{_dtype_name(key)}, {_type_name(value)}>"
    return None


def _dtype_name(data_type: int) -> str | None:
    try:
        dtype = declared_dtype(data_type)
    except ValueError:
        return None
    return "string" if dtype.hasobject else dtype.name


def _attribute(attribute: AttributeProto) -> str | None:
    """Text as it is, numbers and lists as JSON, and a few words for a tensor or a graph."""
    if attribute.ref_attr_name:
        return f"@{text(attribute.ref_attr_name)}"
    value = helper.get_attribute_value(attribute)
    if isinstance(value, int | float | list):
        return json.dumps(value, ensure_ascii=False, default=_summary)
    return None if value is None else _summary(value)


def _summary(value: Any) -> str:
    match value:
        case bytes():
            return text(value)
        case onnx.TensorProto():
            return f"{_dtype_name(value.data_type)}{list(value.dims)}"
        case onnx.SparseTensorProto():
            return f"{_dtype_name(value.values.data_type)}{list(value.dims)}"
        case onnx.GraphProto():
            return f"graph of {len(value.node)} nodes"
    return str(_type_name(value))
