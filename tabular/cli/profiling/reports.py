"""Profiles for a person, and as JSON. A tilde marks a figure that is approximate."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from tabular.cli.layout import GAP, grid_width, padded, show_grid
from tabular.cli.profiling.profiles import Histogram, Profile, profile_batches
from tabular.cli.profiling.values import subject_of
from tabular.cli.terminal import counted, one_line, output_width, progress, show
from tabular.column import Column, types
from tabular.column.to_python import to_python
from tabular.devices import CPU
from tabular.engine import running
from tabular.errors import SchemaError
from tabular.formats.protocol import run_pieces
from tabular.frame.cell_text import NULL, cell_text, escaped, readable, screen_width, shortened
from tabular.functions.formatting import to_json
from tabular.plan import nodes

_SPARK_BINS = 10
_CHART_BINS = 16
_TOP_VALUES = 5
_LONGEST_VALUE = 32
_LEAST_ROOM_FOR_TOP = 24
_LEVELS = " ▁▂▃▄▅▆▇█"
_EIGHTHS = " ▏▎▍▌▋▊▉"
_APPROXIMATE = "~ marks what is approximate."


class Description(NamedTuple):
    rows: int
    profiles: Mapping[str, Profile]


def describe(plan: nodes.Plan) -> Description:
    """The profiles of a plan's columns, from one pass over its rows."""
    total = plan.table.row_count if isinstance(plan, nodes.Scan) else None
    with progress("Describing", total) as advance:
        batches = run_pieces(running.stream(plan, CPU))
        return Description(*profile_batches(batches, dict(plan.schema), advance))


def show_description(title: str, description: Description) -> None:
    """Print a line for each column. Top values that do not fit there get lines of their own."""
    rows, profiles = description
    show(f"{one_line(title)}: {counted(rows, 'row')}, {counted(len(profiles), 'column')}")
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
    distinct = _marked(profile.distinct_count, profile.distinct.is_exact)
    ends = ["", ""] if profile.extremes is None else _texts(profile.extremes)
    kind, nulls = escaped(profile.type.name), f"{profile.nulls:,}"
    return [readable(name), kind, nulls, distinct, *ends, _spark(profile.histogram(_SPARK_BINS))]


def _texts(column: Column) -> list[str]:
    texts = [cell_text(column, row) or NULL for row in range(len(column))]
    return [shortened(x, _LONGEST_VALUE) for x in texts] if types.is_text(column.type) else texts


def _marked(count: int, is_exact: bool) -> str:
    return f"{'' if is_exact else '~'}{count:,}"


def _spark(histogram: Histogram | None) -> str:
    if histogram is None:
        return ""
    counts = histogram.counts.tolist()
    bars = "".join(_LEVELS[math.ceil(8 * count / max(counts))] for count in counts)
    return bars if histogram.is_exact else f"~{bars}"


def _top_values(profile: Profile) -> str:
    """Those that repeat, apart by line feeds, which no cell's text has."""
    if profile.frequent is None:
        return ""
    values, counts = profile.frequent.commonest(_TOP_VALUES)
    pairs = zip(_texts(values), counts.tolist(), strict=True)
    is_exact = not profile.frequent.slack
    return "\n".join(f"{text} ({_marked(count, is_exact)})" for text, count in pairs if count > 1)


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
        is_exact &= profile.distinct.is_exact and (histogram is None or histogram.is_exact)
        is_exact &= profile.frequent is None or not profile.frequent.slack
    return remarks if is_exact else [*remarks, _APPROXIMATE]


def show_chart(name: str, profile: Profile) -> None:
    """Print a bar for each bin or, for text, for each of the commonest values."""
    subject, rest = subject_of(profile.type), profile.rows - profile.nulls
    if histogram := profile.histogram(_CHART_BINS):
        labels, counts, is_exact = histogram
        texts = _bin_labels(labels)
        heading = "by the start of each bin" if subject == "values" else f"its {subject}"
    elif profile.frequent is not None:
        labels, counts = profile.frequent.commonest(_CHART_BINS)
        texts, heading, is_exact = _texts(labels), "commonest values", not profile.frequent.slack
    elif rest:
        raise SchemaError(f"column {name!r} is {profile.type}, which has nothing to draw")
    else:
        return show(f"{readable(name)}: no values, {counted(profile.nulls, 'null')}")
    bars = [(x, n, _marked(n, is_exact)) for x, n in zip(texts, counts.tolist(), strict=True)]
    if subject == "values" and (others := rest - int(counts.sum())):
        bars.append(("(not finite)" if histogram else "(other)", others, _marked(others, is_exact)))
    if profile.nulls:
        bars.append((NULL, profile.nulls, f"{profile.nulls:,}"))
    show(f"{readable(name)}: {heading}", "bold")
    _show_bars(bars, right=histogram is not None)
    if not is_exact:
        show(_APPROXIMATE, "dim")


def _bin_labels(starts: Column) -> list[str]:
    """Floats get as few decimals as keep each within a hundredth of a bin."""
    if not getattr(starts.type, "is_float", False) or len(starts) < 2:
        return _texts(starts)
    values = to_python(starts)
    decimals = 2 - math.floor(math.log10(values[1] - values[0]))
    if not -9 <= decimals <= 9:
        return _texts(starts)
    return [f"{value:.{max(decimals, 0)}f}" for value in values]


def _show_bars(bars: list[tuple[str, int, str]], right: bool) -> None:
    label_width = max(screen_width(label) for label, _, _ in bars)
    count_width = max(len(text) for _, _, text in bars)
    room = max(min(output_width() - label_width - count_width - 2 * len(GAP) - 1, 50), 1)
    highest = max(count for _, count, _ in bars)
    for label, count, text in bars:
        full, part = divmod(math.ceil(8 * room * count / highest), 8)
        cells = [padded(label, label_width, right), text.rjust(count_width)]
        show(GAP.join([*cells, "█" * full + _EIGHTHS[part]]).rstrip())


def as_json(description: Description) -> dict[str, Any]:
    columns = [_column_json(name, profile) for name, profile in description.profiles.items()]
    return {"rows": description.rows, "columns": columns}


def _column_json(name: str, profile: Profile) -> dict[str, Any]:
    low, high = (None, None) if profile.extremes is None else _json_values(profile.extremes)
    inexact = [] if profile.distinct.is_exact else ["distinct"]
    top, bins = [], []
    if profile.frequent is not None:
        top = _json_counts("value", *profile.frequent.commonest(_TOP_VALUES))
        inexact += ["top"] if profile.frequent.slack else []
    if histogram := profile.histogram(_SPARK_BINS):
        bins = _json_counts("start", histogram.starts, histogram.counts)
        inexact += [] if histogram.is_exact else ["histogram"]
    return {
        "name": name,
        "type": profile.type.name,
        "nulls": profile.nulls,
        "nans": profile.nans,
        "distinct": profile.distinct_count,
        "top": top,
        "range_of": subject_of(profile.type),
        "min": low,
        "max": high,
        "histogram": bins,
        "approximate": inexact,
    }


def _json_counts(label: str, values: Column, counts: Any) -> list[dict[str, Any]]:
    pairs = zip(_json_values(values), counts.tolist(), strict=True)
    return [{label: value, "count": count} for value, count in pairs]


def _json_values(column: Column) -> list[Any]:
    """Decimals, NaN and the infinities are text, since JSON's numbers would not keep them."""
    if isinstance(column.type, types.Decimal):
        return list(_texts(column))
    return [json.loads(text, parse_constant=str) for text in to_python(to_json(column))]
