"""Tracing: while a trace is open, operations record a graph and return tracers, not values."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from tabular import dtypes
from tabular.devices import CPU, Device, get_device
from tabular.dtypes import DType
from tabular.errors import ComputeError, DeviceError
from tabular.ops import graph as nodes
from tabular.tensors.from_host import is_array
from tabular.tensors.graph import Constant, Convert, Elementwise, Fill, Primitive, Value
from tabular.tensors.layout import Shape, broadcast_shapes, checked_shape
from tabular.tensors.tensor import Tensor, contiguous_strides


class Trace:
    """What is known so far of the function that is being recorded."""

    def __init__(self) -> None:
        self.device: Device[Any] | None = None
        self.checks: list[Value] = []
        self._constants: dict[int, Value] = {}

    def use(self, device: Device[Any]) -> None:
        """Settle the one device on which the function runs."""
        if self.device not in (None, device):
            raise DeviceError(
                f"one tensor is on {self.device} and another on {device}; "
                f"move one with .to({device.name!r})"
            )
        self.device = device

    def value_of(self, tensor: Tensor) -> Value:
        if isinstance(tensor, Traced):
            if tensor.trace is not self:
                tensor.refuse()
            return tensor.value
        self.use(tensor.device)
        if id(tensor) not in self._constants:
            self._constants[id(tensor)] = Value(Constant(tensor), (), tensor.dtype, tensor.shape)
        return self._constants[id(tensor)]


class _State(threading.local):
    trace: Trace | None = None


state = _State()


@contextmanager
def recording(trace: Trace | None) -> Iterator[None]:
    """Send this thread's tensor operations to a trace; or with None, run them at once."""
    outer, state.trace = state.trace, trace
    try:
        yield
    finally:
        state.trace = outer


def current_trace() -> Trace:
    if state.trace is None:
        raise ComputeError(_ESCAPED)
    return state.trace


_ESCAPED = (
    "this tensor was made inside a fused or differentiated function and has no values outside it; "
    "return it from the function instead of keeping it"
)


class Traced(Tensor):
    """Stands for a tensor whose values are not known yet."""

    __slots__ = ("is_aliased", "trace", "value")

    def __init__(self, value: Value, is_aliased: bool = False) -> None:
        self.trace = current_trace()
        self.value = value
        #: Whether an eager run would have another tensor looking at the same memory.
        self.is_aliased = is_aliased
        self.dtype, self.shape, self.writable = value.dtype, value.shape, True
        self.strides, self._offset = contiguous_strides(value.shape), 0

    def __getattr__(self, name: str) -> Any:
        if name == "device":
            return self.trace.device or CPU
        if name in ("_storage", "_host"):
            self.refuse()
        raise AttributeError(f"a tensor has no attribute {name!r}")

    def refuse(self) -> NoReturn:
        if state.trace is not self.trace:
            raise ComputeError(_ESCAPED)
        raise ComputeError(
            f"the values of this {self.dtype} tensor of shape {self.shape} are not known while "
            "its function is traced, so Python cannot branch on them, convert them, or take a "
            "shape from them. Choose with tb.where(condition, a, b), or do this step outside "
            "the function"
        )

    def to(self, device: str | Device[Any]) -> Tensor:
        self.trace.use(get_device(device))
        return self

    def __repr__(self) -> str:
        return f"<traced {self.dtype} tensor of shape {self.shape}>"


def record(primitive: Primitive, inputs: Sequence[Tensor], dtype: DType, shape: Shape) -> Traced:
    """Add one value to the open trace."""
    values = tuple(map(current_trace().value_of, inputs))
    return Traced(Value(primitive, values, dtype, checked_shape(shape)))


def convert(x: Tensor, dtype: DType) -> Tensor:
    """`x` in another dtype, unchecked, and with no rounding to a small float until it is stored."""
    return x if x.dtype is dtype else record(Convert(rounds=False), [x], dtype, x.shape)


def widen(x: Tensor) -> Tensor:
    """`x` in the dtype in which it is computed: float32 if it is a small float."""
    return convert(x, dtypes.float32) if x.dtype.is_small_float else x


def record_nodes(
    build: Callable[..., Sequence[nodes.Node | None]], *operands: Tensor | complex | np.generic
) -> list[Tensor | None]:
    """Record the op graphs that `build` makes from a node or a Python number for each operand."""
    values: dict[nodes.Node, Value] = {}
    given: list[nodes.Operand] = []
    for slot, operand in enumerate(operands):
        if isinstance(operand, Tensor):
            given.append(node := nodes.Input(operand.dtype, slot))
            values[node] = current_trace().value_of(operand)
        elif isinstance(operand, np.generic):
            given.append(nodes.Literal(dtypes.as_dtype(operand.dtype), operand.item()))
        else:
            given.append(operand)
    return [None if node is None else Traced(_lift_node(node, values)) for node in build(*given)]


def _lift_node(node: nodes.Node, values: dict[nodes.Node, Value]) -> Value:
    if node not in values:
        inputs = tuple([_lift_node(operand, values) for operand in node.operands])
        shape = checked_shape(broadcast_shapes(*(value.shape for value in inputs)))
        values[node] = Value(_primitive(node), inputs, node.dtype, shape)
    return values[node]


def _primitive(node: nodes.Node) -> Primitive:
    if isinstance(node, nodes.Literal):
        return Fill(node.value)
    if isinstance(node, nodes.Cast):
        return Convert(node.rounds)
    assert isinstance(node, nodes.Apply)
    return Elementwise(node.op)


def map_tensors(function: Callable[[Any], Any], tree: Any) -> Any:
    """Nested tuples, lists and dicts, with `function` applied to each tensor or array in them."""
    if is_array(tree):
        return function(tree)
    if isinstance(tree, Mapping):
        return {key: map_tensors(function, item) for key, item in tree.items()}
    if not isinstance(tree, tuple | list):
        return tree
    items = [map_tensors(function, item) for item in tree]
    return like_sequence(tree, items)


def like_sequence(model: Any, items: list[Any]) -> Any:
    """The items as the same kind of list, tuple or named tuple as `model`."""
    return model._make(items) if hasattr(model, "_make") else type(model)(items)


def tensors_in(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_tensors(found.append, tree)
    return found
