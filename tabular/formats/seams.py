"""A pass over files of records, by ranges of bytes that other processes take all at once.

Only the record before it tells for certain where a record starts. So the worker of each range
guesses, and its result counts only if the range before proves to end at that very place. Any other
range is done again from the true place, in a further round.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

from tabular.formats.distant import DistantFile, Outcome, on_files
from tabular.formats.file import File
from tabular.formats.protocol import ReadOptions, Spread
from tabular.thresholds import thresholds

R = TypeVar("R")
C = TypeVar("C")

_FEWEST_RANGES = 32
#: The stop of a file's last range.
END = 1 << 62


class Seam(NamedTuple):
    """Where a record starts. `is_nested` is for a format in which an offset does not say all."""

    offset: int
    is_nested: bool = False


class Course(NamedTuple, Generic[C]):
    """A file to pass over from its first record, and what the work needs to know of it."""

    file: DistantFile
    start: Seam
    context: C


class Range(NamedTuple, Generic[C]):
    """The records that start from `offset` up to `stop`.

    The first is at `start` and has `before` others in front of it. With no `start`, it is to be
    guessed, and `before` is 0.
    """

    context: C
    offset: int
    stop: int
    start: Seam | None
    before: int = 0


class Leg(NamedTuple, Generic[R]):
    """What was found in `records` records, from `start` up to the next; None if there is none."""

    start: Seam
    following: Seam | None
    records: int
    found: R


#: The work on one range. It gives None if it cannot make a guess, or sees that its guess is wrong.
Work = Callable[[File, ReadOptions, Range[C]], Leg[R] | None]


def range_bytes(files: Sequence[DistantFile]) -> int:
    return min(
        max(sum(f.size for f in files) // _FEWEST_RANGES, thresholds.worker_split_bytes[0]),
        thresholds.worker_split_bytes[1],
    )


def pass_over(
    spread: Spread, work: Work[C, R], courses: Sequence[Course[C]], options: ReadOptions, step: int
) -> list[Outcome[list[Leg[R]]]]:
    """For each file, its legs in order, or else its first error."""
    chains = [_Chain(course, step) for course in courses]
    while due := [(chain, k) for chain in chains for k in chain.due]:
        tasks = [(chain.file, chain.ranges[k]) for chain, k in due]
        for (chain, k), outcome in zip(due, on_files(spread, work, tasks, options), strict=True):
            chain.outcomes[k] = outcome
        for chain in chains:
            chain.check()
    return [chain.joined() for chain in chains]


class _Chain:
    """The ranges of one file. Those that are `due` have yet to be done, or done again."""

    def __init__(self, course: Course[Any], step: int) -> None:
        self.file, self._start, context = course
        first = self._start.offset
        offsets = range(first, self.file.size, step) if self.file.is_divisible else ()
        bounds = [first, *offsets[1:], END]
        self.ranges = [
            Range(context, offset, stop, self._start if offset == first else None)
            for offset, stop in pairwise(bounds)
        ]
        self.outcomes: dict[int, Outcome[Leg[Any] | None]] = {}
        self.due = list(range(len(self.ranges)))
        self._linked: list[Outcome[Leg[Any] | None]] = []

    def check(self) -> None:
        """Follow the seams. Past a broken one they are only likely, but worth trying at once."""
        self.due, self._linked = [], []
        place: Seam | None = self._start
        before = 0
        for k, extent in enumerate(self.ranges):
            if place is None and not self.due:
                return
            if place and place.offset >= extent.stop:  # one long record covers the range
                continue
            outcome = self.outcomes[k]
            if place is None or _holds(extent, outcome, place, before):
                self._linked.append(outcome)
            else:
                self.ranges[k] = extent._replace(start=place, before=before)
                self.due.append(k)
            leg = outcome.result
            place, before = (leg.following, before + leg.records) if leg else (None, before)

    def joined(self) -> Outcome[list[Leg[Any]]]:
        legs = [outcome.result for outcome in self._linked if outcome.result]
        rejects = [reject for outcome in self._linked for reject in outcome.rejects]
        return Outcome(legs, self._linked[-1].error, rejects)


def _holds(extent: Range[Any], outcome: Outcome[Leg[Any] | None], start: Seam, before: int) -> bool:
    """Whether an outcome is what the work gives from this start."""
    if (extent.start, extent.before) == (start, before):
        return True
    # The report of a bad record may have its number.
    return bool(outcome.result and outcome.result.start == start and not outcome.rejects)
