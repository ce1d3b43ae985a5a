"""Selection vectors: which rows of a block are left after each filter or probe, and their gathers.

Each such step opens a `Level`. A vector belongs to the level at which it was made, and is gathered
for a later one only if that asks for it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.column.vectors import FixedVector, Vector
from tabular.devices.steps import Flow, StepProgram
from tabular.jit import Array, Const, Kernel, Register, i32, kernel, u8
from tabular.jit.language import bitmask, count_ones, load_vector, point, store, unroll, view

# For each byte, the places of its set bits.
_SET_BITS = np.array(
    [([k for k in range(8) if byte >> k & 1] + [0] * 8)[:8] for byte in range(256)], np.uint8
).reshape(-1)
_WORDS = {size: np.dtype(f"i{size}") for size in (1, 2, 4, 8)}


class Level:
    """The rows of a block at one point of a pipeline. `count` is a record of how many there are."""

    def __init__(
        self,
        count: Register,
        parent: Level | None = None,
        rows: Register | None = None,
        repeats: bool = False,
    ) -> None:
        self.count, self.parent = count, parent
        #: For levels before this one, the int32 places there of this one's rows.
        self.places = {parent: rows} if parent and rows else {}
        #: How many steps up to here can give a row more than once.
        self.expansions: int = repeats + (parent.expansions if parent else 0)
        #: False once the pipeline has gone on from an earlier level instead.
        self.is_open = True


class Selections:
    """The levels of one program, from the source's to the `current` one."""

    def __init__(self, program: StepProgram, count: Register) -> None:
        self.program = program
        self.source = self.current = Level(count)
        self._never = program.record(-1)

    def open(self, repeats: bool = False) -> tuple[Register, Register]:
        """Go on to a new level, and give its rows and its count for a step to fill in."""
        rows, count = self.program.vector(np.int32), self.program.record(0)
        self.current = Level(count, self.current, rows, repeats)
        return rows, count

    def return_to(self, level: Level) -> None:
        while self.current is not level:
            assert self.current.parent is not None
            self.current.is_open, self.current = False, self.current.parent

    def select(self, test: Kernel[..., Any], values: Register, drops_empty: bool = True) -> None:
        """Go on with the rows whose values pass a test, which takes vectors as well as scalars."""
        count = self.current.count
        if values.dtype == np.bool_:
            values = Register(values.index, _WORDS[1])
        self.program.add(_select, test, values, count, drops_empty, *self.open())

    def places_in(self, earlier: Level) -> Register | None:
        """Where the current rows are in an earlier level; None if that is the current one."""
        level, places = self.current, self.current.places
        if level is earlier:
            return None
        reached = level.parent
        while earlier not in places:
            assert reached is not None
            target = earlier if earlier in reached.places else reached.parent
            assert target is not None
            if target not in places:
                places[target] = self.take(reached.places[target], places[reached], 1, reached)
            reached = target
        return places[earlier]

    def gather(self, vector: Vector, earlier: Level, width: int) -> Vector:
        """A vector of an earlier level for the current rows. `width` is 0 if it has no values."""
        if (rows := self.places_in(earlier)) is None:
            return vector
        valid = vector.valid and self.take(vector.valid, rows, 1, earlier)
        if isinstance(vector, FixedVector):
            values = self.take(vector.values, rows, width, earlier) if width else vector.values
            return FixedVector(values, valid)
        return vector._replace(codes=self.take(vector.codes, rows, 1, earlier), valid=valid)

    def take(self, values: Register, rows: Register, width: int, level: Level | None) -> Register:
        """The rows, of `width` elements, at these places. Those in a `level` may be all of it."""
        program, word = self.program, _WORDS[values.dtype.itemsize]
        is_subset = level is not None and level.expansions == self.current.expansions
        whole = level.count if level and is_subset else self._never
        out = program.register(values.dtype)
        # As plain words, so that types of one size share their code.
        arrays = (
            Register(values.index, word),
            program.vector(word, width),
            Register(out.index, word),
        )
        program.add(_gather, rows, self.current.count, whole, width, *arrays)
        return out


@kernel
def is_true(flag: Any) -> Any:
    return flag != 0


@kernel
def is_false(flag: Any) -> Any:
    return flag == 0


@kernel
def _select(
    test: Kernel[..., Any], values: Array, count: Array, drops_empty: bool, rows: Array, kept: Array
) -> int:
    total, whole = 0, count[0] & ~63
    for base in range(0, whole, 64):
        total = append_set_bits(bitmask(test(load_vector(values, base, 64))), base, rows, total)
    for k in range(whole, count[0]):
        rows[total] = k
        total += test(values[k])
    kept[0] = total
    return Flow.BACK if drops_empty and not total else Flow.NEXT


@kernel
def append_set_bits(bits: Any, base: int, rows: Array, total: int) -> int:
    """Add `base` plus the place of each set bit to a padded vector, with no branch for a bit."""
    if bits:
        for k in unroll(8):
            byte = u8(bits >> 8 * k)
            places = i32(load_vector(view(_SET_BITS, u8), 8 * int(byte), 8))
            store(rows, total, places + i32(base + 8 * k))
            total += count_ones(byte)
    return total


@kernel
def _gather(
    rows: Array,
    count: Array,
    whole: Array,
    width: Const[int],
    values: Array,
    buffer: Array,
    out: Array,
) -> None:
    if count[0] == whole[0]:
        point(out, values)
        return
    for k in range(count[0]):
        store(buffer, k * width, load_vector(values, int(rows[k]) * width, width))
    point(out, buffer)
