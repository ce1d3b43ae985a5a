"""Writes a copy of a model in which some weights are replaced."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from tabular.errors import FormatError, SchemaError, suggestion
from tabular.formats.protocol import WriteOptions
from tabular.formats.storage.file import File
from tabular.formats.storage.sources import find_input
from tabular.formats.storage.stores import StorageOptions, is_url
from tabular.jit import Array
from tabular.tensors.tensor import Tensor
from tabular.thresholds import thresholds
from tabular_io.onnx.model import (
    PLAIN_CONSTANTS,
    OnnxModel,
    RawRange,
    Weight,
    find_weights,
    read_model,
    scopes,
)
from tabular_io.onnx.save_model import RawData, write_model
from tabular_io.onnx.values import Loader, declared_dtype, raw_bytes
from tabular_io.tensor_tables.stored import Stored, blaming

_DATA_FIELDS = (
    *("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data"),
    *("external_data", "data_location"),
)


def save_like(tensors: Mapping[str, Tensor], path: Path, options: WriteOptions) -> None:
    """The copy is complete in itself: it needs none of the original's side files."""
    model = read_model(_file(options.settings["like"], options.storage_options))
    loader = Loader(model.file, bool(options.settings.get("allow_external")))
    weights = find_weights(model)
    with blaming(model.file, "its weights"):
        old = {name: loader.stored(weights[name]) for name in tensors if name in weights}
    raw = {position: _copied(span) for position, span in model.left_in_file.items()}
    for name in tensors:
        if name not in weights:
            raise SchemaError(
                f"{model.file.name} has no tensor {name!r}{suggestion(name, weights)}"
            )
        weight = weights[name]
        new = partial(_checked, tensors, name, old[name], model)
        if weight.position is not None and _is_streamed(weight, old[name]):
            _clear_data(model.proto.graph.initializer[weight.position])
            raw[weight.position] = RawData(old[name].nbytes, partial(_one_chunk, new))
        else:
            raw.pop(-1 if weight.position is None else weight.position, None)
            _replace(weight, name, new())
    with blaming(model.file, "its external data"):
        raw |= _take_in_external_data(model, loader)
    write_model(path, model.proto, raw)


def _file(like: object, storage_options: StorageOptions) -> File:
    if not isinstance(like, str | os.PathLike):
        raise SchemaError(f"like= takes the path of an ONNX model, not a {type(like).__name__}")
    if isinstance(like, str) and is_url(like):
        return find_input(like, storage_options).file()
    if not os.path.isfile(path := os.path.expanduser(like)):
        raise FormatError(like, "there is no such file to copy the model from")
    return File(path)


def _checked(tensors: Mapping[str, Tensor], name: str, old: Stored, model: OnnxModel) -> Array:
    new = tensors[name]
    if (new.dtype.name, new.shape) != (old.type_name, old.shape):
        raise SchemaError(
            f"tensor {name!r} is {new.dtype}{list(new.shape)}, but in {model.file.name} it is "
            f"{old.type_name}{list(old.shape)}; the dtype and the shape must stay the same"
        )
    return new.numpy()


def _one_chunk(load: partial[Array]) -> list[Array]:
    return [load()]


def _is_streamed(weight: Weight, old: Stored) -> bool:
    assert isinstance(weight.holder, TensorProto)
    return old.is_tensor and declared_dtype(weight.holder.data_type) == old.dtype


def _copied(span: RawRange) -> RawData:
    def chunks() -> Iterator[Array]:
        step = thresholds.tensor_write_bytes
        for at in range(0, span.length, step):
            yield raw_bytes(RawRange(span.file, span.offset + at, min(step, span.length - at)))

    return RawData(span.length, chunks)


def _replace(weight: Weight, name: str, array: Array) -> None:
    match holder := weight.holder:
        case TensorProto():
            _set_data(holder, name, array)
        case onnx.SparseTensorProto():
            flat = np.ascontiguousarray(array).reshape(-1)
            # By their bits, so that -0.0 is kept.
            places = np.flatnonzero(flat.view(np.uint8).reshape(-1, flat.itemsize).any(axis=1))
            _set_data(holder.values, name, flat[places])
            holder.indices.data_type = TensorProto.INT64
            _set_data(holder.indices, name, places.astype(np.int64))
        case _ if array.ndim:
            getattr(holder, PLAIN_CONSTANTS[holder.name][0])[:] = array.tolist()
        case _:
            setattr(holder, PLAIN_CONSTANTS[holder.name][0], array.item())


def _set_data(tensor: TensorProto, name: str, array: Array) -> None:
    declared = declared_dtype(tensor.data_type)
    with np.errstate(all="ignore"):
        stored = array.astype(declared, copy=False)
    if stored is not array and not np.array_equal(stored.astype(array.dtype), array, True):
        raise SchemaError(
            f"tensor {name!r} is {declared} in the model, too narrow for its new values"
        )
    _clear_data(tensor)
    tensor.dims[:] = array.shape
    tensor.raw_data = numpy_helper.from_array(stored).raw_data


def _clear_data(tensor: TensorProto) -> None:
    for field in _DATA_FIELDS:
        tensor.ClearField(field)


def _take_in_external_data(model: OnnxModel, loader: Loader) -> dict[int, RawData]:
    raw = {}
    for position, tensor in enumerate(model.proto.graph.initializer):
        if tensor.data_location == TensorProto.EXTERNAL:
            raw[position] = _copied(loader.external_span(tensor))
            _clear_data(tensor)
    for tensor in _all_tensors(model.proto):
        if tensor.data_location == TensorProto.EXTERNAL:
            data = raw_bytes(loader.external_span(tensor)).tobytes()
            _clear_data(tensor)
            tensor.raw_data = data
    return raw


def _all_tensors(proto: onnx.ModelProto) -> Iterator[TensorProto]:
    for scope in scopes(proto):
        sparse = list(getattr(scope.body, "sparse_initializer", ()))
        yield from getattr(scope.body, "initializer", ())
        for attribute in (attribute for node in scope.body.node for attribute in node.attribute):
            yield from (attribute.t, *attribute.tensors)
            sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
        for each in sparse:
            yield from (each.values, each.indices)
