"""WebDataset shards, as `tarfile` writes them."""

import gzip
import io
import random
import tarfile
import warnings

import fsspec
import pytest

import tabular as tb
from tabular.formats.read import preview_source, read_options
from tests.thresholds import set_thresholds

LONG = "deep/" * 30 + "é"
MEMBERS = [
    ("./a.jpg", b"\xff\xd8" * 400),
    ("./._a.jpg", b"finder"),
    ("./a.cls", b"3\n"),
    ("v1.0/b.JPG", b""),
    ("v1.0/b.seg.png", b"mask"),
    (f"{LONG}.txt", "café".encode()),
    ("../../c.cls", b"-1"),
    ("v1.0/b.cls", b"4"),
]
EXPECTED = {
    "__key__": ["a", "v1.0/b", LONG, "../../c"],
    "jpg": [b"\xff\xd8" * 400, b"", None, None],
    "cls": [3, 4, None, -1],
    "seg.png": [None, b"mask", None, None],
    "txt": [None, None, "café", None],
}


def archive(members, format=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=format) as tar:
        for name, data, *kind in members:
            info = tarfile.TarInfo(name)
            if kind:
                info.type, info.linkname, data = kind[0], data, b""
            info.size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_members_are_grouped_by_key(format, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = archive([("v1.0", "", tarfile.DIRTYPE), *MEMBERS], format)
    assert tb.read(data).to_dict() == EXPECTED
    set_thresholds(blob_morsel_bytes=3)
    assert tb.scan(gzip.compress(data)).collect().to_dict() == EXPECTED
    assert tb.read(data, columns=["cls"]).to_dict() == {"cls": EXPECTED["cls"]}
    assert tb.read(data + data)["cls"].to_list() == 2 * EXPECTED["cls"]
    assert not list(tmp_path.iterdir())


def test_shards_by_a_range_of_numbers_on_disk_and_in_a_store(tmp_path):
    for k, members in enumerate([MEMBERS[:3], [("BZh9.json", b"{}")], []]):
        (tmp_path / f"s-0{k}.tar").write_bytes(archive(members))
        fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/s-0{k}.tar", archive(members))
    expected = [("a", 3, None), ("BZh9", None, "{}")]
    for folder in tmp_path, f"memory://{tmp_path.name}":
        query = f"select __key__, cls, json from '{folder}/s-{{00..02}}.tar'"
        assert tb.sql(query).collect().rows() == expected
    with pytest.raises(tb.FormatError, match=r"s-03\.tar: there is no such file"):
        tb.read(f"{tmp_path}/s-{{00..03}}.tar")
    with pytest.raises(tb.SchemaError, match="must count up"):
        tb.read("s-{0..99999999999}.tar")


def test_links_and_members_with_no_extension():
    linked = archive([("a.bin", b"x"), ("b.bin", "a.bin", tarfile.LNKTYPE), ("README", b"hi")])
    with pytest.warns(tb.TabularWarning, match="left out 'README'"):
        assert tb.read(linked).rows() == [("a", b"x"), ("b", b"x")]
    with pytest.raises(tb.FormatError, match=r"'b\.bin' is a symbolic link"):
        tb.read(archive([("a.bin", b"x"), ("b.bin", "elsewhere", tarfile.SYMTYPE)]))


def test_a_member_that_is_not_of_its_type():
    data = archive([("a.cls", b"cat"), ("b.cls", b"7"), ("b.txt", b"\xff")])
    with pytest.raises(tb.FormatError, match=r"'a\.cls' is not an integer.*\n.*'cls': 'string'"):
        tb.read(data)
    found = tb.read(data, schema={"cls": "string", "txt": "binary"})
    assert found.rows() == [("a", "cat", None), ("b", "7", b"\xff")]
    with pytest.warns(tb.TabularWarning, match="skipped 1"):
        assert tb.read(data, columns=["cls"], on_error="skip").rows() == [(7,)]


def test_a_complete_schema_or_a_preview_spares_the_pass(tmp_path):
    data = archive([*((f"{k}.cls", b"%d" % k) for k in range(40)), ("39.txt", b"late")])
    query = tb.scan(data, schema={"cls": "int8"})
    assert query.schema == {"__key__": tb.string, "cls": tb.int8}
    with pytest.raises(tb.FormatError, match=r"end in \.txt, which schema= does not name"):
        query.collect()
    (path := tmp_path / "cut.tar").write_bytes(data[:9000])
    batch, is_provisional = preview_source(path, 2, None, read_options())
    assert tb.Frame._of(batch, batch.schema).rows() == [("0", 0), ("1", 1)] and is_provisional


def test_a_cut_anywhere_is_an_error():
    data = archive(MEMBERS)
    end = len(data.rstrip(b"\0")) // 512 * 512 + 512
    for size in [*range(512, end + 1, 256), end + 100]:
        with pytest.raises(tb.FormatError, match="cut short"):
            tb.read(data[:size])
    with pytest.raises(tb.FormatError):
        tb.read(gzip.compress(data)[:-20])
    with pytest.warns(tb.TabularWarning, match="cut short"):
        assert tb.read(data[:3700], on_error="skip")["cls"].to_list() == [3]


def test_damage_to_a_header_is_an_error():
    data, chance = archive(MEMBERS), random.Random(0)
    with pytest.raises(tb.FormatError, match=r"offset 1536: .*checksum"):
        tb.read(data[:1540] + b"?" + data[1541:])
    for _ in range(150):
        damaged = bytearray(data)
        damaged[chance.randrange(512, len(data))] ^= 1 << chance.randrange(8)
        with warnings.catch_warnings(action="ignore"):
            try:
                assert len(tb.read(damaged)) == 4
            except tb.FormatError as error:
                assert error.offset is not None
