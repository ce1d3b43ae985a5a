"""Sorting and searching. NaN sorts above everything."""

from __future__ import annotations

from typing import NamedTuple

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.ops.definition import common
from tabular.tensors.creation import full
from tabular.tensors.from_host import as_tensor
from tabular.tensors.indexing import nonzero, take
from tabular.tensors.layout import as_axis
from tabular.tensors.reductions import cumulative_sum, diff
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


def searchsorted(
    ordered: TensorLike,
    values: TensorLike,
    /,
    side: str = "left",
    *,
    sorter: TensorLike | None = None,
) -> Tensor:
    """Where each value would go in an ascending vector: `"left"` or `"right"` of its equals.

    For a vector that is not in order, `sorter` is its `argsort`.
    """
    if side not in ("left", "right"):
        raise SchemaError(f"side must be 'left' or 'right', not {side!r}")
    if (ordered := as_tensor(ordered)).ndim != 1:
        raise SchemaError(f"searchsorted searches a vector, not a tensor of shape {ordered.shape}")
    wanted = values if isinstance(values, Tensor) else as_tensor(values).to(ordered.device)
    return _search(ordered if sorter is None else take(ordered, sorter), wanted, side)


@traceable(tensors=2)
def _search(ordered: Tensor, values: Tensor, /, side: str) -> Tensor:
    dtype = common(ordered.dtype, values.dtype)
    operands = [widen(convert(x, dtype)) for x in (ordered, values)]
    return record(SearchSorted(side), operands, dtypes.int64, values.shape)


def isin(x: TensorLike, values: TensorLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element equals one of `values`; or with `invert`, none. NaN equals nothing.

    >>> import tabular as tb
    >>> tb.isin([1, 2, 3], [3, 1]).tolist()
    [True, False, True]
    """
    x = as_tensor(x)
    values = values if isinstance(values, Tensor) else as_tensor(values).to(x.device)
    if not values.size:
        return full(x.shape, bool(invert), device=x.device)
    ordered = sort(reshape(values, -1))
    nearest = ordered[searchsorted(ordered[:-1], x)]
    return nearest != x if invert else nearest == x


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


def _run_starts(ordered: Tensor) -> Tensor:
    is_new = ordered == ordered
    is_new[:1], is_new[1:] = True, ordered[1:] != ordered[:-1]
    return is_new


def unique_values(x: TensorLike, /) -> Tensor:
    """The distinct elements in ascending order. Each NaN is distinct."""
    ordered = sort(reshape(x, -1))
    return ordered[_run_starts(ordered)]


def unique_counts(x: TensorLike, /) -> UniqueCounts:
    """The `unique_values`, and how often each occurs.

    >>> import tabular as tb
    >>> tb.unique_counts([7, 5, 7]).counts.tolist()
    [1, 2]
    """
    ordered = sort(reshape(x, -1))
    [starts] = nonzero(_run_starts(ordered))
    return UniqueCounts(ordered[starts], diff(starts, append=ordered.size))


def unique_inverse(x: TensorLike, /) -> UniqueInverse:
    """The `unique_values`, and for each element of `x` its position among them.

    >>> import tabular as tb
    >>> tb.unique_inverse([7, 5, 7]).inverse_indices.tolist()
    [1, 0, 1]
    """
    found = unique_all(x)
    return UniqueInverse(found.values, found.inverse_indices)


def unique_all(x: TensorLike, /) -> UniqueAll:
    """`unique_inverse` and `unique_counts`, with each value's first position in the flat tensor.

    >>> import tabular as tb
    >>> tb.unique_all([7, 5, 7]).indices.tolist()
    [1, 0]
    """
    flat = reshape(x := as_tensor(x), -1)
    order = argsort(flat)
    is_new = _run_starts(flat[order])
    [starts], inverse = nonzero(is_new), order.copy()
    inverse[order] = cumulative_sum(is_new) - 1
    first = order[starts]
    return UniqueAll(flat[first], first, reshape(inverse, x.shape), diff(starts, append=x.size))
