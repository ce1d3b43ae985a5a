"""Character encodings of CSV and JSON: detection by charset-normalizer, and transcoding to UTF-8.

UTF-8 and text with a byte order mark need no detection, and never import the library.
"""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Iterator

import numpy as np

from tabular.errors import FormatError, SchemaError
from tabular.formats.storage.file import File

UTF_8 = "utf-8"
WINDOWS_1252 = "cp1252"
SAMPLE_BYTES = 1 << 16
ENCODING_HINT = "If the file is in another encoding, name it: encoding='windows-1252', say."

_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16's, with which it starts
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_WIDE = list(_BOMS.values())
_BLOCK = 1 << 20
# Terminal colours, page breaks, the end-of-file mark and the ASCII separators do turn up in text.
_CONTROLS = bytes([*range(9), *range(14, 26)])
_WORD = rb"[A-Za-z\x80-\x9f\xa1-\xff]+"
# Three bytes beyond ASCII in a row, unless all are common ones, or a sign such as ³ inside a word.
_UNUSUAL = rb"(?=[\x80-\xff]{3}).{0,2}[^%s]|[a-z][\xb3\xb9\xbf]+[a-z]"
_COMMON = "äöüßåæøáéíóúñçàèêÄÖÜÅÆØÁÉÍÓÚÑÇ€£°±µ¼½•…–—‘’“”«»"
# What a decoder cannot read becomes bytes that are not UTF-8, to be reported with their line.
UNDECODABLE = "\udcff".encode(UTF_8, "surrogatepass")
_KEEP_FAULT = "tabular.keep_fault"
codecs.register_error(_KEEP_FAULT, lambda error: ("\udcff", getattr(error, "end", 0)))


def _best_match(sample: bytes, candidates: list[str], threshold: float) -> str | None:
    from charset_normalizer import from_bytes

    # Most of the library's tests pass over a text of a few characters.
    sample *= 1 + 64 // (len(sample) + 1)
    match = from_bytes(sample, cp_isolation=candidates, threshold=threshold).best()
    return codecs.lookup(match.encoding).name if match else None


def unicode_encoding(head: bytes) -> str | None:
    """The encoding that a byte order mark declares, or the UTF-16 or UTF-32 that zeros suggest."""
    for bom, encoding in {**_BOMS, codecs.BOM_UTF8: UTF_8}.items():
        if head.startswith(bom):
            return encoding
    start = head[: min(len(head), 4096) // 2 * 2]
    if (start[:4].count(0) < 2 and start.count(0) <= len(start) // 8) or _has_few_controls(head):
        return None
    # A surrogate pair that is cut or damaged would rule out the right encoding.
    # Zeros have ruled out the others, so the best match is taken however odd its text.
    return _best_match(re.sub(rb"[\xd8-\xdf]", b"N", start), _WIDE, threshold=10)


def first_non_utf8(file: File) -> bytes:
    """The first stretch of a file that is not ASCII, or nothing if that is mostly UTF-8.

    A stray byte among good UTF-8 is damage: any other encoding would garble the rest.
    """
    for offset in range(0, file.size, SAMPLE_BYTES):
        if not file.read(offset, SAMPLE_BYTES).isascii():
            sample = file.read(offset, 2 * SAMPLE_BYTES)
            return b"" if _is_mostly_utf8(sample, offset + len(sample) == file.size) else sample
    return b""


def detect_8_bit(file: File) -> str:
    """UTF-8 or Windows-1252. Left free to choose among all code pages, the library garbles some."""
    if not (sample := first_non_utf8(file)):
        return UTF_8
    # The library scores prose, and would hold cells such as `£5` and `pää` against Windows-1252.
    # So it is shown the unusual words, and plain letters in place of the others.
    unusual = re.compile(_UNUSUAL % _COMMON.encode(WINDOWS_1252))
    words = (word for word in re.findall(_WORD, sample) if not word.isascii())
    shown = (word if unusual.search(word) else b"x" * len(word) for word in words)
    if _best_match(b" ".join(shown) + b" ", [WINDOWS_1252], threshold=0.2):
        return WINDOWS_1252
    reason = "its encoding is not UTF-8, UTF-16, UTF-32 or Windows-1252"
    hint = "Name it: encoding='cp1250', 'cp1251', 'gbk', 'cp932' or 'cp949', say."
    raise FormatError(file.name, reason, detail=hint)


def is_text(head: bytes) -> bool:
    """Whether the start of a file is text in some encoding, rather than binary data."""
    if (encoding := unicode_encoding(head) or UTF_8) == UTF_8:
        return _has_few_controls(head)
    text = head.decode(encoding, "replace")
    odd = len(re.findall("[\0-\x08\x0e-\x19\x80-\x9f\ue000-\uf8ff\ufffd]", text))
    if text.startswith("\ufeff"):
        return odd <= max(len(text) // 20, 2)
    return odd <= 1 + len(text) // 100 and bool(re.search("[\n\r,;\t|]", text))


def _has_few_controls(head: bytes) -> bool:
    codes = np.frombuffer(head, np.uint8)
    if codes.min(initial=9) >= 9 and (codes - 14).min(initial=12) >= 12:  # none of `_CONTROLS`
        return True
    if b"\0" in head[:256].partition(b"\n")[0]:
        return False
    is_utf8 = _is_mostly_utf8(head)
    # A value in quotes may hold anything.
    bare = re.sub(rb'(?<!\w)(?:"[^"]*"?)+', b"", head) if is_utf8 else head
    controls = len(bare) - len(bare.translate(None, _CONTROLS))
    return controls <= (max(len(head) // 20, 2) if is_utf8 else len(head) // 200)


def _is_mostly_utf8(sample: bytes, is_whole: bool = True) -> bool:
    """Whether it has at least as many good characters beyond ASCII as bad bytes."""
    good, size = codecs.utf_8_decode(sample, "ignore", is_whole)
    return len(good) - len(good.encode("ascii", "ignore")) >= size - len(good.encode())


def starting_encoding(file: File, asked: str | None) -> str:
    """The encoding as far as the caller and the start of a file can tell. ASCII counts as UTF-8."""
    head = file.read(0, SAMPLE_BYTES)
    if asked in ("utf-16", "utf-32"):
        found = unicode_encoding(head)
        return found if found and found.startswith(asked) else f"{asked}-le"
    if asked is not None:
        return UTF_8 if asked == "utf-8-sig" else asked
    if not is_text(head):
        raise FormatError(file.name, f"it is binary data, not text; it starts {head[:12]!r}")
    return unicode_encoding(head) or (UTF_8 if head.isascii() else detect_8_bit(file))


def check_encoding(name: object) -> str:
    """Python's own name for the value of `encoding=`."""
    try:
        "a".encode(name)  # type: ignore[arg-type]
    except (LookupError, TypeError, ValueError):
        expected = "the name of a text encoding, such as 'utf-8' or 'cp1251'"
        raise SchemaError(f"encoding= must be {expected}, not {name!r}") from None
    return codecs.lookup(str(name)).name


def as_utf8(file: File, encoding: str, at_least: int | None = None) -> File:
    """The file itself or a temporary copy in UTF-8: of all of it, or of `at_least` bytes."""
    if encoding == UTF_8:
        return file
    from tabular.formats.storage.spool import Spool

    return Spool(file.name, _transcode(file, encoding)).file(at_least)


def _transcode(file: File, encoding: str) -> Iterator[bytes]:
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
