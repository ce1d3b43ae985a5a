"""The page decoders as a pipeline's source, against pyarrow."""

import decimal
import io

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tabular.formats.protocol import Request
from tabular.formats.read import open_dataset
from tests.io.parquet.selected_rows import read_selected
from tests.thresholds import set_thresholds

INTEGERS = ["constant", "runs", "few", "wide", "at", "i8", "u16", "cents", "money"]
TEXTS = ["words", "names", "blobs"]


def table_of(rows, nulls):
    random = np.random.default_rng(rows)

    def decimals(precision):
        digits = random.integers(-9, 10, rows).tolist()
        exact = decimal.Context(prec=40)
        values = [exact.scaleb(d * (10**precision - 1) // 9, -2) for d in digits]
        return values, pa.decimal128(precision, 2)

    columns = {
        "constant": (np.full(rows, -7), None),
        "runs": (np.repeat(random.integers(0, 2**32, rows, np.uint32), 30)[:rows], None),
        "few": (random.integers(0, 5, rows, np.int32), None),
        "wide": (random.integers(-(2**63), 2**63, rows), None),
        "many": (random.normal(size=rows), None),
        "f32": (random.normal(size=rows).astype(np.float32), None),
        "f16": (random.integers(0, 99, rows).astype(np.float16), None),
        "flag": (np.repeat(random.random(rows) < 0.5, random.integers(1, 20, rows))[:rows], None),
        "at": (random.integers(0, 900, rows).astype("datetime64[us]"), None),
        "i8": (random.integers(-128, 128, rows, np.int8), None),
        "u16": (random.integers(0, 2**16, rows, np.uint16), None),
        "cents": decimals(7),
        "money": decimals(18),
        "huge": decimals(38),
        "words": (np.array(["", "é", "x" * 50, "ü" * 99])[random.integers(0, 4, rows)], None),
        "names": ([f"{k}" * (k % 15) for k in range(rows)], None),
        "blobs": ([random.bytes(k % 7) for k in range(rows)], None),
    }
    # Nulls come both singly and in runs that fill pages.
    masks = (
        (random.random(rows) < nulls) | (np.arange(rows) // 250 == 1) & (nulls > 0) for _ in columns
    )
    pairs = zip(columns.items(), masks, strict=True)
    return pa.table({n: pa.array(v, kind, mask=mask) for (n, (v, kind)), mask in pairs})


def written(table, **settings):
    small = {"row_group_size": 801, "write_batch_size": 97, "data_page_size": 300}
    pq.write_table(table, file := io.BytesIO(), **small | settings)
    return file.getvalue()


def assert_reads(source, table, share=None, seed=0):
    dataset = open_dataset(source)
    found, rows = read_selected(dataset.blocks(Request()), dataset.schema, share, seed)
    assert share is not None or len(rows) == len(table)
    expected = table.take(rows)
    for name in table.column_names:
        assert found[name] == expected[name].to_pylist(), name


def encoded(names, encoding, **settings):
    return {"use_dictionary": False, "column_encoding": dict.fromkeys(names, encoding), **settings}


ENCODINGS = {
    "codes": {},
    "plain": {"use_dictionary": False, "store_decimal_as_integer": True},
    "codes then plain": {"dictionary_pagesize_limit": 200, "write_page_checksum": True},
    "delta": encoded(INTEGERS, "DELTA_BINARY_PACKED", store_decimal_as_integer=True),
    "lengths": encoded(TEXTS, "DELTA_LENGTH_BYTE_ARRAY"),
    "prefixes": encoded([*TEXTS, "huge", "cents"], "DELTA_BYTE_ARRAY"),
    "streams": encoded([*INTEGERS, "many", "f32", "f16", "huge"], "BYTE_STREAM_SPLIT"),
}


@pytest.mark.parametrize(("version", "nulls"), [("1.0", 0), ("1.0", 0.4), ("2.0", 0.03)])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding(version, nulls, encoding):
    table = table_of(1200, nulls)
    data = written(table, data_page_version=version, **ENCODINGS[encoding])
    for block_rows, share in (2048, None), (7, 0.5), (300, 0.02):
        set_thresholds(block_rows=block_rows)
        assert_reads(data, table, share)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "zstd", "gzip", "brotli", "lz4"])
def test_every_codec(compression, version):
    table = table_of(1200, 0.1)
    data = written(table, compression=compression, data_page_version=version)
    assert_reads(data, table)
    set_thresholds(block_rows=64, parquet_window_bytes=600, parquet_least_part_rows=10)
    assert_reads(data, table, 0.05)


def test_the_files_of_other_writers(tmp_path):
    table = table_of(3000, 0.1).drop_columns("f16")
    pl.from_arrow(table).write_parquet(tmp_path / "polars", data_page_size=1000)
    for version in "v1", "v2":
        options = f"format parquet, parquet_version {version}"
        duckdb.sql(f"copy (from \"table\") to '{tmp_path / version}' ({options})")
    for name in "polars", "v1", "v2":
        assert_reads(tmp_path / name, table)
        assert_reads(tmp_path / name, table, 0.03)


@pytest.mark.parametrize("compression", ["snappy", "lz4"])
def test_long_literals_and_overlapping_matches(compression):
    random = np.random.default_rng(2)
    sizes = *range(1, 70), 300, 70_000
    table = pa.table({"b": [random.bytes(size) * times for size in sizes for times in (1, 9, 30)]})
    assert_reads(written(table, use_dictionary=False, compression=compression), table)


def test_codes_of_many_widths():
    for bits in range(1, 18, 2):
        table = pa.table({"x": np.arange(2**bits + 300, dtype=np.int32) % (2**bits - 1)})
        data = written(table, row_group_size=2**20, data_page_size=2**20)
        assert_reads(data, table, 0.3 if bits < 12 else 0.001)
