"""The fusion scheduler: which values of a graph are stored, and which are inlined into loops."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from tabular import dtypes
from tabular.dtypes import DType
from tabular.memory.planner import Buffer, Use
from tabular.ops import graph as nodes
from tabular.ops.definition import Op
from tabular.tensors.graph import (
    Argument,
    Assign,
    Check,
    Constant,
    Convert,
    Elementwise,
    Fill,
    Graph,
    Pointwise,
    Positions,
    Reduce,
    Value,
    View,
    topological_order,
)
from tabular.tensors.layout import Layout, Shape, with_size
from tabular.tensors.loops import Axis, Loop, coalesce_axes, tile_lengths
from tabular.tensors.routines import Routine

# Up to these costs, computing a value again is quicker than a trip to memory: in a second loop,
# and for each of the elements over which it is broadcast.
_CHEAP_TO_REPEAT = 30
_CHEAP_TO_STRETCH = 4
# Compile time grows faster than a kernel's length, so a longer chain is cut into several.
_MOST_OPS_IN_A_LOOP = 256


class BufferView(NamedTuple):
    """Where a stored value is. An input's layout counts from that tensor's own offset."""

    buffer: Buffer
    dtype: DType
    layout: Layout


class Step(NamedTuple):
    action: Loop | Routine | Check
    reads: Sequence[BufferView]
    target: BufferView | None
    label: str

    @property
    def use(self) -> Use:
        reads = [place.buffer for place in self.reads]
        if self.target is None:
            return Use(reads, [])
        loop = self.action
        if not isinstance(loop, Loop) or loop.reducer or loop.may_repeat:
            return Use(reads, [self.target.buffer])
        # An element can be overwritten if nothing but the same iteration reads it.
        form = self.target.dtype, self.target.layout
        elsewhere = [place.buffer for place in self.reads if (place.dtype, place.layout) != form]
        return Use(reads, [self.target.buffer], [each for each in reads if each not in elsewhere])


class _LoopBody(NamedTuple):
    """An op graph over a shape. Its inputs are the `reads`, and then any positions."""

    node: nodes.Node
    reads: list[BufferView]
    layouts: list[Layout]
    shape: Shape
    names: list[str]


class Schedule:
    """The steps that compute a graph, each result in new, contiguous memory."""

    def __init__(self, graph: Graph, fast: bool) -> None:
        self._device, self._fast = graph.device, fast
        self.steps: list[Step] = []
        #: The buffer of each `Argument` and `Constant` that is read.
        self.inputs: dict[Buffer, Value] = {}
        self._places: dict[Value, BufferView] = {}
        values = graph.values
        stored = _stored_pointwise(values, graph.outputs)
        for value in values:
            if value in stored:
                self._places[value] = self._store(self._body(value, value.shape), stored[value])
            elif not isinstance(value.primitive, Pointwise):
                self._add(value)
        wanted = [value for value in graph.outputs if not isinstance(value.primitive, Assign)]
        self.results = [self._as_result(value) for value in wanted]

    def _add(self, value: Value) -> None:
        match primitive := value.primitive:
            case Argument():
                self._add_input(value, primitive.strides)
            case Constant():
                self._add_input(value, primitive.tensor.strides)
            case View():
                self._places[value] = self._view(primitive, self._places[value.inputs[0]], value)
            case Reduce():
                self._places[value] = target = _new_place(value.dtype, value.shape)
                body = self._body(value.inputs[0], value.inputs[0].shape)
                self._reduce(body, primitive.op, target, target.layout.broadcast(body.shape))
            case Assign():
                target = self._places[value.inputs[0]]
                self._write(self._body(value.inputs[1], value.shape), target)
            case Check():
                self.steps.append(Step(primitive, [self._places[value.inputs[0]]], None, "check"))
            case Routine():
                self._places[value] = target = _new_place(value.dtype, value.shape)
                reads = [self._places[operand] for operand in value.inputs]
                self.steps.append(Step(primitive, reads, target, primitive.name))

    def _add_input(self, value: Value, strides: Shape) -> None:
        buffer = Buffer(value.size * value.dtype.itemsize, "input")
        self.inputs[buffer] = value
        self._places[value] = BufferView(buffer, value.dtype, Layout(value.shape, strides))

    def _view(self, view: View, base: BufferView, value: Value) -> BufferView:
        layout = view.layout(base.layout, value.shape)
        if layout is None:
            return self._view(view, self._store(_reading(base), base.dtype), value)
        return base._replace(layout=layout)

    def _as_result(self, value: Value) -> BufferView:
        place = self._places[value]
        is_whole = place.buffer.nbytes == value.size * value.dtype.itemsize
        if place.buffer.role != "working" or not is_whole or not place.layout.is_contiguous:
            place = self._store(_reading(place), place.dtype)
        place.buffer.role = "result"
        return place._replace(layout=Layout.contiguous(value.shape))

    def _body(self, root: Value, shape: Shape) -> _LoopBody:
        """The op graph of a value, back as far as the values that are already stored."""

        def is_read(value: Value) -> bool:
            return value in self._places and not isinstance(value.primitive, Fill | Positions)

        values = topological_order([root], is_read)
        reads = [self._places[value] for value in values if is_read(value)]
        layouts = [place.layout for place in reads]
        built: dict[Value, nodes.Node] = {}
        for slot, value in enumerate(filter(is_read, values)):
            node = nodes.Input(reads[slot].dtype, slot)
            built[value] = (
                node if node.dtype is value.dtype else nodes.Cast(value.dtype, node, False)
            )
        names = []
        for value in values:
            if isinstance(value.primitive, Positions):
                built[value] = nodes.Input(dtypes.int64, len(layouts))
                strides = with_size((0,) * len(value.shape), value.primitive.axis, 1)
                layouts.append(Layout(value.shape, strides))
            elif value not in built:
                built[value] = _node(value, tuple(built[operand] for operand in value.inputs))
                names += [value.primitive.name] if value.inputs else []
        return _LoopBody(built[root], reads, layouts, shape, names)

    def _store(self, body: _LoopBody, dtype: DType) -> BufferView:
        target = _new_place(dtype, body.shape)
        self._write(body, target)
        return target

    def _write(self, body: _LoopBody, target: BufferView) -> None:
        if body.node.dtype is not target.dtype:
            body = body._replace(node=nodes.Cast(target.dtype, body.node, rounds=False))
        self._add_loop(body, _axes(body, target.layout, leader=-1), target)

    def _reduce(self, body: _LoopBody, op: Op, target: BufferView, stretched: Layout) -> None:
        """Reduce one axis by tiles, and then the partial results, until one is left."""
        sizes = [prod(place.layout.shape) for place in body.reads]
        axes = _axes(body, stretched, leader=sizes.index(max(sizes)) if sizes else -1)
        reduced = [at for at, axis in enumerate(axes) if axis.strides[-1] == 0]
        if not reduced:
            return self._add_loop(body, axes, target)
        at = reduced[-1]
        parts = -(-axes[at].size // tile_lengths(axes, at, self._device)[at])
        if parts == 1 and len(reduced) == 1:
            return self._add_loop(body, axes, target, op, at)
        partial = _new_place(target.dtype, with_size(tuple(axis.size for axis in axes), at, parts))
        pairs = zip(axes, partial.layout.strides, strict=True)
        into_partial = [Axis(axis.size, (*axis.strides[:-1], stride)) for axis, stride in pairs]
        self._add_loop(body, into_partial, partial, op, at)
        remaining = Layout(partial.layout.shape, tuple(axis.strides[-1] for axis in axes))
        return self._reduce(_reading(partial), op, target, remaining)

    def _add_loop(
        self,
        body: _LoopBody,
        axes: list[Axis],
        target: BufferView,
        op: Op | None = None,
        at: int | None = None,
    ) -> None:
        starts = tuple(each.offset - each.extent[0] for each in [*body.layouts, target.layout])
        loop = Loop(body.node, axes, starts, len(body.reads), self._device, self._fast, op, at)
        names = [*body.names, f"reduce by {op.name}"] if op else body.names
        label = f"kernel({', '.join(names or ['copy' if body.reads else 'fill'])})"
        self.steps.append(Step(loop, body.reads, target, label))


def _new_place(dtype: DType, shape: Shape) -> BufferView:
    return BufferView(
        Buffer(prod(shape) * dtype.itemsize, "working"), dtype, Layout.contiguous(shape)
    )


def _reading(place: BufferView) -> _LoopBody:
    return _LoopBody(nodes.Input(place.dtype, 0), [place], [place.layout], place.layout.shape, [])


def _axes(body: _LoopBody, output: Layout, leader: int) -> list[Axis]:
    strides = [layout.broadcast(body.shape).strides for layout in body.layouts]
    return coalesce_axes(body.shape, [*strides, output.strides], leader)


def _node(value: Value, operands: tuple[nodes.Node, ...]) -> nodes.Node:
    match value.primitive:
        case Fill(number):
            return nodes.Literal(value.dtype, number)
        case Convert(rounds):
            return nodes.Cast(value.dtype, operands[0], rounds)
        case Elementwise(op):
            return nodes.Apply(value.dtype, op, operands)
    raise TypeError(f"{value} is not pointwise")


def _stored_pointwise(values: list[Value], outputs: Sequence[Value]) -> dict[Value, DType]:
    """The pointwise values that get memory of their own, and the dtype in which each is kept."""
    costs: dict[Value, int] = defaultdict(int)
    for value in values:
        if isinstance(value.primitive, Pointwise):
            own = value.primitive.op.cost if isinstance(value.primitive, Elementwise) else 0
            costs[value] = min(own + sum(costs[x] for x in set(value.inputs)), _CHEAP_TO_REPEAT + 1)
    exposed = set(outputs)
    # For each value, the loops that would compute it, with the number of elements in each.
    loops: dict[Value, dict[Value, int]] = defaultdict(dict)
    stored: dict[Value, DType] = {}
    lengths: Counter[Value] = Counter()
    for value in reversed(values):
        overflows = value.inputs and any(lengths[x] >= _MOST_OPS_IN_A_LOOP for x in loops[value])
        if isinstance(value.primitive, Reduce | Assign):
            within = {value: value.inputs[0].size}
        elif not isinstance(value.primitive, Pointwise):
            exposed.update(value.inputs)
            continue
        elif value in exposed or overflows or _too_costly(value, costs[value], loops[value]):
            # Where only loops will read it, a small float need not be rounded yet.
            is_widened = value.dtype.is_small_float and value not in exposed
            stored[value] = dtypes.float32 if is_widened else value.dtype
            within = {value: value.size}
        else:
            within = loops[value]
        lengths.update(within.keys() if value.inputs else ())
        for operand in value.inputs:
            loops[operand] |= within
    return stored


def _too_costly(value: Value, cost: int, loops: dict[Value, int]) -> bool:
    if any(size > value.size for size in loops.values()):
        return cost > _CHEAP_TO_STRETCH
    return len(loops) > 1 and cost > _CHEAP_TO_REPEAT
