"""The framing of Arrow IPC: where each record batch lies, and where its buffers lie within it.

pyarrow keeps this to itself. Knowing it lets us notice a stream that was cut between batches, and
read a few rows of a batch of any size.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from tabular.errors import FormatError
from tabular.formats.storage.file import AccessError, File
from tabular_io.arrow import CONTINUATION, FILE_MAGIC

_SCHEMA, _RECORD_BATCH = 1, 3
_CODECS = {0: "lz4", 1: "zstd"}


class BatchMessage(NamedTuple):
    """One record batch. A node is a length and a null count; a buffer, an offset and a size."""

    number: int
    offset: int
    rows: int
    body_offset: int
    body_size: int
    nodes: list[tuple[int, int]]
    buffers: list[tuple[int, int]]
    codec: str | None


class IpcLayout(NamedTuple):
    """The record batches of a file or stream, up to the `damage`, if there is any."""

    blocks: list[BatchMessage]
    #: The offset and the size of the schema's message and of each dictionary's.
    others: list[tuple[int, int]]
    is_little_endian: bool
    damage: FormatError | None = None


class _Flat:
    """A table in a flatbuffer. A position that is out of range raises `struct.error`."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._start = pointer + self._at("<I", pointer)
        self._slots = self._start - self._at("<i", self._start)

    def _at(self, code: str, position: int) -> int:
        if position < 0:
            raise struct.error("a position is negative")
        return int(struct.unpack_from(code, self._data, position)[0])

    def _position(self, field: int) -> int | None:
        slot = 4 + 2 * field
        offset = self._at("<H", self._slots + slot) if slot < self._at("<H", self._slots) else 0
        return self._start + offset if offset else None

    def number(self, field: int, code: str) -> int:
        return 0 if (position := self._position(field)) is None else self._at(code, position)

    def has(self, field: int) -> bool:
        return self._position(field) is not None

    def table(self, field: int) -> _Flat:
        if (position := self._position(field)) is None:
            raise struct.error("a table is missing")
        return _Flat(self._data, position)

    def structs(self, field: int, code: str) -> list[Any]:
        if (position := self._position(field)) is None:
            return []
        start = position + self._at("<I", position) + 4
        size = self._at("<I", start - 4) * struct.calcsize(code)
        if start + size > len(self._data):
            raise struct.error("a vector is too long")
        return list(struct.iter_unpack(code, self._data[start : start + size]))


class _Message(NamedTuple):
    kind: int
    header: _Flat | None  # None in the marker that ends a stream
    body_offset: int
    body_size: int


def file_layout(file: File) -> IpcLayout:
    """The batches that an IPC file's footer lists."""
    tail = file.read(max(file.size - 10, 0), 10)
    footer_size = int.from_bytes(tail[:4], "little")
    if tail[4:] != FILE_MAGIC[:6] or footer_size + 18 > file.size:
        raise FormatError(
            file.name, "the Arrow footer is missing; the file is cut short or damaged"
        )
    start = file.size - 10 - footer_size
    try:
        footer = _Flat(file.read(start, footer_size))
        offsets = [offset for offset, _, _ in footer.structs(3, "<qi4xq")]
        blocks = [_block(k, at, _message(file, at)) for k, at in enumerate(offsets)]
        others = [(at, head + body) for at, head, body in footer.structs(2, "<qi4xq")]
        if others and (schema := _first_message(file)):
            others.insert(0, schema)
        else:
            others = []
        return IpcLayout(blocks, others, footer.table(1).number(0, "<h") == 0)
    except struct.error:
        reason = "the Arrow footer, or a header that it leads to, is damaged"
        raise FormatError(file.name, reason, offset=start) from None


def _first_message(file: File) -> tuple[int, int] | None:
    """Where the schema follows a file's magic. Writers may pad before it, or leave it out."""
    offset = file.read(0, 72).find(CONTINUATION, len(FILE_MAGIC))
    with suppress(FormatError, struct.error):
        if (message := _message(file, offset)).kind == _SCHEMA:
            return offset, message.body_offset - offset
    return None


def stream_layout(file: File) -> IpcLayout:
    """The batches of an IPC stream, which must end with its marker and have nothing after it."""
    layout = IpcLayout([], [], True)
    try:
        for offset, message in _stream_messages(file):
            try:
                if message.header and message.kind == _SCHEMA:
                    layout = layout._replace(is_little_endian=message.header.number(0, "<h") == 0)
                if message.kind == _RECORD_BATCH:
                    layout.blocks.append(_block(len(layout.blocks), offset, message))
                else:
                    layout.others.append((offset, message.body_offset + message.body_size - offset))
            except struct.error:
                raise _damaged(file, offset) from None
    except AccessError:
        raise
    except FormatError as error:
        return layout._replace(damage=error)
    return layout


def _stream_messages(file: File) -> Iterator[tuple[int, _Message]]:
    offset = 0
    while (message := _message(file, offset)).header:
        if (message.kind == _SCHEMA) != (
            offset == 0
        ) or not _SCHEMA <= message.kind <= _RECORD_BATCH:
            raise _damaged(file, offset)
        yield offset, message
        offset = message.body_offset + message.body_size
    if message.body_offset + 8 < file.size or file.read(message.body_offset, 8).strip(b"\0"):
        reason = "there is more data after the end of the Arrow stream"
        raise FormatError(file.name, reason, offset=message.body_offset)


def _message(file: File, offset: int) -> _Message:
    if offset < 0:
        raise struct.error("an offset is negative")
    prefix = file.read(offset, 8) if offset < file.size else b""
    start = offset + (8 if prefix.startswith(CONTINUATION) else 4)
    size = int.from_bytes(prefix[start - offset - 4 : start - offset], "little")
    message = _Message(0, None, start + size, 0)
    if 0 < size <= file.size - start:
        try:
            flat = _Flat(file.read(start, size))
            message = _Message(
                flat.number(1, "<B"), flat.table(2), start + size, flat.number(3, "<Q")
            )
        except struct.error:
            raise _damaged(file, offset) from None
    if message.body_offset + message.body_size > file.size:
        reason = "the Arrow data is cut short: " + (
            "it ends inside a message" if prefix else "the marker that ends a stream is missing"
        )
        raise FormatError(file.name, reason, offset=offset)
    return message


def _block(number: int, offset: int, message: _Message) -> BatchMessage:
    header = message.header
    if header is None or message.kind != _RECORD_BATCH or header.number(0, "<q") < 0:
        raise struct.error("this is not a record batch")
    body = message.body_offset, message.body_size
    parts = header.structs(1, "<qq"), header.structs(2, "<qq")
    codec = _CODECS.get(header.table(3).number(0, "<b"), "unknown") if header.has(3) else None
    return BatchMessage(number, offset, header.number(0, "<q"), *body, *parts, codec)


def _damaged(file: File, offset: int) -> FormatError:
    return FormatError(file.name, "the header of an Arrow message is damaged", offset=offset)
