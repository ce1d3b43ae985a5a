import datetime as dt
import decimal

import h5py
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import tabular as tb
from tabular.column import Batch, types
from tabular.column.from_python import from_python
from tests.io.tensor_tables.support import read_batch, stream_batch, write_batch
from tests.random_columns import ALL_TYPES, assert_same_batch, random_batch, random_type
from tests.thresholds import set_thresholds


@pytest.fixture
def small_steps():
    set_thresholds(hdf5_flush_bytes=1, tensor_morsel_bytes=10_000)


def assert_round_trip(batch, path, step=None, **options):
    write_batch(batch, path, step, **options)
    assert_same_batch(read_batch(path), batch)
    assert_same_batch(stream_batch(path), batch)


@pytest.mark.parametrize(
    ("length", "step", "nulls"), [(0, 1, 0), (9, 9, 0), (9, 9, 1), (30, 7, 0.1)]
)
def test_every_type_round_trips(tmp_path, small_steps, length, step, nulls):
    batch = random_batch(np.random.default_rng(length), ALL_TYPES, length, nulls)
    assert_round_trip(batch, tmp_path / "a.h5", step)


@settings(max_examples=60)
@given(st.integers(0, 1 << 32), st.integers(0, 12), st.integers(1, 12), st.sampled_from([0, 0.3]))
def test_any_nested_types_round_trip(tmp_path, small_steps, seed, length, step, nulls):
    random = np.random.default_rng(seed)
    batch = random_batch(random, [random_type(random) for _ in range(3)], length, nulls)
    assert_round_trip(batch, tmp_path / "a.h5", step)


NAMES = st.lists(st.sampled_from([*"a/.%\0é ", "2F", ".valid", ".exact", "items"]), max_size=3)


@settings(max_examples=40)
@given(st.lists(NAMES.map("".join), min_size=1, max_size=6, unique=True))
def test_any_names_round_trip(tmp_path, names):
    columns = {name: from_python([k, None]) for k, name in enumerate(names)}
    columns["nested"] = from_python([dict.fromkeys(names, decimal.Decimal(1)), None])
    assert_round_trip(Batch(columns), tmp_path / "a.h5")


@settings(max_examples=40)
@given(st.lists(st.text("\0\\0é", max_size=4) | st.none(), max_size=6))
def test_strings_with_nul_round_trip(tmp_path, small_steps, texts):
    assert_round_trip(Batch({"s": from_python(texts, types.string)}), tmp_path / "a.h5", 2)


def test_rows_with_no_columns_or_fields(tmp_path):
    assert_round_trip(Batch({}, 3), tmp_path / "a.h5")
    assert_round_trip(Batch({"s": from_python([{}, None])}), tmp_path / "a.h5")


@pytest.mark.parametrize("compression", ["gzip", "lzf", "zstd"])
@pytest.mark.parametrize("step", [20, 8])
def test_compression(tmp_path, small_steps, compression, step):
    batch = random_batch(np.random.default_rng(0), ALL_TYPES[::4] + ALL_TYPES[17:19], 20)
    assert_round_trip(batch, tmp_path / "a.h5", step, compression=compression)


def test_attrs_round_trip_and_plain_ones_are_attributes(tmp_path):
    attrs = {"title": "é", "n": 3, "rate": 0.5, "ok": True, "z": 1j, "sizes": [1, 2], "tags": ["a"]}
    attrs |= {"huge": 1 << 70, "nul": "a\0", "raw": b"ab", "none": None, "deep": {"a": (1, [2])}}
    attrs |= {"": 1, "tabular": 2, "long": "x" * 100_000, "f": np.float32(1.5), "empty": ""}
    arrays = {"axis": np.arange(3, dtype="i2"), "big": np.arange(20_000.0)}
    notes = {"x": {"units": "m", "scale": None}, "at": {"units": "mine"}}
    batch = Batch({"x": from_python([1]), "at": from_python([dt.date(2020, 1, 1)])})
    write_batch(batch, path := tmp_path / "a.h5", None, attrs | arrays, notes)
    found = dict((frame := tb.read(path)).attrs)
    for name, array in arrays.items():
        np.testing.assert_array_equal(found.pop(name), array, strict=True)
    assert {k: repr(v) for k, v in found.items()} == {k: repr(v) for k, v in attrs.items()}
    assert frame.schema.column_attrs == notes
    with h5py.File(path) as file:
        assert (file.attrs["title"], file.attrs["sizes"].tolist()) == ("é", [1, 2])
        assert file["x"].attrs["units"] == "m"


