"""Spooling to a temporary file what cannot be read by position: pipes, URLs, compression."""

from __future__ import annotations

import re
import threading
from collections import deque
from collections.abc import Iterator
from math import inf
from pathlib import Path
from typing import IO

from tabular.devices.pool import parallel_stream
from tabular.errors import FormatError
from tabular.formats.storage.compression import DamagedStreamError, without_compression_suffix
from tabular.formats.storage.file import File
from tabular.formats.storage.temporary import TemporaryFolder

# Windows refuses these characters in a name, drops a final dot or space, and has these devices.
_UNFIT_CHARACTER = re.compile(r'[\0-\x1f<>:"|?*\ud800-\udfff]|[. ]\Z')
_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|\Z)", re.IGNORECASE)


def plain_name(name: str) -> str:
    """The last part of a path or URL, without its compression suffix, fit to name a file."""
    last = without_compression_suffix(re.split(r"[/\\]", name)[-1])
    if not last.strip(".") or len(last.encode(errors="replace")) > 254:
        return "data"
    return "_" * bool(_DEVICE_NAME.match(last)) + _UNFIT_CHARACTER.sub("_", last)


class SpooledFile(File):
    """A file that keeps its temporary folder alive."""

    def __init__(self, folder: TemporaryFolder, path: Path, name: str) -> None:
        super().__init__(path, name)
        self._folder, self._stamp = folder, None

    def check_opened(self, opened: int | str) -> None:
        pass  # it is ours, and may have grown


class Spool:
    """Copies chunks to a file, as far as they are asked for. `damage` is what stopped them."""

    def __init__(self, name: str, chunks: Iterator[bytes]) -> None:
        self._name = name
        self._chunks = chunks
        self._folder: TemporaryFolder | None = None
        self._failure: FormatError | None = None
        self.is_complete = False
        self.damage: DamagedStreamError | None = None

    def file(self, at_least: int | None = None) -> File:
        """The whole copy, or one of at least so many bytes."""
        if self._failure:
            raise self._failure
        try:
            self._folder = self._folder or TemporaryFolder()
            path = self._folder.path / plain_name(self._name)
            with open(path, "ab") as copy:
                self._extend(copy, inf if at_least is None else at_least)
        except OSError as error:
            reason = f"cannot make a temporary copy of it: {error.strerror or error}"
            detail = "Set TMPDIR to a folder with more room."
            self._failure = FormatError(self._name, reason, detail=detail)
            raise self._failure from error
        return SpooledFile(self._folder, path, self._name)

    def _extend(self, copy: IO[bytes], at_least: float) -> None:
        """Another thread writes each chunk while this one inflates or fetches the next."""
        unwritten, writing = deque[bytes](), threading.Lock()

        def take_chunks(size: int) -> Iterator[None]:
            while not self.is_complete and size < at_least:
                unwritten.append(chunk := self._next_chunk())
                size += len(chunk)
                yield

        def write_oldest(_: None) -> None:
            with writing:
                copy.write(unwritten.popleft())

        try:
            deque(parallel_stream(write_oldest, take_chunks(copy.tell()), ahead=2), maxlen=0)
        finally:
            copy.writelines(unwritten)

    def _next_chunk(self) -> bytes:
        try:
            return next(self._chunks)
        except FormatError as error:
            # The chunks would now simply end, which a second attempt must not take for the end.
            self._failure = error
            raise
        except StopIteration:
            pass
        except DamagedStreamError as error:
            self.damage = error
        self.is_complete = True
        return b""
