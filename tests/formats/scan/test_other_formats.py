import gzip
import io
import sqlite3

import duckdb
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import orc
from scipy.io import savemat

import tabular as tb

WRITERS = {
    "Stata": lambda path: pd.DataFrame({"x": [1]}).to_stata(path, version=118),
    "ORC": lambda path: orc.write_table(pa.table({"x": [1]}), path),
    "SQLite": lambda path: sqlite3.connect(path).execute("create table t (x)").connection.close(),
    "DuckDB": lambda path: duckdb.connect(path).close(),
    "RDS": lambda path: path.write_bytes(gzip.compress(b"X\n\0\0\0\3\0\4\3\1")),
    "FITS": lambda path: path.write_text(f"SIMPLE  = {'T':>20}".ljust(2880)),
    "GRIB": lambda path: path.write_bytes(b"GRIB\0\0\0\2" + bytes(99)),
    "SAS": lambda path: path.write_bytes(bytes(12) + b"\xc2\xea\x81\x60" + bytes(99)),
    "SPSS": lambda path: path.write_bytes(b"$FL2@(#) IBM SPSS".ljust(64) + bytes(99)),
    "ROOT": lambda path: path.write_bytes(b"root\0\0\xf2\x30" + bytes(99)),
    "TIFF": lambda path: path.write_bytes(b"II*\0\x08\0\0\0" + bytes(99)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_that_is_not_read_is_named_with_what_to_do(tmp_path, name):
    WRITERS[name](tmp_path / "data")
    with pytest.raises(tb.FormatError, match=f"it is .*{name}.*; .* with "):
        tb.read(tmp_path / "data")


def test_the_name_tells_a_format_that_has_no_magic_number(tmp_path):
    savemat(tmp_path / "old.mat", {"x": [1.0]}, format="4")
    with pytest.raises(tb.FormatError, match="MATLAB file of version 4"):
        tb.read(tmp_path / "old.mat")
    (tmp_path / "text.mat").write_text("1 2\n3 4\n")
    assert len(tb.read(tmp_path / "text.mat")) == 2


@pytest.mark.parametrize("name", ["ORC", "GRIB", "root", "SIMPLE", "II*", "my cute DUCK"])
def test_a_header_that_spells_a_magic_number_is_csv(name):
    assert tb.read(io.StringIO(f"{name},b\n1,2\n3,4\n")).columns == [name, "b"]
