"""An ONNX model, opened without reading its large weights: its graphs, and its tensors by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import onnx
from google.protobuf.message import DecodeError

from tabular.errors import FormatError
from tabular.formats.limits import check_fits_memory
from tabular.formats.storage.file import File
from tabular_io.onnx import GRAPH
from tabular_io.onnx.wire import LENGTH_DELIMITED, WireError, WireField, fields, prefix
from tabular_io.tensor_tables.parts import unique_name

INITIALIZER = 5
RAW_DATA = 9
#: Raw data of at least this many bytes stays in the file until it is asked for.
LARGE = 4096
#: The attributes in which a Constant node holds plain values, with the field and the type of each.
PLAIN_CONSTANTS = {
    "value_float": ("f", onnx.TensorProto.FLOAT),
    "value_floats": ("floats", onnx.TensorProto.FLOAT),
    "value_int": ("i", onnx.TensorProto.INT64),
    "value_ints": ("ints", onnx.TensorProto.INT64),
    "value_string": ("s", onnx.TensorProto.STRING),
    "value_strings": ("strings", onnx.TensorProto.STRING),
}


class RawRange(NamedTuple):
    """Where a tensor's raw data lies."""

    file: File
    offset: int
    length: int


@dataclass(frozen=True)
class OnnxModel:
    """`left_in_file` has the raw data of the main graph's large initializers, by their position."""

    file: File
    proto: onnx.ModelProto
    left_in_file: dict[int, RawRange]


