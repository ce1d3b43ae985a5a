"""Write destinations: a local path, a store's URL, a pipe or a file object."""

from __future__ import annotations

import codecs
import io
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeAlias

from tabular.errors import FormatError, SchemaError, TabularError
from tabular.formats.commit import journal
from tabular.formats.storage.compression import chunks_of
from tabular.formats.storage.file import File
from tabular.formats.storage.folders import Folder, LocalFolder, RemoteFolder
from tabular.formats.storage.stores import StorageOptions, Store, is_url, is_web_url, shown_url
from tabular.formats.storage.temporary import TemporaryFolder
from tabular.progress import printing

Target: TypeAlias = str | os.PathLike[str] | IO[Any]


class Destination(ABC):
    """`name` is for messages and for its suffix. `file_name` is what the file is staged as."""

    def __init__(self, name: str, file_name: str | None = None) -> None:
        self.name = name
        self.file_name = os.path.basename(name) if file_name is None else file_name

    def prepare(self) -> None:  # noqa: B027
        """Refuse, before any work is done, what cannot be written."""

    def staging_folder(self) -> TemporaryFolder:
        return TemporaryFolder()

    def overwritten(self, file_names: Sequence[str], sources: Sequence[File]) -> File | None:
        """An input that publishing files of these names would replace, if there is one."""
        return None

    def existing(self, file_name: str) -> str | None:
        """The path or URL of the file that writing this one would replace, if there is one."""
        return None

    @abstractmethod
    def publish(self, staged: Sequence[Path]) -> None:
        """Put finished files in place, under their own names: all of them or none."""


def destination_of(target: Target, storage_options: StorageOptions = None) -> Destination:
    if hasattr(target, "write"):
        name = getattr(target, "name", None)
        return Stream(name if isinstance(name, str) else "<stream>", target)
    if not isinstance(target, str | os.PathLike):
        kind = type(target).__name__
        raise SchemaError(f"cannot write to a {kind}; give a path, a URL or a file object")
    name = os.fsdecode(target)
    if name == "-":
        return Stream("<stdout>", sys.stdout)
    if is_web_url(name):
        detail = "Write to a path, or to a store's own URL, such as s3://."
        raise FormatError(shown_url(name), "cannot write it: HTTP is only read", detail=detail)
    if is_url(name):
        store = Store(name, storage_options)
        return _Local(store.path + "/" * name.endswith("/")) if store.is_local else _Remote(store)
    name = os.path.expanduser(name)
    is_special = os.path.exists(name) and not os.path.isfile(name) and not os.path.isdir(name)
    # /dev/stdout can lead to a regular file, which is not ours to replace.
    return Stream(name, None) if is_special or name.startswith(_DESCRIPTORS) else _Local(name)


_DESCRIPTORS = ("/dev/stdout", "/dev/stderr", "/dev/fd/")


@contextmanager
def writing_errors(name: str, caught: type[Exception] = OSError) -> Iterator[None]:
    """Report a failure to write as a `FormatError`. A closed pipe is not one."""
    try:
        yield
    except (BrokenPipeError, TabularError):
        raise
    except caught as error:
        number = getattr(error, "errno", None)
        cause = os.strerror(number) if isinstance(number, int) else error
        raise FormatError(name, f"cannot write it: {cause}") from error


class Files(Destination):
    """A file in a folder, or the folder itself if `file_name` is empty."""

    folder: Folder

    def errors(self) -> AbstractContextManager[None]:
        """Reports the failures of `folder`."""
        return writing_errors(self.name)

    def replaced(self, file_names: Sequence[str]) -> list[str]:
        """These names and, if they are shards, those of the earlier shards."""
        if self.file_name in file_names:
            return list(file_names)
        with self.errors():
            return list({*file_names, *journal.earlier_shards(self.folder, file_names[-1])})

    @contextmanager
    def hidden_folder(self) -> Iterator[str]:
        """An inner folder for files that wait to be published."""
        inner = journal.hidden_name()
        try:
            with self.errors():
                self.folder.make(inner)
            yield inner
        finally:
            self.folder.discard(inner)

    def publish(self, staged: Sequence[Path]) -> None:
        paths = {path.name: path for path in staged}
        with self.hidden_folder() as inner, self.errors():
            self.folder.each(lambda n: self.folder.receive(paths[n], f"{inner}/{n}"), paths)
            self.publish_hidden(inner, list(paths))

    def publish_hidden(self, inner: str, names: Sequence[str]) -> None:
        journal.publish(self.folder, inner, names, are_shards=self.file_name not in names)


