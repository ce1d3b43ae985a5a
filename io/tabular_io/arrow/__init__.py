"""Arrow IPC, as a file (Feather version 2) or as a stream."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tabular.column import Schema
from tabular.formats.protocol import Format, ReadOptions, Table, WriteOptions, Writer
from tabular.formats.storage.file import File

FILE_MAGIC = b"ARROW1\0\0"
CONTINUATION = b"\xff\xff\xff\xff"


def _is_stream(head: bytes) -> bool:
    """A stream has no magic. It starts with the length and then the flatbuffer of its schema."""
    message = head.removeprefix(CONTINUATION)
    length, root, table_size = (int.from_bytes(message[k : k + 4], "little") for k in (0, 4, 12))
    padded = (length + len(head) - len(message)) % 8 == 4
    if not (padded and 32 <= length < 2**31 and 8 <= root < length and root % 4 == 0):
        return False
    return head.startswith(CONTINUATION) or (root <= 32 and table_size > 0)


def _open(files: Sequence[File], options: ReadOptions) -> Sequence[Table]:
    from tabular_io.arrow.reader import IpcTable

    return [IpcTable(file, options) for file in files]


def _writer(path: Path, schema: Schema, options: WriteOptions, is_stream: bool) -> Writer:
    from tabular_io.arrow.writer import IpcWriter

    return IpcWriter(path, schema, options, is_stream)


FORMATS = (
    Format(
        "arrow",
        suffixes=(".arrow", ".feather", ".ipc"),
        recognises=lambda head: head.startswith(FILE_MAGIC),
        open=_open,
        writer=partial(_writer, is_stream=False),
        write_settings=("compression",),
    ),
    Format(
        "arrows",
        suffixes=(".arrows",),
        recognises=_is_stream,
        open=_open,
        writer=partial(_writer, is_stream=True),
        write_settings=("compression",),
    ),
)
