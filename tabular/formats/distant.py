"""Files that another process opens, and work that is done on them there."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Generic, NamedTuple, TypeVar, cast

from tabular.errors import FormatError, SchemaError, TabularError
from tabular.formats import registry
from tabular.formats.detection import HEAD_BYTES, detect_compression
from tabular.formats.file import File
from tabular.formats.opening import Opened, open_input, options_for
from tabular.formats.protocol import ReadOptions, Spread
from tabular.formats.rejects import Reject, Rejects
from tabular.formats.sources import Input, find_inputs, is_url, reading_errors
from tabular.formats.spool import SpooledFile

T = TypeVar("T")
R = TypeVar("R")

_SAME_PATH = "Every worker needs the same file at the same path: use a shared folder, or a URL."


class UnseenFileError(FormatError):
    """A worker lacks a file, or has another by its name. Skipping bad records does not cover it."""


class DistantFile(File):
    """Stands for a file in a process that does not read it. It pickles; `open` gives the bytes.

    `size` is that of the stored file, and 0 where that is not known. If `is_divisible`, a range of
    it can be read without fetching or decompressing the rest.
    """

    def __init__(
        self, name: str, location: str, size: int, format: str | None, is_divisible: bool
    ) -> None:
        self.name, self.location, self.size = name, location, size
        self.format, self.is_divisible = format, is_divisible
        self.identity = location, size, 0

    def open(self, rejects: Rejects) -> File:
        opened = self.opened(rejects)
        if opened is None:
            raise self.unseen("a worker finds it empty")
        return opened.file

    def opened(self, rejects: Rejects, at_least: int | None = None) -> Opened | None:
        """The file here, decompressed wholly or for `at_least` bytes; None if it is empty."""
        format = None if self.format is None else registry.get_format(self.format)
        if not is_url(self.location):
            self._check_path()
            return open_input(_Moved(self.name, self.location), format, rejects, at_least)
        try:
            [found] = find_inputs(self.location)
            opened = open_input(found, format, rejects, at_least)
        except FormatError as error:
            if error.__cause__ is None:
                raise
            raise self.unseen(f"on a worker, {error.reason}") from error
        if opened and self.size and found.is_complete and not found.compression:
            self._check_size(opened.file.size)
        return opened

    def own(self, options: ReadOptions) -> ReadOptions:
        """The options without the settings of other formats."""
        return options_for(registry.get_format(self.format or ""), options)

    def _check_path(self) -> None:
        try:
            with open(self.location, "rb") as stream:
                size = os.fstat(stream.fileno()).st_size
        except OSError as error:
            reason = f"a worker cannot open it at {self.location}: {error.strerror}"
            raise self.unseen(reason) from error
        self._check_size(size)

    def _check_size(self, size: int) -> None:
        if size != self.size:
            raise self.unseen(
                f"a worker sees another file by this name, of {size:,} bytes and not "
                f"{self.size:,}; was it changed after it was opened?"
            )

    def unseen(self, reason: str) -> UnseenFileError:
        return UnseenFileError(self.name, reason, detail=_SAME_PATH)


class _Moved(Input):
    """A local input whose name need not lead to it from this process's working folder."""

    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, lambda: open(path, "rb"))  # noqa: SIM115
        self._path = path

    def file(self, at_least: int | None = None) -> File:
        file = File(self._path, self.name)
        return super().file(at_least) if detect_compression(file.read(0, HEAD_BYTES)) else file


def location_of(found: Input) -> str | None:
    """The absolute path or the URL by which any process can open an input, if there is one."""
    if found._stream is not None:
        return found.name if is_url(found.name) else None
    path = os.path.abspath(found.name)
    if path.startswith(
        ("/dev/", "/proc/")
    ):  # such as /dev/stdin, which each process has its own of
        path = os.path.realpath(path)
    return path if os.path.isfile(path) else None


def distant_file(opened: Opened, location: str | None) -> DistantFile:
    """What another process needs to open a file that this one has opened."""
    found, file, format = opened
    if isinstance(file, DistantFile):
        return file
    if location is None:
        raise unshared(found.name)
    is_copy = isinstance(file, SpooledFile)
    if is_url(location):
        size = 0 if found.compression else file.size
    else:
        with reading_errors(found.name):
            status = os.stat(location)
        size = status.st_size
        if not is_copy and (size, status.st_mtime_ns) != file.identity[1:]:
            raise FormatError(file.name, "the file has changed since it was opened; open it again")
    return DistantFile(found.name, location, size, format.name, not is_copy)


def unshared(name: str) -> SchemaError:
    return SchemaError(
        f"{name} is a stream, which only this process can read; save it as a file that the "
        "workers can open, or run without a cluster"
    )


class Outcome(NamedTuple, Generic[R]):
    """What came of some work on a file: a result or an error, and the records it skipped."""

    result: R | None
    error: TabularError | None
    rejects: list[Reject]

    def taken(self, rejects: Rejects) -> R:
        """The result, as if the work had been done here."""
        rejects.extend(self.rejects)
        if self.error:
            raise self.error
        return cast(R, self.result)


def on_files(
    spread: Spread,
    work: Callable[[File, ReadOptions, T], R],
    tasks: Sequence[tuple[DistantFile, T]],
    options: ReadOptions,
) -> list[Outcome[R]]:
    """`work` on each file, wherever `spread` runs it. Only an `UnseenFileError` is raised."""
    if not tasks:
        return []
    outcomes: list[Outcome[R]] = spread(partial(_attempt, work, detached(options)), list(tasks))
    for outcome in outcomes:
        if isinstance(outcome.error, UnseenFileError):
            raise outcome.error
    return outcomes


def detached(options: ReadOptions) -> ReadOptions:
    """The options with a list of rejects of their own."""
    return replace(options, rejects=Rejects(options.rejects.skipping))


def _attempt(
    work: Callable[[File, ReadOptions, T], R], options: ReadOptions, task: tuple[DistantFile, T]
) -> Outcome[R]:
    (file, argument), options = task, detached(options)
    try:
        result = work(file.open(options.rejects), file.own(options), argument)
    except TabularError as error:
        return Outcome(None, error, options.rejects.listed())
    return Outcome(result, None, options.rejects.listed())
