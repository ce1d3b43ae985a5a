"""Fourier transforms, convolution and filtering, computed by SciPy or its counterpart."""

from __future__ import annotations

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.ops.definition import common, inexact, real_dtype
from tabular.tensors.elementwise import conj
from tabular.tensors.layout import as_axis, as_integer, broadcast_shapes, with_size
from tabular.tensors.routines import Convolve, Embed, Fourier, LinearFilter
from tabular.tensors.tensor import Tensor
from tabular.tensors.trace_cache import traceable
from tabular.tensors.tracing import convert, record, widen
from tabular.tensors.views import flip, moveaxis, reshape, slice_along


def _with_length(x: Tensor, axis: int, length: int) -> Tensor:
    """Cut short, or padded with zeros."""
    if x.shape[axis] == length:
        return x
    if x.shape[axis] > length:
        return slice_along(x, axis, slice(length))
    return record(Embed(tuple(map(range, x.shape))), [x], x.dtype, with_size(x.shape, axis, length))


def _transform(name: str, x: Tensor, n: int | None, axis: int, norm: str) -> Tensor:
    axis, x = as_axis(axis, x.shape), widen(convert(x, inexact(x.dtype)[1]))
    natural = 2 * (x.shape[axis] - 1) if name == "irfft" else x.shape[axis]
    length = natural if n is None else as_integer(n, "n")
    if length < 1:
        raise SchemaError(
            f"{name} of shape {x.shape} would have {length} points; it needs 1 or more"
        )
    if norm not in ("backward", "ortho", "forward"):
        raise SchemaError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if name == "rfft" and x.dtype.is_complex:
        raise SchemaError(f"rfft takes real numbers, not {x.dtype}; use fft")
    half = length // 2 + 1
    dtype = real_dtype(x.dtype) if name == "irfft" else dtypes.promote(x.dtype, dtypes.complex64)
    x = _with_length(x, axis, half if name == "irfft" else length)
    shape = with_size(x.shape, axis, half if name == "rfft" else length)
    return record(Fourier(name, length, axis, norm), [x], dtype, shape)


@traceable()
def fft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The discrete Fourier transform along an axis, which is first cut or padded to `n` points."""
    return _transform("fft", x, n, axis, norm)


@traceable()
def ifft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _transform("ifft", x, n, axis, norm)


@traceable()
def rfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The first `n // 2 + 1` terms of the `fft` of real numbers; the rest mirror them."""
    return _transform("rfft", x, n, axis, norm)


@traceable()
def irfft(x: Tensor, /, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
    """The inverse of `rfft`. Give `n` to get back a signal of odd length."""
    return _transform("irfft", x, n, axis, norm)


def _convolve(x: Tensor, y: Tensor, mode: str, axis: int, mirrored: bool) -> Tensor:
    if mode not in ("full", "same", "valid"):
        raise SchemaError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    dtype = common(x.dtype, y.dtype)
    x, y = (
        widen(convert(moveaxis(each, axis if each.ndim > 1 else 0, -1), dtype)) for each in (x, y)
    )
    short, long = sorted([x.shape[-1], y.shape[-1]])
    if not short:
        raise SchemaError(f"cannot convolve shapes {x.shape} and {y.shape}: one has no points")
    others = broadcast_shapes(x.shape[:-1], y.shape[:-1])
    kernel = flip(conj(y) if dtype.is_complex else y, -1) if mirrored else y
    operands = [reshape(z, (1,) * (len(others) + 1 - z.ndim) + z.shape) for z in (x, kernel)]
    full = record(Convolve(), operands, x.dtype, (*others, long + short - 1))
    # NumPy centres a correlation the other way when it has exchanged its arguments.
    centre = (short - (not mirrored or x.shape[-1] == long)) // 2
    kept = {
        "full": slice(None),
        "same": slice(centre, centre + long),
        "valid": slice(short - 1, long),
    }
    result = convert(slice_along(full, len(others), kept[mode]), dtype)
    return moveaxis(result, -1, axis)


@traceable(tensors=2)
def convolve(x: Tensor, y: Tensor, /, mode: str = "full", axis: int = -1) -> Tensor:
    """The convolution along an axis. The other axes broadcast, and a vector serves every line.

    `mode` is "full", "same" (as long as the longer) or "valid" (where they overlap fully).

    >>> import tabular as tb
    >>> tb.convolve([[1, 2, 3], [0, 1, 0]], [1, 1], "valid").tolist()
    [[3, 5], [1, 1]]
    """
    return _convolve(x, y, mode, axis, mirrored=False)


@traceable(tensors=2)
def correlate(x: Tensor, y: Tensor, /, mode: str = "valid", axis: int = -1) -> Tensor:
    """As `convolve`, but with `y` reversed and conjugated, and by default only "valid"."""
    return _convolve(x, y, mode, axis, mirrored=True)


@traceable(tensors=3)
def lfilter(b: Tensor, a: Tensor, x: Tensor, /, axis: int = -1) -> Tensor:
    """`x` through the recursive filter with numerator `b` and denominator `a`, starting at rest."""
    if max(b.ndim, a.ndim) > 1 or not b.size or not a.size:
        raise SchemaError(
            f"b and a must be vectors of coefficients, not of shapes {b.shape} and {a.shape}"
        )
    dtype = inexact(b.dtype, a.dtype, x.dtype)[1]
    parts = reshape(b, -1), reshape(a, -1), moveaxis(x, axis, -1)
    operands = [widen(convert(part, dtype)) for part in parts]
    filtered = record(LinearFilter(), operands, operands[-1].dtype, operands[-1].shape)
    return moveaxis(convert(filtered, dtype), -1, axis)
