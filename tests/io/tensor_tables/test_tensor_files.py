"""What holds for every file of named tensors."""

import os
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import tabular as tb
from tests.io.tensor_tables.support import assert_same_bits, every_dtype, is_refused, mutations

SUFFIXES = ["safetensors", "onnx", "npz", "h5"]
every_format = pytest.mark.parametrize("suffix", SUFFIXES)


@every_format
def test_every_dtype_keeps_its_bits_from_file_to_file(tmp_path, suffix):
    arrays = every_dtype()
    tb.save_tensors(arrays, first := tmp_path / f"a.{suffix}")
    assert_same_bits(tb.load_tensors(first), arrays)
    assert_same_bits(tb.load_tensors(first, mmap=True), arrays)
    for other in SUFFIXES:
        tb.save_tensors(tb.load_tensors(first), second := tmp_path / f"b.{other}")
        assert_same_bits(tb.load_tensors(second), arrays)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize("suffix", ["npy", "h5"])
def test_every_bit_pattern_survives_being_stored_as_float32(tmp_path, name, suffix):
    dtype = np.dtype(getattr(ml_dtypes, name))
    arrays = {"w": np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)}
    tb.save_tensors(arrays, path := tmp_path / f"w.{suffix}")
    assert_same_bits(tb.load_tensors(path), arrays)


@every_format
def test_strided_and_big_endian_arrays_keep_their_values(tmp_path, suffix):
    grid = np.arange(24.0).reshape(4, 6)
    arrays = {"transposed": grid.T, "strided": grid[::-2, 1::2], "big": grid.astype(">f8")}
    tb.save_tensors(arrays, path := tmp_path / f"a.{suffix}")
    for name, tensor in tb.load_tensors(path).items():
        assert tensor.numpy().tolist() == arrays[name].tolist()


@every_format
def test_odd_names_are_kept(tmp_path, suffix):
    names = ["a", "a/b", "/x", "y/", ".", "é 🙂", "a%2Fb", "w.valid", "q.npy"]
    arrays = {name: np.array([k]) for k, name in enumerate(names)}
    tb.save_tensors(arrays, path := tmp_path / f"a.{suffix}")
    assert_same_bits(tb.load_tensors(path), arrays)


@every_format
def test_a_loaded_tensor_outlives_its_file_and_a_changed_file_is_noticed(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    tb.save_tensors({"w": np.arange(5000.0), "v": np.ones(5000)}, path)
    tensors = tb.load_tensors(path)
    loaded = tensors["w"]
    os.truncate(path, 10)
    assert loaded.numpy().tolist() == list(range(5000))
    assert loaded.writable
    with pytest.raises(tb.FormatError, match="changed"):
        tensors["v"]


@every_format
def test_copying_holds_about_one_tensor_at_a_time(tmp_path, suffix):
    source, size = tmp_path / f"a.{suffix}", 1 << 20
    tb.save_tensors({f"w{k}": np.zeros(size, np.uint8) for k in range(24)}, source)
    tracemalloc.start()
    try:
        tb.save_tensors(tb.load_tensors(source), tmp_path / f"b.{suffix}")
        assert tracemalloc.get_traced_memory()[1] < 5 * size
    finally:
        tracemalloc.stop()


@every_format
def test_the_tensors_table(tmp_path, suffix):
    wide = np.random.default_rng(0).normal(1e9, 2, 200_000)
    arrays = {
        "ones": np.ones((10, 100), ml_dtypes.bfloat16),
        "gaps": np.array([1, np.nan, 3], np.float32),
        "none": np.zeros((0, 2), np.int8),
        "waves": np.array([3 + 4j]),
        "wide": wide,
    }
    tb.save_tensors(arrays, path := tmp_path / f"a.{suffix}")
    table = tb.read(path)
    *rows, last = (row[:10] for row in table.rows())
    assert table.columns[:10] == [
        "name",
        "dtype",
        "shape",
        "size",
        "nbytes",
        "min",
        "max",
        "mean",
        "std",
        "nan_count",
    ]
    assert rows == [
        ("ones", "bfloat16", [10, 100], 1000, 2000, 1.0, 1.0, 1.0, 0.0, 0),
        ("gaps", "float32", [3], 3, 12, 1.0, 3.0, 2.0, 1.0, 1),
        ("none", "int8", [0, 2], 0, 0, None, None, None, None, 0),
        ("waves", "complex128", [1], 1, 16, 5.0, 5.0, 5.0, 0.0, 0),
    ]
    assert last[5:9] == pytest.approx((wide.min(), wide.max(), wide.mean(), wide.std()), rel=1e-7)


@every_format
def test_statistics_are_computed_only_if_selected(tmp_path, suffix, monkeypatch):
    tb.save_tensors({"w": np.ones(3), "b": np.ones(2)}, path := tmp_path / f"a.{suffix}")
    monkeypatch.setattr("tabular_io.tensor_tables.tables.statistics", pytest.fail)
    assert tb.read(path, columns=["size"]).to_dict() == {"size": [3, 2]}


@every_format
def test_a_key_picks_one_tensor_as_a_column(tmp_path, suffix):
    tb.save_tensors({"emb": np.eye(2), "b": np.ones(3)}, path := tmp_path / f"a.{suffix}")
    assert tb.read(path, key="emb").to_dict() == {"emb": [[1, 0], [0, 1]]}
    with pytest.raises(tb.SchemaError, match="no table 'tensor'; did you mean 'tensors'"):
        tb.read(path, key="tensor")


@pytest.mark.parametrize("suffix", [*SUFFIXES, "npy"])
def test_cut_empty_and_mislabelled_files_are_refused(tmp_path, suffix):
    tb.save_tensors({"w": np.arange(2000.0)}, path := tmp_path / f"a.{suffix}")
    data = path.read_bytes()
    cuts = [data[:size] for size in (*range(24), 100, len(data) // 2, *range(-8, 0))]
    for content in [*cuts, bytes(range(256)) * 4]:
        path.write_bytes(content)
        with pytest.raises(tb.FormatError, match=f"a.{suffix}"):
            dict(tb.load_tensors(path))


@pytest.mark.parametrize("suffix", ["safetensors", "onnx", "npz", "npy"])
def test_mutated_files_give_a_result_or_our_error(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    arrays = {"w": np.ones((2, 3), ml_dtypes.bfloat16), "b": np.array([1j]), "f": np.array(True)}
    tb.save_tensors({"w": arrays["w"]} if suffix == "npy" else arrays, path)
    refused = 0
    for mutated in mutations(path.read_bytes(), 400, seed=1):
        path.write_bytes(mutated)
        refused += is_refused(lambda: (dict(tb.load_tensors(path)), tb.read(path)))
    assert 200 < refused < 400


def test_an_array_that_is_no_tensor_is_not_dropped_silently(tmp_path):
    np.savez(source := tmp_path / "a.npz", w=np.ones(2), names=np.array(["a", "b", "c"]))
    assert list(tb.load_tensors(source)) == ["w"]
    assert tb.read(source, columns=["dtype"]).to_dict() == {"dtype": ["float64", "string"]}
    with pytest.raises(tb.SchemaError, match=r"'names'.*lossy=True"):
        tb.save_tensors(tb.load_tensors(source), tmp_path / "b.safetensors")
    tb.save_tensors(tb.load_tensors(source), tmp_path / "b.safetensors", lossy=True)
    assert list(tb.load_tensors(tmp_path / "b.safetensors")) == ["w"]
