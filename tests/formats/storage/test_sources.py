import datetime as dt
import decimal
import gc
import gzip
import io
import os
import tempfile
import threading

import fsspec
import numpy as np
import pytest

import tabular as tb
from tabular.formats import limits
from tabular.formats.protocol import Condition, Request
from tabular.formats.read import open_dataset
from tabular.formats.storage.stores import shown_url


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(path, schema=None, **columns):
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    tb.Frame(columns, schema=schema).write(path)


def test_globs_and_folders_are_sorted_and_lists_keep_their_order():
    for k in (2, 0, 1):
        put(f"d/{k}.parquet", x=[k])
    for name in ("_SUCCESS", ".0.parquet.crc", "README.md"):
        open(f"d/{name}", "w").close()
    for source in ("d", "d/", "d/*.parquet", "**/[0-9].parquet", "d*"):
        assert tb.read(source).to_dict() == {"x": [0, 1, 2]}
    assert tb.read(["d/2.parquet", "d/[01]*"]).to_dict() == {"x": [2, 0, 1]}


@pytest.mark.parametrize("name", ["a[1].arrow", "a::b.arrow", "é *.arrow"])
def test_an_existing_name_is_literal(name):
    put(name, x=[1])
    put("a1.arrow", x=[2])
    assert tb.read(name).to_dict() == {"x": [1]}


def test_what_is_not_there_is_an_error():
    put("flights.arrow", x=[1])
    os.mkdir("empty")
    for source, message in [
        ("*.csv", "no file matches"),
        ("empty", "no data files"),
        ("fligths.arrow", "no such file; did you mean 'flights.arrow'"),
        ("memory://nothing/*.csv", "no file matches"),
        ("memory://nothing.csv", "no such file"),
        ("nonesuch://a.csv", "nonesuch"),
        ([], "is empty"),
        (3, "cannot read a int"),
    ]:
        with pytest.raises(tb.TabularError, match=message):
            tb.read(source, on_error="skip")


def test_a_folder_of_mixed_formats_needs_a_choice():
    put("d/a.parquet", x=[1])
    put("d/info.json", version=[3])
    with pytest.raises(tb.FormatError, match=r"info.json.*a.parquet"):
        tb.read("d")
    assert tb.read_parquet("d").to_dict() == {"x": [1]}


def test_file_objects_are_read_from_where_they_are_and_left_open():
    stream = io.BytesIO(b'junk{"x": 1}')
    stream.read(4)
    assert tb.read(stream).to_dict() == {"x": [1]} and not stream.closed
    assert tb.read(io.StringIO('{"x": "é"}')).to_dict() == {"x": ["é"]}
    stream.close()
    with pytest.raises(tb.FormatError, match="closed file"):
        tb.read(stream)


def test_a_pipe_can_be_scanned_twice():
    os.mkfifo("pipe")

    def feed():
        with open("pipe", "wb") as pipe:
            pipe.write(gzip.compress(b'{"x": 1}\n{"x": 2}\n'))

    threading.Thread(target=feed, daemon=True).start()
    lazy = tb.scan("pipe")
    assert lazy.collect().to_dict() == lazy.collect().to_dict() == {"x": [1, 2]}


