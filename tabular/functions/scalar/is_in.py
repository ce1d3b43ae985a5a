"""IN lists: set membership of each row, by a scan, a bitmap or a hash table."""

from __future__ import annotations

from collections import defaultdict
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from tabular import dtypes
from tabular.column import (
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    StructColumn,
    types,
)
from tabular.column.dictionary import DictionaryBuilder, Table, find_codes
from tabular.column.layouts import valid_in_all
from tabular.column.spans import BLOCK, Spans
from tabular.column.take import gather, take, true_rows
from tabular.column.vectors import FixedVector, TextVector, Vector, vector_layout
from tabular.devices.cpu import empty
from tabular.devices.steps import StepProgram
from tabular.functions.scalar.compare import plain_numbers
from tabular.functions.scalar.string_loops import Loop, Strings, add_joint_validity, add_values
from tabular.jit import Array, Register, Scalar, i32, i64, kernel, u32, u64
from tabular.jit.language import bitmask, grid, load_vector, local_array

# Up to this many numbers, a vectorised pass for each is faster than a look-up.
_MOST_SCANNED = 16
_SCANNED_BLOCK = 1024
# A bitmap may be this large, or as large as the hash table would be.
_BITMAP_BITS, _BITS_FOR_A_VALUE = 1 << 22, 256
_LANES = 4
_MULTIPLIER = 0x9E37_79B9_7F4A_7C15
_NULL_CODE = -2


def is_in(column: Column, values: Column) -> Column:
    """Whether each row equals one of `values`. If they hold a null, a miss is null, as in SQL."""
    found = _value_set(values).holds(column)
    validity = valid_in_all(column.valid, found if values.null_count else None)
    return FixedColumn(dtypes.bool_, found, validity)


def add_is_in(
    program: StepProgram, count: Register, vector: Vector | Column, values: Column
) -> Vector | None:
    """`is_in` for text, and for types that are one integer a row."""
    if isinstance(vector, TextVector):
        table = _value_set(values).numbering.table()
        found = add_values(program, count, vector, np.bool_, _find_strings, table).values
    elif (
        isinstance(vector, FixedVector)
        and vector.values.dtype.kind in "iu"
        and not getattr(values.type, "is_float", False)
        and (search := _value_set(values).search)
    ):
        found = program.vector(np.bool_)
        program.add(search[0], count, vector.values, *search[1:], found)
    else:
        return None
    valid = add_joint_validity(program, count, vector.valid, found if values.null_count else None)
    return FixedVector(found, valid)


def lookup(column: Column, keys: Column, values: Column) -> Column:
    """The value beside the key that each row equals, else null. The keys hold no null."""
    numbering = _Numbering()
    _, first_of_code = np.unique(numbering.codes(keys, adding=True), return_index=True)
    codes = numbering.codes(column, adding=False)
    return take(take(values, first_of_code), np.maximum(codes, -1, out=codes), nullable=True)


class _ValueSet:
    """Some values, prepared once and then asked about from any thread."""

    def __init__(self, values: Column) -> None:
        present = values if values.valid is None else take(values, true_rows(values.valid))
        self.numbering = _Numbering()
        #: For values that are one number each, a kernel that finds them, and its arguments.
        self.search: tuple[Loop, *tuple[Any, ...]] | None = None
        if isinstance(present, FixedColumn) and (keys := _integer_keys(present)) is not None:
            self.search = _plan_search(keys)
        else:
            self.numbering.codes(present, adding=True)

    def holds(self, column: Column) -> Array:
        if self.search and isinstance(column, FixedColumn):
            (loop, *arguments), found = self.search, empty(len(column), np.bool_)
            loop(np.array([len(column)]), _integer_keys(column), *arguments, found)
            return found
        if isinstance(column, DictionaryColumn) and len(column.dictionary) < len(column):
            return gather(self.holds(column.dictionary), column.codes.numpy())
        return self.numbering.codes(column, adding=False) >= 0


_SETS: WeakKeyDictionary[Column, _ValueSet] = WeakKeyDictionary()


def _value_set(values: Column) -> _ValueSet:
    if (known := _SETS.get(values)) is None:
        known = _SETS[values] = _ValueSet(values)
    return known


def _integer_keys(column: FixedColumn) -> Array | None:
    """An integer for each row, as in a vector, if one is enough to tell values apart."""
    layout = vector_layout(column.type)
    if layout is None or layout[1] != 1:
        return None
    keys = np.ascontiguousarray(_canonical(column)[:, 0])
    return keys.view(layout[0]) if layout[0].kind == "i" else keys


