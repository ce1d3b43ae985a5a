"""Whole columns from the page decoders, against pyarrow's."""

import base64
import io

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tabular.column import Batch, DictionaryColumn, arrow
from tabular.devices.pool import using_threads
from tabular.formats.protocol import Request, run_morsels
from tabular.formats.read import open_dataset
from tabular_io.parquet.row_groups import _ScanReader
from tests.io.parquet.page_samples import ENCODINGS, table_of, written
from tests.random_columns import FLAT_TYPES, assert_same_batch, random_batch
from tests.thresholds import set_thresholds


@pytest.fixture(autouse=True)
def for_any_size():
    set_thresholds(parquet_least_native_values=0)


@pytest.fixture
def without_pyarrow(monkeypatch):
    monkeypatch.setattr(_ScanReader, "_through_pyarrow", None)


def assert_reads(source, table):
    """At once on one thread and on several, and as morsels that cut the row groups."""
    expected = arrow.batch_from_arrow(table)
    set_thresholds(parquet_least_part_rows=100)
    for threads in 1, 3:
        with using_threads(threads):
            assert_same_batch(tb.read(source)._batch, expected)
    has_lists = any(isinstance(column.type, tb.List) for column in expected.columns.values())
    set_thresholds(arrow_morsel_bytes=20_000, parquet_whole_group_bytes=10**9 if has_lists else 0)
    parts = list(run_morsels(open_dataset(source).morsels(Request())))
    assert_same_batch(Batch.concat(parts), expected)


@pytest.mark.parametrize(("compression", "nulls"), [("snappy", 0), ("zstd", 0.4)])
@pytest.mark.parametrize("encoding", ["codes", "plain", "codes then plain"])
def test_flat_columns(without_pyarrow, compression, nulls, encoding):
    table = table_of(900, nulls)
    if not nulls:
        table = table.cast(pa.schema([field.with_nullable(False) for field in table.schema]))
    assert_reads(written(table, compression=compression, **ENCODINGS[encoding]), table)


def lists_of(nulls, longest):
    items, random = table_of(3000, nulls), np.random.default_rng(longest)
    offsets = np.cumsum(random.integers(0 if nulls else 1, longest, 900))
    offsets = pa.array([0, *offsets[offsets <= 3000]], pa.int32())
    mask = pa.array((np.diff(offsets) == 0) & (random.random(len(offsets) - 1) < 0.5))
    names = "few", "many", "flag", "cents", "huge", "words", "names"
    return pa.table(
        {n: pa.ListArray.from_arrays(offsets, items[n].chunk(0), mask=mask) for n in names}
    )


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(("nulls", "longest"), [(0, 9), (0.002, 200), (0.4, 4)])
def test_lists(without_pyarrow, version, nulls, longest):
    table = lists_of(nulls, longest)
    assert_reads(written(table, data_page_version=version, row_group_size=300), table)


@pytest.mark.parametrize("nullable", [False, True])
def test_lists_of_required_items(without_pyarrow, nullable):
    kind = pa.list_(pa.field("item", pa.int64(), False))
    rows = [[1, 2], [], None if nullable else [], [3]] * 50
    table = pa.table({"x": rows}, pa.schema([pa.field("x", kind, nullable)]))
    assert tb.read(written(table)).to_dict() == {"x": rows}


def test_tensors(without_pyarrow):
    cells = np.random.default_rng(0).normal(size=(900, 3, 11)).astype(np.float32)
    table = pa.table({"t": pa.FixedShapeTensorArray.from_numpy_ndarray(cells)})
    assert_reads(written(table), table)
    tb.Frame({"t": cells}).write(file := io.BytesIO(), format="parquet")
    assert_reads(file.getvalue(), table)


def test_lists_that_are_marked_as_tensors_must_have_their_size():
    element = pa.field("element", pa.float64(), False)
    table = pa.table({"t": pa.array([[1.0], [2.0, 3.0, 4.0]], pa.list_(element))})
    claimed = pa.schema({"t": pa.list_(element, 2)}).serialize().to_pybytes()
    with pq.ParquetWriter(file := io.BytesIO(), table.schema, store_schema=False) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({"ARROW:schema": base64.b64encode(claimed)})
    with pytest.raises(tb.FormatError, match="cannot hold"):
        tb.read(file.getvalue())


