"""Mergeable sketches of a column: its distinct count, frequent values, range and histogram."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    StructColumn,
    types,
)
from tabular.column.concat import concat
from tabular.column.dictionary import decode
from tabular.column.hashing import compare_bytes, hash_bytes, mix
from tabular.column.layouts import nulls
from tabular.column.take import gather, take, true_rows
from tabular.dtypes import DataType, DType, from_numpy_dtype
from tabular.functions.aggregate.definition import AnyType, GroupedRows, aggregate
from tabular.functions.scalar.definition import FUNCTIONS
from tabular.jit import Array, kernel
from tabular.text.formatting import to_json

Subject = Literal["values", "elements", "magnitudes", "lengths"]
#: Gives the first row of each distinct hash, in order, and how many rows have it.
Tally = Callable[[Array], tuple[Array, Array]]

_NESTED = types.List | types.Map | types.Struct | types.TensorType
#: Distinct values are counted exactly below this, and beyond it with a standard error of 0.8%.
_KEPT_HASHES = 1 << 14
#: The values whose counts are kept, unless they are so long that they pass `_KEPT_BYTES`.
_KEPT_VALUES = 1 << 12
_KEPT_BYTES = 4 << 20
_GRID_BITS = 12
_EXACT_IN_A_FLOAT = 2.0**53


@aggregate("sketch.profile", order_sensitive=True)
class Summarise(AnyType):
    """A struct of the distinct count, the range and the `k` commonest values, from a `Profile`."""

    def __init__(self, k: int) -> None:
        self.k = k

    def result_type(self, x: DataType) -> DataType:
        return self._finish(Profile(x)).type

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        starts, order = rows.arrange()
        each = (self._finish(Profile.of(take(x, order[a:b]))) for a, b in pairwise(starts))
        return concat([nulls(self.bind(x.type), 0), *each])

    def _finish(self, profile: Profile) -> Column:
        values, counts, _ = profile.commonest(self.k)
        extremes = profile.extremes or measure_subject(nulls(profile.type, 0))
        lists = {"extremes": extremes, "values": values, "counts": _as_column(counts)}
        fields = {
            k: ListColumn(types.List(x.type), np.array([0, len(x)]), x) for k, x in lists.items()
        }
        return StructColumn({"distinct": _as_column(np.array([profile.distinct])), **fields}, 1)


class Counts(NamedTuple):
    """The commonest values, or the starts of a histogram's bins, with the rows of each."""

    labels: Column
    counts: Array
    is_exact: bool


