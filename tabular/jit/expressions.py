"""Compiles the expressions of a kernel. Those made only of constants are simply evaluated."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from tabular.jit import flow
from tabular.jit.emitter import Emitter
from tabular.jit.errors import KernelCompileError, SourceLine
from tabular.jit.intrinsics import compiled_form
from tabular.jit.scalars import ScalarType, boolean, scalar_type
from tabular.jit.source import KernelSource
from tabular.jit.values import ArrayValue, Number, Unusable, Value, is_constant

_OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.MatMult: ("@", operator.matmul),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
    ast.UAdd: ("+", operator.pos),
    ast.USub: ("-", operator.neg),
    ast.Invert: ("~", operator.invert),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}
_RESULT = "the result"

Inliner = Callable[[Emitter, KernelSource, Sequence[Value], Mapping[str, Value]], Value]


class Expressions:
    """The expressions of one call of one kernel."""

    def __init__(self, emit: Emitter, source: KernelSource, inline: Inliner) -> None:
        self.emit = emit
        self.source = source
        self.variables: flow.Variables = {}
        self._inline = inline

    @contextmanager
    def at(self, node: ast.stmt) -> Iterator[None]:
        """Attribute compile errors and run-time faults to this statement's line."""
        outer, place = self.emit.place, SourceLine(self.source.file, node.lineno, self.source.name)
        self.emit.place = place
        try:
            yield
        except KernelCompileError as error:
            if not error.places or error.places[-1].function != place.function:
                error.places.append(place)
            raise
        finally:
            self.emit.place = outer

    def value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self._variable(node.id)
            case ast.Tuple():
                return self._items(node.elts)
            case ast.Attribute():
                return self._attribute(self.value(node.value), node.attr)
            case ast.Subscript():
                return self._subscript(self.value(node.value), node.slice)
            case ast.UnaryOp():
                return self._unary(node.op, self.value(node.operand))
            case ast.BinOp():
                return self.binary(node.op, self.value(node.left), self.value(node.right))
            case ast.Compare():
                return self._chain(self.value(node.left), node.ops, node.comparators)
            case ast.BoolOp():
                return self._short_circuit(isinstance(node.op, ast.And), node.values)
            case ast.IfExp():
                sides = partial(self.value, node.body), partial(self.value, node.orelse)
                return self._choose(self.value(node.test), *sides)
            case ast.Call():
                return self._call(node)
        raise KernelCompileError(f"kernels cannot contain {type(node).__name__} expressions")

    def typed(self, value: Value) -> Value:
        """A constant as the kernel sees it: a NumPy scalar keeps its type."""
        if isinstance(value, np.generic):
            return self.emit.convert(value.item(), scalar_type(value.dtype))
        return value

    def binary(self, op: ast.operator, left: Value, right: Value) -> Value:
        symbol, evaluate = _OPERATORS[type(op)]
        if isinstance(left, Number) or isinstance(right, Number):
            return self.emit.binary(symbol, left, right)
        return _evaluated(evaluate, left, right)

    def _variable(self, name: str) -> Value:
        if name not in self.variables:
            return self.typed(self.source.resolve(name))
        value = self.variables[name]
        if isinstance(value, Unusable):
            raise KernelCompileError(f"{name!r} {value.reason}")
        return value

    def _items(self, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
        items: list[Value] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                items.extend(_evaluated(tuple, self.value(node.value)))
            else:
                items.append(self.value(node))
        return tuple(items)

    def _attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Number | ArrayValue):
            raise KernelCompileError(f"{owner!r} has no attribute {name!r} in a kernel")
        return self.typed(_evaluated(getattr, owner, name))

    def _subscript(self, owner: Value, node: ast.expr) -> Value:
        if isinstance(node, ast.Slice):
            if node.step is not None:
                raise KernelCompileError("a slice cannot have a step")
            start, stop = (bound and self.value(bound) for bound in (node.lower, node.upper))
            if isinstance(owner, tuple):
                return _evaluated(operator.getitem, owner, slice(start, stop))
            return self.emit.slice(self.emit.buffer(owner), start, stop)
        index = self.value(node)
        if isinstance(owner, tuple):
            if not isinstance(index, int):
                raise KernelCompileError("a tuple needs a constant index; loop with unroll()")
            return self.typed(_evaluated(operator.getitem, owner, index))
        if isinstance(owner, Number) and isinstance(index, int) and 0 <= index < owner.lanes:
            lane = self.emit.builder.extract_element(owner.code, self.emit.index(index))
            return Number(lane, owner.type)
        if isinstance(index, int) and index < 0:
            raise KernelCompileError("an array index cannot be negative")
        buffer = self.emit.buffer(owner)
        return self.emit.load(buffer, index, buffer.type)

    def _unary(self, op: ast.unaryop, operand: Value) -> Value:
        if isinstance(op, ast.Not):
            truth = self.truth(operand)
            return self.emit.unary("~", truth) if isinstance(truth, Number) else not truth
        symbol, evaluate = _OPERATORS[type(op)]
        if isinstance(operand, Number):
            return self.emit.unary(symbol, operand)
        return _evaluated(evaluate, operand)

    def truth(self, value: Value) -> Number | bool:
        if isinstance(value, Number | ArrayValue):
            return self.emit.convert(value, boolean)
        return bool(value)

    def _chain(self, left: Value, ops: list[ast.cmpop], operands: list[ast.expr]) -> Value:
        right = self.value(operands[0])
        holds = self._compare(ops[0], left, right)
        if len(ops) == 1:
            return holds
        return self._choose(holds, lambda: self._chain(right, ops[1:], operands[1:]), lambda: False)

    def _compare(self, op: ast.cmpop, left: Value, right: Value) -> Value:
        if isinstance(op, ast.Is | ast.IsNot):
            return (left is right) == isinstance(op, ast.Is)
        if isinstance(op, ast.In | ast.NotIn):
            found: Value = False
            for item in _evaluated(tuple, right):
                found = self.binary(ast.BitOr(), found, self._compare(ast.Eq(), left, item))
            return found if isinstance(op, ast.In) else self._unary(ast.Not(), found)
        symbol, evaluate = _OPERATORS[type(op)]
        if is_constant(left) and is_constant(right):
            return _evaluated(evaluate, left, right)
        return self.emit.compare(symbol, left, right)

    def _short_circuit(self, is_and: bool, operands: list[ast.expr]) -> Value:
        first = self.truth(self.value(operands[0]))
        if len(operands) == 1:
            return first
        rest = partial(self._short_circuit, is_and, operands[1:])
        sides = (rest, lambda: False) if is_and else (lambda: True, rest)
        return self._choose(first, *sides)

    def _choose(self, test: Value, *sides: Callable[[], Value]) -> Value:
        """Evaluate the first side if `test` holds, else the second."""
        truth = self.truth(test)
        if isinstance(truth, bool):
            return sides[not truth]()
        builder, blocks = self.emit.builder, (self.emit.block(), self.emit.block())
        builder.cbranch(self.emit.condition(truth), *blocks)
        outcomes = []
        for block, side in zip(blocks, sides, strict=True):
            builder.position_at_end(block)
            value = side()
            outcomes.append((builder.block, value))
        return self.join_results(outcomes)

    def join_results(self, outcomes: Sequence[tuple[Any, Value]]) -> Value:
        """The one value of several blocks that each end with their own."""
        paths = [flow.Path(block, {_RESULT: value}) for block, value in outcomes]
        result = flow.join(self.emit, paths)[_RESULT]
        _refuse_unusable(result)
        return result

    def _call(self, node: ast.Call) -> Value:
        function, arguments = self.value(node.func), self._items(node.args)
        named = {str(keyword.arg): self.value(keyword.value) for keyword in node.keywords}
        if isinstance(source := getattr(function, "source", None), KernelSource):
            return self._inline(self.emit, source, arguments, named)
        if isinstance(function, ScalarType) and len(arguments) == 1:
            return self.emit.convert(arguments[0], function)
        if isinstance(function, type) and issubclass(function, tuple):
            return _evaluated(function, *arguments, **named)
        return _evaluated(compiled_form(function), self.emit, *arguments, **named)


def _refuse_unusable(value: Value) -> None:
    if isinstance(value, Unusable):
        raise KernelCompileError(f"{_RESULT} {value.reason}")
    for item in value if isinstance(value, tuple) else ():
        _refuse_unusable(item)


def _evaluated(function: Callable[..., Any], *arguments: Value, **named: Value) -> Value:
    """Run Python at compile time, reporting its complaints at the kernel's line."""
    try:
        return function(*arguments, **named)
    except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
        raise KernelCompileError(str(error)) from error
