"""Finding the few cells that keep a column of numbers or dates as text, to warn of the first."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import closing

import numpy as np

from tabular.formats.scan.record_scanner import scan_records
from tabular.formats.storage.joined_file import JoinedFile
from tabular.memory.workspace import Workspace
from tabular_io.csv.convert import dispatch
from tabular_io.csv.convert.cell_loop import job_table, run_jobs
from tabular_io.csv.inference.stats import OddCell
from tabular_io.csv.reader import CsvFile
from tabular_io.csv.scanner.csv_scanner import CsvBlock
from tabular_io.line_counter import LineCounter


def find_odd_cells(reader: CsvFile, kinds: Mapping[int, str]) -> dict[int, OddCell | None]:
    """For each column, its first cell that is not of a kind; None if such cells are codes.

    The file is read only as far as the block that has it, which for most is the sample.
    """

    def search() -> dict[int, OddCell | None]:
        with (space := Workspace()).scope():
            found = _search_block(reader, reader.sample(space), kinds)
        if not (left := {column: kind for column, kind in kinds.items() if column not in found}):
            return found
        blocks = scan_records([reader.scanner()], lambda v: _search_block(reader, v.block, left))
        with closing(blocks):
            for split, _, more in blocks:
                for column in more.keys() - found:
                    cell = more[column]
                    found[column] = cell and cell._replace(others=cell.others + split.before)
                if len(found) == len(kinds):
                    break
        return found

    found = reader.retrying(search)
    return {c: (cell := found.get(c)) and _with_line(reader, cell) for c in kinds}


def _search_block(
    reader: CsvFile, block: CsvBlock, kinds: Mapping[int, str]
) -> dict[int, OddCell | None]:
    cells, task, found = block.cells, reader.new_prober().task(), dict[int, OddCell | None]()
    for column, kind in kinds.items():
        is_number = kind == "number"
        probe = dispatch.number_probe(reader.settings) if is_number else dispatch.datetime_probe()
        refused = np.zeros(cells.rows, np.int32)
        run_jobs(probe.method, cells, job_table([(column, 0, 0, probe.options)]), task, refused)
        if not len(rows := np.flatnonzero(refused)):
            continue
        texts = [cells.text(row, column).decode(errors="replace") for row in rows[:20].tolist()]
        own = slice(column, cells.rows * cells.stride, cells.stride)
        filled = np.count_nonzero(cells.after[own] - cells.before[own] > 1)
        offset = block.origin + int(cells.before[own][rows[0]]) + 1
        is_code = any(re.fullmatch(r"\s*[-+]?(0\d[\d.]*|\d{20,})\s*", text) for text in texts)
        cell = OddCell(texts[0], offset, len(rows), int(filled) - len(rows))
        found[column] = None if is_code else cell
    return found


def _with_line(reader: CsvFile, cell: OddCell) -> OddCell:
    file, offset = reader.source.file, cell.offset
    if isinstance(file, JoinedFile):
        file, offset = file.locate(offset)
    return cell._replace(file=file.name, line=LineCounter(file).line_at(offset))
