"""Parquet as other programs write it, with row groups and pages of a few rows."""

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq


def _group_rows(table, chance):
    return len(table) // chance.choice([7, 3, 2]) + 1


def _pyarrow(table, path, chance):
    pq.write_table(
        table,
        path,
        row_group_size=_group_rows(table, chance),
        data_page_size=chance.choice([1, 200]),
        write_batch_size=chance.choice([5, 33]),
        use_dictionary=[name for name in table.column_names if chance.random() < 0.6],
        # A dictionary that outgrows this gives way to plain pages within its column chunk.
        dictionary_pagesize_limit=chance.choice([100, 1 << 20]),
        data_page_version=chance.choice(["1.0", "2.0"]),
        compression=chance.choice(["none", "snappy", "zstd"]),
        store_decimal_as_integer=chance.random() < 0.5,
        write_page_index=chance.random() > 0.3,
        write_statistics=[name for name in table.column_names if chance.random() < 0.85],
    )


def _duckdb(table, path, chance):
    # DuckDB ends a row group only where a batch ends.
    rows = _group_rows(table, chance)
    batches = pa.RecordBatchReader.from_batches(table.schema, table.to_batches(rows))
    connection = duckdb.connect(config={"threads": 1})
    connection.register("batches", batches)
    connection.execute(
        f"""copy batches to '{path}' (
            row_group_size {rows},
            dictionary_size_limit {chance.choice([1000, 10, 1000, 0])},
            parquet_version {chance.choice(["v1", "v1", "v2"])},
            compression {chance.choice(["uncompressed", "snappy", "zstd"])})"""
    )


def _polars(table, path, chance):
    pl.from_arrow(table).write_parquet(
        path,
        row_group_size=_group_rows(table, chance),
        data_page_size=chance.choice([64, 400]),
        compression=chance.choice(["uncompressed", "snappy", "zstd", "lz4"]),
    )


#: Each takes an Arrow table, a path, and a `random.Random` that chooses its options.
WRITERS = {"pyarrow": _pyarrow, "duckdb": _duckdb, "polars": _polars}
