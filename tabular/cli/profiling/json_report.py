"""Profiles as JSON."""

from __future__ import annotations

import json
from typing import Any

from tabular.cli.profiling.profiles import ColumnProfile
from tabular.cli.profiling.reports import (
    SPARK_BINS,
    TOP_VALUES,
    Description,
    value_texts,
)
from tabular.cli.profiling.values import subject_of
from tabular.column import Column, types
from tabular.column.to_python import to_python
from tabular.text.formatting import to_json


def as_json(description: Description) -> dict[str, Any]:
    columns = [_column_json(name, profile) for name, profile in description.profiles.items()]
    return {"rows": description.rows, "columns": columns}


def _column_json(name: str, profile: ColumnProfile) -> dict[str, Any]:
    low, high = (None, None) if profile.extremes is None else _json_values(profile.extremes)
    inexact = [] if profile.distinct.is_exact else ["distinct"]
    top, bins = [], []
    if profile.frequent is not None:
        top = _json_counts("value", *profile.frequent.commonest(TOP_VALUES))
        inexact += ["top"] if profile.frequent.slack else []
    if histogram := profile.histogram(SPARK_BINS):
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
        return list(value_texts(column))
    return [json.loads(text, parse_constant=str) for text in to_python(to_json(column))]
