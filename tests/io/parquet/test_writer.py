import decimal
import struct
import tracemalloc
from itertools import pairwise

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tabular.column import Batch, DictionaryColumn
from tabular.column.arrow import batch_from_arrow, export_batch, schema_to_arrow
from tabular.formats.commit.write_rows import write_morsels
from tabular.formats.protocol import given_morsel
from tests.random_columns import (
    ALL_TYPES,
    assert_same_batch,
    random_batch,
    random_column,
    random_type,
)
from tests.thresholds import set_thresholds, small

SHAPES = [(1, 0.5), (60, 0), (7, 1), (330, 0.2), (40, 0.9)]
EXACT = decimal.Context(prec=76)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.parquet"


def write_batches(batches, path, **settings):
    write_morsels(map(given_morsel, batches), batches[0].schema, path, **settings)


def chunks_of(path):
    metadata = pq.read_metadata(path)
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    return [group.column(k) for group in groups for k in range(metadata.num_columns)]


def read_with_pyarrow(path):
    return batch_from_arrow(pq.ParquetFile(path, page_checksum_verification=True).read())


@pytest.mark.parametrize("nulls", [0, 0.25, 1])
def test_every_type_has_the_schema_values_and_statistics_that_pyarrow_gives_it(path, nulls):
    batch = random_batch(np.random.default_rng(1), ALL_TYPES, 200, nulls)
    write_batches([batch], path, row_group_size=200)
    table = pa.table(export_batch(batch, schema_to_arrow(batch.schema, "parquet")))
    pq.write_table(table, other := path.with_name("other"), store_decimal_as_integer=True)
    ours, theirs = pq.read_metadata(path), pq.read_metadata(other)
    assert str(ours.schema).splitlines()[1:] == str(theirs.schema).splitlines()[1:]
    assert_same_batch(read_with_pyarrow(path), batch)
    for k, (found, expected) in enumerate(zip(chunks_of(path), chunks_of(other), strict=True)):
        assert ours.schema.column(k).converted_type == theirs.schema.column(k).converted_type
        assert found.num_values == expected.num_values
        if found.statistics and expected.statistics:
            for name in "null_count", "min_raw", "max_raw":
                assert repr(getattr(found.statistics, name)) == repr(
                    getattr(expected.statistics, name)
                ), (found.path_in_schema, name)


@pytest.mark.parametrize("seed", range(4))
def test_nested_batches_are_cut_into_row_groups_and_pages(path, seed):
    set_thresholds(**small("parquet_write"))
    random = np.random.default_rng(seed)
    kinds = [tb.string, *(random_type(random, 3) for _ in range(8))]
    batches = [
        Batch({f"c{k}": random_column(random, kind, rows, nulls) for k, kind in enumerate(kinds)})
        for rows, nulls in SHAPES
    ]
    write_batches(batches, path)
    assert_same_batch(read_with_pyarrow(path), Batch.concat(batches))


