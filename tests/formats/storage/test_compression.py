import io
import random
import struct
import zipfile
import zlib

import pytest

import tabular as tb
from tabular.formats.storage import compression
from tabular.formats.storage.compression import DamagedStreamError, decompress
from tests.thresholds import set_thresholds

TEXT = bytes(random.Random(0).choices(b"abc,\n", k=700))


def gzip_member(flags):
    """With any of: a checksum of the header (2), an extra field (4), a name (8), a comment (16)."""
    header = b"\x1f\x8b\x08" + bytes([flags]) + bytes(6)
    for bit, field in (4, b"\6\0BC\2\0ab"), (8, b"a name\0"), (16, b"a comment\0"):
        header += field * bool(flags & bit)
    header += struct.pack("<I", zlib.crc32(header))[: flags & 2]
    return header + zlib.compress(TEXT, wbits=-15) + struct.pack("<II", zlib.crc32(TEXT), len(TEXT))


MEMBERS = [
    *(("gzip", gzip_member(flags)) for flags in (0, 4, 8, 30)),
    *(("zlib", zlib.compress(TEXT, level, wbits)) for level, wbits in [(6, 15), (0, 9)]),
]


def inflated(chunks, codec):
    return b"".join(decompress(filter(None, chunks), codec))


@pytest.mark.parametrize(("codec", "member"), MEMBERS, ids=range(len(MEMBERS)))
def test_a_chunk_may_end_anywhere_in_a_member(codec, member, monkeypatch):
    monkeypatch.setattr(compression, "_HEADER_BYTES", 40)
    data = 2 * member
    for chunk_bytes in 25, 175, 1000:
        set_thresholds(stream_chunk_bytes=chunk_bytes)
        for cut in range(len(data)):
            assert inflated([data[:cut], data[cut:]], codec) == 2 * TEXT, cut
        assert inflated([bytes([byte]) for byte in data], codec) == 2 * TEXT


@pytest.mark.parametrize(("codec", "member"), MEMBERS, ids=range(len(MEMBERS)))
def test_a_cut_or_a_flipped_bit_never_gives_other_bytes(codec, member):
    for at in range(1, len(member)):
        with pytest.raises(DamagedStreamError) as caught:
            inflated([member[:at]], codec)
        assert caught.value.cut
        flipped = member[:at] + bytes([member[at] ^ 1 << at % 8]) + member[at + 1 :]
        try:
            assert inflated([flipped], codec) == TEXT
        except DamagedStreamError:
            continue
    with pytest.raises(DamagedStreamError):
        inflated([member + b"some more text than a header has"], codec)


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def test_a_zip_of_one_file_is_that_file():
    litter = {"data/": "", "__MACOSX/data/._a.csv": "\0", "data/.DS_Store": "\0"}
    for content in "x\n1\n", '{"x": 1}\n':
        assert tb.read(zipped({**litter, "data/a": content})).to_dict() == {"x": [1]}


def test_other_zips_are_refused(monkeypatch):
    with pytest.raises(tb.FormatError, match=r"2 files \('a.csv', 'b.csv'\)"):
        tb.read(zipped({"a.csv": "x\n1\n", "b.csv": "x\n2\n"}))
    data = zipped({"a.csv": TEXT})
    for damaged in data[:-30], data[:60] + b"\0\0" + data[62:]:
        with pytest.raises(tb.FormatError, match="ZIP data is corrupt"):
            tb.read(damaged)
    monkeypatch.setattr(compression, "_ANY_UNPACKED_BYTES", 0)
    with pytest.raises(tb.LimitError, match="unpacks to 1,000,000 bytes"):
        tb.read(zipped({"a.csv": "1\n" * 500_000}))
