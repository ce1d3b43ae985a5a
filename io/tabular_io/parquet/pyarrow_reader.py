"""pyarrow's Parquet reader, whichever settings its version has."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tabular.errors import LimitError


def open_reader(
    source: pa.NativeFile, name: str, nesting: int, **settings: Any
) -> pq.ParquetReader:
    """A reader of schemas up to so many levels deep. `name` is the file's, for messages."""
    reader = pq.ParquetReader()
    # The attrs are one string of the footer, which by default may have only 100 MB.
    settings["thrift_string_size_limit"] = min(source.size() + 1, 2**31 - 1)
    try:
        # A list takes two levels of a Parquet schema.
        reader.open(source, schema_depth_limit=2 * nesting + 8, **settings)
    except TypeError as error:
        if "schema_depth_limit" not in str(error):
            raise
        reader.open(source, **settings)  # an older pyarrow, which has no such setting
    except (OSError, pa.ArrowException) as error:
        if "too deeply nested" not in str(error):
            raise
        raise LimitError(
            f"{name}: its nesting is past the limit of {nesting:,} levels; "
            "raise it with limits=tb.Limits(nesting=...)"
        ) from None
    return reader
