"""Padding: ragged lists as rectangles, with a mask."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.concat import concat
from tabular.column.from_python import from_python
from tabular.column.take import take
from tabular.dtypes import DataType, DType
from tabular.errors import SchemaError, TabularError
from tabular.functions.scalar.cast import cast
from tabular.jit import Array


def make_pad_item(pad: Any, item: DataType) -> Column:
    """One item made of `pad`, which must fit it."""
    if isinstance(item, types.TensorType):
        element = make_pad_item(pad, item.dtype)
        assert isinstance(element, FixedColumn)
        return FixedColumn(item, np.tile(element.values.numpy(), (1, *item.shape)))
    try:
        if not isinstance(item, DType):
            return from_python([pad], item)
        if isinstance(pad, numbers.Number | np.bool_):
            column = cast(from_python([pad]), item)
            assert isinstance(column, FixedColumn)
            if item.is_float or item.is_complex or column.values.numpy().item() == pad:
                return column
    except TabularError:
        pass
    raise SchemaError(f"a list of {item} cannot be padded with {pad!r}")


def pad_lists(column: ListColumn, fill: Column, width: int | None = None) -> tuple[Column, Array]:
    """The items with `fill` after each row's own, and a mask of shape (rows, width) of the real.

    `width` is by default the longest row's length. A longer row is cut.
    """
    offsets, (start, stop) = column.offsets.numpy(), column.span
    lengths = np.diff(offsets)
    steps = np.arange(lengths.max(initial=0) if width is None else width)
    mask = steps < lengths[:, None]
    positions = np.where(mask, offsets[:-1, None] - start + steps, stop - start)
    return take(concat([column.items.slice(start, stop), fill]), positions.reshape(-1)), mask
