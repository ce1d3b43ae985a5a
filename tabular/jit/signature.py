"""Splits a call's arguments into what the kernel is specialised on and what travels at run time."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from tabular.jit.errors import KernelCompileError
from tabular.jit.scalars import Array, ScalarType, boolean, f64, i64, scalar_type
from tabular.jit.source import describe

#: All that a kernel is specialised on.
Signature: TypeAlias = tuple[Any, ...]

_ARRAY = np.ndarray
_numpy_scalar = cache(scalar_type)
# The scalars that `struct` packs as they are.
_SCALARS: dict[type, ScalarType] = {int: i64, float: f64, bool: boolean}
_SCALARS |= {np.dtype(code).type: scalar_type(np.dtype(code)) for code in "bhilqBHILQfd"}


class Fixed:
    """In a signature, an argument whose value is compiled in."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return hash(self.value)

    def __eq__(self, other: object) -> bool:
        # Python counts 1, 1.0 and True as equal, but they compile differently.
        return isinstance(other, Fixed) and (
            self.value is other.value or describe(self.value) == describe(other.value)
        )


class Register:
    """An array that differs from thread to thread, as an argument of a bound call.

    Its address and its length are the words at `index` and after it, in the register file that the
    call is given. In the kernel it is an array like any other.
    """

    __slots__ = ("dtype", "index")

    def __init__(self, index: int, dtype: np.dtype[Any]) -> None:
        self.index, self.dtype = index, dtype


class RegisterOf:
    """In a signature, a register. There is one of these for each type of element."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.type = scalar_type(dtype)

    def __repr__(self) -> str:
        return f"register of {self.type}"


_register_part = cache(RegisterOf)


def split(
    arguments: Iterable[Any], words: list[Any], arrays: list[Array], *head: type
) -> Signature:
    """Each argument's part of the signature. Its run-time part is added to `words` and `arrays`.

    An array's part is its NumPy dtype, a register's a `RegisterOf` that, a scalar's its
    `ScalarType`, and a tuple's a tuple of its class and its items' parts.
    None stays None; a kernel or a type is `Fixed`.
    """
    # Every call of a kernel comes through here with the GIL held, so the usual cases come first.
    parts: list[Any] = [*head]
    for argument in arguments:
        kind = type(argument)
        if kind is Register:
            words.append(argument.index)
            parts.append(_register_part(argument.dtype))
        elif kind in _SCALARS:
            words.append(argument)
            parts.append(_SCALARS[kind])
        elif argument is None or kind is Fixed:
            parts.append(argument)
        elif kind is _ARRAY or (kind is not tuple and isinstance(argument, _ARRAY)):
            if not argument.flags.c_contiguous:
                raise KernelCompileError("an array passed to a kernel must be contiguous")
            words.append(id(argument))
            words.append(argument.size)
            arrays.append(argument)
            parts.append(argument.dtype)
        elif isinstance(argument, tuple):
            parts.append(split(argument, words, arrays, kind))
        elif isinstance(argument, np.generic):
            words.append(argument.item())
            parts.append(_numpy_scalar(argument.dtype))
        elif isinstance(argument, int):
            words.append(int(argument))
            parts.append(i64)
        elif callable(argument):
            parts.append(Fixed(argument))
        else:
            raise KernelCompileError(
                f"cannot pass a {kind.__name__} to a kernel, except as a Const"
            )
    return tuple(parts)


def describe_signature(part: Any) -> str:
    """Text that identifies a signature from one process to the next."""
    if isinstance(part, Fixed):
        return f"={describe(part.value)}"
    if isinstance(part, tuple):
        return f"({','.join(map(describe_signature, part))})"
    return f"{part.str}[]" if isinstance(part, np.dtype) else describe(part)
