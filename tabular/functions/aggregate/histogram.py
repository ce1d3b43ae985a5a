"""The range and the equal-width histogram of a column, in one pass and bounded memory."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.concat import concat
from tabular.column.dictionary import decode
from tabular.column.layouts import nulls
from tabular.column.take import take, true_rows
from tabular.dtypes import DataType, DType
from tabular.functions.aggregate.definition import Sketch, Tally, aggregate
from tabular.functions.aggregate.sketches import (
    NESTED,
    MisraGries,
    SketchAggregate,
    as_column,
    record,
)
from tabular.functions.scalar.definition import FUNCTIONS
from tabular.jit import Array

Subject = Literal["values", "elements", "magnitudes", "lengths"]

_GRID_BITS = 12
_EXACT_IN_A_FLOAT = 2.0**53


@aggregate("sketch.range", order_sensitive=False)
class Range(SketchAggregate):
    """The least and the greatest of the column's subject, if it has any, and the NaNs apart."""

    def sketches(self, x: DataType) -> tuple[type[Sketch], ...]:
        return (Spread,)

    def finish(self, spread: Spread) -> Column:
        return record(extremes=spread.extremes, nans=spread.nans)


@aggregate("sketch.histogram", order_sensitive=True)
class Histogram(SketchAggregate):
    """At most this many bins of one width over the finite values. Integers get whole widths."""

    def __init__(self, bins: int) -> None:
        self.bins = bins

    def sketches(self, x: DataType) -> tuple[type[Sketch], ...]:
        return (Spread,) if isinstance(x, NESTED) else (Spread, MisraGries)

    def finish(self, spread: Spread, kept: MisraGries | None = None) -> Column:
        grid, kind = spread.grid, spread.extremes.type
        is_real = getattr(kind, "is_float", False) or isinstance(kind, types.Decimal)
        if grid is None:
            none = nulls(dtypes.float64 if is_real else kind, 0)
            return record(starts=none, counts=nulls(dtypes.int64, 0), is_exact=True)
        points, counts, is_exact = grid.points(), grid.counts, False
        if kept and not kept.slack and (exact := _positions(_measure(kept.values))) is not None:
            finite = np.isfinite(exact)  # every value was kept, so the grid is not needed
            points, counts, is_exact = exact[finite], kept.counts[finite], True
        low, high = grid.low, grid.high
        if is_real:
            shares = np.arange(self.bins) / self.bins
            starts = np.unique((low * (1 - shares) + high * shares).clip(low, high))
            labels, is_exact = as_column(starts), is_exact or low == high
        else:
            width = math.ceil((high - low + 1) / self.bins)
            assert isinstance(spread.extremes, FixedColumn)
            ends = spread.extremes.values.numpy()
            ticks = np.array(range(int(ends[0]), int(ends[1]) + 1, width)[: self.bins], ends.dtype)
            starts, labels = ticks.astype(np.float64), FixedColumn(kind, ticks)
            is_exact = is_exact or high - low < len(grid.counts)
            is_exact = is_exact and max(-low, high) < _EXACT_IN_A_FLOAT
        chosen = np.searchsorted(starts, points, side="right") - 1
        totals = np.bincount(chosen, counts, len(starts)).astype(np.int64)
        return record(starts=labels, counts=as_column(totals), is_exact=is_exact)


class Spread(NamedTuple):
    """`extremes` has two rows or none. The grid counts the finite values, if there are any."""

    extremes: Column
    nans: int
    grid: Grid | None
    rank: Callable[[Column], Array]

    @classmethod
    def of(cls, tally: Tally) -> Spread:
        is_plain = subject_of(tally.column.type) == "values"
        subject = _measure(take(tally.column, tally.first_rows) if is_plain else tally.column)
        counts, nans, grid = tally.counts if is_plain else None, 0, None
        if (points := _positions(subject)) is not None:
            if not (finite := np.isfinite(points)).all():
                is_nan = np.isnan(points)
                nans = int(is_nan.sum() if counts is None else counts[is_nan].sum())
                subject, points = take(subject, true_rows(~is_nan)), points[finite]
                counts = None if counts is None else counts[finite]
            grid = Grid.of(points, counts) if len(points) else None
        return cls(_find_extremes(subject, tally.rank), nans, grid, tally.rank)

    def merge(self, later: Spread) -> Spread:
        extremes = _find_extremes(concat([self.extremes, later.extremes]), self.rank)
        grid = self.grid.merge(later.grid) if self.grid and later.grid else self.grid or later.grid
        return Spread(extremes, self.nans + later.nans, grid, self.rank)


def _find_extremes(column: Column, rank: Callable[[Column], Array]) -> Column:
    if not len(column):
        return nulls(column.type, 0)
    ranks = rank(column)
    ends = take(column, np.array([ranks.argmin(), ranks.argmax()]))
    return decode(ends) if types.is_text(ends.type) else ends


class Grid(NamedTuple):
    """Counts of finite numbers in some thousands of cells, whose width is a power of two."""

    low: float
    high: float
    counts: Array

    @classmethod
    def of(cls, values: Array, weights: Array | None = None) -> Grid:
        low, high = float(values.min()), float(values.max())
        cells = _cells(values, _exponent(low, high))
        return cls(low, high, np.bincount(cells - cells.min(), weights).astype(np.int64))

    def merge(self, other: Grid) -> Grid:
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


def subject_of(kind: DataType) -> Subject:
    """What the range and the histogram of a column are about."""
    if isinstance(kind, types.List | types.Map) or kind is types.binary:
        return "lengths"
    dtype = kind.dtype if isinstance(kind, types.TensorType) else kind
    if isinstance(dtype, DType) and dtype.is_complex:
        return "magnitudes"
    return "values" if dtype is kind else "elements"


def _measure(column: Column) -> Column:
    """The subject of a column, or no rows if it has no order."""
    subject = subject_of(column.type)
    if subject == "values":
        is_wide = getattr(column.type, "precision", 0) > types.DECIMAL_DIGITS
        is_unordered = is_wide or column.type is types.null or isinstance(column.type, types.Struct)
        return nulls(types.null, 0) if is_unordered else column
    if subject == "lengths":
        spans = column if isinstance(column, ListColumn) else decode(column)
        return as_column(np.diff(spans.offsets.numpy()))
    assert isinstance(column, FixedColumn)
    elements = column.values.numpy().reshape(-1)
    return as_column(np.abs(elements) if subject == "magnitudes" else elements)


def _positions(column: Column) -> Array | None:
    """Numbers and the ticks of times as float64, or None for text."""
    if isinstance(column.type, types.Decimal):
        column = FUNCTIONS["any.cast"].apply(column, to=dtypes.float64)
    if not isinstance(column, FixedColumn):
        return None
    with np.errstate(invalid="ignore"):
        return column.values.numpy().astype(np.float64, copy=False)
