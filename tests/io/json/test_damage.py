"""Bad input: where and why it is refused, what skipping keeps, and the limits."""

import json

import pytest

import tabular as tb
from tabular.formats import limits
from tabular.formats.storage.file import File
from tabular_io.json.sniffer.json_source import JsonSource
from tests.io.json.support import as_lines, use_tiny_chunks

BAD_RECORDS = [
    (b'{"a": "x}', "no closing quote"),
    (b'{"a": 1', "line ends before"),
    (b'{"a":', "line ends before"),
    (b'{"a": [1, 2}', "expected ',' or ']'"),
    (b'{"a": 1 "b": 2}', "expected ',' or '}'"),
    (b'{"a": 1,}', "expected a key.*trailing comma"),
    (b"// a note", "no comments"),
    (b"{'a': 1}", "double quotes"),
    (b'{"a" 1}', "expected ':'"),
    (b'{"a": [1,]}', "expected a JSON value"),
    (b'{"a": None}', "found 'None'.*Python"),
    (b'{"a": 01}', "leading zero"),
    (b'{"a": 1.}', "lacks a digit"),
    (b'{"a": 1e}', "lacks a digit"),
    (b'{"a": +1}', "expected a JSON value"),
    (b'{"a": "\\x"}', "invalid escape"),
    (b'{"a": "\\u12"}', "invalid escape"),
    (b'{"a": "\\ud800x"}', "surrogate"),
    (b'{"a": "\t"}', "control character"),
    (b'{"a": "caf\xe9"}', "UTF-8"),
    (b'{"new": {"b": 1.5}, "\xff": 1}', "UTF-8"),
    (b"12", "expected an object"),
    (b"\0\0", "expected a JSON value"),
]


def skipping(read, text, **options):
    with pytest.warns(tb.TabularWarning, match="skipped"):
        return read(text, on_error="skip", **options)


@pytest.mark.parametrize("size", [7, 1 << 20])
@pytest.mark.parametrize(("bad", "why"), BAD_RECORDS)
def test_a_bad_line(read, bad, why, size):
    use_tiny_chunks(size)
    text = b'{"a": 1}\n\n{"a": 2}\n' + bad + b'\n{"a": 3}\n{"a": 4}\n'
    with pytest.raises(tb.FormatError, match=why) as raised:
        read(text)
    assert raised.value.line == 4
    frame = skipping(read, text)
    assert frame.to_dict() == {"a": [1, 2, 3, 4]}
    assert frame.rejects.select("line", "data").to_dict() == {"line": [4], "data": [bad]}


def test_an_error_shows_the_place(read):
    with pytest.raises(tb.FormatError) as raised:
        read('[{"a": 1},\n {"a": \x1b[2J}]')
    assert (raised.value.line, raised.value.record, raised.value.offset) == (2, 2, 18)
    assert raised.value.detail == '  2 |  {"a": ?[2J}]\n             ^'


def test_damage_in_an_unwanted_column_is_still_damage(read):
    with pytest.raises(tb.FormatError, match="line 2"):
        read('{"a": 1}\n{"a": 2, "b": [{"c": tru}]}', columns=["a"])


@pytest.mark.parametrize("size", [7, 1 << 20])
@pytest.mark.parametrize(
    "arrange",
    [
        json.dumps,
        lambda rows: json.dumps(rows, indent=2),
        lambda rows: "[\n" + ",\n".join(map(json.dumps, rows)) + "\n]",
        lambda rows: as_lines(rows, indent=2),
    ],
)
def test_skipping_a_record_that_spans_lines_or_shares_one(read, arrange, size):
    use_tiny_chunks(size)
    rows = [{"a": n, "in": [{"a": 0}, {"a": 0}]} for n in range(1, 6)]
    text = arrange(rows).replace('"a": 1', '"a": x').replace('"a": 3', '"a" 3').replace("5", "05")
    frame = skipping(read, text)
    assert frame.to_dict()["a"] == [2, 4]
    assert len(frame.rejects) == 3


