"""Kernel fusion: `fuse` compiles a function on tensors to a few kernels, which `explain` lists."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, overload

from tabular.errors import SchemaError
from tabular.memory.planner import Buffer
from tabular.tensors.executable import Executable
from tabular.tensors.from_host import as_tensor
from tabular.tensors.graph import Argument
from tabular.tensors.schedule import BufferView
from tabular.tensors.tensor import Tensor
from tabular.tensors.trace_cache import Compiled, TraceCache
from tabular.tensors.trace_guards import guard_key
from tabular.tensors.tracing import map_tensors, recording, state

P = ParamSpec("P")
R = TypeVar("R")

# Each executable keeps alive the tensors that its function reached, so few are kept.
_MOST_SIGNATURES = 32


class Fused(Generic[P, R]):
    """A function that is traced once for each signature and then runs as compiled kernels."""

    def __init__(self, function: Callable[P, R], fast: bool) -> None:
        if not callable(function):
            raise SchemaError(f"expected a function, not {type(function).__name__}")
        update_wrapper(self, function, updated=())
        self._function: Callable[..., R] = function
        self._stage = TraceCache(function, fast, _MOST_SIGNATURES)

    def __call__(self, *arguments: P.args, **named: P.kwargs) -> R:
        result: R
        if state.trace is not None:
            given, keywords = map_tensors(as_tensor, (arguments, named))
            result = self._function(*given, **keywords)
        else:
            tensors: list[Tensor] = []
            result = self._compiled(arguments, named, tensors).run(tensors)
        return result

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def explain(self, *arguments: P.args, **named: P.kwargs) -> str:
        """The kernels, the buffers' lifetimes and the peak memory of this call. Nothing is run."""
        with recording(None):
            return explain(self._compiled(arguments, named, []).executable)

    def _compiled(self, arguments: Any, named: Any, tensors: list[Tensor]) -> Compiled:
        context = guard_key(self._function, (arguments, named))
        return self._stage.compiled(arguments, named, tensors, context)


@overload
def fuse(function: Callable[P, R], /, *, fast: bool = False) -> Fused[P, R]: ...
@overload
def fuse(*, fast: bool = False) -> Callable[[Callable[P, R]], Fused[P, R]]: ...
def fuse(function: Callable[P, R] | None = None, /, *, fast: bool = False) -> Any:
    """The function with its elementwise chains, and the reductions they feed, as single loops.

    It is traced on stand-ins for its tensors, so it cannot branch on their values. `fast=True`
    allows exp, sigmoid and tanh a larger error; docs/tensors.md gives the bounds.

    >>> import tabular as tb
    >>> swish = tb.fuse(lambda x, y: y * tb.sigmoid(x) + x * x)
    >>> swish(tb.zeros(2), tb.tensor([2.0, 4.0]))
    tensor([1., 2.], dtype=float64)
    """
    return partial(fuse, fast=fast) if function is None else Fused(function, fast)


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
