"""The one bridge to Arrow: columns, batches and schemas, both ways, exactly.

Importing this module loads pyarrow, so do it inside the call that needs it. It never loads pandas.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from tabular.column.arrow_export import export
from tabular.column.arrow_foreign import share_out
from tabular.column.arrow_import import Importer
from tabular.column.arrow_pandas import range_index, read_periods
from tabular.column.arrow_types import (
    field_from_arrow as field_from_arrow,
    schema_from_arrow as schema_from_arrow,
    schema_to_arrow as schema_to_arrow,
    type_from_arrow as type_from_arrow,
    type_to_arrow as type_to_arrow,
)
from tabular.column.batch import Batch
from tabular.column.concat import concat
from tabular.column.layouts import Column, nulls
from tabular.column.schema import Schema
from tabular.devices.pool import parallel_map
from tabular.errors import LimitError, SchemaError


def to_arrow(column: Column) -> pa.Array:
    """The column as an Arrow array of the type in which it is stored."""
    return export(column, type_to_arrow(column.type))


def from_arrow(array: pa.Array | pa.ChunkedArray, field: pa.Field | None = None) -> Column:
    """A column that shares the array's memory where it can. The array is validated first."""
    kind = type_from_arrow(array.type) if field is None else field_from_arrow(field)[0]
    chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
    return concat(list(map(Importer(kind).convert, chunks)) or [nulls(kind, 0)])


def batch_to_arrow(batch: Batch, schema: Schema | None = None) -> pa.RecordBatch:
    """The batch as an Arrow record batch that carries the attrs of `schema`."""
    stored = schema_to_arrow(batch.schema if schema is None else schema, rows=len(batch))
    return export_batch(batch, stored)


def export_batch(batch: Batch, stored: pa.Schema) -> pa.RecordBatch:
    """The batch as a record batch of a schema that `schema_to_arrow` gave."""

    def exported(field: pa.Field) -> pa.Array:
        with naming_column(field.name):
            return export(batch[field.name], field.type)

    if not len(stored):
        rows = pa.Array.from_buffers(pa.struct([]), len(batch), [None], children=[])
        return pa.RecordBatch.from_struct_array(rows).replace_schema_metadata(stored.metadata)
    return pa.RecordBatch.from_arrays(list(map(exported, stored)), schema=stored)


def batch_from_arrow(data: pa.RecordBatch | pa.Table) -> Batch:
    """The columns of a record batch or table, named and typed as by `schema_from_arrow`."""
    schema = schema_from_arrow(data.schema)

    def imported(numbered: tuple[int, str]) -> Column:
        position, name = numbered
        with naming_column(name):
            return from_arrow(data.column(position), data.schema.field(position))

    columns = parallel_map(imported, enumerate(schema))
    return Batch(dict(zip(schema, columns, strict=True)), data.num_rows)


def table_from_arrow(table: pa.Table) -> tuple[Batch, Schema]:
    """Another program's table, with what its metadata says of the columns applied."""
    schema, columns = schema_from_arrow(table.schema), batch_from_arrow(table).columns
    notes, metadata, rows = schema.column_attrs, table.schema.metadata, table.num_rows
    for name, field in zip(schema, table.schema, strict=True):
        if periods := read_periods(field):
            with naming_column(name):
                columns[name] = periods.decode(columns[name])
            notes[name] = {**notes.get(name, {}), **periods.attrs}
    if index := range_index(schema, metadata, rows, "the table"):
        columns[index.name] = index.at(np.arange(rows))
    batch = Batch(columns, rows)
    return batch, share_out(Schema(batch.schema, schema.attrs, notes), metadata, rows)


def table_of(data: Any) -> pa.Table:
    """Any table that speaks Arrow's C interface, as pyarrow's. `pa.table` would load pandas."""
    if isinstance(data, pa.Table):
        return data
    try:
        if hasattr(data, "__arrow_c_stream__"):
            return pa.RecordBatchReader.from_stream(data).read_all()
        if hasattr(data, "__arrow_c_array__"):
            return pa.Table.from_batches([pa.record_batch(data)])
    except pa.ArrowException as error:
        raise SchemaError(f"cannot take this {type(data).__name__} as a table: {error}") from error
    raise SchemaError(
        f"a {type(data).__name__} is not an Arrow table: it has no __arrow_c_stream__"
    )


@contextmanager
def naming_column(name: str) -> Iterator[None]:
    """Put a column's name before any complaint about its values."""
    try:
        yield
    except (SchemaError, LimitError) as error:
        raise type(error)(f"column {name!r}: {error}") from None
    except MemoryError:
        raise LimitError(f"column {name!r} does not fit in memory") from None
