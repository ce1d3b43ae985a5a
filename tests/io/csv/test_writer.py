import csv
import datetime as dt
import random
from decimal import Decimal

import duckdb
import numpy as np
import pytest

import tabular as tb
from tabular.column import Batch
from tabular.column.from_python import from_numpy, from_python
from tabular.column.to_python import to_python
from tabular.formats.commit.write_rows import write_morsels
from tabular.formats.protocol import given_morsel
from tests.io.written_types import WRITTEN_TYPES
from tests.random_columns import exact_values, random_column

AWKWARD = [
    *("", " ", "NA", "null", " 1", "1 ", "#tag", "# note", "a b", "a  b", "'x'", "'", "\ufeffx"),
    *('"', '""', 'say "hi"', '\\"', "a\\", "a,b", "a;b", "a|b", "a\tb", "a\nb", "\r", "\r\n", "\n"),
    *("é漢🙂", "x" * 70 + ",", "x" * 31, "=1+1", "sep=;", "plain"),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "rows.csv"


def written(path, columns, **options):
    tb.Frame(columns).write(path, **options)
    return path.read_bytes().decode()


def write_batches(path, batch, rows):
    parts = (given_morsel(batch.slice(k, k + rows)) for k in range(0, len(batch), rows))
    write_morsels(parts, batch.schema, path)


def test_each_type_has_its_plain_text(path):
    columns = {
        "n": [1, None],
        "x": [1.0, float("nan")],
        "s": ["", None],
        "ok": [True, None],
        "price": [Decimal("1.50"), None],
        "at": [dt.datetime(2024, 3, 1, 12, tzinfo=dt.UTC), None],
        "tags": [["a", "b"], None],
    }
    assert written(path, columns).splitlines() == [
        "n,x,s,ok,price,at,tags",
        '1,1.0,"",true,1.50,2024-03-01T12:00:00+00:00,"[""a"",""b""]"',
        ",nan,,,,,",
    ]


@pytest.mark.parametrize("kind", WRITTEN_TYPES, ids=str)
def test_a_schema_restores_every_type(path, kind):
    column = random_column(np.random.default_rng(0), kind, 40)
    if kind is tb.binary:
        column = from_python([b"a,b", b"", None, "é".encode()] * 10)
    write_batches(path, Batch({"n": from_python(range(40)), "x": column}), 15)
    restored = tb.read(path, schema={"x": kind})
    assert restored.schema["x"] == kind
    assert exact_values(restored._batch["x"]) == exact_values(column)


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("sep", [",", "\t", ";"])
def test_awkward_text_reads_back(path, width, sep):
    rng = random.Random(0)
    for _ in range(40):
        rows = rng.choice([1, 2, 3, 8])
        # An ordinary word keeps a column text, and a row from being blank.
        columns = {
            name: rng.choices(AWKWARD + [None] * 6 * (width == 1 or name != "a"), k=rows)
            for name in "abc"[:width]
        }
        at = rng.randrange(rows + 1)
        columns = {name: [*cells[:at], "word", *cells[at:]] for name, cells in columns.items()}
        text = written(path, columns, sep=sep)
        # One column shows no separator to infer.
        assert tb.read_csv(path, sep=sep if width == 1 else None).to_dict() == columns, text


def test_other_readers_agree(path):
    written(path, {"n": range(len(AWKWARD)), "text": AWKWARD})
    with path.open(newline="", encoding="utf-8") as file:
        assert [row["text"] for row in csv.DictReader(file)] == AWKWARD
    found = duckdb.execute("from read_csv(?, allow_quoted_nulls = false)", [str(path)]).fetchall()
    assert found == list(enumerate(AWKWARD))


@pytest.mark.parametrize(
    "name", ["# of", "#", "a,b", 'a"b', "a\nb", "a;b", "first name", "'a'", "NA"]
)
def test_awkward_names_read_back(path, name):
    for columns in ({name: [1, 2]}, {name: ["", "x y"], "z": ["u", "v"]}):
        written(path, columns)
        assert tb.read(path).to_dict() == columns


@pytest.mark.parametrize("value", [7, "word"])
@pytest.mark.parametrize("rows", [1, 2, 10])
def test_the_nulls_of_a_single_column(path, value, rows):
    for values in ([None, value, None, None, value], [value, None], [value, None, None, None]):
        write_batches(path, Batch({"only": from_python(values)}), rows)
        assert tb.read(path).to_dict() == {"only": values}


def test_a_row_of_nulls_is_not_blank(path):
    columns = {"s": ["a", None, "", None], "n": [1, None, None, None]}
    assert written(path, columns) == 's,n\na,1\n,""\n"",\n,""\n'
    assert tb.read(path).to_dict() == columns
    assert duckdb.read_csv(str(path)).fetchall()[1] == (None, None)
    assert written(path, {"none": [None, None], "n": [1, None]}) == 'none,n\n,1\n,""\n'


def test_a_row_of_nulls_among_text_is_warned_of(path):
    with pytest.warns(tb.TabularWarning, match="null in every column"):
        assert written(path, {"a": ["x", None], "b": ["y", None]}) == "a,b\nx,y\n,\n"


def test_many_rows_are_as_python_writes_them(path):
    rng, rows = np.random.default_rng(0), 140_000
    columns = {
        "n": from_numpy(rng.integers(-(2**63), 2**63 - 1, rows) >> rng.integers(0, 64, rows)),
        "x": from_numpy(rng.integers(0, 2**63, rows).view(float)).with_validity(
            rng.random(rows) < 0.9
        ),
        "s": from_python(["w" * size for size in rng.integers(1, 80, rows).tolist()]),
    }
    write_batches(path, Batch(columns), rows)
    cells = zip(*map(to_python, columns.values()), strict=True)
    expected = [f"{n},{'' if x is None else x},{s}" for n, x, s in cells]
    assert path.read_text().splitlines() == ["n,x,s", *expected]


def test_settings(path):
    columns = {"a": [1.5], "b": ["x::y"]}
    assert written(path, columns, header=False, sep="::") == '1.5::"x::y"\n'
    assert written(path, columns, sep=".") == 'a.b\n"1.5".x::y\n'
    assert written(path.with_suffix(".tsv"), columns) == "a\tb\n1.5\tx::y\n"
    assert written(path, {"2024": [1], "b": [2]}) == '"2024",b\n1,2\n'
    assert written(path, {"a": []}) == "a\n"
    for bad in ({"sep": ""}, {"sep": '"'}, {"sep": "\n"}, {"header": "no"}, {"excel": 1}):
        with pytest.raises(tb.SchemaError, match=next(iter(bad))):
            written(path, columns, **bad)


def test_excel_gets_no_formulas(path):
    columns = {"=name": ["=1+1", "+1", "-x", "@a", "\t=1", ' ="', "a=b"], "n": [-1] * 7}
    assert written(path, columns, excel=True).split(",-1\n") == [
        '\ufeff"\'=name",n\n"\'=1+1"',
        *(f'"\'{cell}"' for cell in ("+1", "-x", "@a", "\t=1", ' =""')),
        "a=b",
        "",
    ]


def test_binary_that_is_not_text_is_refused_unless_lossy(path):
    for values in ([b"ok", b"\xff"], [[b"ok"], [b"\xff"]]):
        with pytest.raises(tb.SchemaError, match="column 'blob'"):
            written(path, {"blob": values})
        assert not path.exists()
    assert written(path, {"blob": [b"ok", b"\xff"]}, lossy=True) == "blob\nok\n\\xff\n"


@pytest.mark.parametrize(
    ("columns", "warning"),
    [
        ({"1": ["a b", "c,"]}, "header=True"),
        ({"1,5": ["a", "b"], "x": ["c", "d"]}, "header=True"),
        ({"a": [1], "a ": [2]}, "'a ' will be read as 'a_2'"),
        ({"": [1], "b": [2]}, "'' will be read as 'column_1'"),
        ({"a,": ["x,", "y,"], "b,": ["", "z,"]}, "empty strings of column 'b,'"),
        ({"a": [None, None]}, "column 'a' holds only nulls"),
        ({"s": ["x", None], "a": [None, None]}, "column 'a' holds only nulls"),
    ],
)
def test_what_reading_would_change_is_warned_of(path, columns, warning):
    with pytest.warns(tb.TabularWarning, match=warning):
        written(path, columns)
    if warning == "header=True":
        assert tb.read_csv(path, header=True, skip_rows=0).to_dict() == columns
    if "only nulls" in warning:
        assert tb.read(path, schema={"a": "int64"}).to_dict() == columns


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "columns",
    [
        {"1": [1, 2], "2": [3, 4]},
        {"1": ["a", "b"], "2": ["c", "d"]},
        {"a,": ["x,", ""], "b,": ["y", "z,"]},
        {"a": [1, 2], "b": [None, None]},
    ],
)
def test_what_reads_back_is_not_warned_of(path, columns):
    written(path, columns)
    assert tb.read(path).to_dict() == columns


def test_others_read_a_last_null_in_a_single_column(path):
    polars = pytest.importorskip("polars")
    written(path, {"a": ["x", None]})
    assert duckdb.read_csv(str(path)).fetchall() == [("x",), (None,)]
    assert polars.read_csv(path, truncate_ragged_lines=True).rows() == [("x",), (None,)]
