"""Scales: the columns that a plot reads, and their values as positions along an axis."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tabular import dtypes
from tabular.column import FixedColumn, types
from tabular.dtypes import DataType
from tabular.errors import LimitError, SchemaError
from tabular.frame.cell_text import NULL, cell_text, escaped, readable, shortened
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
from tabular.frame.plotting.chart import DAY, Axis
from tabular.frame.plotting.ticks import YEAR
from tabular.frame.series import Series
from tabular.functions.aggregate.definition import is_real
from tabular.jit import Array
from tabular.plan import node_builder
from tabular.plan.expr.base import Named
from tabular.plan.expr.constructors import col, row_count, when
from tabular.plan.expr.expression import Expr
from tabular.thresholds import thresholds

_LONGEST_NAME = 48
_MOST_CATEGORIES = 60
#: Past this, the arithmetic of an axis overflows.
LARGEST = 1e300
#: Each unit of a duration, in nanoseconds.
_UNITS = {"ns": 1, "µs": 10**3, "ms": 10**6, "s": 10**9, "min": 60 * 10**9}
_UNITS |= {"h": 3600 * 10**9, "days": DAY * 10**9}


class Variable(NamedTuple):
    name: str
    type: DataType
    units: str = ""
    is_log: bool = False

    @property
    def bare_label(self) -> str:
        return shortened(readable(self.name), _LONGEST_NAME)

    @property
    def label(self) -> str:
        return with_units(self.bare_label, self.units)

    def __str__(self) -> str:
        return f"column {self.name!r}"


class PlotData(NamedTuple):
    """A query whose columns are named for their parts in the plot: x, color, and y0, y1, ..."""

    query: LazyFrame
    variables: Mapping[str, Variable]

    @property
    def ys(self) -> list[str]:
        return [key for key in self.variables if key.startswith("y")]

    def with_logs(self, log_x: bool, log_y: bool) -> PlotData:
        logs = {"x": log_x, **dict.fromkeys(self.ys, log_y)}
        variables = {k: x._replace(is_log=logs.get(k, False)) for k, x in self.variables.items()}
        return self._replace(variables=variables)

    def held(self) -> PlotData:
        """The same, in memory unless it is large, so that the query runs once for all passes."""
        start = self.query.head(thresholds.plot_most_held_rows + 1).collect()
        is_whole = len(start) <= thresholds.plot_most_held_rows
        return self._replace(query=start.to("cpu").lazy()) if is_whole else self


class Scale(NamedTuple):
    axis: Axis
    low: float
    high: float
    #: The rows that have a position.
    present: int
    #: The distance between neighbouring values, or 0 for floats.
    grain: float = 0


def with_units(name: str, units: str) -> str:
    return f"{name} ({units})" if units and name else name or units


def is_plain_number(kind: DataType) -> bool:
    return is_real(kind) or isinstance(kind, types.Decimal) or kind is types.null


def choose_columns(source: LazyFrame, chosen: Mapping[str, Named]) -> PlotData:
    terms = {key: named.term for key, named in chosen.items()}
    query = source._then(node_builder.select(source._plan, terms))
    variables = {}
    for key, kind in query.schema.items():
        attrs = query.schema.column_attrs.get(key, {})
        units = attrs.get("units", attrs.get("unit", ""))
        is_shown = isinstance(units, str) and not types.is_temporal(kind)  # a time has its own
        units = shortened(escaped(units), _LONGEST_NAME) if is_shown else ""
        variables[key] = Variable(chosen[key].name, kind, units)
    return PlotData(query, variables)


def distinct_values(query: LazyFrame, key: str, most: int) -> Frame:
    """A column's values in the order of their first rows: one more than `most` if it has more."""
    return collected(query.select(key).unique(maintain_order=True).head(most + 1))


def numbered(query: LazyFrame, key: str, values: Frame) -> LazyFrame:
    """The query with each value of a column replaced by its position among `values`."""
    numbers = values.with_row_index("number").lazy()
    joined = query.join(numbers, on=key, how="left", nulls_equal=True)
    return joined.drop(key).rename({"number": key})


def value_labels(values: Series) -> list[str]:
    texts = [cell_text(values._column, row) or NULL for row in range(len(values))]
    if isinstance(values.dtype, types.Timestamp):
        dates = [re.sub(r" 00:00:00([+-]\d\d:\d\d)?$", "", text) for text in texts]
        texts = texts if any(" " in text for text in dates) else dates
    return [shortened(text, _LONGEST_NAME) for text in texts]


def collected(query: LazyFrame) -> Frame:
    return query.collect().to("cpu")


def floats(values: Series) -> Array:
    """Numbers or tensor cells as float64, with NaN for whatever is null or not finite."""
    column = values._column
    assert isinstance(column, FixedColumn)
    array: Array = column.values.numpy().astype(np.float64)
    if column.valid is not None:
        array[~column.valid] = np.nan
    array[np.isinf(array)] = np.nan
    return array


def finite(number: Expr) -> Expr:
    number = number.cast(dtypes.float64)
    return when(number.is_finite()).then(number)


