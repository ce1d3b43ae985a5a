import sys

import gguf
import numpy as np
import pytest

import tabular as tb
from tests.io.gguf.written import BLOCKS, SCHEMES, VALUES, write_model
from tests.thresholds import using_thresholds

NAMES = ["plain", "counts", "Q8_0", "Q4_0", "BF16"]


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model.gguf")


def test_plain_tensors_and_metadata(model, tmp_path):
    big = write_model(tmp_path / "big.gguf", False, endianess=gguf.GGUFEndian.BIG)
    for tensors in map(tb.load_tensors, (big, model)):
        np.testing.assert_array_equal(tensors["plain"].numpy(), VALUES, strict=True)
        assert tensors["counts"].tolist() == [0, 1, 2]
        assert tensors.attrs == {
            "general.architecture": "llama",
            "llama.block_count": 2,
            "tokenizer.ggml.tokens": ["a", "é", b"\xff"],
            "tokenizer.ggml.scores": [0.5, 1.5, 2.5],
        }
    assert tensors["BF16"].dtype is tb.bfloat16
    assert tensors["BF16"].numpy().tobytes() == BLOCKS["BF16"].tobytes()


def test_quantised_tensors_are_given_only_on_request(model, tmp_path):
    expected = {name: gguf.dequantize(BLOCKS[name], SCHEMES[name]) for name in ("Q8_0", "Q4_0")}
    row = tb.read(model).to_dicts()[2]
    assert (row["dtype"], row["shape"], row["nbytes"]) == ("Q8_0", [3, 64], 6 * 34)
    assert row["max"] == expected["Q8_0"].max()
    for ask in (
        lambda: dict(tb.load_tensors(model)),
        lambda: tb.read(model, key="Q8_0"),
        lambda: tb.save_tensors(tb.load_tensors(model), tmp_path / "a.safetensors"),
    ):
        with pytest.raises(tb.SchemaError, match=r"quantised, as Q8_0.*dequantize=True"):
            ask()
    with using_thresholds(tensor_statistics_elements=128):
        for name, values in expected.items():
            found = tb.load_tensors(model, dequantize=True)[name].numpy()
            np.testing.assert_array_equal(found, values, strict=True)
    query = f"select * from read('{model}', key = 'Q4_0', dequantize = true)"
    assert tb.sql(query).collect()["Q4_0"].to_list() == expected["Q4_0"].tolist()


def test_a_split_model_is_whole(tmp_path):
    write_model(tmp_path / "m.gguf", split_max_tensors=2)
    first, second, _ = sorted(tmp_path.iterdir())
    for source in first, tmp_path, tmp_path / "m-*.gguf":
        assert list(tensors := tb.load_tensors(source)) == NAMES
        assert tensors.attrs["llama.block_count"] == 2
        assert tb.read(source, columns=["name"])["name"].to_list() == NAMES
    second.unlink()
    for source in first, tmp_path:
        with pytest.raises(tb.FormatError, match=r"00002-of-00003.* is missing"):
            tb.read(source)
    first.unlink()
    with pytest.raises(tb.FormatError, match="a shard is missing"):
        tb.load_tensors(tmp_path)


def test_damage_is_found(model):
    data = model.read_bytes()
    count = data.index(b"tokenizer.ggml.scores") + 29
    huge = data[:count] + (1 << 60).to_bytes(8, "little") + data[count + 8 :]
    for damaged in data[:100], data[:-40], huge:
        with pytest.raises(tb.FormatError, match="cut short"):
            tb.load_tensors(damaged)


def test_a_missing_package_gives_the_install_command(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(tb.TabularError, match=r"pip install '\.\[gguf\]'"):
        tb.read(model)
