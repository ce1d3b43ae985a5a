"""Counts, sums, means and products."""

from __future__ import annotations

from collections.abc import Callable

from tabular import dtypes
from tabular.column import Column, FixedColumn, types
from tabular.dtypes import DataType, DType
from tabular.functions.aggregate.definition import (
    Accumulator,
    Aggregate,
    AnyType,
    FramedRows,
    GroupedRows,
    Statistic,
    aggregate,
    is_narrow,
    is_simple_key,
)
from tabular.jit import Array, Scalar, f64, i64, i128, kernel, u64, u128
from tabular.jit.language import add_in_any_order, bitcast, load, select, store, type_of, unlikely


@aggregate("len", order_sensitive=False)
class Len(AnyType):
    """The number of rows."""

    of_no_rows = 0
    counts_rows = True

    def result_type(self) -> DataType:
        return dtypes.int64

    def accumulator(self, *kinds: DataType) -> Accumulator:
        return Accumulator(0, None, None, _finish_count)

    def combiner(self, *kinds: DataType) -> str:
        return "sum"

    def device_form(self, *kinds: DataType) -> Callable[..., Column]:
        return lambda rows, *columns: rows.count()


@aggregate("count", order_sensitive=False)
class Count(Len):
    """The number of values that are not null."""

    def result_type(self, x: DataType) -> DataType:  # type: ignore[override]
        return dtypes.int64


@aggregate("n_unique", order_sensitive=False, sql=["approx_count_distinct"])
class CountDistinct(AnyType):
    """The number of distinct values, exactly."""

    duplicate_sensitive = False
    of_no_rows = 0

    def result_type(self, x: DataType) -> DataType:
        return dtypes.int64

    def reduce_rows(self, rows: GroupedRows, x: Column) -> Column:
        return FixedColumn(dtypes.int64, rows.distinct(x)[0].sizes())

    def reduce_frames(self, rows: FramedRows, x: Column) -> Column:
        return FixedColumn(dtypes.int64, rows.count_distinct(x))

    def device_form(self, x: DataType) -> Callable[..., Column] | None:
        return (lambda rows, column: rows.count_distinct(column)) if is_simple_key(x) else None


@aggregate("sum", order_sensitive=False)
class Sum(Aggregate):
    """The sum, in the widest type of its kind. Integers and decimals raise if it overflows."""

    is_mean = False

    def result_type(self, x: DataType) -> DataType | None:
        if not isinstance(x, types.TensorType):
            return self._of_scalars(x)
        dtype = self._of_scalars(x.dtype)
        return types.TensorType(dtype, x.shape) if isinstance(dtype, DType) else None

    def _of_scalars(self, x: DataType) -> DataType | None:
        match x:
            case DType(kind="bool" | "signed"):
                return dtypes.int64
            case DType():
                return dtypes.uint64 if x.is_unsigned else dtypes.promote(x, dtypes.float64)
            case types.Decimal() if x.precision <= types.DECIMAL_DIGITS:
                return types.Decimal(types.DECIMAL_DIGITS, x.scale)
        return x if isinstance(x, types.Duration) else None

    def accumulator(self, x: DataType) -> Accumulator | None:
        match self.result_type(x):
            case types.TensorType():
                return None
            case types.Decimal() if is_narrow(x):
                return Accumulator(2, _add_integer, _merge_integer, _finish_narrow_decimal)
            case types.Decimal():
                return Accumulator(3, _add_decimal, _merge_decimal, _finish_decimal)
            case DType(kind="float"):
                return Accumulator(1, add_float, merge_float, _finish_float, self.is_mean)
            case DType(kind="complex"):
                return Accumulator(2, _add_complex, _merge_complex, _finish_complex, self.is_mean)
        finish = _finish_ticks if self.is_mean else _finish_integer
        return Accumulator(2, _add_integer, _merge_integer, finish)

    def reduce_rows(self, rows: GroupedRows, x: FixedColumn) -> Column:
        from tabular.functions.aggregate.tensor_cells import add, reduce_cells

        return reduce_cells(rows, x, self.bind(x.type), add, self.is_mean)

    def combiner(self, x: DataType) -> str | None:
        return None if self.is_mean or isinstance(x, types.TensorType) else "sum"

    def can_overflow(self, x: DataType) -> bool:
        if isinstance(x, types.Decimal):
            return x.precision + len(str(2**32)) > types.DECIMAL_DIGITS
        return not isinstance(x, DType) or (x.is_integer and x.itemsize > 4)

    def device_form(self, x: DataType) -> Callable[..., Column] | None:
        kind = self.result_type(x)
        is_exact = isinstance(kind, types.Duration) and not self.is_mean
        if is_exact or isinstance(kind, DType | types.TensorType):
            return lambda rows, column: rows.sum(column, kind, self.is_mean)
        return None


