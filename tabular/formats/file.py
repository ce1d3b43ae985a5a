"""One input file as a format sees it: plain bytes at a local path."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from tabular.errors import FormatError
from tabular.jit import Array


class File:
    """`name` is what the user called it, for messages. `path` holds its decompressed bytes.

    Reading is by position, from any thread. Unlike a memory map, it cannot crash the process
    when the file shrinks, and leaves nothing resident.
    """

    def __init__(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        self.path = Path(path)
        self.name = os.fspath(path) if name is None else name
        status = self.path.stat()
        self.size = status.st_size
        #: Changes when the file does, so that what was learnt about it can be remembered.
        self.identity = os.path.abspath(path), status.st_size, status.st_mtime_ns

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes; fewer only where the file ends."""
        buffer = bytearray(max(min(size, self.size - offset), 0))
        self.read_into(offset, buffer)
        return bytes(buffer)

    def read_into(self, offset: int, buffer: Array | bytearray) -> None:
        """Fill a flat buffer of bytes."""
        self.read_each([(offset, buffer)])

    def read_each(self, parts: Iterable[tuple[int, Array | bytearray]]) -> None:
        """`read_into` for several pairs of offset and buffer, opening the file once."""
        try:
            with open(self.path, "rb", buffering=0) as stream:
                for offset, buffer in parts:
                    rest = memoryview(buffer) if isinstance(buffer, bytearray) else buffer.data
                    stream.seek(offset)
                    while len(rest):
                        if not (count := stream.readinto(rest)):
                            reason = "the file ends early; was it changed while being read?"
                            raise FormatError(self.name, reason, offset=stream.tell())
                        rest = rest[count:]
        except OSError as error:
            raise FormatError(self.name, f"cannot read it: {error.strerror}") from error
