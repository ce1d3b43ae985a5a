"""`WorkerFile`: a picklable handle of a file that a worker opens, and calls on such files."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar, cast

from tabular.errors import FormatError, SchemaError, TabularError
from tabular.formats import registry
from tabular.formats.protocol import Format, ReadOptions, WorkerMap
from tabular.formats.rejects import Reject, Rejects
from tabular.formats.scan.open_inputs import (
    Opened,
    accepted,
    open_input,
    options_for,
    wanted_inputs,
)
from tabular.formats.storage.file import HEAD_BYTES, AccessError, File
from tabular.formats.storage.sources import Input

T = TypeVar("T")
R = TypeVar("R")

_SAME_FILE = "Every worker needs the same file at the same path: use a shared folder, or a URL."
# Where there are more files than this, several share a task.
_MOST_TASKS = 512


class WorkerFile(File):
    """Stands for a file in a process that does not read it. It pickles; `open` gives the bytes.

    `size` is that of the stored file, or 1 where that is not known. If `is_splittable`, a range of
    it can be read without fetching or decompressing the rest.
    """

    is_readable_here = False

    def __init__(self, found: Input, format: str | None, is_splittable: bool) -> None:
        if not found.is_shareable:
            raise SchemaError(
                f"{found.name} is a stream, which only this process can read; save it as a file "
                "that the workers can open, or run without a cluster"
            )
        self.name, self.format, self.is_splittable = found.name, format, is_splittable
        self.is_sized = found.stored is not None
        self.size = found.stored.size if found.stored else 1
        self.identity = found.stored.identity if found.stored else (found.name, 0, 0)
        self._input = copy(found)
        self._was_sent = False

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_was_sent": True}

    @property
    def path(self) -> Path:
        raise AssertionError(f"{self.name} is to be read by another process")

    def open(self, rejects: Rejects) -> File:
        opened = self.opened(rejects)
        return opened.file if opened else copy(self._input).file()

    def opened(self, rejects: Rejects, at_least: int | None = None) -> Opened | None:
        """The file here, or None if it is empty. A decompressed copy goes with the result."""
        found = copy(self._input)
        for stored in found.stored.members if found.stored else ():
            try:
                stored.check_unchanged()
            except AccessError as error:
                raise self._unseen(stored, error) if self._was_sent else error from None
        format = None if self.format is None else registry.get_format(self.format)
        return open_input(found, format, rejects, at_least)

    def own(self, options: ReadOptions) -> ReadOptions:
        """The options without the settings of other formats."""
        return options_for(registry.get_format(self.format), options) if self.format else options

    def _unseen(self, stored: File, error: AccessError) -> AccessError:
        reason = f"on a worker, {error.reason}"
        if not stored.url:
            try:
                size = stored.path.stat().st_size
            except OSError as cause:
                reason = f"a worker cannot see it at {stored.path}: {cause.strerror}"
            else:
                reason = f"a worker sees another file at {stored.path}, " + (
                    "with another time of modification"
                    if size == stored.size
                    else f"of {size:,} bytes and not {stored.size:,}"
                )
        return AccessError(stored.name, reason, detail=_SAME_FILE)


def worker_file_of(opened: Opened) -> WorkerFile:
    """What another process needs to open a file that this one has opened."""
    found, file, format = opened
    if isinstance(file, WorkerFile):
        return file
    return WorkerFile(found, format.name, is_splittable=file is found.stored)


def identify_inputs(
    inputs: Sequence[Input], format: Format | None, rejects: Rejects, worker_map: WorkerMap
) -> list[Opened]:
    """As `open_inputs`, but it reads only starts, through `worker_map`, and gives worker files."""
    inputs = wanted_inputs(inputs, format)
    files = [WorkerFile(found, format.name if format else None, False) for found in inputs]
    answers = _in_batches(worker_map, partial(_identify, rejects.skipping), files)
    outcomes: list[Opened | FormatError | None] = []
    for found, answer in zip(inputs, answers, strict=True):
        if not isinstance(answer, tuple):
            outcomes.append(answer)
            continue
        name, found.compression, found.version, is_splittable = answer
        file = WorkerFile(found, name, is_splittable)
        outcomes.append(Opened(found, file, registry.get_format(name)))
    return accepted(inputs, outcomes, format, rejects)


def _identify(
    skipping: bool, file: WorkerFile
) -> tuple[str, str | None, dict[str, str], bool] | FormatError | None:
    # Damage to the compression, further on, may be what makes the start unrecognisable.
    for at_least in HEAD_BYTES, None:
        try:
            opened = file.opened(Rejects(skipping), at_least)
        except FormatError as error:
            fault = error
            if isinstance(error.__cause__, OSError):  # a cause is lost in pickling
                return AccessError(error.path, error.reason, detail=error.detail)
        else:
            break
    else:
        return fault
    if opened is None:
        return None
    found = opened.input
    if "time" in found.version:  # which may change though the bytes do not, so take their digest
        found.file()
    return opened.format.name, found.compression, found.version, opened.file is found.stored


def _in_batches(worker_map: WorkerMap, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    if not items:
        return []
    size = -(-len(items) // _MOST_TASKS)
    batches = [items[k : k + size] for k in range(0, len(items), size)]
    return [result for done in worker_map(partial(_each, function), batches) for result in done]


def _each(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    return list(map(function, items))


class FileOutcome(NamedTuple, Generic[R]):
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
    worker_map: WorkerMap,
    work: Callable[[File, ReadOptions, T], R],
    tasks: Sequence[tuple[WorkerFile, T]],
    options: ReadOptions,
) -> list[FileOutcome[R]]:
    """`work` on each file, wherever `worker_map` runs it. Only an `AccessError` is raised."""
    outcomes = _in_batches(worker_map, partial(_attempt, work, detached(options)), tasks)
    for outcome in outcomes:
        if isinstance(outcome.error, AccessError):
            raise outcome.error
    return outcomes


def detached(options: ReadOptions) -> ReadOptions:
    """The options with a list of rejects of their own."""
    return replace(options, rejects=Rejects(options.rejects.skipping), workers=None)


def _attempt(
    work: Callable[[File, ReadOptions, T], R], options: ReadOptions, task: tuple[WorkerFile, T]
) -> FileOutcome[R]:
    (file, argument), options = task, detached(options)
    try:
        result = work(file.open(options.rejects), file.own(options), argument)
    except TabularError as error:
        return FileOutcome(None, error, options.rejects.listed())
    return FileOutcome(result, None, options.rejects.listed())
