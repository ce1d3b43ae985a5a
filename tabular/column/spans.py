"""String views: one kernel argument for the rows of a column and for the fields of a file."""

from __future__ import annotations

from typing import NamedTuple

from tabular.column.layouts import BytesColumn
from tabular.jit import Array, i64, kernel

#: The rows that one loop visits, few enough to stay in the cache for the next loop.
BLOCK = 256


class Spans(NamedTuple):
    """String `k` is `data[starts[k * step] + gap : stops[k * step]]`.

    A step picks one column from a grid of fields, and a gap passes over a delimiter.
    """

    data: Array
    starts: Array
    stops: Array
    step: int
    gap: int

    def take(self, rows: Array) -> Spans:
        at = rows * self.step
        return Spans(self.data, self.starts[at], self.stops[at], 1, self.gap)


def row_spans(column: BytesColumn) -> Spans:
    offsets = column.offsets.numpy()
    return Spans(column.data.numpy(), offsets, offsets[1:], 1, 0)


@kernel
def span_at(spans: Spans, k: int) -> tuple[int, int]:
    """The start and the stop of a string."""
    return i64(spans.starts[k * spans.step]) + spans.gap, i64(spans.stops[k * spans.step])
