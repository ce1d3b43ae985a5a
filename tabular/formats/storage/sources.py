"""What the user names as input, as a list of files: paths, globs, folders, streams and URLs."""

from __future__ import annotations

import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import chain, takewhile
from typing import IO, Any, TypeAlias

from tabular.errors import FormatError, SchemaError, TabularError, suggestion
from tabular.formats.commit.journal import list_snapshot, unfinished
from tabular.formats.scan.detection import detect_compression
from tabular.formats.storage.compression import DamagedStreamError, chunks_of, decompress
from tabular.formats.storage.file import HEAD_BYTES, File
from tabular.formats.storage.folders import RemoteFolder
from tabular.formats.storage.listing import ListedFile, list_local, list_remote
from tabular.formats.storage.spool import Spool
from tabular.formats.storage.stores import (
    StorageOptions,
    Store,
    concurrently,
    is_url,
    is_web_url,
    select_options,
    shown_url,
)
from tabular.progress import measured

OneSource: TypeAlias = str | os.PathLike[str] | IO[Any] | bytes
Source: TypeAlias = OneSource | Iterable[OneSource]
Opener: TypeAlias = Callable[[], AbstractContextManager[IO[Any]]]

_OWN_TO_A_PROCESS = re.compile(r"/dev/(stdin$|fd/)|/proc/")
_RANGE = r"\{([0-9]{1,18})\.\.([0-9]{1,18})\}"
_MOST_IN_A_RANGE = 10**6


class Input:
    """One file to read. If `is_shareable`, it pickles, and other processes can read it.

    `stored` is its bytes before any decompression, where they can be read by position.
    `folders` are those between it and the folder or glob that found it.
    """

    def __init__(
        self,
        name: str,
        stream: Opener | None = None,
        folders: tuple[str, ...] = (),
        in_folder: bool = False,
        stored: File | None = None,
        is_shareable: bool = False,
    ) -> None:
        self.name = name
        self.folders = folders
        self.in_folder = in_folder
        self.stored = stored
        self.is_shareable = is_shareable
        self.compression: str | None = None
        #: The ETag, time, size and digest of a download, which any later one must match.
        self.version: dict[str, str] = {}
        self._stream = stream
        self._spool: Spool | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_spool": None}

    @property
    def is_complete(self) -> bool:
        """Whether the last `file` was the whole input."""
        return self._spool is None or self._spool.is_complete

    @property
    def damage(self) -> DamagedStreamError | None:
        """What is wrong with the compressed data, if anything. `file` ends where that was seen."""
        return self._spool.damage if self._spool else None

    def file(self, at_least: int | None = None) -> File:
        """The plain bytes: all of them, or else at least so many."""
        if self._spool is None:
            if self.stored and not detect_compression(self.stored.read_head()):
                return self.stored
            self._spool = Spool(self.name, self._plain_chunks())
        return self._spool.file(at_least)

    def raw_chunks(self) -> Iterator[bytes]:
        """The bytes as they are stored."""
        return self.stored.chunks() if self.stored else _streamed(self.name, self._stream)

    def _plain_chunks(self) -> Iterator[bytes]:
        size = self.stored.size if self.stored else 0
        return self._decompress(measured(self.raw_chunks(), size, len))

    def _decompress(self, raw: Iterator[bytes]) -> Iterator[bytes]:
        head = b""
        while len(head) < HEAD_BYTES and (chunk := next(raw, None)):
            head += chunk
        codec, chunks = detect_compression(head[:HEAD_BYTES]), chain([head], raw)
        self.compression = codec or self.compression
        return decompress(chunks, codec) if codec else chunks


class _WebInput(Input):
    """Each process that reads it downloads it."""

    def __init__(self, url: str, options: StorageOptions) -> None:
        super().__init__(shown_url(url), is_shareable=True)
        self._url, self._options = url, select_options(url, options)

    def raw_chunks(self) -> Iterator[bytes]:
        from tabular.formats.storage.download import Download  # it imports ssl, which is slow

        download = Download(self._url, self._options, self.version)
        rest = download.chunks()
        chunks = chain([next(rest, b"")], rest)
        # A file that is compressed already can be compressed again by the server.
        yield from self._decompress(chunks) if download.is_encoded else chunks

    def _plain_chunks(self) -> Iterator[bytes]:
        yield from self._decompress(filter(None, self.raw_chunks()))


def _streamed(name: str, opener: Opener | None) -> Iterator[bytes]:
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
    if os.path.islink(name):
        return f": it is a link to {os.readlink(name)!r}"
    folder, base = os.path.split(name)
    try:
        hint = suggestion(base, os.listdir(folder or "."))
    except OSError:
        return ""
    return hint if hint.endswith("?") else ""


