"""Creation functions: `zeros`, `full`, `arange`, `linspace`, `eye` and so on."""

from __future__ import annotations

from math import ceil, isfinite
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.devices import Device
from tabular.dtypes import DType, as_dtype
from tabular.errors import ComputeError, SchemaError
from tabular.ops.graph import fits_integer
from tabular.tensors.conversion import DeviceLike, astype, chosen_device, copy_of
from tabular.tensors.elementwise import where
from tabular.tensors.from_host import as_tensor, copy_of_host_data
from tabular.tensors.graph import Fill, Positions
from tabular.tensors.layout import Shape, ShapeLike, as_integer, as_shape
from tabular.tensors.tensor import DTypeLike, Tensor, TensorLike
from tabular.tensors.trace_cache import TraceCache, traceable
from tabular.tensors.tracing import convert, current_trace, record, recording
from tabular.tensors.views import broadcast_arrays, reshape


def filled(shape: Shape, number: complex, dtype: DType) -> Tensor:
    """In a trace: a number that is known to fit, which takes no memory inside a loop."""
    return record(Fill(number), [], dtype, shape)


def positions(shape: Shape, axis: int) -> Tensor:
    """In a trace: each element's index along an axis, which takes no memory inside a loop."""
    return record(Positions(axis), [], dtypes.int64, shape)


def fitted_number(value: Any, dtype: DType | None) -> tuple[complex, DType]:
    """A number as the dtype holds it, and that dtype, by default its own. It must be in range."""
    is_plain = type(value) in (bool, int, float)
    if dtype and is_plain and (value in (0, 1) or dtype is dtypes.float64) and abs(value) < 2**63:
        return (value if dtype.is_float or dtype.is_complex else int(value)), dtype
    with recording(None):
        number = copy_of_host_data(value, dtype)
        if number.ndim:
            raise SchemaError(f"expected one number, not a tensor of shape {number.shape}")
        number = astype(number, dtype or number.dtype, copy=False)
    return number.item(), number.dtype


@TraceCache
def _full(shape: Shape, number: complex, dtype: DType, device: Device[Any]) -> Tensor:
    current_trace().use(device)
    return filled(shape, number, dtype)


def full(
    shape: ShapeLike,
    fill_value: complex,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A tensor with one number everywhere."""
    number, kind = fitted_number(fill_value, None if dtype is None else as_dtype(dtype))
    result: Tensor = _full(as_shape(shape), number, kind, chosen_device(device))
    return result


def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A tensor of zeros, float64 by default."""
    return full(shape, 0, dtypes.float64 if dtype is None else dtype, device=device)


def ones(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A tensor of ones, float64 by default."""
    return full(shape, 1, dtypes.float64 if dtype is None else dtype, device=device)


def empty(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: DeviceLike = None) -> Tensor:
    """A tensor to be assigned to, whose contents are not specified."""
    return zeros(shape, dtype, device=device)


def full_like(
    x: TensorLike,
    /,
    fill_value: complex,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """One number in the shape, dtype and device of `x`, whose values are not read."""
    x = as_tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=device or x.device)


def zeros_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Tensor:
    """Zeros in the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype, device=device)


def ones_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Tensor:
    """Ones in the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype, device=device)


def empty_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: DeviceLike = None
) -> Tensor:
    """As `empty`, in the shape, dtype and device of `x`."""
    return zeros_like(x, dtype, device=device)


def _real_number(value: Any, meaning: str) -> float:
    value = value.item() if isinstance(value, np.generic | Tensor) else value
    if not isinstance(value, int | float) or not (isinstance(value, int) or isfinite(value)):
        raise SchemaError(f"{meaning} must be a finite real number, not {value!r}")
    return value


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """Numbers from `start` up to but not including `stop`; with one bound, from 0 up to it."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (_real_number(bound, "a bound or a step") for bound in bounds)
    if step == 0:
        raise SchemaError("the step of arange cannot be 0")
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        count, natural = -((start - stop) // step), dtypes.int64
        if not all(fits_integer(bound, natural) for bound in (start, stop - (step > 0), step)):
            raise ComputeError(f"the range from {start} to {stop} does not fit in int64")
    else:
        count, natural = ceil(min((stop - start) / step, 2.0**63)), dtypes.float64
    kind = natural if dtype is None else as_dtype(dtype)
    result: Tensor = _arange(max(count, 0), start, step, natural, kind, chosen_device(device))
    return result


@TraceCache
def _arange(
    count: int, start: float, step: float, natural: DType, dtype: DType, device: Device[Any]
) -> Tensor:
    current_trace().use(device)
    return astype(convert(positions((count,), 0), natural) * step + start, dtype, copy=False)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int = 50,
    *,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, which `endpoint=False` leaves out."""
    (count,) = as_shape(as_integer(num, "num"))
    first, last = (fitted_number(bound, None)[0] * 1.0 for bound in (start, stop))
    kind = None if dtype is None else as_dtype(dtype)
    result: Tensor = _linspace(first, last, count, endpoint, kind, chosen_device(device))
    return result


@TraceCache
def _linspace(
    start: complex,
    stop: complex,
    count: int,
    endpoint: bool,
    dtype: DType | None,
    device: Device[Any],
) -> Tensor:
    current_trace().use(device)
    index, gaps = positions((count,), 0), max(count - bool(endpoint), 1)
    scale = 1 if isfinite(abs(stop - start)) else 2  # half the span cannot overflow
    points = (index * ((stop / scale - start / scale) / gaps) + start / scale) * scale
    points = where(index == gaps, stop, points)
    return astype(points, dtype or points.dtype, copy=False)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike = None,
) -> Tensor:
    """A matrix of zeros, with ones on the diagonal that is `k` above the main one."""
    shape = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    kind = dtypes.float64 if dtype is None else as_dtype(dtype)
    result: Tensor = _eye(shape, as_integer(k, "k"), kind, chosen_device(device))
    return result


@TraceCache
def _eye(shape: Shape, k: int, dtype: DType, device: Device[Any]) -> Tensor:
    current_trace().use(device)
    return convert(_diagonal_numbers(shape) == k, dtype)


def _diagonal_numbers(shape: Shape) -> Tensor:
    if len(shape) < 2:
        raise SchemaError(f"a tensor of shape {shape} has no diagonals; it needs two axes")
    return positions(shape[-2:], 1) - positions(shape[-2:], 0)


@traceable()
def tril(x: Tensor, /, k: int = 0) -> Tensor:
    """`x` with zeros above the diagonal that is `k` above the main one."""
    return where(_diagonal_numbers(x.shape) <= as_integer(k, "k"), x, filled((), 0, x.dtype))


@traceable()
def triu(x: Tensor, /, k: int = 0) -> Tensor:
    """`x` with zeros below the diagonal that is `k` above the main one."""
    return where(_diagonal_numbers(x.shape) >= as_integer(k, "k"), x, filled((), 0, x.dtype))


def meshgrid(*vectors: TensorLike, indexing: str = "xy") -> list[Tensor]:
    """Each vector repeated over a grid with an axis for each; `"xy"` swaps the first two axes."""
    if indexing not in ("xy", "ij"):
        raise SchemaError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    shapes = ([-1 if at == axis else 1 for at in range(len(axes))] for axis in axes)
    return [copy_of(grid) for grid in broadcast_arrays(*map(reshape, vectors, shapes))]