def test_the_files_of_other_writers(without_pyarrow, tmp_path):
    lists = lists_of(0.4, 4)
    table = table_of(len(lists), 0.1).drop_columns("f16")
    for name in "few", "words":
        table = table.append_column(f"listed_{name}", lists[name])
    pl.from_arrow(table).write_parquet(tmp_path / "polars")
    duckdb.from_arrow(table).write_parquet(str(tmp_path / "duckdb"))
    for path in tmp_path / "polars", tmp_path / "duckdb":
        assert_reads(path, table)


def test_small_files_share_one_dictionary(without_pyarrow, tmp_path):
    table = table_of(900, 0.1).select(["few", "words", "names"])
    for k in range(3):
        part = written(table.slice(300 * k, 300), compression="zstd", data_page_size=9999)
        (tmp_path / f"{k}.parquet").write_bytes(part)
    assert_reads(tmp_path, table)
    assert isinstance(tb.read(tmp_path)._batch["words"], DictionaryColumn)


def test_long_text_that_repeats_stays_codes_however_large_its_dictionary(without_pyarrow):
    set_thresholds(parquet_window_bytes=1000)
    table = pa.table({"s": [f"{k % 9}" * 3000 for k in range(500)]})
    column = tb.read(data := written(table))._batch["s"]
    assert isinstance(column, DictionaryColumn) and len(column.dictionary) == 9
    assert_reads(data, table)


@pytest.mark.parametrize("nulls", [0.2, 1])
def test_what_is_unusual_is_left_to_pyarrow(nulls):
    batch = random_batch(np.random.default_rng(0), FLAT_TYPES, 50, nulls)
    tb.Frame._of(batch, batch.schema).write(file := io.BytesIO(), format="parquet")
    assert_same_batch(tb.read(file.getvalue())._batch, batch)


@pytest.mark.parametrize(
    ("compression", "checksums"),
    [("none", False), ("snappy", False), ("lz4", False), ("zstd", True)],
)
def test_a_flipped_bit_never_reaches_outside_a_page(compression, checksums):
    table = table_of(60, 0.2).select(["few", "words", "names"])
    settings = {
        "compression": compression,
        "use_dictionary": ["few", "words"],
        "write_statistics": False,
    }
    data, random = (
        written(table, write_page_checksum=checksums, **settings),
        np.random.default_rng(1),
    )
    footer = len(data) - pq.read_metadata(io.BytesIO(data)).serialized_size
    refused = 0
    for position in random.integers(4, footer - 8, 100):
        damaged = bytearray(data)
        damaged[position] ^= 1 << random.integers(8)
        try:
            found = tb.read(damaged, format="parquet").to_dict()
        except tb.FormatError:
            refused += 1
            continue
        assert [len(values) for values in found.values()] == [60] * 3
        assert found == table.to_pydict() or not checksums
    assert 5 < refused < 100


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_pages_of_only_nulls(without_pyarrow, version, encoding):
    table = table_of(300, 0)
    table = pa.concat_tables([table.take(pa.nulls(300, pa.int32())), table] * 2)
    source = written(table, data_page_version=version, row_group_size=900, **ENCODINGS[encoding])
    assert_same_batch(tb.read(source)._batch, arrow.batch_from_arrow(table))


def test_a_row_group_of_many_rows_comes_in_several_morsels():
    set_thresholds(arrow_morsel_bytes=8000, parquet_least_part_rows=100)
    source = written(pa.table({"a": np.arange(2000)}), row_group_size=2000, use_dictionary=False)
    parts = list(run_morsels(open_dataset(source).morsels(Request())))
    assert max(map(len, parts)) < 2000
    assert Batch.concat(parts)["a"].values.numpy().tolist() == list(range(2000))
