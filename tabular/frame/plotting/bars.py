"""Bar charts and histograms: a group-by on a column's values, or on their bins."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, types
from tabular.column.layouts import nulls
from tabular.dtypes import DataType
from tabular.errors import LimitError, SchemaError
from tabular.frame.eager import Frame
from tabular.frame.lazy import LazyFrame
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
from tabular.frame.plotting.ticks import Step, moment_at, round_step
from tabular.functions.aggregate.sketches import measure_subject, subject_of
from tabular.plan.expr.constructors import col, row_count

MOST_BARS = 200
MOST_BINS = 2000
_MOST_DEFAULT_BINS = 60
_COMMONEST = 16
_SIGNIFICANT_BITS: dict[DataType, int] = {dtypes.bfloat16: 8, dtypes.float16: 11}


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
                notes.append(
                    f"not drawn: {count:,} bar{'s' * (count > 1)} of {label}: NaN or infinite"
                )
        traces.append(Trace(label, np.arange(len(values), dtype=float), heights))
    label = y_label(data) if data.ys else "rows"
    if data.ys and (floats(totals["rows"]) > 1).any():
        label = f"sum of {label}" if label else "sum"
    across = Axis(x.label, "category", names=value_labels(values["x"]))
    return Chart("bar", across, Axis(label, "number" if data.ys else "whole"), traces, notes, color)


def _commonest_first(data: PlotData, most: int = MOST_BARS) -> Frame:
    counts = data.query.group_by("x").agg(col("rows").sum())
    return collected(counts.sort("rows", "x", descending=[True, False]).head(most))


def histogram_chart(data: PlotData, bins: int | None, log_y: bool) -> Chart:
    if (x := data.variables["x"]).type in (types.string, dtypes.bool_):
        if x.is_log or log_y:
            raise SchemaError(f"{x} is {x.type}, which is drawn as bars, and they have no log axis")
        return _commonest_chart(_total_bars(data), bins or _COMMONEST)
    if bins is not None and bins > MOST_BINS:
        raise LimitError(f"a histogram takes up to {MOST_BINS:,} bins, not {bins:,}")
    noun = "element" if isinstance(x.type, types.TensorType) else "row"
    data, series, color = split_by_color(_with_subject(data).held())
    query, scales, rows = fit_scales(data, ["x"])
    scale = scales["x"]
    if bins is None and not (scale.grain or x.is_log):
        scale = scale._replace(grain=_find_grain(query, scale, data.variables["x"].type))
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
    if float(step) == scale.grain:  # a bar for each value stands over it
        edges -= scale.grain / 2
    up = Axis(f"{noun}s", "log" if log_y else "whole")
    heights = np.log10(np.maximum(counts, 10**up.baseline)) if log_y else counts
    traces = [Trace(x.label, edges, heights[x.number]) for x in series] if scale.present else []
    notes = left_out(rows - scale.present, x, noun=noun)
    return Chart("hist", scale.axis, up, traces, notes, color)


def _find_grain(query: LazyFrame, scale: Scale, kind: DataType) -> float:
    """The spacing of rounded floats, or 0. Bins that it does not divide would look like a comb."""
    largest, x = max(-scale.low, scale.high), col("x")
    if not (scale.low < scale.high and 1e-3 < largest < 1e9):
        return 0
    if digits := _SIGNIFICANT_BITS.get(kind):
        return 2.0 ** (math.frexp(largest)[1] - digits)
    parts = 1, 2, 10, 100
    fits = query.select((((x * n).round() / n) == x).all().alias(str(n)) for n in parts)
    return next((1 / n for n, fit in zip(parts, collected(fits).row(0), strict=True) if fit), 0)


def _choose_bins(scale: Scale, asked: int | None) -> tuple[float, Step, int]:
    """The first edge, times the step's divisor; the step; and the number of bins."""
    low, high, grain = scale.low, scale.high, scale.grain
    if asked is None and grain >= 1 and high - low < _MOST_DEFAULT_BINS * grain:
        return low, Step(grain), round((high - low) / grain) + 1
    if high - low < max(1e-290, abs(low) * 1e-13):  # too narrow for floats to divide
        margin = 0.5 if grain else max(abs(low) / 1000, 0.5)
        low, high, asked = low - margin, high + margin, asked or 1
    if asked:
        return low, Step((high - low) / asked), asked
    wanted = min(max(3 * scale.present ** (1 / 3), 10), _MOST_DEFAULT_BINS)
    step = round_step(max((high - low) / wanted, grain), scale.axis)
    if grain and math.log2(grain).is_integer() and float(step) % grain:
        step = Step(2.0 ** math.ceil(math.log2(float(step))))  # of 16-bit floats
    offset = moment_at(scale.axis, low).utcoffset() if scale.axis.zone else None
    shift = offset.total_seconds() if offset else 0  # so that a day's bin starts at its midnight
    first, last = ((x + shift) * step.divisor / step.size for x in (low, high))
    if grain and scale.axis.kind == "number":  # 0.29 * 100 falls just short of 29
        first, last = (math.nextafter(x, math.inf) for x in (first, last))
    end = math.floor(last) + 1 if grain else math.ceil(last)
    start = math.floor(first) * step.size - shift * step.divisor
    return start, step, max(end - math.floor(first), 1)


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
    units = "" if subject == "lengths" else x.units
    measured = Variable(f"{subject} of {x.name}", kind, units, x.is_log)
    return PlotData(query, {**data.variables, "x": measured})
