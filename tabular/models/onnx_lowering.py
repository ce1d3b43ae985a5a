"""Lowering of a traced graph to ONNX. As in our kernels, small floats are computed in float32."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce

import numpy as np

from tabular import dtypes
from tabular.dtypes import DType
from tabular.models import formulas
from tabular.models.graph_builder import GraphBuilder, OnnxNode, OnnxValue, refusal, where
from tabular.tensors import graph, routines
from tabular.tensors.graph import Graph, Value
from tabular.tensors.layout import Shape, broadcast_shapes, with_size

_FIRST, _LAST = -(2**63), 2**63 - 1


def lower_graph(traced: Graph, inputs: Sequence[str], outputs: Sequence[str]) -> GraphBuilder:
    lowering = _Lowering(inputs)
    for value in traced.values:
        lowering.add(value)
    guard = [lowering.lowered[check] for check in traced.checks]
    for name, value in zip(outputs, traced.outputs, strict=True):
        result = lowering.lowered[value]
        if guard:  # a runtime skips whatever no output needs
            shape = reduce(OnnxValue.__add__, guard, lowering.builder.constant(value.shape))
            result = result.op("Reshape", shape, allowzero=1)
        lowering.builder.nodes.append(
            OnnxNode("Identity", (result.cast(value.dtype).name,), name, {})
        )
    return lowering.builder


def _computed(dtype: DType) -> DType:
    return dtypes.float32 if dtype.is_small_float else dtype


class _Lowering:
    def __init__(self, inputs: Sequence[str]) -> None:
        self.builder = GraphBuilder()
        self.lowered: dict[Value, OnnxValue] = {}
        self._inputs = inputs

    def add(self, value: Value) -> None:
        if value.dtype.is_complex and not isinstance(value.primitive, routines.Routine):
            raise refusal(f"a {value.dtype} tensor", "keep real and imaginary parts apart")
        result = self._lower(value, *(self.lowered[each] for each in value.inputs))
        is_check = isinstance(value.primitive, graph.Check)
        self.lowered[value] = result if is_check else result.cast(_computed(value.dtype))

    def _lower(self, value: Value, *xs: OnnxValue) -> OnnxValue:
        constant = self.builder.constant
        match primitive := value.primitive:
            case graph.Argument():
                return OnnxValue(self.builder, self._inputs[primitive.position], value.dtype)
            case graph.Constant():
                weight = constant(primitive.tensor.numpy(), value.dtype)
                self.builder.weights[weight.name] = primitive.tensor
                return weight
            case graph.Fill():
                rounded = np.asarray(primitive.number, value.dtype.numpy)
                return self._spread(constant(rounded, _computed(value.dtype)), value.shape)
            case graph.Positions():
                steps = constant(0).op("Range", value.shape[primitive.axis], 1)
                ones = (1,) * len(value.shape)
                along = with_size(ones, primitive.axis, value.shape[primitive.axis])
                return self._spread(self._reshaped(steps, along), value.shape)
            case graph.Elementwise():
                exponent = _constant_exponent(value)
                if exponent is None:
                    return formulas.apply(primitive.op, *xs)
                return self._spread(formulas.integer_power(xs[0], exponent), value.shape)
            case graph.Convert():
                return xs[0].cast(value.dtype) if primitive.rounds else xs[0]
            case graph.Reduce():
                return self._reduced(primitive.op.name, xs[0], primitive.axes)
            case graph.Check():
                return self._asserted(xs[0], primitive.message)
            case graph.View():
                return self._viewed(value, xs[0])
        return self._routine(value, *xs)

    def _viewed(self, value: Value, x: OnnxValue) -> OnnxValue:
        match view := value.primitive:
            case graph.Broadcast():
                return self._spread(x, value.shape)
            case graph.Transpose():
                return x.op("Transpose", perm=view.axes) if view.axes else x
            case graph.Slice():
                return self._sliced(x, value.inputs[0].shape, view.ranges)
        return self._reshaped(x, value.shape)

    def _routine(self, value: Value, *xs: OnnxValue) -> OnnxValue:
        match routine := value.primitive:
            case routines.Concat():
                return xs[0].op("Concat", *xs[1:], axis=routine.axis)
            case routines.MatMul():
                if not value.inputs[0].shape[-1] or not value.size:
                    return self._spread(xs[0].like(0), value.shape)
                return _wide(xs[0]).op("MatMul", _wide(xs[1]))
            case routines.Cumulative() if routine.op.name == "add":
                return _wide(xs[0]).op("CumSum", self.builder.constant(routine.axis))
            case routines.Cumulative():
                raise refusal("cumulative_prod")
            case routines.Gather():
                return self._gathered(value, *xs)
            case routines.Embed():
                return self._embedded(xs[0], value.shape, routine.ranges)
        raise refusal(_PUBLIC_NAMES.get(routine.name, routine.name))

    def _spread(self, x: OnnxValue, shape: Shape) -> OnnxValue:
        return x.op("Expand", self.builder.constant(shape)) if shape else x

    def _reshaped(self, x: OnnxValue, shape: Shape) -> OnnxValue:
        return x.op("Reshape", self.builder.constant(shape), allowzero=1)

    def _sliced(self, x: OnnxValue, shape: Shape, ranges: Sequence[range]) -> OnnxValue:
        if not ranges:
            return x
        starts, stops, steps = zip(*map(_bounds, ranges, shape), strict=True)
        parts = starts, stops, tuple(range(len(shape))), steps
        return x.op("Slice", *map(self.builder.constant, parts))

    def _reduced(self, name: str, x: OnnxValue, axes: tuple[int, ...]) -> OnnxValue:
        constant = self.builder.constant
        if not axes:
            return x
        if name == "add" and not x.dtype.is_float:  # onnxruntime's ReduceSum would round
            for axis in axes:
                running = _wide(x).op("CumSum", constant(axis))
                x = running.op("Slice", constant([-1]), constant([_LAST]), constant([axis]))
            return x
        if name == "multiply" and not x.dtype.is_float:
            raise refusal("prod of integers", "cast to a float first")
        if name in ("add", "multiply"):
            return x.op("ReduceSum" if name == "add" else "ReduceProd", constant(axes))
        extreme = "ReduceMax" if name == "maximum" else "ReduceMin"
        if x.dtype.is_float:  # ONNX does not say what becomes of NaN
            has_nan = x.op("IsNaN").cast(dtypes.uint8).op("ReduceMax", constant(axes))
            return where(has_nan.cast(dtypes.bool_), np.nan, x.op(extreme, constant(axes)))
        if x.dtype is dtypes.uint64:  # with its top bit flipped, it ranks as an int64 does
            return (_wide(x) ^ _FIRST).op(extreme, constant(axes)) ^ _FIRST
        return _wide(x).op(extreme, constant(axes))

    def _gathered(self, value: Value, x: OnnxValue, *indices: OnnxValue) -> OnnxValue:
        # A uint64 past the int64s would wrap round to a valid negative index.
        wide = [where(i > _LAST, _LAST, i) if i.dtype is dtypes.uint64 else i for i in indices]
        if len(wide) == 1:
            return x.op("Gather", _wide(wide[0]), axis=0)
        shape = broadcast_shapes(*(index.shape for index in value.inputs[1:]))
        first, *others = (self._reshaped(self._spread(_wide(i), shape), (*shape, 1)) for i in wide)
        return x.op("GatherND", first.op("Concat", *others, axis=-1))

    def _embedded(self, x: OnnxValue, shape: Shape, ranges: Sequence[range]) -> OnnxValue:
        """Along each axis, every position picks one of the input's, or a zero put after them."""
        for axis, (size, kept) in enumerate(zip(shape, ranges, strict=True)):
            if kept != range(size):
                picks = np.full(size, len(kept))
                picks[list(kept)] = range(len(kept))
                after = with_size((0,) * 2 * len(shape), len(shape) + axis, 1)
                x = x.op("Pad", self.builder.constant(after))
                x = x.op("Gather", self.builder.constant(picks), axis=axis)
        return x

    def _asserted(self, holds: OnnxValue, message: str) -> OnnxValue:
        """Zero, or a failure. ONNX has no assertion, but an index out of range is an error."""
        index = self._reshaped((~holds).cast(dtypes.int64), ())
        zeros = self.builder.constant([0])
        return zeros.op("Gather", index, name=f"{message} (check {len(self.builder.nodes)})")


_PUBLIC_NAMES: Mapping[str, str] = {
    "linearfilter": "lfilter",
    "scatteradd": "the gradient of indexing",
}


def _wide(x: OnnxValue) -> OnnxValue:
    """Integers and booleans as int64, in which sums and products wrap to the same bits."""
    return x if x.dtype.is_float else x.cast(dtypes.int64)


def _bounds(kept: range, size: int) -> tuple[int, int, int]:
    """A start, stop and step. Those that reach the end of the axis do so whatever its size."""
    if kept == range(size):
        return 0, _LAST, 1
    if not kept:
        return 0, 0, 1
    return kept.start, kept.stop if kept.stop >= 0 else _FIRST, kept.step


def _constant_exponent(value: Value) -> int | None:
    """The exponent, if this is an integer to the power of a number."""
    if value.primitive.name != "pow" or value.dtype.is_float:
        return None
    exponent = value.inputs[1]
    while isinstance(exponent.primitive, graph.Convert) and not exponent.primitive.rounds:
        exponent = exponent.inputs[0]
    number = exponent.primitive.number.real if isinstance(exponent.primitive, graph.Fill) else -1
    return int(number) if number >= 0 else None
