"""The ranking window functions, as in SQL. They count from 1."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn
from tabular.column.take import gather
from tabular.dtypes import DataType
from tabular.functions.window.definition import SortedRows, WindowFunction, window_function
from tabular.jit import Array


class _Ranking(WindowFunction):
    dtype = dtypes.int64

    def result_type(self) -> DataType:
        return self.dtype

    def evaluate(self, rows: SortedRows) -> Column:
        return FixedColumn(self.dtype, self.rank(rows))

    def rank(self, rows: SortedRows) -> Any:
        raise NotImplementedError


@window_function("row_number", sql=["row_number"])
class RowNumber(_Ranking):
    """The row's place in its partition."""

    keeps_ties = False

    def rank(self, rows: SortedRows) -> Any:
        if rows.partition_count == 1:
            return np.arange(1, rows.length + 1)
        return rows.places - rows.bounds[0] + 1


@window_function("rank", sql=["rank"])
class Rank(_Ranking):
    """The row number of the first row that ties with this one."""

    def rank(self, rows: SortedRows) -> Any:
        return _rows_before(rows, 0) + 1


@window_function("last_rank")
class LastRank(_Ranking):
    """The row number of the last row that ties with this one."""

    def rank(self, rows: SortedRows) -> Any:
        return _rows_before(rows, 1)


@window_function("dense_rank", sql=["dense_rank", "rank_dense"])
class DenseRank(_Ranking):
    """The number of the row's peer group."""

    def rank(self, rows: SortedRows) -> Any:
        return rows.ties[0] - gather(rows.ties[0], rows.bounds[0]) + 1


@window_function("percent_rank", sql=["percent_rank"])
class PercentRank(_Ranking):
    """The share of the other rows that come before this one and its peers."""

    dtype = dtypes.float64

    def rank(self, rows: SortedRows) -> Any:
        return _rows_before(rows, 0) / np.maximum(rows.bounds[1] - rows.bounds[0] - 1, 1)


@window_function("cume_dist", sql=["cume_dist"])
class CumulativeDistribution(_Ranking):
    """The share of the rows that come before this one or tie with it."""

    dtype = dtypes.float64

    def rank(self, rows: SortedRows) -> Any:
        return _rows_before(rows, 1) / (rows.bounds[1] - rows.bounds[0])


@window_function("ntile", sql=["ntile"])
class Ntile(_Ranking):
    """The row's bucket. The first buckets hold one row more, where rows do not divide evenly."""

    def __init__(self, buckets: int) -> None:
        self.buckets = self.require_count(buckets)

    def rank(self, rows: SortedRows) -> Any:
        start, end = rows.bounds
        before = rows.places - start
        small, extra = np.divmod(end - start, min(self.buckets, max(rows.length, 1)))
        in_large = before < extra * (small + 1)
        return (
            np.where(in_large, before // (small + 1), (before - extra) // np.maximum(small, 1)) + 1
        )


def _rows_before(rows: SortedRows, step: int) -> Array:
    """The rows of the partition before each row's peer group, or before the one `step` later."""
    peers, starts = rows.ties
    return gather(starts, peers + step if step else peers) - rows.bounds[0]
