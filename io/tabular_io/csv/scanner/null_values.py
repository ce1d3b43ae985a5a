"""Emptying the cells that stand for null in any column: the caller's `null_values`, or `\\N`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tabular.column.hashing import same_bytes
from tabular.jit import Array, kernel
from tabular.memory.workspace import Workspace
from tabular.text.parsing.number_lexer import trim
from tabular_io.csv.scanner.csv_scanner import Cells, span
from tabular_io.csv.scanner.tokeniser import NOWHERE


def without_words(cells: Cells, words: Sequence[str], quote: int, space: Workspace) -> Cells:
    """The grid with an empty cell for each that is one of the words, spaces around it aside.

    A cell in this `quote` is left as it is.
    """
    encoded = [word.strip(" \t").encode(errors="surrogatepass") for word in words]
    text, offsets = np.frombuffer(b"".join(encoded), np.uint8), np.cumsum([0, *map(len, encoded)])
    count = cells.rows * cells.stride
    before, after = space.working(count, np.uint32), space.working(count, np.uint32)
    _empty_matches(cells, text, offsets, quote, before, after)
    return cells._replace(before=before, after=after)


@kernel
def _empty_matches(
    cells: Cells, words: Array, offsets: Array, quote: int, before: Array, after: Array
) -> None:
    for cell in range(len(before)):
        before[cell], after[cell] = cells.before[cell], cells.after[cell]
        start, stop = trim(cells.data, *span(cells, cell))
        for word in range(len(offsets) - 1):
            size = offsets[word + 1] - offsets[word]
            is_word = size == stop - start and cells.data[before[cell]] != quote
            if is_word and same_bytes(words, offsets[word], cells.data, start, size):
                before[cell], after[cell] = NOWHERE, NOWHERE + 1
