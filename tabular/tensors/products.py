"""Matrix and vector products. Small floats are accumulated in float32."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.ops.definition import common
from tabular.tensors import reductions
from tabular.tensors.elementwise import conj
from tabular.tensors.layout import as_axes, as_axis, as_integer, as_shape, broadcast_shapes
from tabular.tensors.routines import MatMul
from tabular.tensors.tensor import Tensor
from tabular.tensors.trace_cache import traceable
from tabular.tensors.tracing import convert, record, widen
from tabular.tensors.views import expand_dims, moveaxis, reshape


@traceable(tensors=2)
def matmul(x: Tensor, y: Tensor, /) -> Tensor:
    """The matrix product `x @ y`. Leading axes broadcast, and a vector has only its one axis."""
    if not x.ndim or not y.ndim or x.shape[-1] != y.shape[max(y.ndim - 2, 0)]:
        raise SchemaError(
            f"cannot multiply shapes {x.shape} and {y.shape}: the last size of the first "
            "must be the number of rows of the second"
        )
    dtype = common(x.dtype, y.dtype)
    left, right = widen(convert(x, dtype)), widen(convert(y, dtype))
    left = left if x.ndim > 1 else expand_dims(left, 0)
    right = right if y.ndim > 1 else expand_dims(right, 1)
    stack = broadcast_shapes(left.shape[:-2], right.shape[:-2])
    if right.ndim == 2 and left.ndim > 2:  # one large product is quicker than many small ones
        left = reshape(left, (prod(left.shape[:-1]), left.shape[-1]))
    shape = (*broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    product = convert(record(MatMul(), [left, right], left.dtype, shape), dtype)
    wanted = (*stack, *x.shape[-2:-1], *y.shape[1:][-1:])
    return product if product.shape == wanted else reshape(product, wanted)


@traceable(tensors=2)
def vecdot(x: Tensor, y: Tensor, /, axis: int = -1) -> Tensor:
    """`sum(conj(x) * y)` along an axis, which must have one size in both. The others broadcast.

    Integers are multiplied and added in 64 bits.
    """
    x, y = (moveaxis(each, as_axis(axis, each.shape), -1) for each in (x, y))
    if x.shape[-1] != y.shape[-1]:
        raise SchemaError(f"vectors of lengths {x.shape[-1]} and {y.shape[-1]} have no dot product")
    dtype = common(x.dtype, y.dtype)
    if dtype.is_float or dtype.is_complex:
        return reductions.sum(conj(x) * y, -1)
    wide = dtypes.uint64 if dtype.is_unsigned else dtypes.int64
    return reductions.sum(convert(x, wide) * convert(y, wide), -1)


@traceable(tensors=2)
def tensordot(x: Tensor, y: Tensor, /, axes: int | Sequence[Sequence[int]] = 2) -> Tensor:
    """Products summed over the last `axes` axes of `x` and the first of `y`, or over two lists."""
    if not isinstance(axes, Sequence):
        (count,) = as_shape(as_integer(axes, "axes"))
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise SchemaError(f"axes must be a count or a pair of lists, not {axes}")
    ours, theirs = as_axes(axes[0], x.shape), as_axes(axes[1], y.shape)
    sizes = [x.shape[axis] for axis in ours]
    if sizes != [y.shape[axis] for axis in theirs]:
        raise SchemaError(f"axes {ours} of shape {x.shape} do not match {theirs} of {y.shape}")
    x = moveaxis(x, ours, range(x.ndim - len(ours), x.ndim))
    y = moveaxis(y, theirs, range(len(theirs)))
    rows, columns = x.shape[: x.ndim - len(ours)], y.shape[len(theirs) :]
    product = reshape(x, (prod(rows), prod(sizes))) @ reshape(y, (prod(sizes), prod(columns)))
    return reshape(product, rows + columns)
