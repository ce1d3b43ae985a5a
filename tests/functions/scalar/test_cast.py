import datetime as dt
import random
from decimal import Decimal as D
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pytest

from tabular import dtypes
from tabular.column import DictionaryColumn, FixedColumn, types
from tabular.column.dictionary import encode
from tabular.column.from_python import from_python
from tabular.column.to_python import to_python
from tabular.column.types import as_type
from tabular.errors import ComputeError, SchemaError
from tabular.functions.scalar.cast import cast, check_cast
from tabular.text.formatting import to_text

NAN, INF = float("nan"), float("inf")
PARIS = ZoneInfo("Europe/Paris")
NOON = dt.datetime(2024, 3, 1, 12)


def converted(values, source, target, **options):
    # The extra first row makes the input a slice.
    column = from_python([values[-1], *values], as_type(source)).slice(1, len(values) + 1)
    result = cast(column, as_type(target), **options)
    assert result.type == as_type(target)
    return to_python(result)


CONVERSIONS = [
    ("float64", "int8", [1.9, -128.9, None], [1, -128, None]),
    ("float64", "bool", [0.0, -2.0], [False, True]),
    ("complex128", "float64", [2 + 0j], [2.0]),
    ("null", "list<date>", [None], [None]),
    ("bool", "decimal(3, 2)", [True, False], [1, 0]),
    ("uint64", "decimal(22, 2)", [2**64 - 1], [2**64 - 1]),
    ("float64", "decimal(38, 30)", [0.1, -0.0, 1e-300], [D("0.1"), 0, 0]),
    ("float64", "decimal(5, 2)", [0.29, 0.125, -0.375], [D("0.29"), D("0.12"), D("-0.38")]),
    ("float64", "decimal(76, 2)", [1e70], [10**70]),
    ("decimal(5, 3)", "decimal(4, 2)", [D("1.245"), D("-1.255")], [D("1.24"), D("-1.26")]),
    ("decimal(5, 3)", "decimal(60, 40)", [D("-1.245")], [D("-1.245")]),
    ("decimal(60, 3)", "decimal(50, 2)", [D("1.245"), D("-9.996")], [D("1.24"), -10]),
    ("decimal(60, 3)", "int8", [D("-1.9")], [-1]),
    ("decimal(5, 3)", "int8", [D("-1.9")], [-1]),
    ("decimal(5, 3)", "bool", [D("0.001"), 0], [True, False]),
    ("decimal(5, 3)", "complex128", [D("0.1")], [0.1 + 0j]),
    ("string", "int8", [" -128 ", "+007", "1.0", "1e2\n"], [-128, 7, 1, 100]),
    ("binary", "uint64", [b"18446744073709551615"], [2**64 - 1]),
    ("string", "float64", ["1e-3", "-Infinity", ".5"], [0.001, -INF, 0.5]),
    ("string", "bool", ["TRUE", "f", "1", "No"], [True, False, True, False]),
    ("string", "decimal(4, 2)", ["-0.006", "1.245", "1e1"], [D("-0.01"), D("1.24"), 10]),
    ("string", "date", ["2024-3-1", "2024-03-01 23:00:00-05:00"], [NOON.date()] * 2),
    ("string", "time", ["12:00"], [NOON.time()]),
    ("string", "timestamp[s]", ["2024-03-01T14:00:00.9+02:00", "2024-3-1 12:00"], [NOON] * 2),
    ("string", "duration[s]", ["26:30", "-P1W"], [dt.timedelta(hours=26.5), dt.timedelta(-7)]),
    ("timestamp[us]", "string", [NOON], ["2024-03-01 12:00:00"]),
    ("bool", "binary", [True], [b"true"]),
    ("binary", "string", ["é".encode()], ["é"]),
    ("date", "int64", [dt.date(1969, 12, 31)], [-1]),
    ("int64", "date", [1], [dt.date(1970, 1, 2)]),
    ("date", "timestamp[ns]", [NOON.date()], [dt.datetime(2024, 3, 1)]),
    ("timestamp[us]", "date", [dt.datetime(1969, 12, 31, 23)], [dt.date(1969, 12, 31)]),
    ("timestamp[s]", "time", [dt.datetime(1969, 12, 31, 23)], [dt.time(23)]),
    ("timestamp[s]", "timestamp[ms, UTC]", [NOON], [NOON.replace(tzinfo=dt.UTC)]),
    ("duration[us]", "duration[s]", [dt.timedelta(seconds=-1.9)], [dt.timedelta(seconds=-1)]),
    ("duration[s]", "time", [dt.timedelta(hours=12)], [NOON.time()]),
    ("list<string>", "list<int8>", [["1", None], None, []], [[1, None], None, []]),
    ("list<list<float64>>", "int8[1, 2]", [[[1.5, 2]], None], [[[1, 2]], None]),
    ("int8[1, 2]", "list<list<string>>", [[[1, 2]]], [[["1", "2"]]]),
    ("float64[2]", "int8[2]", [[1.5, 2]], [[1, 2]]),
    ("map<string, float64>", "map<int8, int8>", [{"1": 2.5}], [[(1, 2)]]),
    ("struct<b: string>", "struct<a: date, b: int8>", [{"b": "1"}], [{"a": None, "b": 1}]),
    ("struct<re: float64, im: float64>", "complex128", [{"re": 1, "im": 2}], [1 + 2j]),
    ("complex128", "struct<re: int8, im: int8>", [1 + 2j], [{"re": 1, "im": 2}]),
    ("string", "complex128", ['{"im": 2, "re": 1}', "3"], [1 + 2j, 3]),
    ("string", "map<int8, int8>", ['{"1": 2}', '[{"key":3,"value":4}]'], [[(1, 2)], [(3, 4)]]),
    (
        "string",
        "list<string>",
        [r' [ "\u00e9\ud83d\ude00\u20ac\/" , null, "null", [1, "]"] ] ', "[ ]"],
        [["é😀€/", None, "null", '[1, "]"]'], []],
    ),
]


