"""Coalescing small splits into runs of about one size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def runs_of(
    items: Iterable[T], size: Callable[[T], int], about_bytes: int | None
) -> Iterator[list[T]]:
    """The items in order, in runs that come nearest to a size; with None, in one run.

    >>> list(runs_of([4, 4, 4, 30, 1], int, 10))
    [[4, 4, 4], [30], [1]]
    """
    run: list[T] = []
    total = 0
    for item in items:
        nbytes = size(item)
        if run and about_bytes is not None and total + nbytes / 2 > about_bytes:
            yield run
            run, total = [], 0
        run.append(item)
        total += nbytes
    if run:
        yield run
