"""`format="lines"`, and prose that is read without it."""

import gzip
import random

import pytest

import tabular as tb
from tabular.formats.protocol import Request, run_morsels
from tabular.formats.scan.workers.split_table import split_table
from tests.thresholds import set_thresholds


def lines(source, **settings):
    return tb.read(source, format="lines", **settings)["line"].to_list()


@pytest.mark.parametrize("size", [1, 2, 7, 1 << 22])
def test_every_line_is_kept_wherever_the_splits_fall(size):
    set_thresholds(blob_morsel_bytes=size)
    chance = random.Random(size)
    for _ in range(25):
        choices = ["", "é", '"a, b', "null", "x\ry", " 1 "]
        expected = ["", *chance.choices(choices, k=chance.randrange(5))]
        end = chance.choice(["\n", "\r\n"])
        text = end.join(expected) + end * (not expected[-1] or chance.random() < 0.5)
        assert lines(text.encode()) == lines(text.encode("utf-8-sig")) == expected


def test_a_line_longer_than_the_read_ahead():
    set_thresholds(blob_morsel_bytes=50_000)
    expected = ["a", "b" * 300_000, "c", "d" * 70_000]
    assert lines("\r\n".join(expected).encode()) == expected
    with pytest.raises(tb.LimitError, match="bytes in a record"):
        lines("\n".join(expected).encode(), limits=tb.Limits(record_bytes=100_000))


def test_files_as_they_are_saved(tmp_path):
    expected = ["Déjà vu, again.", "", "Fin"]
    text = "\n".join(expected)
    for data in text.encode("utf-16"), text.encode("cp1252"), gzip.compress(text.encode()):
        assert lines(data) == expected
    assert lines(text.replace("\n", "\r").encode()) == expected
    assert lines("да\nнет".encode("cp1251"), encoding="cp1251") == ["да", "нет"]
    assert lines(b"") == []
    assert lines(b"\0\xff\nb", schema={"line": "binary"}) == [b"\0\xff", b"b"]
    for name, data in {"a.jsonl": b'{"a": 1}\n', "b.txt": b"", "c.txt": b"c"}.items():
        (tmp_path / name).write_bytes(data)
    assert lines(tmp_path) == ['{"a": 1}', "c"]
    query = f"select count(*) from read_lines('{tmp_path}')"
    assert tb.sql(query).collect().item() == 2


def test_bytes_that_are_not_text():
    data = "é\né\n".encode() + b"a\xffb\nc\n"
    with pytest.raises(tb.FormatError, match=r"line 3: it is not valid utf-8\n.*encoding="):
        lines(data)
    with pytest.warns(tb.TabularWarning, match="skipped 1 bad record"):
        frame = tb.read(data, format="lines", on_error="skip")
    assert frame["line"].to_list() == ["é", "é", "c"]
    with pytest.raises(tb.FormatError, match="binary data"):
        lines(bytes(range(32)) * 9)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_splits_and_compressed_shards_that_are_not_kept(tmp_path, encoding):
    expected = [f"line {k}" for k in range(40)]
    (path := tmp_path / "a.txt").write_text("\n".join(expected), encoding)
    parts = split_table(tb.scan(path, format="lines")._plan.table, Request(), 50)
    batches = (batch for part in parts for batch in run_morsels(part.morsels(Request())))
    assert len(parts) > 3
    assert [line for x in batches for (line,) in tb.Frame._of(x, x.schema).rows()] == expected
    set_thresholds(most_kept_copy_bytes=1)
    for name in "bc":
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert tb.scan(tmp_path / "*.gz", format="lines").collect()["line"].to_list() == 2 * expected


@pytest.mark.parametrize(
    "text",
    [
        "The cat sat on the mat.\nIt was, all in all, a sunny day.\nNobody came.\n",
        "the cat sat\nit was sunny\nnobody came there\n",
        "Well, the cat sat down.\nNobody came, alas.\nStill, it was sunny.\n",
        "Chapter 1\n\nIt was a sunny day.\nNobody came to see it.\n",
        "今天天气很好。\n我们去公园玩。\n他在看书。\n",
    ],
)
def test_prose_does_not_lose_its_first_line_silently(text):
    with pytest.warns(tb.TabularWarning, match="format='lines'"):
        guessed = tb.read(text.encode())
    assert guessed.to_dict() == tb.read(text.encode(), header=True).to_dict()
    assert lines(text.encode()) == text.splitlines()


@pytest.mark.parametrize(
    "text",
    [
        "review text\nIt was a sunny day.\nNobody came to see it.\n",
        "How did you like it?\ngood\nbad\n",
        "id,What did you think of it?\n1,It was very good.\n2,It was very bad.\n",
        "first name, last name\nMary Ann, Lee\nJo, van Dam\n",
    ],
)
def test_a_header_over_text_is_still_a_header(text):
    assert len(tb.read(text.encode())) == 2
