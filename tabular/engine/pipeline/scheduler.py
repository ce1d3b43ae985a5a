"""The scheduler: runs a pipeline on all threads, in rounds.

Most pipelines end in one round. A sink ends a round early to hand on rows or to spill, and the
threads then go on from where they stopped.
"""

from __future__ import annotations

import threading
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from math import inf

from tabular.devices.pool import parallel_map
from tabular.devices.steps import ThreadState
from tabular.engine.pipeline.sources import Source
from tabular.formats.scan.block_source import Position
from tabular.jit import Array, Register, kernel
from tabular.plan import nodes
from tabular.plan.terms import Term


class Profile:
    """For EXPLAIN ANALYZE: the rows that each node gave, and the seconds of all its threads."""

    def __init__(self) -> None:
        self.rows: Counter[nodes.Plan] = Counter()
        self.seconds: dict[nodes.Plan, float] = {}
        self._adding = threading.Lock()

    def add(self, node: nodes.Plan, rows: int | None = None, seconds: float = 0) -> None:
        with self._adding:
            self.seconds[node] = self.seconds.get(node, 0) + seconds
            if rows is not None:
                self.rows[node] += rows

    @contextmanager
    def timing(self, node: nodes.Plan) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.add(node, seconds=time.perf_counter() - started)


class _Worker:
    state: ThreadState | None = None
    position: Array
    has_ended = False
    error: Exception | None = None

    @property
    def turn(self) -> int:
        return int(self.position[Position.TURN])


class Pipeline:
    """A source and the steps that operators add to it. It runs once, for the last of them."""

    def __init__(self, source: Source, profile: Profile | None = None) -> None:
        self.source, self.builder, self.profile = source, source.builder, profile
        #: About how many rows will reach the sink.
        self.rows: float = source.builder.program.rows
        #: A sink sets this to end the round, wherever each thread is.
        self.is_stopping = False
        self.has_ended = False
        #: What to give back when the pipeline ends.
        self.resources = ExitStack()
        self._workers = [_Worker() for _ in range(source.threads)]
        self._failed_turn = inf
        self._counters: dict[nodes.Plan, Register] = {}

    def _close(self) -> None:
        self._workers = []
        self.builder.program.close()
        self.resources.close()

    __del__ = _close  # it may never have run

    @property
    def has_failed(self) -> bool:
        """Whether an error is waiting for the rows before it."""
        return self._failed_turn < inf

    @property
    def states(self) -> list[ThreadState]:
        return [worker.state for worker in self._workers if worker.state]

    def count_rows(self, node: nodes.Plan, condition: Term | None = None) -> None:
        """For a profile, note that the current rows, or those that meet a test, are this node's."""
        if self.profile:
            builder, program = self.builder, self.builder.program
            owner, program.owner = program.owner, None
            total = self._counters[node] = program.record(0)
            program.add(_count, builder.count, condition and builder.holds(condition), total)
            program.owner = owner

    def rounds(
        self,
        start: Callable[[ThreadState], object],
        may_run: Callable[[ThreadState], bool] = bool,
    ) -> Generator[float]:
        """After each round, the turn of the first morsel that is not finished; at the end, `inf`.

        An error is raised only once all the rows before it have been through.
        """

        def run(worker: _Worker) -> None:
            if worker.state is None:
                if self.is_stopping or self.source.is_exhausted:
                    return
                state = ThreadState(self.builder.program, self.profile is not None)
                self.source.start(state)
                start(state)
                worker.position, worker.state = state[self.builder.position], state
            elif worker.turn > self._failed_turn or not may_run(worker.state):
                return
            self._run(worker, worker.state)

        self.builder.program.enlarge_blocks()
        try:
            self.resources.enter_context(self.source.progress())
            while True:
                self.is_stopping = False
                self.source.refill()
                parallel_map(run, [x for x in self._workers if not (x.has_ended or x.error)])
                unfinished = (x for x in self._workers if x.state and not x.has_ended)
                first = min(unfinished, key=lambda x: x.turn, default=None)
                self.has_ended = first is None
                yield inf if first is None else first.turn
                if first is None:
                    return
                if first.error:
                    raise first.error
        finally:
            if self.profile:
                self._add_to(self.profile)
            self._close()

    def _run(self, worker: _Worker, state: ThreadState) -> None:
        def should_stop() -> bool:
            return self.is_stopping or (self.has_failed and worker.turn > self._failed_turn)

        try:
            worker.has_ended = state.run(should_stop)
        except Exception as error:
            worker.error, self._failed_turn = error, min(self._failed_turn, worker.turn)
            self.source.close()

    def _add_to(self, profile: Profile) -> None:
        for state in self.states:
            assert state.seconds is not None
            for step, seconds in zip(state.program.steps, state.seconds.tolist(), strict=True):
                profile.add(step.owner, seconds=seconds)
            for node, total in self._counters.items():
                profile.add(node, rows=int(state[total][0]))


@kernel
def _count(count: Array, flags: Array | None, total: Array) -> None:
    for k in range(count[0]):
        total[0] += 1 if flags is None else int(flags[k])
