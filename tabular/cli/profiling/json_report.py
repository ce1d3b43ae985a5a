"""Profiles as JSON."""

from __future__ import annotations

import json
from typing import Any

from tabular.cli.profiling.profiles import ColumnProfile, Counts
from tabular.cli.profiling.reports import (
    TOP_VALUES,
    Description,
    value_texts,
)
from tabular.column import Column, types
from tabular.column.to_python import to_python
from tabular.functions.aggregate.histogram import subject_of
from tabular.text.formatting import to_json


def as_json(description: Description) -> dict[str, Any]:
    columns = [_column_json(name, profile) for name, profile in description.profiles.items()]
    return {"rows": description.rows, "columns": columns}


def _column_json(name: str, profile: ColumnProfile) -> dict[str, Any]:
    low, high = (None, None) if profile.extremes is None else _json_values(profile.extremes)
    top = profile.frequent.head(TOP_VALUES) if profile.frequent else None
    inexact = [] if profile.is_distinct_exact else ["distinct"]
    inexact += [
        key for key, x in (("top", top), ("histogram", profile.spark)) if x and not x.is_exact
    ]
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
        "histogram": _json_counts("start", profile.spark),
        "approximate": inexact,
    }


def _json_counts(label: str, found: Counts | None) -> list[dict[str, Any]]:
    pairs = zip(_json_values(found.labels), found.counts, strict=True) if found else ()
    return [{label: value, "count": count} for value, count in pairs]


def _json_values(column: Column) -> list[Any]:
    """Decimals, NaN and the infinities are text, since JSON's numbers would not keep them."""
    if isinstance(column.type, types.Decimal):
        return list(value_texts(column))
    return [json.loads(text, parse_constant=str) for text in to_python(to_json(column))]
