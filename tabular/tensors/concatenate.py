"""Concatenation and its kin: `concat`, `stack`, `tile`, `repeat`, `roll`, `pad` and so on."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.errors import ComputeError, SchemaError, suggestion
from tabular.ops.definition import choice
from tabular.tensors.assignment import assignable
from tabular.tensors.conversion import copy_of
from tabular.tensors.creation import filled, fitted_number, positions
from tabular.tensors.elementwise import clip, minimum
from tabular.tensors.from_host import as_tensor
from tabular.tensors.indexing import take
from tabular.tensors.layout import Axes, ShapeLike, as_axis, as_integers, as_shape, with_size
from tabular.tensors.routines import Concat, OutOfRange
from tabular.tensors.tensor import Tensor, TensorLike
from tabular.tensors.trace_cache import TraceCache, traceable
from tabular.tensors.tracing import convert, record
from tabular.tensors.views import broadcast_to, expand_dims, moveaxis, reshape, slice_along

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def _as_tensors(tensors: Iterable[TensorLike], verb: str) -> list[Tensor]:
    if not isinstance(tensors, Iterable):
        raise SchemaError(f"{verb} takes a list of tensors, not {type(tensors).__name__}")
    if not (listed := [as_tensor(x) for x in tensors]):
        raise SchemaError(f"{verb} needs at least one tensor")
    return listed


def concat(tensors: Iterable[TensorLike], /, axis: int | None = 0) -> Tensor:
    """The tensors end to end along an axis; with `axis=None`, flattened first."""
    listed = _as_tensors(tensors, "concat")
    if axis is None:
        listed, axis = [reshape(x, -1) for x in listed], 0
    result: Tensor = _concat(listed, as_axis(axis, listed[0].shape))
    return result


@TraceCache
def _concat(tensors: list[Tensor], axis: int) -> Tensor:
    first = tensors[0].shape
    for x in tensors:
        if x.ndim != len(first) or with_size(x.shape, axis, 0) != with_size(first, axis, 0):
            raise SchemaError(f"shapes {first} and {x.shape} may differ only along axis {axis}")
    dtype = choice(dtypes.bool_, *(x.dtype for x in tensors))[1]
    shape = with_size(first, axis, sum(x.shape[axis] for x in tensors))
    return record(Concat(axis), [convert(x, dtype) for x in tensors], dtype, shape)


def stack(tensors: Iterable[TensorLike], /, axis: int = 0) -> Tensor:
    """Tensors of one shape, side by side along a new axis."""
    listed = _as_tensors(tensors, "stack")
    for x in listed:
        if x.shape != listed[0].shape:
            raise SchemaError(f"cannot stack shapes {listed[0].shape} and {x.shape}: they differ")
    axis = as_axis(axis, listed[0].shape, added=1)
    return concat([expand_dims(x, axis) for x in listed], axis)


def roll(x: TensorLike, /, shift: ShapeLike, axis: Axes = None) -> Tensor:
    """The elements moved along by `shift`, those that fall off the end coming back at the start."""
    x = as_tensor(x)
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), x.shape)
    shifts, axes = as_integers(shift, "a shift"), as_integers(axis, "an axis")
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise SchemaError(f"shifts {shift} and axes {axis} must be equal in number")
    for turn in range(max(len(shifts), len(axes)) if shifts and axes else 0):
        along = as_axis(axes[turn % len(axes)], x.shape)
        cut = -shifts[turn % len(shifts)] % (x.shape[along] or 1)
        x = concat([slice_along(x, along, part) for part in (slice(cut, None), slice(cut))], along)
    return x


@traceable()
def tile(x: Tensor, repetitions: ShapeLike, /) -> Tensor:
    """The whole of `x` repeated this many times along each axis."""
    counts = as_shape(repetitions)
    counts = (1,) * (x.ndim - len(counts)) + counts
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    spaced = reshape(x, [each for _, size in pairs for each in (1, size)])
    repeated = copy_of(broadcast_to(spaced, [each for pair in pairs for each in pair]))
    return reshape(repeated, [count * size for count, size in pairs])


def _along(x: TensorLike, axis: int | None) -> tuple[Tensor, int]:
    x = as_tensor(x)
    return (reshape(x, -1), 0) if axis is None else (x, as_axis(axis, x.shape))


def repeat(x: TensorLike, repeats: ShapeLike, /, axis: int | None = None) -> Tensor:
    """Each element repeated in place: all equally often, or each by its own count."""
    x, axis = _along(x, axis)
    counts, size = as_integers(repeats, "a count"), x.shape[axis]
    if len(counts) not in (1, size) or min(counts, default=0) < 0:
        raise SchemaError(f"an axis of size {size} needs 1 or {size} counts, none negative")
    if len(counts) != 1:
        as_shape(sum(counts))
        return take(x, np.repeat(np.arange(size), np.array(counts, np.int64)), axis)
    spaced = expand_dims(x, axis + 1)
    repeated = copy_of(broadcast_to(spaced, with_size(spaced.shape, axis + 1, counts[0])))
    return reshape(repeated, with_size(x.shape, axis, size * counts[0]))


def _host_positions(where: Any, axis: int, size: int, last: int) -> Any:
    """Positions up to `last`, counted from 0, given as integers, a slice or a mask."""
    if isinstance(where, slice):
        return np.arange(size)[where]
    given = as_tensor(where).numpy()
    if given.dtype == bool and given.shape == (size,):
        return np.flatnonzero(given)
    if given.ndim > 1 or (given.size and given.dtype.kind not in "iu"):
        raise SchemaError(
            f"positions must be integers or a mask of shape {(size,)}, "
            f"not {given.dtype} of shape {given.shape}"
        )
    if len(outside := given[(given < -size) | (given > last)]):
        raise OutOfRange.of(outside[0], axis, size)
    return given.astype(np.int64) + size * (given < 0)


def delete(x: TensorLike, where: TensorLike | slice, /, axis: int | None = None) -> Tensor:
    """`x` without the elements at some positions along an axis: integers, a slice or a mask."""
    x, axis = _along(x, axis)
    kept = np.ones(x.shape[axis], bool)
    kept[_host_positions(where, axis, len(kept), len(kept) - 1)] = False
    return take(x, np.flatnonzero(kept), axis)


def insert(
    x: TensorLike, where: TensorLike | slice, values: TensorLike, /, axis: int | None = None
) -> Tensor:
    """`x` with values put in before some positions along an axis, as `numpy.insert` does."""
    x, axis = _along(x, axis)
    size = x.shape[axis]
    places, new = _host_positions(where, axis, size, size), assignable(values, x)
    new = reshape(new, (1,) * (x.ndim - new.ndim) + new.shape)
    if places.ndim == 0:
        new = moveaxis(new, 0, axis)
    if places.size == 1:
        places = np.repeat(places, new.shape[axis])
    new = broadcast_to(new, with_size(x.shape, axis, len(places)))
    order = np.insert(np.arange(size), places, size + np.arange(len(places)))
    return take(concat([x, new], axis), order, axis)


def pad(
    x: TensorLike,
    /,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    mode: str = "constant",
    *,
    constant_values: complex = 0,
) -> Tensor:
    """`x` with a border: one width, a pair for before and after, or such a pair for each axis.

    `mode` is "constant", "edge", "reflect", "symmetric" or "wrap", as in NumPy.
    """
    x = as_tensor(x)
    if mode not in _PAD_MODES:
        raise SchemaError(f"no padding mode {mode!r}{suggestion(str(mode), _PAD_MODES)}")
    try:
        widths = [as_shape(pair) for pair in np.broadcast_to(pad_width, (x.ndim, 2)).tolist()]
    except ValueError:
        raise SchemaError(f"widths {pad_width} do not give each axis of {x.shape} a pair") from None
    number = fitted_number(constant_values, x.dtype)[0]
    if (x.dtype.is_integer or x.dtype.is_bool) and number != constant_values:
        raise ComputeError(f"a tensor of {x.dtype} cannot hold the padding {constant_values}")
    result: Tensor = _pad(x, widths, mode, number)
    return result


@TraceCache
def _pad(x: Tensor, widths: list[tuple[int, int]], mode: str, number: complex) -> Tensor:
    for axis, (before, after) in enumerate(widths):
        size = x.shape[axis]
        if not before and not after:
            continue
        if mode == "constant":
            ends = [filled(with_size(x.shape, axis, n), number, x.dtype) for n in (before, after)]
            x = concat([ends[0], x, ends[1]], axis)
        elif size:
            x = take(
                x, _wrap_index(positions((before + size + after,), 0) - before, size, mode), axis
            )
        else:
            raise SchemaError(f"axis {axis} of shape {x.shape} has no elements to pad with")
    return x


def _wrap_index(index: Tensor, size: int, mode: str) -> Tensor:
    """Positions beyond either end, led back inside."""
    if mode == "edge" or size == 1:
        return clip(index, 0, size - 1)
    if mode == "wrap":
        return index % size
    if mode == "reflect":
        return minimum(index % (2 * size - 2), -index % (2 * size - 2))
    return minimum(index % (2 * size), (-1 - index) % (2 * size))
