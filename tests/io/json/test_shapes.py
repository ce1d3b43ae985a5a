"""Where the rows of a file are."""

import codecs
import gzip
import json

import pytest

import tabular as tb
from tabular_io.json.sniffer.recognition import recognises
from tests.io.json.support import as_lines, use_tiny_chunks

ROWS = [{"a": 1, "b": "é"}, {"a": 2, "b": None}]
TABLE = {"a": [1, 2], "b": ["é", None]}


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".txt"])
@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        as_lines(ROWS),
        as_lines(ROWS).rstrip(),
        as_lines(ROWS).replace("\n", "\r\n"),
        as_lines(ROWS).replace("\n", "\r"),
        "\n \n" + as_lines(ROWS).replace("\n", "\n\n\t\n"),
        as_lines(ROWS).replace("\n", ""),
        as_lines(ROWS, indent=4),
        as_lines([[], ROWS[:1], [], ROWS[1:]]),
    ],
)
def test_records_are_found_in_every_arrangement(read, text, suffix):
    assert read(text, suffix).to_dict() == TABLE


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32"])
def test_encodings(read, encoding):
    assert read(json.dumps(ROWS, ensure_ascii=False).encode(encoding), ".txt").to_dict() == TABLE


def test_broken_utf16_names_its_line(read):
    with pytest.raises(tb.FormatError, match=r"line 2.*UTF-16"):
        read(codecs.BOM_UTF16_LE + '{"a":1}\n{"a":"'.encode("utf-16-le") + b"\x00\xdc\x22\x00")


def test_compressed(read):
    assert read(gzip.compress(as_lines(ROWS).encode()), ".jsonl.gz").to_dict() == TABLE


@pytest.mark.parametrize(
    ("text", "table"),
    [
        (json.dumps(TABLE), TABLE),
        ('{"a": [], "b": []}', {"a": [], "b": []}),
        ('{"a": [[1], []], "b": [{"c": 1}, null]}', {"a": [[1], []], "b": [{"c": 1}, None]}),
        ('{"a": [1, 2], "b": [3]}', {"a": [[1, 2]], "b": [[3]]}),
        ('{"a": [1, 2], "b": 3}', {"a": [[1, 2]], "b": [3]}),
        ('{"a": [1]}\n{"a": [2]}', {"a": [[1], [2]]}),
        ("[1, null, 2.5]", {"value": [1.0, None, 2.5]}),
        ("[null]", {"value": [None]}),
        ('"x"\n"y"\n', {"value": ["x", "y"]}),
        ('[[1, "x"], [2]]', {"column_1": [1, 2], "column_2": ["x", None]}),
        ('[1, "x"]\n[2, "y"]\n', {"column_1": [1, 2], "column_2": ["x", "y"]}),
        ('["] [", "x"]', {"value": ["] [", "x"]}),
        ('[null, {"a": 1}, {}]', {"a": [None, 1, None]}),
        ("[]", {}),
    ],
)
def test_other_shapes(read, text, table):
    assert read(text).to_dict() == table


def test_a_lone_line_of_json_lines_is_a_row(read):
    assert read(json.dumps(TABLE), ".jsonl").to_dict() == {"a": [[1, 2]], "b": [["é", None]]}


def test_rows_without_keys_are_counted(read):
    assert read("[{}, {}, {}]").shape == (3, 0)


def test_arrays_can_stay_whole(read):
    frame = read("[[1, 2], [3]]", schema={"value": "list<int64>"})
    assert frame.to_dict() == {"value": [[1, 2], [3]]}


def test_columns_are_pruned_in_every_shape(read):
    assert read(json.dumps(TABLE), columns=["b"]).to_dict() == {"b": TABLE["b"]}
    assert read(json.dumps(ROWS), columns=["b", "a"]).columns == ["b", "a"]
    assert read("[[1, 2], [3, 4]]", columns=["column_2"]).to_dict() == {"column_2": [2, 4]}
    with pytest.raises(tb.SchemaError, match="did you mean 'delay'"):
        read('[{"delay": 1}]', columns=["dealy"])


