"""`export_onnx`: a function on tensors as an ONNX model, perhaps with dynamic axes.

A trace has sizes, not names for them. So the function is traced for several sizes: the graphs
must be the same but for constants that are products of those sizes, which are then computed.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import tabular
from tabular import dtypes
from tabular.errors import SchemaError, TabularError
from tabular.formats.commit.output import Output
from tabular.formats.storage.stores import StorageOptions
from tabular.functions.scalar.arguments import require_choice
from tabular.jit import Array
from tabular.models.graph_builder import GraphBuilder, OnnxNode, OnnxValue, refusal
from tabular.models.onnx_lowering import lower_graph
from tabular.models.ports import ELEMENT_CODES, Port
from tabular.models.weight_names import name_weights
from tabular.tensors.from_host import as_tensor, is_array
from tabular.tensors.layout import Shape, with_size
from tabular.tensors.tensor import Tensor
from tabular.tensors.trace_cache import trace
from tabular.tensors.views import broadcast_to
from tabular.thresholds import thresholds

OPSET, IR_VERSION = 21, 10


class _Traced(NamedTuple):
    builder: GraphBuilder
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
    function returns a tensor, or a tuple or dict of them. A weight is named as the function finds
    it: by its key in a dict, its name in the file that it was loaded from, or its variable.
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
    name_weights(traced.builder, function, [*traced.inputs, *traced.outputs])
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
        lower_graph(graph, list(examples), names),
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
    builder = merge_graphs({sizes: each.builder for sizes, each in tried.items()}, places)
    ports = {sizes: each.inputs | each.outputs for sizes, each in tried.items()}

    def dynamic_ports(fixed: Mapping[str, Port]) -> dict[str, Port]:
        return {
            name: Port(port.dtype, name_sizes({k: x[name].shape for k, x in ports.items()}, places))
            for name, port in fixed.items()
        }

    return _Traced(builder, dynamic_ports(example.inputs), dynamic_ports(example.outputs))


def _resized(example: Tensor, axis: int, size: int) -> Tensor:
    zero = as_tensor(np.zeros((), example.dtype.numpy)).to(example.device)
    return broadcast_to(zero, with_size(example.shape, axis, size))


def _save(traced: _Traced, path: Path) -> None:
    import onnx
    from onnx import helper, numpy_helper

    nodes = [
        helper.make_node(node.op, node.inputs, [node.output], **node.attributes)
        for node in traced.builder.nodes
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
    used = {name for node in traced.builder.nodes for name in node.inputs}
    constants = {name: array for name, array in traced.builder.constants.items() if name in used}
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in constants.items())
    is_large = (
        sum(array.nbytes for array in constants.values()) > thresholds.onnx_export_inline_bytes
    )
    onnx.save_model(
        model, path, "protobuf", save_as_external_data=is_large, location=f"{path.name}.data"
    )


# Dynamic axes


#: For each named size, the inputs and axes that have it.
Places = dict[str, list[tuple[str, int]]]
#: A value for each named size, in their order.
Sizes = tuple[int, ...]

#: Small sizes show special cases, and a large one any cut-off such as `x[:100]`.
LARGE_SIZE = 100_003
#: Safe to trace only once the function is seen to make no array that grows with the size.
HUGE_SIZE = 2**40


def find_dynamic_axes(dynamic: Any, shapes: Mapping[str, Shape]) -> Places:
    """What `export_onnx`'s `dynamic` asks for. Unnamed axes at one position have one size."""
    if isinstance(dynamic, bool | np.bool_):
        dynamic = [name for name, shape in shapes.items() if shape] or list(shapes)
    is_several = isinstance(dynamic, Collection) and not isinstance(dynamic, str)
    places: Places = {}
    for name in list(dynamic) if is_several else [dynamic]:
        require_choice("dynamic", name, shapes)
        asked = dynamic[name] if isinstance(dynamic, Mapping) else True
        for axis, label in _label_axes(name, asked, len(shapes[name])).items():
            places.setdefault(label, []).append((name, axis))
    for label, found in places.items():
        if len({shapes[name][axis] for name, axis in found}) > 1:
            sizes = ", ".join(f"{shapes[name][axis]} in {name!r}" for name, axis in found)
            raise SchemaError(
                f"dynamic inputs must have as many {label}, but there are {sizes}; choose some, as "
                "in dynamic=['x'], or name their axes, as in dynamic={'x': {0: 'n'}, 'y': {0: 'm'}}"
            )
    return places