class Profile(NamedTuple):
    """The state of the aggregate, whose size is bounded however many rows it has seen."""

    type: DataType
    rows: int = 0
    nulls: int = 0
    #: The k-minimum-values sketch: the more values there are, the smaller the smallest hashes.
    smallest: Array = np.zeros(0, np.uint64)
    frequent: MisraGries | None = None
    nans: int = 0
    #: The least and the greatest of the column's subject, NaN apart.
    extremes: Column | None = None
    grid: Grid | None = None

    @classmethod
    def of(cls, column: Column, tally: Tally | None = None) -> Profile:
        kind, rows, missing = column.type, len(column), column.null_count
        if missing == rows:
            return cls(kind, rows, missing)
        if missing and column.valid is not None:
            column = take(column, true_rows(column.valid))
        hashes = _hash_rows(column := column.with_validity(None))
        firsts, counts = (tally or tally_by_sorting)(hashes)
        hashes, frequent = hashes[firsts], None
        if not isinstance(kind, _NESTED):
            frequent = MisraGries(column, hashes, counts, counts).trim(firsts)
        if len(hashes) > _KEPT_HASHES:
            hashes = np.partition(hashes, _KEPT_HASHES)[:_KEPT_HASHES]
        if subject_of(kind) == "values":
            spread = _find_spread(measure_subject(take(column, firsts)), counts)
        else:
            spread = _find_spread(measure_subject(column), None)
        return cls(kind, rows, missing, np.sort(hashes), frequent, *spread)

    def merge(self, later: Profile) -> Profile:
        if not self.rows:
            return later
        both = np.sort(np.concatenate([self.smallest, later.smallest]))
        smallest = np.delete(both, np.flatnonzero(both[1:] == both[:-1]))[:_KEPT_HASHES]
        ends = [x for x in (self.extremes, later.extremes) if x]
        return Profile(
            self.type,
            self.rows + later.rows,
            self.nulls + later.nulls,
            smallest,
            self.frequent.merge(later.frequent) if self.frequent else later.frequent,
            self.nans + later.nans,
            _find_extremes(concat(ends)) if ends else None,
            self.grid.merge(later.grid) if self.grid else later.grid,
        )

    @property
    def is_distinct_exact(self) -> bool:
        return len(self.smallest) < _KEPT_HASHES

    @property
    def distinct(self) -> int:
        if self.is_distinct_exact:
            return len(self.smallest)
        estimate = round((_KEPT_HASHES - 1) * 2.0**64 / float(self.smallest[-1]))
        return min(estimate, self.rows - self.nulls)

    def commonest(self, k: int) -> Counts:
        """The `k` commonest values, less any that a forgotten value might outnumber."""
        if (kept := self.frequent) is None:
            return Counts(nulls(self.type, 0), np.zeros(0, np.int64), True)
        order = np.argsort(-kept.counts, kind="stable")[:k]
        order = order[kept.counts[order] > kept.slack]
        return Counts(take(kept.values, order), kept.counts[order], not kept.slack)

    def histogram(self, bins: int) -> Counts | None:
        """At most this many bins of one width over the finite values. Integers get whole widths."""
        if (grid := self.grid) is None or not isinstance(self.extremes, FixedColumn):
            return None
        kept, kind, low, high = self.frequent, self.extremes.type, grid.low, grid.high
        if (
            kept
            and not kept.slack
            and (exact := _positions(measure_subject(kept.values))) is not None
        ):
            finite = np.isfinite(exact)  # every value was kept, so the grid is not needed
            points, counts, is_exact = exact[finite], kept.counts[finite], True
        else:
            points, counts, is_exact = grid.points(), grid.counts, False
        if getattr(kind, "is_float", False) or isinstance(kind, types.Decimal):
            shares = np.arange(bins) / bins
            starts = np.unique((low * (1 - shares) + high * shares).clip(low, high))
            labels, is_exact = _as_column(starts), is_exact or low == high
        else:
            width = math.ceil((high - low + 1) / bins)
            ends = self.extremes.values.numpy()
            ticks = np.array(range(int(ends[0]), int(ends[1]) + 1, width)[:bins], ends.dtype)
            starts, labels = ticks.astype(np.float64), FixedColumn(kind, ticks)
            is_exact = is_exact or high - low < len(grid.counts)
            is_exact = is_exact and max(-low, high) < _EXACT_IN_A_FLOAT
        chosen = np.searchsorted(starts, points, side="right") - 1
        totals = np.bincount(chosen, counts, len(starts)).astype(np.int64)
        return Counts(labels, totals, is_exact)


def tally_by_sorting(hashes: Array) -> tuple[Array, Array]:
    _, firsts, counts = np.unique(hashes, return_index=True, return_counts=True)
    order = firsts.argsort()
    return firsts[order], counts[order]


def _find_spread(subject: Column, counts: Array | None) -> tuple[int, Column | None, Grid | None]:
    """The number of NaNs, the extremes and the grid of values that occur so many times each."""
    nans, grid = 0, None
    if (points := _positions(subject)) is not None:
        if not (finite := np.isfinite(points)).all():
            is_nan = np.isnan(points)
            nans = int(is_nan.sum() if counts is None else counts[is_nan].sum())
            subject, points = take(subject, true_rows(~is_nan)), points[finite]
            counts = None if counts is None else counts[finite]
        grid = Grid.of(points, counts) if len(points) else None
    return nans, _find_extremes(subject) if len(subject) else None, grid


def _find_extremes(column: Column) -> Column:
    if not isinstance(column, FixedColumn):
        text = decode(column)
        return take(text, np.array(_find_extreme_spans(text.offsets.numpy(), text.data.numpy())))
    values = column.values.numpy()
    if isinstance(column.type, types.Decimal):
        return take(column, np.lexsort((values[:, 0], values[:, 1].view(np.int64)))[[0, -1]])
    return take(column, np.array([values.argmin(), values.argmax()]))


@kernel
def _find_extreme_spans(offsets: Array, data: Array) -> tuple[int, int]:
    least = most = 0
    for i in range(len(offsets) - 1):
        least = i if _sorts_before(offsets, data, i, least) else least
        most = i if _sorts_before(offsets, data, most, i) else most
    return least, most


@kernel
def _sorts_before(offsets: Array, data: Array, i: int, j: int) -> bool:
    a, b = offsets[i], offsets[j]
    return compare_bytes(data, a, offsets[i + 1] - a, data, b, offsets[j + 1] - b) < 0


