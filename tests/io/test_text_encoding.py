import codecs
import json
import subprocess
import sys

import numpy as np
import pytest

import tabular as tb

WIDE = ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]
ASCII_ROWS = b"a,b\n" + b"1,x\n" * 40_000


@pytest.fixture
def read(tmp_path):
    def read(content, suffix=".csv", **settings):
        (path := tmp_path / f"a{suffix}").write_bytes(content)
        return tb.read(path, **settings)

    return read


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", *WIDE])
def test_unicode(read, encoding, bom):
    for words in ["x"], ["Ян"], ["±0.5", "créée"], ["北京上海" * 3] * 9, ["😀"] * 1500:
        text = bom + "".join(f"{word},1\n" for word in ["name", *words]).replace("1", "n", 1)
        assert read(text.encode(encoding)).to_dict()["name"] == words
        text = bom + json.dumps([{"名": word * 40} for word in words], ensure_ascii=False)
        assert read(text.encode(encoding), ".txt").to_dict() == {"名": [x * 40 for x in words]}
    assert len(read(f"{bom}[]".encode(encoding), ".json")) == 0


@pytest.mark.parametrize(
    "word", ["é", "©", "£5", "€€€", "pää", "äöüß", "AÇÃO", "«\xa0été…\xa0»", "it´s", "Nm³h"]
)
def test_windows_1252(read, word):
    assert read(f"a\n{word}\n".encode("cp1252")).to_dict() == {"a": [word]}


def test_a_late_byte_settles_the_encoding(read):
    assert read(ASCII_ROWS + b"2,\x80\x81\n").to_dict()["b"][-2:] == ["x", "€\x81"]


@pytest.mark.parametrize("start", [b"a,b\n", ASCII_ROWS], ids=["early", "late"])
@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("Привет", "cp1251"),
        ("שלום", "cp1255"),
        ("你好世界", "gbk"),
        ("こんにちは", "cp932"),
        ("opłata za książki", "cp1250"),
    ],
)
def test_another_code_page_must_be_named(read, start, word, encoding):
    content = start + f"2,{word}\n".encode(encoding)
    with pytest.raises(tb.FormatError, match="encoding="):
        read(content)
    assert read(content, encoding=encoding).to_dict()["b"][-1] == word


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (b"a,b\n1,x\n2,\xff\n3,\xc3\xa9\n", "utf-8"),
        (codecs.BOM_UTF8 + b"a,b\n1,x\n2,\xe9\xe9\n3,y\n", "utf-8"),
        *(("a,b\n1,x\n2,\ud800\n3,y\n".encode(name, "surrogatepass"), name) for name in WIDE[:2]),
    ],
)
def test_damage_does_not_change_the_encoding(read, content, encoding):
    with pytest.raises(tb.FormatError, match=f"line 3: .*not valid {encoding}"):
        read(content)
    with pytest.warns(tb.TabularWarning, match="skipped 1"):
        assert read(content, on_error="skip").to_dict()["a"] == [1, 3]


def test_json_that_is_not_unicode_needs_its_encoding(read, tmp_path):
    text = '{"a": "x"}\n{"a": "café"}\n'
    with pytest.raises(tb.FormatError, match=r"line 2.*encoding="):
        read(text.encode("cp1252"), ".jsonl")
    for encoding in "cp1252", "utf-8", "utf-16":
        (path := tmp_path / "b.jsonl").write_bytes(text.encode(encoding))
        assert tb.read_json(path, encoding="windows-1252").to_dict() == {"a": ["x", "café"]}
        assert tb.scan_json(path, encoding="cp1252").collect().rows() == [("x",), ("café",)]
    with pytest.raises(tb.SchemaError, match="name of a text encoding"):
        tb.read(path, encoding="hex")


@pytest.mark.parametrize("dtype", ["u2", "u4", "u8", "f4"])
def test_raw_numbers_are_not_taken_for_wide_text(read, dtype):
    with pytest.raises(tb.FormatError, match="not text"):
        read(np.arange(1000).astype(dtype).tobytes())


def test_a_stray_quote_does_not_hide_binary_data(read):
    with pytest.raises(tb.FormatError, match="not text"):
        read(b'a,b\n1,5" disk\n' + bytes(5000))


def test_json_cut_inside_a_character_says_so(read):
    with pytest.raises(tb.FormatError, match=r"line 1: .*not valid UTF-16"):
        read('{"a": 1}\n'.encode("utf-16")[:-1], ".json")


def test_utf8_needs_no_detection(tmp_path):
    (tmp_path / "a.csv").write_bytes("a\né\n".encode())
    (tmp_path / "a.json").write_bytes('{"a": ["é"]}'.encode("utf-8-sig"))
    script = "import sys, tabular as tb; tb.read('a.csv'); tb.read('a.json'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert "tabular_io.text_encoding" in loaded and "charset_normalizer" not in loaded
