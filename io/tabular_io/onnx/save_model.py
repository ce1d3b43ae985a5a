"""Writes a model whose large weights are never all in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import onnx
from google.protobuf.message import EncodeError

from tabular.errors import LimitError
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.onnx import GRAPH
from tabular_io.onnx.model import INITIALIZER, LARGE, RAW_DATA
from tabular_io.onnx.wire import WireField, fields, prefix
from tabular_io.tensor_tables.outgoing import as_bytes

# At page boundaries, a runtime can map external weights rather than copy them.
_PAGE = 4096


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
