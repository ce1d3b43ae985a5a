"""Reductions and running totals. Small floats are accumulated in float32 and rounded once."""

from __future__ import annotations

import builtins
import math

import numpy as np

from tabular import dtypes
from tabular.dtypes import DType, as_dtype
from tabular.errors import SchemaError
from tabular.ops.catalog import OPS
from tabular.ops.definition import inexact, real_dtype
from tabular.tensors import elementwise
from tabular.tensors.concatenate import concat
from tabular.tensors.conversion import asarray, astype, result_type
from tabular.tensors.creation import filled, positions
from tabular.tensors.elementwise import require, where
from tabular.tensors.from_host import as_tensor
from tabular.tensors.graph import Reduce
from tabular.tensors.layout import Axes, as_axes, as_axis, as_integer, with_size
from tabular.tensors.routines import Cumulative
from tabular.tensors.tensor import DTypeLike, Tensor, TensorLike
from tabular.tensors.trace_cache import traceable
from tabular.tensors.tracing import Traced, convert, current_trace, record, widen
from tabular.tensors.views import broadcast_to, reshape, slice_along, squeeze, stop_gradient


def _reduce(name: str, x: Tensor, axis: Axes, keepdims: bool, empty: int | None = None) -> Tensor:
    """Combine by an op. `empty` is the result for no elements, if there is one."""
    axes = as_axes(axis, x.shape)
    OPS[name].signature(x.dtype, x.dtype)
    shape = tuple(1 if at in axes else size for at, size in enumerate(x.shape))
    if x.size:
        total: Tensor = record(Reduce(OPS[name], tuple(sorted(axes))), [x], x.dtype, shape)
    elif empty is not None or _count(x, axis):
        total = filled(shape, empty or 0, x.dtype)
    else:
        raise SchemaError(f"no elements along axes {axes} of shape {x.shape}, so no {name}")
    return total if keepdims else _without(total, axes)


def _without(total: Tensor, axes: Axes) -> Tensor:
    """Drop the reduced axes. Nothing else looks at this memory, so it may be updated in place."""
    return Traced(current_trace().value_of(squeeze(total, axes)))


def _count(x: Tensor, axis: Axes) -> int:
    return math.prod(x.shape[at] for at in as_axes(axis, x.shape))


def _as_inexact(x: Tensor) -> tuple[Tensor, DType]:
    """`x` as floats in which to compute, and the dtype in which to give the result."""
    dtype = inexact(x.dtype)[1]
    return widen(convert(x, dtype)), dtype


def _as_accumulator(x: Tensor, dtype: DTypeLike | None) -> tuple[Tensor, DType]:
    """`x` in the dtype in which to keep a total, and the total's own dtype."""
    if dtype is not None:
        x = astype(x, dtype, copy=False)
    if x.dtype.is_float or x.dtype.is_complex:
        return widen(x), dtypes.promote(x.dtype, x.dtype) if dtype is None else x.dtype
    wide = dtypes.uint64 if x.dtype.is_unsigned else dtypes.int64
    return convert(x, wide), wide if dtype is None else as_dtype(dtype)


def _narrow(total: Tensor, dtype: DType) -> Tensor:
    return astype(total, dtype, copy=False) if dtype.is_integer else convert(total, dtype)


