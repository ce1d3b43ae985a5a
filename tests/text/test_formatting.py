import datetime as dt
import decimal
import json
import random

import numpy as np
import pytest

from tabular import dtypes
from tabular.column import FixedColumn, types
from tabular.column.dictionary import encode
from tabular.column.from_python import from_numpy, from_python
from tabular.column.to_python import to_python
from tabular.errors import ComputeError
from tabular.text.formatting import to_json, to_text


def texts(values, kind=None):
    return to_python(to_text(from_python(values, kind and types.as_type(kind))))


def ticks_as_text(ticks, kind):
    array = np.array(ticks, np.int32 if kind is types.date else np.int64)
    return to_python(to_text(FixedColumn(kind, array)))


@pytest.mark.parametrize("dtype", [dtypes.int8, dtypes.int64, dtypes.uint64])
def test_integers_of_every_length(dtype):
    limits = np.iinfo(dtype.numpy)
    near = [sign * (10**k + step) for k in range(20) for step in (-1, 0, 1) for sign in (1, -1)]
    spread = np.random.default_rng(0).integers(limits.min, limits.max, 5000, dtype.numpy).tolist()
    values = [
        x
        for x in [*near, *range(-9, 1100), *spread, limits.min, limits.max]
        if limits.min <= x <= limits.max
    ]
    assert texts(values, dtype) == list(map(str, values))


def test_float64_is_as_repr():
    rng = np.random.default_rng(0)
    powers = np.concatenate(
        [2.0 ** np.arange(-1074, 1024), [float(f"1e{k}") for k in range(-323, 309)]]
    )
    values = np.concatenate(
        [
            rng.integers(0, 2**64, 100_000, np.uint64).view(np.float64),
            np.arange(2000).view(np.float64),
            np.round(rng.random(20_000) * 100, 6),
            rng.integers(0, 10**17, 20_000) / 10.0 ** rng.integers(0, 22, 20_000),
            powers,
            np.nextafter(np.round(rng.random(20_000) * 1e7, 8), rng.choice([0, np.inf], 20_000)),
            rng.integers(0, 10**15, 20_000) / 1e8,
            np.arange(9_990, 10_010) / 1e8,
            np.nextafter(powers, 0),
            np.nextafter(powers, np.inf),
            [0.0, -0.0, np.inf, -np.inf, np.nan, 1e23, 9007199254740993.0, 1e-4, 1e16, 1e15],
        ]
    )
    assert to_python(to_text(from_numpy(values))) == list(map(repr, values.tolist()))


def test_float32_has_its_shortest_digits():
    bits = np.random.default_rng(0).integers(0, 0x7F80_0000, 50_000, np.uint32)
    edges = np.arange(255, dtype=np.uint32) << 23
    values = np.concatenate([bits, edges, edges + 1, np.arange(500, dtype=np.uint32)]).view("f4")
    assert to_python(to_text(from_numpy(values))) == [repr(float(str(x))) for x in values]


def test_small_floats_keep_their_value_for_any_reader():
    assert texts([448.0, 1.0, -0.015625], "float8_e4m3fn") == ["448.0", "1.0", "-0.015625"]
    assert texts([65504.0, None], "float16") == ["65504.0", None]


@pytest.mark.parametrize("precision, scale", [(1, 0), (5, 5), (18, 2), (38, 0), (38, 38), (76, 30)])
def test_decimals_show_their_scale(precision, scale):
    rng = random.Random(0)
    sizes = [
        0,
        1,
        10**precision - 1,
        *(rng.randrange(10 ** rng.randint(1, precision)) for _ in range(200)),
    ]
    values = [decimal.Decimal(f"{sign * size}e-{scale}") for size in sizes for sign in (1, -1)]
    assert texts(values, types.Decimal(precision, scale)) == [f"{x:f}" for x in values]


def test_dates_of_any_year():
    days = np.random.default_rng(0).integers(-719162, 2932896, 3000).tolist()
    assert ticks_as_text(days, types.date) == [str(np.datetime64(x, "D")) for x in days]
    assert ticks_as_text([-719528, -719529, 2932897, 2**31 - 1], types.date) == [
        "0000-01-01",
        "-0001-12-31",
        "+10000-01-01",
        "+5881580-07-11",
    ]


def test_times_and_timestamps():
    assert texts([dt.time(0), dt.time(23, 59, 59, 120000)]) == ["00:00:00", "23:59:59.12"]
    assert ticks_as_text([-1, -(2**63), 0], types.Timestamp("ns")) == [
        "1969-12-31T23:59:59.999999999",
        "1677-09-21T00:12:43.145224192",
        "1970-01-01T00:00:00",
    ]
    assert ticks_as_text([2**63 - 1], types.Timestamp("s", "Asia/Tokyo")) == [
        "+292277026596-12-04T15:30:07+00:00"
    ]


def test_durations():
    ticks = [0, 1, -1_800_000, 86_400_000, 93_784_500, 60_000, -(2**63)]
    assert ticks_as_text(ticks, types.Duration("ms")) == [
        "PT0S",
        "PT0.001S",
        "-PT30M",
        "P1D",
        "P1DT2H3M4.5S",
        "PT1M",
        "-P106751991167DT7H12M55.808S",
    ]


def test_json_strings_are_escaped_as_python_does():
    values = ["".join(map(chr, range(300))), "", "plain", '"', "\\", "😀" * 40] * 2
    expected = [json.dumps(x, ensure_ascii=False) for x in values]
    for column in (from_python(values), encode(from_python(values))):
        assert to_python(to_json(column)) == expected
        assert to_python(to_json(column.slice(1, 3))) == expected[1:3]


def test_nested_values_are_json():
    rows = [
        {'a"': [1.5, None, float("-inf")], "b": {"c": True}, "d": dt.date(2020, 1, 2)},
        None,
        {'a"': [], "b": None, "d": None},
    ]
    expected = [row and json.dumps(row, separators=(",", ":"), default=str) for row in rows]
    assert texts(rows) == expected
    assert to_python(to_text(from_python(rows).slice(2, 3))) == expected[2:]
    assert texts([{1: "x"}], "map<int64, string>") == ['{"1":"x"}']
    assert texts([np.array([[1, 2], [3, 4]]), None]) == ["[[1,2],[3,4]]", None]
    assert texts([np.zeros((2, 0))]) == ["[[],[]]"]
    assert texts([complex(1, -0.5)]) == ['{"re":1.0,"im":-0.5}']
    assert texts([{}, None]) == ["{}", None]
    assert texts([[None], []]) == ["[null]", "[]"]


def test_binary_that_is_not_utf8():
    column = from_python([b"ok \xc3\xa9", b"\xff\xc3\xa9\xc3"])
    assert to_python(to_text(column)) == ["ok é", "\\xffé\\xc3"]
    with pytest.raises(ComputeError, match="not UTF-8"):
        to_text(column, lossy=False)
    hidden = column.with_validity(np.array([True, False]))
    assert to_python(to_text(hidden, lossy=False)) == ["ok é", None]


def test_long_columns_are_written_in_parts():
    text = to_text(from_numpy(np.arange(300_000)))
    assert to_python(text.slice(262_143, 262_146)) == ["262143", "262144", "262145"]
