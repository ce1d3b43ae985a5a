"""The `plot` namespace of frames, queries and series."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import Any

from tabular.column import types
from tabular.dtypes import DataType
from tabular.errors import SchemaError
from tabular.frame.cell_text import escaped
from tabular.frame.lazy import LazyFrame
from tabular.frame.plotting.bars import bar_chart, histogram_chart
from tabular.frame.plotting.chart import Chart
from tabular.frame.plotting.images import image_chart
from tabular.frame.plotting.plot import Plot
from tabular.frame.plotting.points import line_chart, scatter_chart
from tabular.frame.plotting.scales import PlotData, choose_columns
from tabular.functions.scalar.arguments import is_number
from tabular.plan.expr.base import ExprBase, Named, bind_each, whole_number
from tabular.plan.expr.suggestions import Suggesting
from tabular.plan.node_builder import unused_name


class PlotNamespace(Suggesting):
    """Plots of a frame, a query or a series. A column is given by name or as an expression.

    Each call runs the query, and keeps only what a picture can show. `color` makes a series for
    each value of a column. An axis is labelled with its column's name and `units` attr, unless
    `x_label` or `y_label` says otherwise. `log_x` and `log_y` make an axis logarithmic.
    """

    def __init__(self, query: LazyFrame) -> None:
        self._query = query

    def line(
        self,
        x: Any = None,
        y: Any = None,
        *,
        color: Any = None,
        log_x: bool = False,
        log_y: bool = False,
        title: str | None = None,
        x_label: str | None = None,
        y_label: str | None = None,
    ) -> Plot:
        """Lines through the rows in the order of `x`, with a gap at each null, NaN or infinity.

        `y` is one column or several, by default all the other numbers. `x` is by default the
        first column of dates or timestamps, or else the row's number.

        >>> import tabular as tb
        >>> runs = tb.Frame({"step": [1, 2, 1, 2], "loss": [4, 2, 5, 1], "run": [*"aabb"]})
        >>> len(runs.plot.line("step", "loss", color="run").figure.axes[0].lines)
        2
        """
        data = self._points(x, y, color).with_logs(log_x, log_y)
        return _labelled(line_chart(data), title, x_label, y_label)

    def scatter(
        self,
        x: Any = None,
        y: Any = None,
        *,
        color: Any = None,
        log_x: bool = False,
        log_y: bool = False,
        title: str | None = None,
        x_label: str | None = None,
        y_label: str | None = None,
    ) -> Plot:
        """A point for each row, with `x` and `y` as in `line`. Many rows are shown by density.

        A `color` that is a number with more than 20 values is shown on a colour scale.

        >>> import tabular as tb
        >>> cars = tb.Frame({"mass": [900, 1500], "use": [4.5, 7.0]})
        >>> cars.with_attrs({"units": "kg"}, column="mass").plot.scatter("mass").figure.axes[0]
        <Axes: xlabel='mass (kg)', ylabel='use'>
        """
        data = self._points(x, y, color).with_logs(log_x, log_y)
        return _labelled(scatter_chart(data), title, x_label, y_label)

    def bar(
        self,
        x: Any = None,
        y: Any = None,
        *,
        color: Any = None,
        title: str | None = None,
        x_label: str | None = None,
        y_label: str | None = None,
    ) -> Plot:
        """A bar for each value of `x`: the sum of `y` in its rows or, without `y`, their number.

        Text keeps the order of the rows, or with no `y` the commonest comes first.

        >>> import tabular as tb
        >>> sales = tb.Frame({"city": ["Oslo", "Rome", "Oslo"], "n": [1, 2, 4]})
        >>> sales.plot.bar("city", "n").figure.axes[0]
        <Axes: xlabel='city', ylabel='sum of n'>
        """
        ys = [] if y is None else self._bind(y)
        data = self._data(self._one("x", x), ys, color)
        return _labelled(bar_chart(data), title, x_label, y_label)

    def hist(
        self,
        x: Any = None,
        *,
        bins: int | None = None,
        color: Any = None,
        log_x: bool = False,
        log_y: bool = False,
        title: str | None = None,
        x_label: str | None = None,
        y_label: str | None = None,
    ) -> Plot:
        """A histogram: of `bins` from the least value to the greatest, or else with round edges.

        A tensor column counts its elements, and a list its lengths. Text gets bars for its
        commonest values.

        >>> import tabular as tb
        >>> plot = tb.Series("x", [0.0, 0.25, 1.0]).plot.hist(bins=2)
        >>> [int(bar.get_height()) for bar in plot.figure.axes[0].patches]
        [2, 1]
        """
        bins = None if bins is None else whole_number("bins", bins, 1)
        data = self._data(self._one("x", x), [], color).with_logs(log_x, False)
        return _labelled(histogram_chart(data, bins, log_y), title, x_label, y_label)

    def image(
        self,
        column: Any = None,
        row: int | None = None,
        *,
        title: str | None = None,
        x_label: str | None = None,
        y_label: str | None = None,
    ) -> Plot:
        """The tensor cell in `row`, by default the first, as a heat map or an RGB(A) picture.

        Cells that are vectors are stacked into one heat map, unless a `row` is given.

        >>> import numpy as np, tabular as tb
        >>> scans = tb.Frame({"grid": np.ones((5, 3, 4))})
        >>> scans.plot.image("grid", row=2).figure.axes[0].images[0].get_size()
        (3, 4)
        """
        row = None if row is None else whole_number("row", row, -inf)
        cells = self._one("column", column, lambda kind: isinstance(kind, types.TensorType))
        return _labelled(image_chart(self._data(cells, [], None), row), title, x_label, y_label)

    def _points(self, x: Any, y: Any, color: Any) -> PlotData:
        schema = self._query.schema
        ys = [] if y is None else self._bind(y)
        used = {each.name for each in ys + ([] if color is None else self._bind(color))}
        if x is None:
            free = (name for name in schema if name not in used and len(schema) > 1)
            x = next((name for name in free if _is_moment(schema[name])), None)
        if x is None:
            source = PlotNamespace(self._query.with_row_index(index := unused_name("row", schema)))
            across = source._one("x", index)._replace(name="row")
        else:
            source, across = self, self._one("x", x)
            used.add(across.name)
        if y is None:
            others = [name for name in schema if name not in used]
            numbers = [name for name in others if is_number(schema[name])]
            if not numbers and len(others) != 1:
                raise SchemaError(f"no numbers to draw against {across.name!r}; give a y column")
            ys = self._bind(numbers or others)
        return source._data(across, ys, color)

    def _data(self, x: Named, ys: list[Named], color: Any) -> PlotData:
        chosen = {"x": x, **{f"y{k}": y for k, y in enumerate(ys)}}
        if color is not None:
            chosen["color"] = self._one("color", color)
        return choose_columns(self._query, chosen)

    def _one(
        self, part: str, column: Any, suits: Callable[[DataType], bool] = lambda _: True
    ) -> Named:
        if column is None:
            column = [name for name, kind in self._query.schema.items() if suits(kind)]
            if len(column) != 1:
                raise SchemaError(f"say which column to draw: {part} is missing")
        if len(found := self._bind(column)) > 1:
            raise SchemaError(f"{part} must be one column, not {len(found)}")
        return found[0]

    def _bind(self, columns: Any) -> list[Named]:
        listed = columns if isinstance(columns, list | tuple) else [columns]
        for each in listed:
            if not isinstance(each, str | ExprBase):
                raise SchemaError(f"a plot takes names or expressions, not {each!r:.60}")
        if not (found := bind_each(self._query.schema, listed)):
            raise SchemaError(f"{columns!r:.60} selects no column")
        return found


def _is_moment(kind: DataType) -> bool:
    return kind is types.date or isinstance(kind, types.Timestamp)


def _labelled(chart: Chart, title: str | None, x_label: str | None, y_label: str | None) -> Plot:
    def chosen(given: str | None, ours: str) -> str:
        return ours if given is None else escaped(str(given))

    x = chart.x._replace(label=chosen(x_label, chart.x.label))
    y = chart.y._replace(label=chosen(y_label, chart.y.label))
    return Plot(chart._replace(x=x, y=y, title=chosen(title, chart.title)))
