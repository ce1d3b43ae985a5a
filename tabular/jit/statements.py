"""Compiles the statements of a kernel, inlining the kernels that it calls."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from llvmlite import ir

from tabular.jit import flow, language
from tabular.jit.compiled import FAULT_WORDS
from tabular.jit.emitter import DistinctNode, Emitter
from tabular.jit.errors import KernelCompileError
from tabular.jit.expressions import Expressions
from tabular.jit.intrinsics import thread_position
from tabular.jit.scalars import i64
from tabular.jit.source import KernelSource
from tabular.jit.values import Number, Unusable, Value

_COUNTER = "the loop counter"


def inline(
    emit: Emitter, source: KernelSource, arguments: Sequence[Value], named: Mapping[str, Value]
) -> Value:
    """Write a kernel's body at the current position and return its result."""
    return _InlinedCall(emit, source).run(arguments, named)


@dataclass
class _Loop:
    breaks: list[flow.Path] = field(default_factory=list)
    continues: list[flow.Path] = field(default_factory=list)


class _InlinedCall(Expressions):
    """One call of one kernel."""

    def __init__(self, emit: Emitter, source: KernelSource) -> None:
        super().__init__(emit, source, inline)
        self._reachable = True
        self._loops: list[_Loop] = []
        self._returns: list[tuple[ir.Block, Value]] = []

    def run(self, arguments: Sequence[Value], named: Mapping[str, Value]) -> Value:
        bound = self.source.bind(arguments, named)
        self.variables = dict(zip(self.source.parameters, map(self.typed, bound), strict=True))
        self._statements(self.source.tree.body)
        if self._reachable:
            self._returns.append((self.emit.builder.block, None))
        with self.at(self.source.tree):
            if not self._returns:
                raise KernelCompileError("this kernel never returns")
            return self.join_results(self._returns)

    def _statements(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            if self._reachable:
                with self.at(node):
                    self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign():
                value = self.value(node.value)
                for target in node.targets:
                    self._assign(target, value)
            case ast.AnnAssign(value=ast.expr() as value_node):
                self._assign(node.target, self.value(value_node))
            case ast.AugAssign():
                self._update(node)
            case ast.Expr():
                self.value(node.value)
            case ast.If():
                self._if(node)
            case ast.While(orelse=[]):
                self._loop(node, {}, lambda: self.value(node.test))
            case ast.For(orelse=[]):
                self._for(node)
            case ast.Break():
                self._loops[-1].breaks += self._leave()
            case ast.Continue():
                self._loops[-1].continues += self._leave()
            case ast.Return():
                value = node.value and self.value(node.value)
                self._returns.append((self._leave()[0].block, value))
            case ast.Assert():
                self._assert(node)
            case ast.Pass():
                pass
            case _:
                raise KernelCompileError(f"kernels cannot contain this {type(node).__name__}")

    def _assert(self, node: ast.Assert) -> None:
        said = self.value(node.msg) if node.msg else "an assertion failed"
        message, *details = said if isinstance(said, tuple) else (said,)
        if len(details) >= FAULT_WORDS:
            raise KernelCompileError(f"an assert can report at most {FAULT_WORDS - 1} numbers")
        words = map(self.emit.index, details)
        self.emit.require(self.emit.condition(self.value(node.test)), message, *words)

    def _assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name():
                self.variables[target.id] = value
            case ast.Tuple() if isinstance(value, tuple) and len(value) == len(target.elts):
                for element, item in zip(target.elts, value, strict=True):
                    self._assign(element, item)
            case ast.Subscript():
                buffer, index = self.emit.buffer(self.value(target.value)), self.value(target.slice)
                self.emit.store(buffer, index, self.emit.coerce(value, buffer.type))
            case _:
                raise KernelCompileError(f"cannot assign {value!r} to {ast.unparse(target)}")

    def _update(self, node: ast.AugAssign) -> None:
        if not isinstance(node.target, ast.Subscript):
            old = self.value(node.target)
            self._assign(node.target, self.binary(node.op, old, self.value(node.value)))
            return
        buffer = self.emit.buffer(self.value(node.target.value))
        index = self.value(node.target.slice)
        old = self.emit.load(buffer, index, buffer.type)
        new = self.binary(node.op, old, self.value(node.value))
        self.emit.store(buffer, index, self.emit.coerce(new, buffer.type))

    def _leave(self) -> list[flow.Path]:
        """Stop writing here; the path, if there is one, is to be joined with others."""
        paths = [flow.Path(self.emit.builder.block, self.variables)] if self._reachable else []
        self._reachable = False
        return paths

    def _resume(self, paths: Sequence[flow.Path]) -> None:
        self._reachable = bool(paths)
        if paths:
            self.variables = dict(flow.join(self.emit, paths))

    def _fork(self, test: Value) -> tuple[list[flow.Path], list[flow.Path]]:
        """The paths on which `test` holds and fails. A constant has only one of them."""
        truth = self.truth(test)
        if isinstance(truth, bool):
            return (self._leave(), []) if truth else ([], self._leave())
        holds, fails = self.emit.block(), self.emit.block()
        self.emit.builder.cbranch(self.emit.condition(truth), holds, fails)
        return [flow.Path(holds, self.variables)], [flow.Path(fails, self.variables)]

    def _if(self, node: ast.If) -> None:
        ends: list[flow.Path] = []
        sides = self._fork(self.value(node.test))
        for side, body in zip(sides, (node.body, node.orelse), strict=True):
            self._resume(side)
            self._statements(body)
            ends += self._leave()
        self._resume(ends)

    def _for(self, node: ast.For) -> None:
        if isinstance(node.iter, ast.Call):
            function = self.value(node.iter.func)
            if function is range or function is language.grid:
                bounds = [self.value(bound) for bound in node.iter.args]
                self._count(
                    node, bounds if len(bounds) > 1 else [0, *bounds], function is not range
                )
                return
        items = self.value(node.iter)
        if not isinstance(items, tuple):
            raise KernelCompileError("a loop runs over range(), grid(), unroll() or a tuple")
        self._loops.append(loop := _Loop())
        for item in items:
            if self._reachable:
                self._assign(node.target, self.typed(item))
                self._statements(node.body)
                self._resume(self._leave() + loop.continues)
                loop.continues.clear()
        self._resume(self._leave() + self._loops.pop().breaks)

    def _count(self, node: ast.For, bounds: list[Value], independent: bool) -> None:
        emit = self.emit
        start, stop = (emit.coerce(bound, i64) for bound in bounds[:2])
        step = bounds[2] if len(bounds) > 2 else 1
        if step == 0 or isinstance(step, Number):
            step = emit.coerce(step, i64)
            emit.require(emit.compare(">", step, 0).code, "a variable step must be positive")
        if independent and emit.target == "ptx":
            position, step = thread_position(emit)
            start = emit.binary("+", start, position)
        symbol = ">" if isinstance(step, int) and step < 0 else "<"
        counter = f"{_COUNTER} {len(self._loops)}"

        def advance() -> Number:
            current = self.variables[counter]
            self._assign(node.target, current)
            following = emit.builder.add(current.code, emit.index(step), flags=["nsw"])
            self.variables[counter] = Number(following, i64)
            return emit.compare(symbol, current, stop)

        # Python would leave the last value behind, or none at all; neither is worth relying on.
        ended = {name: Unusable("ends with its loop") for name in _assigned_names([node.target])}
        self.variables |= ended
        self._loop(node, {counter: start}, advance, independent)
        self.variables |= ended

    def _loop(
        self,
        node: ast.For | ast.While,
        counters: flow.Variables,
        test: Callable[[], Value],
        independent: bool = False,
    ) -> None:
        emit, outer_group = self.emit, self.emit.access_group
        assigned = [name for name in _assigned_names(node.body) if name in self.variables]
        carried = counters | {name: self.variables[name] for name in assigned}
        head, changing = flow.start_loop(emit, carried)
        self.variables = self.variables | changing
        if independent:
            emit.access_group = DistinctNode(emit.builder.module)
        body, finished = self._fork(test())
        self._loops.append(loop := _Loop())
        self._resume(body)
        self._statements(node.body)
        self._resume(self._leave() + loop.continues)
        if self._reachable:
            jump = flow.repeat(emit, head, changing, self.variables)
            if independent:
                jump.set_metadata("llvm.loop", _independent_iterations(emit))
        emit.access_group = outer_group
        self._resume(finished + self._loops.pop().breaks)


def _independent_iterations(emit: Emitter) -> DistinctNode:
    module = emit.builder.module
    promise = module.add_metadata(["llvm.loop.parallel_accesses", emit.access_group])
    loop = DistinctNode(module)
    loop.operands = (loop, promise)
    return loop


def _assigned_names(nodes: Sequence[ast.AST]) -> list[str]:
    names = (name for node in nodes for name in ast.walk(node) if isinstance(name, ast.Name))
    return list(dict.fromkeys(name.id for name in names if isinstance(name.ctx, ast.Store)))
