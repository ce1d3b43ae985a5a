"""The array API standard's `linalg` extension. The factorisations are the device's LAPACK.

The last two axes of a tensor are a matrix, and any others make a stack of them. Integers become
float64, and small floats are computed in float32.

>>> import tabular as tb
>>> tb.linalg.solve([[2, 0], [0, 4]], [1, 1]).tolist()
[0.5, 0.25]
"""

from __future__ import annotations

from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.ops.definition import inexact, real_dtype
from tabular.tensors import reductions
from tabular.tensors.concatenate import roll
from tabular.tensors.creation import eye, positions
from tabular.tensors.elementwise import conj, isfinite, real, require, where
from tabular.tensors.from_host import as_tensor
from tabular.tensors.indexing import gather
from tabular.tensors.layout import Shape, as_axis, as_integer, broadcast_shapes
from tabular.tensors.products import matmul as matmul, tensordot as tensordot, vecdot as vecdot
from tabular.tensors.reductions import vector_norm as vector_norm
from tabular.tensors.routines import LinearAlgebra
from tabular.tensors.tensor import DTypeLike, Tensor, TensorLike
from tabular.tensors.trace_cache import traceable
from tabular.tensors.tracing import convert, record, widen
from tabular.tensors.views import (
    broadcast_to,
    matrix_transpose as matrix_transpose,
    moveaxis,
    reshape,
    slice_along,
)


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LogDeterminant(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _matrices(name: str, x: Tensor, square: bool = False) -> tuple[Shape, int, int]:
    """The shape of the stack, and the numbers of rows and of columns."""
    if x.ndim < 2 or (square and x.shape[-2] != x.shape[-1]):
        raise SchemaError(
            f"{name} takes a {'square ' * square}matrix or a stack of them, not shape {x.shape}"
        )
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def _lapack(
    name: str, inputs: list[Tensor], *shapes: Shape, dtype: DType | None = None, **options: Any
) -> list[Tensor]:
    """In a trace: the results of one function of `numpy.linalg`, which have these shapes."""
    common = inexact(*(x.dtype for x in inputs))[1]
    operands, dtype = [widen(convert(x, common)) for x in inputs], dtype or common
    if name in ("svd", "eigh", "eigvalsh"):  # their iterations may never end, or may hide a NaN
        require(isfinite(operands[0]), f"{name} needs finite numbers, but found NaN or infinity")
    routine, sizes = LinearAlgebra(name, tuple(options.items())), list(map(prod, shapes))
    wide = dtypes.promote(dtype, dtypes.float32)
    if len(shapes) == 1:
        return [convert(record(routine, operands, wide, shapes[0]), dtype)]
    packed, results = record(routine, operands, wide, (sum(sizes),)), []
    for k, shape in enumerate(shapes):
        part = slice_along(packed, 0, slice(sum(sizes[:k]), sum(sizes[: k + 1])))
        results.append(convert(reshape(part, shape), dtype))
    return results


@traceable()
def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """The lower triangle `L` with `L @ conj(L).mT == x`, or if `upper` its conjugate transpose.

    `x` is Hermitian and positive definite, and only that triangle of it is read.
    """
    _matrices("cholesky", x, square=True)
    [lower] = _lapack("cholesky", [x.mT if upper else x], x.shape)
    return lower.mT if upper else lower


@traceable()
def det(x: Tensor, /) -> Tensor:
    """The determinant."""
    return _lapack("det", [x], _matrices("det", x, square=True)[0])[0]


@traceable()
def slogdet(x: Tensor, /) -> LogDeterminant:
    """The determinant's sign and the logarithm of its size, which does not overflow."""
    stack, _, _ = _matrices("slogdet", x, square=True)
    sign, size = _lapack("slogdet", [x], stack, stack)
    return LogDeterminant(sign, real(size))


@traceable()
def inv(x: Tensor, /) -> Tensor:
    """The inverse. A singular matrix raises `ComputeError`."""
    _matrices("inv", x, square=True)
    return _lapack("inv", [x], x.shape)[0]


@traceable(tensors=2)
def solve(a: Tensor, b: Tensor, /) -> Tensor:
    """The `x` with `a @ x == b`, where `b` is one vector or else matrices."""
    stack, rows, _ = _matrices("solve", a, square=True)
    sides = b[:, None] if b.ndim == 1 else b
    if sides.shape[-2:-1] != (rows,):
        raise SchemaError(f"a system of shape {a.shape} has no right side of shape {b.shape}")
    stack = broadcast_shapes(stack, sides.shape[:-2])
    operands = [broadcast_to(x, stack + x.shape[-2:]) for x in (a, sides)]
    [x] = _lapack("solve", operands, operands[1].shape)
    return x[..., 0] if b.ndim == 1 else x


@traceable()
def eigh(x: Tensor, /) -> Eigen:
    """The ascending eigenvalues of a Hermitian matrix, and its eigenvectors as columns.

    Only the lower triangle is used.
    """
    _matrices("eigh", x, square=True)
    values, vectors = _lapack("eigh", [x], x.shape[:-1], x.shape)
    return Eigen(real(values), vectors)


@traceable()
def eigvalsh(x: Tensor, /) -> Tensor:
    """The eigenvalues of `eigh`."""
    _matrices("eigvalsh", x, square=True)
    return real(_lapack("eigvalsh", [x], x.shape[:-1])[0])


@traceable()
def eig(x: Tensor, /) -> Eigen:
    """The eigenvalues of any square matrix, and its eigenvectors as columns. Both are complex."""
    _matrices("eig", x, square=True)
    return Eigen(*_lapack("eig", [x], x.shape[:-1], x.shape, dtype=_complex_dtype(x)))


@traceable()
def eigvals(x: Tensor, /) -> Tensor:
    """The eigenvalues of `eig`."""
    _matrices("eigvals", x, square=True)
    return _lapack("eigvals", [x], x.shape[:-1], dtype=_complex_dtype(x))[0]


def _complex_dtype(x: Tensor) -> DType:
    return dtypes.promote(inexact(x.dtype)[1], dtypes.complex64)


@traceable()
def qr(x: Tensor, /, *, mode: str = "reduced") -> QR:
    """Orthonormal columns `Q` and an upper triangle `R` with `Q @ R == x`.

    With `mode="complete"`, `Q` is square.
    """
    if mode not in ("reduced", "complete"):
        raise SchemaError(f"mode must be 'reduced' or 'complete', not {mode!r}")
    stack, m, n = _matrices("qr", x)
    k = m if mode == "complete" else min(m, n)
    return QR(*_lapack("qr", [x], (*stack, m, k), (*stack, k, n), mode=mode))


@traceable()
def svd(x: Tensor, /, *, full_matrices: bool = True) -> SVD:
    """The singular values `S`, descending, and the singular vectors.

    Without `full_matrices` there is only a vector for each value, so that `(U * S) @ Vh == x`.
    """
    stack, m, n = _matrices("svd", x)
    left, right = (m, n) if full_matrices else (min(m, n),) * 2
    shapes = (*stack, m, left), (*stack, min(m, n)), (*stack, right, n)
    u, values, vh = _lapack("svd", [x], *shapes, full_matrices=full_matrices)
    return SVD(u, real(values), vh)


@traceable()
def svdvals(x: Tensor, /) -> Tensor:
    """The singular values, descending."""
    stack, m, n = _matrices("svdvals", x)
    return real(_lapack("svd", [x], (*stack, min(m, n)), compute_uv=False)[0])


def _are_significant(values: Tensor, x: Tensor, rtol: TensorLike | None) -> Tensor:
    """Which singular values of `x` exceed `rtol` times the greatest."""
    eps = float(np.finfo(values.dtype.numpy).eps)
    share = max(x.shape[-2:]) * eps if rtol is None else as_tensor(rtol).to(x.device)[..., None]
    return values > values[..., :1] * share


@traceable()
def matrix_rank(x: Tensor, /, *, rtol: TensorLike | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the greatest.

    `rtol` is by default the longer side times the `eps` of the dtype in which they are computed.
    """
    _matrices("matrix_rank", x)
    return reductions.count_nonzero(_are_significant(svdvals(widen(x)), x, rtol), -1)


@traceable()
def pinv(x: Tensor, /, *, rtol: TensorLike | None = None) -> Tensor:
    """The pseudo-inverse, from the singular values that `matrix_rank` counts."""
    _matrices("pinv", x)
    u, values, vh = svd(widen(x), full_matrices=False)
    scales = where(_are_significant(values, x, rtol), 1 / values, 0)
    return convert(conj((u * scales[..., None, :]) @ vh).mT, inexact(x.dtype)[1])


@traceable()
def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """The product of `n` copies of a square matrix, or of its inverse if `n` is negative."""
    _, rows, _ = _matrices("matrix_power", x, square=True)
    if as_integer(n, "n") == 0:
        return broadcast_to(eye(rows, dtype=x.dtype), x.shape).copy()
    result = base = inv(x) if n < 0 else x.copy()
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@traceable()
def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """A norm of each matrix: Frobenius' by default, or "nuc" for the sum of the singular values.

    An `ord` of 1, 2 or inf gives the greatest column sum, singular value or row sum, and its
    negative the least.
    """
    stack, _, _ = _matrices("matrix_norm", x)
    if ord == "fro":
        return vector_norm(x, (-2, -1), keepdims=keepdims)
    if ord not in ("nuc", 1, -1, 2, -2, inf, -inf):
        raise SchemaError(f"ord must be 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")
    if isinstance(ord, str) or abs(ord) == 2:
        sizes = svdvals(widen(x))
    else:
        sizes = vector_norm(widen(x), -2 if abs(ord) == 1 else -1, ord=1)
    norm = vector_norm(sizes, -1, ord=1 if isinstance(ord, str) else ord * inf)
    return reshape(convert(norm, real_dtype(inexact(x.dtype)[1])), stack + (1, 1) * keepdims)


@traceable()
def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """A copy of the diagonal that is `offset` above the main one."""
    _, m, n = _matrices("diagonal", x)
    row, column = min(max(-as_integer(offset, "offset"), 0), m), min(max(offset, 0), n)
    steps = positions((min(m - row, n - column),), 0)
    picked = gather(moveaxis(x, (-2, -1), (0, 1)), [steps + row, steps + column], (0, 1))
    return moveaxis(picked, 0, -1)


@traceable()
def trace(x: Tensor, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of the diagonal that is `offset` above the main one."""
    _matrices("trace", x)
    return reductions.sum(diagonal(x, offset=offset), -1, dtype=dtype)


@traceable(tensors=2)
def outer(x: Tensor, y: Tensor, /) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    if x.ndim != 1 or y.ndim != 1:
        raise SchemaError(f"outer takes two vectors, not shapes {x.shape} and {y.shape}")
    return x[:, None] * y


@traceable(tensors=2)
def cross(x: Tensor, y: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross product of vectors of three elements along an axis. The other axes broadcast."""
    a, b = (moveaxis(each, as_axis(axis, each.shape), -1) for each in (x, y))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise SchemaError(f"cross needs axis {axis} of size 3, not shapes {x.shape} and {y.shape}")
    return moveaxis(roll(a * roll(b, -1, -1) - roll(a, -1, -1) * b, -1, -1), -1, axis)
