"""The least and the greatest values, and the value in the row that comes first or last."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, types
from tabular.column.ordinals import exact_ordinal, from_ordinal, ordinal
from tabular.column.take import gather, take
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.aggregate.definition import (
    Accumulator,
    Aggregate,
    AnyType,
    GroupedRows,
    aggregate,
    has_ordinal,
    is_narrow,
    is_ordered,
    is_simple_key,
)
from tabular.functions.aggregate.held_text import TEXT_WORDS, beats_held, held_bytes, hold_text
from tabular.jit import Array, Scalar, i64, i128, kernel, u64, u128
from tabular.jit.language import copy, load, select, store, type_of

#: The longest list that `top_k` keeps in a group's state.
_MOST_KEPT = 8
# Where a picked value is in its state.
_PICKED = 3


@aggregate("min", order_sensitive=False)
class Min(Aggregate):
    """The least value. Tensor cells are compared element by element."""

    duplicate_sensitive = False
    is_extreme = is_least = keeps_units = True

    def result_type(self, x: DataType) -> DataType | None:
        return x if is_ordered(x) else None

    def accumulator(self, x: DataType) -> Accumulator | None:
        if has_ordinal(x) or is_narrow(x):
            update = _lower_to if self.is_least else _raise_to
            finish = _finish_narrow_extreme if is_narrow(x) else _finish_extreme
            return Accumulator(1, update, _merge_extreme, finish, self.is_least)
        if isinstance(x, types.Decimal) and x.precision <= types.DECIMAL_DIGITS:
            update = _lower_wide_to if self.is_least else _raise_wide_to
            return Accumulator(2, update, _merge_wide_extreme, _finish_wide_extreme, self.is_least)
        return None

    def text_accumulator(self, x: DataType) -> Accumulator | None:
        return _text_extreme(-1 if self.is_least else 1)

    def row_picker(self, x: DataType) -> str | None:
        return None if isinstance(x, types.TensorType) else f"{self.name}_by"

    def reduce_rows(self, rows: GroupedRows, x: FixedColumn) -> Column:
        from tabular.functions.aggregate.tensor_cells import greater, lesser, reduce_cells

        return reduce_cells(rows, x, x.type, lesser if self.is_least else greater)

    def combiner(self, x: DataType) -> str:
        return self.name

    def device_form(self, x: DataType) -> Callable[..., Column] | None:
        if not is_simple_key(x):
            return None
        return lambda rows, column: rows.pick(column, column, not self.is_least)


@aggregate("max", order_sensitive=False)
class Max(Min):
    """The greatest value, which is NaN if there is one."""

    is_least = False


@aggregate("top_k", order_sensitive=False)
class TopK(Aggregate):
    """A list of the `k` greatest or least values, in order."""

    def __init__(self, k: int, descending: bool) -> None:
        if not isinstance(k, int) or k < 0:
            raise SchemaError(f"k must be a whole number from 0 up, not {k!r}")
        self.k, self.descending = k, descending

    def result_type(self, x: DataType) -> DataType | None:
        return types.List(x) if is_ordered(x) else None

    def accumulator(self, x: DataType) -> Accumulator | None:
        fits = has_ordinal(x) and 0 < self.k <= _MOST_KEPT
        return _top_k(self.k, self.descending) if fits else None

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        order, sizes = rows.sort(x, self.descending), rows.sizes()
        starts, kept = np.cumsum(sizes) - sizes, np.minimum(sizes, self.k)
        offsets = np.concatenate([[0], np.cumsum(kept)])
        places = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], kept)
        return ListColumn(types.List(x.type), offsets, take(x, gather(order, places)))


@aggregate("first_position", order_sensitive=True)
class FirstPosition(Aggregate):
    """The position of a group's first row, by which the engine puts groups in order."""

    def result_type(self) -> DataType:
        return dtypes.int64

    def accumulator(self) -> Accumulator:
        return Accumulator(1, _note_position, _merge_extreme, _finish_position)


