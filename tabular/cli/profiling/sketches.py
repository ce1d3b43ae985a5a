"""Summaries of bounded size. Two of a kind merge into the summary of both their inputs."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from tabular.column import Column, types
from tabular.column.concat import concat
from tabular.column.dictionary import decode
from tabular.column.take import take
from tabular.engine.keys.group_ids import number_groups
from tabular.engine.keys.normalisation import numbers
from tabular.jit import Array

#: Distinct values are counted exactly below this, and beyond it with a standard error of 0.8%.
KEPT_HASHES = 1 << 14
#: The values whose counts are kept, unless they are so long that they pass `_KEPT_BYTES`.
KEPT_VALUES = 1 << 12
_KEPT_BYTES = 4 << 20
_GRID_BITS = 12


def tally(hashes: Array) -> tuple[Array, Array]:
    """Each hash's group number, and the first row of each group."""
    if not len(hashes):
        return np.zeros(0, np.int32), np.zeros(0, np.int64)
    groups, first_rows = number_groups([numbers(hashes)], len(hashes))
    return groups.ids, first_rows


@dataclass(frozen=True)
class DistinctSketch:
    """The smallest hashes of the values. The more values there are, the smaller those get."""

    smallest: Array

    @classmethod
    def of(cls, unique_hashes: Array) -> DistinctSketch:
        if len(unique_hashes) > KEPT_HASHES:
            unique_hashes = np.partition(unique_hashes, KEPT_HASHES)[:KEPT_HASHES]
        return cls(np.sort(unique_hashes))

    def merged(self, other: DistinctSketch) -> DistinctSketch:
        both = np.sort(np.concatenate([self.smallest, other.smallest]))
        return DistinctSketch(np.delete(both, np.flatnonzero(both[1:] == both[:-1]))[:KEPT_HASHES])

    @property
    def is_exact(self) -> bool:
        return len(self.smallest) < KEPT_HASHES

    @property
    def count(self) -> int:
        if self.is_exact:
            return len(self.smallest)
        return round((KEPT_HASHES - 1) * 2.0**64 / float(self.smallest[-1]))


@dataclass(frozen=True)
class Frequent:
    """The commonest values, by the method of Misra and Gries.

    When there are too many, all `weights` are lowered alike until enough reach zero. The `counts`
    are what was seen of a value while it was kept: short of the truth by `slack` at most.
    """

    values: Column
    hashes: Array
    counts: Array
    weights: Array
    slack: int = 0

    def trimmed(self, rows: Array) -> Frequent:
        """Within its bounds, given the row of `values` that each hash stands for."""
        fitting = _KEPT_BYTES * len(self.values) // max(self.values.nbytes, 1)
        most = min(max(fitting, 16), KEPT_VALUES)
        cut = int(np.partition(self.weights, -most - 1)[-most - 1]) if len(rows) > most else 0
        kept = np.flatnonzero(self.weights > cut)
        values = take(self.values, rows[kept])
        if types.is_text(values.type):
            values = decode(values)  # or it would keep a whole dictionary alive
        weights = self.weights[kept] - cut
        return Frequent(values, self.hashes[kept], self.counts[kept], weights, self.slack + cut)

    def merged(self, other: Frequent) -> Frequent:
        hashes = np.concatenate([self.hashes, other.hashes])
        groups, rows = tally(hashes)

        def summed(mine: Array, theirs: Array) -> Array:
            return np.bincount(groups, np.concatenate([mine, theirs])).astype(np.int64)

        counts, weights = summed(self.counts, other.counts), summed(self.weights, other.weights)
        values = concat([self.values, other.values])
        both = Frequent(values, hashes[rows], counts, weights, self.slack + other.slack)
        return both.trimmed(rows)

    def commonest(self, most: int) -> tuple[Column, Array]:
        """Values and their counts, leaving out any that a forgotten value might outnumber."""
        order = np.argsort(-self.counts, kind="stable")[:most]
        order = order[self.counts[order] > self.slack]
        return take(self.values, order), self.counts[order]


@dataclass(frozen=True)
class Grid:
    """Counts of finite numbers in some thousands of cells, whose width is a power of two."""

    low: float
    high: float
    counts: Array

    @classmethod
    def of(cls, values: Array, weights: Array | None = None) -> Grid:
        low, high = float(values.min()), float(values.max())
        cells = _cells(values, _exponent(low, high))
        return cls(low, high, np.bincount(cells - cells.min(), weights).astype(np.int64))

    def merged(self, other: Grid) -> Grid:
        # Each cell lies within one cell of any wider grid, so no count is misplaced.
        points = np.concatenate([self.points(), other.points(), [self.high, other.high]])
        return Grid.of(points, np.concatenate([self.counts, other.counts, [0, 0]]))

    def points(self) -> Array:
        """The least number that each cell may hold."""
        exponent = _exponent(self.low, self.high)
        cells = _cells(np.array([self.low]), exponent) + np.arange(len(self.counts))
        with np.errstate(over="ignore"):
            starts: Array = np.ldexp(cells.astype(np.float64), exponent)
        return starts.clip(self.low, self.high)


def _exponent(low: float, high: float) -> int:
    """That of the width of a cell, which is no finer than the floats themselves."""
    spread = math.frexp(high / 2 - low / 2 or math.ulp(0))[1] + 1 - _GRID_BITS
    return max(spread, math.frexp(math.ulp(max(-low, high)))[1])


def _cells(values: Array, exponent: int) -> Array:
    cells: Array = np.floor(np.ldexp(values, -exponent))
    return cells.astype(np.int64)
