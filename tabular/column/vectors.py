"""Vectors: the rows of one column in one block of a pipeline, held in registers.

A vector is dense: row `k` of the block is its element `k`. Under a null the value is arbitrary.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tabular.column import types
from tabular.devices.steps import StepProgram
from tabular.dtypes import DataType
from tabular.jit import Array, Register, kernel
from tabular.jit.language import grid
from tabular.ops.writer import kernel_dtype

#: A decimal of at most this precision is one int64 in a vector.
NARROW_DIGITS = 18


class FixedVector(NamedTuple):
    """Values as `vector_layout` says. `valid` is bool, or None if no row can be null."""

    values: Register
    valid: Register | None


class Entries(NamedTuple):
    """Some strings: entry `e` is `data[starts[e] : stops[e]]`. There are `len(stops)` of them.

    `version[0]` is 0 for entries that last only for this block. For a dictionary it is a number
    that changes with the dictionary, so that a step can work once for each entry.
    """

    data: Any  # uint8; each is a register outside a kernel, and an array inside
    starts: Any  # int64
    stops: Any  # int64
    version: Any


class TextVector(NamedTuple):
    """Row `k` is the entry `codes[k]`. Codes are int32, and in range even under a null."""

    codes: Register
    valid: Register | None
    entries: Entries


Vector: TypeAlias = FixedVector | TextVector


@cache
def vector_layout(kind: DataType) -> tuple[np.dtype[Any], int] | None:
    """The element type of a `FixedVector`, and the elements in a row; None if there is none.

    It is that of a column, with small floats as bits and complex numbers as parts, except that a
    narrow decimal is one int64.
    """
    layout = types.fixed_layout(kind)
    if layout is None or isinstance(kind, types.TensorType):
        return None
    if isinstance(kind, types.Decimal):
        is_narrow = kind.precision <= NARROW_DIGITS
        return (np.dtype(np.int64), 1) if is_narrow else (np.dtype(np.uint64), layout[1][0])
    return kernel_dtype(layout[0]), 1 + layout[0].is_complex


def new_entries(program: StepProgram) -> Entries:
    """Registers that point at nothing yet."""
    arrays = (program.register(dtype) for dtype in (np.uint8, np.int64, np.int64))
    return Entries(*arrays, program.record(0))  # type: ignore[call-arg]


def add_both(program: StepProgram, count: Register, left: Register, right: Register) -> Register:
    """Where two flags are both true."""
    program.add(_both, left, right, count, out := program.vector(np.bool_))
    return out


@kernel
def _both(left: Array, right: Array, count: Array, out: Array) -> None:
    for k in grid(count[0]):
        out[k] = left[k] & right[k]