def _plan_search(keys: Array) -> tuple[Loop, *tuple[Any, ...]]:
    if len(keys) <= _MOST_SCANNED:
        return _scan, keys
    words, lowest = keys.astype(np.uint64), keys.min().astype(np.uint64)
    span = int(keys.max()) - int(keys.min()) + 1
    if span <= max(_BITMAP_BITS, _BITS_FOR_A_VALUE * len(keys)):
        bits, places = np.zeros(span // 32 + 1, np.uint32), words - lowest
        np.bitwise_or.at(bits, places >> 5, (1 << (places & 31)).astype(np.uint32))
        return _test_bitmap, bits, lowest
    # Linear probing, filled in the order of the hashes. A free slot holds some value of the set.
    hashes = np.sort(_scramble.as_python(words))
    hashes = hashes[np.append(True, hashes[1:] != hashes[:-1])]
    width, ranks = len(hashes).bit_length() + 2, np.arange(len(hashes))
    homes = (hashes >> (64 - width)).astype(np.int64)
    places = np.maximum.accumulate(homes - ranks) + ranks
    reach = int((places - homes).max()) + 1
    slots = np.full((1 << width) + reach + _LANES, hashes[0])
    slots[places] = hashes
    return _probe, slots, np.uint64(64 - width), reach


class _Numbering:
    """Numbers distinct values of any type. A nested value is known by the numbers of its parts."""

    def __init__(self) -> None:
        self._builder = DictionaryBuilder(types.binary)
        self._parts: defaultdict[str, _Numbering] = defaultdict(_Numbering)

    def table(self) -> Table:
        return self._builder.locate_table()[0]

    def codes(self, column: Column, adding: bool) -> Array:
        """Each row's int32 code: -1 for a value that was never added, and -2 for a null."""
        keys = self._keys(column, adding)
        codes = self._builder.add(keys) if adding else self._builder.find(keys)
        return codes if column.valid is None else np.where(column.valid, codes, _NULL_CODE)

    def _keys(self, column: Column, adding: bool) -> Column:
        match column:
            case BytesColumn() | DictionaryColumn():
                return column
            case FixedColumn():
                return _rows_as_bytes(_canonical(column))
            case ListColumn():
                items = self._parts[""].codes(column.items.slice(*column.span), adding)
                offsets = (column.offsets.numpy() - column.span[0]) * items.itemsize
                return BytesColumn(types.binary, offsets, items.view(np.uint8))
        fields = column.fields if isinstance(column, StructColumn) else {}
        codes = empty((len(column), len(fields)), np.int32)
        for position, (name, field) in enumerate(fields.items()):
            codes[:, position] = self._parts[name].codes(field, adding)
        return _rows_as_bytes(codes)


def _canonical(column: FixedColumn) -> Array:
    """A matrix of unsigned integers in which equal values have equal rows."""
    numbers = plain_numbers(column)
    if numbers.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            numbers = numbers + 0  # turns -0.0 into 0.0
        numbers[np.isnan(numbers)] = np.nan
    return numbers.view(f"u{numbers.itemsize}")


def _rows_as_bytes(matrix: Array) -> BytesColumn:
    offsets = np.arange(len(matrix) + 1) * (matrix.shape[1] * matrix.itemsize)
    return BytesColumn(types.binary, offsets, matrix.reshape(-1).view(np.uint8))


@kernel
def _scan(count: Array, keys: Array, wanted: Array, found: Array) -> None:
    for base in range(0, count[0], _SCANNED_BLOCK):
        end = min(base + _SCANNED_BLOCK, count[0])
        for i in grid(base, end):
            found[i] = False
        for k in range(len(wanted)):
            value = wanted[k]
            for i in grid(base, end):
                found[i] |= keys[i] == value


@kernel
def _test_bitmap(count: Array, keys: Array, bits: Array, lowest: Scalar, found: Array) -> None:
    """The bitmap's last bit is clear, and stands for all that is out of its range."""
    for i in grid(count[0]):
        place = min(u64(keys[i]) - lowest, u64(32 * len(bits) - 1))
        found[i] = bits[i64(place >> 5)] >> (u32(place) & 31) & 1 != 0


@kernel
def _scramble(word: Scalar) -> Scalar:
    """A hash that no two words share."""
    product = word * _MULTIPLIER
    return (product ^ product >> 32) * _MULTIPLIER


@kernel
def _probe(
    count: Array, keys: Array, slots: Array, shift: Scalar, reach: int, found: Array
) -> None:
    """Every slot within reach of a key's home is compared, so no branch depends on the key."""
    for i in range(count[0]):
        wanted = _scramble(u64(keys[i]))
        home, distance = i64(wanted >> shift), _LANES
        hits = bitmask(load_vector(slots, home, _LANES) == wanted)
        while distance < reach:
            hits |= bitmask(load_vector(slots, home + distance, _LANES) == wanted)
            distance += _LANES
        found[i] = hits != 0


@kernel
def _find_strings(strings: Strings, table: Table, found: Array) -> None:
    codes = local_array(BLOCK, i32)
    for base in range(0, len(strings.stops), BLOCK):
        size = min(BLOCK, len(strings.stops) - base)
        spans = Spans(strings.data, strings.starts[base:], strings.stops[base:], 1, 0)
        find_codes(table, spans, codes[:size])
        for k in range(size):
            found[base + k] = codes[k] >= 0
