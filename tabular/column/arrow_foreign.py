"""GeoParquet's and Hugging Face's metadata, kept true through the verbs.

Each is one JSON document about all the columns. A read shares it out among the columns' attrs,
which follow a rename and are dropped with a computed column. A write puts it together again.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pyarrow as pa

from tabular.column.attrs_merge import FEATURE, GEO_EXTENT, GEOMETRY
from tabular.column.schema import Schema

GEO, HUGGING_FACE = "geo", "huggingface"
#: The table's attr that lists the documents which have been shared out.
SHARED_OUT = "tabular.shared_out"
# These parts of a geometry's entry tell of one set of rows.
_OF_THE_ROWS = ("bbox", "geometry_types", "covering")
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)


def described(schema: Schema, name: str, attr: str) -> Mapping[str, Any] | None:
    """A column's attr that describes its values, unless the column has changed type since."""
    found = schema.column_attrs.get(name, {}).get(attr)
    return found if isinstance(found, Mapping) and found.get("type") == schema[name].name else None


def share_out(schema: Schema, metadata: Mapping[bytes, bytes] | None, rows: int) -> Schema:
    """The schema of a table of so many rows, with each column's part of the documents."""
    for key, split in (GEO, _split_geo), (HUGGING_FACE, _split_features):
        if metadata and (text := metadata.get(key.encode())):
            with suppress(*_MALFORMED):  # then it is an attr like any other
                notes = {name: dict(own) for name, own in schema.column_attrs.items()}
                for name, attr, entry in split(json.loads(text), rows):
                    if name in schema:
                        notes.setdefault(name, {})[attr] = {"type": schema[name].name, **entry}
                done = (*schema.attrs.get(SHARED_OUT, ()), key)
                schema = Schema(schema, {**schema.attrs, SHARED_OUT: done}, notes)
    return schema


def _split_geo(document: Any, rows: int) -> list[tuple[str, str, dict[str, Any]]]:
    parts = []
    for name, entry in document["columns"].items():
        extent = {key: entry.pop(key) for key in _OF_THE_ROWS if key in entry}
        is_primary = name == document["primary_column"]
        parts.append((name, GEOMETRY, {"entry": entry, "is_primary": is_primary}))
        parts.append((name, GEO_EXTENT, {"entry": extent, "rows": rows}))
        if "covering" in extent:  # a column of boxes
            parts.append((_covering(extent), GEO_EXTENT, {"entry": {}, "rows": rows}))
    return parts


def _covering(entry: Any) -> str:
    return str(entry["covering"]["bbox"]["xmin"][0])


def _split_features(document: Any, rows: int) -> list[tuple[str, str, dict[str, Any]]]:
    features = document["info"]["features"].items()
    return [(name, FEATURE, {"entry": x}) for name, x in features if not _is_value(x)]


def _is_value(feature: Any) -> bool:
    """Whether a feature says no more than the column's type does."""
    return isinstance(feature, dict) and feature.get("_type") == "Value"


def put_together(schema: Schema, rows: int | None) -> tuple[dict[str, Any], dict[str, str]]:
    """The table's other attrs, and the documents as they are true of so many of its rows."""
    attrs, documents = dict(schema.attrs), {}
    shared_out = attrs.pop(SHARED_OUT, ())
    for key, attr, join in (GEO, GEOMETRY, _join_geo), (HUGGING_FACE, FEATURE, _join_features):
        found = {name: described(schema, name, attr) for name in schema.column_attrs}
        if (own := {name: x for name in schema if (x := found.get(name))}) or key in shared_out:
            text = attrs.pop(key, "{}")
            with suppress(*_MALFORMED):
                if document := join(schema, original := json.loads(text), own, rows):
                    documents[key] = text if document == original else json.dumps(document)
    return attrs, documents


def _join_geo(schema: Schema, original: Any, own: Mapping[str, Any], rows: int | None) -> Any:
    def extent(name: str) -> dict[str, Any] | None:
        found = described(schema, name, GEO_EXTENT)
        return dict(found["entry"]) if found and found["rows"] == rows else None

    columns = {}
    for name, found in own.items():
        # No geometry types means that they are not known.
        entry = columns[name] = {**found["entry"], "geometry_types": [], **(extent(name) or {})}
        if "covering" in entry and extent(_covering(entry)) is None:
            del entry["covering"]
    primary = max(own, key=lambda name: own[name]["is_primary"], default=None)
    return own and {"version": "1.1.0", **original, "primary_column": primary, "columns": columns}


def _join_features(schema: Schema, original: Any, own: Mapping[str, Any], rows: int | None) -> Any:
    from tabular.column.arrow_types import type_from_arrow

    info, features = original.get("info", {}), {}
    for name, kind in schema.items():
        if name in own:
            features[name] = own[name]["entry"]
        elif _is_value(feature := info.get("features", {}).get(name)):
            with suppress(ValueError):  # its reader works out those that are left out
                if type_from_arrow(pa.type_for_alias(feature["dtype"])) == kind:
                    features[name] = feature
    # The rest, such as a fingerprint, is of the rows that were read.
    return features and {"info": {**info, "features": features}}