@aggregate("first", order_sensitive=True, sql=["first", "arbitrary"])
class First(AnyType):
    """The value in the first row with the least or the `greatest` rank, here its position."""

    takes_nulls = keeps_units = True
    greatest = False

    def result_type(self, x: DataType) -> DataType | None:
        return x

    def accumulator(self, *kinds: DataType) -> Accumulator | None:
        x, *by = kinds
        update = ((_pick_least, _pick_greatest) if by else (_pick_first, _pick_last))[self.greatest]
        if not (has_ordinal(*by) or is_narrow(by[0])):
            return None
        may_change = (_reaches_least, _reaches_greatest)[self.greatest] if by else None
        if has_ordinal(x) or is_narrow(x):
            finish = _finish_narrow_pick if is_narrow(x) else _finish_pick
            return Accumulator(4, update, _merge_pick, finish, may_change=may_change)
        if isinstance(x, types.Decimal) and x.precision <= types.DECIMAL_DIGITS:
            return Accumulator(5, update, _merge_wide_pick, _finish_wide_pick)
        return None

    def text_accumulator(self, *kinds: DataType) -> Accumulator | None:
        if not (picking := self.accumulator(dtypes.int64, *kinds[1:])):
            return None
        words = _PICKED + TEXT_WORDS
        return picking._replace(
            words=words, merge=_merge_text_pick, finish=_finish_text, text=_PICKED
        )

    def row_picker(self, *kinds: DataType) -> str:
        return self.name

    def device_form(self, *kinds: DataType) -> Callable[..., Column] | None:
        if not all(map(is_simple_key, kinds[1:])):
            return None
        return lambda rows, *columns: rows.pick(*columns, greatest=self.greatest)


@aggregate("last", order_sensitive=True, sql=["last"])
class Last(First):
    """The value in the last row."""

    greatest = True


@aggregate("item", order_sensitive=False)
class Item(First):
    """The value in the only row. More rows are an error."""

    def accumulator(self, *kinds: DataType) -> Accumulator | None:
        picking = super().accumulator(*kinds)
        return picking._replace(option=True) if picking else None

    def device_form(self, *kinds: DataType) -> None:
        return None


@aggregate("min_by", order_sensitive=True, sql=["arg_min_null"])
class MinBy(First):
    """The value in the first row where `by` is least."""

    argument_type = Aggregate.argument_type

    def result_type(self, x: DataType, by: DataType) -> DataType | None:  # type: ignore[override]
        return x if is_ordered(by) else None


@aggregate("max_by", order_sensitive=True, sql=["arg_max_null"])
class MaxBy(MinBy):
    """The value in the first row where `by` is greatest."""

    greatest = True


# The least of some values is held as the greatest of their flipped ordinals.


@kernel
def _raise_to(rows: Array, at: int, position: int, x: Scalar) -> None:
    rows[at] = max(rows[at], exact_ordinal(x))


@kernel
def _lower_to(rows: Array, at: int, position: int, x: Scalar) -> None:
    rows[at] = max(rows[at], ~exact_ordinal(x))


@kernel
def _merge_extreme(rows: Array, at: int, other: Array, start: int) -> None:
    rows[at] = max(rows[at], other[start])


@kernel
def _finish_extreme(rows: Array, at: int, count: int, out: Array, i: int, least: int) -> bool:
    out[i] = from_ordinal(select(least, ~rows[at], rows[at]), type_of(out))
    return count > 0


@kernel
def _finish_narrow_extreme(
    rows: Array, at: int, count: int, out: Array, i: int, least: int
) -> bool:
    store(out, 2 * i, i128(from_ordinal(select(least, ~rows[at], rows[at]), i64)))
    return count > 0


_WIDE_SIGN = 1 << 127


@kernel
def _raise_wide_to(rows: Array, at: int, position: int, x: Scalar) -> None:
    store(rows, at, max(load(rows, at, u128), u128(x) ^ _WIDE_SIGN))


@kernel
def _lower_wide_to(rows: Array, at: int, position: int, x: Scalar) -> None:
    _raise_wide_to(rows, at, position, ~x)


@kernel
def _merge_wide_extreme(rows: Array, at: int, other: Array, start: int) -> None:
    store(rows, at, max(load(rows, at, u128), load(other, start, u128)))


@kernel
def _finish_wide_extreme(rows: Array, at: int, count: int, out: Array, i: int, least: int) -> bool:
    value = load(rows, at, u128) ^ _WIDE_SIGN
    store(out, 2 * i, select(least, ~value, value))
    return count > 0


