"""What a name stands for while a kernel is being compiled.

That is a `Number`, a `ArrayValue`, a tuple of values, or any other Python object as a constant.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from llvmlite import ir

from tabular.jit.scalars import ScalarType, f32

Value: TypeAlias = Any

POINTER = ir.PointerType()
WORD = ir.IntType(64)


@dataclass(eq=False)
class Number:
    """A run-time scalar, or a vector of `lanes` of them."""

    code: ir.Value
    type: ScalarType
    lanes: int = 0

    def __repr__(self) -> str:
        return f"{self.lanes} lanes of {self.type}" if self.lanes else self.type.name


@dataclass(eq=False)
class ArrayValue:
    """A run-time array. `origins` are the positions of the array arguments that it may be."""

    pointer: ir.Value
    length: ir.Value
    type: ScalarType
    origins: set[int] = field(default_factory=set)
    #: For a register, where its address and its length are kept.
    cell: ir.Value | None = None

    def __repr__(self) -> str:
        return f"an array of {self.type}"


@dataclass
class Unusable:
    """Stands for a variable that differs between paths. Reading it is an error."""

    reason: str


def is_literal(value: Value) -> bool:
    """Whether this is a Python number, which takes the type of whatever it meets."""
    return isinstance(value, int | float)


def is_constant(value: Value) -> bool:
    """Whether the value is wholly known at compile time."""
    if isinstance(value, tuple):
        return all(map(is_constant, value))
    return not isinstance(value, Number | ArrayValue)


def like_tuple(model: tuple[Any, ...], items: Iterable[Value]) -> tuple[Value, ...]:
    """A tuple of `items`, of the same named tuple class as `model` if it has one."""
    return tuple.__new__(type(model), items)


def register_type(kind: ScalarType, lanes: int = 0) -> ir.Type:
    """The LLVM type of a value being computed."""
    if kind.is_float:
        element = ir.FloatType() if kind is f32 else ir.DoubleType()
    else:
        element = ir.IntType(kind.bits)
    return ir.VectorType(element, lanes) if lanes else element
