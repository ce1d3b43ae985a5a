"""Some rows of a file under one dialect, for sniffing."""

from __future__ import annotations

import numpy as np

from tabular.memory.workspace import Workspace
from tabular_io.csv.scanner.tokeniser import (
    COMMENT,
    MARGIN,
    MISALIGNED,
    SPACE,
    Dialect,
    fill_margins,
    split_records,
)
from tabular_io.table_finder import Row

SAMPLE_ROWS = 100
_QUOTE = ord('"')


class Record(Row):
    """`start` and `end` count from the start of the sample."""

    def __init__(
        self, data: bytes, start: int, end: int, before: list[int], after: list[int], broken: bool
    ) -> None:
        self._data, self._before, self._after = data, before, after
        self.start, self.end, self.broken = start - MARGIN, end - MARGIN, broken
        self.width = len(before)
        # In most rows, the last byte of the last cell settles the reach.
        if after[-1] - 1 > before[-1] and SPACE < data[after[-1] - 1] < 0x80:
            self.reach = self.width

    def cell(self, column: int) -> str:
        raw = self._data[self._before[column] + 1 : self._after[column]]
        return raw.decode(errors="replace").strip()

    def is_quoted(self, column: int) -> bool:
        return self._data[self._before[column]] == _QUOTE

    def quoted(self, quote: bytes) -> list[bool]:
        """For each cell, whether it is in these quotes."""
        return [self._data[position : position + 1] == quote for position in self._before]

    def is_misquoted(self, quote: bytes) -> bool:
        """Whether some cell starts with a quote that does not go round all of it."""
        bare = (at for at in self._before if self._data[at : at + 1] != quote)
        return self.broken or any(self._data[at + 1 : at + 2] == quote for at in bare)

    @property
    def is_spaced(self) -> bool:
        starts = self._before[1:]
        return bool(starts) and all(self._data[at + 1] == SPACE for at in starts)


def sample_rows(
    text: bytes, at_end: bool, dialect: Dialect, most: int = SAMPLE_ROWS
) -> list[Record]:
    """The first whole records of `text`, blank ones included, but not the dialect's comments."""
    data = np.empty(len(text) + 2 * MARGIN, np.uint8)
    data[MARGIN:-MARGIN] = np.frombuffer(text, np.uint8)
    fill_margins(data)
    with (space := Workspace()).scope():
        records, _ = split_records(data, MARGIN, len(data) - MARGIN, at_end, dialect, space, most)
        starts, firsts = records.starts.tolist(), records.firsts.tolist()
        before, after = (bounds[: firsts[-1]].tolist() for bounds in records[3:])
        unescaped, rows = data.tobytes(), []
        for k, flaw in enumerate(records.flaws.tolist()):
            if flaw != COMMENT:
                cells, broken = slice(firsts[k], firsts[k + 1]), flaw > MISALIGNED
                row = Record(
                    unescaped, starts[k], starts[k + 1], before[cells], after[cells], broken
                )
                if dialect.comment is None and unescaped[starts[k]] == ord("#"):
                    # As in `#,Time,Depth`, the mark by itself may name a column.
                    is_name = row.cell(0) == "#" and row.reach > 1
                    row.is_comment = not is_name or dialect.separator.isspace()
                rows.append(row)
    return rows
