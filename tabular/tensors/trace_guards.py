"""Trace guards: a key of what a function reaches besides its arguments, so no trace goes stale.

A trace has the function's numbers written into it and holds its tensors by reference. So the
search follows closures, globals, containers and attributes, but stays out of installed libraries.
"""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tabular.dtypes import DType
from tabular.tensors.from_host import is_array

_PLAIN = (int, float, complex, str, np.generic, DType, range, slice, type(None))
_CONTAINERS = (tuple, list, dict)


class _Identity:
    """Compares as its object's identity, and keeps that from passing to another object."""

    def __init__(self, thing: object) -> None:
        self._thing = thing

    def __hash__(self) -> int:
        return id(self._thing)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self._thing is other._thing


def guard_key(function: Callable[..., Any], arguments: Any) -> Hashable:
    """A key that changes when a number, a tensor or a function that the call can reach does."""
    found: list[Hashable] = []
    seen: dict[int, Any] = {}
    pending: list[Any] = [function, *_objects_in(arguments)]
    while pending:
        thing = pending.pop()
        if isinstance(thing, _PLAIN):
            found.append(repr(thing))
        elif is_array(thing):
            found.append(_Identity(thing))
        elif id(thing) not in seen:
            seen[id(thing)] = thing
            found.append(_mark(thing))
            pending += _parts(thing)
    return tuple(found)


def _objects_in(arguments: Any) -> Iterator[Any]:
    """The arguments whose insides the signature of a call does not see."""
    if isinstance(arguments, _CONTAINERS):
        for item in arguments.values() if isinstance(arguments, dict) else arguments:
            yield from _objects_in(item)
    elif not is_array(arguments) and not isinstance(arguments, _PLAIN):
        yield arguments


def _mark(thing: Any) -> Any:
    if isinstance(thing, _CONTAINERS):
        return tuple(thing) if isinstance(thing, dict) else len(thing)
    # Each lookup of a method makes a new object, so only its parts are marked.
    return MethodType if isinstance(thing, MethodType) else _Identity(thing)


def _parts(thing: Any) -> Iterator[Any]:
    if isinstance(thing, _CONTAINERS):
        yield from thing.values() if isinstance(thing, dict) else thing
    elif isinstance(thing, partial):
        yield from (thing.func, thing.args, thing.keywords)
    elif isinstance(thing, MethodType):
        yield from (thing.__func__, thing.__self__)
    elif isinstance(thing, FunctionType) and _is_users(thing.__globals__.get("__name__")):
        yield from _reached_by(thing)
    elif isinstance(thing, type):
        if _is_users(thing.__module__):
            yield from (*thing.__bases__, *vars(thing).values())
    elif isinstance(thing, ModuleType):
        return
    elif wrapped := getattr(thing, "__dict__", {}).get("__wrapped__"):
        yield wrapped
    elif _is_users(type(thing).__module__) or type(thing).__name__.endswith("Namespace"):
        yield from (type(thing), *getattr(thing, "__dict__", {}).values())
        yield from (getattr(thing, name, None) for name in getattr(thing, "__slots__", ()))


def _reached_by(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that is not yet assigned
            yield cell.cell_contents
    yield from function.__defaults__ or ()
    names = _names(function.__code__)
    for thing in (function.__globals__[name] for name in names if name in function.__globals__):
        if not isinstance(thing, ModuleType):
            yield thing
        elif _is_users(thing.__name__):
            yield from (vars(thing)[name] for name in names if name in vars(thing))


@lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[str, ...]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return (*code.co_names, *(name for each in inner for name in _names(each)))


@cache
def _is_users(module: str | None) -> bool:
    """Whether a module is neither this package, the standard library, nor installed."""
    package = str(module).partition(".")[0]
    if package == "tabular" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file.startswith((sysconfig.get_path("purelib"), sysconfig.get_path("platlib")))