def test_temporary_copies_go_with_their_last_user(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    tb.save_tensors({"w": np.arange(3)}, file := io.BytesIO(), format="npz")
    tensors = tb.load_tensors(gzip.compress(file.getvalue()))
    gc.collect()
    assert tensors["w"].numpy().tolist() == [0, 1, 2] and os.listdir(tmp_path)
    del tensors
    gc.collect()
    assert not os.listdir(tmp_path)


def test_urls_are_read_and_written():
    for k in (1, 2):
        tb.Frame({"x": [k]}).write(f"memory://lake/k={k}/part.jsonl.gz")
    try:
        for source in ("memory://lake", "memory://lake/*/*.gz"):
            assert tb.read(source).to_dict() == {"x": [1, 2], "k": [1, 2]}
        with pytest.raises(tb.FormatError, match="overwrite the input"):
            tb.scan(url := "memory://lake/k=1/part.jsonl.gz").write(url)
        assert len(fsspec.filesystem("memory").find("/lake")) == 2
    finally:
        fsspec.filesystem("memory").rm("/lake", recursive=True)
    tb.Frame({"x": [1]}).write(url := f"file://{os.path.abspath('a.arrow')}")
    assert tb.read(url).to_dict() == {"x": [1]}


def test_messages_keep_no_secrets_from_a_url():
    assert shown_url("s3://me:secret@bucket/a.csv?token=abc") == "s3://bucket/a.csv"


def test_key_value_folders_become_typed_columns():
    put("lr=9/t/n=1/day=2024-01-02/zip=01/who=a%20b/p.parquet", x=[1, 2])
    put("lr=9/t/n=__HIVE_DEFAULT_PARTITION__/day=2024-01-03/zip=2/p.parquet", x=[3])
    expected = {
        "x": [1, 2, 3],
        "n": [1, 1, None],
        "day": [dt.date(2024, 1, 2)] * 2 + [dt.date(2024, 1, 3)],
        "zip": ["01", "01", "2"],
        "who": ["a b", "a b", None],
    }
    assert tb.read("lr=9/t").to_dict() == tb.read("lr=9/t/**/*.parquet").to_dict() == expected
    typed = tb.read("lr=9/t", columns=["zip"], schema={"zip": "int8"})
    assert typed.to_dict() == {"zip": [1, 1, 2]}


def test_a_condition_on_a_folder_skips_its_files():
    for k in range(3):
        put(f"t/k={k}/p.arrow", x=[k])
    request = Request(conditions=(Condition("k", ">=", 1),))
    assert len(list(open_dataset("t").morsels(request))) == 2
    assert tb.scan("t").filter(tb.col("k") >= 1).collect().to_dict() == {"x": [1, 2], "k": [1, 2]}


def test_shards_are_matched_by_name():
    put("0.parquet", a=[1], b=["x"])
    put("1.arrow", c=[True], a=[2])
    expected = {"a": [1, 2], "b": ["x", None], "c": [None, True]}
    assert tb.read("[01].*").to_dict() == tb.scan("[01].*").collect().to_dict() == expected
    assert tb.read("[01].*", columns=["c"]).to_dict() == {"c": [None, True]}


NOON = dt.datetime(2020, 1, 1, 12)
WIDENINGS = [
    ("int8", -1, "uint8", 255, "int16", None),
    ("int64", 2**53, "float32", 0.5, "float64", None),
    ("uint64", 2**64 - 1, "int8", -1, "decimal(20, 0)", None),
    ("float16", 0.25, "bfloat16", 2.0**100, "float32", None),
    ("decimal(3, 2)", decimal.Decimal("1.25"), "int16", 300, "decimal(7, 2)", None),
    ("null", None, "list<string>", ["a"], "list<string>", None),
    ("timestamp[s]", NOON, "timestamp[us]", NOON, "timestamp[us]", None),
    ("date", NOON.date(), "timestamp[ms]", NOON, "timestamp[ms]", [NOON.replace(hour=0), NOON]),
    ("string", "a", "binary", b"\xff", "binary", [b"a", b"\xff"]),
    ("int8[2]", [1, 2], "int16[1]", [300], "list<int16>", None),
    ("int8[2]", [1, 2], "float32[2]", [0.5, 1], "float32[2]", None),
    ("map<string, int8>", [("a", 1)], "map<string, float32>", [], "map<string, float32>", None),
    (
        *(
            "list<struct<a: int8>>",
            [{"a": 1}],
            "list<struct<b: bool, a: int64>>",
            [{"b": True, "a": 2}],
        ),
        *("list<struct<a: int64, b: bool>>", [[{"a": 1, "b": None}], [{"a": 2, "b": True}]]),
    ),
]


@pytest.mark.parametrize(("left", "first", "right", "second", "wide", "values"), WIDENINGS)
def test_types_widen_without_loss(left, first, right, second, wide, values):
    put("0.arrow", {"x": left}, x=[first])
    put("1.arrow", {"x": right}, x=[second])
    frame = tb.read("*.arrow")
    assert (frame.schema["x"].name, frame.to_dict()["x"]) == (wide, values or [first, second])


@pytest.mark.parametrize(
    ("first", "second"),
    [(1, "a"), (True, 1), (2**53 + 1, 0.5), (2**63 - 1, 0.5), (NOON, NOON.replace(tzinfo=dt.UTC))],
)
def test_a_conflict_names_both_files_and_schema_settles_it(first, second):
    put("0.arrow", y=[0])
    put("1.arrow", x=[first])
    put("2.arrow", x=[second])
    with pytest.raises(tb.FormatError, match="column 'x'") as caught:
        tb.read("*.arrow")
    assert "1.arrow" in str(caught.value) and "2.arrow" in str(caught.value)
    assert tb.read("*.arrow", schema={"x": "string"}).schema["x"] is tb.string


def test_an_empty_or_unreadable_shard():
    put("0.jsonl", x=[1])
    put("0.parquet", x=[1])
    for name, data in {"1.jsonl": b"", "1.parquet": b"", "2.parquet": b"PAR1\x15\0"}.items():
        with open(name, "wb") as file:
            file.write(data)
    assert tb.read("*.jsonl").to_dict() == {"x": [1]}
    with pytest.raises(tb.FormatError, match=r"1\.parquet"):
        tb.read("*.parquet")
    with pytest.warns(tb.TabularWarning, match="skipped 2"):
        frame = tb.read("*.parquet", on_error="skip")
    assert frame.to_dict() == {"x": [1]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"schema": {"dealy": "int8"}}, "did you mean 'delay'"),
        ({"schema": {"delay": "int8"}}, r"a.parquet: column 'delay'.*300"),
        ({"schema": ["int8"]}, "maps column names"),
        ({"columns": ["dealy"]}, "did you mean 'delay'"),
        ({"columns": ["delay", "delay"]}, "twice|two columns"),
        ({"columns": [0]}, "list of names"),
        ({"on_error": "ignore"}, "'raise' or 'skip'"),
        ({"sep": ";"}, "parquet takes no setting 'sep'"),
        ({"key": "x"}, "has one table"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    put("a.parquet", delay=[300])
    for read in (tb.read, lambda *given, **named: tb.scan(*given, **named).collect()):
        with pytest.raises(tb.TabularError, match=message):
            read("a.parquet", **arguments)


def test_a_declared_size_is_checked_against_free_memory():
    limits.check_fits_memory(limits.free_memory() // 4, "a.h5")
    with pytest.raises(tb.LimitError, match=r"a.h5: this needs 80,000.00 GB"):
        limits.check_fits_memory(80 * 10**12, "a.h5")


def test_the_shards_of_a_checkpoint_form_one_mapping():
    put("model/config.json", layers=[2])
    tb.save_tensors({"a": np.zeros(1)}, "model/1.safetensors")
    tb.save_tensors({"b": np.ones(1)}, "model/2.safetensors")
    assert {k: v.numpy().item() for k, v in tb.load_tensors("model").items()} == {"a": 0, "b": 1}
    tb.save_tensors({"a": np.ones(1)}, "model/3.safetensors")
    with pytest.raises(tb.FormatError, match=r"'a' is also in model/1"):
        tb.load_tensors("model")
    with pytest.raises(tb.FormatError, match="holds a table"):
        tb.load_tensors("model/config.json")
