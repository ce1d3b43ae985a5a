"""`export_onnx`: a function on tensors as an ONNX model."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tabular
from tabular.errors import SchemaError, TabularError
from tabular.formats.commit.output import Output
from tabular.formats.storage.stores import StorageOptions
from tabular.models.dynamic_axes import (
    HUGE_SIZE,
    LARGE_SIZE,
    Places,
    find_dynamic_axes,
    merge_sketches,
    name_sizes,
    not_dynamic,
    sizes_to_try,
)
from tabular.models.graph_builder import Sketch, refusal
from tabular.models.onnx_lowering import translate
from tabular.models.ports import ELEMENT_CODES, Port
from tabular.tensors.from_host import as_tensor, is_array
from tabular.tensors.layout import with_size
from tabular.tensors.tensor import Tensor
from tabular.tensors.trace_cache import trace
from tabular.tensors.views import broadcast_to
from tabular.thresholds import thresholds

OPSET, IR_VERSION = 21, 10


class _Traced(NamedTuple):
    sketch: Sketch
    inputs: dict[str, Port]
    outputs: dict[str, Port]


def export_onnx(
    function: Callable[..., Any],
    example_inputs: Any,
    path: str | os.PathLike[str],
    *,
    dynamic: bool | Collection[str] | Mapping[str, Any] = False,
    storage_options: StorageOptions = None,
) -> None:
    """Save a function of tensors, with the weights that it uses, as an ONNX model.

    `example_inputs` is a tensor, a tuple or list of them, or a dict by parameter name. They fix
    the dtypes and shapes, except that `dynamic` frees the first axis of every input, or of those
    named. As a dict it frees any axes: `{"x": [0, 1]}`, or with names `{"x": {1: "length"}}`. The
    function returns a tensor, or a tuple or dict of them.
    """
    if not callable(function):
        raise SchemaError(f"expected a function, not {type(function).__name__}")
    output = Output(path, "onnx", None, False, {"storage_options": storage_options})
    examples = _named_examples(function, example_inputs)
    call = function
    if isinstance(example_inputs, Mapping):

        def call(*tensors: Tensor) -> Any:
            return function(**dict(zip(examples, tensors, strict=True)))

    traced = _traced(call, examples)
    if dynamic and (
        places := find_dynamic_axes(dynamic, {k: x.shape for k, x in examples.items()})
    ):
        _traced_for_any_sizes(call, examples, places, traced, LARGE_SIZE)
        traced = _traced_for_any_sizes(call, examples, places, traced, HUGE_SIZE)
    with output.staging([output.file_name]) as [staged]:
        _save(traced, staged)


def _named_examples(function: Callable[..., Any], given: Any) -> dict[str, Tensor]:
    if isinstance(given, Mapping):
        named = {str(name): _example(value) for name, value in given.items()}
        _parameter_names(function, **named)
        return named
    tensors = [_example(value) for value in (given if isinstance(given, tuple | list) else [given])]
    names = _parameter_names(function, *tensors)
    names += [f"input_{position}" for position in range(len(names), len(tensors))]
    return dict(zip(names, tensors, strict=False))


def _parameter_names(function: Callable[..., Any], /, *given: Tensor, **named: Tensor) -> list[str]:
    """The names of the positional parameters, once it is seen that the examples fit them."""
    try:
        signature = inspect.signature(function)
    except ValueError:
        return []
    try:
        signature.bind(*given, **named)
    except TypeError as error:
        raise SchemaError(f"the example inputs do not fit the function: {error}") from None
    return [x.name for x in signature.parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]


def _example(value: Any) -> Tensor:
    if not is_array(value) and not isinstance(value, np.generic):
        raise SchemaError(
            f"an example input must be a tensor or an array, not a {type(value).__name__}; "
            "fix other arguments with a lambda or functools.partial"
        )
    if (tensor := as_tensor(value)).dtype.is_complex:
        raise refusal(f"a {tensor.dtype} tensor", "keep real and imaginary parts apart")
    return tensor


def _traced(function: Callable[..., Any], examples: Mapping[str, Tensor]) -> _Traced:
    tensors = list(examples.values())
    graph, returned = trace(function, tensors, {}, tensors)
    names = _output_names(returned)
    for name in names:
        if name in examples or names.count(name) > 1:
            raise SchemaError(f"two of the inputs and outputs are named {name!r}; rename one")
    if odd := [name for name in (*examples, *names) if name[:1] in ("", "#")]:
        raise SchemaError(f"an input or output cannot be named {odd[0]!r}")
    return _Traced(
        translate(graph, list(examples), names),
        {name: Port(x.dtype, x.shape) for name, x in examples.items()},
        {name: Port(x.dtype, x.shape) for name, x in zip(names, graph.outputs, strict=True)},
    )


def _output_names(returned: Any) -> list[str]:
    if is_array(returned):
        return ["output"]
    if isinstance(returned, tuple | list):
        names = getattr(returned, "_fields", [f"output_{at}" for at in range(len(returned))])
        returned = dict(zip(names, returned, strict=True))
    if not (isinstance(returned, Mapping) and returned and all(map(is_array, returned.values()))):
        raise SchemaError("the function must return a tensor, or a flat tuple or dict of tensors")
    return list(map(str, returned))


def _traced_for_any_sizes(
    function: Callable[..., Any],
    examples: Mapping[str, Tensor],
    places: Places,
    example: _Traced,
    largest: int,
) -> _Traced:
    given = tuple(examples[name].shape[axis] for (name, axis), *_ in places.values())
    tried = {} if 0 in given else {given: example}
    pending = list(sizes_to_try(len(places), largest))
    for sizes in pending:
        resized = dict(examples)
        try:
            for size, found in zip(sizes, places.values(), strict=True):
                for name, axis in found:
                    resized[name] = _resized(resized[name], axis, size)
            tried[sizes] = _traced(function, resized)
        except (TabularError, OverflowError) as error:
            if max(sizes) <= LARGE_SIZE:
                raise not_dynamic(places, f"for {' and '.join(map(str, sizes))}: {error}") from None
            pending.append(tuple(max(size // 4, 1) for size in sizes))  # too large to exist
    sketch = merge_sketches({sizes: each.sketch for sizes, each in tried.items()}, places)
    ports = {sizes: each.inputs | each.outputs for sizes, each in tried.items()}

    def dynamic_ports(fixed: Mapping[str, Port]) -> dict[str, Port]:
        return {
            name: Port(port.dtype, name_sizes({k: x[name].shape for k, x in ports.items()}, places))
            for name, port in fixed.items()
        }

    return _Traced(sketch, dynamic_ports(example.inputs), dynamic_ports(example.outputs))


def _resized(example: Tensor, axis: int, size: int) -> Tensor:
    zero = as_tensor(np.zeros((), example.dtype.numpy)).to(example.device)
    return broadcast_to(zero, with_size(example.shape, axis, size))


def _save(traced: _Traced, path: Path) -> None:
    import onnx
    from onnx import helper, numpy_helper

    nodes = [
        helper.make_node(node.op, node.inputs, [node.output], **node.attributes)
        for node in traced.sketch.nodes
    ]
    inputs, outputs = (
        [
            helper.make_tensor_value_info(k, ELEMENT_CODES[x.dtype], x.shape)
            for k, x in ports.items()
        ]
        for ports in (traced.inputs, traced.outputs)
    )
    model = helper.make_model(
        helper.make_graph(nodes, "main", inputs, outputs),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="tabular",
        producer_version=tabular.__version__,
    )
    used = {name for node in traced.sketch.nodes for name in node.inputs}
    constants = {name: array for name, array in traced.sketch.constants.items() if name in used}
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in constants.items())
    is_large = (
        sum(array.nbytes for array in constants.values()) > thresholds.onnx_export_inline_bytes
    )
    onnx.save_model(
        model, path, "protobuf", save_as_external_data=is_large, location=f"{path.name}.data"
    )
