"""`File`: one input as a format sees it, plain bytes that can be read by position."""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from isal.isal_zlib import crc32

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
#: So much of its start tells a file's format. So much of each end goes into its checksum.
HEAD_BYTES = 1 << 16
_TAIL_BYTES = 1 << 12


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
    #: What its folder says of it, for its format: a Delta log's entry, or an index's shards.
    context: Any = None
    _stamp: Stamp | None = None
    #: Of its ends, or of all of a small file, as they were at the first read.
    _checksum: int | None = None
    #: Its last bytes, kept from the first read until the next.
    _tail = b""

    def __init__(
        self,
        path: str | os.PathLike[str],
        name: str | None = None,
        status: os.stat_result | None = None,
    ) -> None:
        """`status` is the file's `stat`, if that was just taken."""
        given = os.fspath(path)
        self._path = given if os.path.isabs(given) else str(Path(given).absolute())
        self.name = given if name is None else name
        status = status or os.stat(self._path)
        self.size = status.st_size
        self._modified_ns, self._stamp = status.st_mtime_ns, Stamp.of(status)
        version = self._modified_ns, *self._stamp[:2]
        self.identity = os.path.normpath(self._path), self.size, version
        self.is_recent = _is_recent(self._stamp.changed_ns or self._modified_ns)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "host": host_name(), "_tail": b""}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if vars(self).pop("host", None) != host_name():
            self._stamp = None  # another host may have a copy of its own

    @property
    def path(self) -> Path:
        return Path(self._path)

    @property
    def members(self) -> Sequence[File]:
        """The user's files that it stands for."""
        return [self]

    @property
    def is_on_disk(self) -> bool:
        """Whether its bytes are just those of a file on this host, at `path`."""
        return self._stamp is not None

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes; fewer only where the file ends."""
        size = max(min(size, self.size - offset), 0)
        check_fits_memory(2 * size, self.name)
        self.read_each([(offset, buffer := bytearray(size))])
        return bytes(buffer)

    def read_head(self) -> bytes:
        """The first `HEAD_BYTES`, which a first read needs for the checksum anyway."""
        if self._stamp is None or self._checksum is not None:
            return self.read(0, HEAD_BYTES)
        head, rest = self._read_ends(checks=True)
        self._checksum = crc32(rest, crc32(head))
        if len(head) + len(rest) == min(self.size, 2 * HEAD_BYTES):
            self._tail = (head[-_TAIL_BYTES:] + rest[-_TAIL_BYTES:])[-_TAIL_BYTES:]
        return head

    def read_tail(self) -> bytes:
        """The last few kilobytes. Straight after `read_head`, they take no read of their own."""
        tail, self._tail = self._tail, b""
        return tail or self.read(max(self.size - _TAIL_BYTES, 0), _TAIL_BYTES)

    def read_into(self, offset: int, buffer: Array | bytearray) -> None:
        """Fill a flat buffer of bytes."""
        check_fits_memory(len(buffer), self.name)  # its pages are not yet taken
        self.read_each([(offset, buffer)])

    def read_each(self, parts: Iterable[Part]) -> None:
        """`read_into` for several pairs of offset and buffer, opening the file once."""
        if self._stamp and self._checksum is None:
            self.read_head()
        self._tail = b""
        try:
            with FileIO(self._path) as stream:
                for offset, buffer in parts:
                    rest = as_bytes(buffer)
                    stream.seek(offset)
                    while len(rest):
                        if not (count := stream.readinto(rest)):
                            self.check_opened(stream.fileno())
                            raise self.ends_early(stream.tell())
                        rest = rest[count:]
                self.check_opened(stream.fileno())
        except OSError as error:
            raise self._inaccessible(error) from error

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
        self.check_opened(self._path)

    def check_opened(self, opened: int | str) -> None:
        """Raise unless this descriptor, which was opened at `path`, is of the file as it was."""
        try:
            status = os.stat(opened)
        except OSError as error:
            raise self._inaccessible(error) from error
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
            head, rest = self._read_ends(checks=False)
            if crc32(rest, crc32(head)) != self._checksum:
                return False
            if self.size <= 2 * HEAD_BYTES:
                return True
        return new.changed_ns == old.changed_ns or new.metadata != old.metadata

    def _read_ends(self, checks: bool) -> tuple[bytes, bytes]:
        """The head, and as much of the end beyond it."""
        try:
            with FileIO(self._path) as stream:
                head, rest = stream.read(min(self.size, HEAD_BYTES)), b""
                if (size := min(self.size - HEAD_BYTES, HEAD_BYTES)) > 0:
                    stream.seek(self.size - size)
                    rest = stream.read(size)
                if checks:
                    self.check_opened(stream.fileno())
                return head, rest
        except OSError as error:
            raise self._inaccessible(error) from error

    def ends_early(self, offset: int) -> FormatError:
        return FormatError(self.name, "the file ends early", offset=offset)

    def _inaccessible(self, error: OSError) -> FormatError:
        if isinstance(error, FileNotFoundError):
            return AccessError(self.name, "cannot read it: it has been removed since it was opened")
        # No seek goes to a negative or huge offset, which only damage can ask for.
        kind = FormatError if error.errno == errno.EINVAL else AccessError
        return kind(self.name, f"cannot read it: {error.strerror}")
