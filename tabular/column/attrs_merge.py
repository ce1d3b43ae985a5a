"""Metadata merging: a table made from several keeps the attrs on which its parts agree."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tabular.column import types
from tabular.column.schema import Schema
from tabular.errors import TabularWarning

Attrs = Mapping[str, Any]

#: A column's attrs that hold another program's description of its values. Each has the column's
#: `type` as it was read, and is void once that changes.
EXTENSION, FEATURE = "arrow.extension", "huggingface.feature"
GEOMETRY, GEO_EXTENT = "geoparquet.column", "geoparquet.extent"
DESCRIPTIONS = (EXTENSION, FEATURE, GEOMETRY, GEO_EXTENT)

_UNIT_OR_AXIS = re.compile(
    r"(.*[\W_])?(b?units?|axis|axes|calendar|scale_factor|add_offset)([\W_].*)?", re.IGNORECASE
)


def is_unit_or_axis(name: str, value: Any) -> bool:
    """Whether an attr says what the numbers mean: by its name, or by being an array of numbers."""
    if isinstance(value, list | tuple):
        is_axis = bool(value) and all(type(item) in (int, float) for item in value)
    else:
        is_axis = bool(getattr(value, "ndim", 0))
    return is_axis or bool(_UNIT_OR_AXIS.fullmatch(str(name)))


def are_equal(a: Any, b: Any) -> bool:
    """Equality of attrs, in which arrays are compared whole and NaN equals NaN."""
    if a is b:
        return True
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return a.keys() == b.keys() and all(are_equal(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(are_equal, a, b))
    try:
        x, y = np.asarray(a), np.asarray(b)
        return x.shape == y.shape and bool(((x == y) | ((x != x) & (y != y))).all())
    except (TypeError, ValueError):  # an attr may be any object
        return False


def merge_attrs(parts: Sequence[Attrs], owner: str | None, stacked: bool = True) -> dict[str, Any]:
    """The attrs that do not differ. Dropping a unit or an axis warns, if there is an `owner`.

    A unit, an axis or a description of `stacked` parts must be in all of them, or it would label
    the others' rows.
    """
    merged = {}
    for name in dict.fromkeys(name for part in parts for name in part):
        first, *rest = (part[name] for part in parts if name in part)
        others = [value for value in rest if not are_equal(first, value)]
        matters = is_unit_or_axis(name, first) or name in DESCRIPTIONS
        if not others and not (matters and stacked and len(rest) + 1 < len(parts)):
            merged[name] = first
        elif matters and owner and not _is_dispensable(name, first):
            other = _show(others[0]) if others else "missing"
            message = (
                f"the attr {name!r} of {owner} is dropped, since it is {_show(first)} in one part "
                f"and {other} in another; the values are not converted"
            )
            warnings.warn(message, TabularWarning, stacklevel=2)
    return merged


def _is_dispensable(name: str, value: Any) -> bool:
    """Whether the values mean the same without a description: bounds, or a bare mark like UUID."""
    if name == EXTENSION and isinstance(value, Mapping):
        return value.get("metadata") == ""
    return name == GEO_EXTENT


def stack_attrs(
    kinds: Mapping[str, Any],
    parts: Iterable[Schema],
    owner: str,
    shown: Mapping[str, str] | None = None,
) -> Schema:
    """A schema of these types, with the attrs of the parts put end to end.

    `shown` has the user's names for the columns, where they are not their own.
    """
    parts = list(parts)
    notes = {}
    for name in dict.fromkeys(name for part in parts for name in part.column_attrs):
        # A part with no values in a column has none to be mislabelled.
        found = [
            part.column_attrs.get(name, {})
            for part in parts
            if name in part.column_attrs or part.get(name, types.null) is not types.null
        ]
        if merged := merge_attrs(found, f"column {(shown or {}).get(name, name)!r}"):
            notes[name] = merged
    return Schema(kinds, merge_attrs([x.attrs for x in parts if x or x.attrs], owner), notes)


def join_attrs(left: Attrs, right: Attrs, owner: str | None = None) -> dict[str, Any]:
    """The attrs of two sides. The left one's win, but a unit or an axis must not differ."""
    own = {
        name: x
        for name, x in left.items()
        if not (is_unit_or_axis(name, x) or name in DESCRIPTIONS)
    }
    return merge_attrs([left, right], owner, stacked=False) | own


def _show(value: Any) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else f"{text[:59]}…"
