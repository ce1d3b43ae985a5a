"""Writes tensors or a frame as a model that has no nodes, and gives each initializer as output."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from tabular.column import Schema
from tabular.errors import SchemaError
from tabular.formats.protocol import WriteOptions, Writer
from tabular.tensors.tensor import Tensor
from tabular_io.onnx.replace_weights import save_like
from tabular_io.onnx.save_model import RawData, write_model
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.outgoing import (
    Outgoing,
    SpoolingWriter,
    Target,
    outgoing_tensors,
    text_attrs,
)

# Runtimes lag behind the onnx package; these versions have every dtype of ours.
_IR_VERSION = 10
_OPSET = 21


def save_onnx(tensors: Mapping[str, Tensor], path: Path, options: WriteOptions) -> None:
    if options.settings.get("like") is None:
        _write(path, outgoing_tensors(tensors, options), text_attrs(tensors))
    else:
        save_like(tensors, path, options)


def onnx_writer(path: Path, schema: Schema, options: WriteOptions) -> Writer:
    if "like" in options.settings:
        raise SchemaError("like= puts tensors into a model, not columns; use save_tensors")

    def finish(columns: dict[str, Outgoing], frame: dict[str, Any]) -> None:
        _write(path, columns, {metadata.KEY: metadata.dump({"frame": frame})})

    return SpoolingWriter(path, schema, options, Target("ONNX", finish, text=True))


def _write(path: Path, arrays: dict[str, Outgoing], properties: dict[str, str]) -> None:
    if "" in arrays:
        raise SchemaError("ONNX cannot hold the empty name ''; rename it")
    proto = onnx.ModelProto(ir_version=_IR_VERSION, producer_name="tabular")
    proto.opset_import.add(domain="", version=_OPSET)
    proto.graph.name = "tensors"
    helper.set_model_props(proto, properties)
    raw = {}
    for position, (name, array) in enumerate(arrays.items()):
        data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = proto.graph.initializer.add(name=name, data_type=data_type, dims=array.shape)
        proto.graph.output.append(helper.make_tensor_value_info(name, data_type, array.shape))
        if array.dtype.hasobject:
            tensor.string_data.extend(cell for chunk in array.chunks() for cell in chunk)
        else:
            raw[position] = RawData(array.nbytes, array.chunks)
    write_model(path, proto, raw)
