import datetime
import decimal
import json

import numpy as np
import pytest

import tabular as tb
from tabular.column import Batch, FixedColumn, ListColumn
from tabular.column.from_python import from_python
from tabular.column.types import as_type
from tabular.formats.commit.write_rows import write_morsels
from tabular.formats.protocol import given_morsel
from tests.io.tfrecord.oracle import example, framed, parse, payloads_of
from tests.thresholds import set_thresholds


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.tfrecord"


def write(path, column, **options):
    batch = Batch({"x": column})
    write_morsels(iter([given_morsel(batch)]), batch.schema, path, **options)
    return [parse(payload) for payload in payloads_of(path.read_bytes())]


def column_of(kind, values):
    return from_python(values, as_type(kind))


def test_a_row_is_the_message_that_protobuf_would_write(path):
    sizes = [1, 2, 31, 32, 33, 111, 127, 128, 20_000]
    tb.Frame({"x": ["é" * (n // 2) + "a" * (n % 2) for n in sizes]}).write(path)
    expected = [example({"x": [("é" * (n // 2) + "a" * (n % 2)).encode()]}) for n in sizes]
    assert path.read_bytes() == framed(expected)
    numbers = [0, -1, -(2**63), *(2**bits - less for bits in range(63) for less in (0, 1))]
    tb.Frame({"x": [numbers, *([n] for n in numbers)]}).write(path)
    assert payloads_of(path.read_bytes()) == [example({"x": n}) for n in [numbers, *zip(numbers)]]


@pytest.mark.parametrize(
    ("kind", "values", "features"),
    [
        ("bool", [True, None, False], [[1], None, [0]]),
        ("int8", [-128], [[-128]]),
        ("uint32", [2**32 - 1], [[2**32 - 1]]),
        ("float32", [float("inf"), -0.0], [[float("inf")], [-0.0]]),
        ("float16", [65504.0], [[65504.0]]),
        ("bfloat16", [1.5], [[1.5]]),
        ("float8_e4m3fn", [448.0], [[448.0]]),
        ("string", ["", None, "a\0b"], [[b""], None, [b"a\0b"]]),
        ("binary", [b"\xff"], [[b"\xff"]]),
        ("uint8[2]", [[1, 2], None], [[1, 2], None]),
        ("list<int16>", [[1], [], None], [[1], [], None]),
        ("list<string>", [["a", ""], []], [[b"a", b""], []]),
        ("list<null>", [[], None], [[], None]),
        ("float32", [None, None], [None, None]),
        ("list<list<int8>>", [None], [None]),
    ],
)
def test_exact_columns_are_features(path, kind, values, features):
    written = write(path, column_of(kind, values))
    assert [(context.get("x"), lists) for context, lists in written] == [(f, {}) for f in features]
    assert tb.read(path, schema={"x": kind}).to_dict() == {"x": values}


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("list<list<int32>>", [[[1, 2], [], None], [], None]),
        ("list<list<binary>>", [[[b"\xff"], [b"a", b""]]]),
        ("list<float32[2]>", [[[1.0, 2.0], None], []]),
    ],
)
def test_lists_of_lists_are_feature_lists(path, kind, values):
    assert [lists.get("x") for _, lists in write(path, column_of(kind, values))] == values
    assert tb.read(path).to_dict() == tb.read(path, schema={"x": kind}).to_dict() == {"x": values}


@pytest.mark.parametrize(
    ("kind", "value", "features"),
    [
        ("float64", 0.1, {"x": [float(np.float32(0.1))]}),
        ("float64", 1e300, {"x": [float("inf")]}),
        ("list<float64>", [0.5], {"x": [0.5]}),
        ("uint64", 2**64 - 1, {"x": [-1]}),
        ("decimal(9, 2)", decimal.Decimal("1.25"), {"x": [1.25]}),
        ("date", datetime.date(1970, 1, 3), {"x": [2]}),
        ("timestamp[ms]", datetime.datetime(1970, 1, 1, 0, 0, 1), {"x": [1000]}),
        ("int8[2, 2]", [[1, 2], [3, 4]], {"x": [1, 2, 3, 4]}),
        ("list<int64>", [1, None, 2], {"x": [1, 2]}),
        (
            "struct<a: int8, b: struct<c: string>>",
            {"a": 1, "b": {"c": ""}},
            {"x/a": [1], "x/b/c": [b""]},
        ),
    ],
)
def test_a_loss_is_refused_by_name_unless_lossy(path, kind, value, features):
    column = column_of(kind, [value, None])
    with pytest.raises(tb.SchemaError, match=r"column 'x'.*lossy=True"):
        write(path, column)
    assert not path.exists()
    assert write(path, column, lossy=True) == [(features, {}), ({}, {})]


@pytest.mark.parametrize(
    ("kind", "value"),
    [("list<list<list<int64>>>", [[[1]]]), ("list<struct<a: int64>>", [{"a": 1}])],
)
def test_deeper_nesting_becomes_json_if_lossy(path, kind, value):
    with pytest.raises(tb.SchemaError, match="JSON"):
        write(path, column_of(kind, [value]))
    (context, _), null = write(path, column_of(kind, [value, None]), lossy=True)
    assert (json.loads(*context["x"]), null) == (value, ({}, {}))


def test_null_items_outside_the_rows_do_not_count(path):
    items = FixedColumn(tb.int64, np.arange(4), np.array([False, True, False, True]))
    lists = ListColumn(tb.List(tb.int64), np.arange(5), items, np.array([True, True, False, True]))
    written = write(path, lists.slice(1, 4))
    assert [context.get("x") for context, _ in written] == [[1], None, [3]]


def test_a_frame_comes_back_from_many_parts(path):
    set_thresholds(tfrecord_write_bytes=2000)
    columns = {
        "": list(range(400)),
        "cells": np.arange(1200, dtype=np.float32).reshape(400, 3),
        "late": [None] * 399 + ["x"],
        "nothing": [None] * 400,
        "steps": [[[k], [1, 2]] if k > 300 else None for k in range(400)],
        "名前": [f"n{k % 3}" for k in range(400)],
    }
    frame = tb.Frame(columns)
    for _ in range(2):  # the second time from dictionary codes
        frame.write(path)
        frame, before = tb.read(path), frame
        assert (frame.schema, frame.to_dict()) == (before.schema, before.to_dict())
    contexts = [parse(payload)[0] for payload in payloads_of(path.read_bytes())]
    kindless = [name for context in contexts for name in context if context[name] is None]
    assert kindless == ["nothing"]


def test_flattened_fields_may_not_collide(path):
    with pytest.raises(tb.SchemaError, match="'a/b'"):
        tb.Frame({"a": [{"b": 1}], "a/b": [2]}).write(path, lossy=True)


def test_raw_records(path):
    payloads = [bytes(range(size)) for size in range(20)]
    tb.Frame({"data": payloads}).write(path, raw=True)
    assert path.read_bytes() == framed(payloads)
    with pytest.raises(tb.SchemaError, match="one binary column"):
        tb.Frame({"a": [b""], "b": [b""]}).write(path, raw=True)
    with pytest.raises(tb.SchemaError, match=r"'data'.*null"):
        tb.Frame({"data": [b"a", None]}).write(path, raw=True)
    tb.Frame({"data": ["a", None]}).write(path, raw=True, lossy=True)
    assert path.read_bytes() == framed([b"a"])