@pytest.mark.parametrize("end", ["", ",", ', {"a": 3', ', {"a": "x', ",]", "] and more", "]]"])
def test_an_array_with_a_bad_end(read, end):
    text = '[{"a": 1},\n{"a": 2}' + end
    with pytest.raises(tb.FormatError, match="line 2"):
        read(text)
    assert skipping(read, text).to_dict() == {"a": [1, 2]}


@pytest.mark.parametrize("text", ["", " \n", "\ufeff"])
def test_an_empty_file(read, text):
    with pytest.raises(tb.FormatError, match="empty"):
        read(text)


def test_nesting_is_limited(read):
    def nested(levels):
        return '{"n": 0, "a": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}"

    assert read(nested(128)).shape == (1, 2)
    for levels in (129, 100_000):
        with pytest.raises(tb.LimitError, match=r"line 1.*nesting"):
            read(nested(levels), on_error="skip")
    with pytest.raises(tb.LimitError, match="nesting"):
        read(nested(3000), limits=tb.Limits(nesting=5000))
    frame = read(nested(3000), limits=tb.Limits(nesting=5000), schema={"a": "string"})
    assert len(frame.to_dict()["a"][0]) == 2 * 2999


@pytest.mark.parametrize("size", [200, 1 << 20])
def test_keys_that_are_data_meet_the_limit_on_columns(read, size):
    use_tiny_chunks(size)
    text, few = as_lines({"n": n, "by": {f"user{n}": n}} for n in range(600)), tb.Limits(columns=50)
    with pytest.raises(tb.LimitError, match=r"(?s)columns.*tb\.Map"):
        read(text, limits=few)
    assert read(text, limits=few, schema={"by": "map<string, int64>"}).shape == (600, 2)


def test_many_keys_within_the_limit(read):
    rows = [{f"key {n}": n for n in range(row, 400, 2)} for row in range(2)]
    assert read(as_lines(rows)).to_dict()["key 399"] == [None, 399]


def test_columns_of_nulls_that_would_not_fit_in_memory(write, monkeypatch):
    monkeypatch.setattr(limits, "free_memory", lambda: 10**9)
    path = write(as_lines({f"user{n}": n} for n in range(15_000)))
    with pytest.raises(tb.LimitError, match=r"(?s)memory.*tb\.Map"):
        tb.read(path)


@pytest.mark.parametrize("length", [200, 3_000_000])
def test_a_record_is_limited(read, length):
    text = as_lines([{"a": "x"}, {"a": "x" * length}, {"a": "x"}])
    assert len(read(text).to_dict()["a"][1]) == length
    with pytest.raises(tb.LimitError, match=r"line 2.*record"):
        read(text, limits=tb.Limits(record_bytes=100))


@pytest.mark.parametrize("bad", ['{"a":2', '{"a":"2}', '{"a":[2}', '{"a:2}', '{"a":2}}'])
def test_skipping_an_item_that_lacks_a_bracket_or_a_quote(read, bad):
    frame = skipping(read, '[{"a":1},' + bad + ',{"a":3},{"a":4}]')
    assert [a for a in frame.to_dict()["a"] if a != 2] == [1, 3, 4]
    assert len(frame.rejects) == 1


def test_threads_that_take_turns_do_not_count_the_same_lines_again(tmp_path, monkeypatch):
    (path := tmp_path / "x.jsonl").write_bytes(b'{"a":\r1}\n' * 10_000)
    file, sizes = File(path), []
    read = file.read
    monkeypatch.setattr(file, "read", lambda offset, size: sizes.append(size) or read(offset, size))
    source = JsonSource(file)
    for row in range(100):
        assert source.line_at(9 * row) == row + 1
        assert source.line_at(9 * (row + 9000)) == row + 9001
    assert sum(sizes) < 2 * file.size
