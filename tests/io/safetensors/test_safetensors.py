import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tabular as tb
from tests.io.tensor_tables.support import is_refused, mutations


def build(path, header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def entry(dtype, shape, start, stop):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}


def test_the_reference_library_and_we_read_each_other(tmp_path):
    arrays = {"flag": np.array([True]), "w": np.arange(6.0).reshape(2, 3), "h": np.ones(3, "f2")}
    safetensors.numpy.save_file(arrays, theirs := tmp_path / "a.safetensors", {"format": "pt"})
    assert tb.read(theirs).attrs == {"format": "pt"}
    tb.save_tensors(tb.load_tensors(theirs), ours := tmp_path / "b.safetensors")
    with safetensors.safe_open(ours, "numpy") as opened:
        assert opened.metadata() == {"format": "pt"}
        for name, array in arrays.items():
            np.testing.assert_array_equal(opened.get_tensor(name), array, strict=True)


@pytest.mark.parametrize("mmap", [False, True])
def test_unaligned_data_and_odd_booleans(tmp_path, mmap):
    header = {"b": entry("BOOL", [3], 0, 3), "w": entry("F64", [2], 3, 19)}
    path = build(tmp_path / "a.safetensors", header, b"\0\1\7" + np.array([1.5, -2]).tobytes())
    tensors = tb.load_tensors(path, mmap=mmap)
    assert tensors["w"].numpy().tolist() == [1.5, -2]
    assert tensors["w"].numpy().flags.aligned
    assert tensors["b"].numpy().tobytes() == b"\0\1\1"


def test_floats_that_a_tensor_lacks_are_widened(tmp_path):
    header = {"scale": entry("F8_E8M0", [1], 0, 1), "four": entry("F4", [2], 1, 2)}
    tensors = tb.load_tensors(build(tmp_path / "a.safetensors", header, bytes([128, 0xF1])))
    assert [x.numpy().tolist() for x in tensors.values()] == [[2.0], [0.5, -6.0]]


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ({"a": entry("U8", [9], 0, 9)}, "cut short"),
        ({"a": entry("U8", [2], 0, 2)}, "2 bytes follow"),
        ({"a": entry("U8", [3], 0, 3), "b": entry("U8", [2], 2, 4)}, "overlaps"),
        ({"a": entry("U8", [3], 1, 4)}, "gap"),
        ({"a": entry("F32", [2], 0, 4)}, "takes 8 bytes"),
        ({"a": entry("U8", [4], -4, 0)}, "offsets"),
        ({"a": entry("U8", [-2, -2], 0, 4)}, "shape"),
        ({"a": entry("U8", [0, 1 << 70], 0, 0)}, "impossibly large"),
        ({"a": entry("Q3", [4], 0, 4)}, "dtype 'Q3'"),
        ({"a": [1]}, "expected dtype"),
        ({"__metadata__": {"n": 1}}, "strings"),
        (b'{"a": 1, "a": 2}', "twice"),
        (b'{"a":' + b"[" * 100_000, "JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_header_is_refused(tmp_path, header, message):
    with pytest.raises(tb.FormatError, match=message):
        tb.load_tensors(build(tmp_path / "a.safetensors", header, b"1234"))


def test_mutated_headers_give_a_result_or_our_error(tmp_path):
    header = {
        "__metadata__": {"k": "v"},
        "a": entry("I16", [2, 2], 0, 8),
        "b": entry("F32", [], 8, 12),
    }
    refused = 0
    for text in mutations(json.dumps(header).encode(), 1000, seed=2):
        path = build(tmp_path / "a.safetensors", text, bytes(12))
        refused += is_refused(lambda path=path: dict(tb.load_tensors(path)))
    assert 500 < refused < 1000


def test_newer_metadata_is_refused(tmp_path):
    header = {"__metadata__": {"tabular": '{"version": 99}'}, "a": entry("U8", [1], 0, 1)}
    with pytest.raises(tb.FormatError, match="version 99"):
        tb.load_tensors(build(tmp_path / "a.safetensors", header, b"x"))


def test_an_index_joins_its_shards_and_keeps_to_its_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    tb.save_tensors({"a": np.ones(1)}, folder / "1.safetensors")
    tb.save_tensors({"b": np.zeros(2)}, folder / "2.safetensors")
    index = folder / "model.safetensors.index.json"
    shards = {"a": "1.safetensors", "b": "2.safetensors"}
    index.write_text(json.dumps({"metadata": {"total_size": 24}, "weight_map": shards}))
    tensors = tb.load_tensors(index, format="safetensors")
    assert {name: x.shape for name, x in tensors.items()} == {"a": (1,), "b": (2,)}
    (folder / "2.safetensors").rename(tmp_path / "2.safetensors")
    index.write_text(json.dumps({"weight_map": {"b": "../2.safetensors"}}))
    with pytest.raises(tb.FormatError, match="outside"):
        tb.load_tensors(index, format="safetensors")
