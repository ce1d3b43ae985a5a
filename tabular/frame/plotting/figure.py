"""A chart as a matplotlib figure, made without pyplot."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps, dates, ticker
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from tabular.frame.cell_text import screen_width
from tabular.frame.plotting.chart import Axis, Chart, Trace, lone_points
from tabular.frame.plotting.ticks import moment_at
from tabular.jit import Array

#: Names and values are users' text, in which `$` and `\\` mean nothing.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_WIDTH, _HEIGHT, _DPI = 9.0, 5.0, 120
#: About how many characters of tick labels fit along the figure.
_LABEL_ROOM = 90
_MOST_LYING_BARS = 60
_LEGEND_STYLES: dict[str, Any] = {"line": {"linewidth": 2}, "scatter": {"sizes": [30]}}


def make_figure(chart: Chart) -> Figure:
    is_lying = chart.kind == "bar" and _must_lie(chart)
    height = max(_HEIGHT, 1 + 0.2 * len(chart.x.names) * is_lying)
    figure = Figure((_WIDTH, height), _DPI, layout="constrained")
    axes: Any = figure.add_subplot()
    paired = colormaps["tab20"](np.arange(20))
    axes.set_prop_cycle(color=[*paired[::2], *paired[1::2]])
    if chart.kind == "bar":
        handles = _draw_bars(axes, chart, is_lying)
    else:
        handles = [_DRAWERS[chart.kind](axes, chart, trace) for trace in chart.traces]
    across, up = (axes.yaxis, axes.xaxis) if is_lying else (axes.xaxis, axes.yaxis)
    _set_scales(axes, chart)
    _format_axis(across, chart.x, thin=not is_lying)
    _format_axis(up, chart.y, thin=False)
    if chart.is_empty:  # or matplotlib would make up a range
        for axis in (across, up):
            axis.set(major_locator=ticker.NullLocator(), major_formatter=ticker.NullFormatter())
        axes.text(0.5, 0.5, "no values to draw", ha="center", transform=axes.transAxes)
    if chart.kind != "image":
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        for axis in [up] if chart.kind in ("bar", "hist") else [across, up]:
            axis.grid(color="0.9", linewidth=0.8)
    if chart.has_legend:
        _add_legend(axes, chart, handles)
    axes.set_title(textwrap.fill(chart.title, _LABEL_ROOM), loc="left", **_PLAIN)
    if chart.notes:
        notes = "\n".join(chart.notes)
        figure.supxlabel(notes, x=0.99, ha="right", size="small", color="0.4", **_PLAIN)
    return figure


def _set_scales(axes: Any, chart: Chart) -> None:
    for name, axis in (("x", chart.x), ("y", chart.y)) if not chart.is_empty else ():
        positions = np.concatenate([getattr(trace, name) for trace in chart.traces])
        if axis.kind == "log":
            if np.nanmax(np.abs(positions)) > 250:  # a margin would leave the range of floats
                axes.margins(**{name: 0})
            axes.set(**{f"{name}scale": "log"})
        elif axis.kind in ("time", "clock") and (only := np.nanmin(positions)) == np.nanmax(
            positions
        ):
            # matplotlib would show four years.
            axes.set(**{f"{name}lim": _values(axis, np.array(axis.range_around(only)))})
    if chart.kind == "hist":
        axes.set_ylim(bottom=_values(chart.y, np.array(chart.y.baseline)))


def _values(axis: Axis, positions: Array) -> Array:
    """Positions as the user's numbers or times, in which they can then add to the figure."""
    if axis.kind == "log":
        return np.power(10.0, positions)
    if axis.kind not in ("time", "clock"):
        return positions
    return np.rint(positions * 1e6).astype("datetime64[us]")


def _draw_line(axes: Any, chart: Chart, trace: Trace) -> Any:
    x, y, lone = _values(chart.x, trace.x), _values(chart.y, trace.y), lone_points(trace.y)
    (line,) = axes.plot(x, y, linewidth=1.5 if len(x) < 1000 else 0.7)
    if lone.any():
        axes.plot(x[lone], y[lone], ".", color=line.get_color(), markersize=4)
    return line


def _draw_points(axes: Any, chart: Chart, trace: Trace) -> Any:
    count = sum(len(each.x) for each in chart.traces)
    style: dict[str, Any] = {"s": np.clip(12_000 / max(count, 1), 5, 28), "alpha": 0.75}
    if chart.is_binned:
        style = {"s": 6, "marker": "s", "alpha": 1 if len(chart.traces) == 1 else 0.4}
    if is_shaded := trace.shade is not None and not np.isnan(trace.shade).all():
        shades = colormaps["viridis"].with_extremes(bad="0.7")
        style |= {"c": trace.shade, "cmap": shades, "plotnonfinite": True, "alpha": 1}
        style["norm"] = LogNorm(1, np.max(trace.shade, initial=10)) if chart.is_density else None
    x, y = _values(chart.x, trace.x), _values(chart.y, trace.y)
    points = axes.scatter(x, y, linewidths=0, rasterized=chart.is_binned, **style)
    if is_shaded:
        _add_colour_bar(axes, chart, points)
    return points


