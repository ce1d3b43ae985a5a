"""The function being written: its memory accesses, run-time checks and constant tables."""

from __future__ import annotations

from typing import Literal

import numpy as np
from llvmlite import ir

from tabular.jit.arithmetic import Arithmetic
from tabular.jit.errors import KernelCompileError, SourceLine
from tabular.jit.scalars import Array, ScalarType, boolean, i64, scalar_type, u8
from tabular.jit.values import POINTER, WORD, ArrayValue, Number, Value, register_type

Target = Literal["cpu", "ptx"]


class DistinctNode(ir.values.MDValue):  # type: ignore[misc]
    """Loop metadata, which must be unique and may name itself; llvmlite has no such node."""

    def __init__(self, module: ir.Module) -> None:
        super().__init__(module, (), name=str(len(module.metadata)))

    def descr(self, buffer: list[str]) -> None:
        buffer.append("distinct ")
        super().descr(buffer)

    __hash__ = object.__hash__


class Emitter(Arithmetic):
    """Writes one LLVM function, into which every kernel that it calls is inlined."""

    def __init__(self, function: ir.Function, target: Target, checked: bool) -> None:
        self._allocations = ir.IRBuilder(function.append_basic_block("entry"))
        super().__init__(ir.IRBuilder(function.append_basic_block("start")))
        self._allocations.position_before(self._allocations.branch(self.builder.block))
        self.target = target
        self.checked = checked
        self.report = function.args[-1]
        self.place = SourceLine("", 0, "")
        self.faults: list[tuple[str, SourceLine]] = []
        self.written: list[set[int]] = []
        self.access_group: DistinctNode | None = None
        self._tables: dict[int, ArrayValue] = {}

    def block(self) -> ir.Block:
        return self.builder.append_basic_block()

    def require(self, holds: ir.Value, message: str, *details: ir.Value) -> None:
        """Leave the kernel unless `holds`. Each `{}` in the message shows one detail."""
        failed, passed = self.block(), self.block()
        branch = self.builder.cbranch(holds, passed, failed)
        # Weights on bounds checks have LLVM unswitch a loop over 64 arrays for many minutes.
        if not self.checked:
            branch.set_weights([1 << 20, 1])
        self.builder.position_at_end(failed)
        self.faults.append((message, self.place))
        for slot, word in enumerate([WORD(len(self.faults)), *details]):
            self.builder.store(word, self.word_at(self.report, slot))
        self.builder.ret_void()
        self.builder.position_at_end(passed)

    def word_at(self, block: ir.Value, slot: int) -> ir.Value:
        return self.builder.gep(block, [WORD(slot)], source_etype=WORD)

    def index(self, value: Value) -> ir.Value:
        """An index, count or address as a machine word."""
        return self.coerce(value, i64).code

    def buffer(self, value: Value) -> ArrayValue:
        """The value as an array. A global NumPy array or `bytes` is compiled in as a table."""
        if isinstance(value, ArrayValue):
            return value
        if not isinstance(value, np.ndarray | bytes):
            raise KernelCompileError(f"expected an array, found {value!r}")
        if id(value) not in self._tables:
            table = np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
            self._tables[id(value)] = self._table(table)
        return self._tables[id(value)]

    def _table(self, table: Array) -> ArrayValue:
        contents = ir.ArrayType(ir.IntType(8), table.nbytes)(bytearray(table.tobytes()))
        variable = ir.GlobalVariable(self.builder.module, contents.type, f"t{len(self._tables)}")
        variable.initializer, variable.global_constant = contents, True
        variable.linkage, variable.align = "private", 16
        variable.type = POINTER
        return ArrayValue(variable, WORD(table.size), scalar_type(table.dtype))

    def local_array(self, length: int, kind: ScalarType) -> ArrayValue:
        pointer = self._allocations.alloca(ir.ArrayType(_memory_type(kind), length))
        pointer.type, pointer.align = POINTER, 16
        return ArrayValue(pointer, WORD(length), kind)

    def address(self, buffer: ArrayValue, index: ir.Value, count: ir.Value | None) -> ir.Value:
        """Where `buffer[index]` is. Checked mode makes sure that `count` elements are there."""
        builder = self.builder
        if self.checked and count is not None:
            starts_inside = builder.icmp_unsigned("<=", index, buffer.length)
            ends_inside = builder.icmp_unsigned("<=", count, builder.sub(buffer.length, index))
            message = "an access at index {} reaches outside an array of {} elements"
            self.require(builder.and_(starts_inside, ends_inside), message, index, buffer.length)
        return builder.gep(buffer.pointer, [index], source_etype=_memory_type(buffer.type))

    def load(self, buffer: ArrayValue, index: Value, kind: ScalarType, lanes: int = 0) -> Number:
        stored = u8 if kind.is_bool else kind
        pointer = self._spanning(buffer, index, stored.size * (lanes or 1))
        code = self.builder.load(pointer, typ=register_type(stored, lanes))
        self._describe_access(code, buffer)
        return self.convert(Number(code, stored, lanes), kind)

    def store(self, buffer: ArrayValue, index: Value, number: Number) -> ir.Instruction:
        stored = self.convert(number, u8) if number.type is boolean else number
        pointer = self._spanning(buffer, index, stored.type.size * (stored.lanes or 1))
        instruction = self.builder.store(stored.code, pointer)
        self._describe_access(instruction, buffer)
        self.written.append(buffer.origins)
        return instruction

    def slice(self, buffer: ArrayValue, start: Value, stop: Value) -> ArrayValue:
        first = self.index(0 if start is None else start)
        length = self.builder.sub(buffer.length if stop is None else self.index(stop), first)
        return ArrayValue(self.address(buffer, first, length), length, buffer.type, buffer.origins)

    def _spanning(self, buffer: ArrayValue, index: Value, size: int) -> ir.Value:
        return self.address(buffer, self.index(index), WORD(-(-size // buffer.type.size)))

    def _describe_access(self, instruction: ir.Instruction, buffer: ArrayValue) -> None:
        # Files put arrays at any address, which costs a CPU nothing; a GPU's are always aligned.
        instruction.align = 1 if self.target == "cpu" else min(buffer.type.size, 8)
        # Iterations share the stack, so only accesses to arguments are promised to be independent.
        if self.access_group is not None and buffer.origins:
            instruction.set_metadata("llvm.access.group", self.access_group)


def _memory_type(kind: ScalarType) -> ir.Type:
    return register_type(u8 if kind.is_bool else kind)
