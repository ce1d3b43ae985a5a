"""Conversions and operators on run-time numbers. They follow NumPy's scalars and never trap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from tabular.jit.errors import KernelCompileError
from tabular.jit.scalars import ScalarType, boolean, common_type, f64, i64, i128, u64
from tabular.jit.values import Number, Value, is_literal, register_type

_INTEGER_INSTRUCTIONS = {"+": "add", "-": "sub", "*": "mul", "&": "and_", "|": "or_", "^": "xor"}
_FLOAT_INSTRUCTIONS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}


def literal_type(value: float) -> ScalarType:
    """The type that a Python number takes when it meets no other."""
    if isinstance(value, bool):
        return boolean
    if isinstance(value, float):
        return f64
    return i64 if value <= i64.max else u64


def meeting_type(values: Sequence[Value]) -> tuple[ScalarType, int]:
    """The type and the lane count to which all of `values` convert."""
    for value in values:
        if not isinstance(value, Number | int | float):
            raise KernelCompileError(f"expected a number, found {value!r}")
    numbers = [value for value in values if isinstance(value, Number)]
    kind = boolean
    for number in numbers:
        kind = _common(kind, number.type)
    adapts_integers, adapts_floats = not kind.is_bool, kind.is_float
    for literal in filter(is_literal, values):
        if not (adapts_floats if isinstance(literal, float) else adapts_integers):
            kind = _common(kind, literal_type(literal))
    lanes = {number.lanes for number in numbers} - {0}
    if len(lanes) > 1:
        raise KernelCompileError(f"cannot combine vectors of {sorted(lanes)} lanes")
    return kind, max(lanes, default=0)


def _common(left: ScalarType, right: ScalarType) -> ScalarType:
    kind = common_type(left, right)
    if kind is None:
        raise KernelCompileError(f"no integer holds both {left} and {right}; convert one of them")
    return kind


class Arithmetic:
    """Writes numeric instructions at the builder's position."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self.builder = builder

    def call(self, name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
        """Call an LLVM intrinsic or a C function, declaring it on first use."""
        module = self.builder.module
        signature = ir.FunctionType(result, [argument.type for argument in arguments])
        function = module.globals.get(name) or ir.Function(module, signature, name)
        return self.builder.call(function, arguments)

    def overloaded(self, name: str, *operands: Number, flags: Sequence[ir.Value] = ()) -> Number:
        """Call an LLVM intrinsic whose operands and result have one type."""
        first = operands[0]
        codes = [operand.code for operand in operands]
        code = self.call(f"llvm.{name}.{type_suffix(first)}", first.code.type, *codes, *flags)
        return Number(code, first.type, first.lanes)

    def number(self, value: Value) -> Number:
        """The value as a run-time number."""
        return self.unify(value)[0]

    def unify(self, *values: Value) -> list[Number]:
        """The values converted to the type in which they meet."""
        kind, lanes = meeting_type(values)
        return [self.coerce(value, kind, lanes) for value in values]

    def coerce(self, value: Value, kind: ScalarType, lanes: int = 0) -> Number:
        """An implicit conversion: a literal must fit, and a float never becomes an integer."""
        source, _ = meeting_type([value])
        if (source.is_float and not kind.is_float) or (kind.is_bool and not source.is_bool):
            raise KernelCompileError(f"expected {kind}, found {source}; convert it explicitly")
        if is_literal(value) and kind.is_integer and not kind.min <= value <= kind.max:
            raise KernelCompileError(f"{value} does not fit in {kind}")
        return self.splat(self.convert(value, kind), lanes)

    def splat(self, number: Number, lanes: int) -> Number:
        """A scalar repeated in every lane; a vector as it is."""
        if number.lanes == lanes:
            return number
        if number.lanes:
            raise KernelCompileError(f"expected a scalar, found {number!r}")
        empty = ir.Constant(register_type(number.type, lanes), ir.Undefined)
        first = self.builder.insert_element(empty, number.code, ir.IntType(32)(0))
        zeros = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
        return Number(self.builder.shuffle_vector(first, empty, zeros), number.type, lanes)

    def convert(self, value: Value, kind: ScalarType) -> Number:
        """An explicit conversion, as `ScalarType.__call__` does it."""
        if is_literal(value):
            with np.errstate(over="ignore"):
                plain: Any = float(kind(value)) if kind.is_float else int(kind(value))
            return Number(ir.Constant(register_type(kind), plain), kind)
        if not isinstance(value, Number):
            raise KernelCompileError(f"cannot convert {value!r} to {kind}")
        if value.type is kind:
            return value
        if kind.is_bool:
            return self.compare("!=", value, 0)
        return Number(self._converted(value, kind), kind, value.lanes)

    def _converted(self, value: Number, kind: ScalarType) -> ir.Value:
        builder, source, target = self.builder, value.type, register_type(kind, value.lanes)
        if source.is_float != kind.is_float and 128 in (source.bits, kind.bits):
            raise KernelCompileError("128-bit integers do not convert to or from floats")
        if source.is_float and kind.is_float:
            return (builder.fpext if kind is f64 else builder.fptrunc)(value.code, target)
        if source.is_float:
            name = "fptosi" if kind.is_signed else "fptoui"
            suffix = f"{type_suffix(Number(value.code, kind, value.lanes))}.{type_suffix(value)}"
            return self.call(f"llvm.{name}.sat.{suffix}", target, value.code)
        if kind.is_float:
            return (builder.sitofp if source.is_signed else builder.uitofp)(value.code, target)
        if kind.bits > source.bits:
            return (builder.sext if source.is_signed else builder.zext)(value.code, target)
        return builder.trunc(value.code, target) if kind.bits < source.bits else value.code

    def condition(self, value: Value) -> ir.Value:
        """The truth of a scalar, to branch on."""
        return self.splat(self.convert(value, boolean), 0).code

    def select(self, condition: Value, if_true: Value, if_false: Value) -> Number:
        flag = self.convert(condition, boolean)
        kind, lanes = meeting_type([if_true, if_false])
        lanes = lanes or flag.lanes
        first, second = (self.coerce(side, kind, lanes).code for side in (if_true, if_false))
        return Number(self.builder.select(flag.code, first, second), kind, lanes)

    def compare(self, symbol: str, left: Value, right: Value) -> Number:
        a, b = self.unify(*self._comparable(left, right))
        if a.type.is_float:
            write = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        else:
            write = self.builder.icmp_signed if a.type.is_signed else self.builder.icmp_unsigned
        return Number(write(symbol, a.code, b.code), boolean, a.lanes)

    def _comparable(self, left: Value, right: Value) -> tuple[Value, Value]:
        """Widen integers that share no type, so that comparing them is exact."""
        for number, other in ((left, right), (right, left)):
            if not isinstance(number, Number) or not number.type.is_integer:
                continue
            if isinstance(other, Number):
                apart = common_type(number.type, other.type) is None
            else:
                apart = isinstance(other, int) and not number.type.min <= other <= number.type.max
            if apart and number.type.bits < 128:
                return self.coerce(left, i128), self.coerce(right, i128)
        return left, right

    def unary(self, symbol: str, value: Value) -> Number:
        number = self.number(value)
        if symbol == "+":
            return number
        if symbol == "-" and number.type.is_float:
            return Number(self.builder.fneg(number.code), number.type, number.lanes)
        if symbol == "-" and number.type.is_integer:
            return self.binary("-", 0, number)
        if symbol == "~" and not number.type.is_float:
            return self.binary("^", number, self.convert(-1, number.type))
        raise KernelCompileError(f"{symbol} does not apply to {number!r}")

    def binary(self, symbol: str, left: Value, right: Value) -> Number:
        if symbol in ("<<", ">>"):
            return self._shift(symbol, left, right)
        a, b = self.unify(left, right)
        if symbol == "/" and not a.type.is_float:
            a, b = self.convert(a, f64), self.convert(b, f64)
        if symbol in ("//", "%") and a.type.is_integer:
            return self._floor_divide(symbol, a, b)
        instructions = _FLOAT_INSTRUCTIONS if a.type.is_float else _INTEGER_INSTRUCTIONS
        if symbol not in instructions or (a.type.is_bool and symbol in "+-*"):
            raise KernelCompileError(f"{symbol} does not apply to {a!r}")
        return Number(getattr(self.builder, instructions[symbol])(a.code, b.code), a.type, a.lanes)

    def _shift(self, symbol: str, left: Value, right: Value) -> Number:
        value, count = self.number(left), self.number(right)
        if not (value.type.is_integer and count.type.is_integer):
            raise KernelCompileError(f"cannot shift {value!r} by {count!r}")
        kind = (
            value.type if is_literal(right) else common_type(value.type, count.type) or value.type
        )
        lanes = value.lanes or count.lanes
        value, count = (self.splat(self.convert(side, kind), lanes) for side in (value, count))
        # LLVM leaves a shift by the width or more undefined; NumPy shifts every bit out.
        last = self.coerce(kind.bits - 1, kind, lanes).code
        within = self.builder.icmp_unsigned("<=", count.code, last)
        if symbol == ">>" and kind.is_signed:
            code = self.builder.ashr(value.code, self.builder.select(within, count.code, last))
            return Number(code, kind, lanes)
        code = (self.builder.shl if symbol == "<<" else self.builder.lshr)(value.code, count.code)
        return self.select(Number(within, boolean, lanes), Number(code, kind, lanes), 0)

    def _floor_divide(self, symbol: str, a: Number, b: Number) -> Number:
        kind = a.type
        if kind.bits == 128:
            raise KernelCompileError("128-bit integers do not divide; write the long division")
        by_zero = traps = self.compare("==", b, 0)
        if kind.is_signed:
            overflows = self.binary("&", self.compare("==", a, kind.min), self.compare("==", b, -1))
            traps = self.binary("|", by_zero, overflows)
        b = self.select(traps, 1, b)
        divide = self.builder.sdiv if kind.is_signed else self.builder.udiv
        quotient = Number(divide(a.code, b.code), kind, a.lanes)
        remainder = self.binary("-", a, self.binary("*", quotient, b))
        if kind.is_signed:
            opposite = self.compare("<", self.binary("^", remainder, b), 0)
            rounded_up = self.binary("&", self.compare("!=", remainder, 0), opposite)
            quotient = self.binary("-", quotient, rounded_up)
            remainder = self.binary("+", remainder, self.select(rounded_up, b, 0))
        return self.select(by_zero, 0, quotient) if symbol == "//" else remainder


def type_suffix(number: Number) -> str:
    """How the name of an LLVM intrinsic spells this number's type."""
    element = f"{'f' if number.type.is_float else 'i'}{number.type.bits}"
    return f"v{number.lanes}{element}" if number.lanes else element