def patterns(rows):
    random = np.random.default_rng(0)
    few, ids = random.integers(0, 5, rows), random.integers(0, rows // 9, rows)
    runs = np.repeat(ids, random.integers(1, 40, rows))[:rows]
    text = pa.array([f"é{k:x}" * (k % 40) for k in range(rows)])
    sizes = np.concatenate([[0], np.cumsum(few)])
    columns = {
        "constant": np.full(rows, -7),
        "few": few.astype(np.int8) - 2,
        "runs": runs,
        "sparse": ids * 2**40 - 2**50,
        "top": np.uint64(2**64 - 1) - ids.astype(np.uint64),
        "sorted": np.arange(rows, dtype=np.int32) // 3,
        "floats": np.array([0.0, -0.0, 1.5, np.inf, -2.0])[few],
        "flags": runs % 2 == 0,
        "text": text,
        "repeated text": text.take(runs),
        "scattered text": text.take(ids),
        "lists": pa.ListArray.from_arrays(sizes, text.take(np.repeat(ids, few))),
    }
    for digits in 9, 18, 19, 38:
        money = [decimal.Decimal(k * (10**digits - 1)).scaleb(-2, EXACT) for k in (-1, 0, 1)]
        columns[f"{digits} digits"] = pa.array(money, pa.decimal128(digits, 2)).take(few % 3)
    table = pa.table(columns)
    nullable = table.take(pa.array(np.arange(rows), mask=(runs % 3 == 0) | (ids % 11 == 0)))
    return pa.concat_tables([table, nullable])


@pytest.mark.parametrize("compression", ["zstd", "snappy", "gzip", "lz4", "brotli", "none"])
def test_peers_read_every_encoding_and_codec(path, compression):
    set_thresholds(parquet_write_page_rows=700, parquet_write_page_bytes=9000)
    table = patterns(3000)
    write_batches([batch_from_arrow(table)], path, compression=compression, row_group_size=3000)
    assert sum(chunk.has_dictionary_page for chunk in chunks_of(path)) >= 20
    expected = pl.from_arrow(table)
    assert pl.from_arrow(pq.read_table(path)).equals(expected)
    assert pl.read_parquet(path).equals(expected)
    assert duckdb.read_parquet(str(path)).pl().equals(expected)
    assert pl.read_parquet(path)["floats"].cast(str).equals(expected["floats"].cast(str))


def test_a_file_is_no_larger_than_pyarrows(path):
    table = patterns(40_000).drop_columns(["text", "lists"])
    write_batches([batch_from_arrow(table)], path)
    pq.write_table(table, other := path.with_name("other"), compression="zstd")
    assert path.stat().st_size < 1.03 * other.stat().st_size


def read_thrift(data, at, kind=12):
    """A value of the compact protocol and where it ends. A struct is a dict by field id."""

    def varint(at):
        size = next(k for k in range(10) if data[at + k] < 128) + 1
        return sum((data[at + k] & 127) << 7 * k for k in range(size)), at + size

    if kind == 12:
        fields, number = {}, 0
        while data[at]:
            number, kind, at = number + (data[at] >> 4), data[at] & 15, at + 1
            fields[number], at = (kind == 1, at) if kind < 3 else read_thrift(data, at, kind)
        return fields, at + 1
    if kind == 9:
        (count, start), items = varint(at + 1) if data[at] >= 240 else (data[at] >> 4, at + 1), []
        for _ in range(count):
            item, start = read_thrift(data, start, data[at] & 15)
            items.append(item)
        return items, start
    if kind < 4:
        return data[at] == 1, at + 1
    number, at = varint(at)
    return (data[at : at + number], at + number) if kind == 8 else (number >> 1 ^ -(number & 1), at)


def test_the_page_index_finds_each_page_and_bounds_its_values(path):
    set_thresholds(parquet_write_page_rows=100)
    rows = range(1000)
    columns = {
        "rising": [None if 200 <= k < 330 else k for k in rows],
        "falling runs": [-k // 50 for k in rows],
        "mixed": [k % 7 for k in rows],
        "long": [f"{k % 300:03}" + "é" * 50 for k in rows],
        "long runs": [f"{'a' * 63}{k // 40:03}" for k in rows],
        "nan": [k or np.nan for k in map(float, rows)],
    }
    tb.Frame(columns).write(path)
    data = path.read_bytes()
    footer = read_thrift(data, len(data) - 8 - struct.unpack("<i", data[-8:-4])[0])[0]
    chunks = dict(zip(columns, footer[4][0][1], strict=True))
    assert 6 not in chunks.pop("nan")
    indexes = {name: read_thrift(data, chunk[6])[0] for name, chunk in chunks.items()}
    for name, chunk in chunks.items():
        places, index = read_thrift(data, chunk[4])[0][1], indexes[name]
        for k, (start, stop) in enumerate(pairwise([*(place[3] for place in places), 1000])):
            header, end = read_thrift(data, places[k][1])
            assert (end + header[3], header[5][1]) == (places[k][1] + places[k][2], 100)
            values = [value for value in columns[name][start:stop] if value is not None]
            assert (index[1][k], index[5][k]) == (not values, 100 - len(values))
            if values:
                low, high = (
                    bound.decode() if "long" in name else struct.unpack("<q", bound)[0]
                    for bound in (index[2][k], index[3][k])
                )
                assert low <= min(values) and max(values) <= high
                assert "long" in name or (low, high) == (min(values), max(values))
    assert [indexes[name][4] for name in ("rising", "falling runs")] == [1, 2]
    assert chunks["mixed"][3][12][4] == 7


def test_long_repeated_text_is_never_expanded(path):
    words = batch_from_arrow(pa.table({"s": [letter * 4000 for letter in "abcde"]}))["s"]
    encoded = Batch({"s": DictionaryColumn(np.arange(50_000, dtype=np.int32) % 4, words)})
    plain = batch_from_arrow(pa.table({"s": [str(k % 9) for k in range(30_000)]}))
    write_batches([encoded.slice(0, 200), plain], path)  # so that compiling is not measured
    tracemalloc.start()
    write_batches([encoded, plain], path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 << 20
    assert duckdb.sql(f"select count(distinct s), sum(length(s)) from '{path}'").fetchall() == [
        (13, 200_030_000)
    ]


def test_a_null_key_is_refused(path):
    pairs = tb.Frame({"m": [[{"key": None, "value": 1}, {"key": "a", "value": 2}]]})._batch["m"]
    column = type(pairs)(tb.Map("string", "int64"), pairs.offsets, pairs.items)
    with pytest.raises(tb.SchemaError, match=r"'m'.*null key"):
        write_batches([Batch({"m": column})], path)


def test_a_level_must_suit_its_codec(path):
    frame, sizes = tb.Frame({"x": np.arange(5000) ** 2 // 7}), []
    for level in -50, 12:
        frame.write(path, compression_level=level)
        sizes.append(path.stat().st_size)
    assert sizes[0] > sizes[1]
    with pytest.raises(tb.SchemaError, match="snappy at level 3"):
        frame.write(path, compression="snappy", compression_level=3)
