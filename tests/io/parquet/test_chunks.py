"""Our own decoder of flat columns, against pyarrow's."""

import io

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tabular.column import arrow
from tabular_io.parquet.row_groups import _ScanReader
from tests.random_columns import FLAT_TYPES, assert_same_batch, random_batch
from tests.thresholds import set_thresholds


@pytest.fixture(autouse=True)
def for_any_size():
    set_thresholds(parquet_least_native_values=0)


@pytest.fixture
def without_pyarrow(monkeypatch):
    monkeypatch.setattr(_ScanReader, "_through_pyarrow", None)


def table_of(rows, nulls):
    random = np.random.default_rng(rows)
    numbers = {
        "constant": np.full(rows, -7),
        "runs": np.repeat(random.integers(0, 2**32, rows, np.uint32), 30)[:rows],
        "few": random.integers(0, 5, rows, np.int32),
        "many": random.normal(size=rows),
        "at": random.integers(0, 900, rows).astype("datetime64[us]"),
        "words": np.array(["", "é", "x" * 50])[random.integers(0, 3, rows)],
        "names": np.array([f"{k}" * (k % 15) for k in range(rows)]),
    }
    return pa.table({n: pa.array(v, mask=random.random(rows) < nulls) for n, v in numbers.items()})


def written(table, **settings):
    pq.write_table(table, file := io.BytesIO(), **settings)
    return file.getvalue()


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(("compression", "nulls"), [("none", 0.5), ("snappy", 0), ("zstd", 0.02)])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_dictionary": False},
        {"dictionary_pagesize_limit": 500, "write_page_checksum": True},
    ],
    ids=["codes", "plain", "codes then plain"],
)
def test_pages_of_every_kind(without_pyarrow, version, compression, nulls, settings):
    table = table_of(1500, nulls)
    if not nulls:
        table = table.cast(pa.schema([field.with_nullable(False) for field in table.schema]))
    small = {"row_group_size": 1001, "write_batch_size": 97, "data_page_size": 300}
    data = written(table, data_page_version=version, compression=compression, **small, **settings)
    assert_same_batch(tb.read(data)._batch, arrow.batch_from_arrow(table))
    assert_same_batch(tb.scan(data).collect()._batch, arrow.batch_from_arrow(table))


def test_the_files_of_other_writers(without_pyarrow, tmp_path):
    table = table_of(3000, 0.1)
    pl.from_arrow(table).write_parquet(tmp_path / "polars")
    duckdb.from_arrow(table).write_parquet(str(tmp_path / "duckdb"))
    for path in tmp_path / "polars", tmp_path / "duckdb":
        assert_same_batch(tb.read(path)._batch, arrow.batch_from_arrow(table))


@pytest.mark.parametrize("nulls", [0.2, 1])
def test_what_is_unusual_is_left_to_pyarrow(nulls):
    batch = random_batch(np.random.default_rng(0), FLAT_TYPES, 50, nulls)
    tb.Frame._of(batch, batch.schema).write(file := io.BytesIO(), format="parquet")
    assert_same_batch(tb.read(file.getvalue())._batch, batch)
    table = table_of(50, nulls).select(["few"])
    data = written(table, use_dictionary=False, column_encoding="DELTA_BINARY_PACKED")
    assert tb.read(data).to_dict() == table.to_pydict()


def test_snappy_of_long_literals_and_overlapping_matches(without_pyarrow):
    random = np.random.default_rng(2)
    cells = [random.bytes(size) * times for size in (1, 3, 17, 61, 300, 70_000) for times in (1, 9)]
    data = written(pa.table({"b": cells}), use_dictionary=False, compression="snappy")
    assert tb.read(data).to_dict() == {"b": cells}


@pytest.mark.parametrize(
    ("compression", "checksums"), [("none", False), ("snappy", False), ("zstd", True)]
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
    for position in random.integers(4, footer - 8, 200):
        damaged = bytearray(data)
        damaged[position] ^= 1 << random.integers(8)
        try:
            found = tb.read(damaged, format="parquet").to_dict()
        except tb.FormatError:
            refused += 1
            continue
        assert [len(values) for values in found.values()] == [60] * 3
        assert found == table.to_pydict() or not checksums
    assert 10 < refused < 200
