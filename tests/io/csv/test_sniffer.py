import codecs
import random

import pytest

import tabular as tb
from tabular.errors import TabularWarning
from tabular.formats.read import open_dataset

TABLE = {"name": ["Zoë", "Bo"], "n": [1, 2]}
LINES = "name,n\nZoë,1\nBo,2\n"


@pytest.mark.parametrize(
    "content",
    [
        *(LINES.replace(",", separator) for separator in [",", ";", "\t", "|", "   "]),
        *(LINES.replace("\n", ending) for ending in ["\r\n", "\r", "\r\r\n", "\n\n"]),
        *(LINES.encode(name) for name in ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]),
        *(LINES.encode(name) for name in ["utf-32", "cp1252"]),
        codecs.BOM_UTF16_BE + LINES.encode("utf-16-be"),
        LINES.rstrip(),
        LINES + "\x1a",
        "name,n\r\nZoë,1\nBo,2\r",
        "sep=:\n" + LINES.replace(",", ":"),
        "\n\n" + LINES + ",\n  \n",
        pytest.param(",\n" * 20_000 + LINES, id="many blank rows"),
        "```csv\n" + LINES + "```\n",
        "# name,n\nZoë,1\nBo,2\n",
        " name , n \nZoë, 1\nBo,2 \n",
        '"name","n"\n"Zoë","1"\n"Bo","2"\n"",""\n',
        "'name','n'\n'Zoë',1\n'Bo',2\n",
        "name,n,\nZoë,1,\nBo,2,\n",
        "name,n\nZoë,1,\nBo,2,,\n",
        "  name   n\n  Zoë    1\n  Bo     2  \n",
    ],
)
def test_one_table_however_it_is_saved(read, content):
    assert read(content).to_dict() == TABLE


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1,2\n3,4\n", {"column_1": [1, 3], "column_2": [2, 4]}),
        ("x,1.5\ny,2\n", {"column_1": ["x", "y"], "column_2": [1.5, 2.0]}),
        ("1,5;2,5\n3,5;4,5\n", {"column_1": [1.5, 3.5], "column_2": [2.5, 4.5]}),
        ("#f00,1\n#0f0,2\n", {"column_1": ["#f00", "#0f0"], "column_2": [1, 2]}),
        ("land,2019,2020\nFR,5,6\n", {"land": ["FR"], "2019": [5], "2020": [6]}),
        (",0,1\n0,5,6\n", {"column_1": [0], "0": [5], "1": [6]}),
        ('"7","8"\n1,2\n', {"7": [1], "8": [2]}),
        ("#,name\n1,x\n", {"#": [1], "name": ["x"]}),
        ("a,b\nx,y\n#z,w\n", {"a": ["x", "#z"], "b": ["y", "w"]}),
        (
            "a,a,,a_2,\n1,2,3,4,5\n",
            {"a": [1], "a_3": [2], "column_3": [3], "a_2": [4], "column_5": [5]},
        ),
        ('"a\nb",c\n1,2\n', {"a\nb": [1], "c": [2]}),
        ("\n\n", {}),
        ("# nothing here\n", {}),
        ("a,b\n", {"a": [], "b": []}),
        ("a,b,c\n1\n2,3\n", {"a": [1, 2], "b": [None, 3], "c": [None, None]}),
        ("a\n1\n\n2\n\n\n", {"a": [1, None, 2]}),
        ("street address\n1 Main St\n2 Elm Rd\n", {"street address": ["1 Main St", "2 Elm Rd"]}),
        ("0,1\n5,a\n", {"0": [5], "1": ["a"]}),
        ("0,1,2\n5,6,0.5\n", {"0": [5], "1": [6], "2": [0.5]}),
        ("0,1\n2,3\n", {"column_1": [0, 2], "column_2": [1, 3]}),
        ("# of items\n1\n2\n", {"# of items": [1, 2]}),
        ("# x\n1.5\n", {"x": [1.5]}),
        ("sep=x\n", {"sep=x": []}),
        ("sep=x\nbox\n", {"sep=x": ["box"]}),
        ("sep=-\nbox\n", {"sep=-": ["box"]}),
        ("sep=;\na\n1\n", {"a": [1]}),
        ("0\n5\n", {"column_1": [0, 5]}),
        ("full name\nAda King\nBo Li\n", {"full name": ["Ada King", "Bo Li"]}),
        ("name\nKing, Ada\nLi, Bo\n", {"name": ["King, Ada", "Li, Bo"]}),
        ("url\nx/y;z\nu/v;w\n", {"url": ["x/y;z", "u/v;w"]}),
        ("a,tags\n1,x;y;z\n2,u;v;w\n", {"a": [1, 2], "tags": ["x;y;z", "u;v;w"]}),
        ('a,b\n1,3/4" pipe\n2,"Big" Al\n', {"a": [1, 2], "b": ['3/4" pipe', '"Big" Al']}),
        ("a,b\n1,'tis\n2,the '90s\n", {"a": [1, 2], "b": ["'tis", "the '90s"]}),
        ("a,b\n1,'x,y'\n2,'it''s'\n", {"a": [1, 2], "b": ["x,y", "it's"]}),
        ('a, b\n1, "x, y"\n', {"a": [1], "b": ["x, y"]}),
        ('a,b\n1,"say \\"x\\", y"\n', {"a": [1], "b": ['say "x", y']}),
        ('a,b\n1,"C:\\"\n2,"D:\\"\n', {"a": [1, 2], "b": ["C:\\", "D:\\"]}),
        ('x y\n1 "a b"\n2 c\n3 4\n', {"x": [1, 2, 3], "y": ["a b", "c", "4"]}),
    ],
)
def test_layouts(read, content, expected):
    assert read(content, suffix=".txt").to_dict() == expected


