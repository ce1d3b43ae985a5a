"""Where paths meet: joining the values and variables of branches, and carrying them round loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from llvmlite import ir

from tabular.jit.arithmetic import meeting_type
from tabular.jit.emitter import Emitter
from tabular.jit.errors import KernelCompileError
from tabular.jit.values import (
    POINTER,
    WORD,
    ArrayValue,
    Number,
    Unusable,
    Value,
    is_literal,
    like_tuple,
    register_type,
)

Variables = dict[str, Value]


class Path(NamedTuple):
    """A block that is still open at its end, and the variables there."""

    block: ir.Block
    variables: Variables


def join(emit: Emitter, paths: Sequence[Path]) -> Variables:
    """Lead the paths into one block, continue there, and return its variables."""
    if len(paths) == 1:
        emit.builder.position_at_end(paths[0].block)
        return paths[0].variables
    meeting = emit.block()
    blocks = [path.block for path in paths]
    variables: Variables = {}
    for name in dict.fromkeys(name for path in paths for name in path.variables):
        values = [path.variables.get(name, Unusable("is not set on every path")) for path in paths]
        try:
            variables[name] = _join_values(emit, meeting, blocks, values)
        except KernelCompileError as error:
            variables[name] = Unusable(f"differs between paths: {error.reason}")
    for block in blocks:
        emit.builder.position_at_end(block)
        emit.builder.branch(meeting)
    emit.builder.position_at_end(meeting)
    return variables


def _join_values(
    emit: Emitter, meeting: ir.Block, blocks: list[ir.Block], values: Sequence[Value]
) -> Value:
    first = values[0]
    if all(value is first for value in values):
        return first
    if unusable := [value for value in values if isinstance(value, Unusable)]:
        return unusable[0]
    if all(isinstance(value, tuple) and len(value) == len(first) for value in values):
        columns = zip(*values, strict=True)
        return like_tuple(first, [_join_values(emit, meeting, blocks, items) for items in columns])
    emit.builder.position_at_end(meeting)
    if isinstance(first, ArrayValue):
        joined = _placeholder(emit, first)
    else:
        kind, lanes = meeting_type(values)
        joined = Number(emit.builder.phi(register_type(kind, lanes)), kind, lanes)
    try:
        for block, value in zip(blocks, values, strict=True):
            emit.builder.position_at_end(block)
            feed(emit, joined, value)
    except KernelCompileError:
        for phi in _phis(joined):
            meeting.instructions.remove(phi)
        raise
    return joined


def start_loop(emit: Emitter, carried: Variables) -> tuple[ir.Block, Variables]:
    """Open a loop's head, where the `carried` variables take a new value each time round."""
    before, head = emit.builder.block, emit.block()
    emit.builder.position_at_end(head)
    changing = {name: _placeholder(emit, value) for name, value in carried.items()}
    emit.builder.position_at_end(before)
    repeat(emit, head, changing, carried)
    emit.builder.position_at_end(head)
    return head, changing


def repeat(emit: Emitter, head: ir.Block, changing: Variables, now: Variables) -> ir.Instruction:
    """Jump to a loop's head, handing over the current values of its variables."""
    for name, placeholder in changing.items():
        try:
            feed(emit, placeholder, now[name])
        except KernelCompileError as error:
            raise KernelCompileError(f"{name!r} changes type in this loop: {error}") from None
    return emit.builder.branch(head)


def _placeholder(emit: Emitter, model: Value) -> Value:
    """A value of the same form as `model`, to be fed from each block that leads here."""
    phi = emit.builder.phi
    if isinstance(model, tuple):
        return like_tuple(model, [_placeholder(emit, item) for item in model])
    if isinstance(model, ArrayValue):
        return ArrayValue(phi(POINTER), phi(WORD), model.type)
    if isinstance(model, Number) or is_literal(model):
        kind, lanes = meeting_type([model])
        return Number(phi(register_type(kind, lanes)), kind, lanes)
    return model


def feed(emit: Emitter, placeholder: Value, value: Value) -> None:
    """Make `placeholder` be `value` when control comes from the current block."""
    block = emit.builder.block
    match placeholder, value:
        case Unusable(), _:
            pass
        case tuple(), tuple() if len(placeholder) == len(value):
            for slot, item in zip(placeholder, value, strict=True):
                feed(emit, slot, item)
        case ArrayValue(), ArrayValue() if placeholder.type is value.type:
            placeholder.pointer.add_incoming(value.pointer, block)
            placeholder.length.add_incoming(value.length, block)
            placeholder.origins |= value.origins
        case Number(), Number() | int() | float() if _accepts(placeholder, value):
            number = emit.coerce(value, placeholder.type, placeholder.lanes)
            placeholder.code.add_incoming(number.code, block)
        case _ if placeholder is not value:
            raise KernelCompileError(f"{placeholder!r} becomes {value!r}")


def _accepts(placeholder: Number, value: Value) -> bool:
    return is_literal(value) or placeholder.type.holds(value.type)


def _phis(value: Number | ArrayValue) -> Iterator[ir.Value]:
    yield from (value.pointer, value.length) if isinstance(value, ArrayValue) else (value.code,)
