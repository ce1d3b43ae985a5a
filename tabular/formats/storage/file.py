"""`File`: one input as a format sees it, plain bytes that can be read by position."""

from __future__ import annotations

import errno
import os
import sys
import time
import zlib
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeAlias

from tabular.errors import FormatError
from tabular.formats.limits import check_fits_memory
from tabular.jit import Array

if TYPE_CHECKING:
    from tabular.formats.rejects import Rejects
from tabular.thresholds import thresholds

#: An offset, and a flat buffer of bytes to fill from there.
Part: TypeAlias = tuple[int, Array | bytearray | memoryview]

# Linux stamps files every 10 ms at the slowest, and Windows every 16.
_TICK_NS = 20 * 10**6
_CHECKED_END_BYTES = 1 << 16


class AccessError(FormatError):
    """The bytes could not be got, or have changed. That is not damage, so it is never skipped."""


def changed(name: str) -> AccessError:
    return AccessError(name, "the file has changed since it was opened; open it again")


def as_bytes(buffer: Array | bytearray | memoryview) -> memoryview:
    view = memoryview(buffer) if isinstance(buffer, bytearray | memoryview) else buffer.data
    return view.cast("B") if len(view) else view


class Stamp(NamedTuple):
    """What tells a local file from another of the same path, size and time of modification."""

    inode: int
    #: The time of the last change to the bytes, or to any of the `metadata`. No program can set it.
    changed_ns: int
    metadata: tuple[int, ...]

    @classmethod
    def of(cls, status: os.stat_result) -> Stamp:
        if sys.platform == "win32":
            # There `st_ctime`, and the inode's upper half, differ between `stat` and `fstat`.
            return cls(status.st_ino % 2**64, 0, ())
        metadata = status.st_mode, status.st_uid, status.st_gid, status.st_nlink
        return cls(status.st_ino, status.st_ctime_ns, metadata)


def _is_recent(changed_ns: int) -> bool:
    """Whether the file system's clock may still show this time, so that a write would keep it."""
    tick_ns = _TICK_NS if changed_ns % 10**9 else 2 * 10**9
    return abs(time.time_ns() - changed_ns) < tick_ns


def host_name() -> str:
    return os.environ.get("COMPUTERNAME", "") if sys.platform == "win32" else os.uname().nodename


class File:
    """`name` is what the user called it, for messages. `path` holds its decompressed bytes.

    Reading is by position, from any thread. Unlike a memory map, it cannot crash the process
    when the file shrinks, and leaves nothing resident. It fails once the file has changed.
    """

    #: Where it is, if in a store. Then every read is a request, and `path` is a download.
    url: str | None = None
    #: False for a stand-in whose bytes are read by workers.
    is_readable_here = True
    #: Whether it could be written again, and keep its identity. Then nothing of it is cached.
    is_recent = False
    #: Its address, size and version, which change when the file does.
    identity: tuple[str, int, Hashable]
    _stamp: Stamp | None = None
    #: Of its ends, or of all of a small file, as they were at the first read.
    _checksum: int | None = None

    def __init__(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        self._path = Path(path).absolute()
        self.name = os.fspath(path) if name is None else name
        status = self._path.stat()
        self.size = status.st_size
        self._modified_ns, self._stamp = status.st_mtime_ns, Stamp.of(status)
        self.identity = os.path.abspath(path), self.size, (self._modified_ns, *self._stamp[:2])
        self.is_recent = _is_recent(self._stamp.changed_ns or self._modified_ns)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "host": host_name()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if vars(self).pop("host", None) != host_name():
            self._stamp = None  # another host may have a copy of its own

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
            checksum = self._checksum_of(stream) if self._stamp and self._checksum is None else None
            for offset, buffer in parts:
                rest = as_bytes(buffer)
                stream.seek(offset)
                while len(rest):
                    if not (count := stream.readinto(rest)):
                        self.check_opened(stream.fileno())
                        raise self.ends_early(stream.tell())
                    rest = rest[count:]
            self.check_opened(stream.fileno())
        if checksum is not None:
            self._checksum = checksum

    def chunks(self) -> Iterator[bytes]:
        """All the bytes, in order."""
        return (
            self.read(offset, thresholds.stream_chunk_bytes)
            for offset in range(0, self.size, thresholds.stream_chunk_bytes)
        )

    def open(self, rejects: Rejects) -> File:
        """This file, with bytes that can be read here."""
        return self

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
        if (status.st_size, status.st_mtime_ns) != (self.size, self._modified_ns):
            raise changed(self.name)
        if self._stamp and (stamp := Stamp.of(status)) != self._stamp:
            if not self._has_same_bytes(self._stamp, stamp):
                raise changed(self.name)
            self._stamp = stamp

    def _has_same_bytes(self, old: Stamp, new: Stamp) -> bool:
        """`chmod` moves the change time, and so does `cp -p`, which puts the other time back."""
        if new.inode != old.inode:
            return False
        if self._checksum is not None:
            with self._accessing(), open(self.path, "rb", buffering=0) as stream:
                if self._checksum_of(stream) != self._checksum:
                    return False
            if self.size <= 2 * _CHECKED_END_BYTES:
                return True
        return new.changed_ns == old.changed_ns or new.metadata != old.metadata

    def _checksum_of(self, stream: IO[bytes]) -> int:
        checksum = zlib.crc32(stream.read(_CHECKED_END_BYTES))
        if self.size > _CHECKED_END_BYTES:
            stream.seek(self.size - _CHECKED_END_BYTES)
            checksum = zlib.crc32(stream.read(_CHECKED_END_BYTES), checksum)
        return checksum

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
