"""Functions of tensor columns: a tensor function applied to the cell in each row.

Each is given twice. On one cell's stand-ins it settles the type, with errors that show the
cells' shapes; on tensors whose first axis is the rows it does the work.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn, types
from tabular.column.layouts import valid_in_all
from tabular.dtypes import DataType, DType, float64
from tabular.errors import ComputeError, SchemaError
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.vector_lists import apply_to_lists, is_vector_list, type_with_lists
from tabular.ops.catalog import OPS
from tabular.ops.definition import inexact, real_dtype
from tabular.tensors import elementwise, products, reductions, signal, sorting, views
from tabular.tensors.creation import full
from tabular.tensors.from_host import as_tensor
from tabular.tensors.graph import Argument, Value
from tabular.tensors.indexing import take
from tabular.tensors.layout import Axes, Shape, as_axes, as_axis
from tabular.tensors.routines import OutOfRange
from tabular.tensors.tensor import Tensor, contiguous_strides
from tabular.tensors.trace_cache import TraceCache
from tabular.tensors.tracing import Trace, Traced, convert, recording, widen

TensorFunction = Callable[..., Tensor]

_OVER_AXES: dict[str, TensorFunction] = {
    "sum": reductions.sum,
    "prod": reductions.prod,
    "mean": reductions.mean,
    "var": reductions.var,
    "std": reductions.std,
    "min": reductions.min,
    "max": reductions.max,
    "any": reductions.any,
    "all": reductions.all,
    "norm": reductions.vector_norm,
    "logsumexp": reductions.logsumexp,
    "softmax": reductions.softmax,
    "log_softmax": reductions.log_softmax,
    "flip": views.flip,
}
_ALONG_AN_AXIS: dict[str, TensorFunction] = {
    "argmin": reductions.argmin,
    "argmax": reductions.argmax,
    "cumulative_sum": reductions.cumulative_sum,
    "sort": sorting.sort,
    "argsort": sorting.argsort,
    "fft": signal.fft,
    "ifft": signal.ifft,
    "rfft": signal.rfft,
    "irfft": signal.irfft,
}


def _register(name: str, on_cell: TensorFunction, on_rows: TensorFunction) -> None:
    stage = TraceCache(partial(_without_junk, on_rows))

    def result_type(*kinds: DataType, **options: Any) -> DataType:
        if _has_lists(*kinds):
            return type_with_lists(partial(result_type, **options), kinds, options.get("shape"))
        return _result_type(name, on_cell, kinds, options)

    @function(f"tensor.{name}", result_type, runs_on_device=True, can_fail=_has_lists)
    def apply(*columns: Column, **options: Any) -> Column:
        if any(is_vector_list(column.type) for column in columns):
            kind = result_type(*(column.type for column in columns), **options)
            return apply_to_lists(partial(apply, **options), columns, kind)
        fixed = [column for column in columns if isinstance(column, FixedColumn)]
        operands: list[Any] = [(column.values, column.validity) for column in fixed]
        if options.get("op") == "pow" and _is_one_float(exponent := fixed[1]):
            operands[1] = exponent.values.numpy()[0], None  # so that a square is a product
        with recording(None):
            return _as_column(stage(operands, **options), columns)


def _has_lists(*kinds: DataType) -> bool:
    return any(map(is_vector_list, kinds))


def _is_one_float(column: FixedColumn) -> bool:
    return column.values.shape == (1,) and column.values.dtype.is_float


def _result_type(
    name: str, on_cell: TensorFunction, kinds: tuple[DataType, ...], options: dict[str, Any]
) -> DataType:
    label, shown = options.get("op", f"tensor.{name}"), " and ".join(map(str, kinds))
    if not any(isinstance(kind, types.TensorType) for kind in kinds):
        raise SchemaError(f"{label} needs a tensor column, not {shown}")
    if not all(isinstance(kind, DType | types.TensorType) for kind in kinds):
        raise SchemaError(f"{label} takes tensor columns, numbers and arrays, not {shown}")
    with recording(Trace()):
        try:
            cell = on_cell(*map(_stand_in, kinds), **options)
        except OutOfRange as error:
            raise SchemaError(f"{error}, in a cell of {kinds[0]}") from None
    return _type_of_cell(cell.dtype, cell.shape)


def _stand_in(kind: DataType) -> Tensor:
    dtype, shape = types.fixed_layout(kind) or (float64, ())
    return Traced(Value(Argument(0, contiguous_strides(shape)), (), dtype, shape))


def _type_of_cell(dtype: DType, shape: Shape) -> DataType:
    return types.TensorType(dtype, shape) if shape else dtype


def _without_junk(
    on_rows: TensorFunction, operands: list[tuple[Tensor, Tensor | None]], **options: Any
) -> Tensor:
    """Integers under a null are zeroed first, since whatever is there must not fail a check."""
    tensors = [
        elementwise.where(_with_rank(valid, x.ndim), x, 0)
        if valid is not None and x.dtype.is_integer
        else x
        for x, valid in operands
    ]
    return on_rows(*tensors, **options)


def _as_column(values: Tensor, columns: tuple[Column, ...]) -> Column:
    valid = valid_in_all(*(column.valid for column in columns))
    if valid is not None and len(valid) != len(values):
        valid = np.full(len(values), valid[0])
    values.writable = False
    return FixedColumn(_type_of_cell(values.dtype, values.shape[1:]), values, valid)


def _with_rank(x: Tensor, ndim: int) -> Tensor:
    """With new axes after the rows, so that cells broadcast as plain tensors would."""
    return views.reshape(x, (len(x), *(1,) * (ndim - x.ndim), *x.shape[1:]))


def _aligned(*tensors: Tensor) -> list[Tensor]:
    ndim = max(x.ndim for x in tensors)
    return [_with_rank(x, ndim) if x.ndim else x for x in tensors]


def _broadcasting(compute: TensorFunction, *tensors: Tensor, **options: Any) -> Tensor:
    return compute(*_aligned(*tensors), **options)


def _over_axes(compute: TensorFunction, x: Tensor, axis: Axes, **options: Any) -> Tensor:
    return compute(x, axis=[at + 1 for at in as_axes(axis, x.shape[1:])], **options)


def _statistic_of_rows(
    x: Tensor,
    weights: Tensor | None = None,
    *,
    op: str,
    axis: Axes,
    keepdims: bool,
    skip_nan: bool,
    correction: float = 0,
) -> Tensor:
    """A reduction of each cell that leaves out NaN, or weighs the elements, or both."""
    name, axes = op.removeprefix("tensor."), [at + 1 for at in as_axes(axis, x.shape[1:])]
    has_nan = x.dtype.is_float or x.dtype.is_complex
    if weights is None and not (skip_nan and has_nan):
        options = {"correction": correction} if name in ("var", "std") else {}
        return _OVER_AXES[name](x, axes, keepdims=keepdims, **options)
    if name in ("min", "max"):
        worst = np.inf if name == "min" else -np.inf
        best = _OVER_AXES[name](elementwise.where(x == x, x, worst), axes, keepdims=keepdims)
        return elementwise.where(reductions.any(x == x, axes, keepdims=keepdims), best, np.nan)
    dtype = inexact(x.dtype, *([] if weights is None else [weights.dtype]))[1]
    x = widen(convert(x, dtype))
    shares: Any = 1 if weights is None else _spread_weights(weights, x.shape[1:], axes)
    kept = (x == x) & (shares == shares) if skip_nan else (x == x) | True

    def total(terms: Any, keepdims: bool = keepdims) -> Tensor:
        return reductions.sum(elementwise.where(kept, terms, 0), axes, keepdims=keepdims)

    if name in ("sum", "mean"):
        result = total(x * shares)
        return convert(result if name == "sum" else result / total(shares), dtype)
    mean = total(x * shares, True) / total(shares, True)
    freedom = total(shares) - correction
    variance = total(abs(x - mean) ** 2 * shares) / elementwise.where(freedom > 0, freedom, np.nan)
    return convert(variance if name == "var" else elementwise.sqrt(variance), real_dtype(dtype))


def _spread_weights(weights: Tensor, cell: Shape, axes: list[int]) -> Tensor:
    """So that they broadcast against the cells. A vector lies along the one axis that it fits."""
    own = weights.shape[1:]
    if len(own) == 1 and len(cell) > 1:
        fitting = [at for at in axes if cell[at - 1] == own[0]]
        if len(fitting) != 1:
            raise SchemaError(
                f"weights of shape {own} fit {len(fitting)} of the reduced axes of a cell of shape "
                f"{cell}; give them an axis for each of its own, as weights[:, None] does"
            )
        own = (*own, *(1,) * (len(cell) - fitting[0]))
    pairs = zip(own[::-1], cell[::-1], strict=False)
    if len(own) > len(cell) or any(size not in (1, full) for size, full in pairs):
        raise SchemaError(f"weights of shape {own} do not fit a cell of shape {cell}")
    return views.reshape(weights, (len(weights), *(1,) * (len(cell) - len(own)), *own))


def _statistic_of_cell(*cells: Tensor, **options: Any) -> Tensor:
    return _statistic_of_rows(*(cell[None] for cell in cells), **options)[0]


def _along_an_axis(compute: TensorFunction, x: Tensor, axis: int | None, **options: Any) -> Tensor:
    if axis is None:
        x, axis = _reshape_rows(x, (-1,)), 0
    return compute(x, axis=as_axis(axis, x.shape[1:]) + 1, **options)


def _reshape_rows(x: Tensor, shape: Shape) -> Tensor:
    cell = views.reshape(_stand_in(types.TensorType(x.dtype, x.shape[1:])), shape)
    return views.reshape(x, (len(x), *cell.shape))


def _apply_to_cells(*cells: Tensor, op: str) -> Tensor:
    return elementwise.apply(OPS[op], *cells)


def _choice_type(*kinds: DataType, strict: bool) -> DataType:
    return _result_type("where", _apply_to_cells, kinds, {"op": "where"})


@function("tensor.where", _choice_type, keeps_nulls=False, runs_on_device=True)
def _choose_elements(*columns: Column, strict: bool) -> Column:
    """Each element from one of two branches. `strict` says that the result has no NaN.

    Where a branch is null, the elements taken from it are NaN; if that is all of them, the row is
    null. Nulls are dealt with as tensors, so that this runs on any device.
    """
    fixed = [column for column in columns if isinstance(column, FixedColumn)]
    with recording(None):
        values, valid, is_patchy = _select([(x.values, x.validity) for x in fixed], strict)
    if is_patchy is not None and is_patchy.item():
        raise ComputeError(
            f"some elements of a cell would be null, and {values.dtype} has no NaN to stand for "
            "them; cast to a float, or use fill_null first"
        )
    values.writable = False
    return FixedColumn(_type_of_cell(values.dtype, values.shape[1:]), values, valid)


@TraceCache
def _select(
    operands: list[tuple[Tensor, Tensor | None]], strict: bool
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The values, their validity and, if `strict`, whether some cell is null only in part."""
    condition, x, y = _aligned(*(values for values, _ in operands))
    values, valid = elementwise.where(condition, x, y), operands[0][1]
    is_patchy = None
    if any(flags is not None for _, flags in operands[1:]):
        sides = (False if at is None else ~_with_rank(at, x.ndim) for _, at in operands[1:])
        missing = elementwise.where(condition, *sides)
        cell_axes = list(range(1, missing.ndim))
        some, every = (test(missing, cell_axes) for test in (reductions.any, reductions.all))
        valid = ~(some & every) if valid is None else valid & ~(some & every)
        if strict:
            is_patchy = reductions.any(some & valid)
        else:
            values = elementwise.where(missing, np.nan, values)
    if valid is not None and len(valid) != len(values):
        valid = valid & full((len(values),), True, device=values.device)
    return values, valid, is_patchy


