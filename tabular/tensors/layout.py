"""Shapes, axes and strides: the arithmetic of views, and the checks on users' arguments."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple, TypeAlias

from tabular.errors import LimitError, SchemaError
from tabular.tensors.tensor import contiguous_strides

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = int | Sequence[int]
Axes: TypeAlias = int | Sequence[int] | None

_MOST_AXES = 64
_MOST_ELEMENTS = 1 << 58


class Layout(NamedTuple):
    """Where each element of a tensor is, counted in elements."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @classmethod
    def contiguous(cls, shape: Shape) -> Layout:
        return cls(shape, contiguous_strides(shape))

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.strides, contiguous_strides(self.shape), strict=True)
        return 0 in self.shape or all(size == 1 or a == b for size, a, b in axes)

    @property
    def extent(self) -> tuple[int, int]:
        """The position of the lowest element, and the distance from it to past the highest."""
        if 0 in self.shape:
            return 0, 0
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        return self.offset + sum(min(reach, 0) for reach in reaches), sum(map(abs, reaches)) + 1

    def broadcast(self, shape: Shape) -> Layout:
        own = [0 if size == 1 else step for size, step in zip(*self[:2], strict=True)]
        return Layout(shape, (*[0] * (len(shape) - len(own)), *own), self.offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """The same elements in another shape, or None if no strides can describe that."""
        if self.is_contiguous:
            return Layout(shape, contiguous_strides(shape), self.offset)
        old = [(size, step) for size, step in zip(*self[:2], strict=True) if size != 1]
        strides, left, stride = [], 1, 1
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, stride = old.pop()
                run_end = left * stride
            while left % size:
                outer_size, outer_stride = old.pop()
                if outer_stride != run_end:
                    return None
                left, run_end = left * outer_size, run_end * outer_size
            strides.append(stride)
            left, stride = left // size, stride * size
        return Layout(shape, tuple(reversed(strides)), self.offset)


def as_integer(value: Any, meaning: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise SchemaError(f"{meaning} must be an integer, not {value!r}") from None


def as_integers(values: Any, meaning: str) -> tuple[int, ...]:
    """One integer or several, as a tuple."""
    listed = values if is_several(values) else [values]
    return tuple([as_integer(value, meaning) for value in listed])


def is_several(values: Any) -> bool:
    """Whether this is a sequence or an array with axes, rather than one number."""
    return isinstance(values, Sequence) or bool(getattr(values, "ndim", 0))


def as_shape(shape: ShapeLike) -> Shape:
    sizes = as_integers(shape, "a size")
    if any(size < 0 for size in sizes):
        raise SchemaError(f"a shape cannot have a negative size, as {sizes} does")
    return checked_shape(sizes)


def checked_shape(shape: Shape) -> Shape:
    if len(shape) > _MOST_AXES:
        raise LimitError(f"a tensor has at most {_MOST_AXES} axes, not {len(shape)}")
    if prod(filter(None, shape)) > _MOST_ELEMENTS:
        raise LimitError(f"a tensor of shape {shape} is too large for any memory")
    return shape


def as_axis(axis: int, shape: Shape, added: int = 0) -> int:
    """An axis counted from 0, in a result that has `added` more axes than `shape`."""
    axis, count = as_integer(axis, "an axis"), len(shape) + added
    if not -count <= axis < count:
        known = f"use {-count} to {count - 1}" if count else "it has no axes"
        raise SchemaError(f"axis {axis} is out of range for a tensor of shape {shape}; {known}")
    return axis % count


def as_axes(axes: Axes, shape: Shape, added: int = 0) -> tuple[int, ...]:
    """Distinct axes counted from 0, in the order given. None means all."""
    if axes is None:
        return tuple(range(len(shape)))
    found = tuple([as_axis(axis, shape, added) for axis in as_integers(axes, "an axis")])
    if len(set(found)) < len(found):
        raise SchemaError(f"axes {axes} name the same axis twice in a tensor of shape {shape}")
    return found


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def broadcast_shapes(*shapes: Shape) -> Shape:
    """The shape to which all of these stretch."""
    sizes = []
    for axis in range(-max(map(len, shapes), default=0), 0):
        found = sorted({shape[axis] for shape in shapes if len(shape) >= -axis} - {1})
        if len(found) > 1:
            raise SchemaError(
                f"shapes {' and '.join(map(str, shapes))} do not broadcast: "
                f"axis {axis} has size {found[0]} in one and {found[1]} in another"
            )
        sizes.append(found[0] if found else 1)
    return tuple(sizes)


def stretches_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)
