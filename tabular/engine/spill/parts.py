"""`Part`: some of an operator's input, in order, on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tabular.column import Batch
from tabular.devices.pool import parallel_map, parallel_stream
from tabular.engine.dividing.parts import divide
from tabular.engine.spill.files import Chunk, SpillFile
from tabular.engine.spill.loads import ROW_BYTES
from tabular.formats.protocol import Piece
from tabular.jit import Array


class Part:
    def __init__(self, file: SpillFile) -> None:
        self._file = file
        self._chunks: list[Chunk] = []
        self.rows = self.weight = 0

    def append(self, batch: Batch) -> None:
        if len(batch):
            self._chunks.append(chunk := self._file.write(batch))
            self.rows += chunk.rows
            self.weight += _weight(chunk)

    def read(self) -> Batch:
        """All the rows, of which there must be some."""
        return self._read(self._chunks)

    def batches(self) -> Iterator[Batch]:
        return parallel_stream(self._file.read, self._chunks, ahead=2)

    def pieces(self, most: int, then: Callable[[Batch], Batch] | None = None) -> Iterator[Piece]:
        """The rows in pieces that weigh about so much, or what `then` makes of each."""

        def piece(chunks: Sequence[Chunk], _: object) -> Batch:
            return then(self._read(chunks)) if then else self._read(chunks)

        start = total = 0
        for stop, chunk in enumerate(self._chunks, 1):
            total += _weight(chunk)
            if total + _weight(chunk) > most or stop == len(self._chunks):
                yield partial(piece, self._chunks[start:stop])
                start, total = stop, 0

    def _read(self, chunks: Sequence[Chunk]) -> Batch:
        return Batch.concat([self._file.read(chunk) for chunk in chunks])


def _weight(chunk: Chunk) -> int:
    return chunk.size + ROW_BYTES * chunk.rows


def write_parts(
    file: SpillFile, loads: Iterator[Batch], choose: Callable[[Batch], Array], count: int
) -> list[Part]:
    """Write each row to the part, of `count`, that is chosen for it."""
    parts = [Part(file) for _ in range(count)]

    def write(load: Batch) -> None:
        pairs = zip(parts, divide(load, choose(load), count), strict=True)
        parallel_map(lambda pair: pair[0].append(pair[1]), pairs)

    for _ in map(write, loads):  # a loop's variable would hold one load while the next is made
        pass
    return parts