@aggregate("mean", order_sensitive=False, sql=["avg", "mean"])
class Mean(Sum):
    """The arithmetic mean, which shares its state with the sum."""

    is_mean = keeps_units = True

    def argument_type(self, kind: DataType) -> DataType:
        return types.Timestamp() if kind is types.date else super().argument_type(kind)

    def _of_scalars(self, x: DataType) -> DataType | None:
        if isinstance(x, DType):
            return dtypes.promote(x, dtypes.float64)
        return x if types.is_temporal(x) else None


@aggregate("product", order_sensitive=False, sql=["product"])
class Product(Statistic):
    """The product, as float64."""

    def accumulator(self, x: DataType) -> Accumulator:
        return Accumulator(1, _multiply, _merge_product, _finish_product)


@kernel
def _finish_count(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
    out[i] = count
    return True


# Integer sums are 128 bits wide, so that only the total can overflow, whatever the order.


@kernel
def _add_integer(rows: Array, at: int, position: int, x: Scalar) -> None:
    store(rows, at, load(rows, at, i128) + i128(x))


@kernel
def _merge_integer(rows: Array, at: int, other: Array, start: int) -> None:
    _add_integer(rows, at, 0, load(other, start, i128))


@kernel
def _finish_integer(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
    total = load(rows, at, i128)
    out[i] = type_of(out)(total)
    assert i128(out[i]) == total, (
        "the sum does not fit in 64 bits; cast to decimal or float64 first"
    )
    return count > 0


@kernel
def _finish_ticks(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
    """The mean of times, to the tick, by long division."""
    total = load(rows, at, i128)
    magnitude, quotient, rest = u128(abs(total)), u64(0), u64(0)
    for bit in range(127, -1, -1):
        rest = rest << 1 | u64(magnitude >> bit) & 1
        goes = rest >= u64(count)
        rest, quotient = rest - select(goes, u64(count), 0), quotient << 1 | goes
    out[i] = select(total < 0, -i64(quotient), i64(quotient))
    return count > 0


@kernel
def _finish_narrow_decimal(
    rows: Array, at: int, count: int, out: Array, i: int, option: int
) -> bool:
    """No count of rows takes 18 digits to 38."""
    store(out, 2 * i, load(rows, at, i128))
    return count > 0


@kernel
def _add_decimal(rows: Array, at: int, position: int, x: Scalar) -> None:
    before = load(rows, at, i128)
    after = before + x
    if unlikely((before ^ after) & (x ^ after) < 0):  # a third word counts the wraps
        rows[at + 2] += u64(select(x < 0, -1, 1))
    store(rows, at, after)


@kernel
def _merge_decimal(rows: Array, at: int, other: Array, start: int) -> None:
    _add_decimal(rows, at, 0, load(other, start, i128))
    rows[at + 2] += other[start + 2]


@kernel
def _finish_decimal(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
    total = load(rows, at, i128)
    assert rows[at + 2] == 0 and -(10**38) < total < 10**38, "the sum has more than 38 digits"
    store(out, 2 * i, total)
    return count > 0


@kernel
def add_float(rows: Array, at: int, position: int, x: Scalar) -> None:
    store(rows, at, add_in_any_order(load(rows, at, f64), f64(x)))


@kernel
def merge_float(rows: Array, at: int, other: Array, start: int) -> None:
    add_float(rows, at, 0, load(other, start, f64))


@kernel
def _finish_float(rows: Array, at: int, count: int, out: Array, i: int, mean: int) -> bool:
    out[i] = load(rows, at, f64) / count if mean else load(rows, at, f64)
    return count > 0


@kernel
def _add_complex(rows: Array, at: int, position: int, x: Scalar) -> None:
    add_float(rows, at, position, x[0])
    add_float(rows, at + 1, position, x[1])


@kernel
def _merge_complex(rows: Array, at: int, other: Array, start: int) -> None:
    _add_complex(rows, at, 0, (load(other, start, f64), load(other, start + 1, f64)))


@kernel
def _finish_complex(rows: Array, at: int, count: int, out: Array, i: int, mean: int) -> bool:
    _finish_float(rows, at, count, out, 2 * i, mean)
    return _finish_float(rows, at + 1, count, out, 2 * i + 1, mean)


# A product is held with the bits of 1.0 flipped, so that zeros stand for 1.
_ONE = 0x3FF0_0000_0000_0000


@kernel
def _product(rows: Array, at: int) -> Scalar:
    return bitcast(rows[at] ^ _ONE, f64)


@kernel
def _multiply(rows: Array, at: int, position: int, x: Scalar) -> None:
    rows[at] = bitcast(_product(rows, at) * f64(x), u64) ^ _ONE


@kernel
def _merge_product(rows: Array, at: int, other: Array, start: int) -> None:
    _multiply(rows, at, 0, _product(other, start))


@kernel
def _finish_product(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
    out[i] = _product(rows, at)
    return count > 0
