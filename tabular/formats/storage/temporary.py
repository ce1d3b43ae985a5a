"""Temporary folders that go with their last reference or, after a kill, at the next run.

A process keeps its folders inside a root, in which it holds a lock on a file. The system releases
that lock however the process ends, so a root whose lock is free is an orphan.
"""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from tabular.formats.storage.file import host_name
from tabular.formats.storage.local_files import lock_at_once

_LOCK = ".owner"

# A lock takes a descriptor, so the thousands of copies that may lie in `TMPDIR` share one root.
_shared: weakref.WeakValueDictionary[tuple[int, str], _Root] = weakref.WeakValueDictionary()
_swept: set[tuple[Path, str]] = set()


class TemporaryFolder:
    """A private, empty folder somewhere below `parent`, which is by default `TMPDIR`."""

    def __init__(self, parent: Path | None = None, prefix: str = "tabular-") -> None:
        if parent is None:
            key = os.getpid(), tempfile.gettempdir()
            root = _shared.get(key)
            if root is None or not root.path.is_dir():  # a cleaner may have been at `TMPDIR`
                root = _shared[key] = _Root(Path(key[1]), prefix)
        else:
            root = _Root(parent.absolute(), prefix)
        self._root = root
        self.path = Path(tempfile.mkdtemp(prefix="", dir=root.path))
        self.remove: Callable[[], object] = (
            root.remove if parent else weakref.finalize(self, _remove, self.path, os.getpid())
        )


class _Root:
    def __init__(self, parent: Path, prefix: str) -> None:
        if (parent, prefix) not in _swept:
            _swept.add((parent, prefix))
            _remove_orphans(parent, prefix)
        self.path = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        locks: list[IO[bytes]] = []
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid(), locks)
        with suppress(OSError):  # a root whose lock file is not signed is never taken for an orphan
            locks.append(lock := open(self.path / _LOCK, "wb", buffering=0))  # noqa: SIM115
            lock_at_once(lock)
            lock.write(_signature())


def _remove(folder: Path, owner: int, locks: Sequence[IO[bytes]] = ()) -> None:
    for lock in locks:
        lock.close()  # Windows cannot remove an open file
    # A forked worker that exits must leave its parent's files alone.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _remove_orphans(parent: Path, prefix: str) -> None:
    with suppress(OSError):
        for name in os.listdir(parent):
            if name.startswith(prefix) and _is_orphan(parent / name):
                shutil.rmtree(parent / name, ignore_errors=True)


def _is_orphan(root: Path) -> bool:
    with suppress(OSError):
        if sys.platform != "win32" and root.lstat().st_uid != os.getuid():
            return False
        with open(root / _LOCK, "r+b", buffering=0) as lock:
            # A shared file system may not show the locks of other hosts.
            if lock.read(1024) == _signature():
                lock_at_once(lock)
                return True
    return False


def _signature() -> bytes:
    return f"host {host_name()!a}".encode()
