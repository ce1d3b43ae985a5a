"""Binning, `bins.*`: `cut` of a column, and `qcut` and `hist` of each list of floats."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import inf
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Column, FixedColumn, ListColumn, StructColumn, types
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.nested_parts import list_items
from tabular.column.take import span_holding, take
from tabular.devices.cpu import CPU, empty
from tabular.devices.system_memory import installed_memory
from tabular.dtypes import DataType
from tabular.errors import ComputeError, LimitError
from tabular.functions.scalar.arguments import null_if_any, values_of
from tabular.functions.scalar.definition import function
from tabular.jit import Array, Const, Scalar, i32, i64, kernel
from tabular.jit.language import select

_BIN = types.Struct({"breakpoint": dtypes.float64, "category": types.string})
_BYTES_A_BIN = 32


def _bin_type(*kinds: DataType, include_breaks: bool, **options: Any) -> DataType:
    return _BIN if include_breaks else types.string


@function("bins.cut", _bin_type, keeps_nulls=False, is_parallel=True)
def cut(
    x: Column,
    breaks: Sequence[float],
    labels: Sequence[str] | None,
    left_closed: bool,
    include_breaks: bool,
) -> Column:
    """The label of each value's bin, between rising breaks. NaN is in none."""
    edges = np.array([breaks], np.float64)
    return _label_bins(np.array([0, len(x)]), x, edges, labels, left_closed, include_breaks)


@null_if_any("bins.qcut", lambda *x, **y: types.List(_bin_type(**y)), can_fail=True)
def qcut(
    lists: ListColumn,
    ordered: ListColumn,
    quantiles: Sequence[float],
    labels: Sequence[str] | None,
    left_closed: bool,
    allow_duplicates: bool,
    include_breaks: bool,
) -> Column:
    """`cut` of each list at its own quantiles. `ordered` has its numbers in order."""
    starts, numbers = list_items(ordered)
    sizes, values = np.diff(starts)[:, None], values_of(numbers)
    exact = np.maximum(sizes - 1, 0) * np.array(quantiles, np.float64)
    edges = np.full(exact.shape, np.nan)
    if len(values):
        places = (
            starts[:-1, None] + whole(exact).astype(np.int64) for whole in (np.floor, np.ceil)
        )
        low, high = (values.take(each, mode="clip") for each in places)
        with np.errstate(invalid="ignore", over="ignore"):
            mixed = np.where((low == high) | np.isinf(low), low, low + (high - low) * (exact % 1))
        edges = np.where(sizes > 0, mixed, edges)
    if not allow_duplicates and (repeated := edges[:, 1:][edges[:, 1:] == edges[:, :-1]]).size:
        raise ComputeError(
            f"two quantiles are both {repeated[0]}; ask for fewer, or pass allow_duplicates=True"
        )
    offsets, items = list_items(lists)
    bins = _label_bins(offsets, items, edges, labels, left_closed, include_breaks)
    return ListColumn(types.List(bins.type), offsets, bins)


def _label_bins(
    offsets: Array,
    x: Column,
    edges: Array,
    labels: Sequence[str] | None,
    left_closed: bool,
    include_breaks: bool,
) -> Column:
    bins, ends = _find_bins(offsets, x, edges, left_closed), np.full((len(edges), 1), np.inf)
    bounds = np.hstack([-ends, edges, ends])
    if labels is None:
        names = _name_intervals(bounds, "[)" if left_closed else "(]", _shortest)
    else:
        names = [*labels] * len(edges)
    category = take(encode(from_python(names, types.string)), bins, nullable=True)
    if not include_breaks:
        return category
    upper = take(FixedColumn(dtypes.float64, bounds[:, 1:].ravel()), bins, nullable=True)
    return StructColumn({"breakpoint": upper, "category": category}, len(x))


def _histogram_type(
    kind: DataType, include_breakpoint: bool, include_category: bool, **options: Any
) -> DataType:
    wanted = zip(_BIN.fields, (include_breakpoint, include_category), strict=True)
    fields = [field for field, is_wanted in wanted if is_wanted]
    return types.List(types.Struct([*fields, ("count", dtypes.int64)]) if fields else dtypes.int64)


