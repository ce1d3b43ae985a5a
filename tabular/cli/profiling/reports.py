"""A table's profiles as a report for a person. A tilde marks a figure that is approximate."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from tabular.cli.layout import GAP, grid_width, show_grid
from tabular.cli.profiling.profiles import ColumnProfile, Counts, profile_batches
from tabular.cli.terminal import one_line, output_width, progress, show, table_size
from tabular.column import Column, types
from tabular.devices import CPU
from tabular.engine import execute
from tabular.formats.protocol import run_morsels
from tabular.frame.cell_text import NULL, cell_text, escaped, readable, screen_width, shortened
from tabular.functions.aggregate.histogram import subject_of
from tabular.plan import nodes

TOP_VALUES = 5
_LONGEST_VALUE = 32
_LEAST_ROOM_FOR_TOP = 24
_LEVELS = " ▁▂▃▄▅▆▇█"
APPROXIMATE = "~ marks what is approximate."


class Description(NamedTuple):
    rows: int
    profiles: Mapping[str, ColumnProfile]


def describe(plan: nodes.Plan) -> Description:
    """The profiles of a plan's columns, from one pass over its rows."""
    total = plan.table.row_count if isinstance(plan, nodes.Scan) else None
    with progress("Describing", total) as advance:
        batches = run_morsels(execute.stream(plan, CPU))
        return Description(*profile_batches(batches, dict(plan.schema), advance))


def show_description(title: str, description: Description) -> None:
    """Print a line for each column. Top values that do not fit there get lines of their own."""
    rows, profiles = description
    show(f"{one_line(title)}: {table_size(rows, len(profiles))}")
    lines = [["column", "type", "nulls", "distinct", "min", "max", "histogram"]]
    lines += [_line(name, profile) for name, profile in profiles.items()]
    tops = ["top values", *map(_top_values, profiles.values())]
    room = output_width() - grid_width(lines) - len(GAP)
    if room >= _LEAST_ROOM_FOR_TOP:
        lines = [[*line, _whole_items(top, room)] for line, top in zip(lines, tops, strict=True)]
        show_grid(lines, numbers=range(2, 4))
    else:
        _show_in_parts(lines)
        room = output_width() - max(screen_width(line[0]) for line in lines) - len(GAP)
        below = [[x[0], _whole_items(top, room)] for x, top in zip(lines, tops, strict=True) if top]
        if len(below) > 1:
            show()
            show_grid(below)
    for remark in _remarks(profiles):
        show(remark, "dim")


def _show_in_parts(lines: list[list[str]]) -> None:
    """Ranges get a table of their own where they would be cut, and read as other values."""
    if grid_width(lines) <= output_width():
        return show_grid(lines, numbers=range(2, 4))
    show_grid([[*line[:4], line[6]] for line in lines], numbers=range(2, 4))
    show()
    show_grid([[line[0], *line[4:6]] for line in lines if line[4]])


def _line(name: str, profile: ColumnProfile) -> list[str]:
    distinct = marked(profile.distinct, profile.is_distinct_exact)
    ends = ["", ""] if profile.extremes is None else value_texts(profile.extremes)
    kind, nulls = escaped(profile.type.name), f"{profile.nulls:,}"
    return [readable(name), kind, nulls, distinct, *ends, _spark(profile.spark)]


def value_texts(column: Column) -> list[str]:
    texts = [cell_text(column, row) or NULL for row in range(len(column))]
    return [shortened(x, _LONGEST_VALUE) for x in texts] if types.is_text(column.type) else texts


def marked(count: int, is_exact: bool) -> str:
    return f"{'' if is_exact else '~'}{count:,}"


def _spark(histogram: Counts | None) -> str:
    if histogram is None:
        return ""
    counts = histogram.counts
    bars = "".join(_LEVELS[math.ceil(8 * count / max(counts))] for count in counts)
    return bars if histogram.is_exact else f"~{bars}"


def _top_values(profile: ColumnProfile) -> str:
    """Those that repeat, apart by line feeds, which no cell's text has."""
    if profile.frequent is None:
        return ""
    values, counts, is_exact = profile.frequent.head(TOP_VALUES)
    pairs = zip(value_texts(values), counts, strict=True)
    return "\n".join(f"{text} ({marked(count, is_exact)})" for text, count in pairs if count > 1)


def _whole_items(items: str, room: int) -> str:
    listed = items.split("\n")
    while len(listed) > 1 and screen_width(", ".join(listed)) > room:
        listed.pop()
    return shortened(", ".join(listed), max(room, _LEAST_ROOM_FOR_TOP))


def _remarks(profiles: Mapping[str, ColumnProfile]) -> list[str]:
    remarks, is_exact = [], True
    for name, profile in profiles.items():
        histogram, subject = profile.spark, subject_of(profile.type)
        if histogram and subject != "values":
            remarks.append(f"{readable(name)}: min, max and histogram are of its {subject}.")
        if profile.nans:
            remarks.append(f"{readable(name)}: {profile.nans:,} NaN, left out of min and max.")
        is_exact &= profile.is_distinct_exact and (histogram is None or histogram.is_exact)
        is_exact &= profile.frequent is None or profile.frequent.is_exact
    return remarks if is_exact else [*remarks, APPROXIMATE]
