"""The graph executor: a schedule's steps, bound to the slots that the memory planner chose."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from tabular.devices import CPU, Device
from tabular.dtypes import DType, from_numpy_dtype
from tabular.errors import ComputeError, LimitError
from tabular.jit import Array
from tabular.memory.accounting import note_allocation
from tabular.memory.planner import Buffer, MemoryPlan
from tabular.memory.storage import Storage
from tabular.memory.workspace import Workspace
from tabular.ops.writer import kernel_dtype
from tabular.tensors.graph import Argument, Assign, Check, Constant, Graph
from tabular.tensors.layout import Shape
from tabular.tensors.loops import Loop
from tabular.tensors.routines import Gather, Routine
from tabular.tensors.schedule import BufferView, Schedule, Step
from tabular.tensors.tensor import Tensor

# A thread keeps this much working memory between calls, and frees the rest.
_KEPT_BYTES = 256 << 20


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.workspace = Workspace()


_thread = _PerThread()


class _Access(NamedTuple):
    """An array over one block of memory. `parts` of its elements make one of the tensor's."""

    block: int
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int
    parts: int


class Executable:
    """Runs a graph on tensors that have the dtypes and layouts for which it was traced."""

    def __init__(self, graph: Graph, fast: bool = False) -> None:
        self.graph = graph
        self.schedule = schedule = Schedule(graph, fast)
        self.memory = MemoryPlan([step.use for step in schedule.steps])
        self._assigns = any(isinstance(value.primitive, Assign) for value in graph.outputs)
        # Blocks are numbered in this order: inputs, results, working memory.
        self._inputs = [value.primitive for value in schedule.inputs.values()]
        slots = sorted(self.memory.slots, key=lambda slot: not slot.is_result)
        self._result_sizes = [slot.nbytes for slot in slots if slot.is_result]
        self._working_sizes = [slot.nbytes for slot in slots if not slot.is_result]
        self._zero_offsets = [0] * len(slots)
        self._blocks: dict[Buffer, int] = {buffer: at for at, buffer in enumerate(schedule.inputs)}
        for buffer, slot in self.memory.slot_of.items():
            self._blocks[buffer] = len(self._inputs) + slots.index(slot)
        self._steps = [
            (step.action, self._accesses(step)) for step in filter(_has_work, schedule.steps)
        ]
        self._results = [
            (self._blocks[place.buffer] - len(self._inputs), place.dtype, *place.layout[:2])
            for place in schedule.results
        ]
        #: For a graph that is one short loop from its arguments to a new result, the call of it.
        self._call: Callable[[list[Array]], None] | None = None
        self._operands = self._operands_of_one_loop()

    def _operands_of_one_loop(self) -> list[tuple[int, int, int]] | None:
        """For each array that the loop reads: its argument, an element's bytes, its first byte."""
        if self.graph.device is not CPU or self._assigns or self._working_sizes:
            return None
        if not len(self._steps) == len(self._results) == len(self._result_sizes) == 1:
            return None
        action, (*reads, target) = self._steps[0]
        sources = [self._inputs[x.block] if x.block < len(self._inputs) else None for x in reads]
        positions = [x.position for x in sources if isinstance(x, Argument)]
        if not isinstance(action, Loop) or target.offset or len(positions) < len(reads):
            return None
        return [
            (position, x.dtype.itemsize * x.parts, x.dtype.itemsize * x.offset)
            for position, x in zip(positions, reads, strict=True)
        ]

    def _accesses(self, step: Step) -> list[_Access]:
        access = self._flat if isinstance(step.action, Loop) else self._shaped
        return [access(place) for place in (*step.reads, step.target) if place]

    def _shaped(self, place: BufferView) -> _Access:
        return _Access(self._blocks[place.buffer], place.dtype, *place.layout, 1)

    def _flat(self, place: BufferView) -> _Access:
        dtype, parts = from_numpy_dtype(kernel_dtype(place.dtype)), 1 + place.dtype.is_complex
        low, count = place.layout.extent
        return _Access(
            self._blocks[place.buffer], dtype, (count * parts,), (1,), low * parts, parts
        )

    def run(self, arguments: Sequence[Tensor]) -> list[Tensor]:
        if self._call:
            return [self._run_call(self._call, arguments)]
        device = self.graph.device
        blocks, offsets = [], []
        for source in self._inputs:
            if isinstance(source, Argument):
                tensor = arguments[source.position]
            else:
                assert isinstance(source, Constant)
                tensor = source.tensor
            blocks.append(tensor._storage.read(device))
            offsets.append(tensor._offset)
        if self._assigns:
            arguments[0]._storage.write(device)
        storages = [Storage.allocate(nbytes, device) for nbytes in self._result_sizes]
        blocks += [storage.read(device) for storage in storages]
        offsets += self._zero_offsets
        if device is not CPU:
            self._run_on_device(blocks, offsets)
        elif self._working_sizes:
            self._run_with_working_memory(blocks, offsets)
        else:
            self._run_steps(blocks, offsets)
        return [
            Tensor(storages[at], dtype, shape, strides, 0, device)
            for at, dtype, shape, strides in self._results
        ]

    def _run_call(self, call: Callable[[list[Array]], None], arguments: Sequence[Tensor]) -> Tensor:
        arrays = []
        for position, size, start in self._operands or ():
            tensor = arguments[position]
            start += tensor._offset * size
            arrays.append(tensor._storage.read(CPU)[start:] if start else tensor._storage.read(CPU))
        storage = Storage.allocate(self._result_sizes[0], CPU)
        arrays.append(storage.read(CPU))
        call(arrays)
        _, dtype, shape, strides = self._results[0]
        return Tensor(storage, dtype, shape, strides)

    def _run_on_device(self, blocks: list[Any], offsets: list[int]) -> None:
        """A device pools its own memory."""
        device = self.graph.device
        with device.active():
            for nbytes in self._working_sizes:
                note_allocation("working", nbytes)
                blocks.append(device.allocate(nbytes))
            self._run_steps(blocks, offsets)

    def _run_with_working_memory(self, blocks: list[Any], offsets: list[int]) -> None:
        workspace = _thread.workspace
        try:
            with workspace.scope():
                blocks += [workspace.working(nbytes, np.uint8) for nbytes in self._working_sizes]
                self._run_steps(blocks, offsets)
        finally:
            workspace.trim(_KEPT_BYTES)

    def _run_steps(self, blocks: list[Any], offsets: list[int]) -> None:
        device = self.graph.device
        for action, accesses in self._steps:
            *reads, last = [
                device.view(blocks[at], dtype, shape, strides, offsets[at] * parts + offset, True)
                for at, dtype, shape, strides, offset, parts in accesses
            ]
            if isinstance(action, Loop):
                action.run(tuple(reads), last)
                if self._operands is not None:
                    self._call = action.prepare(tuple(reads), last)
            elif isinstance(action, Routine):
                _run_routine(action, device, last, reads)
            elif not last.item():
                raise ComputeError(action.message)


def _run_routine(routine: Routine, device: Device[Any], out: Any, reads: list[Any]) -> None:
    try:
        with np.errstate(all="ignore"), device.active():
            routine.run(device, out, *reads)
    except MemoryError as error:
        raise LimitError(f"out of memory in {routine.name}: {error}") from None


def _has_work(step: Step) -> bool:
    """An empty result needs no step, though its indices are still checked."""
    if step.target is None or isinstance(step.action, Check | Gather):
        return True
    return prod(step.target.layout.shape) > 0