class MisraGries(NamedTuple):
    """The Misra-Gries sketch of the commonest values.

    When there are too many, all `weights` are lowered alike until enough reach zero. The `counts`
    are what was seen of a value while it was kept: short of the truth by `slack` at most.
    """

    values: Column
    hashes: Array
    counts: Array
    weights: Array
    slack: int = 0

    def merge(self, later: MisraGries | None) -> MisraGries:
        if later is None:
            return self
        hashes = np.concatenate([self.hashes, later.hashes])
        _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
        rows = np.sort(firsts)  # ties stay in the order in which the values came

        def add(*both: Array) -> Array:
            return np.bincount(firsts[groups], np.concatenate(both))[rows].astype(np.int64)

        counts, weights = add(self.counts, later.counts), add(self.weights, later.weights)
        values, slack = concat([self.values, later.values]), self.slack + later.slack
        return MisraGries(values, hashes[rows], counts, weights, slack).trim(rows)

    def trim(self, rows: Array) -> MisraGries:
        """Within its bounds, given the row of `values` that each hash stands for."""
        fitting = _KEPT_BYTES * len(self.values) // max(self.values.nbytes, 1)
        most = min(max(fitting, 16), _KEPT_VALUES)
        cut = int(np.partition(self.weights, -most - 1)[-most - 1]) if len(rows) > most else 0
        kept = np.flatnonzero(self.weights > cut)
        values = take(self.values, rows[kept])
        if types.is_text(values.type):
            values = decode(values)  # or it would keep a whole dictionary alive
        weights = self.weights[kept] - cut
        return MisraGries(values, self.hashes[kept], self.counts[kept], weights, self.slack + cut)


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

    def merge(self, other: Grid | None) -> Grid:
        if other is None:
            return self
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


def measure_subject(column: Column) -> Column:
    """The subject of a column, or no rows if it has no order."""
    subject = subject_of(column.type)
    if subject == "values":
        is_wide = getattr(column.type, "precision", 0) > types.DECIMAL_DIGITS
        is_unordered = is_wide or column.type is types.null or isinstance(column.type, types.Struct)
        return nulls(types.null, 0) if is_unordered else column
    if subject == "lengths":
        spans = column if isinstance(column, ListColumn) else decode(column)
        return _as_column(np.diff(spans.offsets.numpy()))
    assert isinstance(column, FixedColumn)
    elements = column.values.numpy().reshape(-1)
    return _as_column(np.abs(elements) if subject == "magnitudes" else elements)


def _positions(column: Column) -> Array | None:
    """Numbers and the ticks of times as float64, or None for text."""
    if isinstance(column.type, types.Decimal):
        column = FUNCTIONS["any.cast"].apply(column, to=dtypes.float64)
    if not isinstance(column, FixedColumn):
        return None
    with np.errstate(invalid="ignore"):
        return column.values.numpy().astype(np.float64, copy=False)


def _as_column(values: Array) -> FixedColumn:
    return FixedColumn(from_numpy_dtype(values.dtype), values)


def _hash_rows(column: Column) -> Array:
    """A uint64 for each row, the same in any batch. All NaNs are one value, as are both zeros."""
    match column:
        case DictionaryColumn() if len(column.dictionary) <= len(column):
            return gather(_hash_rows(column.dictionary), column.codes.numpy())
        case FixedColumn():
            data = _canonical(column.values.numpy()).reshape(-1).view(np.uint8)
            offsets = np.arange(len(column) + 1) * (len(data) // max(len(column), 1))
        case _:
            text: BytesColumn = decode(column) if types.is_text(column.type) else to_json(column)
            offsets, data = text.offsets.numpy(), text.data.numpy()
    hashes = np.empty(len(column), np.uint64)
    _hash_spans(offsets, data, hashes)
    return hashes


def _canonical(values: Array) -> Array:
    if values.dtype.kind in "biu":
        return values
    zero, nan = np.array([0, np.nan], values.dtype)
    with np.errstate(invalid="ignore"):
        canonical: Array = np.where(np.isnan(values), nan, values + zero)
    return canonical


@kernel
def _hash_spans(offsets: Array, data: Array, hashes: Array) -> None:
    for i in range(len(hashes)):
        hashes[i] = mix(0, hash_bytes(data, offsets[i], offsets[i + 1] - offsets[i]))
