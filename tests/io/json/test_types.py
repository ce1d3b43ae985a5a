"""Which type a column gets, and the values in it."""

import datetime as dt
import json
import math
import threading
from contextlib import suppress
from decimal import Decimal

import pytest

import tabular as tb
from tabular.column import BytesColumn, DictionaryColumn
from tabular.column.dictionary import DictionaryBuilder
from tabular.devices.pool import using_threads
from tabular.formats.protocol import Request
from tabular.formats.read import open_dataset
from tabular_io.json import reader
from tests.io.json.support import as_lines, read_both_ways, stream, use_tiny_chunks
from tests.thresholds import set_thresholds

NOON = dt.datetime(2024, 2, 29, 12)


def column_of(*texts):
    return "".join(f'{{"x": {text}}}\n' for text in texts)


@pytest.fixture(params=[4, 1 << 20], ids=["a chunk each", "one chunk"])
def any_chunks(request):
    use_tiny_chunks(request.param)


@pytest.mark.parametrize(
    ("texts", "kind", "values"),
    [
        (["true", "null", "false"], "bool", [True, None, False]),
        (["null", "null"], "null", [None, None]),
        ([2**63 - 1, -(2**63), "-0"], "int64", [2**63 - 1, -(2**63), 0]),
        ([1, 2**64 - 1], "uint64", [1, 2**64 - 1]),
        ([-1, 2**63], "decimal(38, 0)", [-1, 2**63]),
        ([1, 10**38 - 1], "decimal(38, 0)", [1, 10**38 - 1]),
        ([1, 2.5, "1E2", "0e999"], "float64", [1, 2.5, 100, 0]),
        ([2**60, 0.5], "float64", [2**60, 0.5]),
        ([0.25, 2**53 + 1], "decimal(38, 2)", [Decimal("0.25"), 2**53 + 1]),
        (["-Infinity", 1, "5e-324"], "float64", [-math.inf, 1, 5e-324]),
        (["9007199254740993.0000000000000001"] * 2, "float64", [2**53 + 2] * 2),
        (['"007"', '"1.0"', '"true"'], "string", ["007", "1.0", "true"]),
        (['"\\ud83d\\ude00\\u00e9\\/\\b\\u0000"', '""'], "string", ["\U0001f600é/\b\0", ""]),
        (['"2024-02-29"', "null"], "date", [NOON.date(), None]),
        (['"2024-02-29"', '"2023-02-29"'], "string", ["2024-02-29", "2023-02-29"]),
        (['"2024-02-29"', '""'], "string", ["2024-02-29", ""]),
        (['"2024-02-29"', '"2024-02-29T12:00"'], "timestamp[us]", [NOON.replace(hour=0), NOON]),
        (
            ['"2024-02-29T12:00:00Z"', '"2024-02-29T13:00:00\\u002B01:00"'],
            "timestamp[us, UTC]",
            [NOON.replace(tzinfo=dt.UTC)] * 2,
        ),
        (["[]", "null"], "list<null>", [[], None]),
        (["[]", "[1]", "[2.5, null]"], "list<float64>", [[], [1], [2.5, None]]),
        (["{}", "null"], "struct<>", [{}, None]),
        (
            ['{"b": 1}', '{"a": []}'],
            "struct<b: int64, a: list<null>>",
            [{"b": 1, "a": None}, {"b": None, "a": []}],
        ),
    ],
)
def test_inference(read, any_chunks, texts, kind, values):
    frame = read(column_of(*texts))
    assert frame.schema["x"].name == kind
    assert frame.to_dict()["x"] == values


def test_nan_is_not_null(read):
    nan, null = read(column_of("NaN", "null")).to_dict()["x"]
    assert math.isnan(nan)
    assert null is None


def test_nanoseconds_are_kept(write):
    frame = tb.read(write(column_of('"1970-01-01T00:00:01.000000002"')))
    assert frame.schema["x"] == tb.Timestamp("ns")
    assert frame.select(tb.col("x").cast(tb.int64)).to_dict() == {"x": [10**9 + 2]}