def _draw_histogram(axes: Any, chart: Chart, trace: Trace) -> Any:
    edges, rows = _values(chart.x, trace.x), _values(chart.y, trace.y)
    if len(chart.traces) > 1:
        return axes.stairs(rows, edges, linewidth=1.5)
    if len(edges) > 100:
        return axes.stairs(rows, edges, fill=True)
    widths = np.diff(edges)
    return axes.bar(edges[:-1], rows, widths, align="edge", edgecolor="white", linewidth=0.5)


def _draw_image(axes: Any, chart: Chart, trace: Trace) -> Any:
    assert trace.shade is not None
    is_square = not chart.y.label and 1 / 4 <= trace.x[1] / trace.y[0] <= 4
    picture = axes.imshow(
        trace.shade, extent=(*trace.x, *trace.y), aspect="equal" if is_square else "auto"
    )
    if trace.shade.ndim == 2:
        _add_colour_bar(axes, chart, picture)
    return picture


_DRAWERS = {
    "line": _draw_line,
    "scatter": _draw_points,
    "hist": _draw_histogram,
    "image": _draw_image,
}


def _must_lie(chart: Chart) -> bool:
    """Whether the bars' names need a line each. Many short ones are thinned out instead."""
    names = chart.x.names
    is_series = len(names) > _MOST_LYING_BARS and all(x.lstrip("-")[:1].isdigit() for x in names)
    return _label_stride(names) > 1 and not is_series


def _label_stride(names: Sequence[str]) -> int:
    widest = max(map(screen_width, names), default=0)
    return max(-(-len(names) * (widest + 2) // _LABEL_ROOM), 1)


def _draw_bars(axes: Any, chart: Chart, is_lying: bool) -> list[Any]:
    draw, count = axes.barh if is_lying else axes.bar, len(chart.traces)
    bars = [
        draw(trace.x + 0.8 * ((k + 0.5) / count - 0.5), trace.y, 0.8 / count)
        for k, trace in enumerate(chart.traces)
    ]
    ends = -0.6, max(len(chart.x.names), 1) - 0.4
    axes.set(**{"ylim": ends[::-1]} if is_lying else {"xlim": ends})
    return bars


def _format_axis(drawn: Any, axis: Axis, thin: bool) -> None:
    drawn.set_label_text(axis.label, **_PLAIN)
    if axis.kind == "category":
        stride = _label_stride(axis.names) if thin else 1
        drawn.set_ticks(range(0, len(axis.names), stride), axis.names[::stride], **_PLAIN)
    elif axis.kind in ("time", "clock"):
        zone, is_dated = moment_at(axis, 0).tzinfo, axis.kind == "time"
        locator = dates.AutoDateLocator(zone, minticks=4, maxticks=9)  # type: ignore[no-untyped-call]
        formatter = dates.ConciseDateFormatter(locator, zone, show_offset=is_dated)  # type: ignore[no-untyped-call]
        drawn.set_major_locator(locator)
        if not is_dated:
            formatter.formats = [*["%H:%M"] * 5, "%H:%M:%S.%f"]
            formatter.zero_formats = formatter.formats
        drawn.set_major_formatter(formatter)
    elif axis.kind != "log":
        if axis.kind == "whole":
            steps = [1, 2, 5, 10]
            drawn.set_major_locator(
                ticker.MaxNLocator("auto", steps=steps, integer=True, min_n_ticks=1)
            )
        drawn.get_major_formatter().set_useOffset(False)
        drawn.get_major_formatter().set_powerlimits((-4, 8))


def _add_legend(axes: Any, chart: Chart, handles: Sequence[Any]) -> None:
    labels = [trace.label for trace in chart.traces]
    place = {"loc": "upper left", "bbox_to_anchor": (1, 1), "alignment": "left"}
    size = "small" if len(labels) > 12 else None
    legend = axes.legend(handles, labels, title=chart.color, frameon=False, fontsize=size, **place)
    for text in [legend.get_title(), *legend.get_texts()]:
        text.set(**_PLAIN)
    for handle in legend.legend_handles:
        handle.set(alpha=1, **_LEGEND_STYLES.get(chart.kind, {}))


def _add_colour_bar(axes: Any, chart: Chart, shaded: Any) -> None:
    axes.figure.colorbar(shaded, ax=axes, pad=0.02).set_label(chart.color, **_PLAIN)
