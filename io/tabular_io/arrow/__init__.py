"""Arrow IPC, as a file (Feather version 2) or as a stream."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tabular.formats.protocol import Format, deferred, open_each

FILE_MAGIC = b"ARROW1\0\0"
CONTINUATION = b"\xff\xff\xff\xff"


def _is_file(head: bytes) -> bool:
    return head.startswith(FILE_MAGIC)


def _is_stream(head: bytes) -> bool:
    """A stream has no magic. It starts with the length and then the flatbuffer of its schema."""
    message = head.removeprefix(CONTINUATION)
    length, root, table_size = (int.from_bytes(message[k : k + 4], "little") for k in (0, 4, 12))
    padded = (length + len(head) - len(message)) % 8 == 4
    if not (padded and 32 <= length < 2**31 and 8 <= root < length and root % 4 == 0):
        return False
    return head.startswith(CONTINUATION) or (root <= 32 and table_size > 0)


def _format(
    name: str, suffixes: Sequence[str], recognises: Callable[[bytes], bool], is_stream: bool
) -> Format:
    return Format(
        name,
        suffixes,
        recognises,
        open=open_each(deferred(f"{__name__}.reader", "open_table")),
        writer=deferred(f"{__name__}.writer", "IpcWriter", is_stream=is_stream),
        write_settings=("compression", "tensors_as_lists"),
    )


FORMATS = (
    _format("arrow", (".arrow", ".feather", ".ipc"), _is_file, is_stream=False),
    _format("arrows", (".arrows",), _is_stream, is_stream=True),
)
