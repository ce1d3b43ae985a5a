"""Frames written to the formats that are meant for tensors."""

import decimal

import numpy as np
import pytest

import tabular as tb
from tabular.column import Batch, types
from tabular.column.from_python import from_python
from tests.io.tensor_tables.support import read_batch, stream_batch, write_batch
from tests.random_columns import ALL_TYPES, assert_same_batch, random_batch
from tests.thresholds import set_thresholds

every_format = pytest.mark.parametrize("suffix", ["safetensors", "onnx", "npz", "npy"])
FIXED = [x for x in ALL_TYPES if types.fixed_layout(x) and not isinstance(x, types.Decimal)]


def batch_of(**columns):
    return Batch({name: from_python(values) for name, values in columns.items()})


@every_format
@pytest.mark.parametrize("length", [0, 1, 50])
def test_columns_of_fixed_size_round_trip(tmp_path, suffix, length):
    set_thresholds(tensor_morsel_bytes=10_000, tensor_write_bytes=10_000)
    batch = random_batch(np.random.default_rng(length), FIXED, length, nulls=0)
    notes = {"c1": {"unit": "m"}}
    write_batch(batch, path := tmp_path / f"a.{suffix}", 7, {"run": (1, b"x")}, notes)
    assert_same_batch(read_batch(path), batch)
    assert_same_batch(stream_batch(path), batch)
    assert (tb.read(path).attrs, tb.read(path).schema.column_attrs) == ({"run": (1, b"x")}, notes)


@pytest.mark.parametrize("suffix", ["onnx", "npz", "npy"])
def test_text_round_trips(tmp_path, suffix):
    batch = batch_of(text=["", "a\0b", "漢字 🙂"], raw=[b"ok", b"", b"\0a"], ascii=["a", "bc", ""])
    write_batch(batch, path := tmp_path / f"a.{suffix}", 2)
    assert_same_batch(read_batch(path), batch)


@pytest.mark.parametrize("suffix", ["npz", "npy"])
def test_numpy_reads_our_frames_with_null_times_as_nat(tmp_path, suffix):
    batch = batch_of(at=[np.datetime64("2020-01-02"), None], name=["é", "bc"], x=[1.5, 2.0])
    write_batch(batch, path := tmp_path / f"a.{suffix}")
    assert_same_batch(read_batch(path), batch)
    theirs = np.load(path)
    assert theirs["at"].astype(str).tolist() == ["2020-01-02", "NaT"]
    assert (theirs["name"].tolist(), theirs["x"].tolist()) == (["é", "bc"], [1.5, 2.0])


@every_format
@pytest.mark.parametrize("values", [[1, None], [[1], []], [{"a": 1}] * 2, [decimal.Decimal(1)] * 2])
def test_what_cannot_be_held_is_refused_by_name(tmp_path, suffix, values):
    with pytest.raises(tb.SchemaError, match=r"'odd'.*lossy=True"):
        write_batch(batch_of(fine=[1, 2], odd=values), tmp_path / f"a.{suffix}")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_text_that_would_change_is_refused(tmp_path, suffix):
    with pytest.raises(tb.SchemaError, match="'text'"):
        write_batch(batch_of(text=["ends\0"]), tmp_path / f"a.{suffix}")


@every_format
def test_lossy_fills_nulls_rounds_decimals_and_warns_of_what_it_leaves_out(tmp_path, suffix):
    price = [decimal.Decimal("0.1"), decimal.Decimal("-12345678901234567890.5")]
    batch = batch_of(n=[1, None], x=[None, 2.0], price=price, tags=[[1], []])
    with pytest.warns(tb.TabularWarning, match="'tags'"):
        write_batch(batch, path := tmp_path / f"a.{suffix}", lossy=True)
    expected = batch_of(n=[1, 0], x=[np.nan, 2.0], price=[0.1, -12345678901234567890.5])
    assert_same_batch(read_batch(path), expected)
