"""A scan as the source of a compiled pipeline: threads claim its morsels, and visit their blocks.

The pipeline asks for each column where it first needs it, and only for the rows still left there.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tabular.column.vectors import Vector
from tabular.devices.pool import thread_count
from tabular.devices.steps import Flow, StepProgram, ThreadState
from tabular.jit import Array, Register, kernel
from tabular.jit.language import atomic_add
from tabular.progress import Progress


class Position(IntEnum):
    """The words that say where a block is."""

    MORSEL = 0
    #: The block's first row, counted from the start of its morsel.
    START = 1
    SIZE = 2
    MORSEL_SIZE = 3
    #: How many morsels were claimed before this one.
    TURN = 4


class BlockRows(NamedTuple):
    """Some rows of the source's current block."""

    #: A record of `Position`s.
    position: Register
    #: Their places in the block, as rising int32s; None for all of them.
    selection: Register | None
    #: A record of one word: how many there are. It is never 0.
    count: Register  # type: ignore[assignment]


class BlockSource(ABC):
    """The rows in order, in morsels of `morsel_rows` (int64) each.

    A thread visits the blocks of a morsel in order, but may leave it early, and takes morsels in
    any order. A column's steps run at most once for a block, and for many blocks not at all.
    """

    morsel_rows: Array

    @abstractmethod
    def load(self, program: StepProgram, name: str, rows: BlockRows) -> Vector:
        """Add the steps that give these rows of a column, good until the source's next block."""

    def bounds(self, name: str) -> tuple[Array, Array] | None:
        """The lowest and the highest `ordinal` in each morsel, as uint64, leaving out nulls.

        It is for a column of one number a row. Where nothing is known, they are 0 and all ones.
        """
        return None

    def is_repetitive(self, name: str) -> bool:
        """Whether a column of text has few enough values that it is best kept as a dictionary."""
        return False


class MorselQueue:
    """The first step of a program: it claims the morsels in `order`, and gives their blocks."""

    def __init__(self, program: StepProgram, morsel_rows: Array, order: Array) -> None:
        self.order = order
        self.rows = BlockRows(program.record(*[0] * len(Position)), None, program.record(0))
        self.claims = program.register(np.int64)
        self._shared = np.array([0, len(order)], np.int64)
        block = program.block_limit, self.rows.position, self.rows.count
        program.add(_next_block, morsel_rows, order, self.claims, *block)

    def share(self, state: ThreadState) -> None:
        """Let a thread claim any of the morsels that no other has."""
        state[self.claims] = self._shared

    def assign(self, state: ThreadState, start: int, stop: int) -> None:
        """Give a thread just the morsels `order[start:stop]`."""
        state[self.claims] = np.array([start, stop], np.int64)

    @property
    def is_empty(self) -> bool:
        """Whether all the shared morsels have been claimed."""
        return bool(self._shared[0] >= self._shared[1])

    def progress(self) -> Progress:
        """The shared morsels as work. Each thread is still on the last that it claimed."""
        shared, running = self._shared, thread_count()
        return Progress(total=len(self.order), done=lambda: max(int(shared[0]) - running, 0))

    def close(self) -> None:
        """Let no more of the shared morsels be claimed."""
        self._shared[1] = 0


@kernel
def _next_block(
    morsel_rows: Array, order: Array, claims: Array, limit: Array, position: Array, count: Array
) -> int:
    start = position[Position.START] + position[Position.SIZE]
    while start >= position[Position.MORSEL_SIZE]:
        claimed = atomic_add(claims, 0, 1)
        if claimed >= claims[1]:
            return Flow.BACK
        position[Position.MORSEL], position[Position.TURN], start = order[claimed], claimed, 0
        position[Position.MORSEL_SIZE] = morsel_rows[order[claimed]]
    size = min(position[Position.MORSEL_SIZE] - start, limit[0])
    position[Position.START], position[Position.SIZE], count[0] = start, size, size
    return Flow.MORE
