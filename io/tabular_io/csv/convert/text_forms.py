"""Choosing, from a sample, which text columns are repetitive enough for a dictionary."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from tabular.column import types
from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.csv.convert.column_builder import TextForm
from tabular_io.csv.inference.column_plans import ColumnPlan
from tabular_io.csv.scanner.csv_scanner import Cells, CsvBlock
from tabular_io.csv.sniffer.csv_source import CsvSource

_LEAST_SAMPLE_ROWS = 32
_MOST_ENTRIES = 1 << 22
# What the dictionaries of a stream may hold together. Their tables take several times as much.
_STREAM_ENTRIES, _STREAM_BYTES = 1 << 19, 1 << 24


def text_forms(
    source: CsvSource,
    sample: Callable[[Workspace], CsvBlock],
    plans: Mapping[int, ColumnPlan],
    rows: int,
    streaming: bool,
) -> dict[int, TextForm]:
    """The forms of text columns of about so many rows. One with no form is sized as it fills."""
    columns = [c for c, plan in plans.items() if types.is_text(plan.type) and not plan.is_void]
    if rows < thresholds.csv_least_encoded_rows or not columns:
        return {}
    from tabular_io.csv.convert.dictionary import Dictionary

    most_entries, most_bytes = min(rows // 4, _MOST_ENTRIES), source.stop
    if streaming:
        most_entries = min(most_entries, _STREAM_ENTRIES // len(columns))
        most_bytes = _STREAM_BYTES // len(columns)
    forms = {}
    with (space := Workspace()).scope():
        cells = sample(space).cells
        for column in columns:
            sizes = _sizes(cells, column)
            form = TextForm(0 if streaming else 1.1 * int(sizes.sum()) / max(cells.rows, 1) + 1)
            if cells.rows >= _LEAST_SAMPLE_ROWS:
                dictionary = Dictionary(plans[column].type, most_entries, most_bytes)
                codes = dictionary.number(cells, column, sizes > 0)
                if not dictionary.abandoned and _likely_distinct(codes) <= most_entries:
                    form = form._replace(dictionary=dictionary)
            forms[column] = form
    return forms


def _sizes(cells: Cells, column: int) -> Array:
    picked = slice(column, cells.rows * cells.stride, cells.stride)
    sizes: Array = cells.after[picked] - cells.before[picked] - 1
    return sizes


def _likely_distinct(codes: Array) -> float:
    """Chao's estimate for the whole column, from the values that a sample has once and twice."""
    counts = np.bincount(codes)
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    if twice < 3 and once > len(codes) // 8:
        return float("inf")
    return len(counts) + once * (once - 1) / (2 * (twice + 1))
