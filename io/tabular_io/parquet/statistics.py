"""What a row group's statistics say of a column, as far as they can be trusted."""

from __future__ import annotations

import struct
from typing import Any

import pyarrow as pa

from tabular.column import types
from tabular.dtypes import DataType, DType
from tabular.formats.scan.pruning import Statistics
from tabular_io.parquet.footer import ChunkDetails, Footer

_SIGNED = {"INT32": "<i", "INT64": "<q", "FLOAT": "<f", "DOUBLE": "<d", "BOOLEAN": "?"}


def statistics_of(
    footer: Footer, chunk: ChunkDetails, physical: str, kind: DataType, stored: pa.DataType
) -> Statistics:
    """The statistics of a column that is not nested."""
    if isinstance(kind, types.Timestamp):
        kind = types.Timestamp(getattr(stored, "unit", kind.unit), kind.tz)
    places = chunk.lowest, chunk.highest
    code = _SIGNED.get(physical)
    if code and isinstance(kind, DType) and kind.is_unsigned:
        code = code.upper()
    elif code and min(places) < 0:
        # Older writers compared everything as signed, which is right only for these.
        places = chunk.signed_lowest, chunk.signed_highest
    lowest, highest = (_bound(footer.bytes_at(place), code, kind) for place in places)
    null_count = chunk.null_count if chunk.null_count >= 0 else None
    return Statistics(kind, chunk.values, null_count, lowest, highest)


def _bound(raw: bytes | None, code: str | None, kind: DataType) -> Any:
    if raw is None or types.is_text(kind):
        return None if code else raw
    if code is None and isinstance(kind, types.Decimal):
        return int.from_bytes(raw, "big", signed=True) if raw else None
    if code is None and isinstance(kind, DType) and kind.is_float:
        code = "<e"
    return struct.unpack(code, raw)[0] if code and len(raw) == struct.calcsize(code) else None
