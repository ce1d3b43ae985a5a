"""The profile of a column, built from those of its batches."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np

from tabular.cli.profiling.sketches import DistinctSketch, Frequent, Grid, tally
from tabular.cli.profiling.values import hashes_of, measured, positions, subject_of
from tabular.column import Batch, Column, FixedColumn, types
from tabular.column.concat import concat
from tabular.column.take import take, true_rows
from tabular.devices.pool import parallel_stream
from tabular.dtypes import DataType
from tabular.engine.keys.normalisation import numbers
from tabular.frame.eager import Frame
from tabular.jit import Array
from tabular.plan.expr.constructors import col

T = TypeVar("T")

_SHARE_BYTES = 16 << 20
_SHARE_ROWS = 1 << 19
_EXACT_IN_A_FLOAT = 2.0**53
_NESTED = types.List | types.Map | types.Struct | types.TensorType


class Histogram(NamedTuple):
    """Bins of one width. Each runs from its start up to the next one's, and the last to the end."""

    starts: Column
    counts: Array
    is_exact: bool


@dataclass(frozen=True)
class ColumnProfile:
    """`extremes` has two rows: the least and the greatest of the column's subject, NaN apart."""

    type: DataType
    rows: int = 0
    nulls: int = 0
    nans: int = 0
    distinct: DistinctSketch = field(default_factory=lambda: DistinctSketch(np.zeros(0, np.uint64)))
    frequent: Frequent | None = None
    extremes: Column | None = None
    grid: Grid | None = None

    @property
    def distinct_count(self) -> int:
        return min(self.distinct.count, self.rows - self.nulls)

    def merged(self, other: ColumnProfile) -> ColumnProfile:
        return ColumnProfile(
            self.type,
            self.rows + other.rows,
            self.nulls + other.nulls,
            self.nans + other.nans,
            self.distinct.merged(other.distinct),
            _either(self.frequent, other.frequent, Frequent.merged),
            _either(self.extremes, other.extremes, lambda *both: _extremes(concat(both))),
            _either(self.grid, other.grid, Grid.merged),
        )

    def histogram(self, bins: int) -> Histogram | None:
        """At most this many bins over the finite values. Whole numbers get whole widths."""
        if self.grid is None or self.extremes is None:
            return None
        kind, low, high = self.extremes.type, self.grid.low, self.grid.high
        points, counts, is_exact = self._points(self.grid)
        if getattr(kind, "is_float", False) or isinstance(kind, types.Decimal):
            shares = np.arange(bins) / bins
            starts = np.unique((low * (1 - shares) + high * shares).clip(low, high))
            labels, is_exact = numbers(starts), is_exact or low == high
        else:
            width = math.ceil((high - low + 1) / bins)
            assert isinstance(self.extremes, FixedColumn)
            ends = self.extremes.values.numpy()
            ticks = np.array(range(int(ends[0]), int(ends[1]) + 1, width)[:bins], ends.dtype)
            starts, labels = ticks.astype(np.float64), FixedColumn(kind, ticks)
            is_exact = max(-low, high) < _EXACT_IN_A_FLOAT and (
                is_exact or high - low < len(self.grid.counts)
            )
        chosen = np.searchsorted(starts, points, side="right") - 1
        totals = np.bincount(chosen, counts, len(starts)).astype(np.int64)
        return Histogram(labels, totals, is_exact)

    def _points(self, grid: Grid) -> tuple[Array, Array, bool]:
        """The values themselves and their counts if all were kept, or else the grid's."""
        kept = self.frequent
        subject = None if kept is None or kept.slack else measured(kept.values)
        if kept is None or subject is None or (points := positions(subject)) is None:
            return grid.points(), grid.counts, False
        finite = np.isfinite(points)
        return points[finite], kept.counts[finite], True


def _either(left: T | None, right: T | None, merge: Callable[[T, T], T]) -> T | None:
    if left is None or right is None:
        return right if left is None else left
    return merge(left, right)


def profile_batches(
    batches: Iterator[Batch], kinds: dict[str, DataType], advance: Callable[[int], None]
) -> tuple[int, dict[str, ColumnProfile]]:
    """The number of rows, and each column's profile."""
    rows, profiles = 0, {name: ColumnProfile(kind) for name, kind in kinds.items()}

    def columns() -> Iterator[tuple[str, Column]]:
        nonlocal rows
        for batch in batches:
            for name, column in batch.columns.items():
                step = min(_SHARE_BYTES * len(column) // max(column.nbytes, 1), _SHARE_ROWS)
                step = max(step, 1 if isinstance(column, FixedColumn) else 1 << 10)
                for start in range(0, len(column), step):
                    yield name, column.slice(start, start + step)
            rows += len(batch)
            advance(len(batch))

    for name, part in parallel_stream(lambda pair: (pair[0], _profile(pair[1])), columns()):
        profiles[name] = profiles[name].merged(part)
    return rows, profiles


def _profile(column: Column) -> ColumnProfile:
    rows, nulls = len(column), column.null_count
    if nulls == rows:
        return ColumnProfile(column.type, rows, nulls)
    if nulls and column.valid is not None:
        column = take(column, true_rows(column.valid))
    column = column.with_validity(None)
    hashes = hashes_of(column)
    groups, first_rows = tally(hashes)
    hashes, counts = hashes[first_rows], np.bincount(groups)
    frequent = None
    if not isinstance(column.type, _NESTED):
        frequent = Frequent(column, hashes, counts, counts).trimmed(first_rows)
    if subject_of(column.type) == "values":
        nans, extremes, grid = _spread(measured(take(column, first_rows)), counts)
    else:
        nans, extremes, grid = _spread(measured(column), None)
    return ColumnProfile(
        column.type, rows, nulls, nans, DistinctSketch.of(hashes), frequent, extremes, grid
    )


def _spread(subject: Column | None, counts: Array | None) -> tuple[int, Column | None, Grid | None]:
    """The number of NaNs, the extremes and the grid of values that occur so many times each."""
    if not subject:
        return 0, None, None
    if (points := positions(subject)) is None:
        return 0, _extremes(subject), None
    if (finite := np.isfinite(points)).all():
        return 0, _extremes(subject), Grid.of(points, counts)
    is_nan = np.isnan(points)
    nans = int(is_nan.sum() if counts is None else counts[is_nan].sum())
    extremes = None if is_nan.all() else _extremes(take(subject, true_rows(~is_nan)))
    weights = None if counts is None else counts[finite]
    return nans, extremes, Grid.of(points[finite], weights) if finite.any() else None


def _extremes(column: Column) -> Column:
    if isinstance(column, FixedColumn) and not isinstance(column.type, types.Decimal):
        values = column.values.numpy()
        return take(column, np.array([values.argmin(), values.argmax()]))
    batch = Batch({"x": column})
    ends = Frame._of(batch, batch.schema).select(low=col("x").min(), high=col("x").max())._batch
    return concat([ends["low"], ends["high"]])
