"""Initializer names for an exported model: each weight is called what its function calls it."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, count, islice
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tabular.formats.tensor_files import loaded_name
from tabular.jit import Array
from tabular.tensors.tensor import Tensor

# A function can reach any amount of data that holds no weights.
_MOST_OBJECTS = 200_000
# The steps from a variable to an object, each a name and whether it is a dict's key.
_Path = tuple[tuple[str, bool], ...]


def name_weights(
    function: Callable[..., Any], weights: Mapping[str, Tensor], taken: Collection[str]
) -> dict[str, str]:
    """A new name for each of these constants that has one. Equal ones of one name share it."""
    paths = _find_paths(function, {_memory(x.numpy()) for x in weights.values()})
    owners: dict[str, Array | None] = dict.fromkeys(taken)
    names = {}
    for constant, tensor in weights.items():
        array = tensor.numpy()
        choices = _choices(paths.get(_memory(array), ()), loaded_name(tensor))
        numbered = (f"{choices[0]}_{k}" for k in count(2)) if choices else ()
        for name in chain(choices, numbered):
            if (owner := owners.setdefault(name, array)) is array or _is_same(owner, array):
                names[constant] = name
                break
    return names


def _choices(path: _Path, loaded: str | None) -> list[str]:
    """`params["fc"]["w"]` is `fc.w`, or failing that `params.fc.w`."""
    steps, is_keyed = [step for step, _ in path], any(is_key for _, is_key in path)
    first = next((at for at, (_, is_key) in enumerate(path[:2]) if is_key), 0)
    own = [".".join(steps[first:]), ".".join(steps)]
    choices = [*own, loaded] if is_keyed else [loaded, *own]
    return [x for x in choices if x and x.isprintable() and not x.startswith("#")]


def _is_same(one: Array | None, other: Array) -> bool:
    is_alike = one is not None and (one.dtype, one.shape) == (other.dtype, other.shape)
    return is_alike and one is not None and one.tobytes() == other.tobytes()


def _memory(array: Array) -> Hashable:
    """What a NumPy array has in common with the tensor that a trace made of it."""
    strides = tuple(step for step, size in zip(array.strides, array.shape, strict=True) if size > 1)
    return array.ctypes.data, array.shape, strides, array.dtype


def _find_paths(function: Callable[..., Any], wanted: set[Hashable]) -> dict[Hashable, _Path]:
    """The shortest path to each of these arrays, by a search from the function outwards."""
    found: dict[Hashable, _Path] = {}
    pending: deque[tuple[_Path, Any]] = deque([((), function)])
    seen = {id(function)}
    while pending and len(found) < len(wanted):
        path, value = pending.popleft()
        if isinstance(value, np.ndarray) or type(value) is Tensor:
            if (memory := _memory(value.numpy() if isinstance(value, Tensor) else value)) in wanted:
                found.setdefault(memory, path)
            continue
        for below, child in islice(_children(path, value), max(_MOST_OBJECTS - len(seen), 0)):
            if id(child) not in seen and not isinstance(child, str | int | float | ModuleType | type):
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
        yield from ((x, function.__globals__[x]) for x in code.co_names if x in function.__globals__)
