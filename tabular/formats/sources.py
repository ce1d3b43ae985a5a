"""What the user names as input, as a list of files: paths, globs, folders, streams and URLs."""

from __future__ import annotations

import glob
import io
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain, takewhile
from typing import IO, Any, TypeAlias

from tabular.errors import FormatError, SchemaError, TabularError, suggestion
from tabular.formats.compression import DamagedStreamError, chunks_of, decompress
from tabular.formats.detection import HEAD_BYTES, detect_compression
from tabular.formats.file import File
from tabular.formats.spool import Spool

OneSource: TypeAlias = str | os.PathLike[str] | IO[Any] | bytes
Source: TypeAlias = OneSource | Iterable[OneSource]

_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]+://")
_WILDCARD = re.compile(r"[*?\[]")
# What writers of shards leave beside them.
_MARKER = re.compile(r"_(SUCCESS|metadata|common_metadata|started_\d+|committed_\d+)$")
_DOCUMENTATION = re.compile(r"(?i)(readme|license)(\.(txt|rst))?$|.*\.md$")
_TIMEOUT_SECONDS = 60


class Input:
    """One file to read. `folders` are those between it and the folder or glob that found it."""

    def __init__(
        self,
        name: str,
        stream: Callable[[], AbstractContextManager[IO[Any]]] | None = None,
        folders: tuple[str, ...] = (),
        in_folder: bool = False,
    ) -> None:
        self.name = name
        self.folders = folders
        self.in_folder = in_folder
        self.compression: str | None = None
        self._stream = stream
        self._spool: Spool | None = None

    @property
    def is_complete(self) -> bool:
        """Whether the last `file` was the whole input."""
        return self._spool is None or self._spool.is_complete

    @property
    def damage(self) -> DamagedStreamError | None:
        """What is wrong with the compressed data, if anything. `file` ends where that was seen."""
        return self._spool.damage if self._spool else None

    def file(self, at_least: int | None = None) -> File:
        """The plain bytes at a local path: all of them, or else at least so many."""
        if self._spool is None:
            if self._stream is None and (file := self._in_place()):
                return file
            self._spool = Spool(self.name, self._plain_chunks())
        return self._spool.file(at_least)

    def _in_place(self) -> File | None:
        with reading_errors(self.name):
            status = os.stat(self.name)
            if not (stat.S_ISREG(status.st_mode) and status.st_size):
                return None
            file = File(self.name)
        return None if detect_compression(file.read(0, HEAD_BYTES)) else file

    def _plain_chunks(self) -> Iterator[bytes]:
        raw, head = _raw_chunks(self.name, self._stream), b""
        while len(head) < HEAD_BYTES and (chunk := next(raw, None)):
            head += chunk
        self.compression = detect_compression(head[:HEAD_BYTES])
        chunks = chain([head], raw)
        return decompress(chunks, self.compression) if self.compression else chunks


def _raw_chunks(
    name: str, opener: Callable[[], AbstractContextManager[IO[Any]]] | None
) -> Iterator[bytes]:
    with reading_errors(name), opener() if opener else open(name, "rb") as stream:
        yield from chunks_of(stream)


@contextmanager
def reading_errors(name: str) -> Iterator[None]:
    """Report whatever a file system or a caller's stream raises as a `FormatError`."""
    try:
        yield
    except TabularError:
        raise
    except FileNotFoundError as error:
        raise FormatError(name, f"there is no such file{_nearest_file(name)}") from error
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise FormatError(name, f"cannot read it: {cause}") from error


def _nearest_file(name: str) -> str:
    folder, base = os.path.split(name)
    try:
        hint = suggestion(base, os.listdir(folder or "."))
    except OSError:
        return ""
    return hint if hint.endswith("?") else ""


def is_url(name: str) -> bool:
    return _URL.match(name) is not None


def shown_url(url: str) -> str:
    """The URL without its password or its query, which may be a token."""
    return re.sub(r"(?<=://)[^/@]*:[^/@]*@|(?<=\w)\?\w[^/]*=.*", "", url)


