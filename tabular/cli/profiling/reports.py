"""A table's profiles as JSON, or as a report in which a tilde marks what is approximate."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tabular.cli.layout import GAP, grid_width, show_grid
from tabular.cli.terminal import one_line, output_width, show, table_size
from tabular.column import Column, types
from tabular.column.to_python import to_python
from tabular.devices import CPU
from tabular.engine import execute
from tabular.engine.operators.hash_aggregate.sketching import profile_batches
from tabular.formats.protocol import run_morsels
from tabular.frame.cell_text import NULL, cell_text, escaped, readable, screen_width, shortened
from tabular.functions.aggregate.sketches import Counts, Profile, subject_of
from tabular.plan import nodes
from tabular.progress import Progress
from tabular.text.formatting import to_json

_TOP_VALUES = 5
_SPARK_BINS = 10
_LONGEST_VALUE = 32
_LEAST_ROOM_FOR_TOP = 24
_LEVELS = " ▁▂▃▄▅▆▇█"
APPROXIMATE = "~ marks what is approximate."


class Description(NamedTuple):
    rows: int
    profiles: Mapping[str, Profile]


def describe(plan: nodes.Plan) -> Description:
    """The profiles of a plan's columns, from one pass over its rows."""
    total = plan.table.row_count if isinstance(plan, nodes.Scan) else None
    with Progress("Describing", total, "rows") as work:
        batches = run_morsels(execute.stream(plan, CPU))
        return Description(*profile_batches(batches, dict(plan.schema), work.advance))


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


def _line(name: str, profile: Profile) -> list[str]:
    distinct = marked(profile.distinct, profile.is_distinct_exact)
    ends = ["", ""] if profile.extremes is None else value_texts(profile.extremes)
    kind, nulls = escaped(profile.type.name), f"{profile.nulls:,}"
    return [readable(name), kind, nulls, distinct, *ends, _spark(profile.histogram(_SPARK_BINS))]


def value_texts(column: Column) -> list[str]:
    texts = [cell_text(column, row) or NULL for row in range(len(column))]
    return [shortened(x, _LONGEST_VALUE) for x in texts] if types.is_text(column.type) else texts


def marked(count: int, is_exact: bool) -> str:
    return f"{'' if is_exact else '~'}{count:,}"


def _spark(histogram: Counts | None) -> str:
    if histogram is None:
        return ""
    counts = histogram.counts.tolist()
    bars = "".join(_LEVELS[math.ceil(8 * count / max(counts))] for count in counts)
    return bars if histogram.is_exact else f"~{bars}"


def _top_values(profile: Profile) -> str:
    """Those that repeat, apart by line feeds, which no cell's text has."""
    values, counts, is_exact = profile.commonest(_TOP_VALUES)
    pairs = zip(value_texts(values.slice(0, int((counts > 1).sum()))), counts, strict=False)
    return "\n".join(f"{text} ({marked(count, is_exact)})" for text, count in pairs)


def _whole_items(items: str, room: int) -> str:
    listed = items.split("\n")
    while len(listed) > 1 and screen_width(", ".join(listed)) > room:
        listed.pop()
    return shortened(", ".join(listed), max(room, _LEAST_ROOM_FOR_TOP))


def _remarks(profiles: Mapping[str, Profile]) -> list[str]:
    remarks, is_exact = [], True
    for name, profile in profiles.items():
        histogram, subject = profile.histogram(_SPARK_BINS), subject_of(profile.type)
        if histogram and subject != "values":
            remarks.append(f"{readable(name)}: min, max and histogram are of its {subject}.")
        if profile.nans:
            remarks.append(f"{readable(name)}: {profile.nans:,} NaN, left out of min and max.")
        is_exact &= profile.is_distinct_exact and (histogram is None or histogram.is_exact)
        is_exact &= profile.frequent is None or not profile.frequent.slack
    return remarks if is_exact else [*remarks, APPROXIMATE]


def as_json(description: Description) -> dict[str, Any]:
    columns = [_column_json(name, profile) for name, profile in description.profiles.items()]
    return {"rows": description.rows, "columns": columns}


def _column_json(name: str, profile: Profile) -> dict[str, Any]:
    low, high = (None, None) if profile.extremes is None else _json_values(profile.extremes)
    top, spark = profile.commonest(_TOP_VALUES), profile.histogram(_SPARK_BINS)
    inexact = [] if profile.is_distinct_exact else ["distinct"]
    inexact += [key for key, x in (("top", top), ("histogram", spark)) if x and not x.is_exact]
    return {
        "name": name,
        "type": profile.type.name,
        "nulls": profile.nulls,
        "nans": profile.nans,
        "distinct": profile.distinct,
        "top": _json_counts("value", top),
        "range_of": subject_of(profile.type),
        "min": low,
        "max": high,
        "histogram": _json_counts("start", spark),
        "approximate": inexact,
    }


def _json_counts(label: str, found: Counts | None) -> list[dict[str, Any]]:
    pairs = zip(_json_values(found.labels), found.counts.tolist(), strict=True) if found else ()
    return [{label: value, "count": count} for value, count in pairs]


def _json_values(column: Column) -> list[Any]:
    """Decimals, NaN and the infinities are text, since JSON's numbers would not keep them."""
    if isinstance(column.type, types.Decimal):
        return list(value_texts(column))
    return [json.loads(text, parse_constant=str) for text in to_python(to_json(column))]
