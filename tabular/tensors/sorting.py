"""Sorting and searching. NaN sorts above everything."""

from __future__ import annotations

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.ops.definition import common
from tabular.tensors.from_host import as_tensor
from tabular.tensors.layout import as_axis
from tabular.tensors.routines import ArgSort, SearchSorted, Sort
from tabular.tensors.tensor import Tensor, TensorLike
from tabular.tensors.trace_cache import traceable
from tabular.tensors.tracing import convert, record, widen
from tabular.tensors.views import flip, reshape


@traceable()
def sort(x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """A copy sorted along an axis. Complex numbers sort by real part, then by imaginary."""
    axis, keys = as_axis(axis, x.shape), widen(x)
    ordered = record(Sort(axis), [keys], keys.dtype, x.shape)
    return convert(flip(ordered, axis) if descending else ordered, x.dtype)


@traceable()
def argsort(
    x: Tensor, /, axis: int = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions that sort `x` along an axis. Equal elements always keep their order."""
    axis = as_axis(axis, x.shape)
    if descending:
        return x.shape[axis] - 1 - flip(argsort(flip(x, axis), axis), axis)
    return record(ArgSort(axis), [widen(x)], dtypes.int64, x.shape)


@traceable(tensors=2)
def searchsorted(ordered: Tensor, values: Tensor, /, side: str = "left") -> Tensor:
    """Where each value would go in an ascending vector: `"left"` or `"right"` of its equals."""
    if side not in ("left", "right"):
        raise SchemaError(f"side must be 'left' or 'right', not {side!r}")
    if ordered.ndim != 1:
        raise SchemaError(f"searchsorted searches a vector, not a tensor of shape {ordered.shape}")
    dtype = common(ordered.dtype, values.dtype)
    operands = [widen(convert(x, dtype)) for x in (ordered, values)]
    return record(SearchSorted(side), operands, dtypes.int64, values.shape)


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct elements in ascending order. Each NaN is distinct."""
    ordered = sort(reshape(as_tensor(x), -1))
    is_new = ordered == ordered
    is_new[:1], is_new[1:] = True, ordered[1:] != ordered[:-1]
    return ordered[is_new]
