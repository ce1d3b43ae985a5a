"""Exact k-nearest-neighbour search over a flat array of points, with a heap for each query.

A matrix product estimates the distances, with a bound on its rounding error. Only the rows that
this cannot rule out are measured in float64, so the order is that of an exact search.
"""

from __future__ import annotations

from enum import IntEnum
from math import inf, nan
from typing import NamedTuple

import numpy as np

from tabular.devices.pool import parallel_fold
from tabular.jit import Array, Const, Scalar, f64, i32, kernel
from tabular.jit.language import (
    add_in_any_order,
    bitmask,
    can_permute,
    fma,
    lane_sum,
    load_vector,
    local_array,
    prefetch,
    splat,
    sqrt,
    store,
    trailing_zeros,
    type_of,
)
from tabular.thresholds import thresholds

_QUERIES_AT_ONCE = 512
# Fewer queries would leave most lanes of a panel idle, so each takes its own dot products.
_LEAST_PANEL_QUERIES = 12
# The rows whose products with a panel of queries stay in registers, and those kept in the cache.
_TILE, _BLOCK = 6, 240
_LANES = 8
_NO_ROW = np.iinfo(np.int64).max


class Metric(IntEnum):
    COSINE = 0
    EUCLIDEAN = 1
    DOT = 2


class Matches(NamedTuple):
    query: Array
    row: Array
    distance: Array


class _Queries(NamedTuple):
    metric: int
    width: int
    #: In float64, each padded with zeros to whole vectors. For the cosine, of length 1.
    exact: Array
    lengths: Array
    #: In the type of the product: in panels, each with a query in every lane, or else in turn.
    packed: Array
    #: A product's error is at most this share of the lengths' product, and this for underflow.
    error: float
    underflow: float


class _Heaps(NamedTuple):
    """One thread's best rows for each query, the worst on top."""

    distances: Array
    rows: Array
    #: A row whose score is above its query's limit cannot enter the heap.
    limits: Array
    scratch: Array


