"""The page decoders as a pipeline's source, against pyarrow."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tabular.devices.pool import using_threads
from tabular.devices.steps import StepProgram, ThreadState
from tabular.formats.protocol import Request
from tabular.formats.read import open_dataset
from tabular.formats.scan.block_source import MorselQueue
from tabular_io.parquet.scan import Chunk
from tests.io.parquet.page_samples import ENCODINGS, table_of, written
from tests.io.parquet.selected_rows import read_selected
from tests.thresholds import set_thresholds


def assert_reads(source, table, share=None, seed=0):
    dataset = open_dataset(source)
    found, rows = read_selected(dataset.blocks(Request()), dataset.schema, share, seed)
    assert share is not None or len(rows) == len(table)
    expected = table.take(rows)
    for name in table.column_names:
        assert found[name] == expected[name].to_pylist(), name


@pytest.mark.parametrize(("version", "nulls"), [("1.0", 0), ("1.0", 0.4), ("2.0", 0.03)])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding(version, nulls, encoding):
    table = table_of(900, nulls)
    data = written(table, data_page_version=version, **ENCODINGS[encoding])
    for block_rows, share in (2048, None), (70, 0.5), (300, 0.02):
        set_thresholds(block_rows=block_rows)
        assert_reads(data, table, share)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("compression", ["none", "zstd", "gzip", "brotli", "lz4"])
def test_every_codec(compression, version):
    table = table_of(900, 0.1)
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
    for bits in (1, 2, 3, 5, 7, 8, 11, 13, 16):
        table = pa.table({"x": np.arange(2**bits + 300, dtype=np.int32) % (2**bits - 1)})
        data = written(table, row_group_size=2**20, data_page_size=2**20)
        assert_reads(data, table, 0.3 if bits < 12 else 0.001)


@pytest.mark.parametrize("share", [None, 0.5])
def test_tiny_blocks_of_a_file_on_disk(tmp_path, share):
    set_thresholds(block_rows=7, parquet_window_bytes=600)
    table = table_of(900, 0.4).select(["few", "many", "words", "names"])
    (path := tmp_path / "t").write_bytes(written(table, dictionary_pagesize_limit=200))
    assert_reads(path, table, share)


@pytest.mark.parametrize("compression", ["snappy", "zstd"])
def test_a_large_row_group_is_shared_between_threads(tmp_path, compression):
    set_thresholds(parquet_least_part_rows=1000, parquet_window_bytes=5000)
    random = np.random.default_rng(0)
    table = pa.table({"id": np.arange(40_000), "x": random.integers(0, 5000, 40_000) * 1.5})
    settings = {"row_group_size": 2**20, "data_page_size": 20_000, "use_dictionary": ["x"]}
    (path := tmp_path / "t").write_bytes(written(table, compression=compression, **settings))
    with using_threads(2):
        assert len(open_dataset(path).blocks(Request()).morsel_rows) >= 8
        assert_reads(path, table, 0.01)


def test_a_page_with_no_selected_row_is_not_verified():
    table = pa.table({"k": np.arange(800), "x": np.arange(800.0)})
    settings = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    data = bytearray(written(table, **settings))
    data[place := data.index(np.array([400.0, 401.0]).tobytes())] ^= 1
    set_thresholds(parquet_least_native_values=0)
    query = tb.scan(data, format="parquet")
    assert query.filter(tb.col("k") % 700 == 3).collect().to_dict()["x"] == [3, 703]
    with pytest.raises(tb.FormatError, match=r"row group 1, column 'x'.*checksum") as caught:
        query.filter(tb.col("k") % 400 == 3).collect()
    assert 0 < place - caught.value.offset < 1000


@pytest.mark.parametrize("size", [1, 300, 301, 308, 309, 2500, 5000])
def test_checksums_of_pages_of_any_size(size):
    table = pa.table({"b": [np.random.default_rng(size).bytes(8 * size - 7)]})
    data = written(table, compression="none", use_dictionary=False, write_page_checksum=True)
    assert_reads(data, table)


def test_a_null_that_the_footer_denies_is_an_error():
    data = written(pa.table({"x": [1.0, None, 3.0]}), store_schema=False)
    source = open_dataset(data).blocks(Request())
    source.scan.chunks[..., Chunk.NULL_COUNT] = 0
    with pytest.raises(tb.FormatError, match="has a null"):
        read_selected(source, {"x": tb.float64}, None)


@pytest.mark.parametrize("use_dictionary", [False, True])
@pytest.mark.parametrize("cells", [[b"\xc3", b"\xa9"], [b"a" * 0xA9, b"\xc3", b"a" * 0xA9]])
def test_a_character_cannot_span_strings(cells, use_dictionary):
    table = pa.table({"s": pa.array(cells).view(pa.string())})
    with pytest.raises(tb.FormatError, match="not UTF-8"):
        assert_reads(written(table, use_dictionary=use_dictionary), table)


@pytest.mark.parametrize("settings", [{}, {"store_decimal_as_integer": True}])
@pytest.mark.parametrize("precision", [4, 12, 20])
def test_a_decimal_must_fit_its_precision(precision, settings):
    words = pa.py_buffer((10**precision).to_bytes(16, "little"))
    table = pa.table({"d": pa.Array.from_buffers(pa.decimal128(precision), 1, [None, words])})
    with pytest.raises(tb.FormatError, match="does not fit"):
        assert_reads(written(table, **settings), table)


def test_a_file_that_changes_while_kernels_read_it_is_refused(tmp_path):
    set_thresholds(parquet_window_bytes=600)
    (path := tmp_path / "t").write_bytes(written(pa.table({"x": np.arange(3000.0)})))
    source, program = open_dataset(path).blocks(Request()), StepProgram(0)
    queue = MorselQueue(program, source.morsel_rows, np.arange(len(source.morsel_rows)))
    source.load(program, "x", queue.rows)
    queue.assign(state := ThreadState(program), 0, 2)
    state.run()
    with path.open("ab") as file:
        file.write(b"more")
    queue.assign(state, 2, 3)
    with pytest.raises(tb.FormatError, match="has changed"):
        state.run()


@pytest.mark.parametrize("window_bytes", [2 << 20, 1 << 14])
def test_idle_threads_decompress_later_columns(tmp_path, window_bytes):
    set_thresholds(block_rows=2048, parquet_window_bytes=window_bytes)
    numbers = np.random.default_rng(0).permutation(60_000)
    table = pa.table({"a": numbers, "b": numbers * 3, "c": numbers.astype(str), "d": -numbers})
    settings = {"row_group_size": 30_000, "use_dictionary": ["b", "c"], "compression": "zstd"}
    pq.write_table(table, tmp_path / "a", **settings)
    with using_threads(4):
        assert_reads(tmp_path / "a", table, 0.01)
        assert_reads(tmp_path / "a", table)
