"""The chart model: what is to be drawn, as small arrays and as text that is safe to show."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tabular.jit import Array

DAY = 86_400


class Axis(NamedTuple):
    """A position is a number, its log10, seconds since 1970 or midnight, or an index of `names`."""

    label: str
    kind: Literal["number", "whole", "log", "time", "clock", "category"] = "number"
    zone: str | None = None
    names: Sequence[str] = ()

    @property
    def baseline(self) -> float:
        """Where a histogram's bars start: at no rows or, on a log axis, at half a row."""
        return math.log10(0.5) if self.kind == "log" else 0.0

    def range_around(self, position: float) -> tuple[float, float]:
        """The ends of an axis that has only one value to show."""
        margin = max(abs(position) / 20, self.kind == "whole") or 1
        if self.kind in ("time", "clock"):
            margin = 2 * DAY if self.kind == "time" and position % DAY == 0 else 120
        return position - margin, position + margin


class Trace(NamedTuple):
    """One series, in which NaN is a gap.

    A histogram's `x` are its edges. An image is its `shade`, and `x` and `y` are its outer edges.
    """

    label: str
    x: Array
    y: Array
    shade: Array | None = None


class Chart(NamedTuple):
    kind: Literal["line", "scatter", "bar", "hist", "image"]
    x: Axis
    y: Axis
    traces: Sequence[Trace]
    #: What was reduced or left out, which the picture must own up to.
    notes: Sequence[str] = ()
    #: What the legend or the colour bar is of.
    color: str = ""
    #: Whether a point stands for a cell of a grid, and whether its shade is that cell's rows.
    is_binned: bool = False
    is_density: bool = False
    title: str = ""

    @property
    def is_empty(self) -> bool:
        return all(np.isnan(trace.y).all() for trace in self.traces)

    @property
    def has_legend(self) -> bool:
        return len(self.traces) > 1 or any(self.color and x.shade is None for x in self.traces)


def lone_points(y: Array) -> Array:
    """Flags the values with a gap on both sides, which no line would show."""
    present = np.pad(~np.isnan(y), 1)
    lone: Array = present[1:-1] & ~present[:-2] & ~present[2:]
    return lone


def shrink_image(image: Array, rows: int, columns: int) -> Array:
    """An image within this size. Colours are averaged, and a heat map keeps its peaks."""
    low = high = image
    for axis, most in enumerate((rows, columns)):
        if (size := image.shape[axis]) <= most:
            continue
        starts = np.arange(most) * size // most
        if image.ndim == 3:
            sizes = np.diff(starts, append=size).reshape(-1, *[1] * (2 - axis))
            low = high = np.add.reduceat(low, starts, axis) / sizes
        else:
            low, high = np.fmin.reduceat(low, starts, axis), np.fmax.reduceat(high, starts, axis)
    return low if low is high else peaks(low, high)


def peaks(low: Array, high: Array) -> Array:
    """Of each block's least and greatest, the one that is further from what is usual."""
    if np.isnan(low).all():
        return low
    usual = np.nanmedian(low / 2 + high / 2)
    return np.where(usual - low > high - usual, low, high)
