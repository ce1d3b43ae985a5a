"""The sound files that mutations start from: those in samples/, and others that reach more code."""

import datetime as dt
import decimal
import io
import json
import tarfile
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import tabular as tb
from tests.io.gguf.written import write_model
from tests.io.parquet import page_samples
from tests.io.pytorch.make_files import SAVED
from tests.io.tfrecord.oracle import example, framed, payloads_of
from tests.io.unstructured.test_webdataset import MEMBERS, archive

_SAMPLES = Path(__file__).parents[2] / "samples"


def _sample(name):
    return (_SAMPLES / name).read_bytes()


def _written(suffix, write):
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        write(path := Path(folder, f"sample{suffix}"))
        return path.read_bytes()


def _in_memory(write, *arguments, **settings):
    write(buffer := io.BytesIO(), *arguments, **settings)
    return buffer.getvalue()


def _ours(suffix):
    """A file with our metadata, which restores nulls, text, nesting and types that it lacks."""
    frame = tb.Frame(
        {
            "n": [1, None, 3],
            "text": ["é", "", None],
            "day": [dt.date(2024, 1, 31), None, dt.date(1, 1, 1)],
            "price": [decimal.Decimal("1.50"), None, decimal.Decimal(2)],
            "tags": [["a", None], [], None],
            "user": [{"id": 1}, None, {"id": None}],
            "half": np.ones((3, 2), tb.bfloat16.numpy),
            "iq": np.array([1j, 2, 3], np.complex64),
        }
    )
    frame = frame.with_attrs({"rate": 1.5, "axis": np.arange(3)})
    return _written(suffix, lambda path: frame.write(path, lossy=True))


def csv():
    flights = b"".join(_sample("flights.csv").splitlines(keepends=True)[:40])
    quoted = "id,note,at,big\r\n" + "".join(
        f'{k},"a ""{k % 3}"",\nb",2024-01-{k + 1:02}T09:30:00.25+01:00,{k}{"0" * 20}\r\n'
        for k in range(20)
    )
    german = "Umsätze\n\nTag;Betrag;Uhr;Ort\n" + "".join(
        f"{k + 1}.3.2024;1.{k:03},5;{k}:05;Köln\n" for k in range(20)
    )
    aligned = "# x y name\n" + "".join(f'  {k:3}  {k / 7:.3e}  "a b"\n' for k in range(20))
    escaped = "a\tb\n" + '"say \\"x\\""\tNA\n"y"\t5\n' * 10
    texts = [quoted.encode(), german.encode("cp1252"), aligned.encode(), escaped.encode()]
    return [flights, flights, *texts, quoted.encode("utf-16"), b"x\n" + b"1.5\n\n" * 20]


def json_texts():
    rows = [
        {"n": k, "x": k / 3, "s": f'é\n"{k % 3}😀', "m": [[k], []], "o": [{"k": None}], "b": k < 3}
        for k in range(15)
    ]
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    made = [json.dumps(rows, indent=1), json.dumps(columns), json.dumps(rows[0])]
    made += ["\n".join(json.dumps(row, ensure_ascii=False) for row in rows)]
    made += [json.dumps({"data": rows[:4]}), json.dumps([[k, "a"] for k in range(9)])]
    return [_sample("events.json"), _sample("events.jsonl"), *map(str.encode, made)]


def tfrecord():
    sequences = [
        example(
            {"id": [-k], "raw": [b"\xff" * k], "words": [b"a"] * k or bytes, "none": None},
            {"steps": [[0.5]] * k, "spans": [[1, 2**40], [k]]},
        )
        for k in range(12)
    ]
    return [framed(payloads_of(_sample("examples.tfrecord"))[:20]), framed(sequences)]


def safetensors():
    return [_sample("weights.safetensors"), _ours(".safetensors")]


def webdataset():
    forms = tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT
    return [archive(MEMBERS, form).rstrip(b"\0") + bytes(1536) for form in forms]


def pytorch():
    names = "dtypes.pt", "views.pt", "legacy.pth", "run.ckpt", "protocol5.pt", "sparse.pt"
    return [(SAVED / name).read_bytes() for name in names]


def gguf():
    return [_written(".gguf", write_model)]


def npy():
    records = np.zeros(3, [("n", ">i2"), ("s", "U2"), ("v", "f4", (2,)), ("t", "M8[s]")])
    arrays = [records, np.asfortranarray(np.eye(3)), np.array([b"a", b"bc"])]
    return [_sample("bias.npy"), _ours(".npy"), *(_in_memory(np.save, array) for array in arrays)]


def npz():
    packed = _in_memory(np.savez_compressed, x=np.arange(40), s=np.array(["é", "b"] * 20))
    return [_sample("signals.npz"), packed, _ours(".npz")]


