"""Reading by index, with NumPy's rules: integers and slices give views, tensors give copies."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.tensors.creation import positions
from tabular.tensors.from_host import as_tensor, from_device_array
from tabular.tensors.layout import Shape, as_axis, broadcast_shapes, with_size
from tabular.tensors.routines import Gather, OutOfRange
from tabular.tensors.tensor import Tensor, TensorLike
from tabular.tensors.trace_cache import TraceCache, traceable
from tabular.tensors.tracing import record
from tabular.tensors.views import moveaxis, reshape, slice_axes


class Selection(NamedTuple):
    """An index taken apart: a view, whose leading axes `indices` then pick from."""

    view: Tensor
    indices: list[Tensor]
    #: The axes of the original tensor that the indices are for.
    axes: tuple[int, ...] = ()
    #: The axis of the result at which the indices' own axes go.
    place: int = 0

    @property
    def index_shape(self) -> Shape:
        return broadcast_shapes(*(index.shape for index in self.indices))


def select(x: Tensor, key: Any) -> Selection:
    items = [_index_item(item, x) for item in (key if isinstance(key, tuple) else (key,))]
    picking = [at for at, item in enumerate(items) if isinstance(item, Tensor | int)]
    ranges: list[range] = []
    shape: list[int] = []
    indices: dict[int, tuple[int, Tensor]] = {}  # by axis of the view: the axis of x, the index
    place = None
    for item in _spelt_out(items, x.shape):
        axis = len(ranges)
        if place is None and isinstance(item, Tensor | int):
            place = len(shape)
        if item is None:
            shape.append(1)
        elif isinstance(item, int):
            if not -x.shape[axis] <= item < x.shape[axis]:
                raise OutOfRange.of(item, axis, x.shape[axis])
            ranges.append(range(item % x.shape[axis], item % x.shape[axis] + 1))
        elif isinstance(item, slice):
            ranges.append(_kept_range(item, x.shape[axis]))
            shape.append(len(ranges[-1]))
        else:
            sizes = x.shape[axis : axis + _width(item)]
            for number, index in enumerate(_as_positions(item, sizes, axis)):
                indices[len(shape) + number] = axis + number, index
            ranges += map(range, sizes)
            shape += sizes or [1]
    view = slice_axes(x, ranges)
    view = view if view.shape == tuple(shape) else reshape(view, shape)
    if not indices:
        return Selection(view, [])
    axes, tensors = zip(*indices.values(), strict=True)
    are_adjacent = picking[-1] - picking[0] < len(picking)
    leading = moveaxis(view, list(indices), range(len(indices)))
    return Selection(leading, list(tensors), axes, (are_adjacent and place) or 0)


def _index_item(item: Any, x: Tensor) -> Any:
    if item is None or item is ... or type(item) is int or isinstance(item, slice):
        return item
    if isinstance(item, int | np.integer) and not isinstance(item, bool):
        return int(item)
    if isinstance(item, float | str):
        raise SchemaError(f"an index must be an integer, a slice or a tensor, not {item!r}")
    index = as_tensor(np.zeros(0, np.int64) if isinstance(item, list) and not item else item)
    if not (index.dtype.is_integer or index.dtype.is_bool):
        raise SchemaError(f"a tensor that indexes must hold integers or bools, not {index.dtype}")
    return index if isinstance(item, Tensor) else index.to(x.device)


def _width(item: Any) -> int:
    """How many axes an item of an index uses up."""
    if isinstance(item, Tensor) and item.dtype.is_bool:
        return item.ndim
    return int(item is not None and item is not ...)


def _spelt_out(items: list[Any], shape: Shape) -> list[Any]:
    """The items, with a full slice for each axis that they leave out."""
    used = sum(map(_width, items))
    gaps = [at for at, item in enumerate(items) if item is ...] or [len(items)]
    if used > len(shape):
        raise SchemaError(f"an index of {used} axes is too long for a tensor of shape {shape}")
    if len(gaps) > 1:
        raise SchemaError("an index can have only one ellipsis (...)")
    return [*items[: gaps[0]], *[slice(None)] * (len(shape) - used), *items[gaps[0] + 1 :]]


def _kept_range(part: slice, size: int) -> range:
    try:
        return range(size)[part]
    except (TypeError, ValueError):
        raise SchemaError(f"{part} needs integer bounds and a step that is not 0") from None


def _as_positions(index: Tensor, sizes: Shape, axis: int) -> Sequence[Tensor]:
    if not index.dtype.is_bool:
        return [index]
    if index.shape != sizes:
        raise SchemaError(
            f"a mask of shape {index.shape} does not match the sizes {sizes} from axis {axis} on"
        )
    return nonzero(index if index.ndim else reshape(index, 1))


def get_item(x: Tensor, key: Any) -> Tensor:
    if type(key) is int and type(x) is Tensor and x.shape and 0 <= key < x.shape[0]:
        offset = x._offset + key * x.strides[0]  # the common case, as when iterating, made quick
        return Tensor(x._storage, x.dtype, x.shape[1:], x.strides[1:], offset, x.device, x.writable)
    chosen = select(x, key)
    if not chosen.indices:
        return chosen.view
    gathered, count = gather(chosen.view, chosen.indices, chosen.axes), len(chosen.index_shape)
    return moveaxis(gathered, range(count), range(chosen.place, chosen.place + count))


@TraceCache
def gather(x: Tensor, indices: list[Tensor], axes: tuple[int, ...]) -> Tensor:
    shape = broadcast_shapes(*(index.shape for index in indices)) + x.shape[len(indices) :]
    return record(Gather(axes), [x, *indices], x.dtype, shape)


def _integers(indices: TensorLike, x: Tensor) -> Any:
    index = _index_item(indices, x)
    if not isinstance(index, Tensor | int) or (isinstance(index, Tensor) and index.dtype.is_bool):
        raise SchemaError(f"positions must be integers, not {getattr(index, 'dtype', index)}")
    return index


def take(x: TensorLike, indices: TensorLike, /, axis: int | None = None) -> Tensor:
    """A copy of the elements at these positions along an axis, or in the flat tensor."""
    x = reshape(x, -1) if axis is None else as_tensor(x)
    index = _integers(indices, x)
    taken = get_item(x, (*[slice(None)] * as_axis(axis or 0, x.shape), index))
    return taken.copy() if isinstance(index, int) else taken


@traceable(tensors=2)
def take_along_axis(x: Tensor, indices: Tensor, /, axis: int = -1) -> Tensor:
    """For each line along an axis, the elements at that line's own positions, as from `argsort`."""
    axis = as_axis(axis, x.shape)
    if indices.ndim != x.ndim:
        raise SchemaError(f"positions of shape {indices.shape} need as many axes as {x.shape} has")
    lines = line_indices(x.shape, _integers(indices, x), axis)
    taken: Tensor = gather(x, lines, tuple(range(x.ndim)))
    return taken


def line_indices(shape: Shape, indices: Tensor, axis: int) -> list[Tensor]:
    """In a trace: an index for every axis, which is `indices` along one and plain on the rest."""
    ones = (1,) * len(shape)
    return [
        indices if at == axis else positions(with_size(ones, at, size), at)
        for at, size in enumerate(shape)
    ]


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """The positions of the elements that are not zero, as one int64 tensor for each axis."""
    x = as_tensor(x)
    if not x.ndim:
        raise SchemaError("a tensor of shape () has no positions; reshape it to (1,) first")
    mask = x.astype(dtypes.bool_, copy=False).read(x.device)
    with x.device.active():
        found = x.device.namespace.nonzero(mask)
        return tuple(from_device_array(positions, x.device) for positions in found)
