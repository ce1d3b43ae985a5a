import io
import json
import os
import pickle
import shutil
import zipfile
from pathlib import Path

import fsspec
import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open

import tabular as tb
from tabular.formats.storage.file import File
from tests.io.pytorch.make_files import BITS, DTYPES, SAVED, WIDENED

GRID = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
VIEWS = {
    "grid": GRID,
    "tied": GRID,
    "row": GRID[1, 1],
    "turned": GRID.transpose(2, 0, 1),
    "stepped": GRID[:, 1:, ::2],
    "spread": np.tile(GRID[0, 0], (3, 1)),
    "scalar": GRID[1, 2, 3],
    "empty": GRID[:, :0],
    "conjugate": np.array([1 - 2j, 3 + 4j], np.complex64),
    "negative": -GRID[0, 1],
    "parameter": GRID[0],
    "noted": np.ones(1, np.float32),
}


def assert_holds(tensors, expected):
    assert list(tensors) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(tensors[name].numpy(), array, strict=True, err_msg=name)


def repacked(name, change, compression=zipfile.ZIP_STORED):
    """A saved checkpoint after `change` of its members, which are named without their folder."""
    with zipfile.ZipFile(SAVED / name) as old:
        members = {x.partition("/")[2]: old.read(x) for x in old.namelist()}
    change(members)
    with zipfile.ZipFile(new := io.BytesIO(), "w", compression) as archive:
        for member, data in members.items():
            archive.writestr(f"archive/{member}", data)
    return new.getvalue()


def with_pickle(data):
    return repacked("bare.pt", lambda members: members.update({"data.pkl": data}))


def replacing(old, new):
    def change(members):
        assert old in members["data.pkl"]
        members["data.pkl"] = members["data.pkl"].replace(old, new)

    return repacked("bare.pt", change)


def test_every_dtype_loads_bit_for_bit():
    tensors = tb.load_tensors(SAVED / "dtypes.pt")
    for name in DTYPES:
        assert (tensors[name].dtype.name, tensors[name].numpy().tobytes()) == (name, BITS)
    for name in WIDENED:
        expected = np.frombuffer(BITS, getattr(ml_dtypes, name)).astype(np.float32)
        np.testing.assert_array_equal(tensors[name].numpy(), expected, strict=True)
    assert tensors["bool"].tolist() == [True, False]


@pytest.mark.parametrize("name", ["views.pt", "legacy.pth"])
def test_views_and_tied_weights(name):
    fsspec.filesystem("memory").pipe(f"/torch/{name}.bin", data := (SAVED / name).read_bytes())
    for source in SAVED / name, data, f"memory://torch/{name}.bin":
        assert_holds(tb.load_tensors(source), VIEWS)
    assert_holds(tb.load_tensors(SAVED / name, mmap=True), VIEWS)
    assert tb.read(data, key="turned")["turned"].to_list() == VIEWS["turned"].tolist()
    assert tb.scan(data, key="row").head(2).collect().to_dict() == {"row": [16, 17]}


def test_other_forms_of_the_archive():
    def swap(members):
        members["byteorder"] = b"big"
        for name in filter(lambda x: x.startswith("data/"), members):
            members[name] = np.frombuffer(members[name], "u4").byteswap().tobytes()

    assert_holds(tb.load_tensors(repacked("views.pt", swap)), VIEWS)
    assert_holds(tb.load_tensors(repacked("views.pt", len, zipfile.ZIP_DEFLATED)), VIEWS)
    assert_holds(tb.load_tensors(SAVED / "unchecked.pt"), {"grid": GRID})
    assert_holds(tb.load_tensors(SAVED / "bare.pt"), {"bare": GRID})