@pytest.mark.parametrize(
    ("texts", "why", "values"),
    [
        (["3.10", '"a"', "true"], "mixes booleans and numbers and strings", ["3.10", "a", "true"]),
        (['{"a": [1, "x y"]}', "[ ]"], "mixes objects and arrays", ['{"a":[1,"x y"]}', "[]"]),
        (["[1]", '["a"]'], r"'x\[\]'", [["1"], ["a"]]),
        (['{"a": 1}', '{"a": {}}'], r"'x\.a'", [{"a": "1"}, {"a": "{}"}]),
        ([1, 10**38], "no numeric type", ["1", str(10**38)]),
        (["1e-3", 2**53 + 1], "no numeric type", ["1e-3", str(2**53 + 1)]),
        ([1.5, "1e999"], "range of float64", ["1.5", "1e999"]),
        ([1.5, "-1e-999"], "range of float64", ["1.5", "-1e-999"]),
        ([1.5, f"0.{'0' * 400}1"], "range of float64", ["1.5", f"0.{'0' * 400}1"]),
        (
            ['"2024-01-01T00:00Z"', '"2024-01-01T00:00"'],
            "time zone",
            ["2024-01-01T00:00Z", "2024-01-01T00:00"],
        ),
    ],
)
def test_what_no_type_holds_is_text_with_a_warning(read, any_chunks, texts, why, values):
    with pytest.warns(tb.TabularWarning, match=why):
        assert read(column_of(*texts)).to_dict() == {"x": values}


def test_a_key_is_the_same_however_it_is_spelt(read):
    assert read('{"é": 1}\n{"\\u00e9": 2}').to_dict() == {"é": [1, 2]}


def test_a_repeated_key_keeps_its_last_value_and_warns(read, any_chunks):
    text = '{"a": [1]}\n{"a": ["x", {"y": 1}], "b": 1, "a": "z", "a": [2, 3]}\n{"a": [4]}'
    with pytest.warns(tb.TabularWarning, match="line 2.*duplicate key 'a'"):
        assert read(text).to_dict() == {"a": [[1], [2, 3], [4]], "b": [None, 1, None]}


def test_a_map_keeps_every_entry(read, any_chunks):
    frame = read(
        column_of('{"a": [1], "\\n": null, "a": []}', "{}", "null"),
        schema={"x": "map<string, list<int8>>"},
    )
    entries = frame.select(tb.col("x").cast(tb.string)).to_dict()["x"]
    assert [text and text.replace(" ", "") for text in entries] == [
        '{"a":[1],"\\n":null,"a":[]}',
        "{}",
        None,
    ]


@pytest.mark.parametrize(
    ("texts", "kind", "values"),
    [
        ([1, '"2"'], "int8", [1, 2]),
        ([1, 2], "float64", [1.0, 2.0]),
        (["1.50", '"2024-01-01"', '{"a": 1}'], "string", ["1.50", "2024-01-01", '{"a":1}']),
        (["0.1", 7], "decimal(5, 2)", [Decimal("0.1"), 7]),
        (['"12:00:00"', "null"], "time", [NOON.time(), None]),
        (
            ['{"b": 1, "a": 2, "c": 3}', "{}"],
            "struct<a: uint8, b: string>",
            [{"a": 2, "b": "1"}, {"a": None, "b": None}],
        ),
    ],
)
def test_declared_types(read, any_chunks, texts, kind, values):
    frame = read(column_of(*texts), schema={"x": kind})
    assert frame.schema["x"].name == kind
    assert frame.to_dict()["x"] == values


def test_lists_can_be_declared_as_tensors(write):
    frame = tb.read(write(column_of("[1, 2]", "[3, 4.5]")), schema={"x": "float32[2]"})
    assert frame["x"].to_numpy().tolist() == [[1, 2], [3, 4.5]]


@pytest.mark.parametrize(
    ("good", "bad", "kind"),
    [
        (1, 2.5, "int64"),
        (1, 2**63, "int64"),
        (1, 300, "uint8"),
        (1, "1e999", "float64"),
        ("[1]", '[1, "x"]', "list<int64>"),
        ("[1]", 1, "list<int64>"),
        ("[1, 2]", "[1]", "float32[2]"),
        ('"2024-01-01"', '"2024-01-01T12:00"', "date"),
        ("null", 1, "null"),
    ],
)
def test_a_value_that_its_declared_type_cannot_hold(write, any_chunks, good, bad, kind):
    path = write(f'{{"n": 1, "x": {good}}}\n{{"n": 2, "x": {bad}}}\n{{"n": 3}}\n')
    with pytest.raises(tb.FormatError, match=r"line 2.*column 'x"):
        tb.read(path, schema={"x": kind})
    with pytest.warns(tb.TabularWarning, match="skipped 1"):
        frame = read_both_ways(path, schema={"x": kind}, on_error="skip", columns=["n"])
    assert frame.to_dict() == {"n": [1, 3]}


