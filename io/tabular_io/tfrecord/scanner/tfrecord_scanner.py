"""Reading a file as blocks of whole, checked records."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tabular.errors import FormatError
from tabular.formats.limits import check_fits_memory
from tabular.formats.protocol import ReadOptions
from tabular.formats.rejects import Rejects
from tabular.formats.scan.record_scanner import Boundary, Loaded, RecordScanner, RecordSplit
from tabular.formats.storage.file import File
from tabular.jit import Array
from tabular.memory.workspace import Workspace
from tabular.thresholds import thresholds
from tabular_io.tfrecord.scanner.checksums import FOOTER_BYTES, HEADER_BYTES
from tabular_io.tfrecord.scanner.framing import PADDING, Frames, Halt, find_records
from tabular_io.tfrecord.scanner.salvage import end_of_damage, next_header

_FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
_LONGEST_REJECT = 1 << 24
# Without a bound, searching bad records within bad records could take quadratic time.
_MOST_OVERLAPS = 6
_SKIP_HINT = 'on_error="skip" keeps the other records.'


@dataclass(frozen=True)
class TfrecordBlock:
    """Records in memory: `data[:size]` starts where the split does, and as much again is spare.

    `end` is the offset of the next record. `count` includes the records that were skipped.
    """

    file: File
    split: RecordSplit
    end: int
    count: int
    data: Array
    size: int
    records: Frames
    options: ReadOptions
    workspace: Workspace

    def __len__(self) -> int:
        return len(self.records.starts)

    def select(self, rows: Array | slice) -> TfrecordBlock:
        return replace(self, records=Frames(*(array[rows] for array in self.records)))

    def place(self, row: int) -> tuple[int, int]:
        """The number and the offset of a record."""
        offset = self.split.start.offset + int(self.records.starts[row]) - HEADER_BYTES
        return self.split.before + 1 + int(self.records.numbers[row]), offset

    def reject(self, row: int, reason: str, detail: str) -> None:
        """Raise for a record whose frame is sound, or list it as skipped."""
        record, offset = self.place(row)
        error = FormatError(self.file.name, reason, record=record, offset=offset, detail=detail)
        payload = self.data[self.records.starts[row] : self.records.stops[row]]
        self.options.rejects.add(error, payload[:_LONGEST_REJECT].tobytes())


def read_block(
    file: File, split: RecordSplit, options: ReadOptions, workspace: Workspace
) -> TfrecordBlock:
    """The records of a split. Those that fail a CRC go to the rejects."""
    return _BlockReader(file, split, options, workspace).read()


class _BlockReader:
    def __init__(
        self, file: File, split: RecordSplit, options: ReadOptions, workspace: Workspace
    ) -> None:
        self._file, self._split, self._start = file, split, split.start.offset
        self._options = options
        self._workspace = workspace
        self._data: Array = np.empty(0, np.uint8)
        self._size = 0
        self._checked_up_to = self._overlaps = 0

    def read(self) -> TfrecordBlock:
        stop = self._split.nbytes
        self._load(stop + thresholds.tfrecord_read_ahead_bytes)
        found = Frames(*self._workspace.working((3, stop // _FRAME_BYTES + 1), np.int64))
        longest = min(self._options.limits.record_bytes, self._file.size)
        position = count = skipped = 0
        while position < stop:
            halt, position, count = find_records(
                self._data, self._size, position, stop, longest, found, count, skipped
            )
            number = self._split.before + 1 + count + skipped
            if halt != Halt.DONE and (reason := self._diagnose(halt, position, number)):
                position = self._skip(halt, position, number, reason)
                skipped += 1
        extent = self._file, self._split, self._start + position, count + skipped
        records = Frames(*(array[:count] for array in found))
        return TfrecordBlock(
            *extent, self._data, self._size, records, self._options, self._workspace
        )

    def _load(self, size: int) -> None:
        """Have the first `size` bytes in memory, or as many as the file has."""
        size = min(size, self._file.size - self._start)
        if 2 * (size + PADDING) > len(self._data):
            if size > 16 * thresholds.tfrecord_split_bytes:
                check_fits_memory(2 * size, self._file.name)
            larger = self._workspace.input(
                2 * (size + min(size, thresholds.tfrecord_split_bytes) // 8 + PADDING)
            )
            larger[: self._size] = self._data[: self._size]
            self._data = larger
        self._file.read_into(self._start + self._size, self._data[self._size : size])
        self._size = size

    def _diagnose(self, halt: int, position: int, number: int) -> str | None:
        """What is wrong with a record; None if it only had to be loaded."""
        if halt == Halt.BAD_LENGTH:
            at_start = self._start + position == 0
            cause = "damaged, or not a TFRecord file" if at_start else "damaged"
            return f"the record's length fails its CRC check; the file is {cause}"
        if halt == Halt.BAD_PAYLOAD:
            return "the record's data fails its CRC check; the file is damaged"
        left = self._file.size - self._start - position
        if left < HEADER_BYTES:
            return f"the file is cut short: it ends in a record's header, after {left} of 12 bytes"
        length = self._length_at(position)
        if (needed := length + _FRAME_BYTES) > left:
            return (
                f"the file is cut short: the record needs {needed:,} bytes, but {left:,} are left"
            )
        where = f"{self._file.name}, record {number}, offset {self._start + position}"
        self._options.limits.check("record_bytes", length, where)
        self._load(position + needed)
        return None

    def _skip(self, halt: int, position: int, number: int, reason: str) -> int:
        file, offset = self._file, self._start + position
        error = FormatError(file.name, reason, record=number, offset=offset, detail=_SKIP_HINT)
        if not self._options.rejects.skipping:
            raise error
        end = self._resumption(halt, position)
        self._options.rejects.add(error, file.read(offset, min(end - offset, _LONGEST_REJECT)))
        return end - self._start

    def _resumption(self, halt: int, position: int) -> int:
        """The offset at which to go on after a bad record."""
        offset = self._start + position
        if halt == Halt.BAD_PAYLOAD:
            self._overlaps = self._overlaps + 1 if offset < self._checked_up_to else 0
            end = offset + self._length_at(position) + _FRAME_BYTES
            self._checked_up_to = max(self._checked_up_to, end)
            if self._overlaps > _MOST_OVERLAPS:
                return next_header(self._file, self._checked_up_to, self._file.size)
        return end_of_damage(self._file, offset)

    def _length_at(self, position: int) -> int:
        return int.from_bytes(self._data[position : position + 8].tobytes(), "little")


class TfrecordScanner(RecordScanner[TfrecordBlock]):
    """A guess is the first sound header. Splits are `scale` times the usual size."""

    def __init__(self, file: File, options: ReadOptions, scale: int = 1) -> None:
        self._file, self._options = file, options
        self.start, self.stop = Boundary(0), file.size
        self.split_bytes = scale * thresholds.tfrecord_split_bytes

    def find_boundary(self, offset: int, stop: int) -> Boundary | None:
        return Boundary(next_header(self._file, offset, stop))

    def load(
        self, split: RecordSplit, space: Workspace, is_guess: bool = False
    ) -> Loaded[TfrecordBlock]:
        options = replace(self._options, rejects=Rejects()) if is_guess else self._options
        block = read_block(self._file, split, options, space)
        following = Boundary(block.end) if block.end < self.stop else None
        return Loaded(block, split.start, following, block.count)

    def accept(self, block: TfrecordBlock, split: RecordSplit) -> TfrecordBlock:
        return replace(block, split=split, options=self._options)


def first_blocks(file: File, options: ReadOptions, rows: int) -> Iterator[TfrecordBlock]:
    """The first records that pass their CRCs. Damage after them goes unreported."""
    lenient = replace(options, rejects=Rejects(skipping=True))
    position, before, step = 0, 0, thresholds.tfrecord_read_ahead_bytes
    while rows > 0 and position < file.size:
        with (workspace := Workspace()).scope():
            split = RecordSplit(Boundary(position), min(position + step, file.size), before)
            block = read_block(file, split, lenient, workspace)
            if len(block) >= rows:
                split = split._replace(stop=block.place(rows - 1)[1] + 1)
            yield read_block(file, split, options, workspace)
        position, before, rows = block.end, before + block.count, rows - len(block)
        step = min(8 * step, thresholds.tfrecord_split_bytes)
