"""Step programs: kernels that compiled code calls in turn, block after block, without the GIL.

Each step is compiled by itself and has its arguments bound once, so a new pipeline compiles only
its expressions. Threads share the steps, and each has its own registers. Python is called only for
what a kernel cannot do, such as reading a file or growing a table.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from time import perf_counter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tabular.caching import cached_property
from tabular.devices.host_memory import empty
from tabular.devices.pool import stop_if_interrupted
from tabular.jit import Array, Kernel, KernelFault, Register, kernel
from tabular.jit.compiled import FAULT_WORDS
from tabular.jit.kernels import BoundCall
from tabular.jit.language import address_of, call_bound, clock_ticks
from tabular.thresholds import thresholds

#: A step's own vectors have room for this many more rows, so that its loops can end in whole
#: strides. The vectors that it is given may not.
PADDING = 64
#: `enlarge_blocks` makes a block at most this many times larger.
MOST_ENLARGED = 4

_RESULT = FAULT_WORDS
_ALIGNMENT = 64
_VECTOR_BYTES = 1 << 18
_BYTE, _INT64 = np.dtype(np.uint8), np.dtype(np.int64)
# Steps times rows between two looks for Ctrl-C: some milliseconds, or else it is cut down.
_WORK_IN_A_CALL = 1 << 22
_SECONDS_TO_CHARGE = 1e-5
_FIRST_CALLS = 64
_SECONDS_IN_A_CALL = 0.02


class Flow(IntEnum):
    """What a step asks for. One that returns nothing means `NEXT`."""

    #: Pass the block on to the next step.
    NEXT = 0
    #: Drop the block, and go back to the last step that said `MORE`. With none, the program ends.
    BACK = 1
    #: Pass the block on, and call this step again when it has been dealt with.
    MORE = 2
    #: Call this step's service in Python.
    SERVICE = 3
    #: Call this step again at once.
    AGAIN = 4
    #: From a service: leave `run`. The next `run` calls this step again.
    PAUSE = 5


_ENDED, _FAULTED = -1, -2

#: A step's part in Python. Its result takes the place of the step's; None means `AGAIN`.
Service: TypeAlias = Callable[["ThreadState"], "Flow | None"]


class _Step(NamedTuple):
    call: BoundCall | None
    service: Service | None
    explain_fault: Callable[[KernelFault], Exception] | None
    owner: Any


class StepProgram:
    """Steps and registers, for about `rows` rows. Nothing is added once a thread has started."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.block_rows = thresholds.block_rows
        #: Whether blocks start small, for a service to `grow_blocks` once it has seen their bytes.
        self.starts_small = False
        #: The rows of such a first block.
        self.first_rows = thresholds.block_rows
        #: Whom the time of the steps that are added next is charged to.
        self.owner: Any = None
        self.steps: list[_Step] = []
        self._words = [0] * (_RESULT + 1)
        self._records: list[int] = []
        # Each register that has memory of its own, with its elements for a row and besides.
        self._buffers: list[tuple[Register, int, int]] = []
        #: What must live for as long as the steps may run.
        self.kept: list[Any] = []
        #: A record of the most rows that a step may put in a block.
        self.block_limit = self.record(0)

    def register(self, dtype: Any) -> Register:
        """An empty array, until a kernel `point`s it somewhere or a service sets it."""
        self._words += (0, 0)
        return Register(len(self._words) - 2, np.dtype(dtype))

    def shared(self, array: Array) -> Register:
        """A register that starts as this contiguous array in every thread."""
        self.kept.append(array)
        self._words += (address_of(array), array.size)
        return Register(len(self._words) - 2, array.dtype)

    def vector(self, dtype: Any, width: int = 1) -> Register:
        """Undefined memory for a block and its padding, at `width` elements a row."""
        self._buffers.append((register := self.register(dtype), width, PADDING * width))
        return register

    def array(self, length: int, dtype: Any) -> Register:
        """Undefined memory of a fixed length."""
        self._buffers.append((register := self.register(dtype), 0, length))
        return register

    def record(self, *words: int) -> Register:
        """Some int64s that start with these values, and that keep a step's state between calls."""
        index = len(self._words)
        self._words += (8 * (index + 2), len(words), *words)
        self._records.append(index)
        return Register(index, _INT64)

    def add(
        self,
        step: Kernel[..., Any],
        *arguments: Any,
        service: Service | None = None,
        explain_fault: Callable[[KernelFault], Exception] | None = None,
    ) -> None:
        """Add a kernel that returns a `Flow` or nothing. Threads share its plain arrays."""
        self.steps.append(
            _Step(step.bind(arguments, self.rows), service, explain_fault, self.owner)
        )

    def add_python(self, service: Callable[[ThreadState], Flow], each_block: bool = True) -> None:
        """Add a step that is all service. If it runs for `each_block`, blocks grow to suit it."""
        if each_block:
            self.block_rows = max(self.block_rows, thresholds.python_block_rows)
        self.steps.append(_Step(None, service, None, self.owner))

    def enlarge_blocks(self) -> None:
        """Give blocks more rows if the steps have so few vectors that those still fit the cache."""
        row_bytes = sum(width * register.dtype.itemsize for register, width, _ in self._buffers)
        most = min(MOST_ENLARGED * thresholds.block_rows, self.rows)
        while self.block_rows < most and 2 * self.block_rows * row_bytes <= _VECTOR_BYTES:
            self.block_rows *= 2

    def close(self) -> None:
        """Let go of the steps, whose services hold much memory and refer back to the program."""
        self.steps, self.kept = [], []

    @cached_property
    def _layout(self) -> tuple[Array, Array, int]:
        """The register file for memory at address 0, its words that are addresses, and the size."""
        words, addresses = self._words.copy(), self._records.copy()
        size, first_block = 8 * len(words), min(self.block_rows, self.first_rows)
        words[self.block_limit.index + 2] = first_block if self.starts_small else self.block_rows
        for register, width, extra in self._buffers:
            size += -size % _ALIGNMENT
            length = width * self.block_rows + extra
            words[register.index : register.index + 2] = size, length
            addresses.append(register.index)
            size += length * register.dtype.itemsize
        return np.array(words, np.int64), np.array(addresses, np.int64), size

    @cached_property
    def _table(self) -> Array:
        """For each step, the address of its code or 0, and the place of its arguments after it."""
        packed = b"".join([step.call.arguments for step in self.steps if step.call])
        table = np.frombuffer(bytearray(16 * len(self.steps)) + packed, np.int64)
        heads: list[int] = []
        place = address_of(table) + 16 * len(self.steps)
        for call, *_ in self.steps:
            heads += (call.code.address, place) if call else (0, place)
            place += len(call.arguments) if call else 0
        table[: len(heads)] = heads
        return table


