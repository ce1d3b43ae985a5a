import io
import struct
import zlib

import numpy as np
import pytest
from scipy import sparse
from scipy.io import savemat

import tabular as tb
from tests.cli.conftest import run  # noqa: F401


def saved(is_compressed=False, **variables):
    savemat(file := io.BytesIO(), variables, do_compression=is_compressed)
    return file.getvalue()


def element(kind, data, order="<"):
    return struct.pack(f"{order}II", kind, len(data)) + data + bytes(-len(data) % 8)


def matrix(name, flags, shape, *parts, order="<"):
    """An array as MATLAB stores it, which SciPy's writer cannot always do."""
    header = element(6, struct.pack(f"{order}II", flags, 0), order)
    header += element(5, np.array(shape, f"{order}i4").tobytes(), order) if shape else b""
    return element(14, header + element(1, name, order) + b"".join(parts), order)


HEAD = saved()
TRIALS = np.array([(1.0, "a", [1, 2]), (2.0, "é", [3])], [(x, "O") for x in ("t", "tag", "hits")])
WORKSPACE = {
    "time": np.arange(3.0),
    "xy": np.arange(6, dtype=np.int16).reshape(3, 2),
    "ok": np.array([[True], [False], [True]]),
    "name": np.array(["a", "", "ccc"], object),
    "rate": 50.0,
    "run": {"z": np.array([1j, 2], np.complex64), "note": "first"},
    "trials": TRIALS,
    "links": sparse.csc_array([[0, 1.5], [2.5, 0]]),
}


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_workspace_is_tables(is_compressed):
    data = saved(is_compressed, **WORKSPACE)
    with pytest.raises(tb.SchemaError, match="4 tables"):
        tb.read(data)
    root = tb.read(data, key="/")
    assert root.columns == ["time", "xy", "ok", "name"] and root.attrs["rate"] == 50
    assert root.drop("xy").rows() == [(0, True, "a"), (1, False, ""), (2, True, "ccc")]
    assert root["xy"].to_numpy().tolist() == WORKSPACE["xy"].tolist()
    fields = tb.scan(data, key="run").collect()
    assert fields.to_dict() == {"z": [1j, 2]} and fields.attrs["note"] == "first"
    assert tb.read(data, key="trials").rows() == [(1, "a", [1, 2]), (2, "é", [3])]
    assert tb.read(data, key="links").rows() == [(1, 0, 2.5), (0, 1, 1.5)]


def test_a_workspace_is_tensors():
    tensors = tb.load_tensors(saved(**WORKSPACE))
    assert {name: (x.dtype.name, x.shape) for name, x in tensors.items()} == {
        "time": ("float64", (1, 3)),
        "xy": ("int16", (3, 2)),
        "ok": ("bool", (3, 1)),
        "rate": ("float64", (1, 1)),
        "run/z": ("complex64", (1, 2)),
        "links": ("float64", (2, 2)),
    }
    assert tensors["xy"].tolist() == WORKSPACE["xy"].tolist()
    assert tensors["links"].tolist() == [[0, 1.5], [2.5, 0]]
    assert tensors.left_out == ["name", "run/note", "trials"]


@pytest.mark.parametrize("order", "<>")
def test_values_have_their_class_whatever_they_are_stored_as(order):
    small, text = (
        element(2, b"\1\2", order),
        "µΩ".encode(f"utf-16-{'be' if order == '>' else 'le'}"),
    )
    data = HEAD[:124] + (b"\1\0MI" if order == ">" else b"\0\1IM")
    data += matrix(b"x", 6, (2, 1), small, order=order)
    data += matrix(b"z", 6 | 1 << 11, (2, 1), small, small, order=order)
    data += matrix(b"unit", 4, (1, 2), element(4, text, order), order=order)
    frame = tb.read(data)
    assert frame.schema == {"x": tb.float64, "z": tb.complex128} and frame.attrs == {"unit": "µΩ"}
    assert frame.rows() == [(1, 1 + 1j), (2, 2 + 2j)]


def test_what_cannot_be_held_is_named():
    names = element(1, b"MCOS"), element(1, b"datetime")
    data = saved(x=[1, 2]) + matrix(
        b"when", 17, None, *names, matrix(b"", 6, (0, 0), element(9, b""))
    )
    for read in tb.read, tb.load_tensors:
        with pytest.warns(tb.TabularWarning, match="'when' is an object of the class 'datetime'"):
            read(data)
    with pytest.warns(tb.TabularWarning, match="column 'mixed' of '/' mixes types"):
        assert tb.read(saved(mixed=np.array([1.5, "a"], object))).rows() == [("1.5",), ("a",)]


@pytest.mark.filterwarnings("ignore:.*only MATLAB can read")
def test_verify_does_not_pass_over_a_variable(run, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    data = saved(x=[1.0, 2], rate=50.0, who={"name": "é", "age": np.zeros((0, 0))})
    (tmp_path / "a.mat").write_bytes(data)
    assert "would lack 'rate'" in run("convert", "a.mat", "a.csv", "--verify", code=1).err
    assert "verified" in run("convert", "a.mat", "a.parquet", "--verify").err
    assert "verified" in run("convert", "a.mat", "a.csv", "--verify", "--key", "x").err
    handle = matrix(b"f", 16, (1, 1), matrix(b"", 6, (0, 0), element(9, b"")))
    (tmp_path / "b.mat").write_bytes(saved(x=[1.0, 2]) + handle)
    for target in "b.parquet", "b.npz":
        assert "would lack 'f'" in run("convert", "b.mat", target, "--verify", code=1).err
    assert tb.read("b.mat", key="tensors")["name"].to_list() == ["x", "f"]


def test_a_variable_past_the_limit_is_not_inflated():
    start = matrix(b"x", 6, (1 << 28, 1))
    packed = zlib.compress(struct.pack("<II", 14, 3 << 30) + start[8:])
    with pytest.raises(tb.LimitError, match="record_bytes"):
        tb.read(HEAD + struct.pack("<II", 15, len(packed)) + packed)


@pytest.mark.filterwarnings("ignore")
def test_damage_is_an_error_and_never_a_crash():
    data, random = (
        saved(s={k: WORKSPACE[k] for k in ("name", "trials", "links")}),
        np.random.default_rng(0),
    )
    refused = 0
    for at in random.integers(128, len(data) // 4 * 4, 200):
        damaged = bytearray(data)
        damaged[at // 4 * 4 + random.integers(2)] = random.choice([0, 8, 14, 15, 99, 255])
        try:
            tb.read(damaged, key="s/links", format="mat")
        except tb.TabularError:
            refused += 1
    assert refused > 50
    with pytest.raises(tb.FormatError, match="cut short"):
        tb.read(data[:-8])
