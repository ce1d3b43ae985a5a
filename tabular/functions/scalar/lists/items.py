"""What the functions of lists share. A tensor cell counts as a list along its first axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.nested_parts import list_items, tensor_as_list
from tabular.column.take import take, true_rows
from tabular.dtypes import DataType
from tabular.functions.scalar.arguments import item_type
from tabular.jit import Array


def list_type(kind: DataType, **options: Any) -> DataType:
    return types.List(item_type(kind))


def opened(column: Column) -> tuple[Array, Column]:
    """Offsets from 0, and the items that they span. Those under a null row are null."""
    lists = tensor_as_list(column) if isinstance(column, FixedColumn) else column
    assert isinstance(lists, ListColumn)
    return list_items(lists)


def closed(offsets: Array, items: Column) -> ListColumn:
    return ListColumn(types.List(items.type), offsets, items)


def null_flags(items: Column) -> Array:
    return np.zeros(len(items), np.bool_) if items.valid is None else ~items.valid


def kept(offsets: Array, items: Column, mask: Array | None) -> tuple[Array, Column]:
    """The lists with only the items that a mask marks."""
    if mask is None:
        return offsets, items
    places = true_rows(mask)
    return np.searchsorted(places, offsets), take(items, places)


def first_marked(offsets: Array, mask: Array) -> Array:
    """The place among all items of each list's first marked one, or -1."""
    places = np.append(true_rows(mask), len(mask))
    firsts = places[np.searchsorted(places, offsets[:-1])]
    return np.where(firsts < offsets[1:], firsts, -1)
