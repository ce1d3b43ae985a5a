"""A format written from public names alone gets the engine's sources, options and errors."""

import gzip
from contextlib import contextmanager

import pytest

import tabular as tb
from tabular.formats import registry


class Words(tb.Format):
    """A heading, then a word to a line. Each line is a frame."""

    name = "words"
    suffixes = (".words",)
    read_settings = ("upper",)

    def matches(self, head):
        return head.startswith(b"WORDS\n")

    def read(self, path, upper=False):
        for number, word in enumerate(path.read_text().splitlines()[1:], 2):
            if not word:
                raise tb.FormatError(path, "the line is empty", line=number)
            value = int(word) if word.isdigit() else word.upper() if upper else word
            yield tb.Frame({"word": [value], "line": [number]}, attrs={"kind": "words"})

    @contextmanager
    def writer(self, path, schema, *, lossy):
        def append(frame):
            if frame["word"].null_count() and not lossy:
                raise tb.SchemaError("column 'word' has a null")
            file.writelines(f"{word}\n" for word in frame["word"] if word)

        with open(path, "w") as file:
            file.write("WORDS\n")
            yield append


@pytest.fixture(autouse=True)
def installed(monkeypatch, tmp_path):
    formats = [Words()._for_engine()]
    monkeypatch.setattr(registry, "plugin_formats", lambda: formats)
    monkeypatch.chdir(tmp_path)


def test_columns_types_settings_and_attrs_reach_a_plug_in():
    frame = tb.read(b"WORDS\na\nb\n", columns=["line", "word"], schema={"line": "int8"}, upper=True)
    assert frame.schema == {"line": tb.int8, "word": tb.string}
    assert (frame.rows(), frame.attrs) == ([(2, "A"), (3, "B")], {"kind": "words"})
    assert tb.scan(b"WORDS\na\nb\n").select(tb.len()).collect().item() == 2


@pytest.mark.parametrize("setting", ["key", "lower"])
def test_a_setting_that_it_does_not_take_is_refused(setting):
    with pytest.raises(tb.SchemaError, match=f"reading words takes no setting '{setting}'"):
        tb.read(b"WORDS\na\n", **{setting: "x"})


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (b"a\n\n", ", line 3: the line is empty"),
        (b"a\n1\n", ": its columns change from"),
        (b"", ": the words plug-in gave no frame"),
    ],
)
def test_an_error_names_the_users_file_not_its_decompressed_copy(tmp_path, lines, message):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"WORDS\n" + lines))
    with pytest.raises(tb.FormatError, match=f"^a.gz{message}"):
        tb.read("a.gz")


def test_a_refused_write_leaves_the_old_file():
    tb.Frame({"word": ["old"]}).write("a.words")
    with pytest.raises(tb.SchemaError, match="has a null"):
        tb.Frame({"word": ["new", None]}).write("a.words")
    assert tb.read("a.words")["word"].to_list() == ["old"]
    tb.Frame({"word": ["new", None]}).write("a.words", lossy=True)
    assert tb.read("a.words")["word"].to_list() == ["new"]
