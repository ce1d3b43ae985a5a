"""The tensor graph: values with a dtype and a shape, each made by a primitive from other values.

Eager calls, `fuse` and `grad` all record this one form. The primitives that a library computes,
such as matrix products, are in `routines`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count
from math import prod
from typing import Any

from tabular.devices import Device
from tabular.dtypes import DType
from tabular.ops.definition import Op
from tabular.tensors.layout import Layout, Shape
from tabular.tensors.tensor import Tensor


class Primitive:
    """How a value is made from its inputs. The value itself holds the dtype and the shape."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()


@dataclass(frozen=True, eq=False)
class Value:
    """One tensor in a graph. A value's `number` is higher than those of its inputs."""

    primitive: Primitive
    inputs: tuple[Value, ...] = field(repr=False)
    dtype: DType
    shape: Shape
    number: int = field(default_factory=count().__next__)

    @property
    def size(self) -> int:
        return prod(self.shape)


@dataclass(frozen=True)
class Graph:
    """A traced function. `checks` are the `Check` values that must pass for it to return."""

    arguments: tuple[Value, ...]
    outputs: tuple[Value, ...]
    checks: tuple[Value, ...]
    device: Device[Any]

    @property
    def values(self) -> list[Value]:
        """Every value that is needed, each after its inputs."""
        return topological_order([*self.outputs, *self.checks])


def topological_order(
    ends: Iterable[Value], stop: Callable[[Value], bool] | None = None
) -> list[Value]:
    """These values and all that they come from, oldest first, looking no further than `stop`."""
    found: set[Value] = set()
    pending = list(ends)
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += () if stop and stop(value) else value.inputs
    return sorted(found, key=lambda value: value.number)


@dataclass(frozen=True)
class Argument(Primitive):
    """The tensor at this position among the arguments, laid out with these strides."""

    position: int
    strides: Shape


@dataclass(frozen=True, eq=False)
class Constant(Primitive):
    """A tensor that the function reached without its being an argument. Each run reads it anew."""

    tensor: Tensor


class Pointwise(Primitive):
    """Each element needs only the inputs' elements at the same place, after broadcasting."""


@dataclass(frozen=True)
class Fill(Pointwise):
    """One number everywhere."""

    number: complex


@dataclass(frozen=True)
class Positions(Pointwise):
    """As int64, each element's own index along one axis."""

    axis: int


@dataclass(frozen=True)
class Elementwise(Pointwise):
    """An op, on inputs that already have the dtypes that its rule asks for."""

    op: Op

    @property
    def name(self) -> str:
        return self.op.name


@dataclass(frozen=True)
class Convert(Pointwise):
    """An unchecked change of dtype; see `tabular.ops.graph.Cast`."""

    rounds: bool


@dataclass(frozen=True)
class Reduce(Primitive):
    """Combines along axes, which stay with size 1, by `add`, `multiply`, `maximum` or `minimum`."""

    op: Op
    axes: tuple[int, ...]


@dataclass(frozen=True)
class Assign(Primitive):
    """Writes its second input into its first, which is an argument. Only eager calls have it."""


@dataclass(frozen=True)
class Check(Primitive):
    """Raises `ComputeError` unless its input, one boolean, is true."""

    message: str


class View(Primitive):
    """The input's own memory, seen another way."""

    def layout(self, base: Layout, shape: Shape) -> Layout | None:
        """The view's layout, or None if `base` has to be made contiguous first."""
        raise NotImplementedError


@dataclass(frozen=True)
class Reshape(View):
    def layout(self, base: Layout, shape: Shape) -> Layout | None:
        return base.reshaped(shape)


@dataclass(frozen=True)
class Broadcast(View):
    def layout(self, base: Layout, shape: Shape) -> Layout:
        return base.broadcast(shape)


@dataclass(frozen=True)
class Transpose(View):
    axes: tuple[int, ...]

    def layout(self, base: Layout, shape: Shape) -> Layout:
        return Layout(shape, tuple([base.strides[axis] for axis in self.axes]), base.offset)


@dataclass(frozen=True)
class Slice(View):
    """Keeps these positions along each axis."""

    ranges: tuple[range, ...]

    def layout(self, base: Layout, shape: Shape) -> Layout:
        axes = list(zip(self.ranges, base.strides, strict=True))
        strides = tuple([kept.step * stride if len(kept) > 1 else stride for kept, stride in axes])
        skipped = sum([kept.start * stride for kept, stride in axes if kept])
        return Layout(shape, strides, base.offset + skipped)


@dataclass(frozen=True)
class StopGradient(View):
    def layout(self, base: Layout, shape: Shape) -> Layout:
        return base
