"""The profile of each column of a table, from the engine's sketch aggregates."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from tabular.column import Batch, Column, ListColumn, StructColumn
from tabular.column.to_python import to_python
from tabular.dtypes import DataType
from tabular.engine.operators.hash_aggregate.sketching import sketch_batches
from tabular.functions.aggregate.sketches import NESTED
from tabular.plan.aggregate_terms import aggregate
from tabular.plan.terms import Reduce, Ref

_SPARK_BINS = 10
_CHART_BARS = 16


class Counts(NamedTuple):
    """The commonest values, or the starts of a histogram's bins, with the rows of each."""

    labels: Column
    counts: list[int]
    is_exact: bool

    def head(self, most: int) -> Counts:
        return Counts(self.labels.slice(0, most), self.counts[:most], self.is_exact)


class ColumnProfile(NamedTuple):
    """`extremes` has two rows: the least and the greatest of the column's subject, NaN apart."""

    type: DataType
    rows: int
    nulls: int
    nans: int
    distinct: int
    is_distinct_exact: bool
    extremes: Column | None
    frequent: Counts | None
    spark: Counts | None
    histogram: Counts | None


def profile_batches(
    batches: Iterator[Batch], kinds: dict[str, DataType], advance: Callable[[int], None]
) -> tuple[int, dict[str, ColumnProfile]]:
    """The number of rows, and each column's profile."""
    rows = 0

    def count_rows() -> Iterator[Batch]:
        nonlocal rows
        for batch in batches:
            yield batch
            rows += len(batch)
            advance(len(batch))

    wanted = {name: _aggregates_of(Ref(kind, name)) for name, kind in kinds.items()}
    results = map(_fields, sketch_batches(count_rows(), [*chain(*wanted.values())]))

    def profile(name: str) -> ColumnProfile:
        (values, distinct, is_exact), (extremes, nans), *rest = islice(results, len(wanted[name]))
        spark, bars, *top = (Counts(x, to_python(counts), exact) for x, counts, exact in rest)
        frequent = top[0] if top and values else None
        drawn = (spark, bars) if spark.counts else (None, None)
        figures = rows, rows - values, nans, distinct, is_exact
        return ColumnProfile(kinds[name], *figures, extremes or None, frequent, *drawn)

    return rows, {name: profile(name) for name in kinds}


def _aggregates_of(column: Ref) -> list[Reduce]:
    terms = [aggregate("sketch.distinct", column), aggregate("sketch.range", column)]
    terms += [aggregate("sketch.histogram", column, bins=n) for n in (_SPARK_BINS, _CHART_BARS)]
    if not isinstance(column.type, NESTED):
        terms.append(aggregate("sketch.frequent", column, k=_CHART_BARS))
    return [term for term in terms if isinstance(term, Reduce)]


def _fields(result: Column) -> list[Any]:
    assert isinstance(result, StructColumn)
    fields = result.fields.values()
    return [x.items if isinstance(x, ListColumn) else to_python(x)[0] for x in fields]
