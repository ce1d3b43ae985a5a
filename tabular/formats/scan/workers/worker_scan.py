"""The record scanner on a cluster: workers take the ranges of large files, all at once.

Each worker guesses where its range starts. The client then runs the usual driver over their
answers, and sends a range out again where a guess proves wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from tabular.errors import FormatError
from tabular.formats.protocol import ReadOptions, WorkerMap
from tabular.formats.scan.record_scanner import (
    Boundary,
    Loaded,
    RecordScanner,
    RecordSplit,
    SniffingDisproved,
    Visit,
    byte_ranges,
    scan_records,
)
from tabular.formats.scan.record_table import Pass, RecordFile, Survey
from tabular.formats.scan.workers.worker_file import FileOutcome, WorkerFile, on_files
from tabular.formats.storage.file import File
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds

R = TypeVar("R")
_Reader = RecordFile[Any]
_Opener = Callable[[File, ReadOptions], _Reader]

_FEWEST_RANGES = 32


class _FilePass(NamedTuple):
    """A pass over one file, as a worker is told of it."""

    open_file: _Opener
    work: Pass[Any]
    header: Any

    def open(self, file: File, options: ReadOptions) -> _Reader:
        reader = self.open_file(file, options)
        if self.header is not None:
            reader.import_header(self.header)
        return reader


class _Start(NamedTuple):
    """A file's header, and its survey or else the extent that is left to be scanned by ranges."""

    header: Any
    found: Survey[Any] | RecordSplit


class WorkerPasses(NamedTuple):
    """The `Workers` of a `map` that runs in other processes."""

    worker_map: WorkerMap
    options: ReadOptions

    def run_pass(
        self, open_file: _Opener, work: Pass[Any], readers: Sequence[_Reader], is_first: bool
    ) -> list[Survey[Any] | FormatError]:
        """Each file's survey or, when skipping, why it has none. The readers get their headers."""
        worker_map, options = self
        files = [cast(WorkerFile, reader.file) for reader in readers]
        least, most = thresholds.worker_split_bytes
        size = min(max(sum(file.size for file in files) // _FEWEST_RANGES, least), most)
        jobs = [
            _FilePass(open_file, work, None if is_first else r.export_header()) for r in readers
        ]
        tasks = [
            (file, (job, file.is_splittable and file.size > size))
            for file, job in zip(files, jobs, strict=True)
        ]
        starts = on_files(worker_map, _start_file, tasks, options)
        scanners = {
            k: _WorkerScanner(
                files[k], jobs[k]._replace(header=start.header), start.found, size, self
            )
            for k, (start, _, _) in enumerate(starts)
            if start and isinstance(start.found, RecordSplit)
        }
        ranges = [(scanner, each) for scanner in scanners.values() for each in scanner.ranges]
        guesses = on_files(
            worker_map, _scan_range, [(s.file, (s.job, *each)) for s, each in ranges], options
        )
        for (scanner, (_, stop)), guess in zip(ranges, guesses, strict=True):
            scanner.guesses[stop] = guess

        def finish(k: int) -> Survey[Any]:
            header, found = starts[k].taken(options.rejects)
            if k in scanners:
                try:
                    found = scanners[k].merged()
                except SniffingDisproved:  # one worker can start the file again as often as it must
                    [whole] = on_files(
                        worker_map, _start_file, [(files[k], (jobs[k], False))], options
                    )
                    header, found = whole.taken(options.rejects)
            readers[k].import_header(header)
            return cast(Survey[Any], found)

        return [options.rejects.attempt(partial(finish, k)) for k in range(len(readers))]

    def call(self, open_file: _Opener, work: Callable[[Any], R], reader: _Reader) -> R:
        task = cast(WorkerFile, reader.file), (open_file, work)
        return on_files(self.worker_map, _call, [task], self.options)[0].taken(self.options.rejects)


def _call(file: File, options: ReadOptions, task: tuple[_Opener, Callable[[Any], R]]) -> R:
    open_file, work = task
    return work(open_file(file, options))


def _start_file(file: File, options: ReadOptions, task: tuple[_FilePass, bool]) -> _Start:
    job, is_large = task
    reader = job.open(file, options)
    if is_large:
        header, scanner = reader.export_header(), reader.scanner()
        if reader.is_splittable and scanner.start.offset < scanner.stop:
            return _Start(header, RecordSplit(scanner.start, scanner.stop))
    survey = job.work(reader, None)
    return _Start(reader.export_header(), survey)


def _scan_range(
    file: File, options: ReadOptions, task: tuple[_FilePass, RecordSplit | int, int]
) -> Survey[Any] | None:
    """The survey from a known start, or from a guess after an offset; None if it is of no use."""
    job, start, stop = task
    reader = job.open(file, options)
    scanner = reader.scanner()
    stop = scanner.align(stop) if stop < scanner.stop else stop
    if isinstance(start, int):
        if (guess := scanner.find_boundary(start, stop)) is None or guess.offset >= stop:
            return None
        start = RecordSplit(guess, stop)
    try:
        return job.work(reader, start._replace(stop=stop))
    except SniffingDisproved:
        return None


class _WorkerScanner(RecordScanner[FileOutcome[Any]]):
    """A scanner whose blocks are the workers' surveys of whole ranges."""

    def __init__(
        self,
        file: WorkerFile,
        job: _FilePass,
        extent: RecordSplit,
        size: int,
        workers: WorkerPasses,
    ) -> None:
        self.file, self.job, (self._worker_map, self._options) = file, job, workers
        self.start, self.stop, self.split_bytes = extent.start, extent.stop, size
        first, *others = byte_ranges(self.start.offset, self.stop, size)
        self.ranges: list[tuple[RecordSplit | int, int]] = [(extent, first[1]), *others]
        #: By the stop of each range, what came of the first attempt at it.
        self.guesses: dict[int, FileOutcome[Any]] = {}

    def merged(self) -> Survey[Any]:
        first, *others = (x.result for x in scan_records([self], self._take, on_threads=False))
        for survey, shift in others:
            first[0].extend(survey, shift)
        return first[0]

    def find_boundary(self, offset: int, stop: int) -> Boundary | None:
        survey = self.guesses[stop].result
        return survey.splits[0].start if survey else None

    def load(
        self, split: RecordSplit, space: Workspace, is_guess: bool = False
    ) -> Loaded[FileOutcome[Any]]:
        outcome = self.guesses[split.stop]
        if not is_guess and split.start != self.start:
            task = self.file, (self.job, split, split.stop)
            [outcome] = on_files(self._worker_map, _scan_range, [task], self._options)
        if outcome.result is None:
            outcome.taken(self._options.rejects)
            raise SniffingDisproved
        return Loaded(outcome, split.start, outcome.result.following, outcome.result.rows)

    def _take(self, visit: Visit[FileOutcome[Any]]) -> tuple[Survey[Any], int]:
        """A range's survey, and by how much a guess numbered its records too low."""
        survey = cast(Survey[Any], visit.block.result)
        shift = visit.split.before - survey.splits[0].before
        self._options.rejects.extend(
            reject._replace(record=reject.record and reject.record + shift)
            for reject in visit.block.rejects
        )
        return survey, shift
