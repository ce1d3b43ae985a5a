"""The ONNX writer. A model's large weights are never all in memory.

Tensors or a frame become a model with no nodes, which gives each initializer as an output. With
`like=`, they replace the weights in a copy of another model.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from onnx import TensorProto, helper, numpy_helper

from tabular.column import Schema
from tabular.errors import FormatError, LimitError, SchemaError, suggestion
from tabular.formats.protocol import WriteOptions, Writer
from tabular.formats.storage.file import File
from tabular.formats.storage.sources import find_input
from tabular.formats.storage.stores import StorageOptions, is_url
from tabular.formats.tensor_files import text_attrs
from tabular.jit import Array
from tabular.tensors.tensor import Tensor
from tabular.thresholds import thresholds
from tabular_io.onnx import GRAPH
from tabular_io.onnx.model import (
    INITIALIZER,
    LARGE,
    PLAIN_CONSTANTS,
    RAW_DATA,
    OnnxModel,
    RawRange,
    Weight,
    find_weights,
    read_model,
    scopes,
)
from tabular_io.onnx.values import Loader, declared_dtype, raw_bytes
from tabular_io.onnx.wire import WireField, fields, prefix
from tabular_io.tensor_tables import metadata
from tabular_io.tensor_tables.outgoing import (
    Outgoing,
    SpoolingWriter,
    Target,
    as_bytes,
    outgoing_tensors,
)
from tabular_io.tensor_tables.stored import Stored, blaming

# Runtimes lag behind the onnx package; these versions have every dtype of ours.
_IR_VERSION = 10
_OPSET = 21
_DATA_FIELDS = (
    *("raw_data", "float_data", "double_data", "int32_data", "int64_data", "uint64_data"),
    *("external_data", "data_location"),
)
# At page boundaries, a runtime can map external weights rather than copy them.
_PAGE = 4096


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


class RawData(NamedTuple):
    """The `length` bytes of an initializer."""

    length: int
    chunks: Callable[[], Iterable[Array]]


def write_model(path: Path, proto: onnx.ModelProto, raw: dict[int, RawData]) -> None:
    """`raw` has the data of the main graph's initializers that lack it, by their position."""
    segments = _segments(_serialised(proto), raw)
    if _total(segments) > thresholds.onnx_protobuf_bytes:
        _write_side_file(path.with_name(f"{path.name}.data"), proto, raw)
        segments = [_serialised(proto)]
    with open(path, "wb") as stream:
        for segment in segments:
            if isinstance(segment, bytes):
                stream.write(segment)
            else:
                stream.writelines(map(as_bytes, segment.chunks()))


def _serialised(proto: onnx.ModelProto) -> bytes:
    try:
        data: bytes | None = proto.SerializeToString()
    except (EncodeError, ValueError):
        data = None
    if data is None or len(data) > thresholds.onnx_protobuf_bytes:
        raise LimitError("the graph, text and constants of an ONNX model must fit in 2 GiB")
    return data


def _segments(skeleton: bytes, raw: dict[int, RawData]) -> list[bytes | RawData]:
    """The model's bytes, with the raw data in its places."""
    stream = BytesIO(skeleton)
    graph = next(field for field in fields(stream, 0, len(skeleton)) if field.number == GRAPH)
    inside: list[bytes | RawData] = []
    position = 0
    for field in fields(stream, graph.body, graph.stop):
        if field.number == INITIALIZER and position in raw:
            inside += _with_data(skeleton, field, raw[position])
        else:
            inside.append(skeleton[field.start : field.stop])
        position += field.number == INITIALIZER
    before, after = skeleton[: graph.start], skeleton[graph.stop :]
    return [before, prefix(GRAPH, _total(inside)), *inside, after]


def _with_data(skeleton: bytes, tensor: WireField, data: RawData) -> list[bytes | RawData]:
    head = skeleton[tensor.body : tensor.stop] + prefix(RAW_DATA, data.length)
    return [prefix(INITIALIZER, len(head) + data.length) + head, data]


def _total(segments: list[bytes | RawData]) -> int:
    return sum(len(x) if isinstance(x, bytes) else x.length for x in segments)


def _write_side_file(path: Path, proto: onnx.ModelProto, raw: dict[int, RawData]) -> None:
    with open(path, "wb") as stream:
        for position, data in raw.items():
            tensor = proto.graph.initializer[position]
            # Shape inference needs the small ones, such as the target of a Reshape, in the model.
            if data.length < LARGE:
                tensor.raw_data = b"".join(map(as_bytes, data.chunks()))
                continue
            stream.write(bytes(-stream.tell() % _PAGE))
            place = {"location": path.name, "offset": stream.tell(), "length": data.length}
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            stream.writelines(map(as_bytes, data.chunks()))