@cache
def _text_extreme(sign: int) -> Accumulator:
    @kernel
    def update(rows: Array, at: int, position: int, text: Any) -> None:
        if beats_held(rows, at, text[0], sign):
            hold_text(rows, at, text)

    @kernel
    def merge(rows: Array, at: int, other: Array, start: int) -> None:
        if other[start] and beats_held(rows, at, held_bytes(other, start), sign):
            copy(rows, at, other, start, TEXT_WORDS)

    @kernel
    def finish(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
        copy(out, 2 * i, rows, at, 2)
        return count > 0

    return Accumulator(TEXT_WORDS, update, merge, finish, text=0)


@kernel
def _note_position(rows: Array, at: int, position: int) -> None:
    _raise_to(rows, at, position, ~position)


@kernel
def _finish_position(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
    out[i] = ~from_ordinal(rows[at], i64)
    return True


@cache
def _top_k(k: int, descending: bool) -> Accumulator:
    """The `k` greatest or least values, in order, as a row of `k` in `out`."""

    @kernel
    def keep(rows: Array, at: int, number: Scalar) -> None:
        for place in range(k):
            held = rows[at + place]
            rows[at + place], number = max(held, number), min(held, number)

    @kernel
    def update(rows: Array, at: int, position: int, x: Scalar) -> None:
        keep(rows, at, exact_ordinal(x) if descending else ~exact_ordinal(x))

    @kernel
    def merge(rows: Array, at: int, other: Array, start: int) -> None:
        for place in range(k):
            keep(rows, at, other[start + place])

    @kernel
    def finish(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
        for place in range(k):
            _finish_extreme(rows, at + place, count, out, k * i + place, not descending)
        return True

    return Accumulator(k, update, merge, finish, items=k)


# Picking a row keeps its rank, its flipped position, whether its value is valid, and the value.


@kernel
def _pick(
    rows: Array, at: int, rank: Scalar, earliness: Scalar, value: Scalar, valid: Scalar
) -> None:
    if rank > rows[at] or (rank == rows[at] and earliness > rows[at + 1]):
        rows[at], rows[at + 1], rows[at + 2] = rank, earliness, valid
        if isinstance(value, tuple):
            hold_text(rows, at + _PICKED, value)
        else:
            store(rows, at + _PICKED, value)


@kernel
def _held(x: Scalar) -> Scalar:
    return x if isinstance(x, tuple) or type_of(x).bits == 128 else exact_ordinal(x)


@kernel
def _pick_first(rows: Array, at: int, position: int, x: Scalar, valid: bool) -> None:
    _pick(rows, at, u64(0), ~u64(position), _held(x), valid)


@kernel
def _pick_last(rows: Array, at: int, position: int, x: Scalar, valid: bool) -> None:
    _pick(rows, at, u64(position), u64(1), _held(x), valid)


@kernel
def _pick_least(rows: Array, at: int, position: int, x: Scalar, valid: bool, by: Scalar) -> None:
    _pick(rows, at, ~ordinal(by), ~u64(position), _held(x), valid)


@kernel
def _pick_greatest(rows: Array, at: int, position: int, x: Scalar, valid: bool, by: Scalar) -> None:
    _pick(rows, at, ordinal(by), ~u64(position), _held(x), valid)


@kernel
def _reaches_least(rows: Array, at: int, by: Scalar) -> bool:
    return bool(~ordinal(by) >= rows[at])


@kernel
def _reaches_greatest(rows: Array, at: int, by: Scalar) -> bool:
    return bool(ordinal(by) >= rows[at])


@kernel
def _merge_pick(rows: Array, at: int, other: Array, start: int) -> None:
    _pick(rows, at, other[start], other[start + 1], other[start + 3], other[start + 2])


@kernel
def _merge_wide_pick(rows: Array, at: int, other: Array, start: int) -> None:
    _pick(rows, at, other[start], other[start + 1], load(other, start + 3, i128), other[start + 2])


@kernel
def _merge_text_pick(rows: Array, at: int, other: Array, start: int) -> None:
    rank, earliness = other[start], other[start + 1]
    if rank > rows[at] or (rank == rows[at] and earliness > rows[at + 1]):
        copy(rows, at, other, start, _PICKED + TEXT_WORDS)


@kernel
def _finish_text(rows: Array, at: int, count: int, out: Array, i: int, only: int) -> bool:
    copy(out, 2 * i, rows, at + _PICKED, 2)
    return _is_picked(rows, at, count, only)


@kernel
def _is_picked(rows: Array, at: int, count: int, only: int) -> bool:
    assert count <= 1 or not only, "there is more than one row where a single value is needed"
    return bool(rows[at + 2])


@kernel
def _finish_pick(rows: Array, at: int, count: int, out: Array, i: int, only: int) -> bool:
    out[i] = from_ordinal(rows[at + 3], type_of(out))
    return _is_picked(rows, at, count, only)


@kernel
def _finish_narrow_pick(rows: Array, at: int, count: int, out: Array, i: int, only: int) -> bool:
    store(out, 2 * i, i128(from_ordinal(rows[at + 3], i64)))
    return _is_picked(rows, at, count, only)


@kernel
def _finish_wide_pick(rows: Array, at: int, count: int, out: Array, i: int, only: int) -> bool:
    store(out, 2 * i, load(rows, at + 3, i128))
    return _is_picked(rows, at, count, only)
