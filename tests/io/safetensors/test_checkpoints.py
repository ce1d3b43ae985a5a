import json

import fsspec
import numpy as np
import pytest

import tabular as tb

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
