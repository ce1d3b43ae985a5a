"""The file-system interface of readers and writers: a folder on a disk or in a store."""

from __future__ import annotations

import io
import os
import posixpath
import shutil
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import field
from pathlib import Path
from typing import IO, Any

from tabular.caching import cached_property
from tabular.errors import FormatError
from tabular.formats.storage.compression import chunks_of
from tabular.formats.storage.file import AccessError, File, changed
from tabular.formats.storage.local_files import (
    flush_file,
    flush_folder,
    lock_file,
    replace_file,
    retry_while_open,
)
from tabular.formats.storage.remote_file import RemoteFile, is_transcoded, version_of
from tabular.formats.storage.stores import Store, concurrently, is_denied
from tabular.formats.storage.temporary import TemporaryFolder
from tabular.records import frozen

#: How long a copy within a store may take: so many seconds, and one more for each 10 MB.
COPY_SECONDS = 20.0


class Folder(ABC):
    """Names are relative to it, with `/`. Each change to one file is whole or does not happen."""

    @abstractmethod
    def names(self, inner: str = "") -> list[str]:
        """The files directly in it, or in an inner folder."""

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    @abstractmethod
    def file(self, name: str, shown: str) -> File | None:
        """The file as it is now, if it is there and can be read by position."""

    @abstractmethod
    def open(self, name: str, shown: str) -> AbstractContextManager[IO[bytes]]: ...

    @abstractmethod
    def reading(self, shown: str) -> AbstractContextManager[None]:
        """Reports a failure to read."""

    @abstractmethod
    def address(self, name: str) -> str:
        """The absolute path, or the URL with its login."""

    @abstractmethod
    def make(self, inner: str) -> None: ...

    @abstractmethod
    def scratch(self, inner: str) -> TemporaryFolder:
        """A local folder from which `receive` is cheap."""

    @abstractmethod
    def receive(self, path: Path, name: str) -> None:
        """Take in a finished local file."""

    @abstractmethod
    def copy(self, name: str, to: str) -> None: ...

    @abstractmethod
    def move(self, name: str, to: str) -> None:
        """As `copy`, but the original may go."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """It need not exist."""

    @abstractmethod
    def discard(self, inner: str) -> None:
        """Remove an inner folder, as far as that can be done."""

    @abstractmethod
    def flush(self, inner: str = "") -> None:
        """Make the changes so far outlast a power cut."""

    @abstractmethod
    def each(self, change: Callable[[str], object], names: Iterable[str]) -> None:
        """Make a change for every name, in any order. None is under way once this ends."""

    def locked(self, name: str) -> AbstractContextManager[object]:
        """Keeps other holders of a lock of this name waiting, where that can be done."""
        return nullcontext()


@frozen()
class LocalFolder(Folder):
    path: Path

    @cached_property
    def _prefix(self) -> str:
        """Joining a `Path` takes longer than asking the system about a file."""
        return os.path.join(self.path, "")

    def names(self, inner: str = "") -> list[str]:
        with suppress(FileNotFoundError), os.scandir(self.path / inner) as entries:
            return [entry.name for entry in entries if not entry.is_dir()]
        return []

    def has(self, name: str) -> bool:
        return os.path.isfile(self.address(name))

    def read(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return (self.path / name).read_bytes() if self.has(name) else None
        return None

    def file(self, name: str, shown: str) -> File | None:
        try:
            status = os.stat(path := self.address(name))
        except (OSError, ValueError):
            return None  # opening it will say why
        # The kernel's own files claim to be empty.
        if stat.S_ISREG(status.st_mode) and (status.st_size or not path.startswith("/proc/")):
            return File(path, shown, status)
        return None

    def open(self, name: str, shown: str) -> IO[bytes]:
        return open(self.path / name, "rb")

    @contextmanager
    def reading(self, shown: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise AccessError(shown, f"cannot read it: {error}") from error

    def address(self, name: str) -> str:
        return self._prefix + name.replace("/", os.sep)

    def make(self, inner: str) -> None:
        (self.path / inner).mkdir()

    def scratch(self, inner: str) -> TemporaryFolder:
        return TemporaryFolder(self.path / inner, ".attempt-")

    def receive(self, path: Path, name: str) -> None:
        flush_file(path)
        with suppress(FileNotFoundError):  # it takes the permissions of the file it is to replace
            if self.has(path.name):
                shutil.copymode(self.path / path.name, path)
        replace_file(path, self.path / name)

    def copy(self, name: str, to: str) -> None:
        source = os.path.realpath(self.path / name)
        hidden = posixpath.dirname(to) or posixpath.dirname(name)
        spare = self.path / hidden / f".{os.urandom(6).hex()}"
        try:
            os.link(source, spare)
        except OSError:  # not every file system has hard links
            shutil.copyfile(source, spare)
            flush_file(spare)
            shutil.copystat(source, spare)
        replace_file(spare, self.path / to)

    def move(self, name: str, to: str) -> None:
        if (final := self.path / to).is_dir():
            raise FormatError(final, "cannot write it: it is a folder")
        replace_file(self.path / name, final)

    def remove(self, name: str) -> None:
        if not (path := self.path / name).is_dir():
            retry_while_open(lambda: path.unlink(missing_ok=True))

    def discard(self, inner: str) -> None:
        shutil.rmtree(self.path / inner, ignore_errors=True)

    def flush(self, inner: str = "") -> None:
        flush_folder(self.path / inner)

    def each(self, change: Callable[[str], object], names: Iterable[str]) -> None:
        for name in names:
            change(name)

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        with ExitStack() as held:
            with suppress(OSError):  # not every file system can lock
                held.enter_context(lock_file(self.path / name))
            yield


@frozen()
class RemoteFolder(Folder):
    """It uses fsspec's calls for one file, since the others take a name for a glob."""

    store: Store = field(compare=False)
    #: It ends in a slash, unless it is empty.
    prefix: str

    def _at(self, name: str) -> str:
        return self.prefix + name

    def names(self, inner: str = "") -> list[str]:
        self.store.system.invalidate_cache()
        with suppress(FileNotFoundError):
            entries = self.store.system.ls(self._at(inner), detail=True)
            return [e["name"].rpartition("/")[2] for e in entries if e["type"] == "file"]
        return []

    def has(self, name: str) -> bool:
        return self._details(self._at(name)) is not None

    def _details(self, path: str) -> Mapping[str, Any] | None:
        self.store.system.invalidate_cache()
        with suppress(FileNotFoundError):
            details = self.store.system.info(path)
            return details if details["type"] == "file" else None
        return None

    def file(self, name: str, shown: str) -> File | None:
        details = self._details(self._at(name))
        return None if details is None else self.listed_file(name, shown, details)

    def listed_file(self, name: str, shown: str, details: Mapping[str, Any]) -> File | None:
        if not self.store.serves_ranges or is_transcoded(details):
            return None
        return RemoteFile(self.store, self._at(name), shown, details)

    @contextmanager
    def open(self, name: str, shown: str, listed: str | None = None) -> Iterator[IO[bytes]]:
        """A stream to read to its end. It is then checked to be whole, and the `listed` version."""
        system, path = self.store.system, self._at(name)
        with self.reading(shown):
            if self.store.is_chain:  # a cache may rightly hold another version
                with system.open(path, "rb") as stream:
                    yield stream
                return
            system.invalidate_cache()
            details = system.info(path)
            # The driver's file would stop a transcoded object at its compressed size.
            is_whole = is_transcoded(details)
            with io.BytesIO(system.cat_file(path)) if is_whole else system.open(path) as stream:
                yield stream
                missing = 0 if is_whole else (details["size"] or 0) - stream.tell()
            system.invalidate_cache()
            if version_of(system.info(path)) != (listed or version_of(details)):
                raise changed(shown)
            if missing > 0:
                raise OSError(f"the download stopped {missing:,} bytes short")

    def reading(self, shown: str) -> AbstractContextManager[None]:
        return self.store.errors("read", shown)

    def address(self, name: str) -> str:
        return self.store.url_of(self._at(name))

    def read(self, name: str) -> bytes | None:
        self.store.system.invalidate_cache()
        try:
            return bytes(self.store.system.cat_file(self._at(name)))
        except FileNotFoundError:
            return None
        except Exception as error:
            # S3 denies a missing key to those who may not list the bucket.
            if is_denied(error) and not self._is_listed(name):
                return None
            raise

    def _is_listed(self, name: str) -> bool:
        try:
            return name in self.names()
        except Exception as error:
            if is_denied(error):
                return False
            raise

    def make(self, inner: str) -> None:
        if not self.store.holds_objects:  # where this would create a misspelt bucket
            self.store.system.makedirs(self._at(inner), exist_ok=True)

    def scratch(self, inner: str) -> TemporaryFolder:
        return TemporaryFolder()

    def receive(self, path: Path, name: str) -> None:
        self._put(lambda to: self.store.system.put_file(str(path), to), name)

    def copy(self, name: str, to: str) -> None:
        self._put(lambda target: self._copy_and_wait(self._at(name), target), to)

    def _put(self, write: Callable[[str], object], name: str) -> None:
        from fsspec import AbstractFileSystem

        system = self.store.system
        if self.store.holds_objects:
            write(self._at(name))
            return
        spare = self._at(posixpath.join(posixpath.dirname(name), f".{os.urandom(6).hex()}"))
        try:
            write(spare)
            # A driver that cannot rename inherits a move that deletes as soon as its copy returns.
            if getattr(system.mv, "__func__", None) is AbstractFileSystem.mv:
                self._copy_and_wait(spare, self._at(name))
                system.rm_file(spare)
            else:
                system.mv(spare, self._at(name))
        except BaseException:
            with suppress(Exception):
                system.rm_file(spare)
            raise

    def _copy_and_wait(self, source: str, target: str) -> None:
        """Return once `target` is complete. adlfs only starts a copy, which may then fail."""
        system = self.store.system
        is_synchronous = self.store.copies_synchronously
        earlier = None if is_synchronous else self._details(target)
        try:
            system.cp_file(source, target)
        except NotImplementedError:
            with system.open(source, "rb") as old, system.open(target, "wb") as new:
                shutil.copyfileobj(old, new)
            return
        if is_synchronous:
            return
        size = system.info(source)["size"] or 0
        patience, pause = COPY_SECONDS + size / 10e6, 0.01
        deadline = time.monotonic() + patience
        while not self._has_arrived(source, size, target, earlier):
            if time.monotonic() > deadline:
                name = posixpath.basename(target)
                raise OSError(f"the store did not finish its copy of {name} in {patience:.0f} s")
            time.sleep(pause := min(2 * pause, 1))

    def _has_arrived(
        self, source: str, size: int, target: str, earlier: Mapping[str, Any] | None
    ) -> bool:
        now = self._details(target)
        if now is None or (now["size"] or 0) != size:
            return False
        if earlier is None or version_of(earlier) != version_of(now):
            return True
        # Only the bytes can tell the copy from the file that it is to replace.
        with self.store.system.open(source) as old, self.store.system.open(target) as new:
            return all(chunk == new.read(len(chunk)) for chunk in chunks_of(old))

    def move(self, name: str, to: str) -> None:
        self.copy(name, to)

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.store.system.rm_file(self._at(name))

    def discard(self, inner: str) -> None:
        with suppress(Exception):
            self.each(self.remove, [f"{inner}/{name}" for name in self.names(inner)])
            if not self.store.holds_objects:
                self.store.system.rmdir(self._at(inner))

    def flush(self, inner: str = "") -> None:
        pass  # a store has kept what it has acknowledged

    def each(self, change: Callable[[str], object], names: Iterable[str]) -> None:
        concurrently(change, names)
