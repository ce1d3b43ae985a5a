import json

import fsspec
import numpy as np
import pytest
from safetensors import safe_open

import tabular as tb
from tabular.formats.commit import journal

INDEX = "model.safetensors.index.json"
SHARDS = {"a": "model-00001-of-00002.safetensors", "b": "model-00002-of-00002.safetensors"}


@pytest.fixture
def model(tmp_path):
    (folder := tmp_path / "model").mkdir()
    for name, shard in SHARDS.items():
        tb.save_tensors({name: np.ones(2)}, folder / shard)
    (folder / "config.json").write_text("{}")
    (folder / INDEX).write_text(json.dumps({"weight_map": SHARDS, "metadata": {"a": {}}}))
    return folder


def in_store(folder):
    fsspec.filesystem("memory").put(str(folder), url := f"memory://{folder.parent.name}", True)
    return url


def test_the_index_and_the_folder_are_the_whole_model(model):
    for source in model, model / INDEX, (url := in_store(model)), f"{url}/{INDEX}":
        assert list(tb.load_tensors(source)) == ["a", "b"]
        assert tb.read(source, columns=["name"])["name"].to_list() == ["a", "b"]
        assert tb.read(source, key="b").to_dict() == {"b": [1, 1]}
    assert tb.read_json(model / INDEX).columns == ["weight_map", "metadata"]


def test_a_missing_shard_is_an_error(model):
    (model / SHARDS["b"]).unlink()
    for source in model, model / INDEX, in_store(model):
        for read in tb.load_tensors, tb.read:
            with pytest.raises(tb.FormatError, match=r"00002-of-00002.* is missing"):
                read(source)
    (model / INDEX).unlink()
    with pytest.raises(tb.FormatError, match="a shard is missing: there are 1 of 2"):
        tb.load_tensors(model)


def test_a_file_that_the_index_does_not_name_is_left_out(model):
    tb.save_tensors({"a": np.zeros(2)}, model / "consolidated.safetensors")
    with pytest.warns(tb.TabularWarning, match="consolidated"):
        assert tb.load_tensors(model)["a"].tolist() == [1, 1]


def test_an_index_keeps_to_its_folder(model):
    (model / SHARDS["b"]).rename(model.parent / "b.safetensors")
    (model / INDEX).write_text(json.dumps({"weight_map": {**SHARDS, "b": "../b.safetensors"}}))
    for source in model, in_store(model):
        with pytest.raises(tb.FormatError, match="outside"):
            tb.load_tensors(source)


WEIGHTS = {"a": np.ones(4), "b": np.arange(4), "large": np.ones(20), "d": np.ones(1)}


def test_shards_are_saved_as_hugging_face_lays_them_out(tmp_path):
    names = [f"model-0000{k}-of-00003.safetensors" for k in (1, 2, 3)]
    for target in "one", "two/model.safetensors", f"three/{INDEX}":
        (folder := tmp_path / target.partition("/")[0]).mkdir()
        tb.save_tensors(WEIGHTS, tmp_path / target, max_shard_size="64B")
        assert sorted(x.name for x in folder.iterdir()) == [*names, INDEX]
        assert json.loads((folder / INDEX).read_text()) == {
            "metadata": {"total_size": 232},
            "weight_map": dict(zip(WEIGHTS, [names[0], *names], strict=True)),
        }
    with safe_open(folder / names[0], "numpy") as file:
        assert (file.keys(), file.metadata()) == (["a", "b"], {"format": "pt"})
    tb.save_tensors(tb.load_tensors(folder), url := "memory://saved-shards", max_shard_size=200)
    assert {name: x.tolist() for name, x in tb.load_tensors(url).items()} == {
        name: x.tolist() for name, x in WEIGHTS.items()
    }
    for target, size in ("a.npz", 9), ("a.safetensors", "big"), ("a.safetensors.gz", 9):
        with pytest.raises(tb.SchemaError, match="shard"):
            tb.save_tensors(WEIGHTS, tmp_path / target, max_shard_size=size)


def test_shards_replace_the_whole_of_an_earlier_checkpoint(model):
    tb.save_tensors({"old": np.ones(1)}, model / "model.safetensors")
    tb.save_tensors(WEIGHTS, model, max_shard_size="1GB")
    expected = ["config.json", "model-00001-of-00001.safetensors", INDEX]
    assert sorted(x.name for x in model.iterdir()) == expected


def test_readers_see_the_old_checkpoint_until_the_commit(model, monkeypatch):
    end, seen = journal._end, []

    def look_then_end(*given):
        seen.extend(tb.load_tensors(source)["b"].tolist() for source in (model, model / INDEX))
        end(*given)

    monkeypatch.setattr(journal, "_end", look_then_end)
    tb.save_tensors({"a": np.zeros(2), "b": np.zeros(2)}, model, max_shard_size=16)
    assert seen == [[1, 1], [1, 1]]
    assert tb.load_tensors(model)["b"].tolist() == [0, 0]


def test_a_float_that_does_not_fit_fails_the_whole_save(model):
    weights = {"a": np.ones(2, np.float32), "b": np.array([1, 1e5], np.float32)}
    with pytest.raises(tb.ComputeError, match=r"'b'.*100000.* does not fit in float16"):
        tb.save_tensors(weights, model, max_shard_size=4, dtype="float16")
    assert tb.load_tensors(model)["b"].tolist() == [1, 1]
