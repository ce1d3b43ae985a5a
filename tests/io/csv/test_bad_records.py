import pytest

import tabular as tb
from tabular.errors import TabularWarning
from tabular.formats.protocol import Request
from tabular.formats.read import open_dataset


def test_an_extra_cell_is_shown_in_its_line(csv_file):
    path = csv_file('id,note\n1,"two\nlines"\n\n907,warm start, then decay\n')
    with pytest.raises(tb.FormatError) as caught:
        tb.read(path)
    assert caught.value.line == 5
    assert str(caught.value).splitlines() == [
        f"{path}, line 5: found 3 fields, but the header has 2",
        "  5 | 907,warm start, then decay",
        "                    ^ this comma starts field 3",
        "If it is part of column 'note', put the value in double quotes.",
    ]


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b"1,x,y", "3 fields"),
        (b'1,"x', "unclosed quote"),
        (b"1,\xff", "not valid utf-8"),
        (b"z,x", "as int64"),
    ],
)
def test_a_bad_row_is_refused_or_skipped(read, shrink, ending, bad, reason):
    shrink()
    good = ['7,"é\né"'.encode()] * 40
    content = ending.join([b"", b"a,b", *good, bad, *good, bad])
    with pytest.raises(tb.FormatError, match=f"line 83: .*{reason}"):
        read(content, schema={"a": "int64"})
    with pytest.warns(TabularWarning, match="skipped 2 bad records"):
        frame = read(content, schema={"a": "int64"}, on_error="skip")
    assert frame.to_dict() == {"a": [7] * 80, "b": ["é\né"] * 80}
    assert frame.rejects.to_dict()["line"] == [83, 164]


@pytest.mark.parametrize(
    "content", ["a,b\n1,2,3\n4,5,6\n", "a,b\nx,y,z\nu,v,w\n", "a\n1,x\n2\n3\n"]
)
def test_a_header_that_is_too_short_is_no_title(read, content):
    with pytest.raises(tb.FormatError, match="line 2: found"):
        read(content)


def test_skipped_rows_do_not_depend_on_the_columns_read(csv_file):
    path = csv_file("a,b\n1,x\nbad,y\n3,z\n")
    with pytest.warns(TabularWarning):
        frame = tb.read(path, columns=["b"], schema={"a": "int64"}, on_error="skip")
    assert frame.to_dict() == {"b": ["x", "z"]}


def test_a_message_cannot_steer_the_terminal(read):
    with pytest.raises(tb.FormatError) as caught:
        read("a,b\n1,2\n\x1b[2J,2,3\n")
    assert "\x1b" not in str(caught.value)


def test_broken_utf16_names_its_line(read):
    with pytest.raises(tb.FormatError, match=r"line 3: .*not valid utf-16"):
        read("a,b\n1,x\n2,\ud800y\n".encode("utf-16", "surrogatepass"))


def test_limits(read):
    with pytest.raises(tb.LimitError, match="3 columns"):
        read("a,b,c\n1,2,3\n", limits=tb.Limits(columns=2))
    for size in (200, 500_000):
        with pytest.raises(tb.LimitError, match="record_bytes"):
            read(
                "a,b\n" + "1,2\n" * 9 + f'1,"{"x" * size}"\n1,2\n',
                limits=tb.Limits(record_bytes=100),
            )


def test_a_file_that_changes_after_its_type_pass_is_refused(csv_file):
    path = csv_file("a\n1\n")
    table = open_dataset(path)
    assert table.schema == {"a": tb.int64}
    path.write_text("a\n1.5\n")
    with pytest.raises(tb.FormatError, match="changed"):
        table.read(Request())
