"""Tiling of long NumPy and SciPy calls. Python hears Ctrl-C only between two calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np

from tabular.devices.pool import stop_if_interrupted, thread_count
from tabular.jit import Array
from tabular.thresholds import thresholds

# In those units: a multiply-add in a plain loop; sorting or transforming one element; a binary
# search that misses the cache.
_LOOP_COST = 32
_SORT_COST = 4096
_SEARCH_COST = 1 << 15
# Cutting the summed axis costs a pass over the result, so it is cut only if it is much the longest.
_INNER_RATIO = 8


def multiply_matrices(out: Array, left: Array, right: Array) -> None:
    """`np.matmul`, halving the largest axis until a tile is small enough."""
    stop_if_interrupted()
    (rows, inner), columns = left.shape[-2:], right.shape[-1]
    cost = {"f": 1, "c": 4}.get(out.dtype.kind, _LOOP_COST)
    matrices = prod(out.shape[:-2])
    work = cost * matrices * (rows + 8) * (columns + 8) * inner  # thin ones wait for memory
    # BLAS spreads a tile over the cores, and needs a larger one to keep many of them busy.
    if work <= thresholds.tile_work or (
        cost < _LOOP_COST and work <= thresholds.tile_work * (thread_count() // 4)
    ):
        np.matmul(left, right, out=out)
    elif matrices > 1:
        axis = next(k for k in range(-out.ndim, -2) if out.shape[k] > 1)
        for half in _halves(out.shape[axis]):
            multiply_matrices(*(_cut(x, axis, half) for x in (out, left, right)))
    elif inner > _INNER_RATIO * max(rows, columns):
        first, second = _halves(inner)
        multiply_matrices(out, left[..., first], right[..., first, :])
        multiply_matrices(rest := np.empty_like(out), left[..., second], right[..., second, :])
        out += rest
    elif rows > 1 and left.__array_interface__ == right.mT.__array_interface__:
        # Like BLAS, compute only half of a symmetric result.
        first, second = _halves(rows)
        for down, across in ((first, first), (second, second), (first, second)):
            multiply_matrices(out[..., down, across], left[..., down, :], right[..., across])
        out[..., second, first] = out[..., first, second].mT
    elif rows >= columns:
        for half in _halves(rows):
            multiply_matrices(out[..., half, :], left[..., half, :], right)
    else:
        for half in _halves(columns):
            multiply_matrices(out[..., half], left, right[..., half])


def map_lines(compute: Callable[..., None], axis: int | None, out: Array, *arrays: Array) -> None:
    """`compute(out, *arrays)`, for a few of the independent lines along an axis at a time.

    With no axis, each element is a search of its own.
    """
    stop_if_interrupted()
    others = [k for k, size in enumerate(out.shape) if k != axis and size > 1]
    if (
        out.size * (_SEARCH_COST if axis is None else _SORT_COST) <= thresholds.tile_work
        or not others
    ):
        return compute(out, *arrays)
    for half in _halves(out.shape[others[0]]):
        map_lines(compute, axis, *(_cut(x, others[0] - out.ndim, half) for x in (out, *arrays)))


def sort_lines(lines: Array, axis: int) -> None:
    """Sort in place. A long line is first partitioned at its median, as by quicksort."""
    stop_if_interrupted()
    # NumPy sorts real numbers in place with vector instructions, several times faster.
    if lines.shape[axis] * _SORT_COST <= thresholds.tile_work * (
        1 if lines.dtype.kind == "c" else 8
    ):
        return lines.sort(axis)
    halves = _halves(lines.shape[axis])
    lines.partition(halves[1].start, axis)
    for half in halves:
        sort_lines(_cut(lines, axis - lines.ndim, half), axis)


def argsort_lines(lines: Array, axis: int) -> Array:
    """The stable order. A long line is merged from its halves, which timsort sees as two runs."""
    stop_if_interrupted()
    if (
        lines.shape[axis] * _SORT_COST <= thresholds.tile_work or lines.itemsize <= 2
    ):  # by radix, in a pass
        return lines.argsort(axis, kind="stable")
    halves = _halves(lines.shape[axis])
    orders = [argsort_lines(_cut(lines, axis - lines.ndim, x), axis) + x.start for x in halves]
    order = np.concatenate(orders, axis)
    merging = np.take_along_axis(lines, order, axis).argsort(axis, kind="stable")
    return np.take_along_axis(order, merging, axis)


def convolve_vectors(out: Array, signal: Array, kernel: Array) -> None:
    """`np.convolve`, by overlap-add."""
    overlap = len(kernel) - 1
    for span in _spans(len(signal), len(kernel)):
        part = np.convolve(signal[span], kernel)
        if span.start:
            part[:overlap] += out[span.start : span.start + overlap]
        out[span.start : span.stop + overlap] = part


def filter_lines(lfilter: Callable[..., Any], order: int, out: Array, lines: Array) -> None:
    """A recursive filter along the last axis, which carries its state from tile to tile."""
    state = np.zeros((*lines.shape[:-1], order), out.dtype)
    for span in _spans(lines.shape[-1], (order + 4) * prod(lines.shape[:-1])):
        out[..., span], state = lfilter(lines[..., span], zi=state)


def _spans(length: int, taps: int) -> Iterator[slice]:
    """The tiles of a signal in which each point takes so many multiply-adds."""
    step = max(thresholds.tile_work // (_LOOP_COST * taps), 1)
    for start in range(0, length, step):
        stop_if_interrupted()
        yield slice(start, start + step)


def _halves(size: int) -> tuple[slice, slice]:
    middle = size // 2 if size < 128 else size // 64 * 32  # whole blocks of BLAS's kernels
    return slice(0, middle), slice(middle, size)


def _cut(array: Array, axis: int, part: slice) -> Array:
    """A part along an axis that counts from the end, unless the array is broadcast along it."""
    if -axis > array.ndim or array.shape[axis] == 1:
        return array
    key: tuple[Any, ...] = ..., part, *[slice(None)] * (-axis - 1)
    cut: Array = array[key]
    return cut
