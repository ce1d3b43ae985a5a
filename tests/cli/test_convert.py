import os
from pathlib import Path

import h5py
import numpy as np
import pytest

import tabular as tb
from tabular_io.arrow.writer import IpcWriter

BAD_CSV = "a,b\n1,2\n3,4,5\n6,7\n"


@pytest.mark.parametrize(
    "suffix", ["csv.gz", "tsv", "json", "jsonl", "parquet", "arrow", "arrows", "h5"]
)
def test_there_and_back(run, suffix):
    done = run("convert", "flights.parquet", f"out.{suffix}", "--verify")
    assert (done.out, done.err) == ("", f"out.{suffix}: 400 rows, 9 columns, verified\n")
    run("convert", f"out.{suffix}", "back.csv")
    assert Path("back.csv").read_text() == Path("flights.csv").read_text()


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("examples.arrow", "out.tfrecord.gz"),
        ("examples.tfrecord", "out.csv"),
        ("events.jsonl", "out.csv"),
        ("signals.h5", "out.parquet"),
        ("signals.npz", "out.h5"),
        ("signals.npz", "out.jsonl"),
        ("model.onnx", "out.parquet"),
    ],
)
def test_nested_values_and_tensor_cells_verify(run, source, target):
    assert "columns, verified" in run("convert", source, target, "--verify").err


def test_a_failed_verification_writes_nothing(run, monkeypatch):
    encode = IpcWriter.encode
    backwards = np.arange(400)[::-1].copy()
    monkeypatch.setattr(
        IpcWriter, "encode", lambda self, batch: encode(self, batch.take(backwards))
    )
    assert (
        "column 'date' has"
        in run("convert", "flights.parquet", "out.arrow", "--verify", code=1).err
    )
    monkeypatch.setattr(IpcWriter, "encode", lambda self, batch: encode(self, batch.slice(0, 9)))
    assert (
        "only the first 9" in run("convert", "flights.parquet", "out.arrow", "--verify", code=1).err
    )
    assert not os.path.exists("out.arrow")


def test_columns_types_and_shards(run):
    choices = ["--columns", "fare,flight", "--schema", "fare=decimal(6, 2),flight=int16"]
    run(
        "convert",
        "flights.csv",
        "flights.csv",
        "out.parquet",
        *choices,
        "--shards",
        "3",
        "--verify",
    )
    frame = tb.read("out-0000?-of-00003.parquet")
    assert (frame.schema, len(frame)) == ({"fare": tb.Decimal(6, 2), "flight": tb.int16}, 800)


def test_reader_and_writer_settings(run):
    Path("in.txt").write_text("title\n1,5\t-\n")
    reading = [
        "--sep",
        "\\t",
        "--no-header",
        "--skip-rows",
        "1",
        "--decimal",
        ",",
        "--null-values",
        "-",
    ]
    assert (
        run("convert", "in.txt", "-", *reading, "--out-sep", "|").out == "column_1|column_2\n1.5|\n"
    )


def test_a_key_picks_the_input_table_or_else_names_the_output(run):
    assert "Relu" in run("convert", "model.onnx", "-", "--key", "nodes", "--to", "jsonl").out
    run("convert", "flights.csv", "out.h5", "--key", "runs/one", "--verify")
    assert len(tb.read("out.h5", key="runs/one")) == 400


def test_a_loss_needs_consent(run):
    arguments = "convert", "flights.csv", "out.tfrecord", "--columns", "carrier,fare"
    assert "'fare'" in run(*arguments, code=1).err and not os.path.exists("out.tfrecord")
    assert "rows counted" in run(*arguments, "--lossy", "--verify").err


def test_bad_records_stop_it_or_are_listed(run):
    Path("bad.csv").write_text(BAD_CSV)
    assert "bad.csv, line 3" in run("convert", "bad.csv", "out.arrow", code=1).err
    done = run(
        "convert", "bad.csv", "out.arrow", "--skip-bad", "--rejects", "bad.jsonl", "--verify"
    )
    assert "warning: skipped 1 bad record" in done.err
    assert tb.read("out.arrow").to_dict() == {"a": [1, 6], "b": [2, 7]}
    listed = tb.read("bad.jsonl").to_dict()
    assert (listed["file"], listed["line"], listed["data"][0].strip()) == (
        ["bad.csv"],
        [3],
        "3,4,5",
    )


def test_an_input_is_never_overwritten(run):
    os.symlink("flights.csv", "soft.csv")
    os.link("flights.csv", "hard.csv")
    run("convert", "flights.csv", "packed.csv.gz")
    before = Path("flights.csv").read_bytes()
    for arguments in [
        ("flights.csv", "./flights.csv"),
        ("flights.csv", "soft.csv"),
        ("soft.csv", "hard.csv"),
        ("*.csv", "flights.csv"),
        ("packed.csv.gz", "packed.csv.gz"),
        ("flights.csv", "out.csv", "--rejects", "soft.csv"),
        ("weights.safetensors", "weights.safetensors"),
    ]:
        assert "overwrite the input" in run("convert", *arguments, code=1).err
    assert Path("flights.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("source", "target"),
    [("model.onnx", "out.safetensors"), ("weights.safetensors", "out.h5"), ("bias.npy", "out.npy")],
)
def test_tensors_are_carried_bit_for_bit(run, source, target):
    assert "tensor" in run("convert", source, target, "--verify").err
    before, after = (
        sorted((t.dtype.name, t.shape, t.numpy().tobytes()) for t in tb.load_tensors(name).values())
        for name in (source, target)
    )
    assert after == before


def test_weights_go_back_into_a_model(run):
    tb.save_tensors({"out.bias": np.ones(3, np.float32)}, "new.npz")
    run("convert", "new.npz", "new.onnx", "--like", "model.onnx", "--verify")
    assert len(tensors := tb.load_tensors("new.onnx")) == 4
    assert tensors["out.bias"].numpy().tolist() == [1, 1, 1]


def test_text_among_tensors_is_not_dropped_silently(run):
    with h5py.File("mixed.h5", "w") as file:
        file.update({"a/w": np.zeros(2), "b/names": ["x", "y", "z"]})
    assert "'b/names'" in run("convert", "mixed.h5", "out.npz", code=1).err
    assert "1 tensor" in run("convert", "mixed.h5", "out.npz", "--lossy").err


@pytest.mark.parametrize(
    "arguments",
    [
        ["out.unknown"],
        ["out.csv", "--to", "yaml"],
        ["out.csv", "--shards", "0"],
        ["out.csv", "--schema", "fare"],
        ["out.csv", "--schema", "fare=money"],
        ["out.csv", "--rejects", "out.csv"],
        ["out.parquet", "--excel"],
        [],
    ],
)
def test_a_bad_call_exits_with_2(run, arguments):
    run("convert", "flights.csv", *arguments, code=2)
