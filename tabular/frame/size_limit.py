"""A limit on the size of a query's result, for callers with another way to treat a large one."""

from __future__ import annotations

from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame


class TooLargeError(Exception):
    """Its argument is the number of rows so far."""


def limit_size(query: LazyFrame, most_bytes: int) -> LazyFrame:
    """The query, to be run once. It raises `TooLargeError` if its rows stream past this size."""
    sizes: list[tuple[int, int]] = []

    def watch(batch: Frame) -> Frame:
        # A result that comes as one batch is in memory already.
        if sum(size for _, size in sizes) > most_bytes:
            raise TooLargeError(sum(rows for rows, _ in sizes))
        sizes.append((len(batch), batch.estimated_size()))
        return batch

    return query.map_batches(watch, streamable=True)
