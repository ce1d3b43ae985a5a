"""An executable in words: its kernels, the lifetimes of its buffers, and its peak memory."""

from __future__ import annotations

from tabular.memory.planner import Buffer
from tabular.tensors.executable import Executable
from tabular.tensors.graph import Argument
from tabular.tensors.schedule import BufferView


def explain(executable: Executable) -> str:
    schedule, memory = executable.schedule, executable.memory
    names: dict[Buffer, str] = {}
    lines = ["inputs"]
    for buffer, value in schedule.inputs.items():
        source = value.primitive
        names[buffer] = (
            f"arg{source.position}" if isinstance(source, Argument) else f"const{len(names)}"
        )
        lines.append(f"  {names[buffer]}: {value.dtype}{list(value.shape)}")
    names |= {buffer: f"b{number}" for number, buffer in enumerate(memory.slot_of)}
    lines.append("steps")
    for number, step in enumerate(schedule.steps):
        reads = ", ".join(dict.fromkeys(names[place.buffer] for place in step.reads))
        target = f"{names[step.target.buffer]}: {_form(step.target)} = " if step.target else ""
        lines.append(f"  {number}. {target}{step.label}" + (f" of {reads}" if reads else ""))
    lines.append("buffers")
    slots = memory.slots
    for buffer, slot in memory.slot_of.items():
        first, last = memory.lifetimes[buffer]
        end = "returned" if buffer.role == "result" else f"freed after step {last}"
        place = f"{buffer.nbytes:,} bytes in slot {slots.index(slot)}"
        lines.append(f"  {names[buffer]}: {place}, made in step {first}, {end}")
    lines.append(f"peak: {memory.peak_bytes:,} bytes beyond the inputs")
    return "\n".join(lines)


def _form(place: BufferView) -> str:
    return f"{place.dtype}{list(place.layout.shape)}"
