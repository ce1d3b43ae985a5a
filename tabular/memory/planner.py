"""The memory planner: from the steps that use each buffer, which buffers can share memory."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple


@dataclass(eq=False)
class Buffer:
    """Memory that holds one value. An `input` is the caller's, and is never reused."""

    nbytes: int
    role: Literal["input", "working", "result"]


class Use(NamedTuple):
    """What one step touches. A step that reads a view reads the view's buffer."""

    reads: Sequence[Buffer]
    writes: Sequence[Buffer]
    #: Those of its reads that the step may overwrite as it goes.
    overwritable: Sequence[Buffer] = ()


@dataclass(eq=False)
class Slot:
    """One allocation, which buffers take in turn."""

    nbytes: int
    is_result: bool = False


class MemoryPlan:
    """Gives each buffer a slot, and passes the slot on after the buffer's last reader."""

    def __init__(self, steps: Sequence[Use]) -> None:
        #: For each buffer, the step that makes it and the last one that needs it.
        self.lifetimes: dict[Buffer, tuple[int, int]] = {}
        self.slot_of: dict[Buffer, Slot] = {}
        self._free: list[Slot] = []
        for number, step in enumerate(steps):
            for buffer in (*step.reads, *step.writes):
                first, _ = self.lifetimes.get(buffer, (number, number))
                self.lifetimes[buffer] = first, number
        for number, step in enumerate(steps):
            self._place(number, step)

    @property
    def slots(self) -> list[Slot]:
        return list(dict.fromkeys(self.slot_of.values()))

    @property
    def peak_bytes(self) -> int:
        """All the memory that the steps take, beyond their inputs."""
        return sum(slot.nbytes for slot in self.slots)

    def _place(self, number: int, step: Use) -> None:
        ending = [
            buffer
            for buffer in dict.fromkeys((*step.reads, *step.writes))
            if buffer.role == "working" and self.lifetimes[buffer][1] == number
        ]
        for buffer in step.writes:
            if buffer.role == "input":
                continue
            spent = [old for old in step.overwritable if old in ending]
            in_place = _best_fit(buffer, [self.slot_of[old] for old in spent])
            if in_place:
                ending = [old for old in ending if self.slot_of.get(old) is not in_place]
            slot = in_place or _best_fit(buffer, self._free) or Slot(0)
            self._free = [other for other in self._free if other is not slot]
            slot.nbytes, slot.is_result = max(slot.nbytes, buffer.nbytes), buffer.role == "result"
            self.slot_of[buffer] = slot
        self._free += [self.slot_of[buffer] for buffer in ending]


def _best_fit(buffer: Buffer, slots: Iterable[Slot]) -> Slot | None:
    """The slot nearest in size. A result outlives the call, so it takes none that is too large."""
    allowed = [slot for slot in slots if buffer.role != "result" or slot.nbytes <= buffer.nbytes]
    return min(allowed, key=lambda slot: abs(slot.nbytes - buffer.nbytes), default=None)
