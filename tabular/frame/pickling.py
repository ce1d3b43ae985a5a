"""A frame in a pickle: a version, its own rows as an Arrow stream, and its attrs.

Stored pickles call `restore` by this module's name, so neither may move.
"""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from tabular.column import Batch, Schema
from tabular.column.arrow import batch_from_arrow, batch_to_arrow
from tabular.errors import FormatError
from tabular.frame.eager import Frame

VERSION = 1


def reduce_frame(batch: Batch, schema: Schema) -> tuple[Any, ...]:
    rows, sink = batch_to_arrow(batch), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write_batch(rows)
    return restore, (VERSION, sink.getvalue().to_pybytes(), schema.attrs, schema.column_attrs)


def restore(version: int, *state: Any) -> Frame:
    if version != VERSION:
        reason = f"this frame was stored in version {version}; upgrade tabular to read it"
        raise FormatError("<pickle>", reason)
    stream, attrs, column_attrs = state
    try:
        batch = batch_from_arrow(pa.ipc.open_stream(stream).read_next_batch())
    except (pa.ArrowException, OSError, StopIteration) as error:
        raise FormatError("<pickle>", f"the frame's rows are damaged: {error}") from None
    return Frame._of(batch, Schema(batch.schema, attrs, column_attrs))
