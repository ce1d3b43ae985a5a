"""`SpilledPartition`: some of an operator's input, in order, on disk."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tabular.column import Batch
from tabular.engine.spill.buffering import ROW_BYTES
from tabular.engine.spill.spill_files import SpilledBatch, SpillFile
from tabular.formats.protocol import Morsel


class SpilledPartition:
    """`batch_weight` is about that of each of its `batches`."""

    def __init__(self, file: SpillFile, batch_weight: int) -> None:
        self._file, self._batch_weight = file, batch_weight
        self._chunks: list[SpilledBatch] = []
        self.rows = self.weight = 0

    def append(self, batch: Batch) -> None:
        self.add(*self._file.write(batch, [(0, len(batch))]))

    def add(self, chunk: SpilledBatch) -> None:
        self._chunks.append(chunk)
        self.rows += chunk.rows
        self.weight += _weight(chunk)

    def read(self) -> Batch:
        """All the rows, of which there must be some."""
        return self._file.read(self._chunks)

    def batches(self) -> Iterator[Batch]:
        return (self._file.read(chunks) for chunks in self._runs(self._batch_weight))

    def morsels(self, most: int, then: Callable[[Batch], Batch] | None = None) -> Iterator[Morsel]:
        """The rows in morsels that weigh about so much, or what `then` makes of each."""

        def morsel(chunks: Sequence[SpilledBatch], _: object) -> Batch:
            return then(self._file.read(chunks)) if then else self._file.read(chunks)

        return (partial(morsel, chunks) for chunks in self._runs(most))

    def _runs(self, most: int) -> Iterator[Sequence[SpilledBatch]]:
        start = total = 0
        for stop, chunk in enumerate(self._chunks, 1):
            total += _weight(chunk)
            if total + _weight(chunk) > most or stop == len(self._chunks):
                yield self._chunks[start:stop]
                start, total = stop, 0


def _weight(chunk: SpilledBatch) -> int:
    return chunk.size + ROW_BYTES * chunk.rows
