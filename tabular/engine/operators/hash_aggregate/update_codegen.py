"""Code generation for the fused loop that filters rows, packs their keys and updates states."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

from tabular.engine.keys.packing import KeyLayout, field_bits
from tabular.engine.operators.hash_aggregate.state_layout import (
    AggregateFilter,
    StateLayout,
    StateSlot,
)
from tabular.engine.pipeline.blocks import append_set_bits
from tabular.engine.pipeline.op_lowering import Lowering, accumulator_value, all_valid
from tabular.jit import Array, Kernel, i32, i64, kernel, language, u8, u64
from tabular.jit.language import bitmask, load_vector
from tabular.ops.graph import Node
from tabular.ops.writer import KernelWriter
from tabular.plan.terms import Term

#: The loop first finds the keys of this many rows, which vectorises, then visits their states.
BLOCK = 256


class Update(NamedTuple):
    """`kernel(start, stop, inputs, texts, literals, fields, position, rows, used, placing)`.

    `texts` has the codes, the entries and an arena for each of the layout's `texts`.
    `position` is that of the batch's first row. `placing` says where a key's state lies in `rows`;
    see `hash_table`. The kernel returns the next row to add, `used`, and whether the keys were in
    their ranges. It stops early if they are not, or if there is no room.
    """

    kernel: Kernel[..., tuple[int, int, bool]]
    literals: tuple[Any, ...]


def write_update(
    lowering: Lowering,
    predicate: Term | None,
    keys: Sequence[Term],
    layout: KeyLayout,
    states: StateLayout,
) -> Update:
    """The loop for these terms. Without keys there is one state, which stays in registers."""
    writer, single = KernelWriter(), not keys

    def local(name: str, length: int, kind: Any) -> None:
        writer.line(f"{name} = {writer.call(language.local_array, length, writer.name(kind))}")

    local("words", BLOCK * layout.words, u64)
    local("hashes", BLOCK, u64)
    local("passes", BLOCK, u8)
    local("picked", BLOCK + 8, i32)
    if single:
        local("state", states.words, u64)
        writer.line(writer.call(language.copy, "state", 0, "rows", 0, states.words))
    else:
        writer.line("state = rows")
    with writer.block(f"for first in range(start, stop, {BLOCK})"):
        writer.line(f"size = min({BLOCK}, stop - first)")
        _write_keys(writer, lowering, predicate, keys, layout)
        if not single:
            with writer.block("if not placing.prepare(rows, words, hashes, size, used)"):
                writer.line("return first, used, True")
        count = writer.call(_pick_passing, "passes", "size", "picked") if predicate else "size"
        # With one state, a loop that vectorises tells whether these can pass over the block.
        screened = [slot for slot in states.slots if single and _can_screen(slot)]
        if screened:
            writer.line("changes = False")
        with _each_row(writer, count, predicate):
            writer.line(
                "at = 0" if single else "at, used = placing.place(rows, words, hashes, k, used)"
            )
            _write_row(writer, lowering, states, screened)
        if screened:
            with writer.block("if changes"), _each_row(writer, count, predicate):
                writer.line("at = 0")
                for slot in screened:
                    with _if_taken(writer, lowering, slot.condition):
                        _write_slot(writer, lowering, slot, states)
    if single:
        writer.line(writer.call(language.copy, "rows", 0, "state", 0, states.words))
    writer.line("return stop, used, True")
    parameters = [
        "start",
        "stop",
        "inputs",
        "texts",
        "literals",
        "fields",
        "position",
        "rows",
        "used",
        "placing",
    ]
    return Update(writer.finish("aggregate", *parameters), tuple(writer.literals))


def write_row_update(lowering: Lowering, states: StateLayout) -> tuple[Kernel[..., None], Any]:
    """`kernel(state, i, inputs, literals)`, which adds row `i` to one state, and its literals."""
    writer = KernelWriter()
    writer.line("at = position = 0")
    for slot in states.slots:  # read whatever the condition, so that it need not be a branch
        for term in slot.arguments:
            accumulator_value(writer, lowering, term)
    _write_row(writer, lowering, states)
    return writer.finish("add_row", "state", "i", "inputs", "literals"), tuple(writer.literals)


@contextmanager
def _each_row(writer: KernelWriter, count: str, predicate: Term | None) -> Iterator[None]:
    with writer.block(f"for j in range({count})"):
        writer.line(f"k = {writer.call(i64, 'picked[j]') if predicate else 'j'}")
        writer.line("i = first + k")
        yield


def _write_row(
    writer: KernelWriter,
    lowering: Lowering,
    states: StateLayout,
    screened: Sequence[StateSlot] = (),
) -> None:
    for condition, counter in states.counters.items():
        with _if_taken(writer, lowering, condition):
            writer.line(f"state[at + {counter}] += 1")
            for slot in states.slots:
                if slot.condition == condition and slot not in screened:
                    _write_slot(writer, lowering, slot, states)
    for slot in screened:
        last = accumulator_value(writer, lowering, slot.arguments[-1])
        test = writer.call(slot.accumulator.may_change, "state", slot.offset, last)
        taken = _taken(lowering, slot.condition)
        writer.line(f"changes |= {test} & {writer.value(taken) if taken else True}")


def _write_keys(
    writer: KernelWriter,
    lowering: Lowering,
    predicate: Term | None,
    keys: Sequence[Term],
    layout: KeyLayout,
) -> None:
    writer.line("held = True")
    with writer.block(writer.grid("first", "first + size")):
        if predicate:
            writer.line(f"passes[i - first] = {writer.value(lowering.holds(predicate))}")
        parts: list[list[str]] = [["0"] for _ in range(layout.words)]
        for k, (key, place) in enumerate(zip(keys, layout.places, strict=True)):
            value, valid = lowering.stored(key)
            arguments = writer.value(value), writer.value(valid) if valid else True
            bits = writer.let(writer.call(field_bits, *arguments, f"fields[{k}]", place.null >= 0))
            parts[place.value].append(f"{bits}[0]")
            parts[place.null].append(f"{bits}[1]")
            writer.line(f"held &= {bits}[2]")
        for word, bit_fields in enumerate(parts if keys else ()):
            writer.line(f"words[{word * BLOCK} + i - first] = {' | '.join(bit_fields)}")
    if keys:
        with writer.block("if not held"):
            writer.line("return first, used, False")


def _can_screen(slot: StateSlot) -> bool:
    """An argument that can fail must be computed for just the rows that are taken."""
    return bool(slot.accumulator.may_change) and not any(x.can_fail for x in slot.arguments)


def _taken(lowering: Lowering, condition: AggregateFilter) -> Node | None:
    where = lowering.holds(condition.where) if condition.where else None
    return all_valid(where, *(lowering(term).valid for term in condition.present))


def _if_taken(
    writer: KernelWriter, lowering: Lowering, condition: AggregateFilter
) -> AbstractContextManager[None]:
    taken = _taken(lowering, condition)
    return writer.block(f"if {writer.value(taken)}") if taken else nullcontext()


def _write_slot(
    writer: KernelWriter, lowering: Lowering, slot: StateSlot, states: StateLayout
) -> None:
    values = [accumulator_value(writer, lowering, x) for x in slot.arguments]
    if slot.accumulator.text is not None:
        number = [*states.texts].index(slot.offset + slot.accumulator.text)
        values[0] = writer.call(_text_at, f"texts[{number}]", "i")
    if slot.takes_nulls:
        valid = lowering(slot.arguments[0]).valid
        values.insert(1, writer.value(valid) if valid else "True")
    place = "state", f"at + {slot.offset}", "position + i"
    writer.line(writer.call(slot.accumulator.update, *place, *values))


@kernel
def _text_at(text: Any, i: int) -> Any:
    codes, entries, arena = text
    return entries.data[entries.starts[codes[i]] : entries.stops[codes[i]]], arena


@kernel
def _pick_passing(passes: Array, size: int, picked: Array) -> int:
    count = 0
    for base in range(0, size, 64):
        bits = bitmask(load_vector(passes, base, 64) != 0) & ~(~u64(0) << u64(size - base))
        count = append_set_bits(bits, base, picked, count)
    return count