@pytest.mark.parametrize("source, target, values, expected", CONVERSIONS)
def test_conversions(source, target, values, expected):
    assert converted(values, source, target) == expected


FAILURES = [
    ("float64", "int8", [128.0, NAN, -INF]),
    ("float64", "float32", [1e39]),
    ("int64", "float16", [70_000]),
    ("complex128", "float64", [1j]),
    ("uint64", "decimal(22, 4)", [10**18]),
    ("float64", "decimal(5, 2)", [999.999, NAN, INF, 1e300]),
    ("decimal(5, 3)", "decimal(3, 2)", [D("9.996")]),
    ("decimal(38, 0)", "decimal(38, 1)", [D(10**37)]),
    ("decimal(60, 0)", "decimal(38, 0)", [D(10**38)]),
    ("decimal(38, 0)", "int8", [D(128), D(2**64)]),
    ("string", "int8", ["", "128", "1.5", "0x1", "1 2", "9" * 50]),
    ("string", "uint64", ["-1", "18446744073709551616"]),
    ("string", "float64", ["", "1e999", "one", "1,5"]),
    ("string", "float16", ["70000"]),
    ("string", "bool", ["", "2", "truest", "falsely", "t\0"]),
    ("string", "decimal(4, 2)", ["99.996", "nan", "-"]),
    ("string", "decimal(40, 0)", ["9" * 40 + ".5", "1e40", "x"]),
    ("string", "date", ["2023-02-29", "24-01-01", "2024/1-1", "2024-01-01x", "", "+9999999-01-01"]),
    ("string", "time", ["24:00", "3", "3:04 PM", "3::4"]),
    ("string", "null", ["a"]),
    ("string", "timestamp[ns]", ["2300-01-01", "2024-01-01 25:00", "2024-01-01 3:00 PM"]),
    ("string", "duration[ns]", ["P", "PT", "P1M", "P1Y", "5", "1:60", "P999999D", "P1DT"]),
    ("binary", "string", [b"\xff", b"\xed\xa0\x80"]),
    ("int64", "date", [2**31]),
    ("int64", "time", [-1, 86_400 * 10**9]),
    ("date", "timestamp[ns]", [dt.date(2300, 1, 1)]),
    ("list<int8>", "int8[2]", [[1], [1, None], []]),
    ("float64[2]", "int8[2]", [[1, 300]]),
    ("map<string, float64>", "map<int8, int8>", [{"x": 1}]),
    (
        "string",
        "list<string>",
        ["", "[", '["a]', "['a]", "[[1]", "[1]]", r'["\ud800"]', "[a\\", "['\\]"],
    ),
    ("string", "struct<a: int8>", ['{"b":1}', '{"a":1,"a":2}', '{"a"}', "{a:1,}", "(1,2)", "[]"]),
    ("string", "complex128", ['{"re":1}', "i"]),
]


