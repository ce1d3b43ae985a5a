import datetime as dt
import math
import random
from decimal import Decimal

import numpy as np
import pytest

import tabular as tb
from tabular.errors import TabularWarning

UTC = dt.UTC


@pytest.fixture
def column(read):
    """The type and the values of a column with these cells."""

    def column(cells, sep=",", **settings):
        quoted = (f'"{cell}"' if sep in cell else cell for cell in cells)
        frame = read(f"k{sep}x\n" + "".join(f"k{sep}{cell}\n" for cell in quoted), **settings)
        return frame.schema["x"].name, frame.to_dict()["x"]

    return column


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (
            ["0", " -12 ", "+3", "", '""', "NA", "#N/A"],
            "int64",
            [0, -12, 3, None, None, None, None],
        ),
        ([str(-(2**63)), str(2**63 - 1)], "int64", [-(2**63), 2**63 - 1]),
        (["1", str(2**63)], "uint64", [1, 2**63]),
        (["-1", str(2**63)], "decimal(38, 0)", [-1, 2**63]),
        (["1", "9" * 38], "decimal(38, 0)", [1, 10**38 - 1]),
        (["1", ".5", "2.", "1e3", "\u22124", "-inf"], "float64", [1, 0.5, 2, 1e3, -4, -math.inf]),
        (["0.5", str(2**60)], "float64", [0.5, 2**60]),
        (["0.125", str(2**53 + 1)], "decimal(38, 3)", [Decimal("0.125"), 2**53 + 1]),
        (["0." + "3" * 40], "float64", [1 / 3]),
        (["TRUE", "false", " True", "NULL"], "bool", [True, False, True, None]),
        (["1,234", "12"], "int64", [1234, 12]),
        (["1,234.5", "1,234"], "float64", [1234.5, 1234]),
        (["1,234,567", "0.5"], "float64", [1234567, 0.5]),
        (["1,5", "1,234"], "float64", [1.5, 1.234]),
        (["1.234"], "float64", [1.234]),
        (["1'234.5", "1\u00a0234"], "float64", [1234.5, 1234]),
        (["", ""], "string", [None, None]),
        (["NA", ""], "string", [None, None]),
        (['"NA"', ""], "string", ["NA", None]),
        (["NA", "FR", "", '""', " "], "string", ["NA", "FR", None, "", " "]),
        (
            ["2024-02-29", "NaN", "2024/3/1"],
            "date",
            [dt.date(2024, 2, 29), None, dt.date(2024, 3, 1)],
        ),
        (["1/2/2024", "13/2/2024"], "date", [dt.date(2024, 2, 1), dt.date(2024, 2, 13)]),
        (["1-2-2024", "2-13-2024"], "date", [dt.date(2024, 1, 2), dt.date(2024, 2, 13)]),
        (["5 Mar 2024", "05-MAR-2024", "Tue, March 5th, 2024"], "date", [dt.date(2024, 3, 5)] * 3),
        (
            ["09:05", "9:05:01.5 PM", "12:00 am"],
            "time",
            [dt.time(9, 5), dt.time(21, 5, 1, 500000), dt.time()],
        ),
        (
            ["2024-01-01", "1/13/2024 1:02 PM"],
            "timestamp[us]",
            [dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 13, 13, 2)],
        ),
        (
            ["2024-01-01T01:00+01:00", "1 Jan 2024 00:00 GMT"],
            "timestamp[us, UTC]",
            [dt.datetime(2024, 1, 1, tzinfo=UTC)] * 2,
        ),
        (["1970-01-01 00:00:00.000000001"], "timestamp[ns]", [np.datetime64(1, "ns")]),
    ],
)
def test_inferred(column, cells, kind, values):
    assert column(cells) == (kind, values)


@pytest.mark.parametrize(
    "cells",
    [["1", "007"], ["0.5", "00.5"], ["1", "9" * 39], ["1", "0x1F"], ["1", "true"], ["1", "1_000"],
     ["+4412345678"], ["555 123 456"], ["192.168.100.200"], ["1,23,4"], ["5%"], ["1.2.3"],
     ["2024-01-01", "2023-02-29"], ["2024-01-01", "1"], ["2024-01"], ["10:00", "24:00"],
     ["10:00", "2024-01-01"], ["2024-01-01 10:00 EST"]],
)  # fmt: skip
def test_what_only_looks_typed_stays_text(column, cells):
    assert column(cells) == ("string", cells)


@pytest.mark.parametrize(
    ("cells", "sep", "remedy"),
    [
        (["1/2/2024", "3/4/2024"], ",", "dayfirst="),
        (["13/1/2024", "1/13/2024"], ",", "day first"),
        (["13/1/24"], ",", "dayfirst="),
        (["1,234"], "\t", "decimal="),
        (["1.234"], ";", "decimal="),
        (["1.5", "2,5"], ";", "decimal="),
        (["2024-01-01 10:00Z", "2024-01-01 10:00"], ",", "schema="),
        (["1", "1e999"], ",", "too large"),
        (["1e-30", str(2**53 + 1)], ",", "schema="),
    ],
)
def test_ambiguous_cells_stay_text_with_a_warning(column, cells, sep, remedy):
    with pytest.warns(TabularWarning, match=f"column 'x'.*{remedy}"):
        assert column(cells, sep) == ("string", cells)


