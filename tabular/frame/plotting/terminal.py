"""A chart as text for a terminal, drawn by plotext."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import plotext

from tabular.frame.cell_text import screen_width, shortened
from tabular.frame.plotting.chart import DAY, Axis, Chart, Trace, shrink_image
from tabular.frame.plotting.ticks import find_ticks, moment_at
from tabular.jit import Array

#: Of the terminal's 256, those that show on both dark and light.
_COLOURS = (33, 208, 34, 160, 135, 130, 213, 245, 142, 44)
#: For series that colour cannot tell apart.
_SYMBOLS = "•+ox*#@%=~▲■◆▼○△□◇▽§"
_SHADES = "░▒▓█"
_VIRIDIS = np.array([(68, 1, 84), (59, 82, 139), (33, 145, 140), (94, 201, 98), (253, 231, 37)])
_GREY = 150, 150, 150

Range = tuple[float, float]


def draw_text(chart: Chart, width: int, height: int, colour: bool) -> str:
    """The chart within this width, and this height unless it has a line for each bar."""
    canvas = _Canvas(width, colour)
    across, up = (chart.y, chart.x) if chart.kind == "bar" else (chart.x, chart.y)
    lines = [canvas.styled(chart.title, "1")] if chart.title else []
    notes = [line for note in chart.notes for line in textwrap.wrap(note, width)]
    if not chart.is_empty:
        rows = max(height - 6 - len(lines) - len(notes), 4)
        drawer = {"bar": _draw_bars, "image": _draw_image}.get(chart.kind, _draw_traces)
        keys = drawer(canvas, chart, rows)
        lines += _wrapped([(up.label, up.label)] * bool(up.label) + keys, width)
        lines += canvas.lines()
        label = shortened(_dated_label(across, canvas.x), width)
        lines += [" " * ((width - screen_width(label)) // 2) + label] if label else []
    else:
        notes.insert(0, "no values to draw")
    return "\n".join([*lines, *(canvas.styled(note, "2") for note in notes)])


class _Canvas:
    """A plotext figure of our own. It gets positions from 0 to 1, as its floats are coarse."""

    def __init__(self, width: int, colour: bool) -> None:
        terminal = type(plotext.terminal)().limit(False, False)
        self.figure = type(plotext.figure)(terminal).theme("colorless")
        self.width, self.colour = width, colour
        self.x: Range = (0, 1)
        self.y: Range = (0, 1)
        self.columns = self.rows = 0

    def frame(
        self, across: Axis, x: Range, labels: Mapping[float, str], y: Range, rows: int
    ) -> None:
        """Set the ranges and ticks. What the labels on the left leave is then `columns`."""
        labels = {at: shortened(text, self.width * 2 // 3) for at, text in labels.items()}
        self.x, self.y, self.rows = x, y, rows
        self.columns = self.width - 2 - max(map(screen_width, labels.values()), default=0)
        ticks = find_ticks(across, *x, self.columns // (12 if across.kind == "time" else 9))
        self.figure.plot_size(self.width, rows + 2 + bool(ticks))
        for name, ends, marks in (("x", x, ticks), ("y", y, labels)):
            ruler = self.figure.ruler(name).lim(0, 1).alignment(lim="edge").frequency(0)
            if marks:
                shares = _shares(np.array(list(marks)), ends).tolist()
                ruler.ticks(shares, list(marks.values()))

    def draw(self, x: Array, y: Array, marker: Any, is_line: bool = False) -> None:
        """Points, or a line through them with a gap at each NaN."""
        if not len(present := np.flatnonzero(~np.isnan(y))):
            return
        shares = _shares(x[present], self.x).tolist(), _shares(y[present], self.y).tolist()
        signal = self.figure.signal(*shares, marker=marker).lines(is_line).density("full")
        for start in np.flatnonzero(np.diff(present) > 1).tolist():
            signal.line(start + 1, False)
        self.figure.draw(signal)

    def fill(self, x: Iterable[float], y: Iterable[float], marker: Any) -> None:
        shares = _shares(np.array(x), self.x).tolist(), _shares(np.array(y), self.y).tolist()
        self.figure.draw(self.figure.rectangle(*shares, marker=marker))

    def cells(self, trace: Trace, across: int = 1, up: int = 1) -> tuple[Array, Array, Array]:
        """The centres of the cells that have points, or of their parts, and each point's cell."""
        columns, rows = self.columns * across, self.rows * up
        column = (_shares(trace.x, self.x) * columns).astype(int)
        row = (_shares(trace.y, self.y) * rows).astype(int)
        cells, chosen = np.unique(row * columns + column, return_inverse=True)
        x, y = _centres(self.x, columns)[cells % columns], _centres(self.y, rows)[cells // columns]
        return x, y, chosen

    def marker(self, symbol: str, ink: Any = None, paper: Any = None) -> Any:
        return plotext.marker(symbol, plotext.pixel(ink, paper) if self.colour else None)

    def styled(self, text: str, code: str) -> str:
        text = shortened(text, self.width)
        return f"\x1b[{code}m{text}\x1b[0m" if self.colour else text

    def lines(self) -> list[str]:
        text = self.figure.build().string(colorless=not self.colour)
        return [line.rstrip() for line in text.rstrip("\n").split("\n")]


#: An entry of a legend: its plain text, and the same with its colours.
Key = tuple[str, str]


def _draw_traces(canvas: _Canvas, chart: Chart, rows: int) -> list[Key]:
    x = _range([trace.x for trace in chart.traces], chart.x)
    base = chart.y.baseline
    y = _range([*(x.y for x in chart.traces), np.full(int(chart.kind == "hist"), base)], chart.y)
    if chart.y.kind == "category":
        rows = len(chart.y.names) * max(rows // len(chart.y.names), 1)
    canvas.frame(chart.x, x, find_ticks(chart.y, *y, rows * 2 // 3), y, rows)
    if (first := chart.traces[0]).shade is not None:
        return _draw_shaded(canvas, chart, first, first.shade)
    count = len(chart.traces)
    needs_symbols = count > (len(_COLOURS) if canvas.colour else 1)
    for k, trace in enumerate(chart.traces):
        ink = _COLOURS[k % len(_COLOURS)]
        marker = canvas.marker(_SYMBOLS[k] if needs_symbols else "braille", ink)
        if chart.kind == "line":
            canvas.draw(trace.x, trace.y, marker, is_line=True)
        elif chart.kind == "scatter":
            is_sparse = not needs_symbols and sum(len(x.x) for x in chart.traces) <= 200
            marker = canvas.marker("•", ink) if is_sparse else marker
            canvas.draw(*canvas.cells(trace, 2, 4)[:2], marker)
        elif count > 1:
            steps = np.pad(trace.y.repeat(2), 1, constant_values=base)
            canvas.draw(trace.x.repeat(2), steps, marker, is_line=True)
        else:
            for n in np.flatnonzero(trace.y > base + 0.1):
                canvas.fill(trace.x[n : n + 2], (base, trace.y[n]), canvas.marker("hd", ink))
    return _legend(canvas, chart, _SYMBOLS if needs_symbols else "■" * count)


def _legend(canvas: _Canvas, chart: Chart, symbols: str) -> list[Key]:
    keys = [(f"{chart.color}:",) * 2] if chart.color else []
    for k, trace in enumerate(chart.traces):
        label = shortened(trace.label, canvas.width - 2)
        symbol = canvas.styled(symbols[k], f"38;5;{_COLOURS[k % len(_COLOURS)]}")
        keys.append((f"{symbols[k]} {label}", f"{symbol} {label}"))
    return keys if chart.has_legend else []


def _draw_shaded(canvas: _Canvas, chart: Chart, trace: Trace, shades: Array) -> list[Key]:
    """Each cell by its rows, on a logarithmic scale, or by the mean of its points' shades."""
    x, y, cell = canvas.cells(trace)
    values: Array = np.bincount(cell, np.nan_to_num(shades))
    if not chart.is_density:
        with np.errstate(invalid="ignore"):
            values = values / np.bincount(cell, ~np.isnan(shades))
    markers, coloured = [], "█" if chart.is_binned else "●"
    for share in _normalised(np.log(values) if chart.is_density else values).tolist():
        symbol = "•" if math.isnan(share) else _shade(share)
        markers.append(canvas.marker(coloured if canvas.colour else symbol, _viridis(share)))
    canvas.draw(x, y, markers)
    return _colour_bar(canvas, chart.color + " in a cell" * chart.is_density, values)


def _draw_bars(canvas: _Canvas, chart: Chart, rows: int) -> list[Key]:
    """A line for each bar, with its name and its value on the left."""
    bars = [
        (name if k == 0 else "", trace.label if len(chart.traces) > 1 else "", trace.y[n], k)
        for n, name in enumerate(chart.x.names)
        for k, trace in enumerate(chart.traces)
    ]
    values = ["–" if math.isnan(value) else _number(value) for _, _, value, _ in bars]
    names = _padded((bar[0] for bar in bars), canvas.width // 4)
    groups = _padded((bar[1] for bar in bars), canvas.width // 6)
    widest = max(map(len, values))
    labels = {
        n + 0.5: "  ".join(filter(None, [name, series, value.rjust(widest)]))
        for n, (name, series, value) in enumerate(zip(names, groups, values, strict=True))
    }
    x = _range([np.zeros(1), *(trace.y for trace in chart.traces)], chart.y)
    canvas.frame(chart.y, x, labels, (len(bars), 0), len(bars))
    for n, (_, _, value, k) in enumerate(bars):
        if abs(value) > 0:
            marker = canvas.marker("█", _COLOURS[k % len(_COLOURS)])
            canvas.draw(np.array([0, value]), np.full(2, n + 0.5), marker, is_line=True)
    return [(f"by {chart.color}",) * 2] if chart.color else []


def _draw_image(canvas: _Canvas, chart: Chart, rows: int) -> list[Key]:
    """With colour, a character is two pixels: its upper half and its background."""
    (trace,) = chart.traces
    assert trace.shade is not None
    (left, right), (bottom, top) = trace.x.tolist(), trace.y.tolist()
    labels = find_ticks(chart.y, top, bottom, rows // 3)
    margin, whole = 2 + max(map(len, labels.values()), default=0), canvas.width
    if not chart.y.label:  # pixels are square, and a character is twice as high as wide
        ratio = 2 * (right - left) / (bottom - top)
        rows = max(min(rows, round((whole - margin) / ratio)), 1)
        canvas.width = min(whole, margin + max(round(rows * ratio), 8))
    canvas.frame(chart.x, (left, right), labels, (bottom, top), rows)
    canvas.width, halves = whole, 1 + canvas.colour
    image = shrink_image(trace.shade, rows * halves, canvas.columns)
    for axis, size in enumerate((rows * halves, canvas.columns)):
        image = image.take(((np.arange(size) + 0.5) * image.shape[axis] / size).astype(int), axis)
    is_picture = image.ndim == 3
    shares = image[..., :3].mean(axis=2) if is_picture else _normalised(image)

    def ink(row: int, column: int) -> Any:
        if is_picture:
            return tuple(round(255 * x) for x in image[row, column, :3].tolist())
        return None if np.isnan(shares[row, column]) else _viridis(shares[row, column])

    def marker(row: int, column: int) -> Any:
        if not canvas.colour:
            return canvas.marker(_shade(shares[row, column]))
        upper, lower = ink(2 * row, column), ink(2 * row + 1, column)
        if upper is None:
            return canvas.marker("▄" if lower else " ", lower)
        return canvas.marker("▀", upper, lower)

    x, y = np.meshgrid(_centres(canvas.x, canvas.columns), _centres(canvas.y, rows)[::-1])
    canvas.draw(x.ravel(), y.ravel(), [marker(*cell) for cell in np.ndindex(x.shape)])
    return [] if is_picture else _colour_bar(canvas, chart.color, image)


def _colour_bar(canvas: _Canvas, label: str, values: Array) -> list[Key]:
    if np.isnan(values).all():
        return []
    shares = np.linspace(0, 1, 12).tolist()
    plain = "".join(map(_shade, shares))
    blocks = (canvas.styled("█", "38;2;{};{};{}".format(*_viridis(x))) for x in shares)
    low, high = (_number(float(x)) for x in (np.nanmin(values), np.nanmax(values)))
    bar = "".join(blocks) if canvas.colour else plain
    return [(f"{label}:",) * 2, (f"{low} {plain} {high}", f"{low} {bar} {high}")]


def _range(arrays: Iterable[Array], axis: Axis) -> Range:
    if axis.kind == "category":
        return -0.5, len(axis.names) - 0.5
    values = np.concatenate(list(arrays))
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    return (low, high) if high - low > 1e-290 else axis.range_around(low)


def _shares(positions: Array, ends: Range) -> Array:
    shares: Array = np.clip((positions - ends[0]) / (ends[1] - ends[0]), 1e-4, 1 - 1e-4)
    return shares


def _centres(ends: Range, cells: int) -> Array:
    return ends[0] + (np.arange(cells) + 0.5) / cells * (ends[1] - ends[0])


def _normalised(values: Array) -> Array:
    low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    shares: Array = (values - low) / (high - low or 1)
    return shares


def _viridis(share: float) -> tuple[int, ...]:
    if math.isnan(share):
        return _GREY
    return tuple(round(np.interp(4 * share, range(5), channel)) for channel in _VIRIDIS.T)


def _shade(share: float) -> str:
    return " " if math.isnan(share) else _SHADES[min(int(4 * share), 3)]


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.5g}"


def _dated_label(axis: Axis, ends: Range) -> str:
    """Ticks that are times of day leave the date to the label."""
    if axis.kind != "time" or ends[1] - ends[0] > 2 * DAY:
        return axis.label
    return f"{axis.label}, from {moment_at(axis, ends[0]).date()}"


def _padded(texts: Iterable[str], most: int) -> list[str]:
    cut = [shortened(text, most) for text in texts]
    widest = max(map(screen_width, cut))
    return [text + " " * (widest - screen_width(text)) for text in cut]


def _wrapped(keys: Iterable[Key], width: int) -> Iterator[str]:
    line, used = "", 0
    for plain, styled in keys:
        size = screen_width(plain)
        if line and used + 3 + size > width:
            yield line
            line, used = "", 0
        gap = "   " * bool(line)
        line += gap + (styled if size <= width else shortened(plain, width))
        used += len(gap) + size
    if line:
        yield line
