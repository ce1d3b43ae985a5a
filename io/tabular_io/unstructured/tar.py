"""The members of a tar archive (ustar, pax and GNU), from their headers alone.

`tarfile` takes a cut or damaged header for the end of the archive, and would lose rows silently.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from tabular.errors import FormatError
from tabular.formats.storage.file import File
from tabular.thresholds import thresholds
from tabular_io.unstructured import is_tar_header

_BLOCK = 512
_LOCAL_WINDOW_BYTES = 1 << 14
_MOST_EXTENSION_BYTES = 1 << 20
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]+)=")
_LONG_FIELDS = {b"L": b"path", b"K": b"linkpath"}
_KINDS = dict.fromkeys([b"0", b"\0", b"7"], "file") | {
    **dict.fromkeys([b"5", b"D", b"V"], "folder"),
    b"1": "hard link",
    b"2": "symbolic link",
    b"S": "sparse file",
}


class Member(NamedTuple):
    """`start` is the offset of its bytes. `name` and `link` are only ever labels, never paths."""

    name: bytes
    kind: str
    start: int
    size: int
    link: bytes


class _Window:
    """Reads ahead. In a store that is far ahead, or each header would be a request."""

    def __init__(self, file: File) -> None:
        self._file, self._start, self._held = file, 0, b""
        self._size = _LOCAL_WINDOW_BYTES

    def read(self, offset: int, size: int) -> bytes:
        if not self._start <= offset <= self._start + len(self._held) - size:
            self._start, self._held = offset, self._file.read(offset, max(size, self._size))
            if self._file.url:
                self._size = min(4 * self._size, thresholds.store_request_bytes)
        return self._held[offset - self._start : offset - self._start + size]


def list_members(file: File) -> Iterator[Member]:
    """The members in order, of archives that were joined end to end too."""
    window, offset, has_ended = _Window(file), 0, False
    fields: dict[bytes, bytes] = {}

    def damage(reason: str) -> FormatError:
        return FormatError(file.name, reason, offset=offset)

    while header := window.read(offset, _BLOCK):
        if header.count(0) == len(header) and not fields:
            has_ended = has_ended or len(header) == _BLOCK
            offset += _BLOCK
            continue
        if len(header) < _BLOCK and offset:
            raise damage("the archive is cut short, inside a header")
        if not is_tar_header(header):
            raise damage("this is no tar header: its checksum is wrong")
        flag, start, has_ended = header[156:157], offset + _BLOCK, False
        is_extension = flag in b"xXgLK"
        size = (
            0 if flag in b"12345" else _size(header, None if is_extension else fields.get(b"size"))
        )
        if size is None or (is_extension and size > _MOST_EXTENSION_BYTES):
            raise damage("this header has no valid size")
        name = fields.get(b"path") or _short_name(header)
        if start + size > file.size:
            raise damage(f"the archive is cut short, inside {name.decode(errors='replace')!r}")
        if flag in _LONG_FIELDS:
            fields[_LONG_FIELDS[flag]] = _text(window.read(start, size))
        elif flag in b"xX":
            if (found := _pax_fields(window.read(start, size))) is None:
                raise damage("this pax header is damaged")
            fields |= found
        elif flag != b"g":
            is_sparse = any(key.startswith(b"GNU.sparse") for key in fields)
            kind = _KINDS.get(b"S" if is_sparse else flag, "special file")
            link = fields.get(b"linkpath") or _text(header[157:257])
            yield Member(name, "folder" if name.endswith(b"/") else kind, start, size, link)
            fields = {}
        offset = start + size + -size % _BLOCK
    if not has_ended:
        offset = file.size
        raise damage("the archive is cut short: it has no end marker")


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _short_name(header: bytes) -> bytes:
    # GNU keeps other things where ustar has its prefix.
    prefix = _text(header[345:500]) if header[257:263] == b"ustar\0" else b""
    return prefix + b"/" * bool(prefix) + _text(header[:100])


def _size(header: bytes, extended: bytes | None) -> int | None:
    if extended is not None:
        return int(extended) if extended.isdigit() and len(extended) < 20 else None
    if header[124] == 0x80:
        return int.from_bytes(header[125:136])
    digits = _text(header[124:136]).strip()
    return None if digits.strip(b"01234567") else int(digits or b"0", 8)


def _pax_fields(records: bytes) -> dict[bytes, bytes] | None:
    """Each record is its own length, a space, `key=value` and a newline."""
    fields, at = {}, 0
    while at < len(records) and records[at]:
        found = _PAX_RECORD.match(records, at)
        if not (found and found.end() < (at := at + int(found[1])) <= len(records)):
            return None
        fields[found[2]] = records[found.end() : at - 1]
    return fields