class _Memory:
    def __init__(self, address: int, length: int, dtype: np.dtype[Any]) -> None:
        interface = {"data": (address, False), "shape": (length,), "typestr": dtype.str}
        self.__array_interface__ = interface


class ThreadState:
    """One thread's registers and place in a program. It may move between threads while it rests."""

    def __init__(self, program: StepProgram, measures: bool = False) -> None:
        self.program = program
        #: What services keep for this thread, each under a key of its own.
        self.local: dict[Any, Any] = {}
        #: If it `measures`, the seconds that each step has taken.
        self.seconds = np.zeros(len(program.steps)) if measures else None
        words, addresses, size = program._layout
        self._memory = empty(size + _ALIGNMENT, _BYTE)
        self._address = address_of(self._memory)
        start = -self._address % _ALIGNMENT
        self._registers: Array = np.ndarray(len(words), _INT64, self._memory, start)
        self._registers[:] = words
        self._registers[addresses] += self._address + start
        # A memoryview gives and takes Python's integers several times as fast.
        self._words = self._registers.data
        self._steps, self._table = program.steps, program._table
        self._flow = int(Flow.AGAIN)
        # The current step, the number of steps to go back to, and those steps.
        self._control = np.zeros(len(program.steps) + 2, np.int64)
        self._row_bytes: dict[int, float] = {}
        self._held: dict[Register, Array] = {}

    def __getitem__(self, register: Register) -> Array:
        """A register's array as it is now. It is good only until the program runs again."""
        address, length = self._words[register.index], self._words[register.index + 1]
        if not length:
            return np.empty(0, register.dtype)
        if 0 <= (start := address - self._address) < len(self._memory):
            return np.ndarray(length, register.dtype, self._memory, start)
        return np.asarray(_Memory(address, length, register.dtype))

    def __setitem__(self, register: Register, array: Array) -> None:
        """Point a register at a contiguous array, which is kept alive for as long as it does."""
        assert array.dtype == register.dtype and array.flags.c_contiguous
        self._held[register] = array
        self._words[register.index], self._words[register.index + 1] = address_of(array), array.size

    def rebind(self, step: Kernel[..., Any], *arguments: Any) -> None:
        """From a service: make its step another call, for this thread alone."""
        number, call = self._control[0], step.bind(arguments, self.program.rows)
        self._steps, self._table = self._steps.copy(), self._table.copy()
        self._steps[number] = self._steps[number]._replace(call=call)
        words = self.local[_Step, number] = np.frombuffer(call.arguments, np.uint8)
        self._table[2 * number : 2 * number + 2] = call.code.address, address_of(words)

    def grow_blocks(self, row_bytes: float, growth: int = 8) -> None:
        """From a service: size the blocks to come, given the bytes that it holds for a row."""
        self._row_bytes[self._control[0]] = row_bytes
        fitting = int(thresholds.python_block_bytes / max(*self._row_bytes.values(), 1))
        limit = self[self.program.block_limit]
        limit[0] = max(min(growth * limit[0], fitting, self.program.block_rows), 1)

    def limit_blocks(self, nbytes: int, count: Register) -> None:
        """From a service: keep later blocks small, if this one needs too many bytes."""
        self.grow_blocks(nbytes / max(int(self[count][0]), thresholds.block_rows), 1)

    def run(self, should_stop: Callable[[], object] = bool) -> bool:
        """Run until the program ends, or else pauses or `should_stop`, and say whether it ended.

        Once it has ended, it can be run again from its first step.
        """
        seconds, most_calls = self.seconds, max(_WORK_IN_A_CALL // self.program.block_rows, 1)
        calls = min(most_calls, _FIRST_CALLS)
        ticks = None if seconds is None else np.zeros(len(seconds), np.int64)
        has_drafts = any(step.call and step.call.draft for step in self._steps)
        uncharged = 0.0
        while True:
            started = perf_counter()
            flow = _drive(self._table, self._registers, self._control, self._flow, calls, ticks)
            stopped, self._flow = perf_counter(), int(Flow.AGAIN)
            if seconds is not None and ticks is not None and ticks.any():
                seconds += ticks * ((stopped - started) / ticks.sum())
                ticks[:] = 0
            uncharged += stopped - started
            # A wide program calls many services, and must not visit all its steps for each.
            if has_drafts and (uncharged > len(self._steps) * _SECONDS_TO_CHARGE or flow == _ENDED):
                self._charge_drafts(uncharged)
                uncharged = 0.0
            if flow == _ENDED:
                return True
            # A row of long text may cost a thousand times what a number does.
            if flow == Flow.AGAIN:
                fitting = int(calls * _SECONDS_IN_A_CALL / max(stopped - started, 1e-6))
                calls = max(min(fitting, 8 * calls, most_calls), 1)
            step = self._steps[number := self._control[0]]
            if flow == _FAULTED:
                raise self._fault(step)
            stop_if_interrupted()
            if flow == Flow.SERVICE:
                assert step.service is not None
                asked = step.service(self)
                if seconds is not None:
                    seconds[number] += perf_counter() - stopped
                if asked is Flow.PAUSE:
                    return False
                self._flow = int(Flow.AGAIN if asked is None else asked)
            if should_stop():
                return False

    def _charge_drafts(self, seconds: float) -> None:
        for k, step in enumerate(self._steps):
            if step.call and step.call.draft:
                self._table[2 * k] = step.call.draft.code_after(seconds / len(self._steps)).address

    def _fault(self, step: _Step) -> Exception:
        assert step.call is not None
        fault = step.call.code.interface.fault(*self._registers[:FAULT_WORDS].tolist())
        return step.explain_fault(fault) if step.explain_fault else fault


@kernel
def over_block(count: Array, body: Kernel[..., None], arguments: tuple[Any, ...]) -> None:
    """A step from a kernel of the form `body(start, stop, *arguments)`."""
    body(0, count[0], *arguments)


@kernel
def _drive(
    table: Array, registers: Array, control: Array, flow: int, calls: int, ticks: Array | None
) -> int:
    """Act on the current step's `flow`, and go on for at most so many calls."""
    step, depth = control[0], control[1]
    while True:
        if flow == Flow.MORE:
            control[2 + depth] = step
            depth += 1
        step += flow == Flow.NEXT or flow == Flow.MORE
        if flow == Flow.BACK or step == len(control) - 2:
            if not depth:
                step, flow = 0, _ENDED
                break
            depth -= 1
            step = control[2 + depth]
        calls -= 1
        if calls < 0 or not table[2 * step]:
            flow = Flow.AGAIN if calls < 0 else Flow.SERVICE
            break
        registers[_RESULT] = Flow.NEXT
        if ticks is not None:
            ticks[step] -= clock_ticks()
        call_bound(table[2 * step], table[2 * step + 1], registers)
        if ticks is not None:
            ticks[step] += clock_ticks()
        flow = _FAULTED if registers[0] else registers[_RESULT]
        if flow in (_FAULTED, Flow.SERVICE):
            break
    control[0], control[1] = step, depth
    return flow
