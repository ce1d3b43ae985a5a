"""Where output goes. It is written in a temporary folder, and published only once it is whole."""

from __future__ import annotations

import codecs
import io
import os
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any, TypeAlias

from tabular.errors import FormatError, SchemaError, TabularError
from tabular.formats.compression import chunks_of
from tabular.formats.sources import is_url, shown_url
from tabular.formats.spool import TemporaryFolder

Target: TypeAlias = str | os.PathLike[str] | IO[Any]


class Destination(ABC):
    """`name` is for messages and for its suffix. `file_name` is what the file is staged as."""

    def __init__(self, name: str, file_name: str | None = None) -> None:
        self.name = name
        self.file_name = os.path.basename(name) if file_name is None else file_name

    def staging_folder(self) -> TemporaryFolder:
        return TemporaryFolder()

    def is_same_file(self, file_name: str, source: str) -> bool:
        """Whether publishing a file of this name would replace that input."""
        return False

    def existing(self, file_name: str) -> str | None:
        """The path or URL of the file that writing this one would replace, if there is one."""
        return None

    def neighbours(self) -> list[str]:
        """The names of the files that are already there."""
        return []

    @abstractmethod
    def publish(self, staged: Sequence[Path]) -> None:
        """Put finished files in place, under their own names: all of them or none."""


def destination_of(target: Target) -> Destination:
    if hasattr(target, "write"):
        name = getattr(target, "name", None)
        return Stream(name if isinstance(name, str) else "<stream>", target)
    if not isinstance(target, str | os.PathLike):
        kind = type(target).__name__
        raise SchemaError(f"cannot write to a {kind}; give a path, a URL or a file object")
    name = os.fsdecode(target)
    if name == "-":
        return Stream("<stdout>", sys.stdout)
    if is_url(name):
        with writing_errors(shown_url(name), Exception):
            remote = _Remote(name)
        return _Local(remote.path) if name.startswith(("file://", "local://")) else remote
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


class _Local(Destination):
    def __init__(self, name: str) -> None:
        # Writing to a link changes the file that it leads to, as `open` would.
        real = Path(os.path.realpath(name))
        is_folder = real.is_dir() or name.endswith(("/", os.sep))
        self._folder = real if is_folder else real.parent
        super().__init__(name, "" if is_folder else real.name)

    def staging_folder(self) -> TemporaryFolder:
        if not self.file_name:
            self._folder.mkdir(exist_ok=True)
        if not self._folder.is_dir():
            raise FormatError(self.name, "cannot write it: its folder does not exist")
        path = self._folder / self.file_name
        if path.exists() and not os.access(path, os.W_OK):
            raise FormatError(self.name, "cannot write it: it is read-only")
        return TemporaryFolder(self._folder, ".tabular-")

    def is_same_file(self, file_name: str, source: str) -> bool:
        with suppress(OSError, ValueError):
            read = os.fstat(sys.stdin.fileno()) if source == "<stdin>" else os.stat(source)
            return os.path.samestat(os.stat(self._folder / file_name), read)
        return False

    def existing(self, file_name: str) -> str | None:
        return str(path) if (path := self._folder / file_name).is_file() else None

    def neighbours(self) -> list[str]:
        return os.listdir(self._folder)

    def publish(self, staged: Sequence[Path]) -> None:
        for path in staged:
            if (old := self._folder / path.name).is_dir():
                raise FormatError(old, "cannot write it: it is a folder")
            _flush(path)
            with suppress(FileNotFoundError):
                shutil.copymode(old, path)
        if len(staged) == 1:
            os.replace(staged[0], self._folder / staged[0].name)
        else:
            self._replace_all(staged)
        with suppress(OSError):  # not every system can flush a folder
            _flush(self._folder, os.O_RDONLY)

    def _replace_all(self, staged: Sequence[Path]) -> None:
        """No system renames several files at once, so each step is undone if a later one fails."""
        aside = TemporaryFolder(self._folder, ".tabular-")
        finals = [self._folder / path.name for path in staged]
        moves = [(final, aside.path / final.name) for final in finals if os.path.lexists(final)]
        done = []
        try:
            for move in (*moves, *zip(staged, finals, strict=True)):
                os.replace(*move)
                done.append(move)
        except BaseException:
            for source, target in reversed(done):
                os.replace(target, source)
            raise
        finally:
            aside.remove()


def _flush(path: Path, mode: int = os.O_RDWR) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Remote(Destination):
    def __init__(self, url: str) -> None:
        import fsspec

        self._system, self.path = fsspec.core.url_to_fs(url)
        self._url, is_folder = url, url.endswith("/")
        self._folder, _, name = (self.path + "/" * is_folder).rpartition("/")
        super().__init__(shown_url(url), name)

    def is_same_file(self, file_name: str, source: str) -> bool:
        import fsspec

        mine = (self._system, f"{self._folder}/{file_name}")
        return is_url(source) and tuple(fsspec.core.url_to_fs(source)) == mine

    def existing(self, file_name: str) -> str | None:
        with writing_errors(self.name, Exception):
            is_there = self._system.isfile(f"{self._folder}/{file_name}")
        return f"{self._url.rpartition('/')[0]}/{file_name}" if is_there else None

    def publish(self, staged: Sequence[Path]) -> None:
        token = os.urandom(6).hex()
        uploads = {f"{self._folder}/.{path.name}.{token}": path for path in staged}
        with writing_errors(self.name, Exception):
            try:
                for upload, path in uploads.items():
                    self._system.put_file(str(path), upload)
                for upload, path in uploads.items():
                    self._system.mv(upload, f"{self._folder}/{path.name}")
            except BaseException:
                for upload in uploads:
                    with suppress(Exception):
                        self._system.rm_file(upload)
                raise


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
        with writing_errors(self.name, Exception), open(growing, "rb") as file, self._open() as out:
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
