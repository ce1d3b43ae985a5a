"""Our own metadata: versioned JSON that restores the types and attrs that a format lacks."""

from __future__ import annotations

import json
from typing import Any

from tabular.column import Schema
from tabular.column.arrow_attrs import decode_attrs, encode_attrs
from tabular.errors import FormatError, SchemaError
from tabular.formats.storage.file import File

#: The name of the attribute or the entry that holds it.
KEY = "tabular"
VERSION = 1


def dump(metadata: dict[str, Any]) -> str:
    return json.dumps({"version": VERSION, **metadata}, separators=(",", ":"))


def parse(file: File, text: Any) -> dict[str, Any]:
    """What `dump` was given. A newer version is refused: it may give the values another meaning."""
    try:
        metadata: dict[str, Any] = json.loads(text)
        version = metadata["version"]
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise damaged(file, error) from error
    if version != VERSION:
        reason = f"tabular's metadata is of version {version!r:.20}, and this release reads up to"
        raise FormatError(file.name, f"{reason} {VERSION}; upgrade tabular to read it")
    return metadata


def schema_metadata(schema: Schema) -> dict[str, Any]:
    return {
        "columns": [[name, kind.name] for name, kind in schema.items()],
        "attrs": encode_attrs(schema.attrs),
        "column_attrs": {name: encode_attrs(x) for name, x in schema.column_attrs.items() if x},
    }


def read_schema(file: File, metadata: dict[str, Any]) -> Schema:
    """The inverse of `schema_metadata`."""
    try:
        noted = {name: decode_attrs(x) for name, x in metadata["column_attrs"].items()}
        columns = [(str.__str__(name), kind) for name, kind in metadata["columns"]]
        return Schema(columns, decode_attrs(metadata["attrs"]), noted)
    except (ValueError, TypeError, LookupError, AttributeError, SchemaError) as error:
        raise damaged(file, error) from error


def damaged(file: File, cause: object) -> FormatError:
    return FormatError(file.name, f"tabular's metadata in it is damaged: {cause}")
