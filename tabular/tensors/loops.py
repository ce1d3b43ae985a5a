"""The one loop generator: an op graph over strided operands, stored or reduced along one axis.

A kernel's text depends on dtypes, on the number of axes, and on which strides are 0 or 1. Sizes
and other strides are arguments. The work is cut into tiles by shape alone, so a float sum comes
out the same on any number of threads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

from tabular.caching import cached_property
from tabular.devices import CPU, Device
from tabular.jit import Array, Kernel, language
from tabular.ops import reducers
from tabular.ops.definition import Op
from tabular.ops.graph import Apply, Input, Node
from tabular.ops.writer import KernelWriter, register_type
from tabular.tensors.layout import Shape
from tabular.thresholds import thresholds

# A tile's length along the innermost axis: short enough for the cache and for an accurate sum.
_RUN = 4096
# How many rows a tile combines, where the reduced axis is not the innermost.
_ROWS = 128
# The side of a tile over a transposed operand, whose cache lines then serve several rows.
_SQUARE = 32
# Below this length an innermost axis is not worth vectorising.
_SHORT = 8


class Axis(NamedTuple):
    """One axis of a loop, with a stride for each operand and then one for the output."""

    size: int
    strides: Shape


def coalesce_axes(shape: Shape, strides: Sequence[Shape], leader: int) -> list[Axis]:
    """The fewest axes that visit the same elements, in the memory order of operand `leader`."""
    axes = [Axis(size, tuple(s[at] for s in strides)) for at, size in enumerate(shape) if size > 1]
    axes.sort(key=lambda axis: -abs(axis.strides[leader]) or -float("inf"))
    merged: list[Axis] = []
    for axis in axes:
        if merged and merged[-1].strides == tuple(axis.size * step for step in axis.strides):
            axis = Axis(merged.pop().size * axis.size, axis.strides)
        merged.append(axis)
    return merged or [Axis(1, (1,) * len(strides))]


def tile_lengths(axes: Sequence[Axis], reduced: int | None, device: Device[Any]) -> dict[int, int]:
    """The axes along which a tile has more than one element, and how many, innermost last."""
    last = len(axes) - 1
    if device is not CPU:  # each of its many threads takes one tile
        return {last: 1} if reduced is None else {reduced: _ROWS}
    if (
        reduced is None
        and axes[last].size > _SQUARE
        and (across := _crossing_axis(axes)) is not None
    ):
        return {across: _SQUARE, last: _SQUARE}
    if reduced is None or reduced == last:
        return {last: _RUN}
    return {reduced: _ROWS} if axes[last].size < _SHORT else {reduced: _ROWS, last: _RUN}


def _crossing_axis(axes: Sequence[Axis]) -> int | None:
    """An outer axis along which some operand is contiguous, though the loop strides across it."""
    for at, axis in enumerate(axes[:-1]):
        pairs = zip(axis.strides, axes[-1].strides, strict=True)
        if any(abs(outer) == 1 and abs(inner) > _SQUARE for outer, inner in pairs):
            return at
    return None


@dataclass(frozen=True)
class Loop:
    """Computes `node` over `axes`. Along `reduced`, each tile writes one partial result.

    `starts` has the position of each operand's first element, and then the output's. An input
    whose slot is past `arrays` has no memory: its value is its position.
    """

    node: Node
    axes: Sequence[Axis]
    starts: Shape
    arrays: int
    device: Device[Any]
    fast: bool
    reducer: Op | None = None
    reduced: int | None = None

    @cached_property
    def _quick(self) -> _Writer:
        return _Writer(self, shortcuts=True)

    @cached_property
    def _thorough(self) -> _Writer:
        return _Writer(self, shortcuts=False)

    @property
    def kernel(self) -> Kernel[..., None]:
        return self._quick.kernel

    @property
    def may_repeat(self) -> bool:
        """Whether it may read its inputs again after writing, having tried a shortcut in vain."""
        return self._quick.took_shortcut

    def run(self, inputs: tuple[Any, ...], output: Any) -> None:
        code, device = self._quick, self.device
        failed = device.namespace.zeros(1, "uint8") if code.took_shortcut else None
        device.launch(
            code.kernel, code.tiles, inputs, output, *code.numbers, failed, cost=code.cost
        )
        if failed is not None and failed[0]:
            code = self._thorough
            device.launch(
                code.kernel, code.tiles, inputs, output, *code.numbers, None, cost=code.cost
            )

    def prepare(
        self, inputs: tuple[Array, ...], output: Array
    ) -> Callable[[list[Array]], None] | None:
        """If this is one short call, the same for other arrays; see `Kernel.prepare`."""
        code = self._quick
        if code.took_shortcut or code.tiles * code.cost >= thresholds.least_task_work:
            return None
        return code.kernel.prepare(0, code.tiles, inputs, output, *code.numbers, None)


class _Writer(KernelWriter):
    """The kernel of one loop, and the numbers to launch it with."""

    def __init__(self, loop: Loop, shortcuts: bool) -> None:
        super().__init__()
        self._loop, self._shortcuts = loop, shortcuts
        self._sizes: list[int] = []
        self._indices: list[str] = []
        self._work = 0
        self.took_shortcut = False
        self.line("failed = False")
        if len(loop.axes) == 1 and loop.reducer is None:
            self.tiles, elements = loop.axes[0].size, 1
            self._write_flat()
        else:
            self.tiles, elements = self._write_tiled()
        if self.took_shortcut:
            with self.block("if failed"):
                self.line("flag[0] = 1")
        self.cost = elements * (1 + self._work // 64)
        self.numbers = tuple(self.literals), tuple(self._sizes)
        parameters = "start", "stop", "inputs", "output", "literals", "sizes", "flag"
        self.kernel: Kernel[..., None] = self.finish("loop", *parameters)

    def _number(self, number: int) -> str:
        self._sizes.append(number)
        return f"sizes[{len(self._sizes) - 1}]"

    def _position(self, operand: int, counters: Sequence[str]) -> str:
        start = self._loop.starts[operand]
        terms = [self._number(start)] if start else []
        for axis, counter in zip(self._loop.axes, counters, strict=True):
            if stride := axis.strides[operand]:
                terms.append(counter if stride == 1 else f"{counter} * {self._number(stride)}")
        return " + ".join(terms) or "0"

    def _element(self, counters: Sequence[str]) -> str:
        operands = range(len(self._loop.starts) - 1)
        self._indices = [self._position(operand, counters) for operand in operands]
        return self.value(self._loop.node)

    def _write_flat(self) -> None:
        with self.block(self.grid("start", "stop")):
            value = self._element(["i"])
            self.store("output", self._position(-1, ["i"]), self._loop.node.dtype, value)

    def _write_tiled(self) -> tuple[int, int]:
        """Returns the number of tiles, and of elements in each."""
        loop = self._loop
        lengths = tile_lengths(loop.axes, loop.reduced, loop.device)
        counts = [-(-axis.size // lengths.get(at, 1)) for at, axis in enumerate(loop.axes)]
        # Only one level of a nest can be a grid: a CPU's vector lanes, or a GPU's threads.
        grid = self.name(language.grid)
        outer, inner = ("range", grid) if loop.device is CPU else (grid, "range")
        with self.block(f"for tile in {outer}(start, stop)"):
            tile = self._locate_tile(counts)
            bounds = {at: self._bounds(at, tile[at], length) for at, length in lengths.items()}
            counters = [f"i{at}" if at in lengths else tile[at] for at in range(len(counts))]
            target = [tile[at] if at == loop.reduced else name for at, name in enumerate(counters)]
            place = self._position(-1, target)
            *rows, last = lengths
            heads = [f"for i{at} in range({bounds[at]})" for at in lengths]
            if last == loop.reduced:
                self._write_total(heads[0], counters, place)
            else:
                run = f"for i{last} in {inner}({bounds[last]})"
                if loop.reducer:
                    self._write_row_totals(heads[0], run, counters, place)
                else:
                    with self.block(heads[0]) if rows else nullcontext(), self.block(run):
                        self.store("output", place, loop.node.dtype, self._element(counters))
        return prod(counts), prod(min(n, loop.axes[at].size) for at, n in lengths.items())

    def _locate_tile(self, counts: Sequence[int]) -> list[str]:
        """The variables that say which tile this is along each axis."""
        rest, found = "tile", []
        for count in reversed(counts[1:]):
            if count == 1:
                found.append("0")
                continue
            divisor = self._number(count)
            found.append(self.let(f"{rest} % {divisor}"))
            rest = self.let(f"{rest} // {divisor}")
        return [rest, *reversed(found)]

    def _bounds(self, at: int, tile: str, length: int) -> str:
        loop, size = self._loop, self._loop.axes[at].size
        if loop.device is not CPU and at == loop.reduced == len(loop.axes) - 1:
            # Tiles interleave, so that neighbouring threads read neighbouring elements.
            return f"{tile}, {self._number(size)}, {self._number(max(-(-size // length), 1))}"
        first = self.let(f"{tile} * {length}")
        return f"{first}, min({first} + {length}, {self._number(size)})"

    def _identity(self) -> str:
        loop = self._loop
        assert loop.reducer
        kind = self.name(register_type(loop.node.dtype))
        start = self.call(reducers.identity, repr(loop.reducer.name), kind)
        return f"({start}, {kind}(0))" if loop.node.dtype.is_complex else start

    def _write_total(self, head: str, counters: Sequence[str], place: str) -> None:
        """One running total, which the compiler spreads over vector lanes."""
        loop = self._loop
        assert loop.reducer
        steps = reducers.steps_for(loop.reducer, loop.node.dtype)
        self.line(f"total = {self.call(steps.enter, self._identity())}")
        with self.block(head):
            entered = self.call(steps.enter, self._element(counters))
            self.line(f"total = {self.call(steps.combine, 'total', entered)}")
        self.store("output", place, loop.node.dtype, self.call(steps.leave, "total"))

    def _write_row_totals(self, rows: str, run: str, counters: Sequence[str], place: str) -> None:
        """A row of running totals, kept in the output."""
        op, dtype = self._loop.reducer, self._loop.node.dtype
        assert op
        with self.block(run):
            self.store("output", place, dtype, self._identity())
        with self.block(rows), self.block(run):
            terms = self.load("output", place, dtype), self._element(counters)
            combined = self.call(op.complex if dtype.is_complex else op.scalar, *terms)
            self.store("output", place, dtype, combined)

    def input_index(self, node: Input) -> str:
        return self._indices[node.slot]

    def _expression(self, node: Node) -> str:
        if isinstance(node, Input) and node.slot >= self._loop.arrays:
            return self.call(register_type(node.dtype), self.input_index(node))
        if not isinstance(node, Apply) or node.operands[0].dtype.is_complex:
            return super()._expression(node)
        op, operands = node.op, self._operands(node)
        self._work += op.cost
        if self._loop.fast and op.fast:
            return self.call(op.fast, *operands)
        if self._shortcuts and op.shortcut:
            self.took_shortcut = True
            self.line(f"failed |= {self.call(op.shortcut.fails, *operands)}")
            return self.call(op.shortcut.scalar, *operands)
        return super()._expression(node)
