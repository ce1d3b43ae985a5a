"""What is written is read back, in every format: past each size threshold, and under odd names."""

import csv
import datetime as dt
import json
import pickle
from decimal import Decimal
from functools import partial

import h5py
import numpy as np
import pytest

import tabular as tb
from tabular import dtypes
from tabular.column import Batch, types
from tabular.column.from_python import from_numpy, from_python
from tabular.formats.commit.verify import differing_rows
from tests.io.tensor_tables.support import (
    assert_same_bits,
    every_dtype,
    read_batch,
    stream_batch,
    write_batch,
)
from tests.io.written_types import WRITTEN_TYPES
from tests.random_columns import ALL_TYPES, random_batch
from tests.thresholds import set_thresholds, small

EXACT = ["parquet", "arrow", "arrows", "h5"]
TEXT = ["csv", "json", "jsonl"]
ARRAYS = ["npy", "npz", "safetensors", "onnx"]
FORMATS = [*EXACT, *TEXT, "tfrecord", *ARRAYS]
FIXED = [x for x in ALL_TYPES if types.fixed_layout(x) and not isinstance(x, types.Decimal)]
FEATURES = ["int64", "float32", "string", "binary", "float32[5]", "list<int64>", "list<string>"]
# ONNX needs room for its graph and its small tensors; the others go to the side file.
SMALL = small() | {"onnx_protobuf_bytes": 70_000}
OLD = b"the old file"


def assert_read_back(batch, path, **options):
    """Both at once and in morsels. The formats that infer types are told them."""
    if path.suffix[1:] in (*TEXT, "tfrecord"):
        options["schema"] = batch.schema
    for found in (read_batch(path, **options), stream_batch(path, **options)):
        assert (dict(found.schema), len(found)) == (dict(batch.schema), len(batch))
        for name, column in batch.columns.items():
            assert not differing_rows(found[name], column).any(), f"{name}: {column.type}"


def storable_batch(format, random, length):
    """A column of each type that the format holds exactly."""
    if format in ARRAYS:
        return random_batch(random, FIXED, length, nulls=0)
    if format == "tfrecord":
        batch = random_batch(random, list(map(types.as_type, FEATURES)), length, nulls=0)
        valid = random.random(length) < 0.8
        return Batch({name: x.with_validity(valid) for name, x in batch.columns.items()})
    kinds = [x for x in WRITTEN_TYPES if format in EXACT or x is not tb.binary]
    return random_batch(random, kinds, length)


@pytest.mark.parametrize("format", FORMATS)
def test_every_type_with_all_thresholds_lowered(tmp_path, format):
    set_thresholds(**SMALL)
    batch = storable_batch(format, np.random.default_rng(1), 600 if format in ARRAYS else 20)
    write_batch(batch, path := tmp_path / f"a.{format}", len(batch) - 1)
    assert_read_back(batch, path)


@pytest.mark.parametrize("format", ["h5", "npz", "safetensors", "onnx"])
def test_tensors_with_all_thresholds_lowered(tmp_path, format):
    set_thresholds(**SMALL)
    tb.save_tensors(arrays := every_dtype(), path := tmp_path / f"a.{format}")
    assert_same_bits(tb.load_tensors(path), arrays)


@pytest.fixture(scope="module")
def long_batch():
    """More rows, distinct strings and list items than 16 bits count, and a cell that long too."""
    rows = (1 << 16) + 100
    words = [f"w{k}" for k in range(rows - 2)] + ["é" * rows, "a\0b"]
    numbers = np.arange(rows)
    return Batch(
        {
            "number": from_numpy(numbers * 7919),
            "cell": from_numpy(numbers.astype("f4").repeat(2).reshape(rows, 2)),
            "text": from_python(words),
            "bytes": from_python([word.encode() for word in words]),
            "sparse": from_numpy(numbers).with_validity(numbers % 3 > 0),
            "list": from_python([list(range(rows)), *([k] for k in range(rows - 1))]),
        }
    )


@pytest.mark.parametrize(
    ("format", "options"),
    [*((format, {}) for format in FORMATS), ("h5", {"compression": "lzf"})],
    ids=str,
)
def test_real_sizes(tmp_path, long_batch, format, options):
    kept = list(long_batch.columns)[: 4 if format == "onnx" else 2 if format in ARRAYS else None]
    write_batch(batch := long_batch.select(kept), path := tmp_path / f"a.{format}", **options)
    assert_read_back(batch, path)


