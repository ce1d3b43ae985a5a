"""Flushing, renaming, locking and naming local files, where Windows differs from POSIX."""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

from tabular.errors import FormatError

T = TypeVar("T")

_IS_WINDOWS = sys.platform == "win32"
_PAUSE_SECONDS = 0.02
_MOST_PAUSES = 100
# A colon would name a hidden stream of another file, and a last dot or space would be dropped.
_FORBIDDEN_ON_WINDOWS = re.compile(r'[<>:"|?*\\\0-\x1f]|[. ]\Z')


def check_file_name(name: str, shown: str) -> None:
    """Refuse a name that this system would reject, or silently change."""
    if _IS_WINDOWS and (found := _FORBIDDEN_ON_WINDOWS.search(name)):
        place = "end with" if found[0] in ". " else "hold"
        reason = f"cannot write it: on Windows the name of a file cannot {place} {found[0]!r}"
        raise FormatError(shown, reason)


def flush_file(path: Path) -> None:
    # Windows flushes only what is open for writing. In text mode it would cut off a last Ctrl-Z.
    with open(path, "r+b", buffering=0) as file:
        os.fsync(file.fileno())


def flush_folder(path: Path) -> None:
    with suppress(OSError):  # not every system can flush a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def retry_while_open(change: Callable[[], T]) -> T:
    """Windows cannot replace or remove an open file. A reader or a virus scanner soon lets go."""
    for _ in range(_MOST_PAUSES if _IS_WINDOWS else 0):
        with suppress(PermissionError):
            return change()
        time.sleep(_PAUSE_SECONDS)
    return change()


def replace_file(source: Path, target: Path) -> None:
    try:
        retry_while_open(lambda: os.replace(source, target))
    except PermissionError as error:
        if _IS_WINDOWS and os.access(target, os.W_OK):
            raise FormatError(target, "cannot replace it: it is open in a program") from error
        raise


def lock_at_once(file: IO[bytes]) -> None:
    """Lock a file until it is closed, or raise `OSError`."""
    if sys.platform == "win32":
        import msvcrt

        file.seek(1 << 20)  # a locked byte cannot be read, so it lies past the end
        msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        file.seek(0)
    else:
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


if sys.platform == "win32":

    @contextmanager
    def lock_file(path: Path) -> Iterator[None]:
        import msvcrt

        try:
            with retry_while_open(lambda: open(path, "ab", buffering=0)) as lock:
                while True:
                    with suppress(PermissionError):
                        msvcrt.locking(lock.fileno(), msvcrt.LK_NBLCK, 1)
                        break
                    time.sleep(_PAUSE_SECONDS)
                try:
                    yield
                finally:
                    msvcrt.locking(lock.fileno(), msvcrt.LK_UNLCK, 1)
        finally:
            with suppress(OSError):  # it stays while another writer has it open
                path.unlink()

else:

    @contextmanager
    def lock_file(path: Path) -> Iterator[None]:
        import fcntl

        while True:
            with open(path, "ab") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                try:
                    # Its last holder removed it, and someone may have made another since.
                    if _is_at(lock.fileno(), path):
                        try:
                            yield
                            return
                        finally:
                            with suppress(OSError):
                                path.unlink()
                finally:
                    fcntl.flock(lock, fcntl.LOCK_UN)  # a forked child may keep it open


def _is_at(descriptor: int, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), path.stat())
    return False
