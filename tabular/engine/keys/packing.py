"""Key packing: numeric keys compressed into as few words as their ranges allow.

Comparing the words in turn orders rows as comparing their keys would.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tabular.column import FixedColumn
from tabular.column.ordinals import ordinal, ordinal_range
from tabular.column.vectors import FixedVector
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_ranges
from tabular.devices.steps import StepProgram
from tabular.jit import Array, Const, Register, Scalar, kernel, u64
from tabular.jit.language import grid, select

_WORD_BITS = (1 << 64) - 1


class KeyRange(NamedTuple):
    """What a key can hold, as ordinals, and which way it sorts."""

    low: int
    high: int
    nullable: bool
    descending: bool = False
    nulls_last: bool = True

    @classmethod
    def of(cls, column: FixedColumn) -> KeyRange:
        return cls(*ordinal_range(column), column.validity is not None)


class PackedField(NamedTuple):
    """How a key is put into words, for a kernel. A null has a bit of its own, above the value."""

    low: np.uint64
    span: np.uint64
    shift: np.uint64
    mask: np.uint64
    descending: bool
    if_null: np.uint64
    if_valid: np.uint64


class WordPosition(NamedTuple):
    """The words that hold a key's value and its null bit; -1 if it cannot be null."""

    value: int
    null: int


class KeyLayout:
    def __init__(self, keys: Sequence[KeyRange]) -> None:
        used = [0]

        def claim(bits: int) -> tuple[int, int]:
            if used[-1] + bits > 64:
                used.append(0)
            used[-1] += bits
            return len(used) - 1, used[-1]

        widths = [(key.high - key.low).bit_length() for key in keys]
        claims = [
            (claim(key.nullable), claim(bits)) for key, bits in zip(keys, widths, strict=True)
        ]
        self.words = len(used)
        #: How many bits the keys take; in a single word, they are its lowest.
        self.bits = 64 * (self.words - 1) + used[-1]
        self.places: list[WordPosition] = []
        self.fields: list[PackedField] = []
        for key, bits, ((null_word, null_end), (word, end)) in zip(
            keys, widths, claims, strict=True
        ):
            flag = key.nullable << used[null_word] - null_end
            flags = (flag, 0) if key.nulls_last else (0, flag)
            numbers = (key.low, key.high - key.low, (used[word] - end) % 64, (1 << bits) - 1)
            self.places.append(WordPosition(word, null_word if key.nullable else -1))
            words = [np.uint64(number & _WORD_BITS) for number in (*numbers, *flags)]
            self.fields.append(PackedField._make([*words[:4], key.descending, *words[4:]]))

    def encode(self, columns: Sequence[FixedColumn], length: int) -> Array:
        """The words of every row, as an array of shape `(words, length)`."""
        words = empty((self.words, length), np.uint64)
        parallel_ranges(lambda a, b: self.encode_into(columns, a, b, words[:, a:b]), length)
        return words

    def encode_into(
        self,
        columns: Sequence[FixedColumn],
        start: int,
        stop: int,
        words: Array,
        inside: Array | None = None,
    ) -> None:
        """Write the words of some rows, and clear `inside` where a key cannot be held."""
        if len(columns) != 1 or self.words > 1:
            words[:] = 0
        for column, place, field in zip(columns, self.places, self.fields, strict=True):
            values = column.values.numpy()[start:stop]
            valid = None if column.valid is None else column.valid[start:stop]
            null_words = None if place.null in (-1, place.value) else words[place.null]
            alone = len(columns) == self.words == 1
            _encode(
                values, valid, field, place.null >= 0, alone, words[place.value], null_words, inside
            )

    def add_encoding(
        self, program: StepProgram, count: Register, keys: Sequence[FixedVector]
    ) -> tuple[Register, Register]:
        """`encode_into`, as steps: the words, one vector after another, and `inside`."""
        words, inside = program.vector(np.uint64, self.words), program.vector(np.bool_)
        program.add(_clear_words, count, self.words, words, inside)
        for key, place, field in zip(keys, self.places, self.fields, strict=True):
            where = place.null >= 0, self.words, place
            program.add(_encode_block, count, *key, field, *where, words, inside)
        return words, inside


@kernel
def _clear_words(size: Array, count: int, words: Array, inside: Array) -> None:
    for first in range(0, len(words), len(words) // count):
        for i in grid(size[0]):
            words[first + i], inside[i] = 0, True


@kernel
def _encode_block(
    size: Array,
    values: Array,
    valid: Array | None,
    field: PackedField,
    nullable: Const[bool],
    count: int,
    place: WordPosition,
    words: Array,
    inside: Array,
) -> None:
    step = len(words) // count
    own, nulls = words[place.value * step :], words[place.null * step :] if nullable else None
    _encode(values[: size[0]], valid, field, nullable, False, own, nulls, inside)


@kernel
def field_bits(value: Scalar, valid: Scalar, field: PackedField, nullable: bool) -> Scalar:
    """The bits for a key's value, those for its null, and whether the layout can hold it."""
    distance = ordinal(value) - field.low
    within = distance <= field.span
    bits = select(field.descending, field.span - distance, distance) << (field.shift & 63)
    if not nullable:
        return bits, u64(0), within & valid
    return (
        select(valid, bits, 0),
        select(valid, field.if_valid, field.if_null),
        select(valid, within, True),
    )


@kernel
def _encode(
    values: Array,
    valid: Array | None,
    field: PackedField,
    nullable: Const[bool],
    alone: Const[bool],
    words: Array,
    null_words: Array | None,
    inside: Array | None,
) -> None:
    for i in grid(len(values)):
        bits, null_bits, held = field_bits(
            values[i], True if valid is None else valid[i], field, nullable
        )
        if null_words is None:
            bits |= null_bits
        else:
            null_words[i] |= null_bits
        words[i] = bits if alone else words[i] | bits
        if inside is not None:
            inside[i] &= held
