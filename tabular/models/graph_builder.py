"""An ONNX graph builder: arithmetic on its values adds nodes."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.jit import Array
from tabular.models.ports import ELEMENT_CODES
from tabular.tensors.tensor import Tensor

_TESTS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
# The dtypes in which onnxruntime has no `Where`.
_UNCHOOSABLE = (dtypes.bool_, dtypes.int16, dtypes.uint16, dtypes.uint64)


class OnnxNode(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]


class GraphBuilder:
    """The nodes and constants so far. Their names start with a mark that no port's name has."""

    def __init__(self) -> None:
        self.nodes: list[OnnxNode] = []
        self.constants: dict[str, Array] = {}
        self._numbers = count()
        #: The constants that are tensors which the function uses.
        self.weights: dict[str, Tensor] = {}

    def constant(self, value: Any, dtype: DType = dtypes.int64) -> OnnxValue:
        name = f"#constant{next(self._numbers)}"
        self.constants[name] = np.asarray(value, dtype.numpy)
        return OnnxValue(self, name, dtype)

    def node(self, op: str, inputs: list[OnnxValue], dtype: DType, **attributes: Any) -> OnnxValue:
        output = f"#{op}{len(self.nodes)}"
        self.nodes.append(OnnxNode(op, tuple(each.name for each in inputs), output, attributes))
        return OnnxValue(self, output, dtype)


def _operator(
    name: str, of_bools: str | None = None
) -> Callable[[OnnxValue, OnnxValue | float], OnnxValue]:
    return lambda x, y: x.op(of_bools if of_bools and x.dtype.is_bool else name, y)


class OnnxValue:
    """A value in a graph. A Python number takes the dtype of the value that it meets."""

    def __init__(self, builder: GraphBuilder, name: str, dtype: DType) -> None:
        self.builder, self.name, self.dtype = builder, name, dtype

    def like(self, value: OnnxValue | float) -> OnnxValue:
        return value if isinstance(value, OnnxValue) else self.builder.constant(value, self.dtype)

    def op(self, name: str, /, *others: OnnxValue | float, **attributes: Any) -> OnnxValue:
        """The result of an ONNX operator on this and the others."""
        dtype = dtypes.bool_ if name in _TESTS else self.dtype
        return self.builder.node(name, [self, *map(self.like, others)], dtype, **attributes)

    def cast(self, dtype: DType) -> OnnxValue:
        if dtype is self.dtype:
            return self
        # By default ONNX makes a float8 that is too large the largest that there is.
        unsaturated = {"saturate": 0} if dtype.name.startswith("float8") else {}
        return self.builder.node("Cast", [self], dtype, to=ELEMENT_CODES[dtype], **unsaturated)

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __lt__ = _operator("Less")
    __gt__ = _operator("Greater")
    __and__ = _operator("BitwiseAnd", "And")
    __or__ = _operator("BitwiseOr", "Or")
    __xor__ = _operator("BitwiseXor", "Xor")
    equals = _operator("Equal")

    def __neg__(self) -> OnnxValue:
        return self.like(0) - self if self.dtype.is_unsigned else self.op("Neg")

    def __abs__(self) -> OnnxValue:
        return self.op("Abs")

    def __invert__(self) -> OnnxValue:
        return self.op("Not" if self.dtype.is_bool else "BitwiseNot")


def where(condition: OnnxValue, x: OnnxValue | float, y: OnnxValue | float) -> OnnxValue:
    either = x if isinstance(x, OnnxValue) else y
    assert isinstance(either, OnnxValue)
    dtype = dtypes.int64 if either.dtype in _UNCHOOSABLE else either.dtype
    sides = [either.like(side).cast(dtype) for side in (x, y)]
    return condition.builder.node("Where", [condition, *sides], dtype).cast(either.dtype)


def refusal(what: str, advice: str = "do that step outside the function") -> SchemaError:
    return SchemaError(f"{what} cannot be exported to ONNX; {advice}")
