"""The compiled forms of `language`'s functions and of the built-ins that kernels may call."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from llvmlite import ir

from tabular.jit import language
from tabular.jit.arithmetic import meeting_type, type_suffix
from tabular.jit.backend import host_has
from tabular.jit.emitter import Emitter
from tabular.jit.errors import KernelCompileError
from tabular.jit.scalars import ScalarType, boolean, f64, i64, u32, u64
from tabular.jit.values import POINTER, WORD, ArrayValue, Number, Value, is_constant, register_type

_FALSE = ir.IntType(1)(0)
_INT = ir.IntType(32)


def compiled_form(function: Any) -> Callable[..., Value]:
    """What to do, given an emitter and the arguments, where a kernel calls `function`."""
    if not callable(function) or function not in _FORMS:
        name = getattr(function, "__name__", function)
        raise KernelCompileError(f"a kernel cannot call {name!r}; is it missing @kernel?")
    return _FORMS[function]


def thread_position(emit: Emitter) -> tuple[Number, Number]:
    """This GPU thread's number, and how many threads there are."""
    thread, width, block, blocks = (
        emit.convert(Number(emit.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", _INT), u32), i64)
        for name in ("tid", "ntid", "ctaid", "nctaid")
    )
    first_of_block = emit.binary("*", block, width)
    return emit.binary("+", first_of_block, thread), emit.binary("*", blocks, width)


def _length(emit: Emitter, value: Value) -> Value:
    if isinstance(value, ArrayValue):
        return Number(value.length, i64)
    return value.lanes if isinstance(value, Number) else len(value)


def _type_of(emit: Emitter, value: Value) -> ScalarType:
    return value.type if isinstance(value, ArrayValue) else meeting_type([value])[0]


def _extreme(symbol: str, emit: Emitter, *values: Value) -> Value:
    """Python's `min` or `max`: a later value wins only by comparing so, which NaN never does."""
    if is_constant(values):
        return (min if symbol == "<" else max)(values)
    return reduce(lambda best, new: emit.select(emit.compare(symbol, new, best), new, best), values)


def _absolute(emit: Emitter, value: Value) -> Value:
    if not isinstance(value, Number):
        return abs(value)
    if value.type.is_float:
        return emit.overloaded("fabs", value)
    return emit.overloaded("abs", value, flags=[_FALSE]) if value.type.is_signed else value


def _python_conversion(plain: type, kind: ScalarType, emit: Emitter, value: Value) -> Value:
    return plain(value) if is_constant(value) else emit.convert(value, kind)


def _expect(expected: bool, emit: Emitter, condition: Value) -> Value:
    if is_constant(condition):
        return bool(condition)
    flag = emit.convert(condition, boolean)
    return emit.overloaded("expect", flag, emit.number(expected))


def _array_at(emit: Emitter, address: Value, length: Value, kind: ScalarType) -> ArrayValue:
    return ArrayValue(emit.builder.inttoptr(emit.index(address), POINTER), emit.index(length), kind)


def _address_of(emit: Emitter, array: Value) -> Number:
    return Number(emit.builder.ptrtoint(emit.buffer(array).pointer, WORD), i64)


def _point(emit: Emitter, register: Value, array: Value) -> None:
    target, buffer = emit.buffer(register), emit.buffer(array)
    if target.cell is None or target.type is not buffer.type:
        raise KernelCompileError(f"only a register of {buffer.type} can point at {buffer!r}")
    emit.builder.store(buffer.pointer, target.cell)
    emit.builder.store(buffer.length, emit.word_at(target.cell, 1))


def _call_bound(emit: Emitter, function: Value, arguments: Value, registers: Value) -> None:
    kind = ir.FunctionType(ir.VoidType(), [POINTER, POINTER])
    callee = emit.builder.inttoptr(emit.index(function), kind.as_pointer())
    block = emit.builder.inttoptr(emit.index(arguments), POINTER)
    emit.builder.call(callee, [block, emit.buffer(registers).pointer])


def _call_c(emit: Emitter, function: Value, *words: Value) -> Number:
    kind = ir.FunctionType(WORD, [WORD] * len(words))
    callee = emit.builder.inttoptr(emit.index(function), kind.as_pointer())
    return Number(emit.builder.call(callee, list(map(emit.index, words))), i64)


def _view(emit: Emitter, array: Value, kind: ScalarType) -> ArrayValue:
    buffer = emit.buffer(array)
    size = emit.builder.mul(buffer.length, WORD(buffer.type.size))
    return ArrayValue(
        buffer.pointer, emit.builder.udiv(size, WORD(kind.size)), kind, buffer.origins
    )


def _load_vector(emit: Emitter, array: Value, index: Value, lanes: int) -> Number:
    buffer = emit.buffer(array)
    return emit.load(buffer, index, buffer.type, lanes)


def _store(emit: Emitter, array: Value, index: Value, value: Value) -> None:
    emit.store(emit.buffer(array), index, emit.number(value))


def _copy(
    emit: Emitter, target: Value, target_start: Value, source: Value, start: Value, count: Value
) -> None:
    target, source, count = emit.buffer(target), emit.buffer(source), emit.index(count)
    if target.type is not source.type:
        raise KernelCompileError(f"cannot copy from {source!r} to {target!r}")
    to = emit.address(target, emit.index(target_start), count)
    origin = emit.address(source, emit.index(start), count)
    size = emit.builder.mul(count, WORD(source.type.size))
    emit.call("llvm.memmove.p0.p0.i64", ir.VoidType(), to, origin, size, _FALSE)
    emit.written.append(target.origins)


def _store_uncached(emit: Emitter, array: Value, index: Value, value: Value) -> None:
    buffer = emit.buffer(array)
    instruction = emit.store(buffer, index, emit.coerce(value, buffer.type))
    instruction.align = buffer.type.size
    instruction.set_metadata("nontemporal", emit.builder.module.add_metadata([_INT(1)]))


def _finish_stores(emit: Emitter) -> None:
    if emit.target == "cpu" and host_has("sse"):
        emit.call("llvm.x86.sse.sfence", ir.VoidType())


def _prefetch(emit: Emitter, array: Value, index: Value) -> None:
    if emit.target == "cpu":
        pointer = emit.address(emit.buffer(array), emit.index(index), None)
        emit.call("llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(3), _INT(1))


# By the bits of a lane and the lanes: the CPU's feature and its instruction.
_PERMUTES = {
    (32, 8): ("avx2", "avx2.permd"),
    (32, 16): ("avx512f", "avx512.permvar.si.512"),
    (8, 64): ("avx512vbmi", "avx512.permvar.qi.512"),
}


def _can_permute(emit: Emitter, kind: ScalarType, lanes: int) -> bool:
    found = _PERMUTES.get((kind.bits, lanes))
    return emit.target == "cpu" and kind.is_integer and found is not None and host_has(found[0])


def _permute(emit: Emitter, vector: Number, places: Number) -> Number:
    kind, lanes, builder, code = vector.type, vector.lanes, emit.builder, vector.code
    places = emit.convert(places, kind)
    if _can_permute(emit, kind, lanes):
        name = f"llvm.x86.{_PERMUTES[kind.bits, lanes][1]}"
        return Number(emit.call(name, code.type, code, places.code), kind, lanes)
    within = emit.binary("&", places, lanes - 1).code
    for lane in map(_INT, range(lanes)):
        chosen = builder.extract_element(vector.code, builder.extract_element(within, lane))
        code = builder.insert_element(code, chosen, lane)
    return Number(code, kind, lanes)


def _bitmask(emit: Emitter, flags: Number) -> Number:
    if not (flags.type.is_bool and 0 < flags.lanes <= 64):
        raise KernelCompileError(f"bitmask needs at most 64 lanes of bool, found {flags!r}")
    return Number(
        emit.builder.zext(emit.builder.bitcast(flags.code, ir.IntType(flags.lanes)), WORD), u64
    )


def _lane_sum(emit: Emitter, vector: Number) -> Number:
    element = register_type(vector.type)
    name, start = ("fadd", [element(-0.0)]) if vector.type.is_float else ("add", [])
    code = emit.call(
        f"llvm.vector.reduce.{name}.{type_suffix(vector)}", element, *start, vector.code
    )
    if vector.type.is_float:
        code.fastmath.add("reassoc")
    return Number(code, vector.type)


def _bitcast(emit: Emitter, value: Value, kind: ScalarType) -> Number:
    number = emit.number(value)
    if number.type.bits != kind.bits:
        raise KernelCompileError(f"{number!r} and {kind} differ in size")
    code = emit.builder.bitcast(number.code, register_type(kind, number.lanes))
    return Number(code, kind, number.lanes)


def _integer(emit: Emitter, value: Value) -> Number:
    number = emit.number(value)
    if not number.type.is_integer:
        raise KernelCompileError(f"expected an integer, found {number!r}")
    return number


def _count_bits(name: str, emit: Emitter, value: Value) -> Number:
    flags = [] if name == "ctpop" else [_FALSE]
    return emit.convert(emit.overloaded(name, _integer(emit, value), flags=flags), i64)


def _swap_bytes(emit: Emitter, value: Value) -> Number:
    number = _integer(emit, value)
    return emit.overloaded("bswap", number) if number.type.size > 1 else number


def _crc32c(emit: Emitter, crc: Value, word: Value) -> Number:
    state, data = emit.coerce(crc, u32), _integer(emit, word)
    if data.type.is_signed or data.type.bits not in (8, 32, 64):
        raise KernelCompileError(f"crc32c takes a uint8, uint32 or uint64, not {data!r}")
    bits = data.type.bits
    if emit.target == "cpu" and host_has("sse4.2"):
        state = emit.convert(state, u64 if bits == 64 else u32)
        name = f"llvm.x86.sse42.crc32.{state.type.bits}.{bits}"
    elif emit.target == "cpu" and host_has("crc"):
        data = emit.convert(data, u64 if bits == 64 else u32)
        name = "llvm.aarch64.crc32c" + {8: "b", 32: "w", 64: "x"}[bits]
    else:
        state = emit.binary("^", emit.convert(state, u64), data)
        for _ in range(bits):
            feedback = emit.select(emit.binary("&", state, 1), language.CRC32C_POLYNOMIAL, 0)
            state = emit.binary("^", emit.binary(">>", state, 1), emit.convert(feedback, u64))
        return emit.convert(state, u32)
    code = emit.call(name, state.code.type, state.code, data.code)
    return emit.convert(Number(code, state.type), u32)


def _floats(emit: Emitter, values: tuple[Value, ...]) -> list[Number]:
    numbers = emit.unify(*values)
    if not numbers[0].type.is_float:
        raise KernelCompileError(f"expected a float, found {numbers[0]!r}")
    return numbers


def _float_function(name: str, emit: Emitter, *values: Value) -> Number:
    return emit.overloaded(name, *_floats(emit, values))


def _add_in_any_order(emit: Emitter, total: Value, term: Value) -> Number:
    result = emit.binary("+", total, term)
    if result.type.is_float:
        result.code.flags.append("reassoc")
    return result


def _atomic(name: str, emit: Emitter, array: Value, index: Value, *values: Value) -> Number:
    buffer = emit.buffer(array)
    kind = buffer.type
    if kind.bits not in (32, 64) or (kind.is_float and name != "add"):
        raise KernelCompileError(f"there is no atomic {name} on {kind}")
    pointer = emit.address(buffer, emit.index(index), WORD(1))
    operands = [emit.coerce(value, kind).code for value in values]
    emit.written.append(buffer.origins)
    if name == "swap":
        ordering = "acq_rel" if emit.target == "cpu" else "monotonic"
        pair = emit.builder.cmpxchg(pointer, *operands, ordering, "monotonic")
        return Number(emit.builder.extract_value(pair, 0), kind)
    prefix = "f" if kind.is_float else "" if kind.is_signed or name == "add" else "u"
    return Number(emit.builder.atomic_rmw(prefix + name, pointer, *operands, "monotonic"), kind)


_FORMS: dict[Any, Callable[..., Value]] = {
    len: _length,
    abs: _absolute,
    min: partial(_extreme, "<"),
    max: partial(_extreme, ">"),
    int: partial(_python_conversion, int, i64),
    float: partial(_python_conversion, float, f64),
    bool: partial(_python_conversion, bool, boolean),
    ord: lambda emit, character: ord(character),
    zip: lambda emit, *tuples, strict=True: tuple(zip(*tuples, strict=strict)),
    enumerate: lambda emit, items: tuple(enumerate(items)),
    isinstance: lambda emit, value, kind: isinstance(value, kind),
    language.type_of: _type_of,
    language.unroll: lambda emit, count: tuple(range(count)),
    language.select: Emitter.select,
    language.likely: partial(_expect, True),
    language.unlikely: partial(_expect, False),
    language.local_array: Emitter.local_array,
    language.array_at: _array_at,
    language.address_of: _address_of,
    language.point: _point,
    language.call_bound: _call_bound,
    language.call_c: _call_c,
    language.clock_ticks: lambda emit: Number(emit.call("llvm.readcyclecounter", WORD), i64),
    language.view: _view,
    language.load: lambda emit, array, index, kind: emit.load(emit.buffer(array), index, kind),
    language.store: _store,
    language.store_uncached: _store_uncached,
    language.finish_stores: _finish_stores,
    language.copy: _copy,
    language.prefetch: _prefetch,
    language.load_vector: _load_vector,
    language.splat: lambda emit, value, lanes: emit.splat(emit.number(value), lanes),
    language.can_permute: _can_permute,
    language.permute: _permute,
    language.bitmask: _bitmask,
    language.lane_sum: _lane_sum,
    language.bitcast: _bitcast,
    language.count_ones: partial(_count_bits, "ctpop"),
    language.leading_zeros: partial(_count_bits, "ctlz"),
    language.trailing_zeros: partial(_count_bits, "cttz"),
    language.swap_bytes: _swap_bytes,
    language.crc32c: _crc32c,
    language.sqrt: partial(_float_function, "sqrt"),
    language.floor: partial(_float_function, "floor"),
    language.ceil: partial(_float_function, "ceil"),
    language.trunc: partial(_float_function, "trunc"),
    language.rint: partial(_float_function, "roundeven"),
    language.copysign: partial(_float_function, "copysign"),
    language.fma: partial(_float_function, "fma"),
    language.add_in_any_order: _add_in_any_order,
    language.atomic_add: partial(_atomic, "add"),
    language.atomic_min: partial(_atomic, "min"),
    language.atomic_max: partial(_atomic, "max"),
    language.compare_and_swap: partial(_atomic, "swap"),
}
