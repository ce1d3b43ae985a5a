"""Lists made from values, ranges and other lists, and text made from lists."""

from __future__ import annotations

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, types
from tabular.column.broadcast import joint_validity, row_count
from tabular.column.concat import concat
from tabular.column.from_python import from_python
from tabular.column.layouts import nulls
from tabular.column.nested_parts import masked
from tabular.column.take import expand_spans, take
from tabular.devices.cpu import empty
from tabular.devices.system_memory import installed_memory
from tabular.dtypes import DataType
from tabular.errors import LimitError
from tabular.functions.scalar.arguments import (
    FARTHEST,
    item_type,
    null_if_any,
    require_integers,
    require_string,
    require_text,
    spread,
    values_of,
)
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.lists.layout import (
    find_first,
    list_type,
    null_flags,
    pack_lists,
    present_items,
    unpack_lists,
)
from tabular.functions.scalar.spans import offsets_of, parent_rows
from tabular.functions.scalar.string_loops import Strings, append, check_room, strings_of
from tabular.functions.supertype import common_type
from tabular.jit import Array, i64, kernel, u64
from tabular.jit.language import (
    select,
)


@function("list.pack", lambda *kinds: types.List(common_type(*kinds)), keeps_nulls=False)
def pack(*values: Column) -> Column:
    """A list of each row's values."""
    rows, kind = row_count(*values), common_type(*(value.type for value in values))
    items = concat([spread(cast(value, kind), rows) for value in values])
    places = np.arange(len(items)).reshape(len(values), rows).T.ravel()
    return pack_lists(np.arange(rows + 1) * len(values), take(items, places))


def _concat_type(*kinds: DataType, ignore_nulls: bool = False) -> types.List:
    return types.List(common_type(*map(item_type, kinds)))


@function("list.concat", _concat_type, keeps_nulls=False)
def concat_lists(*lists: Column, ignore_nulls: bool = False) -> Column:
    """Each row's lists end to end. A null makes the row null, unless it is ignored."""
    rows, kind = row_count(*lists), _concat_type(*(each.type for each in lists))
    typed = (nulls(kind, rows) if x.type is types.null else spread(x, rows) for x in lists)
    parts = list(map(present_items, typed))
    items = concat([cast(items, kind.item) for _, items in parts])
    firsts, sizes = empty((2, rows, len(parts)), np.int64)
    for k, (offsets, _) in enumerate(parts):
        np.add(offsets[:-1], sum(len(earlier) for _, earlier in parts[:k]), out=firsts[:, k])
        np.subtract(offsets[1:], offsets[:-1], out=sizes[:, k])
    pieces = offsets_of(sizes.reshape(-1))
    order = expand_spans(pieces, firsts.reshape(-1), 1)
    joined = pack_lists(pieces[:: len(parts)].copy(), take(items, order))
    return joined if ignore_nulls else masked(joined, joint_validity(*lists))


@null_if_any("list.flatten", lambda kind: list_type(item_type(kind)), sql=["flatten"])
def flatten(lists: Column) -> Column:
    """The items of each row's lists as one list, skipping lists that are null."""
    outer, middle = unpack_lists(lists)
    if middle.type is types.null:
        return pack_lists(np.zeros_like(outer), nulls(types.null, 0))
    inner, items = present_items(middle)
    return pack_lists(inner[outer], items)


def _range_type(*bounds: DataType, inclusive: bool = False) -> DataType:
    require_integers(*bounds)
    return types.List(dtypes.int64)


@function("list.range", _range_type, propagates_nulls=True, can_fail=True)
def ranges(start: Column, stop: Column, step: Column, inclusive: bool = False) -> Column:
    """Whole numbers up to a stop, which is left out unless `inclusive`. A step of 0 gives none."""
    starts, stops, steps = (values_of(cast(x, dtypes.int64)) for x in (start, stop, step))
    rows, valid = row_count(start, stop, step), joint_validity(start, stop, step)
    starts, stops = (x if len(x) == rows else np.full(rows, x[0]) for x in (starts, stops))
    sizes = empty(rows, np.int64)
    _count_steps(starts, stops, steps, inclusive, sizes)
    if valid is not None:
        sizes *= valid
    if 8 * (total := sizes.sum(dtype=np.float64)) > installed_memory():
        raise LimitError(f"these ranges have {total:.3g} numbers, more than the memory holds")
    offsets = offsets_of(sizes)
    if len(step) == 1:
        values = expand_spans(offsets, starts, int(steps[0]))
    else:
        owners = parent_rows(offsets)
        values = starts[owners] + steps[owners] * (np.arange(len(owners)) - offsets[owners])
    return pack_lists(offsets, FixedColumn(dtypes.int64, values)).with_validity(valid)


def _join_type(kind: DataType, separator: str = "", ignore_nulls: bool = True) -> DataType:
    require_text(item_type(kind))
    require_string("the separator", separator)
    return types.string


@null_if_any("list.join", _join_type)
def join(lists: Column, separator: str = "", ignore_nulls: bool = True) -> Column:
    """The strings of each list end to end. A null makes the row null, unless it is ignored."""
    offsets, items = unpack_lists(lists)
    whole = None if ignore_nulls else find_first(offsets, null_flags(items)) < 0
    if items.type is types.null:
        items = nulls(types.string, len(items))
    strings, between = strings_of(items), strings_of(from_python([separator]))
    room = int((strings.stops - strings.starts).sum()) + len(items) * int(between.stops[0])
    check_room(room)
    bounds, data = empty(len(offsets), np.int64), empty(room, np.uint8)
    _join_strings(offsets, strings, items.valid, between, bounds, data)
    return BytesColumn(types.string, bounds, data[: bounds[-1]], whole)


@kernel
def _count_steps(starts: Array, stops: Array, steps: Array, inclusive: bool, sizes: Array) -> None:
    for i in range(len(sizes)):
        step = steps[i if len(steps) > 1 else 0]
        low, high = (starts[i], stops[i]) if step > 0 else (stops[i], starts[i])
        further, stride = u64(high) - u64(low) - u64(not inclusive), u64(abs(step))
        if stride > 1:
            further //= stride
        has_any = (step != 0) & ((low < high) | (inclusive & (low == high)))
        sizes[i] = select(has_any, i64(min(further, u64(FARTHEST))) + 1, 0)


@kernel
def _join_strings(
    offsets: Array, items: Strings, valid: Array | None, between: Strings, bounds: Array, out: Array
) -> None:
    position = bounds[0] = 0
    for i in range(len(offsets) - 1):
        gap = 0
        for k in range(offsets[i], offsets[i + 1]):
            if valid is None or valid[k]:
                position, gap = append(out, position, between.data, 0, gap), between.stops[0]
                position = append(out, position, items.data, items.starts[k], items.stops[k])
        bounds[i + 1] = position
