"""The aggregates that pick one row's value, which may be null."""

from __future__ import annotations

from collections.abc import Callable

from tabular.column import Column
from tabular.column.ordinals import exact_ordinal, from_ordinal, ordinal
from tabular.dtypes import DataType
from tabular.functions.aggregate.definition import (
    Accumulator,
    Aggregate,
    AnyType,
    aggregate,
    has_ordinal,
    is_ordered,
    is_simple_key,
)
from tabular.jit import Array, Scalar, kernel, u64
from tabular.jit.language import (
    type_of,
)


class _Pick(AnyType):
    """The first row with the least or the `greatest` rank, which by default is its position."""

    takes_nulls = True
    greatest = False

    def result_type(self, x: DataType) -> DataType | None:
        return x

    def accumulator(self, *kinds: DataType) -> Accumulator | None:
        updates = (_pick_least, _pick_greatest) if kinds[1:] else (_pick_first, _pick_last)
        picking = Accumulator(4, updates[self.greatest], _merge_pick, _finish_pick)
        return picking if has_ordinal(*kinds) else None

    def row_picker(self, *kinds: DataType) -> str:
        return self.name

    def device_form(self, *kinds: DataType) -> Callable[..., Column] | None:
        if not all(map(is_simple_key, kinds[1:])):
            return None
        return lambda rows, *columns: rows.pick(*columns, greatest=self.greatest)


@aggregate("first", order_sensitive=True, sql=["first", "arbitrary"])
class First(_Pick):
    """The value in the first row."""


@aggregate("last", order_sensitive=True, sql=["last"])
class Last(_Pick):
    """The value in the last row."""

    greatest = True


@aggregate("item", order_sensitive=False)
class Item(_Pick):
    """The value in the only row. More rows are an error."""

    def accumulator(self, *kinds: DataType) -> Accumulator | None:
        picking = super().accumulator(*kinds)
        return picking._replace(option=True) if picking else None

    def device_form(self, *kinds: DataType) -> None:
        return None


@aggregate("min_by", order_sensitive=True, sql=["arg_min_null"])
class MinBy(_Pick):
    """The value in the first row where `by` is least."""

    argument_type = Aggregate.argument_type

    def result_type(self, x: DataType, by: DataType) -> DataType | None:  # type: ignore[override]
        return x if is_ordered(by) else None


@aggregate("max_by", order_sensitive=True, sql=["arg_max_null"])
class MaxBy(MinBy):
    """The value in the first row where `by` is greatest."""

    greatest = True


# Picking a row keeps its rank, its flipped position, its value and whether that is valid.


@kernel
def _pick(
    rows: Array, at: int, rank: Scalar, earliness: Scalar, value: Scalar, valid: Scalar
) -> None:
    if rank > rows[at] or (rank == rows[at] and earliness > rows[at + 1]):
        rows[at], rows[at + 1], rows[at + 2], rows[at + 3] = rank, earliness, value, valid


@kernel
def _pick_first(rows: Array, at: int, position: int, x: Scalar, valid: bool) -> None:
    _pick(rows, at, u64(0), ~u64(position), exact_ordinal(x), valid)


@kernel
def _pick_last(rows: Array, at: int, position: int, x: Scalar, valid: bool) -> None:
    _pick(rows, at, u64(position), u64(1), exact_ordinal(x), valid)


@kernel
def _pick_least(rows: Array, at: int, position: int, x: Scalar, valid: bool, by: Scalar) -> None:
    _pick(rows, at, ~ordinal(by), ~u64(position), exact_ordinal(x), valid)


@kernel
def _pick_greatest(rows: Array, at: int, position: int, x: Scalar, valid: bool, by: Scalar) -> None:
    _pick(rows, at, ordinal(by), ~u64(position), exact_ordinal(x), valid)


@kernel
def _merge_pick(rows: Array, at: int, other: Array, start: int) -> None:
    _pick(rows, at, other[start], other[start + 1], other[start + 2], other[start + 3])


@kernel
def _finish_pick(rows: Array, at: int, count: int, out: Array, i: int, only: int) -> bool:
    assert count <= 1 or not only, "there is more than one row where a single value is needed"
    out[i] = from_ordinal(rows[at + 2], type_of(out))
    return bool(rows[at + 3])
