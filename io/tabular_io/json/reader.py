"""Running a plan over one file, chunk by chunk, on all threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

from tabular.devices.pool import parallel_stream, thread_count
from tabular.errors import FormatError, TabularError
from tabular.formats.limits import Limits
from tabular.memory.workspace import Workspace
from tabular_io.json import seams
from tabular_io.json.chunk import Chunk, Place, Span, WrongGuess
from tabular_io.json.damage import Damage
from tabular_io.json.plan import Plan
from tabular_io.json.source import Source

R = TypeVar("R")

#: A chunk is this long, unless shorter ones are needed to give every thread a few. Each costs
#: about a millisecond under the GIL, and some five times its size in buffers.
CHUNK_BYTES = 1 << 22
_SHORTEST_CHUNK = 1 << 18


class Outcome(NamedTuple, Generic[R]):
    """What is left of a chunk once its buffers have gone back."""

    span: Span
    following: Place | None
    rows: int
    damaged: list[Damage]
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
        #: The first key that an object had twice, and its offset.
        self.repeated: tuple[str, int] | None = None

    def chunk(self, span: Span, workspace: Workspace, guessed: bool = False) -> Chunk:
        return Chunk(
            self._source, self._plan, span, self._limits, self._skipping, workspace, guessed
        )

    def run(
        self, work: Callable[[Chunk, Workspace], R], span: Span, guessed: bool = False
    ) -> Outcome[R]:
        """Do some work on one chunk, reporting nothing. Any thread may."""
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        with workspace.scope():
            chunk = self.chunk(span, workspace, guessed)
            repeated, rows = chunk.found.repeated, chunk.found.rows.count
            repeated = repeated and (repeated[0], chunk.base + repeated[1])
            result = work(chunk, workspace)
        self._idle.append(workspace)
        return Outcome(span, chunk.following, rows, chunk.damaged, repeated, result)

    def in_turn(self, work: Callable[[Chunk, Workspace], R], size: int) -> Iterator[Outcome[R]]:
        """Work on chunks of about this size from the start, reading nothing ahead."""
        place: Place | None = Place(self._source.start)
        while place:
            outcome = self._report(self.run(work, Span(place, place.offset + size)))
            yield outcome
            place = outcome.following

    def in_parallel(
        self, work: Callable[[Chunk, Workspace], R], scale: int = 1
    ) -> Iterator[Outcome[R]]:
        """Work on the whole file, in chunks `scale` times the usual size.

        A chunk's result is used only once its start has proved to be true.
        """

        def attempt(guess: tuple[Place | None, int]) -> tuple[int, Outcome[R] | None]:
            start, stop = guess
            if start is None or place is None or stop <= place.offset:
                return stop, None
            is_guess = start != place
            try:
                return stop, self.run(work, Span(start, stop), is_guess)
            except (WrongGuess, TabularError):
                if not is_guess:
                    raise
                return stop, None

        place: Place | None = Place(self._source.start)
        for stop, outcome in parallel_stream(attempt, self._guesses(scale * CHUNK_BYTES)):
            if place is None:
                break
            if place.offset < stop:
                if outcome is None or outcome.span.start != place:
                    outcome = self.run(work, Span(place, stop))
                place = outcome.following
                yield self._report(outcome)

    def _guesses(self, longest: int) -> Iterator[tuple[Place | None, int]]:
        """Each chunk's likely start, if there is one, and its stop."""
        source, in_array = self._source, self._plan.in_array
        size = min(max(source.size // (4 * thread_count()), _SHORTEST_CHUNK), longest)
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
        for number, bad in enumerate(outcome.damaged, self._records + 1):
            record = number + bad.good_before if self._plan.in_array else None
            self._reject(bad.error(self._source, record), bad.data)
        self._records += outcome.rows + len(outcome.damaged)
        self.repeated = self.repeated or outcome.repeated
        return outcome
