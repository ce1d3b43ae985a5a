"""The tables of a file of named arrays: its listing, its arrays as columns, or one array."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import Column, Schema, types
from tabular.column.from_python import from_python
from tabular.dtypes import DataType
from tabular.errors import FormatError, SchemaError, suggestion
from tabular.formats.protocol import ReadOptions
from tabular.jit import Array
from tabular.thresholds import thresholds
from tabular_io.tensor_tables.arrays import column_of, joined_text, relabel, row_bytes
from tabular_io.tensor_tables.metadata import read_schema
from tabular_io.tensor_tables.parts import ColumnGroup, PartsTable, in_memory
from tabular_io.tensor_tables.small_floats import WIDENED, narrow
from tabular_io.tensor_tables.stored import Stored, StoredTensors, blaming


def choose_table(stored: StoredTensors, options: ReadOptions, as_columns: bool) -> PartsTable:
    """The table that `options.key` names. With none, the columns if `as_columns` or a frame."""
    key = options.key
    if key is None and (as_columns or stored.frame is not None):
        return _columns_table(stored, stored.arrays, options)
    if key is None or key == "tensors":
        return tensors_table(stored)
    if key not in stored.arrays:
        known = ["tensors", *stored.arrays]
        raise SchemaError(f"{stored.file.name} has no table {key!r}{suggestion(key, known)}")
    return _columns_table(stored, {key: stored.arrays[key]}, options)


def share_first_axis(arrays: Mapping[str, Stored]) -> bool:
    lengths = {array.shape[:1] for array in arrays.values()}
    return len(lengths) == 1 and lengths != {()}


def _columns_table(
    stored: StoredTensors, arrays: Mapping[str, Stored], options: ReadOptions
) -> PartsTable:
    file = stored.file
    declared = Schema() if stored.frame is None else read_schema(file, stored.frame)
    if len(arrays) > 1 and not share_first_axis(arrays):
        raise FormatError(
            file.name, "it was written from a frame, but its columns differ in length"
        )
    parts = [
        _part(stored, name, array, declared, split=len(arrays) == 1)
        for name, array in arrays.items()
    ]
    options.limits.check("columns", sum(len(part.names) for part in parts), file.name)
    length = next(((*array.shape, 1)[0] for array in arrays.values()), 0)
    attrs = {**stored.attrs, **declared.attrs}
    return PartsTable(file.name, length, parts, attrs, declared.column_attrs)


def _part(
    stored: StoredTensors, name: str, array: Stored, declared: Schema, split: bool
) -> ColumnGroup:
    """A column of the array or, if `split` and it is structured, one for each of its fields."""
    fields = array.dtype.names if split else None
    whole = cache(lambda: array.read().reshape(array.shape or 1))

    def read(wanted: Sequence[str], start: int, stop: int) -> list[Column]:
        with blaming(stored.file, f"array {name!r}"):
            rows = array.rows(start, stop) if array.rows and array.shape else whole()[start:stop]
            if fields is None:
                return [restored(rows, declared.get(name))]
            return [restored(rows[field], declared.get(field)) for field in wanted]

    names = [name] if fields is None else fields
    guesses = not declared and _has_bytes(array.dtype.base)
    return ColumnGroup(names, read, row_bytes(array.dtype, array.shape), guesses)


def restored(array: Array, kind: DataType | None) -> Column:
    """A column of the array, in the type that it had before it was written if that is known."""
    layout = None if kind is None else types.fixed_layout(kind)
    if layout and layout[0].name in WIDENED and array.dtype.name != layout[0].name:
        array = narrow(array, layout[0])
    column = column_of(array, _objects)
    return column if kind is None else _in_range(relabel(column, kind))


def _in_range(column: Column) -> Column:
    """Stored integers can have more digits than their decimal type, or more hours than a day."""
    if isinstance(column.type, types.Decimal) or column.type is types.time:
        from tabular.column.arrow import to_arrow

        to_arrow(column).validate(full=True)
    return column


def _objects(array: Array) -> Column | None:
    """Text that a format gives as `bytes` objects."""
    return joined_text(array.tolist()) if array.dtype.kind == "O" else None


def _has_bytes(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "SO" or any(_has_bytes(dtype[name].base) for name in dtype.names or ())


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