@pytest.mark.parametrize(
    ("cells", "settings", "values"),
    [
        (["1,234"], {"sep": ";"}, [1.234]),
        (["1.234,5", "1.234"], {"sep": ";"}, [1234.5, 1234]),
        (["1 234", "5"], {"sep": ";"}, [1234, 5]),
        (["1.2.2024"], {"sep": ";"}, [dt.date(2024, 2, 1)]),
        (["1.234"], {"decimal": ","}, [1234]),
        (["1,234"], {"thousands": ""}, [1.234]),
        (["12,34,567"], {"thousands": ","}, [1234567]),
        (["1/2/2024", "1/2/69"], {"dayfirst": True}, [dt.date(2024, 2, 1), dt.date(1969, 2, 1)]),
        (["1/2/2024"], {"dayfirst": False}, [dt.date(2024, 1, 2)]),
        (["1", " -999", "?"], {"null_values": ["-999", "?"]}, [1, None, None]),
        (["y", "NA", '"?"'], {"null_values": "?"}, ["y", "NA", None]),
        (["1", "NA"], {"null_values": []}, ["1", "NA"]),
    ],
)
def test_settled_by_the_separator_or_a_setting(column, cells, settings, values):
    assert column(cells, **settings)[1] == values


def test_other_columns_settle_a_decimal_mark_even_when_not_read(csv_file):
    for other, expected in (("0,5", 1234), ("0.5", 1.234)):
        path = csv_file(f"a;b\n1.234;{other}\n")
        assert tb.read_csv(path, columns=["a"]).to_dict() == {"a": [expected]}


def test_nan_among_integers_is_nan(column):
    kind, (one, nan, null) = column(["1", "NaN", "NA"])
    assert (kind, one, math.isnan(nan), null) == ("float64", 1, True, None)


def test_empty_quotes_are_null_only_if_every_cell_is_quoted(read, shrink):
    shrink()
    quoted = '"a","b"\n' + '"x",""\n"y","z"\n' * 100
    assert read(quoted).to_dict()["b"][:2] == [None, "z"]
    assert read(quoted + '"w",\n').to_dict()["b"][-3:] == ["", "z", None]


@pytest.mark.parametrize(
    ("kind", "cells", "values"),
    [
        ("string", ["1", "NA"], ["1", "NA"]),
        ("binary", ["é"], ["é".encode()]),
        ("int8", ["007", "-128", "1.0", "NA"], [7, -128, 1, None]),
        ("float64", [str(2**53 + 1), "1,234.5"], [2.0**53, 1234.5]),
        ("float32", ["1.00000005960464477539062501", "0.1"], [1 + 2**-23, float(np.float32(0.1))]),
        ("float16", ["0.5"], [0.5]),
        ("decimal(5, 2)", ["1.5", "-999.99"], [Decimal("1.50"), Decimal("-999.99")]),
        ("bool", ["1", "0", "true"], [True, False, True]),
        ("date", ["2024-01-02 00:00", "13/1/2024"], [dt.date(2024, 1, 2), dt.date(2024, 1, 13)]),
        (
            "timestamp[s, UTC]",
            ["1970-01-01 01:00+01", "1970-01-01"],
            [dt.datetime(1970, 1, 1, tzinfo=UTC)] * 2,
        ),
    ],
)
def test_declared(column, kind, cells, values):
    assert column(cells, schema={"x": kind}) == (kind, values)
    assert column(cells, schema={"k": "string", "x": kind}) == (kind, values)


@pytest.mark.parametrize(
    ("kind", "cell"),
    [("int8", "128"), ("int8", "1.5"), ("int8", "y"), ("float32", "1e39"),
     ("decimal(5, 2)", "0.001"), ("date", "2024-01-01 10:00"),
     ("date", "1/2/2024"), ("timestamp[s]", "2024-01-01 10:00:00.5")],
)  # fmt: skip
def test_a_declared_type_never_changes_a_value(column, kind, cell):
    with pytest.raises(tb.FormatError, match=r"line 3: cannot read .* column 'x'"):
        column(["", cell], schema={"x": kind})


def test_floats_are_correctly_rounded(column):
    rng = random.Random(0)
    for form in ["{!r}", "{:.2f}", "{:.6f}", "{:.18e}", "{:.20f}", "{:.3E}", "{:.0f}."]:
        values = (rng.uniform(-1, 1) * 10 ** rng.uniform(-6, 9) for _ in range(1500))
        cells = [form.format(value) for value in values]
        assert column(cells)[1] == list(map(float, cells))


def test_integers_of_every_length(column, read):
    rng = random.Random(0)
    values = [rng.randrange(-(2**bits), 2**bits) for bits in range(64) for _ in range(20)]
    assert column(list(map(str, values))) == ("int64", values)
    cells = ["1" * at + "x" + "1" * (size - at - 1) for size in range(1, 20) for at in range(size)]
    text = f"{','.join(cells)}\n{','.join('1' * len(cells))}\n{','.join(cells)}"
    frame = read(text, header=True, skip_rows_after_header=0)
    assert set(frame.schema.values()) == {tb.string}


def test_addresses_in_a_semicolon_file_are_not_taken_for_thousands(read, shrink):
    shrink()
    addresses = "host;n\n" + "192.168.100.200;1\n10.120.130.255;2\n" * 40
    with pytest.warns(tb.TabularWarning, match="may be an address"):
        assert read(addresses)["host"][0] == "192.168.100.200"
    assert read(addresses, thousands=".")["host"][0] == 192_168_100_200
    assert read(addresses + "1.500.000.000;3\n")["host"][0] == 192_168_100_200
