"""`JsonBlock`: parses one split onto a tape, to the end of its last record and past bad ones."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tabular.errors import LimitError
from tabular.formats.limits import Limits
from tabular.formats.scan.record_scanner import Boundary, RecordSplit
from tabular.memory.workspace import Workspace
from tabular.text.parsing.json_tokens import ARRAY, OBJECT, PADDING, Fault
from tabular.thresholds import thresholds
from tabular_io.json.scanner import bad_records, path_tree
from tabular_io.json.scanner.found_values import FoundTree
from tabular_io.json.scanner.tape_parser import END, ENTRY, LEVEL, START, TAG, Stop, rewind, walk
from tabular_io.json.scanner.walk_plan import WalkPlan
from tabular_io.json.sniffer.json_source import JsonSource

# A token that was cut by the end of the buffer fails no further than this from that end.
_LONGEST_CUT_TOKEN = 16
_LARGEST_BUFFER = (1 << 32) - 2 * PADDING  # the tape's positions are uint32
# Python builds, compares and prints types by recursion.
_DEEPEST = 4096


class WrongGuess(Exception):
    """A walk from a guessed place met something that would be costly to go on with."""


class _Halt(NamedTuple):
    """The result of `walk`."""

    status: int
    position: int
    level: int
    used: int
    record_start: int
    record_used: int


class JsonBlock:
    """The values in a split. `following` is where the next record is, or None after the last.

    Unless `skipping`, the walk ends at the first of `damaged`.
    """

    def __init__(
        self,
        source: JsonSource,
        plan: WalkPlan,
        split: RecordSplit,
        limits: Limits,
        skipping: bool,
        workspace: Workspace,
        guessed: bool = False,
    ) -> None:
        self.source, self.base = source, split.start.offset
        self.damaged: list[bad_records.Damage] = []
        #: Rows that turn out, when columns are built, not to suit the declared types.
        self.misfits: list[bad_records.Damage] = []
        self._plan, self._stop, self._limits = plan, split.stop, limits
        self._skipping, self._guessed, self._workspace = skipping, guessed, workspace
        self.data, self._size = np.zeros(PADDING, np.uint8), 0
        self._read(split.stop - self.base + thresholds.json_read_ahead_bytes)
        self._tree = plan.tree.copy()
        self._tape = workspace.working(ENTRY * (self._size // 6 + 16), np.uint32)
        self._used = ENTRY
        levels = max(min(limits.nesting, _DEEPEST) + 1, len(plan.stack) // LEVEL)
        self._stack = np.empty(LEVEL * levels, np.int64)
        self.following = self._walk(split.start)
        self._check_columns(min(split.stop - self.base, self._size))
        self.found = FoundTree(
            self.data, self._tree, self._tape[: self._used], plan.rows, workspace
        )
        if self._size > limits.record_bytes:
            self._check_record_sizes()

    def _read(self, size: int) -> None:
        """Have the buffer hold this many bytes, or all that are left."""
        size = min(size, self.source.size - self.base, _LARGEST_BUFFER)
        data = self._workspace.input(size + PADDING)
        data[: self._size], data[size:] = self.data[: self._size], 0
        self.source.read_into(self.base + self._size, data[self._size : size])
        self.data, self._size = data, size

    def _walk(self, start: Boundary) -> Boundary | None:
        plan = self._plan
        place: Boundary | None = start
        while place and place.offset < min(self._stop, self.source.size):
            self._stack[: len(plan.stack)] = plan.stack
            level = len(plan.stack) - LEVEL if place.in_array else 0
            first, stop = place.offset - self.base, self._stop - self.base
            state = self._tree, self._stack, level, self._tape, self._used
            halt = _Halt._make(walk(self.data, first, stop, plan.route, *state))
            if halt.record_start >= 0:
                place = Boundary(self.base + halt.record_start, plan.in_array)
            place = self._go_on(halt, place)
        return place if place and place.offset < self.source.size else None

    def _go_on(self, halt: _Halt, record: Boundary) -> Boundary | None:
        """Where to walk from next, given the latest record."""
        if halt.status == Stop.PAUSED:
            self._used = halt.used
            return record
        if halt.status == Stop.TOO_DEEP:
            where = self.source.where(self.base + halt.position)
            self._limits.check("nesting", halt.level // LEVEL, where)
            raise LimitError(f"{where}: more than {_DEEPEST} levels of nesting cannot be read")
        is_cut = self.base + self._size < self.source.size
        if halt.status == Stop.TAPE_FULL:
            self._rewind(halt)
            tape = self._workspace.working(4 * len(self._tape), np.uint32)
            tape[: self._used], self._tape = self._tape[: self._used], tape
        elif halt.status == Stop.TREE_FULL:
            self._rewind(halt)
            self._check_columns(halt.position)
            self._tree = self._tree.grown(self.base + halt.position - record.offset)
        elif is_cut and halt.position + _LONGEST_CUT_TOKEN >= self._size:
            self._rewind(halt)
            self._read_on(record.offset)
        elif halt.status == Stop.FINISHED:
            self._used = halt.used
            return None
        else:
            return self._pass_damage(halt, record)
        return record

    def _rewind(self, halt: _Halt) -> None:
        if halt.used > halt.record_used:
            rewind(self._tree.nodes, self._tape, halt.record_used, halt.used)
        self._used = halt.record_used

    def _check_columns(self, position: int) -> None:
        nodes = self._tree.rows()
        if len(nodes) <= self._limits.columns:
            return
        is_column = (nodes[:, path_tree.RULE] & path_tree.RECORD != 0) & (
            nodes[:, path_tree.NAME_SIZE] >= 0
        )
        if (count := int(np.count_nonzero(is_column))) > self._limits.columns:
            check_columns(self._limits, count, self.source.where(self.base + position))

    def _read_on(self, record: int) -> None:
        so_far = self.base + self._size - record
        margin = thresholds.json_read_ahead_bytes
        if self._guessed and so_far > max(self._stop - self.base, margin):
            raise WrongGuess
        longest = self._limits.record_bytes + margin
        if so_far > min(longest, _LARGEST_BUFFER // 8 * 7):
            where = self.source.where(record)
            self._limits.check("record_bytes", so_far, where)
            raise LimitError(f"{where}: a JSON record this near to 4 GiB cannot be read")
        self._read(record - self.base + min(8 * so_far, longest) + margin)

    def _check_record_sizes(self) -> None:
        rows = self.found.rows.cells.reshape(-1, ENTRY)
        sizes = rows[:, END] - rows[:, START]
        for row in np.flatnonzero(sizes > self._limits.record_bytes)[:1]:
            where = self.source.where(self.base + int(rows[row, START]))
            self._limits.check("record_bytes", int(sizes[row]), where)

    def _pass_damage(self, halt: _Halt, record: Boundary) -> Boundary | None:
        source, plan, offset = self.source, self._plan, self.base + halt.position
        if self._guessed and (plan.in_array or not self._skipping):
            raise WrongGuess
        among_rows = plan.in_array and halt.level == len(plan.stack) - LEVEL
        among_rows = among_rows and self._stack[halt.level] == plan.stack[-LEVEL]
        if self._is_whole(halt, among_rows):
            self._used, start, inside = halt.used, offset, among_rows
        else:
            self._rewind(halt)
            start, inside = record
        if inside and not self._skipping:
            end = following = offset + 1
        elif inside:
            end, following = bad_records.next_item(source, start)
        else:
            end = following = bad_records.next_line(source, start)
        data = source.read(start, end - start).rstrip()
        blame = bad_records.describe(source, Fault(halt.status), offset, data, start)
        good = int(self._tree.nodes[plan.rows + path_tree.COUNT])
        self.damaged.append(bad_records.Damage(*blame, data, len(self.damaged) + good))
        return Boundary(following, inside) if self._skipping else None

    def _is_whole(self, halt: _Halt, among_rows: bool) -> bool:
        """Whether the fault lies outside any record."""
        if halt.record_start < 0:
            return True
        if halt.used == halt.record_used or self._plan.route.record != self._plan.rows:
            return False
        entry = self._tape[halt.record_used :]
        # A number with something odd after it may be only the start of what was meant.
        is_doubtful = among_rows and halt.status == Fault.ARRAY_NOT_CLOSED
        return bool(entry[END] and (entry[TAG] & (OBJECT | ARRAY) or not is_doubtful))


def check_columns(limits: Limits, count: int, where: str) -> None:
    """`limits.check`, with the likely remedy."""
    try:
        limits.check("columns", count, where)
    except LimitError as error:
        raise LimitError(f"{error}\n{KEYS_AS_DATA}") from None


KEYS_AS_DATA = (
    "If an object's keys are data, read it as a map: schema={'name': tb.Map(tb.string, ...)}."
)