@traceable()
def sum(
    x: Tensor, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The total over these axes, or all. Integers add up in 64 bits, and raise rather than wrap."""
    terms, result = _as_accumulator(x, dtype)
    is_narrow = (x.dtype.is_integer or x.dtype.is_bool) and x.dtype.itemsize < 8
    if not terms.dtype.is_integer or (is_narrow and _count(x, axis) < 1 << 31):
        return _narrow(_reduce("add", terms, axis, keepdims, 0), result)
    # Each half has room for its own total, and the carry shows whether the whole has.
    high = _reduce("add", terms >> 32, axis, keepdims, 0)
    low = _reduce("add", convert(terms & 0xFFFF_FFFF, dtypes.uint64), axis, keepdims, 0)
    total = (high << 32) + convert(low, terms.dtype)
    require(total >> 32 == high + convert(low >> 32, terms.dtype), _overflow(terms.dtype))
    return _narrow(total, result)


def _overflow(dtype: DType) -> str:
    return f"the sum does not fit in {dtype}; pass dtype=tb.float64 to add as floats"


@traceable()
def prod(
    x: Tensor, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The product over these axes, or all. Integers multiply in 64 bits, and wrap as `*` does."""
    factors, result = _as_accumulator(x, dtype)
    return _narrow(_reduce("multiply", factors, axis, keepdims, 1), result)


@traceable()
def max(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The greatest element over these axes, or all; NaN if there is one."""
    return convert(_reduce("maximum", widen(x), axis, keepdims), x.dtype)


@traceable()
def min(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The least element over these axes, or all; NaN if there is one."""
    return convert(_reduce("minimum", widen(x), axis, keepdims), x.dtype)


@traceable()
def all(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether no element is zero, over these axes or all."""
    return _reduce("minimum", convert(x, dtypes.bool_), axis, keepdims, 1)


@traceable()
def any(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is not zero, over these axes or all."""
    return _reduce("maximum", convert(x, dtypes.bool_), axis, keepdims, 0)


@traceable()
def count_nonzero(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not zero, over these axes or all."""
    return sum(convert(x, dtypes.bool_), axis, keepdims=keepdims)


@traceable()
def mean(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The average over these axes, or all. That of integers is float64."""
    terms, dtype = _as_inexact(x)
    return convert(sum(terms, axis, keepdims=keepdims) / _count(x, axis), dtype)


def _squared_size(x: Tensor) -> Tensor:
    return elementwise.real(x) ** 2 + elementwise.imag(x) ** 2 if x.dtype.is_complex else x * x


@traceable()
def var(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance. It divides by the count less `correction`, so 1 gives that of a sample."""
    terms, dtype = _as_inexact(x)
    if not isinstance(correction, int | float | np.number):
        raise SchemaError(f"correction must be a number, not {correction!r}")
    squares = _squared_size(terms - mean(terms, axis, keepdims=True))
    freedom = builtins.max(_count(x, axis) - float(correction), 0)
    return convert(sum(squares, axis, keepdims=keepdims) / freedom, real_dtype(dtype))


@traceable()
def std(
    x: Tensor, /, axis: Axes = None, *, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The standard deviation; see `var`."""
    terms, dtype = _as_inexact(x)
    variance = var(terms, axis, correction=correction, keepdims=keepdims)
    return convert(elementwise.sqrt(variance), real_dtype(dtype))


@traceable()
def vector_norm(
    x: Tensor, /, axis: Axes = None, *, ord: float = 2, keepdims: bool = False
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`, without overflow on the way. `ord` may be 0 or ±inf."""
    if not isinstance(ord, int | float):
        raise SchemaError(f"ord must be a number, not {ord!r}")
    terms, dtype = _as_inexact(x)
    sizes = abs(terms)
    if ord in (0, 1):
        norm = sum(sizes if ord else sizes != 0, axis, keepdims=True)
    elif ord == 2 and sizes.dtype is dtypes.float32:  # its squares cannot overflow a float64
        norm = _root(sum(convert(sizes, dtypes.float64) ** 2, axis, keepdims=True), 2)
    else:
        norm = (
            _reduce("maximum", sizes, axis, True, 0) if ord > 0 else min(sizes, axis, keepdims=True)
        )
        if math.isfinite(ord):
            scale = stop_gradient(where((norm > 0) & (norm < math.inf), norm, 1))
            norm = scale * _root(sum((sizes / scale) ** ord, axis, keepdims=True), ord)
    norm = convert(norm, real_dtype(dtype))
    return norm if keepdims else _without(norm, as_axes(axis, x.shape))


def _root(total: Tensor, degree: float) -> Tensor:
    """Written so that the gradient at zero is zero, not NaN."""
    if degree < 0:
        return total ** (1 / degree)
    return where(total == 0, 0, where(total == 0, 1, total) ** (1 / degree))


def _position_of(name: str, x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    if axis is None:
        found = _position_of(name, reshape(x, -1), 0, False)
        return reshape(found, (1,) * x.ndim) if keepdims else found
    axis, x = as_axis(axis, x.shape), widen(x)
    is_best = (x == _reduce(name, x, axis, True)) | (x != x)
    return min(where(is_best, positions(x.shape, axis), x.shape[axis]), axis, keepdims=keepdims)


@traceable()
def argmax(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the greatest element, or of NaN; with no axis, in the flat tensor."""
    return _position_of("maximum", x, axis, keepdims)


@traceable()
def argmin(x: Tensor, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The first position of the least element, or of NaN; with no axis, in the flat tensor."""
    return _position_of("minimum", x, axis, keepdims)


def _peak(x: Tensor, axis: Axes) -> Tensor:
    """What to subtract so that no exponential overflows. It cancels, so it has no gradient."""
    return stop_gradient(_reduce("maximum", x, axis, True, 0))


@traceable()
def softmax(x: Tensor, /, axis: Axes = -1) -> Tensor:
    """`exp(x)` scaled to add up to 1 along an axis, without overflow."""
    terms, dtype = _as_inexact(x)
    weights = elementwise.exp(terms - _peak(terms, axis))
    return convert(weights / sum(weights, axis, keepdims=True), dtype)


@traceable()
def log_softmax(x: Tensor, /, axis: Axes = -1) -> Tensor:
    """`log(softmax(x))`, which stays finite where the softmax itself would round to 0."""
    terms, dtype = _as_inexact(x)
    shifted = terms - _peak(terms, axis)
    total = sum(elementwise.exp(shifted), axis, keepdims=True)
    return convert(shifted - elementwise.log(total), dtype)


@traceable()
def logsumexp(x: Tensor, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))` over these axes or all, without overflow."""
    terms, dtype = _as_inexact(x)
    peak = _peak(terms, axis)
    peak = where(elementwise.isfinite(peak), peak, 0)
    total = sum(elementwise.exp(terms - peak), axis, keepdims=True)
    result = convert(elementwise.log(total) + peak, dtype)
    return result if keepdims else _without(result, as_axes(axis, x.shape))


def _scan(name: str, x: Tensor, axis: int | None, dtype: DTypeLike | None, initial: bool) -> Tensor:
    if axis is None and x.ndim > 1:
        raise SchemaError(f"say which axis to run along, since the shape is {x.shape}")
    terms, result = _as_accumulator(x if x.ndim else reshape(x, 1), dtype)
    axis = as_axis(axis or 0, terms.shape)
    totals: Tensor = record(Cumulative(OPS[name], axis), [terms], terms.dtype, terms.shape)
    if name == "add" and terms.dtype.is_signed:
        # A sum has wrapped if its sign differs from those of both its terms.
        require((totals ^ terms) & (totals ^ (totals - terms)) >= 0, _overflow(terms.dtype))
    elif name == "add" and terms.dtype.is_unsigned:
        require(totals >= terms, _overflow(terms.dtype))
    if initial:
        start = filled(with_size(terms.shape, axis, 1), int(name == "multiply"), terms.dtype)
        totals = concat([start, totals], axis)
    return _narrow(totals, result)


@traceable()
def cumulative_sum(
    x: Tensor,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running total along an axis; `include_initial` starts it with a 0."""
    return _scan("add", x, axis, dtype, include_initial)


@traceable()
def cumulative_prod(
    x: Tensor,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running product along an axis; `include_initial` starts it with a 1."""
    return _scan("multiply", x, axis, dtype, include_initial)


def diff(
    x: TensorLike,
    /,
    n: int = 1,
    axis: int = -1,
    *,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    """Each element less the one before it along an axis, taken `n` times over.

    `prepend` and `append`, numbers or tensors, are first joined to the ends of that axis.
    """
    x = as_tensor(x)
    axis = as_axis(axis, x.shape)

    def as_end(given: TensorLike) -> Tensor:
        end = given if isinstance(given, Tensor) else asarray(given, device=x.device)
        end = astype(end, result_type(x, given), copy=False)
        return end if end.ndim else broadcast_to(end, with_size(x.shape, axis, 1))

    parts = [as_end(part) for part in (prepend, x, append) if part is not None]
    return _differences(concat(parts, axis) if len(parts) > 1 else x, n, axis)


@traceable()
def _differences(x: Tensor, /, n: int, axis: int) -> Tensor:
    if as_integer(n, "n") < 0:
        raise SchemaError(f"n cannot be negative, as {n} is")
    for _ in range(builtins.min(n, x.shape[axis])):
        later, earlier = slice_along(x, axis, slice(1, None)), slice_along(x, axis, slice(-1))
        x = later != earlier if x.dtype.is_bool else later - earlier
    return x
