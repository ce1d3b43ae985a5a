"""The aggregates whose state is a few words: how each adds a row, merges, and ends.

A group's state lies at `rows[at:]` and starts as zeros.

- `update(rows, at, position, *values)` adds a row, whose position orders it in the whole input.
- `merge(rows, at, other, start)` adds the state at `other[start:]`.
- `finish(rows, at, count, out, i, option)` stores `out[i]` and says whether it is valid,
  given the number of rows that were added.
"""

from __future__ import annotations

from functools import cache
from math import nan
from typing import Any, NamedTuple

from tabular.column.ordinals import exact_ordinal, from_ordinal, ordinal
from tabular.jit import Array, Const, Kernel, Scalar, f64, i64, i128, kernel, u64, u128
from tabular.jit.language import (
    add_in_any_order,
    bitcast,
    load,
    select,
    sqrt,
    store,
    type_of,
    unlikely,
)

#: The longest list that `top_k` keeps in a group's state.
MOST_KEPT = 8


class Accumulator(NamedTuple):
    words: int
    update: Kernel[..., None] | None
    merge: Kernel[..., None] | None
    finish: Kernel[..., Any]


@kernel
def _finish_count(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
    out[i] = count
    return True


COUNT = Accumulator(0, None, None, _finish_count)


@kernel
def merge_counter(rows: Array, at: int, other: Array, start: int) -> None:
    rows[at] += other[start]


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


SUM_INTEGER = Accumulator(2, _add_integer, _merge_integer, _finish_integer)
MEAN_TICKS = SUM_INTEGER._replace(finish=_finish_ticks)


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


SUM_DECIMAL = Accumulator(3, _add_decimal, _merge_decimal, _finish_decimal)


@kernel
def _add_float(rows: Array, at: int, position: int, x: Scalar) -> None:
    store(rows, at, add_in_any_order(load(rows, at, f64), f64(x)))


@kernel
def _merge_float(rows: Array, at: int, other: Array, start: int) -> None:
    _add_float(rows, at, 0, load(other, start, f64))


@kernel
def _finish_float(rows: Array, at: int, count: int, out: Array, i: int, mean: int) -> bool:
    out[i] = load(rows, at, f64) / (count if mean else 1)
    return count > 0


SUM_FLOAT = Accumulator(1, _add_float, _merge_float, _finish_float)


@kernel
def _add_complex(rows: Array, at: int, position: int, x: Scalar) -> None:
    _add_float(rows, at, position, x[0])
    _add_float(rows, at + 1, position, x[1])


@kernel
def _merge_complex(rows: Array, at: int, other: Array, start: int) -> None:
    _add_complex(rows, at, 0, (load(other, start, f64), load(other, start + 1, f64)))


@kernel
def _finish_complex(rows: Array, at: int, count: int, out: Array, i: int, mean: int) -> bool:
    _finish_float(rows, at, count, out, 2 * i, mean)
    return _finish_float(rows, at + 1, count, out, 2 * i + 1, mean)


SUM_COMPLEX = Accumulator(2, _add_complex, _merge_complex, _finish_complex)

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


PRODUCT = Accumulator(1, _multiply, _merge_product, _finish_product)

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


MAX = Accumulator(1, _raise_to, _merge_extreme, _finish_extreme)
MIN = MAX._replace(update=_lower_to)


@kernel
def _note_position(rows: Array, at: int, position: int) -> None:
    _raise_to(rows, at, position, ~position)


@kernel
def _finish_position(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
    out[i] = ~from_ordinal(rows[at], i64)
    return True


FIRST_POSITION = Accumulator(1, _note_position, _merge_extreme, _finish_position)


@cache
def top_k(k: int, descending: bool) -> Accumulator:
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

    return Accumulator(k, update, merge, finish)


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


FIRST = Accumulator(4, _pick_first, _merge_pick, _finish_pick)
LAST = FIRST._replace(update=_pick_last)
MIN_BY = FIRST._replace(update=_pick_least)
MAX_BY = FIRST._replace(update=_pick_greatest)

# Moments are summed about a group's first value, which keeps a large mean from cancelling the
# spread. After the count, variable `k` has its pivot, the sum of distances from it, and the sum of
# their squares; a pair also has the sum of their products.
#
# Once a distance is huge, that variable's distances are held scaled down, so that only a result can
# overflow. A top bit of the count says so.
_HUGE, _SCALE = 2.0**450, 2.0**-600
_COUNT_BITS = 62
_COUNT = (1 << _COUNT_BITS) - 1


@kernel
def _is_scaled(rows: Array, at: int, k: Const[int]) -> Scalar:
    return rows[at] & 1 << _COUNT_BITS + k != 0


@kernel
def _scale_of(rows: Array, at: int, k: Const[int]) -> Scalar:
    return select(_is_scaled(rows, at, k), _SCALE, 1.0)


@kernel
def _measure_distance(
    rows: Array, at: int, k: Const[int], is_pair: Const[bool], x: Scalar, must_scale: bool
) -> Scalar:
    """From the pivot to `x`, in the variable's scale, which this may change."""
    own = at + 1 + 3 * k
    if unlikely(rows[at] & _COUNT == 0):
        store(rows, own, x)
    pivot = load(rows, own, f64)
    if not unlikely((abs(x - pivot) > _HUGE) | _is_scaled(rows, at, k) | must_scale):
        return x - pivot
    if not _is_scaled(rows, at, k):
        rows[at] |= 1 << _COUNT_BITS + k
        store(rows, own + 1, load(rows, own + 1, f64) * _SCALE)
        store(rows, own + 2, load(rows, own + 2, f64) * _SCALE * _SCALE)
        if is_pair:
            store(rows, at + 7, load(rows, at + 7, f64) * _SCALE)
    return x * _SCALE - pivot * _SCALE


@kernel
def _add_distance(rows: Array, at: int, k: Const[int], is_pair: Const[bool], x: Scalar) -> Scalar:
    distance = _measure_distance(rows, at, k, is_pair, f64(x), False)
    _add_float(rows, at + 3 * k + 2, 0, distance)
    _add_float(rows, at + 3 * k + 3, 0, distance * distance)
    return distance


@kernel
def _merge_distances(
    rows: Array, at: int, k: Const[int], is_pair: Const[bool], other: Array, start: int
) -> tuple[Scalar, Scalar, Scalar]:
    """Move the other's sums to our pivot and scale, and add them.

    Return how far that was, its sum of distances, and the factor that brought it to our scale.
    """
    theirs, count = start + 1 + 3 * k, f64(other[start] & _COUNT)
    is_scaled = _is_scaled(other, start, k)
    gap = _measure_distance(rows, at, k, is_pair, load(other, theirs, f64), is_scaled)
    factor = select(is_scaled, 1.0, _scale_of(rows, at, k))
    total = load(other, theirs + 1, f64) * factor
    squares = load(other, theirs + 2, f64) * factor * factor
    _add_float(rows, at + 3 * k + 2, 0, total + count * gap)
    _add_float(rows, at + 3 * k + 3, 0, squares + gap * (2 * total + count * gap))
    return gap, total, factor


@kernel
def _spread(rows: Array, at: int, count: int) -> Scalar:
    """The sum of squared distances from the mean."""
    total = load(rows, at + 1, f64)
    spread = load(rows, at + 2, f64) - total * (total / count)
    return select(spread < 0, 0.0, spread)


@kernel
def _add_moments(rows: Array, at: int, position: int, x: Scalar) -> None:
    _add_distance(rows, at, 0, False, x)
    rows[at] += 1


@kernel
def _merge_moments(rows: Array, at: int, other: Array, start: int) -> None:
    if other[start]:
        _merge_distances(rows, at, 0, False, other, start)
        rows[at] += other[start] & _COUNT


@kernel
def _finish_variance(rows: Array, at: int, count: int, out: Array, i: int, ddof: int) -> bool:
    scale = _scale_of(rows, at, 0)
    out[i] = _spread(rows, at + 1, count) / (count - ddof) / scale / scale
    return count > ddof


VARIANCE = Accumulator(4, _add_moments, _merge_moments, _finish_variance)


@kernel
def _add_pair(rows: Array, at: int, position: int, x: Scalar, y: Scalar) -> None:
    product = _add_distance(rows, at, 0, True, x) * _add_distance(rows, at, 1, True, y)
    _add_float(rows, at + 7, 0, product)
    rows[at] += 1


@kernel
def _merge_pairs(rows: Array, at: int, other: Array, start: int) -> None:
    if other[start]:
        x_gap, x_total, x_factor = _merge_distances(rows, at, 0, True, other, start)
        y_gap, y_total, y_factor = _merge_distances(rows, at, 1, True, other, start)
        count = other[start] & _COUNT
        moved = x_gap * y_total + y_gap * x_total + f64(count) * x_gap * y_gap
        _add_float(rows, at + 7, 0, load(other, start + 7, f64) * x_factor * y_factor + moved)
        rows[at] += count


@kernel
def _joint_spread(rows: Array, at: int, count: int) -> Scalar:
    return load(rows, at + 7, f64) - load(rows, at + 2, f64) * (load(rows, at + 5, f64) / count)


@kernel
def _finish_covariance(rows: Array, at: int, count: int, out: Array, i: int, ddof: int) -> bool:
    scaled = _joint_spread(rows, at, count) / (count - ddof)
    out[i] = scaled / _scale_of(rows, at, 0) / _scale_of(rows, at, 1)
    return count > ddof


@kernel
def _finish_correlation(rows: Array, at: int, count: int, out: Array, i: int, option: int) -> bool:
    x, y = _spread(rows, at + 1, count), _spread(rows, at + 4, count)
    # One root is exact for a perfect fit; two keep a product from overflowing.
    scale = sqrt(x * y) if 1e-300 < x * y < 1e300 else sqrt(x) * sqrt(y)
    out[i] = max(min(_joint_spread(rows, at, count) / scale, 1.0), -1.0) if scale > 0 else nan
    return count > 0


COVARIANCE = Accumulator(8, _add_pair, _merge_pairs, _finish_covariance)
CORRELATION = COVARIANCE._replace(finish=_finish_correlation)