@null_if_any("bins.hist", _histogram_type, can_fail=True)
def hist(
    lists: ListColumn, bins: Sequence[float] | int, include_breakpoint: bool, include_category: bool
) -> Column:
    """The counts between some edges, or in so many equal bins. The first has both of its ends."""
    offsets, items = list_items(lists)
    rows, count = len(lists), bins if isinstance(bins, int) else len(bins) - 1
    if _BYTES_A_BIN * rows * count > installed_memory():
        raise LimitError(f"{rows * count:,} bins are more than the memory holds")
    if isinstance(bins, int):
        low, high = empty((2, rows), np.float64)
        _find_ranges(offsets, values_of(items), items.valid, low, high)
        edges = low[:, None] + (high / count - low / count)[:, None] * np.arange(count + 1)
        edges[:, -1] = high
    else:
        edges = np.tile(np.array(bins, np.float64), (rows, 1))
    counts = np.zeros(rows * count, np.int64)
    _count_bins(offsets, values_of(items), items.valid, edges.ravel(), count, counts)
    fields: dict[str, Column] = {}
    if include_breakpoint:
        fields["breakpoint"] = FixedColumn(dtypes.float64, edges[:, 1:].ravel())
    if include_category:
        names = _name_intervals(edges, "(]", _six_places)
        names[::count] = [f"[{name[1:]}" for name in names[::count]]
        fields["category"] = from_python(names, types.string)
    fields["count"] = FixedColumn(dtypes.int64, counts)
    result = StructColumn(fields, counts.size) if len(fields) > 1 else fields["count"]
    return ListColumn(types.List(result.type), np.arange(rows + 1) * count, result)


def _name_intervals(
    bounds: Array, brackets: str, spell: Callable[[list[float]], list[str]]
) -> list[str]:
    pairs = (pair for row in bounds.tolist() for pair in pairwise(spell(row)))
    return [f"{brackets[0]}{low}, {high}{brackets[1]}" for low, high in pairs]


def _shortest(edges: list[float]) -> list[str]:
    return [np.format_float_positional(edge, trim="-") for edge in edges]


def _six_places(edges: list[float]) -> list[str]:
    """Or in full, if edges would look alike."""
    rounded = [round(edge, 6) for edge in edges]
    return list(map(repr, rounded if len(set(rounded)) == len(edges) else edges))


def _find_bins(offsets: Array, x: Column, edges: Array, left_closed: bool) -> Array:
    """Each item's bin among those of all the lists, which have a row of `edges` each; or -1."""
    bins, width = empty(len(x), np.int32), edges.shape[1]
    if edges.size + len(edges) >= 1 << 31:
        raise LimitError(f"{edges.size:,} edges of bins are too many")
    arguments = offsets, values_of(x), x.valid, edges.ravel(), width, left_closed, bins
    CPU.launch(_search_edges, len(x), *arguments, cost=4)
    return bins


@kernel
def _search_edges(
    start: int,
    stop: int,
    offsets: Array,
    values: Array,
    valid: Array | None,
    edges: Array,
    width: int,
    left_closed: Const[bool],
    bins: Array,
) -> None:
    row = span_holding(offsets, start)
    while start < stop:
        for i in range(start, min(offsets[row + 1], stop)):
            x = values[i]
            place = _search(edges, row * width, width, x, left_closed)
            bins[i] = i32(select((x == x) & (valid is None or valid[i]), place + row, -1))
        start, row = offsets[row + 1], row + 1


@kernel
def _search(edges: Array, place: int, size: int, x: Scalar, left_closed: Const[bool]) -> int:
    """The first of some edges that `x` is not past, with no branch that depends on `x`."""
    while size > 0:
        half = (size + 1) >> 1
        edge = edges[place + half - 1]
        place += half & -i64(edge <= x if left_closed else edge < x)
        size -= half
    return place


@kernel
def _count_bins(
    offsets: Array, values: Array, valid: Array | None, edges: Array, count: int, counts: Array
) -> None:
    for row in range(len(offsets) - 1):
        first = row * (count + 1)
        low, high = edges[first], edges[first + count]
        scale = count / (high - low)
        for i in range(offsets[row], offsets[row + 1]):
            x = values[i]
            if (low <= x) & (x <= high) & (valid is None or valid[i]):
                guess = (x - low) * scale  # right for equal bins, but for rounding
                place = first + int(select(guess < count, guess, 0.0))
                if not (edges[place] < x) & (x <= edges[place + 1]):
                    place = _search(edges, first + 1, count - 1, x, False) - 1
                counts[place - row] += 1


@kernel
def _find_ranges(
    offsets: Array, values: Array, valid: Array | None, lows: Array, highs: Array
) -> None:
    """Those of each list's finite values: 1 wide around a lone value, and 0 to 1 for none."""
    for row in range(len(lows)):
        low, high = inf, -inf
        for i in range(offsets[row], offsets[row + 1]):
            counts = (abs(values[i]) < inf) & (valid is None or valid[i])
            x, y = select(counts, values[i], inf), select(counts, values[i], -inf)
            low, high = select(x < low, x, low), select(y > high, y, high)
        if low > high:
            low, high = 0.0, 1.0
        margin = select(low == high, 0.5, 0.0)
        lows[row], highs[row] = low - margin, high + margin