@pytest.mark.parametrize(
    ("content", "settings", "expected"),
    [
        ("a::b\n1::x:y\n", {"sep": "::"}, {"a": [1], "b": ["x:y"]}),
        ("a§b\n1§¢\n", {"sep": "§"}, {"a": [1], "b": ["¢"]}),
        ("a b c\n1  3\n", {"sep": " "}, {"a": [1], "b": [None], "c": [3]}),
        ("a \t b\nx y\n", {"sep": r"\s+"}, {"a": ["x"], "b": ["y"]}),
        ("a,b\nx,y\n", {"header": False}, {"column_1": ["a", "x"], "column_2": ["b", "y"]}),
        ("1,2\n3,4\n", {"header": True}, {"1": [3], "2": [4]}),
        ('x,"y\r\n1,2\r\na,b\n3,4\n', {"skip_rows": 2}, {"a": [3], "b": [4]}),
        ("# a,b\nx,y\n", {"skip_rows": 0}, {"# a": ["x"], "b": ["y"]}),
        ('a,b\n"x,y"\n', {"quote": ""}, {"a": ['"x'], "b": ['y"']}),
        ("a,b\n~x,y~,1\n", {"quote": "~"}, {"a": ["x,y"], "b": [1]}),
        ("имя,n\nЯн,1\n".encode("cp1251"), {"encoding": "cp1251"}, {"имя": ["Ян"], "n": [1]}),
    ],
)
def test_settings(read, content, settings, expected):
    assert read(content, **settings).to_dict() == expected


@pytest.mark.parametrize(
    "settings",
    [{"sep": ""}, {"sep": "\n"}, {"header": 0}, {"skip_rows": -1}, {"encoding": "hex"},
     {"quote": "ab"}, {"decimal": ";"}, {"decimal": ",", "thousands": ","}, {"null_values": [1]},
     {"dayfirst": "yes"}, {"sep": "'", "quote": "'"}, {"skip_footer": -1}, {"names": ["a", "a"]},
     {"names": "ab"}, {"comment": "\n"}, {"skip_rows_after_header": 0.5}],
)  # fmt: skip
def test_a_bad_setting_is_named(read, settings):
    with pytest.raises(tb.SchemaError, match=next(iter(settings))):
        read(LINES, **settings)


def test_notes_say_what_was_inferred(csv_file):
    path = csv_file("Prices\r\n\r\nday;café\r\n13.1.2024;1.234,5\r\n".encode("cp1252"))
    with pytest.warns(TabularWarning, match="preamble"):
        notes = open_dataset(path).notes
    assert (notes["encoding"], notes["separator"], notes["line ends"]) == (
        "windows-1252",
        "';'",
        "CRLF",
    )
    assert notes["skipped"] == "line 1"
    assert (notes["decimal comma"], notes["day first"]) == ("'café'", "'day'")


