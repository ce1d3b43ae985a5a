"""Telling text from other bytes, finding its encoding, and turning it into UTF-8."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator

from tabular.errors import FormatError
from tabular.formats.storage.file import File

UTF_8 = "utf-8"
WINDOWS_1252 = "cp1252"

_BLOCK = 1 << 20
_SAMPLE = 1 << 16
_HIGH_BYTES = bytes(range(128, 256))
_MARKS = {
    codecs.BOM_UTF8: UTF_8,
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's, with which it starts
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# Terminal colours, page breaks, the end-of-file mark and the ASCII separators do turn up in text.
_CONTROLS = bytes([*range(9), *range(14, 26), 127])
# What a decoder cannot read becomes bytes that are not UTF-8, to be reported with their line.
_KEEP_FAULT = "tabular.keep_fault"
codecs.register_error(_KEEP_FAULT, lambda error: ("\udcff", getattr(error, "end", 0)))


def is_text(head: bytes) -> bool:
    """Whether the start of a file is text, in any encoding that is inferred."""
    if (encoding := evident_encoding(head)) not in (None, UTF_8):
        head = head.decode(encoding, "replace").replace("\ufffd", "\1").encode()
    controls = len(head) - len(head.translate(None, _CONTROLS))
    if not controls:
        return True
    if b"\0" in head[:256].partition(b"\n")[0]:
        return False
    tolerated = max(len(head) // 20, 2) if _is_mostly_utf8(head) else len(head) // 200
    return controls <= tolerated


def evident_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark shows, or the zero bytes of UTF-16."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding
    start = head[:4096]
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > max(len(start) // 8, 8 * min(even, odd), 1):
        encoding = "utf-16-le" if odd > even else "utf-16-be"
        if re.search("[\n\r,;\t|]", start.decode(encoding, "replace")):
            return encoding
    return None


def starting_encoding(file: File, asked: str | None) -> str:
    """The encoding to read a file in, as far as the caller and its start can tell."""
    head = file.read(0, _SAMPLE)
    evident = evident_encoding(head)
    if asked in ("utf-16", "utf-32"):
        return evident if evident and evident.startswith(asked) else f"{asked}-le"
    if asked is not None:
        return UTF_8 if asked == "utf-8-sig" else asked
    if not is_text(head):
        raise FormatError(file.name, f"it is binary data, not text; it starts {head[:12]!r}")
    return evident or (UTF_8 if head.isascii() else likelier_encoding(file))


def likelier_encoding(file: File) -> str:
    """UTF-8 or Windows-1252, by the first stretch of a file that is not ASCII.

    A stray byte among good UTF-8 is damage: to read it all as Windows-1252 would garble the rest.
    """
    return UTF_8 if _is_mostly_utf8(_first_accented(file)) else WINDOWS_1252


def doubts_windows_1252(file: File) -> bool:
    """Whether the text has what western languages lack: whole words of accented letters."""
    sample = _first_accented(file)
    in_words = sum(map(len, re.findall(rb"[\x80-\xff]{3,}", sample)))
    return 4 * in_words > len(re.findall(rb"[\x80-\xff]", sample)) or _count_utf8(sample)[0] > 0


def _first_accented(file: File) -> bytes:
    for offset in range(0, file.size, _SAMPLE):
        if not file.read(offset, _SAMPLE).isascii():
            sample = file.read(offset, 2 * _SAMPLE)
            return sample if offset + len(sample) == file.size else sample.rstrip(_HIGH_BYTES)
    return b""


def _count_utf8(sample: bytes) -> tuple[int, int]:
    """The number of good characters beyond ASCII, and that of bad bytes."""
    good = sample.decode(errors="ignore")
    return len(good) - len(good.encode("ascii", "ignore")), len(sample) - len(good.encode())


def _is_mostly_utf8(sample: bytes) -> bool:
    good, bad = _count_utf8(sample)
    return good >= bad


def as_utf8(file: File, encoding: str, at_least: int | None = None) -> File:
    """The file itself or a temporary copy in UTF-8: of all of it, or of `at_least` bytes."""
    if encoding == UTF_8:
        return file
    from tabular.formats.storage.spool import Spool

    return Spool(file.name, _transcoded(file, encoding)).file(at_least)


def _transcoded(file: File, encoding: str) -> Iterator[bytes]:
    decode = _decoder(encoding)
    for offset in range(0, file.size, _BLOCK):
        try:
            text = decode(file.read(offset, _BLOCK), offset + _BLOCK >= file.size)
        except UnicodeError as error:
            raise FormatError(file.name, f"it is not {encoding}: {error}") from error
        yield text.encode(UTF_8, "surrogatepass")


def _decoder(encoding: str) -> Callable[[bytes, bool], str]:
    if encoding != WINDOWS_1252:
        return codecs.getincrementaldecoder(encoding)(_KEEP_FAULT).decode
    # Windows reads the five bytes that Python leaves undefined as the control codes of Latin-1.
    table = "".join(bytes([code]).decode(encoding, "ignore") or chr(code) for code in range(256))
    return lambda block, _: codecs.charmap_decode(block, "strict", table)[0]
