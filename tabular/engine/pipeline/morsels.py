"""Making pieces of a batch, and of other pieces."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing

from tabular.column import Batch
from tabular.devices.pool import thread_count
from tabular.formats.protocol import Piece, given_piece, run_pieces
from tabular.thresholds import thresholds


def pieces_of(batch: Batch, whole: bool = False) -> Iterator[Piece]:
    if whole or len(batch) <= thresholds.least_morsel_rows:
        return iter([given_piece(batch)])
    size = min(
        max(len(batch) // (4 * thread_count()), thresholds.least_morsel_rows),
        thresholds.most_morsel_rows,
    )
    return (given_piece(batch.slice(start, start + size)) for start in range(0, len(batch), size))


def changed(pieces: Iterator[Piece], change: Callable[[Batch], Batch]) -> Iterator[Piece]:
    """Pieces that also change their batch, on the thread that runs them."""

    def then(piece: Piece) -> Piece:
        return lambda workspace: change(piece(workspace))

    return map(then, pieces)


def sliced(pieces: Iterator[Piece], start: int, length: int | None) -> Iterator[Piece]:
    """So many rows, or all, from `start`. The pieces after them never run."""
    stop = start + (1 << 62 if length is None else length)
    if start == stop:
        return
    with closing(run_pieces(pieces)) as batches:
        for batch in batches:
            if start < len(batch):
                yield given_piece(batch.slice(start, stop))
            start, stop = max(start - len(batch), 0), stop - len(batch)
            if stop <= 0:
                return
