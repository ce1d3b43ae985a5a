"""Hash partitioning. A hash depends on the values alone, so it is the same in every process."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tabular.column import (
    Batch,
    BytesColumn,
    Column,
    DictionaryColumn,
    FixedColumn,
    ListColumn,
    StructColumn,
)
from tabular.column.dictionary import decode
from tabular.column.hashing import hash_bytes, mix
from tabular.column.ordinals import ordinal
from tabular.column.take import gather
from tabular.devices.cpu import CPU, empty, zeros
from tabular.engine.keys.normalisation import cells_as_lists, numbers
from tabular.engine.pipeline.expression_executor import evaluate
from tabular.jit import Array, Scalar, f64, i64, kernel, u64
from tabular.jit.language import grid, type_of
from tabular.plan.terms import Term
from tabular.records import frozen

_NULL = 0x5851_F42D_4C95_7F2D
# Keeps these hashes apart from those of the tables that each partition goes on to fill.
_SALT = 0x1405_7B7E_F767_814F


@frozen()
class HashPartitioner:
    keys: Sequence[Term]
    partitions: int
    seed: int = 0
    #: The places of the keys whose nulls equal nothing. Such rows are dealt to all the partitions.
    unequal_nulls: Sequence[int] = ()

    def __call__(self, batch: Batch) -> Array:
        keys = evaluate(self.keys, batch)
        ids = hash_partition_ids(keys, self.partitions, self.seed)
        for k in self.unequal_nulls:
            if (valid := keys[k].valid) is not None:
                rows = np.flatnonzero(~valid)
                ids[rows] = np.arange(len(rows)) % self.partitions
        return ids


def hash_partition_ids(keys: Sequence[Column], count: int, seed: int = 0) -> Array:
    """Each row's int32 partition, below `count`. Rows with equal keys get the same one."""
    length = len(keys[0])
    ids = empty(length, np.int32)
    CPU.launch(_assign_partitions, length, _hash_rows(keys, length), u64(_SALT + seed), count, ids)
    return ids


def _hash_rows(columns: Sequence[Column], length: int) -> Array:
    hashes = zeros(length, np.uint64)
    for column in columns:
        CPU.launch(_absorb, length, _as_numbers(column), column.valid, hashes)
    return hashes


def _as_numbers(column: Column) -> Array:
    """A real number for each row, equal where rows are. Those under nulls mean nothing."""
    match column:
        case FixedColumn():
            values = column.values.numpy()
            if values.ndim > 1:
                return _as_numbers(cells_as_lists(column))
            if values.dtype.kind == "c":
                # Any two numbers with a NaN in them are equal.
                halves = (np.where(np.isnan(values), np.nan, x) for x in (values.real, values.imag))
                return _hash_rows([numbers(half) for half in halves], len(column))
            return values.astype(np.float32) if column.values.dtype.is_small_float else values
        case DictionaryColumn() if len(column.dictionary) <= len(column):
            return gather(_as_numbers(column.dictionary), column.codes.numpy())
        case BytesColumn() | DictionaryColumn():
            text, hashes = decode(column), empty(len(column), np.uint64)
            CPU.launch(_hash_text, len(text), text.offsets.numpy(), text.data.numpy(), hashes)
            return hashes
        case ListColumn():
            items, hashes = column.items.slice(*column.span), empty(len(column), np.uint64)
            each = _hash_rows([items], len(items))
            CPU.launch(_hash_spans, len(column), column.offsets.numpy(), each, hashes)
            return hashes
        case StructColumn():
            return _hash_rows(list(column.fields.values()), len(column))
    return zeros(len(column), np.uint64)


@kernel
def _word(value: Scalar) -> Scalar:
    """The same word for the same number, whatever its dtype."""
    if not type_of(value).is_float:
        return u64(value)
    real = f64(value)
    if -(2.0**63) <= real < 2.0**63 and f64(i64(real)) == real:
        return u64(i64(real))
    if 2.0**63 <= real < 2.0**64:
        return u64(real)
    return ordinal(real)


@kernel
def _absorb(start: int, stop: int, values: Array, valid: Array | None, hashes: Array) -> None:
    for i in grid(start, stop):
        hashes[i] = mix(hashes[i], _word(values[i]) if valid is None or valid[i] else u64(_NULL))


@kernel
def _hash_text(start: int, stop: int, offsets: Array, data: Array, hashes: Array) -> None:
    for i in grid(start, stop):
        hashes[i] = hash_bytes(data, offsets[i], offsets[i + 1] - offsets[i])


@kernel
def _hash_spans(start: int, stop: int, offsets: Array, items: Array, hashes: Array) -> None:
    for i in grid(start, stop):
        state = u64(0)
        for position in range(offsets[i], offsets[i + 1]):
            state = mix(state, items[position - offsets[0]])
        hashes[i] = state


@kernel
def _assign_partitions(
    start: int, stop: int, hashes: Array, salt: Scalar, count: int, ids: Array
) -> None:
    for i in grid(start, stop):
        ids[i] = (mix(salt, hashes[i]) >> 32) * u64(count) >> 32
