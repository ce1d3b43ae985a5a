"""Emptying the cells that the caller's `null_values` name."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tabular.column.hashing import same_bytes
from tabular.jit import Array, kernel
from tabular.memory.workspace import Workspace
from tabular.text.parsing.number_lexer import trim
from tabular_io.csv.scanner.csv_scanner import Cells, span
from tabular_io.csv.scanner.tokeniser import NOWHERE


def without_words(cells: Cells, words: Sequence[str], space: Workspace) -> Cells:
    """The grid with an empty cell for each that is one of the words, spaces around it aside."""
    encoded = [word.strip(" \t").encode(errors="surrogatepass") for word in words]
    offsets = np.cumsum([0, *map(len, encoded)])
    count = cells.rows * cells.stride
    before, after = space.working(count, np.uint32), space.working(count, np.uint32)
    _empty_matches(cells, np.frombuffer(b"".join(encoded), np.uint8), offsets, before, after)
    return cells._replace(before=before, after=after)


@kernel
def _empty_matches(cells: Cells, words: Array, offsets: Array, before: Array, after: Array) -> None:
    for cell in range(len(before)):
        before[cell], after[cell] = cells.before[cell], cells.after[cell]
        start, stop = trim(cells.data, *span(cells, cell))
        for word in range(len(offsets) - 1):
            size = offsets[word + 1] - offsets[word]
            if size == stop - start and same_bytes(words, offsets[word], cells.data, start, size):
                before[cell], after[cell] = NOWHERE, NOWHERE + 1
