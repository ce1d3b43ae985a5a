"""Approximate aggregates from mergeable sketches: the distinct count and the frequent values."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.column import Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.concat import concat
from tabular.column.dictionary import decode
from tabular.column.take import take
from tabular.dtypes import DataType, from_numpy_dtype
from tabular.functions.aggregate.definition import AnyType, Sketch, Tally, aggregate
from tabular.jit import Array

NESTED = types.List | types.Map | types.Struct | types.TensorType
#: Distinct values are counted exactly below this, and beyond it with a standard error of 0.8%.
_KEPT_HASHES = 1 << 14
#: The values whose counts are kept, unless they are so long that they pass `_KEPT_BYTES`.
_KEPT_VALUES = 1 << 12
_KEPT_BYTES = 4 << 20
_RESULT_TYPES: dict[tuple[str, DataType], DataType] = {}


class SketchAggregate(AnyType):
    """Its result is a struct, whose type is found by finishing the sketches of no values."""

    def result_type(self, x: DataType) -> DataType | None:
        if (key := (self.name, x)) not in _RESULT_TYPES:  # a wide table asks thousands of times
            empty = (sketch.of(Tally.empty(x)) for sketch in self.sketches(x))
            _RESULT_TYPES[key] = self.finish(*empty).type
        return _RESULT_TYPES[key]


@aggregate("sketch.distinct", order_sensitive=False)
class ApproximateDistinct(SketchAggregate):
    """The number of values, and of distinct ones."""

    def sketches(self, x: DataType) -> tuple[type[Sketch], ...]:
        return (MinimumValues,)

    def finish(self, sketch: MinimumValues) -> Column:
        count, is_exact = len(sketch.smallest), len(sketch.smallest) < _KEPT_HASHES
        if not is_exact:
            count = round((_KEPT_HASHES - 1) * 2.0**64 / float(sketch.smallest[-1]))
        return record(values=sketch.rows, distinct=min(count, sketch.rows), is_exact=is_exact)


@aggregate("sketch.frequent", order_sensitive=True)
class FrequentValues(SketchAggregate):
    """The `k` commonest values, less any that a forgotten value might outnumber."""

    def __init__(self, k: int) -> None:
        self.k = k

    def sketches(self, x: DataType) -> tuple[type[Sketch], ...]:
        return (MisraGries,)

    def finish(self, sketch: MisraGries) -> Column:
        order = np.argsort(-sketch.counts, kind="stable")[: self.k]
        order = order[sketch.counts[order] > sketch.slack]
        values, counts = take(sketch.values, order), as_column(sketch.counts[order])
        return record(values=values, counts=counts, is_exact=not sketch.slack)


def as_column(values: Array) -> FixedColumn:
    return FixedColumn(from_numpy_dtype(values.dtype), values)


def record(**fields: Column | int) -> Column:
    """One row of a struct, in which each column becomes a list."""

    def as_row(x: Column | int) -> Column:
        if isinstance(x, Column):
            return ListColumn(types.List(x.type), np.array([0, len(x)]), x)
        return as_column(np.array([x]))

    return StructColumn({name: as_row(x) for name, x in fields.items()}, 1)


class MinimumValues(NamedTuple):
    """The k-minimum-values sketch: the more values there are, the smaller the smallest hashes."""

    smallest: Array
    rows: int

    @classmethod
    def of(cls, tally: Tally) -> MinimumValues:
        hashes = tally.hashes
        if len(hashes) > _KEPT_HASHES:
            hashes = np.partition(hashes, _KEPT_HASHES)[:_KEPT_HASHES]
        return cls(np.sort(hashes), len(tally.column))

    def merge(self, later: MinimumValues) -> MinimumValues:
        both = np.sort(np.concatenate([self.smallest, later.smallest]))
        unique = np.delete(both, np.flatnonzero(both[1:] == both[:-1]))
        return MinimumValues(unique[:_KEPT_HASHES], self.rows + later.rows)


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

    @classmethod
    def of(cls, tally: Tally) -> MisraGries:
        return cls(tally.column, tally.hashes, tally.counts, tally.counts)._trim(tally.first_rows)

    def merge(self, later: MisraGries) -> MisraGries:
        hashes = np.concatenate([self.hashes, later.hashes])
        _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
        rows = np.sort(firsts)  # ties stay in the order in which the values came

        def add(*both: Array) -> Array:
            return np.bincount(firsts[groups], np.concatenate(both))[rows].astype(np.int64)

        counts, weights = add(self.counts, later.counts), add(self.weights, later.weights)
        values, slack = concat([self.values, later.values]), self.slack + later.slack
        return MisraGries(values, hashes[rows], counts, weights, slack)._trim(rows)

    def _trim(self, rows: Array) -> MisraGries:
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
