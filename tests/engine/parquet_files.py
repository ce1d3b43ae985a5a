"""Parquet files for the engine's tests: small row groups, and statistics that are wrong."""

import pyarrow as pa
import pyarrow.parquet as pq

import tabular as tb


def scan_of(path, group_rows=100, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=group_rows)
    return tb.scan(path)


def with_footer_bytes(path, old, new):
    """A scan of a file, once some bytes in its footer have been replaced."""
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    assert old in data[start:] and len(old) == len(new)
    path.write_bytes(data[:start] + data[start:].replace(old, new))
    return tb.scan(path)


def with_bound(path, true, stated):
    """A scan of a file whose statistics give another bound for an int64 column."""
    return with_footer_bytes(path, *(x.to_bytes(8, "little", signed=True) for x in (true, stated)))
