"""IN lists: set membership of each row, by a scan or a hash table."""

from __future__ import annotations

from collections import defaultdict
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
from tabular.column.dictionary import DictionaryBuilder
from tabular.column.layouts import valid_in_all
from tabular.column.take import gather, take, true_rows
from tabular.devices.cpu import CPU, empty
from tabular.functions.scalar.compare import plain_numbers
from tabular.jit import Array, kernel
from tabular.jit.language import grid

# Up to this many numbers, a vectorised pass for each is faster than hashing.
_MOST_SCANNED = 32
_SCANNED_BLOCK = 1024
_NULL_CODE = -2


def is_in(column: Column, values: Column) -> Column:
    """Whether each row equals one of `values`. If they hold a null, a miss is null, as in SQL."""
    if (known := _SETS.get(values)) is None:
        known = _SETS[values] = _ValueSet(values)
    found = known.holds(column)
    validity = valid_in_all(column.valid, found if values.null_count else None)
    return FixedColumn(dtypes.bool_, found, validity)


def lookup(column: Column, keys: Column, values: Column) -> Column:
    """The value beside the key that each row equals, else null. The keys hold no null."""
    numbering = _Numbering()
    _, first_of_code = np.unique(numbering.codes(keys, adding=True), return_index=True)
    codes = numbering.codes(column, adding=False)
    return take(values, np.where(codes < 0, -1, first_of_code[np.maximum(codes, 0)]), nullable=True)


class _ValueSet:
    """Some values, prepared once and then asked about from any thread."""

    def __init__(self, values: Column) -> None:
        present = values if values.valid is None else take(values, true_rows(values.valid))
        self._few: Array | None = None
        self._numbering = _Numbering()
        keys = _canonical(present) if isinstance(present, FixedColumn) else None
        if keys is not None and keys.shape[1] == 1 and len(keys) <= _MOST_SCANNED:
            self._few = keys
        else:
            self._numbering.codes(present, adding=True)

    def holds(self, column: Column) -> Array:
        if self._few is not None and isinstance(column, FixedColumn):
            found = empty(len(column), np.bool_)
            CPU.launch(_scan, len(column), _canonical(column), self._few, found)
            return found
        if isinstance(column, DictionaryColumn) and len(column.dictionary) < len(column):
            return gather(self.holds(column.dictionary), column.codes.numpy())
        return self._numbering.codes(column, adding=False) >= 0


_SETS: WeakKeyDictionary[Column, _ValueSet] = WeakKeyDictionary()


class _Numbering:
    """Numbers distinct values of any type. A nested value is known by the numbers of its parts."""

    def __init__(self) -> None:
        self._builder = DictionaryBuilder(types.binary)
        self._parts: defaultdict[str, _Numbering] = defaultdict(_Numbering)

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
def _scan(start: int, stop: int, keys: Array, wanted: Array, found: Array) -> None:
    for base in range(start, stop, _SCANNED_BLOCK):
        end = min(base + _SCANNED_BLOCK, stop)
        for i in grid(base, end):
            found[i] = False
        for k in range(len(wanted)):
            value = wanted[k]
            for i in grid(base, end):
                found[i] |= keys[i] == value