def _decoded(key: tuple[Any, ...]) -> tuple[Any, ...]:
    """An index, whose slices travel as tuples because an option must be hashable."""
    return tuple(slice(*item) if isinstance(item, tuple) else item for item in key)


def _take_from_cell(x: Tensor, indices: tuple[int, ...], axis: int) -> Tensor:
    size = x.shape[as_axis(axis, x.shape)]
    for index in indices:
        if not -size <= index < size:
            raise OutOfRange.of(index, axis, size)
    return take(x, list(indices), axis)


def _matmul_rows(x: Tensor, y: Tensor) -> Tensor:
    if len(y) == 1 and y.ndim <= 3:
        return x @ y[0]
    left = x if x.ndim > 2 else x[:, None]
    right = y if y.ndim > 2 else y[..., None]
    product = products.matmul(*_aligned(left, right))
    return views.squeeze(product, [-2] * (x.ndim == 2) + [-1] * (y.ndim == 2))


def _cosine(x: Tensor, y: Tensor) -> Tensor:
    """Along the last axis. Scaling each side first keeps the product from overflowing."""
    dtype = inexact(x.dtype, y.dtype)[1]
    x, y = (convert(side, inexact(dtype, float64)[1]) for side in (x, y))
    x, y = (side / reductions.vector_norm(side, -1, keepdims=True) for side in (x, y))
    similarity = products.vecdot(x, y)
    return convert(similarity if dtype.is_complex else elementwise.clip(similarity, -1, 1), dtype)


