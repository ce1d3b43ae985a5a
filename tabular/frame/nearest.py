"""Exact nearest neighbours in a tensor column.

One matrix product estimates a block's distances, with a bound on its rounding error. Only the
rows that this cannot rule out are measured in float64, so the order is that of an exact search.
"""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import Batch, FixedColumn, types
from tabular.errors import SchemaError, suggestion
from tabular.jit import Array
from tabular.tensors.elementwise import isfinite, maximum, where
from tabular.tensors.from_host import as_tensor
from tabular.tensors.layout import as_integer
from tabular.tensors.reductions import vector_norm
from tabular.tensors.tensor import Tensor
from tabular.tensors.trace_cache import TraceCache
from tabular.tensors.tracing import convert
from tabular.thresholds import thresholds

METRICS = ("cosine", "euclidean", "dot")

_QUERIES_AT_ONCE = 256


class _Matches(NamedTuple):
    query: Array
    row: Array
    distance: Array

    def best(self, k: int) -> _Matches:
        """Each query's `k` nearest in order, an earlier row winning a tie."""
        order = np.lexsort((self.row, self.distance, self.query))
        query = self.query[order]
        rank = np.arange(len(order)) - np.searchsorted(query, query)
        kept = order[(rank < k) & ~np.isnan(self.distance[order])]
        return _Matches(*(part[kept] for part in self))


def _concat_matches(parts: list[_Matches]) -> _Matches:
    empty = _Matches(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
    return _Matches(*map(np.concatenate, zip(empty, *parts, strict=True)))


def nearest(batch: Batch, column: str, queries: Any, k: int, metric: str) -> Batch:
    """Each query's nearest rows with their `distance`, and for a stack of queries, `query`.

    The distance is 1 less the cosine, the Euclidean one, or minus the dot product. A row that has
    none, being null or holding NaN, or being all zeros for the cosine, is never a match.
    """
    cells, asked, k = batch[column], as_tensor(queries), as_integer(k, "k")
    if not isinstance(cells, FixedColumn) or not isinstance(cells.type, types.TensorType):
        raise SchemaError(f"nearest needs a tensor column, but {column!r} is {cells.type}")
    shape = cells.type.shape
    _check(cells.type, asked, k, metric)
    is_stack, width, k = asked.shape != shape, prod(shape), min(k, len(cells))
    for name in ("distance", "query")[: 1 + is_stack]:
        if name in batch.columns:
            raise SchemaError(f"nearest adds a column {name!r}; rename the one that the frame has")
    points = cells.values.reshape(len(cells), width)
    asked = asked.reshape(len(asked) if is_stack else 1, width).astype(dtypes.float64)
    if not isfinite(asked).all() or (metric == "cosine" and not asked.any(1).all()):
        raise SchemaError("a query must be finite, and for the cosine must not be all zeros")
    found = []
    for first in range(0, len(asked) if k else 0, _QUERIES_AT_ONCE):
        matches = _search(points, cells.valid, asked[first : first + _QUERIES_AT_ONCE], k, metric)
        found.append(matches._replace(query=matches.query + first))
    query, row, distance = _concat_matches(found)
    numbers = {"query": FixedColumn(dtypes.int64, query)} if is_stack else {}
    return Batch(
        numbers | batch.take(row).columns | {"distance": FixedColumn(dtypes.float64, distance)}
    )


def _check(kind: types.TensorType, asked: Tensor, k: int, metric: str) -> None:
    if metric not in METRICS:
        raise SchemaError(f"no metric {metric!r}{suggestion(str(metric), METRICS)}")
    if k < 0:
        raise SchemaError(f"k cannot be negative, as {k} is")
    if kind.shape not in (asked.shape, asked.shape[1:]):
        raise SchemaError(
            f"queries of shape {asked.shape} are neither one cell of shape {kind.shape} "
            "nor a stack of them"
        )
    if kind.dtype.is_complex or asked.dtype.is_complex:
        raise SchemaError(f"nearest compares real numbers, not {kind.dtype} with {asked.dtype}")


def _search(points: Tensor, valid: Array | None, asked: Tensor, k: int, metric: str) -> _Matches:
    width = max(points.shape[1], 1)
    step, pairs = (
        max(thresholds.nearest_block_elements // max(len(asked), width), 1),
        max(thresholds.nearest_block_elements // width, 1),
    )
    best, limit = _concat_matches([]), np.full(len(asked), np.inf)
    for start in range(0, len(points), step):
        block = points[start : start + step]
        present = np.ones(len(block), bool) if valid is None else valid[start : start + step]
        low, high = (bound.numpy() for bound in _bounds(block, present, asked, metric))
        if len(block) >= k and np.isinf(limit).any():
            limit = np.fmin(limit, np.partition(high, k - 1, axis=1)[:, k - 1])
        query, row = np.nonzero(~(low > limit[:, None]) & present)
        parts = [best]
        for at in range(0, len(row), pairs):
            some = query[at : at + pairs], row[at : at + pairs]
            distance = _distances(asked[some[0]], block[some[1]], metric).numpy()
            parts.append(_Matches(some[0], some[1] + start, distance))
        best = _concat_matches(parts).best(k)
        last = np.flatnonzero(best.query[k - 1 :] == best.query[: max(len(best.query) - k + 1, 0)])
        limit[best.query[last]] = best.distance[last + k - 1]
    return best


@TraceCache
def _bounds(block: Tensor, present: Tensor, asked: Tensor, metric: str) -> tuple[Tensor, Tensor]:
    """For each query and row, a distance that is not above the true one, and one not below it."""
    is_narrow = block.dtype.is_float and block.dtype is not dtypes.float64
    dtype = dtypes.float32 if is_narrow else dtypes.float64
    block, limits = convert(block, dtype), np.finfo(dtype.numpy)
    products = convert(convert(asked, dtype) @ block.T, dtypes.float64)
    ours, theirs = (
        vector_norm(asked, 1, keepdims=True),
        convert(vector_norm(block, 1), dtypes.float64),
    )
    terms = block.shape[1] + 8
    if metric == "euclidean":
        estimate, scale = ours * ours + theirs * theirs - 2 * products, (ours + theirs) ** 2
    else:
        estimate, scale = -products, ours * theirs
    error = terms * (float(limits.eps) * scale + float(limits.tiny) * (1 + theirs))
    # An estimate that overflowed rules nothing out.
    error = where(isfinite(estimate) & present, error, np.nan)
    low, high = estimate - error, estimate + error
    if metric == "euclidean":
        return maximum(low, 0) ** 0.5, high**0.5
    return (1 + low / scale, 1 + high / scale) if metric == "cosine" else (low, high)


@TraceCache
def _distances(asked: Tensor, points: Tensor, metric: str) -> Tensor:
    points = convert(points, dtypes.float64)
    if metric == "euclidean":
        return vector_norm(asked - points, 1)
    if metric == "dot":
        return 0 - (asked * points).sum(1)
    # Half the squared gap between unit vectors is 1 - cosine, without the cancellation.
    asked, points = (side / vector_norm(side, 1, keepdims=True) for side in (asked, points))
    return ((asked - points) ** 2).sum(1) / 2