def search(points: Array, valid: Array | None, asked: Array, k: int, metric: Metric) -> Matches:
    """Each float64 query's `k` nearest rows in order, an earlier row winning a tie."""
    parts = [Matches(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for first in range(0, len(asked) if k else 0, _QUERIES_AT_ONCE):
        found = _search_some(points, valid, asked[first : first + _QUERIES_AT_ONCE], k, metric)
        parts.append(found._replace(query=found.query + first))
    return Matches(*map(np.concatenate, zip(*parts, strict=True)))


def _search_some(
    points: Array, valid: Array | None, asked: Array, k: int, metric: Metric
) -> Matches:
    count, width = asked.shape
    is_wide = points.dtype.kind in "biu" or points.dtype == np.float64
    dtype = np.dtype(np.float64 if is_wide else np.float32)
    lanes = _panel_bytes() // dtype.itemsize if count >= _LEAST_PANEL_QUERIES else 1
    queries = _prepare(asked, metric, dtype, lanes)
    step = max(thresholds.nearest_block_elements // max(width, 1), 1)

    def new_heaps() -> _Heaps:
        limits, scratch = np.full(len(queries.lengths), inf), np.zeros(queries.exact.shape[1])
        return _Heaps(np.full((count, k), inf), np.full((count, k), _NO_ROW), limits, scratch)

    def scan(heaps: _Heaps, start: int) -> None:
        block = np.ascontiguousarray(points[start : start + step], dtype)
        present = np.ones(len(block), np.bool_) if valid is None else valid[start : start + step]
        if lanes == 1:
            _scan_by_rows(block, present, start, queries, heaps, k)
        else:
            _scan_by_panels(block, present, start, queries, heaps, k, lanes)

    threads = parallel_fold(new_heaps, scan, range(0, len(points), step))
    distances, rows = (np.hstack([heaps[part] for heaps in threads]) for part in (0, 1))
    order = np.lexsort((rows, distances))[:, :k]
    distances, rows = (np.take_along_axis(x, order, 1) for x in (distances, rows))
    found = rows != _NO_ROW
    return Matches(np.nonzero(found)[0], rows[found], distances[found])


def _prepare(asked: Array, metric: Metric, dtype: np.dtype, lanes: int) -> _Queries:
    count, width = asked.shape
    exact = np.zeros((count, -(-width // _LANES) * _LANES))
    exact[:, :width] = asked
    lengths = np.zeros(-(-count // lanes) * lanes)
    _measure_queries(exact, metric == Metric.COSINE, lengths[:count])
    padded = np.zeros((len(lengths), width), dtype)
    with np.errstate(over="ignore"):
        padded[:count] = exact[:, :width]
    packed = padded.reshape(len(lengths) // lanes, lanes, width).transpose(0, 2, 1).copy()
    terms, limits = 2 * (width + 8), np.finfo(dtype)
    errors = terms * float(limits.eps), terms * float(limits.tiny)
    return _Queries(int(metric), width, exact, lengths, packed, *errors)


@kernel
def _panel_bytes() -> int:
    """Four of 32 registers with 512 bits, or else two of 16 with 256."""
    return 256 if can_permute(i32, 16) else 64


@kernel
def _measure_queries(exact: Array, normalises: bool, lengths: Array) -> None:
    width = len(exact) // len(lengths)
    for query in range(len(lengths)):
        own = exact[query * width : (query + 1) * width]
        lengths[query] = length = _length(own)
        if normalises:
            for i in range(width):
                own[i] /= length
            lengths[query] = 1.0


@kernel
def _scan_by_rows(
    points: Array, valid: Array, first: int, queries: _Queries, heaps: _Heaps, k: int
) -> None:
    width = queries.width
    for row in range(len(valid)):
        if valid[row]:
            point = points[row * width : (row + 1) * width]
            for ahead in range(0, width, 16):
                prefetch(point, 1024 + ahead)
            slope, base, tilt = _score_terms(point, queries)
            for query in range(len(queries.lengths)):
                product = _dot(point, queries.packed[query * width : (query + 1) * width])
                score = slope * f64(product) + base + tilt * queries.lengths[query]
                if not heaps.limits[query] < score < inf:
                    _offer(point, first + row, query, queries, heaps, k)


@kernel
def _scan_by_panels(
    points: Array,
    valid: Array,
    first: int,
    queries: _Queries,
    heaps: _Heaps,
    k: int,
    lanes: Const[int],
) -> None:
    width, count = queries.width, len(heaps.rows) // k
    terms, products = local_array(3 * _BLOCK, f64), local_array(_TILE * lanes, type_of(points))
    for start in range(0, len(valid), _BLOCK):
        stop = min(start + _BLOCK, len(valid))
        for row in range(start, stop):
            at, point = 3 * (row - start), points[row * width : (row + 1) * width]
            terms[at], terms[at + 1], terms[at + 2] = _score_terms(point, queries)
        for base in range(0, count, lanes):
            panel = queries.packed[base * width : (base + lanes) * width]
            for top in range(start, stop, _TILE):
                _multiply_tile(points, top, stop - 1, width, panel, lanes, products)
                for row in range(top, min(top + _TILE, stop)):
                    at = 3 * (row - start)
                    scores = f64(load_vector(products, (row - top) * lanes, lanes)) * terms[at]
                    scores += (
                        load_vector(queries.lengths, base, lanes) * terms[at + 2] + terms[at + 1]
                    )
                    limits = load_vector(heaps.limits, base, lanes)
                    open_ = ~bitmask((limits < scores) & (scores < inf))
                    while valid[row] and trailing_zeros(open_) < min(count - base, lanes):
                        point = points[row * width : (row + 1) * width]
                        _offer(point, first + row, base + trailing_zeros(open_), queries, heaps, k)
                        open_ &= open_ - 1


@kernel
def _multiply_tile(
    points: Array, top: int, last: int, width: int, panel: Array, lanes: Const[int], out: Array
) -> None:
    """The products of six rows with a panel. The last row stands in for any after it."""
    a = b = c = d = e = f = splat(type_of(points)(0), lanes)
    for i in range(width):
        column = load_vector(panel, i * lanes, lanes)
        a = fma(column, points[top * width + i], a)
        b = fma(column, points[min(top + 1, last) * width + i], b)
        c = fma(column, points[min(top + 2, last) * width + i], c)
        d = fma(column, points[min(top + 3, last) * width + i], d)
        e = fma(column, points[min(top + 4, last) * width + i], e)
        f = fma(column, points[min(top + 5, last) * width + i], f)
    for row, sums in enumerate((a, b, c, d, e, f)):
        store(out, row * lanes, sums)


@kernel
def _dot(a: Array, b: Array) -> Scalar:
    total = type_of(a)(0)
    for i in range(len(a)):
        total = add_in_any_order(total, a[i] * b[i])
    return total


@kernel
def _score_terms(point: Array, queries: _Queries) -> tuple[float, float, float]:
    """The terms of a score, `slope * product + base + tilt * length`, given a query's length.

    It is never above the true distance, or for the Euclidean one its square less the query's. One
    that is not finite, as after an overflow, rules nothing out.
    """
    squares, error = f64(_dot(point, point)), queries.error
    length = sqrt(squares + queries.underflow)
    slack = queries.underflow * (1 + length)
    if queries.metric == Metric.DOT:
        return -1.0, -slack, -error * length
    if queries.metric == Metric.EUCLIDEAN:
        return -2.0, squares * (1 - error) - 2 * slack, -2 * error * length
    is_known = queries.underflow < error * squares < inf
    return -1 / length, 1 - 2 * error - slack / length if is_known else nan, 0.0


@kernel
def _offer(point: Array, row: int, query: int, queries: _Queries, heaps: _Heaps, k: int) -> None:
    """Measure a row, and put it in the query's heap if it beats the worst there."""
    width = len(heaps.scratch)
    exact = queries.exact[query * width : (query + 1) * width]
    distance = _distance(point, exact, queries.metric, heaps.scratch)
    distances, rows, at = heaps.distances[query * k :], heaps.rows[query * k :], 0
    if not _is_before(distance, row, distances[0], rows[0]):
        return
    while 2 * at + 1 < k:
        left, right = 2 * at + 1, min(2 * at + 2, k - 1)
        is_right = _is_before(distances[left], rows[left], distances[right], rows[right])
        child = right if is_right else left
        if not _is_before(distance, row, distances[child], rows[child]):
            break
        distances[at], rows[at], at = distances[child], rows[child], child
    distances[at], rows[at] = distance, row
    limit, length = distances[0], queries.lengths[query]
    if queries.metric == Metric.EUCLIDEAN:
        limit = limit * limit * (1 + queries.error) - length * length * (1 - queries.error)
    heaps.limits[query] = limit if limit > -inf else nan


@kernel
def _is_before(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance < other_distance) | ((distance == other_distance) & (row < other_row))


@kernel
def _distance(point: Array, query: Array, metric: int, scratch: Array) -> Scalar:
    for i in range(len(point)):
        scratch[i] = f64(point[i]) - (query[i] if metric == Metric.EUCLIDEAN else 0.0)
    if metric == Metric.DOT:
        return 0 - _sum_products(scratch, query, 1.0)
    length = _length(scratch)
    if metric == Metric.EUCLIDEAN:
        return length
    # Half the squared gap between unit vectors is 1 - cosine, without the cancellation.
    for i in range(len(point)):
        scratch[i] = query[i] - scratch[i] / length
    return _sum_products(scratch, scratch, 1.0) / 2 if length > 0 else nan


@kernel
def _length(values: Array) -> Scalar:
    """Scaled by a power of two if the squares would overflow or underflow."""
    squares = _sum_products(values, values, 1.0)
    if 2.0**-900 < squares < inf:
        return sqrt(squares)
    scale = 2.0**600 if squares < 1 else 2.0**-600
    return sqrt(_sum_products(values, values, scale)) / scale


@kernel
def _sum_products(a: Array, b: Array, scale: float) -> Scalar:
    totals = splat(0.0, _LANES)
    for i in range(0, len(a), _LANES):
        totals += (load_vector(a, i, _LANES) * scale) * (load_vector(b, i, _LANES) * scale)
    return lane_sum(totals)
