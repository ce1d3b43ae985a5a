"""Bar charts and histograms: a group-by on a column's values, or on their bins."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, types
from tabular.column.layouts import nulls
from tabular.errors import LimitError, SchemaError
from tabular.frame.eager import Frame
from tabular.frame.plotting.chart import Axis, Chart, Trace
from tabular.frame.plotting.grouping import left_out, split_by_color, y_label
from tabular.frame.plotting.scales import (
    PlotData,
    Scale,
    Variable,
    check_size,
    collected,
    distinct_values,
    fit_scales,
    floats,
    is_plain_number,
    numbered,
    value_labels,
)
from tabular.frame.plotting.ticks import Step, round_step
from tabular.functions.aggregate.sketches import measure_subject, subject_of
from tabular.plan.expr.constructors import col, row_count

MOST_BARS = 200
MOST_BINS = 2000
_MOST_DEFAULT_BINS = 60
_COMMONEST = 16


def bar_chart(data: PlotData) -> Chart:
    for y in map(data.variables.__getitem__, data.ys):
        if not is_plain_number(y.type):
            raise SchemaError(f"{y} is {y.type}, but the height of a bar is a number")
    return _chart_totals(_total_bars(data))


def _total_bars(data: PlotData) -> PlotData:
    """A row for each bar, with the sum of each y, and its number of `rows`."""
    keys = [key for key in data.variables if key not in data.ys]
    sums = [col(key).cast(dtypes.float64).sum() for key in data.ys]
    totals = data.query.group_by(keys, maintain_order=True).agg(*sums, rows=row_count())
    return data._replace(query=totals).held()


def _chart_totals(data: PlotData) -> Chart:
    x = data.variables["x"]
    data, series, color = split_by_color(data)
    values = distinct_values(data.query, "x", most := MOST_BARS // max(len(series), 1))
    if len(values) > most:
        raise LimitError(
            f"{x} has more than {most} values, and a plot takes {MOST_BARS} bars; "
            "keep the top few, or draw a histogram or a line"
        )
    if x.type is not types.string:
        values = values.sort("x")
    elif not data.ys:
        values = _commonest_first(data).drop("rows")
    totals = collected(numbered(data.query, "x", values))
    traces, notes = [], []
    for label, key, number in series:
        own, heights = totals.filter(color=number), np.full(len(values), np.nan if key else 0.0)
        heights[own["x"].to_numpy()] = drawn = floats(own[key or "rows"])
        if key:
            check_size(data.variables[key], np.nanmax(np.abs(drawn), initial=0))
            if count := int(np.isnan(drawn).sum()) - own[key].null_count():
                notes.append(f"not drawn: {count:,} NaN or infinite of {label}")
        traces.append(Trace(label, np.arange(len(values), dtype=float), heights))
    label = y_label(data) if data.ys else "rows"
    if data.ys and (floats(totals["rows"]) > 1).any():
        label = f"sum of {label}" if label else "sum"
    across = Axis(x.label, "category", names=value_labels(values["x"]))
    return Chart("bar", across, Axis(label, "number" if data.ys else "whole"), traces, notes, color)


def _commonest_first(data: PlotData, most: int = MOST_BARS) -> Frame:
    counts = data.query.group_by("x").agg(col("rows").sum())
    return collected(counts.sort("rows", "x", descending=[True, False]).head(most))


def histogram_chart(data: PlotData, bins: int | None) -> Chart:
    if (x := data.variables["x"]).type in (types.string, dtypes.bool_):
        return _commonest_chart(_total_bars(data), bins or _COMMONEST)
    if bins is not None and bins > MOST_BINS:
        raise LimitError(f"a histogram takes up to {MOST_BINS:,} bins, not {bins:,}")
    noun = "element" if isinstance(x.type, types.TensorType) else "row"
    data, series, color = split_by_color(_with_subject(data).held())
    query, scales, rows = fit_scales(data, ["x"])
    scale = scales["x"]
    start, step, bins = _choose_bins(scale, bins)

    def edge(number: Any) -> Any:
        return (start + number * step.size) / step.divisor

    # Rounding can put a value one bin off, which the edges themselves then settle.
    value = col("x")
    guess = ((value * step.divisor - start) / step.size).floor()
    is_below, is_above = value < edge(guess), value >= edge(guess + 1)
    settled = guess - is_below.cast(dtypes.float64) + is_above.cast(dtypes.float64)
    number = settled.clip(0.0, bins - 1.0).cast(dtypes.int64)
    totals = collected(query.drop_nulls("x").group_by("color", bin=number).agg(rows=row_count()))
    counts = np.zeros((len(series), bins))
    counts[totals["color"].to_numpy(), totals["bin"].to_numpy()] = floats(totals["rows"])
    edges = edge(np.arange(bins + 1.0))
    if float(step) == scale.grain:  # a bar for each whole number stands over it
        edges -= scale.grain / 2
    traces = [Trace(x.label, edges, counts[x.number]) for x in series] if scale.present else []
    notes = left_out(rows - scale.present, x, noun=noun)
    return Chart("hist", scale.axis, Axis(f"{noun}s", "whole"), traces, notes, color)


def _choose_bins(scale: Scale, asked: int | None) -> tuple[float, Step, int]:
    """The first edge, times the step's divisor; the step; and the number of bins."""
    low, high, grain = scale.low, scale.high, scale.grain
    if asked is None and grain and high - low < _MOST_DEFAULT_BINS * grain and grain >= 1:
        return low, Step(grain), round((high - low) / grain) + 1
    if high - low < 1e-290:
        margin = 0.5 if grain else max(abs(low) / 1000, 0.5)
        low, high, asked = low - margin, high + margin, asked or 1
    if asked:
        return low, Step((high - low) / asked), asked
    wanted = min(max(3 * scale.present ** (1 / 3), 10), _MOST_DEFAULT_BINS)
    step = round_step(max((high - low) / wanted, grain), scale.axis)
    first, last = low * step.divisor / step.size, high * step.divisor / step.size
    end = math.floor(last) + 1 if grain else math.ceil(last)
    return math.floor(first) * step.size, step, max(end - math.floor(first), 1)


