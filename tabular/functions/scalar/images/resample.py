"""Separable resampling with an antialiasing filter, as Pillow's `resize` does it.

This works in floats and rounds once. Rows are blended first, since that pass vectorises.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from tabular.jit import Array, Const, f32, i32, i64, kernel, u8
from tabular.jit.language import bitcast, grid, load_vector, select, splat, store, type_of

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos")
# A filter is a table with so many entries for each pixel of distance.
_STEPS = 1024
# Adding this to a small float leaves the nearest integer in its low bits.
_ROUNDER = 1.5 * 2**23


class Box(NamedTuple):
    """A part of an image, in pixels from its top left corner."""

    top: float
    left: float
    height: float
    width: float


class _Taps(NamedTuple):
    """Output pixel `k` blends `counts[k]` input pixels from `firsts[k]`, with a row of weights."""

    firsts: Array
    counts: Array
    weights: Array


def resample(pixels: Array, box: Box, filter: str, out: Array) -> None:
    """Fill `out` from a box of `pixels`. Both are (height, width, channels).

    The pixels have one channel or four, of which `out` takes the first few.
    """
    height, width, channels = out.shape
    if filter == "nearest" or is_plain_copy(box, height, width):
        rows = _nearest(box.top, box.height, height)
        out[...] = pixels[rows][:, _nearest(box.left, box.width, width), :channels]
        return
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32, copy=False)
    is_direct = out.flags.c_contiguous and out.dtype in (pixels.dtype, np.float32)
    blended = out if is_direct else np.empty(out.shape, np.float32)
    _, stride, lanes = pixels.shape
    down = _taps(box.top, box.height, len(pixels), height, filter)
    across = _taps(box.left, box.width, stride, width, filter)
    line = np.zeros((stride + across.weights.shape[1]) * lanes, np.float32)
    row = np.empty(width * channels + lanes, np.float32)
    _blend(pixels, stride, lanes, down, across, line, row, channels, blended)
    if not is_direct:
        store_rounded(blended, out)


def is_plain_copy(box: Box, height: int, width: int) -> bool:
    return box[2:] == (height, width) and box.top % 1 == box.left % 1 == 0


def store_rounded(values: Array, out: Array) -> None:
    """A sharp filter overshoots at an edge, perhaps past the range of the integers."""
    if out.dtype.kind != "f":
        bounds = np.iinfo(out.dtype)
        values = np.rint(values, dtype=np.float64 if out.itemsize > 2 else None)
        values = values.clip(bounds.min, bounds.max)
    out[...] = values


def _nearest(start: float, length: float, count: int) -> Array | slice:
    if length == count and start % 1 == 0:
        return slice(int(start), int(start) + count)
    return (start + (np.arange(count) + 0.5) * (length / count)).astype(np.int64)


@cache
def _filter_table(name: str) -> Array:
    """The filter from its centre to where it ends, and then a zero."""
    reach = FILTERS.index(name)
    x = np.arange(reach * _STEPS + 2) / _STEPS
    if name == "bicubic":
        values = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    else:
        values = np.sinc(x) * np.sinc(x / 3) if name == "lanczos" else 1 - x
    return np.where(x < reach, values, 0)


def _taps(start: float, length: float, size: int, count: int, filter: str) -> _Taps:
    scale = length / count
    most = min(int(2 * FILTERS.index(filter) * max(scale, 1)) + 1, size)
    taps = _Taps(*np.empty((2, count), np.int64), np.zeros((count, most), np.float32))
    _weigh(_filter_table(filter), float(start), scale, size, taps)
    return taps


@kernel
def _weigh(table: Array, start: float, scale: float, size: int, taps: _Taps) -> None:
    most, stretch = len(taps.weights) // len(taps.firsts), max(scale, 1.0)
    reach = stretch * (len(table) // _STEPS)
    for k in range(len(taps.firsts)):
        centre = start + (k + 0.5) * scale
        first = min(max(i64(centre - reach + 0.5), 0), size - 1)
        count = max(min(i64(centre + reach + 0.5) - first, size - first, most), 1)
        weights, total = taps.weights[k * most : k * most + count], 0.0
        for j in range(count):
            place = abs(first + j + 0.5 - centre) * (_STEPS / stretch)
            at = min(i64(place), len(table) - 2)
            weight = table[at] + (table[at + 1] - table[at]) * (place - at)
            weights[j], total = f32(weight), total + weight
        for j in range(count):
            weights[j] = f32(weights[j] / total)
        taps.firsts[k], taps.counts[k] = first, count


@kernel
def _blend(
    pixels: Array,
    stride: int,
    lanes: Const[int],
    down: _Taps,
    across: _Taps,
    line: Array,
    row: Array,
    channels: int,
    out: Array,
) -> None:
    height, width = len(down.firsts), len(across.firsts)
    most_down, most_across = len(down.weights) // height, len(across.weights) // width
    left = across.firsts[0] * lanes
    used = line[left : (across.firsts[width - 1] + across.counts[width - 1]) * lanes]
    for y in range(height):
        for i in grid(len(used)):
            used[i] = 0
        for j in range(down.counts[y]):
            source = pixels[(down.firsts[y] + j) * stride * lanes + left :]
            weight = down.weights[y * most_down + j]
            for i in grid(len(used)):
                used[i] += weight * f32(source[i])
        for x in range(width):
            first, total = across.firsts[x] * lanes, splat(f32(0), lanes)
            # One count for all is quicker, but a weight of zero would spread a float's NaN.
            for j in range(most_across if type_of(pixels).size == 1 else across.counts[x]):
                share = across.weights[x * most_across + j]
                total += share * load_vector(line, first + j * lanes, lanes)
            store(row, x * channels, total)
        target = out[y * width * channels : (y + 1) * width * channels]
        for i in grid(len(target)):
            if type_of(out).size == 1:
                value = select(row[i] > 0, select(row[i] < 255, row[i], f32(255)), f32(0))
                target[i] = u8(bitcast(value + f32(_ROUNDER), i32))
            else:
                target[i] = row[i]