def test_large_hdf5_datasets_of_objects_and_of_array_types(tmp_path):
    rows = 1 << 14
    words, cells = [f"w{k}" for k in range(rows)], np.arange(3.0 * rows).reshape(rows, 3)
    record = np.dtype([("name", h5py.string_dtype()), ("cell", "f8", 3)])
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("cell", (rows,), np.dtype(("f8", 3)))[:] = cells
        file["record"] = np.array(list(zip(words, cells, strict=True)), record)
        file["reference"] = np.array([file["cell"].ref] * rows, h5py.ref_dtype)
    assert np.array_equal(tb.read(path, key="cell")["cell"].to_numpy(), cells)
    assert tb.read(path, key="record").to_dict() == {"name": words, "cell": cells.tolist()}
    assert len(tb.scan(path, key="reference").head(1).collect()) == 1


SURROGATES = ["\udc80", "\ud83d\ude00"]
NULS = ["\0", "a\0b"]
BLANKS = ["", " ", " a ", "\n"]
LONG = "x" * 70_000
SIGNATURES = ["<html>", "BZh91AY&SY", "sep=;"]
ODD_NAMES = [
    *(*SURROGATES, *NULS, *BLANKS, LONG, *SIGNATURES, "__metadata__", "tabular", "PAR1", "{"),
    *("\ufeffa", "a\nb", "a/b", "/", "a\\b", ".", "..", "z.x", "Z", "1", "007", "null", "#a", '"'),
]
REFUSED_NAMES = {
    "csv": [*NULS, *SIGNATURES],
    "npy": [""],
    "npz": [*NULS, LONG],
    "safetensors": ["__metadata__"],
    "onnx": [""],
}


def is_written(write, path):
    """False if the write is refused, which must leave the old file."""
    path.write_bytes(OLD)
    try:
        write(path)
    except (tb.SchemaError, tb.LimitError):
        assert path.read_bytes() == OLD
        return False
    return True


@pytest.mark.parametrize("format", FORMATS)
def test_a_column_name_returns_or_is_refused(tmp_path, format):
    path, refused = tmp_path / f"a.{format}", set()
    for name in ODD_NAMES:
        frame = tb.Frame({name: [1, 2]} if name in SIGNATURES else {name: [1, 2], "z": [3, 4]})
        if format == "csv" and name in BLANKS:
            with pytest.warns(tb.TabularWarning, match="will be read as"):
                frame.write(path)
        elif is_written(frame.write, path):
            assert tb.read(path).to_dict() == frame.to_dict()
        else:
            refused.add(name)
    assert refused == {*SURROGATES, *REFUSED_NAMES.get(format, ())}


@pytest.mark.parametrize("format", [*EXACT, "json", "jsonl"])
def test_a_field_name_returns_or_is_refused(tmp_path, format):
    path, names = tmp_path / f"a.{format}", [x for x in ODD_NAMES if x not in SURROGATES]
    (frame := tb.Frame({"s": [[dict.fromkeys([*names, "z"], 1)]] * 2})).write(path)
    assert tb.read(path).equals(frame)
    for name in SURROGATES:
        assert not is_written(tb.Frame({"s": [[{name: 1}]]}).write, path)


@pytest.mark.parametrize("format", ["h5", "npz", "safetensors", "onnx"])
def test_a_tensor_name_returns_or_is_refused(tmp_path, format):
    path, refused = tmp_path / f"a.{format}", [*SURROGATES, *REFUSED_NAMES.get(format, ())]
    arrays = {x: np.full(2, k) for k, x in enumerate([*ODD_NAMES, "z"]) if x not in refused}
    tb.save_tensors(arrays, path)
    assert_same_bits(tb.load_tensors(path), arrays)
    for name in refused:
        assert not is_written(lambda path, x=name: tb.save_tensors({x: np.ones(1)}, path), path)


@pytest.mark.parametrize("format", [*EXACT, *ARRAYS])
def test_attrs_of_any_name_return(tmp_path, format):
    kept = {name: name for name in ODD_NAMES if name != SURROGATES[1]}
    batch, path = Batch({"x": from_python([1])}), tmp_path / f"a.{format}"
    with pytest.warns(tb.TabularWarning, match="left out"):
        write_batch(batch, path, None, {**kept, SURROGATES[1]: 1, "v": SURROGATES[1]}, {"x": kept})
    found = tb.read(path).schema
    assert (found.attrs, found.column_attrs) == (kept, {"x": kept})