def check_size(variable: Variable, size: float) -> None:
    if size > LARGEST:
        raise LimitError(
            f"{variable} has a value as large as {size:g}, and a plot takes up to {LARGEST:g}; "
            "if that is a fill value, filter it out"
        )


def fit_scales(data: PlotData, keys: Sequence[str]) -> tuple[LazyFrame, dict[str, Scale], int]:
    """The query with these columns as float positions or nulls, their scales, and its rows."""
    query, names = data.query, {}
    for key in keys:
        if (variable := data.variables[key]).type is types.string:
            values = distinct_values(query.drop_nulls(key), key, _MOST_CATEGORIES)
            if len(values) > _MOST_CATEGORIES:
                raise LimitError(
                    f"{variable} is text with more than {_MOST_CATEGORIES} values, too many for "
                    "an axis; if they are numbers or times, cast it"
                )
            query, names[key] = numbered(query, key, values), value_labels(values[key])
    query = query.with_columns(**{key: _as_numbers(key, data.variables[key]) for key in keys})
    measures = ((col(key).min(), col(key).max(), col(key).count()) for key in keys)
    named = {f"{k} {n}": x for k, three in enumerate(measures) for n, x in enumerate(three)}
    rows, *found = collected(query.select(rows=row_count(), **named)).row(0)
    scales, positions = {}, {}
    for k, key in enumerate(keys):
        low, high, present = found[3 * k : 3 * k + 3] if found[3 * k + 2] else (0, 0, 0)
        variable = data.variables[key]
        check_size(variable, 10 ** min(high, 308) if variable.is_log else max(-low, high))
        is_shared = key in data.ys and len(data.ys) > 1
        axis, origin, times, over = _choose_axis(variable, low, high, is_shared)
        if key in names:
            axis = Axis(variable.label, "category", names=names[key])
        start = col(key) - origin if origin else col(key)
        positions[key] = start.cast(dtypes.float64) * times / over
        low, high = (float(x - origin) * times / over for x in (low, high))
        grain = 0 if query.schema[key] is dtypes.float64 else times / over
        scales[key] = Scale(axis, low, high, present, grain)
    return query.with_columns(**positions), scales, rows


def _as_numbers(key: str, variable: Variable) -> Expr:
    """A column as finite floats, or as the integers that it is stored as."""
    kind = variable.type
    if variable.is_log:
        if not is_plain_number(kind):
            raise SchemaError(f"{variable} is {kind}, but a log axis needs numbers")
        return finite(col(key).cast(dtypes.float64).log10())
    if types.is_temporal(kind):
        return col(key).cast(dtypes.int64)
    if kind in (types.string, dtypes.uint64):
        return col(key)
    if not is_plain_number(kind):
        advice = "take a number or a time from it first"
        if isinstance(kind, types.TensorType):
            advice = "draw it as an image"
        raise SchemaError(f"{variable} is {kind}, which cannot go on an axis; {advice}")
    is_whole = isinstance(kind, dtypes.DType) and not kind.is_float
    return col(key).cast(dtypes.int64) if is_whole else finite(col(key))


def _choose_axis(
    variable: Variable, low: Any, high: Any, is_shared: bool
) -> tuple[Axis, float, float, float]:
    """An axis, and the `origin`, `times` and `over` of a position: (x - origin) * times / over."""
    kind, label = variable.type, variable.label
    if variable.is_log:
        return Axis(label, "log"), 0, 1.0, 1.0
    # Floats cannot tell apart large integers that lie close together, so they count from the first.
    is_narrow = isinstance(low, int) and 0 < high - low < max(-low, high) * 1e-12 and not is_shared
    if not types.is_temporal(kind):
        axis = Axis(label, "whole" if isinstance(low, int) else "number")
        if is_narrow:
            return axis._replace(label=f"{label} {'−+'[low < 0]} {abs(low)}"), low, 1.0, 1.0
        return axis, 0, 1.0, 1.0
    per_second = types.TICKS_PER_SECOND[getattr(kind, "unit", "ns")]
    if is_narrow or isinstance(kind, types.Duration):
        nanoseconds = 10**9 // per_second
        extent = (high - low if is_narrow else max(-low, high)) * nanoseconds
        unit = next((x for x in reversed(_UNITS) if 3 * _UNITS[x] <= extent), "ns")
        over = _UNITS[unit] / nanoseconds
        if is_narrow:
            unit += f" since {cell_text(FixedColumn(kind, np.array([low])), 0)}"
        return Axis(with_units(label, unit)), low * is_narrow, 1.0, over
    if kind is types.time:
        return Axis(label, "clock"), 0, 1.0, float(per_second)
    times, over = (float(DAY), 1.0) if kind is types.date else (1.0, float(per_second))
    first, last = (1970 + x * times / over / YEAR for x in (low, high))
    margin = 3 + (last - first) / 4
    if first - margin < 1 or last + margin > 9999:  # the ends of Python's calendar
        return Axis(with_units(label, "year")), -1970 * YEAR * over / times, times, over * YEAR
    zone = getattr(kind, "tz", None)
    return Axis(with_units(label, escaped(zone or "")), "time", zone), 0, times, over
