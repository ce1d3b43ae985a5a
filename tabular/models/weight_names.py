"""Initializer names for an exported model: each weight is called what its function calls it."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count, islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tabular.formats.tensor_files import loaded_source
from tabular.jit import Array
from tabular.models.graph_builder import GraphBuilder, OnnxValue
from tabular.tensors.tensor import Tensor

# A function can reach any amount of data that holds no weights.
_MOST_OBJECTS = 200_000
# The steps from a variable to an object, each a name and whether it is a dict's key.
_Path = tuple[tuple[str, bool], ...]


def name_weights(
    builder: GraphBuilder, function: Callable[..., Any], taken: Collection[str]
) -> None:
    """Store each weight that has a name under it, and as the user has it: `w.T` as `w`."""
    used = {name for node in builder.nodes for name in node.inputs} & builder.constants.keys()
    weights = {name: tensor for name, tensor in builder.weights.items() if name in used}
    found = _find_arrays(function, {_extent(x.numpy()) for x in weights.values()})
    owners: dict[str, Array | None] = dict.fromkeys(taken)
    body, names = list(builder.nodes), {}
    for constant, tensor in weights.items():
        view, loaded = tensor.numpy(), loaded_source(tensor)
        path, array = found.get(_extent(view), ((), view))
        if loaded and _extent(loaded[1].numpy()) != _extent(view):
            loaded = None  # only a part of it
        if loaded and not any(is_key for _, is_key in path):
            array = loaded[1].numpy()
        choices = _choices(path, loaded[0] if loaded else None)
        if not choices or (axes := _permutation(array, view)) is None:
            continue
        names_to_try = chain(choices, (f"{choices[0]}_{k}" for k in count(2)))
        name = next(x for x in names_to_try if _is_same(owners.setdefault(x, array), array))
        builder.constants[name] = array
        weight = OnnxValue(builder, name, tensor.dtype)
        if axes != sorted(axes):
            weight = weight.op("Transpose", perm=axes)
        if array.transpose(axes).shape != view.shape:
            weight = weight.op("Reshape", builder.constant(view.shape))
        names[constant] = weight.name
    renamed = (x._replace(inputs=tuple(names.get(k, k) for k in x.inputs)) for x in body)
    builder.nodes = [*builder.nodes[len(body) :], *renamed]


def _permutation(array: Array, view: Array) -> list[int] | None:
    """The order of its axes in which `array` can be reshaped to `view`, if there is one."""
    ranks = {step: at for at, step in enumerate(view.strides) if view.shape[at] > 1}
    by_stride = sorted(range(array.ndim), key=lambda axis: ranks.get(array.strides[axis], -1))
    for axes in list(range(array.ndim)), by_stride:
        if view.size and _layout(array.transpose(axes).reshape(view.shape)) == _layout(view):
            return axes
    return None


def _choices(path: _Path, loaded: str | None) -> list[str]:
    """`params["fc"]["w"]` is `fc.w`, or failing that `params.fc.w`."""
    steps, is_keyed = [step for step, _ in path], any(is_key for _, is_key in path)
    first = next((at for at, (_, is_key) in enumerate(path[:2]) if is_key), 0)
    own = [".".join(steps[first:]), ".".join(steps)]
    choices = [*own, loaded] if is_keyed else [loaded, *own]
    return [x for x in choices if x and x.isprintable() and not x.startswith("#")]


def _is_same(one: Array | None, other: Array) -> bool:
    if one is None or (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    return _layout(one) == _layout(other) or one.tobytes() == other.tobytes()


def _extent(array: Array) -> Hashable:
    """What an array has in common with a tensor over it, and with its transposes."""
    return array.ctypes.data, array.size, array.dtype


def _layout(array: Array) -> Hashable:
    steps = (step for step, size in zip(array.strides, array.shape, strict=True) if size > 1)
    return array.ctypes.data, *steps


def _find_arrays(function: Any, wanted: set[Hashable]) -> dict[Hashable, tuple[_Path, Array]]:
    """The shortest path to an array of each extent, by a search from the function outwards."""
    found: dict[Hashable, tuple[_Path, Array]] = {}
    pending: deque[tuple[_Path, Any]] = deque([((), function)])
    seen = {id(function)}
    while pending and len(found) < len(wanted):
        path, value = pending.popleft()
        if isinstance(value, np.ndarray) or type(value) is Tensor:
            array = value.numpy() if isinstance(value, Tensor) else np.asarray(value)
            if _extent(array) in wanted:
                found.setdefault(_extent(array), (path, array))
            continue
        for below, child in islice(_children(path, value), max(_MOST_OBJECTS - len(seen), 0)):
            if id(child) not in seen and not isinstance(
                child, str | int | float | ModuleType | type
            ):
                seen.add(id(child))
                pending.append((below, child))
    return found


def _children(path: _Path, value: Any) -> Iterator[tuple[_Path, Any]]:
    if isinstance(value, dict):
        yield from (((*path, (str(key), True)), x) for key, x in value.items())
    elif isinstance(value, list | tuple):
        steps = getattr(value, "_fields", range(len(value)))
        yield from (((*path, (str(k), False)), x) for k, x in zip(steps, value, strict=False))
    elif isinstance(value, partial):
        yield (), value.func
        with suppress(TypeError, ValueError):
            given = inspect.signature(value.func).bind_partial(*value.args, **value.keywords)
            yield from ((((name, False),), x) for name, x in given.arguments.items())
    elif isinstance(value, MethodType):
        yield from ((path, value.__self__), ((), value.__func__))
    elif isinstance(value, FunctionType):
        yield from ((((name, False),), x) for name, x in _variables(value))
        yield (), getattr(value, "__wrapped__", None)
    else:
        attributes = getattr(value, "__dict__", {}).items()
        yield from (((*path, (name, False)), x) for name, x in attributes)
        yield (), type(value).__call__


def _variables(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """Those of its closure, its defaults, and the globals that it names. Ours have no weights."""
    if (function.__module__ or "").partition(".")[0] in ("tabular", "numpy"):
        return
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    yield from ((x.name, x.default) for x in inspect.signature(function).parameters.values())
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        yield from (
            (x, function.__globals__[x]) for x in code.co_names if x in function.__globals__
        )
