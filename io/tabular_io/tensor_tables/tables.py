"""The tables of a file of named arrays: its listing, its arrays as columns, or one array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from tabular.column import Column, Schema, types
from tabular.dtypes import DataType
from tabular.errors import FormatError, SchemaError, suggestion
from tabular.formats.protocol import ReadOptions
from tabular.jit import Array
from tabular_io.tensor_tables.arrays import column_of, joined_text, relabel, row_bytes
from tabular_io.tensor_tables.listing import tensors_table
from tabular_io.tensor_tables.metadata import read_schema
from tabular_io.tensor_tables.parts import ColumnGroup, PartsTable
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
