"""Lines and scatter plots. Many rows are reduced first: by M4 aggregation, or into a grid."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np

from tabular import dtypes
from tabular.errors import SchemaError
from tabular.frame.lazy import LazyFrame
from tabular.frame.plotting.chart import Axis, Chart, Trace
from tabular.frame.plotting.grouping import MOST_SERIES, left_out, split_by_color, y_label
from tabular.frame.plotting.scales import (
    PlotData,
    Scale,
    collected,
    distinct_values,
    fit_scales,
    floats,
    is_plain_number,
)
from tabular.jit import Array
from tabular.plan.expr.constructors import col, row_count, when
from tabular.plan.expr.expression import Expr
from tabular.thresholds import thresholds

#: More than a picture has pixels across.
LINE_BINS = 2000
GRID = 300, 180


def line_chart(data: PlotData) -> Chart:
    _check_shared_axis(data)
    data, series, color = split_by_color(data.held())
    query, scales, rows = fit_scales(data, ["x", *data.ys])
    query = query.filter(col("x").is_not_null())
    notes = left_out(rows - scales["x"].present, data.variables["x"])
    for key in data.ys:
        if data.variables[key].is_log:  # a gap alone would read as a missing value
            notes += left_out(rows - scales[key].present, data.variables[key])
    if scales["x"].present > thresholds.plot_most_drawn_rows:
        points = dict(_m4(query, scales["x"], data.ys))
        notes.append(f"{rows:,} rows, as the ends and peaks of {LINE_BINS:,} bins")
    else:
        frame = collected(query)
        points = {y: [floats(frame[key]) for key in ("color", "x", y)] for y in data.ys}
    traces = []
    for label, key, number in series:
        numbers, x, y = points[key]
        own = np.flatnonzero(numbers == number)
        own = own[np.argsort(x[own], kind="stable")]
        traces.append(Trace(label, x[own], y[own]))
    return Chart("line", scales["x"].axis, _y_axis(data, scales), traces, notes, color)


def _m4(query: LazyFrame, scale: Scale, ys: Sequence[str]) -> Iterator[tuple[str, list[Array]]]:
    """For each y, the series, x and y of each bin's first, least, greatest and last points.

    A null is kept if it comes before or after all the values of its bin, where it breaks the line
    to the next bin. Between them it would be too narrow to see.
    """
    x = col("x")
    measures: dict[str, Expr] = {}
    for key in ys:
        y = col(key)
        known, missing = when(y.is_not_null()).then(x), when(y.is_null()).then(x)
        at = known.min(), x.min_by(y), x.max_by(y), known.max(), missing.min(), missing.max()
        heights = y.min_by(known), y.min(), y.max(), y.max_by(known)
        measures |= {f"{key} {k}": each for k, each in enumerate([*at, *heights])}
    bins = collected(query.group_by("color", bin=_bin(x, scale, LINE_BINS)).agg(**measures))
    for key in ys:
        found = np.column_stack([floats(bins[f"{key} {k}"]) for k in range(10)])
        xs, values = found[:, :6], np.pad(found[:, 6:], ((0, 0), (0, 2)), constant_values=np.nan)
        kept = ~np.isnan(values)
        for earlier, k in combinations(range(4), 2):
            kept[:, k] &= (xs[:, k] != xs[:, earlier]) | (values[:, k] != values[:, earlier])
        kept[:, 4], kept[:, 5] = ~(xs[:, 4] >= xs[:, 0]), ~(xs[:, 5] <= xs[:, 3])
        kept &= ~np.isnan(xs)
        yield key, [np.repeat(floats(bins["color"]), kept.sum(axis=1)), xs[kept], values[kept]]


def scatter_chart(data: PlotData) -> Chart:
    _check_shared_axis(data)
    data = data.held()
    if is_shaded := _is_continuous(data):
        shade = data.variables["color"]
        variables = {key: x for key, x in data.variables.items() if key != "color"}
        data, series, _ = split_by_color(PlotData(data.query.rename({"color": "shade"}), variables))
        data, color = data._replace(variables={**variables, "shade": shade}), shade.label
    else:
        data, series, color = split_by_color(data)
    query, scales, rows = fit_scales(data, ["x", *data.ys, *["shade"] * is_shaded])
    color = scales["shade"].axis.label if is_shaded else color
    is_binned = rows > thresholds.plot_most_drawn_rows
    is_density = is_binned and len(series) == 1 and not color
    points, notes = {}, []
    for key in data.ys:
        both = query.filter(col("x").is_not_null(), col(key).is_not_null())
        if is_binned:
            cell = _bin(col("x"), scales["x"], GRID[0]), _bin(col(key), scales[key], GRID[1])
            means = col("x", key, *["shade"] * is_shaded).mean()
            both = both.group_by("color", across=cell[0], up=cell[1]).agg(means, rows=row_count())
        points[key] = frame = collected(both.sort("rows", "across", "up") if is_binned else both)
        drawn = int(floats(frame["rows"]).sum()) if is_binned else len(frame)
        notes += left_out(rows - drawn, data.variables["x"], data.variables[key])
    if is_binned:
        notes.append(f"{rows:,} rows, as the means of {GRID[0]} × {GRID[1]} bins")
    traces = []
    for label, key, number in series:
        own = points[key].filter(color=number)
        shades = floats(own["shade" if is_shaded else "rows"]) if is_shaded or is_density else None
        traces.append(Trace(label, floats(own["x"]), floats(own[key]), shades))
    axes, color = (scales["x"].axis, _y_axis(data, scales)), "rows" if is_density else color
    return Chart("scatter", *axes, traces, notes, color, is_binned, is_density)


def _is_continuous(data: PlotData) -> bool:
    """Whether the colour is a number with too many values for a legend."""
    color = data.variables.get("color")
    if color is None or len(data.ys) > 1 or not is_plain_number(color.type):
        return False
    return len(distinct_values(data.query, "color", MOST_SERIES)) > MOST_SERIES


def _bin(position: Expr, scale: Scale, bins: int) -> Expr:
    share = (position - scale.low) / (scale.high - scale.low or 1.0)
    return (share * bins).clip(0.0, bins - 1.0).cast(dtypes.int64)


def _check_shared_axis(data: PlotData) -> None:
    for key in data.ys if len(data.ys) > 1 else ():
        if not is_plain_number((y := data.variables[key]).type):
            raise SchemaError(f"{y} is {y.type}, and only numbers can share the y axis")


def _y_axis(data: PlotData, scales: Mapping[str, Scale]) -> Axis:
    if len(data.ys) == 1:
        return scales["y0"].axis
    return Axis(y_label(data), "log" if data.variables["y0"].is_log else "number")