class _Local(Files):
    def __init__(self, name: str) -> None:
        # Writing to a link changes the file that it leads to, as `open` would.
        real = Path(os.path.realpath(name))
        is_folder = real.is_dir() or name.endswith(("/", os.sep))
        self._path = real if is_folder else real.parent
        self.folder = LocalFolder(self._path)
        super().__init__(name, "" if is_folder else real.name)

    def prepare(self) -> None:
        if not self.file_name:
            self._path.mkdir(exist_ok=True)
        if not self._path.is_dir():
            raise FormatError(self.name, "cannot write it: its folder does not exist")
        path = self._path / self.file_name
        if path.exists() and not os.access(path, os.W_OK):
            raise FormatError(self.name, "cannot write it: it is read-only")

    def staging_folder(self) -> TemporaryFolder:
        return TemporaryFolder(self._path, ".tabular-")

    def overwritten(self, file_names: Sequence[str], sources: Sequence[File]) -> File | None:
        written = {_inode(self._path / name) for name in self.replaced(file_names)} - {None}
        return next((file for file in sources if written and _inode(file.name) in written), None)

    def existing(self, file_name: str) -> str | None:
        return str(path) if (path := self._path / file_name).is_file() else None


def _inode(path: str | Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.fstat(sys.stdin.fileno()) if path == "<stdin>" else os.stat(path)
        return status.st_dev, status.st_ino
    return None


class _Remote(Files):
    def __init__(self, store: Store) -> None:
        self._store = store
        path = store.path.rstrip("/")
        is_folder = store.url.endswith("/") or (store.holds_objects and "/" not in path)
        parent, slash, name = (path + "/" * is_folder).rpartition("/")
        self.folder = RemoteFolder(store, parent + slash)
        super().__init__(store.name, name)

    def errors(self) -> AbstractContextManager[None]:
        return self._store.errors("write")

    def prepare(self) -> None:
        if missing := self._store.missing_bucket():
            raise FormatError(self.name, missing)
        with self.errors():
            self.folder.make("")

    def overwritten(self, file_names: Sequence[str], sources: Sequence[File]) -> File | None:
        def place(url: str) -> str:  # a store may go by several protocols, as s3 and s3a do
            return str(self._store.system._strip_protocol(url))

        remote = [file for file in sources if is_url(file.name)]
        names = self.replaced(file_names) if remote else []
        written = {place(shown_url(self.folder.address(name))) for name in names}
        return next((file for file in remote if place(file.name) in written), None)

    def existing(self, file_name: str) -> str | None:
        with self.errors():
            return self.folder.address(file_name) if self.folder.has(file_name) else None

    def publish(self, staged: Sequence[Path]) -> None:
        if [path.name for path in staged] != [self.file_name] or journal.is_shard(self.file_name):
            return super().publish(staged)
        with self.errors():
            self.folder.each(partial(self.folder.receive, staged[0]), [self.file_name])


class Stream(Destination):
    """A file object, or the pipe or device at `name`. What is sent cannot be taken back."""

    def __init__(self, name: str, stream: Any) -> None:
        super().__init__(name, "data")
        self._stream = stream
        self._sent = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def publish(self, staged: Sequence[Path]) -> None:
        if len(staged) > 1:
            raise FormatError(self.name, "the output is several files, so it needs a path")
        self.send(staged[0])

    def send(self, growing: Path) -> None:
        """Pass on what a file has gained since the last call."""
        with (
            printing(),
            writing_errors(self.name, Exception),
            open(growing, "rb") as file,
            self._open() as out,
        ):
            file.seek(self._sent)
            for chunk in chunks_of(file):
                self._sent += len(chunk)
                self._write(out, chunk)
            if hasattr(out, "flush"):
                out.flush()

    @property
    def stays_open(self) -> bool:
        """Whether `send` may be called more than once. A pipe ends for its reader when closed."""
        return self._stream is not None

    def _open(self) -> AbstractContextManager[Any]:
        if self._stream is None:
            return open(self.name, "ab")
        if isinstance(self._stream, io.TextIOBase) and hasattr(self._stream, "buffer"):
            self._stream.flush()
            return nullcontext(self._stream.buffer)
        return nullcontext(self._stream)

    def _write(self, out: Any, chunk: bytes) -> None:
        if isinstance(out, io.TextIOBase):
            try:
                out.write(self._decoder.decode(chunk))
            except UnicodeDecodeError:
                raise FormatError(self.name, "this format needs a binary file object") from None
            return
        # An unbuffered file may take only a part.
        while isinstance(count := out.write(chunk), int) and 0 < count < len(chunk):
            chunk = chunk[count:]
