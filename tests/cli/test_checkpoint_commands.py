import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import tabular as tb
from tests.io.gguf.written import write_model
from tests.io.pytorch.make_files import SAVED


@pytest.mark.parametrize("kind", ["pytorch", "gguf", "safetensors"])
def test_every_command_takes_a_sharded_model(run, kind):
    if kind == "pytorch":
        shutil.copytree(SAVED / "sharded", "m")
    elif kind == "gguf":
        Path("m").mkdir()
        write_model(Path("m/m.gguf"), False, split_max_tensors=1)
    else:
        tb.save_tensors(tb.load_tensors(SAVED / "sharded"), "m", max_shard_size=1)
    main = str(next(Path("m").glob("*.json"), "m/m-00001-of-00002.gguf"))
    Path("m/config.json").write_text("{}")
    Path("m/vocab.txt").write_text('a\n"\nb,c\n')
    last = list(tb.load_tensors("m"))[-1]
    for source in "m", main:
        assert "2 rows" in run("schema", source).out
        assert last in run("head", source).out
        assert "nbytes" in run("describe", source).out
        assert run("check", source).out == f"{main}: ok, 2 tensors read\n"
        assert "2" in run("sql", f"select count(*) from '{source}'").out
        run("convert", source, "whole.safetensors", "--verify")
        assert "No differences" in run("diff", source, "whole.safetensors").out


def test_convert_casts_the_floats_and_keeps_the_rest(run):
    source = str(SAVED / "run.ckpt")
    said = run("convert", source, "m", "--dtype=bfloat16", "--max-shard-size=8", "--verify")
    assert "7 tensors, 4 shards, verified" in said.err + said.out
    model = tb.load_tensors("m")
    assert [x.dtype.name for x in model.values()] == ["bfloat16"] * 6 + ["int16"]
    assert (model["model.weight"].tolist(), model.attrs["epoch"]) == ([[1, 2]], "3")
    assert "overwrite" in run("convert", "m", "m", "--max-shard-size=1GB", code=1).err
    run("convert", "m", "half/", "--dtype=float16")
    assert tb.load_tensors("half")["model.weight"].dtype.name == "float16"
    assert "float type" in run("convert", source, "a.npz", "--dtype=int8", code=1).err
    assert "--schema" in run("convert", "flights.csv", "a.arrow", "--dtype=float16", code=2).err


def test_quantised_tensors_need_the_flag(run):
    write_model("q.gguf")
    assert "ok, 5 tensors" in run("check", "q.gguf").out
    assert run("convert", "q.gguf", "q.safetensors", code=1).err.endswith("pass --dequantize\n")
    run("convert", "q.gguf", "q.safetensors", "--dequantize")
    assert tb.load_tensors("q.safetensors").attrs["general.architecture"] == "llama"
    assert "No differences" in run("diff", "q.gguf", "q.safetensors", "--dequantize").out


def test_convert_and_copy_write_tensors_as_lists(run):
    tb.Frame({"v": np.ones((2, 3), np.float32)}).write("v.arrow")
    run("convert", "v.arrow", "a.parquet", "--tensors-as-lists", "--verify")
    run("sql", "copy (select * from 'v.arrow') to 'b.parquet' (tensors_as_lists true)")
    for name in "a.parquet", "b.parquet":
        assert str(pq.read_schema(name).field("v").type).startswith("fixed_size_list")
