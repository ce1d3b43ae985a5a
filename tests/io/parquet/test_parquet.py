import datetime as dt
import decimal
import math
from itertools import product

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tabular.column import Batch, DictionaryColumn, FixedColumn
from tabular.formats.protocol import Condition, Request, run_morsels
from tabular.formats.read import open_dataset
from tests.random_columns import assert_same_batch, random_batch, random_type
from tests.thresholds import set_thresholds


@pytest.fixture
def path(tmp_path):
    return tmp_path / "t.parquet"


def test_peers_read_the_right_numbers(path):
    values = [1.5, None, -0.25]
    small = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
    others = {
        "big": [2**64 - 1, None, 0],
        "money": [decimal.Decimal("-1.25"), None, decimal.Decimal("0.10")],
        "second": [dt.datetime(2020, 1, 2, 3, 4, 5), None, dt.datetime(1, 1, 1)],
    }
    kinds = {name: name for name in small} | {"big": "uint64", "second": "timestamp[s]"}
    data = dict.fromkeys(small, values) | others
    tb.Frame(data | {"z": [1 - 2j, None, 0j]}, schema=kinds).write(path)
    data["z"] = [{"re": 1, "im": -2}, None, {"re": 0, "im": 0}]
    assert pl.read_parquet(path).to_dict(as_series=False) == data
    assert duckdb.read_parquet(str(path)).fetchall() == list(zip(*data.values(), strict=True))


def test_peers_read_tensor_cells_as_lists(path):
    tb.Frame({"t": np.array([[1.5, 2], [3, 4]], tb.bfloat16.numpy)}).write(path)
    assert [list(cell) for (cell,) in duckdb.read_parquet(str(path)).fetchall()] == [
        [1.5, 2],
        [3, 4],
    ]
    assert pl.read_parquet(path)["t"].to_list() == [[1.5, 2], [3, 4]]


def test_seconds_that_milliseconds_cannot_hold_are_refused(path):
    batch = Batch({"at": FixedColumn(tb.Timestamp("s"), np.array([2**62]))})
    with pytest.raises(tb.SchemaError, match=r"'at'.*milliseconds"):
        tb.Frame._of(batch, batch.schema).write(path)


