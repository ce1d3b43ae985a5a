import bz2
import gzip
import io
import lzma
import pickle
import subprocess
import sys
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest

import tabular as tb
from tabular.formats import registry
from tabular.formats.read import open_dataset
from tabular.formats.storage import compression
from tests.thresholds import set_thresholds

SAMPLES = sorted(
    p for p in (Path(__file__).parents[3] / "samples").glob("*.*") if p.suffix != ".py"
)
CODECS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
}
LINES = [b'{"x": %d}\n' % k for k in range(5000)]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_the_bytes_decide_whatever_the_name(tmp_path, sample):
    expected = registry.family(registry.format_by_suffix(sample.name))
    for name in ("data", "data.csv", "data.parquet", "data.json.gz"):
        for data in (sample.read_bytes(), gzip.compress(sample.read_bytes())):
            (tmp_path / name).write_bytes(data)
            assert registry.family(open_dataset(tmp_path / name).opened[0].format) == expected


@pytest.mark.parametrize("name", ["PAR1", "BZh91", "x^2", "hb", "ARROW1", "[id]", "HK", "8O"])
def test_a_header_that_spells_a_magic_number_is_csv(name):
    assert tb.read(f"{name},b\n1,2\n3,4\n".encode()).columns == [name, "b"]


def test_a_length_that_spells_a_magic_number_is_not_compression(tmp_path):
    frame = tb.Frame({"record": [bytes(0x9C78)]})
    frame.write(tmp_path / "t", format="tfrecord", raw=True)
    assert (tmp_path / "t").read_bytes().startswith(b"\x78\x9c")
    assert list(tb.read(tmp_path / "t", raw=True).to_dict().values()) == [[bytes(0x9C78)]]
    header = b'{"w":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'.ljust(0x178)
    assert tb.load_tensors((0x178).to_bytes(8, "little") + header + b"\7")["w"].numpy() == [7]


@pytest.mark.parametrize("size", [512, 1 << 17])
def test_hdf5_is_found_after_a_user_block(tmp_path, size):
    with h5py.File(tmp_path / "t", "w", userblock_size=size) as file:
        file["x"] = [1, 2]
    with open(tmp_path / "t", "r+b") as file:
        file.write(b"a,b\n" * (size // 4))
    assert tb.read(tmp_path / "t").to_dict() == {"x": [1, 2]}


def zipped():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", "a\n1\n")
        archive.writestr("b.csv", "a\n1\n")
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"", "is empty"),
        ("a.parquet", b"", "is empty"),
        ("a.json.gz", gzip.compress(b""), "is empty"),
        ("a.parquet", b"just some words", "named as parquet, but holds text"),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.csv", b"<!DOCTYPE html><html>Not found</html>", "web page"),
        ("a.xlsx", zipped(), "ZIP archive"),
        ("a.pkl", pickle.dumps({"a": 1}), "pickle"),
        ("a.csv", np.random.default_rng(0).bytes(999), "not text"),
        ("a.parquet", np.random.default_rng(0).bytes(999), "not Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_empty_and_mislabelled_files_say_what_they_are(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(tb.FormatError, match=message) as caught:
        tb.read(tmp_path / name)
    assert caught.value.path == str(tmp_path / name)


def test_asking_for_the_wrong_format_names_the_right_one():
    with pytest.raises(tb.FormatError, match="it is parquet, but was to be read as csv"):
        tb.read_csv(SAMPLES[0].with_name("flights.parquet"))
    with pytest.raises(tb.SchemaError, match="did you mean 'parquet'"):
        tb.read(SAMPLES[0], format="parqet")


@pytest.mark.parametrize("codec", CODECS)
def test_every_member_is_read(codec):
    set_thresholds(stream_chunk_bytes=1000)
    members = [CODECS[codec](b"".join(part)) for part in (LINES[:4000], [], LINES[4000:])]
    assert tb.read(b"".join(members)).to_dict() == {"x": list(range(5000))}


@pytest.mark.parametrize("codec", CODECS)
def test_cut_or_padded_compression_is_refused(codec):
    data = CODECS[codec](b"".join(LINES))
    for size in (len(data) // 2, len(data) - 4, len(data) - 1):
        with pytest.raises(tb.FormatError, match=f"{codec} data ends early"):
            tb.read(data[:size])
    with pytest.raises(tb.FormatError, match=f"{codec} data"):
        tb.read(data + b"and then something else")


def test_zlib_with_a_small_window_is_recognised():
    assert len(tb.read(zlib.compress(b"".join(LINES), level=3, wbits=12))) == 5000


def test_skipping_keeps_the_whole_lines_of_cut_compression_but_not_corrupt_ones():
    data = gzip.compress(b"x\n" + b"".join(b"%d\n" % k for k in range(10_000, 15_000)))
    with pytest.warns(tb.TabularWarning, match="ends early"):
        kept = tb.read(data[:-2000], on_error="skip").to_dict()["x"]
    assert kept == list(range(10_000, 10_000 + len(kept))) and len(kept) > 2000
    with pytest.raises(tb.FormatError, match="corrupt"):
        tb.read(data[:-8] + bytes(4) + data[-4:], on_error="skip")


def test_decompression_holds_little_at_a_time():
    chunks = compression.decompress(iter([gzip.compress(bytes(30 << 20), 1)]), "gzip")
    sizes = list(map(len, chunks))
    assert sum(sizes) == 30 << 20 and max(sizes) <= 4 << 20


PLUGIN = """
import tabular as tb

class Count(tb.Format):
    name, suffixes = "count", [".count"]
    def matches(self, head): return head.startswith(b"COUNT")
    def read(self, path): yield tb.Frame({"size": [path.stat().st_size]})

FORMAT = Count()
"""


def test_another_package_can_add_a_format(tmp_path):
    (tmp_path / "counting.py").write_text(PLUGIN)
    (details := tmp_path / "counting-1.dist-info").mkdir()
    (details / "METADATA").write_text("Name: counting\nVersion: 1\n")
    (details / "entry_points.txt").write_text(
        "[tabular.formats]\nc = counting:FORMAT\nb = gone:X\n"
    )
    script = "import tabular as tb; print(tb.read(b'COUNT me').to_dict())"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "{'size': [8]}\n"
    assert "plug-in 'b' did not load" in done.stderr


def test_a_known_file_does_not_look_for_plug_ins(monkeypatch):
    monkeypatch.setattr(registry, "plugin_formats", None)
    assert all(open_dataset(sample).files for sample in SAMPLES)