def test_an_hdf5_key_returns_or_is_refused(tmp_path):
    frame, path = tb.Frame({"x": [1]}), tmp_path / "a.h5"
    for key in ["_i_a", "#refs#", "tensors", "..", " ", "a/b"]:
        path.unlink(missing_ok=True)
        frame.write(path, key=key)
        assert tb.read(path).equals(frame) and tb.read(path, key=key).equals(frame)
    for key in [*NULS, *SURROGATES]:
        assert not is_written(lambda path, key=key: frame.write(path, key=key), path)


@pytest.mark.parametrize("text", ["\0\0\0\0", "a\0" * 50, "\1\2\3", '"\0\n\0é' * 9, "\x7f" * 9])
def test_csv_of_control_characters_returns(tmp_path, text):
    for frame in tb.Frame({"s": [text, "x"], "n": [1, 2]}), tb.Frame({"s": [text] * 3000}):
        frame.write(path := tmp_path / "a.csv")
        assert tb.read(path).equals(frame)


def test_csv_whose_first_line_has_nuls_says_how_to_read_it(tmp_path):
    with pytest.warns(tb.TabularWarning, match="format='csv' and encoding='utf-8'"):
        tb.Frame({"s": ["\0\0\0\0", "x"]}).write(path := tmp_path / "a.csv", header=False)
    found = tb.read(path, format="csv", encoding="utf-8", header=False)
    assert found.rows() == [("\0\0\0\0",), ("x",)]


@pytest.mark.parametrize("format", EXACT)
@pytest.mark.parametrize("rows", [0, 1])
def test_deep_nesting_returns_or_is_refused(tmp_path, format, rows):
    path, kind, value, written = tmp_path / f"a.{format}", dtypes.int64, 1, []
    for depth in range(1, 129):
        kind, value = types.List(kind), [value]
        if depth in ((128,) if format == "h5" else (63, 64, 124, 125)):
            batch = Batch({"x": from_python([value] * rows, kind)})
            if is_written(lambda path, batch=batch: write_batch(batch, path), path):
                assert tb.read(path).to_dict() == {"x": [value] * rows}
                written.append(depth)
    assert written[-1] == (128 if format == "h5" else 63 if rows and "arrow" in format else 124)


def test_parquet_refuses_more_row_groups_than_can_be_read(tmp_path):
    frame = tb.Frame({"x": np.zeros(1_000_001, np.int8)})
    set_thresholds(least_morsel_rows=1 << 20, most_morsel_rows=1 << 20)
    assert not is_written(lambda path: frame.write(path, row_group_size=1), tmp_path / "a.parquet")


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_python_reads_the_text_of_many_rows(tmp_path, suffix):
    """Enough rows for numbers to be written in place, and for dates to be looked up."""
    rows = range(5000)
    data = {
        "day": [dt.date(1969, 12, 1) + dt.timedelta(k % 99) if k % 7 else None for k in rows],
        "small": [k % 256 - 128 for k in rows],
        "large": [2**32 - 1 - k if k % 5 else None for k in rows],
        "text": ["é" * (k % 45) + '"\\\n'[: k % 4] * (k % 3) + "x" * (1 + k % 71) for k in rows],
    }
    kinds = {"small": "int8", "large": "uint32"}
    units = [0, -1, 5, 10**8, -(10**17) - 1, 2**63 - 1, -(2**63), 2**63, -(2**63) - 1]
    for scale in 0, 1, 8, 9:
        kinds[f"scale {scale}"] = f"decimal(30, {scale})"
        data[f"scale {scale}"] = [Decimal(units[k % 9]).scaleb(-scale) for k in rows]
    tb.Frame(data, schema=kinds).write(path := tmp_path / f"t.{suffix}")
    with path.open(encoding="utf-8", newline="") as file:
        parse = partial(json.loads, parse_int=str, parse_float=str)
        found = list(csv.DictReader(file) if suffix == "csv" else map(parse, file))
    for name, values in data.items():
        texts = [x if x is None else format(x, "f" * ("scale" in name)) for x in values]
        assert [row[name] or None for row in found] == texts, name


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl", "arrow", "tfrecord"])
def test_a_new_scan_can_be_sent_to_another_process(tmp_path, suffix):
    tb.Frame({"a": [1, 2], "b": [3, 4]}).write(path := tmp_path / f"t.{suffix}")
    assert pickle.loads(pickle.dumps(tb.scan(path))).collect()["b"].to_numpy().tolist() == [3, 4]
