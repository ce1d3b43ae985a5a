"""What a row group's statistics say of a column, as far as they can be trusted."""

from __future__ import annotations

import struct
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tabular.column import types
from tabular.dtypes import DataType, DType
from tabular.formats.conditions import Statistics


def statistics_of(
    chunk: pq.ColumnChunkMetaData, rows: int, kind: DataType, stored: pa.DataType
) -> Statistics:
    """The statistics of a column that is not nested."""
    found = chunk.statistics
    if found is None or chunk.physical_type == "INT96":
        return Statistics(kind, rows)
    if isinstance(kind, types.Timestamp):
        kind = types.Timestamp(getattr(stored, "unit", kind.unit), kind.tz)
    null_count = found.null_count if found.has_null_count else None
    if not found.has_min_max:
        return Statistics(kind, rows, null_count)
    # The raw bounds are exact; the others pass through Python's datetime, or pandas.
    lowest, highest = (_bound(raw, kind) for raw in (found.min_raw, found.max_raw))
    return Statistics(kind, rows, null_count, lowest, highest)


def _bound(raw: Any, kind: DataType) -> Any:
    match kind, raw:
        case DType(is_unsigned=True), int():
            return raw % 2 ** (8 * max(kind.itemsize, 4))
        case DType(is_float=True), bytes() if len(raw) == 2:
            return struct.unpack("<e", raw)[0]
        case types.Decimal(), bytes():
            return int.from_bytes(raw, "big", signed=True)
    return raw if isinstance(raw, bytes) == types.is_text(kind) else None