def _commonest_chart(data: PlotData, most: int) -> Chart:
    """The histogram of text: bars for its commonest values."""
    top = _commonest_first(data, min(most, MOST_BARS))
    common = data.query.join(top.drop("rows").lazy(), on="x", how="semi", nulls_equal=True)
    chart = _chart_totals(data._replace(query=common))
    rest = collected(data.query.select(col("rows").sum().fill_null(0))).item()
    rest -= int(floats(top["rows"]).sum())
    notes = [f"not drawn: {rest:,} row{'s' * (rest > 1)} with rarer values"] if rest else []
    return chart._replace(notes=notes)


def _with_subject(data: PlotData) -> PlotData:
    """Tensor cells as their elements, lists as their lengths, complex numbers as magnitudes."""
    x = data.variables["x"]
    if (subject := subject_of(x.type)) == "values":
        return data

    def measure(frame: Frame) -> Frame:
        batch = frame._batch
        values = measure_subject(batch["x"])
        rows = np.repeat(np.arange(len(batch)), len(values) // max(len(batch), 1))
        if (valid := batch["x"].valid) is not None:
            values = values.with_validity(valid[rows])
        others = batch.select(list(batch.columns)[1:]).take(rows)
        batch = Batch({"x": values, **others.columns})
        return Frame._of(batch, batch.schema)

    kind = measure_subject(nulls(x.type, 0)).type
    query = data.query.map_batches(
        measure, schema={**data.query.schema, "x": kind}, streamable=True
    )
    measured = Variable(f"{subject} of {x.name}", kind, "" if subject == "lengths" else x.units)
    return PlotData(query, {**data.variables, "x": measured})
