"""Finds a model's tensors, wherever they are held, and gives each a name of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import onnx

from tabular_io.onnx.model import GraphScope, OnnxModel, RawRange, scopes, text
from tabular_io.tensor_tables.parts import unique_name

#: The attributes in which a Constant node holds plain values, with the field and the type of each.
PLAIN_CONSTANTS = {
    "value_float": ("f", onnx.TensorProto.FLOAT),
    "value_floats": ("floats", onnx.TensorProto.FLOAT),
    "value_int": ("i", onnx.TensorProto.INT64),
    "value_ints": ("ints", onnx.TensorProto.INT64),
    "value_string": ("s", onnx.TensorProto.STRING),
    "value_strings": ("strings", onnx.TensorProto.STRING),
}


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