@dataclass(frozen=True, eq=False)
class GraphScope:
    """The main graph, a subgraph or a function. `path` is empty for the first."""

    path: str
    body: Any
    parent: GraphScope | None = None

    def nodes(self) -> Iterator[tuple[str, onnx.NodeProto]]:
        """Each node with its name or, if it has none, its op and position."""
        for index, node in enumerate(self.body.node):
            yield text(node.name) or f"{text(node.op_type)}_{index}", node

    def qualified(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name


def read_model(file: File) -> OnnxModel:
    left: dict[int, RawRange] = {}
    try:
        with open(file.path, "rb") as stream:
            proto = onnx.ModelProto.FromString(_without_weights(file, stream, left))
    except (WireError, DecodeError) as error:
        reason = f"it is cut short or damaged, or is not an ONNX model: {error}"
        raise FormatError(file.name, reason, offset=getattr(error, "offset", None)) from error
    # Any whole number of fields is a valid protobuf, and so is an empty file.
    if not proto.HasField("graph") or not (proto.opset_import or 0 < proto.ir_version < 3):
        missing = "opset" if proto.HasField("graph") else "graph"
        reason = f"it is cut short, or is not an ONNX model: it has no {missing}"
        raise FormatError(file.name, reason if file.size else "the file is empty")
    return OnnxModel(file, proto, left)


def scopes(proto: onnx.ModelProto) -> Iterator[GraphScope]:
    """The main graph first, and every scope before those inside it."""
    yield from _with_subgraphs(GraphScope("", proto.graph))
    for function in proto.functions:
        yield from _with_subgraphs(GraphScope(text(function.name) or "function", function))


def text(value: str | bytes) -> str:
    """A string field, which protobuf hands over as bytes if it is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def _with_subgraphs(scope: GraphScope) -> Iterator[GraphScope]:
    yield scope
    for label, node in scope.nodes():
        for attribute in node.attribute:
            if attribute.HasField("g") or attribute.graphs:
                path = scope.qualified(f"{label}/{text(attribute.name)}")
                if attribute.HasField("g"):
                    yield from _with_subgraphs(GraphScope(path, attribute.g, scope))
                for index, graph in enumerate(attribute.graphs):
                    yield from _with_subgraphs(GraphScope(f"{path}/{index}", graph, scope))


def _without_weights(file: File, stream: IO[bytes], left: dict[int, RawRange]) -> bytes:
    """The model's bytes less the large raw data, whose places go into `left`."""
    position = kept_bytes = 0

    def verbatim(field: WireField) -> bytes:
        nonlocal kept_bytes
        kept_bytes += field.stop - field.start
        if field.stop - field.start > 1 << 20:
            check_fits_memory(3 * kept_bytes, file.name)
        stream.seek(field.start)
        return stream.read(field.stop - field.start)

    def rebuilt(outer: WireField, path: tuple[int, ...]) -> bytes:
        """The fields inside `outer`, looking for raw data down the field numbers of `path`."""
        nonlocal position
        kept = []
        for field in fields(stream, outer.body, outer.stop):
            is_on_path = field.number == path[0] and field.wire_type == LENGTH_DELIMITED
            size = field.stop - field.body
            if is_on_path and field.number == RAW_DATA:
                left[position] = RawRange(file, field.body, size)
            elif is_on_path and (field.number == GRAPH or _may_hold_raw_data(stream, field)):
                inner = rebuilt(field, path[1:])
                kept.append(prefix(field.number, len(inner)) + inner)
            else:
                kept.append(verbatim(field))
            position += is_on_path and field.number == INITIALIZER
        return b"".join(kept)

    return rebuilt(WireField(0, LENGTH_DELIMITED, 0, 0, file.size), (GRAPH, INITIALIZER, RAW_DATA))


def _may_hold_raw_data(stream: IO[bytes], tensor: WireField) -> bool:
    """Whether it is large but of few fields, unlike text or unpacked numbers."""
    if tensor.stop - tensor.body < LARGE:
        return False
    return all(count < 100 for count, _ in enumerate(fields(stream, tensor.body, tensor.stop)))


@dataclass(eq=False)
class Weight:
    """A tensor in its place in the model. `node` is the first node that reads it."""

    scope: GraphScope
    name: str
    holder: onnx.TensorProto | onnx.SparseTensorProto | onnx.AttributeProto
    #: Its place among the main graph's initializers, if it is one.
    position: int | None = None
    span: RawRange | None = None
    node: str | None = None


def find_weights(model: OnnxModel) -> dict[str, Weight]:
    """By the names that the graph uses; a repeated one is qualified by the path of its scope."""
    all_scopes = list(scopes(model.proto))
    weights = [weight for scope in all_scopes for weight in _held_in(model, scope)]
    _note_readers(all_scopes, weights)
    counts = Counter(weight.name for weight in weights)
    taken = {name for name, count in counts.items() if count == 1}
    return {
        x.name if counts[x.name] == 1 else unique_name(x.scope.qualified(x.name), taken): x
        for x in weights
    }


def _held_in(model: OnnxModel, scope: GraphScope) -> Iterator[Weight]:
    if isinstance(scope.body, onnx.GraphProto):
        for position, tensor in enumerate(scope.body.initializer):
            place = () if scope.path else (position, model.left_in_file.get(position))
            yield Weight(scope, text(tensor.name), tensor, *place)
        for sparse in scope.body.sparse_initializer:
            yield Weight(scope, text(sparse.values.name), sparse)
    for node in scope.body.node:
        if node.op_type == "Constant" and node.domain in ("", "ai.onnx") and node.output:
            # A reference stands for an attribute of the function's caller, and holds nothing.
            for attribute in (x for x in node.attribute if not x.ref_attr_name):
                holders = {"value": attribute.t, "sparse_value": attribute.sparse_tensor}
                if attribute.name in holders or attribute.name in PLAIN_CONSTANTS:
                    holder = holders.get(attribute.name, attribute)
                    yield Weight(scope, text(node.output[0]), holder)


def _note_readers(all_scopes: list[GraphScope], weights: list[Weight]) -> None:
    by_place = {(weight.scope, weight.name): weight for weight in weights}
    for scope in all_scopes:
        for label, node in scope.nodes():
            for name in node.input:
                owner: GraphScope | None = scope
                while owner is not None and (owner, name) not in by_place:
                    owner = owner.parent
                if owner is not None and by_place[owner, name].node is None:
                    by_place[owner, name].node = label