def onnx():
    from onnx import TensorProto, helper

    typed = [
        helper.make_tensor(name, getattr(TensorProto, name), [3], [1, 0, 1])
        for name in ["INT4", "FLOAT16", "INT64", "DOUBLE", "BOOL", "UINT32"]
    ]
    where = helper.make_tensor("at", TensorProto.INT64, [3], [0, 2, 4])
    inner = helper.make_graph([], "inner", [], [], typed[:2])
    nodes = [
        helper.make_node("Constant", [], ["c"], value=typed[2]),
        helper.make_node("Constant", [], ["d"], value_ints=[1, 2]),
        helper.make_node("If", ["BOOL"], ["e"], then_branch=inner, else_branch=inner),
    ]
    sparse = [helper.make_sparse_tensor(typed[3], where, [2, 3])]
    graph = helper.make_graph(nodes, "typed", [], [], typed[4:], sparse_initializer=sparse)
    return [_sample("model.onnx"), helper.make_model(graph).SerializeToString(), _ours(".onnx")]


def _flat_table(rows):
    counts = np.arange(rows)
    return pa.table(
        {
            "runs": pa.array(counts // 9, pa.int32(), mask=counts % 7 == 0),
            "x": counts % 50 / 4,
            "words": pa.array(np.array(["", "é", "x" * 40])[counts % 3], mask=counts % 11 == 0),
            "names": [f"name {k}" for k in counts],
        }
    )


def parquet():
    """Most have no page checksums, which would keep damage from the decoders."""
    settings = [
        {"compression": "snappy"},
        {"compression": "none", "data_page_version": "2.0", "row_group_size": 50},
        {"compression": "snappy", "use_dictionary": False, "data_page_version": "2.0"},
        {"compression": "none", "dictionary_pagesize_limit": 99, "write_batch_size": 40},
        {"compression": "zstd", "use_dictionary": ["runs"], "store_schema": False},
    ]
    table = _flat_table(100)
    made = [_in_memory(lambda to, s=s: pq.write_table(table, to, **s)) for s in settings]
    table = page_samples.table_of(100, 0.2)
    for k, chosen in enumerate(page_samples.ENCODINGS.values()):
        names = chosen.get("column_encoding") or ["flag", "i8", "cents", "huge", "words", "names"]
        codec, version = ("lz4", "zstd", "gzip", "none")[min(k, 3)], f"{1 + k % 2}.0"
        how = chosen | {"compression": codec, "data_page_version": version, "write_batch_size": 30}
        made.append(page_samples.written(table.select(names), **how))
    cells = pa.FixedSizeListArray.from_arrays(np.arange(90.0), 3)
    lists = {"n": [[1, None, 3] * 30, [], None] * 10, "s": [["é", "b"], [None], []] * 10}
    nested = pa.table({**lists, "cells": cells})
    made += [page_samples.written(nested, compression=codec) for codec in ("none", "snappy")]
    return [_ours(".parquet"), *made]


def arrow():
    def write(to, opener, compression=None):
        table, options = _flat_table(30), pa.ipc.IpcWriteOptions(compression=compression)
        if compression:
            table = table.append_column("codes", table["words"].dictionary_encode())
        with opener(to, table.schema, options=options) as writer:
            writer.write_table(table, 15)

    made = [_in_memory(write, opener) for opener in (pa.ipc.new_file, pa.ipc.new_stream)]
    made += [_in_memory(write, pa.ipc.new_stream, "lz4"), _ours(".arrow")]
    return [_sample("events.arrows"), _sample("examples.arrow"), *made]


def hdf5():
    return [_sample("signals.h5"), _ours(".h5")]


def pandas_stores():
    import pandas as pd

    moments = pd.to_datetime(["2020-01-01 06:30", None, "2021-07-01 00:00"])
    plain = {"s": ["é", None, "b"], "x": [1.5, 2, 3], "at": moments.tz_localize("CET")}
    plain["wait"] = moments - moments[0]
    objects = {
        "day": [dt.date(2020, 1, 2), None],
        "at": [pd.Timestamp("2020-01-02", tz="Asia/Tokyo"), dt.datetime(2020, 1, 1, tzinfo=dt.UTC)],
        "clock": [dt.time(1, 2, 3, 4), np.nan],
        "wait": [dt.timedelta(1, 2), pd.NA],
        "price": [decimal.Decimal("1.50"), decimal.Decimal(2)],
        "vector": [np.array([1.0, 2.0]), np.array([3.0])],
        "record": [{"k": np.int64(1)}, {"k": None}],
    }
    levels = pd.MultiIndex.from_arrays([np.array(["b", "a", "a"], object), [1, 2, 3]])
    stores = [
        (pd.DataFrame(objects, dtype=object), {}),
        (pd.DataFrame(plain, levels), {}),
        (pd.Series([1, 2, 3], moments.tz_localize("UTC"), name="n"), {}),
        (pd.DataFrame(plain, levels), {"format": "table", "index": False}),
        (
            pd.DataFrame({"c": pd.Categorical(["x", None, "y"]), "b": True}, moments),
            {"format": "table", "index": False, "data_columns": True},
        ),
    ]
    return [
        _written(".h5", lambda path, data=data, how=how: data.to_hdf(path, key="k", **how))
        for data, how in stores
    ]
