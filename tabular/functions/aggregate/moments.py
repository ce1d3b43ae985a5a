"""Variance, covariance, correlation, skewness and kurtosis, from shifted sums of powers."""

from __future__ import annotations

from collections.abc import Callable
from math import nan

from tabular import dtypes
from tabular.column import Column
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.functions.aggregate.definition import Accumulator, Statistic, aggregate, is_real
from tabular.functions.aggregate.sums import add_float
from tabular.functions.catalog import alias
from tabular.jit import Array, Const, Scalar, f64, kernel
from tabular.jit.language import load, select, sqrt, store, unlikely


class _WithDegreesOfFreedom(Statistic):
    def __init__(self, ddof: int = 1) -> None:
        if not isinstance(ddof, int) or ddof < 0:
            raise SchemaError(f"ddof must be a whole number from 0 up, not {ddof!r}")
        self.ddof = ddof


class _OfPairs(Statistic):
    def result_type(self, y: DataType, x: DataType) -> DataType | None:  # type: ignore[override]
        return dtypes.float64 if is_real(y) and is_real(x) else None


@aggregate(
    "var",
    order_sensitive=False,
    sql=alias("var_samp", "variance", ddof=1) | alias("var_pop", ddof=0),
)
class Variance(_WithDegreesOfFreedom):
    """The sum of squared distances from the mean, over the count less `ddof`."""

    def accumulator(self, x: DataType) -> Accumulator:
        return Accumulator(4, _add_moments, _merge_moments, _finish_variance, self.ddof)

    def device_form(self, x: DataType) -> Callable[..., Column]:
        return lambda rows, column: rows.variance(column, self.ddof)


@aggregate(
    "cov", order_sensitive=False, sql=alias("covar_samp", ddof=1) | alias("covar_pop", ddof=0)
)
class Covariance(_WithDegreesOfFreedom, _OfPairs):
    """The covariance, over the rows in which neither value is null."""

    def accumulator(self, y: DataType, x: DataType) -> Accumulator:
        return Accumulator(8, _add_pair, _merge_pairs, _finish_covariance, self.ddof)


@aggregate("corr", order_sensitive=False, sql=["corr"])
class Correlation(_OfPairs):
    """Pearson's correlation coefficient."""

    def accumulator(self, y: DataType, x: DataType) -> Accumulator:
        return Accumulator(8, _add_pair, _merge_pairs, _finish_correlation)


@aggregate("skew", order_sensitive=False, sql=alias("skewness", bias=False, flat_is_null=True))
class Skew(Statistic):
    """The third standardised moment: as it is, with its `bias`, or corrected for a sample."""

    def __init__(self, bias: bool = True, flat_is_null: bool = False) -> None:
        self.flags = _BIASED * bias | _FLAT_IS_NULL * flat_is_null

    def accumulator(self, x: DataType) -> Accumulator:
        return Accumulator(8, _add_powers, _merge_powers, _finish_skew, self.flags)


@aggregate(
    "kurtosis",
    order_sensitive=False,
    sql=alias("kurtosis", bias=False, flat_is_null=True)
    | alias("kurtosis_pop", bias=True, flat_is_null=True),
)
class Kurtosis(Skew):
    """The fourth standardised moment, less the 3 of a normal distribution."""

    def accumulator(self, x: DataType) -> Accumulator:
        return Accumulator(8, _add_powers, _merge_powers, _finish_kurtosis, self.flags)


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
    add_float(rows, at + 3 * k + 2, 0, distance)
    add_float(rows, at + 3 * k + 3, 0, distance * distance)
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
    add_float(rows, at + 3 * k + 2, 0, total + count * gap)
    add_float(rows, at + 3 * k + 3, 0, squares + gap * (2 * total + count * gap))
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


@kernel
def _add_pair(rows: Array, at: int, position: int, x: Scalar, y: Scalar) -> None:
    product = _add_distance(rows, at, 0, True, x) * _add_distance(rows, at, 1, True, y)
    add_float(rows, at + 7, 0, product)
    rows[at] += 1


@kernel
def _merge_pairs(rows: Array, at: int, other: Array, start: int) -> None:
    if other[start]:
        x_gap, x_total, x_factor = _merge_distances(rows, at, 0, True, other, start)
        y_gap, y_total, y_factor = _merge_distances(rows, at, 1, True, other, start)
        count = other[start] & _COUNT
        moved = x_gap * y_total + y_gap * x_total + f64(count) * x_gap * y_gap
        add_float(rows, at + 7, 0, load(other, start + 7, f64) * x_factor * y_factor + moved)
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