def test_a_complete_schema_skips_the_type_pass(write, monkeypatch):
    monkeypatch.setattr(reader.JsonFile, "survey", None)
    set_thresholds(json_sample_bytes=10)
    path = write(as_lines([{"b": 1}] * 3 + [{"a": 2, "late": 3}]))
    schema, values = (
        {"a": "int64", "b": "int64"},
        {"b": [1, 1, 1, None], "a": [None, None, None, 2]},
    )
    with pytest.warns(tb.TabularWarning, match="'late' is left out"):
        assert tb.scan(path, schema=schema).collect().to_dict() == values
    with pytest.warns(tb.TabularWarning, match="'late' is left out"):
        assert stream(path, schema=schema)[1] == values
    assert tb.read(path, schema=schema).columns == ["b", "a", "late"]


@pytest.mark.usefixtures("aged_files")
def test_the_type_pass_is_remembered_until_the_file_changes(write, monkeypatch):
    path = write(column_of(1, 2))
    stale = tb.scan(path)
    assert stale.schema["x"] is tb.int64
    with monkeypatch.context() as patch:
        patch.setattr(reader.JsonFile, "scanner", None)
        assert tb.scan(path).schema["x"] is tb.int64
    path.write_text(column_of(1, 2.5))
    assert tb.scan(path).schema["x"] is tb.float64
    with pytest.raises(tb.FormatError, match="changed"):
        stale.collect()


def test_types_come_from_all_the_shards(write):
    first = write('{"n": 1, "s": {"a": 1}, "d": "2024-01-01"}', ".jsonl")
    second = write('{"s": {"b": "x"}, "n": 2.5, "d": "soon", "new": true}', ".jsonl")
    assert read_both_ways([first, write("\n", ".jsonl"), second]).to_dict() == {
        "n": [1.0, 2.5],
        "s": [{"a": 1, "b": None}, {"a": None, "b": "x"}],
        "d": ["2024-01-01", "soon"],
        "new": [None, True],
    }


@pytest.mark.parametrize(
    "text", ['{"a": 1}\n' * 50_000, "[" + '{"a": 1},' * 50_000], ids=["lines", "array"]
)
def test_a_preview_reads_only_the_start(write, text):
    batch, provisional = open_dataset(write(text + "oops")).preview(3)
    assert (len(batch), batch.schema, provisional) == (3, {"a": tb.int64}, True)


@pytest.mark.parametrize("arrange", [as_lines, json.dumps, lambda rows: json.dumps(rows, indent=1)])
def test_a_scan_comes_in_small_morsels(write, arrange):
    use_tiny_chunks(1000)
    dataset = open_dataset(write(arrange([{"a": [{"a": n}, {"a": n}]} for n in range(1000)])))
    assert len(list(dataset.morsels(Request()))) > 20
    assert dataset.row_count == 1000


def test_repetitive_text_is_encoded_and_full_columns_have_no_validity(write):
    use_tiny_chunks(50_000)
    rows = [{"few": f"k{n // 700}", "all": f"u{n}", "some": n % 2 or None} for n in range(9000)]
    path = write(as_lines(rows))
    _, batch = open_dataset(path).read(Request())
    assert isinstance(batch["few"], DictionaryColumn)
    assert isinstance(batch["all"], BytesColumn)
    assert [column.validity is None for column in batch.columns.values()] == [True, True, False]
    assert read_both_ways(path).to_dict()["few"] == [row["few"] for row in rows]


def test_threads_that_meet_a_text_column_at_once_share_its_dictionary(write, monkeypatch):
    use_tiny_chunks(20_000)
    together, create = threading.Barrier(2, timeout=5), DictionaryBuilder.__init__

    def create_together(self, *arguments):
        create(self, *arguments)
        with suppress(threading.BrokenBarrierError):
            together.wait()

    monkeypatch.setattr(DictionaryBuilder, "__init__", create_together)
    words = [f"k{n // 100}" for n in range(6000)]
    with using_threads(2):
        assert tb.read(write(as_lines({"x": word} for word in words))).to_dict() == {"x": words}


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
def test_what_is_written_reads_back(tmp_path, suffix):
    columns = {"n": [1, None], "f": [1.0, math.inf], "s": ['"é\n', None], "l": [[{"d": NOON}], []]}
    tb.Frame(columns).write(tmp_path / f"out{suffix}")
    assert read_both_ways(tmp_path / f"out{suffix}").to_dict() == columns
