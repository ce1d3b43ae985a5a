"""Table functions: the file readers, with DuckDB's settings, and `range` and `generate_series`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tabular import dtypes
from tabular.column import Batch, FixedColumn, Schema
from tabular.errors import SchemaError
from tabular.formats.protocol import Morsel, Request, Table
from tabular.memory.workspace import Workspace
from tabular.plan.nodes import Plan
from tabular.query.binder.scope import Statement
from tabular.query.binder.sql_types import TYPES

#: The format that each table function reads; None is whichever the file is.
READERS = {
    "read": None,
    **dict.fromkeys(("read_csv", "read_csv_auto"), "csv"),
    **dict.fromkeys(("read_excel", "read_xlsx"), "excel"),
    **dict.fromkeys(("read_json", "read_json_auto"), "json"),
    **dict.fromkeys(("read_ndjson", "read_ndjson_auto"), "jsonl"),
    **dict.fromkeys(("read_parquet", "parquet_scan", "delta_scan"), "parquet"),
    **{f"read_{x}": x for x in ("arrow", "tfrecord", "hdf5", "onnx", "numpy", "safetensors")},
    **{f"read_{x}": x for x in ("netcdf", "zarr", "files", "lines", "webdataset")},
}
_OUR_NAMES = {"delim": "sep", "delimiter": "sep", "separator": "sep", "skip": "skip_rows"}
_OUR_NAMES |= {"nullstr": "null_values", "decimal_separator": "decimal", "types": "schema"}
_OUR_NAMES |= {"sheet": "key", "column_names": "names"}
#: A format checks its own settings.
_COMMON_SETTINGS: dict[str, tuple[type, str]] = {
    **dict.fromkeys(("format", "key", "on_error", "source_column"), (str, "text")),
    "schema": (dict, "written as {'column': 'type'}"),
    "columns": (list, "a list of names; give their types with schema"),
    "lossy": (bool, "true or false"),
    "shards": (int, "a whole number"),
}
_MORSEL_ROWS = 1 << 17


def open_file(reader: str, source: Any, settings: Mapping[str, Any], statement: Statement) -> Plan:
    from tabular.frame import read_scan

    paths = source if isinstance(source, list) else [source]
    if not all(isinstance(path, str) for path in paths):
        raise SchemaError(f"{reader} needs the name of a file, or a list of them")
    settings, format = our_settings(settings), READERS[reader]
    if isinstance(schema := settings.get("schema"), dict):
        settings["schema"] = {name: TYPES.get(str(x).lower(), x) for name, x in schema.items()}
    if format and "format" in settings:
        raise SchemaError(f"{reader} takes no format; use read(..., format => ...)")
    if spare := settings.keys() & {"source", "limits"}:
        raise SchemaError(f"{spare.pop()} cannot be set from SQL")
    settings.setdefault("format", format)
    return read_scan.scan(
        source, cluster=statement.cluster, limits=statement.limits, **settings
    )._plan


def our_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    ours = {_OUR_NAMES.get(name, name): value for name, value in settings.items()}
    if len(ours) < len(settings):
        raise SchemaError("one setting is given under two names")
    if "cluster" in ours:  # the text of a query never chooses where its rows are sent
        raise SchemaError("cluster cannot be set from SQL")
    for name, (kind, described) in _COMMON_SETTINGS.items():
        if name in ours and not isinstance(ours[name], kind):
            raise SchemaError(f"{name} must be {described}")
    return ours


class RangeTable(Table):
    """Whole numbers up to a stop, which `generate_series` includes and `range` does not."""

    def __init__(self, name: str, bounds: Sequence[int]) -> None:
        if not 1 <= len(bounds) <= 3 or 0 in bounds[2:]:
            raise SchemaError(f"write {name}([start, ]stop[, step]), with a step that is not 0")
        start, stop, step = [*[0] * (len(bounds) == 1), *bounds, 1][:3]
        stop += (name == "generate_series") * (1 if step > 0 else -1)
        self.name, self._start, self._step = name, start, step
        self._count = max(0, -((start - stop) // step))

    @property
    def schema(self) -> Schema:
        return Schema({self.name: dtypes.int64})

    @property
    def row_count(self) -> int:
        return self._count

    def morsels(self, request: Request) -> Iterator[Morsel]:
        for row in range(0, self._count, _MORSEL_ROWS):
            yield partial(self._rows, row, min(_MORSEL_ROWS, self._count - row), request)

    def _rows(self, first: int, count: int, request: Request, workspace: Workspace) -> Batch:
        values = np.arange(count) * self._step + (self._start + first * self._step)
        batch = Batch({self.name: FixedColumn(dtypes.int64, values)})
        return batch if request.columns is None else batch.select(request.columns)