@pytest.mark.parametrize("source, target, values", FAILURES)
def test_a_bad_value_raises_or_is_null(source, target, values):
    assert converted(values, source, target, strict=False) == [None] * len(values)
    for value in values:
        with pytest.raises(ComputeError, match="strict=False"):
            converted([value], source, target)
    hidden = from_python(values, as_type(source)).with_validity(np.zeros(len(values), bool))
    assert to_python(cast(hidden, as_type(target))) == [None] * len(values)


def test_the_error_shows_the_value():
    with pytest.raises(ComputeError, match="cannot cast the string 'n/a' to int8"):
        converted(["1", "n/a"], "string", "int8")


def test_only_the_bad_part_of_a_nested_value_is_null():
    assert converted([["1", "x"]], "list<string>", "list<int8>", strict=False) == [[1, None]]
    assert converted(['{"a": 300}'], "string", "struct<a: int8>", strict=False) == [{"a": None}]


def test_parts_under_a_null_row_never_raise():
    column = from_python([{"a": ["x"]}, {"a": ["1"]}]).with_validity(np.array([False, True]))
    assert to_python(cast(column, as_type("struct<a: list<int8>>"))) == [None, {"a": [1]}]


def test_unused_dictionary_entries_never_raise():
    column = encode(from_python([b"\xff", b"1", None, b"2", b"1", b"2", b"1"]))
    assert to_python(cast(column.slice(1, 7), dtypes.int8)) == [1, None, 2, 1, 2, 1]
    assert to_python(cast(column.slice(1, 7), types.string))[:3] == ["1", None, "2"]
    assert to_python(cast(column, dtypes.int8, strict=False))[:4] == [None, 1, None, 2]
    with pytest.raises(ComputeError, match="xff"):
        cast(column, dtypes.int8)
    assert isinstance(cast(encode(from_python(["a", "a"])), types.binary), DictionaryColumn)


@pytest.mark.parametrize(
    "source, target, texts",
    [
        ("double", "tinyint", ["2.5", "3.5", "-0.5", "127.4", "127.5"]),
        ("double", "decimal(5, 2)", ["0.125", "1.005", "1.115", "-2.675", "999.996"]),
        ("decimal(5, 3)", "tinyint", ["2.5", "-2.5", "2.499"]),
        ("decimal(5, 3)", "decimal(4, 2)", ["1.245", "-1.245", "99.995"]),
        ("varchar", "tinyint", ["2.5", "-2.5", "0.4", "1e1", "x"]),
        ("varchar", "decimal(4, 2)", ["1.245", "-0.005"]),
        ("timestamp", "timestamp_s", ["2020-01-01 00:00:00.5", "1960-01-01 00:00:00.5"]),
    ],
)
def test_rounding_is_duckdbs(source, target, texts):
    names = {"double": "float64", "tinyint": "int8", "varchar": "string"}
    names |= {"timestamp": "timestamp[us]", "timestamp_s": "timestamp[s]"}
    query = f"select t::{source}, try_cast(t::{source} as {target}) from unnest(?) as u(t)"
    values, expected = zip(*duckdb.execute(query, [texts]).fetchall(), strict=True)
    kinds = (names.get(name, name) for name in (source, target))
    assert converted(values, *kinds, strict=False, rounding=True) == list(expected)