def damage_group(path, number):
    chunk = pq.read_metadata(path).row_group(number).column(0)
    data = bytearray(path.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size // 2] ^= 4
    path.write_bytes(data)


def test_a_flipped_bit_is_noticed_and_its_row_group_can_be_skipped(path):
    tb.Frame({"x": np.arange(300.0)}).write(path, compression="none", row_group_size=100)
    damage_group(path, 1)
    with pytest.raises(tb.FormatError, match=r"row group 2.*(?i:checksum)"):
        tb.read(path)
    with pytest.warns(tb.TabularWarning, match="skipped 1"):
        frame = tb.read(path, on_error="skip")
    assert frame.to_dict()["x"] == [*range(100), *range(200, 300)]


def test_no_flipped_bit_in_the_footer_aborts_the_process(path):
    pq.write_table(pa.table({"x": [1, None]}), path, store_schema=False)
    data, size = path.read_bytes(), pq.read_metadata(path).serialized_size
    outcomes = set()
    for position, bit in product(range(len(data) - 8 - size, len(data) - 8), (1, 2, 16)):
        path.write_bytes(data[:position] + bytes([data[position] ^ bit]) + data[position + 1 :])
        try:
            outcomes.add(rows_read(path, ">", 0))
        except tb.TabularError:
            outcomes.add("refused")
    assert outcomes >= {2, "refused"}


def test_a_cut_file_says_so(path):
    tb.Frame({"x": [1]}).write(path)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(tb.FormatError, match="cut short"):
        tb.read(path)


def test_text_that_is_not_utf8_is_refused(path):
    pq.write_table(pa.table({"s": pa.array([b"\xff"]).view(pa.string())}), path)
    with pytest.raises(tb.FormatError, match=r"column 's'.*UTF"):
        tb.read(path)


def test_only_repetitive_text_stays_a_dictionary(path):
    data = {"few": ["a", "b", None, "a"] * 500, "many": [f"row {k}" for k in range(2000)]}
    tb.Frame(data).write(path, row_group_size=700)
    frame = tb.read(path)
    assert [isinstance(frame._batch[name], DictionaryColumn) for name in data] == [True, False]
    assert frame.to_dict() == data


def test_a_name_with_a_dot_is_not_a_path(path):
    pq.write_table(pa.table({"a": [{"b": 1}], "a.b": [2]}), path)
    assert tb.read(path, columns=["a.b"]).to_dict() == {"a.b": [2]}


@pytest.mark.parametrize(
    "moments",
    [
        [dt.datetime(9999, 12, 31, 1, 2, 3, 4), None],
        [dt.datetime(2020, 1, 1), dt.datetime(1, 1, 1)],
    ],
)
def test_int96_timestamps_do_not_wrap(path, moments):
    data = {"at": moments, "listed": [moments, None]}
    pq.write_table(pa.table(data), path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert tb.read(path).to_dict() == data


def test_a_large_row_group_is_read_in_parts(path):
    set_thresholds(arrow_morsel_bytes=10_000, parquet_whole_group_bytes=10_000)
    random = np.random.default_rng(3)
    batch = random_batch(random, [tb.string, *(random_type(random, 2) for _ in range(12))], 600)
    tb.Frame._of(batch, batch.schema).write(path)
    parts = list(run_morsels(open_dataset(path).morsels(Request())))
    assert len(parts) > 2
    assert_same_batch(Batch.concat(parts), batch)


def rows_read(path, test, value):
    request = Request(("x",), (Condition("x", test, value),))
    return sum(map(len, run_morsels(open_dataset(path).morsels(request))))


ORDERED = {
    "int8": [-128, -5, 3, 127],
    "uint32": [0, 1, 2**31, 2**32 - 1],
    "uint64": [0, 1, 2**63, 2**64 - 1],
    "float16": [-2.0, -1.0, 0.5, 2.0],
    "bfloat16": [-2.0, -1.0, 0.5, 2.0],
    "string": ["a", "z", "é", "🙂"],
    "decimal(30, 2)": [decimal.Decimal(text) for text in ("-9.01", "-1.00", "0.01", "7.50")],
    "date": [dt.date(year, 1, 1) for year in (1, 1969, 1971, 9999)],
    "timestamp[s, UTC]": [dt.datetime(year, 1, 1, tzinfo=dt.UTC) for year in (2, 1969, 1971, 9999)],
}


@pytest.mark.parametrize("kind", ORDERED)
def test_row_groups_are_skipped_by_their_statistics(path, kind):
    values = ORDERED[kind]
    tb.Frame({"x": [*values, None, None]}, schema={"x": kind}).write(path, row_group_size=2)
    above = 4 if "float" in kind else 2  # statistics leave out NaN, which is highest
    expected = {"==": 2, "<": 2, "<=": 4, ">=": above, "!=": 4, "is_null": 2, "is_not_null": 4}
    assert {test: rows_read(path, test, values[2]) for test in expected} == expected


def test_skipping_keeps_nan_and_rounded_literals(path):
    data = {"x": [1.0, math.nan, 0.1, 0.1]}
    tb.Frame(data, schema={"x": "float32"}).write(path, row_group_size=2)
    x = tb.col("x")
    for condition in (x != 1.0, x > 5.0, x == math.nan, x < math.nan, x == 0.1, x <= 0.1):
        skipping, whole = tb.scan(path).filter(condition).collect(), tb.read(path).filter(condition)
        assert repr(skipping.to_dict()) == repr(whole.to_dict()) != repr({"x": []})


def test_a_filter_never_touches_a_skipped_row_group(path):
    tb.Frame({"x": np.arange(300.0)}).write(path, compression="none", row_group_size=100)
    damage_group(path, 1)
    assert tb.scan(path).filter(tb.col("x") < 2).collect().to_dict() == {"x": [0, 1]}


@pytest.mark.parametrize(
    "settings", [{"compression": "zip"}, {"row_group_size": 0}, {"compression_level": "high"}]
)
def test_bad_settings_are_refused(path, settings):
    with pytest.raises(tb.SchemaError):
        tb.Frame({"x": [1]}).write(path, **settings)
    assert not list(path.parent.iterdir())