@pytest.mark.parametrize("name", ["run.ckpt", "protocol5.pt"])
def test_a_training_run_is_flattened(name):
    tensors = tb.load_tensors(SAVED / name)
    assert {name: x.tolist() for name, x in tensors.items()} == {
        "model.weight": [[1, 2]],
        "model.bias": [3],
        "optimizer.state.0.momentum_buffer": [[4, 5]],
        "optimizer.state.1.momentum_buffer": [1],
        "history.0": 0.5,
        "history.1.loss": 0.25,
        "means": [[1, 3], [2, 4]],
    }
    attrs = tensors.attrs
    assert attrs == tb.read(SAVED / name, columns=["name"]).attrs
    assert attrs.pop("optimizer.param_groups")[0]["momentum"] == 0.5
    assert attrs == {
        "epoch": 3,
        "history.1.note": "é",
        "best": 0.75,
        "config": {"size": [2], "dtype": "torch.bfloat16", "on": "cuda:1"},
        "odd": [[1], b"\xff", 2j, None, {"a": [1]}, (1, 2)],
        "milestones": {30: 1},
    }


def test_keys_of_any_plain_type_become_names():
    saved = {np.int64(3): GRID, ("a", 1): GRID, None: GRID}
    assert list(tb.load_tensors(with_pickle(pickle.dumps(saved, 2)))) == ["3", "a.1", "None"]


def test_metadata_goes_to_safetensors(tmp_path):
    tb.save_tensors(tb.load_tensors(SAVED / "run.ckpt"), path := tmp_path / "a.safetensors")
    with safe_open(path, "numpy") as file:
        notes = file.metadata()
    assert (notes["format"], notes["epoch"], notes["history.1.note"]) == ("pt", "3", "é")
    assert json.loads(notes["optimizer.param_groups"])[0]["params"] == [0, 1]
    with pytest.raises(tb.SchemaError, match="can be read, but not written"):
        tb.save_tensors({"w": GRID}, tmp_path / "a.pt")


def test_listing_reads_no_weights(tmp_path, monkeypatch):
    count = 1 << 20

    def grow(members):
        declared = b"J" + count.to_bytes(4, "little")
        members["data.pkl"] = members["data.pkl"].replace(b"K\x18", declared)
        members["data/0"] = bytes(4 * count)

    (path := tmp_path / "a.pt").write_bytes(repacked("bare.pt", grow))
    sizes, read_each = [], File.read_each

    def counting(file, parts):
        sizes.extend(len(buffer) for _, buffer in parts)
        read_each(file, parts)

    monkeypatch.setattr(File, "read_each", counting)
    assert tb.sql(f"select shape from '{path}'").collect().item() == [2, 3, 4]
    assert sum(sizes) < count


class Runs:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_that_names_code_is_refused_and_not_run(tmp_path, protocol):
    data = pickle.dumps({"x": [Runs(str(mark := tmp_path / "ran"))]}, protocol)
    dropped = data[:-1] + b"0}."
    legacy = (SAVED / "legacy.pth").read_bytes()
    stream = io.BytesIO(legacy)
    for _ in range(3):
        pickle.load(stream)
    for source in with_pickle(data), with_pickle(dropped), legacy[: stream.tell()] + data:
        with pytest.raises(tb.FormatError, match=r"names '\w+\.mkdir'"):
            tb.load_tensors(source)
    assert not mark.exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("namespace.pt", "argparse.Namespace"),
        ("sparse.pt", "sparse"),
        ("quantised.pt", "quantised"),
    ],
)
def test_what_is_not_read_is_named_and_can_be_skipped(name, message):
    with pytest.raises(tb.FormatError, match=message):
        tb.read(SAVED / name)
    with pytest.warns(tb.TabularWarning, match=message):
        assert_holds(tb.load_tensors(SAVED / name, on_error="skip"), {"w": GRID})


def test_code_is_refused_by_name():
    with pytest.raises(tb.FormatError, match=r"torch\.nn\.modules\.linear\.Linear"):
        tb.load_tensors(SAVED / "module.pt")
    with pytest.raises(tb.FormatError, match="TorchScript"):
        tb.read(repacked("bare.pt", lambda members: members.update({"constants.pkl": b")."})))


def test_pickle_bombs_are_refused():
    doubled, circular = [], []
    circular.append(circular)
    for _ in range(60):
        doubled = [doubled, doubled]
    long_names = {"k" * 100_000: [0] * 10_000}
    bombs = [*map(pickle.dumps, (doubled, circular, long_names))]
    for bomb in *bombs, b"]" * 50_000 + b"a" * 49_999 + b".", b")" + b"\x85" * 50_000 + b".":
        with pytest.raises(tb.LimitError, match=r"unfolds|nesting"):
            tb.load_tensors(with_pickle(bomb))


