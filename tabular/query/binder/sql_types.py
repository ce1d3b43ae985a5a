"""SQL type names: our own, and DuckDB's where they do not clash with ours."""

from __future__ import annotations

from collections.abc import Sequence

from tabular import dtypes
from tabular.column import types
from tabular.dtypes import DataType
from tabular.errors import SchemaError, suggestion

_SPELLINGS: dict[DataType, str] = {
    dtypes.bool_: "boolean, logical",
    dtypes.int8: "tinyint, int1",
    dtypes.int16: "smallint, short, int2",
    dtypes.int32: "integer, int, signed, int4",
    dtypes.int64: "bigint, long",
    dtypes.uint8: "utinyint",
    dtypes.uint16: "usmallint",
    dtypes.uint32: "uinteger",
    dtypes.uint64: "ubigint",
    dtypes.float32: "float, real, float4",
    dtypes.float64: "double, double precision, float8",
    types.Decimal(18, 3): "decimal, numeric, dec",
    types.string: "varchar, string, text, char, character, character varying, nvarchar, bpchar"
    ", json",
    types.binary: "blob, binary, varbinary, bytea",
    types.date: "date",
    types.time: "time, time without time zone",
    types.Timestamp("s"): "timestamp_s",
    types.Timestamp("ms"): "timestamp_ms",
    types.Timestamp("us"): "timestamp, datetime, timestamp_us, timestamp without time zone",
    types.Timestamp("ns"): "timestamp_ns",
    types.Timestamp("us", "UTC"): "timestamptz, timestamp with time zone",
    types.Duration("us"): "interval, duration",
}
TYPES: dict[str, DataType] = {
    **dtypes.BY_NAME,
    **{name: kind for kind, names in _SPELLINGS.items() for name in names.split(", ")},
}
_FLOAT32_BITS = 24


def named_type(name: str, sizes: Sequence[int] = ()) -> DataType:
    """The type with this name and these numbers in parentheses.

    >>> named_type("numeric", [5]), named_type("int8"), named_type("varchar", [10])
    (decimal(5, 0), int8, string)
    """
    if name not in TYPES:
        raise SchemaError(f"no type {name!r}{suggestion(name, TYPES)}")
    kind = TYPES[name]
    if not sizes or (kind is types.string and len(sizes) == 1):
        return kind
    if isinstance(kind, types.Decimal) and len(sizes) <= 2:
        return types.Decimal(*sizes)
    if name == "float" and len(sizes) == 1:
        return dtypes.float32 if sizes[0] <= _FLOAT32_BITS else dtypes.float64
    if name == "timestamp" and len(sizes) == 1:
        for unit, ticks in types.TICKS_PER_SECOND.items():
            if sizes[0] < len(str(ticks)):
                return types.Timestamp(unit)
    raise SchemaError(f"there is no type {name}({', '.join(map(str, sizes))})")
