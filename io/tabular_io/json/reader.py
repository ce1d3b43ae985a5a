"""Running a plan over one file, chunk by chunk, on all threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple, TypeAlias, TypeVar

from tabular.devices.pool import parallel_stream, thread_count
from tabular.errors import FormatError, TabularError
from tabular.formats.limits import Limits
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.json import seams
from tabular_io.json.chunk import Chunk, Place, Span, WrongGuess
from tabular_io.json.damage import Damage
from tabular_io.json.plan import Plan
from tabular_io.json.source import Source

R = TypeVar("R")
Work: TypeAlias = Callable[[Chunk, Workspace], R]

_SHORTEST_CHUNK = 1 << 18
# Each column of each chunk has a cost of its own, so wide records need longer chunks.
_FEWEST_RECORDS = 1024


class Outcome(NamedTuple, Generic[R]):
    """What is left of a chunk once its buffers have gone back."""

    span: Span
    following: Place | None
    rows: int
    damaged: list[Damage]
    misfits: list[Damage]
    #: A key that an object had twice, and its offset.
    repeated: tuple[str, int] | None
    result: R


class Reader:
    """Reads chunks of one file by one plan. A bad record goes to `reject`, in order."""

    def __init__(
        self,
        source: Source,
        plan: Plan,
        limits: Limits,
        skipping: bool,
        reject: Callable[[FormatError, bytes], None],
        record_size: int = 0,
    ) -> None:
        self._source, self._plan, self._limits = source, plan, limits
        self._skipping, self._reject, self._record_size = skipping, reject, record_size
        self._idle: list[Workspace] = []
        self._records = 0

    def again(self, work: Work[R], span: Span, workspace: Workspace | None = None) -> R:
        """Work on a chunk that has been walked before. Any thread may."""
        outcome = self._run(work, span, workspace=workspace)
        self._report_all(outcome.misfits if self._skipping else outcome.misfits + outcome.damaged)
        return outcome.result

    def _run(
        self, work: Work[R], span: Span, guessed: bool = False, workspace: Workspace | None = None
    ) -> Outcome[R]:
        with self._scope(workspace) as space:
            how = self._limits, self._skipping, space, guessed
            chunk = Chunk(self._source, self._plan, span, *how)
            repeated, rows = chunk.found.repeated, chunk.found.rows.count
            repeated = repeated and (repeated[0], chunk.base + repeated[1])
            result = work(chunk, space)
        return Outcome(span, chunk.following, rows, chunk.damaged, chunk.misfits, repeated, result)

    @contextmanager
    def _scope(self, given: Workspace | None) -> Iterator[Workspace]:
        try:
            workspace = given or self._idle.pop()
        except IndexError:
            workspace = Workspace()
        try:
            with workspace.scope():
                yield workspace
        finally:
            if workspace is not given:
                self._idle.append(workspace)

    def in_turn(self, work: Work[R], size: int) -> Iterator[Outcome[R]]:
        """Work on chunks of about this size from the start, reading nothing ahead."""
        place: Place | None = Place(self._source.start)
        while place:
            outcome = self._report(self._run(work, Span(place, place.offset + size)))
            yield outcome
            place = outcome.following

    def in_parallel(self, work: Work[R], scale: int = 1) -> Iterator[Outcome[R]]:
        """Work on the whole file, in chunks `scale` times the usual size.

        A chunk's result is used only once its start has proved to be true.
        """

        def attempt(guess: tuple[Place | None, int]) -> tuple[int, Outcome[R] | None]:
            start, stop = guess
            if start is None or place is None or stop <= place.offset:
                return stop, None
            is_guess = start != place
            try:
                return stop, self._run(work, Span(start, stop), is_guess)
            except (WrongGuess, TabularError):
                if not is_guess:
                    raise
                return stop, None

        place: Place | None = Place(self._source.start)
        for stop, outcome in parallel_stream(
            attempt, self._guesses(scale * thresholds.json_split_bytes)
        ):
            if place is None:
                break
            if place.offset < stop:
                if outcome is None or outcome.span.start != place:
                    outcome = self._run(work, Span(place, stop))
                place = outcome.following
                yield self._report(outcome)

    def _guesses(self, longest: int) -> Iterator[tuple[Place | None, int]]:
        """Each chunk's likely start, if there is one, and its stop."""
        source, in_array = self._source, self._plan.in_array
        shortest = max(_SHORTEST_CHUNK, _FEWEST_RECORDS * self._record_size)
        size = min(max(source.size // (4 * thread_count()), shortest), longest)
        start: Place | None = Place(source.start)
        offset = source.start + size
        while offset < source.size:
            if in_array:
                guess = seams.guess_item(source, offset, self._record_size)
            else:
                guess = seams.guess_value(source, offset)
            yield start, guess or offset
            start, offset = Place(guess, in_array) if guess else None, (guess or offset) + size
        yield start, source.size + 1

    def _report(self, outcome: Outcome[R]) -> Outcome[R]:
        self._report_all(outcome.damaged + outcome.misfits, self._records)
        self._records += outcome.rows + len(outcome.damaged)
        return outcome

    def _report_all(self, damaged: list[Damage], records_before: int | None = None) -> None:
        for offset, reason, data, rank in sorted(damaged, key=lambda bad: bad.offset):
            record = None
            if self._plan.in_array and records_before is not None and rank is not None:
                record = records_before + rank + 1
            self._reject(self._source.error(offset, reason, record), data)