# For the higher moments the state is the count, the pivot, a reach that no distance from the pivot
# exceeds, its reciprocal, and the sums of four powers. Distances are in units of the reach, so a
# fourth power neither overflows nor vanishes.
_PIVOT, _REACH, _UNIT, _SUMS = 1, 2, 3, 4
_BIASED, _FLAT_IS_NULL = 1, 2


@kernel
def _sums_in_unit(rows: Array, at: int, unit: Scalar) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    ratio, sums = load(rows, at + _REACH, f64) * unit, at + _SUMS
    square = ratio * ratio
    return (
        load(rows, sums, f64) * ratio,
        load(rows, sums + 1, f64) * square,
        load(rows, sums + 2, f64) * square * ratio,
        load(rows, sums + 3, f64) * square * square,
    )


@kernel
def _shift_sums(
    count: Scalar, sums: tuple[Scalar, Scalar, Scalar, Scalar], by: Scalar
) -> tuple[Scalar, Scalar, Scalar, Scalar]:
    """The sums of powers once `by` is added to each distance, by the binomial theorem."""
    one, two, three, four = sums
    return (
        one + by * count,
        two + by * (2 * one + by * count),
        three + by * (3 * two + by * (3 * one + by * count)),
        four + by * (4 * three + by * (6 * two + by * (4 * one + by * count))),
    )


@kernel
def _add_sums(rows: Array, at: int, sums: tuple[Scalar, Scalar, Scalar, Scalar]) -> None:
    add_float(rows, at + _SUMS, 0, sums[0])
    add_float(rows, at + _SUMS + 1, 0, sums[1])
    add_float(rows, at + _SUMS + 2, 0, sums[2])
    add_float(rows, at + _SUMS + 3, 0, sums[3])


@kernel
def _extend_reach(rows: Array, at: int, reach: Scalar) -> None:
    sums = _sums_in_unit(rows, at, 1 / reach)
    for k in range(4):
        rows[at + _SUMS + k] = 0
    _add_sums(rows, at, sums)
    store(rows, at + _REACH, reach)
    store(rows, at + _UNIT, 1 / reach)


@kernel
def _add_powers(rows: Array, at: int, position: int, x: Scalar) -> None:
    if unlikely(rows[at] == 0):
        store(rows, at + _PIVOT, f64(x))
    distance = f64(x) - load(rows, at + _PIVOT, f64)
    if unlikely(abs(distance) > load(rows, at + _REACH, f64)):
        _extend_reach(rows, at, 4 * abs(distance))
    distance *= load(rows, at + _UNIT, f64)
    square = distance * distance
    _add_sums(rows, at, (distance, square, square * distance, square * square))
    rows[at] += 1


@kernel
def _merge_powers(rows: Array, at: int, other: Array, start: int) -> None:
    if other[start]:
        if rows[at] == 0:
            rows[at + _PIVOT] = other[start + _PIVOT]
        gap = load(other, start + _PIVOT, f64) - load(rows, at + _PIVOT, f64)
        reach = max(abs(gap), load(other, start + _REACH, f64))
        if reach > load(rows, at + _REACH, f64):
            _extend_reach(rows, at, reach)
        unit = load(rows, at + _UNIT, f64)
        theirs = _sums_in_unit(other, start, unit)
        _add_sums(rows, at, _shift_sums(f64(other[start]), theirs, gap * unit))
        rows[at] += other[start]


@kernel
def _central_moments(rows: Array, at: int, count: Scalar) -> tuple[Scalar, Scalar, Scalar]:
    sums = at + _SUMS
    one, two = load(rows, sums, f64), load(rows, sums + 1, f64)
    three, four = load(rows, sums + 2, f64), load(rows, sums + 3, f64)
    central = _shift_sums(count, (one, two, three, four), -one / count)
    return central[1] / count, central[2] / count, central[3] / count


@kernel
def _finish_skew(rows: Array, at: int, count: int, out: Array, i: int, flags: int) -> Scalar:
    n, is_biased = f64(count), flags & _BIASED != 0
    second, third, _ = _central_moments(rows, at, n)
    out[i] = third / (second * sqrt(second)) * select(is_biased, 1.0, sqrt(n * (n - 1)) / (n - 2))
    return (count > select(is_biased, 0, 2)) & ((second != 0) | (flags & _FLAT_IS_NULL == 0))


@kernel
def _finish_kurtosis(rows: Array, at: int, count: int, out: Array, i: int, flags: int) -> Scalar:
    n, is_biased = f64(count), flags & _BIASED != 0
    second, _, fourth = _central_moments(rows, at, n)
    excess = fourth / (second * second) - 3
    out[i] = select(is_biased, excess, ((n + 1) * excess + 6) * (n - 1) / ((n - 2) * (n - 3)))
    return (count > select(is_biased, 0, 3)) & ((second != 0) | (flags & _FLAT_IS_NULL == 0))