def test_zoned_timestamps_follow_their_clocks():
    zoned, midnight = "timestamp[s, Europe/Paris]", dt.datetime(2024, 7, 1, tzinfo=PARIS)
    assert converted([midnight.date()], "date", zoned) == [midnight]
    assert converted([midnight], zoned, "date") == [midnight.date()]
    assert converted([midnight], zoned, "time") == [dt.time(0)]
    walls = ["2024-03-31 02:30", "2024-03-31 03:00", "2024-10-27 02:30", "2024-10-27 03:00"]
    expected = [dt.datetime.fromisoformat(x).replace(tzinfo=PARIS).timestamp() for x in walls]
    ticks = cast(from_python([*walls, "1970-01-01T00:00Z"]), as_type(zoned)).values.numpy()
    assert ticks.tolist() == [*expected, 0]


@pytest.mark.parametrize(
    "name", ["date", "timestamp[s]", "timestamp[ns, Asia/Tokyo]", "duration[s]", "duration[ns]"]
)
def test_any_ticks_come_back_from_text(name):
    dtype = np.int32 if name == "date" else np.int64
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    ticks = rng.integers(limits.min, limits.max, 2000, dtype) >> rng.integers(0, 30, 2000, dtype)
    column = FixedColumn(as_type(name), np.append(ticks, dtype([limits.min, limits.max, 0])))
    restored = cast(to_text(column), column.type)
    assert restored.values.numpy().tolist() == column.values.numpy().tolist()


NESTED = "struct<m: map<date, list<string>>, t: complex128[2], n: list<null>, d: decimal(50, 2)>"
NESTED_ROWS = [
    {"m": {NOON.date(): ['"\\\n,]', None]}, "t": [1j, complex(NAN, -INF)], "n": [None], "d": -1},
    None,
    {"m": {}, "t": None, "n": []},
]


def test_nested_values_come_back_from_text():
    column = from_python(NESTED_ROWS, as_type(NESTED))
    assert repr(to_python(cast(to_text(column), column.type))) == repr(to_python(column))


def test_damaged_json_fails_cleanly():
    row = {**NESTED_ROWS[0], "m": {NOON.date(): ['"\\\n,]', "x"]}, "n": []}
    (text,), rng = to_python(to_text(from_python([row], as_type(NESTED)))), random.Random(0)
    cuts = [(rng.randrange(len(text)), rng.choice(["", *"\"'\\,:=[]{}()u "])) for _ in range(1000)]
    damaged = [text[:at] + letter + text[at + 1 :] for at, letter in cuts]
    damaged += [text[:at] + "}" for at in range(len(text))]
    lenient = converted(damaged, "string", NESTED, strict=False)
    accepted = refused = 0
    for value, expected in list(zip(damaged, lenient, strict=True))[::20]:
        # The row has no nulls, so each is a field that was cut off or a part that is damaged.
        cut_off = sum(f'"{name}"' not in value for name in row)
        if expected is None or repr(expected).count("None") > cut_off:
            with pytest.raises(ComputeError, match="strict=False"):
                converted([value], "string", NESTED)
            refused += 1
        else:
            assert repr(converted([value], "string", NESTED)) == repr([expected]), value
            accepted += 1
    assert accepted >= 3 and refused >= 20


@pytest.mark.parametrize(
    "source, target",
    [
        ("date", "bool"),
        ("float64", "date"),
        ("time", "date"),
        ("int8", "list<int8>"),
        ("int8", "null"),
        ("list<date>", "list<time>"),
        ("int8[2]", "int8[3]"),
        ("list<int8>", "int8[2, 2]"),
        ("struct<a: int8, b: int8>", "struct<a: int8>"),
        ("timestamp[s]", "timestamp[s, Nowhere/City]"),
    ],
)
def test_casts_without_a_meaning_are_refused(source, target):
    with pytest.raises(SchemaError):
        check_cast(as_type(source), as_type(target))
