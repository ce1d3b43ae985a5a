"""Fixed-width columns: in a table that is lined up, a word's place says whose cell it is."""

from __future__ import annotations

import numpy as np

from tabular.jit import Array, i64, kernel
from tabular.memory.workspace import Workspace
from tabular_io.csv.scanner.tokeniser import MISALIGNED, NOWHERE, CsvRecords, Dialect


def place_cells(data: Array, words: CsvRecords, dialect: Dialect, space: Workspace) -> CsvRecords:
    """The records with an empty cell in each gap. One that does not line up keeps its words."""
    room = int(words.firsts[-1]) + len(words.flaws) * (len(dialect.edges) + 1)
    firsts, before, after = (space.working(n, np.uint32) for n in (len(words.firsts), room, room))
    placed = words._replace(firsts=firsts, before=before, after=after)
    _place(data, words, np.array(dialect.edges, np.int64), dialect.has_phrases, placed)
    return placed


@kernel
def _place(
    data: Array, words: CsvRecords, edges: Array, has_phrases: bool, out: CsvRecords
) -> None:
    width, cell = len(edges) + 1, 0
    for record in range(len(words.flaws)):
        first, last = i64(words.firsts[record]), i64(words.firsts[record + 1])
        out.firsts[record] = cell
        if not words.flaws[record] and (has_phrases or last - first != width):
            if _place_record(data, words, record, edges, has_phrases, out):
                cell += width
                continue
            if last - first < width:
                words.flaws[record] = MISALIGNED
        for word in range(first, last):
            out.before[cell], out.after[cell] = words.before[word], words.after[word]
            cell += 1
    out.firsts[len(words.flaws)] = cell


@kernel
def _place_record(
    data: Array, words: CsvRecords, record: int, edges: Array, has_phrases: bool, out: CsvRecords
) -> bool:
    cell = i64(out.firsts[record])
    for k in range(len(edges) + 1):
        out.before[cell + k], out.after[cell + k] = NOWHERE, NOWHERE + 1
    position, characters, column, taken = i64(words.starts[record]), 0, 0, -1
    for word in range(i64(words.firsts[record]), i64(words.firsts[record + 1])):
        before, after = i64(words.before[word]), i64(words.after[word])
        while position < (before + after) // 2:
            position += 1
            characters += i64(data[position] & 0xC0 != 0x80)
        while column < len(edges) and characters >= edges[column]:
            column += 1
        if column != taken:
            out.before[cell + column] = before
        elif not has_phrases or before != out.after[cell + column]:
            return False
        out.after[cell + column], taken = after, column
    return True
