"""List functions, `list.*`, which also take maps and tensor cells.

A tensor cell counts as a list along its first axis.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import BytesColumn, Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.broadcast import first_failure, joint_validity, row_count
from tabular.column.concat import concat
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.layouts import nulls
from tabular.column.nested_parts import list_items, masked, struct_fields, tensor_as_list
from tabular.column.ordinals import ordinal
from tabular.column.take import expand_spans, take, true_rows
from tabular.column.to_python import to_python
from tabular.devices.cpu import empty
from tabular.devices.pool import parallel_ranges
from tabular.dtypes import DataType, DType
from tabular.errors import ComputeError, SchemaError
from tabular.functions.catalog import alias
from tabular.functions.scalar.arguments import (
    counts_of,
    is_integer,
    item_type,
    null_if_any,
    require,
    require_integers,
    require_string,
    require_text,
    returning,
    spread,
    values_of,
)
from tabular.functions.scalar.cast import cast
from tabular.functions.scalar.compare import compare
from tabular.functions.scalar.definition import function
from tabular.functions.scalar.int128 import has_digits, load_decimal, store_decimal
from tabular.functions.scalar.spans import cut, offsets_of, parent_rows
from tabular.functions.scalar.string_loops import Strings, append, check_room, strings_of
from tabular.functions.supertype import common_type
from tabular.jit import Array, Scalar, i64, i128, kernel, u8, u64
from tabular.jit.language import (
    bitmask,
    count_ones,
    load_vector,
    select,
    trailing_zeros,
    type_of,
    view,
)


def list_type(kind: DataType, **options: Any) -> DataType:
    return types.List(item_type(kind))


def unpack_lists(column: Column) -> tuple[Array, Column]:
    """Offsets from 0, and the items that they span. Those under a null row are null."""
    lists = tensor_as_list(column) if isinstance(column, FixedColumn) else column
    assert isinstance(lists, ListColumn)
    return list_items(lists)


def pack_lists(offsets: Array, items: Column) -> ListColumn:
    return ListColumn(types.List(items.type), offsets, items)


def null_flags(items: Column) -> Array:
    return np.zeros(len(items), np.bool_) if items.valid is None else ~items.valid


def filter_items(offsets: Array, items: Column, mask: Array | None) -> tuple[Array, Column]:
    """The lists with only the items that a mask marks."""
    if mask is None:
        return offsets, items
    kept = empty(len(offsets), np.int64)
    _count_marked(offsets, mask, kept)
    return kept, take(items, true_rows(mask))


def find_first(offsets: Array, mask: Array) -> Array:
    """The place among all items of each list's first marked one, or -1."""
    places = empty(len(offsets) - 1, np.int64)
    _find_marked(offsets, mask, places)
    return places


# Making lists from values and from other lists, and text from lists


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
    parts = list(map(_present_items, typed))
    items = concat([cast(items, kind.item) for _, items in parts])
    firsts, sizes = empty((2, rows, len(parts)), np.int64)
    for k, (offsets, _) in enumerate(parts):
        np.add(offsets[:-1], sum(len(earlier) for _, earlier in parts[:k]), out=firsts[:, k])
        np.subtract(offsets[1:], offsets[:-1], out=sizes[:, k])
    pieces = offsets_of(sizes.reshape(-1))
    order = expand_spans(pieces, firsts.reshape(-1), 1)
    joined = pack_lists(pieces[:: len(parts)].copy(), take(items, order))
    return joined if ignore_nulls else masked(joined, joint_validity(*lists))


def _present_items(lists: Column) -> tuple[Array, Column]:
    """As `unpack_lists`, but a null row has no items."""
    offsets, items = unpack_lists(lists)
    return filter_items(
        offsets, items, None if lists.valid is None else lists.valid[parent_rows(offsets)]
    )


@null_if_any("list.flatten", lambda kind: list_type(item_type(kind)), sql=["flatten"])
def flatten(lists: Column) -> Column:
    """The items of each row's lists as one list, skipping lists that are null."""
    outer, middle = unpack_lists(lists)
    if middle.type is types.null:
        return pack_lists(np.zeros_like(outer), nulls(types.null, 0))
    inner, items = _present_items(middle)
    return pack_lists(inner[outer], items)


