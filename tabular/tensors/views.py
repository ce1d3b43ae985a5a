"""Views: reshapes, transposes, slices and broadcasts that share memory wherever strides allow."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from math import prod

from tabular.errors import SchemaError
from tabular.tensors.from_host import as_tensor
from tabular.tensors.graph import Broadcast, Reshape, Slice, StopGradient, Transpose, View
from tabular.tensors.layout import (
    Axes,
    Layout,
    Shape,
    ShapeLike,
    as_axes,
    as_axis,
    as_integer,
    as_integers,
    as_shape,
    broadcast_shapes,
    checked_shape,
    is_several,
    stretches_to,
)
from tabular.tensors.tensor import Tensor, TensorLike
from tabular.tensors.tracing import Traced, record


def _view(view: View, x: Tensor, shape: Shape) -> Tensor:
    if isinstance(x, Traced):
        seen = record(view, [x], x.dtype, shape)
        x.is_aliased = seen.is_aliased = True
        return seen
    layout = view.layout(Layout(x.shape, x.strides, x._offset), shape)
    if layout is None:
        return _view(view, x.copy(), shape)
    writable = x.writable and not isinstance(view, Broadcast)
    return Tensor(x._storage, x.dtype, *layout, x.device, writable)


def slice_axes(x: Tensor, ranges: Sequence[range]) -> Tensor:
    """The elements at these positions along each axis, which are known to be in range."""
    return _view(Slice(tuple(ranges)), x, tuple(map(len, ranges)))


def slice_along(x: Tensor, axis: int, part: slice) -> Tensor:
    """`x[:, ..., part]`, with `part` at an axis that counts from 0."""
    return slice_axes(
        x, [range(n)[part] if at == axis else range(n) for at, n in enumerate(x.shape)]
    )


def reshape(x: TensorLike, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements in row-major order in another shape, where one size may be -1.

    It is a view if strides allow and otherwise a copy; `copy=False` makes that an error.
    """
    x, asked = as_tensor(x), as_integers(shape, "a size")
    sizes, known = asked, prod(size for size in asked if size != -1)
    if asked.count(-1) == 1 and known:
        sizes = tuple(x.size // known if size == -1 else size for size in asked)
    if prod(sizes) != x.size or min(sizes, default=0) < 0:
        raise SchemaError(f"a tensor of shape {x.shape} cannot take the shape {asked}")
    if copy is False and Layout(x.shape, x.strides).reshaped(sizes) is None:
        raise SchemaError(f"shape {x.shape} with strides {x.strides} has no view of shape {sizes}")
    return _view(Reshape(), x.copy() if copy else x, checked_shape(sizes))


def permute_dims(x: TensorLike, /, axes: Sequence[int]) -> Tensor:
    """A view with the axes in this order."""
    x = as_tensor(x)
    order = as_axes(axes, x.shape)
    if len(order) != x.ndim:
        raise SchemaError(f"axes {axes} must name every axis of a tensor of shape {x.shape}")
    return _view(Transpose(order), x, tuple([x.shape[axis] for axis in order]))


def moveaxis(x: TensorLike, source: ShapeLike, destination: ShapeLike, /) -> Tensor:
    """A view with some axes moved to new positions, and the others in their order."""
    x = as_tensor(x)
    moved, places = as_axes(source, x.shape), as_axes(destination, x.shape)
    if len(moved) != len(places):
        raise SchemaError(f"cannot move the axes {source} to {destination}: their counts differ")
    if moved == places:
        return x
    order = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """A view with the last two axes exchanged."""
    return moveaxis(x, -1, -2)


def expand_dims(x: TensorLike, /, axis: ShapeLike = 0) -> Tensor:
    """A view with new axes of size 1 at these positions."""
    x = as_tensor(x)
    shape = list(x.shape)
    for new in sorted(as_axes(axis, x.shape, added=len(as_integers(axis, "an axis")))):
        shape.insert(new, 1)
    return reshape(x, shape)


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """A view without these axes of size 1, or without all such axes."""
    x = as_tensor(x)
    ones = [at for at, size in enumerate(x.shape) if size == 1]
    dropped = ones if axis is None else as_axes(axis, x.shape)
    if not set(dropped) <= set(ones):
        raise SchemaError(f"cannot squeeze axis {axis} of shape {x.shape}: its size is not 1")
    return reshape(x, [size for at, size in enumerate(x.shape) if at not in dropped])


def broadcast_to(x: TensorLike, /, shape: ShapeLike) -> Tensor:
    """A read-only view that repeats `x` to fill a shape."""
    x, target = as_tensor(x), as_shape(shape)
    if not stretches_to(x.shape, target):
        raise SchemaError(f"shape {x.shape} does not broadcast to {target}")
    return _view(Broadcast(), x, target)


def broadcast_arrays(*tensors: TensorLike) -> list[Tensor]:
    """Read-only views of the tensors, all of one shape."""
    given = [as_tensor(x) for x in tensors]
    shape = broadcast_shapes(*(x.shape for x in given))
    return [broadcast_to(x, shape) for x in given]


def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """A view with these axes, or all, reversed."""
    x = as_tensor(x)
    axes = as_axes(axis, x.shape)
    return slice_axes(x, [range(n)[:: -1 if at in axes else 1] for at, n in enumerate(x.shape)])


def split(x: TensorLike, /, parts: ShapeLike, axis: int = 0) -> list[Tensor]:
    """Views of consecutive pieces: a number of equal ones, or those between a list of cuts."""
    x = as_tensor(x)
    axis = as_axis(axis, x.shape)
    size = x.shape[axis]
    if is_several(parts):
        cuts = [0, *as_integers(parts, "a cut"), size]
    else:
        count = as_integer(parts, "the number of parts")
        if count < 1 or size % count:
            raise SchemaError(f"axis {axis} of shape {x.shape} has no {count} equal parts")
        cuts = [part * (size // count) for part in range(count + 1)]
    return [slice_along(x, axis, slice(start, stop)) for start, stop in pairwise(cuts)]


def unstack(x: TensorLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """A view for each position along an axis, without that axis."""
    return tuple(moveaxis(x, axis, 0))


def stop_gradient(x: TensorLike, /) -> Tensor:
    """`x` itself, which `grad` treats as a constant."""
    x = as_tensor(x)
    return _view(StopGradient(), x, x.shape)