def _convolve_rows(compute: TensorFunction, x: Tensor, y: Tensor, mode: str, axis: int) -> Tensor:
    x, y = (
        views.moveaxis(z, as_axis(axis, z.shape[1:]) + 1 if z.ndim > 2 else 1, -1) for z in (x, y)
    )
    result = compute(*_aligned(x, y), mode)
    return views.moveaxis(result, -1, as_axis(axis, result.shape[1:]) + 1)


def _filter_cell(x: Tensor, b: tuple[complex, ...], a: tuple[complex, ...], axis: int) -> Tensor:
    return signal.lfilter(as_tensor(b).to(x.device), as_tensor(a).to(x.device), x, axis)


for _name, _compute in _OVER_AXES.items():
    _register(_name, _compute, partial(_over_axes, _compute))
for _name, _compute in {**_ALONG_AN_AXIS, "lfilter": _filter_cell}.items():
    _register(_name, _compute, partial(_along_an_axis, _compute))
for _name, _compute in {"convolve": signal.convolve, "correlate": signal.correlate}.items():
    _register(_name, _compute, partial(_convolve_rows, _compute))

_register("apply", _apply_to_cells, partial(_broadcasting, _apply_to_cells))
_register("statistic", _statistic_of_cell, _statistic_of_rows)
_register("index", lambda x, key: x[_decoded(key)], lambda x, key: x[:, *_decoded(key)])
_register("take", _take_from_cell, partial(_along_an_axis, _take_from_cell))
_register("reshape", views.reshape, _reshape_rows)
_register(
    "transpose",
    lambda x, axes: x.T if axes is None else views.permute_dims(x, axes),
    lambda x, axes: views.permute_dims(
        x, [0, *(at + 1 for at in as_axes(axes or range(x.ndim - 1)[::-1], x.shape[1:]))]
    ),
)
_register("matmul", products.matmul, _matmul_rows)
_register("dot", products.vecdot, partial(_broadcasting, products.vecdot))
_register("cosine", _cosine, partial(_broadcasting, _cosine))
