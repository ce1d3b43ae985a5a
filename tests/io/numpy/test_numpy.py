import datetime as dt
import zipfile

import ml_dtypes
import numpy as np
import pytest

import tabular as tb
from tabular.column.to_python import to_python
from tests.io.tensor_tables.support import stream_batch
from tests.thresholds import set_thresholds


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_either_order_reads_whole_and_in_morsels(tmp_path, save, order):
    set_thresholds(tensor_morsel_bytes=100)
    cube = np.arange(120).reshape(20, 2, 3).astype(">i4", order=order)
    save(path := tmp_path / ("arr_0.npy" if save is np.save else "a.npz"), cube)
    assert tb.read(path).to_dict() == {"arr_0": cube.tolist()}
    assert to_python(stream_batch(path)["arr_0"]) == cube.tolist()
    for mmap in (False, True):
        assert tb.load_tensors(path, mmap=mmap)["arr_0"].numpy().tolist() == cube.tolist()


def test_a_structured_array_is_a_table(tmp_path):
    fields = [("id", ">i2"), ("é", ">U3"), ("tag", "S2"), ("raw", "S1"), ("day", ">M8[D]")]
    fields += [("box", "f4", (2,)), ("inner", [("ok", "?")])]
    rows = [(1, "漢字", b"ab", b"\xff", "2020-01-02", [1, 2], (True,))]
    np.save(path := tmp_path / "a.npy", np.array(rows, np.dtype(fields, align=True)))
    expected = (1, "漢字", "ab", b"\xff", dt.date(2020, 1, 2), [1, 2], {"ok": True})
    assert tb.read(path).rows() == [expected]
    assert tb.read(path, columns=["tag", "id"]).rows() == [("ab", 1)]


def test_a_header_of_thousands_of_fields(tmp_path):
    with pytest.warns(UserWarning, match="2.0"):
        np.save(path := tmp_path / "a.npy", np.ones(2, [(f"f{k}", "i1") for k in range(5000)]))
    assert tb.read(path).shape == (2, 5000)
    with pytest.raises(tb.LimitError, match="columns"):
        tb.read(path, limits=tb.Limits(columns=100))


def test_arrays_of_one_length_are_columns_and_others_a_listing(tmp_path):
    np.savez(path := tmp_path / "a.npz", y=np.array([1, 2]), x=np.eye(2))
    assert tb.read(path).to_dict() == {"y": [1, 2], "x": [[1, 0], [0, 1]]}
    assert tb.read(path, key="tensors")["name"].to_list() == ["y", "x"]
    np.savez(path, y=np.array([1, 2]), step=np.array(3))
    assert tb.read(path)["shape"].to_list() == [[2], []]
    assert tb.read(path, key="step").to_dict() == {"step": [3]}


@pytest.mark.parametrize("save", [np.save, np.savez])
def test_objects_are_never_unpickled(tmp_path, save):
    with open(path := tmp_path / "a", "wb") as stream:
        save(stream, np.array([{}], object))
    with pytest.raises(tb.FormatError, match="pickle"):
        tb.read(path)


@pytest.mark.parametrize("suffix", ["npy", "npz"])
def test_numpy_reads_our_bfloat16_as_the_right_numbers(tmp_path, suffix):
    tb.save_tensors({"w": np.array([1.5], ml_dtypes.bfloat16)}, path := tmp_path / f"w.{suffix}")
    theirs = np.load(path) if suffix == "npy" else np.load(path)["w"]
    assert (theirs.dtype, theirs.tolist()) == (np.float32, [1.5])


def test_the_float8_that_numpy_saves_but_cannot_load(tmp_path):
    np.save(path := tmp_path / "w.npy", np.array([1.5], ml_dtypes.float8_e5m2))
    assert tb.read(path).to_dict() == {"w": [1.5]}


def test_long_doubles_are_read_only_if_nothing_is_rounded(tmp_path):
    np.save(path := tmp_path / "x.npy", np.array([1.5], np.longdouble))
    assert tb.read(path).to_dict() == {"x": [1.5]}
    if np.finfo(np.longdouble).eps < np.finfo(float).eps:
        np.save(path, np.array([1], np.longdouble) / 3)
        with pytest.raises(tb.FormatError, match="rounded"):
            tb.read(path)


def test_a_flipped_bit_in_an_archive_is_noticed(tmp_path):
    set_thresholds(tensor_morsel_bytes=10_000)
    np.savez(path := tmp_path / "a.npz", x=np.zeros(10_000))
    data = bytearray(path.read_bytes())
    data[50_000] ^= 1
    path.write_bytes(data)
    for read in (tb.read, stream_batch):
        with pytest.raises(tb.FormatError, match="CRC"):
            read(path)


def test_a_declared_size_is_checked_against_the_file(tmp_path):
    with open(path := tmp_path / "a.npy", "wb") as stream:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**13,)}
        np.lib.format.write_array_header_1_0(stream, header)
    with pytest.raises(tb.FormatError, match="cut short"):
        tb.read(path)


def test_what_is_not_read_is_warned_of(tmp_path):
    with open(path := tmp_path / "a.npy", "wb") as stream:
        np.save(stream, [1])
        np.save(stream, [2])
    with pytest.warns(tb.TabularWarning, match="only the first"):
        assert tb.read(path).to_dict() == {"a": [1]}
    np.savez(path := tmp_path / "a.npz", x=[1])
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("notes.txt", "hello")
    with pytest.warns(tb.TabularWarning, match=r"notes\.txt"):
        assert tb.read(path).to_dict() == {"x": [1]}


def test_npy_holds_one_tensor(tmp_path):
    with pytest.raises(tb.SchemaError, match="npz"):
        tb.save_tensors({"a": np.ones(1), "b": np.ones(1)}, tmp_path / "a.npy")
