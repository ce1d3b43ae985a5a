"""Splits a call's arguments into what the kernel is specialised on and what travels at run time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from tabular.jit.errors import KernelCompileError
from tabular.jit.scalars import Array, ScalarType, boolean, f64, i64, scalar_type
from tabular.jit.source import describe

_numpy_scalar = cache(scalar_type)
_PYTHON_SCALARS: dict[type, ScalarType] = {int: i64, float: f64, bool: boolean}


@dataclass(frozen=True, eq=False)
class Fixed:
    """In a signature, an argument whose value is compiled in."""

    value: Any

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> bool:
        # Python counts 1, 1.0 and True as equal, but they compile differently.
        return isinstance(other, Fixed) and (
            self.value is other.value or describe(self.value) == describe(other.value)
        )


def split(argument: Any, words: list[Any], arrays: list[Array]) -> Any:
    """The argument's part of the signature. Its run-time part is added to `words` and `arrays`.

    An array's part is its NumPy dtype, a scalar's its `ScalarType`, and a tuple's a tuple of
    its class and its items' parts. None stays None; a kernel or a type is `Fixed`.
    """
    kind = type(argument)
    if kind is np.ndarray or isinstance(argument, np.ndarray):
        if not argument.flags.c_contiguous:
            raise KernelCompileError("an array passed to a kernel must be contiguous")
        words += (id(argument), argument.size)
        arrays.append(argument)
        return argument.dtype
    if argument is None:
        return None
    if kind in _PYTHON_SCALARS:
        words.append(argument)
        return _PYTHON_SCALARS[kind]
    if isinstance(argument, tuple):
        return (kind, *[split(item, words, arrays) for item in argument])
    if isinstance(argument, np.generic):
        words.append(argument.item())
        return _numpy_scalar(argument.dtype)
    if isinstance(argument, int):
        return split(int(argument), words, arrays)
    if callable(argument):
        return Fixed(argument)
    raise KernelCompileError(f"cannot pass a {kind.__name__} to a kernel, except as a Const")


def describe_signature(part: Any) -> str:
    """Text that identifies a signature from one process to the next."""
    if isinstance(part, Fixed):
        return f"={describe(part.value)}"
    if isinstance(part, tuple):
        return f"({','.join(map(describe_signature, part))})"
    return f"{part.str}[]" if isinstance(part, np.dtype) else describe(part)
