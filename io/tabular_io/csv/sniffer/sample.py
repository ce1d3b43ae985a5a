"""The first rows of a file under one dialect, for sniffing."""

from __future__ import annotations

import numpy as np

from tabular.caching import cached_property
from tabular.memory.workspace import Workspace
from tabular_io.csv.scanner.tokeniser import MARGIN, SPACE, Dialect, fill_margins, split_records
from tabular_io.csv.sniffer.cell_shapes import kind_of

_ROWS = 100
# Judging more columns than this costs time and changes no verdict.
_JUDGED_COLUMNS = 100


class Row:
    """One record. `start` and `end` count from the start of the sample."""

    def __init__(
        self, data: bytes, start: int, end: int, before: list[int], after: list[int], broken: bool
    ) -> None:
        self._data, self._before, self._after = data, before, after
        self.start, self.end, self.broken = start - MARGIN, end - MARGIN, broken
        self.width = len(before)
        self.is_comment = data[start] == ord("#")

    def cell(self, column: int) -> str:
        """The text of a cell, without the spaces around it."""
        raw = self._data[self._before[column] + 1 : self._after[column]]
        return raw.decode(errors="replace").strip()

    def kind(self, column: int) -> str | None:
        return kind_of(self.cell(column)) if column < self.width else None

    def quoted(self, quote: bytes) -> list[bool]:
        """For each cell, whether it is in these quotes."""
        return [self._data[position : position + 1] == quote for position in self._before]

    @cached_property
    def cells(self) -> list[str]:
        return [self.cell(column) for column in range(self.width)]

    @cached_property
    def reach(self) -> int:
        """The number of cells up to the last that holds something."""
        reach = self.width
        while reach and not self.cell(reach - 1):
            reach -= 1
        return reach

    @cached_property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @cached_property
    def kinds(self) -> list[str | None]:
        return [self.kind(column) for column in range(min(self.width, _JUDGED_COLUMNS))]

    @property
    def is_spaced(self) -> bool:
        """Whether a space follows each separator, as it follows the commas of a sentence."""
        starts = self._before[1:]
        return bool(starts) and all(self._data[at + 1] == SPACE for at in starts)

    @property
    def typed(self) -> int:
        """The number of cells that look like something other than text."""
        return sum(kind not in (None, "text") for kind in self.kinds)


def sample_rows(text: bytes, at_end: bool, dialect: Dialect) -> list[Row]:
    """The first whole records of `text`, blank ones included."""
    data = np.empty(len(text) + 2 * MARGIN, np.uint8)
    data[MARGIN:-MARGIN] = np.frombuffer(text, np.uint8)
    fill_margins(data)
    with (space := Workspace()).scope():
        records, _ = split_records(data, MARGIN, len(data) - MARGIN, at_end, dialect, space, _ROWS)
        starts, firsts = records.starts.tolist(), records.firsts.tolist()
        before, after = (bounds[: firsts[-1]].tolist() for bounds in records[3:])
        unescaped, rows = data.tobytes(), []
        for k, flaw in enumerate(records.flaws.tolist()):
            cells = slice(firsts[k], firsts[k + 1])
            row = Row(unescaped, starts[k], starts[k + 1], before[cells], after[cells], flaw > 0)
            rows.append(row)
    return rows