def test_other_programs_see_the_right_values(tmp_path):
    columns = {
        "half": from_python([1.5, None], tb.bfloat16),
        "text": from_python(["é", None]),
        "raw": from_python([b"\0\1", b"\2\3"]),
        "price": from_python([decimal.Decimal("0.10"), decimal.Decimal("-2.25")]),
        "day": from_python([dt.date(1970, 1, 3)] * 2),
        "cell": from_python([np.ones(2, ml_dtypes.float8_e5m2)] * 2),
        "tags": from_python([[1, 2], [3]]),
    }
    write_batch(Batch(columns), path := tmp_path / "a.h5", key="runs/first")
    with h5py.File(path) as file:
        group = file["runs/first"]
        np.testing.assert_array_equal(group["half"], np.array([1.5, np.nan], "f4"), strict=True)
        assert group["half.valid"][:].tolist() == [True, False]
        assert group["text"].asstr()[:].tolist() == ["é", ""]
        assert [cell.tobytes() for cell in group["raw"]] == [b"\0\1", b"\2\3"]
        assert (group["price"][:].tolist(), group["cell"][0].tolist()) == ([0.1, -2.25], [1, 1])
        assert (group["day"][0], group["day"].attrs["units"]) == (2, "days since 1970-01-01")
        assert (group["tags/offsets"][:].tolist(), group["tags/items"][2]) == ([0, 2, 3], 3)
    assert tb.read(path).columns == list(columns)


def test_another_programs_edits_are_seen_or_refused(tmp_path):
    batch = Batch({"x": from_python([1.5], tb.bfloat16), "tags": from_python([[1]])})
    write_batch(batch, path := tmp_path / "a.h5")
    with h5py.File(path, "r+") as file:
        file["added"], file.attrs["note"] = [7], "new"
    assert (tb.read(path).rows(), tb.read(path).attrs) == ([(1.5, [1], 7)], {"note": "new"})
    with h5py.File(path, "r+") as file:
        file["x"][0], file["tags/offsets"][1] = 1.2345, 99
    for name, message in {"x": "cannot hold", "tags": "offsets"}.items():
        with pytest.raises(tb.FormatError, match=message):
            tb.read(path, columns=[name])
    with h5py.File(path, "r+") as file:
        file.attrs["tabular"] = '{"version": 2}'
    with pytest.raises(tb.FormatError, match="version 2"):
        tb.read(path, key="/")


@pytest.mark.parametrize(
    ("value", "link"), [(decimal.Decimal("1.5"), "x.exact"), (dt.time(9), "x")], ids=str
)
def test_a_stored_integer_past_the_range_of_its_type_is_refused(tmp_path, value, link):
    tb.Frame({"x": [value]}).write(path := tmp_path / "a.h5")
    with h5py.File(path, "r+") as file:
        file[link][0] = 2**62
    with pytest.raises(tb.FormatError, match=r"column 'x'.*(does not fit|not within)"):
        tb.read(path)


def test_frames_write_and_scan_through_the_public_calls(tmp_path):
    frame = tb.Frame({"k": ["a", None, "a"], "emb": np.eye(3, dtype=ml_dtypes.bfloat16)})
    frame.with_attrs({"run": 7}).write(path := tmp_path / "a.h5", key="train")
    found = tb.scan(path).filter(tb.col("k") == "a").collect()
    assert (found.rows(), found.attrs) == ([("a", [1, 0, 0]), ("a", [0, 0, 1])], {"run": 7})
    assert tb.load_tensors(path).was_frame


@pytest.mark.parametrize("name", ["{}/a.h5", "{}/a.h5.gz", "memory://{}/a.h5"])
def test_a_key_does_not_replace_other_tables(tmp_path, name):
    target = name.format(tmp_path)
    tb.Frame({"x": [1]}).write(target, key="train")
    tb.Frame({"x": [2]}).write(target, key="/train")
    with pytest.raises(tb.FormatError, match="would lose its tables 'train'"):
        tb.Frame({"x": [3]}).write(target, key="test")
    assert tb.read(target, key="train").to_dict() == {"x": [2]}
    tb.Frame({"x": [4]}).write(target)
    assert tb.read(target).to_dict() == {"x": [4]}