def test_damage_is_found():
    whole, legacy = (SAVED / "views.pt").read_bytes(), (SAVED / "legacy.pth").read_bytes()
    cases = {
        "reaches element 25 of a storage that has 24": replacing(b"QK\0", b"QK\1"),
        "offset is not given by sizes": replacing(b"QK\0", b"QJ\xff\xff\xff\xff"),
        "has 96 bytes, not 100": replacing(b"K\x18", b"K\x19"),
        "storage '0' is missing": repacked("bare.pt", lambda members: members.pop("data/0")),
        "would be named 'a.b'": with_pickle(pickle.dumps({"a.b": GRID, "a": {"b": GRID}})),
        "cut short or damaged": whole[:-100],
        "cut short: its storages": legacy[:-1],
    }
    for message, data in cases.items():
        with pytest.raises(tb.FormatError, match=message):
            tb.load_tensors(data)
    changed = tb.load_tensors(whole.replace(GRID.tobytes(), GRID[::-1].tobytes()))
    for name in "grid", "row":
        with pytest.raises(tb.FormatError, match="CRC-32"):
            changed[name]


def test_a_sharded_folder_is_the_whole_model(tmp_path):
    folder = Path(shutil.copytree(SAVED / "sharded", tmp_path / "model"))
    (folder / "config.json").write_text("{}")
    for name in "optimizer.pt", "training_args.bin":
        shutil.copy(SAVED / "namespace.pt", folder / name)
    fsspec.filesystem("memory").put(str(folder), url := "memory://torch-shards", True)
    index = "pytorch_model.bin.index.json"
    for source in folder, folder / index, url, f"{url}/{index}":
        assert_holds(tb.load_tensors(source), {"a": GRID[0], "b": GRID[1]})
        assert tb.read(source, columns=["name"])["name"].to_list() == ["a", "b"]
    tb.save_tensors({"c": GRID}, folder / "model.safetensors")
    assert list(tb.load_tensors(folder)) == ["c"]
    assert list(tb.load_tensors(folder, format="pytorch")) == ["a", "b"]
    (folder / "pytorch_model-00002-of-00002.bin").unlink()
    with pytest.raises(tb.FormatError, match=r"00002-of-00002.* is missing"):
        tb.read(folder, format="pytorch")


def test_torchs_own_tensors_are_saved(tmp_path):
    torch = pytest.importorskip("torch")
    weights = {
        "half": torch.nn.Parameter(torch.tensor(GRID[0], dtype=torch.bfloat16)).T,
        "small": torch.tensor(GRID[0, 0]).to(torch.float8_e4m3fn),
        "wave": torch.tensor([1j]).conj(),
    }
    tb.save_tensors(weights, path := tmp_path / "a.safetensors")
    expected = {
        "half": GRID[0].T.astype(ml_dtypes.bfloat16),
        "small": GRID[0, 0].astype(ml_dtypes.float8_e4m3fn),
        "wave": np.array([-1j], np.complex64),
    }
    assert_holds(tb.load_tensors(path), expected)


def test_statistics_read_a_transposed_view_once_and_refuse_a_vast_expanded_one():
    arrays = tb.load_tensors(SAVED / "views.pt").parts[0].arrays
    in_steps = [name for name in ("grid", "stepped", "turned", "spread") if arrays[name].rows]
    assert in_steps == ["grid", "stepped"]
    listed = dict(tb.read(SAVED / "views.pt", columns=["name", "mean"]).rows())
    assert listed["turned"] == listed["grid"] == GRID.mean()

    def expand(members):
        vast = pickle.dumps(1 << 45, 2)[2:-1]
        before, name, after = members["data.pkl"].partition(b"spread")
        after = after.replace(b"K\x03K\x04\x86", vast + b"K\x04\x86", 1)
        members["data.pkl"] = before + name + after

    with pytest.raises(tb.LimitError, match="spread"):
        tb.read(repacked("views.pt", expand))
