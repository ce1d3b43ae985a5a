"""One column's profile as a bar chart."""

from __future__ import annotations

import math

from tabular.cli.layout import GAP, padded
from tabular.cli.profiling.reports import APPROXIMATE, marked, value_texts
from tabular.cli.terminal import counted, output_width, show
from tabular.column import Column
from tabular.column.to_python import to_python
from tabular.errors import SchemaError
from tabular.frame.cell_text import NULL, readable, screen_width
from tabular.functions.aggregate.sketches import Profile, subject_of

_BARS = 16
_EIGHTHS = " ▏▎▍▌▋▊▉"


def show_chart(name: str, profile: Profile) -> None:
    """Print a bar for each bin or, for text, for each of the commonest values."""
    subject, rest = subject_of(profile.type), profile.rows - profile.nulls
    if histogram := profile.histogram(_BARS):
        labels, counts, is_exact = histogram
        texts = _bin_labels(labels)
        heading = "by the start of each bin" if subject == "values" else f"its {subject}"
    elif profile.frequent is not None:
        labels, counts, is_exact = profile.commonest(_BARS)
        texts, heading = value_texts(labels), "commonest values"
    elif rest:
        raise SchemaError(f"column {name!r} is {profile.type}, which has nothing to draw")
    else:
        return show(f"{readable(name)}: no values, {counted(profile.nulls, 'null')}")
    bars = [(x, n, marked(n, is_exact)) for x, n in zip(texts, counts.tolist(), strict=True)]
    if subject == "values" and (others := rest - int(counts.sum())):
        bars.append(("(not finite)" if histogram else "(other)", others, marked(others, is_exact)))
    if profile.nulls:
        bars.append((NULL, profile.nulls, f"{profile.nulls:,}"))
    show(f"{readable(name)}: {heading}", "bold")
    _show_bars(bars, right=histogram is not None)
    if not is_exact:
        show(APPROXIMATE, "dim")


def _bin_labels(starts: Column) -> list[str]:
    """Floats get as few decimals as keep each within a hundredth of a bin."""
    if not getattr(starts.type, "is_float", False) or len(starts) < 2:
        return value_texts(starts)
    values = to_python(starts)
    decimals = 2 - math.floor(math.log10(values[1] - values[0]))
    if not -9 <= decimals <= 9:
        return value_texts(starts)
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
