"""Builds a kernel's LLVM module: unpack the arguments, run the body, report the result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from llvmlite import ir

from tabular.jit.compiled import DATA_POINTER_OFFSET, FAULT_WORDS, Interface
from tabular.jit.emitter import Emitter, Target
from tabular.jit.errors import KernelCompileError
from tabular.jit.scalars import ScalarType, f64, i64, scalar_type, u64
from tabular.jit.signature import Fixed, RegisterOf
from tabular.jit.source import KernelSource
from tabular.jit.statements import inline
from tabular.jit.values import POINTER, WORD, ArrayValue, Number, Value, register_type

# Reading an array's address in machine code spares Python that work, all of it under the GIL.
_DATA_POINTER_SLOT = DATA_POINTER_OFFSET // 8
# Among the origins of an array, any register.
_REGISTER = -1


def build_module(
    source: KernelSource, signature: Sequence[Any], symbol: str, target: Target, checked: bool
) -> tuple[str, Interface]:
    """The LLVM text of a kernel for one signature, and how to call it.

    On the CPU the function takes a block of argument words and a report to fill in.
    On a GPU each word is a parameter of its own, an array's first word being its address.
    """
    codes = "".join(_word_codes(tuple(signature)))
    parameters = [POINTER] if target == "cpu" else [_PARAMETER_TYPES[code] for code in codes]
    module = ir.Module(source.name)
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [*parameters, POINTER]), symbol)
    function.attributes.add("nounwind")
    if target == "ptx":
        function.calling_convention = "ptx_kernel"
    emit = Emitter(function, target, checked)
    words = iter(function.args) if target == "ptx" else _loaded(emit, function.args[0], codes)
    arrays = count()
    arguments = [_argument(emit, part, words, arrays) for part in signature]
    result = inline(emit, source, arguments, {})
    if result is not None and target == "ptx":
        raise KernelCompileError(f"{source.name} returns a value, which a GPU kernel cannot")
    result_codes = _report(emit, result)
    emit.builder.ret_void()
    written = sorted(set().union(*emit.written) - {_REGISTER})
    interface = Interface(codes, result_codes, isinstance(result, tuple), written, emit.faults)
    return str(module), interface


_PARAMETER_TYPES = {"P": POINTER, "q": WORD, "Q": WORD, "d": register_type(f64)}


def _carrier(kind: ScalarType) -> tuple[str, ScalarType]:
    """The `struct` code and the type of the word in which a scalar travels."""
    if kind.bits > 64:
        raise KernelCompileError("a 128-bit integer travels as two halves, or in an array")
    return ("d", f64) if kind.is_float else ("Q", u64) if kind is u64 else ("q", i64)


def _word_codes(part: Any) -> Iterator[str]:
    if isinstance(part, np.dtype):
        yield "Pq"
    elif isinstance(part, RegisterOf):
        yield "q"
    elif isinstance(part, ScalarType):
        yield _carrier(part)[0]
    elif isinstance(part, tuple):
        for item in part:
            yield from _word_codes(item)


def _loaded(emit: Emitter, block: ir.Value, codes: str) -> Iterator[ir.Value]:
    for slot, code in enumerate(codes):
        word = emit.builder.load(emit.word_at(block, slot), typ=_PARAMETER_TYPES[code], align=1)
        if code == "P":
            word = emit.builder.load(emit.word_at(word, _DATA_POINTER_SLOT), typ=POINTER)
        yield word


def _argument(emit: Emitter, part: Any, words: Iterator[ir.Value], arrays: Iterator[int]) -> Value:
    if part is None:
        return None
    if isinstance(part, Fixed):
        return part.value
    if isinstance(part, np.dtype):
        return ArrayValue(next(words), next(words), scalar_type(part), {next(arrays)})
    if isinstance(part, RegisterOf):
        cell = emit.builder.gep(emit.report, [next(words)], source_etype=WORD)
        length = emit.builder.load(emit.word_at(cell, 1), typ=WORD)
        return ArrayValue(
            emit.builder.load(cell, typ=POINTER), length, part.type, {_REGISTER}, cell
        )
    if isinstance(part, ScalarType):
        return emit.convert(Number(next(words), _carrier(part)[1]), part)
    return tuple.__new__(part[0], [_argument(emit, item, words, arrays) for item in part[1:]])


def _report(emit: Emitter, result: Value) -> str:
    """Store the result after the fault words, and return its `struct` codes."""
    codes = ""
    items = () if result is None else result if isinstance(result, tuple) else (result,)
    for slot, item in enumerate(items, FAULT_WORDS):
        number = emit.splat(emit.number(item), 0)
        code, carrier = _carrier(number.type)
        emit.builder.store(emit.convert(number, carrier).code, emit.word_at(emit.report, slot))
        codes += "?7x" if number.type.is_bool else code
    return codes
