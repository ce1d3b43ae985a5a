"""Fused forms: scalar functions as op graph nodes, from which their column forms come too.

A `lower` function takes an `Operand` for each argument, and never sees nulls: the result is null
wherever an argument is, and a row that is null cannot fail.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from operator import and_
from typing import Any, NamedTuple, TypeAlias

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.column.broadcast import joint_validity, row_count
from tabular.column.layouts import valid_in_all
from tabular.column.vectors import NARROW_DIGITS
from tabular.devices.cpu import CPU, empty
from tabular.dtypes import DataType, DType
from tabular.jit import Array
from tabular.ops.graph import INT128, Input, Node, cast
from tabular.ops.program import Program
from tabular.ops.writer import kernel_dtype


class Operand(NamedTuple):
    """An argument. A decimal is an int64 or an int128, and a constant is a `Literal`."""

    node: Node
    type: Any


class Fused(NamedTuple):
    """A function's value. Its two conditions are None where they always hold."""

    value: Node
    #: Where it does not hold the function raises, or with the option `strict=False` gives null.
    fits: Node | None = None
    #: Where it does not hold the function gives null.
    valid: Node | None = None


Lower: TypeAlias = Callable[..., Fused | None]


def can_carry(kind: DataType) -> bool:
    """Whether a value of this type is one node of an op graph."""
    if isinstance(kind, types.Decimal):
        return kind.precision <= types.DECIMAL_DIGITS
    return isinstance(kind, DType) or types.is_temporal(kind)


def all_hold(*conditions: Node | None) -> Node | None:
    present = dict.fromkeys(filter(None, conditions))
    return reduce(and_, present) if present else None


def storage_dtype(kind: DataType) -> DType:
    """The dtype of a fixed type's values. Text is read as its dictionary codes."""
    if isinstance(kind, DType):
        return kind
    layout = types.fixed_layout(kind)
    return layout[0] if layout else dtypes.int32


def kernel_view(array: Array, dtype: DType) -> Array:
    return array.view(kernel_dtype(dtype)) if dtype.is_small_float or dtype.is_complex else array


def read_input(kind: DataType, slot: int, constant: bool = False, vectors: bool = False) -> Node:
    """The node that reads a column's values, or a vector's."""
    if not isinstance(kind, types.Decimal):
        return Input(storage_dtype(kind), slot, constant)
    if kind.precision > NARROW_DIGITS:
        return Input(INT128, slot, constant)
    if vectors:
        return Input(dtypes.int64, slot, constant)
    return cast(Input(dtypes.uint64, slot, constant, stride=2), dtypes.int64)


def as_stored(node: Node, kind: DataType, vectors: bool = False) -> Node:
    """A value in the dtype in which a column holds it, or a vector."""
    if not isinstance(kind, types.Decimal):
        return node
    return cast(node, dtypes.int64 if vectors and kind.precision <= NARROW_DIGITS else INT128)


def allocate_output(node: Node, length: int, allocate: Callable[..., Array] = empty) -> Array:
    """Room for a node's values, shaped as a column has them."""
    if node.dtype is INT128:
        return allocate(2 * length, dtypes.uint64.numpy).reshape(length, 2)
    return allocate(length, node.dtype.numpy)


@lru_cache(maxsize=4096)
def probe(
    lower: Lower, kinds: tuple[DataType, ...], options: tuple[tuple[str, Any], ...]
) -> Fused | None:
    """The fused form for any values of these types, or None if there is none."""
    if not all(can_carry(kind) and not getattr(kind, "is_complex", False) for kind in kinds):
        return None
    return lower(*(Operand(read_input(kind, 0), kind) for kind in kinds), **dict(options))


def run_fused(
    lower: Lower, kind: DataType, columns: Sequence[Column], **options: Any
) -> tuple[FixedColumn, Array | None]:
    """A fused form over whole columns: the result, and where it `fits`."""
    length = row_count(*columns)
    shapes = tuple([(x.type, len(x) != length) for x in columns])
    program, nodes = _program(lower, kind, shapes, tuple(options.items()))
    tensors = [x.values for x in columns if isinstance(x, FixedColumn)]
    value, fits, valid = arrays = [allocate_output(x, length) if x else None for x in nodes]
    if program:
        pairs = zip(arrays, nodes, strict=True)
        outputs = [kernel_view(x, node.dtype) for x, node in pairs if node and x is not None]
        CPU.run(program, length, [kernel_view(x.numpy(), x.dtype) for x in tensors], outputs)
    valid = valid_in_all(joint_validity(*columns), valid)
    return FixedColumn(kind, tensors[0] if value is None else value, valid), fits


@lru_cache(maxsize=1024)
def _program(
    lower: Lower,
    kind: DataType,
    shapes: tuple[tuple[DataType, bool], ...],
    options: tuple[tuple[str, Any], ...],
) -> tuple[Program | None, list[Node | None]]:
    """The loop, and the parts of `Fused` that it stores. A value that is the input is not."""
    operands = [Operand(read_input(x, k, single), x) for k, (x, single) in enumerate(shapes)]
    fused = lower(*operands, **dict(options))
    assert fused is not None
    first, is_single = shapes[0]
    is_input = fused.value is operands[0].node and not is_single
    is_input = is_input and types.fixed_layout(kind) == types.fixed_layout(first)
    nodes = [None if is_input else as_stored(fused.value, kind), fused.fits, fused.valid]
    outputs = list(filter(None, nodes))
    return Program(outputs) if outputs else None, nodes
