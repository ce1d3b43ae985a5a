"""A pipeline's source: a table in memory, a scan that decodes blocks, or a stream of morsels."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice

import numpy as np

from tabular import dtypes
from tabular.column import Batch, Schema
from tabular.devices.pool import thread_count
from tabular.devices.steps import Flow, StepProgram, ThreadState
from tabular.engine.pipeline.builder import PipelineBuilder
from tabular.engine.pipeline.values import RowNumbers, ScannedValue, StoredTable
from tabular.formats.protocol import Morsel, run_morsel
from tabular.formats.scan.block_source import BlockRows, BlockSource, MorselQueue, Position
from tabular.jit import Array, kernel
from tabular.memory.workspace import Workspace
from tabular.plan import nodes
from tabular.thresholds import thresholds

#: A pipeline numbers the rows of a table as int32.
MOST_TABLE_ROWS = (1 << 31) - 1

_MORSELS_FOR_A_THREAD = 8


class Source(ABC):
    """The start of a program, which gives the blocks of its morsels."""

    builder: PipelineBuilder
    #: How many threads can be of use.
    threads: int

    def start(self, state: ThreadState) -> None:  # noqa: B027
        """Let a new thread take morsels."""

    def refill(self) -> None:  # noqa: B027
        """Prepare the next round, while no thread is running."""

    def progress(self) -> AbstractContextManager[object]:
        return nullcontext()

    @property
    @abstractmethod
    def is_exhausted(self) -> bool: ...

    @abstractmethod
    def close(self) -> None:
        """Give out no more morsels."""


class _QueuedSource(Source):
    """Morsels of known sizes, which are claimed in compiled code."""

    def __init__(self, program: StepProgram, morsel_rows: Array, order: Array) -> None:
        self._queue = MorselQueue(program, morsel_rows, order)
        self.builder = PipelineBuilder(program, self._queue.rows)
        self.threads = max(min(len(order), thread_count()), 1)

    def start(self, state: ThreadState) -> None:
        self._queue.share(state)

    def progress(self) -> AbstractContextManager[object]:
        return self._queue.progress()

    @property
    def is_exhausted(self) -> bool:
        return self._queue.is_empty

    def close(self) -> None:
        self._queue.close()


def new_program(node: nodes.Plan | None, rows: int) -> StepProgram:
    program = StepProgram(rows)
    program.owner = node
    return program


def table_source(node: nodes.Plan | None, batch: Batch, fan_out: float = 1) -> Source:
    """`fan_out` is about how many rows each of these will become."""
    least = max(int(thresholds.least_morsel_rows / max(fan_out, 1)), 1)
    even = len(batch) // (_MORSELS_FOR_A_THREAD * thread_count())
    size = min(max(even, least), thresholds.most_morsel_rows)
    whole, rest = divmod(len(batch), size)
    sizes = np.array([size] * whole + [rest] * (rest > 0), np.int64)
    program = new_program(node, int(len(batch) * max(fan_out, 1)))
    source = _QueuedSource(program, sizes, np.arange(len(sizes)))
    builder = source.builder
    table = StoredTable(batch, RowNumbers(dtypes.int32, size), builder.levels.source, size)
    builder.scope = table.values({name: x.type for name, x in batch.columns.items()})
    return source


def scan_source(node: nodes.Scan, blocks: BlockSource, order: Array) -> Source:
    """The morsels with these numbers, in this order."""
    program = new_program(node, int(blocks.morsel_rows.sum()))
    source = _QueuedSource(program, blocks.morsel_rows, order)
    source.builder.scope = {
        name: ScannedValue(kind, blocks, name) for name, kind in node.schema.items()
    }
    return source


class MorselSource(Source):
    """Morsels that Python makes, of about `rows` rows in all.

    Taking one from a stream that `runs_pipelines` may be long work for all threads, so those are
    taken between rounds.
    """

    def __init__(
        self,
        node: nodes.Plan | None,
        schema: Schema,
        morsels: Iterator[Morsel],
        rows: int,
        runs_pipelines: bool,
    ) -> None:
        program = new_program(node, rows)
        program.add_python(self._next_morsel, each_block=False)
        block = BlockRows(program.record(*[0] * len(Position)), None, program.record(0))
        program.add(_cut_block, program.block_limit, block.position, block.count)
        self.builder, self.threads = PipelineBuilder(program, block), thread_count()
        self._morsels, self._runs_pipelines = morsels, runs_pipelines
        self._ready: deque[Morsel] = deque()
        self._taken, self._has_ended, self._taking = 0, False, threading.Lock()
        self._table = StoredTable(None, RowNumbers(dtypes.int32, 0), self.builder.levels.source, 0)
        self.builder.scope = self._table.values(schema)

    def refill(self) -> None:
        if self._runs_pipelines and not self._ready and not self._has_ended:
            self._ready += islice(self._morsels, wanted := 4 * thread_count())
            self._has_ended = len(self._ready) < wanted

    @property
    def is_exhausted(self) -> bool:
        return self._has_ended and not self._ready

    def close(self) -> None:
        self._has_ended = True
        self._ready.clear()

    def _next_morsel(self, state: ThreadState) -> Flow:
        position = state[self.builder.position]
        with self._taking:
            position[:] = 0
            position[Position.MORSEL] = position[Position.TURN] = self._taken
            if (morsel := self._take()) is None:
                return Flow.BACK if self._has_ended else Flow.PAUSE
            self._taken += 1
        batch = run_morsel(morsel, state.local.setdefault(Workspace, Workspace()))
        self._table.hold(state, batch)
        position[Position.MORSEL_SIZE] = len(batch)
        return Flow.MORE

    def _take(self) -> Morsel | None:
        if self._runs_pipelines or self._has_ended:
            return self._ready.popleft() if self._ready else None
        morsel = next(self._morsels, None)
        self._has_ended = morsel is None
        return morsel


@kernel
def _cut_block(limit: Array, position: Array, count: Array) -> int:
    position[Position.START] += position[Position.SIZE]
    size = min(position[Position.MORSEL_SIZE] - position[Position.START], limit[0])
    position[Position.SIZE], count[0] = size, size
    return Flow.MORE if size else Flow.BACK
