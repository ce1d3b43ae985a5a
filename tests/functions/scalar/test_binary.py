"""`Expr.bin` and `tensor.to_bytes`."""

import numpy as np
import pytest

import tabular as tb
from tabular import col

RAW = col("raw")


def values(expr, rows):
    return tb.Frame({"raw": rows}).select(expr)["raw"].to_list()


def test_slices_count_bytes():
    rows = [b"\xc3\xa9\x80abc", b"", None, b"\x80"]
    cases = [
        (RAW.bin.slice(1, 2), lambda x: x[1:3]),
        (RAW.bin.slice(-1), lambda x: x[-1:]),
        (RAW.bin.head(-1), lambda x: x[:-1]),
        (RAW.bin.tail(2), lambda x: x[-2:]),
        (RAW.bin.slice(RAW.bin.size() // 2), lambda x: x[len(x) // 2 :]),
        (RAW.bin.size(), len),
        (RAW.bin.starts_with(b"\xc3"), lambda x: x.startswith(b"\xc3")),
        (RAW.bin.ends_with(b"bc"), lambda x: x.endswith(b"bc")),
    ]
    for expr, rule in cases:
        assert values(expr, rows) == [None if x is None else rule(x) for x in rows]
    with pytest.raises(tb.SchemaError, match="expected binary"):
        values(RAW.bin.head(1), ["é"])


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float64", "complex64"])
@pytest.mark.parametrize("endianness", ["little", "big"])
def test_cells_and_their_bytes_are_numpys(dtype, endianness):
    cells = np.random.default_rng(0).integers(0, 3, (4, 2, 3)).astype(dtype)
    rows = [cell.astype(cell.dtype.newbyteorder(endianness)).tobytes() for cell in cells]
    assert values(RAW.tensor.to_bytes(endianness=endianness), cells) == rows
    # The first row leaves the others at odd addresses.
    frame = tb.Frame({"raw": [b"x", *rows]}).slice(1)
    found = frame.select(RAW.bin.to_tensor(dtype, (2, 3), endianness=endianness))
    assert np.array_equal(found["raw"].to_numpy(), cells)


def test_a_row_of_another_size():
    rows = [b"\1\0", None, b"\2", b"\3\0"]
    assert values(RAW.bin.to_tensor("int16", strict=False), rows) == [1, None, None, 3]
    assert values(RAW.bin.to_tensor("int16", 9, strict=False), rows) == [None] * 4
    assert values(RAW.bin.to_tensor("int16"), rows[:2]) == [1, None]
    with pytest.raises(tb.ComputeError, match=r"row 2: .*int16 takes 2 bytes, but a row has 1"):
        values(RAW.bin.to_tensor("int16"), rows)


def test_sql():
    query = """select tensor_to_bytes(bin_to_tensor(bin_slice(raw, n), 'int16', [2])),
        bin_to_tensor(bin_tail(raw, 2), 'uint16', endianness := 'big'), bin_size(raw) from t"""
    frame = tb.Frame({"raw": [b"#\1\0\0\2"], "n": [1]})
    assert tb.sql(query, {"t": frame}).collect().rows() == [(b"\1\0\0\2", 2, 5)]
    query = "select raw[2:3], substring(raw, 5), left(raw, 1), right(raw, 2), raw[-1] from t"
    expected = b"\1\0", b"\2", b"#", b"\0\2", b"\2"
    assert tb.sql(query, {"t": frame}).collect().rows() == [expected]