@null_if_any("list.drop_nulls", list_type)
def drop_nulls(lists: Column) -> Column:
    offsets, items = unpack_lists(lists)
    return pack_lists(*filter_items(offsets, items, items.valid))


@null_if_any("list.reverse", list_type, sql=["list_reverse", "array_reverse"])
def reverse(lists: Column) -> Column:
    offsets, items = unpack_lists(lists)
    return pack_lists(offsets, take(items, expand_spans(offsets, offsets[1:] - 1, -1)))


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


# Finding items, by position or by value


@null_if_any(
    "list.len",
    returning(dtypes.int64, item_type),
    sql=["array_length", "cardinality"],
    is_parallel=True,
)
def length(lists: Column) -> Column:
    offsets = lists.offsets.numpy() if isinstance(lists, ListColumn) else unpack_lists(lists)[0]
    sizes = empty(len(lists), np.int64)
    parallel_ranges(
        lambda a, b: np.subtract(offsets[1:][a:b], offsets[a:b], sizes[a:b]), len(sizes)
    )
    return FixedColumn(dtypes.int64, sizes)


def _get_type(kind: DataType, index: DataType, strict: bool = True) -> DataType:
    require_integers(index)
    return item_type(kind)


@null_if_any("list.get", _get_type)
def get(lists: Column, index: Column, strict: bool = True) -> Column:
    """The item at a position from 0, or from the end if negative."""
    offsets, items = unpack_lists(lists)
    asked, places = counts_of(index), empty(len(lists), np.int64)
    _locate_items(offsets, asked, places)
    if strict and (row := first_failure(places >= 0, lists.valid)) is not None:
        raise ComputeError(
            f"index {asked[row % len(asked)]} is outside a list of "
            f"{offsets[row + 1] - offsets[row]}; null_on_oob=True gives a null"
        )
    return take(items, places, nullable=True)


def _slice_type(kind: DataType, *counts: DataType, step: int = 1) -> DataType:
    require_integers(*counts)
    if step < 1:
        raise SchemaError(f"the step of a slice must be positive, not {step}")
    return list_type(kind)


