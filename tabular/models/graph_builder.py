"""An ONNX graph that is built by doing arithmetic on its values."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.dtypes import DType
from tabular.errors import SchemaError
from tabular.jit import Array
from tabular.models.ports import ELEMENT_CODES

_TESTS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"}
# The dtypes in which onnxruntime has no `Where`.
_UNCHOOSABLE = (dtypes.bool_, dtypes.int16, dtypes.uint16, dtypes.uint64)


class OnnxNode(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    output: str
    attributes: dict[str, Any]


class Sketch:
    """The nodes and constants so far. Their names start with a mark that no port's name has."""

    def __init__(self) -> None:
        self.nodes: list[OnnxNode] = []
        self.constants: dict[str, Array] = {}

    def constant(self, value: Any, dtype: DType = dtypes.int64) -> Wire:
        name = f"#constant{len(self.constants)}"
        self.constants[name] = np.asarray(value, dtype.numpy)
        return Wire(self, name, dtype)

    def node(self, op: str, inputs: list[Wire], dtype: DType, **attributes: Any) -> Wire:
        output = f"#{op}{len(self.nodes)}"
        self.nodes.append(OnnxNode(op, tuple(wire.name for wire in inputs), output, attributes))
        return Wire(self, output, dtype)


class Wire:
    """A value in a sketch. A Python number takes the dtype of the wire that it meets."""

    def __init__(self, sketch: Sketch, name: str, dtype: DType) -> None:
        self.sketch, self.name, self.dtype = sketch, name, dtype

    def like(self, value: Wire | float) -> Wire:
        return value if isinstance(value, Wire) else self.sketch.constant(value, self.dtype)

    def op(self, name: str, /, *others: Wire | float, **attributes: Any) -> Wire:
        """The result of an ONNX operator on this and the others."""
        dtype = dtypes.bool_ if name in _TESTS else self.dtype
        return self.sketch.node(name, [self, *map(self.like, others)], dtype, **attributes)

    def cast(self, dtype: DType) -> Wire:
        if dtype is self.dtype:
            return self
        # By default ONNX makes a float8 that is too large the largest that there is.
        unsaturated = {"saturate": 0} if dtype.name.startswith("float8") else {}
        return self.sketch.node("Cast", [self], dtype, to=ELEMENT_CODES[dtype], **unsaturated)

    def __add__(self, other: Wire | float) -> Wire:
        return self.op("Add", other)

    def __sub__(self, other: Wire | float) -> Wire:
        return self.op("Sub", other)

    def __mul__(self, other: Wire | float) -> Wire:
        return self.op("Mul", other)

    def __truediv__(self, other: Wire | float) -> Wire:
        return self.op("Div", other)

    def __neg__(self) -> Wire:
        return self.like(0) - self if self.dtype.is_unsigned else self.op("Neg")

    def __abs__(self) -> Wire:
        return self.op("Abs")

    def __lt__(self, other: Wire | float) -> Wire:
        return self.op("Less", other)

    def __gt__(self, other: Wire | float) -> Wire:
        return self.op("Greater", other)

    def equals(self, other: Wire | float) -> Wire:
        return self.op("Equal", other)

    def __and__(self, other: Wire | float) -> Wire:
        return self.op("And" if self.dtype.is_bool else "BitwiseAnd", other)

    def __or__(self, other: Wire | float) -> Wire:
        return self.op("Or" if self.dtype.is_bool else "BitwiseOr", other)

    def __xor__(self, other: Wire | float) -> Wire:
        return self.op("Xor" if self.dtype.is_bool else "BitwiseXor", other)

    def __invert__(self) -> Wire:
        return self.op("Not" if self.dtype.is_bool else "BitwiseNot")


def where(condition: Wire, x: Wire | float, y: Wire | float) -> Wire:
    either = x if isinstance(x, Wire) else y
    assert isinstance(either, Wire)
    dtype = dtypes.int64 if either.dtype in _UNCHOOSABLE else either.dtype
    sides = [either.like(side).cast(dtype) for side in (x, y)]
    return condition.sketch.node("Where", [condition, *sides], dtype).cast(either.dtype)


def refusal(what: str, advice: str = "do that step outside the function") -> SchemaError:
    return SchemaError(f"{what} cannot be exported to ONNX; {advice}")
