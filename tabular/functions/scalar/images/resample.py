"""Separable resampling with an antialiasing filter, as Pillow's `resize` does it.

This works in floats and rounds once. Rows are blended first, since that pass vectorises.
"""

from __future__ import annotations

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from tabular.jit import Array, Const, f32, i32, i64, kernel, u8
from tabular.jit.language import bitcast, fma, grid, load_vector, splat, store, type_of

FILTERS = ("nearest", "bilinear", "bicubic", "lanczos")
# A filter is a table with so many entries for each pixel of distance.
_STEPS = 1024
# Adding this to a small float leaves the nearest integer in its low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000
_LANES = 64
# Enough to halve an image bilinearly, which is the most that a JPEG's draft leaves to do.
_USUAL_TAPS = 5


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
        picked = pixels[_nearest(box.top, box.height, height)]
        out[...] = picked[:, _nearest(box.left, box.width, width), :channels]
        return
    if pixels.dtype != np.uint8:
        pixels = pixels.astype(np.float32, copy=False)
    is_direct = out.flags.c_contiguous and out.dtype in (pixels.dtype, np.float32)
    blended = out if is_direct else np.empty(out.shape, np.float32)
    _, stride, lanes = pixels.shape
    down = _taps(box.top, box.height, len(pixels), height, filter)
    across = _taps(box.left, box.width, stride, width, filter)
    lines = np.zeros((4, (stride + across.weights.shape[1]) * lanes), np.float32)
    rows = np.empty((4, width * channels + lanes), np.float32)
    # A weight of zero would spread a float's NaN.
    is_unrolled = across.weights.shape[1] == _USUAL_TAPS and pixels.dtype == np.uint8
    _blend(pixels, stride, lanes, is_unrolled, down, across, lines, rows, channels, blended)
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


@lru_cache(64)  # a dataset has a few usual sizes
def _taps(start: float, length: float, size: int, count: int, filter: str) -> _Taps:
    scale = length / count
    most = max(min(int(2 * FILTERS.index(filter) * max(scale, 1)) + 1, size), _USUAL_TAPS)
    firsts, counts = np.empty((2, count), np.int64)
    taps = _Taps(firsts, counts, np.zeros((count, most), np.float32))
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
    is_unrolled: Const[bool],
    down: _Taps,
    across: _Taps,
    lines: Array,
    rows: Array,
    channels: int,
    out: Array,
) -> None:
    """Four rows at a time, which share each weight. `lines` has them blended downward only."""
    height, width = len(down.firsts), len(across.firsts)
    most, line, row = len(across.weights) // width, len(lines) // 4, len(rows) // 4
    left = across.firsts[0] * lanes
    right = (across.firsts[width - 1] + across.counts[width - 1]) * lanes
    for y in range(0, height, 4):
        for k in range(min(4, height - y)):
            target = lines[k * line + left : k * line + right]
            _blend_down(pixels[left:], stride * lanes, down, y + k, target)
        for x in range(width):
            a = b = c = d = splat(f32(0), lanes)
            for j in range(_USUAL_TAPS if is_unrolled else across.counts[x]):
                weight = splat(across.weights[x * most + j], lanes)
                at = (across.firsts[x] + j) * lanes
                a = fma(weight, load_vector(lines, at, lanes), a)
                b = fma(weight, load_vector(lines, at + line, lanes), b)
                c = fma(weight, load_vector(lines, at + 2 * line, lanes), c)
                d = fma(weight, load_vector(lines, at + 3 * line, lanes), d)
            for place, total in enumerate((a, b, c, d)):
                store(rows, place * row + x * channels, total)
        for k in range(min(4, height - y)):
            _narrow(rows[k * row :], out[(y + k) * width * channels :][: width * channels])


@kernel
def _blend_down(pixels: Array, stride: int, down: _Taps, y: int, out: Array) -> None:
    weights = down.weights[y * (len(down.weights) // len(down.firsts)) :][: down.counts[y]]
    source = pixels[down.firsts[y] * stride :]
    if len(out) < _LANES:
        for i in range(len(out)):
            out[i] = 0
            for j in range(len(weights)):
                out[i] = fma(weights[j], f32(source[j * stride + i]), out[i])
        return
    for start in range(0, len(out), _LANES):
        i, total = min(start, len(out) - _LANES), splat(f32(0), _LANES)
        for j in range(len(weights)):
            values = f32(load_vector(source, j * stride + i, _LANES))
            total = fma(splat(weights[j], _LANES), values, total)
        store(out, i, total)


@kernel
def _narrow(values: Array, out: Array) -> None:
    for i in grid(len(out)):
        if type_of(out).size == 1:
            out[i] = u8(min(max(bitcast(values[i] + f32(_ROUNDER), i32) - _ROUNDER_BITS, 0), 255))
        else:
            out[i] = values[i]
