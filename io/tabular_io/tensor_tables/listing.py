"""The `tensors` table: a row for each tensor of a file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import Column, types
from tabular.column.from_python import from_python
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.tensor_tables.parts import ColumnGroup, PartsTable, in_memory
from tabular_io.tensor_tables.stored import StoredTensors


class TensorStatistics(NamedTuple):
    """Of the values that are not NaN. Complex numbers count by their magnitudes."""

    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    nan_count: int | None = None


def tensors_table(stored: StoredTensors, extra: Mapping[str, Column] | None = None) -> PartsTable:
    names, arrays = list(stored.arrays), stored.arrays.values()
    described = {
        "name": from_python(names, types.string),
        "dtype": from_python([x.type_name for x in arrays], types.string),
        "shape": from_python([x.shape for x in arrays], types.List(dtypes.int64)),
        "size": from_python([x.size for x in arrays], dtypes.int64),
        "nbytes": from_python(
            [None if x.dtype.hasobject else x.nbytes for x in arrays], dtypes.int64
        ),
    }

    @cache
    def measured(name: str) -> TensorStatistics:
        return statistics(stored.load(name)) if name in stored else TensorStatistics()

    def read(wanted: Sequence[str], start: int, stop: int) -> list[Column]:
        rows = [measured(name) for name in names[start:stop]]
        return [
            from_python(
                [getattr(row, field) for row in rows],
                dtypes.int64 if field == "nan_count" else dtypes.float64,
            )
            for field in wanted
        ]

    parts = [
        in_memory(described),
        ColumnGroup(TensorStatistics._fields, read, 40),
        in_memory(extra or {}),
    ]
    return PartsTable(stored.file.name, len(names), parts, stored.attrs)


def statistics(array: Array) -> TensorStatistics:
    """In float64, a block at a time. `std` is that of the population, as for a tensor."""
    count, low, high, mean, squares = 0, math.inf, -math.inf, np.float64(0), np.float64(0)
    with np.errstate(all="ignore"):
        total = np.float64(0)
        for block in _blocks(array):
            low, high = min(low, float(block.min())), max(high, float(block.max()))
            own_mean = (own_total := block.sum()) / len(block)
            block -= own_mean
            # Chan's update: the spread within the block, and that between the two means.
            between = (own_mean - mean) ** 2 * count * len(block) / (count + len(block))
            squares += np.einsum("i,i", block, block) + (between if count else 0)
            count += len(block)
            total += own_total
            mean = total / count
    if not count:
        return TensorStatistics(nan_count=array.size)
    return TensorStatistics(low, high, float(mean), math.sqrt(squares / count), array.size - count)


def _blocks(array: Array) -> Iterator[Array]:
    flat = array.ravel(order="K")
    for start in range(0, len(flat), thresholds.tensor_statistics_elements):
        block = flat[start : start + thresholds.tensor_statistics_elements]
        if block.dtype.kind == "c":
            block = np.where(np.isnan(block), np.nan, np.abs(block.astype(np.complex128)))
        block = block.astype(np.float64)
        if (nans := np.isnan(block)).any():
            block = block[~nans]
        if len(block):
            yield block