def find_inputs(
    source: Source, storage_options: StorageOptions = None, format: str | None = None
) -> list[Input]:
    """The files that a source stands for. A glob or folder is sorted; a list keeps its order."""
    given = chain.from_iterable(map(_expand_range, _flattened(source)))
    items = [_stream_of(item, storage_options) or item for item in given]
    if not items:
        raise SchemaError("the list of files to read is empty")
    names = [os.fsdecode(item) for item in items if not isinstance(item, Input)]
    listing = partial(_listed, storage_options, every := format == "files")
    each: Any = concurrently if sum(map(is_url, names)) > 1 else map
    sources = list_snapshot(lambda: list(each(listing, names)))
    may_be_table = any(x.in_folder or ".parquet" in x.key for x in chain(*sources))
    if not every and (may_be_table or not all(sources)):
        from tabular.formats.scan.lakehouse import Lakehouse

        sources = list(map(Lakehouse().live_files, names, sources))
    listed = zip(names, sources, strict=True)
    inputs = []
    for item in items:
        inputs += [item] if isinstance(item, Input) else _inputs(*next(listed))
    return inputs if _is_one(source) else _with_differing_folders(inputs)


def find_input(url: str, storage_options: StorageOptions = None) -> Input:
    """The one file that a URL stands for."""
    first, *others = find_inputs(url, storage_options)
    if others:
        raise FormatError(shown_url(url), f"it names {len(others) + 1} files, but one is needed")
    return first


def _is_one(source: Any) -> bool:
    kinds = bytes, bytearray, memoryview, str, os.PathLike
    return isinstance(source, kinds) or hasattr(source, "read")


def _flattened(source: Any) -> Iterator[Any]:
    if _is_one(source):
        yield source
    elif isinstance(source, Iterable):
        yield from chain.from_iterable(map(_flattened, source))
    else:
        raise SchemaError(
            f"cannot read a {type(source).__name__}; give a path, a glob, a folder, a URL, "
            "a file object or a list of them"
        )


def _expand_range(source: Any) -> Iterator[Any]:
    """`train-{000..127}.tar` stands for each of those names, as in a shell."""
    found = isinstance(source, str) and "{" in source and re.search(_RANGE, source)
    if not found or os.path.lexists(source):
        yield source
        return
    first, last = int(found[1]), int(found[2])
    if not first <= last < first + _MOST_IN_A_RANGE:
        raise SchemaError(f"{found[0]} must count up, through at most {_MOST_IN_A_RANGE:,} names")
    width = len(found[1]) * found[1].startswith("0")
    for number in range(first, last + 1):
        yield f"{source[: found.start()]}{number:0{width}}{source[found.end() :]}"


def _stream_of(source: Any, storage_options: StorageOptions) -> Input | None:
    """The input, for a source that needs no listing."""
    if isinstance(source, bytes | bytearray | memoryview):
        return Input("<bytes>", partial(io.BytesIO, source))
    if not isinstance(source, str | os.PathLike):
        name = getattr(source, "name", None)
        return Input(name if isinstance(name, str) else "<stream>", lambda: nullcontext(source))
    if (name := os.fsdecode(source)) == "-":
        return Input("<stdin>", lambda: nullcontext(getattr(sys.stdin, "buffer", sys.stdin)))
    return _WebInput(name, storage_options) if is_web_url(name) else None


def _listed(storage_options: StorageOptions, every: bool, name: str) -> list[ListedFile]:
    if is_url(name):
        store = Store(name, storage_options)
        return list_local(store.path, every) if store.is_local else list_remote(store, every)
    with reading_errors(name):
        return list_local(name, every)


def _inputs(name: str, entries: list[ListedFile]) -> list[Input]:
    if not entries:
        raise unfinished(shown_url(name) if is_url(name) else name)
    return list(map(_input, entries))


def _input(entry: ListedFile) -> Input:
    name, folder, file = entry.name, entry.folder, entry.file
    address = folder.address(entry.key)
    is_remote = is_url(address)
    stream: Opener | None = partial(folder.open, entry.key, name) if file is None else None
    if isinstance(folder, RemoteFolder):
        stream = partial(folder.open, entry.key, name, entry.version)
    is_shareable = is_remote or (file is not None and not _OWN_TO_A_PROCESS.match(address))
    return Input(name, stream, entry.folders, entry.in_folder, file, is_shareable)


def _with_differing_folders(inputs: list[Input]) -> list[Input]:
    """In a list, the folders below the deepest one that all files share can name columns."""
    paths = [found.name.replace(os.sep, "/").split("/")[:-1] for found in inputs]
    shared = len(list(takewhile(lambda level: len({*level}) == 1, zip(*paths, strict=False))))
    for found, folders in zip(inputs, paths, strict=True):
        found.folders = max(found.folders, tuple(folders[shared:]), key=len)
    return inputs
