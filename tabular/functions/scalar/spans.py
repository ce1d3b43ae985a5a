"""Slice bounds, by rules that serve both the characters of text and the items of lists.

A rule takes the length of each row and some counts, and gives where each run starts and stops.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tabular.column.take import accumulate_offsets, expand_spans
from tabular.devices.cpu import empty
from tabular.functions.scalar.arguments import FARTHEST
from tabular.jit import Array

Bounds: TypeAlias = tuple[Array, Array]


def offsets_of(sizes: Array) -> Array:
    """The offsets of rows that have these sizes."""
    offsets = empty(len(sizes) + 1, np.int64)
    offsets[1:] = sizes
    accumulate_offsets(offsets)
    return offsets


def parent_rows(offsets: Array) -> Array:
    """The row to which each item belongs."""
    return expand_spans(offsets, None, 0)


def cut(rule: str, sizes: Array, *counts: Array) -> Bounds:
    """The runs that a rule picks, kept inside their rows."""
    starts, stops = RULES[rule](sizes, *counts)
    starts = np.clip(starts, 0, sizes)
    return starts, np.clip(stops, starts, sizes)


def _slice(sizes: Array, offset: Array, length: Array | int = 2 * FARTHEST) -> Bounds:
    starts = np.where(offset < 0, sizes + offset, offset)
    return starts, starts + length


def _head(sizes: Array, count: Array) -> Bounds:
    return np.zeros(1, np.int64), np.where(count < 0, sizes + count, count)


def _tail(sizes: Array, count: Array) -> Bounds:
    return np.where(count < 0, -count, sizes - count), sizes


def _substring(sizes: Array, start: Array, length: Array | int = 2 * FARTHEST) -> Bounds:
    """From a position that counts from 1; a negative length runs backward from it."""
    near = np.where(start < 0, sizes + start, start - 1)
    return np.minimum(near, near + length), np.maximum(near, near + length)


def _between(sizes: Array, first: Array, last: Array) -> Bounds:
    """From one position to another, both included and counting from 1."""
    return np.where(first < 0, sizes + first, first - 1), np.where(last < 0, sizes + last + 1, last)


RULES: dict[str, Callable[..., Bounds]] = {
    "slice": _slice,
    "head": _head,
    "tail": _tail,
    "substring": _substring,
    "between": _between,
}