DOCUMENT = {
    "meta": {"items": [0], "tags": ["x"]},
    "data": {"before": [{"items": 5}], "items": ROWS, "table": TABLE, "none": [], "after": {}},
    "a.b": ROWS,
}


@pytest.mark.parametrize("size", [5, 1 << 20])
@pytest.mark.parametrize("key", ["data.items", "data.table", "a.b"])
def test_a_key_picks_the_rows(read, key, size):
    use_tiny_chunks(size)
    assert read(json.dumps(DOCUMENT), key=key).to_dict() == TABLE


def test_a_key_to_scalars_an_object_or_nothing(read):
    text = json.dumps(DOCUMENT)
    assert read(text, key="meta.tags").to_dict() == {"value": ["x"]}
    assert read(text, key="data.none").shape == (0, 0)
    assert read('{"a": {"b": 1}}', key="a").to_dict() == {"b": [1]}


def test_a_key_gathers_the_rows_of_every_page(read):
    pages = [{"page": 1, "rows": ROWS[:1]}, {"rows": None}, {}, {"rows": ROWS[1:], "page": 2}]
    assert read(as_lines(pages), key="rows").to_dict() == TABLE
    assert read(json.dumps(pages), key="rows").to_dict() == TABLE
    assert read(json.dumps({"pages": pages}), key="pages.rows").to_dict() == TABLE
    with pytest.raises(tb.FormatError, match=r"line 5.*expected an array"):
        read(as_lines([*pages, {"rows": "none"}]), key="rows")


def test_a_wrong_key_lists_the_arrays(read):
    with pytest.raises(tb.SchemaError, match=r"'meta.tags', 'data.before'.*mean 'data.items'"):
        read(json.dumps(DOCUMENT), key="data.itmes")


def test_what_surrounds_a_key_is_checked_too(read):
    with pytest.raises(tb.FormatError, match="line 2"):
        read('{"rows": [{"a": 1}],\n"total": oops}', key="rows")


@pytest.mark.parametrize(
    "head",
    [
        b"[id],[name]\n1,x\n",
        b"{a},{b}\n1,2\n",
        b"[1],[2]\n3,4\n",
        b"[s];v\n1;2\n",
        b"[1]\n5\n6\n",
        b"a,b\n",
        b"",
    ],
)
def test_text_that_only_starts_like_json_is_not(head):
    assert not recognises(head)


def test_every_long_start_of_json_is_recognised():
    for value in (ROWS * 9, [[1.5, -2, None, True, "some text\n"]] * 9, ["x" * 200]):
        text = json.dumps(value).encode()
        assert all(recognises(text[:size]) for size in range(64, len(text) + 1))


def test_a_csv_with_a_bracketed_header_is_read_as_csv(read):
    assert read("[id],[name]\n1,x\n", ".txt").to_dict() == {"[id]": [1], "[name]": ["x"]}


@pytest.mark.parametrize(
    ("index", "labels"),
    [("", {}), ('"index": [0, 1],', {}), ('"index": ["p", "q"],', {"index": ["p", "q"]})],
)
def test_pandas_split_layout(tmp_path, index, labels):
    path = tmp_path / "split.json"
    path.write_text(f'{{"columns": ["w", 7], {index} "data": [[30, null], [25, "x"]]}}')
    expected = {**labels, "w": [30, 25], "7": [None, "x"]}
    assert tb.read(path).to_dict() == tb.scan(path).collect().to_dict() == expected
    assert tb.read(path, columns=["w"], schema={"w": "int8"}).to_dict() == {"w": [30, 25]}
    path.write_text('{"columns": ["w"], "index": [], "data": []}')
    assert tb.read(path).to_dict() == {"w": []}
