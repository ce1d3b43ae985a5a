import datetime as dt
import re
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest

from tabular.column import Batch, FixedColumn, types
from tabular.column.from_python import from_numpy, from_python
from tabular.frame.cell_text import cell_text, screen_width
from tabular.frame.display import render_html, render_table
from tests.random_columns import ALL_TYPES, random_batch


def batch(**columns):
    return Batch({name: from_python(values) for name, values in columns.items()})


@pytest.mark.parametrize(
    "value, expected",
    [
        (True, "true"),
        (0.1 + 0.2, "0.30000000000000004"),
        (np.float32(0.1), "0.1"),
        (np.complex64(0.1 - 2j), "0.1-2.0j"),
        (Decimal("1E-8"), "0.00000001"),
        ("", '""'),
        (" 1", '" 1"'),
        ("C:\\new", "C:\\new"),
        ("a\nb\x1b[31m\u202e\x9b", r'"a\nb\x1b[31m\u202e\x9b"'),
        (b"a\xff", r"b'a\xff'"),
        (["null", None], '["null", null]'),
        ({"a": [1 / 3], "b\n": None}, r'{a: [0.3333], "b\n": null}'),
        (np.eye(2, dtype=np.int8), "[[1, 0], [0, 1]]"),
        (dt.datetime(2024, 3, 1, 12, tzinfo=dt.UTC), "2024-03-01 12:00:00+00:00"),
        (np.datetime64("2024-03-01T12:00:00.000000001"), "2024-03-01 12:00:00.000000001"),
        (dt.time(1, 2, 30, 500000), "01:02:30.5"),
        (-dt.timedelta(days=1, minutes=10), "-1d 00:10:00"),
    ],
)
def test_cells(value, expected):
    assert cell_text(from_python([value]), 0) == expected


def test_middle_rows_and_columns_are_left_out():
    table = Batch({f"c{k}": from_numpy(np.arange(2000) + k) for k in range(50)})
    assert render_table(table, max_rows=3, width=28).splitlines() == [
        "   c0     c1  …    c49",
        "int64  int64  …  int64",
        "─────  ─────  ─  ─────",
        "    0      1  …     49",
        "    1      2  …     50",
        "    …      …  …      …",
        " 1999   2000  …   2048",
        "2,000 rows, 50 columns (47 not shown)",
    ]


def test_the_start_of_a_longer_table():
    lines = render_table(batch(n=[1, 2, 3]), max_rows=2, total_rows=9).splitlines()
    assert [line.strip() for line in lines[3:]] == ["1", "2", "…", "9 rows, 1 column"]


def test_wide_and_combining_characters_line_up():
    lines = render_table(batch(名前=["漢字漢字", "e\u0301", "🙂"], n=[1, 2, 3])).splitlines()
    assert lines[3:6] == ["漢字漢字      1", "e\u0301             2", "🙂            3"]


def test_text_is_cut_but_numbers_are_not():
    lines = render_table(batch(text=["x" * 500], n=[2**62]), width=50).splitlines()
    assert lines[3] == f"{'x' * 28}…  {2**62}"


@pytest.mark.parametrize("width", [90, 200])
def test_every_type_fits_and_is_printable(width):
    table = random_batch(np.random.default_rng(0), ALL_TYPES, 12)
    names = list(table.columns)
    for start in range(len(names)):
        lines = render_table(table.select(names[start : start + 4]), width=width).splitlines()
        assert len(lines) == 15
        assert all(line.isprintable() and screen_width(line) <= width for line in lines)


def test_empty_tables():
    assert render_table(Batch({}, 0)) == "0 rows, 0 columns"
    assert render_table(batch(a=[1]).slice(0, 0)).splitlines()[-1] == "0 rows, 1 column"


def test_only_the_start_of_a_large_cell_is_converted():
    cells = FixedColumn(types.as_type("int8[1000, 1000]"), np.zeros((1, 1000, 1000), np.int8))
    assert len(cell_text(cells, 0)) < 200


def test_names_and_cells_are_escaped():
    table = batch(**{"<b>\x1b": ["<script>&", None, "null"], "s": [{"<i>\u202e": 1}] * 3})
    html = render_html(table)
    assert "&lt;script&gt;&amp;" in html and html.count("<i>") == 1
    for unsafe in ("<b>", "<script>", "\x1b", "\u202e"):
        assert unsafe not in html
    assert all(map(str.isprintable, render_table(table).splitlines()))


def test_rendering_loads_no_compiler():
    script = (
        "import sys\n"
        "from tabular.column import Batch\n"
        "from tabular.column.from_python import from_python\n"
        "from tabular.frame.display import render_table\n"
        "render_table(Batch({'a': from_python([['x']] * 99), 'b': from_python([1.5] * 99)}))\n"
        "assert not {'llvmlite', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_colour_sets_nulls_apart_and_moves_nothing():
    batch = Batch({"s": from_python(["null", None, "\x1b[2m"]), "n": from_python([1, None, 300])})
    coloured = render_table(batch, colour=True)
    assert coloured.count("\x1b[2mnull\x1b[0m") == 2
    assert re.sub("\x1b\\[\\dm", "", coloured) == render_table(batch)
