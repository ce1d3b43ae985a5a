"""Grouping rows into series: one for each y column and each value of the colour column."""

from __future__ import annotations

from typing import NamedTuple

from tabular import dtypes
from tabular.errors import LimitError
from tabular.frame.plotting.scales import (
    PlotData,
    Variable,
    distinct_values,
    numbered,
    value_labels,
)
from tabular.plan.expr.constructors import lit

#: More colours than this cannot be told apart.
MOST_SERIES = 20


class Group(NamedTuple):
    label: str
    #: The column of its values, and the number that its rows have in `color`.
    key: str
    number: int


def split_by_color(data: PlotData) -> tuple[PlotData, list[Group], str]:
    """The rows with `color` as the number of its value, the series, and the legend's title."""
    names = {key: data.variables[key].label for key in data.ys} or {"": ""}
    if len(names) > 1 and y_label(data):  # the axis has the units that they share
        names = {key: data.variables[key].bare_label for key in data.ys}
    if len(names) > MOST_SERIES:
        raise LimitError(
            f"{len(names)} y columns are too many: a plot takes {MOST_SERIES} series; choose some"
        )
    if (color := data.variables.get("color")) is None:
        query = data.query.with_columns(color=lit(0).cast(dtypes.int64))
        return data._replace(query=query), [Group(x, key, 0) for key, x in names.items()], ""
    values = distinct_values(data.query, "color", most := MOST_SERIES // len(names))
    if len(values) > most:
        raise LimitError(
            f"{color} has more than {most} values, and a plot takes {MOST_SERIES} series; "
            "filter the rows, or colour by a column with fewer values"
        )
    values = values.sort("color")
    series = [
        Group(f"{name}, {label}" if len(names) > 1 else label, key, number)
        for key, name in names.items()
        for number, label in enumerate(value_labels(values["color"]))
    ]
    return data._replace(query=numbered(data.query, "color", values)), series, color.label


def y_label(data: PlotData) -> str:
    """The y column's label or, of several, the units that they share."""
    ys = [data.variables[key] for key in data.ys]
    if len(ys) == 1:
        return ys[0].label
    return ys[0].units if len({y.units for y in ys}) == 1 else ""


def left_out(rows: int, *variables: Variable, noun: str = "row") -> list[str]:
    names = " or ".join(x.bare_label for x in variables)
    why = "null or not finite" + ", or up to 0 on a log axis" * any(x.is_log for x in variables)
    note = f"not drawn: {rows:,} {noun}{'s' * (rows > 1)} whose {names} is {why}"
    return [note] if rows else []