def test_a_title_that_could_be_data_is_warned_of(read):
    with pytest.warns(TabularWarning, match="skip_rows=1"):
        assert read("Staff\na,b,c\nx,y,z\n").columns == ["a", "b", "c"]


def test_decimal_commas_in_a_single_column_are_warned_of(read):
    with pytest.warns(TabularWarning, match="decimal=','"):
        assert read("x\n1,5\n2,25\n").to_dict() == {"x": [1.5, 2.25]}


@pytest.mark.parametrize("seed", range(5))
def test_binary_junk_is_refused(csv_file, seed):
    path = csv_file(b"a,b" + random.Random(seed).randbytes(40 * 5**seed))
    for read in (tb.read, tb.read_csv):
        with pytest.raises(tb.FormatError, match="not text"):
            read(path)


def test_a_comment_that_could_be_the_header_is_warned_of(read):
    with pytest.warns(TabularWarning, match="skip_rows=0"):
        assert read("# city,land\nRome,IT\nOslo,NO\n").columns == ["Rome", "IT"]


@pytest.mark.parametrize("name", ["# tags", "# of legs"])
def test_a_comment_heads_one_column_of_text(read, name):
    with pytest.warns(TabularWarning, match="comment='#'"):
        assert read(f"{name}\nfew\nmany\n").to_dict() == {name: ["few", "many"]}
    assert read(f"{name}\nfew\nmany\n", skip_rows=0).to_dict() == {name: ["few", "many"]}


@pytest.mark.parametrize("content", ["0,1,2\n2,0,1\n", "0,1,2\n1,1.5,4\n", "0\n1.5\n", "0\na\n"])
def test_numbers_that_could_be_a_header_are_kept_and_warned_of(read, content):
    with pytest.warns(TabularWarning, match="header=True"):
        assert len(read(content)) == 2
    assert len(read(content, header=False)) == 2
    assert read(content, header=True).columns == content.split()[0].split(",")


def test_wavelengths_are_a_header_only_over_far_smaller_numbers(read):
    assert read("nm,400,410,420\na,0.1,0.2,0.3\n").columns == ["nm", "400", "410", "420"]
    assert len(read("a,400,410,420\nb,400.5,410.5,420.5\n")) == 2


@pytest.mark.parametrize("sep", [" ", "\t", ","])
@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ('"x" "y"\n"1" 1.5 "a"\n"2" 2 "b"\n', [(1, 1.5, "a"), (2, 2, "b")]),
        ("x y\n1 1.5 a\n2 2 b\n", [(1, 1.5, "a"), (2, 2, "b")]),
        ("x y\nFiat 1.5 4\nSaab 2 6\n", [("Fiat", 1.5, 4), ("Saab", 2, 6)]),
        ('"x"\n"1" 1.5\n"2" 2\n', [(1, 1.5), (2, 2)]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*the row's name")
def test_row_names_as_r_writes_them_are_a_column(read, content, rows, sep):
    content = content.replace(" ", sep)
    frame = read(content)
    assert (frame.columns[:2], frame.rows()) == (["column_1", "x"], rows)
    assert read(content, skip_rows=1, header=False).rows() == rows


def test_a_shard_that_starts_with_the_first_ones_names_has_a_header(csv_file):
    shards = [csv_file("id,2019\n1,2\n"), csv_file("id,2019\n")]
    assert tb.read_csv(shards).to_dict() == {"id": [1], "2019": [2]}


@pytest.mark.parametrize("cells", [("1.250", "1,5"), ("1.5", "1,250"), ('"1,250"', "1,5")])
def test_a_shard_does_not_settle_the_marks_of_another_locale(csv_file, cells):
    shards = [csv_file(f"a,b\n{cells[0]},x\n"), csv_file(f"a;b\n{cells[1]};y\n")]
    with pytest.warns(TabularWarning, match="kept as text"):
        assert tb.read(shards).to_dict()["a"] == [cell.strip('"') for cell in cells]
