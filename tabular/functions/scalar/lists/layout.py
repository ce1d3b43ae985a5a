"""A list column as offsets and items, and masks over those items."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.layouts import nulls
from tabular.column.nested_parts import list_items, masked, tensor_as_list
from tabular.column.take import take, true_rows
from tabular.devices.cpu import empty
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError
from tabular.functions.scalar.arguments import (
    item_type,
    spread,
)
from tabular.functions.scalar.spans import parent_rows
from tabular.jit import Array, Scalar, kernel, u8, u64
from tabular.jit.language import (
    bitmask,
    count_ones,
    load_vector,
    select,
    trailing_zeros,
    view,
)


def list_type(kind: DataType, **options: Any) -> DataType:
    return types.List(item_type(kind))


def is_real(kind: DataType) -> bool:
    if isinstance(kind, types.Decimal):
        return kind.precision <= types.DECIMAL_DIGITS
    return isinstance(kind, DType) and not kind.is_complex


def unpack_lists(column: Column) -> tuple[Array, Column]:
    """Offsets from 0, and the items that they span. Those under a null row are null."""
    lists = tensor_as_list(column) if isinstance(column, FixedColumn) else column
    assert isinstance(lists, ListColumn)
    return list_items(lists)


def present_items(lists: Column) -> tuple[Array, Column]:
    """As `unpack_lists`, but a null row has no items."""
    offsets, items = unpack_lists(lists)
    if lists.valid is None or not np.diff(offsets)[~lists.valid].any():
        return offsets, items
    return filter_items(offsets, items, lists.valid[parent_rows(offsets)])


def align_lists(
    columns: Sequence[Column], rows: int, valid: Array | None
) -> tuple[Array, list[Column]]:
    """The offsets that some lists share in the `valid` rows, and the items of each."""
    whole = (
        nulls(list_type(x.type), rows) if x.type is types.null else spread(x, rows) for x in columns
    )
    (offsets, first), *others = (present_items(masked(x, valid)) for x in whole)
    for own, _ in others:
        if not np.array_equal(own, offsets):
            row = int((own != offsets).argmax())
            sizes = " and ".join(str(x[row] - x[row - 1]) for x in (offsets, own))
            raise ComputeError(f"the lists of a row must have one length, not {sizes}")
    return offsets, [first, *(items for _, items in others)]


def pack_lists(offsets: Array, items: Column) -> ListColumn:
    return ListColumn(types.List(items.type), offsets, items)


def null_flags(items: Column) -> Array:
    return np.zeros(len(items), np.bool_) if items.valid is None else ~items.valid


def filter_items(offsets: Array, items: Column, mask: Array | None) -> tuple[Array, Column]:
    """The lists with only the items that a mask marks."""
    if mask is None:
        return offsets, items
    return marked_offsets(offsets, mask), take(items, true_rows(mask))


def marked_offsets(offsets: Array, mask: Array) -> Array:
    """The number of marked items before each offset."""
    kept = empty(len(offsets), np.int64)
    _count_marked(offsets, mask, kept)
    return kept


def find_first(offsets: Array, mask: Array) -> Array:
    """The place among all items of each list's first marked one, or -1."""
    places = empty(len(offsets) - 1, np.int64)
    _find_marked(offsets, mask, places)
    return places


@kernel
def _count_marked(offsets: Array, mask: Array, kept: Array) -> None:
    flags, base, count = view(mask, u8), -64, 0
    word = u64(0)  # a bit for each of the 64 flags from `base`
    for i in range(len(offsets)):
        while base + 64 <= offsets[i]:
            base, count, word = base + 64, count + count_ones(word), u64(0)
            if base + 64 <= len(flags):
                word = _marks(flags, base, 64)
            else:
                for k in range(base, len(flags)):
                    word |= u64(flags[k] != 0) << u64(k - base)
        kept[i] = count + count_ones(word & (u64(1) << u64(offsets[i] - base)) - 1)


@kernel
def _find_marked(offsets: Array, mask: Array, places: Array) -> None:
    flags = view(mask, u8)
    for i in range(len(places)):
        position, stop, place = offsets[i], offsets[i + 1], -1
        while (position < stop) & (place < 0):
            size = min(stop - position, 64) if position + 64 <= len(flags) else 1
            marks = _marks(flags, position, size)
            place, position = (
                select(marks != 0, position + trailing_zeros(marks), -1),
                position + size,
            )
        places[i] = place


@kernel
def _marks(flags: Array, position: int, size: int) -> Scalar:
    """A bit for each of up to 64 flags. Near their end it takes just one."""
    if position + 64 > len(flags):
        return u64(flags[position] != 0)
    return bitmask(load_vector(flags, position, 64) != 0) & ~u64(0) >> u64(64 - size)