def _label_axes(name: str, asked: Any, rank: int) -> dict[int, str]:
    if asked is None or isinstance(asked, bool | np.bool_ | str):
        is_fixed = isinstance(asked, bool | np.bool_) and not asked
        asked = {} if is_fixed else {0: asked}
    elif not isinstance(asked, Mapping):
        asked = dict.fromkeys(asked if isinstance(asked, Collection) else [asked])
    labels = {}
    for axis, label in asked.items():
        is_number = isinstance(axis, int | np.integer) and not isinstance(axis, bool)
        if not (is_number and -rank <= axis < rank):
            raise SchemaError(f"input {name!r} has {rank} axes, so axis {axis!r} cannot be dynamic")
        axis = int(axis) % rank
        unnamed = f"axis_{axis}" if axis else "rows"
        labels[axis] = label if label and isinstance(label, str) else unnamed
    return labels


def sizes_to_try(count: int, largest: int) -> Iterator[Sizes]:
    """All ones, then each size varied alone, and then all together, alike and not."""
    yield (1,) * count
    for position in range(count):
        yield from (_alone(position, size, count) for size in (2, 3, largest))
    if count > 1:
        yield (2,) * count
        yield tuple(range(3, 3 + 2 * count, 2))


def _alone(position: int, size: int, count: int) -> Sizes:
    return tuple(size if at == position else 1 for at in range(count))


def not_dynamic(places: Places, reason: str) -> SchemaError:
    sizes = " and ".join("number of rows" if x == "rows" else f"size of {x!r}" for x in places)
    return SchemaError(
        f"dynamic= needs a function that does the same for any {sizes}, but {reason}"
    )


def name_sizes(shapes: Mapping[Sizes, Sequence[Any]], places: Places) -> tuple[Any, ...]:
    """One shape for all the traces: each size is fixed, or one of the names, or else None."""

    def name_size(found: tuple[int, ...]) -> int | str | None:
        if len(set(found)) == 1:
            return found[0]
        return dict(zip(zip(*shapes, strict=True), places, strict=True)).get(found)

    return tuple(map(name_size, zip(*shapes.values(), strict=True)))


def merge_graphs(builders: Mapping[Sizes, GraphBuilder], places: Places) -> GraphBuilder:
    """One graph for any sizes, which it takes from the inputs."""
    builder = builders[(1,) * len(places)]
    if any(other.nodes != builder.nodes for other in builders.values()):
        raise not_dynamic(places, "its steps differ")
    body, replaced = list(builder.nodes), []
    sizes = [
        builder.node("Shape", [OnnxValue(builder, name, dtypes.int64)], dtypes.int64).op(
            "Gather", axis
        )
        for (name, axis), *_ in places.values()
    ]
    for name in list(builders[(2,) * len(places)].constants):
        found = {tried: each.constants[name] for tried, each in builders.items()}
        factor = builder.constants[name]
        if all(_is_same(array, factor) for array in found.values()):
            continue
        if (powers := _find_powers(found)) is None:
            reason = "one of its sizes or numbers is neither fixed nor a multiple of that"
            raise not_dynamic(places, reason)
        dtype = dtypes.from_numpy_dtype(factor.dtype)
        computed = builder.constant(factor, dtype)
        for size, power in zip(sizes, powers, strict=True):
            for step in range(int(power.max())):  # times the size where the power has more to go
                grows = power > step
                by_size = size.cast(dtype) * builder.constant(grows, dtype)
                computed *= by_size + builder.constant(~grows, dtype)
        builder.nodes.append(OnnxNode("Identity", (computed.name,), name, {}))
        replaced.append(name)
    for name in replaced:
        del builder.constants[name]
    builder.nodes = builder.nodes[len(body) :] + body
    return builder


def _is_same(one: Array, other: Array) -> bool:
    return one is other or (one.shape == other.shape and one.tobytes() == other.tobytes())


def _find_powers(found: Mapping[Sizes, Array]) -> list[Array] | None:
    """For each size, its power in each element of a constant; None if they are not products."""
    count = len(next(iter(found)))
    factor = found[(1,) * count]
    if factor.dtype.kind not in "iuf" or any(x.shape != factor.shape for x in found.values()):
        return None
    doubled = (found[_alone(position, 2, count)] for position in range(count))
    with np.errstate(all="ignore"):
        ratios = [np.where(x == factor, 1, x / factor.astype(np.float64)) for x in doubled]
    if not all(np.isin(ratio, (1, 2, 4, 8)).all() for ratio in ratios):
        return None
    powers = [np.asarray(np.log2(ratio), np.int64) for ratio in ratios]
    for sizes, array in found.items():
        exact = factor.astype(object) * prod(
            x ** p.astype(object) for x, p in zip(sizes, powers, strict=True)
        )
        expected = np.asarray(exact, factor.dtype if factor.dtype.kind == "f" else object)
        if not np.array_equal(array, expected):
            return None
    return powers
