"""`export_onnx`: a function on tensors as an ONNX model."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tabular
from tabular.errors import SchemaError, TabularError
from tabular.formats.output import Output
from tabular.functions.signatures import require_choice
from tabular.models.ports import ELEMENT_CODES, Port
from tabular.models.rows import TRIED_ROWS, not_free, with_free_rows
from tabular.models.translation import translate
from tabular.models.wires import Sketch, refusal
from tabular.tensors.hosting import as_tensor, is_array
from tabular.tensors.staging import trace
from tabular.tensors.tensor import Tensor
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
    dynamic: bool | Collection[str] = False,
) -> None:
    """Save a function of tensors, with the weights that it uses, as an ONNX model.

    `example_inputs` is a tensor, a tuple or list of them, or a dict by parameter name. They fix
    the dtypes and shapes, except that `dynamic` frees the first axis of every input, or of those
    named. The function returns a tensor, or a tuple or dict of them.
    """
    if not callable(function):
        raise SchemaError(f"expected a function, not {type(function).__name__}")
    output = Output(path, "onnx", None, False, {})
    examples = _named_examples(function, example_inputs)
    call = function
    if isinstance(example_inputs, Mapping):

        def call(*tensors: Tensor) -> Any:
            return function(**dict(zip(examples, tensors, strict=True)))

    traced = _traced(call, examples)
    if dynamic:
        traced = _traced_for_any_rows(call, examples, _free_inputs(dynamic, examples), traced)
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


def _free_inputs(dynamic: Any, examples: Mapping[str, Tensor]) -> list[str]:
    if isinstance(dynamic, bool | np.bool_):
        return [name for name, example in examples.items() if example.ndim]
    is_several = isinstance(dynamic, Collection) and not isinstance(dynamic, str)
    names = list(dynamic) if is_several else [dynamic]
    for name in names:
        require_choice("dynamic", name, examples)
    return names


def _traced_for_any_rows(
    function: Callable[..., Any],
    examples: Mapping[str, Tensor],
    free: Sequence[str],
    example: _Traced,
) -> _Traced:
    counts = {examples[name].shape[:1] for name in free}
    if len(counts) != 1 or () in counts:
        raise SchemaError("dynamic inputs must have as many rows; name them, as in dynamic=['x']")
    tried = {examples[free[0]].shape[0] or 1: example}
    for rows in TRIED_ROWS:
        resized = {name: _with_rows(examples[name], rows) for name in free}
        try:
            tried[rows] = _traced(function, {**examples, **resized})
        except TabularError as error:
            raise not_free(f"for {rows}: {error}") from None
    sketch = with_free_rows({rows: each.sketch for rows, each in tried.items()}, free[0])
    inputs = {name: _freed(port, tried[2].inputs[name]) for name, port in tried[1].inputs.items()}
    outputs = {name: _freed(x, tried[2].outputs[name]) for name, x in tried[1].outputs.items()}
    return _Traced(sketch, inputs, outputs)


def _with_rows(example: Tensor, rows: int) -> Tensor:
    zero = as_tensor(np.zeros((), example.dtype.numpy)).to(example.device)
    return broadcast_to(zero, (rows, *example.shape[1:]))


def _freed(for_one: Port, for_two: Port) -> Port:
    pairs = zip(for_one.shape, for_two.shape, strict=True)
    sizes = [one if one == two else "rows" if (one, two) == (1, 2) else None for one, two in pairs]
    return Port(for_one.dtype, tuple(sizes))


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
