"""Gathering and dividing the stretches of a file into runs of about one size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Generic, NamedTuple, TypeVar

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


class Window(NamedTuple, Generic[T]):
    """The records of a `span` that start from offset `start` up to `stop`.

    A pass has proved that a record starts where the span does. Whoever reads a window further in
    walks there from that place, so no seam is ever a guess. Of such a window, `rows` is unknown.
    """

    span: T
    start: int
    stop: int
    rows: int | None

    @property
    def nbytes(self) -> int:
        return self.stop - self.start


def windows_in_runs(spans: Iterable[Window[T]], about_bytes: int | None) -> list[list[Window[T]]]:
    """Whole spans, gathered where they are small and divided where they are large."""
    windows = (window for span in spans for window in _divided(span, about_bytes))
    return list(runs_of(windows, lambda window: window.nbytes, about_bytes))


def extent_of(windows: Sequence[Window[T]]) -> tuple[int, int | None]:
    """The bytes of some windows, and their rows if those are known."""
    counts = [window.rows for window in windows]
    rows = None if None in counts else sum(filter(None, counts))
    return sum(window.nbytes for window in windows), rows


def _divided(whole: Window[T], about_bytes: int | None) -> list[Window[T]]:
    count = min(whole.nbytes // about_bytes, whole.rows or 1) if about_bytes else 1
    if count < 2:
        return [whole]
    bounds = (whole.start + whole.nbytes * k // count for k in range(count + 1))
    return [Window(whole.span, start, stop, None) for start, stop in pairwise(bounds)]