def find_inputs(source: Source) -> list[Input]:
    """The files that a source stands for. A glob or folder is sorted; a list keeps its order."""
    if isinstance(source, bytes | bytearray | memoryview):
        return [Input("<bytes>", lambda: io.BytesIO(source))]
    if isinstance(source, str | os.PathLike):
        return _named(os.fsdecode(source))
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        stream: Any = source
        return [Input(name if isinstance(name, str) else "<stream>", lambda: nullcontext(stream))]
    if not isinstance(source, Iterable):
        raise SchemaError(
            f"cannot read a {type(source).__name__}; give a path, a glob, a folder, a URL, "
            "a file object or a list of them"
        )
    inputs = [found for item in source for found in find_inputs(item)]
    if not inputs:
        raise SchemaError("the list of files to read is empty")
    return _with_differing_folders(inputs)


def _with_differing_folders(inputs: list[Input]) -> list[Input]:
    """In a list, the folders below the deepest one that all files share can name columns."""
    paths = [found.name.replace(os.sep, "/").split("/")[:-1] for found in inputs]
    shared = len(list(takewhile(lambda level: len({*level}) == 1, zip(*paths, strict=False))))
    for found, folders in zip(inputs, paths, strict=True):
        found.folders = max(found.folders, tuple(folders[shared:]), key=len)
    return inputs


def _named(name: str) -> list[Input]:
    if name == "-":
        return [Input("<stdin>", lambda: nullcontext(getattr(sys.stdin, "buffer", sys.stdin)))]
    if is_url(name):
        return _remote(name)
    if not os.path.lexists(name):
        name = os.path.expanduser(name)
    if os.path.isdir(name):
        return _found(name, name, _walk(name), Input)
    if os.path.lexists(name) or not _WILDCARD.search(name):
        return [Input(name)]
    matches = glob.glob(name, recursive=True)
    paths = {
        path for match in matches for path in (_walk(match) if os.path.isdir(match) else [match])
    }
    return _found(name, _before_wildcards(name), paths, Input)


def _before_wildcards(pattern: str) -> str:
    return os.path.dirname(_WILDCARD.split(pattern)[0])


def _walk(root: str) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise FormatError(error.filename, f"cannot list this folder: {error.strerror}")

    visited = set()
    for folder, subfolders, names in os.walk(root, onerror=fail, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(filter(_holds_data, subfolders))
        yield from (os.path.join(folder, name) for name in filter(_holds_data, names))


def _holds_data(name: str) -> bool:
    hidden = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return not hidden and not _DOCUMENTATION.match(name)


def _found(
    asked: str, base: str, paths: Iterable[str], make: Callable[[str], Input]
) -> list[Input]:
    is_folder = asked == base
    inputs = []
    for path in sorted(paths):
        *folders, last = path[len(base) :].replace(os.sep, "/").strip("/").split("/")
        if not _MARKER.match(last):
            inputs.append(found := make(path))
            found.folders, found.in_folder = tuple(folders), is_folder
    if not inputs:
        reason = "this folder has no data files" if is_folder else "no file matches this pattern"
        raise FormatError(asked, reason)
    return inputs


@contextmanager
def _download(url: str) -> Iterator[IO[bytes]]:
    """fsspec would need two more packages for this."""
    from urllib.request import urlopen

    with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
        yield response
        if response.length:
            raise OSError(f"the download stopped {response.length:,} bytes short")


def _remote(url: str) -> list[Input]:
    shown = shown_url(url)
    if re.match(r"https?://[^/@]*(/|$)", url):
        return [Input(shown, lambda: _download(url))]
    import fsspec

    with reading_errors(shown):
        system, path = fsspec.core.url_to_fs(url)
        if url.startswith(("file://", "local://")):
            return _named(path)

        def make(found: str) -> Input:
            name = shown if found == path else shown_url(system.unstrip_protocol(found))
            return Input(name, lambda: system.open(found, "rb"))

        if url.startswith(("http://", "https://")) or system.isfile(path):
            return [make(path)]
        if system.isdir(path):
            below = {name: name[len(path) :].split("/") for name in system.find(path)}
            files = [name for name, parts in below.items() if all(map(_holds_data, parts))]
            return _found(path, path, files, make)
        if not _WILDCARD.search(path):
            raise FileNotFoundError
        files = [name for name in system.glob(path) if system.isfile(name)]
        return _found(shown, _before_wildcards(path), files, make)
