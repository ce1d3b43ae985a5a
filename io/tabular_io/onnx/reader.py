"""Reads an ONNX model as tensors or as tables."""

from __future__ import annotations

from typing import Any

from tabular.column import types
from tabular.column.from_python import from_python
from tabular.errors import SchemaError, suggestion
from tabular.formats.protocol import ReadOptions, Table
from tabular.formats.storage.file import File
from tabular_io.onnx import graph_tables
from tabular_io.onnx.model import OnnxModel, Weight, find_weights, read_model, text
from tabular_io.onnx.values import Loader
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.parts import PartsTable, in_memory
from tabular_io.tensor_tables.stored import StoredTensors, blaming
from tabular_io.tensor_tables.tables import choose_table, tensors_table

_GRAPH_TABLES = {
    "nodes": graph_tables.nodes,
    "inputs": graph_tables.inputs,
    "outputs": graph_tables.outputs,
}


def load_tensors(file: File, options: ReadOptions) -> StoredTensors:
    model = read_model(file)
    return _stored_tensors(model, find_weights(model), options)


def open_table(file: File, options: ReadOptions) -> Table:
    model, key = read_model(file), options.key
    if key in _GRAPH_TABLES:
        with blaming(file, f"its {key}"):
            columns = _GRAPH_TABLES[key](model.proto)
        return PartsTable(file.name, len(columns["name"]), [in_memory(columns)], _attrs(model))
    weights = find_weights(model)
    stored = _stored_tensors(model, weights, options)
    if key == "tensors" or (key is None and stored.frame is None):
        readers = from_python([weight.node for weight in weights.values()], types.string)
        table = tensors_table(stored, {"node": readers})
        table.attrs = _attrs(model)
        return table
    if key is not None and key not in weights:
        known = ["tensors", *_GRAPH_TABLES, *weights]
        raise SchemaError(f"{file.name} has no table {key!r}{suggestion(key, known)}")
    return choose_table(stored, options, as_columns=True)


def keys(file: File, options: ReadOptions) -> list[str]:
    is_frame = any(entry.key == metadata.KEY for entry in read_model(file).proto.metadata_props)
    return [] if is_frame else ["tensors", *_GRAPH_TABLES]


def _stored_tensors(
    model: OnnxModel, weights: dict[str, Weight], options: ReadOptions
) -> StoredTensors:
    settings = options.settings
    loader = Loader(model.file, bool(settings.get("allow_external")), bool(settings.get("mmap")))
    arrays = {}
    for name, weight in weights.items():
        with blaming(model.file, f"tensor {name!r}"):
            arrays[name] = loader.stored(weight)
    notes = _properties(model)
    ours = metadata.parse(model.file, notes.pop(metadata.KEY)) if metadata.KEY in notes else {}
    return StoredTensors(model.file, arrays, notes, ours.get("frame"))


def _properties(model: OnnxModel) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in model.proto.metadata_props}


def _attrs(model: OnnxModel) -> dict[str, Any]:
    proto = model.proto
    described = ("producer_name", "producer_version", "domain", "doc_string")
    return {
        "ir_version": proto.ir_version,
        "opsets": {text(x.domain) or "ai.onnx": x.version for x in proto.opset_import},
        **{name: text(value) for name in described if (value := getattr(proto, name))},
        **{name: value for name, value in _properties(model).items() if name != metadata.KEY},
    }