def _sliced(rule: str, lists: Column, *counts: Column, step: int = 1) -> Column:
    offsets, items = unpack_lists(lists)
    starts, stops = cut(rule, np.diff(offsets), *map(counts_of, counts))
    new = offsets_of(stops - starts if step == 1 else -((starts - stops) // step))
    return pack_lists(new, take(items, expand_spans(new, offsets[:-1] + starts, step)))


for _rule in ("slice", "head", "tail", "between"):
    null_if_any(f"list.{_rule}", _slice_type)(partial(_sliced, _rule))


def _check_search(kind: DataType, wanted: DataType) -> None:
    _meeting_type(item_type(kind), wanted)


def _meeting_type(item: DataType, wanted: DataType) -> DataType:
    if is_integer(item) and is_integer(wanted) and dtypes.uint64 in (item, wanted):
        return types.Decimal(20, 0)
    try:
        return common_type(item, wanted)
    except SchemaError:
        raise SchemaError(f"cannot look for {wanted} among {item}; cast one of them") from None


def _first_equal(offsets: Array, items: Column, wanted: Column) -> Array:
    if not len(items) or items.type is types.null:
        return np.full(len(offsets) - 1, -1)
    kind = _meeting_type(items.type, wanted.type)
    beside = wanted if len(wanted) == 1 else take(wanted, parent_rows(offsets))
    equal = compare(cast(items, kind), cast(beside, kind), "==")
    flags = values_of(equal)
    return find_first(offsets, flags if equal.valid is None else flags & equal.valid)


@null_if_any("list.contains", returning(dtypes.bool_, _check_search))
def contains(lists: Column, wanted: Column) -> Column:
    return FixedColumn(dtypes.bool_, _first_equal(*unpack_lists(lists), wanted) >= 0)


@null_if_any("list.find", returning(dtypes.int64, _check_search))
def find(lists: Column, wanted: Column) -> Column:
    """The first position of a value, from 0, or null."""
    offsets, items = unpack_lists(lists)
    places = _first_equal(offsets, items, wanted)
    return FixedColumn(dtypes.int64, places - offsets[:-1], places >= 0)


@null_if_any("list.find_null", returning(dtypes.int64, item_type))
def find_null(lists: Column) -> Column:
    offsets, items = unpack_lists(lists)
    places = find_first(offsets, null_flags(items))
    return FixedColumn(dtypes.int64, places - offsets[:-1], places >= 0)


def _side_type(kind: DataType, side: str) -> DataType:
    require(kind, isinstance(kind, types.Map), "a map")
    return dict(kind.item.fields)[side] if isinstance(kind, types.Map) else types.null


def _sides(maps: Column) -> tuple[Array, dict[str, Column]]:
    offsets, pairs = unpack_lists(maps)
    assert isinstance(pairs, StructColumn)
    return offsets, struct_fields(pairs)


@null_if_any(
    "list.map_side",
    lambda kind, side: types.List(_side_type(kind, side)),
    sql=alias("map_keys", side="key") | alias("map_values", side="value"),
)
def map_side(maps: Column, side: str) -> Column:
    """A list of each "key" or each "value"."""
    offsets, sides = _sides(maps)
    return pack_lists(offsets, sides[side])


def _lookup_type(kind: DataType, key: DataType) -> DataType:
    _meeting_type(_side_type(kind, "key"), key)
    return _side_type(kind, "value")


@null_if_any("list.lookup", _lookup_type)
def lookup(maps: Column, key: Column) -> Column:
    offsets, sides = _sides(maps)
    return take(sides["value"], _first_equal(offsets, sides["key"], key), nullable=True)


# Totals and sorting. Nulls are skipped, and NaN is highest.


_DIGITS = types.DECIMAL_DIGITS
# So many keys are compared with one at once.
_RUN = 16


def _is_real(kind: DataType) -> bool:
    if isinstance(kind, types.Decimal):
        return kind.precision <= _DIGITS
    return isinstance(kind, DType) and not kind.is_complex


def _sum_type(kind: DataType, strict: bool = True) -> DataType:
    item = item_type(kind)
    require(item, _is_real(item) or isinstance(item, types.Duration), "a list of numbers")
    if isinstance(item, types.Decimal):
        return types.Decimal(_DIGITS, item.scale)
    if isinstance(item, DType):
        return dtypes.float64 if item.is_float else item if item is dtypes.uint64 else dtypes.int64
    return dtypes.int64 if item is types.null else item


@null_if_any("list.sum", _sum_type, sql=alias("list_sum", strict=True))
def total(lists: Column, strict: bool = True) -> Column:
    """Null for a list with nothing to add."""
    kind = _sum_type(lists.type)
    sums, counts, fits = _add_up(lists, kind)
    if strict and first_failure(fits, lists.valid) is not None:
        raise ComputeError(f"the sum of a list is out of the range of {kind}")
    return FixedColumn(kind, sums, fits & (counts > 0))


def _add_up(lists: Column, kind: DataType) -> tuple[Array, Array, Array]:
    """Each list's sum in a type, its number of values, and whether the sum is in range."""
    offsets, items = unpack_lists(lists)
    values, rows = values_of(cast(items, kind)), len(lists)
    sums = empty((rows, *values.shape[1:]), values.dtype)
    counts, fits = empty(rows, np.int64), np.ones(rows, bool)
    add = _add_decimals if isinstance(kind, types.Decimal) else _add_numbers
    add(offsets, values.reshape(-1), items.valid, sums.reshape(-1), counts, fits)
    return sums, counts, fits


def _mean_type(kind: DataType) -> DataType:
    require(item_type(kind), _is_real(item_type(kind)), "a list of numbers")
    return dtypes.float64


@null_if_any("list.mean", _mean_type, sql=["list_avg"])
def mean(lists: Column) -> Column:
    sums, counts, _ = _add_up(lists, dtypes.float64)
    return FixedColumn(dtypes.float64, np.divide(sums, np.maximum(counts, 1), out=sums), counts > 0)


def _ordered_item(kind: DataType, **options: Any) -> DataType:
    item = item_type(kind)
    if not (_is_real(item) or types.is_text(item) or types.is_temporal(item) or item is types.null):
        raise SchemaError(f"the items of {kind} cannot be put in order; explode the list first")
    return item


def _ordered_list(kind: DataType, **options: Any) -> DataType:
    _ordered_item(kind)
    return list_type(kind)


@null_if_any(
    "list.extreme",
    _ordered_item,
    sql=alias("list_min", greatest=False) | alias("list_max", greatest=True),
)
def extreme(lists: Column, greatest: bool) -> Column:
    offsets, items = unpack_lists(lists)
    places = empty(len(lists), np.int64)
    _find_least(offsets, _keys(items), items.valid, u64(-greatest), places)
    return take(items, places, nullable=True)


@null_if_any("list.sort", _ordered_list)
def sort(lists: Column, descending: bool = False, nulls_last: bool = True) -> Column:
    offsets, items = unpack_lists(lists)
    order = _order_items(offsets, _keys(items), items.valid, descending, nulls_last)
    return pack_lists(offsets, take(items, order))


@null_if_any("list.unique", _ordered_list)
def unique(lists: Column) -> Column:
    """The first of each value, a null too, in the order that they had."""
    offsets, items = unpack_lists(lists)
    keys, is_first = _keys(items), empty(len(items), np.bool_)
    order = _order_items(offsets, keys, items.valid, False, True)
    _mark_firsts(offsets, keys, items.valid, order, is_first)
    return pack_lists(*filter_items(offsets, items, is_first))


def _order_items(
    offsets: Array, keys: Array, valid: Array | None, descending: bool, nulls_last: bool
) -> Array:
    """The places of the items, each list's in a stable order."""
    order, room = empty(len(keys), np.int64), int(np.diff(offsets).max(initial=0)) + _RUN
    scratch = tuple(empty((4, room), np.uint64))
    _sort_lists(offsets, keys, valid, u64(-descending), nulls_last, scratch, order)
    return order


def _keys(items: Column) -> Array:
    """A uint64 for each item, which compares as the items do."""
    if items.null_count == len(items):
        return np.zeros(len(items), np.uint64)
    if types.is_text(items.type):
        encoded = encode(items)
        entries = to_python(cast(encoded.dictionary, types.binary))
        ranks = np.argsort(sorted(range(len(entries)), key=entries.__getitem__))
        return ranks.astype(np.uint64)[encoded.codes.numpy()]
    if isinstance(items.type, types.Decimal):
        words = values_of(items)[:, ::-1] ^ np.array([1 << 63, 0], np.uint64)
        return np.unique(words, axis=0, return_inverse=True)[1].reshape(-1).astype(np.uint64)
    if getattr(items.type, "is_small_float", False):
        items = cast(items, dtypes.float32)
    keys = empty(len(items), np.uint64)
    _to_ordinals(values_of(items), keys)
    return keys


@kernel
def _to_ordinals(values: Array, keys: Array) -> None:
    for i in range(len(keys)):
        keys[i] = ordinal(values[i])


@kernel
def _count_marked(offsets: Array, mask: Array, kept: Array) -> None:
    """The number of marked items before each offset."""
    flags, position, count = view(mask, u8), 0, 0
    for i in range(len(offsets)):
        stop = offsets[i]
        while position < stop:
            size = min(stop - position, 64) if position + 64 <= len(flags) else 1
            count += count_ones(_marks(flags, position, size))
            position += size
        kept[i] = count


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


@kernel
def _locate_items(offsets: Array, asked: Array, places: Array) -> None:
    for i in range(len(places)):
        index = asked[i if len(asked) > 1 else 0]
        place = select(index < 0, offsets[i + 1], offsets[i]) + index
        places[i] = select((offsets[i] <= place) & (place < offsets[i + 1]), place, -1)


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


@kernel
def _find_least(
    offsets: Array, keys: Array, valid: Array | None, flip: Scalar, places: Array
) -> None:
    for i in range(len(places)):
        place, least, k = -1, ~u64(0), offsets[i + 1]
        while k > offsets[i]:  # from the end, so that the first of equals wins
            k -= 1
            wins = (keys[k] ^ flip <= least) & (valid is None or valid[k])
            place, least = select(wins, k, place), select(wins, keys[k] ^ flip, least)
        places[i] = place


@kernel
def _sort_lists(
    offsets: Array,
    keys: Array,
    valid: Array | None,
    flip: Scalar,
    nulls_last: bool,
    scratch: tuple[Array, ...],
    order: Array,
) -> None:
    """A merge sort of each list. In a first run, a key's place is the count of those before it."""
    for i in range(len(offsets) - 1):
        start, stop, size = offsets[i], offsets[i + 1], 0
        words, places, new_words, new_places = scratch
        for k in range(start, stop):
            words[size], places[size] = keys[k] ^ flip, u64(k)
            size += valid is None or valid[k]
        if valid is not None and size < stop - start:
            at = start + size if nulls_last else start
            for k in range(start, stop):
                if not valid[k]:
                    order[at], at = k, at + 1
        for base in range(0, size, _RUN):
            run, count = load_vector(words, base, _RUN), min(size - base, _RUN)
            inside = (u64(1) << u64(count)) - 1
            for k in range(count):
                word, earlier = words[base + k], (u64(1) << u64(k)) - 1
                at = base + count_ones(
                    bitmask(run < word) & inside | bitmask(run == word) & earlier
                )
                new_words[at], new_places[at] = word, places[base + k]
        width = _RUN
        while width < size:
            words, places, new_words, new_places = new_words, new_places, words, places
            for base in range(0, size, 2 * width):
                middle, end = min(base + width, size), min(base + 2 * width, size)
                left, right = base, middle
                for at in range(base, end):
                    is_left = (left < middle) & ((right >= end) | (words[left] <= words[right]))
                    k = select(is_left, left, right)
                    new_words[at], new_places[at] = words[k], places[k]
                    left, right = left + is_left, right + 1 - is_left
            width *= 2
        first = start if nulls_last else stop - size
        for k in range(size):
            order[first + k] = i64(new_places[k])


@kernel
def _mark_firsts(
    offsets: Array, keys: Array, valid: Array | None, order: Array, is_first: Array
) -> None:
    for k in range(1, len(order)):
        item, before = order[k], order[k - 1]
        differs = keys[item] != keys[before]
        if valid is not None:
            differs = (differs & valid[item]) | (valid[item] != valid[before])
        is_first[item] = differs
    for i in range(len(offsets) - 1):
        if offsets[i] < len(order):
            is_first[order[offsets[i]]] = True


@kernel
def _add_numbers(
    offsets: Array, values: Array, valid: Array | None, out: Array, counts: Array, fits: Array
) -> None:
    kind = type_of(values)
    for i in range(len(fits)):
        total, count = kind(0) if kind.is_float else i128(0), 0
        for k in range(offsets[i], offsets[i + 1]):
            value = values[k] if valid is None else select(valid[k], values[k], kind(0))
            total += value if kind.is_float else i128(value)
            count += valid is None or valid[k]
        out[i], counts[i] = kind(total), count
        if not kind.is_float:
            fits[i] = i128(out[i]) == total


@kernel
def _add_decimals(
    offsets: Array, words: Array, valid: Array | None, out: Array, counts: Array, fits: Array
) -> None:
    for i in range(len(fits)):
        total, counts[i] = i128(0), 0
        for k in range(offsets[i], offsets[i + 1]):
            if valid is None or valid[k]:
                total += load_decimal(words, k)
                fits[i] &= has_digits(total, _DIGITS)
                counts[i] += 1
        store_decimal(out, i, total)
