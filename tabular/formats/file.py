"""One input file as a format sees it: plain bytes that can be read by position."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from tabular.errors import FormatError
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array
from tabular.thresholds import thresholds

#: An offset, and a flat buffer of bytes to fill from there.
Part: TypeAlias = tuple[int, Array | bytearray | memoryview]


class AccessError(FormatError):
    """The bytes could not be got, or have changed. That is not damage, so it is never skipped."""


def changed(name: str) -> AccessError:
    return AccessError(name, "the file has changed since it was opened; open it again")


def as_bytes(buffer: Array | bytearray | memoryview) -> memoryview:
    view = memoryview(buffer) if isinstance(buffer, bytearray | memoryview) else buffer.data
    return view.cast("B") if len(view) else view


class File:
    """`name` is what the user called it, for messages. `path` holds its decompressed bytes.

    Reading is by position, from any thread. Unlike a memory map, it cannot crash the process
    when the file shrinks, and leaves nothing resident. It fails once the file has changed.
    """

    #: Where it is, if in a store. Then every read is a request, and `path` is a download.
    url: str | None = None
    #: Changes when the file does, so that what was learnt about it can be remembered.
    identity: tuple[str, int, int | str]

    def __init__(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        self._path = Path(path).absolute()
        self.name = os.fspath(path) if name is None else name
        status = self._path.stat()
        self.size = status.st_size
        self.identity = os.path.abspath(path), status.st_size, status.st_mtime_ns

    @property
    def path(self) -> Path:
        return self._path

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes; fewer only where the file ends."""
        size = max(min(size, self.size - offset), 0)
        check_fits_memory(2 * size, self.name)
        self.read_each([(offset, buffer := bytearray(size))])
        return bytes(buffer)

    def read_into(self, offset: int, buffer: Array | bytearray) -> None:
        """Fill a flat buffer of bytes."""
        check_fits_memory(len(buffer), self.name)  # its pages are not yet taken
        self.read_each([(offset, buffer)])

    def read_each(self, parts: Iterable[Part]) -> None:
        """`read_into` for several pairs of offset and buffer, opening the file once."""
        with self._accessing(), open(self.path, "rb", buffering=0) as stream:
            for offset, buffer in parts:
                rest = as_bytes(buffer)
                stream.seek(offset)
                while len(rest):
                    if not (count := stream.readinto(rest)):
                        self.check_opened(stream.fileno())
                        raise self.ends_early(stream.tell())
                    rest = rest[count:]
            self.check_opened(stream.fileno())

    def chunks(self) -> Iterator[bytes]:
        """All the bytes, in order."""
        return (
            self.read(offset, thresholds.stream_chunk_bytes)
            for offset in range(0, self.size, thresholds.stream_chunk_bytes)
        )

    def fetched(self, ranges: Iterable[tuple[int, int]]) -> File:
        """This file, with the bytes from each start to its stop at hand if they were far away."""
        return self

    def check_unchanged(self) -> None:
        """Raise unless what was learnt of the file still holds."""
        self.check_opened(self.path)

    def check_opened(self, opened: int | Path) -> None:
        """Raise unless this descriptor, which was opened at `path`, is of the file as it was."""
        with self._accessing():
            status = os.stat(opened)
        if (status.st_size, status.st_mtime_ns) != self.identity[1:]:
            raise changed(self.name)

    def ends_early(self, offset: int) -> FormatError:
        return FormatError(self.name, "the file ends early", offset=offset)

    @contextmanager
    def _accessing(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            reason = "cannot read it: it has been removed since it was opened"
            raise AccessError(self.name, reason) from error
        except OSError as error:
            # No seek goes to a negative or huge offset, which only damage can ask for.
            kind = FormatError if error.errno == errno.EINVAL else AccessError
            raise kind(self.name, f"cannot read it: {error.strerror}") from error
